//! Products of integers, once each block of the data has been rounded to `i8`.
//!
//! A rounded row has, for each block, its scale, the total of its values, and those values. Weights of 8 bits are
//! multiplied half by half, so that no product of bytes can saturate.

use super::floats::AHEAD;
use super::{QuantisedGemm, Task};
use crate::gemm::cycles;
use crate::gemm::tile::panel_vectors;
use crate::pool::Pace;
use crate::simd::{Dot, MAX_LANES, Simd, Vector, prefetch_far};
use crate::{Context, dispatch};

/// A block with no larger element is rounded to zeros: the inverse of its scale would overflow.
const LEAST_ROUNDED: f32 = 1e-36;

/// The floats of a rounded block that come before its values.
const HEADER: usize = 2;

const TILE_ROWS: usize = 4;

impl QuantisedGemm {
    pub(super) fn rounded_row_len(&self) -> usize {
        self.weights.blocks() * (HEADER + self.weights.block / 4)
    }

    /// Fills `rounded`, which may be empty.
    pub(super) fn round(&self, cx: &Context, a: &[f32], rounded: &mut [f32]) {
        let (k, block) = (self.weights.k, self.weights.block);
        cx.for_each_chunk(rounded, self.rounded_row_len(), a.len(), |row, rounded| {
            let blocks = a[row * k..][..k].chunks(block).zip(rounded.chunks_exact_mut(HEADER + block / 4));
            dispatch!(self.isa, |simd| for (values, rounded) in blocks {
                round_block(simd, values, rounded);
            });
        });
    }
}

#[inline(always)]
fn round_block<S: Simd>(simd: S, values: &[f32], rounded: &mut [f32]) {
    let (whole, rest) = values.split_at(values.len() - values.len() % S::LANES);
    let mut largest = if rest.is_empty() { simd.zero() } else { simd.load_partial(rest).abs() };
    for lanes in whole.chunks_exact(S::LANES) {
        largest = largest.max(simd.load(lanes).abs());
    }
    let largest = largest.reduce_max();
    let inverse = simd.splat(if largest > LEAST_ROUNDED { 127.0 / largest } else { 0.0 });
    let (header, words) = rounded.split_at_mut(HEADER);
    let (bytes, mut total) = (bytemuck::cast_slice_mut::<f32, u8>(words), simd.zero());
    debug_assert!(bytes.len().is_multiple_of(MAX_LANES));
    for (at, bytes) in (0..).step_by(S::LANES).zip(bytes.chunks_exact_mut(S::LANES)) {
        let lanes =
            if at < whole.len() { simd.load(&whole[at..]) } else { simd.load_partial(&values[at.min(values.len())..]) };
        let levels = (lanes * inverse).round_ties_even();
        total = total + levels;
        // SAFETY: the chunk has a byte for each lane.
        unsafe { levels.to_int().write_bytes(bytes.as_mut_ptr()) };
    }
    // An infinity or a NaN makes the total NaN, and with it every result of the row.
    header.copy_from_slice(&[largest / 127.0, total.reduce_sum()]);
}

impl Task<'_> {
    /// # Safety
    /// The operands must be whole, and the task's outputs this thread's alone.
    pub(super) unsafe fn of_rounded<D: Dot>(&self, dot: D, rounded: &[f32]) {
        macro_rules! by_bits {
            ($($bits:literal)*) => {
                match (self.gemm.weights.bits, self.rows.len()) {
                    $(
                        ($bits, 1) => self.tiles::<D, $bits, 1, 8>(dot, rounded),
                        ($bits, _) if const { panel_vectors::<D::Simd>() == 4 } => self.tiles::<D, $bits, TILE_ROWS, 4>(dot, rounded),
                        ($bits, _) => self.tiles::<D, $bits, TILE_ROWS, 2>(dot, rounded),
                    )*
                    _ => unreachable!("weights have 4 or 8 bits"),
                }
            };
        }
        // SAFETY: the contract is the caller's own.
        unsafe { by_bits!(4 8) }
    }

    /// A tile with too few rows repeats its last.
    unsafe fn tiles<D: Dot, const BITS: usize, const R: usize, const V: usize>(&self, dot: D, rounded: &[f32]) {
        let (simd, lanes, shape, mut pace) = (dot.simd(), D::Simd::LANES, &self.gemm.weights, Pace::default());
        let (block_len, row_len, blocks) = (self.gemm.block_len(), self.gemm.rounded_row_len(), shape.blocks());
        for column in self.columns.clone().step_by(V * lanes) {
            let (panels, columns) = (self.vectors::<V>(column, lanes), (V * lanes).min(self.columns.end - column));
            dot.run(
                #[inline(always)]
                // SAFETY: the rows and the panels have every block, and the caller vouches for the outputs.
                || unsafe {
                    for (first, c_rows) in self.rows.clone().step_by(R).zip(self.c_rows.chunks(R)) {
                        let mut rows: [_; R] =
                            std::array::from_fn(|r| rounded[(first + r.min(c_rows.len() - 1)) * row_len..].as_ptr());
                        let mut sums = [[simd.zero(); V]; R];
                        for block in 0..blocks {
                            for v in 0..V {
                                let start = panels[v].add(block * block_len);
                                let products =
                                    self.block::<D, BITS, R>(dot, start, rows, (v * lanes).is_multiple_of(16));
                                let [scale, zero_point] = self.parameters(simd, start);
                                for r in 0..R {
                                    let (own_scale, total) = (simd.splat(*rows[r]), simd.splat(*rows[r].add(1)));
                                    let centred = zero_point.neg_mul_add(total, products[r].int_to_float());
                                    sums[r][v] = centred.mul_add(scale * own_scale, sums[r][v]);
                                }
                            }
                            for row in &mut rows {
                                *row = row.add(HEADER + shape.block / 4);
                            }
                        }
                        self.finish.write_tile(simd, sums, c_rows, column, columns);
                    }
                },
            );
            pace.advance(cycles(self.gemm.isa, [self.rows.len(), columns, shape.k / 2]));
        }
    }

    /// The sums over one block of each of `rows` and of the vector of weights that begins at `start`.
    #[inline(always)]
    unsafe fn block<D: Dot, const BITS: usize, const R: usize>(
        &self,
        dot: D,
        start: *const f32,
        rows: [*const f32; R],
        prefetches: bool,
    ) -> [<D::Simd as Simd>::F32; R] {
        let (simd, [lists, words]) = (dot.simd(), self.gemm.weights.block_rows());
        let (width, mask) = (panel_vectors::<D::Simd>() * D::Simd::LANES, simd.splat_bits(0x0f0f_0f0f));
        let (mut totals, mut from, mut at) = ([simd.zero(); R], start.wrapping_add(lists * width), HEADER);
        // Takes a number of words whose partial sums cannot overflow.
        macro_rules! words {
            ($count:literal) => {{
                let [mut lower, mut upper] = [[simd.zero(); R]; 2];
                for _ in 0..$count {
                    if R == 1 && prefetches {
                        prefetch_far(from.wrapping_add(AHEAD));
                    }
                    let both = simd.read(from);
                    let (low, high) = (both & mask, both.int_shr(4) & mask);
                    for r in 0..R {
                        let first = simd.splat(*rows[r].add(at));
                        lower[r] = dot.dot_nibbles(low, first, lower[r]);
                        match BITS {
                            4 => lower[r] = dot.dot_nibbles(high, simd.splat(*rows[r].add(at + 1)), lower[r]),
                            _ => upper[r] = dot.dot_nibbles(high, first, upper[r]),
                        }
                    }
                    (from, at) = (from.wrapping_add(width), at + 8 / BITS);
                }
                for r in 0..R {
                    totals[r] = totals[r].int_add(dot.total(lower[r]));
                    if BITS == 8 {
                        totals[r] = totals[r].int_add(dot.total(upper[r]).int_shl(4));
                    }
                }
            }};
        }
        // SAFETY: the caller vouches for the block, which has an even number of words.
        unsafe {
            for _ in 0..words / 4 {
                words!(4);
            }
            if words % 4 != 0 {
                words!(2);
            }
        }
        totals
    }
}
