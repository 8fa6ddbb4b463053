//! Integers that stand for the floats of a node, and the integers that a `qnn.quantize` asks for.

use crate::ir::{Emitter, Expr, Function, NodeId, Op};
use crate::ops::{self, Integers, QuantizeAttrs, RequantizeAttrs, RequantizeRounding, RoundingAttrs, ScaleAttrs};
use crate::tensor::{DType, Element};
use crate::transform::quantisation::parameter;

/// `scale * (value - zero_point)`, where `values` is a new node.
#[derive(Clone)]
pub struct Affine {
    pub values: NodeId,
    /// One, or one for each index of `axis`.
    pub scales: Vec<f32>,
    pub zero_points: Vec<i32>,
    pub axis: usize,
    /// Of the sums of a contraction, whose steps are so fine that a bias can be rounded to them: the most steps that can
    /// be added, for all or for each index of `axis`. Empty for any others.
    pub headroom: Vec<f64>,
}

/// The elements of a constant, of which one is enough where all are the same.
fn distinct<T: Element + PartialEq>(function: &Function, id: NodeId) -> Option<Vec<T>> {
    let all = function.constant(id)?.view().elements::<T>();
    let first = all.first()?;
    Some(if all.iter().all(|other| other == first) { vec![*first] } else { all.to_vec() })
}

impl Affine {
    pub fn uniform(values: Expr, scale: f32, zero_point: i32) -> Self {
        Self { values: values.id, scales: vec![scale], zero_points: vec![zero_point], axis: 0, headroom: Vec::new() }
    }

    /// With the scale and the zero point of the `qnn.quantize` or `qnn.dequantize` at `id`.
    pub fn stated(function: &Function, id: NodeId, values: NodeId) -> Result<Self, &'static str> {
        let (operands, attrs) = (function.operands(id), function.operation(id).and_then(ScaleAttrs::find));
        let axis = attrs.filter(|attrs| attrs.block_size == 0).ok_or("it has a scale for each block")?.axis;
        let axis = function.ty(id).as_tensor().and_then(|tensor| tensor.axis(axis).ok()).unwrap_or(0);
        let parameters = distinct::<f32>(function, operands[1]).zip(distinct(function, operands[2]));
        let (scales, zero_points) = parameters.ok_or("its scale or its zero point is no constant")?;
        let are_finite = scales.iter().all(|scale| scale.is_finite());
        are_finite
            .then_some(Self { values, scales, zero_points, axis, headroom: Vec::new() })
            .ok_or("its scale is not finite")
    }

    pub fn holding(&self, values: Expr) -> Self {
        Self { values: values.id, ..self.clone() }
    }

    /// The axis along which the scale or the zero point varies.
    pub fn channels(&self) -> Option<usize> {
        (self.scales.len() > 1 || self.zero_points.len() > 1).then_some(self.axis)
    }

    pub fn scale(&self, channel: usize) -> f64 {
        self.scales[channel % self.scales.len()].into()
    }

    pub fn is_increasing(&self) -> bool {
        self.scales.iter().all(|&scale| scale > 0.0)
    }

    pub fn has_parameters_of(&self, other: &Self) -> bool {
        (&self.scales, &self.zero_points, self.channels()) == (&other.scales, &other.zero_points, other.channels())
    }

    pub fn integers<'e>(&self, emitter: &'e Emitter) -> Integers<'e> {
        let parameters = [parameter(emitter, &self.scales), parameter(emitter, &self.zero_points)];
        Integers::new(emitter.expr(self.values), &parameters, self.channels().map_or(-1, |axis| axis as i64))
    }

    /// The same numbers as the integers that `target` asks for.
    pub fn moved(&self, emitter: &Emitter, target: Target) -> Self {
        let mut values = emitter.expr(self.values);
        if !self.has_parameters_of(&target.of(values)) || values.dtype() != target.dtype {
            let (x, [scale, zero_point]) = (self.integers(emitter), target.parameters(emitter));
            let rounding = if target.to_even { RequantizeRounding::ToEven } else { RequantizeRounding::Default };
            let attrs = RequantizeAttrs { axis: x.axis, rounding, out_dtype: Some(target.dtype), ..Default::default() };
            values = emitter.op(&ops::QNN_REQUANTIZE, &[x.values, x.scale, x.zero_point, scale, zero_point], attrs);
        }
        target.of(if target.fills(target.dtype) { values } else { values.clip(target.range[0], target.range[1]) })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct Target {
    pub scale: f32,
    pub zero_point: i32,
    pub dtype: DType,
    pub range: [f64; 2],
    /// Whether it is reached by ONNX Runtime's arithmetic, and not by Relay's.
    pub to_even: bool,
}

impl Target {
    /// `int32` with no zero point.
    pub fn wide(scale: f32) -> Self {
        Self { scale, zero_point: 0, dtype: DType::I32, range: [i32::MIN.into(), i32::MAX.into()], to_even: false }
    }

    /// Of the node, if it is a `qnn.quantize`.
    pub fn stated(function: &Function, id: NodeId, to_even: bool) -> Option<Result<Self, &'static str>> {
        let attrs = QuantizeAttrs::of(function.operation(id).filter(|operation| operation.op == &ops::QNN_QUANTIZE)?);
        Some(Affine::stated(function, id, NodeId::NONE).and_then(|stated| {
            let (scale, zero_point) = (stated.scales[0], stated.zero_points[0]);
            let target = Self { scale, zero_point, dtype: attrs.out_dtype, range: attrs.range(), to_even };
            let is_plain = stated.channels().is_none() && scale > 0.0;
            is_plain.then_some(target).ok_or("it needs one positive scale and one zero point")
        }))
    }

    pub fn of(self, values: Expr) -> Affine {
        Affine::uniform(values, self.scale, self.zero_point)
    }

    pub fn parameters(self, emitter: &Emitter) -> [Expr<'_>; 2] {
        [parameter(emitter, &[self.scale]), parameter(emitter, &[self.zero_point])]
    }

    /// The attribute that gives `op` its arithmetic, where that has the choice.
    pub fn rounding(self, op: Op) -> Option<RoundingAttrs> {
        (self.to_even && op.attrs.iter().any(|spec| spec.name == "rounding")).then_some(RoundingAttrs::TO_EVEN)
    }

    /// Whether it takes all values of `dtype` and no others, as the `qnn` operators give them.
    pub fn fills(self, dtype: DType) -> bool {
        dtype.int_range().is_some_and(|(least, greatest)| self.range == [least as f64, greatest as f64])
    }

    pub fn level(self, real: f64) -> f64 {
        ((real / f64::from(self.scale)).round() + f64::from(self.zero_point)).clamp(self.range[0], self.range[1])
    }
}
