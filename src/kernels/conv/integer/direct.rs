//! An integer convolution as a matmul whose rows are output pixels and whose segments are runs of taps.

use bytemuck::cast_slice_mut;

use super::CHUNK;
use super::plan::Plan;
use super::task::Task;
use crate::gemm::block::tile_runs;
use crate::gemm::tile::panel_vectors;
use crate::simd::{Dot, Simd, TILE_SIDE, Vector, prefetch_far};

/// The terms that the inner loop takes at once.
const UNROLL: usize = 4;

impl Task<'_> {
    pub(super) fn direct<D: Dot>(&self, dot: D, window: &mut [f32], sums: &mut [f32]) {
        let (Plan { packing, segments, .. }, (data, rows)) = (self.plan, self.open::<D::Term>(window));
        self.for_each_chunk((data, &rows), &self.output_rows(), sums, &mut |columns, sums| {
            let panels = packing.panels(self.packed, self.group, columns.clone()).chunks(packing.width * packing.depth);
            for (panel, column) in panels.zip((0..).step_by(packing.width)) {
                let (width, sums) = (panel.len() / packing.depth, &mut sums[column..]);
                let (weights, ahead) = (panel.as_ptr(), (panel.as_ptr_range().end, panel.len()));
                let sweep = Sweep { data, rows: &rows, segments, terms: packing.run_len, weights, width, ahead };
                // SAFETY: the window holds every tap of the box, and the panel a weight for each.
                unsafe { sweep.run::<D, false>(dot, sums, CHUNK) };
                if let Some(outliers) = self.outliers {
                    let index = packing.panel_number(self.group, columns.start + column);
                    outliers.add(self.plan, index, (data, &rows), cast_slice_mut(sums));
                }
            }
        });
    }

    /// The matrix unit needs evenly spaced rows, so the runs of each pixel are first put together in `patches`.
    pub(super) fn tiles(&self, window: &mut [f32], sums: &mut [f32], patches: &mut [u8]) {
        let (Plan { dots, packing, segments, .. }, (data, rows)) = (self.plan, self.open::<u8>(window));
        let patches = &mut patches[..rows.len().next_multiple_of(TILE_SIDE) * packing.depth];
        for (patch, row) in patches.chunks_exact_mut(packing.depth).zip(rows.iter()) {
            for (run, segment) in patch.chunks_exact_mut(packing.run_len).zip(segments) {
                run.copy_from_slice(&data[row + segment..][..run.len()]);
            }
        }
        self.for_each_chunk((data, &rows), &self.output_rows(), sums, &mut |columns, sums| {
            let panels = packing.panels(self.packed, self.group, columns);
            dots.multiply_tiles(patches, panels, packing.depth, cast_slice_mut(sums), CHUNK);
        });
    }
}

/// Some rows by one panel. The terms of a row's segment are at `rows[i] + segments[s]` in `data`.
pub(super) struct Sweep<'a, T> {
    pub data: &'a [T],
    pub rows: &'a [usize],
    pub segments: &'a [usize],
    /// In a segment: a multiple of [`UNROLL`].
    pub terms: usize,
    pub weights: *const u8,
    /// Whole vectors.
    pub width: usize,
    /// The weights that are needed next, and their bytes.
    pub ahead: (*const u8, usize),
}

impl<T> Sweep<'_, T> {
    /// Writes a row of `sums` for each row, `pitch` apart. With `WIDE` the weights take as many bytes as the data.
    ///
    /// # Safety
    /// All terms and weights must be valid.
    pub unsafe fn run<D: Dot<Term = T>, const WIDE: bool>(&self, dot: D, sums: &mut [f32], pitch: usize) {
        let sums = sums[..(self.rows.len() - 1) * pitch + self.width].as_mut_ptr();
        let runs = tile_runs(self.rows.len());
        // They arrive evenly over the tiles, so that cold weights cost no time of their own.
        let iterations = (runs[0].1 + runs[1].1) * self.segments.len() * self.terms / UNROLL;
        let (mut first, mut ahead, pace) = (0, self.ahead.0, self.ahead.1.div_ceil(iterations));
        for (height, tiles) in runs.into_iter().filter(|&(_, tiles)| tiles > 0) {
            let (rows, sums) = (&self.rows[first..first + height * tiles], sums.wrapping_add(first * pitch));
            macro_rules! tiles {
                ($rows:literal, $vectors:literal) => {
                    dot.run(
                        #[inline(always)]
                        // SAFETY: the caller vouches for the operands, and the length of the sums was checked.
                        || unsafe { self.tiles::<D, $rows, $vectors, WIDE>(dot, rows, (sums, pitch), (ahead, pace)) },
                    )
                };
            }
            macro_rules! by_vectors {
                ($($rows:literal)*) => {
                    match (height, self.width / D::Simd::LANES) {
                        $(
                            ($rows, 1) => tiles!($rows, 1),
                            ($rows, 2) => tiles!($rows, 2),
                            ($rows, 3) if const { panel_vectors::<D::Simd>() > 2 } => tiles!($rows, 3),
                            ($rows, 4) if const { panel_vectors::<D::Simd>() > 2 } => tiles!($rows, 4),
                        )*
                        shape => unreachable!("no tile has the shape {shape:?}"),
                    }
                };
            }
            ahead = by_vectors!(1 2 3 4 5 6);
            first += rows.len();
        }
    }

    /// Gives where the prefetching has got to.
    #[inline(always)]
    unsafe fn tiles<D: Dot<Term = T>, const R: usize, const V: usize, const WIDE: bool>(
        &self,
        dot: D,
        rows: &[usize],
        (mut to, pitch): (*mut f32, usize),
        (mut ahead, pace): (*const u8, usize),
    ) -> *const u8 {
        let (simd, lanes) = (dot.simd(), D::Simd::LANES);
        let vector_bytes = lanes * if WIDE { 4 } else { D::DEPTH };
        // SAFETY: the caller vouches for every address.
        unsafe {
            for rows in rows.as_chunks::<R>().0 {
                let (mut sums, mut panel) = ([[simd.zero(); V]; R], self.weights);
                let rows: [_; R] = std::array::from_fn(|r| self.data.as_ptr().add(rows[r]));
                for &segment in self.segments {
                    let (mut at, end) = (segment, segment + self.terms);
                    while at < end {
                        for step in 0..UNROLL / D::DEPTH {
                            let mut weights = [simd.zero(); V];
                            for weight in &mut weights {
                                *weight = if WIDE { simd.read(panel.cast()) } else { dot.read_weights(panel.cast()) };
                                panel = panel.add(vector_bytes);
                            }
                            for r in 0..R {
                                let terms = rows[r].add(at + step * D::DEPTH).cast::<f32>().read_unaligned();
                                let terms = simd.splat(terms);
                                for v in 0..V {
                                    sums[r][v] = dot.dot(terms, weights[v], sums[r][v]);
                                }
                            }
                        }
                        prefetch_far(ahead.cast());
                        (ahead, at) = (ahead.wrapping_add(pace), at + UNROLL);
                    }
                }
                for sums in sums {
                    for (v, sum) in sums.into_iter().enumerate() {
                        sum.write(to.add(v * lanes));
                    }
                    to = to.wrapping_add(pitch);
                }
            }
        }
        ahead
    }
}
