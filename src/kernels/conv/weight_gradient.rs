//! The gradient of a convolution's weights: a sum over all pixels.
//!
//! Tasks divide the channels between them, and the pixels too where that gives too few. The parts are fixed by the
//! shape and added in order, so the result does not depend on the threads.

use std::ops::Range;

use super::depthwise;
use super::shape::{ConvShape, Correlation, dot, unravel};
use super::window::{Boxes, Window};
use super::winograd::gradient::WinogradGradient;
use crate::copy::StridedCopy;
use crate::gemm::block::{Block, Lhs, MAX_ROWS, Panels, RESIDENT_FLOATS, Rows, even_part, panel_width, part};
use crate::gemm::epilogue::Finish;
use crate::gemm::pack::{ALIGNMENT, Matrix, aligned};
use crate::gemm::storage::Storage;
use crate::gemm::{Epilogue, Gemm, GemmShape, Rhs, cycles, workers};
use crate::pool::{Pace, SharedMut};
use crate::simd::Isa;
use crate::subnormal::{Lines, Shifts};
use crate::{Context, View};

/// The pixels are split until there are this many tasks, if their partial sums are small beside the operands.
const WANTED_TASKS: usize = 16;

#[derive(Debug)]
pub struct ConvWeightGradient {
    lens: [usize; 2],
    method: Method,
}

#[derive(Debug)]
enum Method {
    Matmul(Gemm),
    /// The same matmul with the operands exchanged, for weights whose input channels are adjacent.
    TransposedMatmul(Gemm),
    Sums(Box<Sums>),
}

#[derive(Debug)]
struct Sums {
    isa: Isa,
    shape: Correlation,
    algorithm: Algorithm,
    /// The boxes, lines or tiles of pixels, and the parts that they are split into.
    units: usize,
    parts: usize,
    /// The input and output channels of a task.
    chunks: [usize; 2],
    to_weights: StridedCopy,
    worker_scratch: usize,
    workers: usize,
    cycles: usize,
}

#[derive(Debug)]
enum Algorithm {
    /// There is nothing to sum.
    Zeros,
    Direct {
        boxes: Boxes,
        window: Window,
    },
    Depthwise,
    Winograd(WinogradGradient),
}

/// One task. The slices must hold whole tensors, and `sums` a group's weights as `[input, tap, output]`, of which
/// the task has its channels alone.
pub(super) struct Share<'a> {
    pub input: &'a [f32],
    pub gradient: &'a [f32],
    pub units: Range<usize>,
    pub group: usize,
    pub inputs: Range<usize>,
    pub outputs: Range<usize>,
    pub sums: *mut f32,
    pub shifts: Shifts,
}

impl ConvWeightGradient {
    /// Plans for the instruction set and the threads of `cx`. Panics if the shape makes no sense.
    pub fn new(cx: &Context, shape: &ConvShape) -> Self {
        let forward = shape.forward();
        // A matmul has too few tasks if the weights are small.
        let matmul = forward.as_matmul().filter(|matmul| matmul.n * matmul.k >= 2048);
        let method = match matmul {
            Some(GemmShape { m, n, k, a, b, c, batch }) => {
                let matmul = GemmShape { m: k, n, k: m, a: a.transposed(), b: c, c: b, batch };
                if b.column == 1 {
                    Method::Matmul(Gemm::new(cx, &matmul, Rhs::Strided))
                } else {
                    Method::TransposedMatmul(Gemm::new(cx, &matmul.transposed(), Rhs::Strided))
                }
            }
            None => Method::Sums(Box::new(Sums::new(cx, forward))),
        };
        Self { lens: [shape.input_len(), shape.output_len()], method }
    }

    /// The floats of scratch that [`Self::run`] needs.
    pub fn scratch_len(&self) -> usize {
        match &self.method {
            Method::Matmul(gemm) | Method::TransposedMatmul(gemm) => gemm.scratch_len(),
            Method::Sums(sums) => sums.partial_len().saturating_add(sums.workers * sums.worker_scratch + ALIGNMENT),
        }
    }

    /// Computes `weights` from the convolution's `input` and its output's `gradient`. Panics if a slice is too short.
    pub fn run(&self, cx: &Context, input: &[f32], gradient: &[f32], weights: &mut [f32], scratch: &mut [f32]) {
        let (input, gradient, plain) = (&input[..self.lens[0]], &gradient[..self.lens[1]], Epilogue::default());
        match &self.method {
            Method::Matmul(gemm) => gemm.run(cx, input, gradient, weights, &plain, scratch),
            Method::TransposedMatmul(gemm) => gemm.run(cx, gradient, input, weights, &plain, scratch),
            Method::Sums(sums) if sums.weights_len() == 0 => {}
            Method::Sums(sums) => {
                let (partial, scratch) = aligned(scratch).split_at_mut(sums.partial_len());
                if let Algorithm::Zeros = sums.algorithm {
                    partial.fill(0.0);
                }
                sums.gather(cx, [input, gradient], partial, scratch);
                sums.add_parts(cx, partial, weights);
            }
        }
    }
}

impl Sums {
    fn new(cx: &Context, shape: Correlation) -> Self {
        let (isa, depth) = (cx.isa(), shape.taps().saturating_mul(shape.inputs));
        let mut cycles =
            cycles(isa, [shape.pixels(), shape.groups * shape.outputs.next_multiple_of(isa.lanes()), depth]);
        let (algorithm, units, chunks, scratch) = if shape.pixels() == 0 || depth == 0 {
            (Algorithm::Zeros, 0, [1, 1], 0)
        } else if shape.is_depthwise() {
            cycles = depthwise::cycles(isa, &shape);
            (Algorithm::Depthwise, shape.pixels() / shape.axes[2].output, [1, 1], 0)
        } else if let Some(plan) = WinogradGradient::new(isa, &shape) {
            let (tiles, chunks, scratch) = (plan.grid.tiles(), plan.chunks, plan.scratch_len());
            (Algorithm::Winograd(plan), tiles, chunks, scratch)
        } else {
            let chunks = [even_part(shape.inputs, 96, 1), even_part(shape.outputs, 64, isa.lanes())];
            let mut boxes = Boxes::new(shape.sizes(), MAX_ROWS);
            while Window::copied(&shape, &boxes, chunks[0]).len > RESIDENT_FLOATS && boxes.pixels() > 64 {
                boxes = Boxes::new(shape.sizes(), boxes.pixels() * 3 / 4);
            }
            let window = Window::copied(&shape, &boxes, chunks[0]);
            let panels = boxes.pixels() * chunks[1].next_multiple_of(panel_width(isa, chunks[1]));
            (Algorithm::Direct { boxes, window }, boxes.count(), chunks, window.len.saturating_add(panels))
        };
        let (worker_scratch, workers) = (scratch.saturating_add(ALIGNMENT), workers(cx, cycles));
        let to_weights = to_weights(&shape);
        let mut sums =
            Self { isa, shape, algorithm, units, parts: 0, chunks, to_weights, worker_scratch, workers, cycles };
        let operands = shape.pixels().saturating_mul(shape.groups * (shape.inputs + shape.outputs));
        let affordable = (operands / 6 / sums.weights_len().max(1)).max(1);
        let wanted = WANTED_TASKS.div_ceil(sums.channel_parts().iter().product::<usize>().max(1));
        sums.parts = (1 << wanted.min(affordable).ilog2()).min(units.max(1));
        sums
    }

    fn weights_len(&self) -> usize {
        (self.shape.groups * self.shape.inputs * self.shape.outputs).saturating_mul(self.shape.taps())
    }

    fn partial_len(&self) -> usize {
        self.parts.saturating_mul(self.weights_len())
    }

    /// How many tasks share the groups, the input channels and the output channels.
    fn channel_parts(&self) -> [usize; 3] {
        let groups = if matches!(self.algorithm, Algorithm::Depthwise) { 1 } else { self.shape.groups };
        [groups, self.shape.inputs.div_ceil(self.chunks[0]), self.shape.outputs.div_ceil(self.chunks[1])]
    }

    fn gather(&self, cx: &Context, [input, gradient]: [&[f32]; 2], partial: &mut [f32], scratch: &mut [f32]) {
        let (shape, [groups, input_parts, output_parts]) = (&self.shape, self.channel_parts());
        let (counts, partial) = ([self.parts, groups, input_parts, output_parts], SharedMut::new(partial));
        let block_cycles = if matches!(self.algorithm, Algorithm::Depthwise) { 0 } else { self.cycles };
        let shifts =
            Shifts::find(cx, block_cycles, 1.0, [input, gradient].map(|operand| Lines::dense(operand, Storage::F32)));
        cx.for_each_with_scratch(
            counts.iter().product(),
            self.cycles,
            scratch,
            self.worker_scratch,
            |task, scratch| {
                let [index, group, input_part, output_part] = unravel(task, counts);
                let start = index * self.weights_len() + group * (self.weights_len() / shape.groups);
                let share = Share {
                    input,
                    gradient,
                    units: index * self.units / self.parts..(index + 1) * self.units / self.parts,
                    group,
                    inputs: part(input_part, self.chunks[0], shape.inputs),
                    outputs: part(output_part, self.chunks[1], shape.outputs),
                    sums: partial.as_ptr().wrapping_add(start),
                    shifts,
                };
                // SAFETY: the operands are checked, and no two tasks have a partial sum in common.
                unsafe {
                    match &self.algorithm {
                        Algorithm::Zeros => {}
                        Algorithm::Direct { boxes, window } => self.direct(boxes, window, &share, aligned(scratch)),
                        Algorithm::Winograd(plan) => plan.run(self.isa, shape, &share, aligned(scratch)),
                        Algorithm::Depthwise => {
                            let sums = partial.slice(start..start + self.weights_len());
                            depthwise::weight_gradient(self.isa, shape, share.units, [input, gradient], sums);
                        }
                    }
                }
            },
        );
    }

    /// A matmul whose rows are taps and input channels, and whose segments are the lines of a box.
    unsafe fn direct(&self, boxes: &Boxes, window: &Window, share: &Share, scratch: &mut [f32]) {
        let (shape, Share { inputs, outputs, .. }) = (&self.shape, share);
        let width = panel_width(self.isa, self.chunks[1]);
        let (panels, copy) = scratch.split_at_mut(boxes.pixels() * self.chunks[1].next_multiple_of(width));
        let block_taps = even_part(shape.taps(), MAX_ROWS / inputs.len(), 1);
        let first_input = share.group * shape.inputs;
        let mut pace = Pace::default();
        for unit in share.units.clone() {
            pace.advance(cycles(self.isa, [boxes.pixels(), inputs.len() * shape.taps(), outputs.len()]));
            let region = boxes.region(unit);
            let start =
                window.open(shape, &region, first_input + inputs.start..first_input + inputs.end, share.input, copy);
            let mut lines = Rows::new();
            region.offsets(0, window.pixel_strides, 1, &mut lines);
            let (steps, step) = (region.extents[3], window.pixel_strides[3]);

            let first = dot(region.start, shape.output_strides()) + share.group * shape.outputs + outputs.start;
            let (rows, row_stride) = (lines.len() * steps, shape.groups * shape.outputs);
            let matrix =
                Matrix { data: &share.gradient[first..], rows, columns: outputs.len(), row_stride, column_stride: 1 };
            let b = if row_stride <= 2 * width && outputs.len().is_multiple_of(self.isa.lanes()) {
                Panels { start: matrix.data.as_ptr(), width, step: row_stride, panel: width }
            } else {
                matrix.pack(self.isa, width, width * rows, panels);
                Panels::packed(panels, width, rows)
            };
            for first_tap in (0..shape.taps()).step_by(block_taps) {
                let (mut a_rows, mut c_rows) = (Rows::new(), Rows::new());
                for tap in first_tap..shape.taps().min(first_tap + block_taps) {
                    a_rows.extend(dot(shape.tap(tap), window.tap_strides), 1, inputs.len());
                    c_rows.extend(
                        (inputs.start * shape.taps() + tap) * shape.outputs,
                        shape.taps() * shape.outputs,
                        inputs.len(),
                    );
                }
                let block = Block {
                    a: Lhs { start, rows: &a_rows, segments: &lines, steps, step },
                    b,
                    finish: Finish::store(share.sums).with_shifts(share.shifts).pass(unit == share.units.start, false),
                    c_rows: &c_rows,
                    columns: outputs.clone(),
                };
                // SAFETY: the window holds every tap of the region, and the caller vouches for the sums.
                unsafe { block.run(self.isa) };
            }
        }
    }

    /// Adds the parts, and lays the total out as the weights are.
    fn add_parts(&self, cx: &Context, partial: &mut [f32], weights: &mut [f32]) {
        const RUN: usize = 4096;
        let (total, others) = partial.split_at_mut(self.weights_len());
        let len = total.len();
        cx.for_each_chunk(total, RUN, others.len() / 4, |index, run| {
            for other in others.chunks_exact(len) {
                run.iter_mut().zip(&other[index * RUN..]).for_each(|(sum, addend)| *sum += addend);
            }
        });
        self.to_weights.run(cx, bytemuck::cast_slice(total), bytemuck::cast_slice_mut(weights));
    }
}

/// From `[group, input, tap, output]`, or for a depthwise convolution `[tap, group]`, to the weights' layout.
fn to_weights(shape: &Correlation) -> StridedCopy {
    let [z, y, x] = shape.axes.map(|axis| (axis.kernel, axis.tap_stride));
    let channels =
        [(shape.groups, shape.weight_group), (shape.inputs, shape.weight_input), (shape.outputs, shape.weight_output)];
    let [groups, inputs, outputs] = channels.map(|(size, stride)| (size, stride as isize));
    let axes = if shape.is_depthwise() { vec![z, y, x, groups] } else { vec![groups, inputs, z, y, x, outputs] };
    let sizes: Vec<usize> = axes.iter().map(|axis| axis.0).collect();
    let weights = View { offset: 0, strides: axes.iter().map(|axis| axis.1).collect() };
    StridedCopy::new(size_of::<f32>(), &sizes, &View::dense(&sizes), &weights)
}
