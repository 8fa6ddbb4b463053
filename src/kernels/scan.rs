//! Running sums and products along one axis. Those of `f32` are accumulated in `f64`.

use std::convert::identity;

use bytemuck::{cast_slice, cast_slice_mut};

use crate::number::Number;
use crate::pool::SharedMut;
use crate::view::volume;
use crate::{Context, DType};

/// The columns whose running totals a task carries down the axis together.
const COLUMNS: usize = 128;

/// Along the middle axis of a `[outer, size, inner]` tensor.
#[derive(Clone, Copy, Debug)]
pub struct Scan {
    pub shape: [usize; 3],
    pub multiplies: bool,
    /// Whether each result leaves its own element out.
    pub exclusive: bool,
}

impl Scan {
    /// For `I32`, `I64`, `U64`, `F32` and `F64`.
    pub fn run(&self, cx: &Context, element: DType, input: &[u8], output: &mut [u8]) {
        match element {
            DType::F32 => self.convert(cx, input, output, |x: f32| f64::from(x), |total| total as f32),
            DType::F64 => self.convert(cx, input, output, identity::<f64>, identity),
            DType::I32 => self.convert(cx, input, output, identity::<i32>, identity),
            DType::I64 | DType::U64 => self.convert(cx, input, output, identity::<i64>, identity),
            other => unreachable!("no loop is compiled for {other:?}"),
        }
    }

    fn convert<T: Number, Total: Number>(
        &self,
        cx: &Context,
        input: &[u8],
        output: &mut [u8],
        widen: impl Fn(T) -> Total + Sync,
        narrow: impl Fn(Total) -> T + Sync,
    ) {
        let (input, output) = (cast_slice(input), cast_slice_mut(output));
        match self.multiplies {
            true => self.accumulate(cx, input, output, |total: Total, x| total.times(widen(x)), &narrow),
            false => self.accumulate(cx, input, output, |total: Total, x| total.plus(widen(x)), &narrow),
        }
    }

    fn accumulate<T: Number, Total: Number>(
        &self,
        cx: &Context,
        input: &[T],
        output: &mut [T],
        combine: impl Fn(Total, T) -> Total + Sync,
        narrow: impl Fn(Total) -> T + Sync,
    ) {
        let ([outer, size, inner], len) = (self.shape, volume(&self.shape));
        let (identity, exclusive) = (Total::from_f64(if self.multiplies { 1.0 } else { 0.0 }), self.exclusive);
        let step = |total: &mut Total, x: T| {
            let before = std::mem::replace(total, combine(*total, x));
            narrow(if exclusive { before } else { *total })
        };
        if inner == 1 {
            return cx.for_each_chunk(&mut output[..len], size, 3 * len, |row, output| {
                let mut total = identity;
                output.iter_mut().zip(&input[row * size..][..size]).for_each(|(to, &x)| *to = step(&mut total, x));
            });
        }
        let (parts, output) = (inner.div_ceil(COLUMNS), SharedMut::new(output));
        cx.for_each(outer * parts, len, |task| {
            let (mut totals, first) = ([identity; COLUMNS], task % parts * COLUMNS);
            for start in (0..size).map(|line| (task / parts * size + line) * inner + first) {
                let columns = start..start + COLUMNS.min(inner - first);
                // SAFETY: no other task has these columns of this block.
                let results = unsafe { output.slice(columns.clone()) };
                results
                    .iter_mut()
                    .zip(&input[columns])
                    .zip(&mut totals)
                    .for_each(|((to, &x), total)| *to = step(total, x));
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Random, assert_close, indices};

    #[test]
    fn scans_agree_with_plain_loops() {
        for (shape, multiplies, exclusive) in
            [([900, 7, 1], false, true), ([9, 7, 300], true, false), ([2, 1, 1], true, true)]
        {
            let (input, [_, size, inner]) = (Random(1).floats(volume(&shape)), shape);
            let expected = Vec::from_iter(indices(&shape).map(|at| {
                let terms =
                    (0..at[1] + usize::from(!exclusive)).map(|line| input[(at[0] * size + line) * inner + at[2]]);
                if multiplies { terms.product::<f32>() } else { terms.sum() }
            }));
            let mut found = vec![f32::NAN; input.len()];
            Scan { shape, multiplies, exclusive }.run(
                &Context::new(3),
                DType::F32,
                cast_slice(&input),
                cast_slice_mut(&mut found),
            );
            assert_close(&found, &expected, 1e-5);
        }
    }
}
