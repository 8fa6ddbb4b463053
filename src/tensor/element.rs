use bytemuck::Pod;
use half::{bf16, f16};
use irpass_kernels::narrow_to_odd;

use super::DType;

/// The Rust type that stores the elements of one [`DType`]. A `bool` is stored as `u8`.
///
/// Integers wrap when they narrow. Floats become integers by truncation, saturating, with NaN as 0.
pub trait Element: Pod + PartialOrd + Send + Sync {
    const DTYPE: DType;

    fn to_f64(self) -> f64;
    /// A `u64` keeps its bits.
    fn to_i64(self) -> i64;
    fn from_f64(value: f64) -> Self;
    fn from_i64(value: i64) -> Self;
}

macro_rules! primitive_elements {
    ($($rust:ty => $dtype:ident),*) => {$(
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;

            fn to_f64(self) -> f64 {
                self as f64
            }

            fn to_i64(self) -> i64 {
                self as i64
            }

            fn from_f64(value: f64) -> Self {
                value as Self
            }

            fn from_i64(value: i64) -> Self {
                value as Self
            }
        }
    )*};
}

macro_rules! half_elements {
    ($($rust:ty => $dtype:ident),*) => {$(
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;

            fn to_f64(self) -> f64 {
                f64::from(self)
            }

            fn to_i64(self) -> i64 {
                f64::from(self) as i64
            }

            fn from_f64(value: f64) -> Self {
                <$rust>::from_f32(narrow_to_odd(value))
            }

            fn from_i64(value: i64) -> Self {
                <Self as Element>::from_f64(value as f64)
            }
        }
    )*};
}

primitive_elements!(i8 => I8, i16 => I16, i32 => I32, i64 => I64, u8 => U8, u16 => U16, u32 => U32, u64 => U64);
primitive_elements!(f32 => F32, f64 => F64);
half_elements!(f16 => F16, bf16 => BF16);

/// `with_element!(dtype, T => body)` evaluates `body` with `T` as the [`Element`] of `dtype`.
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::tensor::with_element!(@each $dtype, $T, $body; Bool | U8 => u8, I8 => i8, I16 => i16, I32 => i32,
            I64 => i64, U16 => u16, U32 => u32, U64 => u64, F16 => half::f16, BF16 => half::bf16, F32 => f32, F64 => f64)
    };
    (@each $dtype:expr, $T:ident, $body:expr; $($($name:ident)|+ => $rust:ty),*) => {
        match $dtype {
            $($($crate::tensor::DType::$name)|+ => {
                type $T = $rust;
                $body
            })*
        }
    };
}

pub(crate) use with_element;
