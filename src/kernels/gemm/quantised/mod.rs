//! Matmuls of floats by weights of 4 or 8 bits, which have a scale for each block of terms and stay that size.

mod floats;
mod pack;
mod rounded;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub use pack::{QuantisedWeights, Sources};

use super::block::{PASS_STEPS, Rows, even_part, panel_width, part};
use super::epilogue::Finish;
use super::pack::{ALIGNMENT, aligned};
use super::{Epilogue, cycles, workers};
use crate::simd::{Dots, Isa, with_dot};
use crate::{Context, with_simd};

/// The most rows of a task.
const MAX_ROWS: usize = 120;

/// A task's columns are a multiple of this, and so of the widest tile.
const COLUMN_UNIT: usize = 128;
const MAX_COLUMNS: usize = 1024;

/// Of contiguous `[m, k]` data, with a contiguous result. No size is zero.
#[derive(Clone, Debug)]
pub struct QuantisedGemm {
    isa: Isa,
    dots: Dots,
    m: usize,
    weights: QuantisedWeights,
    rounds_data: bool,
    /// The columns of a panel.
    width: usize,
    /// The rows and the columns of a task.
    split: [usize; 2],
    workers: usize,
    cycles: usize,
}

struct Task<'a> {
    gemm: &'a QuantisedGemm,
    packed: &'a [f32],
    finish: &'a Finish,
    rows: Range<usize>,
    c_rows: &'a [usize],
    columns: Range<usize>,
}

impl QuantisedGemm {
    /// With `rounds_data`, each block of a row is first rounded to `i8` on the scale of its largest element, and the
    /// products are of integers. Such blocks have a multiple of 16 terms.
    pub fn new(cx: &Context, m: usize, weights: &QuantisedWeights, rounds_data: bool) -> Self {
        let QuantisedWeights { n, k, bits, block, .. } = *weights;
        assert!(m > 0 && n > 0 && k > 0 && matches!(bits, 4 | 8) && block > 0);
        assert!(block.is_multiple_of(if rounds_data { 16 } else { 8 }), "a block ends within a word");
        let (isa, cycles) = (cx.isa(), cycles(cx.isa(), [m.max(2), n, k]));
        let (workers, rows) = (workers(cx, cycles), even_part(m, MAX_ROWS, 1));
        let parts = if workers > 1 { (4 * workers).div_ceil(m.div_ceil(rows)) } else { 1 };
        let split = [rows, n.div_ceil(parts).next_multiple_of(COLUMN_UNIT).min(MAX_COLUMNS)];
        let (dots, width) = (cx.dots(), panel_width(isa, usize::MAX / 2));
        Self { isa, dots, m, weights: *weights, rounds_data, width, split, workers, cycles }
    }

    fn worker_scratch(&self) -> usize {
        if self.rounds_data || self.split[0] <= floats::FEW_ROWS { 0 } else { self.width * PASS_STEPS + ALIGNMENT }
    }

    /// The floats of scratch that [`Self::run`] needs.
    pub fn scratch_len(&self) -> usize {
        if self.rounds_data { self.m * self.rounded_row_len() } else { self.workers * self.worker_scratch() }
    }

    /// Computes `c`. Panics if a slice is too short.
    pub fn run(
        &self,
        cx: &Context,
        a: &[f32],
        packed: &[f32],
        c: &mut [f32],
        epilogue: &Epilogue,
        scratch: &mut [f32],
    ) {
        let (QuantisedWeights { n, k, .. }, m) = (self.weights, self.m);
        let (a, packed, finish) = (&a[..m * k], &packed[..self.packed_len()], &epilogue.bind(c, m * n, n));
        let (rounded, scratch) = scratch.split_at_mut(if self.rounds_data { self.scratch_len() } else { 0 });
        self.round(cx, a, rounded);
        let row_parts = m.div_ceil(self.split[0]);
        let tasks = row_parts * n.div_ceil(self.split[1]);
        cx.for_each_with_scratch(tasks, self.cycles, scratch, self.worker_scratch(), |task, scratch| {
            let (rows, columns) = (part(task % row_parts, self.split[0], m), part(task / row_parts, self.split[1], n));
            let mut c_rows = Rows::new();
            c_rows.extend(rows.start * n, n, rows.len());
            let task = Task { gemm: self, packed, finish, rows, c_rows: &c_rows, columns };
            // SAFETY: the lengths are checked, and no two tasks have an output in common.
            unsafe {
                match self.rounds_data {
                    true => with_dot!(self.dots, |dot| task.of_rounded(dot, rounded)),
                    false => with_simd!(self.isa, |simd| task.of_floats(simd, a, aligned(scratch))),
                }
            }
        });
    }
}

impl Task<'_> {
    /// The panels that hold `V` vectors from `column` on, one for each vector and at that vector. Too few repeat their last.
    #[inline(always)]
    fn vectors<const V: usize>(&self, column: usize, lanes: usize) -> [*const f32; V] {
        let width = self.gemm.width;
        std::array::from_fn(|v| {
            let panel = (column + v * lanes).min(self.columns.end - 1) / width;
            self.packed[ALIGNMENT + panel * self.gemm.panel_len() + v * lanes % width..].as_ptr()
        })
    }
}
