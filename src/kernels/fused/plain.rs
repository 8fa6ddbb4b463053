//! Loops for every working type, left to the compiler to vectorise.

use std::mem::MaybeUninit;

use super::call::{BLOCK, Invocation, Kernel};
use super::op::{Binary, Compare, Op, Reduce, Unary};
use crate::DType;
use crate::element::with_word;
#[cfg(target_arch = "x86_64")]
use crate::simd::{Avx2, Simd};

/// Writes `f` of one operand of type `A` followed by `N` of type `B`. Returns false if `f` ever gave `None`.
///
/// # Safety
/// As for [`Kernel`].
#[inline(always)]
pub(super) unsafe fn map<A: Copy, B: Copy, R: Copy + Default, const N: usize>(
    call: &Invocation,
    f: impl Fn(A, [B; N]) -> Option<R>,
) -> bool {
    // Narrow types gain most from wider vectors. AVX-512 would gain too little more to pay for a third copy of each loop.
    #[cfg(target_arch = "x86_64")]
    if const { size_of::<A>() <= 4 && size_of::<R>() <= 4 }
        && call.isa.lanes() >= Avx2::LANES
        && let Some(avx2) = Avx2::detect()
    {
        // SAFETY: the contract is the caller's own.
        return avx2.vectorize(
            #[inline(always)]
            || unsafe { map_blocks(call, &f) },
        );
    }
    // SAFETY: as above.
    unsafe { map_blocks(call, &f) }
}

/// # Safety
/// As for [`Kernel`].
#[inline(always)]
unsafe fn map_blocks<A: Copy, B: Copy, R: Copy + Default, const N: usize>(
    call: &Invocation,
    f: &impl Fn(A, [B; N]) -> Option<R>,
) -> bool {
    let mut defined = true;
    for block in 0..call.len.div_ceil(BLOCK) {
        let count = BLOCK.min(call.len - block * BLOCK);
        // Results wait here, because the compiler gives up on a loop that may write what it reads.
        let mut results = [MaybeUninit::uninit(); BLOCK];
        // SAFETY: the blocks add up to `len` elements, and a repeated operand holds a block.
        unsafe {
            let first = call.operands[0].start.cast::<A>().add(block * call.operands[0].advance);
            let others: [*const B; N] = std::array::from_fn(|i| {
                call.operands[i + 1].start.cast::<B>().add(block * call.operands[i + 1].advance)
            });
            for (at, result) in results[..count].iter_mut().enumerate() {
                let value = f(*first.add(at), std::array::from_fn(|i| *others[i].add(at)));
                defined &= value.is_some();
                result.write(value.unwrap_or_default());
            }
            let to = call.result.cast::<[MaybeUninit<R>; BLOCK]>().add(block);
            if count == BLOCK {
                to.write(results);
            } else {
                to.cast::<MaybeUninit<R>>().copy_from_nonoverlapping(results.as_ptr(), count);
            }
        }
    }
    defined
}

/// # Safety
/// As for [`Kernel`].
#[inline(always)]
unsafe fn fold<T: Copy>(call: &Invocation, identity: T, combine: impl Fn(T, T) -> T) -> bool {
    for row in 0..call.len {
        // SAFETY: the operand holds `call.len` rows.
        unsafe {
            let from = call.operands[0].start.cast::<T>().add(row * call.row_len);
            let total = (0..call.row_len).fold(identity, |total, at| combine(total, *from.add(at)));
            call.result.cast::<T>().add(row).write(total);
        }
    }
    true
}

/// # Safety
/// As for [`Kernel`], and the operand is dense.
unsafe fn copy<T>(call: &Invocation) -> bool {
    // SAFETY: both hold `len` elements.
    unsafe { call.result.cast::<T>().copy_from(call.operands[0].start.cast(), call.len) };
    true
}

/// A [`Kernel`] from a closure over scalars; `checked` for one that gives an `Option`.
macro_rules! kernel {
    (checked |$a:ident: $type:ty $(, $other:ident)*| $body:expr) => {
        // SAFETY: the contract is the caller's own.
        Some(|call| unsafe { $crate::fused::plain::map(call, |$a: $type, [$($other),*]: [$type; _]| $body) })
    };
    (|$a:ident: $type:ty $(, $other:ident)*| $body:expr) => {
        kernel!(checked |$a: $type $(, $other)*| Some($body))
    };
    (fold $identity:expr, $combine:expr) => {
        // SAFETY: the contract is the caller's own.
        Some(|call| unsafe { fold(call, $identity, $combine) })
    };
}

pub(super) use kernel;

pub(super) fn kernel_for(op: Op, element: DType) -> Option<Kernel> {
    match (op, element) {
        (Op::Copy, _) => with_word!(element.size(), Word => Some(copy::<Word>)),
        (Op::Select, _) => with_word!(element.size(), Word => Some(|call| {
            // SAFETY: the contract is the caller's own.
            unsafe { map(call, |condition: u8, [a, b]: [Word; 2]| Some(if condition != 0 { a } else { b })) }
        })),
        (Op::Rescale { away_from_zero: false }, _) => kernel!(|x: i32, factor, shift| rescale(x, factor, shift, false)),
        (Op::Rescale { away_from_zero: true }, _) => kernel!(|x: i32, factor, shift| rescale(x, factor, shift, true)),
        (Op::MulAdd, _) => kernel!(|a: f32, b, c| a.mul_add(b, c)),
        (_, DType::Bool) => logic(op),
        (_, DType::I32) => on_i32(op),
        (_, DType::I64) => on_i64(op),
        (_, DType::U64) => on_u64(op),
        (_, DType::F32) => on_f32(op),
        (_, DType::F64) => on_f64(op),
        _ => None,
    }
}

#[inline(always)]
pub(crate) fn rescale(x: i32, factor: i32, shift: i32, away_from_zero: bool) -> i32 {
    let product = i64::from(x) * i64::from(factor);
    let right = shift.clamp(1, 63);
    let rounded = product.wrapping_add((1 << (right - 1)) - i64::from(away_from_zero & (product < 0))) >> right;
    if shift > 0 { rounded as i32 } else { (product as i32).unbounded_shl(shift.unsigned_abs()) }
}

fn logic(op: Op) -> Option<Kernel> {
    match op {
        Op::Unary(Unary::Not) => kernel!(|a: u8| a == 0),
        Op::Binary(Binary::And | Binary::Minimum) => kernel!(|a: u8, b| (a != 0) & (b != 0)),
        Op::Binary(Binary::Or | Binary::Maximum) => kernel!(|a: u8, b| a | b != 0),
        Op::Binary(Binary::Xor) | Op::Compare(Compare::NotEqual) => kernel!(|a: u8, b| (a != 0) != (b != 0)),
        Op::Compare(Compare::Equal) => kernel!(|a: u8, b| (a != 0) == (b != 0)),
        Op::Reduce(Reduce::Max) => kernel!(fold 0u8, |a, b| a | u8::from(b != 0)),
        Op::Reduce(Reduce::Min) => kernel!(fold 1u8, |a, b| a & u8::from(b != 0)),
        _ => None,
    }
}

macro_rules! comparison {
    ($op:expr, $type:ty) => {
        match $op {
            Compare::Equal => kernel!(|a: $type, b| a == b),
            Compare::NotEqual => kernel!(|a: $type, b| a != b),
            Compare::Less => kernel!(|a: $type, b| a < b),
            Compare::LessEqual => kernel!(|a: $type, b| a <= b),
        }
    };
}

macro_rules! integer_kernels {
    ($($name:ident: $type:ty),*) => {$(
        fn $name(op: Op) -> Option<Kernel> {
            type T = $type;
            fn negative(x: T) -> bool {
                i128::from(x) < 0
            }
            /// Whether truncating division rounds up.
            fn rounds_up(a: T, b: T) -> bool {
                a.wrapping_rem(b) != 0 && negative(a) != negative(b)
            }
            /// A negative distance shifts everything out, as a long one does.
            fn distance(bits: T) -> u32 {
                u32::try_from(bits).unwrap_or(u32::MAX)
            }
            fn power(base: T, exponent: T) -> Option<T> {
                if negative(exponent) {
                    return T::checked_div(1, base).map(|reciprocal| reciprocal.pow(2 - (exponent & 1) as u32));
                }
                Some((0..T::BITS - exponent.leading_zeros()).rev().fold(1, |power: T, bit| {
                    power.wrapping_mul(power).wrapping_mul(if exponent >> bit & 1 == 1 { base } else { 1 })
                }))
            }
            match op {
                Op::Unary(Unary::Abs) => kernel!(|a: T| if negative(a) { a.wrapping_neg() } else { a }),
                Op::Unary(Unary::Negative) => kernel!(|a: T| a.wrapping_neg()),
                Op::Unary(Unary::Not) => kernel!(|a: T| !a),
                Op::Unary(Unary::Relu) => kernel!(|a: T| a.max(0)),
                Op::Unary(Unary::Sign) => kernel!(|a: T| T::from(a > 0).wrapping_sub(negative(a).into())),
                Op::Binary(Binary::Add) => kernel!(|a: T, b| a.wrapping_add(b)),
                Op::Binary(Binary::Subtract) => kernel!(|a: T, b| a.wrapping_sub(b)),
                Op::Binary(Binary::Multiply) => kernel!(|a: T, b| a.wrapping_mul(b)),
                Op::Binary(Binary::Divide | Binary::TruncDivide) => {
                    kernel!(checked |a: T, b| (b != 0).then(|| a.wrapping_div(b)))
                }
                Op::Binary(Binary::FloorDivide) => {
                    kernel!(checked |a: T, b| (b != 0).then(|| a.wrapping_div(b) - T::from(rounds_up(a, b))))
                }
                Op::Binary(Binary::TruncMod) => kernel!(checked |a: T, b| (b != 0).then(|| a.wrapping_rem(b))),
                Op::Binary(Binary::FloorMod) => {
                    kernel!(checked |a: T, b| (b != 0).then(|| a.wrapping_rem(b) + if rounds_up(a, b) { b } else { 0 }))
                }
                Op::Binary(Binary::Maximum) => kernel!(|a: T, b| a.max(b)),
                Op::Binary(Binary::Minimum) => kernel!(|a: T, b| a.min(b)),
                Op::Binary(Binary::And) => kernel!(|a: T, b| a & b),
                Op::Binary(Binary::Or) => kernel!(|a: T, b| a | b),
                Op::Binary(Binary::Xor) => kernel!(|a: T, b| a ^ b),
                Op::Binary(Binary::ShiftLeft) => kernel!(|a: T, b| a.unbounded_shl(distance(b))),
                Op::Binary(Binary::ShiftRight) => kernel!(|a: T, b| a.unbounded_shr(distance(b))),
                Op::Binary(Binary::Power) => kernel!(checked |a: T, b| power(a, b)),
                Op::Compare(op) => comparison!(op, T),
                Op::Reduce(Reduce::Sum) => kernel!(fold 0, T::wrapping_add),
                Op::Reduce(Reduce::Product) => kernel!(fold 1, T::wrapping_mul),
                Op::Reduce(Reduce::Max) => kernel!(fold T::MIN, T::max),
                Op::Reduce(Reduce::Min) => kernel!(fold T::MAX, T::min),
                _ => None,
            }
        }
    )*};
}

integer_kernels!(on_i32: i32, on_i64: i64, on_u64: u64);

/// What has no SIMD loop. The builder computes anything else that is missing in `f64`.
fn on_f32(op: Op) -> Option<Kernel> {
    match op {
        Op::Binary(Binary::Power) => kernel!(|a: f32, b| a.powf(b)),
        Op::Compare(op) => comparison!(op, f32),
        Op::Reduce(Reduce::Product) => kernel!(fold 1f32, |a, b| a * b),
        _ => None,
    }
}

fn maximum(a: f64, b: f64) -> f64 {
    if b > a || b.is_nan() { b } else { a }
}

fn minimum(a: f64, b: f64) -> f64 {
    if b < a || b.is_nan() { b } else { a }
}

fn on_f64(op: Op) -> Option<Kernel> {
    match op {
        Op::Unary(op) => unary_on_f64(op),
        Op::Binary(Binary::Add) => kernel!(|a: f64, b| a + b),
        Op::Binary(Binary::Subtract) => kernel!(|a: f64, b| a - b),
        Op::Binary(Binary::Multiply) => kernel!(|a: f64, b| a * b),
        Op::Binary(Binary::Divide) => kernel!(|a: f64, b| a / b),
        Op::Binary(Binary::TruncMod) => kernel!(|a: f64, b| a % b),
        Op::Binary(Binary::Power) => kernel!(|a: f64, b| a.powf(b)),
        Op::Binary(Binary::Maximum) => kernel!(|a: f64, b| maximum(a, b)),
        Op::Binary(Binary::Minimum) => kernel!(|a: f64, b| minimum(a, b)),
        Op::Compare(op) => comparison!(op, f64),
        Op::Reduce(Reduce::Sum) => kernel!(fold 0f64, |a, b| a + b),
        Op::Reduce(Reduce::Product) => kernel!(fold 1f64, |a, b| a * b),
        Op::Reduce(Reduce::Max) => kernel!(fold f64::NEG_INFINITY, maximum),
        Op::Reduce(Reduce::Min) => kernel!(fold f64::INFINITY, minimum),
        _ => None,
    }
}

pub(crate) fn exact_gelu_slope(x: f64) -> f64 {
    use std::f64::consts::{FRAC_1_SQRT_2, TAU};
    let x = x.clamp(-40.0, 40.0);
    0.5 * libm::erfc(-x * FRAC_1_SQRT_2) + x * (-0.5 * x * x).exp() / TAU.sqrt()
}

fn unary_on_f64(op: Unary) -> Option<Kernel> {
    match op {
        Unary::Abs => kernel!(|x: f64| x.abs()),
        Unary::Acos => kernel!(|x: f64| x.acos()),
        Unary::Acosh => kernel!(|x: f64| if x < 1.0 { f64::NAN } else { libm::acosh(x) }),
        Unary::Asin => kernel!(|x: f64| x.asin()),
        Unary::Asinh => kernel!(|x: f64| libm::asinh(x)),
        Unary::Atan => kernel!(|x: f64| x.atan()),
        Unary::Atanh => kernel!(|x: f64| libm::atanh(x)),
        Unary::Ceil => kernel!(|x: f64| x.ceil()),
        Unary::Cos => kernel!(|x: f64| x.cos()),
        Unary::Cosh => kernel!(|x: f64| x.cosh()),
        Unary::Erf => kernel!(|x: f64| libm::erf(x)),
        Unary::Exp => kernel!(|x: f64| x.exp()),
        Unary::Floor => kernel!(|x: f64| x.floor()),
        Unary::Gelu => kernel!(|x: f64| x * (0.5 + 0.5 * libm::erf(x * std::f64::consts::FRAC_1_SQRT_2))),
        Unary::GeluSlope => kernel!(|x: f64| exact_gelu_slope(x)),
        Unary::Log => kernel!(|x: f64| x.ln()),
        Unary::Log2 => kernel!(|x: f64| x.log2()),
        Unary::Log10 => kernel!(|x: f64| x.log10()),
        Unary::Negative => kernel!(|x: f64| -x),
        Unary::Not => None,
        Unary::Relu => kernel!(|x: f64| maximum(x, 0.0)),
        Unary::Round => kernel!(|x: f64| x.round()),
        Unary::Rsqrt => kernel!(|x: f64| 1.0 / x.sqrt()),
        Unary::Sigmoid => kernel!(|x: f64| 1.0 / (1.0 + (-x).exp())),
        Unary::Sign => kernel!(|x: f64| f64::from(i8::from(x > 0.0) - i8::from(x < 0.0))),
        Unary::Sin => kernel!(|x: f64| x.sin()),
        Unary::Sinh => kernel!(|x: f64| x.sinh()),
        Unary::Sqrt => kernel!(|x: f64| x.sqrt()),
        Unary::Tan => kernel!(|x: f64| x.tan()),
        Unary::Tanh => kernel!(|x: f64| x.tanh()),
        Unary::Trunc => kernel!(|x: f64| x.trunc()),
    }
}
