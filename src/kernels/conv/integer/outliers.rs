//! Makes x86's product of bytes exact, where the processor has no better one.
//!
//! It adds the products of two neighbouring weights in 16 bits, which saturates only if those weights add up to more than
//! 128 in size. Few trained ones do. The second of each such pair is taken out of its panel, and multiplied by itself.
//!
//! The list of them begins with where those of each panel start in it, and where they end. It begins with 0 if there
//! were too many.

use super::pack::Packing;
use super::plan::{Algorithm, Plan};
use super::{CHUNK, winograd};
use crate::conv::ConvShape;
use crate::gemm::pack::ALIGNMENT;
use crate::simd::{Dots, Term};

/// Those of AVX2.
pub(super) const MIN_LANES: usize = 8;

/// With an outlier for more than one in so many weights, they would cost what the others save.
const RARITY: usize = 160;

/// The outliers that go through the rows together.
const BATCH: usize = 32;

/// An outlier is a word: its weight in the lowest byte, then its column, then its term.
const COLUMN_SHIFT: usize = 8;
const TERM_SHIFT: usize = COLUMN_SHIFT + CHUNK.ilog2() as usize;

/// Whether to try this in the place of a `plan` for `shape`. The batch and the image have no say.
pub(super) fn suit(plan: &Plan, shape: &ConvShape) -> bool {
    matches!(plan.dots, Dots::Pairs(isa) if isa.lanes() >= MIN_LANES)
        && plan.algorithm == Algorithm::Direct
        && !winograd::suits(plan.dots, &plan.shape, [1, 2].map(|axis| shape.axes[axis].stride))
        && plan.packing.depth < 1 << (32 - TERM_SHIFT)
        && plan.packing.bytes() < u32::MAX as usize
}

/// Of the list: whole cache lines.
pub(super) fn bytes(packing: &Packing) -> usize {
    4 * (packing.each_panel().len() + 1 + packing.bytes() / RARITY).next_multiple_of(ALIGNMENT)
}

/// Moves the outliers from `packed` to the `list`, and says whether they fit.
pub(super) fn take_out(packing: &Packing, packed: &mut [u8], list: &mut [u32]) -> bool {
    let saturates = |pair: &[u8; 2]| (i16::from(pair[0] as i8) + i16::from(pair[1] as i8)).abs() > 128;
    let mut end = packing.each_panel().len() + 1;
    list[0] = end as u32;
    for (number, (.., span)) in packing.each_panel().enumerate() {
        let (row_pairs, pairs) = (2 * span.len() / packing.depth, packed[span].as_chunks_mut().0);
        for (row, pairs) in pairs.chunks_exact_mut(row_pairs).enumerate() {
            if !pairs.iter().fold(false, |any, pair| any | saturates(pair)) {
                continue;
            }
            for (at, pair) in pairs.iter_mut().enumerate().filter(|(_, pair)| saturates(pair)) {
                if end == list.len() {
                    list[0] = 0;
                    return false;
                }
                let place = (4 * row + at % 2 * 2 + 1) << TERM_SHIFT | (at / 2) << COLUMN_SHIFT;
                (list[end], end) = (place as u32 | u32::from(std::mem::take(&mut pair[1])), end + 1);
            }
        }
        list[number + 1] = end as u32;
    }
    true
}

#[derive(Clone, Copy)]
pub(super) struct Outliers<'a>(&'a [u32]);

impl<'a> Outliers<'a> {
    pub fn open(list: &'a [u32]) -> Option<Self> {
        list.first().is_some_and(|&start| start != 0).then_some(Self(list))
    }

    /// The term, the column and the weight of each in the panel with this number.
    fn of(self, panel: usize) -> impl Iterator<Item = (usize, usize, i8)> {
        let words = self.0[self.0[panel] as usize..self.0[panel + 1] as usize].iter().map(|&word| word as usize);
        words.map(|word| (word >> TERM_SHIFT, (word >> COLUMN_SHIFT) % CHUNK, word as i8))
    }

    pub fn put_back(self, packing: &Packing, panel: usize, bytes: &mut [u8]) {
        let width = bytes.len() / packing.depth;
        self.of(panel)
            .for_each(|(term, column, weight)| bytes[(term / 4 * width + column) * 4 + term % 4] = weight as u8);
    }

    /// Adds the products that a panel lacks to its `sums`, for the pixels at `rows` in a `window`.
    pub fn add<T: Term>(self, plan: &Plan, panel: usize, (window, rows): (&[T], &[usize]), sums: &mut [i32]) {
        // They are in the order of their terms, but for those of one row of the panel, which lies in one segment.
        let (mut segment, mut first, last_row) = (0, 0, rows.iter().copied().max().unwrap_or(0));
        let (mut outliers, sums) = (self.of(panel), &mut sums[..(rows.len() - 1) * CHUNK + plan.packing.width]);
        loop {
            let (mut batch, mut len) = ([(0, 0, 0); BATCH], 0);
            for (term, column, weight) in outliers.by_ref().take(BATCH) {
                while term >= first + plan.packing.run_len {
                    (segment, first) = (segment + 1, first + plan.packing.run_len);
                }
                let at = plan.segments[segment] + term - first;
                assert!(at + last_row < window.len() && column < plan.packing.width);
                (batch[len], len) = ((at, column as u32, weight.into()), len + 1);
            }
            if len == 0 {
                return;
            }
            // A few rows at a time: down all of them, both operands would fall into the same few sets of the cache.
            let (fours, rest) = rows.as_chunks::<4>();
            // SAFETY: the last row was checked for each outlier.
            unsafe {
                for (index, rows) in fours.iter().enumerate() {
                    add_batch(&batch[..len], window, rows, &mut sums[4 * index * CHUNK..]);
                }
                for (index, &row) in (4 * fours.len()..).zip(rest) {
                    add_batch(&batch[..len], window, &[row], &mut sums[index * CHUNK..]);
                }
            }
        }
    }
}

/// # Safety
/// Each row must have each place of the `batch` in the window, and each of its columns in the sums.
#[inline(always)]
unsafe fn add_batch<T: Term, const R: usize>(
    batch: &[(usize, u32, i32)],
    window: &[T],
    rows: &[usize; R],
    sums: &mut [i32],
) {
    let rows = rows.map(|row| window.as_ptr().wrapping_add(row));
    for &(at, column, weight) in batch {
        for (index, row) in rows.iter().enumerate() {
            // SAFETY: the contract is the caller's own.
            let (sum, term) = unsafe { (sums.get_unchecked_mut(index * CHUNK + column as usize), *row.add(at)) };
            *sum = sum.wrapping_add(term.into() * weight);
        }
    }
}
