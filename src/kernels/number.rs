//! The arithmetic of the kernels that are plain loops over several types. Integers wrap around.

use bytemuck::Pod;
use half::{bf16, f16};

pub(crate) trait Number: Pod + PartialOrd + Send + Sync {
    const ZERO: Self;

    fn from_f64(value: f64) -> Self;

    fn plus(self, other: Self) -> Self;

    fn times(self, other: Self) -> Self;

    /// Halfway to `other`. Integers round towards zero, here and in [`Self::over`].
    fn mean(self, other: Self) -> Self;

    fn over(self, count: f64) -> Self;

    /// `self * factor + addend`, which may be rounded just once.
    #[inline(always)]
    fn fused(self, factor: Self, addend: Self) -> Self {
        self.times(factor).plus(addend)
    }

    #[inline(always)]
    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Number for $type {
            const ZERO: Self = 0;

            fn from_f64(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                self.wrapping_mul(other)
            }

            fn mean(self, other: Self) -> Self {
                self.midpoint(other)
            }

            fn over(self, count: f64) -> Self {
                self / (count as Self).max(1)
            }
        }
    )*};
}

macro_rules! floats {
    ($($type:ty: $narrow:expr $(, $fused:ident)?;)*) => {$(
        impl Number for $type {
            const ZERO: Self = Self::from_bits(0);

            fn from_f64(value: f64) -> Self {
                $narrow(value)
            }

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self + other
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                self * other
            }

            fn mean(self, other: Self) -> Self {
                $narrow((f64::from(self) + f64::from(other)) / 2.0)
            }

            fn over(self, count: f64) -> Self {
                $narrow(f64::from(self) / count)
            }

            $(
                #[inline(always)]
                fn fused(self, factor: Self, addend: Self) -> Self {
                    self.$fused(factor, addend)
                }
            )?
        }
    )*};
}

integers!(i32, i64, u64);
floats! {
    f16: |x| f16::from_f32(x as f32);
    bf16: |x| bf16::from_f32(x as f32);
    f32: |x| x as f32, mul_add;
    f64: std::convert::identity, mul_add;
}
