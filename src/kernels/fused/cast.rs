//! Conversions: between any two working types, and between each other type and its working type.

use half::{bf16, f16};

use super::call::{Invocation, Kernel};
use super::plain::kernel;
use crate::DType::{self, *};
use crate::simd::{MAX_LANES, Simd, Vector};
use crate::{dispatch, narrow_to_odd};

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
        (F16, F32) => Some(widen_halves),
        (BF16, F32) => kernel!(|x: bf16| x.to_f32()),
        (I32, I8 | U8) => kernel!(|x: i32| x as u8),
        (I32, I16 | U16) => kernel!(|x: i32| x as u16),
        (I64, U32) => kernel!(|x: i64| x as u32),
        (F32, I32) => kernel!(|x: f32| truncate(x)),
        (F32, F16) => Some(narrow_to_halves),
        (F32, BF16) => kernel!(|x: f32| bf16::from_f32(x)),
        (F64, F16) => kernel!(|x: f64| f16::from_f32(narrow_to_odd(x))),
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

/// Unlike `as`, it has no branch that the compiler cannot turn into a select.
#[inline(always)]
fn truncate(x: f32) -> i32 {
    const LIMIT: f32 = -(i32::MIN as f32);
    // SAFETY: what is converted is in range, and no NaN.
    let whole = unsafe { if x.abs() < LIMIT { x } else { 0.0 }.to_int_unchecked() };
    let whole = if x >= LIMIT { i32::MAX } else { whole };
    if x <= -LIMIT { i32::MIN } else { whole }
}

/// # Safety
/// As for [`Kernel`].
unsafe fn widen_halves(call: &Invocation) -> bool {
    // SAFETY: the contract is the caller's own.
    dispatch!(call.isa, |simd| unsafe {
        convert(
            simd,
            call,
            #[inline(always)]
            |from, to| simd.read_f16(from).write(to),
        )
    })
}

/// # Safety
/// As for [`Kernel`].
unsafe fn narrow_to_halves(call: &Invocation) -> bool {
    // SAFETY: the contract is the caller's own.
    dispatch!(call.isa, |simd| unsafe {
        convert(
            simd,
            call,
            #[inline(always)]
            |from, to| simd.read(from).write_f16(to),
        )
    })
}

/// Lets `vector` convert the elements of one vector at a time.
///
/// # Safety
/// As for [`Kernel`].
#[inline(always)]
unsafe fn convert<S: Simd, A: Copy + Default, B: Copy + Default>(
    _: S,
    call: &Invocation,
    vector: impl Fn(*const A, *mut B),
) -> bool {
    let (operand, to, whole) = (call.operands[0], call.result.cast::<B>(), call.len - call.len % S::LANES);
    let from = |at: usize| operand.start.cast::<A>().wrapping_add(if operand.advance == 0 { 0 } else { at });
    for at in (0..whole).step_by(S::LANES) {
        vector(from(at), to.wrapping_add(at));
    }
    if whole < call.len {
        let (mut rest, mut converted) = ([A::default(); MAX_LANES], [B::default(); MAX_LANES]);
        // SAFETY: both hold `len` elements, or the operand a block of one.
        unsafe {
            from(whole).copy_to_nonoverlapping(rest.as_mut_ptr(), call.len - whole);
            vector(rest.as_ptr(), converted.as_mut_ptr());
            to.add(whole).copy_from_nonoverlapping(converted.as_ptr(), call.len - whole);
        }
    }
    true
}
