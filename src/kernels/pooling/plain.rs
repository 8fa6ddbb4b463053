//! The pools that the SIMD loops leave: those of bytes and of 64-bit elements, and picking from one image by another's maxima.

use bytemuck::{cast_slice, cast_slice_mut};

use super::{Patch, PoolKind, Pooling};
use crate::element::with_type;
use crate::number::Number;
use crate::{Context, DType};

/// The channels that go through a window together.
const CHANNELS: usize = 64;
const BYTE_CHANNELS: usize = 32;

macro_rules! with_wide {
    ($element:expr, $name:ident => $body:expr) => {
        with_type!($element, $name => $body, DType::F64 => f64, DType::I64 => i64, DType::U64 => u64)
    };
}

impl Pooling {
    /// As [`Self::run`], for the maxima of bytes over windows that are not empty.
    pub fn run_bytes(&self, cx: &Context, is_signed: bool, input: &[u8], output: &mut [u8]) {
        let (rows, row_len, flip) = (self.rows(), self.axes[2].windows.len() * self.channels, u8::from(is_signed) << 7);
        cx.for_each_chunk(output, row_len, self.cycles / 4, |unit, output| {
            let image = unit / rows * self.image_lens[0];
            for ((_, patch), pixel) in self.patches(unit % rows).zip(output.chunks_exact_mut(self.channels)) {
                let (whole, rest) = pixel.as_chunks_mut::<BYTE_CHANNELS>();
                whole
                    .iter_mut()
                    .zip((image..).step_by(BYTE_CHANNELS))
                    .for_each(|(results, start)| byte_maxima(&patch, &input[start..], flip, results));
                if !rest.is_empty() {
                    byte_maxima(&patch, &input[image + self.channels - rest.len()..], flip, rest);
                }
            }
        });
    }

    /// As [`Self::run`], for elements of 64 bits. A maximum is the element of `values` where `keys` first has its
    /// greatest, or `of_empty_window`. An average does not read `keys`.
    pub fn run_wide(
        &self,
        cx: &Context,
        element: DType,
        [values, keys]: [&[u8]; 2],
        of_empty_window: f64,
        output: &mut [u8],
    ) {
        with_wide!(element, T => {
            self.pool(cx, cast_slice(values), cast_slice(keys), T::from_f64(of_empty_window), cast_slice_mut(output))
        })
    }

    /// As [`Self::gradient`], for elements of 64 bits.
    pub fn gradient_wide(&self, cx: &Context, element: DType, [gradient, input]: [&[u8]; 2], output: &mut [u8]) {
        with_wide!(element, T => self.spread::<T>(cx, cast_slice(gradient), cast_slice(input), cast_slice_mut(output)))
    }

    fn pool<T: Number>(&self, cx: &Context, values: &[T], keys: &[T], of_empty_window: T, output: &mut [T]) {
        let (rows, row_len) = (self.rows(), self.axes[2].windows.len() * self.channels);
        cx.for_each_chunk(output, row_len, self.cycles.saturating_mul(4), |unit, output| {
            let (image, mut places) = (unit / rows * self.image_lens[0], [0; CHANNELS]);
            for ((_, patch), pixel) in self.patches(unit % rows).zip(output.chunks_exact_mut(self.channels)) {
                for (start, results) in (image..).step_by(CHANNELS).zip(pixel.chunks_mut(CHANNELS)) {
                    if self.kind == PoolKind::Average {
                        results.fill(T::ZERO);
                        patch.for_each(|offset| add(results, &values[start + offset..]));
                        results.iter_mut().for_each(|sum| *sum = sum.over(patch.divisor));
                    } else if find_maxima(&patch, keys, start, &mut places[..results.len()]) {
                        results.iter_mut().zip(&places).for_each(|(result, &place)| *result = values[place]);
                    } else {
                        results.fill(of_empty_window);
                    }
                }
            }
        });
    }

    fn spread<T: Number>(&self, cx: &Context, gradient: &[T], input: &[T], output: &mut [T]) {
        let [input_len, output_len] = self.image_lens;
        cx.for_each_chunk(output, input_len, self.cycles.saturating_mul(4), |image, output| {
            output.fill(T::ZERO);
            let (mut places, mut shares) = ([0; CHANNELS], [T::ZERO; CHANNELS]);
            for (pixel, patch) in (0..self.rows()).flat_map(|row| self.patches(row)) {
                let pixel = &gradient[image * output_len + pixel..][..self.channels];
                for (start, gradients) in (0..).step_by(CHANNELS).zip(pixel.chunks(CHANNELS)) {
                    let len = gradients.len();
                    if self.kind == PoolKind::Average {
                        shares.iter_mut().zip(gradients).for_each(|(share, x)| *share = x.over(patch.divisor));
                        patch.for_each(|offset| add(&mut output[start + offset..][..len], &shares));
                    } else if find_maxima(&patch, &input[image * input_len..], start, &mut places[..len]) {
                        places.iter().zip(gradients).for_each(|(&place, &x)| output[place] = output[place].plus(x));
                    }
                }
            }
        });
    }
}

/// `flip` makes the bytes unsigned.
#[inline(always)]
fn byte_maxima(patch: &Patch, input: &[u8], flip: u8, results: &mut [u8]) {
    let mut tops = [0; BYTE_CHANNELS];
    patch.for_each(
        #[inline(always)]
        |offset| {
            tops.iter_mut().zip(&input[offset..][..results.len()]).for_each(|(top, x)| *top = (x ^ flip).max(*top))
        },
    );
    results.iter_mut().zip(tops).for_each(|(result, top)| *result = top ^ flip);
}

#[inline(always)]
fn add<T: Number>(sums: &mut [T], terms: &[T]) {
    sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum = sum.plus(term));
}

/// For the channels from `start` on, where in `keys` the first NaN or else the first greatest element of the patch
/// lies. False if the patch is empty.
#[inline(never)]
fn find_maxima<T: Number>(patch: &Patch, keys: &[T], start: usize, places: &mut [usize]) -> bool {
    if patch.counts.contains(&0) {
        return false;
    }
    places.iter_mut().zip(start + patch.start..).for_each(|(place, first)| *place = first);
    patch.for_each(|offset| {
        for ((place, &key), at) in places.iter_mut().zip(&keys[start + offset..]).zip(start + offset..) {
            let top = keys[*place];
            *place = std::hint::select_unpredictable((key > top) | (key.is_nan() & !top.is_nan()), at, *place);
        }
    });
    true
}
