//! Sums and products of quantised tensors and constants.

use super::affine::{Affine, Target};
use super::forms::{FINER, FloatNode, NO_TARGET, NOT_QUANTISED, Outcome, require};
use crate::ir::{Dim, Expr, Op};
use crate::ops::{self, AxisAttrs, QnnBinaryAttrs};
use crate::tensor::{DType, Tensor};

/// No constant becomes more steps than this, so that it can be added in `int32`.
pub const MAX_STEPS: f64 = (1 << 29) as f64;

/// A bias that could overflow is lowered to what fits, where that moves the result by at most this share of a step.
const MAX_BIAS_LOSS: f64 = 0.25;

/// Scales that differ by this share are taken for the same product, rounded in different ways.
const SAME_SCALE: f64 = 1e-6;

impl<'e> FloatNode<'_, 'e> {
    /// The numbers that an operand stands for, where it is a constant or dequantises one.
    fn known(&self, position: usize) -> Option<(Vec<f64>, Tensor)> {
        let Ok(affine) = self.operand(position) else {
            let floats = self.old.constant(self.old.operands(self.id)[position])?;
            return Some((floats.view().to_f64().ok()?, floats.clone()));
        };
        let integers = self.values(affine).as_constant()?;
        let run: usize = affine.channels().map_or(1, |axis| integers.shape()[axis + 1..].iter().product());
        let real = |(index, level): (usize, f64)| {
            (level - f64::from(affine.zero_points[index / run % affine.zero_points.len()])) * affine.scale(index / run)
        };
        Some((integers.view().to_f64().ok()?.into_iter().enumerate().map(real).collect(), integers))
    }

    /// The axis along which the other operand varies, where that is one of `data`'s own, and the same as for its scales.
    /// Any serves for one number.
    fn common_axis(&self, data: usize) -> Option<usize> {
        let [own, other] = [data, 1 - data].map(|at| self.old.ty(self.old.operands(self.id)[at]).as_tensor());
        let (own, other, channels) = (own?, other?, self.operand(data).ok()?.channels());
        let mut varying = other.dims.iter().enumerate().filter(|&(_, dim)| *dim != Dim::ONE);
        let Some((position, length)) = varying.next() else {
            return (other.rank() <= own.rank()).then_some(channels.unwrap_or(0));
        };
        let axis = match AxisAttrs::find(self.operation) {
            Some(attrs) => own.axis(attrs.axis).ok().filter(|_| data == 0)?,
            None => position + own.rank().checked_sub(other.rank())?,
        };
        let fits = varying.next().is_none() && length.fixed().is_some_and(|size| size > 0) && own.dims[axis] == *length;
        (fits && channels.is_none_or(|own| own == axis)).then_some(axis)
    }

    /// The operand `data`, with what `factor` makes of the other one in its scales.
    pub fn rescaled(&self, data: usize, factor: fn(f64) -> f64) -> Option<Affine> {
        let (affine, axis, (factors, _)) = (self.operand(data).ok()?, self.common_axis(data)?, self.known(1 - data)?);
        let scale = |channel: usize| (affine.scale(channel) * factor(factors[channel % factors.len()])) as f32;
        let scales = Vec::from_iter((0..factors.len().max(affine.scales.len())).map(scale));
        scales.iter().all(|scale| scale.is_finite()).then(|| Affine { scales, axis, ..affine.clone() })
    }

    /// The sums of a contraction, plus the other operand on their scale.
    fn biased(&self, data: usize) -> Option<Affine> {
        let (sums, axis) = (self.operand(data).ok().filter(|sums| !sums.headroom.is_empty())?, self.common_axis(data)?);
        let mut headroom = vec![MAX_STEPS];
        let bias = match self.known(1 - data) {
            Some((reals, _)) => {
                let room = |channel: usize| sums.headroom[channel % sums.headroom.len()];
                let step = |channel: usize| {
                    let exact = (reals[channel % reals.len()] / sums.scale(channel)).round();
                    let loss = (exact.abs() - room(channel)) * sums.scale(channel).abs();
                    let allowed = self.target.map_or(0.0, |target| MAX_BIAS_LOSS * f64::from(target.scale));
                    (loss <= allowed).then(|| exact.clamp(-room(channel), room(channel)))
                };
                let steps = (0..reals.len().max(sums.scales.len())).map(step).collect::<Option<Vec<_>>>()?;
                if sums.headroom.len() > 1 {
                    headroom = steps.iter().enumerate().map(|(channel, step)| room(channel) - step.abs()).collect();
                }
                self.emitter.constant(Tensor::from_f64(DType::I32, &[steps.len()], &steps))
            }
            None => {
                let bias = self.operand(1 - data).ok()?;
                let is_same = |channel| (bias.scale(channel) / sums.scale(channel) - 1.0).abs() <= SAME_SCALE;
                (0..bias.scales.len().max(sums.scales.len())).all(is_same).then_some(())?;
                bias.integers(self.emitter).centred().reshape_by([-1])
            }
        };
        let values = self.values(sums);
        let biased = match bias.dims()[..] {
            [Dim::ONE] => values + bias.reshape(&[]),
            _ => self.emitter.op(&ops::BIAS_ADD, &[values, bias], AxisAttrs::at(axis)),
        };
        Some(Affine { headroom, ..sums.holding(biased) })
    }

    /// A `qnn` operator of both operands, where they and the target have one data type.
    fn binary(&self, op: Op) -> Option<Affine> {
        let [a, b] = [self.operand(0).ok()?, self.operand(1).ok()?].map(|side| side.integers(self.emitter));
        let target = self.target.filter(|target| target.fills(a.values.dtype()) && target.fills(b.values.dtype()))?;
        let [scale, zero_point] = target.parameters(self.emitter);
        let args = [a.values, b.values, a.scale, a.zero_point, b.scale, b.zero_point, scale, zero_point];
        let attrs = (QnnBinaryAttrs { lhs_axis: a.axis, rhs_axis: b.axis }, target.rounding(op));
        Some(target.of(self.emitter.op(op, &args, attrs)))
    }

    pub fn combined(&self, op: Option<Op>) -> Outcome {
        let adds = [&ops::ADD, &ops::BIAS_ADD].contains(&self.operation.op);
        let biased = adds.then(|| self.biased(0).or_else(|| self.biased(1))).flatten();
        if let Some(result) = biased.or_else(|| self.binary(op?)) {
            return Ok(result);
        }
        let fine = Target::wide(self.target.ok_or(NO_TARGET)?.scale / FINER);
        let side = |position| -> Outcome<Expr<'e>> {
            let Some((reals, shaped)) = self.known(position) else {
                return self.operand(position).map(|side| self.values(&side.moved(self.emitter, fine)));
            };
            require(!reals.iter().any(|real| real.is_nan()), NOT_QUANTISED)?;
            let steps = Vec::from_iter(reals.into_iter().map(|real| fine.level(real).clamp(-MAX_STEPS, MAX_STEPS)));
            Ok(self.emitter.constant(Tensor::from_f64(DType::I32, shaped.shape(), &steps)))
        };
        Ok(fine.of(self.emitter.apply(self.operation, &[side(0)?, side(1)?])))
    }

    pub fn multiplied(&self) -> Outcome {
        if let Some(rescaled) = (0..2).find_map(|data| self.rescaled(data, |factor| factor)) {
            return Ok(rescaled);
        }
        let [a, b] = [self.narrow(0)?, self.narrow(1)?];
        Ok(self.binary(&ops::QNN_MUL).unwrap_or_else(|| {
            let product = a.integers(self.emitter).centred() * b.integers(self.emitter).centred();
            Affine::uniform(product, a.scales[0] * b.scales[0], 0)
        }))
    }
}
