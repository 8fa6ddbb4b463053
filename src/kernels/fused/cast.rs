//! Conversions: between any two working types, and between each other type and its working type.

use half::{bf16, f16};

use super::call::Kernel;
use super::plain::kernel;
use crate::DType::{self, *};
use crate::narrow_to_odd;

/// Integers wrap, and floats go to integers by truncating and saturating, with NaN as zero.
// One macro serves every pair of types, those that are equal or lose nothing included.
#[allow(clippy::unnecessary_cast)]
pub(super) fn kernel_for(from: DType, to: DType) -> Option<Kernel> {
    macro_rules! from_working {
        (|$x:ident: $type:ty| $number:expr) => {
            match to {
                Bool => kernel!(|$x: $type| $x != <$type>::default()),
                I32 => kernel!(|$x: $type| $number as i32),
                I64 => kernel!(|$x: $type| $number as i64),
                U64 => kernel!(|$x: $type| $number as u64),
                F32 => kernel!(|$x: $type| $number as f32),
                F64 => kernel!(|$x: $type| $number as f64),
                _ => None,
            }
        };
    }
    match (from, to) {
        (I8, I32) => kernel!(|x: i8| i32::from(x)),
        (U8, I32) => kernel!(|x: u8| i32::from(x)),
        (I16, I32) => kernel!(|x: i16| i32::from(x)),
        (U16, I32) => kernel!(|x: u16| i32::from(x)),
        (U32, I64) => kernel!(|x: u32| i64::from(x)),
        (F16, F32) => kernel!(|x: u16| widen_half(x)),
        (BF16, F32) => kernel!(|x: bf16| x.to_f32()),
        (I32, I8 | U8) => kernel!(|x: i32| x as u8),
        (I32, I16 | U16) => kernel!(|x: i32| x as u16),
        (I64, U32) => kernel!(|x: i64| x as u32),
        (F32, I32) => kernel!(|x: f32| truncate(x)),
        (F32, F16) => kernel!(|x: f32| narrow_to_half(x)),
        (F32, BF16) => kernel!(|x: f32| bf16::from_f32(x)),
        (F64, F16) => kernel!(|x: f64| narrow_to_half(narrow_to_odd(x))),
        (F64, BF16) => kernel!(|x: f64| bf16::from_f32(narrow_to_odd(x))),
        (Bool, _) => from_working!(|x: u8| u8::from(x != 0)),
        (I32, _) => from_working!(|x: i32| x),
        (I64, _) => from_working!(|x: i64| x),
        (U64, _) => from_working!(|x: u64| x),
        (F32, _) => from_working!(|x: f32| x),
        (F64, _) => from_working!(|x: f64| x),
        _ => None,
    }
}

// The functions below have no branch that the compiler cannot turn into a select, unlike `as` and those of `half`.

#[inline(always)]
fn truncate(x: f32) -> i32 {
    const LIMIT: f32 = -(i32::MIN as f32);
    // SAFETY: what is converted is in range, and no NaN.
    let whole = unsafe { if x.abs() < LIMIT { x } else { 0.0 }.to_int_unchecked() };
    let whole = if x >= LIMIT { i32::MAX } else { whole };
    if x <= -LIMIT { i32::MIN } else { whole }
}

/// The difference between the exponent biases of `f32` and `f16`, in place in an `f32`.
const REBIAS: u32 = (127 - 15) << 23;
/// The bits of mantissa that `f16` lacks.
const DROPPED: u32 = 13;
const HALF_INFINITY: u32 = 0x7c00;

#[inline(always)]
fn widen_half(bits: u16) -> f32 {
    let (sign, size) = (u32::from(bits & 0x8000) << 16, u32::from(bits & 0x7fff));
    let wide = match size {
        0..0x400 => (size as i32 as f32 * f16::MIN_POSITIVE_SUBNORMAL.to_f32_const()).to_bits(),
        0x400..HALF_INFINITY => (size << DROPPED) + REBIAS,
        _ => (size << DROPPED) + 2 * REBIAS,
    };
    f32::from_bits(sign | wide)
}

#[inline(always)]
fn narrow_to_half(x: f32) -> u16 {
    let (sign, size) = (x.to_bits() >> 16 & 0x8000, x.abs());
    // The last place of 0.5 is that of a subnormal `f16`, so this addition does the rounding.
    let subnormal = (size + 0.5).to_bits() - 0.5f32.to_bits();
    let to_even = (1 << (DROPPED - 1)) - 1 + (size.to_bits() >> DROPPED & 1);
    let normal = (size.to_bits() + to_even).wrapping_sub(REBIAS) >> DROPPED;
    let finite = if size < f16::MIN_POSITIVE.to_f32_const() { subnormal } else { normal };
    let beyond = if size.is_nan() { f16::NAN.to_bits().into() } else { HALF_INFINITY };
    (sign | if size < 65536.0 { finite } else { beyond }) as u16
}
