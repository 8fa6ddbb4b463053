//! Any convolution as a matmul whose rows are output pixels and whose segments are the taps.

use super::Operands;
use super::pack::Slab;
use super::shape::{Axis, Correlation, dot, unravel};
use super::window::{Boxes, Window};
use crate::Context;
use crate::gemm::block::{
    Block, Lhs, MAX_ROWS, PASS_STEPS, Panels, RESIDENT_FLOATS, Rows, even_part, panel_width, part,
};
use crate::gemm::pack::{ALIGNMENT, aligned};
use crate::gemm::{cycles, workers};
use crate::pool::parts_to_balance;
use crate::simd::Isa;

/// Boxes are not made smaller than this to fit the cache: the weights would be fetched too often.
const FEW_PIXELS: usize = 56;

#[derive(Clone, Debug)]
pub(super) struct Direct {
    isa: Isa,
    shape: Correlation,
    boxes: Boxes,
    window: Window,
    /// Where in the window each run of adjacent taps and channels starts, and their length.
    segments: Vec<usize>,
    steps: usize,
    width: usize,
    task_groups: usize,
    task_columns: usize,
    workers: usize,
    pub cycles: usize,
}

impl Direct {
    pub fn new(cx: &Context, shape: Correlation) -> Self {
        let (isa, depth) = (cx.isa(), shape.taps().saturating_mul(shape.inputs));
        let width = panel_width(isa, shape.outputs);
        let columns = shape.outputs.next_multiple_of(width);
        let cycles = cycles(isa, [shape.pixels().max(4), shape.groups * columns, depth.max(4)]);
        let workers = workers(cx, cycles);
        // Narrow groups share a window, which is then copied in whole cache lines.
        let task_groups = even_part(shape.groups, 64 / shape.inputs.max(1), 1);
        let group_parts = shape.groups.div_ceil(task_groups);
        let window = |boxes: &Boxes| {
            if depth > 0 && shape.axes.iter().any(Axis::is_padded) {
                Window::copied(&shape, boxes, task_groups * shape.inputs)
            } else {
                Window::in_place(&shape)
            }
        };
        // Threads divide the larger of the input and the weights between them.
        let shares_pixels = shape.pixels() >= shape.outputs * shape.taps() / 4;
        let suits = |boxes: &Boxes| {
            let resident = window(boxes).len.max(boxes.pixels() * depth.min(PASS_STEPS) / shape.taps().max(1));
            let balanced = parts_to_balance(boxes.count() * group_parts, workers) == 1;
            resident <= RESIDENT_FLOATS && (balanced || !shares_pixels)
        };
        let mut boxes = Boxes::new(shape.sizes(), MAX_ROWS);
        while !suits(&boxes) && boxes.pixels() > FEW_PIXELS {
            boxes = Boxes::new(shape.sizes(), boxes.pixels() - 1);
        }
        let mut column_parts = parts_to_balance(boxes.count() * group_parts, workers);
        // More tasks than threads, so that one that is held up leaves its last ones to the others.
        while workers > 1
            && boxes.count() * group_parts * column_parts < 4 * workers
            && shape.outputs.is_multiple_of(128 * column_parts)
        {
            column_parts *= 2;
        }

        let window = window(&boxes);
        let run = if window.tap_strides[2] == shape.inputs { shape.axes[2].kernel.max(1) } else { 1 };
        let taps = if depth == 0 { 0 } else { shape.taps() };
        let segments = (0..taps).step_by(run).map(|tap| dot(shape.tap(tap), window.tap_strides)).collect();
        let task_columns = shape.outputs.div_ceil(column_parts).next_multiple_of(width);
        let steps = run * shape.inputs;
        Self { isa, shape, boxes, window, segments, steps, width, task_groups, task_columns, workers, cycles }
    }

    fn depth(&self) -> usize {
        self.segments.len() * self.steps
    }

    fn panels(&self) -> usize {
        self.shape.outputs.div_ceil(self.width)
    }

    pub fn has_gaps(&self) -> bool {
        !self.shape.outputs.is_multiple_of(self.width)
    }

    pub fn packed_len(&self) -> usize {
        (self.shape.groups * self.panels() * self.width).saturating_mul(self.depth())
    }

    fn worker_scratch(&self) -> usize {
        if self.window.len == 0 { 0 } else { self.window.len.saturating_add(ALIGNMENT) }
    }

    pub fn scratch_len(&self) -> usize {
        self.worker_scratch().saturating_mul(self.workers)
    }

    /// Panels by group, each with a row per tap and input channel.
    pub fn pack(&self, cx: &Context, weights: &[f32], scales: Option<&[f32]>, packed: &mut [f32]) {
        let shape = &self.shape;
        cx.for_each_chunk(packed, self.depth() * self.width, self.packed_len(), |index, panel| {
            let outputs = part(index % self.panels(), self.width, shape.outputs);
            let slab = Slab { shape, weights, scales, group: index / self.panels(), inputs: 0..shape.inputs, outputs };
            slab.pack(self.isa, self.width, shape.inputs * self.width, panel);
        });
    }

    /// # Safety
    /// See [`Operands`].
    pub unsafe fn run(&self, cx: &Context, operands: &Operands, scratch: &mut [f32]) {
        let shape = &self.shape;
        let counts =
            [self.boxes.count(), shape.groups.div_ceil(self.task_groups), shape.outputs.div_ceil(self.task_columns)];
        let tasks = counts.iter().product();
        cx.for_each_with_scratch(tasks, self.cycles, scratch, self.worker_scratch(), |task, scratch| {
            // With few boxes, a thread keeps to its own weights.
            let [region, group_part, column_part] = if counts[2] > 1 {
                let [group_part, column_part, region] = unravel(task, [counts[1], counts[2], counts[0]]);
                [region, group_part, column_part]
            } else {
                unravel(task, counts)
            };
            let (region, groups) = (self.boxes.region(region), part(group_part, self.task_groups, shape.groups));
            let channels = groups.start * shape.inputs..groups.end * shape.inputs;
            let window = self.window.open(shape, &region, channels, operands.input, aligned(scratch));
            let (mut a_rows, mut c_rows) = (Rows::new(), Rows::new());
            region.offsets(0, self.window.pixel_strides, region.extents[3], &mut a_rows);
            region.output_offsets(shape, &mut c_rows);

            let outputs = part(column_part, self.task_columns, shape.outputs);
            let panels = Panels::packed(operands.packed, self.width, self.depth());
            for (index, group) in groups.enumerate() {
                let start = window.wrapping_add(index * shape.inputs);
                let columns = group * shape.outputs + outputs.start..group * shape.outputs + outputs.end;
                let block = Block {
                    a: Lhs { start, rows: &a_rows, segments: &self.segments, steps: self.steps, step: 1 },
                    b: panels.skip(0, group * self.panels() * self.width + outputs.start),
                    finish: operands.finish,
                    c_rows: &c_rows,
                    columns,
                };
                // SAFETY: the window holds every tap of the region, and no two tasks have an output in common.
                unsafe { block.run(self.isa) };
            }
        });
    }
}
