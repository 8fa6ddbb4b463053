//! The SIMD loops on `f32`.

use super::call::{BLOCK, Invocation, Kernel};
use super::op::{Binary, Compare, Op, Reduce, Unary};
use crate::simd::{Simd, Vector};
use crate::{dispatch, math};

/// Writes `f` of `N` operands.
///
/// # Safety
/// As for [`Kernel`].
#[inline(always)]
unsafe fn map<S: Simd, const N: usize>(simd: S, call: &Invocation, f: impl Fn([S::F32; N]) -> S::F32) {
    let mut from: [*const f32; N] = std::array::from_fn(|i| call.operands[i].start.cast());
    let advance: [usize; N] = std::array::from_fn(|i| call.operands[i].advance);
    let (mut to, tail) = (call.result.cast::<f32>(), call.len % BLOCK);
    let mut vectors = [simd.zero(); N];
    // SAFETY: whole blocks and the tail add up to `len` elements, and a repeated operand holds a block.
    unsafe {
        for _ in 0..call.len / BLOCK {
            for at in (0..BLOCK / S::LANES).map(|vector| vector * S::LANES) {
                for i in 0..N {
                    vectors[i] = simd.read(from[i].add(at));
                }
                f(vectors).write(to.add(at));
            }
            from = std::array::from_fn(|i| from[i].add(advance[i]));
            to = to.add(BLOCK);
        }
        let mut at = 0;
        while at < tail {
            let count = S::LANES.min(tail - at);
            for i in 0..N {
                vectors[i] = simd.read_partial(from[i].add(at), count);
            }
            f(vectors).write_partial(to.add(at), count);
            at += count;
        }
    }
}

/// Folds each row of `N` operands. `absorb` must leave a lane as it is when the operands' lanes are `identity`.
///
/// # Safety
/// As for [`Kernel`].
#[inline(always)]
unsafe fn fold<S: Simd, const N: usize>(
    simd: S,
    call: &Invocation,
    identity: f32,
    absorb: impl Fn(S::F32, [S::F32; N]) -> S::F32,
    combine: impl Fn(S::F32, S::F32) -> S::F32,
    finish: impl Fn(S::F32) -> f32,
) {
    let (len, lanes) = (call.row_len, S::LANES);
    let mut vectors = [simd.zero(); N];
    for row in 0..call.len {
        // SAFETY: the operands hold `call.len` rows, and no read passes the end of one.
        unsafe {
            let from: [*const f32; N] = std::array::from_fn(|i| call.operands[i].start.cast::<f32>().add(row * len));
            let (mut totals, mut at) = ([simd.splat(identity); 4], 0);
            while at + 4 * lanes <= len {
                for total in &mut totals {
                    for i in 0..N {
                        vectors[i] = simd.read(from[i].add(at));
                    }
                    (*total, at) = (absorb(*total, vectors), at + lanes);
                }
            }
            let mut total = combine(combine(totals[0], totals[1]), combine(totals[2], totals[3]));
            while at < len {
                for i in 0..N {
                    vectors[i] = simd.load_or(std::slice::from_raw_parts(from[i].add(at), len - at), identity);
                }
                (total, at) = (absorb(total, vectors), at + lanes);
            }
            call.result.cast::<f32>().add(row).write(finish(total));
        }
    }
}

/// A [`Kernel`] that evaluates `$call` with the token of the instruction set.
macro_rules! simd_kernel {
    ($simd:ident, $call:ident => $body:expr) => {{
        unsafe fn kernel($call: &Invocation) -> bool {
            // SAFETY: the contract is the caller's own.
            dispatch!($call.isa, |$simd| unsafe { $body });
            true
        }
        Some(kernel as Kernel)
    }};
}

macro_rules! map {
    ($simd:ident, $operands:pat => $body:expr) => {
        simd_kernel!($simd, call => map($simd, call, #[inline(always)] |$operands| $body))
    };
}

macro_rules! fold {
    ($identity:expr, $operands:pat => $term:expr, $combine:path, $finish:path) => {
        simd_kernel!(simd, call => fold(
            simd,
            call,
            $identity,
            #[inline(always)] |total, $operands| $combine(total, $term),
            #[inline(always)] |a, b| $combine(a, b),
            #[inline(always)] |total| $finish(total),
        ))
    };
}

pub(super) fn kernel_for(op: Op) -> Option<Kernel> {
    use std::ops::Add;
    match op {
        Op::Unary(op) => unary(op),
        Op::Binary(op) => binary(op),
        Op::SelectIf(Compare::Equal) => map!(s, [a, b, c, d] => Vector::select(a.eq(b), c, d)),
        Op::SelectIf(Compare::NotEqual) => map!(s, [a, b, c, d] => Vector::select(a.ne(b), c, d)),
        Op::SelectIf(Compare::Less) => map!(s, [a, b, c, d] => Vector::select(a.lt(b), c, d)),
        Op::SelectIf(Compare::LessEqual) => map!(s, [a, b, c, d] => Vector::select(a.le(b), c, d)),
        Op::Chain { first, second, swapped } => chain(first, second, swapped),
        Op::ExpOfDifference => map!(s, [a, b] => math::exp(s, a - b)),
        Op::Steps { to_even: true } => map!(s, [a, b] => (a / b).round_ties_even()),
        Op::Steps { to_even: false } => map!(s, [a, b] => math::round(s, a / b)),
        Op::Level => {
            map!(s, [steps, zero_point, least, greatest] => math::level(s, steps, zero_point, [least, greatest]))
        }
        Op::Dequantize => map!(s, [level, scale, zero_point] => math::dequantize(level, scale, zero_point)),
        Op::Reduce(Reduce::Sum) => fold!(0.0, [x] => x, Add::add, Vector::reduce_sum),
        Op::Reduce(Reduce::Max) => fold!(f32::NEG_INFINITY, [x] => x, Vector::max, Vector::reduce_max),
        Op::Reduce(Reduce::Min) => fold!(f32::INFINITY, [x] => x, Vector::min, Vector::reduce_min),
        Op::Dot => fold!(0.0, [a, b] => a * b, Add::add, Vector::reduce_sum),
        _ => None,
    }
}

fn unary(op: Unary) -> Option<Kernel> {
    match op {
        Unary::Abs => map!(s, [x] => x.abs()),
        Unary::Ceil => map!(s, [x] => x.ceil()),
        Unary::Cos => map!(s, [x] => math::cos(s, x)),
        Unary::Erf => map!(s, [x] => math::erf(s, x)),
        Unary::Exp => map!(s, [x] => math::exp(s, x)),
        Unary::Floor => map!(s, [x] => x.floor()),
        Unary::Gelu => map!(s, [x] => math::gelu(s, x)),
        Unary::GeluSlope => map!(s, [x] => math::gelu_slope(s, x)),
        Unary::Log => map!(s, [x] => math::log(s, x)),
        Unary::Negative => map!(s, [x] => -x),
        Unary::Relu => map!(s, [x] => x.at_least(s.zero())),
        Unary::Round => map!(s, [x] => math::round(s, x)),
        Unary::Rsqrt => map!(s, [x] => s.splat(1.0) / x.sqrt()),
        Unary::Sigmoid => map!(s, [x] => math::sigmoid(s, x)),
        Unary::Sign => {
            map!(s, [x] => Vector::select(x.abs().gt(s.zero()), s.splat(1.0) | (x & s.splat(-0.0)), s.zero()))
        }
        Unary::Sin => map!(s, [x] => math::sin(s, x)),
        Unary::Sqrt => map!(s, [x] => x.sqrt()),
        Unary::Tanh => map!(s, [x] => math::tanh(s, x)),
        Unary::Trunc => map!(s, [x] => x.trunc()),
        _ => None,
    }
}

fn binary(op: Binary) -> Option<Kernel> {
    match op {
        Binary::Add => map!(s, [a, b] => a + b),
        Binary::Subtract => map!(s, [a, b] => a - b),
        Binary::Multiply => map!(s, [a, b] => a * b),
        Binary::Divide => map!(s, [a, b] => a / b),
        Binary::Maximum => map!(s, [a, b] => a.max(b)),
        Binary::Minimum => map!(s, [a, b] => a.min(b)),
        _ => None,
    }
}

fn chain(first: Binary, second: Binary, swapped: bool) -> Option<Kernel> {
    use Binary::{Add, Maximum, Minimum, Multiply, Subtract};
    match (first, second, swapped) {
        (Add, Add, _) => map!(s, [a, b, c] => a + b + c),
        (Add, Multiply, _) => map!(s, [a, b, c] => (a + b) * c),
        (Subtract, Multiply, _) => map!(s, [a, b, c] => (a - b) * c),
        (Subtract, Subtract, false) => map!(s, [a, b, c] => a - b - c),
        (Multiply, Add, _) => map!(s, [a, b, c] => a * b + c),
        (Multiply, Multiply, _) => map!(s, [a, b, c] => a * b * c),
        (Multiply, Subtract, false) => map!(s, [a, b, c] => a * b - c),
        (Multiply, Subtract, true) => map!(s, [a, b, c] => c - a * b),
        (Maximum, Minimum, _) => map!(s, [a, b, c] => a.max(b).min(c)),
        _ => None,
    }
}
