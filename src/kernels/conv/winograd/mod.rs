//! 3x3 convolutions by Winograd's minimal filtering: one matmul per point of a tile.
//!
//! A task takes a run of tiles to their points, multiplies, and takes the products back to pixels, all in cache. A tile
//! with an outlier gets plain sums instead.

pub(super) mod gradient;
mod outliers;
mod tiles;
mod transform;

use std::ops::Range;

pub(super) use tiles::Grid;

use super::pack::Slab;
use super::shape::{Correlation, dot};
use super::{Operands, Weights};
use crate::gemm::block::{Block, Lhs, Panels, Rows, even_part, panel_width, part};
use crate::gemm::epilogue::Finish;
use crate::gemm::pack::{ALIGNMENT, aligned};
use crate::gemm::tile::TILE_ROWS;
use crate::gemm::{cycles, workers};
use crate::pool::parts_to_balance;
use crate::simd::{Isa, MAX_LANES, Simd, Vector, prefetch};
use crate::{Context, dispatch, with_simd};
use outliers::{Tile, TileSet};
use tiles::{Points, Source};
use transform::{combine, gather, output, recover_taps, tap_matrix};

/// The output channels whose products are held at once, if a panel is no wider.
const CHUNK_COLUMNS: usize = 32;

/// The most that any instruction set holds at once. Scratch is sized for it, so that a plan's peak is the same on all.
const MAX_CHUNK_COLUMNS: usize = 4 * MAX_LANES;

/// The points and products that a task should hold at most.
const TASK_FLOATS: usize = 80 << 10;

/// The weights of one tap that are transformed at once.
const SLAB_FLOATS: usize = 512;

/// The bytes per cycle at which one core reads weights that are in no cache.
const MEMORY_RATE: usize = 5;

#[derive(Clone, Debug)]
pub(super) struct Winograd {
    isa: Isa,
    shape: Correlation,
    grid: Grid,
    width: usize,
    chunk: usize,
    task_tiles: usize,
    task_chunks: usize,
    inputs: Points,
    products: Points,
    worker_scratch: usize,
    workers: usize,
    pub cycles: usize,
}

/// The cycles that `grid` is expected to take, or without one the direct algorithm.
fn cost(isa: Isa, shape: &Correlation, grid: Option<Grid>, weights: Weights) -> usize {
    let (rows, points) = grid.map_or((shape.pixels(), 9), |grid| (grid.tiles(), grid.points()));
    let packed = points * shape.inputs * shape.outputs;
    let products = cycles(isa, [rows.max(4), points * shape.outputs, shape.inputs + 4]);
    let transforms = grid.map_or(0, |_| cycles(isa, [rows, 8 * points, shape.inputs + shape.outputs]));
    let packing = if weights == Weights::Constant { 0 } else { 4 * packed / isa.lanes() };
    products.max(4 * packed / MEMORY_RATE).saturating_add(transforms + packing)
}

impl Winograd {
    /// A plan, if one is expected to beat the direct algorithm.
    pub fn new(cx: &Context, shape: Correlation, weights: Weights) -> Option<Self> {
        let isa = cx.isa();
        let grids = std::iter::once(None).chain(Grid::candidates(isa, &shape).map(Some));
        let grid = grids.min_by_key(|&grid| cost(isa, &shape, grid, weights))??;
        let cycles = cost(isa, &shape, Some(grid), Weights::Constant);
        let (workers, width) = (workers(cx, cycles), panel_width(isa, shape.outputs));
        let chunk = width.max(CHUNK_COLUMNS.min(shape.outputs.next_multiple_of(width)));
        let chunks = shape.outputs.div_ceil(chunk);

        // Enough tiles to pay for fetching the weights, and otherwise as few as stay in the second-level cache.
        let widest = MAX_CHUNK_COLUMNS.min(shape.outputs.next_multiple_of(MAX_LANES)).max(chunk);
        let fitting = TASK_FLOATS / (grid.points() * (shape.inputs + widest));
        let mut tile_parts = grid.tiles().div_ceil(fitting.clamp(5 * TILE_ROWS, 16 * TILE_ROWS));
        if grid.tiles() / tile_parts.next_multiple_of(workers) >= 3 * TILE_ROWS {
            tile_parts = tile_parts.next_multiple_of(workers);
        }
        let task_tiles = grid.tiles().div_ceil(tile_parts);
        let tile_parts = grid.tiles().div_ceil(task_tiles);
        let task_chunks = even_part(chunks, chunks.div_ceil(parts_to_balance(tile_parts, workers)), 1);
        let (inputs, products) = (Points::new(task_tiles, shape.inputs), Points::new(task_tiles, chunk));
        let worker_scratch =
            grid.points() * (inputs.pitch + Points::new(task_tiles, widest).pitch) + shape.inputs + ALIGNMENT;
        Some(Self {
            isa,
            shape,
            grid,
            width,
            chunk,
            task_tiles,
            task_chunks,
            inputs,
            products,
            worker_scratch,
            workers,
            cycles,
        })
    }

    pub fn name(&self) -> &'static str {
        if self.grid.size == 4 { "winograd-2x2" } else { "winograd-4x4" }
    }

    fn chunks(&self) -> usize {
        self.shape.outputs.div_ceil(self.chunk)
    }

    /// The floats of one point's weights for one chunk.
    fn matrix_len(&self) -> usize {
        self.shape.inputs * self.chunk
    }

    pub fn has_gaps(&self) -> bool {
        !self.shape.outputs.is_multiple_of(self.chunk)
    }

    pub fn packed_len(&self) -> usize {
        self.chunks() * self.grid.points() * self.matrix_len()
    }

    pub fn scratch_len(&self) -> usize {
        self.workers * self.worker_scratch
    }

    /// By chunk and point, the chunk's panels: the order in which a task reads them.
    pub fn pack(&self, cx: &Context, weights: &[f32], scales: Option<&[f32]>, packed: &mut [f32]) {
        let (shape, width) = (&self.shape, self.width);
        cx.for_each_chunk(packed, self.grid.points() * self.matrix_len(), self.packed_len(), |chunk, packed| {
            let mut taps = [[0.0; SLAB_FLOATS]; 9];
            let outputs = part(chunk, self.chunk, shape.outputs);
            for (panel, first) in outputs.clone().step_by(width).enumerate() {
                for slab in 0..shape.inputs.div_ceil(SLAB_FLOATS / width) {
                    let inputs = part(slab, SLAB_FLOATS / width, shape.inputs);
                    let (to, len) =
                        (&mut packed[(panel * shape.inputs + inputs.start) * width..], inputs.len() * width);
                    let outputs = first..outputs.end.min(first + width);
                    let slab = Slab { shape, weights, scales, group: 0, inputs, outputs };
                    slab.pack(self.isa, width, SLAB_FLOATS, taps.as_flattened_mut());
                    dispatch!(self.isa, |simd| match self.grid.size {
                        4 => self.transform_taps::<_, 4>(simd, &taps, len, to),
                        _ => self.transform_taps::<_, 6>(simd, &taps, len, to),
                    });
                }
            }
        });
    }

    /// Goes a row of points at a time, since the cache could not keep a line open for each point.
    #[inline(always)]
    fn transform_taps<S: Simd, const N: usize>(
        &self,
        simd: S,
        taps: &[[f32; SLAB_FLOATS]; 9],
        len: usize,
        to: &mut [f32],
    ) {
        let pitch = self.matrix_len();
        assert!(len <= SLAB_FLOATS && len.is_multiple_of(S::LANES) && (N * N - 1) * pitch + len <= to.len());
        for (row, &factors) in tap_matrix(N).iter().enumerate() {
            for at in (0..len).step_by(S::LANES) {
                // SAFETY: both ends were just checked.
                unsafe {
                    let mut line = [simd.zero(); 3];
                    for (x, value) in line.iter_mut().enumerate() {
                        let [top, middle, bottom] = [x, 3 + x, 6 + x].map(|tap| taps[tap].as_ptr().add(at));
                        *value = combine(simd, factors, [simd.read(top), simd.read(middle), simd.read(bottom)]);
                    }
                    for (column, point) in transform::taps::<S, N>(simd, line)[..N].iter().enumerate() {
                        point.write(to.as_mut_ptr().add((row * N + column) * pitch + at));
                    }
                }
            }
        }
    }

    /// # Safety
    /// See [`Operands`].
    pub unsafe fn run(&self, cx: &Context, operands: &Operands, scratch: &mut [f32]) {
        let (shape, grid) = (&self.shape, &self.grid);
        let tile_parts = grid.tiles().div_ceil(self.task_tiles);
        let tasks = tile_parts * self.chunks().div_ceil(self.task_chunks);
        cx.for_each_with_scratch(tasks, self.cycles, scratch, self.worker_scratch, |task, scratch| {
            let tiles = part(task % tile_parts, self.task_tiles, grid.tiles());
            let chunks = part(task / tile_parts, self.task_chunks, self.chunks());
            let (inputs, scratch) = aligned(scratch).split_at_mut(grid.points() * self.inputs.pitch);
            let (products, zeros) = scratch.split_at_mut(grid.points() * self.products.pitch);
            let zeros = &mut zeros[..shape.inputs];
            zeros.fill(0.0);
            let source = Source::input(shape, operands.input);
            let uneven =
                grid.scatter(self.isa, &source, (tiles.clone(), 0..shape.inputs), zeros, (inputs, self.inputs));
            for chunk in chunks.clone() {
                self.multiply(inputs, operands, chunk, tiles.len(), products);
                let (tiles, columns) = (tiles.clone(), part(chunk, self.chunk, shape.outputs));
                // SAFETY: no two tasks have an output in common.
                with_simd!(self.isa, |simd| unsafe {
                    match grid.size {
                        4 => self.finish::<_, 4, 2>(simd, products, (tiles, uneven), columns, &operands.finish),
                        _ => self.finish::<_, 6, 4>(simd, products, (tiles, uneven), columns, &operands.finish),
                    }
                });
            }
            let columns = chunks.start * self.chunk..shape.outputs.min(chunks.end * self.chunk);
            if !uneven.is_empty() {
                let all = grid
                    .read(self.isa, &source, (tiles.clone(), 0..shape.inputs), zeros)
                    .zip(grid.corners(tiles.clone()));
                for (_, (tile, corner)) in all.enumerate().filter(|(index, _)| uneven.contains(*index)) {
                    // SAFETY: the tile has every channel, and these are the task's outputs.
                    dispatch!(self.isa, |simd| unsafe {
                        match grid.size {
                            4 => self.sum_plainly::<_, 4, 2>(simd, &tile, corner, columns.clone(), operands),
                            _ => self.sum_plainly::<_, 6, 4>(simd, &tile, corner, columns.clone(), operands),
                        }
                    });
                }
            }
            if operands.finish.needs_completion() {
                for corner in grid.corners(tiles) {
                    let (start, [height, width]) = self.output_tile(corner);
                    let mut rows = Rows::new();
                    for y in 0..height {
                        rows.extend(start + y * shape.axes[1].out_stride, shape.axes[2].out_stride, width);
                    }
                    // SAFETY: these are the task's outputs, all written.
                    with_simd!(self.isa, |simd| unsafe {
                        operands.finish.complete(simd, &rows, columns.start, columns.len())
                    });
                }
            }
        });
    }

    fn multiply(&self, inputs: &[f32], operands: &Operands, chunk: usize, tiles: usize, products: &mut [f32]) {
        let (mut a_rows, mut c_rows) = (Rows::new(), Rows::new());
        a_rows.extend(0, self.inputs.tile, tiles);
        c_rows.extend(0, self.products.tile, tiles);
        let (steps, points) = (self.shape.inputs, self.grid.points());
        let columns = part(chunk, self.chunk, self.shape.outputs).len().next_multiple_of(self.isa.lanes());
        let weights = operands.packed[chunk * points * self.matrix_len()..].chunks_exact(self.matrix_len());
        let buffers = inputs.chunks_exact(self.inputs.pitch).zip(products.chunks_exact_mut(self.products.pitch));
        for (weights, (inputs, products)) in weights.zip(buffers) {
            let block = Block {
                a: Lhs { start: inputs.as_ptr(), rows: &a_rows, segments: &[0], steps, step: 1 },
                b: Panels::packed(weights, self.width, steps),
                finish: Finish::store(products.as_mut_ptr()).with_shifts(operands.finish.shifts),
                c_rows: &c_rows,
                columns: 0..columns,
            };
            // SAFETY: each slice holds one point's matrix, of a task's tiles and a whole chunk.
            unsafe { block.run(self.isa) };
        }
    }

    /// The offset of the tile at `corner`, and how many of its rows and columns are in the output.
    #[inline(always)]
    fn output_tile(&self, [image, y, x]: [usize; 3]) -> (usize, [usize; 2]) {
        let (shape, side) = (&self.shape, self.grid.size - 2);
        let start = shape.out_start + dot([image, 0, y, x], shape.output_strides());
        (start, [side.min(shape.axes[1].output - y), side.min(shape.axes[2].output - x)])
    }

    /// Computes `columns` of the tile at `corner` tap by tap. The taps are taken back from their points, which costs less
    /// than keeping the weights twice.
    #[inline(always)]
    unsafe fn sum_plainly<S: Simd, const N: usize, const SIDE: usize>(
        &self,
        simd: S,
        tile: &Tile,
        corner: [usize; 3],
        columns: Range<usize>,
        operands: &Operands,
    ) {
        let (start, [height, width]) = self.output_tile(corner);
        let [_, _, line_stride, pixel_stride] = self.shape.output_strides();
        for column in columns.clone().step_by(S::LANES) {
            let (chunk, within) = (column / self.chunk, column % self.chunk);
            let panel = chunk * N * N * self.matrix_len() + within / self.width * self.width * self.shape.inputs;
            let (weights, mut sums) =
                (operands.packed[panel + within % self.width..].as_ptr(), [[simd.zero(); SIDE]; SIDE]);
            let mut spilled = [[[0.0; MAX_LANES]; SIDE]; SIDE];
            // SAFETY: panels are whole vectors wide, and only pixels and channels that exist are written.
            unsafe {
                for input in 0..self.shape.inputs {
                    let taps = recover_taps::<S, N>(simd, weights.add(input * self.width), self.matrix_len());
                    tile.convolve(simd, input, &taps, &mut sums);
                }
                for (sum, lanes) in sums.as_flattened().iter().zip(spilled.as_flattened_mut()) {
                    sum.store(lanes);
                }
                for (y, row) in spilled[..height].iter().enumerate() {
                    let offsets: [_; SIDE] = std::array::from_fn(|x| start + y * line_stride + x * pixel_stride);
                    let lanes = S::LANES.min(columns.end - column);
                    operands.finish.write_spilled(
                        simd,
                        row.as_flattened(),
                        MAX_LANES,
                        &offsets[..width],
                        column,
                        lanes,
                    );
                }
            }
        }
    }

    /// Takes the products of tiles of `N` points a side to `SIDE` pixels a side, but for those that are `skipped`.
    unsafe fn finish<S: Simd, const N: usize, const SIDE: usize>(
        &self,
        simd: S,
        products: &[f32],
        (tiles, skipped): (Range<usize>, TileSet),
        columns: Range<usize>,
        finish: &Finish,
    ) {
        let [_, _, line_stride, pixel_stride] = self.shape.output_strides();
        let line =
            |start: usize, y: usize| std::array::from_fn::<_, SIDE, _>(|x| start + y * line_stride + x * pixel_stride);
        let mut tiles = self.grid.corners(tiles).map(|corner| self.output_tile(corner)).enumerate().peekable();
        while let Some((index, (start, [height, width]))) = tiles.next() {
            if skipped.contains(index) {
                continue;
            }
            let next = tiles.peek().map_or(start, |(_, next)| next.0);
            let products = products[index * self.products.tile..].as_ptr();
            simd.vectorize(
                #[inline(always)]
                // SAFETY: the products hold whole vectors, and only pixels and channels that exist are written.
                || unsafe {
                    for column in columns.clone().step_by(S::LANES) {
                        let rows =
                            gather::<S, N, SIDE>(simd, products.add(column - columns.start), self.products.pitch);
                        let lanes = S::LANES.min(columns.end - column);
                        for (y, &row) in rows.iter().enumerate() {
                            if column.is_multiple_of(16) {
                                let ahead = line(next, y);
                                finish.prefetch::<S, SIDE, 1>(&ahead, column);
                                for row in ahead {
                                    prefetch(finish.output.wrapping_add(row + column));
                                }
                            }
                            let (pixels, offsets) = (output::<S, N>(simd, row), line(start, y));
                            if y < height && width == SIDE && lanes == S::LANES {
                                finish.write(simd, std::array::from_fn(|x| [pixels[x]]), &offsets, column, S::LANES);
                            } else if y < height {
                                let mut spilled = [[0.0; MAX_LANES]; SIDE];
                                for x in 0..SIDE {
                                    pixels[x].store(&mut spilled[x]);
                                }
                                finish.write_spilled(
                                    simd,
                                    spilled.as_flattened(),
                                    MAX_LANES,
                                    &offsets[..width],
                                    column,
                                    lanes,
                                );
                            }
                        }
                    }
                },
            );
        }
    }
}
