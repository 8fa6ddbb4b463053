//! One float operator on integers, by its [`IntegerForm`].

use rustc_hash::FxHashMap;

use super::affine::{Affine, Target};
use super::arithmetic::MAX_STEPS;
use crate::ir::{Attrs, Dim, Emitter, Expr, Function, Kind, NodeId, Op, Operation, Ty};
use crate::ops::{self, IntegerForm, LayoutAttrs, OutDTypeAttrs, PadAttrs, PadFill, PoolAttrs};
use crate::tensor::{DType, Tensor};
use crate::transform::quantisation::{float_type, output_channels};

/// The integers, or why there are none.
pub type Outcome<T = Affine> = Result<T, &'static str>;

/// Into so many parts a step is divided where a result is rounded again later.
pub const FINER: f32 = 256.0;

/// A sum of so many 8-bit values in finer steps fits in `int32`.
const MAX_NARROW_WINDOW: usize = 1 << 14;

pub struct FloatNode<'a, 'e> {
    pub emitter: &'e Emitter,
    pub old: &'a Function,
    pub new: &'a dyn Fn(NodeId) -> NodeId,
    pub id: NodeId,
    pub operation: &'a Operation,
    pub affines: &'a FxHashMap<NodeId, Affine>,
    pub target: Option<Target>,
}

impl<'a, 'e> FloatNode<'a, 'e> {
    pub fn as_integers(&self, approximates_softmax: bool) -> Outcome {
        match IntegerForm::of(self.operation).ok_or("it has no integer form")? {
            IntegerForm::Contraction(op) => self.contraction(op),
            IntegerForm::Moves => self.moved(),
            IntegerForm::Selects => self.per_tensor().and_then(increasing).map(|data| self.on(&data)),
            IntegerForm::Pads => self.padded(),
            IntegerForm::Joins => self.joined(),
            IntegerForm::Clamps(low, high) => self.clamped([low, high]),
            IntegerForm::Averages => self.averaged(),
            IntegerForm::Combines(op) => self.combined(op),
            IntegerForm::Multiplies => self.multiplied(),
            IntegerForm::Divides => self.rescaled(0, f64::recip).ok_or("its divisor is no constant along one axis"),
            IntegerForm::Function(op) => self.looked_up(op),
            IntegerForm::Softmax if approximates_softmax => {
                self.with_target(&ops::QNN_SOFTMAX, self.narrow(0)?, self.operation).ok_or(NO_TARGET)
            }
            IntegerForm::Softmax => Err("its integer form is an approximation, which `softmax=true` allows"),
        }
    }

    pub fn operand(&self, position: usize) -> Outcome<&'a Affine> {
        self.affines.get(&self.old.operands(self.id)[position]).ok_or(NOT_QUANTISED)
    }

    pub fn values(&self, affine: &Affine) -> Expr<'e> {
        self.emitter.expr(affine.values)
    }

    /// An operand of 8 bits with one scale.
    pub fn narrow(&self, position: usize) -> Outcome<&'a Affine> {
        let operand = self.operand(position)?;
        require(self.values(operand).dtype().size() == 1, NOT_NARROW)?;
        require(operand.channels().is_none(), PER_CHANNEL).map(|()| operand)
    }

    /// The first operand with one scale. Sums are made narrow as early as they can be.
    fn per_tensor(&self) -> Outcome {
        let data = self.operand(0)?;
        match self.target {
            Some(target) if data.channels().is_some() || self.values(data).dtype().size() > target.dtype.size() => {
                Ok(data.moved(self.emitter, target))
            }
            _ => require(data.channels().is_none(), PER_CHANNEL).map(|()| data.clone()),
        }
    }

    /// The operation itself, with these for its first operand.
    fn applied(&self, first: Expr<'e>) -> Expr<'e> {
        let others = self.old.operands(self.id)[1..].iter().map(|&operand| self.emitter.expr((self.new)(operand)));
        self.emitter.apply(self.operation, &Vec::from_iter([first].into_iter().chain(others)))
    }

    fn on(&self, data: &Affine) -> Affine {
        data.holding(self.applied(self.values(data)))
    }

    /// A `qnn` operator from `data` to the target, where that has the same data type.
    fn with_target(&self, op: Op, data: &Affine, attrs: impl Attrs) -> Option<Affine> {
        let target = self.target.filter(|target| target.fills(self.values(data).dtype()))?;
        let (x, [scale, zero_point]) = (data.integers(self.emitter), target.parameters(self.emitter));
        let args = [x.values, x.scale, x.zero_point, scale, zero_point];
        Some(target.of(self.emitter.op(op, &args, (attrs, target.rounding(op)))))
    }

    fn contraction(&self, op: Op) -> Outcome {
        let (data, weights) = (self.narrow(0)?, self.operand(1)?);
        require(self.values(weights).dtype().size() == 1, NOT_NARROW)?;
        let channels = output_channels(self.old, self.id);
        let is_by_output = weights.channels().is_none_or(|axis| channels.is_some_and(|(_, own)| own == axis));
        require(is_by_output, "the scales of its weights do not lie along the channels of its result")?;

        let (x, w, sums) = (
            data.integers(self.emitter),
            weights.integers(self.emitter),
            OutDTypeAttrs { out_dtype: Some(DType::I32) },
        );
        let args = |matrix| [x.values, matrix, x.zero_point, w.zero_point, x.scale, w.scale];
        let values = match ops::transposed(self.operation) {
            // Back ends know Relay's own operator.
            [false, is_transposed] if op == &ops::QNN_MATMUL && w.values.rank() == 2 => {
                let matrix = if is_transposed { w.values } else { w.values.transpose(&[1, 0]) };
                self.emitter.op(&ops::QNN_DENSE, &args(matrix), sums)
            }
            _ => self.emitter.op(op, &args(w.values), (self.operation, sums)),
        };
        let scales = weights.scales.iter().map(|scale| scale * data.scales[0]).collect();
        let axis = channels.map_or(0, |(axis, _)| axis);
        Ok(Affine { values: values.id, scales, zero_points: vec![0], axis, headroom: self.headroom(data, weights) })
    }

    /// What `int32` has left beyond the greatest sum. Only constant weights with a scale for each channel tell it.
    fn headroom(&self, data: &Affine, weights: &Affine) -> Vec<f64> {
        let known = || {
            let (axis, integers) =
                (weights.channels().filter(|_| weights.scales.len() > 1)?, self.values(weights).as_constant()?);
            let (least, greatest) = self.values(data).dtype().int_range()?;
            let zero = f64::from(data.zero_points[0]);
            let reach = (greatest as f64 - zero).max(zero - least as f64);
            let (run, channels) = (integers.shape()[axis + 1..].iter().product::<usize>(), integers.shape()[axis]);
            let mut left = vec![f64::from(i32::MAX); channels];
            for (number, levels) in integers.view().to_f64().ok()?.chunks(run.max(1)).enumerate() {
                let zero = f64::from(weights.zero_points[number % channels % weights.zero_points.len()]);
                left[number % channels] -= reach * levels.iter().map(|level| (level - zero).abs()).sum::<f64>();
            }
            Some(left.into_iter().map(|left| left.max(MAX_STEPS)).collect())
        };
        known().unwrap_or_else(|| vec![MAX_STEPS])
    }

    fn moved(&self) -> Outcome {
        let data = self.operand(0)?;
        if let Some(axis) = data.channels().filter(|_| self.operation.op == &ops::TRANSPOSE && self.target.is_none()) {
            let order = ops::permutation(self.operation, self.values(data).rank()).map_err(|_| PER_CHANNEL)?;
            return Ok(Affine { axis: ops::inverse_permutation(&order)[axis], ..self.on(data) });
        }
        Ok(self.on(&self.per_tensor()?))
    }

    fn padded(&self) -> Outcome {
        let filler = self.old.constant(self.old.operands(self.id)[1]).and_then(Tensor::uniform_value);
        let is_unused = PadAttrs::of(self.operation).pad_mode != PadFill::Constant;
        let (data, level) = match (filler.filter(|filler| !filler.is_nan()), self.target) {
            (filler, _) if is_unused || filler == Some(0.0) => {
                self.per_tensor().map(|data| (data.zero_points[0].into(), data))
            }
            (Some(filler), Some(target)) => Ok((target.level(filler), self.operand(0)?.moved(self.emitter, target))),
            _ => Err("it pads with other than zero, and its result is not quantised"),
        }
        .map(|(level, data)| (data, level))?;
        let values = self.values(&data);
        let (least, greatest) = values.dtype().int_range().unwrap_or_default();
        require((least as f64..=greatest as f64).contains(&level), "its integers cannot hold zero")?;
        Ok(data.holding(self.emitter.apply(self.operation, &[values, values.scalar(level)])))
    }

    fn joined(&self) -> Outcome {
        let tuple = self.old.operands(self.id)[0];
        require(matches!(self.old.kind(tuple), Kind::Tuple), NOT_QUANTISED)?;
        let parts = self.old.operands(tuple).iter().map(|field| self.affines.get(field).ok_or(NOT_QUANTISED));
        let parts = parts.collect::<Outcome<Vec<_>>>()?;
        let (first, dtype) = (parts[0], self.values(parts[0]).dtype());
        let each = |field: &dyn Fn(&Affine) -> Expr<'e>| {
            self.emitter.tuple(&Vec::from_iter(parts.iter().map(|part| field(part))))
        };
        let are_alike = parts.iter().all(|part| part.channels().is_none() && self.values(part).dtype() == dtype);
        if are_alike && parts.iter().all(|part| part.has_parameters_of(first)) {
            return Ok(first.holding(self.applied(each(&|part| self.values(part)))));
        }
        let target = self.target.ok_or(NO_TARGET)?;
        if !(are_alike && target.fills(dtype) && self.operation.op == &ops::CONCATENATE) {
            return Ok(target.of(self.applied(each(&|part| self.values(&part.moved(self.emitter, target))))));
        }
        let [scale, zero_point] = target.parameters(self.emitter);
        let (scales, zero_points) =
            (each(&|part| part.integers(self.emitter).scale), each(&|part| part.integers(self.emitter).zero_point));
        let args = [each(&|part| self.values(part)), scales, zero_points, scale, zero_point];
        Ok(target.of(self.emitter.op(
            &ops::QNN_CONCATENATE,
            &args,
            (self.operation, target.rounding(&ops::QNN_CONCATENATE)),
        )))
    }

    fn clamped(&self, bounds: [f64; 2]) -> Outcome {
        require(!bounds.iter().any(|bound| bound.is_nan()), "a bound is NaN")?;
        let data = self.operand(0)?;
        if let Some(target) = self.target {
            let (moved, [low, high]) = (data.moved(self.emitter, target), bounds.map(|bound| target.level(bound)));
            return Ok(if [low, high] == target.range {
                moved
            } else {
                target.of(self.values(&moved).clip(low, high))
            });
        }
        require(bounds == [0.0, f64::INFINITY], NO_TARGET)?;
        require(data.zero_points.len() == 1, PER_CHANNEL)?;
        let (data, zero_point) = (increasing(data.clone())?, f64::from(data.zero_points[0]));
        let values = self.values(&data);
        let (least, greatest) = values.dtype().int_range().unwrap_or_default();
        require(zero_point <= greatest as f64, "its integers cannot hold zero")?;
        Ok(data.holding(values.clip(zero_point.max(least as f64), greatest as f64)))
    }

    /// The layout in which the operation is a global pool of `data`. PyTorch writes those as means.
    fn global_layout(&self, data: Expr) -> Option<LayoutAttrs> {
        let dims = data.tensor_type().fixed_shape()?;
        if self.operation.op == &ops::GLOBAL_AVG_POOL2D {
            return ops::OutLayoutAttrs::of(self.operation)
                .out_layout
                .is_empty()
                .then(|| LayoutAttrs::of(self.operation));
        }
        let means = self.old.ty(self.id).as_tensor()?.fixed_shape().filter(|_| self.operation.op == &ops::MEAN)?;
        let layout = match (&dims[..], &means[..]) {
            (&[n, c, _, _], means) if means == [n, c, 1, 1] => "NCHW",
            (&[n, _, _, c], means) if means == [n, 1, 1, c] => "NHWC",
            _ => return None,
        };
        Some(LayoutAttrs { layout: layout.into() })
    }

    /// Integer means are truncated, so they are taken in finer steps.
    fn averaged(&self) -> Outcome {
        let data = self.narrow(0)?;
        let global = |layout| self.with_target(&ops::QNN_GLOBAL_AVG_POOL2D, data, layout);
        if let Some(means) = self.global_layout(self.values(data)).and_then(global) {
            return Ok(means);
        }
        let elements = |id| Dim::product(self.old.ty(id).as_tensor()?.dims.iter().cloned()).fixed();
        let window = match PoolAttrs::find(self.operation) {
            Some(attrs) => attrs.pool_size.iter().try_fold(1_usize, |taps, &size| taps.checked_mul(size as usize)),
            None => {
                elements(self.old.operands(self.id)[0]).zip(elements(self.id)).map(|(all, means)| all / means.max(1))
            }
        };
        let dtype = if window.is_some_and(|taps| taps <= MAX_NARROW_WINDOW) { DType::I32 } else { DType::I64 };
        let means = self.applied(data.integers(self.emitter).centred().cast(dtype) * f64::from(FINER));
        Ok(Affine::uniform(means.cast(DType::I32), data.scales[0] / FINER, 0))
    }

    fn looked_up(&self, op: Option<Op>) -> Outcome {
        let (data, target) = (self.narrow(0)?, self.target.ok_or(NO_TARGET)?);
        if let Some(result) = op.and_then(|op| self.with_target(op, data, self.operation)) {
            return Ok(result);
        }
        let (least, greatest) = self.values(data).dtype().int_range().unwrap_or_default();
        let dtype = float_type(self.old, self.old.operands(self.id)[0]).ok_or(NOT_QUANTISED)?;
        let real = |level| (level as f64 - f64::from(data.zero_points[0])) * data.scale(0);
        let reals = Vec::from_iter((least..=greatest).map(real));
        let table = Tensor::from_f64(dtype, &[reals.len()], &reals).and_then(|reals| {
            let (_, results) = ops::evaluate(self.operation, &[Ty::of(reals.view())], &[reals], None)?;
            let levels = Vec::from_iter(results[0].view().to_f64()?.into_iter().map(|real| target.level(real)));
            Tensor::from_f64(target.dtype, &[levels.len()], &levels)
        });
        let table = table.map_err(|_| "it cannot be evaluated on a table")?;
        Ok(target.of(self.values(data).looked_up_in(self.emitter.constant(Ok(table)))))
    }
}

pub const NO_TARGET: &str = "its result is not quantised, or not in one way alone";
pub const NOT_QUANTISED: &str = "an operand is not quantised";
const NOT_NARROW: &str = "an operand is not quantised to 8 bits";
const PER_CHANNEL: &str = "its data has a scale or a zero point for each channel";

pub fn require(holds: bool, otherwise: &'static str) -> Outcome<()> {
    holds.then_some(()).ok_or(otherwise)
}

fn increasing(data: Affine) -> Outcome {
    require(data.is_increasing(), "a scale is not positive").map(|()| data)
}
