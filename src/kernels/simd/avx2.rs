//! AVX2 with FMA and F16C: eight lanes.

use std::arch::x86_64::*;

use super::dots::Quads;
use super::{Simd, Vector, intrinsics, operators};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Avx2(());

#[derive(Clone, Copy)]
pub struct F32x8(__m256);

impl Avx2 {
    pub fn detect() -> Option<Self> {
        (is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c"))
            .then_some(Self(()))
    }
}

impl F32x8 {
    intrinsics! {
        fn first_lanes(count: usize) -> __m256i {
            _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))
        }
        fn ints(self) -> __m256i { _mm256_castps_si256(self.0) }
        fn from_ints(ints: __m256i) -> Self { Self(_mm256_castsi256_ps(ints)) }
        // Transposes each half of four vectors.
        fn transpose_halves(rows: &[Self]) -> [__m256; 4] {
            let (low01, high01) = (_mm256_unpacklo_ps(rows[0].0, rows[1].0), _mm256_unpackhi_ps(rows[0].0, rows[1].0));
            let (low23, high23) = (_mm256_unpacklo_ps(rows[2].0, rows[3].0), _mm256_unpackhi_ps(rows[2].0, rows[3].0));
            [
                _mm256_shuffle_ps::<0x44>(low01, low23),
                _mm256_shuffle_ps::<0xee>(low01, low23),
                _mm256_shuffle_ps::<0x44>(high01, high23),
                _mm256_shuffle_ps::<0xee>(high01, high23),
            ]
        }
    }
}

impl Simd for Avx2 {
    type F32 = F32x8;
    const LANES: usize = 8;
    const REGISTERS: usize = 16;

    #[inline(always)]
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c")]
        #[inline(never)]
        fn with_avx2<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: the token is made only by `detect`.
        unsafe { with_avx2(body) }
    }

    #[inline(always)]
    unsafe fn read(self, from: *const f32) -> F32x8 {
        // SAFETY: the caller vouches for the memory.
        F32x8(unsafe { _mm256_loadu_ps(from) })
    }

    #[inline(always)]
    unsafe fn read_partial(self, from: *const f32, count: usize) -> F32x8 {
        // SAFETY: the caller vouches for the lanes that the mask lets through.
        F32x8(unsafe { _mm256_maskload_ps(from, F32x8::first_lanes(count)) })
    }

    #[inline(always)]
    unsafe fn read_u16(self, from: *const u16) -> F32x8 {
        // SAFETY: the caller vouches for the memory.
        F32x8::from_ints(unsafe { _mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast())) })
    }

    #[inline(always)]
    unsafe fn read_u8(self, from: *const u8) -> F32x8 {
        // SAFETY: the caller vouches for the memory.
        F32x8::from_ints(unsafe { _mm256_cvtepu8_epi32(_mm_loadl_epi64(from.cast())) })
    }

    #[inline(always)]
    unsafe fn read_i8_pairs(self, from: *const i8) -> F32x8 {
        // SAFETY: the caller vouches for the memory.
        F32x8::from_ints(unsafe { _mm256_cvtepi8_epi16(_mm_loadu_si128(from.cast())) })
    }

    #[inline(always)]
    unsafe fn read_f16(self, from: *const u16) -> F32x8 {
        // SAFETY: the caller vouches for the memory.
        F32x8(unsafe { _mm256_cvtph_ps(_mm_loadu_si128(from.cast())) })
    }

    intrinsics! {
        fn splat(self, value: f32) -> F32x8 { F32x8(_mm256_set1_ps(value)) }
        fn transpose(self, rows: &mut [F32x8]) -> () {
            let (top, bottom) = (F32x8::transpose_halves(&rows[..4]), F32x8::transpose_halves(&rows[4..8]));
            for i in 0..4 {
                rows[i] = F32x8(_mm256_permute2f128_ps::<0x20>(top[i], bottom[i]));
                rows[i + 4] = F32x8(_mm256_permute2f128_ps::<0x31>(top[i], bottom[i]));
            }
        }
    }
}

operators!(F32x8: Add add _mm256_add_ps, Sub sub _mm256_sub_ps, Mul mul _mm256_mul_ps, Div div _mm256_div_ps);
operators!(F32x8: BitAnd bitand _mm256_and_ps, BitOr bitor _mm256_or_ps, BitXor bitxor _mm256_xor_ps);

impl std::ops::Neg for F32x8 {
    type Output = Self;
    intrinsics! { fn neg(self) -> Self { self ^ Self(_mm256_set1_ps(-0.0)) } }
}

impl Vector for F32x8 {
    type Mask = Self;
    const LANES: usize = 8;

    #[inline(always)]
    unsafe fn write_f16(self, to: *mut u16) {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0)) }
    }

    #[inline(always)]
    unsafe fn write_bytes(self, to: *mut u8) {
        // SAFETY: the caller vouches for the memory.
        unsafe {
            let in_halves = _mm256_shuffle_epi8(self.ints(), _mm256_set1_epi32(0x0c08_0400));
            let together =
                _mm_unpacklo_epi32(_mm256_castsi256_si128(in_halves), _mm256_extracti128_si256::<1>(in_halves));
            _mm_storel_epi64(to.cast(), together);
        }
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut f32) {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm256_storeu_ps(to, self.0) }
    }

    // A masked store takes tens of cycles on AMD's cores, so this stores four, two and one lanes.
    #[inline(always)]
    unsafe fn write_partial(self, mut to: *mut f32, count: usize) {
        // SAFETY: the pieces add up to `count` floats, for which the caller vouches.
        unsafe {
            if count == 8 {
                return self.write(to);
            }
            let mut rest = _mm256_castps256_ps128(self.0);
            if count & 4 != 0 {
                _mm_storeu_ps(to, rest);
                (to, rest) = (to.add(4), _mm256_extractf128_ps::<1>(self.0));
            }
            if count & 2 != 0 {
                to.cast::<f64>().write_unaligned(_mm_cvtsd_f64(_mm_castps_pd(rest)));
                (to, rest) = (to.add(2), _mm_movehl_ps(rest, rest));
            }
            if count & 1 != 0 {
                _mm_store_ss(to, rest);
            }
        }
    }

    intrinsics! {
        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(_mm256_fmadd_ps(self.0, factor.0, addend.0)) }
        fn neg_mul_add(self, factor: Self, addend: Self) -> Self { Self(_mm256_fnmadd_ps(self.0, factor.0, addend.0)) }
        fn sqrt(self) -> Self { Self(_mm256_sqrt_ps(self.0)) }
        fn abs(self) -> Self { Self(_mm256_andnot_ps(_mm256_set1_ps(-0.0), self.0)) }
        // These instructions return their second operand when either is NaN.
        fn at_least(self, bound: Self) -> Self { Self(_mm256_max_ps(bound.0, self.0)) }
        fn at_most(self, bound: Self) -> Self { Self(_mm256_min_ps(bound.0, self.0)) }
        fn round_ties_even(self) -> Self {
            Self(_mm256_round_ps::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(self.0))
        }
        fn floor(self) -> Self { Self(_mm256_floor_ps(self.0)) }
        fn ceil(self) -> Self { Self(_mm256_ceil_ps(self.0)) }
        fn trunc(self) -> Self { Self(_mm256_round_ps::<{ _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC }>(self.0)) }
        fn eq(self, other: Self) -> Self { Self(_mm256_cmp_ps::<_CMP_EQ_OQ>(self.0, other.0)) }
        fn ne(self, other: Self) -> Self { Self(_mm256_cmp_ps::<_CMP_NEQ_UQ>(self.0, other.0)) }
        fn lt(self, other: Self) -> Self { Self(_mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0)) }
        fn le(self, other: Self) -> Self { Self(_mm256_cmp_ps::<_CMP_LE_OQ>(self.0, other.0)) }
        fn select(mask: Self, if_true: Self, if_false: Self) -> Self {
            Self(_mm256_blendv_ps(if_false.0, if_true.0, mask.0))
        }
        fn any(mask: Self) -> bool { _mm256_movemask_ps(mask.0) != 0 }
        fn to_int(self) -> Self { Self::from_ints(_mm256_cvtps_epi32(self.0)) }
        fn int_to_float(self) -> Self { Self(_mm256_cvtepi32_ps(self.ints())) }
        fn int_add(self, other: Self) -> Self { Self::from_ints(_mm256_add_epi32(self.ints(), other.ints())) }
        fn int_sub(self, other: Self) -> Self { Self::from_ints(_mm256_sub_epi32(self.ints(), other.ints())) }
        fn int_mul(self, other: Self) -> Self { Self::from_ints(_mm256_mullo_epi32(self.ints(), other.ints())) }
        fn int_max(self, other: Self) -> Self { Self::from_ints(_mm256_max_epi32(self.ints(), other.ints())) }
        fn int_min(self, other: Self) -> Self { Self::from_ints(_mm256_min_epi32(self.ints(), other.ints())) }
        fn pairs_add(self, other: Self) -> Self { Self::from_ints(_mm256_add_epi16(self.ints(), other.ints())) }
        fn pairs_sub(self, other: Self) -> Self { Self::from_ints(_mm256_sub_epi16(self.ints(), other.ints())) }
        fn pairs_dot_bytes(self, factor: Self) -> Self {
            Self::from_ints(_mm256_maddubs_epi16(self.ints(), factor.ints()))
        }
        fn int_shl(self, count: u32) -> Self {
            Self::from_ints(_mm256_sll_epi32(self.ints(), _mm_cvtsi32_si128(count as i32)))
        }
        fn int_shr(self, count: u32) -> Self {
            Self::from_ints(_mm256_sra_epi32(self.ints(), _mm_cvtsi32_si128(count as i32)))
        }
        fn int_dot_pairs(self, factor: Self, addend: Self) -> Self {
            Self::from_ints(_mm256_madd_epi16(self.ints(), factor.ints())).int_add(addend)
        }
        fn reduce_sum(self) -> f32 {
            let four = _mm_add_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }
    }
}

/// With VNNI's dot products of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AvxVnni(Avx2);

impl AvxVnni {
    pub(super) fn detect(simd: Avx2) -> Option<Self> {
        is_x86_feature_detected!("avxvnni").then_some(Self(simd))
    }
}

impl Quads for AvxVnni {
    type Simd = Avx2;
    type Term = u8;

    #[inline(always)]
    fn base(self) -> Avx2 {
        self.0
    }

    #[inline(always)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c,avxvnni")]
        #[inline(never)]
        fn with_vnni<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: the token is made only by `detect`.
        unsafe { with_vnni(body) }
    }

    intrinsics! {
        fn dot_quads(self, terms: F32x8, factors: F32x8, sums: F32x8) -> F32x8 {
            F32x8::from_ints(_mm256_dpbusd_avx_epi32(sums.ints(), terms.ints(), factors.ints()))
        }
    }
}
