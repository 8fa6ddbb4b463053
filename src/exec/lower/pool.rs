//! Pools and their gradients. Those with one window are reductions, and the others run with the channels last.

use irpass_kernels::fused::Reduce;
use irpass_kernels::pooling::{PoolKind, PooledAxis, Window};
use smallvec::smallvec;

use super::fused_expr::{Quantised, cast, mean, reduce};
use super::{TracedNode, Values};
use crate::exec::graph::Graph;
use crate::exec::kernel::Pool;
use crate::exec::layout::{At, product};
use crate::ir::Op;
use crate::ops::{self, PoolAttrs};
use crate::support::Result;
use crate::tensor::DType;

#[rustfmt::skip]
static MAXIMA: &[Op] = &[
    &ops::MAX_POOL2D, &ops::MAX_POOL3D, &ops::GLOBAL_MAX_POOL2D, &ops::ADAPTIVE_MAX_POOL2D,
    &ops::MAX_POOL2D_GRAD, &ops::MAX_POOL3D_GRAD, &ops::ADAPTIVE_MAX_POOL2D_GRAD,
];
#[rustfmt::skip]
static AVERAGES: &[Op] = &[
    &ops::AVG_POOL2D, &ops::AVG_POOL3D, &ops::GLOBAL_AVG_POOL2D, &ops::ADAPTIVE_AVG_POOL2D,
    &ops::AVG_POOL2D_GRAD, &ops::AVG_POOL3D_GRAD, &ops::ADAPTIVE_AVG_POOL2D_GRAD,
];
static SELECTIONS: &[Op] = &[&ops::MAX_POOL2D_SELECT, &ops::MAX_POOL3D_SELECT, &ops::ADAPTIVE_MAX_POOL2D_SELECT];

/// A plan has a table entry for each place along a spatial axis. More are left to the record, which needs no table.
const MAX_TABLE_LEN: usize = 1 << 21;

pub fn pool(graph: &mut Graph, op_node: &TracedNode) -> Result<Option<Values>> {
    let (op, (dtype, shape)) = (op_node.operation.op, &op_node.results[0]);
    let selects = SELECTIONS.contains(&op);
    let kind = match op {
        _ if selects || MAXIMA.contains(&op) => PoolKind::Max,
        _ if AVERAGES.contains(&op) => PoolKind::Average,
        _ => return Ok(None),
    };
    let (data, is_gradient) = (&op_node.args[op_node.args.len() - 1], op_node.args.len() == 2 && !selects);
    let (application, pooled) = (op_node.application(), if is_gradient { &op_node.args[0].shape } else { shape });
    let geometry = Pool::geometry(&application, &data.shape, *dtype, At::Now)?;
    let spatial = geometry.layout.spatial();
    if !spatial.iter().all(|&position| pooled[position].is_below(MAX_TABLE_LEN)) {
        return Ok(None);
    }
    let axes = Pool::axes(&geometry, &At::Now.shape(&data.shape), &At::Now.shape(pooled));

    // A window of a given size covers a dynamic axis only by chance.
    let stays_whole =
        PoolAttrs::find(op_node.operation).is_none() || spatial.iter().all(|&at| data.shape[at].is_fixed());
    let is_whole = |axis: &PooledAxis| axis.windows == [Window { start: 0, count: axis.size, divisor: axis.size }];
    if op_node.args.len() == 1
        && stays_whole
        && axes.iter().all(is_whole)
        && (dtype.is_float() || kind == PoolKind::Max)
    {
        let result =
            if kind == PoolKind::Max { reduce(graph, Reduce::Max, data, spatial) } else { mean(graph, data, spatial)? };
        return Ok(Some(smallvec![cast(graph, &result, *dtype)]));
    }

    let takes_maxima = kind == PoolKind::Max && !is_gradient;
    let has_empty_window = axes.iter().flat_map(|axis| &axis.windows).any(|window| window.count == 0);
    let is_exact_in_f32 = *dtype == DType::F32 || dtype.size() <= 2 && (dtype.is_float() || takes_maxima);
    // On a positive scale, the greatest integer stands for the greatest float.
    let is_plain_maximum = takes_maxima && !selects && !has_empty_window;
    let keeps_order = |x: &Quantised| graph.number(&x.scale.at).is_some_and(|scale| scale > 0.0 && scale.is_finite());
    let bytes = Quantised::behind(graph, data).filter(|x| x.values.dtype.size() == 1 && x.is_per_tensor());
    let is_near = |x: &Quantised| graph.number(&x.zero_point.at).is_some_and(|point| point.abs() < 1e9);
    if let Some(bytes) = bytes.filter(|x| is_plain_maximum && keeps_order(x) && is_near(x)) {
        let (args, results) = (std::slice::from_ref(&bytes.values), &[(bytes.values.dtype, shape.clone())]);
        let maxima = pool(graph, &TracedNode { args, results, ..*op_node })?;
        return Ok(maxima.map(|maxima| smallvec![bytes.with_values(maxima[0].clone()).dequantize(graph)]));
    }
    let working = match dtype {
        DType::I8 | DType::U8 if is_plain_maximum => *dtype,
        _ if is_exact_in_f32 && !selects && !(takes_maxima && has_empty_window) => DType::F32,
        _ if dtype.is_float() => DType::F64,
        DType::U64 => DType::U64,
        _ => DType::I64,
    };

    let first = geometry.layout.axes[0];
    let channel_axes = (0..data.rank()).filter(|axis| *axis != first && !spatial.contains(axis));
    let order = Vec::from_iter([first].iter().chain(spatial).copied().chain(channel_axes.clone()));
    let read = &op_node.args[..if kind == PoolKind::Max { op_node.args.len() } else { 1 }];
    let operands = Vec::from_iter(read.iter().map(|arg| {
        let wide = cast(graph, arg, working);
        graph.arranged(&wide, &order)
    }));
    let pool = Pool {
        application,
        kind,
        is_gradient,
        selects,
        dtype: *dtype,
        working,
        data: data.shape.clone(),
        pooled: pooled.clone(),
        batch: data.shape[first],
        channels: channel_axes.map(|axis| data.shape[axis]).product(),
        lens: operands.iter().map(|operand| operand.layout.len()).collect(),
    };
    let node = graph.add(pool, operands, working, product(shape));
    let result = graph.stored_as(node, shape, &order);
    Ok(Some(smallvec![cast(graph, &result, *dtype)]))
}
