//! Copying a convolution's weights into one panel for each tap.

use std::ops::Range;

use super::shape::Correlation;
use crate::dispatch;
use crate::gemm::pack::{Matrix, scale_columns};
use crate::simd::{Isa, Simd};

/// Some weights of one group: no more output channels than a panel has columns.
pub(super) struct Slab<'a> {
    pub shape: &'a Correlation,
    pub weights: &'a [f32],
    /// One for each output channel of every group.
    pub scales: Option<&'a [f32]>,
    pub group: usize,
    pub inputs: Range<usize>,
    pub outputs: Range<usize>,
}

impl Slab<'_> {
    /// Writes a panel `width` wide for each tap, with a row per input channel. The panels start `pitch` apart.
    pub fn pack(&self, isa: Isa, width: usize, pitch: usize, panels: &mut [f32]) {
        let (taps, len) = (self.shape.taps(), self.inputs.len() * width);
        assert!(self.outputs.len() <= width && width.is_multiple_of(isa.lanes()));
        let panels = &mut panels[..(taps - 1) * pitch + len];
        match self.tap_direction().filter(|_| 2 * taps > isa.lanes()) {
            Some(direction) => dispatch!(isa, |simd| self.transpose(simd, direction, width, pitch, panels)),
            None => (0..taps).for_each(|tap| self.matrix(tap).pack(isa, width, 0, &mut panels[tap * pitch..])),
        }
        let scales = self.scales.map(|scales| &scales[self.group * self.shape.outputs..]);
        for tap in 0..taps {
            scale_columns(&mut panels[tap * pitch..][..len], width, scales, self.outputs.clone());
        }
    }

    /// The weights of one tap, with a row per input channel.
    fn matrix(&self, tap: usize) -> Matrix<'_> {
        let (row_stride, column_stride) = (self.shape.weight_input, self.shape.weight_output);
        let corner = self.inputs.start * row_stride + self.outputs.start * column_stride;
        let data = &self.weights[self.shape.weight_offset(self.group, tap) + corner..];
        Matrix { data, rows: self.inputs.len(), columns: self.outputs.len(), row_stride, column_stride }
    }

    /// 1 or -1, if each tap's weight lies just after or just before that of the tap before.
    fn tap_direction(&self) -> Option<isize> {
        [1, -1].into_iter().find(|&direction| {
            let mut axes = self.shape.axes.iter().rev().filter(|axis| axis.kernel > 1);
            axes.try_fold(direction, |stride, axis| (axis.tap_stride == stride).then(|| stride * axis.kernel as isize))
                .is_some()
        })
    }

    /// Reads vectors of adjacent taps, which is several times faster than gathering each tap's channels.
    #[inline(always)]
    fn transpose<S: Simd>(&self, simd: S, direction: isize, width: usize, pitch: usize, panels: &mut [f32]) {
        let taps = self.shape.taps();
        let lowest = if direction == 1 { 0 } else { taps - 1 };
        let (matrix, step) = (self.matrix(lowest), direction * pitch as isize);
        let Matrix { data, rows, columns, row_stride, column_stride } = matrix;
        assert!((rows - 1) * row_stride + (columns - 1) * column_stride + taps <= data.len());
        for row in 0..rows {
            for tap in (0..taps).step_by(S::LANES) {
                for column in (0..columns).step_by(S::LANES) {
                    let sizes = [S::LANES.min(taps - tap), S::LANES.min(columns - column)];
                    // SAFETY: the weights were checked just now, and the panels by `pack`.
                    unsafe {
                        let from = data.as_ptr().add(row * row_stride + column * column_stride + tap);
                        let to = panels.as_mut_ptr().add(lowest * pitch + row * width + column);
                        matrix.transpose_square(simd, from, to.offset(tap as isize * step), step, sizes);
                    }
                }
            }
        }
    }
}
