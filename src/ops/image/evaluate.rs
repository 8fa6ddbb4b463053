//! Resizing and its gradient, a row of the result at a time: the rows that it is made of are blended, and then columns.

use super::{Interpolation, Resize, Taps};
use crate::ir::{Operation, TensorType};
use crate::ops::compute::Wide;
use crate::ops::walk::{Row, Strided, rows};
use crate::support::{Result, try_vec};
use crate::tensor::{Shape, TensorMut, TensorView};

/// The data is the last operand, after the gradient of the result if there is one.
pub fn resize(operation: &Operation, inputs: &[TensorView], outputs: &mut [TensorMut]) -> Result<()> {
    let (input, data, output, is_gradient) = (&inputs[0], inputs[inputs.len() - 1], &mut outputs[0], inputs.len() == 2);
    if input.is_empty() {
        output.bytes.fill(0);
        return Ok(());
    }
    let dims = data.shape.iter().map(|&size| size.into()).collect();
    let resize = Resize::of(operation, &TensorType { dims, dtype: data.dtype })?;
    let [y_axis, x_axis] = [0, 1].map(|axis| resize.layout.spatial()[axis]);
    let (row_taps, column_taps) = (resize.table(0, is_gradient)?, resize.table(1, is_gradient)?);
    let outside = if is_gradient { 0.0 } else { resize.extrapolation };
    let picks = matches!(resize.interpolation, Interpolation::Nearest(_)) && input.dtype == output.dtype;
    let needs_exact_copy = picks && input.dtype.is_int() && input.dtype.size() == 8;

    let (from, to) = (Strided::dense(input.shape), Strided::dense(output.shape));
    let row_of = |walk: &Strided, plane: usize, y: usize| Row {
        start: plane + y * walk.strides[y_axis] as usize,
        step: walk.strides[x_axis],
    };
    let mut planes = Shape::from_slice(output.shape);
    (planes[y_axis], planes[x_axis]) = (1, 1);
    let (mut line, mut blended) = (try_vec(0.0, input.shape[x_axis])?, try_vec(0.0, input.shape[x_axis])?);
    let mut results = try_vec(0.0, column_taps.len())?;
    rows(&planes, [&from, &to], &mut |[sources, targets], count| {
        for (plane, (y, taps)) in (0..count).flat_map(|plane| row_taps.iter().enumerate().map(move |row| (plane, row)))
        {
            let (source, target) = (|y| row_of(&from, sources.at(plane), y), row_of(&to, targets.at(plane), y));
            // Negative zero changes nothing that is added to it.
            blended.fill(-0.0);
            for &(y, weight) in taps {
                f64::load(input, source(y), &mut line);
                blended.iter_mut().zip(&line).for_each(|(sum, value)| *sum += value * weight);
            }
            for (result, columns) in results.iter_mut().zip(&column_taps) {
                let is_inside = !taps.is_empty() && !columns.is_empty();
                *result =
                    if is_inside { columns.iter().map(|&(x, weight)| blended[x] * weight).sum() } else { outside };
            }
            if !output.dtype.is_float() {
                results.iter_mut().for_each(snap_to_whole);
            }
            f64::store(output, target, &results);
            if needs_exact_copy && let [(y, _)] = taps[..] {
                copy_picked(input, source(y), &column_taps, output, target);
            }
        }
    });
    Ok(())
}

/// Integers are truncated, so a value that should be whole must not fall just short.
fn snap_to_whole(value: &mut f64) {
    let whole = (*value + 0.5f64.copysign(*value)) as i64 as f64;
    if (*value - whole).abs() < 1e-9 {
        *value = whole;
    }
}

/// `f64` does not hold every integer of 64 bits.
fn copy_picked(input: &TensorView, source: Row, columns: &[Taps], output: &mut TensorMut, target: Row) {
    let (from, to) = (input.elements::<u64>(), output.elements::<u64>());
    for (column, taps) in columns.iter().enumerate() {
        if let [(x, _)] = taps[..] {
            to[target.at(column)] = from[source.at(x)];
        }
    }
}
