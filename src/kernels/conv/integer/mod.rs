//! Exact convolutions and matmuls of 8-bit integers with zero points.
//!
//! The data are made unsigned and the weights signed, which moves their zero points. The algorithms multiply those bytes
//! as they are; the zero points come in afterwards, through the total of each column of weights and each row of data.
//! Sums are `i32`, and wrap around.

mod depthwise;
mod direct;
mod epilogue;
mod pack;
mod requantise;
mod winograd;

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
pub use epilogue::{Curve, Epilogue, Parameter, Step};

use super::shape::{ConvShape, Correlation, dot, unravel};
use super::window::{Boxes, Region, Window};
use crate::Context;
use crate::gemm::block::{Rows, part};
use crate::gemm::pack::{ALIGNMENT, aligned};
use crate::gemm::{cycles, workers};
use crate::pool::Pace;
use crate::simd::{Dots, Isa, Pairs, TILE_SIDE, Term, with_dot};
use crate::with_simd;
use epilogue::{Finish, Sums};
use pack::Packing;

/// The columns whose sums wait together for the epilogue. Every panel's width divides it.
const CHUNK: usize = 64;

/// The most output pixels in a box, so that those sums stay in the first-level cache.
const MAX_PIXELS: usize = 128;

/// Boxes are not made smaller than this to fit the cache: the weights would be fetched too often.
const FEW_PIXELS: usize = 32;

/// The bytes of data that a box should keep in the second-level cache.
const RESIDENT_BYTES: usize = 256 << 10;

/// The elements that an algorithm may read past the end of a window. They meet weights of zero, or feed no output.
const SLACK: usize = 64;

/// 8-bit integers.
#[derive(Clone, Copy)]
pub struct Bytes<'a> {
    pub bytes: &'a [u8],
    pub is_signed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Algorithm {
    Direct,
    Tiles,
    Depthwise,
    Winograd,
}

/// A convolution with no empty operand or result. Its scratch is counted in 32-bit words.
#[derive(Clone, Debug)]
pub struct IntConv {
    isa: Isa,
    dots: Dots,
    algorithm: Algorithm,
    shape: Correlation,
    /// What the boxes and the window are of: `shape`, or Winograd's tiles of it.
    walk: Correlation,
    lens: [usize; 2],
    packing: Packing,
    boxes: Boxes,
    window: Window,
    /// Where in the window each run of adjacent taps and channels starts.
    segments: Vec<usize>,
    /// The groups that are multiplied one by one, and the columns of each.
    groups: [usize; 2],
    task_columns: usize,
    /// The words of a worker's scratch for the window, for sums, and for the algorithm's own use.
    room: [usize; 3],
    workers: usize,
    cycles: usize,
}

/// One box of one group.
struct Task<'a> {
    conv: &'a IntConv,
    region: Region,
    group: usize,
    columns: Range<usize>,
    data: Bytes<'a>,
    /// That of the data once they are unsigned.
    zero_point: i32,
    packed: &'a [u8],
    finish: &'a Finish<'a>,
}

impl IntConv {
    /// Plans for the instruction set and the threads of `cx`. Panics if the shape makes no sense.
    pub fn new(cx: &Context, shape: &ConvShape) -> Self {
        let (isa, dots, lens, shape) = (cx.isa(), cx.dots(), [shape.input_len(), shape.output_len()], shape.forward());
        assert!(lens[0] > 0 && lens[1] > 0 && shape.taps() > 0, "an integer convolution is empty");
        let packing = Packing::new(isa, dots, shape);
        let (algorithm, walk) = match winograd::tiles(dots, &shape) {
            _ if shape.is_depthwise() => (Algorithm::Depthwise, shape),
            Some(tiles) => (Algorithm::Winograd, tiles),
            None => (if dots.has_tiles() { Algorithm::Tiles } else { Algorithm::Direct }, shape),
        };
        let (groups @ [count, columns], channels, element, gain) = match algorithm {
            Algorithm::Depthwise => ([1, shape.groups], shape.groups, 1, 1),
            Algorithm::Tiles => ([shape.groups, shape.outputs], shape.inputs, 1, 16),
            _ => ([shape.groups, shape.outputs], shape.inputs, 4 / dots.depth(), dots.depth()),
        };
        let cycles = cycles(isa, [shape.pixels().max(4), count * columns, packing.depth / gain + 16]);
        let workers = workers(cx, cycles);

        let own_bytes = |pixels: usize| match algorithm {
            Algorithm::Tiles => pixels.next_multiple_of(TILE_SIDE).saturating_mul(packing.depth),
            Algorithm::Winograd => winograd::input_bytes(isa, &shape, pixels),
            _ => 0,
        };
        let window_bytes = |boxes: &Boxes| Window::copied(&walk, boxes, channels).len.saturating_mul(element);
        let most = if algorithm == Algorithm::Winograd { winograd::MAX_TILES } else { MAX_PIXELS };
        let shares = if workers > 1 && columns < 2 * CHUNK * workers { 2 * workers } else { 1 };
        let mut boxes = Boxes::new(walk.sizes(), walk.pixels().div_ceil(shares).clamp(FEW_PIXELS, most));
        while boxes.pixels() > FEW_PIXELS && window_bytes(&boxes).max(own_bytes(boxes.pixels())) > RESIDENT_BYTES {
            boxes = Boxes::new(walk.sizes(), boxes.pixels() - 1);
        }
        // More tasks than threads, so that one that is held up leaves its last ones to the others.
        let column_parts = if workers > 1 { (4 * workers).div_ceil(boxes.count() * count) } else { 1 };

        let window = Window::copied(&walk, &boxes, channels);
        let segments = (0..shape.taps()).step_by(packing.run).map(|tap| dot(shape.tap(tap), window.tap_strides));
        let (rows, more) = match algorithm {
            Algorithm::Winograd => (4 * boxes.pixels() + 1, winograd::panel_bytes(&packing, boxes.pixels())),
            _ => (boxes.pixels().next_multiple_of(TILE_SIDE), 0),
        };
        let room =
            [window_bytes(&boxes).saturating_add(SLACK * element), 4 * rows * CHUNK, own_bytes(boxes.pixels()) + more];
        Self {
            isa,
            dots,
            algorithm,
            shape,
            walk,
            lens,
            segments: segments.collect(),
            packing,
            boxes,
            window,
            groups,
            task_columns: columns.div_ceil(column_parts).next_multiple_of(CHUNK),
            room: room.map(|bytes| bytes.div_ceil(4 * ALIGNMENT) * ALIGNMENT),
            workers,
            cycles,
        }
    }

    /// The name of the algorithm, for profiles and tests.
    pub fn algorithm(&self) -> &'static str {
        match self.algorithm {
            Algorithm::Direct => "direct",
            Algorithm::Tiles => "tiles",
            Algorithm::Depthwise => "depthwise",
            Algorithm::Winograd => "winograd",
        }
    }

    /// The bytes that [`Self::pack`] writes: whole cache lines, which are read fastest from the start of one.
    pub fn packed_bytes(&self) -> usize {
        self.packing.bytes()
    }

    /// Rearranges `weights`, for any batch and image. They have one zero point, or one for each output channel. Those of
    /// a depthwise convolution must be values that the weights could have.
    pub fn pack(&self, cx: &Context, weights: Bytes, zero_points: &[i32], packed: &mut [u8]) {
        self.packing.pack(cx, weights, zero_points, packed);
    }

    /// Undoes [`Self::pack`].
    pub fn unpack(&self, packed: &[u8], is_signed: bool, weights: &mut [u8]) {
        self.packing.unpack(packed, is_signed, weights);
    }

    fn worker_scratch(&self) -> usize {
        self.room.into_iter().fold(ALIGNMENT, usize::saturating_add)
    }

    pub fn scratch_len(&self) -> usize {
        self.worker_scratch().saturating_mul(self.workers)
    }

    /// Computes `output`. Where there is padding, the zero point must be a value that the data could have. Panics if a
    /// slice is too short.
    pub fn run(
        &self,
        cx: &Context,
        (data, zero_point): (Bytes, i32),
        packed: &[u8],
        epilogue: &Epilogue,
        output: &mut [u8],
        scratch: &mut [f32],
    ) {
        let ([groups, columns], packed) = (self.groups, &packed[..self.packed_bytes()]);
        let data = Bytes { bytes: &data.bytes[..self.lens[0]], ..data };
        let zero_point = zero_point.wrapping_add(if data.is_signed { 128 } else { 0 });
        let finish = &epilogue.bind(output, self.lens[1], groups * columns);
        // With few boxes, a thread keeps to its own weights.
        let counts = [columns.div_ceil(self.task_columns), self.boxes.count(), groups];
        cx.for_each_with_scratch(
            counts.iter().product(),
            self.cycles,
            scratch,
            self.worker_scratch(),
            |task, scratch| {
                let [column_part, region, group] = unravel(task, counts);
                let (region, columns) = (self.boxes.region(region), part(column_part, self.task_columns, columns));
                let task = Task { conv: self, region, group, columns, data, zero_point, packed, finish };
                let (window, scratch) = aligned(scratch).split_at_mut(self.room[0]);
                let (sums, own) = scratch.split_at_mut(self.room[1]);
                let own = &mut own[..self.room[2]];
                match self.algorithm {
                    Algorithm::Direct => with_dot!(self.dots, |dot| task.direct(dot, window, sums)),
                    Algorithm::Tiles => task.tiles(window, sums, cast_slice_mut(own)),
                    Algorithm::Depthwise => with_simd!(self.isa, |simd| task.depthwise(simd, window, sums)),
                    Algorithm::Winograd => with_simd!(self.isa, |simd| task.winograd(Pairs(simd), window, sums, own)),
                }
            },
        );
    }
}

impl Task<'_> {
    /// Copies the data that the box reads. Gives that, and the place in it of each of the walk's pixels.
    fn open<'w, T: Term>(&self, window: &'w mut [f32]) -> (&'w [T], Rows) {
        let (IntConv { walk, window: layout, groups: [groups, _], .. }, window) = (self.conv, cast_slice_mut(window));
        let (channels, flip) = (walk.groups * walk.inputs / groups, if self.data.is_signed { 0x80 } else { 0 });
        let convert = |from: &[u8], to: &mut [T]| to.iter_mut().zip(from).for_each(|(to, &x)| *to = T::of(x ^ flip));
        let channels = self.group * channels..(self.group + 1) * channels;
        layout.fill(walk, &self.region, channels, self.data.bytes, window, (T::of(self.zero_point as u8), convert));
        let mut rows = Rows::new();
        self.region.offsets(0, layout.pixel_strides, self.region.extents[3], &mut rows);
        (window, rows)
    }

    fn output_rows(&self) -> Rows {
        let mut rows = Rows::new();
        self.region.output_offsets(&self.conv.shape, &mut rows);
        rows
    }

    /// Lets `multiply` write the sums of each chunk of the columns, in rows of [`CHUNK`], and finishes them. The rows
    /// are those of the pixels at `inputs` in the window and at `outputs` in the result.
    fn for_each_chunk<T: Term>(
        &self,
        (window, inputs): (&[T], &[usize]),
        outputs: &[usize],
        sums: &mut [f32],
        multiply: &mut dyn FnMut(Range<usize>, &mut [f32]),
    ) {
        let IntConv { isa, packing, segments, .. } = self.conv;
        let (totals, zero_points) = packing.columns(self.packed);
        let mut row_totals = [0; crate::gemm::block::MAX_ROWS];
        if zero_points.is_some() {
            let total = |run: &[T]| run.iter().fold(0i32, |total, &term| total.wrapping_add(term.into()));
            for (row_total, row) in row_totals.iter_mut().zip(inputs) {
                let runs = segments.iter().map(|segment| &window[row + segment..][..packing.run_terms()]);
                *row_total = runs.map(total).fold(0, i32::wrapping_add);
            }
        }
        let (zero_point, first) = (self.zero_point.wrapping_add(T::of(0).into()), self.group * self.conv.groups[1]);
        let mut pace = Pace::default();
        for start in self.columns.clone().step_by(CHUNK) {
            let end = self.columns.end.min(start + CHUNK);
            multiply(start..end, sums);
            let (sums, row_totals, columns) = (cast_slice(sums), &row_totals[..], first + start..first + end);
            let sums = Sums { sums, rows: outputs, columns, zero_point, totals, zero_points, row_totals };
            // SAFETY: the rows and columns are the output's, and no two tasks have one element in common.
            with_simd!(*isa, |simd| unsafe { self.finish.apply(simd, &sums) });
            pace.advance(cycles(*isa, [outputs.len(), CHUNK, packing.depth]));
        }
    }
}
