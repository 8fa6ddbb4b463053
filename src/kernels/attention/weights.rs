//! The weights that a block of queries gives all keys.
//!
//! They are held with a row for each key and the queries along the vectors. So a softmax reduces no vector, and has no
//! ragged edge whatever the length.

use std::ops::Range;

use super::matmul::{Packed, multiply};
use super::{Guard, Scoring};
use crate::gemm::block::{even_part, part};
use crate::gemm::pack::Matrix;
use crate::simd::{Isa, Simd, Vector};
use crate::{dispatch, math};

/// The most queries in a block. A whole number of vectors, and of the micro-kernel's rows.
pub(super) const BLOCK_QUERIES: usize = 96;

/// The most keys that go through a matmul and what follows it together, while their weights are in cache.
pub(super) const CHUNK_KEYS: usize = 96;

/// A number for each query of a block.
pub(super) type PerQuery = [f32; BLOCK_QUERIES];

pub(super) fn chunks(keys: usize) -> impl Iterator<Item = Range<usize>> {
    let size = even_part(keys, CHUNK_KEYS, 6);
    (0..keys.div_ceil(size)).map(move |chunk| part(chunk, size, keys))
}

/// The queries by the keys.
pub(super) struct Mask<'a> {
    pub matrix: Matrix<'a>,
    /// Room for a chunk.
    pub room: &'a mut [f32],
}

impl Mask<'_> {
    /// Laid out as the weights of `keys` are.
    pub fn chunk(&mut self, isa: Isa, keys: Range<usize>, pitch: usize) -> &[f32] {
        let (matrix, room) = (self.matrix.transposed().rows(keys.clone()), &mut self.room[..keys.len() * pitch]);
        if matrix.column_stride == 0 {
            dispatch!(isa, |simd| for (key, row) in room.chunks_exact_mut(pitch).enumerate() {
                let value = simd.splat(matrix.data[key * matrix.row_stride]);
                row.chunks_exact_mut(isa.lanes()).for_each(
                    #[inline(always)]
                    |lanes| value.store(lanes),
                );
            });
        } else {
            matrix.pack(isa, pitch, 0, room);
        }
        room
    }
}

pub(super) struct Weights<'a> {
    isa: Isa,
    rows: &'a mut [f32],
    queries: usize,
    /// The queries, up to whole vectors.
    pub pitch: usize,
    tops: PerQuery,
    /// Of the weights so far. It ends as zero just for a query that is guarded.
    pub totals: PerQuery,
    /// Whether no weight is NaN.
    pub are_numbers: bool,
}

impl<'a> Weights<'a> {
    /// Holds the masked scores at first. `queries` are the columns of a matrix.
    pub fn score(
        isa: Isa,
        scoring: Scoring,
        (keys, queries): (Matrix, &Packed),
        mut mask: Option<&mut Mask>,
        room: &'a mut [f32],
    ) -> Self {
        let (pitch, mut tops) = (queries.pitch, [f32::NEG_INFINITY; BLOCK_QUERIES]);
        let rows = &mut room[..keys.rows * pitch];
        for chunk in chunks(keys.rows) {
            let scores = &mut rows[chunk.start * pitch..chunk.end * pitch];
            multiply(isa, keys.rows(chunk.clone()), queries, 0, scores, false);
            let mask = mask.as_mut().map(|mask| mask.chunk(isa, chunk, pitch));
            dispatch!(isa, |simd| finish_scores(simd, scoring, scores, mask, &mut tops[..pitch]));
        }
        let totals = [0.0; BLOCK_QUERIES];
        let mut weights = Self { isa, rows, queries: queries.columns, pitch, tops, totals, are_numbers: true };
        weights.guard(scoring.guard);
        weights
    }

    /// Sees to it that the guarded queries, and the lanes past the last, get weights of zero.
    fn guard(&mut self, guard: Guard) {
        for query in 0..self.pitch {
            let top = self.tops[query];
            if query >= self.queries {
                self.tops[query] = f32::INFINITY;
            } else if !top.is_finite() && guard == Guard::Nan {
                self.column(query).for_each(|score| *score = f32::NEG_INFINITY);
                self.tops[query] = 0.0;
            } else if top == f32::NEG_INFINITY && guard == Guard::Masked {
                self.tops[query] = 0.0;
            } else {
                self.are_numbers &= top.is_finite();
            }
        }
    }

    pub fn column(&mut self, query: usize) -> impl Iterator<Item = &mut f32> {
        self.rows[query..].iter_mut().step_by(self.pitch)
    }

    pub fn of(&mut self, keys: &Range<usize>) -> &mut [f32] {
        &mut self.rows[keys.start * self.pitch..keys.end * self.pitch]
    }

    /// The keys by the queries.
    pub fn matrix(&self, keys: Range<usize>) -> Matrix<'_> {
        Matrix::dense(&self.rows[keys.start * self.pitch..], [keys.len(), self.queries], self.pitch)
    }

    /// Turns the scores of `keys` into the numerators of the softmax, each [`math::softmax_weight`] times `factor`. Says
    /// whether any is other than zero.
    pub fn exponentiate(&mut self, keys: &Range<usize>, factor: f32) -> bool {
        let (mut sums, pitch) = ([0.0; BLOCK_QUERIES], self.pitch);
        let (rows, tops) = (&mut self.rows[keys.start * pitch..keys.end * pitch], &self.tops[..pitch]);
        dispatch!(self.isa, |simd| exponentiate(simd, rows, tops, factor, &mut sums));
        self.totals.iter_mut().zip(sums).for_each(|(total, sum)| *total += sum);
        sums.iter().any(|&sum| sum != 0.0)
    }

    /// What makes each query's weights add up to one.
    pub fn shares(&self) -> PerQuery {
        self.totals.map(|total| if total == 0.0 { 0.0 } else { total.recip() })
    }
}

/// Scales and masks rows of `scores`, and raises `tops` to them. NaN wins.
#[inline(always)]
fn finish_scores<S: Simd>(simd: S, scoring: Scoring, scores: &mut [f32], mask: Option<&[f32]>, tops: &mut [f32]) {
    let (pitch, scale) = (tops.len(), simd.splat(scoring.scale));
    for (key, row) in scores.chunks_exact_mut(pitch).enumerate() {
        let lanes = row.chunks_exact_mut(S::LANES).zip(tops.chunks_exact_mut(S::LANES));
        let Some(mask) = mask else {
            for (lanes, top) in lanes {
                let score = simd.load(lanes) * scale;
                score.store(lanes);
                simd.load(top).max(score).store(top);
            }
            continue;
        };
        for ((lanes, top), mask) in lanes.zip(mask[key * pitch..][..pitch].chunks_exact(S::LANES)) {
            let (score, mask) = (simd.load(lanes) * scale, simd.load(mask));
            let score = match scoring.fill {
                Some(fill) => S::F32::select(mask.eq(simd.zero()), simd.splat(fill), score),
                None => score + mask,
            };
            score.store(lanes);
            simd.load(top).max(score).store(top);
        }
    }
}

#[inline(always)]
fn exponentiate<S: Simd>(simd: S, rows: &mut [f32], tops: &[f32], factor: f32, sums: &mut [f32]) {
    for row in rows.chunks_exact_mut(tops.len()) {
        let lanes = row.chunks_exact_mut(S::LANES).zip(tops.chunks_exact(S::LANES));
        for ((lanes, top), sum) in lanes.zip(sums.chunks_exact_mut(S::LANES)) {
            let weight = math::softmax_weight(simd, simd.load(lanes) - simd.load(top)) * simd.splat(factor);
            weight.store(lanes);
            (simd.load(sum) + weight).store(sum);
        }
    }
}
