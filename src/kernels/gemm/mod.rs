//! Matmuls: any strides, batches, weights packed once or on the way, and fused epilogues.
//!
//! A [`Gemm`] is planned once from shapes. It says how much memory it needs, and then runs without allocating.
//! Each sum is taken in an order that depends on the shape alone, however the work is shared out.

pub(crate) mod block;
mod dot;
pub(crate) mod epilogue;
pub(crate) mod pack;
mod packed;
mod plain;
pub mod quantised;
mod shape;
mod shifted;
mod split;
pub(crate) mod storage;
pub(crate) mod stream;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
pub(crate) mod tile;

use std::ops::Range;

pub use epilogue::{Activation, Epilogue, Residual};
pub use plain::{gemm_f64, gemm_i32, gemm_i64};
pub use shape::{BatchAxis, GemmShape, Strides};

use crate::pool::{PARALLEL_CYCLES, Pace};
use crate::simd::Isa;
use crate::subnormal::{Lines, Shifts};
use crate::{Context, dispatch, with_simd};
use block::{
    Block, Lhs, MAX_COPYING_ROWS, MAX_ROWS, Next, PASS_STEPS, Panels, RESIDENT_FLOATS, Rows, even_part, panel_width,
    part,
};
use epilogue::Finish;
use pack::{ALIGNMENT, Matrix, aligned};
use split::Split;
use storage::{Storage, with_storage};
use stream::Stream;
use tile::TILE_ROWS;

/// A matrix with fewer elements stays in cache, and is packed in 32 bits whatever they are.
const MIN_NARROWED: usize = 1 << 16;

/// The most columns of B that are packed on the way at once.
const PACKED_COLUMNS: usize = 64;

/// The most floats of a B that is better packed whole in each run.
const MAX_PACKED_FIRST: usize = 1 << 20;

/// An operand that spans no more floats stays in the first-level cache whatever its strides.
const DENSE_SPAN: usize = 4096;

/// How a run is given B.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rhs {
    /// As the shape's strides describe it.
    Strided,
    /// As [`Gemm::pack`] left it. For constants.
    Packed,
}

#[derive(Clone, Debug)]
pub struct Gemm {
    isa: Isa,
    shape: GemmShape,
    rhs: Rhs,
    extents: [usize; 3],
    /// The columns in a panel of B.
    width: usize,
    pass_steps: usize,
    by_dots: bool,
    /// Whether a packed B may be in 16 bits.
    may_narrow: bool,
    split: Split,
    /// The floats of a worker's scratch for copies of A and of B; none for one that is read where it lies.
    a_copy: usize,
    b_copy: usize,
    workers: usize,
    cycles: usize,
}

/// The rough cycles that `multiply_adds` take.
pub(crate) fn cycles(isa: Isa, multiply_adds: [usize; 3]) -> usize {
    multiply_adds.into_iter().fold(1, usize::saturating_mul) / (2 * isa.lanes())
}

/// The threads worth sharing `cycles` of work between.
pub(crate) fn workers(cx: &Context, cycles: usize) -> usize {
    cx.threads().min(2 * cycles / PARALLEL_CYCLES).max(1)
}

/// Whether blocks of `rows` rows cannot read B where it lies, or would lose by it.
fn needs_b_copy(isa: Isa, shape: &GemmShape, rows: usize) -> bool {
    let GemmShape { n, k, b, .. } = *shape;
    let is_sparse = b.row > panel_width(isa, n) && b.row * k.min(PASS_STEPS / 2) > DENSE_SPAN;
    b.column != 1 || !n.is_multiple_of(isa.lanes()) || (rows > 4 * TILE_ROWS && is_sparse)
}

impl Gemm {
    /// Plans for the instruction set and the threads of `cx`. Panics if two results share an element of C.
    pub fn new(cx: &Context, shape: &GemmShape, rhs: Rhs) -> Self {
        let (isa, shape) = (cx.isa(), shape.clone().simplified());
        let GemmShape { m, n, k, a, .. } = shape;
        let width = panel_width(isa, n);
        // Fetching B takes as long as a few rows do.
        let cycles = cycles(isa, [shape.matmuls().saturating_mul(m.max(4)), n.next_multiple_of(width), k.max(4)]);
        let workers = workers(cx, cycles);
        // B is copied anew for each block of rows, which costs more than fetching A from further away.
        let is_copied = rhs == Rhs::Strided && needs_b_copy(isa, &shape, m);
        let pass_steps = even_part(k, if rhs == Rhs::Packed || is_copied { PASS_STEPS } else { PASS_STEPS / 2 }, 1);
        let (resident, most) =
            if is_copied { (4 * RESIDENT_FLOATS, MAX_COPYING_ROWS) } else { (RESIDENT_FLOATS, MAX_ROWS) };
        let max_rows = (resident / pass_steps).min(most) / TILE_ROWS * TILE_ROWS;
        let mut split = Split::new(&shape, max_rows, width, workers);
        if workers > 1 {
            split = split.refined(&shape, rhs, width, (8 * workers).min(cycles / PARALLEL_CYCLES));
        }

        let by_dots = rhs == Rhs::Strided && dot::suits(&shape, isa.lanes());

        // A copy pays when the original would be read often, and is spread too thinly to stay in cache.
        let copies_a = a.column > 16 && a.row == 1 && split.columns > 2 * width && a.column * pass_steps > DENSE_SPAN;
        let copies_b = needs_b_copy(isa, &shape, split.rows);
        let a_copy = if copies_a { split.rows.next_multiple_of(ALIGNMENT) * pass_steps } else { 0 };
        let b_columns = PACKED_COLUMNS.min(split.columns).next_multiple_of(ALIGNMENT);
        let may_narrow = n.saturating_mul(k) >= MIN_NARROWED && width == panel_width(isa, usize::MAX / 2);
        let b_copy = match rhs {
            Rhs::Strided if copies_b && !by_dots => b_columns * pass_steps,
            Rhs::Packed if may_narrow => width * pass_steps,
            _ => 0,
        };
        let extents = shape.extents();
        Self {
            isa,
            extents,
            shape,
            rhs,
            width,
            pass_steps,
            by_dots,
            may_narrow,
            split,
            a_copy,
            b_copy,
            workers,
            cycles,
        }
    }

    /// The floats of scratch that [`Self::run`] needs.
    pub fn scratch_len(&self) -> usize {
        self.workers * self.worker_scratch()
    }

    fn worker_scratch(&self) -> usize {
        if self.a_copy + self.b_copy == 0 { 0 } else { self.a_copy + self.b_copy + ALIGNMENT }
    }

    /// Whether a run spends time on B that it would not with [`Rhs::Packed`]. The threads have no say in this.
    pub fn copies_b(&self) -> bool {
        self.rhs == Rhs::Strided && !self.by_dots && needs_b_copy(self.isa, &self.shape, self.shape.m)
    }

    /// Whether it would copy a B that fits the cache so often that packing that first takes less time. The threads have no
    /// say in this.
    pub fn gains_by_packing(&self) -> bool {
        let GemmShape { m, a, .. } = self.shape;
        self.copies_b() && m > 2 * MAX_COPYING_ROWS && a.column == 1 && self.packed_len() <= MAX_PACKED_FIRST
    }

    fn b_matrix<'a>(&self, b: &'a [f32], rows: Range<usize>, columns: Range<usize>) -> Matrix<'a> {
        let Strides { row: row_stride, column: column_stride } = self.shape.b;
        let data = &b[rows.start * row_stride + columns.start * column_stride..];
        Matrix { data, rows: rows.len(), columns: columns.len(), row_stride, column_stride }
    }

    /// Computes `c` from `a` and `b`. Panics if a slice is too short.
    pub fn run(&self, cx: &Context, a: &[f32], b: &[f32], c: &mut [f32], epilogue: &Epilogue, scratch: &mut [f32]) {
        let [a_len, b_len, c_len] = self.extents;
        let a = &a[..a_len];
        let (storage, b) = if self.rhs == Rhs::Packed { self.open(b) } else { (Storage::F32, &b[..b_len]) };
        let mut finish =
            epilogue.bind(c, c_len, self.shape.n).with_shifts(self.shifts(cx, [a, b], storage, epilogue.scale));
        finish.column_stride = self.shape.c.column;
        let Split { row_parts, column_parts, .. } = self.split;
        let parts = row_parts * column_parts;
        let task = |task: usize, scratch: &mut [f32]| {
            let (matmul, task) = (task / parts, task % parts);
            let (row_part, column_part) = if self.shape.m >= self.shape.n {
                (task / column_parts, task % column_parts)
            } else {
                (task % row_parts, task / row_parts)
            };
            let rows = part(row_part, self.split.rows, self.shape.m);
            let columns = part(column_part, self.split.columns, self.shape.n);
            // SAFETY: the lengths are checked, and no two tasks have an output in common.
            unsafe { self.run_task([a, b], storage, &finish, Task { matmul, rows, columns }, aligned(scratch)) };
        };
        match self.shape.matmuls() * parts {
            1 => task(0, &mut scratch[..self.worker_scratch()]),
            tasks => cx.for_each_with_scratch(tasks, self.cycles, scratch, self.worker_scratch(), task),
        }
    }

    fn shifts(&self, cx: &Context, [a, b]: [&[f32]; 2], storage: Storage, scale: f32) -> Shifts {
        let shape = &self.shape;
        let along_rows = |rows: usize, columns: usize, strides: Strides| match strides.column <= strides.row {
            true => (rows, columns, strides),
            false => (columns, rows, strides.transposed()),
        };
        let (a_lines, a_len, a_strides) = along_rows(shape.m, shape.k, shape.a);
        let (b_lines, b_len, b_strides) = along_rows(shape.k, shape.n, shape.b);
        let a_start = |line: usize| shape.starts(line / a_lines).a + line % a_lines * a_strides.row;
        let b_start = |line: usize| shape.starts(line / b_lines).b + line % b_lines * b_strides.row;
        let [a_count, b_count] = [a_lines, b_lines].map(|lines| lines.saturating_mul(shape.matmuls()));
        let a = Lines {
            count: a_count,
            len: a_len,
            stride: a_strides.column,
            start: &a_start,
            ..Lines::dense(a, Storage::F32)
        };
        let b = match (self.rhs, Lines::dense(b, storage)) {
            (Rhs::Packed, panels) => panels,
            (Rhs::Strided, all) => {
                Lines { count: b_count, len: b_len, stride: b_strides.column, start: &b_start, ..all }
            }
        };
        Shifts::find(cx, if self.by_dots { 0 } else { self.cycles }, scale, [a, b])
    }

    /// Whether the time of a run is that of fetching B.
    fn streams(&self) -> bool {
        self.rhs == Rhs::Packed && self.may_narrow && self.shape.m <= stream::MAX_ROWS
    }

    /// # Safety
    /// The operands must span the shape's extents, and the task's outputs be this thread's alone.
    unsafe fn run_task(&self, [a, b]: [&[f32]; 2], storage: Storage, finish: &Finish, task: Task, scratch: &mut [f32]) {
        let (shape, starts) = (&self.shape, self.shape.starts(task.matmul));
        let (mut c_rows, columns) = (Rows::new(), task.columns.clone());
        c_rows.extend(starts.c + task.rows.start * shape.c.row, shape.c.row, task.rows.len());
        // With nothing to sum, A and B may be empty.
        let a = a.get(starts.a + task.rows.start * shape.a.row..).unwrap_or_default();
        let b_start =
            if self.rhs == Rhs::Packed { storage.floats(starts.b_index * self.packed_matrix_len()) } else { starts.b };
        let b = b.get(b_start..).unwrap_or_default();
        // SAFETY: the caller vouches for the task, and its outputs are all written before they are completed.
        unsafe {
            if self.by_dots {
                dispatch!(self.isa, |simd| {
                    dot::run(simd, shape, [a, b], finish, &c_rows, columns.clone());
                    finish.complete(simd, &c_rows, columns.start, columns.len());
                });
            } else if self.streams() && finish.shifts.is_none() {
                let (a, a_strides, depth, pass_steps) = (a.as_ptr(), shape.a, shape.k, self.pass_steps);
                let stream = Stream { a, a_strides, b, storage, depth, pass_steps, finish, c_rows: &c_rows, columns };
                with_simd!(self.isa, |simd| stream.run(simd));
            } else {
                self.passes([a, b], storage, finish, &c_rows, columns, scratch);
            }
        }
    }

    /// Computes `columns` of the rows of C at `c_rows`; `a` starts at the first of those rows.
    unsafe fn passes(
        &self,
        [a, b]: [&[f32]; 2],
        storage: Storage,
        finish: &Finish,
        c_rows: &[usize],
        columns: Range<usize>,
        scratch: &mut [f32],
    ) {
        let (shape, lanes, rows) = (&self.shape, self.isa.lanes(), c_rows.len());
        let (a_copy, b_copy) = scratch.split_at_mut(self.a_copy);
        let mut a_rows = Rows::new();
        if self.a_copy == 0 {
            a_rows.extend(0, shape.a.row, rows);
        } else {
            for first in (0..rows).step_by(lanes) {
                a_rows.extend(first * self.pass_steps, 1, lanes.min(rows - first));
            }
        }
        let mut pace = Pace::default();
        for first in (0..shape.k.max(1)).step_by(self.pass_steps) {
            let steps = first..shape.k.min(first + self.pass_steps);
            let a_start = first * shape.a.column;
            let (start, step) = if self.a_copy == 0 || steps.is_empty() {
                (a.as_ptr().wrapping_add(a_start), shape.a.column)
            } else {
                let Strides { row: column_stride, column: row_stride } = shape.a;
                let matrix =
                    Matrix { data: &a[a_start..], rows: steps.len(), columns: rows, row_stride, column_stride };
                matrix.pack(self.isa, lanes, lanes * self.pass_steps, a_copy);
                (a_copy.as_ptr(), lanes)
            };
            let a = Lhs { start, rows: &a_rows, segments: &[0], steps: steps.len(), step };
            let finish = finish.pass(first == 0, steps.end == shape.k);
            let block = |b, columns| Block { a, b, finish, c_rows, columns };
            // SAFETY: the block is a part of the task, and B's panels hold whole vectors.
            let multiply = |b: Panels, columns: Range<usize>| unsafe { block(b, columns).run(self.isa) };
            if storage != Storage::F32 {
                let (width, wide) = (self.width, &mut b_copy[..self.width * steps.len()]);
                let start = |column: usize, step: usize| storage.floats(column * shape.k + step * width);
                for column in columns.clone().step_by(width) {
                    let narrow = &b[start(column, first)..];
                    dispatch!(self.isa, |simd| with_storage!(storage, STORAGE => STORAGE.widen(simd, narrow, wide)));
                    let end = columns.end.min(column + width);
                    let next = if end < columns.end { start(end, first) } else { start(columns.start, steps.end) };
                    let next = Some(Next(b.as_ptr().wrapping_add(next), 2 * width));
                    // SAFETY: as above.
                    unsafe { block(Panels::packed(wide, width, steps.len()), column..end).run_before(self.isa, next) };
                }
            } else if self.rhs == Rhs::Packed {
                let panels = Panels::packed(b, self.width, shape.k);
                multiply(panels.skip(first, columns.start), columns.clone());
            } else if self.b_copy == 0 || steps.is_empty() {
                let start = b.as_ptr();
                let panels = Panels { start, width: self.width, step: shape.b.row, panel: self.width };
                multiply(panels.skip(first, columns.start), columns.clone());
            } else {
                for column in columns.clone().step_by(PACKED_COLUMNS) {
                    let columns = column..columns.end.min(column + PACKED_COLUMNS);
                    let matrix = self.b_matrix(b, steps.clone(), columns.clone());
                    matrix.pack(self.isa, self.width, self.width * steps.len(), b_copy);
                    multiply(Panels::packed(b_copy, self.width, steps.len()), columns);
                }
            }
            pace.advance(cycles(self.isa, [rows, columns.len(), steps.len()]));
        }
    }
}

struct Task {
    matmul: usize,
    rows: Range<usize>,
    columns: Range<usize>,
}
