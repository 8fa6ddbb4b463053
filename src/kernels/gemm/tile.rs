//! The micro-kernel: a few rows by a few vectors of sums, held in registers over a whole pass.
//!
//! It reads A where it lies, through one offset per row and a list of segments. So the same loop serves
//! plain and transposed matrices, the windows of a convolution, and the pixels of a weight gradient.

use super::epilogue::Finish;
use crate::simd::{Simd, Vector, prefetch};

/// The most rows in a tile.
pub(crate) const TILE_ROWS: usize = 6;

const UNROLL: usize = 4;

/// The vectors across a panel of B: as many as leave room for [`TILE_ROWS`] rows of sums.
pub(crate) const fn panel_vectors<S: Simd>() -> usize {
    S::REGISTERS / 8
}

/// A column of tiles. Row `i`, step `k` of segment `s` of A is at `a + a_rows[i] + segments[s] + k * a_step`;
/// B has one row per step, `b_step` apart, through all the segments.
#[derive(Clone, Copy)]
pub(super) struct Sweep<'a> {
    pub a: *const f32,
    pub a_rows: &'a [usize],
    pub segments: &'a [usize],
    pub steps: usize,
    pub a_step: usize,
    pub b: *const f32,
    pub b_step: usize,
    /// From one panel of B to the next, for tiles wider than one.
    pub b_panel: usize,
    /// What the next sweep will read, and how far to advance in it per step.
    pub ahead: *const f32,
    pub ahead_bytes: usize,
    pub finish: &'a Finish,
    pub c_rows: &'a [usize],
    pub column: usize,
    pub columns: usize,
}

/// How many panels a tile of `rows` rows should span, so that it has enough sums to hide their latency.
pub(super) fn panels_per_tile<S: Simd>(rows: usize) -> usize {
    if rows <= 2 { 8 / rows / panel_vectors::<S>() } else { 1 }
}

impl Sweep<'_> {
    /// Computes the sweep in tiles of `rows` rows.
    ///
    /// # Safety
    /// Every element that the fields describe must be valid, B's up to whole vectors, and the outputs this thread's
    /// alone. `columns` must be at most one panel, or exactly [`panels_per_tile`] of them.
    pub unsafe fn run<S: Simd>(&self, simd: S, rows: usize) {
        let vectors = self.columns.div_ceil(S::LANES);
        macro_rules! tiles {
            ($rows:literal, $vectors:literal) => {
                simd.vectorize(
                    #[inline(always)]
                    // SAFETY: the caller vouches for the sweep.
                    || unsafe { self.tiles::<S, $rows, $vectors>(simd) },
                )
            };
        }
        macro_rules! by_vectors {
            ($rows:literal) => {
                match vectors {
                    1 => tiles!($rows, 1),
                    2 => tiles!($rows, 2),
                    3 if const { panel_vectors::<S>() > 2 } => tiles!($rows, 3),
                    4 if const { panel_vectors::<S>() > 2 } => tiles!($rows, 4),
                    _ => unreachable!("no tile has {rows} rows and {vectors} vectors"),
                }
            };
        }
        match rows {
            1 if vectors == 8 => tiles!(1, 8),
            2 if vectors == 4 => tiles!(2, 4),
            1 => by_vectors!(1),
            2 => by_vectors!(2),
            3 => by_vectors!(3),
            4 => by_vectors!(4),
            5 => by_vectors!(5),
            6 => by_vectors!(6),
            _ => unreachable!("no tile has {rows} rows"),
        }
    }

    #[inline(always)]
    unsafe fn tiles<S: Simd, const R: usize, const V: usize>(&self, simd: S) {
        let finish = self.finish;
        let mut ahead = self.ahead;
        for (a_rows, c_rows) in self.a_rows.as_chunks::<R>().0.iter().zip(self.c_rows.as_chunks::<R>().0) {
            finish.prefetch::<S, R, V>(c_rows, self.column);
            // SAFETY: the caller vouches for the sweep.
            unsafe {
                let sums = self.sums::<S, R, V>(simd, a_rows, &mut ahead);
                finish.write_tile(simd, sums, c_rows, self.column, self.columns);
            }
        }
    }

    #[inline(always)]
    unsafe fn sums<S: Simd, const R: usize, const V: usize>(
        &self,
        simd: S,
        a_rows: &[usize; R],
        ahead: &mut *const f32,
    ) -> [[S::F32; V]; R] {
        let mut sums = [[simd.zero(); V]; R];
        let mut rows = [self.a; R];
        for r in 0..R {
            rows[r] = self.a.wrapping_add(a_rows[r]);
        }
        let mut b = self.b;
        macro_rules! step {
            ($a:expr, $b:expr) => {
                // SAFETY: the caller vouches for A and B.
                unsafe { self.step::<S, R, V>(simd, &rows, $a, $b, &mut sums) }
            };
        }
        // Constant strides save the scalar work of each step, which matters on a narrow or a shared core.
        let regular = const { R > 3 && V == panel_vectors::<S>() } && self.b_step == V * S::LANES;
        for &segment in self.segments {
            let (mut at, mut steps) = (segment, self.steps);
            macro_rules! unrolled {
                ($a_step:expr) => {
                    while steps >= UNROLL {
                        for i in 0..UNROLL {
                            step!(at + i * $a_step, b.wrapping_add(i * V * S::LANES));
                        }
                        prefetch(*ahead);
                        prefetch(ahead.wrapping_byte_add(UNROLL / 2 * self.ahead_bytes));
                        *ahead = ahead.wrapping_byte_add(UNROLL * self.ahead_bytes);
                        (at, b, steps) = (at + UNROLL * $a_step, b.wrapping_add(UNROLL * V * S::LANES), steps - UNROLL);
                    }
                };
            }
            if regular && self.a_step == 1 {
                unrolled!(1);
            } else if regular && self.a_step == S::LANES {
                unrolled!(S::LANES);
            }
            for _ in 0..steps {
                step!(at, b);
                if R > 2 {
                    prefetch(*ahead);
                    *ahead = ahead.wrapping_byte_add(self.ahead_bytes);
                }
                (at, b) = (at + self.a_step, b.wrapping_add(self.b_step));
            }
        }
        sums
    }

    /// Adds the products of each row's element `at` with the row of B at `b`.
    #[inline(always)]
    unsafe fn step<S: Simd, const R: usize, const V: usize>(
        &self,
        simd: S,
        rows: &[*const f32; R],
        at: usize,
        b: *const f32,
        sums: &mut [[S::F32; V]; R],
    ) {
        let mut weights = [simd.zero(); V];
        for (v, weight) in weights.iter_mut().enumerate() {
            let (panel, vector) = (v / panel_vectors::<S>(), v % panel_vectors::<S>());
            // SAFETY: the caller vouches for B.
            *weight = unsafe { simd.read(b.add(panel * self.b_panel + vector * S::LANES)) };
        }
        for r in 0..R {
            // SAFETY: the caller vouches for A.
            let value = simd.splat(unsafe { rows[r].add(at).read() });
            for v in 0..V {
                sums[r][v] = value.mul_add(weights[v], sums[r][v]);
            }
        }
    }
}
