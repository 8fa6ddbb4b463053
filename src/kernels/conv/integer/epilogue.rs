//! What happens to the sums of an integer convolution on their way to memory.
//!
//! Each step gives the bits that it would in a fused program. A few vectors go through all of them in registers.

use std::ops::Range;

use super::CHUNK;
use super::requantise::Requantise;
use crate::fused::{Binary, rescale};
use crate::gemm::Activation;
use crate::math::{self, Levels};
use crate::simd::{MAX_LANES, Simd, Vector};

/// The rows that go through the steps together.
const ROWS: usize = 8;

/// An operand of 32-bit elements, by its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Parameter {
    Single(usize),
    /// One for each output channel.
    Columns(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Curve {
    Gelu,
    Sigmoid,
    Silu,
    Tanh,
}

/// The value is an `i32` or an `f32`, as the step before left it. A pair of parameters is a scale and a zero point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// Adds, subtracts, or takes the maximum or the minimum.
    Int(Binary, Parameter),
    /// The same, or multiplies or divides.
    Float(Binary, Parameter),
    ToFloat,
    /// Keeps what a byte holds.
    Wrap {
        is_signed: bool,
    },
    /// By a significand and a right shift.
    Rescale {
        away_from_zero: bool,
        by: [Parameter; 2],
    },
    Quantize(Levels, [Parameter; 2]),
    Dequantize([Parameter; 2]),
    Curve(Curve),
    /// Adds floats that are laid out like the output.
    Residual(usize),
    /// Likewise, once those bytes are dequantised.
    QuantisedResidual {
        bytes: usize,
        is_signed: bool,
        by: [Parameter; 2],
    },
}

#[derive(Clone, Copy, Default)]
pub struct Epilogue<'a> {
    pub steps: &'a [Step],
    pub operands: &'a [&'a [u8]],
    /// Whether the output takes only the lowest byte of each value.
    pub gives_bytes: bool,
}

impl<'a> Epilogue<'a> {
    /// Checks the operands against an output of `len` elements and `columns` columns.
    pub(super) fn bind(&self, output: &mut [u8], len: usize, columns: usize) -> Finish<'a> {
        let words = |operand: usize, len: usize| {
            assert!(bytemuck::cast_slice::<u8, f32>(self.operands[operand]).len() >= len, "an operand is too short");
        };
        let check = |parameter: Parameter| match parameter {
            Parameter::Single(operand) => words(operand, 1),
            Parameter::Columns(operand) => words(operand, columns),
        };
        for &step in self.steps {
            match step {
                Step::Int(_, parameter) | Step::Float(_, parameter) => check(parameter),
                Step::Rescale { by, .. } | Step::Quantize(_, by) | Step::Dequantize(by) => {
                    by.into_iter().for_each(check)
                }
                Step::Residual(operand) => words(operand, len),
                Step::QuantisedResidual { bytes, by, .. } => {
                    assert!(self.operands[bytes].len() >= len, "an operand is too short");
                    by.into_iter().for_each(check);
                }
                Step::ToFloat | Step::Wrap { .. } | Step::Curve(_) => {}
            }
        }
        let output = match self.gives_bytes {
            true => output[..len].as_mut_ptr(),
            false => bytemuck::cast_slice_mut::<u8, f32>(output)[..len].as_mut_ptr().cast(),
        };
        Finish { epilogue: *self, requantise: Requantise::of(self, columns), output }
    }
}

/// An epilogue with its operands checked.
pub(super) struct Finish<'a> {
    epilogue: Epilogue<'a>,
    requantise: Option<Requantise<'a>>,
    output: *mut u8,
}

// SAFETY: it only carries the address; the unsafe method that follows it asks for exclusive use of the outputs.
unsafe impl Sync for Finish<'_> {}

/// Sums that lack the zero points, in rows of [`CHUNK`].
pub(super) struct Sums<'a> {
    pub sums: &'a [f32],
    /// Where each is in the output.
    pub rows: &'a [usize],
    pub columns: Range<usize>,
    /// That of the data, and for each column the total of its weights less their own.
    pub zero_point: i32,
    pub totals: &'a [i32],
    /// Those of the weights, and for each row the total of its data.
    pub zero_points: Option<&'a [i32]>,
    pub row_totals: &'a [i32],
}

impl Sums<'_> {
    /// For the vector at `column`: what the data's zero point takes from each sum, and the weights' zero points.
    #[inline(always)]
    pub fn corrections<S: Simd>(&self, simd: S, column: usize) -> (S::F32, Option<S::F32>) {
        let totals = simd.load(bytemuck::cast_slice(&self.totals[column..]));
        let shift = totals.int_mul(simd.splat_bits(self.zero_point as u32));
        let Some(zero_points) = self.zero_points else { return (shift, None) };
        (shift, Some(simd.load(bytemuck::cast_slice(&zero_points[column..]))))
    }
}

/// Some lanes from `column` on, in each of `rows`.
#[derive(Clone, Copy)]
struct Place<'a> {
    rows: &'a [usize; ROWS],
    column: usize,
    lanes: usize,
}

impl Finish<'_> {
    /// # Safety
    /// The rows and columns must be inside the output, and this thread's alone.
    pub unsafe fn apply<S: Simd>(&self, simd: S, sums: &Sums) {
        // SAFETY: the contract is the caller's own.
        let done = self.requantise.as_ref().map_or(0, |usual| unsafe { usual.apply(simd, sums, self.output) });
        if done == sums.columns.len() {
            return;
        }
        simd.vectorize(
            #[inline(always)]
            || {
                for first in (0..sums.rows.len()).step_by(ROWS) {
                    // Too few rows repeat their last.
                    let indices: [_; ROWS] = std::array::from_fn(|r| (first + r).min(sums.rows.len() - 1));
                    let (rows, from) = (&indices.map(|index| sums.rows[index]), indices.map(|index| index * CHUNK));
                    assert!(from[ROWS - 1] + CHUNK <= sums.sums.len() && sums.columns.len() <= CHUNK);
                    let (mut column, mut within) = (sums.columns.start + done, sums.sums[done..].as_ptr());
                    while column < sums.columns.end {
                        let (mut values, (shift, zero_points)) = ([simd.zero(); ROWS], sums.corrections(simd, column));
                        // SAFETY: those lengths are checked, and the caller vouches for the place.
                        unsafe {
                            for r in 0..ROWS {
                                values[r] = simd.read(within.add(from[r])).int_sub(shift);
                            }
                            if let Some(zero_points) = zero_points {
                                for r in 0..ROWS {
                                    let total = simd.splat_bits(sums.row_totals[indices[r]] as u32);
                                    values[r] = values[r].int_sub(zero_points.int_mul(total));
                                }
                            }
                            let place = Place { rows, column, lanes: S::LANES.min(sums.columns.end - column) };
                            for step in self.epilogue.steps {
                                self.step(simd, step, place, &mut values);
                            }
                            self.write(values, place);
                        }
                        (column, within) = (column + S::LANES, within.wrapping_add(S::LANES));
                    }
                }
            },
        );
    }

    #[inline(always)]
    unsafe fn step<S: Simd>(&self, simd: S, step: &Step, place: Place, values: &mut [S::F32; ROWS]) {
        let Place { rows, column, lanes } = place;
        let start = |operand: usize| self.epilogue.operands[operand].as_ptr();
        macro_rules! read {
            ($parameter:expr) => {
                match $parameter {
                    Parameter::Single(operand) => simd.splat(start(operand).cast::<f32>().read()),
                    Parameter::Columns(operand) => simd.read_lanes(start(operand).cast::<f32>().add(column), lanes),
                }
            };
        }
        macro_rules! each {
            (|$x:ident $(, $r:ident)?| $value:expr) => {
                for r in 0..ROWS {
                    let $x = values[r];
                    $(let $r = r;)?
                    values[r] = $value;
                }
            };
        }
        // Work that would not fit in the registers goes through memory, in a function of its own.
        macro_rules! spilled {
            (|$floats:ident| $work:expr) => {{
                let mut $floats = [0.0; ROWS * MAX_LANES];
                for r in 0..ROWS {
                    values[r].store(&mut $floats[r * S::LANES..]);
                }
                simd.vectorize(
                    #[inline(always)]
                    || $work,
                );
                each!(|_x, r| simd.load(&$floats[r * S::LANES..]));
            }};
        }
        // SAFETY: `bind` checked that every operand covers the output, and the caller vouches for the place.
        unsafe {
            match *step {
                Step::Int(op, parameter) => match (op, read!(parameter)) {
                    (Binary::Add, y) => each!(|x| x.int_add(y)),
                    (Binary::Subtract, y) => each!(|x| x.int_sub(y)),
                    (Binary::Maximum, y) => each!(|x| x.int_max(y)),
                    (Binary::Minimum, y) => each!(|x| x.int_min(y)),
                    _ => unreachable!("an epilogue has no such step"),
                },
                Step::Float(op, parameter) => match (op, read!(parameter)) {
                    (Binary::Add, y) => each!(|x| x + y),
                    (Binary::Subtract, y) => each!(|x| x - y),
                    (Binary::Multiply, y) => each!(|x| x * y),
                    (Binary::Divide, y) => each!(|x| x / y),
                    (Binary::Maximum, y) => each!(|x| x.max(y)),
                    (Binary::Minimum, y) => each!(|x| x.min(y)),
                    _ => unreachable!("an epilogue has no such step"),
                },
                Step::ToFloat => each!(|x| x.int_to_float()),
                Step::Wrap { is_signed: true } => each!(|x| x.int_shl(24).int_shr(24)),
                Step::Wrap { is_signed: false } => each!(|x| x & simd.splat_bits(0xff)),
                Step::Rescale { away_from_zero, by } => {
                    let (factors, shifts) = (read!(by[0]).to_array(), read!(by[1]).to_array());
                    spilled!(|floats| for row in floats.chunks_exact_mut(S::LANES).take(ROWS) {
                        for lane in 0..S::LANES {
                            let [x, factor, shift] = bytemuck::cast([row[lane], factors[lane], shifts[lane]]);
                            row[lane] = bytemuck::cast::<i32, f32>(rescale(x, factor, shift, away_from_zero));
                        }
                    })
                }
                Step::Quantize(Levels { to_even, range }, by) => {
                    let (scale, zero_point) = (read!(by[0]), read!(by[1]).int_to_float());
                    let range = [simd.splat(range[0] as f32), simd.splat(range[1] as f32)];
                    match to_even {
                        true => each!(|x| math::level(simd, (x / scale).round_ties_even(), zero_point, range)),
                        false => each!(|x| math::level(simd, math::round(simd, x / scale), zero_point, range)),
                    }
                }
                Step::Dequantize(by) => {
                    let (scale, zero_point) = (read!(by[0]), read!(by[1]));
                    each!(|x| math::dequantize(x, scale, zero_point))
                }
                Step::Curve(curve) => {
                    let curve = match curve {
                        Curve::Gelu => Activation::Gelu,
                        Curve::Sigmoid => Activation::Sigmoid,
                        Curve::Silu => Activation::Silu,
                        Curve::Tanh => Activation::Tanh,
                    };
                    spilled!(|floats| curve.apply_curve(simd, floats.as_mut_ptr(), &[0], ROWS * S::LANES))
                }
                Step::Residual(operand) => {
                    let from = start(operand).cast::<f32>().add(column);
                    each!(|x, r| x + simd.read_lanes(from.add(rows[r]), lanes))
                }
                Step::QuantisedResidual { bytes, is_signed, by } => {
                    let (from, flip) = (start(bytes).add(column), simd.splat_bits(if is_signed { 0x80 } else { 0 }));
                    let (scale, zero_point) = (read!(by[0]), read!(by[1]).int_add(flip));
                    if lanes == S::LANES {
                        each!(|x, r| x + math::dequantize(simd.read_u8(from.add(rows[r])) ^ flip, scale, zero_point))
                    } else {
                        let whole = padded_rows(from, rows, lanes);
                        each!(|x, r| x + math::dequantize(simd.read_u8(whole[r].as_ptr()) ^ flip, scale, zero_point))
                    }
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn write<F: Vector>(&self, values: [F; ROWS], Place { rows, column, lanes }: Place) {
        // SAFETY: the caller vouches for the place.
        unsafe {
            if !self.epilogue.gives_bytes {
                for r in 0..ROWS {
                    values[r].write_lanes(self.output.cast::<f32>().add(rows[r] + column), lanes);
                }
            } else if lanes == F::LANES {
                for r in 0..ROWS {
                    values[r].write_bytes(self.output.add(rows[r] + column));
                }
            } else {
                let mut whole = [[0; MAX_LANES]; ROWS];
                for r in 0..ROWS {
                    values[r].write_bytes(whole[r].as_mut_ptr());
                }
                for (bytes, row) in whole.iter().zip(rows) {
                    self.output.add(row + column).copy_from_nonoverlapping(bytes.as_ptr(), lanes);
                }
            }
        }
    }
}

/// # Safety
/// `len` bytes must be readable at each of `rows`, and fit in a vector's lanes.
#[cold]
unsafe fn padded_rows(from: *const u8, rows: &[usize; ROWS], len: usize) -> [[u8; MAX_LANES]; ROWS] {
    rows.map(|row| {
        let mut bytes = [0; MAX_LANES];
        // SAFETY: the caller vouches for the bytes.
        unsafe { from.add(row).copy_to_nonoverlapping(bytes.as_mut_ptr(), len) };
        bytes
    })
}
