//! Arithmetic for the reference evaluation. Every float is computed as `f64` and every integer as `i128`, a short run at
//! a time, and narrowed when it is stored. So each operator is compiled twice, and not once per data type.

use super::walk::{Row, Strided, rows};
use crate::support::Result;
use crate::tensor::{DType, Element, TensorMut, TensorView, with_element};

/// The elements that are widened at a time.
pub const RUN: usize = 256;

/// A type that holds every value of some data types exactly.
pub trait Wide: Copy + Default + PartialOrd {
    fn load(from: &TensorView, row: Row, into: &mut [Self]);

    /// Floats round to nearest, and saturate to integers. Integers wrap, and `bool` is an integer of one bit.
    fn store(to: &mut TensorMut, row: Row, values: &[Self]);

    /// The least and the greatest value of `dtype`.
    fn range(dtype: DType) -> (Self, Self);

    fn plus(self, other: Self) -> Self;

    fn times(self, other: Self) -> Self;

    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    /// NaN where either is.
    fn greater_of(self, other: Self) -> Self {
        if self > other || self.is_nan() { self } else { other }
    }

    /// NaN where either is.
    fn lesser_of(self, other: Self) -> Self {
        if self < other || self.is_nan() { self } else { other }
    }
}

fn load_with<T: Element, W: Copy>(from: &TensorView, row: Row, into: &mut [W], widen: impl Fn(T) -> W) {
    let elements = from.elements::<T>();
    match row.step {
        0 => into.fill(widen(elements[row.start])),
        1 => into.iter_mut().zip(&elements[row.start..]).for_each(|(wide, &x)| *wide = widen(x)),
        _ => into.iter_mut().enumerate().for_each(|(index, wide)| *wide = widen(elements[row.at(index)])),
    }
}

fn store_with<T: Element, W: Copy>(to: &mut TensorMut, row: Row, values: &[W], narrow: impl Fn(W) -> T) {
    let elements = to.elements::<T>();
    match row.step {
        1 => elements[row.start..].iter_mut().zip(values).for_each(|(x, &wide)| *x = narrow(wide)),
        _ => values.iter().enumerate().for_each(|(index, &wide)| elements[row.at(index)] = narrow(wide)),
    }
}

impl Wide for f64 {
    fn load(from: &TensorView, row: Row, into: &mut [Self]) {
        with_element!(from.dtype, T => load_with(from, row, into, <T as Element>::to_f64));
    }

    fn store(to: &mut TensorMut, row: Row, values: &[Self]) {
        match to.dtype {
            DType::Bool => store_with(to, row, values, |x| u8::from(x != 0.0)),
            dtype => with_element!(dtype, T => store_with(to, row, values, <T as Element>::from_f64)),
        }
    }

    fn range(_: DType) -> (Self, Self) {
        (f64::NEG_INFINITY, f64::INFINITY)
    }

    fn plus(self, other: Self) -> Self {
        self + other
    }

    fn times(self, other: Self) -> Self {
        self * other
    }
}

impl Wide for i128 {
    fn load(from: &TensorView, row: Row, into: &mut [Self]) {
        match from.dtype {
            DType::U64 => load_with::<u64, _>(from, row, into, i128::from),
            dtype => with_element!(dtype, T => load_with(from, row, into, |x: T| x.to_i64().into())),
        }
    }

    fn store(to: &mut TensorMut, row: Row, values: &[Self]) {
        match to.dtype {
            DType::Bool => store_with(to, row, values, |x| x as u8 & 1),
            DType::F32 => store_with(to, row, values, |x| x as f32),
            dtype => with_element!(dtype, T => store_with(to, row, values, |x| {
                if T::DTYPE.is_float() { <T as Element>::from_f64(x as f64) } else { T::from_i64(x as i64) }
            })),
        }
    }

    fn range(dtype: DType) -> (Self, Self) {
        dtype.int_range().unwrap_or_default()
    }

    fn plus(self, other: Self) -> Self {
        self.wrapping_add(other)
    }

    fn times(self, other: Self) -> Self {
        self.wrapping_mul(other)
    }
}

/// `widened!(dtype, W => body)` evaluates `body` with `W` as the [`Wide`] type of `dtype`.
macro_rules! widened {
    ($dtype:expr, $W:ident => $body:expr) => {
        if $dtype.is_float() {
            type $W = f64;
            $body
        } else {
            type $W = i128;
            $body
        }
    };
}

pub(crate) use widened;

/// `value` as the float type `dtype` would hold it.
pub fn rounded(dtype: DType, value: f64) -> f64 {
    with_element!(dtype, T => Element::to_f64(<T as Element>::from_f64(value)))
}

/// Calls `visit` with the offset and the length of each short run of `len` elements.
pub fn runs(len: usize, mut visit: impl FnMut(usize, usize)) {
    (0..len).step_by(RUN).for_each(|offset| visit(offset, RUN.min(len - offset)));
}

/// Room for one of [`runs`].
pub fn run_buffer<W: Wide>() -> [W; RUN] {
    [W::default(); RUN]
}

/// Applies `function` to each element.
pub fn map<W: Wide>(input: &TensorView, output: &mut TensorMut, function: impl Fn(W) -> W) {
    map_runs(input, output, &|run: &mut [W]| run.iter_mut().for_each(|x| *x = function(*x)));
}

fn map_runs<W: Wide>(input: &TensorView, output: &mut TensorMut, update: &dyn Fn(&mut [W])) {
    let mut buffer = run_buffer();
    runs(input.len(), |offset, len| {
        W::load(input, Row::dense(offset), &mut buffer[..len]);
        update(&mut buffer[..len]);
        W::store(output, Row::dense(offset), &buffer[..len]);
    });
}

/// Applies `function` to the elements of two operands, broadcast to the output's shape.
pub fn zip<W: Wide>(inputs: &[TensorView], output: &mut TensorMut, mut function: impl FnMut(W, W) -> W) {
    zip_runs(inputs, output, &mut |a: &mut [W], b| a.iter_mut().zip(b).for_each(|(a, &b)| *a = function(*a, b)));
}

fn zip_runs<W: Wide>(inputs: &[TensorView], output: &mut TensorMut, update: &mut dyn FnMut(&mut [W], &[W])) {
    let shape = output.shape;
    let [a, b] = [0, 1].map(|operand| Strided::broadcast(inputs[operand].shape, shape.len()));
    let (mut left, mut right) = (run_buffer(), run_buffer());
    rows(shape, [&a, &b, &Strided::dense(shape)], &mut |[a, b, result], len| {
        runs(len, |offset, len| {
            W::load(&inputs[0], a.skip(offset), &mut left[..len]);
            W::load(&inputs[1], b.skip(offset), &mut right[..len]);
            update(&mut left[..len], &right[..len]);
            W::store(output, result.skip(offset), &left[..len]);
        });
    });
}

/// Converts each element to the output's data type, as `cast` does.
pub fn convert(input: &TensorView, output: &mut TensorMut) {
    if input.dtype == output.dtype {
        output.bytes.copy_from_slice(input.bytes);
    } else if input.dtype.is_float() || output.dtype == DType::Bool {
        map::<f64>(input, output, |x| x);
    } else {
        map::<i128>(input, output, |x| x);
    }
}

/// The elements of a tensor of integers. A `uint64` past the range of `i64` saturates, so that it stays out of range.
pub fn integers_of(tensor: TensorView) -> Result<Vec<i64>> {
    let mut values = tensor.to_i64()?;
    if tensor.dtype == DType::U64 {
        values.iter_mut().filter(|value| **value < 0).for_each(|value| *value = i64::MAX);
    }
    Ok(values)
}
