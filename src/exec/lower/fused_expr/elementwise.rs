//! The operators that compute each element from those at the same index.

use irpass_kernels::fused::{Binary, Compare, Unary};
use smallvec::{SmallVec, smallvec};

use super::{FusedExpr, apply, binary, cast, unary, with_number};
use crate::exec::graph::{Graph, Value};
use crate::exec::layout::{Extent, Extents};
use crate::exec::lower::{TracedNode, Values};
use crate::ir::{Op, TensorType};
use crate::ops::{self, Approximation, AxisAttrs, ClipAttrs, GeluAttrs, SiluAttrs};
use crate::support::Result;
use crate::tensor::DType;

/// The operators that are one fused expression on their broadcast operands.
static FUSED_EXPRS: &[(Op, FusedExpr)] = &[
    (&ops::ADD, FusedExpr::Binary(Binary::Add)),
    (&ops::MULTIPLY, FusedExpr::Binary(Binary::Multiply)),
    (&ops::SUBTRACT, FusedExpr::Binary(Binary::Subtract)),
    (&ops::DIVIDE, FusedExpr::Binary(Binary::Divide)),
    (&ops::FLOOR_DIVIDE, FusedExpr::Binary(Binary::FloorDivide)),
    (&ops::TRUNC_DIVIDE, FusedExpr::Binary(Binary::TruncDivide)),
    (&ops::MOD, FusedExpr::Binary(Binary::TruncMod)),
    (&ops::FLOOR_MOD, FusedExpr::Binary(Binary::FloorMod)),
    (&ops::POWER, FusedExpr::Binary(Binary::Power)),
    (&ops::MAXIMUM, FusedExpr::Binary(Binary::Maximum)),
    (&ops::MINIMUM, FusedExpr::Binary(Binary::Minimum)),
    (&ops::LOGICAL_AND, FusedExpr::Binary(Binary::And)),
    (&ops::LOGICAL_OR, FusedExpr::Binary(Binary::Or)),
    (&ops::LOGICAL_XOR, FusedExpr::Binary(Binary::Xor)),
    (&ops::BITWISE_AND, FusedExpr::Binary(Binary::And)),
    (&ops::BITWISE_OR, FusedExpr::Binary(Binary::Or)),
    (&ops::BITWISE_XOR, FusedExpr::Binary(Binary::Xor)),
    (&ops::LEFT_SHIFT, FusedExpr::Binary(Binary::ShiftLeft)),
    (&ops::RIGHT_SHIFT, FusedExpr::Binary(Binary::ShiftRight)),
    (&ops::EQUAL, FusedExpr::Compare(Compare::Equal)),
    (&ops::NOT_EQUAL, FusedExpr::Compare(Compare::NotEqual)),
    (&ops::LESS, FusedExpr::Compare(Compare::Less)),
    (&ops::LESS_EQUAL, FusedExpr::Compare(Compare::LessEqual)),
    (&ops::GREATER, FusedExpr::Compare(Compare::Less)),
    (&ops::GREATER_EQUAL, FusedExpr::Compare(Compare::LessEqual)),
    (&ops::RELU, FusedExpr::Unary(Unary::Relu)),
    (&ops::ABS, FusedExpr::Unary(Unary::Abs)),
    (&ops::NEGATIVE, FusedExpr::Unary(Unary::Negative)),
    (&ops::SIGN, FusedExpr::Unary(Unary::Sign)),
    (&ops::CEIL, FusedExpr::Unary(Unary::Ceil)),
    (&ops::FLOOR, FusedExpr::Unary(Unary::Floor)),
    (&ops::ROUND, FusedExpr::Unary(Unary::Round)),
    (&ops::TRUNC, FusedExpr::Unary(Unary::Trunc)),
    (&ops::EXP, FusedExpr::Unary(Unary::Exp)),
    (&ops::LOG, FusedExpr::Unary(Unary::Log)),
    (&ops::LOG2, FusedExpr::Unary(Unary::Log2)),
    (&ops::LOG10, FusedExpr::Unary(Unary::Log10)),
    (&ops::SQRT, FusedExpr::Unary(Unary::Sqrt)),
    (&ops::RSQRT, FusedExpr::Unary(Unary::Rsqrt)),
    (&ops::SIGMOID, FusedExpr::Unary(Unary::Sigmoid)),
    (&ops::ERF, FusedExpr::Unary(Unary::Erf)),
    (&ops::SIN, FusedExpr::Unary(Unary::Sin)),
    (&ops::COS, FusedExpr::Unary(Unary::Cos)),
    (&ops::TAN, FusedExpr::Unary(Unary::Tan)),
    (&ops::ASIN, FusedExpr::Unary(Unary::Asin)),
    (&ops::ACOS, FusedExpr::Unary(Unary::Acos)),
    (&ops::ATAN, FusedExpr::Unary(Unary::Atan)),
    (&ops::SINH, FusedExpr::Unary(Unary::Sinh)),
    (&ops::COSH, FusedExpr::Unary(Unary::Cosh)),
    (&ops::TANH, FusedExpr::Unary(Unary::Tanh)),
    (&ops::ASINH, FusedExpr::Unary(Unary::Asinh)),
    (&ops::ACOSH, FusedExpr::Unary(Unary::Acosh)),
    (&ops::ATANH, FusedExpr::Unary(Unary::Atanh)),
    (&ops::LOGICAL_NOT, FusedExpr::Unary(Unary::Not)),
    (&ops::BITWISE_NOT, FusedExpr::Unary(Unary::Not)),
];

pub fn elementwise(graph: &mut Graph, op_node: &TracedNode) -> Result<Option<Values>> {
    let (op, (dtype, shape)) = (op_node.operation.op, &op_node.results[0]);
    let stretched = |graph: &mut Graph| op_node.args.iter().map(|arg| graph.broadcast(arg, shape)).collect();
    if let Some((_, fused_expr)) = FUSED_EXPRS.iter().find(|(listed, _)| *listed == op) {
        if !fused_expr.accepts(op_node.args[0].dtype) {
            return Ok(None);
        }
        let mut operands: SmallVec<[Value; 3]> = stretched(graph);
        if op == &ops::GREATER || op == &ops::GREATER_EQUAL {
            operands.swap(0, 1);
        }
        return Ok(Some(smallvec![apply(graph, fused_expr.clone(), &operands)]));
    }
    let Some(x) = op_node.args.first() else { return Ok(None) };
    let result = match op {
        _ if op == &ops::CAST || op == &ops::CAST_LIKE => cast(graph, x, *dtype),
        _ if op == &ops::WHERE => {
            let mut operands: SmallVec<[Value; 3]> = stretched(graph);
            operands[0] = cast(graph, &operands[0], DType::Bool);
            apply(graph, FusedExpr::Select, &operands)
        }
        _ if op == &ops::CLIP && x.dtype != DType::Bool => clip(graph, op_node)?,
        _ if op == &ops::ISNAN => apply(graph, FusedExpr::Compare(Compare::NotEqual), &[x.clone(), x.clone()]),
        _ if (op == &ops::ISINF || op == &ops::ISFINITE) && x.dtype.is_float() => {
            let operands = [unary(graph, Unary::Abs, x), graph.splat(x.dtype, shape, f64::INFINITY)?];
            apply(graph, FusedExpr::Compare(if op == &ops::ISINF { Compare::Equal } else { Compare::Less }), &operands)
        }
        _ if op == &ops::GELU
            && x.dtype.working() == DType::F32
            && GeluAttrs::of(op_node.operation).approximate == Approximation::None =>
        {
            unary(graph, Unary::Gelu, x)
        }
        _ if op == &ops::GELU_GRAD
            && x.dtype == DType::F32
            && GeluAttrs::of(op_node.operation).approximate == Approximation::None =>
        {
            let slope = unary(graph, Unary::GeluSlope, &op_node.args[1]);
            binary(graph, Binary::Multiply, x, &slope)
        }
        _ if op == &ops::SILU && x.dtype == DType::F32 && SiluAttrs::of(op_node.operation).alpha == 1.0 => {
            apply(graph, FusedExpr::Silu, op_node.args)
        }
        _ if op == &ops::BIAS_ADD => {
            let bias = per_channel(op_node, &op_node.args[1])?;
            binary(graph, Binary::Add, x, &bias)
        }
        _ => return Ok(None),
    };
    Ok(Some(smallvec![result]))
}

fn clip(graph: &mut Graph, op_node: &TracedNode) -> Result<Value> {
    let ClipAttrs { a_min: low, a_max: high } = ClipAttrs::of(op_node.operation);
    // Where the bounds cross, the lower one wins.
    let high = if high < low { low } else { high };
    let raised = with_number(graph, Binary::Maximum, &op_node.args[0], low)?;
    with_number(graph, Binary::Minimum, &raised, high)
}

/// A vector, shaped to broadcast along the operator's `axis` of its first operand.
fn per_channel(op_node: &TracedNode, vector: &Value) -> Result<Value> {
    let rank = op_node.args[0].rank();
    let mut shape: Extents = smallvec![Extent::ONE; rank];
    shape[TensorType::axis_of_rank(AxisAttrs::of(op_node.operation).axis, rank)?] = vector.len();
    Ok(vector.reshaped(&shape))
}
