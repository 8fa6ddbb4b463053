//! The domains in which products, convolutions and pools are evaluated, whatever their data type.

use irpass_kernels::Context;
use irpass_kernels::gemm::{GemmShape, gemm_f64, gemm_i32, gemm_i64};

use crate::ops::compute::{Wide, run_buffer, runs};
use crate::ops::walk::{Row, Strided, rows};
use crate::support::{Result, try_with_capacity};
use crate::tensor::{Shape, TensorMut, TensorView};

/// `f64` for floats. Sums of integers wrap, and so are right in every narrower type.
pub trait Summand: Copy + Default + PartialOrd {
    type Wide: Wide;

    /// The plain kernel of matrix products. Its own tests check it against loops.
    const PRODUCT: fn(&Context, &GemmShape, &[Self], &[Self], &mut [Self]);

    fn from_wide(wide: Self::Wide) -> Self;
    fn to_wide(self) -> Self::Wide;

    fn plus(self, other: Self) -> Self {
        Self::from_wide(self.to_wide().plus(other.to_wide()))
    }
}

macro_rules! summands {
    ($($type:ty: $wide:ty, $product:ident;)*) => {$(
        impl Summand for $type {
            type Wide = $wide;

            const PRODUCT: fn(&Context, &GemmShape, &[Self], &[Self], &mut [Self]) = $product;

            fn from_wide(wide: $wide) -> Self {
                wide as Self
            }

            fn to_wide(self) -> $wide {
                self.into()
            }
        }
    )*};
}

summands! {
    f64: f64, gemm_f64;
    i64: i128, gemm_i64;
    i32: i128, gemm_i32;
}

/// `summed_as!(dtype, function(args))` calls `function::<T>` with the narrowest domain for products of `dtype`.
macro_rules! summed_as {
    ($dtype:expr, $function:ident($($arg:expr),*)) => {
        match $dtype {
            dtype if dtype.is_float() => $function::<f64>($($arg),*),
            dtype if dtype.size() == 8 => $function::<i64>($($arg),*),
            _ => $function::<i32>($($arg),*),
        }
    };
}

pub(crate) use summed_as;

/// Calls `visit` with each short run of a tensor of `shape` whose axes are walked in `order`.
fn runs_in_order(shape: &[usize], order: &[usize], visit: &mut dyn FnMut(Row, usize)) {
    let walked: Shape = order.iter().map(|&axis| shape[axis]).collect();
    rows(&walked, [&Strided::dense(shape).permuted(order)], &mut |[row], len| {
        runs(len, |offset, len| visit(row.skip(offset), len));
    });
}

/// The elements of `tensor`, with its axes in `order`.
pub fn load<T: Summand>(tensor: TensorView, order: &[usize]) -> Result<Vec<T>> {
    let (mut values, mut buffer) = (try_with_capacity(tensor.len())?, run_buffer());
    runs_in_order(tensor.shape, order, &mut |row, len| {
        T::Wide::load(&tensor, row, &mut buffer[..len]);
        values.extend(buffer[..len].iter().map(|&wide| T::from_wide(wide)));
    });
    Ok(values)
}

/// The reverse of [`load`].
pub fn store<T: Summand>(mut values: &[T], order: &[usize], tensor: &mut TensorMut) {
    let mut buffer = run_buffer();
    runs_in_order(tensor.shape, order, &mut |row, len| {
        buffer.iter_mut().zip(&values[..len]).for_each(|(wide, value)| *wide = value.to_wide());
        T::Wide::store(tensor, row, &buffer[..len]);
        values = &values[len..];
    });
}
