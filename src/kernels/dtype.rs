//! The types of element, which tensors and kernels share.

use std::fmt;

/// The type of a tensor's elements. A `Bool` takes one byte, which holds 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DType {
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    BF16,
    F32,
    F64,
}

use DType::*;

impl DType {
    pub const ALL: [DType; 13] = [Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64];

    pub fn name(self) -> &'static str {
        match self {
            Bool => "bool",
            I8 => "int8",
            I16 => "int16",
            I32 => "int32",
            I64 => "int64",
            U8 => "uint8",
            U16 => "uint16",
            U32 => "uint32",
            U64 => "uint64",
            F16 => "float16",
            BF16 => "bfloat16",
            F32 => "float32",
            F64 => "float64",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        // TVM knows `bool` as a one-bit integer too.
        Self::ALL.into_iter().find(|dtype| dtype.name() == name).or((name == "uint1").then_some(Bool))
    }

    /// Bytes per element.
    pub fn size(self) -> usize {
        match self {
            Bool | I8 | U8 => 1,
            I16 | U16 | F16 | BF16 => 2,
            I32 | U32 | F32 => 4,
            I64 | U64 | F64 => 8,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, F16 | BF16 | F32 | F64)
    }

    pub fn is_signed_int(self) -> bool {
        matches!(self, I8 | I16 | I32 | I64)
    }

    pub fn is_unsigned_int(self) -> bool {
        matches!(self, U8 | U16 | U32 | U64)
    }

    /// Signed or unsigned; not `bool`.
    pub fn is_int(self) -> bool {
        self.is_signed_int() || self.is_unsigned_int()
    }

    /// The type in which kernels do arithmetic on this one. It holds every value of this one.
    pub fn working(self) -> Self {
        match self {
            I8 | I16 | U8 | U16 => I32,
            U32 => I64,
            F16 | BF16 => F32,
            other => other,
        }
    }

    /// The least and the greatest value of an integer or `bool` type.
    pub fn int_range(self) -> Option<(i128, i128)> {
        let bits = 8 * self.size() as u32;
        match self {
            Bool => Some((0, 1)),
            _ if self.is_signed_int() => Some((-(1 << (bits - 1)), (1 << (bits - 1)) - 1)),
            _ if self.is_unsigned_int() => Some((0, (1 << bits) - 1)),
            _ => None,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Rounds to the `f32` with an odd last bit where inexact, so that rounding again to 16 bits is as good as rounding once.
#[inline]
pub fn narrow_to_odd(value: f64) -> f32 {
    let narrow = value as f32;
    if !narrow.is_finite() || f64::from(narrow) == value {
        return narrow;
    }
    let rounded_away_from_zero = f64::from(narrow).abs() > value.abs();
    f32::from_bits((narrow.to_bits() - u32::from(rounded_away_from_zero)) | 1)
}
