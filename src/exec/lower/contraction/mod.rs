//! Matmuls and convolutions. Those of `float32` and of bytes are given epilogues; the others are plain kernels.

mod absorb;
mod absorb_integer;
mod convolution;
mod integer;
mod matmul;
mod quantised;

pub use absorb::absorb;
pub use absorb_integer::absorb_integer;

use super::{TracedNode, Values, fused_expr};
use crate::exec::graph::{Graph, Id, Kind, Operand, Value};
use crate::exec::kernel::{Contraction, Form, PackWeights, WeightsAre};
use crate::exec::layout::Extent;
use crate::ir::OpClass;
use crate::ops;
use crate::support::Result;
use crate::tensor::DType;

pub fn operator(graph: &mut Graph, op_node: &TracedNode) -> Result<Option<Values>> {
    let op = op_node.operation.op;
    if op.class != OpClass::Contraction {
        return Ok(None);
    }
    let matmuls = [&ops::DENSE, &ops::MATMUL, &ops::BATCH_MATMUL, &ops::QNN_DENSE, &ops::QNN_MATMUL];
    let convolutions = [
        &ops::CONV2D,
        &ops::CONV3D,
        &ops::CONV2D_TRANSPOSE,
        &ops::CONV3D_TRANSPOSE,
        &ops::CONV2D_BACKWARD_WEIGHT,
        &ops::CONV3D_BACKWARD_WEIGHT,
        &ops::QNN_CONV2D,
        &ops::QNN_CONV3D,
    ];
    let value = if matmuls.contains(&op) {
        matmul::trace(graph, op_node)?
    } else if convolutions.contains(&op) {
        convolution::trace(graph, op_node)?
    } else if op == &ops::QNN_MATMUL_NBITS {
        quantised::nbits(graph, op_node)?
    } else {
        None
    };
    Ok(value.map(|value| Values::from_iter([value])))
}

/// The type in which a tuned kernel sums the products at `op_node`, if there is such a kernel.
fn tuned_dtype(op_node: &TracedNode) -> Option<DType> {
    let dtypes = [op_node.args[0].dtype, op_node.args[1].dtype, op_node.results[0].0];
    match dtypes {
        // Sums that wrap around can be cut down afterwards.
        [DType::I8 | DType::U8, DType::I8 | DType::U8, result] if result.is_int() && result.size() <= 4 => {
            Some(DType::I32)
        }
        _ => dtypes.iter().all(|&dtype| dtype.is_float() && dtype != DType::F64).then_some(DType::F32),
    }
}

/// Whether the operator at `op_node` has zero points. Where the tuned kernel declines it, its definition subtracts them.
fn is_quantised(op_node: &TracedNode) -> bool {
    op_node.args.len() > 2
}

/// The type in which a plain kernel sums at `op_node`. Sums of integers wrap, and so are right in every narrower type.
fn sum_dtype(op_node: &TracedNode) -> DType {
    match op_node.results[0].0 {
        result if result.is_float() => DType::F64,
        result if result.size() == 8 => DType::I64,
        _ => DType::I32,
    }
}

/// An operand in the type of the sums. A float saturates at 64 bits, and wraps from there.
fn widened(graph: &mut Graph, value: &Value, dtype: DType) -> Value {
    let whole = (value.dtype.is_float() && dtype.is_int()).then(|| fused_expr::cast(graph, value, DType::I64));
    fused_expr::cast(graph, whole.as_ref().unwrap_or(value), dtype)
}

/// A `matrix` where it has a fixed stride along each axis, which does not run backwards, and those strides.
fn with_fixed_strides(graph: &mut Graph, matrix: &Value) -> (Operand, [usize; 2]) {
    let view = matrix.at.layout.view(&matrix.shape).filter(|_| !matrix.at.layout.runs_backwards());
    match view.and_then(|view| Some([view.strides[0].fixed()?, view.strides[1].fixed()?])) {
        Some(strides) => (matrix.at.clone(), strides),
        None => (graph.contiguous(matrix).at, [matrix.shape[1].pin(), 1]),
    }
}

/// `weights` that are no constants, packed by a node of their own for contractions of a fixed `form`.
fn packed(graph: &mut Graph, op_node: &TracedNode, form: Form, weights: &Operand) -> Operand {
    let pack = PackWeights(form);
    let len = pack.len(op_node.cx);
    let node = graph.add(pack, [weights.clone()], DType::F32, len.into());
    graph.whole(node)
}

/// Reads the `packed` weights where there are such.
fn contract(graph: &mut Graph, form: Form, [data, weights]: [Operand; 2], packed: Option<Operand>, len: Extent) -> Id {
    let are = match packed {
        Some(_) => WeightsAre::Packed,
        None if graph.is_constant_operand(&weights) => WeightsAre::Constant,
        None => WeightsAre::Plain,
    };
    let kind = Kind::Contraction(Box::new(Contraction::new(form, are)));
    graph.add(kind, [data, packed.unwrap_or(weights)], DType::F32, len)
}
