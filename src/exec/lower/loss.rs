//! The cross entropy over many classes, and its gradient, as a kernel each.

use smallvec::smallvec;

use super::fused_expr::cast;
use super::{TracedNode, Values};
use crate::exec::graph::Graph;
use crate::exec::kernel::CrossEntropy;
use crate::exec::layout::product;
use crate::ir::TensorType;
use crate::ops::{self, ClassAttrs, LossReduction, SoftmaxLossAttrs};
use crate::support::Result;
use crate::tensor::DType;

/// Shorter rows fit a tile of a fused program, which takes several at once.
const MIN_CLASSES: usize = 512;

pub fn operator(graph: &mut Graph, op_node: &TracedNode) -> Result<Option<Values>> {
    let (operation, (dtype, shape)) = (op_node.operation, &op_node.results[0]);
    let is_each = || SoftmaxLossAttrs::of(operation).reduction == LossReduction::None;
    let (grads, logits, targets) = match op_node.args {
        [logits, targets] if operation.op == &ops::SOFTMAX_CROSS_ENTROPY && is_each() => (None, logits, targets),
        [grads, logits, targets] if operation.op == &ops::SOFTMAX_CROSS_ENTROPY_GRAD => (Some(grads), logits, targets),
        _ => return Ok(None),
    };
    let ClassAttrs { axis, ignore_index } = ClassAttrs::of(operation);
    let axis = TensorType::axis_of_rank(axis, logits.rank())?;
    let (order, classes) =
        (Vec::from_iter((0..logits.rank()).filter(|&x| x != axis).chain([axis])), logits.shape[axis]);
    if *dtype != DType::F32 || classes.typical() < MIN_CLASSES || graph.storage_order(logits).last() != Some(&axis) {
        return Ok(None);
    }
    let targets = cast(graph, targets, DType::I64);
    let mut operands = vec![graph.arranged(logits, &order), graph.contiguous(&targets).at];
    operands.extend(grads.map(|grads| graph.contiguous(grads).at));
    let kernel = CrossEntropy { classes, ignored: ignore_index, is_gradient: grads.is_some(), is_in_place: false };
    let node = graph.add(kernel, operands, DType::F32, product(shape));
    Ok(Some(smallvec![if grads.is_some() { graph.stored_as(node, shape, &order) } else { graph.dense(node, shape) }]))
}
