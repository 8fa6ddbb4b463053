//! Attention of a few queries over many keys, whose time is that of fetching the cache: a decoder's next token.
//!
//! The queries of all heads that share keys and values are the rows of one group, which reads those once and where they
//! lie. Threads share the keys in chunks that the shape fixes, and the chunks' sums are added in order.

use std::ops::Range;

use super::softmax::{Scores, divide, normalise_if_overflowed};
use super::{AttentionShape, Scoring, matrix_strides};
use crate::gemm::block::{even_part, part};
use crate::gemm::stream::STREAMS;
use crate::pool::SharedMut;
use crate::simd::{Isa, MAX_LANES, Simd, Vector, prefetch_far};
use crate::view::{Axis, locate};
use crate::{Context, dispatch};

/// With more rows in a group, packing the keys pays.
const MAX_ROWS: usize = 16;

/// The most keys in a task, which fetches the next task's while it works.
const CHUNK_KEYS: usize = 256;

/// The keys that stay in the first-level cache while each row goes over them.
const BLOCK_KEYS: usize = 16;

// The operands, as the axes list their strides.
const Q: usize = 0;
const K: usize = 1;
const V: usize = 2;
const MASK: usize = 3;
const OUTPUT: usize = 4;

#[derive(Debug)]
pub(super) struct FewQueries {
    isa: Isa,
    scoring: Scoring,
    has_mask: bool,
    offsets: [usize; 5],
    /// The axes of the groups, and those of a group's rows.
    axes: [Vec<Axis<5>>; 2],
    groups: usize,
    rows: usize,
    keys: usize,
    chunk_keys: usize,
    /// The floats in a row of K and of V, and from one row to the next.
    depths: [usize; 2],
    pitches: [usize; 2],
}

/// Rows of keys or of values.
#[derive(Clone, Copy)]
struct Cache<'a> {
    data: &'a [f32],
    len: usize,
    pitch: usize,
    /// Where the next chunk starts, and the keys in each stream that fetches it.
    next: *const f32,
    stream_keys: usize,
}

impl FewQueries {
    /// `None` for a shape that it does not suit.
    pub fn new(cx: &Context, shape: &AttentionShape, batch: &[Axis<5>], scoring: Scoring) -> Option<Self> {
        let views = [&shape.q, &shape.k, &shape.v, shape.mask.as_ref().unwrap_or(&shape.q), &shape.output];
        let strides = views.map(matrix_strides);
        let (mut inner, outer): (Vec<_>, Vec<_>) = batch.iter().partition(|axis| axis.strides[K..=V] == [0, 0]);
        let mut queries = Axis { size: shape.queries, strides: strides.map(|strides| strides.row as isize) };
        queries.strides[K..=V].fill(0);
        inner.push(queries);
        let [groups, rows] =
            [&outer, &inner].map(|axes| axes.iter().map(|axis: &Axis<5>| axis.size).product::<usize>());
        let depths = [shape.depth, shape.value_depth];
        // The scores are kept, so they must be few beside the cache.
        let suits = rows <= MAX_ROWS.min(depths[0].min(depths[1]) / 4)
            && strides[Q..=V].iter().all(|strides| strides.column == 1);
        suits.then(|| Self {
            isa: cx.isa(),
            scoring,
            has_mask: shape.mask.is_some(),
            offsets: views.map(|view| view.offset),
            axes: [outer, inner],
            groups,
            rows,
            keys: shape.keys,
            chunk_keys: even_part(shape.keys, CHUNK_KEYS, BLOCK_KEYS),
            depths,
            pitches: [strides[K].row, strides[V].row],
        })
    }

    fn chunks(&self) -> usize {
        self.keys.div_ceil(self.chunk_keys)
    }

    /// The floats of a group's scores with their totals, and of one chunk's sums.
    fn lens(&self) -> [usize; 2] {
        [self.keys + 1, self.depths[1]].map(|len| self.rows * len)
    }

    pub fn scratch_len(&self) -> usize {
        let [scores, sums] = self.lens();
        self.groups
            .saturating_mul((scores + self.rows * self.depths[0]).saturating_add(self.chunks().saturating_mul(sums)))
    }

    /// Where each operand starts for a row of a group.
    fn starts(&self, group: usize, row: usize) -> [usize; 5] {
        let (outer, inner) = (locate(&self.axes[0], group), locate(&self.axes[1], row));
        std::array::from_fn(|operand| self.offsets[operand] + (outer[operand] + inner[operand]) as usize)
    }

    pub fn run(&self, cx: &Context, operands: [&[f32]; 4], output: &mut [f32], scratch: &mut [f32]) {
        let (&Self { isa, groups, rows, keys, .. }, chunks) = (self, self.chunks());
        let ([scores_len, sums_len], value_depth) = (self.lens(), self.depths[1]);
        let (depth, (before, scoring)) = (self.depths[0], self.scoring.split());
        let (queries, scratch) = scratch[..self.scratch_len()].split_at_mut(groups * rows * depth);
        let (scores, sums) = scratch.split_at_mut(groups * scores_len);
        for (row, scaled) in queries.chunks_exact_mut(depth).enumerate() {
            let query = &operands[Q][self.starts(row / rows, row % rows)[Q]..][..depth];
            scaled.iter_mut().zip(query).for_each(|(scaled, x)| *scaled = x * before);
        }
        let cache = |operand: usize, task: usize| {
            let (len, pitch) = (self.depths[operand - K], self.pitches[operand - K]);
            let head = |operand: usize, task: usize| &operands[operand][self.starts(task / chunks, 0)[operand]..];
            let next = match task + 1 < groups * chunks {
                true => head(operand, task + 1).as_ptr().wrapping_add((task + 1) % chunks * self.chunk_keys * pitch),
                false => head(V, if operand == K { 0 } else { task }).as_ptr(),
            };
            Cache { data: head(operand, task), len, pitch, next, stream_keys: self.chunk_keys / STREAMS }
        };
        let cycles = |depth: usize| crate::gemm::cycles(isa, [groups * rows.max(4), keys, 2 * depth]);

        let shared = SharedMut::new(scores);
        cx.for_each(groups * chunks, cycles(self.depths[0]), |task| {
            let (group, chunk) = (task / chunks, part(task % chunks, self.chunk_keys, keys));
            let mut each_row: [(&[f32], &mut [f32]); MAX_ROWS] = Default::default();
            for (row, pair) in each_row[..rows].iter_mut().enumerate() {
                let start = group * scores_len + row * keys;
                // SAFETY: no other task has these keys of this group.
                let scores = unsafe { shared.slice(start + chunk.start..start + chunk.end) };
                *pair = (&queries[(group * rows + row) * depth..], scores);
            }
            let cache = cache(K, task);
            dispatch!(isa, |simd| cache.score(simd, chunk, scoring.scale, &mut each_row[..rows]));
        });
        cx.for_each_chunk(scores, scores_len, cycles(16), |group, scores| {
            let (scores, totals) = scores.split_at_mut(rows * keys);
            let mask = |row: usize| self.has_mask.then(|| &operands[MASK][self.starts(group, row)[MASK]..]);
            Scores { rows: scores, len: keys, pitch: keys }.exponentiate(isa, self.scoring, &mask, totals);
        });
        let mix = |task: usize, chunk: Range<usize>, weights: &[f32], sums: &mut [f32]| {
            let cache = cache(V, task);
            dispatch!(isa, |simd| cache.mix(simd, chunk, weights, keys, sums));
        };
        cx.for_each_chunk(sums, sums_len, cycles(value_depth), |task, sums| {
            mix(task, part(task % chunks, self.chunk_keys, keys), &scores[task / chunks * scores_len..], sums);
        });

        let each_group = scores.chunks_exact_mut(scores_len).zip(sums.chunks_exact_mut(chunks * sums_len));
        for (group, (scores, sums)) in each_group.enumerate() {
            let ((weights, totals), (sums, others)) = (scores.split_at_mut(rows * keys), sums.split_at_mut(sums_len));
            for other in others.chunks_exact(sums_len) {
                sums.iter_mut().zip(other).for_each(|(sum, term)| *sum += term);
            }
            let each_row = weights.chunks_exact_mut(keys).zip(sums.chunks_exact_mut(value_depth)).zip(totals);
            for (row, ((weights, sums), total)) in each_row.enumerate() {
                if normalise_if_overflowed(weights, sums, total) {
                    mix(group * chunks, 0..keys, weights, sums);
                }
                divide(sums, *total, &mut output[self.starts(group, row)[OUTPUT]..][..value_depth]);
            }
        }
    }
}

/// Asks for the cache in step with its use, since a burst of requests would stall the arithmetic.
struct Fetcher {
    /// The key that the first stream is at.
    line: *const f32,
    /// The floats from one key to the next, and from one stream to the next.
    pitch: usize,
    apart: usize,
    /// The place within the key, its length, and the advance for each float that is used: in 256ths of a float.
    at: usize,
    len: usize,
    step: usize,
}

impl Fetcher {
    #[inline(always)]
    fn advance(&mut self, floats: usize) {
        let rounds = floats.div_ceil(16 * STREAMS);
        for _ in 0..rounds {
            for stream in 0..STREAMS {
                prefetch_far(self.line.wrapping_add(stream * self.apart + self.at / 256));
            }
            self.at += floats / rounds * self.step;
            if self.at >= self.len {
                (self.line, self.at) = (self.line.wrapping_add(self.pitch), self.at - self.len);
            }
        }
    }
}

impl Cache<'_> {
    /// Where the rows of `keys` start. Panics unless they are all there.
    #[inline(always)]
    fn checked(&self, keys: &Range<usize>) -> *const f32 {
        self.data[keys.start * self.pitch..(keys.end - 1) * self.pitch + self.len].as_ptr()
    }

    /// What fetches a share of the next chunk while `rows` rows go over the block that is `done` keys into this one.
    #[inline(always)]
    fn fetcher(&self, done: usize, rows: usize) -> Fetcher {
        let (line, apart) = (self.next.wrapping_add(done / STREAMS * self.pitch), self.stream_keys * self.pitch);
        Fetcher { line, pitch: self.pitch, apart, at: 0, len: 256 * self.len, step: 256usize.div_ceil(STREAMS * rows) }
    }

    /// Writes each query's dot products with `keys`, times `scale`.
    #[inline(always)]
    fn score<S: Simd>(&self, simd: S, keys: Range<usize>, scale: f32, rows: &mut [(&[f32], &mut [f32])]) {
        let whole = self.len / S::LANES * S::LANES;
        for block in keys.clone().step_by(BLOCK_KEYS) {
            let mut fetcher = self.fetcher(block - keys.start, rows.len());
            for (query, scores) in rows.iter_mut() {
                let query = query[..self.len].as_ptr();
                for first in (block..keys.end.min(block + BLOCK_KEYS)).step_by(S::LANES) {
                    let count = S::LANES.min(keys.end - first);
                    let (start, mut sums) = (self.checked(&(first..first + count)), [simd.zero(); MAX_LANES]);
                    macro_rules! add {
                        ($at:expr, $lanes:expr) => {
                            // SAFETY: the query and the keys were checked. Too few keys repeat their last.
                            unsafe {
                                let factors = simd.read_lanes(query.add($at), $lanes);
                                for (key, sum) in sums[..S::LANES].iter_mut().enumerate() {
                                    let terms =
                                        simd.read_lanes(start.add(key.min(count - 1) * self.pitch + $at), $lanes);
                                    *sum = factors.mul_add(terms, *sum);
                                }
                            }
                        };
                    }
                    for vector in 0..whole / S::LANES {
                        fetcher.advance(S::LANES * S::LANES);
                        add!(vector * S::LANES, S::LANES);
                    }
                    if whole < self.len {
                        add!(whole, self.len - whole);
                    }
                    // Transposed, the lanes of each sum are added by whole vectors.
                    simd.transpose(&mut sums);
                    let (mut even, mut odd) = (sums[0], sums[1]);
                    for pair in 1..S::LANES / 2 {
                        (even, odd) = (even + sums[2 * pair], odd + sums[2 * pair + 1]);
                    }
                    ((even + odd) * simd.splat(scale)).store_partial(&mut scores[first - keys.start..]);
                }
            }
        }
    }

    /// Writes a row of `sums` for each row of `weights`, which are `pitch` apart: the weighted values of `keys`.
    #[inline(always)]
    fn mix<S: Simd>(&self, simd: S, keys: Range<usize>, weights: &[f32], pitch: usize, sums: &mut [f32]) {
        let rows = sums.len() / self.len;
        sums.fill(0.0);
        for first in keys.clone().step_by(BLOCK_KEYS) {
            let block = first..keys.end.min(first + BLOCK_KEYS);
            let (start, mut fetcher) = (self.checked(&block), self.fetcher(first - keys.start, rows));
            for row in 0..rows {
                let (weights, sums) =
                    (&weights[row * pitch..][block.clone()], sums[row * self.len..][..self.len].as_mut_ptr());
                let mut column = 0;
                macro_rules! columns {
                    ($vectors:literal, $lanes:expr) => {
                        while column + $vectors * $lanes <= self.len && column < self.len {
                            let (lanes, mut totals) = ($lanes, [simd.zero(); $vectors]);
                            // SAFETY: the sums and each of the block's values have these columns.
                            unsafe {
                                for (key, &weight) in weights.iter().enumerate() {
                                    fetcher.advance($vectors * S::LANES);
                                    let values = start.add(key * self.pitch + column);
                                    for (v, total) in totals.iter_mut().enumerate() {
                                        *total = simd
                                            .splat(weight)
                                            .mul_add(simd.read_lanes(values.add(v * S::LANES), lanes), *total);
                                    }
                                }
                                for total in totals {
                                    (simd.read_lanes(sums.add(column), lanes) + total)
                                        .write_lanes(sums.add(column), lanes);
                                    column += lanes;
                                }
                            }
                        }
                    };
                }
                columns!(8, S::LANES);
                columns!(4, S::LANES);
                columns!(1, S::LANES);
                columns!(1, self.len - column);
            }
        }
    }
}
