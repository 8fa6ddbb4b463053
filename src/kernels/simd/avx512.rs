//! AVX-512 (F, BW, DQ and VL): sixteen lanes.

use std::arch::x86_64::*;

use super::dots::Quads;
use super::{Simd, Vector, intrinsics, operators};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Avx512(());

#[derive(Clone, Copy)]
pub struct F32x16(__m512);

impl Avx512 {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl");
        present.then_some(Self(()))
    }
}

#[inline(always)]
fn first_lanes(count: usize) -> __mmask16 {
    ((1u32 << count) - 1) as __mmask16
}

impl F32x16 {
    intrinsics! {
        fn ints(self) -> __m512i { _mm512_castps_si512(self.0) }
        fn from_ints(ints: __m512i) -> Self { Self(_mm512_castsi512_ps(ints)) }
        // Interleaves the lanes of two vectors.
        fn zip(self, other: Self) -> [Self; 2] {
            let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
            [Self(_mm512_permutex2var_ps(self.0, low, other.0)), Self(_mm512_permutex2var_ps(self.0, high, other.0))]
        }
    }
}

impl Simd for Avx512 {
    type F32 = F32x16;
    const LANES: usize = 16;
    const REGISTERS: usize = 32;

    #[inline(always)]
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
        #[inline(never)]
        fn with_avx512<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: the token is made only by `detect`.
        unsafe { with_avx512(body) }
    }

    #[inline(always)]
    unsafe fn read(self, from: *const f32) -> F32x16 {
        // SAFETY: the caller vouches for the memory.
        F32x16(unsafe { _mm512_loadu_ps(from) })
    }

    #[inline(always)]
    unsafe fn read_partial(self, from: *const f32, count: usize) -> F32x16 {
        // SAFETY: the caller vouches for the lanes that the mask lets through.
        F32x16(unsafe { _mm512_maskz_loadu_ps(first_lanes(count), from) })
    }

    #[inline(always)]
    unsafe fn read_u16(self, from: *const u16) -> F32x16 {
        // SAFETY: the caller vouches for the memory.
        F32x16::from_ints(unsafe { _mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast())) })
    }

    #[inline(always)]
    unsafe fn read_u8(self, from: *const u8) -> F32x16 {
        // SAFETY: the caller vouches for the memory.
        F32x16::from_ints(unsafe { _mm512_cvtepu8_epi32(_mm_loadu_si128(from.cast())) })
    }

    #[inline(always)]
    unsafe fn read_i8_pairs(self, from: *const i8) -> F32x16 {
        // SAFETY: the caller vouches for the memory.
        F32x16::from_ints(unsafe { _mm512_cvtepi8_epi16(_mm256_loadu_si256(from.cast())) })
    }

    #[inline(always)]
    unsafe fn read_f16(self, from: *const u16) -> F32x16 {
        // SAFETY: the caller vouches for the memory.
        F32x16(unsafe { _mm512_cvtph_ps(_mm256_loadu_si256(from.cast())) })
    }

    intrinsics! {
        fn splat(self, value: f32) -> F32x16 { F32x16(_mm512_set1_ps(value)) }
        fn look_up(self, table: &[f32; 16], indices: F32x16) -> Option<F32x16> {
            Some(F32x16(_mm512_permutexvar_ps(indices.ints(), self.load(table).0)))
        }
    }

    // Each round rotates the eight bits of (row, lane) by one.
    #[inline(always)]
    fn transpose(self, rows: &mut [F32x16]) {
        let rows = &mut rows[..16];
        for _ in 0..4 {
            let mut next = [self.zero(); 16];
            for i in 0..8 {
                [next[2 * i], next[2 * i + 1]] = rows[i].zip(rows[i + 8]);
            }
            rows.copy_from_slice(&next);
        }
    }
}

operators!(F32x16: Add add _mm512_add_ps, Sub sub _mm512_sub_ps, Mul mul _mm512_mul_ps, Div div _mm512_div_ps);
operators!(F32x16: BitAnd bitand _mm512_and_ps, BitOr bitor _mm512_or_ps, BitXor bitxor _mm512_xor_ps);

impl std::ops::Neg for F32x16 {
    type Output = Self;
    intrinsics! { fn neg(self) -> Self { self ^ Self(_mm512_set1_ps(-0.0)) } }
}

impl Vector for F32x16 {
    type Mask = __mmask16;
    const LANES: usize = 16;

    #[inline(always)]
    unsafe fn write_f16(self, to: *mut u16) {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm256_storeu_si256(to.cast(), _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0)) }
    }

    #[inline(always)]
    unsafe fn write_bytes(self, to: *mut u8) {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm_storeu_si128(to.cast(), _mm512_cvtepi32_epi8(self.ints())) }
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut f32) {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm512_storeu_ps(to, self.0) }
    }

    #[inline(always)]
    unsafe fn write_partial(self, to: *mut f32, count: usize) {
        // SAFETY: the caller vouches for the lanes that the mask lets through.
        unsafe { _mm512_mask_storeu_ps(to, first_lanes(count), self.0) }
    }

    #[inline(always)]
    fn any(mask: __mmask16) -> bool {
        mask != 0
    }

    intrinsics! {
        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(_mm512_fmadd_ps(self.0, factor.0, addend.0)) }
        fn neg_mul_add(self, factor: Self, addend: Self) -> Self { Self(_mm512_fnmadd_ps(self.0, factor.0, addend.0)) }
        fn sqrt(self) -> Self { Self(_mm512_sqrt_ps(self.0)) }
        fn abs(self) -> Self { Self(_mm512_abs_ps(self.0)) }
        // These instructions return their second operand when either is NaN.
        fn at_least(self, bound: Self) -> Self { Self(_mm512_max_ps(bound.0, self.0)) }
        fn at_most(self, bound: Self) -> Self { Self(_mm512_min_ps(bound.0, self.0)) }
        fn round_ties_even(self) -> Self {
            Self(_mm512_roundscale_ps::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(self.0))
        }
        fn floor(self) -> Self { Self(_mm512_roundscale_ps::<{ _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC }>(self.0)) }
        fn ceil(self) -> Self { Self(_mm512_roundscale_ps::<{ _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC }>(self.0)) }
        fn trunc(self) -> Self { Self(_mm512_roundscale_ps::<{ _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC }>(self.0)) }
        fn eq(self, other: Self) -> __mmask16 { _mm512_cmp_ps_mask::<_CMP_EQ_OQ>(self.0, other.0) }
        fn ne(self, other: Self) -> __mmask16 { _mm512_cmp_ps_mask::<_CMP_NEQ_UQ>(self.0, other.0) }
        fn lt(self, other: Self) -> __mmask16 { _mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0) }
        fn le(self, other: Self) -> __mmask16 { _mm512_cmp_ps_mask::<_CMP_LE_OQ>(self.0, other.0) }
        fn select(mask: __mmask16, if_true: Self, if_false: Self) -> Self {
            Self(_mm512_mask_blend_ps(mask, if_false.0, if_true.0))
        }
        fn to_int(self) -> Self { Self::from_ints(_mm512_cvtps_epi32(self.0)) }
        fn int_to_float(self) -> Self { Self(_mm512_cvtepi32_ps(self.ints())) }
        fn int_add(self, other: Self) -> Self { Self::from_ints(_mm512_add_epi32(self.ints(), other.ints())) }
        fn int_sub(self, other: Self) -> Self { Self::from_ints(_mm512_sub_epi32(self.ints(), other.ints())) }
        fn int_mul(self, other: Self) -> Self { Self::from_ints(_mm512_mullo_epi32(self.ints(), other.ints())) }
        fn int_max(self, other: Self) -> Self { Self::from_ints(_mm512_max_epi32(self.ints(), other.ints())) }
        fn int_min(self, other: Self) -> Self { Self::from_ints(_mm512_min_epi32(self.ints(), other.ints())) }
        fn pairs_add(self, other: Self) -> Self { Self::from_ints(_mm512_add_epi16(self.ints(), other.ints())) }
        fn pairs_sub(self, other: Self) -> Self { Self::from_ints(_mm512_sub_epi16(self.ints(), other.ints())) }
        fn pairs_dot_bytes(self, factor: Self) -> Self {
            Self::from_ints(_mm512_maddubs_epi16(self.ints(), factor.ints()))
        }
        fn int_shl(self, count: u32) -> Self {
            Self::from_ints(_mm512_sll_epi32(self.ints(), _mm_cvtsi32_si128(count as i32)))
        }
        fn int_shr(self, count: u32) -> Self {
            Self::from_ints(_mm512_sra_epi32(self.ints(), _mm_cvtsi32_si128(count as i32)))
        }
        fn int_dot_pairs(self, factor: Self, addend: Self) -> Self {
            Self::from_ints(_mm512_madd_epi16(self.ints(), factor.ints())).int_add(addend)
        }
        fn reduce_sum(self) -> f32 { _mm512_reduce_add_ps(self.0) }
    }
}

/// With VNNI's dot products of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Avx512Vnni(Avx512);

impl Avx512Vnni {
    pub(super) fn detect(simd: Avx512) -> Option<Self> {
        is_x86_feature_detected!("avx512vnni").then_some(Self(simd))
    }
}

impl Quads for Avx512Vnni {
    type Simd = Avx512;
    type Term = u8;

    #[inline(always)]
    fn base(self) -> Avx512 {
        self.0
    }

    #[inline(always)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
        #[inline(never)]
        fn with_vnni<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: the token is made only by `detect`.
        unsafe { with_vnni(body) }
    }

    intrinsics! {
        fn dot_quads(self, terms: F32x16, factors: F32x16, sums: F32x16) -> F32x16 {
            F32x16::from_ints(_mm512_dpbusd_epi32(sums.ints(), terms.ints(), factors.ints()))
        }
    }
}
