//! One thread's share of a matmul: some rows of A against some panels of B, in passes that fit the cache.

use std::ops::Range;

use super::epilogue::Finish;
use super::tile::{Sweep, TILE_ROWS, panel_vectors, panels_per_tile};
use crate::pool::Pace;
use crate::simd::{Isa, Simd};
use crate::with_simd;

/// The most rows in a block.
pub(crate) const MAX_ROWS: usize = 288;

/// The same where B is copied for each block. Their offsets live on the stack.
pub(crate) const MAX_COPYING_ROWS: usize = 2 * MAX_ROWS;

/// The most steps of the sum in one pass.
pub(crate) const PASS_STEPS: usize = 512;

/// The floats of A that a block may keep in the second-level cache while B streams past.
pub(crate) const RESIDENT_FLOATS: usize = 56 << 10;

/// The columns in a panel of a B that has `columns` of them.
pub(crate) fn panel_width(isa: Isa, columns: usize) -> usize {
    fn widest<S: Simd>(_: S) -> usize {
        panel_vectors::<S>() * S::LANES
    }
    with_simd!(isa, |simd| widest(simd)).min(columns.max(1).next_multiple_of(isa.lanes()))
}

/// The size of the parts when `len` is split as evenly as it can be into parts of at most `limit`, a multiple of `unit`.
pub(crate) fn even_part(len: usize, limit: usize, unit: usize) -> usize {
    let units = len.div_ceil(unit).max(1);
    units.div_ceil(units.div_ceil((limit / unit).max(1))) * unit
}

/// Part `index` of `len`, split every `size`.
pub(crate) fn part(index: usize, size: usize, len: usize) -> Range<usize> {
    (index * size).min(len)..((index + 1) * size).min(len)
}

/// The offsets of a block's rows.
pub(crate) struct Rows {
    offsets: [std::mem::MaybeUninit<usize>; MAX_COPYING_ROWS],
    len: usize,
}

impl Rows {
    #[inline(always)]
    pub fn new() -> Self {
        Self { offsets: [const { std::mem::MaybeUninit::uninit() }; MAX_COPYING_ROWS], len: 0 }
    }

    /// Appends `count` offsets from `start` on, `stride` apart.
    #[inline]
    pub fn extend(&mut self, start: usize, stride: usize, count: usize) -> &mut Self {
        for (i, offset) in self.offsets[self.len..self.len + count].iter_mut().enumerate() {
            offset.write(start + i * stride);
        }
        self.len += count;
        self
    }
}

impl std::ops::Deref for Rows {
    type Target = [usize];

    fn deref(&self) -> &[usize] {
        // SAFETY: `extend` has written the first `len`.
        unsafe { std::slice::from_raw_parts(self.offsets.as_ptr().cast(), self.len) }
    }
}

/// A's part in a block: row `i`, step `k` of segment `s` is at `start + rows[i] + segments[s] + k * step`.
#[derive(Clone, Copy)]
pub(crate) struct Lhs<'a> {
    pub start: *const f32,
    pub rows: &'a [usize],
    pub segments: &'a [usize],
    pub steps: usize,
    pub step: usize,
}

/// B's part in a block: row `k` of panel `p` is `width` floats at `start + p * panel + k * step`.
#[derive(Clone, Copy)]
pub(crate) struct Panels {
    pub start: *const f32,
    pub width: usize,
    pub step: usize,
    pub panel: usize,
}

impl Panels {
    /// Panels of `depth` rows, as `pack` leaves them.
    pub fn packed(packed: &[f32], width: usize, depth: usize) -> Self {
        Self { start: packed.as_ptr(), width, step: width, panel: width * depth }
    }

    /// What is left without the first `rows` rows and `columns` columns, which must be whole panels.
    pub fn skip(self, rows: usize, columns: usize) -> Self {
        Self { start: self.start.wrapping_add(rows * self.step + columns / self.width * self.panel), ..self }
    }
}

/// The part of B that is read next, and the bytes of a row of it.
#[derive(Clone, Copy)]
pub(super) struct Next(pub *const f32, pub usize);

pub(crate) struct Block<'a> {
    pub a: Lhs<'a>,
    pub b: Panels,
    pub finish: Finish,
    pub c_rows: &'a [usize],
    /// The output's columns that B's stand for.
    pub columns: Range<usize>,
}

impl Block<'_> {
    /// # Safety
    /// Every element that the fields describe must be valid, B's up to whole vectors, and the outputs this thread's
    /// alone. B's panels must be [`panel_width`] wide.
    pub unsafe fn run(&self, isa: Isa) {
        // SAFETY: the caller vouches for the block.
        unsafe { self.run_before(isa, None) }
    }

    /// As [`Self::run`], and fetches `next` meanwhile.
    pub(super) unsafe fn run_before(&self, isa: Isa, next: Option<Next>) {
        // SAFETY: the caller vouches for the block.
        with_simd!(isa, |simd| unsafe { self.passes(simd, next) })
    }

    unsafe fn passes<S: Simd>(&self, simd: S, next: Option<Next>) {
        let Lhs { segments, steps, step, .. } = self.a;
        let depth = segments.len() * steps;
        if depth <= PASS_STEPS {
            // SAFETY: the caller vouches for the block.
            return unsafe { self.pass(simd, next) };
        }
        let pass_steps = even_part(steps, PASS_STEPS, 1);
        let (mut done, mut pace) = (0, Pace::default());
        for segments in segments.chunks(even_part(segments.len(), PASS_STEPS / steps, 1)) {
            for first in (0..steps).step_by(pass_steps) {
                let start = self.a.start.wrapping_add(first * step);
                let a = Lhs { start, segments, steps: pass_steps.min(steps - first), ..self.a };
                let end = done + segments.len() * a.steps;
                let next = (end < depth).then(|| Next(self.b.skip(end, 0).start, 4 * self.b.width)).or(next);
                let (b, finish) = (self.b.skip(done, 0), self.finish.pass(done == 0, end == depth));
                // SAFETY: the pass is a part of the block.
                unsafe { Block { a, b, finish, columns: self.columns.clone(), ..*self }.pass(simd, next) };
                pace.advance(a.rows.len() * self.columns.len() * (end - done) / (2 * S::LANES));
                done = end;
            }
        }
    }

    /// Computes a block that is a single pass.
    pub(super) unsafe fn pass<S: Simd>(&self, simd: S, next: Option<Next>) {
        let (Self { a, b, finish, .. }, rows) = (self, self.a.rows.len());
        if rows == 0 {
            return;
        }
        if !finish.shifts.is_none() {
            // SAFETY: the caller vouches for the block.
            return unsafe { self.shifted_pass(simd) };
        }
        let runs = tile_runs(rows);
        let wide = panels_per_tile::<S>(rows);
        // The next panel arrives evenly over this one's tiles, so that cold weights cost no time of their own.
        let row_bytes = if b.step == b.width { next.map_or(4 * b.width, |next| next.1) } else { 0 };
        let ahead_bytes = row_bytes.div_ceil(runs[0].1 + runs[1].1);
        let (mut column, mut panel) = (self.columns.start, b.start);
        while column < self.columns.end {
            let left = self.columns.end - column;
            let panels = if left >= wide * b.width { wide } else { 1 };
            let columns = left.min(panels * b.width);
            let following = panel.wrapping_add(panels * b.panel);
            let mut ahead = next.filter(|_| columns == left).map_or(following, |next| next.0);
            let mut first = 0;
            for (tile_rows, tiles) in runs.into_iter().filter(|&(_, tiles)| tiles > 0) {
                let range = first..first + tile_rows * tiles;
                first = range.end;
                let sweep = Sweep {
                    a: a.start,
                    a_rows: &a.rows[range.clone()],
                    segments: a.segments,
                    steps: a.steps,
                    a_step: a.step,
                    b: panel,
                    b_step: b.step,
                    b_panel: b.panel,
                    ahead,
                    ahead_bytes,
                    finish,
                    c_rows: &self.c_rows[range],
                    column,
                    columns,
                };
                // SAFETY: the sweep is a part of the block.
                unsafe { sweep.run(simd, tile_rows) };
                ahead = ahead.wrapping_byte_add(tiles * a.segments.len() * a.steps * ahead_bytes);
            }
            (column, panel) = (column + columns, following);
        }
    }
}

/// Splits `rows` into two runs of `(rows per tile, tiles)`, evenly, since a short tile runs below the peak.
pub(crate) fn tile_runs(rows: usize) -> [(usize, usize); 2] {
    let tiles = rows.div_ceil(TILE_ROWS);
    let (short, long_tiles) = (rows / tiles, rows % tiles);
    [(short + 1, long_tiles), (short, tiles - long_tiles)]
}
