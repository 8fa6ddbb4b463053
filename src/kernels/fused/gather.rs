//! Reading a tile of an input that is broadcast, strided or looked up.

use crate::View;
use crate::element::with_word;
use crate::view::{Axis, locate, merge_axes};

/// The elements of a view in row-major order, as runs along its innermost loop.
#[derive(Debug)]
pub(super) struct Gather {
    offset: isize,
    outer: Vec<Axis<1>>,
    run: Axis<1>,
    /// The elements repeat after this many.
    period: usize,
    element_size: usize,
}

impl Gather {
    pub fn new(view: &View, shape: &[usize], element_size: usize) -> Self {
        let mut outer =
            merge_axes(shape.iter().zip(&view.strides).map(|(&size, &stride)| Axis { size, strides: [stride] }));
        let varying = outer.iter().skip_while(|axis| axis.strides == [0]);
        let period = varying.fold(1usize, |period, axis| period.saturating_mul(axis.size)).max(1);
        let run = outer.pop().unwrap_or(Axis { size: 1, strides: [1] });
        Self { offset: view.offset as isize, outer, run, period, element_size }
    }

    /// Where the elements start, in bytes, if they follow each other with no gap.
    pub fn dense_offset(&self) -> Option<usize> {
        (self.outer.is_empty() && self.run.strides == [1]).then_some(self.offset as usize * self.element_size)
    }

    pub fn run_len(&self) -> usize {
        self.run.size
    }

    /// Gives elements `start..start + len`, from `source` itself or copied to `tile`. `held` says which elements `tile`
    /// has already, so that a broadcast operand is not written out again and again.
    ///
    /// # Safety
    /// `source` must cover the view, which has those elements, and `tile` must have room for them.
    pub unsafe fn read(
        &self,
        source: *const u8,
        start: usize,
        len: usize,
        tile: *mut u8,
        held: &mut [usize; 2],
    ) -> *const u8 {
        let (run, within) = (start / self.run.size, start % self.run.size);
        let in_one_run = within + len <= self.run.size;
        if in_one_run && self.run.strides == [1] {
            let offset = self.offset + locate(&self.outer, run)[0] + within as isize;
            // SAFETY: the element is in the view.
            return unsafe { source.offset(offset * self.element_size as isize) };
        }
        let alike = if in_one_run && self.run.strides == [0] { start - within } else { start };
        let phase = alike % self.period;
        if held[0] != phase || held[1] < len {
            *held = [phase, len];
            // SAFETY: the contract is the caller's own.
            with_word!(self.element_size, Word => unsafe {
                self.copy::<Word>(source.cast(), run, within, std::slice::from_raw_parts_mut(tile.cast(), len))
            });
        }
        tile
    }

    /// # Safety
    /// `source` must cover the view, which has `tile.len()` elements from the given place on.
    unsafe fn copy<T: Copy>(&self, source: *const T, mut run: usize, mut within: usize, mut tile: &mut [T]) {
        let (next, [stride]) = (self.outer.last().unwrap_or(&Axis::UNIT), self.run.strides);
        while !tile.is_empty() {
            let mut offset = self.offset + locate(&self.outer, run)[0];
            for _ in run % next.size..next.size {
                let count = tile.len().min(self.run.size - within);
                let (piece, rest) = tile.split_at_mut(count);
                // SAFETY: the piece is not empty, and lies within one run of the view.
                unsafe {
                    let from = source.offset(offset + within as isize * stride);
                    match stride {
                        0 => piece.fill(*from),
                        1 => piece.copy_from_slice(std::slice::from_raw_parts(from, count)),
                        _ => (0..).zip(piece).for_each(|(at, to)| *to = *from.offset(at * stride)),
                    }
                }
                if rest.is_empty() {
                    return;
                }
                (tile, run, within, offset) = (rest, run + 1, 0, offset + next.strides[0]);
            }
        }
    }
}

/// Rows of one input, in the order in which another names them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Rows {
    pub slots: usize,
    pub table: usize,
    pub row_bytes: usize,
}

impl Rows {
    /// Fills `tile` with the bytes from `start` on.
    pub fn read(&self, inputs: &[&[u8]], start: usize, mut tile: &mut [u8]) {
        let (mut slots, mut within) =
            (&inputs[self.slots].as_chunks().0[start / self.row_bytes..], start % self.row_bytes);
        while !tile.is_empty() {
            let (piece, rest) = tile.split_at_mut(tile.len().min(self.row_bytes - within));
            let row = u32::from_ne_bytes(slots[0]) as usize;
            piece.copy_from_slice(&inputs[self.table][row * self.row_bytes + within..][..piece.len()]);
            (tile, slots, within) = (rest, &slots[1..], 0);
        }
    }
}
