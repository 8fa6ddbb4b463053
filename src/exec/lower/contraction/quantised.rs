//! Tracing matmuls of floats by quantised weights, which stay as small as they are.

use irpass_kernels::Context;
use irpass_kernels::fused::Binary;
use irpass_kernels::gemm::quantised::QuantisedWeights;

use super::integer::{single_if_alike, spelt};
use crate::exec::graph::{Graph, Id, Kind, Operand, Value};
use crate::exec::kernel::{Contraction, Form, Kernel, Unpack, WeightsAre};
use crate::exec::layout::Run;
use crate::exec::lower::TracedNode;
use crate::exec::lower::fused_expr::{Quantised, binary, cast, unpack};
use crate::ops::{self, NBitsAttrs};
use crate::support::Result;
use crate::tensor::{DType, Tensor};

/// The terms of a block are a multiple of this.
const BLOCK_UNIT: usize = 8;

/// The rows of results of `float32` data, whose rows follow one another, by `[k, n]` weights that were dequantised from
/// constants.
pub fn matmul(
    graph: &mut Graph,
    cx: &Context,
    data: impl FnOnce(&mut Graph) -> Operand,
    weights: &Value,
) -> Option<Id> {
    let Quantised { values, scale, zero_point } = Quantised::bytes_behind(graph, weights)?;
    [&values, &scale, &zero_point].iter().all(|part| graph.is_constant_operand(&part.at)).then_some(())?;
    let (zero_point, [k, n]) = (single_if_alike(graph, cx, &zero_point), weights.shape.last_chunk()?.map(|x| x.pin()));
    // The kernel subtracts them as floats.
    let are_exact = |all: Tensor| all.view().elements::<i32>().iter().all(|x| x.unsigned_abs() < 1 << 23);
    spelt(graph, cx, &zero_point.at).is_none_or(are_exact).then_some(())?;
    let zero_point = graph.broadcast(&zero_point, &weights.shape);
    let ((block, scale_strides), (other, zero_point_strides)) = (blocks(&scale)?, blocks(&zero_point)?);
    let block = match (block, other) {
        (Some(block), Some(other)) if block != other => return None,
        _ => block.or(other).unwrap_or(k.next_multiple_of(BLOCK_UNIT)),
    };
    let (stored, strides) = block.is_multiple_of(BLOCK_UNIT).then(|| super::with_fixed_strides(graph, &values))?;
    let (stored, bits) = match &graph[stored.node].kind {
        Kind::Kernel(Kernel::Unpack(unpack))
            if matches!(**unpack, Unpack { bits: 4, .. }) && stored.layout.offset == 0 =>
        {
            (graph[stored.node].operands[0].clone(), 4)
        }
        _ => (stored, 8),
    };
    let all_points = graph.dense(zero_point.at.node, &[graph[zero_point.at.node].len]);
    let zero_points = cast(graph, &all_points, DType::F32);
    let zero_points = Operand { node: graph.contiguous(&zero_points).at.node, layout: zero_point.at.layout };
    let is_signed = values.dtype == DType::I8;
    let weights = QuantisedWeights { n, k, bits, is_signed, block, strides, scale_strides, zero_point_strides };
    let data = data(graph);
    Some(contract(graph, weights, false, [data, stored, scale.at, zero_points]))
}

/// Of a parameter in the shape of `[k, n]` weights: the terms that share one, unless all do, and its strides.
fn blocks(parameter: &Value) -> Option<(Option<usize>, [usize; 2])> {
    let axes = parameter.at.layout.axes(&parameter.shape).filter(|_| !parameter.at.layout.runs_backwards())?;
    let across = if axes[1].is_uniform() { 0 } else { axes[1].stride()?.fixed()? };
    match axes[0].runs() {
        _ if axes[0].is_uniform() => Some((None, [0, across])),
        [down, Run { size, stride }] if *stride == 0 => Some((Some(size.fixed()?), [down.stride.fixed()?, across])),
        _ => None,
    }
}

/// A `qnn.matmul_nbits` whose blocks are in order.
pub fn nbits(graph: &mut Graph, op_node: &TracedNode) -> Result<Option<Value>> {
    let (NBitsAttrs { depth, block_size, bits, .. }, types) = (NBitsAttrs::of(op_node.operation), op_node.types);
    let [k, block, bits] = [depth, block_size, bits].map(|size| size as usize);
    let [zero_points, block_indices, bias] =
        [3, 4, 5].map(|operand| op_node.args.get(operand).filter(|x| !x.is_empty()));
    let ((dtype, shape), blocks) = (&op_node.results[0], k.div_ceil(block));
    if *dtype == DType::F64 || block_indices.is_some() || !block.is_multiple_of(BLOCK_UNIT) {
        return Ok(None);
    }
    let n = op_node.args[1].shape[0].pin();
    let (zero_points, zero_point_strides) = match zero_points {
        None => (graph.splat(DType::F32, &[], f64::from(1 << (bits - 1)))?, [0, 0]),
        Some(floats) if floats.dtype.is_float() => (floats.clone(), [1, blocks]),
        Some(packed) => {
            let stored = blocks.next_multiple_of(8 / bits);
            (unpack(graph, packed, bits, DType::U8, (n * stored).into()), [1, stored])
        }
    };
    let (values, bits) = match bits {
        2 => (unpack(graph, &op_node.args[1], bits, DType::U8, (n * blocks * block).into()), 8),
        _ => (op_node.args[1].clone(), bits),
    };
    let [data, scales, zero_points] = [&op_node.args[0], &op_node.args[2], &zero_points].map(|value| {
        let floats = cast(graph, value, DType::F32);
        graph.contiguous(&floats).at
    });
    let (strides, scale_strides) = ([1, blocks * block], [1, blocks]);
    let weights = QuantisedWeights { n, k, bits, is_signed: false, block, strides, scale_strides, zero_point_strides };
    let (values, rounds_data) = (graph.contiguous(&values).at, ops::rounds_data(op_node.operation, types));
    let node = contract(graph, weights, rounds_data, [data, values, scales, zero_points]);
    let sums = cast(graph, &graph.dense(node, shape), *dtype);
    Ok(Some(bias.map_or(sums.clone(), |bias| binary(graph, Binary::Add, &sums, bias))))
}

/// Of the data, the weights, their scales and their zero points.
fn contract(graph: &mut Graph, weights: QuantisedWeights, rounds_data: bool, operands: [Operand; 4]) -> Id {
    let is_constant = operands[1..].iter().all(|operand| graph.is_constant_operand(operand));
    let rows = operands[0].layout.len().divided(weights.k);
    let form = Form::Quantised { rows, weights, rounds_data };
    let contraction = Contraction::new(form, if is_constant { WeightsAre::Constant } else { WeightsAre::Plain });
    graph.add(Kind::Contraction(Box::new(contraction)), operands, DType::F32, rows * weights.n)
}
