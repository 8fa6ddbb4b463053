//! Matmuls and convolutions of integers.

use super::{reshaped, scale, single_parameters, zero_point};
use crate::ir::{Expr, Operation, Ty};
use crate::onnx::import::call::{ImportedNode, scalar};
use crate::onnx::import::operators::convolution::{self, biased, convolution};
use crate::onnx::import::operators::matmul::matmul;
use crate::onnx::import::operators::{Row, along, row};
use crate::ops::checks::broadcasts_to;
use crate::ops::{self, ComputeDType, Integers, NBitsAttrs, OutDTypeAttrs, RequantizeAttrs, RequantizeRounding};
use crate::support::{Result, ensure, error};
use crate::tensor::DType;

pub static ROWS: &[Row] = &[
    row("MatMulInteger", 10, 4, "", |c| Ok(product(operands(c, [(0, 2, None), (1, 3, None)])?))),
    row("ConvInteger", 10, 4, convolution::ATTRIBUTES, |c| convolved(c, operands(c, [(0, 2, None), (1, 3, None)])?)),
    row("QLinearMatMul", 10, 8, "", |c| {
        let [a, b] = operands(c, LINEAR)?;
        requantised(c, product([a, b]), times(per_row(a.scale), b.scale), -1, 6)
    })
    .changing_types(),
    row("QLinearConv", 10, 9, convolution::ATTRIBUTES, |c| {
        let [x, kernel] = operands(c, LINEAR)?;
        requantised(c, biased(convolved(c, [x, kernel])?, c.optional(8)), times(scalar(x.scale), kernel.scale), 1, 6)
    })
    .changing_types(),
    row("com.microsoft.QGemm", 1, 9, "alpha transA transB", gemm),
    row("com.microsoft.MatMulIntegerToFloat", 1, 7, "", |c| {
        Ok(to_floats(operands(c, [(0, 4, Some(2)), (1, 5, Some(3))])?, c.optional(6)))
    }),
    row("com.microsoft.DynamicQuantizeMatMul", 1, 5, "", |c| {
        let a = c.floats(0)?.op(&ops::QNN_DYNAMIC_QUANTIZE, ());
        let a = Integers::new(a.field(0), &[a.field(1), a.field(2)], -1);
        Ok(to_floats([a, operand(c, (1, 3, Some(2)))?], c.optional(4)))
    }),
    row("com.microsoft.MatMulNBits", 1, 6, "K N accuracy_level bits block_size weight_prepacked", nbits),
];

/// The inputs that are some integers, their zero point and their scale.
type Inputs = (usize, usize, Option<usize>);

const LINEAR: [Inputs; 2] = [(0, 2, Some(1)), (3, 5, Some(4))];
const SUMS: OutDTypeAttrs = OutDTypeAttrs { out_dtype: Some(DType::I32) };

fn operand<'a>(c: &ImportedNode<'a>, (values, zero, scaled): Inputs) -> Result<Integers<'a>> {
    let values = c.input_of_rank(values, 1..)?;
    ensure!(matches!(values.dtype(), DType::U8 | DType::I8), Type, "an operand must be int8 or uint8");
    let scale = scaled.map_or_else(|| Ok(c.emitter.scalar(DType::F32, 1.0)), |position| scale(c, position))?;
    Ok(Integers::new(values, &[scale, zero_point(c, zero, values.dtype())?], -1))
}

fn operands<'a>(c: &ImportedNode<'a>, [a, b]: [Inputs; 2]) -> Result<[Integers<'a>; 2]> {
    Ok([operand(c, a)?, operand(c, b)?])
}

/// In the order of Relay's operators.
fn args<'a>([a, b]: [Integers<'a>; 2]) -> [Expr<'a>; 6] {
    [a.values, b.values, a.zero_point, b.zero_point, a.scale, b.scale]
}

fn per_row(parameter: Expr) -> Expr {
    if parameter.rank() == 1 { along(parameter, 0, 2) } else { parameter }
}

/// The product of two scales, which is a constant where they are.
fn times<'a>(a: Expr<'a>, b: Expr<'a>) -> Expr<'a> {
    let folded = a.as_constant().zip(b.as_constant()).and_then(|(a, b)| {
        let types = [Ty::of(a.view()), Ty::of(b.view())];
        let bytes = a.bytes().len() + b.bytes().len();
        ops::fold(&Operation::of(&ops::MULTIPLY, ()).ok()?, &types, &[a, b], bytes)?.1.pop()
    });
    folded.map_or_else(|| a * b, |product| a.emitter.constant(Ok(product)))
}

fn product<'a>([a, b]: [Integers<'a>; 2]) -> Expr<'a> {
    let emitter = a.values.emitter;
    let has_vectors = a.zero_point.rank() + a.scale.rank() == 0 && b.zero_point.rank().max(b.scale.rank()) <= 1;
    match (a.values.rank(), b.values.rank()) {
        (_, 2) if has_vectors => {
            emitter.op(&ops::QNN_DENSE, &args([a, Integers { values: b.values.transpose(&[1, 0]), ..b }]), SUMS)
        }
        (2.., 2..) if has_vectors => emitter.op(&ops::QNN_MATMUL, &args([a, b]), SUMS),
        _ => matmul(a.values.cast(DType::I32) - per_row(a.zero_point), b.values.cast(DType::I32) - b.zero_point),
    }
}

/// As ONNX Runtime's quantiser spells it.
fn to_floats<'a>([a, b]: [Integers<'a>; 2], bias: Option<Expr<'a>>) -> Expr<'a> {
    let one = a.scale.scalar(1.0);
    let sums = product([a, b].map(|side| Integers { scale: one, ..side }));
    let floats = sums.cast(DType::F32) * times(per_row(a.scale), b.scale);
    bias.map_or(floats, |bias| floats + bias)
}

fn convolved<'a>(c: &ImportedNode<'a>, [x, kernel]: [Integers<'a>; 2]) -> Result<Expr<'a>> {
    let (zero_point, scale) = (scalar(x.zero_point), scalar(x.scale));
    let (plain, values, attrs) = convolution(c, x.values, kernel.values, Some(zero_point.cast(x.values.dtype())))?;
    let op = ops::quantised_contraction(plain).ok_or_else(|| error!(Internal, "{plain:?} has no quantised form"))?;
    Ok(c.emitter.op(op, &args([Integers { values, zero_point, scale, ..x }, kernel]), (attrs, SUMS)))
}

/// Moves sums of this `scale` to the scale that is the input `to`, and the zero point after it.
fn requantised<'a>(c: &ImportedNode<'a>, sums: Expr<'a>, scale: Expr<'a>, axis: i64, to: usize) -> Result<Expr<'a>> {
    let dtype = c.input(to + 1)?.dtype();
    let ([to_scale, to_zero], zero) = (single_parameters(c, to, dtype)?, c.emitter.scalar(DType::I32, 0.0));
    let (rounding, compute_dtype) = (RequantizeRounding::ToEven, ComputeDType::F32);
    let attrs = RequantizeAttrs { axis, rounding, compute_dtype, out_dtype: Some(dtype) };
    let requantize = |sums, scale| c.emitter.op(&ops::QNN_REQUANTIZE, &[sums, scale, zero, to_scale, to_zero], attrs);
    if scale.rank() <= 1 {
        return Ok(requantize(sums, scale));
    }
    let [flat, scales] = [sums, scale.broadcast_like(sums)].map(|x| x.merge_axes(0..sums.rank()));
    Ok(requantize(flat, scales).reshape_like(sums))
}

fn gemm<'a>(c: &ImportedNode<'a>) -> Result<Expr<'a>> {
    let [mut a, mut b] = operands(c, LINEAR)?;
    ensure!((a.values.rank(), b.values.rank()) == (2, 2), Type, "both operands must be matrices");
    for (side, is_transposed) in [(&mut a, c.or("transA", false)?), (&mut b, !c.or("transB", false)?)] {
        side.values = if is_transposed { side.values.transpose(&[1, 0]) } else { side.values };
    }
    let mut sums = c.emitter.op(&ops::QNN_DENSE, &args([a, b]), SUMS);
    if let Some(addend) = c.optional(6) {
        broadcasts_to(&addend.dims(), &sums.dims())?;
        sums = if addend.dims().get(..) == sums.dims().get(1..) { biased(sums, Some(addend)) } else { sums + addend };
    }
    let scale = times(times(a.scale.scalar(c.or("alpha", 1.0)?), scalar(a.scale)), b.scale);
    match c.optional(7) {
        Some(_) => requantised(c, sums, scale, -1, 7),
        None => Ok(Integers::new(sums, &[scale, sums.scalar(0.0)], -1).dequantized(DType::F32)),
    }
}

fn nbits<'a>(c: &ImportedNode<'a>) -> Result<Expr<'a>> {
    ensure!(!c.or("weight_prepacked", false)?, Unsupported, "its weights are in the layout of a GPU's kernel");
    let attrs = NBitsAttrs {
        depth: c.required("K")?,
        block_size: c.required("block_size")?,
        bits: c.or("bits", 4)?,
        accuracy_level: c.or("accuracy_level", 0)?,
    };
    let units = ops::checks::size(c.required("N")?, "`N`")?;
    ensure!(units > 0 && attrs.depth > 0 && attrs.block_size > 0, Type, "`K`, `N` and `block_size` must be positive");
    // Early models have these as vectors.
    let rows = |x: Expr<'a>, leading: &[usize]| {
        let len = x.fixed_size_along(&Vec::from_iter(0..x.rank()));
        let last = len.map(|len| leading.iter().fold(len, |len, size| len / size));
        last.map_or(x, |last| reshaped(x, &[leading, &[last]].concat()))
    };
    let weights = rows(c.input(1)?, &[units, (attrs.depth as usize).div_ceil(attrs.block_size as usize)]);
    let (scales, zero_points) = (rows(c.floats(2)?, &[units]), c.optional(3).map(|x| rows(x, &[units])));
    let args = [Some(c.floats(0)?), Some(weights), Some(scales), zero_points, c.optional(4), c.optional(5)];
    Ok(c.emitter.op_with_optional(&ops::QNN_MATMUL_NBITS, &args, attrs))
}
