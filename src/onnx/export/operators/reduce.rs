//! Reductions, running totals and sorts. ONNX does not say where NaN falls in an order, so each row sees to that.

use super::{ExportedNode, Row, many, one};
use crate::ir::Dim;
use crate::onnx::export::value::{Value, int};
use crate::ops::*;
use crate::support::Result;
use crate::tensor::DType::{Bool, I32, I64};

pub(super) static ROWS: &[Row] = &[
    one(&SUM, sum),
    one(&PROD, product),
    one(&MEAN, mean),
    one(&MAX, |c| extreme(c, "ReduceMax")),
    one(&MIN, |c| extreme(c, "ReduceMin")),
    one(&ANY, |c| extreme(c, "ReduceMax")),
    one(&ALL, |c| extreme(c, "ReduceMin")),
    one(&ARGMAX, |c| locate(c, "ArgMax")),
    one(&ARGMIN, |c| locate(c, "ArgMin")),
    one(&COLLAPSE_SUM_LIKE, collapse),
    one(&COLLAPSE_SUM_TO, collapse),
    one(&CUMSUM, cumsum),
    one(&CUMPROD, cumprod),
    one(&SORT, |c| Ok(c.args[0].gather_elements(c.axis()?, ranking(c)?))),
    one(&ARGSORT, ranking),
    many(&TOPK, topk),
];

fn sum<'w>(c: &ExportedNode<'_, 'w>) -> Result<Value<'w>> {
    if c.args[0].dtype == Bool {
        return extreme(c, "ReduceMax");
    }
    Ok(c.args[0].sum(&reduced_axes(c, c.rank(0))?, ReduceAttrs::of(c).keepdims))
}

/// Runtimes do not let a product of integers wrap.
fn product<'w>(c: &ExportedNode<'_, 'w>) -> Result<Value<'w>> {
    let (mut x, axes) = (c.args[0], reduced_axes(c, c.rank(0))?);
    if x.dtype.is_float() {
        return Ok(x.reduce("ReduceProd", &axes, ReduceAttrs::of(c).keepdims));
    }
    for &axis in &axes {
        let dim = c.dims(0)[axis].fixed().map_or(Dim::Unknown, |size| Dim::Fixed(size + 1));
        x = running_product(x.pad(axis, [1, 0], x.integer(1)), axis, c.rank(0), dim)?.last(axis);
    }
    Ok(if ReduceAttrs::of(c).keepdims { x } else { x.squeeze(&axes) })
}

fn mean<'w>(c: &ExportedNode<'_, 'w>) -> Result<Value<'w>> {
    let (x, axes) = (c.args[0], reduced_axes(c, c.rank(0))?);
    // The mean of no elements is left open.
    let has_elements = axes.iter().all(|&axis| matches!(c.dims(0)[axis], Dim::Fixed(1..)));
    if x.dtype.is_float() && (has_elements || (c.comes_from)(&[])) {
        return Ok(x.reduce("ReduceMean", &axes, ReduceAttrs::of(c).keepdims));
    }
    let sum = x.widened().sum(&axes, ReduceAttrs::of(c).keepdims).summable();
    let sizes: Vec<_> = axes.iter().map(|&axis| c.size(0, axis)).collect();
    Ok(sum / c.writer.product(&sizes).reshape(&[]).cast(sum.dtype))
}

/// The greatest or least element, or NaN where there is one.
pub fn extreme_over<'w>(x: Value<'w>, op: &'static str, axes: &[usize], keepdims: bool) -> Value<'w> {
    let found = x.carried(op).reduce(op, axes, keepdims);
    match x.dtype.int_range() {
        None => any(x.is_nan(), axes, keepdims).select(found.scalar(f64::NAN), found),
        // Over no elements, a wider type gives its own limit.
        Some((least, greatest)) if found.dtype != x.dtype => {
            found.op("Clip", &[found.integer(least), found.integer(greatest)], &[])
        }
        Some(_) => found,
    }
    .cast(x.dtype)
}

fn any<'w>(marks: Value<'w>, axes: &[usize], keepdims: bool) -> Value<'w> {
    let greatest = marks.cast(I32).reduce("ReduceMax", axes, keepdims);
    greatest.integer(0).less(greatest)
}

fn extreme<'w>(c: &ExportedNode<'_, 'w>, op: &'static str) -> Result<Value<'w>> {
    let (x, axes, keepdims) = (c.args[0], reduced_axes(c, c.rank(0))?, ReduceAttrs::of(c).keepdims);
    let leaves_nan_open = x.dtype.is_float() && ((c.comes_from)(&[op]) || (c.is_dequantised)(0));
    Ok(if leaves_nan_open { x.reduce(op, &axes, keepdims) } else { extreme_over(x, op, &axes, keepdims) })
}

/// The index along `axis` of the first or last extreme. NaN beats every number.
pub fn index_of_extreme<'w>(x: Value<'w>, op: &'static str, axis: usize, last: bool) -> Value<'w> {
    let settings = [int("axis", axis), int("keepdims", 0), int("select_last_index", last.into())];
    let found = x.giving(I64, op, &[], &settings);
    if !x.dtype.is_float() {
        return found;
    }
    let marks = x.is_nan();
    any(marks, &[axis], false).select(marks.giving(I64, "ArgMax", &[], &settings), found)
}

fn locate<'w>(c: &ExportedNode<'_, 'w>, op: &'static str) -> Result<Value<'w>> {
    let (mut x, axes) = (c.args[0], reduced_axes(c, c.rank(0))?);
    let kept: Vec<_> = (0..c.rank(0)).filter(|axis| !axes.contains(axis)).collect();
    let axis = if let [axis] = axes[..] {
        axis
    } else {
        let sizes = |axes: &[usize]| axes.iter().map(|&axis| c.size(0, axis)).collect::<Vec<_>>();
        let shape = [sizes(&kept), vec![c.writer.product(&sizes(&axes))]].concat();
        x = x.transpose(&[&kept[..], &axes].concat()).reshape(&shape);
        kept.len()
    };
    let last = LocateAttrs::of(c).select_last_index;
    if axes.len() == 1 && (c.comes_from)(&[op]) {
        let keepdims = int("keepdims", ReduceAttrs::of(c).keepdims.into());
        return Ok(x.giving(I64, op, &[], &[int("axis", axis), keepdims, int("select_last_index", last.into())]));
    }
    let found = index_of_extreme(x, op, axis, last);
    Ok(if ReduceAttrs::of(c).keepdims { found.unsqueeze(&axes) } else { found })
}

/// Each axis is split into what is summed and what is kept, which serves whether a dynamic size turns out to be 1 or not.
fn collapse<'w>(c: &ExportedNode<'_, 'w>) -> Result<Value<'w>> {
    let (x, dims, target) = (c.args[0], c.dims(0), &c.output().dims);
    let (added, writer) = (dims.len() - target.len(), c.writer);
    let listed = |axis: usize| c.args[1].cast(I64).slice(0, writer.size(axis), writer.size(axis + 1));
    let is_listed = c.op == &COLLAPSE_SUM_TO && OptionalShapeAttrs::of(c).shape.is_none();
    let kept = if is_listed { (0..target.len()).map(listed).collect() } else { c.args[1].sizes(target) };
    let (mut shape, mut summed) = (Vec::new(), Vec::new());
    for (axis, size) in c.sizes(0).into_iter().enumerate() {
        match axis.checked_sub(added).map(|own| (target[own].clone(), kept[own])) {
            None | Some((Dim::ONE, _)) => {
                summed.push(shape.len());
                shape.push(size);
            }
            Some((Dim::Fixed(_), _)) => shape.push(size),
            Some((_, kept)) => {
                summed.push(shape.len());
                shape.extend([size / kept.with("Max", c.writer.size(1)), kept]);
            }
        }
    }
    let split = if shape.len() == dims.len() { x } else { x.reshape(&shape) };
    Ok(split.sum(&summed, false).reshape(&kept))
}

/// The operand of a running total, and its axis.
fn scanned<'w>(c: &ExportedNode<'_, 'w>) -> Result<(Value<'w>, usize)> {
    let x = c.args[0].convert(c.output().dtype).widened();
    Ok(optional_axis(c, c.rank(0))?.map_or_else(|| (x.flatten(), 0), |axis| (x, axis)))
}

fn cumsum<'w>(c: &ExportedNode<'_, 'w>) -> Result<Value<'w>> {
    let (x, axis) = scanned(c)?;
    Ok(x.op("CumSum", &[c.writer.scalar(I64, axis as f64)], &[int("exclusive", ScanAttrs::of(c).exclusive.into())]))
}

fn cumprod<'w>(c: &ExportedNode<'_, 'w>) -> Result<Value<'w>> {
    let ((mut x, axis), dims) = (scanned(c)?, &c.output().dims);
    if ScanAttrs::of(c).exclusive {
        x = x.pad(axis, [1, 0], x.scalar(1.0)).slice(axis, c.writer.size(0), c.writer.ints(&[-1]));
    }
    running_product(x, axis, dims.len(), dims[axis].clone())
}

/// Each step doubles the number of elements that a product reaches back over.
fn running_product<'w>(x: Value<'w>, axis: usize, rank: usize, dim: Dim) -> Result<Value<'w>> {
    let (writer, size) = (x.writer, x.size(axis, dim.clone()));
    let positions = size.counted();
    let step = |x: Value<'w>, reach: Value<'w>| {
        let earlier = x.gather(axis, (positions - reach).with("Max", writer.size(0)));
        positions.less(reach).unsqueeze(&Vec::from_iter(1..rank - axis)).select(x, x * earlier)
    };
    if let Dim::Fixed(size) = dim {
        return Ok((0..size.next_power_of_two().ilog2()).fold(x, |x, bit| step(x, writer.size(1 << bit))));
    }
    let last = writer.repeat(&[x, writer.size(1)], |carried| {
        let reach = carried[1] + carried[1];
        vec![reach.less(size).reshape(&[]), step(carried[0], carried[1]), reach]
    });
    Ok(last?[0])
}

/// The first indices in sorted order. `TopK` is stable, so a second sort moves NaN above infinity and nothing else.
fn ranking<'w>(c: &ExportedNode<'_, 'w>) -> Result<Value<'w>> {
    let (x, axis) = (c.args[0], c.axis()?);
    let order = |keys: Value<'w>, count| {
        let keys = keys.carried("TopK");
        let settings = vec![int("axis", axis), int("largest", (!SortAttrs::of(c).is_ascend).into())];
        c.writer.node("TopK", &[keys, count], settings, &[keys.dtype, I64])[1]
    };
    let symbolic = TopkAttrs::find(c).filter(|attrs| attrs.k.is_symbolic());
    let count = symbolic.map_or_else(|| x.size(axis, c.output().dims[axis].clone()), |attrs| c.stated(attrs.k));
    if !x.dtype.is_float() {
        return Ok(order(x, count));
    }
    let marks = x.is_nan();
    let first = order(marks.select(x.scalar(f64::INFINITY), x), c.size(0, axis));
    Ok(first.gather_elements(axis, order(marks.gather_elements(axis, first), count)))
}

fn topk<'w>(c: &ExportedNode<'_, 'w>) -> Result<Vec<Value<'w>>> {
    let (indices, axis) = (ranking(c)?, c.axis()?);
    let values = || c.args[0].gather_elements(axis, indices);
    Ok(match TopkAttrs::of(c).ret_type {
        TopkResult::Values => vec![values()],
        TopkResult::Indices => vec![indices],
        _ => vec![values(), indices],
    })
}
