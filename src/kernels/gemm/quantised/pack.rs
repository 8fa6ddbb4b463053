//! The packed form of quantised weights.
//!
//! A cache line holds the zero point, where there is only one. Panels of columns follow. For each block a panel has a row
//! of scales, perhaps one of zero points, and rows of words. A word holds the next terms of one column, made unsigned: four
//! bytes, whose lower halves hold the first four terms of eight, and whose upper halves the others.

use super::QuantisedGemm;
use crate::Context;
use crate::gemm::block::part;
use crate::gemm::pack::ALIGNMENT;

/// A matrix of `[k, n]` weights, each of which stands for `scale * (value - zero_point)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct QuantisedWeights {
    pub n: usize,
    pub k: usize,
    /// 4 or 8. Of two values in a byte, the first is in the lower half.
    pub bits: usize,
    pub is_signed: bool,
    /// The terms that share a scale: a multiple of 8. The last block may be short.
    pub block: usize,
    /// The values from one term to the next, and from one column to the next.
    pub strides: [usize; 2],
    /// From one block to the next, and from one column to the next.
    pub scale_strides: [usize; 2],
    pub zero_point_strides: [usize; 2],
}

/// The tensors that [`QuantisedWeights`] describes.
#[derive(Clone, Copy)]
pub struct Sources<'a> {
    pub values: &'a [u8],
    pub scales: &'a [f32],
    pub zero_points: &'a [f32],
}

impl QuantisedWeights {
    pub(super) fn has_zero_points(&self) -> bool {
        self.zero_point_strides != [0, 0]
    }

    pub fn blocks(&self) -> usize {
        self.k.div_ceil(self.block)
    }

    /// The rows of a block that come before its words, and those of words.
    pub(super) fn block_rows(&self) -> [usize; 2] {
        [1 + usize::from(self.has_zero_points()), self.block * self.bits / 32]
    }

    /// What makes a value unsigned, both in its bits and in its zero point.
    fn flip(&self) -> u32 {
        u32::from(self.is_signed) << (self.bits - 1)
    }

    /// The byte that holds a value, and its place there.
    fn place(&self, term: usize, column: usize) -> (usize, usize) {
        let bit = (term * self.strides[0] + column * self.strides[1]) * self.bits;
        (bit / 8, bit % 8)
    }

    /// The terms from `first` on that fill a word. Those past the end are zero.
    #[inline(always)]
    fn word(&self, values: &[u8], first: usize, column: usize) -> u32 {
        let (count, (byte, shift)) = (if self.bits == 4 { 8 } else { 4 }, self.place(first, column));
        if self.strides[0] == 1 && shift == 0 && first + count <= self.k {
            let word = u32::from_le_bytes(*values[byte..].first_chunk().expect("the weights are too short"));
            let spread = |half: u32| {
                let bytes = (half | half << 8) & 0x00ff_00ff;
                (bytes | bytes << 4) & 0x0f0f_0f0f
            };
            return match self.bits {
                4 => (spread(word & 0xffff) | spread(word >> 16) << 4) ^ (self.flip() * 0x1111_1111),
                _ => word ^ (self.flip() * 0x0101_0101),
            };
        }
        (first..self.k.min(first + count)).fold(0, |word, term| {
            let (byte, shift) = self.place(term, column);
            word | (u32::from(values[byte] >> shift) & ((1 << self.bits) - 1) ^ self.flip()) << shift_of(term - first)
        })
    }
}

/// Where a word has its term with this number.
#[inline(always)]
pub(super) const fn shift_of(term: usize) -> u32 {
    (term % 4 * 8 + term / 4 * 4) as u32
}

impl QuantisedGemm {
    pub(super) fn block_len(&self) -> usize {
        self.weights.block_rows().iter().sum::<usize>() * self.width
    }

    pub(super) fn panel_len(&self) -> usize {
        self.weights.blocks() * self.block_len()
    }

    /// The floats that [`Self::pack`] writes. They are read fastest from the start of a cache line.
    pub fn packed_len(&self) -> usize {
        ALIGNMENT + self.weights.n.div_ceil(self.width) * self.panel_len()
    }

    /// The result suits any plan with the same weights and instruction set.
    pub fn pack(&self, cx: &Context, sources: Sources, packed: &mut [f32]) {
        let (weights, ([lists, _], cycles)) = (&self.weights, (self.weights.block_rows(), 8 * self.packed_len()));
        let (header, panels) = packed[..self.packed_len()].split_at_mut(ALIGNMENT);
        header.fill(sources.zero_points[0] + weights.flip() as f32);
        cx.for_each_chunk(panels, self.panel_len(), cycles, |index, panel| {
            let columns = part(index, self.width, weights.n);
            for (block, rows) in panel.chunks_exact_mut(self.block_len()).enumerate() {
                let at = |strides: [usize; 2], column: usize| block * strides[0] + column * strides[1];
                for (row, lanes) in rows.chunks_exact_mut(self.width).enumerate() {
                    lanes[columns.len()..].fill(0.0);
                    let lanes = lanes.iter_mut().zip(columns.clone());
                    if let Some(word) = row.checked_sub(lists) {
                        let first = block * weights.block + word * 32 / weights.bits;
                        lanes
                            .for_each(|(to, column)| *to = f32::from_bits(weights.word(sources.values, first, column)));
                    } else if row == 0 {
                        lanes.for_each(|(to, column)| *to = sources.scales[at(weights.scale_strides, column)]);
                    } else {
                        let zero_point = |column: usize| sources.zero_points[at(weights.zero_point_strides, column)];
                        lanes.for_each(|(to, column)| *to = zero_point(column) + weights.flip() as f32);
                    }
                }
            }
        });
    }

    /// Where the first row of a block has a column.
    fn start(&self, block: usize, column: usize) -> usize {
        ALIGNMENT + column / self.width * self.panel_len() + block * self.block_len() + column % self.width
    }

    /// Undoes [`Self::pack`] for the values, over zeros.
    pub fn unpack_values(&self, packed: &[f32], values: &mut [u8]) {
        let (weights, count) = (&self.weights, 32 / self.weights.bits);
        for (column, term) in (0..weights.n).flat_map(|column| (0..weights.k).map(move |term| (column, term))) {
            let row = weights.block_rows()[0] + term % weights.block / count;
            let word = packed[self.start(term / weights.block, column) + row * self.width].to_bits();
            let (byte, shift) = weights.place(term, column);
            values[byte] |=
                ((word >> shift_of(term % count) & ((1 << weights.bits) - 1) ^ weights.flip()) << shift) as u8;
        }
    }

    /// Likewise for the scales.
    pub fn unpack_scales(&self, packed: &[f32], scales: &mut [f32]) {
        let [down, across] = self.weights.scale_strides;
        for column in 0..self.weights.n {
            (0..self.weights.blocks())
                .for_each(|block| scales[block * down + column * across] = packed[self.start(block, column)]);
        }
    }
}
