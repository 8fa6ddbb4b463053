//! Tracing matmuls.

use irpass_kernels::gemm::{Gemm, Rhs};

use super::integer::Integers;
use super::{contract, is_quantised, packed, quantised, sum_dtype, tuned_dtype, widened};
use crate::exec::graph::{Graph, Id, Kind, Operand, Stage, Value};
use crate::exec::kernel::{Form, Matmul, PlainMatmul};
use crate::exec::layout::{Extent, Extents, Layout, product};
use crate::exec::lower::{TracedNode, fused_expr, lengths};
use crate::ir::Dim;
use crate::ops;
use crate::support::Result;
use crate::tensor::{DType, Shape};

pub fn trace(graph: &mut Graph, op_node: &TracedNode) -> Result<Option<Value>> {
    let stated = ops::Matmul::of(op_node.operation, op_node.types)?;
    let [m, n, k] = lengths(&[stated.rows, stated.columns, stated.depth])?[..] else { return Ok(None) };
    let (result_dtype, result_shape) = &op_node.results[0];
    // The kernel of 8-bit integers takes one matrix of weights.
    let tuned = tuned_dtype(op_node).filter(|&dtype| dtype == DType::F32 || op_node.args[1].len() == k * n);
    if tuned.is_none() && is_quantised(op_node) {
        return Ok(None);
    }
    let (dtype, is_of_bytes) = (tuned.unwrap_or(sum_dtype(op_node)), tuned == Some(DType::I32));

    // Each as a stack of its own matrices, the right way round.
    let mut stack = |operand: usize, batch: &[Dim], [rows, columns]: [Extent; 2], is_transposed: bool| -> Result<_> {
        let value = &op_node.args[operand];
        let value = if is_of_bytes { value.clone() } else { widened(graph, value, dtype) };
        let (mut shape, rank): (Extents, _) = (lengths(batch)?, batch.len());
        value.len().divided(product(&shape) * [m, n][operand]).require(k);
        shape.extend(if is_transposed { [columns, rows] } else { [rows, columns] });
        let order: Shape = (0..rank).chain(if is_transposed { [rank + 1, rank] } else { [rank, rank + 1] }).collect();
        Ok(graph.transpose(&value.reshaped(&shape), &order))
    };
    let a = stack(0, &stated.a_batch, [m, k], stated.transpose_a)?;
    let b = stack(1, &stated.b_batch, [k, n], stated.transpose_b)?;
    let sums = match is_of_bytes {
        true => Integers::stated(graph, op_node, [a, b]).and_then(|integers| integers.matmul(graph, op_node.cx)),
        false => {
            let matrix = (dtype == DType::F32 && b.len() == k * n).then(|| b.reshaped(&[k, n]));
            match matrix.and_then(|matrix| of_dequantised(graph, op_node, &a, &matrix)) {
                None => {
                    let node = strided_matmul(graph, op_node, &lengths(&stated.batch)?, [a, b]);
                    Some(graph.dense(node, result_shape))
                }
                sums => sums,
            }
        }
    };
    Ok(sums.map(|sums| fused_expr::cast(graph, &sums.reshaped(result_shape), *result_dtype)))
}

/// Where the one `matrix` of weights was dequantised, and perhaps the data too.
fn of_dequantised(graph: &mut Graph, op_node: &TracedNode, data: &Value, matrix: &Value) -> Option<Value> {
    if let Some(integers) = Integers::behind(graph, op_node.cx, [data, matrix], 1) {
        return integers.matmul(graph, op_node.cx);
    }
    let node = quantised::matmul(graph, op_node.cx, |graph| graph.contiguous(data).at, matrix)?;
    Some(graph.dense(node, &[graph[node].len]))
}

fn strided_matmul(graph: &mut Graph, op_node: &TracedNode, batch: &[Extent], stacks: [Value; 2]) -> Id {
    let matrix = |stack: &Value| [stack.shape[stack.rank() - 2], stack.shape[stack.rank() - 1]];
    let ([m, k], [_, n], dtype) = (matrix(&stacks[0]), matrix(&stacks[1]), stacks[0].dtype);
    let count = product(batch);
    let len = count * m * n;
    // As few copies as will do. With both operands copied, any matmul will.
    let attempt = |copies: [bool; 2]| {
        let operands = [0, 1].map(|operand| {
            let stack = if copies[operand] { graph.contiguous(&stacks[operand]) } else { stacks[operand].clone() };
            graph.broadcast(&stack, &[batch, &matrix(&stack)].concat()).at
        });
        let layouts = [&operands[0].layout, &operands[1].layout, &Layout::dense(len)];
        Some((Matmul::new([count, m, n, k], layouts)?, operands))
    };
    let copies = [[false, false], [true, false], [false, true], [true, true]];
    let (matmul, [a, b]) = copies.into_iter().find_map(attempt).expect("the kernel follows row-major operands");
    if dtype != DType::F32 {
        return graph.add(PlainMatmul { matmul, dtype }, [a, b], dtype, len);
    }
    let shared = shared_packing(graph, op_node, &matmul, &b);
    contract(graph, Form::Matmul(matmul), [a, b], shared, len)
}

/// B packed by a node of its own, where that is done once for many matmuls: in a loop, rolled or not.
fn shared_packing(graph: &mut Graph, op_node: &TracedNode, matmul: &Matmul, b: &Operand) -> Option<Operand> {
    let stage = graph[b.node].stage;
    let is_weight = stage != Stage::Constant && (stage < Stage::Run || matches!(graph[b.node].kind, Kind::Input(_)));
    let is_copied = || Gemm::new(op_node.cx, &matmul.shape(Extent::typical), Rhs::Strided).copies_b();
    let one_row = is_weight.then(|| matmul.of_one_row())?.filter(|_| is_copied())?;
    let known = graph.node_count();
    let packed = packed(graph, op_node, Form::Matmul(one_row), b);
    // The first matmul to ask leaves the node unread, and so unrun unless a second asks too.
    (stage < Stage::Run || graph.node_count() == known).then_some(packed)
}
