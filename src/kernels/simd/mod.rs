//! One `f32` SIMD interface over every instruction set, and the choice between them at run time.
//!
//! A kernel is written once, as an `#[inline(always)]` function generic over [`Simd`], and entered through
//! [`dispatch!`](crate::dispatch). Everything that it calls with vectors must be `#[inline(always)]` too, closures
//! included: code that is not inlined is compiled without the instruction set, and is correct but very slow.

#[cfg(target_arch = "x86_64")]
mod amx;
#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod dots;
mod isa;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
#[cfg(test)]
mod tests;

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Sub};

pub use dots::Dots;
pub(crate) use dots::{Dot, Pairs, Saturating, TILE_BYTES, TILE_SIDE, Term, with_dot};
pub use isa::Isa;
#[cfg(target_arch = "aarch64")]
pub use neon::Neon;
pub use portable::Portable;
#[cfg(target_arch = "x86_64")]
pub use {avx2::Avx2, avx512::Avx512};

/// The most lanes that any instruction set has.
pub const MAX_LANES: usize = 16;

/// Proof that the processor has an instruction set, and the only source of its vectors.
pub trait Simd: Copy + Send + Sync + 'static {
    type F32: Vector;
    const LANES: usize;
    /// How many vector registers there are.
    const REGISTERS: usize;

    /// Calls `body`, an `#[inline(always)]` closure, in a function of its own that may use this instruction set.
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R;

    fn splat(self, value: f32) -> Self::F32;

    /// # Safety
    /// `from` must be readable for `LANES` floats.
    unsafe fn read(self, from: *const f32) -> Self::F32;

    /// Reads `count` floats; the other lanes are zero.
    ///
    /// # Safety
    /// `count <= LANES`, and `from` must be readable for `count` floats.
    #[inline(always)]
    unsafe fn read_partial(self, from: *const f32, count: usize) -> Self::F32 {
        let mut lanes = [0.0; MAX_LANES];
        // SAFETY: the caller vouches for `from`, and `lanes` holds a whole vector.
        unsafe {
            from.copy_to_nonoverlapping(lanes.as_mut_ptr(), count);
            self.read(lanes.as_ptr())
        }
    }

    /// [`read_partial`](Self::read_partial), or a plain read if `count` is `LANES`.
    ///
    /// # Safety
    /// As for `read_partial`.
    #[inline(always)]
    unsafe fn read_lanes(self, from: *const f32, count: usize) -> Self::F32 {
        // SAFETY: the caller vouches for `count` floats.
        unsafe { if count == Self::LANES { self.read(from) } else { self.read_partial(from, count) } }
    }

    /// Puts each of `LANES` integers in the low bits of its lane.
    ///
    /// # Safety
    /// `from` must be readable for that many.
    unsafe fn read_u16(self, from: *const u16) -> Self::F32;

    /// Puts each of `LANES` bytes in the low bits of its lane.
    ///
    /// # Safety
    /// `from` must be readable for that many.
    unsafe fn read_u8(self, from: *const u8) -> Self::F32;

    /// Widens two bytes for each lane to a pair of `i16`.
    ///
    /// # Safety
    /// `from` must be readable for that many.
    unsafe fn read_i8_pairs(self, from: *const i8) -> Self::F32;

    /// Widens `LANES` `float16`s.
    ///
    /// # Safety
    /// `from` must be readable for that many.
    unsafe fn read_f16(self, from: *const u16) -> Self::F32;

    /// The entries of `table` that the low four bits of each lane choose, if one instruction finds them.
    #[inline(always)]
    fn look_up(self, _table: &[f32; 16], _indices: Self::F32) -> Option<Self::F32> {
        None
    }

    /// Transposes the square held by the first `LANES` vectors of `rows`.
    fn transpose(self, rows: &mut [Self::F32]);

    #[inline(always)]
    fn zero(self) -> Self::F32 {
        self.splat(0.0)
    }

    #[inline(always)]
    fn splat_bits(self, bits: u32) -> Self::F32 {
        self.splat(f32::from_bits(bits))
    }

    /// The first `LANES` floats of `from`, which must have that many.
    #[inline(always)]
    fn load(self, from: &[f32]) -> Self::F32 {
        // SAFETY: slicing checks the length.
        unsafe { self.read(from[..Self::LANES].as_ptr()) }
    }

    /// Up to `LANES` floats of `from`; missing lanes are zero.
    #[inline(always)]
    fn load_partial(self, from: &[f32]) -> Self::F32 {
        // SAFETY: the count exceeds neither the slice nor the vector.
        unsafe { self.read_partial(from.as_ptr(), from.len().min(Self::LANES)) }
    }

    /// Up to `LANES` floats of `from`; missing lanes are `fill`.
    #[inline(always)]
    fn load_or(self, from: &[f32], fill: f32) -> Self::F32 {
        let present = self.lane_indices().lt(self.splat(from.len().min(Self::LANES) as f32));
        Self::F32::select(present, self.load_partial(from), self.splat(fill))
    }

    /// `0.0, 1.0, 2.0, ...`
    #[inline(always)]
    fn lane_indices(self) -> Self::F32 {
        self.load(&[0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.])
    }
}

/// `LANES` floats. The bit operators and the `int_` methods see each lane as 32 bits.
pub trait Vector:
    Copy
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
    + BitXor<Output = Self>
{
    /// One truth value per lane.
    type Mask: Copy + BitAnd<Output = Self::Mask> + BitOr<Output = Self::Mask>;
    const LANES: usize;

    /// # Safety
    /// `to` must be writable for `LANES` floats.
    unsafe fn write(self, to: *mut f32);

    /// # Safety
    /// `count <= LANES`, and `to` must be writable for `count` floats.
    #[inline(always)]
    unsafe fn write_partial(self, to: *mut f32, count: usize) {
        // SAFETY: the caller vouches for `to`, and the array holds a whole vector.
        unsafe { to.copy_from_nonoverlapping(self.to_array().as_ptr(), count) }
    }

    /// [`write_partial`](Self::write_partial), or a plain write if `count` is `LANES`.
    ///
    /// # Safety
    /// As for `write_partial`.
    #[inline(always)]
    unsafe fn write_lanes(self, to: *mut f32, count: usize) {
        // SAFETY: the caller vouches for `count` floats.
        unsafe { if count == Self::LANES { self.write(to) } else { self.write_partial(to, count) } }
    }

    /// Rounds to `float16`.
    ///
    /// # Safety
    /// `to` must be writable for `LANES` of those.
    unsafe fn write_f16(self, to: *mut u16);

    /// Writes the lowest byte of each lane.
    ///
    /// # Safety
    /// `to` must be writable for `LANES` bytes.
    unsafe fn write_bytes(self, to: *mut u8);

    /// `self * factor + addend`, rounded once on every instruction set but the portable one.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// `addend - self * factor`, rounded like [`mul_add`](Self::mul_add).
    fn neg_mul_add(self, factor: Self, addend: Self) -> Self;
    fn sqrt(self) -> Self;
    fn abs(self) -> Self;
    /// Raises lanes below `bound` to it. A NaN in `self` stays; what a NaN in `bound` does is unspecified.
    fn at_least(self, bound: Self) -> Self;
    /// Lowers lanes above `bound` to it. A NaN in `self` stays; what a NaN in `bound` does is unspecified.
    fn at_most(self, bound: Self) -> Self;
    fn round_ties_even(self) -> Self;
    fn floor(self) -> Self;
    fn ceil(self) -> Self;
    fn trunc(self) -> Self;

    fn eq(self, other: Self) -> Self::Mask;
    /// True where either side is NaN, unlike the other comparisons.
    fn ne(self, other: Self) -> Self::Mask;
    fn lt(self, other: Self) -> Self::Mask;
    fn le(self, other: Self) -> Self::Mask;
    fn select(mask: Self::Mask, if_true: Self, if_false: Self) -> Self;
    fn any(mask: Self::Mask) -> bool;

    /// Each lane's nearest `i32`, as bits. Unspecified out of range.
    fn to_int(self) -> Self;
    /// The float nearest to the `i32` in each lane's bits.
    fn int_to_float(self) -> Self;
    fn int_add(self, other: Self) -> Self;
    fn int_sub(self, other: Self) -> Self;
    fn int_mul(self, other: Self) -> Self;
    fn int_max(self, other: Self) -> Self;
    fn int_min(self, other: Self) -> Self;
    /// Shifts the bits left by `count < 32`.
    fn int_shl(self, count: u32) -> Self;
    /// Shifts the bits right by `count < 32`, copying the sign.
    fn int_shr(self, count: u32) -> Self;
    /// Sees the lanes of `self` and `factor` as pairs of `i16`, and adds their dot products to the `i32` of `addend`, wrapping.
    fn int_dot_pairs(self, factor: Self, addend: Self) -> Self;
    /// These two see the lanes as pairs of `i16`, and wrap.
    fn pairs_add(self, other: Self) -> Self;
    fn pairs_sub(self, other: Self) -> Self;
    /// For each `i16`, the dot product of its two bytes in `self` and its two `i8` in `factor`, which must fit. On
    /// NEON those bytes must be below 128.
    fn pairs_dot_bytes(self, factor: Self) -> Self;

    fn reduce_sum(self) -> f32;

    /// The largest lane, or NaN if there is one.
    #[inline(always)]
    fn reduce_max(self) -> f32 {
        if Self::any(self.is_nan()) {
            return f32::NAN;
        }
        let mut lanes = self.to_array();
        let mut half = Self::LANES / 2;
        while half > 0 {
            for i in 0..half {
                lanes[i] = if lanes[i] > lanes[i + half] { lanes[i] } else { lanes[i + half] };
            }
            half /= 2;
        }
        lanes[0]
    }

    /// The smallest lane, or NaN if there is one.
    #[inline(always)]
    fn reduce_min(self) -> f32 {
        -(-self).reduce_max()
    }

    /// The larger of each pair, or NaN if either is.
    #[inline(always)]
    fn max(self, other: Self) -> Self {
        Self::select(other.is_nan(), other, self.at_least(other))
    }

    /// The smaller of each pair, or NaN if either is.
    #[inline(always)]
    fn min(self, other: Self) -> Self {
        Self::select(other.is_nan(), other, self.at_most(other))
    }

    #[inline(always)]
    fn gt(self, other: Self) -> Self::Mask {
        other.lt(self)
    }

    #[inline(always)]
    fn ge(self, other: Self) -> Self::Mask {
        other.le(self)
    }

    #[inline(always)]
    fn is_nan(self) -> Self::Mask {
        self.ne(self)
    }

    /// Fills the first `LANES` floats of `to`, which must have that many.
    #[inline(always)]
    fn store(self, to: &mut [f32]) {
        // SAFETY: slicing checks the length.
        unsafe { self.write(to[..Self::LANES].as_mut_ptr()) }
    }

    /// Fills up to `LANES` floats of `to`.
    #[inline(always)]
    fn store_partial(self, to: &mut [f32]) {
        // SAFETY: the count exceeds neither the slice nor the vector.
        unsafe { self.write_partial(to.as_mut_ptr(), to.len().min(Self::LANES)) }
    }

    /// The lanes, followed by zeros.
    #[inline(always)]
    fn to_array(self) -> [f32; MAX_LANES] {
        let mut lanes = [0.0; MAX_LANES];
        self.store(&mut lanes);
        lanes
    }
}

/// Hints that the cache line at `address`, which need not be valid, will be used soon.
#[inline(always)]
pub fn prefetch(address: *const f32) {
    prefetch_to::<true>(address);
}

/// Like [`prefetch`], into the second-level cache, which can wait for more lines at once.
#[inline(always)]
pub fn prefetch_far(address: *const f32) {
    prefetch_to::<false>(address);
}

#[inline(always)]
fn prefetch_to<const FIRST_LEVEL: bool>(address: *const f32) {
    // SAFETY: a prefetch never faults, and changes nothing that a program can see.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        if FIRST_LEVEL {
            _mm_prefetch::<_MM_HINT_T0>(address.cast())
        } else {
            _mm_prefetch::<_MM_HINT_T1>(address.cast())
        }
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        if FIRST_LEVEL {
            std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        } else {
            std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        }
    }
    let _ = address;
}

/// Defines methods of a vector type whose bodies are intrinsics that touch no memory.
macro_rules! intrinsics {
    ($(fn $name:ident($($parameters:tt)*) -> $result:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name($($parameters)*) -> $result {
            // SAFETY: a vector, or the token that makes it, exists only where its instruction set does.
            unsafe { $body }
        }
    )*};
}

/// Implements binary operators of a one-field vector type, each by one intrinsic.
macro_rules! operators {
    ($vector:ident: $($operator:ident $method:ident $intrinsic:ident),*) => {$(
        impl std::ops::$operator for $vector {
            type Output = Self;
            $crate::simd::intrinsics! { fn $method(self, other: Self) -> Self { Self($intrinsic(self.0, other.0)) } }
        }
    )*};
}

use {intrinsics, operators};
