//! Elementwise work and reductions: nodes that hold one fused expression each, and are fused into programs later.

mod conversions;
mod elementwise;
mod group;
mod quantised;
mod reduction;
mod table;

use irpass_kernels::fused::{Binary, Unary};
use smallvec::SmallVec;

pub use conversions::{Quantised, conversion, unpack};
pub use elementwise::elementwise;
pub use group::group;
pub use quantised::quantised;
pub use reduction::{mean, reduce, reduction, widened};
pub use table::Table;

use crate::exec::graph::{Graph, Kind, Node, Operand, Stage, Value};
use crate::exec::kernel::FusedExpr;
use crate::support::Result;
use crate::tensor::DType;

/// An elementwise fused expression, other than a cast, on `operands` of one shape.
pub fn apply(graph: &mut Graph, fused_expr: FusedExpr, operands: &[Value]) -> Value {
    let is = |position: usize, number: f64| graph.number(&operands[position].at) == Some(number);
    match fused_expr {
        FusedExpr::Binary(Binary::Add | Binary::Subtract) if is(1, 0.0) => return operands[0].clone(),
        FusedExpr::Binary(Binary::Multiply | Binary::Divide) if is(1, 1.0) => return operands[0].clone(),
        FusedExpr::Binary(Binary::Add) if is(0, 0.0) => return operands[1].clone(),
        FusedExpr::Binary(Binary::Multiply) if is(0, 1.0) => return operands[1].clone(),
        _ => {}
    }
    let dtype =
        if matches!(fused_expr, FusedExpr::Compare(_)) { DType::Bool } else { operands[operands.len() - 1].dtype };
    let operands: SmallVec<[Value; 3]> = operands.iter().map(|operand| taken_anew(graph, operand)).collect();
    graph.elementwise(Kind::FusedExpr(fused_expr), &operands, dtype)
}

/// Each reader takes rows for itself, since that costs less than storing them for another.
fn taken_anew(graph: &mut Graph, value: &Value) -> Value {
    let (source, mut value) = (&graph[value.at.node], value.clone());
    if matches!(source.kind, Kind::FusedExpr(FusedExpr::TakeRows { .. }))
        && source.stage == Stage::Run
        && graph.is_whole(&value.at)
    {
        let Node { kind, operands, dtype, len, .. } = source.clone();
        value.at.node = graph.add_unique(kind, operands, dtype, len);
    }
    value
}

pub fn cast(graph: &mut Graph, value: &Value, dtype: DType) -> Value {
    if value.dtype == dtype {
        return value.clone();
    }
    let result = graph.elementwise(Kind::FusedExpr(FusedExpr::Cast), std::slice::from_ref(value), dtype);
    table::looked_up(graph, result)
}

/// What `value` was cast from.
pub fn uncast(graph: &Graph, value: &Value) -> Option<Value> {
    let node = &graph[value.at.node];
    let Kind::FusedExpr(FusedExpr::Cast) = node.kind else { return None };
    let source = &node.operands[0];
    let at = Operand { node: source.node, layout: value.at.layout.through(&source.layout)? };
    Some(Value { dtype: graph[source.node].dtype, shape: value.shape.clone(), at })
}

fn unary(graph: &mut Graph, op: Unary, value: &Value) -> Value {
    apply(graph, FusedExpr::Unary(op), std::slice::from_ref(value))
}

/// `b` is stretched to the shape of `a`.
pub fn binary(graph: &mut Graph, op: Binary, a: &Value, b: &Value) -> Value {
    let b = graph.broadcast(b, &a.shape);
    apply(graph, FusedExpr::Binary(op), &[a.clone(), b])
}

pub fn with_number(graph: &mut Graph, op: Binary, a: &Value, number: f64) -> Result<Value> {
    let b = graph.splat(a.dtype, &a.shape, number)?;
    Ok(binary(graph, op, a, &b))
}
