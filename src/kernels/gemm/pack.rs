//! Copying a strided matrix into the panels that the micro-kernel reads.

use std::ops::Range;

use crate::dispatch;
use crate::simd::{Isa, MAX_LANES, Simd, Vector};

/// A matrix somewhere in a slice.
#[derive(Clone, Copy)]
pub(crate) struct Matrix<'a> {
    pub data: &'a [f32],
    pub rows: usize,
    pub columns: usize,
    pub row_stride: usize,
    pub column_stride: usize,
}

impl<'a> Matrix<'a> {
    /// With rows that start `pitch` apart.
    pub fn dense(data: &'a [f32], [rows, columns]: [usize; 2], pitch: usize) -> Self {
        Self { data, rows, columns, row_stride: pitch, column_stride: 1 }
    }

    pub fn rows(self, rows: Range<usize>) -> Self {
        Self { data: &self.data[rows.start * self.row_stride..], rows: rows.len(), ..self }
    }

    pub fn transposed(self) -> Self {
        let Self { data, rows, columns, row_stride, column_stride } = self;
        Self { data, rows: columns, columns: rows, row_stride: column_stride, column_stride: row_stride }
    }

    /// Copies each `width` columns, a whole number of vectors, to a row-major panel; panels start `pitch` apart.
    /// The last vector of a row is filled with zeros.
    pub fn pack(&self, isa: Isa, width: usize, pitch: usize, panels: &mut [f32]) {
        if self.rows == 0 || self.columns == 0 {
            return;
        }
        assert!((self.rows - 1) * self.row_stride + (self.columns - 1) * self.column_stride < self.data.len());
        assert!((self.columns - 1) / width * pitch + self.rows * width <= panels.len());
        assert!(width.is_multiple_of(isa.lanes()));
        let panels = panels.as_mut_ptr();
        // SAFETY: both ends were just checked.
        dispatch!(isa, |simd| unsafe {
            match (self.row_stride, self.column_stride) {
                (_, 1) => self.copy_rows(simd, width, pitch, panels),
                (1, _) => self.transpose(simd, width, pitch, panels),
                _ => self.gather(simd, width, pitch, panels),
            }
        })
    }

    #[inline(always)]
    unsafe fn copy_rows<S: Simd>(&self, simd: S, width: usize, pitch: usize, panels: *mut f32) {
        // A few rows at a time: long runs for the prefetcher on one side, whole lines on the other.
        const ROWS: usize = 8;
        for first in (0..self.rows).step_by(ROWS) {
            let rows = ROWS.min(self.rows - first);
            let (mut panel, mut inside) = (first * width, 0);
            for column in (0..self.columns).step_by(S::LANES) {
                let lanes = S::LANES.min(self.columns - column);
                // SAFETY: the rows and columns are the matrix's, for which the caller vouches.
                unsafe {
                    let from = self.data.as_ptr().add(first * self.row_stride + column);
                    let to = panels.add(panel + inside);
                    if rows == ROWS && lanes == S::LANES {
                        for row in 0..ROWS {
                            simd.read(from.add(row * self.row_stride)).write(to.add(row * width));
                        }
                    } else {
                        for row in 0..rows {
                            simd.read_partial(from.add(row * self.row_stride), lanes).write(to.add(row * width));
                        }
                    }
                }
                inside += S::LANES;
                if inside == width {
                    (panel, inside) = (panel + pitch, 0);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn transpose<S: Simd>(&self, simd: S, width: usize, pitch: usize, panels: *mut f32) {
        for column in (0..self.columns).step_by(S::LANES) {
            let lanes = S::LANES.min(self.columns - column);
            let strip = column / width * pitch + column % width;
            for row in (0..self.rows).step_by(S::LANES) {
                let rows = S::LANES.min(self.rows - row);
                // SAFETY: the rows and columns are the matrix's, for which the caller vouches.
                unsafe {
                    let from = self.data.as_ptr().add(row + column * self.column_stride);
                    let to = panels.add(strip + row * width);
                    self.transpose_square(simd, from, to, width as isize, [rows, lanes]);
                }
            }
        }
    }

    /// Turns up to a vector of adjacent elements from each of up to a vector of columns into rows `step` apart.
    ///
    /// # Safety
    /// Those elements must be valid from `from` on, and a whole vector for each row from `to` on.
    #[inline(always)]
    pub unsafe fn transpose_square<S: Simd>(
        &self,
        simd: S,
        from: *const f32,
        to: *mut f32,
        step: isize,
        sizes: [usize; 2],
    ) {
        // SAFETY: the contract is the caller's own. Constant sizes make a loop without branches.
        unsafe {
            if sizes == [S::LANES; 2] {
                self.transpose_part(simd, from, to, step, [S::LANES; 2]);
            } else {
                self.transpose_part(simd, from, to, step, sizes);
            }
        }
    }

    #[inline(always)]
    unsafe fn transpose_part<S: Simd>(
        &self,
        simd: S,
        from: *const f32,
        to: *mut f32,
        step: isize,
        [rows, columns]: [usize; 2],
    ) {
        let mut square = [simd.zero(); MAX_LANES];
        for (column, vector) in square[..S::LANES].iter_mut().enumerate() {
            if column < columns {
                // SAFETY: the caller vouches for `rows` by `columns` elements.
                *vector = unsafe { simd.read_lanes(from.add(column * self.column_stride), rows) };
            }
        }
        simd.transpose(&mut square);
        for (row, vector) in square[..S::LANES].iter().enumerate() {
            if row < rows {
                // SAFETY: as above.
                unsafe { vector.write(to.offset(row as isize * step)) };
            }
        }
    }

    #[inline(always)]
    unsafe fn gather<S: Simd>(&self, simd: S, width: usize, pitch: usize, panels: *mut f32) {
        for column in (0..self.columns).step_by(S::LANES) {
            let lanes = S::LANES.min(self.columns - column);
            let strip = column / width * pitch + column % width;
            for row in 0..self.rows {
                // SAFETY: the rows and columns are the matrix's, for which the caller vouches.
                unsafe {
                    let from = self.data.as_ptr().add(row * self.row_stride + column * self.column_stride);
                    let to = panels.add(strip + row * width);
                    simd.zero().write(to);
                    for lane in 0..lanes {
                        to.add(lane).write(from.add(lane * self.column_stride).read());
                    }
                }
            }
        }
    }
}

/// Multiplies `columns` of the rows of a panel `width` wide by their `scales`, if there are any.
pub(crate) fn scale_columns(panel: &mut [f32], width: usize, scales: Option<&[f32]>, columns: Range<usize>) {
    let Some(scales) = scales.map(|scales| &scales[columns]) else { return };
    for row in panel.chunks_exact_mut(width) {
        row.iter_mut().zip(scales).for_each(|(weight, scale)| *weight *= scale);
    }
}

/// The floats that [`aligned`] may skip.
pub(crate) const ALIGNMENT: usize = 16;

/// `scratch` from its first cache line on.
pub(crate) fn aligned(scratch: &mut [f32]) -> &mut [f32] {
    let skip = scratch.as_ptr().align_offset(4 * ALIGNMENT).min(scratch.len());
    &mut scratch[skip..]
}
