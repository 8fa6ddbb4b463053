//! Pools and their gradients.

use super::reduce::{extreme_over, index_of_extreme};
use super::windows::{Cells, Line, canonical, canonical_sizes, stored, window_settings};
use super::{ExportedNode, Row, one};
use crate::ir::Dim;
use crate::onnx::export::value::{Value, int, ints};
use crate::onnx::export::writer::Setting;
use crate::ops::*;
use crate::support::Result;
use crate::tensor::DType::{BF16, Bool, F16, F32, F64, I8, I64, U8};

pub(super) static ROWS: &[Row] = &[
    one(&MAX_POOL1D, maximum),
    one(&MAX_POOL2D, maximum),
    one(&MAX_POOL3D, maximum),
    one(&GLOBAL_MAX_POOL2D, maximum),
    one(&ADAPTIVE_MAX_POOL2D, maximum),
    one(&ADAPTIVE_MAX_POOL3D, maximum),
    one(&AVG_POOL1D, average),
    one(&AVG_POOL2D, average),
    one(&AVG_POOL3D, average),
    one(&GLOBAL_AVG_POOL2D, average),
    one(&ADAPTIVE_AVG_POOL1D, average),
    one(&ADAPTIVE_AVG_POOL2D, average),
    one(&ADAPTIVE_AVG_POOL3D, average),
    one(&MAX_POOL2D_GRAD, maximum_grad),
    one(&MAX_POOL3D_GRAD, maximum_grad),
    one(&ADAPTIVE_MAX_POOL2D_GRAD, maximum_grad),
    one(&ADAPTIVE_MAX_POOL3D_GRAD, maximum_grad),
    one(&AVG_POOL2D_GRAD, average_grad),
    one(&AVG_POOL3D_GRAD, average_grad),
    one(&ADAPTIVE_AVG_POOL2D_GRAD, average_grad),
    one(&ADAPTIVE_AVG_POOL3D_GRAD, average_grad),
    one(&MAX_POOL2D_SELECT, select),
    one(&MAX_POOL3D_SELECT, select),
    one(&ADAPTIVE_MAX_POOL2D_SELECT, select),
    one(&ADAPTIVE_MAX_POOL3D_SELECT, select),
];

struct Pool<'c, 'w> {
    call: &'c ExportedNode<'c, 'w>,
    geometry: Pooling,
    /// The operand that holds the data.
    data: usize,
}

/// A pool's windows, cell by cell.
struct Table<'w> {
    /// The batch and the channels.
    planes: [Value<'w>; 2],
    lines: Vec<Line<'w>>,
    cells: Cells<'w>,
}

impl<'c, 'w> Pool<'c, 'w> {
    fn of(call: &'c ExportedNode<'c, 'w>) -> Result<Self> {
        let data = call.args.len() - 1;
        Ok(Self { call, geometry: Pooling::of(call, call.tensor(data))?, data })
    }

    fn operand(&self, arg: usize) -> Value<'w> {
        canonical(self.call.args[arg], &self.geometry.layout, self.call.dims(arg))
    }

    fn pooled(&self, x: Value<'w>) -> Result<Value<'w>> {
        stored(x, &self.geometry.layout, &self.geometry.output)
    }

    fn unpooled(&self, x: Value<'w>) -> Result<Value<'w>> {
        stored(x, &self.geometry.layout, &self.geometry.input)
    }

    fn slides(&self) -> bool {
        PoolAttrs::find(self.call).is_some()
    }

    fn overhangs(&self) -> bool {
        PoolAttrs::find(self.call).is_some_and(|attrs| attrs.ceil_mode)
    }

    fn is_global(&self) -> bool {
        !self.slides() && self.geometry.output[2..].iter().all(|dim| *dim == Dim::ONE)
    }

    /// The attributes of ONNX's own pool, where that has these very windows, and none that lies on padding alone. Its
    /// `ceil_mode` drops some that ours keeps, so an overhang becomes padding.
    fn settings(&self) -> Option<Vec<Setting>> {
        let Pooling { input, output, counts_padding, .. } = &self.geometry;
        let mut windows = self.geometry.windows.clone()?;
        for (axis, window) in (2..).zip(&mut windows) {
            let size = window.size.fixed()?;
            if self.overhangs() && window.stride > 1 {
                let reach = (output[axis].fixed()? - 1) * window.stride + (size - 1) * window.dilation + 1;
                let after = reach.saturating_sub(window.before + input[axis].fixed()?).max(window.after);
                window.after = Some(after).filter(|&after| after == window.after || !counts_padding)?;
            }
            if window.before.max(window.after) >= if window.dilation == 1 { size } else { 1 } {
                return None;
            }
        }
        let mut settings = window_settings(&windows);
        settings.push(ints("kernel_shape", windows.iter().filter_map(|window| window.size.fixed())));
        Some(settings)
    }

    fn table(&self) -> Table<'w> {
        let (c, geometry) = (self.call, &self.geometry);
        let sizes = canonical_sizes(c.args[self.data], &geometry.layout, c.dims(self.data));
        let line = |axis: usize| {
            let (size, fixed) = (sizes[2 + axis], |dim: Dim| dim.fixed().map(|size| c.writer.size(size)));
            match geometry.windows.as_ref().map(|windows| &windows[axis]) {
                Some(window) => {
                    Line::sliding(window, size, fixed(window.size.clone()).unwrap_or(size), self.overhangs())
                }
                None if geometry.output[2 + axis] == geometry.input[2 + axis] => Line::adaptive(size, size),
                None => Line::adaptive(size, c.stated(&geometry.output[2 + axis])),
            }
        };
        // A tap on padding must never be the first of equal maxima.
        let lines: Vec<_> = (0..sizes.len() - 2).map(line).map(Line::starting_inside).collect();
        Table { planes: [sizes[0], sizes[1]], cells: Cells::of(c.writer, &lines), lines }
    }

    /// What the mean of each window divides by.
    fn divisors(&self, table: &Table<'w>) -> Value<'w> {
        let (writer, rank) = (self.call.writer, table.lines.len());
        let count = |(axis, line): (usize, &Line<'w>)| {
            let counted = match self.geometry.windows.as_ref().filter(|_| self.geometry.counts_padding) {
                Some(windows) => {
                    let whole = Line::sliding(&windows[axis], line.size, line.taps, self.overhangs());
                    whole.positions().less(line.size + writer.size(windows[axis].after))
                }
                None => line.is_inside(line.positions()),
            };
            let count = counted.cast(I64).reduce("ReduceSum", &[1], false).with("Max", writer.size(1));
            count.unsqueeze(&Vec::from_iter(1..rank - axis))
        };
        writer.product(&table.lines.iter().enumerate().map(count).collect::<Vec<_>>())
    }

    /// The cell of the first greatest element of each window of each plane.
    fn winners(&self, Table { planes, cells, .. }: &Table<'w>) -> Value<'w> {
        let keys = self.operand(self.data);
        let least = keys.dtype.int_range().map_or(keys.scalar(f64::NEG_INFINITY), |(least, _)| keys.integer(least));
        let taps = index_of_extreme(cells.planes(keys, *planes, least).gather(2, cells.table), "ArgMax", 3, false);
        cells.table.flatten().gather(0, cells.windows.counted() * cells.taps + taps)
    }

    /// The first operand's elements at the maxima, and `otherwise` for a window that lies on padding alone.
    fn picked(&self, otherwise: Value<'w>) -> Result<Value<'w>> {
        let table = self.table();
        let values = table.cells.planes(self.operand(0), table.planes, otherwise);
        self.pooled(values.gather_elements(2, self.winners(&table)).reshape(&table.pooled_sizes()))
    }
}

impl<'w> Table<'w> {
    fn pooled_sizes(&self) -> Vec<Value<'w>> {
        [&self.planes[..], &self.cells.steps].concat()
    }
}

fn maximum<'w>(c: &ExportedNode<'_, 'w>) -> Result<Value<'w>> {
    let (pool, x) = (Pool::of(c)?, c.args[0]);
    let leaves_nan_open =
        x.dtype.is_float() && ((c.comes_from)(&["MaxPool", "GlobalMaxPool"]) || (c.is_dequantised)(0));
    if pool.is_global() && leaves_nan_open {
        return pool.pooled(pool.operand(0).map("GlobalMaxPool"));
    }
    if pool.is_global() {
        return Ok(extreme_over(x, "ReduceMax", pool.geometry.layout.spatial(), true));
    }
    let Some(settings) = pool.settings().filter(|_| x.dtype.is_float() || matches!(x.dtype, I8 | U8)) else {
        return pool.picked(match x.dtype {
            F16 => x.scalar(-65504.0),
            BF16 => x.scalar(f32::from_bits(0xFF7F_0000).into()),
            F32 => x.scalar(f32::MIN.into()),
            F64 => x.scalar(f64::MIN),
            dtype => x.integer(dtype.int_range().unwrap_or_default().0),
        });
    };
    let x = pool.operand(0);
    if leaves_nan_open || x.dtype.is_int() {
        return pool.pooled(x.op("MaxPool", &[], &settings));
    }
    // `MaxPool` may pass over NaN.
    let has_nan = x.is_nan().cast(F32).op("MaxPool", &[], &settings).cast(Bool);
    pool.pooled(has_nan.select(x.scalar(f64::NAN), x.op("MaxPool", &[], &settings)))
}

fn select<'w>(c: &ExportedNode<'_, 'w>) -> Result<Value<'w>> {
    Pool::of(c)?.picked(c.args[0].scalar(0.0))
}

fn maximum_grad<'w>(c: &ExportedNode<'_, 'w>) -> Result<Value<'w>> {
    let pool = Pool::of(c)?;
    let table = pool.table();
    let grads = pool.operand(0).reshape(&[table.planes[0], table.planes[1], table.cells.windows]);
    pool.unpooled(table.cells.added(grads, pool.winners(&table), table.planes))
}

fn average<'w>(c: &ExportedNode<'_, 'w>) -> Result<Value<'w>> {
    let (pool, dtype) = (Pool::of(c)?, c.args[0].dtype);
    let (x, is_plain) = (pool.operand(0), dtype.is_float() && dtype != F64);
    if is_plain && pool.is_global() {
        return pool.pooled(x.map("GlobalAveragePool"));
    }
    if let Some(mut settings) = pool.settings().filter(|_| is_plain) {
        settings.push(int("count_include_pad", pool.geometry.counts_padding.into()));
        return pool.pooled(x.op("AveragePool", &[], &settings));
    }
    let (table, x) = (pool.table(), x.summable());
    let taken = table.cells.planes(x, table.planes, x.scalar(0.0)).gather(2, table.cells.table);
    let sums = taken.sum(&[3], false).reshape(&table.pooled_sizes());
    pool.pooled(sums / pool.divisors(&table).cast(x.dtype))
}

fn average_grad<'w>(c: &ExportedNode<'_, 'w>) -> Result<Value<'w>> {
    let pool = Pool::of(c)?;
    let (table, grads) = (pool.table(), pool.operand(0).summable());
    let shape = [table.planes[0], table.planes[1], table.cells.windows, c.writer.size(1)];
    let shares = (grads / pool.divisors(&table).cast(grads.dtype)).reshape(&shape);
    pool.unpooled(table.cells.added_under_taps(shares.expand(&[table.cells.taps]), table.planes))
}
