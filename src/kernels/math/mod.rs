//! Elementary functions on vectors of `f32`.
//!
//! Each gives NaN for NaN and the usual limits at the infinities, and a lane's result never depends on its
//! neighbours. The coefficients are minimax fits of the relative error; `docs/kernels.md` states the bounds.

mod normal;
mod quantised;

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_2_SQRT_PI, LOG2_E};

pub use quantised::{Levels, dequantize, level};

use crate::simd::{Simd, Vector};

/// Adding this rounds a small float to an integer, which is then found in the low bits.
const ROUNDER: f32 = 12_582_912.0;
/// ln 2 in two parts; the first is so short that its multiples are exact.
const LN_2_PARTS: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
const MANTISSA_BITS: u32 = 23;
const EXPONENT_BIAS: f32 = 127.0;

/// `coefficients[0] + coefficients[1] x + ...`
#[inline(always)]
fn polynomial<S: Simd, const N: usize>(simd: S, x: S::F32, coefficients: [f32; N]) -> S::F32 {
    let mut sum = simd.splat(coefficients[N - 1]);
    for power in (0..N - 1).rev() {
        sum = sum.mul_add(x, simd.splat(coefficients[power]));
    }
    sum
}

#[inline(always)]
fn sign_bit<S: Simd>(simd: S, x: S::F32) -> S::F32 {
    x & simd.splat(-0.0)
}

#[inline(always)]
pub fn exp<S: Simd>(simd: S, x: S::F32) -> S::F32 {
    let biased_rounder = simd.splat(ROUNDER + EXPONENT_BIAS);
    if !S::F32::any(x.abs().gt(simd.splat(87.0))) {
        let (fraction, biased_power) = split_exp(simd, x);
        return fraction * biased_power.int_shl(MANTISSA_BITS);
    }
    // Lanes that come to zero are kept out of the arithmetic, because underflow is slow on many processors.
    let vanishes = x.lt(simd.splat(-104.0));
    let (fraction, biased_power) = split_exp(simd, S::F32::select(vanishes, simd.zero(), x.at_most(simd.splat(89.0))));
    // The power of two may be out of range by itself, so it is applied in halves.
    let first_half = (biased_power - biased_rounder).mul_add(simd.splat(0.5), biased_rounder);
    let second_half = biased_power - first_half + biased_rounder;
    let result = fraction * first_half.int_shl(MANTISSA_BITS) * second_half.int_shl(MANTISSA_BITS);
    S::F32::select(vanishes, simd.zero(), result)
}

pub(crate) const SOFTMAX_FACTOR: f32 = (1u64 << 48) as f32;

/// `SOFTMAX_FACTOR exp(x)` for `x <= 0`, and zero where `exp(x)` is. These are the weights of a softmax, which may share any factor:
/// this one keeps them and their products from being subnormal.
#[inline(always)]
pub(crate) fn softmax_weight<S: Simd>(simd: S, x: S::F32) -> S::F32 {
    let least = simd.splat(-103.972_08);
    let (fraction, biased_power) = split_exp(simd, x.at_least(least));
    let power = (biased_power + simd.splat(48.0)).int_shl(MANTISSA_BITS);
    S::F32::select(x.lt(least), simd.zero(), fraction * power)
}

/// `f` and `n + ROUNDER + EXPONENT_BIAS`, where `exp(x) = f 2^n`.
#[inline(always)]
fn split_exp<S: Simd>(simd: S, x: S::F32) -> (S::F32, S::F32) {
    let biased_rounder = simd.splat(ROUNDER + EXPONENT_BIAS);
    let biased_power = x.mul_add(simd.splat(LOG2_E), biased_rounder);
    let power = biased_power - biased_rounder;
    let rest = power.neg_mul_add(simd.splat(LN_2_PARTS[1]), power.neg_mul_add(simd.splat(LN_2_PARTS[0]), x));
    (polynomial(simd, rest, [1.0, 0.999_999_7, 0.499_991_48, 0.166_676_37, 4.189_81e-2, 8.290_283e-3]), biased_power)
}

/// The natural logarithm.
#[inline(always)]
pub fn log<S: Simd>(simd: S, x: S::F32) -> S::F32 {
    const SERIES: [f32; 8] = [
        -0.499_999_9,
        0.333_339_5,
        -0.250_017_55,
        0.199_620_72,
        -0.165_705_08,
        0.149_179_74,
        -0.143_075_18,
        0.087_348_36,
    ];
    let subnormal = x.lt(simd.splat(f32::MIN_POSITIVE));
    let normal = S::F32::select(subnormal, x * simd.splat((1 << MANTISSA_BITS) as f32), x);
    // x = (1 + f) 2^power, with 1 + f between the square roots of a half and of two.
    let power = normal.int_sub(simd.splat(FRAC_1_SQRT_2)).int_shr(MANTISSA_BITS);
    let f = normal.int_sub(power.int_shl(MANTISSA_BITS)) - simd.splat(1.0);
    let power = power.int_to_float() - S::F32::select(subnormal, simd.splat(MANTISSA_BITS as f32), simd.zero());
    let small = (f * f).mul_add(polynomial(simd, f, SERIES), power * simd.splat(LN_2_PARTS[1]));
    let result = power.mul_add(simd.splat(LN_2_PARTS[0]), f + small);
    let result = S::F32::select(x.lt(simd.splat(f32::INFINITY)), result, x);
    let at_most_zero = S::F32::select(x.eq(simd.zero()), simd.splat(f32::NEG_INFINITY), simd.splat(f32::NAN));
    S::F32::select(x.le(simd.zero()), at_most_zero, result)
}

#[inline(always)]
pub fn sigmoid<S: Simd>(simd: S, x: S::F32) -> S::F32 {
    let (one, small) = (simd.splat(1.0), exp(simd, x | simd.splat(-0.0)));
    S::F32::select(x.lt(simd.zero()), small, one) / (one + small)
}

#[inline(always)]
pub fn silu<S: Simd>(simd: S, x: S::F32) -> S::F32 {
    x * sigmoid(simd, x)
}

/// An odd function that is `x P(x²) / Q(x²)` up to `limit`, and one from there on.
#[inline(always)]
fn saturating<S: Simd, const N: usize>(simd: S, x: S::F32, limit: f32, p: [f32; N], q: [f32; N]) -> S::F32 {
    let (one, size, square) = (simd.splat(1.0), x.abs(), x * x);
    let ratio = size * polynomial(simd, square, p) / polynomial(simd, square, q);
    S::F32::select(size.ge(simd.splat(limit)), one, ratio.at_most(one)) | sign_bit(simd, x)
}

#[inline(always)]
pub fn tanh<S: Simd>(simd: S, x: S::F32) -> S::F32 {
    const P: [f32; 5] = [1.0, 0.133_839_8, 3.498_996_4e-3, 2.066_126_6e-5, 1.341_982_8e-8];
    const Q: [f32; 5] = [1.0, 0.467_173, 2.589_020_7e-2, 3.291_038_7e-4, 7.804_731_6e-7];
    saturating(simd, x, 9.0, P, Q)
}

#[inline(always)]
pub fn erf<S: Simd>(simd: S, x: S::F32) -> S::F32 {
    const P: [f32; 6] = [FRAC_2_SQRT_PI, 0.189_879_69, 5.267_933_4e-2, 3.742_846_2e-3, 2.843_394e-4, 2.053_884_1e-6];
    const Q: [f32; 6] = [1.0, 0.501_609_44, 0.113_891_45, 1.492_402_05e-2, 1.156_933_5e-3, 3.810_228_7e-5];
    saturating(simd, x, 3.92, P, Q)
}

/// `x (1 + erf(x / √2)) / 2`.
#[inline(always)]
pub fn gelu<S: Simd>(simd: S, x: S::F32) -> S::F32 {
    if let Some(share) = normal::cumulative(simd, x) {
        return x * share;
    }
    let half = simd.splat(0.5);
    x * erf(simd, x * simd.splat(FRAC_1_SQRT_2)).mul_add(half, half)
}

/// The derivative of [`gelu`]. The normal distribution's tail is its density times a function that varies slowly, so one
/// exponential serves both.
#[inline(always)]
pub fn gelu_slope<S: Simd>(simd: S, x: S::F32) -> S::F32 {
    const TAIL: [f32; 6] = [0.117_809_266, 0.042_111_434, 0.333_932_4, -0.330_993_5, 0.451_998_77, -0.114_858_34];
    // Further out the slope is 0 or 1.
    let size = x.abs().at_most(simd.splat(13.0));
    let (fraction, biased_power) = split_exp(simd, size * size * simd.splat(-0.5));
    let bell = S::F32::select(size.ge(simd.splat(13.0)), simd.zero(), fraction * biased_power.int_shl(MANTISSA_BITS));
    let ratio = simd.splat(1.0) / size.mul_add(simd.splat(0.275), simd.splat(1.0));
    let density = simd.splat(FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.0);
    let below = bell * size.neg_mul_add(density, ratio * polynomial(simd, ratio, TAIL));
    S::F32::select(x.lt(simd.zero()), below, simd.splat(1.0) - below)
}

#[inline(always)]
pub fn sin<S: Simd>(simd: S, x: S::F32) -> S::F32 {
    shifted_sine(simd, x.abs(), 0, f32::sin) ^ sign_bit(simd, x)
}

#[inline(always)]
pub fn cos<S: Simd>(simd: S, x: S::F32) -> S::F32 {
    shifted_sine(simd, x.abs(), 1, f32::cos)
}

/// The sine of `x >= 0` plus some quarter turns. Lanes too large to reduce here are left to `exact`.
#[inline(always)]
fn shifted_sine<S: Simd>(simd: S, x: S::F32, quarter_turns: u32, exact: fn(f32) -> f32) -> S::F32 {
    // All parts but the last have 11 bits, so that their multiples are exact up to the limit.
    const QUARTER_TURN_PARTS: [f32; 4] = [1.570_312_5, 4.837_513e-4, 7.549_533_6e-8, 2.563_344e-12];
    const LIMIT: f32 = 8192.0;
    let rounded = x.mul_add(simd.splat(FRAC_2_PI), simd.splat(ROUNDER));
    let (turns, mut rest) = (rounded - simd.splat(ROUNDER), x);
    for part in QUARTER_TURN_PARTS {
        rest = turns.neg_mul_add(simd.splat(part), rest);
    }
    let square = rest * rest;
    let sine = (rest * square).mul_add(polynomial(simd, square, [-0.166_666_54, 8.332_129e-3, -1.951_044_8e-4]), rest);
    let cosine = polynomial(simd, square, [1.0, -0.5, 4.166_664_6e-2, -1.388_730_2e-3, 2.443_076_7e-5]);
    let quadrant = rounded.int_add(simd.splat_bits(quarter_turns));
    let odd = (quadrant.int_shl(31) | simd.splat(1.0)).lt(simd.zero());
    let result = S::F32::select(odd, cosine, sine) ^ sign_bit(simd, quadrant.int_shl(30));
    let large = x.gt(simd.splat(LIMIT));
    if S::F32::any(large) { S::F32::select(large, simd.load(&x.to_array().map(exact)), result) } else { result }
}

/// Rounds halves away from zero.
#[inline(always)]
pub fn round<S: Simd>(simd: S, x: S::F32) -> S::F32 {
    // A whole half would carry the float just below 0.5 up to 1.
    (x + (simd.splat(0.5f32.next_down()) | sign_bit(simd, x))).trunc()
}

#[cfg(test)]
mod tests;
