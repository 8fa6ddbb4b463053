//! What the algorithms have in common: the data of a task, and the way from its sums to the epilogue.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use super::epilogue::{Finish, Sums};
use super::outliers::Outliers;
use super::plan::Plan;
use super::{Bytes, CHUNK};
use crate::conv::window::Region;
use crate::gemm::block::{MAX_ROWS, Rows};
use crate::gemm::cycles;
use crate::pool::Pace;
use crate::simd::Term;
use crate::with_simd;

/// One box of one group.
pub(super) struct Task<'a> {
    pub plan: &'a Plan,
    pub region: Region,
    pub group: usize,
    pub columns: Range<usize>,
    pub data: Bytes<'a>,
    /// That of the data once they are unsigned.
    pub zero_point: i32,
    pub packed: &'a [u8],
    pub outliers: Option<Outliers<'a>>,
    pub finish: &'a Finish<'a>,
}

impl Task<'_> {
    /// Copies the data that the box reads. Gives that, and the place in it of each of the walk's pixels.
    pub fn open<'w, T: Term>(&self, window: &'w mut [f32]) -> (&'w [T], Rows) {
        let (Plan { walk, window: layout, groups: [groups, _], .. }, window) = (self.plan, cast_slice_mut(window));
        let (channels, flip) = (walk.groups * walk.inputs / groups, if self.data.is_signed { 0x80 } else { 0 });
        let convert = |from: &[u8], to: &mut [T]| to.iter_mut().zip(from).for_each(|(to, &x)| *to = T::of(x ^ flip));
        let channels = self.group * channels..(self.group + 1) * channels;
        layout.fill(walk, &self.region, channels, self.data.bytes, window, (T::of(self.zero_point as u8), convert));
        let mut rows = Rows::new();
        self.region.offsets(0, layout.pixel_strides, self.region.extents[3], &mut rows);
        (window, rows)
    }

    pub fn output_rows(&self) -> Rows {
        let mut rows = Rows::new();
        self.region.output_offsets(&self.plan.shape, &mut rows);
        rows
    }

    /// Lets `multiply` write the sums of each chunk of the columns, in rows of [`CHUNK`], and finishes them. The rows
    /// are those of the pixels at `inputs` in the window and at `outputs` in the result.
    pub fn for_each_chunk<T: Term>(
        &self,
        (window, inputs): (&[T], &[usize]),
        outputs: &[usize],
        sums: &mut [f32],
        multiply: &mut dyn FnMut(Range<usize>, &mut [f32]),
    ) {
        let Plan { isa, packing, segments, .. } = self.plan;
        let (totals, zero_points) = packing.columns(self.packed);
        let mut row_totals = [0; MAX_ROWS];
        if zero_points.is_some() {
            let total = |run: &[T]| run.iter().fold(0i32, |total, &term| total.wrapping_add(term.into()));
            for (row_total, row) in row_totals.iter_mut().zip(inputs) {
                let runs = segments.iter().map(|segment| &window[row + segment..][..packing.run_terms()]);
                *row_total = runs.map(total).fold(0, i32::wrapping_add);
            }
        }
        let (zero_point, first) = (self.zero_point.wrapping_add(T::of(0).into()), self.group * self.plan.groups[1]);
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
