//! Turns float operators between `qnn.dequantize` and `qnn.quantize` into operators on integers.
//!
//! Each float node that can be had as integers is built as those, and stands in the new function as their
//! `qnn.dequantize`, which is dropped unless something still needs the floats.

mod affine;
mod arithmetic;
mod forms;

use rustc_hash::FxHashMap;

use self::affine::{Affine, Target};
use self::forms::FloatNode;
use super::float_type;
use crate::ir::{Function, Kind, Module, Mutator, NodeId, Rebuild};
use crate::ops::{self, IntegerForm};
use crate::support::{ErrorCode, Result, count, ensure, warn};
use crate::transform::driver::{descend, mutate};
use crate::transform::fold_constant;

#[derive(Clone, Copy)]
pub struct ToIntegerOptions {
    /// Whether an operator that stays in floats is an error.
    pub hard_fail: bool,
    /// Whether softmax is approximated.
    pub softmax: bool,
    /// Whether the operators get ONNX Runtime's arithmetic.
    pub to_even: bool,
}

pub fn fake_quantization_to_integer(module: &Module, options: ToIntegerOptions) -> Result<Module> {
    let left = std::cell::RefCell::default();
    // Scales may be computed, and training leaves weights as floats under their pair.
    let result = mutate(&fold_constant(module, false)?, |function| Converter {
        options,
        has_pairs: function.ids().any(|id| function.op(id) == Some(&ops::QNN_DEQUANTIZE)),
        targets: targets(function, options.to_even),
        affines: FxHashMap::default(),
        left: &left,
    })?;
    for Left { op, reason, first, nodes } in left.into_inner() {
        let others = if nodes > 1 { format!(" and {} like it", count(nodes - 1, "other")) } else { String::new() };
        warn(format_args!("left in floats: {op}{first}{others}: {reason}"))?;
    }
    Ok(result)
}

/// Nodes that stay in floats for one reason.
struct Left {
    op: &'static str,
    reason: &'static str,
    first: String,
    nodes: usize,
}

/// For each node, how it is quantised, where that is all that becomes of it. Quantising commutes with what only moves,
/// selects or clamps elements.
fn targets(function: &Function, to_even: bool) -> Vec<Option<Target>> {
    let mut asked: Vec<Option<Option<Target>>> = vec![None; function.node_count()];
    asked[function.result()] = Some(None);
    for id in function.ids().rev() {
        let form = function.operation(id).and_then(IntegerForm::of);
        let passed = match form {
            Some(IntegerForm::Moves | IntegerForm::Selects | IntegerForm::Pads | IntegerForm::Clamps(..)) => {
                asked[id].flatten()
            }
            _ => Target::stated(function, id, to_even)
                .and_then(|target| target.ok())
                .filter(|target| target.dtype.size() <= 2),
        };
        let is_read = |position: &usize| function.op(id).is_none_or(|op| !op.shape_only.contains(position));
        for (position, input) in function.inputs(id).enumerate().filter(|(position, _)| is_read(position)) {
            let own = passed.filter(|_| position == 0);
            asked[input] = Some(own.filter(|_| asked[input].is_none_or(|earlier| earlier == own)));
        }
    }
    asked.into_iter().map(Option::flatten).collect()
}

struct Converter<'a> {
    options: ToIntegerOptions,
    has_pairs: bool,
    targets: Vec<Option<Target>>,
    /// By old node.
    affines: FxHashMap<NodeId, Affine>,
    left: &'a std::cell::RefCell<Vec<Left>>,
}

impl Mutator for Converter<'_> {
    fn node(&mut self, cx: &mut Rebuild, id: NodeId) -> Result<NodeId> {
        let old = cx.old;
        let data = old.operands(id).first().and_then(|data| self.affines.get(data));
        let converted = match (old.kind(id), data, Target::stated(old, id, self.options.to_even)) {
            (Kind::Field(index), Some(parts), _) => {
                Ok(Affine { values: cx.builder.project(parts.values, *index as usize)?, ..parts.clone() })
            }
            (_, Some(data), Some(Ok(target))) => return cx.emit(|emitter, _| data.moved(emitter, target).values),
            (_, Some(_), Some(Err(reason))) => Err(reason),
            (Kind::Op(operation), ..) if operation.op == &ops::QNN_DEQUANTIZE => {
                Affine::stated(old, id, cx.get(old.operands(id)[0]))
            }
            (Kind::Op(operation), ..) if self.is_candidate(old, id) => {
                let (affines, target, softmax) = (&self.affines, self.targets[id], self.options.softmax);
                let built = cx.emit(|emitter, new| {
                    FloatNode { emitter, old, new, id, operation, affines, target }.as_integers(softmax)
                });
                match built {
                    Err(error) if error.code() == ErrorCode::Type => Err("it takes no such integers"),
                    built => built?,
                }
            }
            _ => return descend(cx, self, id),
        };
        let is_computed = old.op(id) != Some(&ops::QNN_DEQUANTIZE);
        let stand_in = match (&converted, float_type(old, id)) {
            (Ok(affine), Some(dtype)) if is_computed => {
                cx.emit(|emitter, _| affine.integers(emitter).dequantized(dtype).id)
            }
            _ => cx.copy(self, id),
        };
        match converted {
            Ok(affine) => drop(self.affines.insert(id, affine)),
            Err(reason) => self.report(old, id, reason)?,
        }
        stand_in
    }
}

impl Converter<'_> {
    /// Whether the operator gives floats, and either reads quantised ones or is a layer of a quantised model.
    fn is_candidate(&self, function: &Function, id: NodeId) -> bool {
        let Some(operation) = function.operation(id) else { return false };
        let is_quantised = |operand: &NodeId| match function.kind(*operand) {
            Kind::Tuple => function.operands(*operand).iter().any(|field| self.affines.contains_key(field)),
            _ => self.affines.contains_key(operand),
        };
        let mut operands = function.operands(id).iter().enumerate();
        let reads_integers =
            operands.any(|(at, operand)| !operation.op.shape_only.contains(&at) && is_quantised(operand));
        let is_layer = self.has_pairs && ops::quantised_contraction(operation.op).is_some();
        (reads_integers || is_layer) && function.ty(id).tensors().all(|tensor| tensor.dtype.is_float())
    }

    fn report(&self, function: &Function, id: NodeId, reason: &'static str) -> Result<()> {
        let op = function.op(id).map_or("", |op| op.name);
        ensure!(!self.options.hard_fail, Unsupported, "{op} stays in floats: {reason}");
        let mut left = self.left.borrow_mut();
        match left.iter_mut().find(|other| (other.op, other.reason) == (op, reason)) {
            Some(like) => like.nodes += 1,
            None => {
                let first = function[id].origins.phrase().map(|phrase| format!(" {phrase}")).unwrap_or_default();
                left.push(Left { op, reason, first, nodes: 1 });
            }
        }
        Ok(())
    }
}
