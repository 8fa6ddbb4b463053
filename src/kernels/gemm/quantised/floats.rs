//! Products of floats with the very floats that the weights stand for.
//!
//! For a few rows those are made in registers. For more, a part of a panel at a time is widened for the micro-kernel.

use super::Task;
use super::pack::shift_of;
use crate::gemm::block::{Block, Lhs, Next, PASS_STEPS, Panels, Rows, even_part};
use crate::gemm::cycles;
use crate::gemm::tile::panel_vectors;
use crate::pool::Pace;
use crate::simd::{Simd, Vector, prefetch_far};

/// With more rows, widening each weight once for all of them is faster.
pub(super) const FEW_ROWS: usize = 4;

/// How far ahead of its use a panel is asked for, in words.
pub(super) const AHEAD: usize = 256;

/// One of the `TERMS` terms in each of `words`.
#[inline(always)]
fn weights<S: Simd, const TERMS: usize>(
    simd: S,
    words: S::F32,
    term: usize,
    [scale, zero_point]: [S::F32; 2],
) -> S::F32 {
    let values = words.int_shr(shift_of(term)) & simd.splat_bits((1 << (32 / TERMS)) - 1);
    (values.int_to_float() - zero_point) * scale
}

impl Task<'_> {
    /// The scales and the zero points of the vector that begins a block at `start`.
    #[inline(always)]
    pub(super) unsafe fn parameters<S: Simd>(&self, simd: S, start: *const f32) -> [S::F32; 2] {
        // SAFETY: the caller vouches for the block.
        unsafe {
            let own = start.wrapping_add(panel_vectors::<S>() * S::LANES);
            [simd.read(start), simd.read(if self.gemm.weights.has_zero_points() { own } else { self.packed.as_ptr() })]
        }
    }

    /// # Safety
    /// The operands must be whole, and the task's outputs this thread's alone.
    pub(super) unsafe fn of_floats<S: Simd>(&self, simd: S, a: &[f32], scratch: &mut [f32]) {
        let a = &a[self.rows.start * self.gemm.weights.k..];
        macro_rules! by_bits {
            ($($terms:literal)*) => {
                match (32 / self.gemm.weights.bits, self.gemm.split[0]) {
                    $(
                        ($terms, 1) => self.stream::<S, $terms, 1, 4>(simd, a),
                        ($terms, ..=FEW_ROWS) if const { panel_vectors::<S>() == 4 } => {
                            self.stream::<S, $terms, FEW_ROWS, 4>(simd, a)
                        }
                        ($terms, ..=FEW_ROWS) => self.stream::<S, $terms, FEW_ROWS, 2>(simd, a),
                        ($terms, _) => self.passes::<S, $terms>(simd, a, scratch),
                    )*
                    _ => unreachable!("weights have 4 or 8 bits"),
                }
            };
        }
        // SAFETY: the contract is the caller's own.
        unsafe { by_bits!(4 8) }
    }

    /// A tile with too few rows repeats its last.
    unsafe fn stream<S: Simd, const TERMS: usize, const R: usize, const V: usize>(&self, simd: S, a: &[f32]) {
        let (shape, width) = (&self.gemm.weights, panel_vectors::<S>() * S::LANES);
        let rows: [_; R] = std::array::from_fn(|r| a[r.min(self.rows.len() - 1) * shape.k..].as_ptr());
        simd.vectorize(
            #[inline(always)]
            // SAFETY: a row has `k` terms, and a panel whole blocks for them; the caller vouches for the outputs.
            || unsafe {
                for column in self.columns.clone().step_by(V * S::LANES) {
                    let (panels, mut sums) = (self.vectors::<V>(column, S::LANES), [[simd.zero(); V]; R]);
                    for block in 0..shape.blocks() {
                        let (mut at, mut parameters) = (block * self.gemm.block_len(), [[simd.zero(); 2]; V]);
                        for v in 0..V {
                            parameters[v] = self.parameters(simd, panels[v].add(at));
                        }
                        at += shape.block_rows()[0] * width;
                        let (mut first, end) = (block * shape.block, shape.k.min((block + 1) * shape.block));
                        macro_rules! word {
                            ($count:expr) => {
                                for term in 0..$count {
                                    for v in 0..V {
                                        let words = simd.read(panels[v].add(at));
                                        let factors = weights::<S, TERMS>(simd, words, term, parameters[v]);
                                        for r in 0..R {
                                            let value = simd.splat(rows[r].add(first + term).read());
                                            sums[r][v] = value.mul_add(factors, sums[r][v]);
                                        }
                                    }
                                }
                            };
                        }
                        while first + TERMS <= end {
                            for v in (0..V).filter(|v| (v * S::LANES).is_multiple_of(16)) {
                                prefetch_far(panels[v].wrapping_add(at + AHEAD));
                            }
                            word!(TERMS);
                            (first, at) = (first + TERMS, at + width);
                        }
                        word!(end - first);
                    }
                    let columns = (V * S::LANES).min(self.columns.end - column);
                    self.finish.write_tile(simd, sums, self.c_rows, column, columns);
                }
            },
        );
    }

    unsafe fn passes<S: Simd, const TERMS: usize>(&self, simd: S, a: &[f32], scratch: &mut [f32]) {
        let (gemm, shape, width) = (self.gemm, &self.gemm.weights, self.gemm.width);
        let (mut a_rows, mut pace, pass_steps) = (Rows::new(), Pace::default(), even_part(shape.k, PASS_STEPS, 8));
        a_rows.extend(0, shape.k, self.rows.len());
        let start = |column: usize, term: usize| {
            let block = self.vectors::<1>(column, S::LANES)[0].wrapping_add(term / shape.block * gemm.block_len());
            (block, block.wrapping_add((shape.block_rows()[0] + term % shape.block / TERMS) * width))
        };
        for first in (0..shape.k).step_by(pass_steps) {
            let end = shape.k.min(first + pass_steps);
            let wide = &mut scratch[..(end - first).next_multiple_of(TERMS) * width];
            for column in self.columns.clone().step_by(width) {
                simd.vectorize(
                    #[inline(always)]
                    || {
                        let mut term = first;
                        while term < end {
                            let ((block, words), left) = (start(column, term), shape.block - term % shape.block);
                            let to = wide[(term - first) * width..].as_mut_ptr();
                            for lane in (0..width).step_by(S::LANES) {
                                // SAFETY: a panel has whole words for these terms, and `wide` has room for them.
                                unsafe {
                                    let parameters = self.parameters(simd, block.add(lane));
                                    for row in 0..left.min(end - term).div_ceil(TERMS) {
                                        let words = simd.read(words.add(row * width + lane));
                                        for term in 0..TERMS {
                                            weights::<S, TERMS>(simd, words, term, parameters)
                                                .write(to.add((row * TERMS + term) * width + lane));
                                        }
                                    }
                                }
                            }
                            term += left;
                        }
                    },
                );
                let columns = column..self.columns.end.min(column + width);
                let next = if columns.end < self.columns.end {
                    start(columns.end, first)
                } else {
                    start(self.columns.start, end)
                };
                let a = Lhs { start: a[first..].as_ptr(), rows: &a_rows, segments: &[0], steps: end - first, step: 1 };
                let (b, finish) =
                    (Panels::packed(wide, width, end - first), self.finish.pass(first == 0, end == shape.k));
                let next = Next(next.1, (4 * gemm.block_len()).div_ceil(shape.block));
                // SAFETY: the block is a part of the task.
                unsafe { Block { a, b, finish, c_rows: self.c_rows, columns }.run_before(gemm.isa, Some(next)) };
            }
            pace.advance(cycles(gemm.isa, [self.rows.len(), self.columns.len(), end - first]));
        }
    }
}
