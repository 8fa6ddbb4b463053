//! NEON on AArch64: four lanes.

use std::arch::aarch64::*;

use super::dots::Quads;
use super::{Simd, Vector, intrinsics, operators};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Neon(());

#[derive(Clone, Copy)]
pub struct F32x4(float32x4_t);

#[derive(Clone, Copy)]
pub struct Mask4(uint32x4_t);

impl Neon {
    pub fn detect() -> Option<Self> {
        cfg!(target_feature = "neon").then_some(Self(()))
    }
}

impl F32x4 {
    intrinsics! {
        fn ints(self) -> int32x4_t { vreinterpretq_s32_f32(self.0) }
        fn pairs(self) -> int16x8_t { vreinterpretq_s16_f32(self.0) }
        fn from_pairs(pairs: int16x8_t) -> Self { Self(vreinterpretq_f32_s16(pairs)) }
        fn from_ints(ints: int32x4_t) -> Self { Self(vreinterpretq_f32_s32(ints)) }
    }
}

impl Simd for Neon {
    type F32 = F32x4;
    const LANES: usize = 4;
    const REGISTERS: usize = 32;

    #[inline(never)]
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        body()
    }

    #[inline(always)]
    unsafe fn read(self, from: *const f32) -> F32x4 {
        // SAFETY: the caller vouches for the memory.
        F32x4(unsafe { vld1q_f32(from) })
    }

    #[inline(always)]
    unsafe fn read_u16(self, from: *const u16) -> F32x4 {
        // SAFETY: the caller vouches for the memory.
        F32x4(unsafe { vreinterpretq_f32_u32(vmovl_u16(vld1_u16(from))) })
    }

    #[inline(always)]
    unsafe fn read_u8(self, from: *const u8) -> F32x4 {
        // SAFETY: the caller vouches for the memory.
        F32x4(unsafe {
            let bytes = vcreate_u8(from.cast::<u32>().read_unaligned().into());
            vreinterpretq_f32_u32(vmovl_u16(vget_low_u16(vmovl_u8(bytes))))
        })
    }

    #[inline(always)]
    unsafe fn read_i8_pairs(self, from: *const i8) -> F32x4 {
        // SAFETY: the caller vouches for the memory.
        F32x4(unsafe { vreinterpretq_f32_s16(vmovl_s8(vld1_s8(from))) })
    }

    #[inline(always)]
    unsafe fn read_f16(self, from: *const u16) -> F32x4 {
        // SAFETY: the caller vouches for the memory.
        unsafe {
            // Its intrinsic is newer than the oldest Rust that we support.
            let (halves, wide): (_, float32x4_t);
            halves = vld1_u16(from);
            std::arch::asm!("fcvtl {:v}.4s, {:v}.4h", lateout(vreg) wide, in(vreg) halves, options(pure, nomem, nostack));
            F32x4(wide)
        }
    }

    intrinsics! {
        fn splat(self, value: f32) -> F32x4 { F32x4(vdupq_n_f32(value)) }
        fn transpose(self, rows: &mut [F32x4]) -> () {
            let (even, odd) = (vzipq_f32(rows[0].0, rows[2].0), vzipq_f32(rows[1].0, rows[3].0));
            let (top, bottom) = (vzipq_f32(even.0, odd.0), vzipq_f32(even.1, odd.1));
            rows[..4].copy_from_slice(&[F32x4(top.0), F32x4(top.1), F32x4(bottom.0), F32x4(bottom.1)]);
        }
    }
}

operators!(F32x4: Add add vaddq_f32, Sub sub vsubq_f32, Mul mul vmulq_f32, Div div vdivq_f32);
operators!(Mask4: BitAnd bitand vandq_u32, BitOr bitor vorrq_u32);

impl std::ops::BitAnd for F32x4 {
    type Output = Self;
    intrinsics! { fn bitand(self, other: Self) -> Self { Self::from_ints(vandq_s32(self.ints(), other.ints())) } }
}

impl std::ops::BitOr for F32x4 {
    type Output = Self;
    intrinsics! { fn bitor(self, other: Self) -> Self { Self::from_ints(vorrq_s32(self.ints(), other.ints())) } }
}

impl std::ops::BitXor for F32x4 {
    type Output = Self;
    intrinsics! { fn bitxor(self, other: Self) -> Self { Self::from_ints(veorq_s32(self.ints(), other.ints())) } }
}

impl std::ops::Neg for F32x4 {
    type Output = Self;
    intrinsics! { fn neg(self) -> Self { Self(vnegq_f32(self.0)) } }
}

impl Vector for F32x4 {
    type Mask = Mask4;
    const LANES: usize = 4;

    #[inline(always)]
    unsafe fn write_f16(self, to: *mut u16) {
        // SAFETY: the caller vouches for the memory.
        unsafe {
            let halves: uint16x4_t;
            std::arch::asm!("fcvtn {:v}.4h, {:v}.4s", lateout(vreg) halves, in(vreg) self.0, options(pure, nomem, nostack));
            vst1_u16(to, halves);
        }
    }

    #[inline(always)]
    unsafe fn write_bytes(self, to: *mut u8) {
        // SAFETY: the caller vouches for the memory.
        unsafe {
            let halves = vmovn_s32(self.ints());
            let bytes = vreinterpret_u32_s8(vmovn_s16(vcombine_s16(halves, halves)));
            to.cast::<u32>().write_unaligned(vget_lane_u32::<0>(bytes));
        }
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut f32) {
        // SAFETY: the caller vouches for the memory.
        unsafe { vst1q_f32(to, self.0) }
    }

    intrinsics! {
        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(vfmaq_f32(addend.0, self.0, factor.0)) }
        fn neg_mul_add(self, factor: Self, addend: Self) -> Self { Self(vfmsq_f32(addend.0, self.0, factor.0)) }
        fn sqrt(self) -> Self { Self(vsqrtq_f32(self.0)) }
        fn abs(self) -> Self { Self(vabsq_f32(self.0)) }
        fn at_least(self, bound: Self) -> Self { Self(vmaxq_f32(self.0, bound.0)) }
        fn at_most(self, bound: Self) -> Self { Self(vminq_f32(self.0, bound.0)) }
        fn round_ties_even(self) -> Self { Self(vrndnq_f32(self.0)) }
        fn floor(self) -> Self { Self(vrndmq_f32(self.0)) }
        fn ceil(self) -> Self { Self(vrndpq_f32(self.0)) }
        fn trunc(self) -> Self { Self(vrndq_f32(self.0)) }
        fn eq(self, other: Self) -> Mask4 { Mask4(vceqq_f32(self.0, other.0)) }
        fn ne(self, other: Self) -> Mask4 { Mask4(vmvnq_u32(vceqq_f32(self.0, other.0))) }
        fn lt(self, other: Self) -> Mask4 { Mask4(vcltq_f32(self.0, other.0)) }
        fn le(self, other: Self) -> Mask4 { Mask4(vcleq_f32(self.0, other.0)) }
        fn select(mask: Mask4, if_true: Self, if_false: Self) -> Self { Self(vbslq_f32(mask.0, if_true.0, if_false.0)) }
        fn any(mask: Mask4) -> bool { vmaxvq_u32(mask.0) != 0 }
        fn to_int(self) -> Self { Self::from_ints(vcvtnq_s32_f32(self.0)) }
        fn int_to_float(self) -> Self { Self(vcvtq_f32_s32(self.ints())) }
        fn int_add(self, other: Self) -> Self { Self::from_ints(vaddq_s32(self.ints(), other.ints())) }
        fn int_sub(self, other: Self) -> Self { Self::from_ints(vsubq_s32(self.ints(), other.ints())) }
        fn int_mul(self, other: Self) -> Self { Self::from_ints(vmulq_s32(self.ints(), other.ints())) }
        fn int_max(self, other: Self) -> Self { Self::from_ints(vmaxq_s32(self.ints(), other.ints())) }
        fn int_min(self, other: Self) -> Self { Self::from_ints(vminq_s32(self.ints(), other.ints())) }
        fn pairs_add(self, other: Self) -> Self { Self::from_pairs(vaddq_s16(self.pairs(), other.pairs())) }
        fn pairs_sub(self, other: Self) -> Self { Self::from_pairs(vsubq_s16(self.pairs(), other.pairs())) }
        fn pairs_dot_bytes(self, factor: Self) -> Self {
            let (a, b) = (vreinterpretq_s8_f32(self.0), vreinterpretq_s8_f32(factor.0));
            Self::from_pairs(vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b)))
        }
        fn int_shl(self, count: u32) -> Self { Self::from_ints(vshlq_s32(self.ints(), vdupq_n_s32(count as i32))) }
        fn int_shr(self, count: u32) -> Self { Self::from_ints(vshlq_s32(self.ints(), vdupq_n_s32(-(count as i32)))) }
        fn int_dot_pairs(self, factor: Self, addend: Self) -> Self {
            let (a, b) = (self.pairs(), factor.pairs());
            let dots = vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b));
            Self::from_ints(dots).int_add(addend)
        }
        fn reduce_sum(self) -> f32 { vaddvq_f32(self.0) }
    }
}

/// With the dot products of bytes, which take both sides signed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NeonDot(Neon);

impl NeonDot {
    pub(super) fn detect(simd: Neon) -> Option<Self> {
        std::arch::is_aarch64_feature_detected!("dotprod").then_some(Self(simd))
    }
}

/// Its intrinsic is not stable.
#[target_feature(enable = "dotprod")]
#[inline]
fn sdot(mut sums: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
    // SAFETY: it touches only these registers.
    unsafe {
        std::arch::asm!("sdot {:v}.4s, {:v}.16b, {:v}.16b", inout(vreg) sums, in(vreg) a, in(vreg) b, options(pure, nomem, nostack));
    }
    sums
}

impl Quads for NeonDot {
    type Simd = Neon;
    type Term = i8;

    #[inline(always)]
    fn base(self) -> Neon {
        self.0
    }

    #[inline(always)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "dotprod")]
        #[inline(never)]
        fn with_dotprod<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: the token is made only by `detect`.
        unsafe { with_dotprod(body) }
    }

    intrinsics! {
        fn dot_quads(self, terms: F32x4, factors: F32x4, sums: F32x4) -> F32x4 {
            F32x4::from_ints(sdot(sums.ints(), terms.ints(), factors.ints()))
        }
    }
}
