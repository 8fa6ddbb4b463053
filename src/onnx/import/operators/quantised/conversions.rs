//! From floats to quantised integers and back.

use super::{converted, parameters, reshaped, scale, zero_point};
use crate::ir::{Expr, ints};
use crate::onnx::import::call::ImportedNode;
use crate::onnx::import::operators::{Row, row};
use crate::onnx::import::packed::bits_of;
use crate::onnx::proto::ElementType;
use crate::ops::{self, DequantizeAttrs, QnnRounding, QnnTakeAttrs, QuantizeAttrs, ScaleAttrs, UnpackAttrs};
use crate::support::{Result, ensure};
use crate::tensor::DType;

pub static ROWS: &[Row] = &[
    row("QuantizeLinear", 10, 3, "axis block_size output_dtype precision saturate", quantize).changing_types(),
    row("DequantizeLinear", 10, 3, "axis block_size output_dtype", dequantize).changing_types(),
    row("com.microsoft.QuantizeLinear", 1, 3, "axis", quantize).changing_types(),
    row("com.microsoft.DequantizeLinear", 1, 3, "axis", dequantize).changing_types(),
    row("DynamicQuantizeLinear", 11, 1, "", |c| {
        let results = c.floats(0)?.op(&ops::QNN_DYNAMIC_QUANTIZE, ());
        Ok(c.emitter.tuple(&[results.field(0), results.field(1), results.field(2).cast(DType::U8)]))
    })
    .changing_types(),
    row("com.microsoft.GatherBlockQuantized", 1, 4, "bits block_size gather_axis quantize_axis", gather)
        .changing_types(),
];

fn blocks(c: &ImportedNode, x: Expr, parameters: [Expr; 2]) -> Result<ScaleAttrs> {
    if parameters.iter().all(|parameter| parameter.rank() == 0) {
        return Ok(ScaleAttrs::default());
    }
    Ok(ScaleAttrs { axis: c.axis(x, 1)? as i64, block_size: c.or("block_size", 0)? })
}

fn quantize<'a>(c: &ImportedNode<'a>) -> Result<Expr<'a>> {
    let precision = c.dtype("precision")?.unwrap_or(DType::F32);
    ensure!(precision == DType::F32, Unsupported, "a `precision` of {precision} is not supported");
    let stated = c.get("output_dtype")?.filter(|&number| number != 0).map_or(DType::U8.into(), ElementType);
    let (out_dtype, bits) = match (c.optional(2), stated.packing()) {
        (Some(zero_point), _) => (zero_point.dtype(), bits_of(zero_point)),
        (None, Some((dtype, bits))) => (dtype, Some(bits)),
        (None, None) => (stated.dtype()?, None),
    };
    let (x, [scale, zero_point]) = (c.input(0)?, parameters(c, 1, out_dtype)?);
    let ScaleAttrs { axis, block_size } = blocks(c, x, [scale, zero_point])?;
    let attrs = QuantizeAttrs { out_dtype, axis, rounding: QnnRounding::ToEven, block_size, bits };
    let x = if x.dtype().is_float() { x } else { x.cast(DType::F32) };
    Ok(c.emitter.op(&ops::QNN_QUANTIZE, &[x, scale, zero_point], attrs))
}

fn dequantize<'a>(c: &ImportedNode<'a>) -> Result<Expr<'a>> {
    let (x, out_dtype) = (c.input(0)?, c.dtype("output_dtype")?.unwrap_or(c.floats(1)?.dtype()));
    let [scale, zero_point] = parameters(c, 1, x.dtype())?;
    let ScaleAttrs { axis, block_size } = blocks(c, x, [scale, zero_point])?;
    Ok(c.emitter.op(&ops::QNN_DEQUANTIZE, &[x, scale, zero_point], DequantizeAttrs { out_dtype, axis, block_size }))
}

fn gather<'a>(c: &ImportedNode<'a>) -> Result<Expr<'a>> {
    let (mut table, scales) = (c.input_of_rank(0, 1..)?, c.floats(2)?);
    let zero_point = if bits_of(table).is_some() {
        zero_point(c, 3, table.dtype())?
    } else {
        // Bytes are packed along the last axis.
        let bits = c.or("bits", 4)?;
        ensure!(matches!(bits, 2 | 4 | 8), Type, "`bits` must be 2, 4 or 8, not {bits}");
        let unpacked = |packed: Expr<'a>| -> Result<Expr<'a>> {
            let sizes = (0..packed.rank()).map(|axis| c.fixed_size(packed, axis, "the shape of the table"));
            let mut shape = sizes.collect::<Result<Vec<_>>>()?;
            shape.last_mut().into_iter().for_each(|last| *last *= 8 / bits as usize);
            let attrs = UnpackAttrs { shape: ints(&shape), out_dtype: DType::U8, bits };
            Ok(if bits == 8 { reshaped(packed, &shape) } else { packed.op(&ops::QNN_UNPACK, attrs) })
        };
        table = unpacked(table)?;
        let last = table.rank().saturating_sub(1);
        match c.optional(3) {
            Some(packed) => {
                converted(unpacked(packed)?, DType::I32).slice(last, 0..c.fixed_size(scales, last, "the blocks")?)
            }
            None => c.emitter.scalar(DType::I32, f64::from(1 << (bits - 1))),
        }
    };
    let attrs = QnnTakeAttrs {
        out_dtype: scales.dtype(),
        axis: c.or("quantize_axis", 1)?,
        block_size: c.or("block_size", 128)?,
        take_axis: c.or("gather_axis", 0)?,
    };
    Ok(c.emitter.op(&ops::QNN_TAKE, &[table, scale(c, 2)?, zero_point, c.input(1)?], attrs))
}
