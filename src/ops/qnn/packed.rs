//! Integers of fewer than 8 bits, several to a byte with the first in the lowest bits. They have no data type: they are
//! stored as `uint8`, and `qnn.unpack` gives each a byte of its own.

use super::{DequantizeAttrs, QNN_DEQUANTIZE};
use crate::ir::{
    Application, Dim, Emitter, Expr, Interval, NodeTypes, OpClass, OpDef, Operation, Property, Size, TensorType, Tile,
    Ty, attrs, ints,
};
use crate::ops::{self, PadAttrs, PadFill, checks, tiling};
use crate::support::{Result, ensure, error};
use crate::tensor::{DType, Shape, Tensor, byte_size};

attrs! {
    pub struct UnpackAttrs { shape: Vec<i64>, out_dtype: DType, bits: i64 = 4 }
}

attrs! {
    pub struct NBitsAttrs {
        depth: i64,
        block_size: i64,
        bits: i64 = 4,
        /// As ONNX Runtime's: with 4, each block of the data is rounded to 8 bits first.
        accuracy_level: i64 = 0,
    }
}

pub static QNN_UNPACK: OpDef = OpDef::defined("qnn.unpack", 1, OpClass::Injective, unpack_type, unpack)
    .summary("Reads bytes as integers of `bits` bits, the lowest first, to fill `shape`; not in Relay.")
    .attrs(&UnpackAttrs::specs())
    .zero_gradient()
    .is(Property::Unfolded);

pub static QNN_MATMUL_NBITS: OpDef = OpDef::defined("qnn.matmul_nbits", 3, OpClass::Contraction, nbits_type, nbits)
    .summary(
        "`nn.dense` by packed weights of (units, blocks, bytes) with scales of (units, blocks); optional zero points, \
         block indices and a bias follow. It is ONNX Runtime's MatMulNBits; not in Relay.",
    )
    .attrs(&NBitsAttrs::specs())
    .optional_operands(3)
    .tiling(tile_nbits);

/// The operands of `qnn.matmul_nbits` after the data, the weights and the scales.
const ZERO_POINTS: usize = 3;
const BLOCK_INDICES: usize = 4;
const BIAS: usize = 5;

/// A block of data with no larger element is rounded to zeros: the inverse of its scale would overflow.
const LEAST_ROUNDED: f32 = 1e-36;

fn per_byte(bits: i64) -> Result<usize> {
    ensure!(matches!(bits, 2 | 4 | 8), Type, "`bits` must be 2, 4 or 8, not {bits}");
    Ok(8 / bits as usize)
}

impl UnpackAttrs {
    fn sizes(&self) -> Result<Shape> {
        self.shape.iter().map(|&size| checks::size(size, "a dimension")).collect()
    }

    /// The bytes that hold the integers.
    pub fn packed_len(&self) -> Result<usize> {
        Ok(byte_size(DType::U8, &self.sizes()?)?.div_ceil(per_byte(self.bits)?))
    }
}

/// The lowest `bits` of each of these `int8` or `uint8`, packed into a vector.
pub fn pack(integers: &Tensor, bits: i64) -> Result<Tensor> {
    let (count, mask) = (per_byte(bits)?, u8::MAX >> (8 - bits));
    Tensor::filled(DType::U8, &[integers.len().div_ceil(count)], |packed| {
        for (byte, values) in packed.bytes.iter_mut().zip(integers.bytes().chunks(count)) {
            *byte = values.iter().zip(0..).fold(0, |byte, (value, nth)| byte | (value & mask) << (nth * bits));
        }
    })
}

/// What `qnn.unpack` gives, without the evaluator's intermediate values, which are several times as large.
pub fn unpacked(packed: &Tensor, attrs: &UnpackAttrs) -> Result<Tensor> {
    let (bits, is_signed) = (8 / per_byte(attrs.bits)?, attrs.out_dtype.is_signed_int());
    Tensor::filled(attrs.out_dtype, &attrs.sizes()?, |all| unpack_bytes(packed.bytes(), bits, is_signed, all.bytes))
}

pub fn unpack_bytes(packed: &[u8], bits: usize, is_signed: bool, integers: &mut [u8]) {
    for (values, &byte) in integers.chunks_mut(8 / bits).zip(packed) {
        for (value, nth) in values.iter_mut().zip(1..) {
            let top = byte << (8 - nth * bits);
            *value = if is_signed { (top as i8 >> (8 - bits)) as u8 } else { top >> (8 - bits) };
        }
    }
}

impl Emitter {
    /// A constant of `int8` or `uint8`, which is stored packed where its values have fewer `bits`.
    pub fn packed_constant(&self, integers: Tensor, bits: i64) -> Expr<'_> {
        if bits == 8 {
            return self.constant(Ok(integers));
        }
        let attrs = UnpackAttrs { shape: ints(integers.shape()), out_dtype: integers.dtype(), bits };
        self.constant(pack(&integers, bits)).op(&QNN_UNPACK, attrs)
    }
}

fn unpack_type(node: &NodeTypes) -> Result<Ty> {
    let (packed, attrs) = (node.tensor(0)?, UnpackAttrs::of(node));
    ensure!(packed.dtype == DType::U8, Type, "packed integers must be uint8, not {}", packed.dtype);
    ensure!(matches!(attrs.out_dtype, DType::I8 | DType::U8), Type, "`out_dtype` must be int8 or uint8");
    let (given, needed) = (Dim::product(packed.dims.iter().cloned()), attrs.packed_len()?.into());
    checks::agree(&given, &needed, "the bytes that are given and those that `shape` needs")?;
    Ok(Ty::tensor(attrs.sizes()?.into_iter().map(Dim::from), attrs.out_dtype))
}

fn unpack<'e>(call: &Application<'_, 'e>) -> Expr<'e> {
    let attrs = UnpackAttrs::of(call);
    let (shape, bytes, bits) = (attrs.sizes().unwrap_or_default(), attrs.packed_len().unwrap_or(0), attrs.bits);
    let (count, dtype) = (8 / bits as usize, attrs.out_dtype);
    // Each field goes to the top of its byte, and comes down with its sign.
    let lifts = Vec::from_iter((1..=count as i64).map(|nth| 1 << (8 - nth * bits)));
    let top = call.args[0].reshape(&[bytes, 1]) * call.emitter.constant(Tensor::from_i64(DType::U8, &[count], &lifts));
    let fields = top.cast(dtype).with(&ops::RIGHT_SHIFT, call.emitter.scalar(dtype, (8 - bits) as f64));
    fields.reshape(&[bytes * count]).slice(0, 0..shape.iter().product()).reshape(&shape)
}

fn nbits_type(node: &NodeTypes) -> Result<Ty> {
    let NBitsAttrs { depth, block_size, bits, .. } = NBitsAttrs::of(node);
    let (depth, block, count) =
        (checks::size(depth, "`depth`")?, checks::size(block_size, "a block")?, per_byte(bits)?);
    ensure!(block > 0 && block.is_multiple_of(count), Type, "`block_size` must fill whole bytes, but is {block}");
    let (data, weights, blocks) = (checks::floats(node.tensor(0)?)?, node.tensor(1)?, depth.div_ceil(block));
    let units = weights.dims.first().and_then(Dim::fixed);
    let units = units.ok_or_else(|| error!(Type, "the first axis of the weights must have a known size"))?;
    let expect = |operand: Option<&TensorType>, what: &str, dtype: DType, shape: &[usize]| {
        let Some(operand) = operand else { return Ok(()) };
        ensure!(operand.dtype == dtype, Type, "{what} must be {dtype}, not {}", operand.dtype);
        let dims = Vec::from_iter(shape.iter().copied().map(Dim::from));
        checks::shapes_agree(&operand.dims, &dims, &format!("the shape of {what} and the one that is needed")).map(drop)
    };
    expect(Some(weights), "the weights", DType::U8, &[units, blocks, block / count])?;
    expect(Some(node.tensor(2)?), "the scales", data.dtype, &[units, blocks])?;
    match node.optional(ZERO_POINTS)? {
        Some(floats) if floats.dtype.is_float() => {
            expect(Some(floats), "the zero points", data.dtype, &[units, blocks])
        }
        packed => expect(packed, "the zero points", DType::U8, &[units, blocks.div_ceil(count)]),
    }?;
    expect(node.optional(BLOCK_INDICES)?, "the block indices", DType::I32, &[depth])?;
    expect(node.optional(BIAS)?, "the bias", data.dtype, &[units])?;
    let (last, rows) = data.dims.split_last().ok_or_else(|| error!(Type, "the data needs an axis"))?;
    checks::agree(last, &depth.into(), "the data's last axis and `depth`")?;
    Ok(Ty::tensor(rows.iter().cloned().chain([units.into()]), data.dtype))
}

/// Whether a `qnn.matmul_nbits` rounds its data. As in ONNX Runtime, it takes whole zero points and blocks in order.
pub fn rounds_data(operation: &Operation, types: &[Ty]) -> bool {
    let NBitsAttrs { block_size, accuracy_level, .. } = NBitsAttrs::of(operation);
    let dtype = |operand: usize| Some(types.get(operand).filter(|ty| !ty.is_left_out())?.as_tensor()?.dtype);
    accuracy_level == 4
        && block_size % 16 == 0
        && dtype(0) != Some(DType::F64)
        && dtype(ZERO_POINTS).is_none_or(|dtype| dtype.is_int())
        && dtype(BLOCK_INDICES).is_none()
}

/// `data` with each block along its last axis rounded to 127 steps on either side. Gradients pass straight through.
fn rounded(data: Expr, depth: usize, block: usize) -> Expr {
    let (x, last, blocks) = (data.cast(DType::F32), data.rank() - 1, depth.div_ceil(block));
    let mut pad_width = vec![[0, 0].map(Size::from); last + 1];
    pad_width[last][1] = (blocks * block - depth).into();
    let padded = x.emitter.op(&ops::PAD, &[x, x.scalar(0.0)], PadAttrs { pad_width, pad_mode: PadFill::Constant });
    let each = padded.reshape_by([&vec![0; last][..], &ints([blocks, block])].concat());
    let largest = each.abs().max(&[last + 1], true);
    let inverse = largest.greater(f64::from(LEAST_ROUNDED)).select(largest.scalar(127.0) / largest, 0.0);
    let levels = (each * inverse).round_to_even() * (largest / 127.0);
    let error = levels.merge_axes(last..last + 2).slice(last, 0..depth) - x;
    (x + error.op(&ops::STOP_GRADIENT, ())).typed_like(x).cast(data.dtype())
}

fn nbits<'e>(call: &Application<'_, 'e>) -> Expr<'e> {
    let NBitsAttrs { depth, block_size, bits, .. } = NBitsAttrs::of(call);
    let (data, depth, count) = (call.args[0], depth as usize, 8 / bits as usize);
    let (units, blocks) = (call.args[1].fixed_size_along(&[0]).unwrap_or(0), depth.div_ceil(block_size as usize));
    let rows = |packed: Expr<'e>, stored: usize, used: usize| {
        let attrs = UnpackAttrs { shape: ints([units, stored]), out_dtype: DType::U8, bits };
        packed.op(&QNN_UNPACK, attrs).slice(1, 0..used)
    };
    let integers = rows(call.args[1], blocks * block_size as usize, depth);
    let float = if data.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
    let scales = call.args[2].cast(float).reshape(&[units, blocks]);
    let zero_points = match call.optional(ZERO_POINTS) {
        None => call.emitter.scalar(DType::I32, f64::from(1 << (bits - 1))),
        Some(floats) if floats.dtype().is_float() => floats.reshape(&[units, blocks]),
        Some(packed) => rows(packed, blocks.next_multiple_of(count), blocks).cast(DType::I32),
    };
    let weights = if float == DType::F32 && zero_points.dtype().is_int() && call.optional(BLOCK_INDICES).is_none() {
        let attrs = DequantizeAttrs { out_dtype: data.dtype(), axis: 1, block_size };
        call.emitter.op(&QNN_DEQUANTIZE, &[integers, scales, zero_points], attrs)
    } else {
        let in_order = || call.emitter.int(depth as i64).counted() / call.emitter.int(block_size);
        let indices = call.optional(BLOCK_INDICES).map_or_else(in_order, |indices| indices.reshape(&[depth]));
        let [scales, zero_points] = [scales, zero_points].map(|x| if x.rank() == 0 { x } else { x.take(indices, 1) });
        ((integers.cast(float) - zero_points.cast(float)) * scales).cast(data.dtype())
    };
    let types = Vec::from_iter(call.args.iter().map(|arg| arg.ty()));
    let data = if depth > 0 && rounds_data(call, &types) { rounded(data, depth, block_size as usize) } else { data };
    let sums = data.with(&ops::DENSE, weights);
    call.optional(BIAS).map_or(sums, |bias| sums + bias.reshape(&[units]))
}

fn tile_nbits(node: &NodeTypes, axis: usize, range: Interval) -> Option<Tile> {
    let is_units = axis + 1 == node.tensor(0).ok()?.rank();
    let along = |operand: usize| match operand {
        0 => (!is_units).then_some(axis),
        BLOCK_INDICES => None,
        _ => (is_units && !node.op.is_left_out(operand, node.types.len(), &node.types[operand])).then_some(0),
    };
    tiling::along(node, &Vec::from_iter((0..node.types.len()).map(along)), range)
}
