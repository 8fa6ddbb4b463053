//! The operators that ONNX Runtime's quantiser writes between matmuls and convolutions in its QOperator form.

use super::single_parameters;
use crate::ir::{Attrs, Expr, Op, TensorType};
use crate::onnx::import::call::ImportedNode;
use crate::onnx::import::operators::pool::Pool;
use crate::onnx::import::operators::window::{self, Window};
use crate::onnx::import::operators::{ANY_NUMBER, Row, moving, row};
use crate::ops::{self, AverageAttrs, AxisAttrs, Integers, LeakyReluAttrs, PoolAttrs, RoundingAttrs};
use crate::support::{Result, ensure};
use crate::tensor::DType;

pub static ROWS: &[Row] = &[
    row("com.microsoft.QLinearAdd", 1, 8, "", |c| binary(c, &ops::QNN_ADD)).changing_types(),
    row("com.microsoft.QLinearMul", 1, 8, "", |c| binary(c, &ops::QNN_MUL)).changing_types(),
    row("com.microsoft.QLinearSigmoid", 1, 5, "", |c| unary(c, &ops::QNN_SIGMOID, c.input(0)?, ())).changing_types(),
    row("com.microsoft.QLinearLeakyRelu", 1, 5, "alpha", |c| {
        let alpha = c.or("alpha", f64::from(0.01f32))?;
        unary(c, &ops::QNN_LEAKY_RELU, c.input(0)?, LeakyReluAttrs { alpha })
    })
    .changing_types(),
    row("com.microsoft.QLinearSoftmax", 1, 5, "axis opset", softmax).changing_types(),
    row("com.microsoft.QLinearConcat", 1, ANY_NUMBER, "axis", concatenate).changing_types(),
    row("com.microsoft.QLinearWhere", 1, 9, "", |c| {
        let (chosen, otherwise) = (c.input(1)?, c.input(4)?);
        let parameters = parameters_at(c, &[2, 5, 7], chosen.dtype())?;
        let args = [&[c.input(0)?, chosen, otherwise], &parameters[..]].concat();
        Ok(c.emitter.op(&ops::QNN_WHERE, &args, RoundingAttrs::TO_EVEN))
    })
    .changing_types(),
    row("com.microsoft.QLinearGlobalAveragePool", 1, 5, "channels_last", |c| {
        if c.input(0)?.rank() == 4 && c.or("channels_last", false)? {
            return unary(c, &ops::QNN_GLOBAL_AVG_POOL2D, c.input(0)?, ops::LayoutAttrs { layout: "NHWC".into() });
        }
        channels_first(c, global_average)
    })
    .changing_types(),
    row(
        "com.microsoft.QLinearAveragePool",
        1,
        5,
        "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides",
        |c| channels_first(c, average),
    )
    .changing_types(),
];

/// The scales at `positions`, each with the zero point after it.
fn parameters_at<'a>(c: &ImportedNode<'a>, positions: &[usize], dtype: DType) -> Result<Vec<Expr<'a>>> {
    Ok(positions.iter().map(|&at| single_parameters(c, at, dtype)).collect::<Result<Vec<_>>>()?.concat())
}

fn unary<'a>(c: &ImportedNode<'a>, op: Op, x: Expr<'a>, attrs: impl Attrs) -> Result<Expr<'a>> {
    let args = [&[x], &parameters_at(c, &[1, 3], x.dtype())?[..]].concat();
    Ok(c.emitter.op(op, &args, (attrs, RoundingAttrs::TO_EVEN)))
}

fn binary<'a>(c: &ImportedNode<'a>, op: Op) -> Result<Expr<'a>> {
    let sides = c.importer().aligned([c.input(0)?, c.input(3)?]);
    let args = [&sides, &parameters_at(c, &[1, 4, 6], sides[0].dtype())?[..]].concat();
    Ok(c.emitter.op(op, &args, RoundingAttrs::TO_EVEN))
}

fn softmax<'a>(c: &ImportedNode<'a>) -> Result<Expr<'a>> {
    let (x, is_early) = (c.input(0)?, c.required::<i64>("opset")? < 13);
    let axis = c.axis(x, if is_early { 1 } else { -1 })?;
    let rows = if is_early && axis + 1 < x.rank() { x.merge_axes(axis..x.rank()) } else { x };
    Ok(unary(c, &ops::QNN_SOFTMAX, rows, AxisAttrs::at(axis))?.typed_like(x))
}

fn concatenate<'a>(c: &ImportedNode<'a>) -> Result<Expr<'a>> {
    ensure!(c.inputs.len() % 3 == 2, Type, "each tensor needs a scale and a zero point");
    let (first, mut tuples) = (c.input(2)?, [const { Vec::new() }; 3]);
    for part in (2..c.inputs.len()).step_by(3) {
        let [scale, zero_point] = single_parameters(c, part + 1, first.dtype())?;
        tuples.iter_mut().zip([c.input(part)?, scale, zero_point]).for_each(|(fields, field)| fields.push(field));
    }
    let args = [&tuples.map(|fields| c.emitter.tuple(&fields))[..], &single_parameters(c, 0, first.dtype())?].concat();
    let axis = TensorType::axis_of_rank(c.required("axis")?, first.rank())?;
    Ok(c.emitter.op(&ops::QNN_CONCATENATE, &args, (AxisAttrs::at(axis), RoundingAttrs::TO_EVEN)))
}

type Pooler = for<'a> fn(&ImportedNode<'a>, Expr<'a>) -> Result<Expr<'a>>;

fn channels_first<'a>(c: &ImportedNode<'a>, pool: Pooler) -> Result<Expr<'a>> {
    let x = c.input_of_rank(0, 3..)?;
    let (rank, channels) = (x.rank(), if c.or("channels_last", false)? { x.rank() - 1 } else { 1 });
    Ok(pool(c, x.transpose(&moving(rank, channels, 1)))?.transpose(&moving(rank, 1, channels)))
}

fn global_average<'a>(c: &ImportedNode<'a>, x: Expr<'a>) -> Result<Expr<'a>> {
    if x.rank() == 4 {
        return unary(c, &ops::QNN_GLOBAL_AVG_POOL2D, x, ());
    }
    let means = unary(c, &ops::QNN_GLOBAL_AVG_POOL2D, x.merge_axes(2..x.rank()).expand_dims(2, 1), ())?;
    Ok(means.squeeze(&[2]).expand_dims(2, x.rank() - 3))
}

fn average<'a>(c: &ImportedNode<'a>, x: Expr<'a>) -> Result<Expr<'a>> {
    let (pool, count_include_pad) = (Pool::over(c, x)?, c.or("count_include_pad", false)?);
    let Some((windows, ceil_mode)) = pool.plain().filter(|(windows, _)| windows.len() <= 2) else {
        let parameters = parameters_at(c, &[1, 3], x.dtype())?;
        let means = pool.average(Integers::new(x, &parameters, -1).dequantized(DType::F32), count_include_pad)?;
        return Ok(means.quantized(&parameters[2..], x.dtype()));
    };
    // A line is pooled as an image of one row.
    let added = 2 - windows.len();
    let row = Window { size: 1, stride: 1, dilation: 1, before: 0, after: 0 };
    let (windows, pool_size) = window::attrs(&[&vec![row; added], windows].concat());
    let attrs = ((windows, PoolAttrs { pool_size, ceil_mode }), AverageAttrs { count_include_pad });
    Ok(unary(c, &ops::QNN_AVG_POOL2D, x.expand_dims(2, added), attrs)?.squeeze(&[2][..added]))
}
