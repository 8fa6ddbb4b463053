//! The `f64` product: plain loops over small tiles, which the compiler vectorises for each instruction set.

use super::block::part;
use super::shape::GemmShape;
use crate::pool::SharedMut;
use crate::simd::Simd;
use crate::{Context, dispatch};

const TILE_ROWS: usize = 6;
const TILE_COLUMNS: usize = 8;
const TASK_ROWS: usize = 144;
const TASK_COLUMNS: usize = 128;
const PASS_STEPS: usize = 256;

type Tile = [[f64; TILE_COLUMNS]; TILE_ROWS];

/// Computes `c` from `a` and `b`. Panics if a slice is too short, or two results share an element.
pub fn gemm_f64(cx: &Context, shape: &GemmShape, a: &[f64], b: &[f64], c: &mut [f64]) {
    let shape = shape.clone().simplified();
    let [a_len, b_len, c_len] = shape.extents();
    let (a, b, c) = (&a[..a_len], &b[..b_len], SharedMut::new(&mut c[..c_len]));
    let GemmShape { m, n, k, .. } = shape;
    let (row_parts, column_parts) = (m.div_ceil(TASK_ROWS), n.div_ceil(TASK_COLUMNS));
    let cycles = super::cycles(cx.isa(), [2 * shape.products() * m, n, k]);
    cx.for_each(shape.products() * row_parts * column_parts, cycles, |task| {
        let starts = shape.starts(task / (row_parts * column_parts));
        let rows = part(task / column_parts % row_parts, TASK_ROWS, m);
        let columns = part(task % column_parts, TASK_COLUMNS, n);
        let mut panel = [[0.0; TILE_COLUMNS]; PASS_STEPS];
        for first in (0..k.max(1)).step_by(PASS_STEPS) {
            let panel = &mut panel[..PASS_STEPS.min(k - first)];
            for column in columns.clone().step_by(TILE_COLUMNS) {
                let width = TILE_COLUMNS.min(columns.end - column);
                for (step, values) in panel.iter_mut().enumerate() {
                    let start = starts.b + (first + step) * shape.b.row + column * shape.b.column;
                    (0..width).for_each(|j| values[j] = b[start + j * shape.b.column]);
                }
                for row in rows.clone().step_by(TILE_ROWS) {
                    // A short tile repeats its last row.
                    let start =
                        |i: usize| starts.a + (row + i).min(rows.end - 1) * shape.a.row + first * shape.a.column;
                    let a_rows = std::array::from_fn(start);
                    let sums = dispatch!(cx.isa(), |simd| tile(simd, a, a_rows, shape.a.column, panel));
                    for (row, sums) in (row..rows.end).zip(sums) {
                        for (column, sum) in (column..columns.end).zip(sums) {
                            let at = starts.c + row * shape.c.row + column * shape.c.column;
                            // SAFETY: no two tasks have an output in common.
                            let output = unsafe { &mut c.slice(at..at + 1)[0] };
                            *output = if first == 0 { sum } else { *output + sum };
                        }
                    }
                }
            }
        }
    });
}

#[inline(always)]
fn tile<S: Simd>(_: S, a: &[f64], a_rows: [usize; TILE_ROWS], a_step: usize, panel: &[[f64; TILE_COLUMNS]]) -> Tile {
    assert!(panel.is_empty() || a_rows.iter().all(|start| start + (panel.len() - 1) * a_step < a.len()));
    let mut sums = Tile::default();
    for (step, weights) in panel.iter().enumerate() {
        for (sums, start) in sums.iter_mut().zip(a_rows) {
            // SAFETY: the last step of each row was checked.
            let value = unsafe { *a.get_unchecked(start + step * a_step) };
            for (sum, &weight) in sums.iter_mut().zip(weights) {
                *sum = if S::FUSES { value.mul_add(weight, *sum) } else { value * weight + *sum };
            }
        }
    }
    sums
}
