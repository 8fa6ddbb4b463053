//! Scales and zero points: each is one number for a whole tensor, a vector along one of its axes, or one number for each
//! block of elements along that axis.

use super::{QNN_REQUANTIZE, QnnBinaryAttrs, QnnRounding, RequantizeAttrs};
use crate::ir::{Dim, Expr, Interval, NodeTypes, Operation, TensorType, Tile, Ty, attrs};
use crate::ops::nn::along;
use crate::ops::{AxisAttrs, checks, tiling};
use crate::support::{Result, ensure};
use crate::tensor::DType;

pub const SCALE: DType = DType::F32;
pub const ZERO_POINT: DType = DType::I32;

attrs! {
    /// With a `block_size`, a parameter has the shape of the data, but for one entry per block along `axis`.
    pub struct ScaleAttrs { axis: i64 = -1, block_size: i64 = 0 }
}

pub fn is_single(parameter: &TensorType) -> bool {
    parameter.dims.iter().all(|dim| *dim == Dim::ONE)
}

fn check_dtype(parameter: &TensorType, dtype: DType) -> Result<&'static str> {
    let what = if dtype == SCALE { "a scale" } else { "a zero point" };
    ensure!(parameter.dtype == dtype, Type, "{what} must be {dtype}, not {}", parameter.dtype);
    Ok(what)
}

/// Checks a parameter that is a `SCALE` or a `ZERO_POINT`. `channels` is asked only where it is not one number.
pub fn check(parameter: &TensorType, dtype: DType, channels: impl FnOnce() -> Result<Dim>) -> Result<()> {
    let what = check_dtype(parameter, dtype)?;
    ensure!(parameter.rank() <= 1, Type, "{what} must be a scalar or a vector");
    if !is_single(parameter) {
        let (given, channels) = (parameter.dims[0].clone(), channels()?);
        ensure!(given.unify(&channels).is_some(), Type, "{what} has {given} entries where {channels} are needed");
    }
    Ok(())
}

/// Checks the scale that is operand `first` and the zero point after it, for `data` with channels along `axis`.
pub fn check_along(node: &NodeTypes, first: usize, data: &TensorType, axis: i64) -> Result<()> {
    let channels = || Ok(data.dims[data.axis(axis)?].clone());
    check(node.tensor(first)?, SCALE, channels)?;
    check(node.tensor(first + 1)?, ZERO_POINT, channels)
}

/// Likewise, as the operation's [`ScaleAttrs`] say.
pub fn check_blocks(node: &NodeTypes, first: usize, data: &TensorType) -> Result<()> {
    let ScaleAttrs { axis, block_size } = ScaleAttrs::of(node);
    let block = checks::size(block_size, "`block_size`")?;
    if block == 0 {
        return check_along(node, first, data, axis);
    }
    let (axis, mut blocks) = (data.axis(axis)?, data.dims.clone());
    blocks[axis] = match data.dims[axis].fixed() {
        Some(size) => size.div_ceil(block).into(),
        None => Dim::of_size((data.dims[axis].size() + (block_size - 1)).floor_div(block)).unwrap_or(Dim::Unknown),
    };
    for (parameter, dtype) in [(node.tensor(first)?, SCALE), (node.tensor(first + 1)?, ZERO_POINT)] {
        let what = check_dtype(parameter, dtype)?;
        if parameter.rank() > 0 {
            checks::shapes_agree(&parameter.dims, &blocks, &format!("the shapes of {what} and of the blocks"))?;
        }
    }
    Ok(())
}

/// Checks a scale and a zero point that must each be one number.
pub fn check_single(scale: &TensorType, zero_point: &TensorType) -> Result<()> {
    check(scale, SCALE, || Ok(Dim::ONE))?;
    check(zero_point, ZERO_POINT, || Ok(Dim::ONE))
}

/// Checks that `dtype` is an integer type whose values fit in `int32`.
pub fn check_quantised(dtype: DType) -> Result<()> {
    let fits = dtype.is_int() && (dtype.size() < 4 || dtype == DType::I32);
    ensure!(fits, Type, "quantised values must be integers of 8 or 16 bits or int32, not {dtype}");
    Ok(())
}

/// The type of the data, which one scale and zero point follow, and then those of the result.
pub fn unary_type(node: &NodeTypes) -> Result<Ty> {
    check_quantised(node.tensor(0)?.dtype)?;
    check_single(node.tensor(1)?, node.tensor(2)?)?;
    check_single(node.tensor(3)?, node.tensor(4)?)?;
    Ok(node.types[0].clone())
}

/// A parameter, shaped to broadcast along `axis` of `data`.
pub fn aligned<'e>(parameter: Expr<'e>, axis: i64, data: Expr) -> Expr<'e> {
    match data.tensor_type().axis(axis) {
        _ if parameter.rank() == 0 => parameter,
        Ok(axis) => along(parameter, axis, data),
        Err(_) => parameter.squeeze(&[0]),
    }
}

/// Gives `data` and its parameters to `apply` in shapes that broadcast.
pub fn with_blocks<'e>(
    ScaleAttrs { axis, block_size }: ScaleAttrs,
    data: Expr<'e>,
    parameters: [Expr<'e>; 2],
    apply: impl FnOnce(Expr<'e>, [Expr<'e>; 2]) -> Expr<'e>,
) -> Expr<'e> {
    if block_size == 0 {
        return apply(data, parameters.map(|parameter| aligned(parameter, axis, data))).typed_like(data);
    }
    let (axis, block) = (data.tensor_type().axis(axis).unwrap_or(0), block_size as usize);
    let each = |spread: &dyn Fn(Expr<'e>) -> Expr<'e>| parameters.map(|x| if x.rank() == 0 { x } else { spread(x) });
    if let Some(shape) = data.tensor_type().fixed_shape().filter(|shape| shape[axis].is_multiple_of(block)) {
        let blocks = [&shape[..axis], &[shape[axis] / block, block], &shape[axis + 1..]].concat();
        return apply(data.reshape(&blocks), each(&|x| x.expand_dims(axis + 1, 1))).reshape(&shape);
    }
    let blocks = data.size_along(&[axis]).counted() / data.emitter.int(block_size);
    apply(data, each(&|x| x.take(blocks, axis))).typed_like(data)
}

/// Integers, with a scale and a zero point that are each one number or lie along `axis`.
#[derive(Clone, Copy)]
pub struct Integers<'e> {
    pub values: Expr<'e>,
    pub scale: Expr<'e>,
    pub zero_point: Expr<'e>,
    pub axis: i64,
}

impl<'e> Integers<'e> {
    /// `parameters` begins with the scale and the zero point.
    pub fn new(values: Expr<'e>, parameters: &[Expr<'e>], axis: i64) -> Self {
        Self { values, scale: parameters[0], zero_point: parameters[1], axis }
    }

    pub(super) fn aligned(self) -> [Expr<'e>; 2] {
        [self.scale, self.zero_point].map(|parameter| aligned(parameter, self.axis, self.values))
    }

    /// Less the zero point, as `int32`.
    pub fn centred(self) -> Expr<'e> {
        let wide = self.values.cast(DType::I32);
        if is_zero(self.zero_point) { wide } else { (wide - self.aligned()[1]).typed_like(wide) }
    }

    /// What they stand for, as `float32`.
    pub(super) fn real(self) -> Expr<'e> {
        (self.centred().cast(DType::F32) * self.aligned()[0]).typed_like(self.values)
    }

    /// Moved in fixed point to the scale and the zero point that `to` begins with.
    pub fn requantized(self, to: &[Expr], dtype: DType) -> Expr<'e> {
        let attrs = RequantizeAttrs { axis: self.axis, out_dtype: Some(dtype), ..Default::default() };
        self.values.emitter.op(&QNN_REQUANTIZE, &[self.values, self.scale, self.zero_point, to[0], to[1]], attrs)
    }
}

pub fn is_zero(parameter: Expr) -> bool {
    parameter.as_constant().is_some_and(|tensor| tensor.uniform_value() == Some(0.0))
}

/// A parameter that is one number, without its axes.
pub fn single(parameter: Expr) -> Expr {
    parameter.reshape(&[])
}

pub fn saturated(values: Expr, dtype: DType) -> Expr {
    let (least, greatest) = dtype.int_range().unwrap_or_default();
    if values.dtype() == dtype { values } else { values.clip(least as f64, greatest as f64).cast(dtype) }
}

/// Rounds floats that count steps of a scale, and adds the zero point. They are still floats.
pub fn levels<'e>(steps: Expr<'e>, zero_point: Expr<'e>, rounding: QnnRounding) -> Expr<'e> {
    let rounded = if rounding == QnnRounding::ToEven { steps.round_to_even() } else { steps.round() };
    rounded + zero_point.cast(steps.dtype())
}

/// Quantises floats with the one scale and zero point that `to` begins with.
pub fn quantised<'e>(real: Expr<'e>, to: &[Expr<'e>], rounding: QnnRounding, dtype: DType) -> Expr<'e> {
    saturated(levels(real / single(to[0]), single(to[1]), rounding), dtype)
}

/// An operand of an operator with [`Axes::Quantised`](crate::ir::Axes::Quantised) that has elements of the result's.
pub struct ScaleAxes {
    /// The attribute that names its axis of channels, with its value.
    pub axis: Option<(&'static str, i64)>,
    /// Its scale and zero point, where those have its axes too.
    pub blocks: Option<[usize; 2]>,
}

/// One for each of the first operands, which broadcast against each other.
pub fn scale_axes(operation: &Operation) -> Vec<ScaleAxes> {
    let along = |name, axis| ScaleAxes { axis: Some((name, axis)), blocks: None };
    if let Some(QnnBinaryAttrs { lhs_axis, rhs_axis }) = QnnBinaryAttrs::find(operation) {
        return vec![along("lhs_axis", lhs_axis), along("rhs_axis", rhs_axis)];
    }
    let axis = AxisAttrs::find(operation).map(|attrs| ("axis", attrs.axis));
    let has_blocks = ScaleAttrs::find(operation).is_some_and(|attrs| attrs.block_size > 0);
    vec![ScaleAxes { axis, blocks: has_blocks.then_some([1, 2]) }]
}

/// Splits the data, and with it the scale and the zero point that follow it.
pub fn tile_unary(node: &NodeTypes, axis: usize, range: Interval) -> Option<Tile> {
    let mut axes = vec![None; node.types.len()];
    axes[0] = Some(axis);
    let channels = AxisAttrs::find(node).and_then(|attrs| node.tensor(0).ok()?.axis(attrs.axis).ok());
    let block = ScaleAttrs::find(node).map_or(0, |attrs| attrs.block_size as usize);
    let mut tile = tiling::along(node, &axes, range.clone())?;
    if block == 0 {
        return if channels == Some(axis) { tile_with(tile, node, &[1, 2], &range) } else { Some(tile) };
    }
    let range = match range.fixed() {
        _ if channels != Some(axis) => range,
        Some(part) if part.start.is_multiple_of(block) => (part.start / block..part.end.div_ceil(block)).into(),
        _ => return None,
    };
    for operand in [1, 2] {
        if let Some(dim) = node.tensor(operand).ok()?.dims.get(axis) {
            tile.operands[operand] = Some(tiling::slice(dim, axis, &range)?);
        }
    }
    Some(tile)
}

/// Makes a tile of the channels take the same `range` of those of `operands` that are not one number.
pub fn tile_with(mut tile: Tile, node: &NodeTypes, operands: &[usize], range: &Interval) -> Option<Tile> {
    for &operand in operands {
        let parameter = node.tensor(operand).ok()?;
        if !is_single(parameter) {
            tile.operands[operand] = Some(tiling::slice(&parameter.dims[0], 0, range)?);
        }
    }
    Some(tile)
}

/// Checks the scales of an operand, and that of the result which it is moved to.
pub fn check_scales(from: &[f32], to: f32) -> Result<()> {
    ensure!(from.iter().chain([&to]).all(|scale| scale.is_finite()), Run, "a scale is not finite");
    ensure!(to != 0.0, Run, "the result's scale is zero");
    Ok(())
}
