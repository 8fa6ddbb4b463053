//! Weighted sums along one axis of an `f32` tensor. Resizing an image, or its gradient, is one along each of two.

use crate::simd::{Simd, Vector};
use crate::view::volume;
use crate::{Context, dispatch};

/// About how many elements a task writes.
const TASK_ELEMENTS: usize = 4096;

/// Takes `[outer, size, inner]` to `[outer, positions, inner]`.
#[derive(Debug)]
pub struct Resampling {
    outer: usize,
    size: usize,
    inner: usize,
    /// The source positions of all results, with their weights.
    taps: Vec<(usize, f32)>,
    /// Where each result's taps start, and where the last one's end.
    bounds: Vec<usize>,
}

impl Resampling {
    /// `positions` gives the taps of each result. One that has none is zero.
    pub fn new<Taps>([outer, size, inner]: [usize; 3], positions: impl IntoIterator<Item = Taps>) -> Self
    where
        Taps: IntoIterator<Item = (usize, f32)>,
    {
        let (mut taps, mut bounds) = (Vec::new(), vec![0]);
        for position in positions {
            taps.extend(position);
            bounds.push(taps.len());
        }
        assert!(taps.iter().all(|&(source, _)| source < size));
        Self { outer, size, inner, taps, bounds }
    }

    pub fn run(&self, cx: &Context, input: &[f32], output: &mut [f32]) {
        let (positions, inner) = (self.bounds.len() - 1, self.inner.max(1));
        let output = &mut output[..volume(&[self.outer, positions, self.inner])];
        let (lines, cycles) = (TASK_ELEMENTS.div_ceil(inner), self.outer * self.taps.len() * (2 + inner / 4));
        cx.for_each_chunk(output, lines * inner, cycles, |task, output| {
            dispatch!(cx.isa(), |simd| self.blend(simd, task * lines, input, output));
        });
    }

    #[inline(always)]
    fn blend<S: Simd>(&self, simd: S, first_line: usize, input: &[f32], output: &mut [f32]) {
        let positions = self.bounds.len() - 1;
        let (mut block, mut position) = (first_line / positions, first_line % positions);
        for line in output.chunks_exact_mut(self.inner) {
            let sources = &input[block * self.size * self.inner..];
            let taps = &self.taps[self.bounds[position]..self.bounds[position + 1]];
            if let [only] = line {
                *only = taps.iter().fold(0.0, |sum, &(source, weight)| sum + sources[source] * weight);
            } else if line.len() <= S::LANES {
                // The colours of a pixel: too few for a loop of their own.
                let mut sum = simd.zero();
                for &(source, weight) in taps {
                    sum = sum + simd.load_partial(&sources[source * self.inner..][..self.inner]) * simd.splat(weight);
                }
                sum.store_partial(line);
            } else {
                line.fill(0.0);
                for &(source, weight) in taps {
                    line.iter_mut().zip(&sources[source * self.inner..]).for_each(|(sum, x)| *sum += x * weight);
                }
            }
            (block, position) = if position + 1 == positions { (block + 1, 0) } else { (block, position + 1) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Random, assert_close, contexts, indices};

    #[test]
    fn resampling_agrees_with_plain_loops() {
        let taps = [vec![(2, 0.25), (0, 0.75)], vec![], vec![(1, 2.0)], vec![(1, 1.0), (1, -0.5)], vec![(0, 1.0)]];
        for (outer, inner) in [(3000, 1), (500, 3), (100, 37), (2, 0)] {
            let input = Random(1).floats(outer * 3 * inner);
            let blend = |at: Vec<usize>| {
                taps[at[1]].iter().map(|(from, weight)| input[(at[0] * 3 + from) * inner + at[2]] * weight).sum()
            };
            let expected: Vec<f32> = indices(&[outer, taps.len(), inner]).map(blend).collect();
            for cx in contexts() {
                let mut found = vec![f32::NAN; expected.len()];
                Resampling::new([outer, 3, inner], taps.clone()).run(&cx, &input, &mut found);
                assert_close(&found, &expected, 0.0);
            }
        }
    }
}
