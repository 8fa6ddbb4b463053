//! The operators that move integers to another scale.

use irpass_kernels::fused::Binary;
use irpass_kernels::math::Levels;
use smallvec::smallvec;

use super::conversions::quantize;
use super::{FusedExpr, apply, binary, cast, with_number};
use crate::exec::graph::{Graph, Value};
use crate::exec::kernel::{FixedPoints, Ratios};
use crate::exec::layout::{Extent, Extents};
use crate::exec::lower::{TracedNode, Values, concatenate};
use crate::ir::TensorType;
use crate::ops::{self, AxisAttrs, QnnBinaryAttrs, Requantiser, RequantizeRounding};
use crate::support::Result;
use crate::tensor::DType;

pub fn quantised(graph: &mut Graph, op_node: &TracedNode) -> Result<Option<Values>> {
    let (operation, op, args) = (op_node.operation, op_node.operation.op, op_node.args);
    let to_even = Requantiser { rounding: RequantizeRounding::ToEven, float: Some(DType::F32) };
    if op == &ops::QNN_REQUANTIZE && Requantiser::of(operation) == to_even && op_node.results[0].0.size() <= 2 {
        return Ok(Some(smallvec![requantize_to_even(graph, op_node)?]));
    }
    let is_of_bytes = || args[0].dtype.size() == 1 && args[2..].iter().all(|parameter| parameter.len() == 1);
    if op == &ops::QNN_ADD && ops::rounds_to_even(operation) && is_of_bytes() {
        return Ok(Some(smallvec![add_to_even(graph, op_node)?]));
    }
    if ![&ops::QNN_REQUANTIZE, &ops::QNN_ADD, &ops::QNN_MUL, &ops::QNN_CONCATENATE].contains(&op)
        || ops::rounds_to_even(operation)
    {
        return Ok(None);
    }
    let ((dtype, shape), [to_scale, to_zero]) =
        (&op_node.results[0], [2, 1].map(|back| args[args.len() - back].reshaped(&[])));
    let sides = |graph: &mut Graph| {
        [0, 1].map(|side| {
            let own =
                Centred::of(graph, &args[side], &args[2 + 2 * side..], QnnBinaryAttrs::of(operation).axes()[side]);
            Centred { values: graph.broadcast(&own.values, shape), ..own }
        })
    };
    let moved = if op == &ops::QNN_REQUANTIZE {
        let how @ Requantiser { float: None, .. } = Requantiser::of(operation) else { return Ok(None) };
        Centred::of(graph, &args[0], &args[1..], AxisAttrs::of(operation).axis).rescaled(
            graph,
            &to_scale,
            how.away_from_zero(),
        )
    } else if op == &ops::QNN_ADD {
        let [a, b] = sides(graph).map(|side| side.rescaled(graph, &to_scale, false));
        binary(graph, Binary::Add, &a, &b)
    } else if op == &ops::QNN_MUL {
        let [a, b] = sides(graph);
        let size = |scale: &Value, axis: usize| {
            (axis + scale.rank()).checked_sub(shape.len()).map_or(Extent::ONE, |own| scale.shape[own])
        };
        let both: Extents = (0..shape.len()).map(|axis| size(&a.scale, axis).max(size(&b.scale, axis))).collect();
        let scale = graph.broadcast(&a.scale, &both);
        let scale = binary(graph, Binary::Multiply, &scale, &b.scale);
        Centred { values: binary(graph, Binary::Multiply, &a.values, &b.values), scale }
            .rescaled(graph, &to_scale, false)
    } else {
        let count = args.len() / 3;
        let parts = Vec::from_iter((0..count).map(|part| {
            let parameters = [args[count + part].clone(), args[2 * count + part].clone()];
            let moved = Centred::of(graph, &args[part], &parameters, 0).rescaled(graph, &to_scale, false);
            saturated(graph, &moved, &to_zero, *dtype)
        }));
        let parts = parts.into_iter().collect::<Result<Vec<_>>>()?;
        return Ok(Some(smallvec![concatenate(
            graph,
            &parts,
            TensorType::axis_of_rank(AxisAttrs::of(operation).axis, shape.len())?
        )]));
    };
    Ok(Some(smallvec![saturated(graph, &moved, &to_zero, *dtype)?]))
}

fn requantize_to_even(graph: &mut Graph, op_node: &TracedNode) -> Result<Value> {
    let (args, dtype) = (op_node.args, op_node.results[0].0);
    let [scale, zero_point] = along(&args[0], &args[1..], AxisAttrs::of(op_node.operation).axis);
    let operands = [graph.contiguous(&scale).at, args[3].at.clone()];
    let ratios = graph.add(Ratios, operands, DType::F32, scale.len());
    let (ratios, wide) = (graph.dense(ratios, &scale.shape), cast(graph, &args[0], DType::I32));
    let mut centred = cast(graph, &wide, DType::F32);
    if graph.number(&zero_point.at) != Some(0.0) {
        let zero_point = cast(graph, &zero_point, DType::F32);
        centred = binary(graph, Binary::Subtract, &centred, &zero_point);
    }
    let steps = binary(graph, Binary::Multiply, &centred, &ratios);
    rounded(graph, &steps, &args[4].first(), dtype)
}

/// With one scale and zero point on each side.
fn add_to_even(graph: &mut Graph, op_node: &TracedNode) -> Result<Value> {
    let (args, (dtype, shape)) = (op_node.args, &op_node.results[0]);
    let [a_scale, a_zero, b_scale, b_zero, scale, zero] =
        [2, 3, 4, 5, 6, 7].map(|at| cast(graph, &args[at].first(), DType::F32));
    let [a_ratio, b_ratio] = [a_scale, b_scale].map(|own| binary(graph, Binary::Divide, &own, &scale));
    let b_shift = binary(graph, Binary::Multiply, &b_ratio, &b_zero);
    let shift = apply(graph, FusedExpr::MulAdd, &[a_ratio.clone(), a_zero, b_shift]);
    let mut steps = binary(graph, Binary::Subtract, &zero, &shift);
    for (side, ratio) in [(&args[1], b_ratio), (&args[0], a_ratio)] {
        let operands = [cast(graph, side, DType::F32), ratio, steps].map(|operand| graph.broadcast(&operand, shape));
        steps = apply(graph, FusedExpr::MulAdd, &operands);
    }
    let none = graph.splat(DType::I32, &[], 0.0)?;
    rounded(graph, &steps, &none, *dtype)
}

/// `steps` rounded to even, from a `zero_point` on.
fn rounded(graph: &mut Graph, steps: &Value, zero_point: &Value, dtype: DType) -> Result<Value> {
    let range = <[_; 2]>::from(dtype.int_range().unwrap_or_default()).map(|bound| bound as i32);
    let one = graph.splat(DType::F32, &[], 1.0)?;
    Ok(quantize(graph, [steps, &one, zero_point], Levels { to_even: true, range }, dtype))
}

/// The scale and the zero point that `parameters` begins with, which are single or lie along `axis`, in shapes that
/// broadcast against `data`.
fn along(data: &Value, parameters: &[Value], axis: i64) -> [Value; 2] {
    [&parameters[0], &parameters[1]].map(|parameter| {
        let mut shape: Extents = smallvec![Extent::ONE; data.rank()];
        if let Ok(axis) = TensorType::axis_of_rank(axis, data.rank()) {
            shape[axis] = parameter.len();
        }
        parameter.reshaped(&shape)
    })
}

/// `int32` values less their zero point, and a scale that broadcasts against them.
struct Centred {
    values: Value,
    scale: Value,
}

impl Centred {
    fn of(graph: &mut Graph, data: &Value, parameters: &[Value], axis: i64) -> Self {
        let [scale, zero_point] = along(data, parameters, axis);
        let wide = cast(graph, data, DType::I32);
        Self { values: binary(graph, Binary::Subtract, &wide, &zero_point), scale }
    }

    fn rescaled(self, graph: &mut Graph, to_scale: &Value, away_from_zero: bool) -> Value {
        let [significands, shifts] =
            multipliers(graph, &self.scale, to_scale).map(|x| graph.broadcast(&x, &self.values.shape));
        apply(graph, FusedExpr::Rescale { away_from_zero }, &[self.values, significands, shifts])
    }
}

/// The significand and the right shift that stand for each of `from` over `to`. Constant scales give constants.
fn multipliers(graph: &mut Graph, from: &Value, to: &Value) -> [Value; 2] {
    let (count, operands) = (from.len(), [graph.contiguous(from).at, to.at.clone()]);
    let node = graph.add(FixedPoints, operands, DType::I32, count * 2);
    let both = graph.dense(node, &[2.into(), count]);
    [0, 1].map(|half| graph.slice(&both, 0, half.into(), 1, Extent::ONE).reshaped(&from.shape))
}

fn saturated(graph: &mut Graph, centred: &Value, zero_point: &Value, dtype: DType) -> Result<Value> {
    let (least, greatest) = dtype.int_range().unwrap_or_default();
    let moved = binary(graph, Binary::Add, centred, zero_point);
    let raised = with_number(graph, Binary::Maximum, &moved, least as f64)?;
    let clamped = with_number(graph, Binary::Minimum, &raised, greatest as f64)?;
    Ok(cast(graph, &clamped, dtype))
}
