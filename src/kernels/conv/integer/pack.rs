//! The packed form of 8-bit weights.
//!
//! A cache line says whether any zero point is left once the weights are signed. Then come, for each output channel, the
//! total of its weights less that zero point, and the zero points themselves. The weights follow in panels by group, in
//! which a column has as many terms in a row as a lane multiplies at once. Depthwise ones take a word each, less their
//! zero point, in a row for each tap.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use super::{Bytes, CHUNK};
use crate::Context;
use crate::conv::shape::Correlation;
use crate::gemm::block::{panel_width, part};
use crate::gemm::pack::ALIGNMENT;
use crate::pool::SharedMut;
use crate::simd::{Isa, TILE_BYTES, TILE_SIDE};

/// It depends on neither the batch nor the image.
#[derive(Clone, Debug)]
pub(super) struct Packing {
    shape: Correlation,
    /// The terms that a column has in a row.
    lane_terms: usize,
    /// The columns of a panel, and of all panels of a group. The last panel may be narrower.
    pub width: usize,
    padded_columns: usize,
    /// The taps that lie side by side in a window, and their terms with the zeros that follow them.
    pub run: usize,
    pub run_len: usize,
    /// The terms of a column, with all zeros.
    pub depth: usize,
}

impl Packing {
    pub fn new(isa: Isa, shape: Correlation, lane_terms: usize, has_tiles: bool) -> Self {
        if shape.is_depthwise() {
            let (padded_columns, depth) = (shape.groups.next_multiple_of(CHUNK), shape.taps());
            return Self { shape, lane_terms: 1, width: CHUNK, padded_columns, run: 1, run_len: 1, depth };
        }
        let run = if shape.axes[2].dilation == 1 { shape.axes[2].kernel } else { 1 };
        let (width, column_unit, run_unit, depth_unit) = match has_tiles {
            true => (TILE_SIDE, TILE_SIDE, 1, TILE_BYTES),
            false => (panel_width(isa, usize::MAX / 2), isa.lanes(), 4, 1),
        };
        let run_len = (run * shape.inputs).next_multiple_of(run_unit);
        let depth = (shape.taps() / run * run_len).next_multiple_of(depth_unit);
        let padded_columns = shape.outputs.next_multiple_of(column_unit);
        Self { shape, lane_terms, width, padded_columns, run, run_len, depth }
    }

    /// Without the zeros.
    pub fn run_terms(&self) -> usize {
        self.run * self.shape.inputs
    }

    /// The words of the totals, and those of the zero points. A whole vector can be read at any channel.
    fn list_len(&self) -> usize {
        (self.shape.groups * self.shape.outputs).next_multiple_of(ALIGNMENT) + ALIGNMENT
    }

    fn header_bytes(&self) -> usize {
        4 * (ALIGNMENT + 2 * self.list_len())
    }

    pub fn bytes(&self) -> usize {
        let columns = self.padded_columns * if self.shape.is_depthwise() { 4 } else { self.shape.groups };
        (self.header_bytes() + columns * self.depth).next_multiple_of(4 * ALIGNMENT)
    }

    fn lists<'p>(&self, packed: &'p [u8]) -> (&'p [i32], &'p [i32]) {
        cast_slice(&packed[4 * ALIGNMENT..self.header_bytes()]).split_at(self.list_len())
    }

    /// The totals, and the zero points if the sums lack them.
    pub fn columns<'p>(&self, packed: &'p [u8]) -> (&'p [i32], Option<&'p [i32]>) {
        let (totals, zero_points) = self.lists(packed);
        (totals, (packed[0] != 0).then_some(zero_points))
    }

    /// The bytes of the panels that hold `columns` of a group, which begin one.
    fn span(&self, group: usize, columns: Range<usize>) -> Range<usize> {
        let start = |column: usize| self.header_bytes() + (group * self.padded_columns + column) * self.depth;
        start(columns.start)..start(columns.end.next_multiple_of(self.width).min(self.padded_columns))
    }

    /// Of the panel that holds `column`, counted through all groups.
    pub fn panel_number(&self, group: usize, column: usize) -> usize {
        group * self.shape.outputs.div_ceil(self.width) + column / self.width
    }

    /// The group, the columns and the bytes of each panel.
    pub fn each_panel(&self) -> impl ExactSizeIterator<Item = (usize, Range<usize>, Range<usize>)> {
        let count = self.shape.outputs.div_ceil(self.width);
        (0..self.shape.groups * count).map(move |index| {
            let (group, columns) = (index / count, part(index % count, self.width, self.shape.outputs));
            (group, columns.clone(), self.span(group, columns))
        })
    }

    pub fn panels<'p>(&self, packed: &'p [u8], group: usize, columns: Range<usize>) -> &'p [u8] {
        &packed[self.span(group, columns)]
    }

    /// The rows of depthwise weights, and the words of one.
    pub fn taps<'p>(&self, packed: &'p [u8]) -> (&'p [f32], usize) {
        (cast_slice(&packed[self.header_bytes()..]), self.padded_columns)
    }

    /// Calls `visit(plain, packed)` with the offsets of each term of the first of `columns`, the latter in their panel.
    #[inline(always)]
    fn for_each_term(&self, group: usize, columns: &Range<usize>, mut visit: impl FnMut(usize, usize)) {
        let (shape, within) = (&self.shape, self.lane_terms - 1);
        let width = self.span(group, columns.clone()).len() / self.depth;
        for tap in 0..shape.taps() {
            let plain = shape.weight_offset(group, tap) + columns.start * shape.weight_output;
            let first = tap / self.run * self.run_len + tap % self.run * shape.inputs;
            for (input, term) in (first..first + shape.inputs).enumerate() {
                visit(plain + input * shape.weight_input, (term & !within) * width + (term & within));
            }
        }
    }

    /// Calls `visit(channel, plain, packed)` with the offsets of each depthwise weight, the latter in words.
    fn for_each_tap(&self, mut visit: impl FnMut(usize, usize, usize)) {
        for tap in 0..self.shape.taps() {
            let start = self.shape.weight_offset(0, tap);
            for channel in 0..self.shape.groups {
                visit(channel, start + channel * self.shape.weight_group, tap * self.padded_columns + channel);
            }
        }
    }

    pub fn pack(&self, cx: &Context, weights: Bytes, zero_points: &[i32], packed: &mut [u8]) {
        let (shape, packed, flip) =
            (&self.shape, &mut packed[..self.bytes()], if weights.is_signed { 0 } else { 0x80 });
        packed.fill(0);
        let (header, body) = packed.split_at_mut(self.header_bytes());
        let (flag, lists) = header.split_at_mut(4 * ALIGNMENT);
        let (totals, moved) = cast_slice_mut::<u8, i32>(lists).split_at_mut(self.list_len());
        let moved = &mut moved[..shape.groups * shape.outputs];
        moved.iter_mut().zip(zero_points.iter().cycle()).for_each(|(to, from)| *to = from.wrapping_sub(flip.into()));
        if shape.is_depthwise() {
            let words = cast_slice_mut::<u8, u32>(body);
            return self.for_each_tap(|channel, plain, at| {
                let weight = i32::from((weights.bytes[plain] ^ flip) as i8).wrapping_sub(moved[channel]);
                (words[at], totals[channel]) = ((weight as u16).into(), totals[channel].wrapping_add(weight));
            });
        }
        flag[0] = moved.iter().any(|&point| point != 0).into();
        let (count, cycles, terms) = (shape.outputs.div_ceil(self.width), 2 * body.len(), shape.taps() * shape.inputs);
        let (body, totals, header) = (SharedMut::new(body), SharedMut::new(totals), self.header_bytes());
        cx.for_each(shape.groups * count, cycles, |index| {
            let (group, columns) = (index / count, part(index % count, self.width, shape.outputs));
            let (span, first) = (self.span(group, columns.clone()), group * shape.outputs + columns.start);
            // SAFETY: a panel and its channels are one task's.
            let (panel, totals) = unsafe {
                (body.slice(span.start - header..span.end - header), totals.slice(first..first + columns.len()))
            };
            self.for_each_term(group, &columns, |plain, at| {
                let from = &weights.bytes[plain..=plain + (totals.len() - 1) * shape.weight_output];
                let to = &mut panel[at..=at + (totals.len() - 1) * self.lane_terms];
                for (column, total) in totals.iter_mut().enumerate() {
                    // SAFETY: both slices end with the last column.
                    unsafe {
                        let weight = from.get_unchecked(column * shape.weight_output) ^ flip;
                        *to.get_unchecked_mut(column * self.lane_terms) = weight;
                        *total = total.wrapping_add((weight as i8).into());
                    }
                }
            });
            for (total, point) in totals.iter_mut().zip(&moved[first..]) {
                *total = total.wrapping_sub(point.wrapping_mul(terms as i32));
            }
        });
    }

    /// `restore` is given the number and a copy of each panel, to make it what was packed.
    pub fn unpack(&self, packed: &[u8], is_signed: bool, weights: &mut [u8], restore: impl Fn(usize, &mut [u8])) {
        let (shape, flip) = (&self.shape, if is_signed { 0 } else { 0x80 });
        if shape.is_depthwise() {
            let (words, zero_points) = (self.taps(packed).0, self.lists(packed).1);
            return self.for_each_tap(|channel, plain, at| {
                weights[plain] = (words[at].to_bits() as u8).wrapping_add(zero_points[channel] as u8) ^ flip;
            });
        }
        for (number, (group, columns, span)) in self.each_panel().enumerate() {
            let mut panel = packed[span].to_vec();
            restore(number, &mut panel);
            self.for_each_term(group, &columns, |plain, at| {
                for column in 0..columns.len() {
                    weights[plain + column * shape.weight_output] = panel[at + column * self.lane_terms] ^ flip;
                }
            });
        }
    }
}
