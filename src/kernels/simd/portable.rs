//! Vectors in plain Rust, which the compiler maps to whatever its baseline offers.

use std::array::from_fn;

use bytemuck::cast;

use super::{Simd, Vector};

/// With `wide-portable` it has the lanes and registers of AVX-512, so that tests reach those paths on any processor.
const WIDE: bool = cfg!(feature = "wide-portable");
const LANES: usize = if WIDE { 16 } else { 4 };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Portable;

#[derive(Clone, Copy)]
#[repr(align(16))]
pub struct Lanes([f32; LANES]);

impl Lanes {
    #[inline(always)]
    fn map(self, f: impl Fn(f32) -> f32) -> Self {
        self.zip(self, |a, _| f(a))
    }

    // Sixteen lanes of every operation, inlined, take minutes to compile.
    #[cfg_attr(not(feature = "wide-portable"), inline(always))]
    #[cfg_attr(feature = "wide-portable", inline(never))]
    fn zip(self, other: Self, f: impl Fn(f32, f32) -> f32) -> Self {
        let mut lanes = self.0;
        for (lane, other) in lanes.iter_mut().zip(other.0) {
            *lane = f(*lane, other);
        }
        Self(lanes)
    }

    #[inline(always)]
    fn zip_ints(self, other: Self, f: impl Fn(i32, i32) -> i32) -> Self {
        self.zip(other, |a, b| from_int(f(a.to_bits() as i32, b.to_bits() as i32)))
    }

    #[inline(always)]
    fn zip_pairs(self, other: Self, f: impl Fn(i16, i16) -> i16) -> Self {
        self.zip(other, |a, b| {
            let [a, b]: [[i16; 2]; 2] = cast([a, b]);
            cast([f(a[0], b[0]), f(a[1], b[1])])
        })
    }

    #[inline(always)]
    fn compare(self, other: Self, f: impl Fn(f32, f32) -> bool) -> Self {
        self.zip(other, |a, b| from_int(-i32::from(f(a, b))))
    }
}

#[inline(always)]
fn from_int(bits: i32) -> f32 {
    f32::from_bits(bits as u32)
}

impl Simd for Portable {
    type F32 = Lanes;
    const LANES: usize = LANES;
    const REGISTERS: usize = if WIDE { 32 } else { 16 };

    #[inline(never)]
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        body()
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Lanes {
        Lanes([value; LANES])
    }

    #[inline(always)]
    unsafe fn read(self, from: *const f32) -> Lanes {
        // SAFETY: the caller vouches for the memory.
        Lanes(unsafe { from.cast::<[f32; LANES]>().read() })
    }

    #[inline(always)]
    unsafe fn read_u16(self, from: *const u16) -> Lanes {
        // SAFETY: the caller vouches for the memory.
        Lanes(unsafe { from.cast::<[u16; LANES]>().read() }.map(|bits| f32::from_bits(bits.into())))
    }

    #[inline(always)]
    unsafe fn read_u8(self, from: *const u8) -> Lanes {
        // SAFETY: the caller vouches for the memory.
        Lanes(unsafe { from.cast::<[u8; LANES]>().read() }.map(|byte| from_int(byte.into())))
    }

    #[inline(always)]
    unsafe fn read_i8_pairs(self, from: *const i8) -> Lanes {
        // SAFETY: the caller vouches for the memory.
        Lanes(unsafe { from.cast::<[[i8; 2]; LANES]>().read() }.map(|pair| cast(pair.map(i16::from))))
    }

    #[inline(always)]
    unsafe fn read_f16(self, from: *const u16) -> Lanes {
        // SAFETY: the caller vouches for the memory.
        Lanes(unsafe { from.cast::<[half::f16; LANES]>().read() }.map(half::f16::to_f32))
    }

    // Only so that the tests reach, on any processor, the code that AVX-512 runs.
    #[cfg(test)]
    fn look_up(self, table: &[f32; 16], indices: Lanes) -> Option<Lanes> {
        Some(indices.map(|index| table[index.to_bits() as usize % 16]))
    }

    #[inline(always)]
    fn transpose(self, rows: &mut [Lanes]) {
        let columns: [Lanes; LANES] = from_fn(|column| Lanes(from_fn(|row| rows[row].0[column])));
        rows[..LANES].copy_from_slice(&columns);
    }
}

macro_rules! lanewise_operators {
    ($zip:ident: $($operator:ident $method:ident),*) => {$(
        impl std::ops::$operator for Lanes {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                self.$zip(other, std::ops::$operator::$method)
            }
        }
    )*};
}

macro_rules! inlined {
    ($($method:item)*) => {$(#[inline(always)] $method)*};
}

lanewise_operators!(zip: Add add, Sub sub, Mul mul, Div div);
lanewise_operators!(zip_ints: BitAnd bitand, BitOr bitor, BitXor bitxor);

impl std::ops::Neg for Lanes {
    type Output = Self;
    inlined! { fn neg(self) -> Self { self.map(|x| -x) } }
}

impl Vector for Lanes {
    type Mask = Self;
    const LANES: usize = LANES;

    #[inline(always)]
    unsafe fn write_f16(self, to: *mut u16) {
        // SAFETY: the caller vouches for the memory.
        unsafe { to.cast::<[half::f16; LANES]>().write(self.0.map(half::f16::from_f32)) }
    }

    #[inline(always)]
    unsafe fn write_bytes(self, to: *mut u8) {
        // SAFETY: the caller vouches for the memory.
        unsafe { to.cast::<[u8; LANES]>().write(self.0.map(|lane| lane.to_bits() as u8)) }
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut f32) {
        // SAFETY: the caller vouches for the memory.
        unsafe { to.cast::<[f32; LANES]>().write(self.0) }
    }

    inlined! {
        fn mul_add(self, factor: Self, addend: Self) -> Self { self * factor + addend }
        fn neg_mul_add(self, factor: Self, addend: Self) -> Self { addend - self * factor }
        fn sqrt(self) -> Self { self.map(f32::sqrt) }
        fn abs(self) -> Self { self.map(f32::abs) }
        fn at_least(self, bound: Self) -> Self { self.zip(bound, |x, bound| if bound > x { bound } else { x }) }
        fn at_most(self, bound: Self) -> Self { self.zip(bound, |x, bound| if bound < x { bound } else { x }) }
        fn round_ties_even(self) -> Self { self.map(f32::round_ties_even) }
        fn floor(self) -> Self { self.map(f32::floor) }
        fn ceil(self) -> Self { self.map(f32::ceil) }
        fn trunc(self) -> Self { self.map(f32::trunc) }
        fn eq(self, other: Self) -> Self { self.compare(other, |a, b| a == b) }
        fn ne(self, other: Self) -> Self { self.compare(other, |a, b| a != b) }
        fn lt(self, other: Self) -> Self { self.compare(other, |a, b| a < b) }
        fn le(self, other: Self) -> Self { self.compare(other, |a, b| a <= b) }
        fn select(mask: Self, if_true: Self, if_false: Self) -> Self { if_false ^ (mask & (if_true ^ if_false)) }
        fn any(mask: Self) -> bool { mask.0.iter().any(|lane| lane.to_bits() != 0) }
        fn to_int(self) -> Self { self.map(|x| from_int(x.round_ties_even() as i32)) }
        fn int_to_float(self) -> Self { self.map(|x| x.to_bits() as i32 as f32) }
        fn int_add(self, other: Self) -> Self { self.zip_ints(other, i32::wrapping_add) }
        fn int_sub(self, other: Self) -> Self { self.zip_ints(other, i32::wrapping_sub) }
        fn int_mul(self, other: Self) -> Self { self.zip_ints(other, i32::wrapping_mul) }
        fn int_max(self, other: Self) -> Self { self.zip_ints(other, i32::max) }
        fn int_min(self, other: Self) -> Self { self.zip_ints(other, i32::min) }
        fn pairs_add(self, other: Self) -> Self { self.zip_pairs(other, i16::wrapping_add) }
        fn pairs_sub(self, other: Self) -> Self { self.zip_pairs(other, i16::wrapping_sub) }
        fn pairs_dot_bytes(self, factor: Self) -> Self {
            self.zip_pairs(factor, |a, b| (a & 0xff) * i16::from(b as i8) + (a >> 8 & 0xff) * (b >> 8))
        }
        fn int_shl(self, count: u32) -> Self { self.zip_ints(self, |x, _| x << count) }
        fn int_shr(self, count: u32) -> Self { self.zip_ints(self, |x, _| x >> count) }
        fn int_dot_pairs(self, factor: Self, addend: Self) -> Self {
            let dot = |a: i32, b: i32| (i32::from(a as i16) * i32::from(b as i16)).wrapping_add((a >> 16) * (b >> 16));
            self.zip_ints(factor, dot).int_add(addend)
        }
        fn reduce_sum(self) -> f32 { self.0.chunks(2).map(|pair| pair[0] + pair[1]).sum() }
    }
}

/// So that the tests reach, on any processor, the code that VNNI runs.
#[cfg(test)]
impl super::dots::Quads for Portable {
    type Simd = Self;
    type Term = u8;

    fn base(self) -> Self {
        self
    }

    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        self.vectorize(body)
    }

    #[inline(never)]
    fn dot_quads(self, terms: Lanes, factors: Lanes, sums: Lanes) -> Lanes {
        let dot = |a: i32, b: i32| (0..4).map(|i| (a >> (8 * i) & 0xff) * i32::from((b >> (8 * i)) as i8)).sum();
        terms.zip_ints(factors, dot).int_add(sums)
    }
}
