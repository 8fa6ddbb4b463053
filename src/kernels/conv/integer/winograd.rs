//! Winograd's F(2x2, 3x3) on integers, for processors that multiply them in 16 bits anyway.
//!
//! With the weights doubled along each axis, every transform stays in integers of 16 bits, and the sums are exactly four
//! times the direct ones. A panel of weights is transformed as it is needed, so they stay packed in bytes.

use std::array::from_fn;

use bytemuck::cast_slice;

use super::CHUNK;
use super::direct::Sweep;
use super::pack::Packing;
use super::plan::Plan;
use super::task::Task;
use crate::conv::shape::{Axis, Correlation, dot};
use crate::gemm::block::Rows;
use crate::gemm::pack::ALIGNMENT;
use crate::simd::{Dots, Isa, Pairs, Simd, Vector, prefetch};

pub(super) const MAX_TILES: usize = 64;

/// With more input channels, four times a sum might not fit in 32 bits.
const MAX_INPUTS: usize = i32::MAX as usize / (4 * 9 * 255 * 128);

/// With fewer channels or pixels, the transforms cost what they save.
const MIN_CHANNELS: usize = 24;
const MIN_PIXELS: usize = 36;

/// The places in a tile of the input.
const PLACES: usize = 16;

/// Whether it is the best algorithm for such weights, given enough pixels.
pub(super) fn suits(dots: Dots, shape: &Correlation, strides: [usize; 2]) -> bool {
    let [depth, plane @ ..] = shape.axes;
    matches!(dots, Dots::Pairs(_))
        && (depth.kernel, plane.map(|axis| (axis.kernel, axis.dilation)), strides) == (1, [(3, 1); 2], [1; 2])
        && (MIN_CHANNELS..=MAX_INPUTS).contains(&shape.inputs)
        && shape.inputs.is_multiple_of(4)
        && shape.outputs >= MIN_CHANNELS
}

/// The correlation whose pixels are the tiles of `shape`, if this is its best algorithm.
pub(super) fn tiles(dots: Dots, shape: &Correlation) -> Option<Correlation> {
    let [depth, plane @ ..] = shape.axes;
    let suits = suits(dots, shape, plane.map(|axis| axis.stride))
        && plane.iter().all(|axis| axis.output > 3)
        && shape.pixels() >= MIN_PIXELS;
    let [lines, columns] = plane.map(|axis| Axis { kernel: 4, stride: 2, output: axis.output.div_ceil(2), ..axis });
    suits.then_some(Correlation { axes: [depth, lines, columns], ..*shape })
}

/// The words of one tile's channels at one place, in whole vectors.
fn tile_words(isa: Isa, shape: &Correlation) -> usize {
    (shape.inputs / 2).next_multiple_of(isa.lanes())
}

/// From one place to the next in a buffer. A line more keeps the places out of each other's sets in the cache.
fn spaced(words: usize) -> usize {
    words.next_multiple_of(2 * ALIGNMENT) + ALIGNMENT
}

/// Of the transformed data.
pub(super) fn input_bytes(isa: Isa, shape: &Correlation, tiles: usize) -> usize {
    4 * PLACES * spaced(tiles * tile_words(isa, shape))
}

/// Of a transformed panel, and of its products.
pub(super) fn panel_bytes(packing: &Packing, tiles: usize) -> usize {
    4 * PLACES * (spaced(packing.depth / 18 * packing.width) + spaced(tiles * packing.width))
}

impl Task<'_> {
    pub(super) fn winograd<S: Simd>(&self, pairs: Pairs<S>, window: &mut [f32], sums: &mut [f32], own: &mut [f32]) {
        let (Plan { isa, shape, packing, window: layout, .. }, (data, tiles)) = (self.plan, self.open::<i16>(window));
        let ([_, line, pixel], words, simd) = (layout.tap_strides, tile_words(*isa, shape), pairs.0);
        let (pitch, weights_pitch) = (spaced(tiles.len() * words), spaced(shape.inputs / 2 * packing.width));
        let products_pitch = spaced(tiles.len() * packing.width);
        let (transformed, own) = own.split_at_mut(PLACES * pitch);
        let (weights, products) = own.split_at_mut(PLACES * weights_pitch);
        let products = &mut products[..PLACES * products_pitch];
        simd.vectorize(
            #[inline(always)]
            || {
                for (index, &tile) in tiles.iter().enumerate() {
                    for word in (0..words).step_by(S::LANES) {
                        let (from, to) = (&data[tile + 2 * word..], &mut transformed[index * words + word..]);
                        // SAFETY: the window has room after its last pixel, and each place a row for each tile.
                        unsafe { transform_data(simd, (from.as_ptr(), [line, pixel]), (to.as_mut_ptr(), pitch)) };
                    }
                }
            },
        );

        let (mut rows, (inputs, outputs, places)) = (Rows::new(), self.pixels(&tiles));
        rows.extend(0, 2 * words, tiles.len());
        self.for_each_chunk((data, &inputs), &outputs, sums, &mut |columns, sums| {
            let panels = packing.panels(self.packed, self.group, columns).chunks(packing.width * packing.depth);
            for (panel, column) in panels.zip((0..).step_by(packing.width)) {
                let width = panel.len() / packing.depth;
                // SAFETY: the buffers were made for these sizes.
                unsafe {
                    simd.vectorize(
                        #[inline(always)]
                        || transform_weights(simd, panel, (weights.as_mut_ptr(), weights_pitch)),
                    );
                    for place in 0..PLACES {
                        let (data, weights) =
                            (cast_slice(&transformed[place * pitch..]), &weights[place * weights_pitch..]);
                        let (weights, terms) = (weights.as_ptr().cast(), shape.inputs);
                        let share = panel.len() / PLACES;
                        let ahead = (panel.as_ptr_range().end.wrapping_add(place * share), share);
                        let sweep = Sweep { data, rows: &rows, segments: &[0], terms, weights, width, ahead };
                        sweep.run::<_, true>(pairs, &mut products[place * products_pitch..], width);
                    }
                    simd.vectorize(
                        #[inline(always)]
                        || {
                            for (tile, places) in places[..tiles.len()].iter().enumerate() {
                                for lane in (0..width).step_by(S::LANES) {
                                    let to = places
                                        .map(|row| sums.as_mut_ptr().add(usize::from(row) * CHUNK + column + lane));
                                    transform_sums(
                                        simd,
                                        (products.as_ptr().add(tile * width + lane), products_pitch),
                                        to,
                                    );
                                }
                            }
                        },
                    );
                }
            }
        });
    }

    /// Where the pixels of the `tiles` are in the window and in the result, and which of them each tile has. One that
    /// lies outside the result is given a spare row.
    fn pixels(&self, tiles: &[usize]) -> (Rows, Rows, [[u16; 4]; MAX_TILES]) {
        let (Plan { shape, window, .. }, region) = (self.plan, &self.region);
        let (mut inputs, mut outputs, mut places) =
            (Rows::new(), Rows::new(), [[4 * tiles.len() as u16; 4]; MAX_TILES]);
        for (index, (tile, places)) in tiles.iter().zip(&mut places).enumerate() {
            let within = crate::conv::shape::unravel(index, region.extents);
            let [image, plane, y, x] = from_fn(|axis| region.start[axis] + within[axis]);
            for (place, [down, right]) in places.iter_mut().zip([[0, 0], [0, 1], [1, 0], [1, 1]]) {
                let (y, x) = (2 * y + down, 2 * x + right);
                if y < shape.axes[1].output && x < shape.axes[2].output {
                    *place = outputs.len() as u16;
                    inputs.extend(tile + dot([0, down, right], window.tap_strides), 0, 1);
                    outputs.extend(dot([image, plane, y, x], shape.output_strides()), 0, 1);
                }
            }
        }
        (inputs, outputs, places)
    }
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "it goes down a column")]
unsafe fn transform_data<S: Simd>(
    simd: S,
    (from, [line, pixel]): (*const i16, [usize; 2]),
    (to, pitch): (*mut f32, usize),
) {
    #[inline(always)]
    fn along<F: Vector>([a, b, c, d]: [F; 4]) -> [F; 4] {
        [a.pairs_sub(c), b.pairs_add(c), c.pairs_sub(b), b.pairs_sub(d)]
    }
    let mut lines = [[simd.zero(); 4]; 4];
    // SAFETY: the caller vouches for a vector at each pixel and each place.
    unsafe {
        for (y, values) in lines.iter_mut().enumerate() {
            for (x, value) in values.iter_mut().enumerate() {
                *value = simd.read(from.add(y * line + x * pixel).cast());
            }
            *values = along(*values);
        }
        for x in 0..4 {
            for (y, value) in along([lines[0][x], lines[1][x], lines[2][x], lines[3][x]]).into_iter().enumerate() {
                value.write(to.add((4 * y + x) * pitch));
            }
        }
    }
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "it goes down a column")]
unsafe fn transform_weights<S: Simd>(simd: S, panel: &[u8], (to, pitch): (*mut f32, usize)) {
    #[inline(always)]
    fn along<F: Vector>([a, b, c]: [F; 3]) -> [F; 4] {
        [a.pairs_add(a), a.pairs_add(c).pairs_add(b), a.pairs_add(c).pairs_sub(b), c.pairs_add(c)]
    }
    let tap_bytes = panel.len() / 9;
    for at in (0..tap_bytes).step_by(2 * S::LANES) {
        let mut lines = [[simd.zero(); 4]; 3];
        // SAFETY: each tap has whole vectors, and the caller vouches for as many at each place.
        unsafe {
            for (y, values) in lines.iter_mut().enumerate() {
                let mut taps = [simd.zero(); 3];
                for (x, tap) in taps.iter_mut().enumerate() {
                    let from = panel.as_ptr().add((3 * y + x) * tap_bytes + at);
                    prefetch(from.wrapping_add(256).cast());
                    *tap = simd.read_i8_pairs(from.cast());
                }
                *values = along(taps);
            }
            for x in 0..4 {
                for (y, value) in along([lines[0][x], lines[1][x], lines[2][x]]).into_iter().enumerate() {
                    value.write(to.add((4 * y + x) * pitch + at / 2));
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn transform_sums<S: Simd>(simd: S, (from, pitch): (*const f32, usize), to: [*mut f32; 4]) {
    #[inline(always)]
    fn along<F: Vector>([a, b, c, d]: [F; 4]) -> [F; 2] {
        [a.int_add(b).int_add(c), b.int_sub(c).int_sub(d)]
    }
    let mut lines = [[simd.zero(); 2]; 4];
    // SAFETY: the caller vouches for a vector at each place and each pixel.
    unsafe {
        for (y, halves) in lines.iter_mut().enumerate() {
            let mut values = [simd.zero(); 4];
            for (x, value) in values.iter_mut().enumerate() {
                *value = simd.read(from.add((4 * y + x) * pitch));
            }
            *halves = along(values);
        }
        for x in 0..2 {
            for (y, value) in along([lines[0][x], lines[1][x], lines[2][x], lines[3][x]]).into_iter().enumerate() {
                value.int_shr(2).write(to[2 * y + x]);
            }
        }
    }
}
