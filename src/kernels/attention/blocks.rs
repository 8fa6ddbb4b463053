//! Attention a block of queries at a time, so that the scores never leave the cache.

use super::matmul::{Room, is_finite, multiply};
use super::weights::{BLOCK_QUERIES, CHUNK_KEYS, Mask, Weights, chunks};
use super::{AttentionShape, Scoring, matrix_at, matrix_strides};
use crate::gemm::block::{even_part, part};
use crate::gemm::pack::{ALIGNMENT, aligned};
use crate::pool::{Pace, SharedMut, parts_to_balance};
use crate::simd::Isa;
use crate::view::{Axis, locate, volume};
use crate::{Context, dispatch};

/// Fewer would fetch the keys too often.
const MIN_QUERIES: usize = 48;

#[derive(Debug)]
pub(super) struct Blocks {
    isa: Isa,
    shape: AttentionShape,
    scoring: Scoring,
    /// The strides of Q, K, V, the mask and the output.
    batch: Vec<Axis<5>>,
    task_queries: usize,
    block_queries: usize,
    tasks: usize,
    worker_scratch: usize,
    cycles: usize,
}

impl Blocks {
    pub fn new(cx: &Context, shape: AttentionShape, batch: Vec<Axis<5>>, scoring: Scoring) -> Self {
        let (&AttentionShape { queries, keys, depth, value_depth, .. }, isa) = (&shape, cx.isa());
        let heads = volume(&shape.batch);
        // With few heads, smaller tasks give the threads something to share.
        let parts = parts_to_balance(heads, cx.threads());
        let block = even_part(queries, queries.div_ceil(parts).clamp(MIN_QUERIES, BLOCK_QUERIES), isa.lanes());
        let task_queries = queries.div_ceil(parts).next_multiple_of(block);
        let of_head = [[keys, depth], [keys, value_depth]];
        let of_block = [[depth, block], [keys, block], [CHUNK_KEYS.min(keys), block], [block, value_depth]];
        Self {
            isa,
            batch,
            tasks: heads * queries.div_ceil(task_queries),
            worker_scratch: of_head.iter().chain(&of_block).map(|&sizes| Room::needed(isa, sizes)).sum::<usize>()
                + ALIGNMENT,
            cycles: crate::gemm::cycles(isa, [heads * queries, keys, depth + value_depth + 32]),
            shape,
            scoring,
            task_queries,
            block_queries: block,
        }
    }

    pub fn scratch_len(&self, threads: usize) -> usize {
        self.worker_scratch * threads.min(self.tasks)
    }

    pub fn run(&self, cx: &Context, [q, k, v, mask]: [&[f32]; 4], output: &mut [f32], scratch: &mut [f32]) {
        let (shape @ &AttentionShape { queries, keys, depth, value_depth, .. }, isa) = (&self.shape, self.isa);
        let (parts, output) = (queries.div_ceil(self.task_queries), SharedMut::new(output));
        let (before, scoring) = self.scoring.split();
        cx.for_each_with_scratch(self.tasks, self.cycles, scratch, self.worker_scratch, |task, scratch| {
            let (head, mut room) = (locate(&self.batch, task / parts), Room(aligned(scratch)));
            let (own, q) =
                (part(task % parts, self.task_queries, queries), matrix_at(q, &shape.q, head[0], [queries, depth]));
            let k = matrix_at(k, &shape.k, head[1], [keys, depth]);
            let k = if keys > CHUNK_KEYS && own.len() > self.block_queries { room.dense(isa, k) } else { k };
            let v = room.packed(isa, matrix_at(v, &shape.v, head[2], [keys, value_depth]), 1.0);
            let mask = shape.mask.as_ref().map(|view| matrix_at(mask, view, head[3], [queries, keys]));
            // Under a causal mask, half of the chunks have no weight.
            let may_skip = mask.is_some() && keys > CHUNK_KEYS && is_finite(isa, v.panels);
            let mut pace = Pace::default();
            for first in own.step_by(self.block_queries) {
                let (block, mut room) = (first..queries.min(first + self.block_queries), Room(&mut *room.0));
                let q = room.packed(isa, q.rows(block.clone()).transposed(), before);
                let mut mask = mask.map(|all| Mask {
                    matrix: all.rows(block.clone()),
                    room: room.take(CHUNK_KEYS.min(keys) * q.pitch),
                });
                let mut weights = Weights::score(isa, scoring, (k, &q), mask.as_mut(), room.take(keys * q.pitch));
                let sums = room.take(block.len() * v.pitch);
                for chunk in chunks(keys) {
                    if weights.exponentiate(&chunk, 1.0) || !may_skip {
                        multiply(
                            isa,
                            weights.matrix(chunk.clone()).transposed(),
                            &v,
                            chunk.start,
                            sums,
                            chunk.start > 0,
                        );
                    } else if chunk.start == 0 {
                        sums.fill(0.0);
                    }
                }
                // Large values may overflow a sum where their mean would not.
                if !is_finite(isa, sums) {
                    for (query, _) in sums.chunks(v.pitch).enumerate().filter(|(_, sums)| !is_finite(isa, sums)) {
                        let total = std::mem::replace(&mut weights.totals[query], 1.0);
                        weights.column(query).filter(|_| total != 0.0).for_each(|weight| *weight /= total);
                    }
                    for chunk in chunks(keys) {
                        multiply(
                            isa,
                            weights.matrix(chunk.clone()).transposed(),
                            &v,
                            chunk.start,
                            sums,
                            chunk.start > 0,
                        );
                    }
                }
                let (start, stride) = (shape.output.offset + head[4] as usize, matrix_strides(&shape.output).row);
                dispatch!(isa, |_simd| {
                    for ((query, sums), share) in block.clone().zip(sums.chunks_exact(v.pitch)).zip(weights.shares()) {
                        let start = start + query * stride;
                        // SAFETY: the view is injective, so no other task has this row.
                        let results = unsafe { output.slice(start..start + value_depth) };
                        results.iter_mut().zip(sums).for_each(|(result, sum)| *result = sum * share);
                    }
                });
                pace.advance(crate::gemm::cycles(isa, [block.len(), keys, depth + value_depth]));
            }
        });
    }
}
