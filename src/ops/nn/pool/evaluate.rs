//! Pools, window by window. A window that lies wholly on padding has a mean of zero, and the least finite value as its
//! maximum.

use super::Pooling;
use crate::ir::{Operation, TensorType};
use crate::ops::nn::layout::sizes;
use crate::ops::nn::summand::{Summand, load, store};
use crate::support::{Result, try_vec, try_with_capacity};
use crate::tensor::{DType, Element, TensorMut, TensorView};

#[derive(Clone, Copy, PartialEq)]
enum Task {
    Average,
    Maximum,
    ScatterAverage,
    ScatterMaximum,
}

/// The greatest element of a window that has none.
pub fn least_finite(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => half::f16::MIN.into(),
        DType::BF16 => half::bf16::MIN.into(),
        DType::F32 => f32::MIN.into(),
        DType::F64 => f64::MIN,
        _ => dtype.int_range().map_or(0.0, |(least, _)| least as f64),
    }
}

/// An `i64` holds the bits of a `uint64` too, so these take the data type.
trait Pooled: Summand + Element {
    /// Whether it wins a maximum over `other`. The first NaN beats everything.
    fn beats(self, other: Self, dtype: DType) -> bool;
    /// Integers round towards zero.
    fn divided(self, count: f64, dtype: DType) -> Self;
}

impl Pooled for f64 {
    fn beats(self, other: Self, _: DType) -> bool {
        self > other || (self.is_nan() && !other.is_nan())
    }

    fn divided(self, count: f64, _: DType) -> Self {
        self / count
    }
}

impl Pooled for i64 {
    fn beats(self, other: Self, dtype: DType) -> bool {
        if dtype == DType::U64 { self as u64 > other as u64 } else { self > other }
    }

    fn divided(self, count: f64, dtype: DType) -> Self {
        if dtype == DType::U64 { (self as u64 / count as u64) as i64 } else { self / count as i64 }
    }
}

pub fn average(operation: &Operation, inputs: &[TensorView], outputs: &mut [TensorMut]) -> Result<()> {
    evaluate(Task::Average, operation, inputs, &mut outputs[0])
}

/// Picks from the first operand by the maxima of the last, which may be the same.
pub fn maximum(operation: &Operation, inputs: &[TensorView], outputs: &mut [TensorMut]) -> Result<()> {
    evaluate(Task::Maximum, operation, inputs, &mut outputs[0])
}

pub fn scatter_average(operation: &Operation, inputs: &[TensorView], outputs: &mut [TensorMut]) -> Result<()> {
    evaluate(Task::ScatterAverage, operation, inputs, &mut outputs[0])
}

pub fn scatter_maximum(operation: &Operation, inputs: &[TensorView], outputs: &mut [TensorMut]) -> Result<()> {
    evaluate(Task::ScatterMaximum, operation, inputs, &mut outputs[0])
}

fn evaluate(task: Task, operation: &Operation, inputs: &[TensorView], output: &mut TensorMut) -> Result<()> {
    (if output.dtype.is_float() { pool::<f64> } else { pool::<i64> })(task, operation, inputs, output)
}

fn pool<T: Pooled>(task: Task, operation: &Operation, inputs: &[TensorView], output: &mut TensorMut) -> Result<()> {
    let (data, dtype) = (inputs[inputs.len() - 1], output.dtype);
    let pooling =
        Pooling::of(operation, &TensorType { dims: data.shape.iter().map(|&size| size.into()).collect(), dtype })?;
    let (input, steps) = (sizes(&pooling.input), sizes(&pooling.output[2..]));
    let (plane, windows) = (input[2..].iter().product::<usize>(), steps.iter().product::<usize>());

    let order = pooling.layout.order();
    let values = load::<T>(inputs[0], &order)?;
    let has_keys = inputs.len() == 2 && task != Task::ScatterAverage;
    let keys = has_keys.then(|| load::<T>(data, &order)).transpose()?;
    let keys = keys.as_ref().unwrap_or(&values);
    let of_empty_window = if inputs.len() == 1 { T::from_f64(least_finite(dtype)) } else { T::default() };

    let mut result = try_vec(T::default(), output.view().len())?;
    for window in 0..windows {
        let (cells, divisor) = cells(&pooling, &input[2..], &steps, window)?;
        for channel in 0..input[0] * input[1] {
            let (cells, pooled) = (cells.iter().map(|cell| channel * plane + cell), channel * windows + window);
            match task {
                Task::Average => {
                    result[pooled] =
                        cells.fold(T::default(), |sum, cell| sum.plus(values[cell])).divided(divisor, dtype)
                }
                Task::Maximum => {
                    result[pooled] = greatest(cells, keys, dtype).map_or(of_empty_window, |cell| values[cell])
                }
                Task::ScatterAverage => {
                    cells.for_each(|cell| result[cell] = result[cell].plus(values[pooled].divided(divisor, dtype)))
                }
                Task::ScatterMaximum => {
                    if let Some(cell) = greatest(cells, keys, dtype) {
                        result[cell] = result[cell].plus(values[pooled]);
                    }
                }
            }
        }
    }
    store(&result, &order, output);
    Ok(())
}

/// The elements of one channel that a window covers, and what their mean divides by.
fn cells(pooling: &Pooling, input: &[usize], steps: &[usize], window: usize) -> Result<(Vec<usize>, f64)> {
    let (mut cells, mut divisor) = (vec![0], 1.0);
    for axis in 0..steps.len() {
        let span = pooling.span(axis, window / steps[axis + 1..].iter().product::<usize>() % steps[axis]);
        let mut finer = try_with_capacity(cells.len() * span.count)?;
        for outer in cells {
            finer.extend((0..span.count).map(|tap| outer * input[axis] + span.first + tap * span.step));
        }
        (cells, divisor) = (finer, divisor * span.divisor.max(1) as f64);
    }
    Ok((cells, divisor))
}

fn greatest<T: Pooled>(cells: impl Iterator<Item = usize>, keys: &[T], dtype: DType) -> Option<usize> {
    cells.reduce(|best, cell| if keys[cell].beats(keys[best], dtype) { cell } else { best })
}
