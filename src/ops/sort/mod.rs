//! Operators that order or search elements. Sorts are stable, and put NaN above every number.

use std::ops::Range;

use super::checks::{at_most, same_type};
use super::compute::{Wide, widened};
use super::create::DTYPE;
use super::cuts;
use super::gather::added_along;
use super::join::axis_of;
use super::walk::lanes;
use crate::ir::{AttrKind, AttrSpec, Backward, Cut, Dim, Expr, Op, OpClass, OpDef, Operation, Site, Ty};
use crate::support::{Result, ensure, try_vec, try_with_capacity};
use crate::tensor::{DType, TensorMut, TensorView};

pub(super) static FAMILY: &[Op] = &[&SORT, &ARGSORT, &TOPK, &ARGWHERE];

const AXIS: AttrSpec = AttrSpec::int("axis", -1);
const SORTING: &[AttrSpec] = &[AXIS, AttrSpec::bool("is_ascend", true), DTYPE];

pub static SORT: OpDef = OpDef::evaluated(
    "sort",
    1,
    OpClass::Opaque,
    |site| axis_of(site, site.tensor(0)?.rank()).and(same_type(site)),
    |operation, x, y| order(operation, &x[0], y.first_mut(), None),
)
.summary("Sorts the elements along `axis`.")
.attrs(SORTING)
.gradient(|b, _| {
    let attrs =
        [("axis", b.int("axis").into()), ("is_ascend", b.flag("is_ascend").into()), ("dtype", DType::I64.into())];
    unsorted(b, b.args[0].op(&ARGSORT, &attrs))
})
.cut(across_lanes);

pub static ARGSORT: OpDef = OpDef::evaluated("argsort", 1, OpClass::Opaque, argsort_type, |operation, x, y| {
    order(operation, &x[0], None, y.first_mut())
})
.summary("The indices, by default `int32`, that sort the elements along `axis`; equal elements keep their order.")
.attrs(SORTING)
.zero_gradient()
.cut(across_lanes);

pub static TOPK: OpDef = OpDef::evaluated("topk", 1, OpClass::Opaque, topk_type, |operation, x, y| {
    let mut outputs = y.iter_mut();
    let values = if operation.str("ret_type") == "indices" { None } else { outputs.next() };
    order(operation, &x[0], values, outputs.next())
})
.summary("The `k` greatest or least elements along `axis` in order, their indices, or both; a `k` below 1 takes all.")
.attrs(&[
    AttrSpec::required("k", AttrKind::Int),
    AXIS,
    AttrSpec::choice("ret_type", &["both", "values", "indices"]),
    AttrSpec::bool("is_ascend", false),
    DTYPE,
])
.gradient(topk_gradient)
.cut(across_lanes);

/// The data type of the indices, which must be able to hold them all.
fn index_dtype(site: &Site) -> Result<DType> {
    let (data, dtype) = (site.tensor(0)?, site.dtype("dtype").unwrap_or(DType::I32));
    let size = data.dims[axis_of(site, data.rank())?].fixed().unwrap_or(0);
    let fits = dtype.int_range().is_none_or(|(_, greatest)| size as i128 <= greatest + 1);
    ensure!(fits, Type, "an index among {size} elements does not fit in {dtype}");
    Ok(dtype)
}

fn argsort_type(site: &Site) -> Result<Ty> {
    Ok(Ty::tensor(site.tensor(0)?.dims.clone(), index_dtype(site)?))
}

fn topk_type(site: &Site) -> Result<Ty> {
    let data = site.tensor(0)?;
    let (mut dims, axis) = (data.dims.clone(), axis_of(site, data.rank())?);
    if let Ok(k @ 1..) = usize::try_from(site.int("k")) {
        at_most(k.into(), dims[axis], "`k`")?;
        dims[axis] = k.into();
    }
    let values = Ty::tensor(dims.clone(), data.dtype);
    Ok(match site.str("ret_type") {
        "values" => values,
        "indices" => Ty::tensor(dims, index_dtype(site)?),
        _ => Ty::tuple([values, Ty::tensor(dims, index_dtype(site)?)]),
    })
}

/// Sorts each lane, and writes as many of its first values and indices as the outputs have room for.
fn order(
    operation: &Operation,
    input: &TensorView,
    mut values: Option<&mut TensorMut>,
    mut indices: Option<&mut TensorMut>,
) -> Result<()> {
    let (axis, ascending) = (axis_of(operation, input.shape.len())?, operation.flag("is_ascend"));
    let shape = values.as_ref().map(|to| to.shape).or(indices.as_ref().map(|to| to.shape)).unwrap_or(input.shape);
    let (size, kept) = (input.shape[axis], shape[axis]);
    widened!(input.dtype, W => {
        let (mut keys, mut sorted) = (try_vec(W::default(), size)?, try_vec(W::default(), kept)?);
        let mut ranking: Vec<i128> = try_with_capacity(size)?;
        for (source, target) in lanes(input.shape, axis).zip(lanes(shape, axis)) {
            W::load(input, source, &mut keys);
            let before = |&a: &i128, &b: &i128| {
                let (x, y) = (keys[a as usize], keys[b as usize]);
                let order = x.partial_cmp(&y).unwrap_or_else(|| Wide::is_nan(x).cmp(&Wide::is_nan(y)));
                (if ascending { order } else { order.reverse() }).then(a.cmp(&b))
            };
            ranking.clear();
            ranking.extend(0..size as i128);
            ranking.select_nth_unstable_by(kept - 1, before);
            ranking[..kept].sort_unstable_by(before);
            if let Some(values) = &mut values {
                sorted.iter_mut().zip(&ranking).for_each(|(value, &index)| *value = keys[index as usize]);
                W::store(values, target, &sorted);
            }
            if let Some(indices) = &mut indices {
                i128::store(indices, target, &ranking[..kept]);
            }
        }
    });
    Ok(())
}

/// Sends the gradient of sorted values back to where they came from.
fn unsorted<'e>(b: &Backward<'_, 'e>, indices: Expr<'e>) -> Option<Expr<'e>> {
    Some(added_along(b.args[0], indices, b.grads[0]?, axis_of(b, b.args[0].rank()).ok()?))
}

fn topk_gradient<'e>(b: &Backward<'_, 'e>, _: usize) -> Option<Expr<'e>> {
    match b.str("ret_type") {
        "indices" => None,
        "both" if b.dtype("dtype").is_none_or(DType::is_int) => unsorted(b, b.result.field(1)),
        _ => {
            let locating = b.with(&[("ret_type", "indices".into()), ("dtype", DType::I64.into())]).ok()?;
            unsorted(b, b.emitter.apply(&locating, b.args))
        }
    }
}

fn across_lanes(site: &Site, axis: usize, range: Range<usize>) -> Option<Cut> {
    let sorted = axis_of(site, cuts::result_of(site)?.rank()).ok()?;
    (axis != sorted).then(|| cuts::along(site, &[Some(axis)], range))?
}

pub static ARGWHERE: OpDef = OpDef::evaluated("argwhere", 1, OpClass::Opaque, argwhere_type, argwhere)
    .summary("The `int32` coordinates of the elements that are not zero, a row for each.")
    .shape_from(&[0])
    .zero_gradient();

fn nonzero(tensor: TensorView<'_>) -> impl Iterator<Item = usize> {
    (0..tensor.len()).filter(move |&at| tensor.get_f64(at) != 0.0)
}

fn argwhere_type(site: &Site) -> Result<Ty> {
    let data = site.tensor(0)?;
    let fits = data.dims.iter().all(|dim| i32::try_from(dim.fixed().unwrap_or(0)).is_ok());
    ensure!(fits, Type, "the coordinates do not fit in int32");
    let count = site.value(0).map_or(Dim::Unknown, |value| nonzero(value.view()).count().into());
    Ok(Ty::tensor([count, data.rank().into()], DType::I32))
}

fn argwhere(_: &Operation, inputs: &[TensorView], outputs: &mut [TensorMut]) -> Result<()> {
    let shape = inputs[0].shape;
    for (row, mut at) in outputs[0].elements::<i32>().chunks_exact_mut(shape.len()).zip(nonzero(inputs[0])) {
        for (coordinate, size) in row.iter_mut().zip(shape).rev() {
            *coordinate = (at % size) as i32;
            at /= size;
        }
    }
    Ok(())
}
