//! Between floats and the integers that stand for them.

use crate::simd::{Simd, Vector};

/// The integers that quantising gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Levels {
    /// Or else halves go away from zero.
    pub to_even: bool,
    /// The least and the greatest, of at most 16 bits.
    pub range: [i32; 2],
}

/// The `i32` for a whole number of `steps` from the zero point, within `range`. That of NaN is 0.
#[inline(always)]
pub fn level<S: Simd>(simd: S, steps: S::F32, zero_point: S::F32, [least, greatest]: [S::F32; 2]) -> S::F32 {
    let level = (steps + zero_point).at_least(least).at_most(greatest);
    S::F32::select(level.is_nan(), simd.zero(), level).to_int()
}

/// The level and the zero point are `i32`.
#[inline(always)]
pub fn dequantize<F: Vector>(level: F, scale: F, zero_point: F) -> F {
    level.int_sub(zero_point).int_to_float() * scale
}
