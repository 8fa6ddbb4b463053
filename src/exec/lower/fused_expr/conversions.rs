//! Quantising, dequantising and unpacking. Each is one node, so that what reads it can reach the integers behind it.

use irpass_kernels::math::Levels;
use smallvec::{SmallVec, smallvec};

use super::table::looked_up;
use super::{FusedExpr, cast};
use crate::exec::graph::{Graph, Kind, Operand, Value};
use crate::exec::kernel::Unpack;
use crate::exec::layout::{Extent, Extents, product};
use crate::exec::lower::{TracedNode, Values};
use crate::ir::TensorType;
use crate::ops::{self, QnnRounding, QuantizeAttrs, ScaleAttrs, UnpackAttrs};
use crate::support::Result;
use crate::tensor::DType;

pub fn conversion(graph: &mut Graph, op_node: &TracedNode) -> Result<Option<Values>> {
    let (operation, op, (dtype, shape)) = (op_node.operation, op_node.operation.op, &op_node.results[0]);
    let result = if op == &ops::QNN_UNPACK {
        unpack(graph, &op_node.args[0], UnpackAttrs::of(operation).bits as usize, *dtype, product(shape))
    } else if op == &ops::QNN_QUANTIZE && dtype.size() <= 2 {
        let (attrs, Some([data, scale, zero_point])) = (QuantizeAttrs::of(operation), aligned(op_node)) else {
            return Ok(None);
        };
        let levels = Levels { to_even: attrs.rounding == QnnRounding::ToEven, range: attrs.range().map(|x| x as i32) };
        let data = cast(graph, &data, DType::F32);
        quantize(graph, [&data, &scale, &zero_point], levels, *dtype)
    } else if op == &ops::QNN_DEQUANTIZE {
        let Some([values, scale, zero_point]) = aligned(op_node) else { return Ok(None) };
        let floats = Quantised { values, scale, zero_point }.dequantize(graph);
        cast(graph, &floats, *dtype)
    } else {
        return Ok(None);
    };
    Ok(Some(smallvec![result.reshaped(shape)]))
}

/// The data, the scale and the zero point in shapes that broadcast. `None` unless blocks divide their axis.
fn aligned(op_node: &TracedNode) -> Option<[Value; 3]> {
    let (ScaleAttrs { axis, block_size }, data) = (ScaleAttrs::of(op_node.operation), &op_node.args[0]);
    let (axis, mut shape) = (TensorType::axis_of_rank(axis, data.rank()).ok(), data.shape.clone());
    if block_size > 0 {
        let size = shape[axis?].fixed()?;
        let block = Some(size.min(block_size as usize)).filter(|&block| size.is_multiple_of(block))?;
        shape[axis?] = (size / block).into();
        shape.insert(axis? + 1, block.into());
    }
    let parameter = |parameter: &Value| {
        let mut own: Extents = smallvec![Extent::ONE; shape.len()];
        match axis.filter(|_| parameter.len() != 1) {
            Some(axis) if block_size > 0 => {
                own = parameter.shape.clone();
                own.insert(axis + 1, Extent::ONE);
            }
            Some(axis) => own[axis] = parameter.len(),
            None => {}
        }
        parameter.reshaped(&own)
    };
    Some([data.reshaped(&shape), parameter(&op_node.args[1]), parameter(&op_node.args[2])])
}

/// A vector of the first `len` integers in some packed bytes.
pub fn unpack(graph: &mut Graph, packed: &Value, bits: usize, dtype: DType, len: Extent) -> Value {
    let packed = graph.contiguous(packed).at;
    let node = graph.add(Unpack { bits, is_signed: dtype == DType::I8 }, [packed], dtype, len);
    graph.dense(node, &[len])
}

fn converted(graph: &mut Graph, how: FusedExpr, operands: [&Value; 3], dtype: DType) -> Value {
    let stretched: SmallVec<[Value; 3]> = operands.iter().map(|x| graph.broadcast(x, &operands[0].shape)).collect();
    graph.elementwise(Kind::FusedExpr(how), &stretched, dtype)
}

/// Of `float32`s, by a scale and a zero point that broadcast against them.
pub fn quantize(
    graph: &mut Graph,
    operands @ [data, scale, zero_point]: [&Value; 3],
    levels: Levels,
    dtype: DType,
) -> Value {
    // With such parameters, the two roundings of a round trip move no integer by as much as a half.
    let parameters = graph.number(&scale.at).zip(graph.number(&zero_point.at));
    let is_exact = parameters.is_some_and(|(scale, zero)| (1e-30..1e30).contains(&scale) && zero.abs() < 1e5)
        && dtype.int_range() == Some((levels.range[0].into(), levels.range[1].into()));
    if let Some(source) = is_exact.then(|| Quantised::behind(graph, data)).flatten()
        && source.values.dtype == dtype
        && graph.number(&source.scale.at).zip(graph.number(&source.zero_point.at)) == parameters
    {
        return source.values;
    }
    let integers = converted(graph, FusedExpr::Quantize(levels), operands, dtype);
    looked_up(graph, integers)
}

/// Integers, with a scale and a zero point that broadcast against them.
pub struct Quantised {
    pub values: Value,
    pub scale: Value,
    pub zero_point: Value,
}

impl Quantised {
    /// What `floats` were dequantised from, all in their shape.
    pub fn behind(graph: &Graph, floats: &Value) -> Option<Self> {
        let node = &graph[floats.at.node];
        let Kind::FusedExpr(FusedExpr::Dequantize) = node.kind else { return None };
        let part = |position: usize| {
            let Operand { node, layout } = &node.operands[position];
            let at = Operand { node: *node, layout: floats.at.layout.through(layout)? };
            Some(Value { dtype: graph[*node].dtype, shape: floats.shape.clone(), at })
        };
        Some(Self { values: part(0)?, scale: part(1)?, zero_point: part(2)? })
    }

    /// Likewise for bytes, and also where the floats have since been rounded to 16 bits, which a sum may leave out.
    pub fn bytes_behind(graph: &Graph, floats: &Value) -> Option<Self> {
        let mut floats = floats.clone();
        while let Some(source) = super::uncast(graph, &floats).filter(|source| source.dtype.is_float()) {
            floats = source;
        }
        Self::behind(graph, &floats).filter(|source| source.values.dtype.size() == 1)
    }

    /// Whether all share a scale and a zero point.
    pub fn is_per_tensor(&self) -> bool {
        self.scale.at.layout.is_uniform() && self.zero_point.at.layout.is_uniform()
    }

    /// Other integers with the same parameters, which must be per tensor.
    pub fn with_values(&self, values: Value) -> Self {
        Self { values, scale: self.scale.first(), zero_point: self.zero_point.first() }
    }

    pub fn dequantize(&self, graph: &mut Graph) -> Value {
        converted(graph, FusedExpr::Dequantize, [&self.values, &self.scale, &self.zero_point], DType::F32)
    }
}
