//! The small matmuls within a task of attention, on operands that it copies to its scratch.

use crate::dispatch;
use crate::gemm::block::{Block, Lhs, Panels, Rows, panel_width};
use crate::gemm::epilogue::Finish;
use crate::gemm::pack::{ALIGNMENT, Matrix};
use crate::simd::Isa;

/// Scratch that is handed out in whole cache lines.
pub(super) struct Room<'a>(pub &'a mut [f32]);

impl<'a> Room<'a> {
    /// The floats that a matrix takes at most, dense or packed.
    pub fn needed(isa: Isa, [rows, columns]: [usize; 2]) -> usize {
        (rows * columns.next_multiple_of(panel_width(isa, columns))).next_multiple_of(ALIGNMENT)
    }

    pub fn take(&mut self, len: usize) -> &'a mut [f32] {
        let (taken, rest) = std::mem::take(&mut self.0).split_at_mut(len.next_multiple_of(ALIGNMENT));
        self.0 = rest;
        &mut taken[..len]
    }

    /// A copy whose rows lie side by side.
    pub fn dense(&mut self, isa: Isa, matrix: Matrix) -> Matrix<'a> {
        let pitch = matrix.columns.next_multiple_of(isa.lanes());
        let copy = self.take(matrix.rows * pitch);
        matrix.pack(isa, pitch, 0, copy);
        Matrix::dense(copy, [matrix.rows, matrix.columns], pitch)
    }

    /// `factor` times `matrix`, as the right side of matmuls.
    pub fn packed(&mut self, isa: Isa, matrix: Matrix, factor: f32) -> Packed<'a> {
        let Matrix { rows, columns, .. } = matrix;
        let (width, pitch) = (panel_width(isa, columns), columns.next_multiple_of(isa.lanes()));
        let panels = self.take(rows * columns.next_multiple_of(width));
        panels[rows * (pitch / width * width)..].fill(0.0);
        matrix.pack(isa, width, rows * width, panels);
        if factor != 1.0 {
            dispatch!(isa, |_simd| panels.iter_mut().for_each(|x| *x *= factor));
        }
        Packed { panels, width, rows, columns, pitch }
    }
}

pub(super) struct Packed<'a> {
    pub panels: &'a [f32],
    width: usize,
    rows: usize,
    pub columns: usize,
    /// The columns up to whole vectors, which a row of a product has.
    pub pitch: usize,
}

/// Writes `a` times the rows of `b` from `first` on to `c`, or `adds` it.
pub(super) fn multiply(isa: Isa, a: Matrix, b: &Packed, first: usize, c: &mut [f32], adds: bool) {
    assert!((a.rows - 1) * a.row_stride + (a.columns - 1) * a.column_stride < a.data.len());
    assert!(first + a.columns <= b.rows && a.rows * b.pitch <= c.len());
    let (mut a_rows, mut c_rows) = (Rows::new(), Rows::new());
    a_rows.extend(0, a.row_stride, a.rows);
    c_rows.extend(0, b.pitch, a.rows);
    let block = Block {
        a: Lhs { start: a.data.as_ptr(), rows: &a_rows, segments: &[0], steps: a.columns, step: a.column_stride },
        b: Panels::packed(b.panels, b.width, b.rows).skip(first, 0),
        finish: Finish::store(c.as_mut_ptr()).pass(!adds, false),
        c_rows: &c_rows,
        columns: 0..b.pitch,
    };
    // SAFETY: the three matrices were just checked, and `b` holds whole panels.
    unsafe { block.run(isa) };
}

pub(super) fn is_finite(isa: Isa, numbers: &[f32]) -> bool {
    dispatch!(isa, |_simd| numbers.iter().fold(true, |all, number| all & number.is_finite()))
}
