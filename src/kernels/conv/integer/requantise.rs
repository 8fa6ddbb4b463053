//! The usual epilogues, from sums to bytes, in one loop.
//!
//! It gives the bits that their steps would. Rounding keeps the order of numbers, so a clip is a narrower range.

use super::CHUNK;
use super::epilogue::{Epilogue, Parameter, Step, Sums};
use crate::fused::Binary;
use crate::math::{self, Levels};
use crate::simd::{Simd, Vector};

/// No sum of products of such parameters overflows, so none becomes NaN.
const MAX_PARAMETER: f32 = 1e28;

/// The steps `[int add] (dequantize | cast multiply) [add] rounding [dequantize residual rounding]`.
#[derive(Clone, Copy)]
pub(super) struct Requantise<'a> {
    /// Each has one entry, or one for each column. The first holds the bits of `i32`s.
    parameters: [&'a [f32]; 3],
    rounding: Rounding,
    residual: Option<Residual<'a>>,
}

/// The steps `[maximum] [minimum] quantize`, to even.
#[derive(Clone, Copy)]
struct Rounding {
    scale: f32,
    zero_point: i32,
    /// The fewest and the most steps from the zero point.
    range: [f32; 2],
}

#[derive(Clone, Copy)]
struct Residual<'a> {
    /// Of what has been rounded so far.
    own_scale: f32,
    bytes: &'a [u8],
    flip: u32,
    scale: f32,
    /// Once the bytes are unsigned.
    zero_point: i32,
    rounding: Rounding,
}

/// The steps that are left.
struct Reader<'a>(Epilogue<'a>, usize);

impl<'a> Reader<'a> {
    fn take<T>(&mut self, read: impl FnOnce(&Self, Step) -> Option<T>) -> Option<T> {
        read(self, *self.0.steps.first()?).inspect(|_| self.0.steps = &self.0.steps[1..])
    }

    fn words(&self, parameter: Parameter) -> &'a [f32] {
        let (operand, len) = match parameter {
            Parameter::Single(operand) => (operand, 1),
            Parameter::Columns(operand) => (operand, self.1),
        };
        &bytemuck::cast_slice(self.0.operands[operand])[..len]
    }

    fn floats(&self, parameter: Parameter) -> Option<&'a [f32]> {
        Some(self.words(parameter)).filter(|all| all.iter().fold(true, |fits, x| fits & (x.abs() < MAX_PARAMETER)))
    }

    fn float(&self, parameter: Parameter) -> Option<f32> {
        if let &[single] = self.floats(parameter)? { Some(single) } else { None }
    }

    fn zero_point(&self, parameter: Parameter) -> Option<i32> {
        let &[single] = self.words(parameter) else { return None };
        Some(single.to_bits() as i32).filter(|point| point.unsigned_abs() < 1 << 16)
    }

    fn binary(&mut self, wanted: Binary) -> Option<&'a [f32]> {
        self.take(|this, step| match step {
            Step::Float(op, parameter) if op == wanted => this.floats(parameter),
            _ => None,
        })
    }

    fn rounding(&mut self) -> Option<Rounding> {
        let [low, high] = [Binary::Maximum, Binary::Minimum].map(|op| self.binary(op));
        self.take(|this, step| {
            let Step::Quantize(Levels { to_even: true, range }, [scale, zero_point]) = step else { return None };
            let (scale, zero_point) = (this.float(scale).filter(|&scale| scale > 0.0)?, this.zero_point(zero_point)?);
            let [least, most] = range.map(|bound| (bound - zero_point) as f32);
            let bound = |clip: Option<&[f32]>, otherwise: f32| match clip {
                None => Some(otherwise),
                Some([single]) => Some((single / scale).round_ties_even().clamp(least, most)),
                Some(_) => None,
            };
            Some(Rounding { scale, zero_point, range: [bound(low, least)?, bound(high, most)?] })
        })
    }

    fn residual(&mut self, before: Rounding) -> Option<Residual<'a>> {
        let own_scale = self.take(|this, step| match step {
            Step::Dequantize([scale, point]) if this.zero_point(point)? == before.zero_point => this.float(scale),
            _ => None,
        })?;
        let (bytes, flip, scale, zero_point) = self.take(|this, step| {
            let Step::QuantisedResidual { bytes, is_signed, by: [scale, zero_point] } = step else { return None };
            let flip = u32::from(is_signed) << 7;
            Some((this.0.operands[bytes], flip, this.float(scale)?, this.zero_point(zero_point)? + flip as i32))
        })?;
        Some(Residual { own_scale, bytes, flip, scale, zero_point, rounding: self.rounding()? })
    }
}

impl<'a> Requantise<'a> {
    /// Of an `epilogue` whose operands have been checked against so many `columns`.
    pub fn of(epilogue: &Epilogue<'a>, columns: usize) -> Option<Self> {
        let mut reader = Reader(*epilogue, columns);
        let addend = reader.take(|this, step| match step {
            Step::Int(Binary::Add, parameter) => Some(this.words(parameter)),
            _ => None,
        });
        let scale = match reader.take(|_, step| Some(step))? {
            Step::Dequantize([scale, zero_point]) if reader.zero_point(zero_point)? == 0 => reader.floats(scale),
            Step::ToFloat => reader.binary(Binary::Multiply),
            _ => None,
        }?;
        let parameters = [addend.unwrap_or(&[0.0]), scale, reader.binary(Binary::Add).unwrap_or(&[0.0])];
        let rounding = reader.rounding()?;
        let residual = if reader.0.steps.is_empty() { None } else { Some(reader.residual(rounding)?) };
        (reader.0.steps.is_empty() && epilogue.gives_bytes).then_some(Self { parameters, rounding, residual })
    }

    /// Finishes whole vectors of columns, and says how many columns that was.
    ///
    /// # Safety
    /// The rows and columns must be inside `output` and the residual, and this thread's alone.
    pub unsafe fn apply<S: Simd>(&self, simd: S, sums: &Sums, output: *mut u8) -> usize {
        let whole = sums.columns.len() - sums.columns.len() % S::LANES;
        assert!(sums.rows.len() * CHUNK <= sums.sums.len() && whole <= CHUNK);
        macro_rules! rows {
            ($residual:expr, $divides:expr) => {
                simd.vectorize(
                    #[inline(always)]
                    // SAFETY: the sums were just checked, and the caller vouches for the place.
                    || unsafe { self.rows(simd, sums, whole / S::LANES, output, ($residual, $divides)) },
                )
            };
        }
        match self.residual {
            Some(residual) => rows!(Some(residual), true),
            None if self.rounding.scale == 1.0 => rows!(None, false),
            None => rows!(None, true),
        }
        whole
    }

    #[inline(always)]
    unsafe fn rows<S: Simd>(
        &self,
        simd: S,
        sums: &Sums,
        vectors: usize,
        output: *mut u8,
        (residual, divides): (Option<Residual>, bool),
    ) {
        // For each vector: what is taken from its sums, their scales, their biases, and the weights' zero points.
        let (mut columns, first) = ([[simd.zero(); 4]; CHUNK / 4], self.rounding);
        for (own, column) in columns[..vectors].iter_mut().zip(sums.columns.clone().step_by(S::LANES)) {
            for (vector, parameter) in own.iter_mut().zip(self.parameters) {
                *vector = if let &[single] = parameter { simd.splat(single) } else { simd.load(&parameter[column..]) };
            }
            let (shift, weight_points) = sums.corrections(simd, column);
            (own[0], own[3]) = (shift.int_sub(own[0]), weight_points.unwrap_or(simd.zero()));
        }
        let has_weight_points = sums.zero_points.is_some();
        for (index, (&row, &total)) in sums.rows.iter().zip(sums.row_totals).enumerate() {
            let (mut from, mut at) = (sums.sums.as_ptr().wrapping_add(index * CHUNK), row + sums.columns.start);
            for &[shift, scale, bias, weight_points] in &columns[..vectors] {
                // SAFETY: the caller vouches for the sums and the place.
                unsafe {
                    let mut sum = simd.read(from).int_sub(shift);
                    if has_weight_points {
                        sum = sum.int_sub(weight_points.int_mul(simd.splat_bits(total as u32)));
                    }
                    let value = sum.int_to_float() * scale + bias;
                    let (mut steps, mut zero_point) = (first.steps(simd, value, divides), first.zero_point);
                    if let Some(Residual { own_scale, bytes, flip, scale, zero_point: point, rounding }) = residual {
                        let other = simd.read_u8(bytes.as_ptr().add(at)) ^ simd.splat_bits(flip);
                        let other = math::dequantize(other, simd.splat(scale), simd.splat_bits(point as u32));
                        let value = steps.round_ties_even() * simd.splat(own_scale) + other;
                        (steps, zero_point) = (rounding.steps(simd, value, true), rounding.zero_point);
                    }
                    steps.to_int().int_add(simd.splat_bits(zero_point as u32)).write_bytes(output.add(at));
                }
                (from, at) = (from.wrapping_add(S::LANES), at + S::LANES);
            }
        }
    }
}

impl Rounding {
    /// Not yet rounded.
    #[inline(always)]
    fn steps<S: Simd>(self, simd: S, value: S::F32, divides: bool) -> S::F32 {
        let steps = if divides { value / simd.splat(self.scale) } else { value };
        steps.at_least(simd.splat(self.range[0])).at_most(simd.splat(self.range[1]))
    }
}
