//! The cross entropy of a softmax over long rows, and its gradient. Each reads a row from memory once.

use crate::indexing::{Bounds, OutOfRange};
use crate::simd::{Simd, Vector, prefetch_far};
use crate::{Context, dispatch, math};

/// The logits whose exponentials are added up by themselves, before they join the total.
const RUN: usize = 2048;

/// Rows of logits, each with a target class. A negative one counts from the end.
#[derive(Clone, Copy, Debug)]
pub struct CrossEntropy {
    pub classes: usize,
    /// The target of the rows that have no loss.
    pub ignored: Option<i64>,
}

impl CrossEntropy {
    /// Panics if a slice is too short.
    pub fn losses(&self, cx: &Context, logits: &[f32], targets: &[i64], losses: &mut [f32]) -> Result<(), OutOfRange> {
        let mut counted = targets[..losses.len()].iter().filter(|&&target| Some(target) != self.ignored);
        counted.try_for_each(|&target| Bounds::Check.resolve(target, self.classes).map(drop))?;
        cx.for_each_chunk(losses, 1, losses.len() * self.classes, |row, loss| {
            let logits = &logits[row * self.classes..][..self.classes];
            loss[0] = self.class(targets[row]).filter(|_| Some(targets[row]) != self.ignored).map_or(0.0, |class| {
                dispatch!(cx.isa(), |simd| {
                    let top = greatest(simd, logits);
                    let mut total = 0.0;
                    for run in logits.chunks(RUN) {
                        total += exponentiate(simd, Some(run), top, &mut [0.0; RUN][..run.len()], self.classes);
                    }
                    top - logits[class] + libm::logf(total)
                })
            });
        });
        Ok(())
    }

    /// The gradient of the logits, from that of each loss. Without `logits`, it finds them in `result`.
    pub fn gradient(&self, cx: &Context, grads: &[f32], logits: Option<&[f32]>, targets: &[i64], result: &mut [f32]) {
        cx.for_each_chunk(result, self.classes, result.len(), |row, result| {
            if Some(targets[row]) == self.ignored {
                return result.fill(0.0);
            }
            let logits = logits.map(|logits| &logits[row * self.classes..][..self.classes]);
            dispatch!(cx.isa(), |simd| {
                let (top, mut total) = (greatest(simd, logits.unwrap_or(result)), 0.0);
                for (index, run) in result.chunks_mut(RUN).enumerate() {
                    let from = logits.map(|logits| &logits[index * RUN..][..run.len()]);
                    total += exponentiate(simd, from, top, run, self.classes);
                }
                let (share, grad) = (total.recip(), grads[row]);
                let own = self.class(targets[row]).map(|class| (class, (result[class] * share - 1.0) * grad));
                result.iter_mut().for_each(|power| *power = *power * share * grad);
                own.into_iter().for_each(|(class, slope)| result[class] = slope);
            });
        });
    }

    fn class(&self, target: i64) -> Option<usize> {
        Bounds::Check.resolve(target, self.classes).ok()
    }
}

/// A NaN may be missed; it reaches every result through the total.
#[inline(always)]
fn greatest<S: Simd>(simd: S, row: &[f32]) -> f32 {
    let (mut tops, mut fours) = ([simd.splat(f32::NEG_INFINITY); 4], row.chunks_exact(4 * S::LANES));
    for four in &mut fours {
        for (top, lanes) in tops.iter_mut().zip(four.chunks_exact(S::LANES)) {
            *top = top.at_least(simd.load(lanes));
        }
    }
    let mut top = tops[0].at_least(tops[1]).at_least(tops[2].at_least(tops[3]));
    for lanes in fours.remainder().chunks(S::LANES) {
        top = top.at_least(simd.load_or(lanes, f32::NEG_INFINITY));
    }
    top.reduce_max()
}

/// Writes `exp(logit - top)` to `powers`, which hold the logits unless those are given, and gives their sum. Meanwhile the
/// next row arrives, which lies `ahead`.
#[inline(always)]
fn exponentiate<S: Simd>(simd: S, logits: Option<&[f32]>, top: f32, powers: &mut [f32], ahead: usize) -> f32 {
    let (mut sum, top, whole) = (simd.zero(), simd.splat(top), powers.len() / S::LANES * S::LANES);
    let factor = simd.splat(math::SOFTMAX_FACTOR.recip());
    for at in (0..whole).step_by(S::LANES) {
        let from = &logits.unwrap_or(powers)[at..];
        prefetch_far(from.as_ptr().wrapping_add(ahead));
        let power = math::softmax_weight(simd, simd.load(from) - top) * factor;
        power.store(&mut powers[at..]);
        sum = sum + power;
    }
    let rest = simd.load_or(&logits.unwrap_or(powers)[whole..], f32::NEG_INFINITY);
    let power = math::softmax_weight(simd, rest - top) * factor;
    power.store_partial(&mut powers[whole..]);
    (sum + power).reduce_sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gemm::testing::{assert_threads_agree, poisoned};
    use crate::testing::{Random, assert_close, contexts};

    fn loss(row: &[f64], class: usize) -> f64 {
        let top = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        top - row[class] + row.iter().map(|logit| (logit - top).exp()).sum::<f64>().ln()
    }

    #[test]
    fn losses_agree_with_plain_loops_and_gradients_with_finite_differences() {
        let (mut random, targets, grads) = (Random(1), [0, -1, -100, 2, 1], [1.0, -2.0, f32::NAN, 0.5, 3.0]);
        for classes in [3, 37, 2 * RUN + 5] {
            let (kernel, mut logits) = (CrossEntropy { classes, ignored: Some(-100) }, random.floats(5 * classes));
            logits[classes..2 * classes].iter_mut().for_each(|logit| *logit = *logit * 30.0 + 200.0);
            (logits[2 * classes], logits[3 * classes], logits[4 * classes]) = (f32::NAN, f32::NEG_INFINITY, f32::NAN);
            let results = contexts().map(|cx| {
                let (mut losses, mut slopes, mut in_place) = (poisoned(5), poisoned(logits.len()), logits.clone());
                kernel.losses(&cx, &logits, &targets, &mut losses).unwrap();
                kernel.gradient(&cx, &grads, Some(&logits), &targets, &mut slopes);
                kernel.gradient(&cx, &grads, None, &targets, &mut in_place);
                assert_close(&in_place, &slopes, 0.0);
                assert!(losses[2] == 0.0 && slopes[2 * classes..3 * classes].iter().all(|&slope| slope == 0.0));
                for row in [0, 1, 3, 4] {
                    let wide = Vec::from_iter(logits[row * classes..][..classes].iter().map(|&x| f64::from(x)));
                    let class = kernel.class(targets[row]).unwrap();
                    assert_close(&[losses[row]], &[loss(&wide, class) as f32], 1e-6);
                    for at in [0, 1, 2, classes / 2, classes - 1] {
                        let moved = |step: f64| {
                            let mut moved = wide.clone();
                            moved[at] += step;
                            loss(&moved, class)
                        };
                        let slope = ((moved(1e-5) - moved(-1e-5)) / 2e-5) as f32 * grads[row];
                        assert_close(&[slopes[row * classes + at] * 100.0], &[slope * 100.0], 1e-5);
                    }
                }
                [losses, slopes].concat()
            });
            assert_threads_agree(&results.collect::<Vec<_>>());
            let refused = kernel.losses(&Context::new(1), &logits, &[0, 9999], &mut [0.0; 2]);
            assert_eq!(refused, Err(OutOfRange { index: 9999, size: classes }));
        }
    }
}
