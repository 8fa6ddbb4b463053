//! The `nn.*` operators, and the geometry that passes and the executor read in place of their attributes.

pub(super) mod activation;
pub(super) mod attention;
pub(super) mod attention_grad;
pub(super) mod conv;
pub(super) mod correlation;
pub(super) mod deformable;
pub(super) mod embedding;
pub(super) mod gated;
mod heads;
pub(super) mod layout;
pub(super) mod loss;
pub(super) mod matmul;
pub(super) mod morphology;
pub(super) mod norm;
pub(super) mod norm_grad;
pub(super) mod pad;
pub(super) mod pool;
pub(super) mod rearrange;
pub(super) mod recurrent;
pub(super) mod rms_norm;
pub(super) mod rotary;
pub(super) mod softmax_loss;
pub(super) mod spacing;
pub(super) mod summand;
pub(super) mod window;

pub use activation::*;
pub use attention::*;
pub use attention_grad::ATTENTION_GRAD;
pub use conv::*;
pub use embedding::*;
pub use gated::*;
pub use heads::{join_heads, split_heads};
pub use layout::{Layout, LayoutAttrs, data_layout};
pub use loss::LossReduction;
pub use matmul::*;
pub use norm::*;
pub use pad::*;
pub use pool::*;
pub use rearrange::*;
pub use recurrent::*;
pub use rms_norm::*;
pub use rotary::*;
pub use softmax_loss::*;
pub use spacing::{BatchToSpaceAttrs, SpaceToBatchAttrs};
pub use window::{Window, WindowAttrs};

use super::{checks, tiling};
use crate::ir::{Application, Dim, Dims, Expr, Interval, NodeTypes, Operation, TensorType, Tile, Ty, attrs};
use crate::ops::AxisAttrs;
use crate::support::{Result, ensure, error};
use crate::tensor::DType;

attrs! {
    pub struct OutDTypeAttrs { out_dtype: Option<DType> = None }
}

fn operand_tensor(types: &[Ty], operand: usize) -> Result<&TensorType> {
    types.get(operand).and_then(Ty::as_tensor).ok_or_else(|| error!(Type, "operand {} must be a tensor", operand + 1))
}

fn numbers(tensor: &TensorType) -> Result<()> {
    ensure!(tensor.dtype != DType::Bool, Type, "expected numbers, not bool");
    Ok(())
}

/// A size that the operands give, and that the attribute `name` may state again.
fn stated_size(stated: Option<crate::ir::Size>, name: &str, size: Dim) -> Result<Dim> {
    let Some(stated) = stated else { return Ok(size) };
    let agreed = Dim::of_size(stated.clone()).and_then(|stated| size.unify(&stated));
    agreed.ok_or_else(|| error!(Type, "`{name}` is {stated}, but the operands give {size}"))
}

/// The data type of a sum of products of the first two operands. Integers of different types may be multiplied.
fn matmul_dtype(node: &NodeTypes) -> Result<DType> {
    let (a, b) = (node.tensor(0)?, node.tensor(1)?);
    if !(a.dtype.is_int() && b.dtype.is_int()) {
        checks::same_dtype(a, b)?;
    }
    let dtype = OutDTypeAttrs::of(node).out_dtype.unwrap_or(a.dtype);
    ensure!(a.dtype != DType::Bool && dtype != DType::Bool, Type, "the operands and the result must hold numbers");
    Ok(dtype)
}

/// The type of the data, where every other operand is a vector along its `axis`.
fn per_channel_type(node: &NodeTypes) -> Result<Ty> {
    let data = node.tensor(0)?;
    numbers(data)?;
    let axis = data.axis(AxisAttrs::of(node).axis)?;
    for operand in 1..node.types.len() {
        let vector = node.tensor(operand)?;
        checks::same_dtype(data, vector)?;
        let fits = vector.rank() == 1 && vector.dims[0].unify(&data.dims[axis]).is_some();
        ensure!(fits, Type, "operand {} must be a vector of {}, as axis {axis} is", operand + 1, data.dims[axis]);
    }
    Ok(node.types[0].clone())
}

/// The shape of those vectors.
fn per_channel_shape(operation: &Operation, data: &TensorType, _: usize) -> Option<Dims> {
    Some(Dims::from_elem(data.dims[data.axis(AxisAttrs::of(operation).axis).ok()?].clone(), 1))
}

/// The first operand must be a gradient of a `result` that is a tensor.
fn gradient_fits(node: &NodeTypes, result: &Ty) -> Result<()> {
    let (grad, result) = (node.tensor(0)?, operand_tensor(std::slice::from_ref(result), 0)?);
    checks::same_dtype(grad, result)?;
    checks::shapes_agree(&grad.dims, &result.dims, "the shapes of the gradient and of the result").map(drop)
}

/// Splits the data, and along its `axis` the vectors too.
fn tile_channels(node: &NodeTypes, axis: usize, range: Interval) -> Option<Tile> {
    let is_channels = node.tensor(0).ok()?.axis(AxisAttrs::of(node).axis).ok()? == axis;
    let mut axes = vec![is_channels.then_some(0); node.types.len()];
    axes[0] = Some(axis);
    tiling::along(node, &axes, range)
}

/// Splits the one operand along any axis but its `axis`.
fn tile_across(node: &NodeTypes, axis: usize, range: Interval) -> Option<Tile> {
    (axis != node.tensor(0).ok()?.axis(AxisAttrs::of(node).axis).ok()?)
        .then(|| tiling::along(node, &[Some(axis)], range))?
}

/// Splits all operands along the samples or the channels of their `layout`.
pub(super) fn tile_planes(node: &NodeTypes, axis: usize, range: Interval) -> Option<Tile> {
    let is_plane = Layout::of(node).ok()?.axes[..2].contains(&axis);
    is_plane.then(|| tiling::along(node, &vec![Some(axis); node.types.len()], range))?
}

/// The attribute `axis`, of the first operand.
fn channel_axis(call: &Application) -> usize {
    call.args[0].tensor_type().axis(AxisAttrs::of(call).axis).unwrap_or(0)
}

fn other_axes(x: Expr, axis: usize) -> Vec<usize> {
    (0..x.rank()).filter(|&other| other != axis).collect()
}

/// A vector, shaped to broadcast along `axis` of `data`.
pub(super) fn along<'e>(vector: Expr<'e>, axis: usize, data: Expr) -> Expr<'e> {
    match data.rank().saturating_sub(axis + 1) {
        0 => vector,
        trailing => vector.expand_dims(1, trailing),
    }
}
