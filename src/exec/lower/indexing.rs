//! The operators that read or write at indices that an operand holds.

use irpass_kernels::fused::Binary;
use irpass_kernels::indexing::{Bounds, Combine};
use smallvec::smallvec;

use super::fused_expr::{Quantised, Table, binary, cast, uncast, widened};
use super::{TracedNode, Values};
use crate::exec::graph::{Graph, Kind, Operand, Value};
use crate::exec::kernel::{FusedExpr, Gather, Indexing, Move, Scatter, SumRows};
use crate::exec::layout::{Extent, Layout, product};
use crate::ops::{self, GatherNdAttrs, ScatterMode, TakeAttrs, TakeMode};
use crate::support::Result;
use crate::tensor::{DType, Tensor};

const ZERO: Extent = Extent::ZERO;
const ONE: Extent = Extent::ONE;

pub fn indexing(graph: &mut Graph, op_node: &TracedNode) -> Result<Option<Values>> {
    let (operation, op) = (op_node.operation, op_node.operation.op);
    let [data, indices, ..] = op_node.args else { return Ok(None) };
    let along_axis = || ops::element_axis(operation, data.rank()).map(|axis| along(&data.shape, axis, &indices.shape));
    let result = match op {
        _ if op == &ops::TAKE => Some(take(graph, op_node)?),
        _ if op == &ops::GATHER => Some(gather(graph, op_node, along_axis()?)?),
        _ if op == &ops::GATHER_ND => Some(gather(
            graph,
            op_node,
            at_coordinates(&data.shape, GatherNdAttrs::of(operation).batch_dims as usize, &indices.shape),
        )?),
        _ if op == &ops::SCATTER_ELEMENTS => scatter(graph, op_node, along_axis()?)?,
        _ if op == &ops::SCATTER_ND => scatter(graph, op_node, at_coordinates(&data.shape, 0, &indices.shape))?,
        _ if op == &ops::EMBEDDING_GRAD => embedding_gradient(graph, op_node)?,
        _ => None,
    };
    Ok(result.map(|result| smallvec![result]))
}

/// The element that each index stands for, when it replaces its own position along `axis`.
fn along(shape: &[Extent], axis: usize, indices: &[Extent]) -> Indexing {
    let stride = |sizes: &[Extent], axis: usize| product(&sizes[axis + 1..]);
    let place = |(own, &size)| [size, if own == axis { ZERO } else { stride(shape, own) }, stride(indices, own)];
    let (axes, coordinates) = (indices.iter().enumerate().map(place), vec![[shape[axis], stride(shape, axis), ZERO]]);
    Indexing { axes: axes.collect(), coordinates, run: ONE, bounds: Bounds::Check }
}

/// The slices whose coordinates, after the batch axes, run along the first axis of the indices.
fn at_coordinates(shape: &[Extent], batch: usize, indices: &[Extent]) -> Indexing {
    let (depth, per_batch) = (indices[0].pin(), product(&indices[1 + batch..]));
    let axes = vec![[product(&shape[..batch]), product(&shape[batch..]), per_batch], [per_batch, ZERO, ONE]];
    let coordinate =
        |number: usize| [shape[batch + number], product(&shape[batch + number + 1..]), product(&indices[1..]) * number];
    let run = product(&shape[batch + depth..]);
    Indexing { axes, coordinates: (0..depth).map(coordinate).collect(), run, bounds: Bounds::Check }
}

fn take(graph: &mut Graph, op_node: &TracedNode) -> Result<Value> {
    let (data, indices) = (&op_node.args[0], &op_node.args[1]);
    // A table stays as narrow as it is stored, and only what is taken is widened.
    let take_from = |graph: &mut Graph, table: &Value| {
        let (args, results) = (&[table.clone(), indices.clone()], &[(table.dtype, op_node.results[0].1.clone())]);
        take(graph, &TracedNode { args, results, ..*op_node })
    };
    if graph.is_constant(data.at.node) && !graph.is_constant(indices.at.node) {
        // Values that the data do not have must not make a lookup fail.
        let is_bytes = data.dtype.size() == 1 && data.rank() == 1 && graph.is_constant_operand(&data.at);
        let is_safe = TakeAttrs::of(op_node.operation).mode != TakeMode::Check;
        if let Some(table) = (is_bytes && is_safe).then(|| Table::of(graph, indices, 1)).flatten() {
            let all = graph.dense(table.entries, &[graph[table.entries].len]);
            let (args, results) = (&[data.clone(), all.clone()], &[(data.dtype, all.shape)]);
            let entries = take(graph, &TracedNode { args, results, ..*op_node })?.at.node;
            return Ok(table.look_up(graph, indices, entries));
        }
        if let Some(table) = uncast(graph, data).filter(|table| table.dtype.size() < data.dtype.size()) {
            return take_from(graph, &table).map(|taken| cast(graph, &taken, data.dtype));
        }
        if let Some(table) = Quantised::behind(graph, data).filter(Quantised::is_per_tensor) {
            return take_from(graph, &table.values).map(|taken| table.with_values(taken).dequantize(graph));
        }
    }
    let (data, axis) = match ops::optional_axis(op_node.operation, data.rank())? {
        Some(axis) => (data.clone(), axis),
        None => (data.reshaped(&[data.len()]), 0),
    };
    let size = data.shape[axis];
    let index = graph.number(&indices.at).filter(|&index| indices.len() == 1 && index >= 0.0);
    if let Some(index) = index.map(|index| Extent::from(index as i64)).filter(|index| index.is_below(size)) {
        return Ok(graph.slice(&data, axis, index, 1, ONE).reshaped(&op_node.results[0].1));
    }
    let batch = ops::take_batch_dims(op_node.operation, indices.rank())?;
    let (per_batch, run) = (product(&indices.shape[batch..]), product(&data.shape[axis + 1..]));
    let axes = vec![
        [product(&data.shape[..batch]), product(&data.shape[batch..]), per_batch],
        [product(&data.shape[batch..axis]), size * run, ZERO],
        [per_batch, ZERO, ONE],
    ];
    let bounds = match TakeAttrs::of(op_node.operation).mode {
        TakeMode::Clip => Bounds::Clip,
        TakeMode::Wrap => Bounds::Wrap,
        TakeMode::Check => Bounds::Check,
    };
    gather(graph, op_node, Indexing { axes, coordinates: vec![[size, run, ZERO]], run, bounds })
}

/// The indices as a row of `int64`. A `uint64` that is too large for that stays out of range.
fn wide_indices(graph: &mut Graph, indices: &Value) -> Result<Operand> {
    let mut indices = indices.clone();
    if indices.dtype == DType::U64 {
        let greatest = graph.constant(&Tensor::from_elements(&[], &[i64::MAX as u64])?);
        indices = binary(graph, Binary::Minimum, &indices, &greatest);
    }
    let wide = cast(graph, &indices, DType::I64);
    Ok(graph.contiguous(&wide).at)
}

fn gather(graph: &mut Graph, op_node: &TracedNode, indexing: Indexing) -> Result<Value> {
    // A loop's counter is widened in passing, which saves a step in each iteration.
    let is_counter = op_node.args[1].len() == 1 && op_node.args[1].dtype == DType::I32;
    let data = graph.contiguous(&op_node.args[0]).at;
    let indices = if is_counter { op_node.args[1].at.clone() } else { wide_indices(graph, &op_node.args[1])? };
    let (dtype, shape) = &op_node.results[0];
    let gather = Gather { indexing, element_size: dtype.size(), is_counter };
    let node = graph.add(gather, [data, indices], *dtype, product(shape));
    Ok(graph.dense(node, shape))
}

/// Only the rows that were taken are stored. What reads the gradient finds zeros for the others.
fn embedding_gradient(graph: &mut Graph, op_node: &TracedNode) -> Result<Option<Value>> {
    const MIN_ROWS: usize = 256;
    const MIN_WIDTH: usize = 32;
    let (dtype, shape) = &op_node.results[0];
    let (rows, width, count) = (shape[0], shape[1], op_node.args[1].len());
    let is_sparse = rows.fixed().is_some_and(|rows| (MIN_ROWS..1 << 32).contains(&rows) && count.typical() < rows);
    if *dtype != DType::F32 || !is_sparse || width.fixed().is_none_or(|width| width < MIN_WIDTH) {
        return Ok(None);
    }
    let operands = [wide_indices(graph, &op_node.args[1])?, graph.contiguous(&op_node.args[0]).at];
    let slots = graph.add(SumRows { count }, operands, DType::I32, rows);
    let sums = graph.sibling(slots, 1, DType::F32, (count + ONE) * width);
    let first_row =
        Value { dtype: *dtype, shape: smallvec![width], at: Operand { node: sums, layout: Layout::dense(width) } };
    let operands = [graph.dense(slots, &[rows, ONE]), first_row].map(|value| graph.broadcast(&value, shape).at);
    let node = graph.add(Kind::FusedExpr(FusedExpr::TakeRows { width }), operands, *dtype, rows * width);
    Ok(Some(graph.dense(node, shape)))
}

fn scatter(graph: &mut Graph, op_node: &TracedNode, indexing: Indexing) -> Result<Option<Value>> {
    let dtype = op_node.args[0].dtype;
    let combine = match ScatterMode::of(op_node.operation) {
        ScatterMode::Update => Combine::Update,
        // The sum of `bool`s wraps, and a cast would not.
        ScatterMode::Add if dtype == DType::Bool => return Ok(None),
        ScatterMode::Add => Combine::Add,
        ScatterMode::Mul => Combine::Multiply,
        ScatterMode::Mean => Combine::Mean,
        ScatterMode::Min => Combine::Min,
        ScatterMode::Max => Combine::Max,
    };
    // Floats are rounded to their own type after each update.
    let [data, updates] = [&op_node.args[0], &op_node.args[2]].map(|value| match value.dtype {
        _ if combine == Combine::Update || dtype.is_float() => value.clone(),
        DType::Bool => cast(graph, value, DType::I32),
        _ => widened(graph, value),
    });
    let source = graph.strided(&data).at;
    let (indices, updates) = (wide_indices(graph, &op_node.args[1])?, graph.contiguous(&updates).at);
    let copy = Move::new(data.dtype.size(), &source.layout, &Layout::dense(data.len()));
    let scatter = Scatter { data: Some(copy), indexing, combine, dtype: data.dtype };
    let node = graph.add(scatter, [source, indices, updates], data.dtype, data.len());
    let result = graph.dense(node, &data.shape);
    Ok(Some(cast(graph, &result, dtype)))
}
