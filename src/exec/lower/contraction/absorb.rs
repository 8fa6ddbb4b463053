//! Moving the work that follows a contraction into its epilogue.
//!
//! A node that is the only reader of a contraction, and reads all of it, becomes that contraction with one step more.

use irpass_kernels::fused::{Binary, Compare, Unary};
use irpass_kernels::gemm::Activation;
use smallvec::SmallVec;

use crate::exec::graph::{Graph, Id, Kind, Operand, Value};
use crate::exec::kernel::{Contraction, Exact, Form, FusedExpr, WeightsAre};
use crate::exec::layout::{Extent, Layout};
use crate::exec::lower::{NEGLIGIBLE_BYTES, fused_expr};
use crate::exec::step::Constants;
use crate::support::Result;
use crate::tensor::DType;
use crate::transform::scales::{distributes, largest_magnitude};

pub fn absorb(graph: &mut Graph, constants: &mut Constants) -> Result<()> {
    let uses = graph.use_counts();
    let (mut last_reader, mut last_kernel) = (graph.last_readers(&uses), Id(0));
    for id in graph.ids().filter(|&id| uses[id] > 0) {
        let reader = &graph[id];
        if matches!(reader.kind, Kind::Contraction(_) | Kind::Kernel(_)) && !graph.is_constant(id) {
            last_kernel = id;
        }
        if !matches!(reader.kind, Kind::FusedExpr(_) | Kind::Assemble(_)) || graph.is_constant(id) {
            continue;
        }
        // Put off past other kernels, a weight's gradient would keep a layer's activations alive.
        let would_hold_memory = |source: Id| {
            let sources = graph[source].operands.iter().map(|operand| operand.node);
            let released = sources.filter(|&node| !graph.is_constant(node) && last_reader[node] < last_kernel);
            let released = released.map(|node| graph.temporary_bytes(node)).fold(0, usize::saturating_add);
            released > graph[source].typical_bytes().saturating_add(NEGLIGIBLE_BYTES)
        };
        // A contraction of an earlier stage would lose by being run later.
        let is_candidate = |&(_, operand): &(usize, &Operand)| {
            let source = &graph[operand.node];
            let fits = (source.len, source.dtype, source.stage) == (reader.len, reader.dtype, reader.stage);
            matches!(source.kind, Kind::Contraction(_))
                && fits
                && uses[operand.node] == 1
                && !would_hold_memory(operand.node)
        };
        let mut candidates: SmallVec<[(Id, usize); 2]> =
            reader.operands.iter().enumerate().filter(is_candidate).map(|(at, operand)| (operand.node, at)).collect();
        // The later of two, so that the earlier is its residual.
        candidates.sort_unstable();
        for (source, position) in candidates.into_iter().rev() {
            let Kind::Contraction(contraction) = graph[source].kind.clone() else { continue };
            let mut longer = Longer { contraction, operands: graph[source].operands.clone(), len: graph[id].len };
            if longer.take_in(graph, constants, id, position)? {
                for operand in longer.operands.iter().filter(|operand| !graph.is_constant(operand.node)) {
                    last_reader[operand.node] = id.max(last_reader[operand.node]);
                }
                let origin = graph[source].origin;
                let node = &mut graph[id];
                (node.kind, node.operands, node.origin) =
                    (Kind::Contraction(longer.contraction), longer.operands, origin);
                break;
            }
        }
    }
    Ok(())
}

/// `operand` as a vector, if it is the same in each row of so many `columns`.
pub(super) fn per_column(graph: &Graph, operand: &Operand, columns: Extent) -> Option<Value> {
    let rows = operand.layout.len().over(columns)?;
    let axes = operand.layout.axes(&[rows, columns]).filter(|axes| axes[0].is_uniform())?;
    let at = Operand { node: operand.node, layout: Layout::nested(operand.layout.offset, &axes[1..]) };
    Some(Value { dtype: graph[operand.node].dtype, shape: [columns].into_iter().collect(), at })
}

/// A contraction whose epilogue grows.
struct Longer {
    contraction: Box<Contraction>,
    operands: SmallVec<[Operand; 2]>,
    len: Extent,
}

/// The steps of an epilogue, in order.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Slot {
    Scale,
    Bias,
    Residual,
    Mask,
    Activation,
}

impl Longer {
    /// Takes over the work of `reader`, whose operand at `position` is the contraction. If it says that it could not,
    /// it is of no further use.
    fn take_in(&mut self, graph: &mut Graph, constants: &mut Constants, reader: Id, position: usize) -> Result<bool> {
        let operands = graph[reader].operands.clone();
        let fused_expr = match &graph[reader].kind {
            Kind::Assemble(places) if operands.len() == 1 && places[0] == Layout::dense(self.len) => {
                return Ok(self.permute(&operands[0].layout));
            }
            Kind::FusedExpr(fused_expr) if graph.is_whole(&operands[position]) => fused_expr.clone(),
            _ => return Ok(false),
        };
        Ok(match (fused_expr, &operands[..]) {
            (FusedExpr::Unary(Unary::Relu), _) => self.activate(Activation::RELU),
            (FusedExpr::Unary(Unary::Gelu), _) => self.activate(Activation::Gelu),
            (FusedExpr::Unary(Unary::Sigmoid), _) => self.activate(Activation::Sigmoid),
            (FusedExpr::Silu, _) => self.activate(Activation::Silu),
            (FusedExpr::Unary(Unary::Tanh), _) => self.activate(Activation::Tanh),
            (FusedExpr::Select, [condition, _, otherwise]) if position == 1 => self.mask(graph, condition, otherwise),
            (FusedExpr::Binary(op), operands) => {
                let other = &operands[1 - position];
                match op {
                    Binary::Maximum | Binary::Minimum => self.clip(op, graph.number(other)),
                    Binary::Multiply => self.scale(graph.number(other)) || self.fold(graph, constants, op, other)?,
                    Binary::Add => {
                        self.bias(graph, other) || self.fold(graph, constants, op, other)? || self.residual(other)
                    }
                    Binary::Subtract | Binary::Divide if position == 0 => self.fold(graph, constants, op, other)?,
                    _ => false,
                }
            }
            _ => false,
        })
    }

    /// Whether the epilogue has nothing from `slot` on.
    fn is_free(&self, slot: Slot) -> bool {
        let epilogue = &self.contraction.epilogue;
        let taken = [
            (Slot::Scale, epilogue.scale.is_some()),
            (Slot::Bias, epilogue.bias.is_some()),
            (Slot::Residual, epilogue.residual.is_some()),
            (Slot::Mask, epilogue.mask.is_some()),
            (Slot::Activation, epilogue.activation.0 != Activation::None),
        ];
        !taken.iter().any(|&(other, is_taken)| is_taken && other >= slot)
    }

    /// Makes `operand` one of the node's, in place of that at `position` if there is one.
    fn set(&mut self, position: Option<usize>, operand: Operand) -> Option<usize> {
        match position {
            Some(position) => self.operands[position] = operand,
            None => self.operands.push(operand),
        }
        position.or(Some(self.operands.len() - 1))
    }

    fn activate(&mut self, activation: Activation) -> bool {
        let is_free = self.is_free(Slot::Activation);
        self.contraction.epilogue.activation.0 = activation;
        is_free
    }

    fn clip(&mut self, op: Binary, bound: Option<f64>) -> bool {
        let Some(bound) = bound.map(|bound| bound as f32).filter(|bound| !bound.is_nan()) else { return false };
        let activation = &mut self.contraction.epilogue.activation.0;
        *activation = match (op, *activation) {
            (Binary::Maximum, Activation::None) => Activation::Clip { min: bound, max: f32::INFINITY },
            (Binary::Minimum, Activation::None) => Activation::Clip { min: f32::NEG_INFINITY, max: bound },
            (Binary::Minimum, Activation::Clip { min, max }) => Activation::Clip { min, max: max.min(bound) },
            _ => return false,
        };
        true
    }

    fn scale(&mut self, factor: Option<f64>) -> bool {
        // The parts of a long sum are scaled one by one.
        let factor = factor.filter(|&factor| distributes(factor, 1.0, DType::F32) && self.is_free(Slot::Scale));
        factor.inspect(|&factor| self.contraction.epilogue.scale = Some(Exact(factor as f32))).is_some()
    }

    fn per_column(&self, graph: &Graph, operand: &Operand) -> Option<Value> {
        per_column(graph, operand, self.contraction.form.columns()?)
    }

    fn bias(&mut self, graph: &mut Graph, operand: &Operand) -> bool {
        // Only a constant can be copied here: any other new node would come too late.
        let is_usable = |bias: &Value| bias.at.layout.is_contiguous() || graph.is_constant_operand(&bias.at);
        let Some(bias) = self.per_column(graph, operand).filter(|bias| self.is_free(Slot::Bias) && is_usable(bias))
        else {
            return false;
        };
        self.contraction.epilogue.bias = self.set(None, graph.contiguous(&bias).at);
        true
    }

    /// Works a constant per column into constant weights and their bias, as a batch norm is folded.
    fn fold(&mut self, graph: &mut Graph, constants: &mut Constants, op: Binary, operand: &Operand) -> Result<bool> {
        let epilogue = self.contraction.epilogue.clone();
        let is_constant = |position: usize| graph.is_constant_operand(&self.operands[position]);
        let may_fold = self.is_free(Slot::Residual)
            && self.contraction.weights == WeightsAre::Constant
            && !matches!(self.contraction.form, Form::Quantised { .. })
            && epilogue.bias.is_none_or(is_constant);
        let Some(vector) = self.per_column(graph, operand).filter(|x| may_fold && graph.is_constant_operand(&x.at))
        else {
            return Ok(false);
        };
        // One number needs no change to the weights, which can then be held packed alone.
        let is_scale =
            |&factor: &f64| op == Binary::Multiply && epilogue.scale.is_none() && distributes(factor, 1.0, DType::F32);
        let factor = graph.number(operand).filter(is_scale);
        let mut updated = |this: &mut Self, position: Option<usize>, neutral: f64| -> Result<_> {
            let old = match position {
                Some(position) => Value { at: this.operands[position].clone(), ..vector.clone() },
                None => graph.splat(DType::F32, &vector.shape, neutral)?,
            };
            let new = fused_expr::apply(graph, FusedExpr::Binary(op), &[old, vector.clone()]);
            Ok(this.set(position, graph.contiguous(&new).at))
        };
        let scales = matches!(op, Binary::Multiply | Binary::Divide);
        if let Some(factor) = factor {
            self.contraction.epilogue.scale = Some(Exact(factor as f32));
        } else if scales {
            self.contraction.epilogue.column_scales = updated(self, epilogue.column_scales, 1.0)?;
        }
        if !scales || epilogue.bias.is_some() {
            self.contraction.epilogue.bias = updated(self, epilogue.bias, 0.0)?;
        }
        Ok(!scales || factor.is_some() || self.scales_distribute(graph, constants, vector.len().pin())?)
    }

    fn scales_distribute(&self, graph: &Graph, constants: &mut Constants, columns: usize) -> Result<bool> {
        let Some(scales) = self.contraction.epilogue.column_scales.map(|at| &self.operands[at]) else {
            return Ok(true);
        };
        let weights = largest_magnitude(&constants.glance(graph, self.operands[1].node)?);
        let elements = constants.glance(graph, scales.node)?;
        let scales = &elements.view().elements::<f32>()[scales.layout.offset.pin()..][..columns];
        Ok(scales.iter().all(|&scale| distributes(scale.into(), weights, DType::F32)))
    }

    fn residual(&mut self, operand: &Operand) -> bool {
        let fits = self.is_free(Slot::Residual) && operand.layout.is_contiguous();
        self.contraction.epilogue.residual = self.set(None, operand.clone());
        fits
    }

    /// The gradient of a ReLU: the result where some tensor is positive, and zero elsewhere.
    fn mask(&mut self, graph: &Graph, condition: &Operand, otherwise: &Operand) -> bool {
        let node = &graph[condition.node];
        let (Kind::FusedExpr(FusedExpr::Compare(Compare::Less)), [zero, tensor]) = (&node.kind, &node.operands[..])
        else {
            return false;
        };
        let fits = self.is_free(Slot::Mask)
            && graph.is_whole(condition)
            && graph[tensor.node].dtype == DType::F32
            && tensor.layout.is_contiguous()
            && graph.number(zero) == Some(0.0)
            && graph.number(otherwise).is_some_and(|number| number.to_bits() == 0);
        self.contraction.epilogue.mask = self.set(None, tensor.clone());
        fits
    }

    /// Stores a matmul's results in the order in which `layout` visits them.
    fn permute(&mut self, layout: &Layout) -> bool {
        // Exchanged, a matmul would copy constant weights in each run, where it could have packed them once.
        let may_exchange = self.contraction.may_exchange() && self.contraction.weights != WeightsAre::Constant;
        let has_tensors = self.contraction.epilogue.residual.or(self.contraction.epilogue.mask).is_some();
        let Form::Matmul(matmul) = &mut self.contraction.form else { return false };
        let places = layout.inverse().filter(|_| matmul.is_row_major() && !has_tensors);
        places.and_then(|places| matmul.stored_at(&places, may_exchange)).map(|stored| *matmul = stored).is_some()
    }
}
