//! The gradients of attention's queries, keys and values. The weights are computed again, a block of queries at a time.

use std::ops::Range;

use super::matmul::{Room, is_finite, multiply};
use super::weights::{BLOCK_QUERIES, CHUNK_KEYS, Mask, PerQuery, Weights, chunks};
use super::{AttentionShape, Scoring, matrix_at, matrix_strides};
use crate::gemm::block::{even_part, part};
use crate::gemm::pack::{ALIGNMENT, Matrix, aligned};
use crate::pool::{Pace, SharedMut};
use crate::simd::{Isa, Simd, Vector};
use crate::view::{Axis, locate, merge_axes, volume};
use crate::{Context, View, dispatch, math};

/// The queries of fewer heads are split into parts, each with sums of its own for the keys and the values.
const WANTED_TASKS: usize = 8;

#[derive(Debug)]
pub struct AttentionGradient {
    isa: Isa,
    shape: AttentionShape,
    results: [View; 3],
    scoring: Scoring,
    /// The strides of Q, K, V, the mask, the output's gradient and the results.
    batch: Vec<Axis<8>>,
    heads: usize,
    parts: usize,
    task_queries: usize,
    block_queries: usize,
    /// The floats of a task's sums for the keys and for the values.
    sums: [usize; 2],
    worker_scratch: usize,
    cycles: usize,
}

impl AttentionGradient {
    /// The `output` of `shape` is the view of its gradient, with any strides. `results` are those of the gradients of Q, K
    /// and V, contiguous along the depth; heads that share keys get a gradient each. Panics as [`super::Attention::new`] does.
    pub fn new(cx: &Context, shape: AttentionShape, results: [View; 3], scoring: Scoring) -> Self {
        let (&AttentionShape { queries, keys, depth, value_depth, .. }, isa) = (&shape, cx.isa());
        let [of_q, of_k, of_v] = &results;
        let mask = shape.mask.as_ref().unwrap_or(&shape.q);
        let views = [&shape.q, &shape.k, &shape.v, mask, &shape.output, of_q, of_k, of_v];
        shape.check(&views, &[(of_q, [queries, depth]), (of_k, [keys, depth]), (of_v, [keys, value_depth])]);
        let axis = |(i, &size): (usize, &usize)| Axis { size, strides: views.map(|view| view.strides[i]) };
        let (batch, heads) = (merge_axes(shape.batch.iter().enumerate().map(axis)), volume(&shape.batch));

        let block = even_part(queries, BLOCK_QUERIES, isa.lanes());
        let task_queries = queries.div_ceil((WANTED_TASKS / heads).max(1)).next_multiple_of(block);
        let sums = [depth, value_depth].map(|depth| Room::needed(isa, [keys, depth]));
        let of_head = [[keys, depth], [keys, depth], [keys, value_depth]];
        let operands = [[depth, block], [block, depth], [value_depth, block], [block, value_depth]];
        let of_block = [[keys, block], [keys, block], [CHUNK_KEYS.min(keys), block], [block, depth], [1, keys]];
        let copies: usize = of_head.iter().chain(&operands).chain(&of_block).map(|&x| Room::needed(isa, x)).sum();
        let parts = queries.div_ceil(task_queries);
        Self {
            isa,
            worker_scratch: copies + if parts == 1 { sums[0] + sums[1] } else { 0 } + ALIGNMENT,
            cycles: crate::gemm::cycles(isa, [heads * queries, keys, 3 * depth + 2 * value_depth + 32]),
            shape,
            results,
            scoring,
            batch,
            heads,
            parts,
            task_queries,
            block_queries: block,
            sums,
        }
    }

    /// The floats of scratch that let `threads` threads work.
    pub fn scratch_len(&self, threads: usize) -> usize {
        self.shared_len() + self.worker_scratch * threads.min(self.heads * self.parts)
    }

    fn shared_len(&self) -> usize {
        if self.parts == 1 { 0 } else { self.heads * self.parts * (self.sums[0] + self.sums[1]) }
    }

    /// The operands are Q, K, V, the mask, which is read only if the shape has one, and the output's gradient. Panics if a
    /// slice is too short.
    pub fn run(&self, cx: &Context, operands: [&[f32]; 5], results: [&mut [f32]; 3], scratch: &mut [f32]) {
        let (results, len) = (results.map(SharedMut::new), self.sums[0] + self.sums[1]);
        let (shared, scratch) = scratch.split_at_mut(self.shared_len());
        let each = SharedMut::new(shared);
        cx.for_each_with_scratch(
            self.heads * self.parts,
            self.cycles,
            scratch,
            self.worker_scratch,
            |task, scratch| {
                let (head, mut room) = (locate(&self.batch, task / self.parts), Room(aligned(scratch)));
                // SAFETY: each task has sums of its own.
                let sums =
                    if self.parts == 1 { room.take(len) } else { unsafe { each.slice(task * len..(task + 1) * len) } };
                let queries = part(task % self.parts, self.task_queries, self.shape.queries);
                self.task(operands, &results, (head, queries), sums, room);
                if self.parts == 1 {
                    self.store_sums(&results, head, sums);
                }
            },
        );
        let cycles = shared.len() / 4;
        cx.for_each_chunk(shared, self.parts * len, cycles, |head, sums| {
            let (total, others) = sums.split_at_mut(len);
            others.chunks(len).for_each(|other| total.iter_mut().zip(other).for_each(|(sum, term)| *sum += term));
            self.store_sums(&results, locate(&self.batch, head), total);
        });
    }

    /// Writes the gradient of some `queries` of a head, and their `sums` for its keys and values.
    fn task(
        &self,
        [q, k, v, mask, grad]: [&[f32]; 5],
        results: &[SharedMut<f32>; 3],
        (head, own): ([isize; 8], Range<usize>),
        sums: &mut [f32],
        mut room: Room,
    ) {
        let (shape @ &AttentionShape { queries, keys, depth, value_depth, .. }, isa) = (&self.shape, self.isa);
        let (before, scoring) = self.scoring.split();
        let q = matrix_at(q, &shape.q, head[0], [queries, depth]);
        let k = matrix_at(k, &shape.k, head[1], [keys, depth]);
        let v = matrix_at(v, &shape.v, head[2], [keys, value_depth]);
        let mask = shape.mask.as_ref().map(|view| matrix_at(mask, view, head[3], [queries, keys]));
        let grad = matrix_at(grad, &shape.output, head[4], [queries, value_depth]);
        let packed_k = room.packed(isa, k, 1.0);
        let [k, v] = [k, v].map(|matrix| if keys > CHUNK_KEYS { room.dense(isa, matrix) } else { matrix });
        let may_skip = mask.is_some() && keys > CHUNK_KEYS && is_finite(isa, k.data) && is_finite(isa, v.data);
        sums.fill(0.0);
        let (of_k, of_v) = sums.split_at_mut(self.sums[0]);
        let mut pace = Pace::default();
        for first in own.step_by(self.block_queries) {
            let (block, mut room) = (first..queries.min(first + self.block_queries), Room(&mut *room.0));
            let mut both_ways = |all: Matrix, factor: f32| {
                let rows = all.rows(block.clone());
                [rows, rows.transposed()].map(|matrix| room.packed(isa, matrix, factor))
            };
            let ([q, turned_q], [grad, turned_grad]) = (both_ways(q, before), both_ways(grad, 1.0));
            let pitch = turned_q.pitch;
            let mut mask =
                mask.map(|all| Mask { matrix: all.rows(block.clone()), room: room.take(CHUNK_KEYS.min(keys) * pitch) });
            let mut weights = Weights::score(isa, scoring, (k, &turned_q), mask.as_mut(), room.take(keys * pitch));
            let may_skip = may_skip && weights.are_numbers && is_finite(isa, q.panels) && is_finite(isa, grad.panels);

            // The gradient of the weights, and its mean under them.
            let (slopes, counts, mut means) = (room.take(keys * pitch), room.take(keys), [0.0; BLOCK_QUERIES]);
            for (chunk, counts) in chunks(keys).zip(&mut *counts) {
                *counts = f32::from(weights.exponentiate(&chunk, math::SOFTMAX_FACTOR.recip()) || !may_skip);
                if *counts != 0.0 {
                    let slopes = &mut slopes[chunk.start * pitch..chunk.end * pitch];
                    multiply(isa, v.rows(chunk.clone()), &turned_grad, 0, slopes, false);
                    dispatch!(isa, |simd| add_products(simd, [weights.of(&chunk), slopes], &mut means[..pitch]));
                }
            }
            let shares = weights.shares();
            means.iter_mut().zip(shares).for_each(|(mean, share)| *mean *= share);

            let of_q = room.take(block.len() * q.pitch);
            of_q.fill(0.0);
            for (chunk, _) in chunks(keys).zip(&*counts).filter(|(_, counts)| **counts != 0.0) {
                let slopes = &mut slopes[chunk.start * pitch..chunk.end * pitch];
                let kept = scoring.fill.and(mask.as_mut()).map(|mask| mask.chunk(isa, chunk.clone(), pitch));
                let rows = [weights.of(&chunk), slopes];
                dispatch!(isa, |simd| through_softmax(simd, rows, kept, [&shares, &means], pitch));
                let slopes = Matrix::dense(slopes, [chunk.len(), block.len()], pitch);
                multiply(isa, weights.matrix(chunk.clone()), &grad, 0, &mut of_v[chunk.start * grad.pitch..], true);
                multiply(isa, slopes, &q, 0, &mut of_k[chunk.start * q.pitch..], true);
                multiply(isa, slopes.transposed(), &packed_k, chunk.start, of_q, true);
            }
            self.store(results, (0, head), block.clone(), of_q, self.scoring.scale);
            pace.advance(crate::gemm::cycles(isa, [block.len(), keys, 3 * depth + 2 * value_depth]));
        }
    }

    fn store_sums(&self, results: &[SharedMut<f32>; 3], head: [isize; 8], sums: &[f32]) {
        let (keys, (of_k, of_v)) = (0..self.shape.keys, sums.split_at(self.sums[0]));
        self.store(results, (1, head), keys.clone(), of_k, self.scoring.split().1.scale);
        self.store(results, (2, head), keys, of_v, 1.0);
    }

    /// Writes `factor` times `sums` to some `rows` of one result of a head, which are this task's alone.
    fn store(
        &self,
        results: &[SharedMut<f32>; 3],
        (result, head): (usize, [isize; 8]),
        rows: Range<usize>,
        sums: &[f32],
        factor: f32,
    ) {
        let (view, len) = (&self.results[result], if result == 2 { self.shape.value_depth } else { self.shape.depth });
        let (start, stride) = (view.offset + head[5 + result] as usize, matrix_strides(view).row);
        dispatch!(self.isa, |_simd| for (row, sums) in rows.zip(sums.chunks(len.next_multiple_of(self.isa.lanes()))) {
            // SAFETY: the view is injective, so no other task has this row.
            let row = unsafe { results[result].slice(start + row * stride..start + row * stride + len) };
            row.iter_mut().zip(sums).for_each(|(result, sum)| *result = sum * factor);
        });
    }
}

/// Adds up the products of the rows of `a` and `b`.
#[inline(always)]
fn add_products<S: Simd>(simd: S, [a, b]: [&[f32]; 2], totals: &mut [f32]) {
    let mut sums = [0.0; BLOCK_QUERIES];
    for (a, b) in a.chunks_exact(totals.len()).zip(b.chunks_exact(totals.len())) {
        for ((a, b), sum) in a.chunks_exact(S::LANES).zip(b.chunks_exact(S::LANES)).zip(sums.chunks_exact_mut(S::LANES))
        {
            simd.load(a).mul_add(simd.load(b), simd.load(sum)).store(sum);
        }
    }
    totals.iter_mut().zip(sums).for_each(|(total, sum)| *total += sum);
}

/// Makes the weights add up to one, and turns their gradient into that of the scores. Only those that are `kept` have one.
#[inline(always)]
fn through_softmax<S: Simd>(
    simd: S,
    [weights, slopes]: [&mut [f32]; 2],
    kept: Option<&[f32]>,
    [shares, means]: [&PerQuery; 2],
    pitch: usize,
) {
    for (weights, slopes) in weights.chunks_exact_mut(pitch).zip(slopes.chunks_exact_mut(pitch)) {
        let lanes = weights.chunks_exact_mut(S::LANES).zip(slopes.chunks_exact_mut(S::LANES));
        for ((weights, slopes), (share, mean)) in
            lanes.zip(shares.chunks_exact(S::LANES).zip(means.chunks_exact(S::LANES)))
        {
            let weight = simd.load(weights) * simd.load(share);
            weight.store(weights);
            (weight * (simd.load(slopes) - simd.load(mean))).store(slopes);
        }
    }
    for (slopes, kept) in slopes.chunks_exact_mut(S::LANES).zip(kept.unwrap_or_default().chunks_exact(S::LANES)) {
        S::F32::select(simd.load(kept).eq(simd.zero()), simd.zero(), simd.load(slopes)).store(slopes);
    }
}
