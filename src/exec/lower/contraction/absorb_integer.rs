//! Moving the elementwise work that follows an integer convolution into its epilogue, which changes no bit of a result.

use irpass_kernels::conv::integer::{Curve, Parameter, Step};
use irpass_kernels::fused::{Binary, Unary};
use smallvec::SmallVec;

use super::absorb::per_column;
use crate::exec::graph::{Graph, Id, Kind, Operand};
use crate::exec::kernel::{FusedExpr, IntegerConvolution, Kernel};
use crate::exec::layout::Layout;
use crate::tensor::DType;

pub fn absorb_integer(graph: &mut Graph) {
    let uses = graph.use_counts();
    for id in graph.ids().filter(|&id| uses[id] > 0) {
        // Bytes are left as they are until something else is done to their floats, since they may be another's residual.
        if !matches!(graph[id].kind, Kind::FusedExpr(_))
            || graph.is_constant(id)
            || quantised_bytes(graph, id).is_some()
        {
            continue;
        }
        let owns = |reader: Id, operand: &Operand| {
            let (source, reader) = (&graph[operand.node], &graph[reader]);
            uses[operand.node] == 1
                && graph.is_whole(operand)
                && (source.len, source.stage) == (reader.len, reader.stage)
        };
        let source_of = |(position, operand): (usize, &Operand)| {
            let between = quantised_bytes(graph, operand.node).filter(|bytes| owns(operand.node, bytes));
            let source = between.unwrap_or(operand).node;
            let is_convolution = matches!(graph[source].kind, Kind::Kernel(Kernel::IntegerConvolution(_)));
            (is_convolution && owns(id, operand)).then_some((source, position))
        };
        let mut candidates: SmallVec<[_; 2]> = graph[id].operands.iter().enumerate().filter_map(source_of).collect();
        // The later of two, so that the earlier is its residual.
        candidates.sort_unstable();
        for (source, position) in candidates.into_iter().rev() {
            let Kind::Kernel(Kernel::IntegerConvolution(kernel)) = graph[source].kind.clone() else { continue };
            let mut longer = Longer { kernel: *kernel, operands: graph[source].operands.clone() };
            let between = Some(graph[id].operands[position].node).filter(|&node| node != source);
            let mut readers = between.map(|node| (node, 0)).into_iter().chain([(id, position)]);
            if readers.all(|(reader, position)| longer.take_in(graph, reader, position).is_some()) {
                let (origin, node) = (graph[source].origin, &mut graph[id]);
                longer.kernel.gives_bytes = node.dtype.size() == 1;
                (node.kind, node.operands, node.origin) = (longer.kernel.into(), longer.operands, origin);
                break;
            }
        }
    }
}

/// The bytes that `node` dequantises.
fn quantised_bytes(graph: &Graph, node: Id) -> Option<&Operand> {
    let is_dequantised = matches!(graph[node].kind, Kind::FusedExpr(FusedExpr::Dequantize));
    graph[node].operands.first().filter(|bytes| is_dequantised && graph[bytes.node].dtype.size() == 1)
}

/// A convolution whose epilogue grows.
struct Longer {
    kernel: IntegerConvolution,
    operands: SmallVec<[Operand; 2]>,
}

impl Longer {
    /// Takes over the work of `reader`, whose operand at `position` is the convolution. If it could not, it is of no
    /// further use.
    fn take_in(&mut self, graph: &mut Graph, reader: Id, position: usize) -> Option<()> {
        use DType::{F32, I8, I32, U8};
        let (operands, to) = (graph[reader].operands.clone(), graph[reader].dtype);
        let (from, is_first) = (graph[operands[position].node].dtype, position == 0);
        let Kind::FusedExpr(fused_expr) = graph[reader].kind.clone() else { return None };
        let step = match (fused_expr, from, to) {
            (FusedExpr::Cast, I8 | U8, I32) => return Some(()),
            (FusedExpr::Cast, I8 | U8 | I32, F32) => Step::ToFloat,
            (FusedExpr::Cast, I8 | U8 | I32, I8 | U8) => Step::Wrap { is_signed: to == I8 },
            (FusedExpr::Quantize(levels), F32, I8 | U8) if is_first => {
                Step::Quantize(levels, self.pair(graph, &operands)?)
            }
            (FusedExpr::Dequantize, ..) if is_first => Step::Dequantize(self.pair(graph, &operands)?),
            (FusedExpr::Rescale { away_from_zero }, ..) if is_first => {
                Step::Rescale { away_from_zero, by: self.pair(graph, &operands)? }
            }
            (FusedExpr::Unary(Unary::Relu), F32, _) => Step::Float(Binary::Maximum, self.number(graph, F32, 0.0)?),
            (FusedExpr::Unary(Unary::Relu), ..) => Step::Int(Binary::Maximum, self.number(graph, I32, 0.0)?),
            (FusedExpr::Unary(Unary::Gelu), F32, _) => Step::Curve(Curve::Gelu),
            (FusedExpr::Unary(Unary::Sigmoid), F32, _) => Step::Curve(Curve::Sigmoid),
            (FusedExpr::Unary(Unary::Tanh), F32, _) => Step::Curve(Curve::Tanh),
            (FusedExpr::Silu, F32, _) => Step::Curve(Curve::Silu),
            (FusedExpr::Binary(op), ..) => self.binary(graph, op, to, &operands[1 - position], is_first)?,
            _ => return None,
        };
        self.kernel.steps.push(step);
        Some(())
    }

    fn binary(&mut self, graph: &mut Graph, op: Binary, dtype: DType, other: &Operand, is_first: bool) -> Option<Step> {
        use Binary::{Add, Divide, Maximum, Minimum, Multiply, Subtract};
        Some(match (op, dtype) {
            (Subtract | Divide, _) if !is_first => return None,
            (Add, DType::F32) => match self.parameter(graph, other) {
                Some(parameter) => Step::Float(op, parameter),
                None => self.residual(graph, other)?,
            },
            (Subtract | Multiply | Divide | Maximum | Minimum, DType::F32) => {
                Step::Float(op, self.parameter(graph, other)?)
            }
            (Add | Subtract | Maximum | Minimum, DType::I32) => Step::Int(op, self.parameter(graph, other)?),
            (Maximum | Minimum, _) => Step::Int(op, self.number(graph, DType::I32, graph.number(other)?)?),
            _ => return None,
        })
    }

    fn residual(&mut self, graph: &mut Graph, floats: &Operand) -> Option<Step> {
        let bytes = quantised_bytes(graph, floats.node).filter(|x| x.layout.is_contiguous() && graph.is_whole(floats));
        let (is_signed, operands) =
            (bytes.map(|x| graph[x.node].dtype == DType::I8), graph[floats.node].operands.clone());
        match is_signed.and_then(|is_signed| Some((is_signed, self.pair(graph, &operands)?))) {
            Some((is_signed, by)) => {
                Some(Step::QuantisedResidual { bytes: self.add(operands[0].clone()), is_signed, by })
            }
            None => floats.layout.is_contiguous().then(|| Step::Residual(self.add(floats.clone()))),
        }
    }

    fn add(&mut self, operand: Operand) -> usize {
        self.operands.push(operand);
        self.operands.len() - 1
    }

    /// `operand`, if it is one number or the same in each row of the result.
    fn parameter(&mut self, graph: &mut Graph, operand: &Operand) -> Option<Parameter> {
        if operand.layout.is_uniform() {
            let single = Operand { node: operand.node, layout: Layout::new(operand.layout.offset, []) };
            return Some(Parameter::Single(self.add(single)));
        }
        let vector = per_column(graph, operand, self.kernel.shape.kernel.out_channels.into())?;
        // Only a constant can be copied here: any other new node would come too late.
        let is_usable = vector.at.layout.is_contiguous() || graph.is_constant_operand(&vector.at);
        is_usable.then(|| Parameter::Columns(self.add(graph.contiguous(&vector).at)))
    }

    /// The second and the third of `operands`.
    fn pair(&mut self, graph: &mut Graph, operands: &[Operand]) -> Option<[Parameter; 2]> {
        Some([self.parameter(graph, &operands[1])?, self.parameter(graph, &operands[2])?])
    }

    fn number(&mut self, graph: &mut Graph, dtype: DType, number: f64) -> Option<Parameter> {
        Some(Parameter::Single(self.add(graph.splat(dtype, &[], number).ok()?.at)))
    }
}
