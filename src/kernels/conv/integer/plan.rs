//! One algorithm for one shape: how it is split into tasks, and the scratch that those need.

use bytemuck::cast_slice_mut;

use super::outliers::Outliers;
use super::pack::Packing;
use super::task::Task;
use super::{Bytes, CHUNK, Epilogue, winograd};
use crate::conv::shape::{ConvShape, Correlation, dot, unravel};
use crate::conv::window::{Boxes, Window};
use crate::gemm::block::part;
use crate::gemm::pack::{ALIGNMENT, aligned};
use crate::gemm::{cycles, workers};
use crate::simd::{Dots, Isa, Pairs, Saturating, Simd, TILE_SIDE, with_dot};
use crate::{Context, with_simd};

/// The most output pixels in a box, so that those sums stay in the first-level cache.
const MAX_PIXELS: usize = 128;

/// Boxes are not made smaller than this to fit the cache: the weights would be fetched too often.
const FEW_PIXELS: usize = 32;

/// The bytes of data that a box should keep in the second-level cache.
const RESIDENT_BYTES: usize = 256 << 10;

/// The elements that an algorithm may read past the end of a window. They meet weights of zero, or feed no output.
const SLACK: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Algorithm {
    Direct,
    /// Direct, by the products of bytes that [`super::outliers`] makes safe.
    Saturating,
    Tiles,
    Depthwise,
    Winograd,
}

#[derive(Clone, Debug)]
pub(super) struct Plan {
    pub isa: Isa,
    pub dots: Dots,
    pub algorithm: Algorithm,
    pub shape: Correlation,
    /// What the boxes and the window are of: `shape`, or Winograd's tiles of it.
    pub walk: Correlation,
    lens: [usize; 2],
    pub packing: Packing,
    boxes: Boxes,
    pub window: Window,
    /// Where in the window each run of adjacent taps and channels starts.
    pub segments: Vec<usize>,
    /// The groups that are multiplied one by one, and the columns of each.
    pub groups: [usize; 2],
    task_columns: usize,
    /// The words of a worker's scratch for the window, for sums, and for the algorithm's own use.
    room: [usize; 3],
    workers: usize,
    cycles: usize,
}

impl Plan {
    pub fn new(cx: &Context, shape: &ConvShape, saturates: bool) -> Self {
        let (isa, dots, lens, shape) = (cx.isa(), cx.dots(), [shape.input_len(), shape.output_len()], shape.forward());
        assert!(lens[0] > 0 && lens[1] > 0 && shape.taps() > 0, "an integer convolution is empty");
        let depth = if saturates { 4 } else { dots.depth() };
        let packing = Packing::new(isa, shape, depth, dots.has_tiles());
        let (algorithm, walk) = match winograd::tiles(dots, &shape) {
            _ if shape.is_depthwise() => (Algorithm::Depthwise, shape),
            _ if saturates => (Algorithm::Saturating, shape),
            Some(tiles) => (Algorithm::Winograd, tiles),
            None => (if dots.has_tiles() { Algorithm::Tiles } else { Algorithm::Direct }, shape),
        };
        let (groups @ [count, columns], channels, element, gain) = match algorithm {
            Algorithm::Depthwise => ([1, shape.groups], shape.groups, 1, 1),
            Algorithm::Tiles => ([shape.groups, shape.outputs], shape.inputs, 1, 16),
            _ => ([shape.groups, shape.outputs], shape.inputs, 4 / depth, depth),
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

    fn worker_scratch(&self) -> usize {
        self.room.into_iter().fold(ALIGNMENT, usize::saturating_add)
    }

    pub fn scratch_len(&self) -> usize {
        self.worker_scratch().saturating_mul(self.workers)
    }

    pub fn run(
        &self,
        cx: &Context,
        (data, zero_point): (Bytes, i32),
        (packed, outliers): (&[u8], Option<Outliers>),
        epilogue: &Epilogue,
        output: &mut [u8],
        scratch: &mut [f32],
    ) {
        let ([groups, columns], per_worker) = (self.groups, self.worker_scratch());
        let data = Bytes { bytes: &data.bytes[..self.lens[0]], ..data };
        let zero_point = zero_point.wrapping_add(if data.is_signed { 128 } else { 0 });
        let finish = &epilogue.bind(output, self.lens[1], groups * columns);
        // With few boxes, a thread keeps to its own weights.
        let counts = [columns.div_ceil(self.task_columns), self.boxes.count(), groups];
        let tasks = counts.iter().product();
        cx.for_each_with_scratch(tasks, self.cycles, scratch, per_worker, |task, scratch| {
            let [column_part, region, group] = unravel(task, counts);
            let (region, columns) = (self.boxes.region(region), part(column_part, self.task_columns, columns));
            let task = Task { plan: self, region, group, columns, data, zero_point, packed, outliers, finish };
            let (window, scratch) = aligned(scratch).split_at_mut(self.room[0]);
            let (sums, own) = scratch.split_at_mut(self.room[1]);
            let own = &mut own[..self.room[2]];
            match self.algorithm {
                Algorithm::Direct => with_dot!(self.dots, |dot| task.direct(dot, window, sums)),
                Algorithm::Saturating => with_simd!(self.isa, |simd| saturating(simd, &task, window, sums)),
                Algorithm::Tiles => task.tiles(window, sums, cast_slice_mut(own)),
                Algorithm::Depthwise => with_simd!(self.isa, |simd| task.depthwise(simd, window, sums)),
                Algorithm::Winograd => with_simd!(self.isa, |simd| task.winograd(Pairs(simd), window, sums, own)),
            }
        });
    }
}

/// It is compiled only for the instruction sets that it is chosen for.
fn saturating<S: Simd>(simd: S, task: &Task, window: &mut [f32], sums: &mut [f32]) {
    match const { S::LANES >= super::outliers::MIN_LANES } {
        true => task.direct(Saturating(simd), window, sums),
        false => unreachable!("no product of bytes saturates here"),
    }
}
