//! The gradient of 3x3 weights by Winograd's algorithm, transposed: each point sums over the tiles.

use std::ops::Range;

use super::outliers::{Tile, TileSet};
use super::tiles::{Grid, Points, Source};
use super::transform::tap_matrix;
use crate::conv::shape::Correlation;
use crate::conv::weight_gradient::Share;
use crate::dispatch;
use crate::gemm::block::{Block, Lhs, Panels, Rows, even_part, panel_width};
use crate::gemm::cycles;
use crate::gemm::epilogue::Finish;
use crate::simd::{Isa, Simd, Vector};

/// The most input or output channels in a task.
const CHUNK: usize = 64;

/// The most tiles that are held as points at once.
const PASS_TILES: usize = 64;

#[derive(Clone, Debug)]
pub(in crate::conv) struct WinogradGradient {
    pub grid: Grid,
    /// The input and output channels of a task.
    pub chunks: [usize; 2],
    pass_tiles: usize,
    inputs: Points,
    gradients: Points,
    sums: Points,
}

/// The last `lanes` channels up to the end of `channels`, if those are fewer.
fn at_least(lanes: usize, channels: &Range<usize>) -> Range<usize> {
    channels.start.min(channels.end - lanes)..channels.end
}

impl WinogradGradient {
    /// A plan, if one is expected to beat the direct algorithm.
    pub fn new(isa: Isa, shape: &Correlation) -> Option<Self> {
        let chunks = [shape.inputs, shape.outputs].map(|channels| even_part(channels, CHUNK, isa.lanes()));
        let cost = |grid: &Option<Grid>| match grid {
            None => cycles(isa, [shape.pixels(), 9 * chunks[0], chunks[1]]),
            Some(grid) => {
                let per_tile = chunks[0] * chunks[1] * 9 / 8 + 8 * (chunks[0] + chunks[1]);
                cycles(isa, [grid.tiles() + 12, grid.points(), per_tile])
            }
        };
        let grid = std::iter::once(None).chain(Grid::candidates(isa, shape).map(Some)).min_by_key(cost)??;
        let pass_tiles = PASS_TILES.min(grid.tiles());
        let [inputs, gradients] = chunks.map(|channels| Points::new(pass_tiles, channels));
        Some(Self { grid, chunks, pass_tiles, inputs, gradients, sums: Points::new(chunks[0], chunks[1]) })
    }

    pub fn scratch_len(&self) -> usize {
        self.grid.points() * (self.inputs.pitch + self.gradients.pitch + self.sums.pitch)
    }

    /// # Safety
    /// See [`Share`], whose units are tiles.
    pub unsafe fn run(&self, isa: Isa, shape: &Correlation, share: &Share, scratch: &mut [f32]) {
        let (inputs, scratch) = scratch.split_at_mut(self.grid.points() * self.inputs.pitch);
        let (gradients, sums) = scratch.split_at_mut(self.grid.points() * self.gradients.pitch);
        let (rows, columns) = (at_least(isa.lanes(), &share.inputs), at_least(isa.lanes(), &share.outputs));
        let (mut a_rows, mut c_rows) = (Rows::new(), Rows::new());
        a_rows.extend(share.inputs.start - rows.start, 1, share.inputs.len());
        c_rows.extend(0, self.sums.tile, share.inputs.len());
        let width = panel_width(isa, columns.len());
        let pass_tiles = even_part(share.units.len(), self.pass_tiles, 1);
        let (input, gradient) = (Source::input(shape, share.input), Source::gradient(shape, share.gradient));
        let zeros = &[0.0; 2 * CHUNK];
        for input in share.inputs.clone() {
            for tap in 0..9 {
                // SAFETY: the caller vouches for the share's channels.
                unsafe {
                    share
                        .sums
                        .add((input * 9 + tap) * shape.outputs + share.outputs.start)
                        .write_bytes(0, share.outputs.len())
                };
            }
        }
        for first in share.units.clone().step_by(pass_tiles) {
            let tiles = first..share.units.end.min(first + pass_tiles);
            let (of_input, of_gradient) = (|| (tiles.clone(), rows.clone()), || (tiles.clone(), columns.clone()));
            let uneven = TileSet::union(
                self.grid.scatter(isa, &input, of_input(), zeros, (inputs, self.inputs)),
                self.grid.scatter(isa, &gradient, of_gradient(), zeros, (gradients, self.gradients)),
            );
            if !uneven.is_empty() {
                let pairs = self.grid.read(isa, &input, of_input(), zeros).zip(self.grid.read(
                    isa,
                    &gradient,
                    of_gradient(),
                    zeros,
                ));
                for (index, (input, gradient)) in pairs.enumerate().filter(|(index, _)| uneven.contains(*index)) {
                    self.inputs.clear(inputs, index);
                    self.gradients.clear(gradients, index);
                    // SAFETY: the tiles hold the share's channels, and the caller vouches for its sums.
                    dispatch!(isa, |simd| unsafe { add_plainly(simd, shape, [&input, &gradient], share) });
                }
            }
            for point in 0..self.grid.points() {
                let (a, b) =
                    (inputs[point * self.inputs.pitch..].as_ptr(), gradients[point * self.gradients.pitch..].as_ptr());
                let finish = Finish::store(sums[point * self.sums.pitch..].as_mut_ptr()).with_shifts(share.shifts);
                let block = Block {
                    a: Lhs { start: a, rows: &a_rows, segments: &[0], steps: tiles.len(), step: self.inputs.tile },
                    b: Panels { start: b, width, step: self.gradients.tile, panel: width },
                    finish: finish.pass(first == share.units.start, false),
                    c_rows: &c_rows,
                    columns: 0..columns.len(),
                };
                // SAFETY: each buffer holds a point's matrix for whole chunks, which are whole vectors.
                unsafe { block.run(isa) };
            }
        }
        let sums = &sums[share.outputs.start - columns.start..];
        // SAFETY: the caller vouches for the share.
        dispatch!(isa, |simd| unsafe { self.to_taps(simd, shape, sums, share) });
    }

    /// Takes the points' sums to the nine taps, by the transpose of the weights' transform, and adds them to the share's.
    #[inline(always)]
    unsafe fn to_taps<S: Simd>(&self, simd: S, shape: &Correlation, sums: &[f32], share: &Share) {
        let matrix = tap_matrix(self.grid.size);
        for (index, input) in share.inputs.clone().enumerate() {
            for output in share.outputs.clone().step_by(S::LANES) {
                let lanes = S::LANES.min(share.outputs.end - output);
                let sums = &sums[index * self.sums.tile + output - share.outputs.start..];
                let mut taps = [[simd.zero(); 3]; 3];
                for (row, down) in matrix.iter().enumerate() {
                    let mut line = [simd.zero(); 3];
                    for (column, across) in matrix.iter().enumerate() {
                        let sum = simd.load_partial(&sums[(row * matrix.len() + column) * self.sums.pitch..][..lanes]);
                        for x in 0..3 {
                            line[x] = sum.mul_add(simd.splat(across[x]), line[x]);
                        }
                    }
                    for y in 0..3 {
                        for x in 0..3 {
                            taps[y][x] = line[x].mul_add(simd.splat(down[y]), taps[y][x]);
                        }
                    }
                }
                // SAFETY: the caller vouches for the share's channels.
                unsafe {
                    add_taps(
                        simd,
                        shape,
                        taps.as_flattened(),
                        share.sums.add(input * 9 * shape.outputs + output),
                        lanes,
                    )
                };
            }
        }
    }
}

/// Adds one tile's terms to the share's sums, tap by tap. The tiles end with the share's channels.
#[inline(always)]
unsafe fn add_plainly<S: Simd>(simd: S, shape: &Correlation, [tile, gradient]: [&Tile; 2], share: &Share) {
    let (first_input, first_output) = (share.inputs.end - tile.channels, share.outputs.end - gradient.channels);
    for input in share.inputs.clone() {
        for output in share.outputs.clone().step_by(S::LANES) {
            let lanes = S::LANES.min(share.outputs.end - output);
            // SAFETY: the caller vouches for the tiles and the share.
            unsafe {
                let taps = tile.correlate(simd, input - first_input, gradient, (output - first_output, lanes));
                add_taps(simd, shape, &taps, share.sums.add(input * 9 * shape.outputs + output), lanes);
            }
        }
    }
}

/// Adds `lanes` output channels of each tap to the sums that start at `to`.
#[inline(always)]
unsafe fn add_taps<S: Simd>(simd: S, shape: &Correlation, taps: &[S::F32], to: *mut f32, lanes: usize) {
    for (tap, &terms) in taps.iter().enumerate() {
        // SAFETY: the caller vouches for the sums.
        unsafe {
            let sum = to.add(tap * shape.outputs);
            (simd.read_lanes(sum, lanes) + terms).write_lanes(sum, lanes);
        }
    }
}
