//! A finished program, and running it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::builder::Source;
use super::call::{BLOCK, Invocation, Kernel, MAX_OPERANDS, Operand};
use super::gather::{Gather, Rows};
use super::peephole::Level;
use super::tiling::{Task, Tiling};
use crate::element::{check_buffer, with_word};
use crate::pool::checkpoint;
use crate::simd::{Isa, Simd, Vector, prefetch_far};
use crate::{Context, dispatch};

pub(super) const CACHE_LINE: usize = 64;

/// A task may be far longer than its operands, which can be broadcast.
const TILES_PER_CHECKPOINT: usize = 2048;

/// An integer was divided by zero. The outputs hold nothing of use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("integer division by zero")]
pub struct DivisionByZero;

/// A fused group, planned for one shape.
#[derive(Debug)]
pub struct Program {
    pub(super) steps: Vec<Step>,
    pub(super) reads: Vec<(Source, Buffer)>,
    pub(super) outputs: Vec<Buffer>,
    pub(super) reductions: Vec<Reduction>,
    pub(super) row_len: usize,
    pub(super) tiling: Tiling,
    pub(super) cycles: usize,
    /// Scratch for the partial results of reductions.
    pub(super) shared_bytes: usize,
    /// Scratch for one worker: an [`Operand`] per step, then the registers.
    pub(super) worker_bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Buffer {
    pub size: usize,
    pub count: usize,
}

impl Buffer {
    pub fn padded_bytes(&self) -> usize {
        (self.size * self.count).next_multiple_of(CACHE_LINE)
    }
}

#[derive(Debug)]
pub(super) struct Step {
    pub action: Action,
    pub level: Level,
    /// Bytes per element.
    pub size: usize,
    pub place: Place,
    /// Earlier steps.
    pub operands: [usize; MAX_OPERANDS],
    pub arity: usize,
    pub ahead: Option<Ahead>,
}

/// One half of the next tile of dense `f32`s, which start at an offset in bytes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ahead {
    pub source: Source,
    pub offset: usize,
    pub half: usize,
}

#[derive(Debug)]
pub(super) enum Action {
    Constant(Box<Repeated>),
    /// The element at an offset in bytes.
    ReadOne(Source, usize),
    /// The elements from an offset in bytes on, used where they lie.
    ReadDense(Source, usize),
    /// Its register is its own, and the cache line before it says what it holds.
    Gather(Source, Box<Gather>),
    Rows(Rows),
    /// Repeats the operand up to this step's level.
    Spread {
        dense: bool,
    },
    Apply(Kernel),
    /// Adds the operand's lines to one of the reductions, working in this step's register.
    Accumulate(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    None,
    /// An offset in the worker's scratch.
    Register(usize),
    Output(usize),
}

/// A block of copies of one element.
#[derive(Debug)]
#[repr(align(64))]
pub(super) struct Repeated([u8; BLOCK * 8]);

impl Repeated {
    pub fn new(element: &[u8]) -> Box<Self> {
        Box::new(Self(std::array::from_fn(|at| element[at % element.len()])))
    }
}

#[derive(Debug)]
pub(super) struct Reduction {
    pub output: usize,
    pub combine: Kernel,
    pub fold: Kernel,
    pub size: usize,
    /// Where the results of all parts of the lines but the first start in the shared scratch.
    pub partials: usize,
}

impl Program {
    /// The scratch that lets `threads` threads work. That for one is the least that `run` accepts.
    pub fn scratch_bytes(&self, threads: usize) -> usize {
        CACHE_LINE + self.shared_bytes + self.worker_bytes * threads.min(self.tiling.tasks())
    }

    /// Panics if a buffer is missing, too short, or not aligned for its elements.
    pub fn run(
        &self,
        cx: &Context,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        scratch: &mut [u8],
    ) -> Result<(), DivisionByZero> {
        for (source, buffer) in &self.reads {
            if let Source::Input(index) = *source {
                check_buffer(inputs[index], buffer.size, buffer.count);
            }
        }
        for (index, buffer) in self.outputs.iter().enumerate() {
            check_buffer(outputs[index], buffer.size, buffer.count);
        }
        if self.outputs.iter().all(|buffer| buffer.count == 0) {
            return Ok(());
        }
        let padding = scratch.as_ptr().addr().wrapping_neg() % CACHE_LINE;
        let (shared, workers) = scratch[padding..].split_at_mut(self.shared_bytes);
        let run = Run {
            program: self,
            isa: cx.isa(),
            inputs,
            outputs: outputs.as_mut_ptr().cast(),
            shared: shared.as_mut_ptr(),
            failed: AtomicBool::new(false),
        };
        match self.tiling.tasks() {
            1 => run.task(self.tiling.whole(), &mut workers[..self.worker_bytes]),
            tasks => cx.for_each_with_scratch(tasks, self.cycles, workers, self.worker_bytes, |task, scratch| {
                run.task(self.tiling.task(task), scratch)
            }),
        }
        run.combine_partials();
        if run.failed.into_inner() { Err(DivisionByZero) } else { Ok(()) }
    }
}

/// One run, on buffers that have been checked.
struct Run<'a> {
    program: &'a Program,
    isa: Isa,
    inputs: &'a [&'a [u8]],
    /// The caller's mutable slices, seen as pointers so that tasks can share them.
    outputs: *const *mut [u8],
    shared: *mut u8,
    failed: AtomicBool,
}

// SAFETY: tasks write to different rows of the outputs and of the shared scratch.
unsafe impl Sync for Run<'_> {}

#[derive(Clone, Copy)]
struct Tile {
    first_row: usize,
    lines: usize,
    columns: usize,
    /// Which part of the lines the task has, and the row of the reduced outputs that the tile's first goes into.
    line_part: usize,
    reduced_row: usize,
}

impl Run<'_> {
    fn output(&self, index: usize) -> *mut u8 {
        // SAFETY: `run` checked that the program's outputs exist, and a reference has the layout of a pointer.
        unsafe { self.outputs.add(index).read().cast() }
    }

    fn source(&self, source: Source) -> *const u8 {
        match source {
            Source::Input(index) => self.inputs[index].as_ptr(),
            Source::Output(index) => self.output(index),
        }
    }

    /// Where one part of the lines accumulates a row of a reduction.
    fn accumulator(&self, reduction: &Reduction, line_part: usize, row: usize) -> *mut u8 {
        let bytes = self.program.outputs[reduction.output].padded_bytes();
        let start = match line_part {
            0 => self.output(reduction.output),
            _ => self.shared.wrapping_add(reduction.partials + (line_part - 1) * bytes),
        };
        start.wrapping_add(row * self.program.row_len * reduction.size)
    }

    /// # Safety
    /// As for [`Kernel`], with two dense operands.
    unsafe fn call(&self, kernel: Kernel, len: usize, result: *mut u8, a: *const u8, b: *const u8) {
        let operands = [a, b, b, b].map(Operand::dense);
        // SAFETY: the contract is the caller's own.
        unsafe { kernel(&Invocation { isa: self.isa, len, row_len: 0, result, operands }) };
    }

    fn task(&self, task: Task, scratch: &mut [u8]) {
        let (Program { tiling, reductions, steps, .. }, scratch) = (self.program, scratch.as_mut_ptr());
        for step in steps {
            if let (Action::Gather(..), Place::Register(offset)) = (&step.action, step.place) {
                // SAFETY: the schedule left a cache line before the register.
                unsafe { scratch.add(offset - CACHE_LINE).cast::<[usize; 2]>().write([0; 2]) };
            }
        }
        let mut tiles = 0usize;
        for group in task.groups {
            let reduced_row = group * tiling.columns.size;
            for reduction in reductions {
                let totals = self.accumulator(reduction, task.line_part, reduced_row + task.columns.start);
                // SAFETY: these rows are the task's. Folding rows of no elements writes the identity.
                unsafe { self.call(reduction.fold, task.columns.len() * self.program.row_len, totals, totals, totals) };
            }
            let mut line = task.lines.start;
            while line < task.lines.end {
                let (lines, mut column) = (tiling.tile_lines.min(task.lines.end - line), task.columns.start);
                while column < task.columns.end {
                    let tile = Tile {
                        first_row: (group * tiling.lines.size + line) * tiling.columns.size + column,
                        lines,
                        columns: tiling.tile_columns.min(task.columns.end - column),
                        line_part: task.line_part,
                        reduced_row: reduced_row + column,
                    };
                    // SAFETY: the tile is the task's, and the scratch is this worker's.
                    unsafe { self.tile(tile, scratch) };
                    (column, tiles) = (column + tile.columns, tiles + 1);
                    if tiles.is_multiple_of(TILES_PER_CHECKPOINT) {
                        checkpoint();
                    }
                }
                line += lines;
            }
        }
    }

    /// # Safety
    /// The tile comes from the program's tiling, and it and `scratch` are this thread's alone.
    unsafe fn tile(&self, tile: Tile, scratch: *mut u8) {
        let (row_len, rows) = (self.program.row_len, tile.lines * tile.columns);
        let results = scratch.cast::<Operand>();
        for (index, step) in self.program.steps.iter().enumerate() {
            let (first, len) = match step.level {
                Level::Uniform => (0, BLOCK),
                Level::PerRow => (tile.first_row, rows),
                Level::Full => (tile.first_row * row_len, rows * row_len),
            };
            if let Some(Ahead { source, offset, half }) = step.ahead {
                let start =
                    self.source(source).wrapping_add(offset).cast::<f32>().wrapping_add(first + len + half * len / 2);
                (0..len / 2).step_by(CACHE_LINE / size_of::<f32>()).for_each(|at| prefetch_far(start.wrapping_add(at)));
            }
            let place = match step.place {
                Place::None => scratch,
                Place::Register(offset) => scratch.wrapping_add(offset),
                Place::Output(index) => self.output(index).wrapping_add(first * step.size),
            };
            // SAFETY: the schedule gave each step operands of the right types and levels, which are still in their
            // places, and room for its result; `run` checked the buffers against the views.
            unsafe {
                let operand = |position: usize| *results.add(step.operands[position]);
                let result = match &step.action {
                    Action::Constant(block) => Operand::repeated(block.0.as_ptr()),
                    Action::ReadDense(source, offset) => {
                        Operand::dense(self.source(*source).wrapping_add(offset + first * step.size))
                    }
                    Action::Apply(kernel) => {
                        let call = Invocation {
                            isa: self.isa,
                            len,
                            row_len,
                            result: place,
                            operands: std::array::from_fn(operand),
                        };
                        if !kernel(&call) {
                            self.failed.store(true, Relaxed);
                        }
                        if step.level == Level::Uniform { Operand::repeated(place) } else { Operand::dense(place) }
                    }
                    Action::ReadOne(source, offset) => {
                        spread(self.isa, step.size, self.source(*source).add(*offset), 1, BLOCK, place);
                        Operand::repeated(place)
                    }
                    Action::Gather(..) if len == 0 => Operand::dense(place),
                    Action::Gather(source, gather) => {
                        let held = &mut *place.sub(CACHE_LINE).cast();
                        Operand::dense(gather.read(self.source(*source), first, len, place, held))
                    }
                    Action::Rows(rows) => {
                        rows.read(
                            self.inputs,
                            first * step.size,
                            std::slice::from_raw_parts_mut(place, len * step.size),
                        );
                        Operand::dense(place)
                    }
                    Action::Spread { dense: false } if rows == 1 => {
                        spread(self.isa, step.size, operand(0).start, 1, BLOCK, place);
                        Operand::repeated(place)
                    }
                    Action::Spread { .. } => {
                        let (count, copies) = if operand(0).advance == 0 { (1, len) } else { (rows, row_len) };
                        spread(self.isa, step.size, operand(0).start, count, copies, place);
                        Operand::dense(place)
                    }
                    Action::Accumulate(reduction) => {
                        self.accumulate(&self.program.reductions[*reduction], tile, operand(0).start, place);
                        continue;
                    }
                };
                results.add(index).write(result);
            }
        }
    }

    /// Combines the lines of a tile in pairs, halving them until one is left for the accumulator.
    ///
    /// # Safety
    /// `values` holds the tile, and `spare`, which may be the same, has room for it.
    unsafe fn accumulate(&self, reduction: &Reduction, tile: Tile, mut values: *const u8, spare: *mut u8) {
        let totals = self.accumulator(reduction, tile.line_part, tile.reduced_row);
        let (mut lines, len) = (tile.lines, tile.columns * self.program.row_len);
        // SAFETY: every operand is a run of whole lines of the tile.
        unsafe {
            while lines > 0 {
                let line = |index: usize| values.add(index * len * reduction.size);
                if lines % 2 == 1 {
                    self.call(reduction.combine, len, totals, totals, line(lines - 1));
                }
                lines /= 2;
                self.call(reduction.combine, lines * len, spare, values, line(lines));
                values = spare;
            }
        }
    }

    fn combine_partials(&self) {
        for reduction in &self.program.reductions {
            let (totals, len) = (self.output(reduction.output), self.program.outputs[reduction.output].count);
            for part in 1..self.program.tiling.lines.parts {
                // SAFETY: the tasks have ended, and each part's results are as many as the output's.
                unsafe { self.call(reduction.combine, len, totals, totals, self.accumulator(reduction, part, 0)) };
            }
        }
    }
}

/// Writes each of `count` elements `copies` times.
///
/// # Safety
/// `from` holds `count` elements of `size` bytes, and `to` has room for the copies.
unsafe fn spread(isa: Isa, size: usize, from: *const u8, count: usize, copies: usize, to: *mut u8) {
    #[inline(always)]
    unsafe fn spread_floats<S: Simd>(simd: S, from: &[f32], copies: usize, to: *mut f32) {
        for (index, &value) in from.iter().enumerate() {
            // SAFETY: the contract is that of `spread`, and the last vector overlaps the one before.
            unsafe {
                let (value, row) = (simd.splat(value), to.add(index * copies));
                (0..copies / S::LANES).for_each(|vector| value.write(row.add(vector * S::LANES)));
                value.write(row.add(copies - S::LANES));
            }
        }
    }
    // SAFETY: the contract is the caller's own.
    unsafe {
        if size == size_of::<f32>() && copies >= isa.lanes() {
            let from = std::slice::from_raw_parts(from.cast(), count);
            return dispatch!(isa, |simd| spread_floats(simd, from, copies, to.cast()));
        }
        with_word!(size, Word => for index in 0..count {
            let value = from.cast::<Word>().add(index).read();
            std::slice::from_raw_parts_mut(to.cast::<Word>().add(index * copies), copies).fill(value);
        })
    }
}
