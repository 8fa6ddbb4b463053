//! Puts the pairs around operators, and integers in the place of weights and biases.

use rustc_hash::FxHashMap;

use super::plan::is_layer;
use super::weights::{Groups, Weights};
use super::{Granularity, Method, QuantizeOptions};
use crate::ir::{Axes, Function, Mutator, NodeId, Rebuild, Uses};
use crate::ops::{self, AxisAttrs, DequantizeAttrs, Integers, QnnTakeAttrs, Quantisation, TakeAttrs, TakeMode};
use crate::support::{Result, warn};
use crate::tensor::{DType, Tensor};
use crate::transform::contractions::Weighted;
use crate::transform::quantisation::{float_type, output_channels, parameter};

/// A bias is at most so many steps of the sums that it is added to, which leaves them room in `int32`.
const MAX_BIAS_STEPS: f64 = (1 << 28) as f64;

pub struct Quantiser<'a> {
    options: &'a QuantizeOptions<'a>,
    uses: Uses,
    skipped: Vec<bool>,
    is_integer: Vec<bool>,
    activations: FxHashMap<NodeId, Quantisation>,
    /// The new `qnn.dequantize` for an old value.
    pairs: FxHashMap<NodeId, NodeId>,
    /// The new integers, scales and zero points for old weights, with the last two as numbers.
    weights: FxHashMap<(NodeId, Groups), ([NodeId; 3], Vec<Quantisation>)>,
    /// For an old node that adds a bias, the new one and its axis.
    biases: FxHashMap<NodeId, (NodeId, usize)>,
}

impl Mutator for Quantiser<'_> {
    fn node(&mut self, cx: &mut Rebuild, id: NodeId) -> Result<NodeId> {
        let (old, mut args) = (cx.old, cx.operands(id));
        if self.is_integer[id] {
            for (arg, &operand) in args.iter_mut().zip(old.operands(id)) {
                *arg = self.paired(cx, operand, *arg)?;
            }
        }
        if let Some((bias, axis)) = self.biases.remove(&id) {
            args[1] = bias;
            if old.op(id) == Some(&ops::ADD) {
                let new = cx.builder.op(&ops::BIAS_ADD, &args, AxisAttrs::at(axis))?;
                return self.paired(cx, id, new);
            }
        } else if !self.skipped[id] && is_layer(old, id) {
            for position in [1, 0] {
                args[position] = self.layer_weights(cx, id, position)?.unwrap_or(args[position]);
            }
        } else if let Some(rows) = self.embedding(cx, id)? {
            return Ok(rows);
        }
        let new = cx.copy_with(self, id, &args)?;
        if self.is_integer[id] { self.paired(cx, id, new) } else { Ok(new) }
    }
}

impl<'a> Quantiser<'a> {
    pub fn new(
        function: &Function,
        options: &'a QuantizeOptions<'a>,
        skipped: Vec<bool>,
        is_integer: Vec<bool>,
        activations: FxHashMap<NodeId, Quantisation>,
    ) -> Self {
        let (pairs, weights, biases) = Default::default();
        Self { options, uses: Uses::of(function), skipped, is_integer, activations, pairs, weights, biases }
    }

    /// How many tensors have been quantised.
    pub fn changes(&self) -> usize {
        self.pairs.len() + self.weights.len()
    }

    /// The `new` node for an `old` value, through its pair if it gets one.
    fn paired(&mut self, cx: &mut Rebuild, old: NodeId, new: NodeId) -> Result<NodeId> {
        let Some(by) = self.activations.get(&old).filter(|_| !self.pairs.contains_key(&old)) else {
            return Ok(self.pairs.get(&old).copied().unwrap_or(new));
        };
        let origins = &cx.old[old].origins;
        let pair = cx.builder.emit(|emitter| {
            emitter.with_origins(origins, || {
                let (x, parameters) =
                    (emitter.expr(new), [parameter(emitter, &[by.scale]), parameter(emitter, &[by.zero_point])]);
                Integers::new(x.quantized(&parameters, self.options.activations.dtype), &parameters, -1)
                    .dequantized(x.dtype())
                    .id
            })
        })?;
        self.pairs.insert(old, pair);
        Ok(pair)
    }

    /// The operand of a layer at `position` as dequantised integers, where it is a constant.
    fn layer_weights(&mut self, cx: &mut Rebuild, layer: NodeId, position: usize) -> Result<Option<NodeId>> {
        let (old, weights) = (cx.old, cx.old.operands(layer)[position]);
        let Some(tensor) = old.constant(weights).filter(|_| !self.skipped[weights]) else { return Ok(None) };
        let channels = output_channels(old, layer).filter(|_| position == 1);
        let depth =
            Weighted::of(old, layer).and_then(|layer| layer.inputs).map(|inputs| [inputs.0, inputs.1][position]);
        let groups = match (self.options.granularity, depth, channels) {
            (Granularity::Block(size), Some(axis), _) if tensor.shape()[axis] >= size => Groups::Blocks { axis, size },
            (Granularity::Block(_) | Granularity::Channel, _, Some((_, axis))) => Groups::Channels(axis),
            _ => Groups::All,
        };
        let bias = channels.and_then(|(axis, _)| self.bias_of(old, layer, axis));
        let bias = bias.filter(|_| !matches!(groups, Groups::Blocks { .. }));
        let least_scales =
            bias.iter().flat_map(|(_, values, scale)| values.iter().map(move |x| x.abs() / scale / MAX_BIAS_STEPS));
        let Some(args) = self.integers(cx, weights, groups, &Vec::from_iter(least_scales))? else { return Ok(None) };

        let out_dtype = tensor.dtype();
        if let Some(((bias_add, values, scale), (axis, _))) = bias.zip(channels) {
            let scales = Vec::from_iter(self.weights[&(weights, groups)].1.iter().map(|by| by.scale * scale as f32));
            let step = |(value, &scale): (&f64, &f32)| (value / f64::from(scale)).round_ties_even();
            let steps = Vec::from_iter(values.iter().zip(scales.iter().cycle()).map(step));
            let new = cx.builder.emit(|emitter| {
                emitter.with_origins(&old[old.operands(bias_add)[1]].origins, || {
                    let steps = emitter.constant(Tensor::from_f64(DType::I32, &[steps.len()], &steps));
                    Integers::new(steps, &[parameter(emitter, &scales), steps.scalar(0.0)], 0).dequantized(out_dtype).id
                })
            })?;
            self.biases.insert(bias_add, (new, axis));
        }
        let attrs = dequantize_attrs(out_dtype, groups);
        cx.builder
            .with_origins(&old[weights].origins, |builder| builder.op(&ops::QNN_DEQUANTIZE, &args, attrs))
            .map(Some)
    }

    /// The sum with a bias that alone reads a layer on integers, its constant, and the scale of the layer's data.
    fn bias_of(&self, old: &Function, layer: NodeId, axis: usize) -> Option<(NodeId, Vec<f64>, f64)> {
        let user = self.uses.only_user(layer).filter(|&user| self.is_integer[layer] && !self.skipped[user])?;
        let (operation, sums) = (old.operation(user)?, old.ty(layer).as_tensor()?);
        let bias = old.constant(*old.operands(user).get(1)?)?;
        let is_bias = if operation.op == &ops::BIAS_ADD {
            sums.axis(AxisAttrs::of(operation).axis).ok()? == axis
        } else {
            // A folded batch norm leaves an `add`, and runtimes have integer convolutions only with the bias inside.
            let along = (axis + bias.shape().len()).checked_sub(sums.rank()).map(|own| bias.shape()[own]);
            (operation.op, old.op(layer)?.axes) == (&ops::ADD, Axes::Convolution)
                && old.ty(user) == old.ty(layer)
                && along == Some(bias.len())
                && along == sums.dims[axis].fixed()
        };
        let bias = is_bias.then(|| bias.view().to_f64().ok())??;
        let scale = self.activations.get(&old.operands(layer)[0]).filter(|_| self.options.activations.bits == 8)?.scale;
        bias.iter().all(|value| value.is_finite()).then_some((user, bias, scale.into()))
    }

    /// A `take` of rows from a constant table, as `qnn.take`.
    fn embedding(&mut self, cx: &mut Rebuild, id: NodeId) -> Result<Option<NodeId>> {
        let old = cx.old;
        let is_wanted = self.options.embeddings && !self.skipped[id] && old.op(id) == Some(&ops::TAKE);
        let Some((operation, out_dtype)) = old.operation(id).filter(|_| is_wanted).zip(float_type(old, id)) else {
            return Ok(None);
        };
        let (table, TakeAttrs { batch_dims, axis, mode }) = (old.operands(id)[0], TakeAttrs::of(operation));
        let takes_rows = batch_dims == 0 && matches!(axis, Some(0 | -2)) && !self.skipped[table];
        let Some(&[rows, width]) = old.constant(table).map(Tensor::shape).filter(|_| takes_rows) else {
            return Ok(None);
        };
        let size = if let Granularity::Block(size) = self.options.granularity { size } else { width };
        let groups = Groups::Blocks { axis: 1, size };
        let Some(args) = self.integers(cx, table, groups, &[])? else { return Ok(None) };
        cx.emit(|emitter, new| {
            let indices = emitter.expr(new(old.operands(id)[1]));
            let indices = match mode {
                TakeMode::Check => indices,
                TakeMode::Wrap => indices.cast(DType::I64).with(&ops::FLOOR_MOD, emitter.int(rows as i64)),
                _ => indices.cast(DType::I64).clip(0.0, (rows - 1) as f64),
            };
            let [integers, scales, zero_points] = args.map(|arg| emitter.expr(arg));
            let attrs = QnnTakeAttrs { out_dtype, axis: 1, block_size: size as i64, take_axis: 0 };
            Some(emitter.op(&ops::QNN_TAKE, &[integers, scales, zero_points, indices], attrs).id)
        })
    }

    /// The integers, scales and zero points for constant `weights`, which layers share where they can. `least_scales` has
    /// one for each channel, or none.
    fn integers(
        &mut self,
        cx: &mut Rebuild,
        weights: NodeId,
        groups: Groups,
        least_scales: &[f64],
    ) -> Result<Option<[NodeId; 3]>> {
        self.options.cancel.check()?;
        let is_coarse =
            |by: &[Quantisation]| by.iter().cycle().zip(least_scales).all(|(by, &least)| f64::from(by.scale) >= least);
        let known =
            self.weights.get(&(weights, groups)).filter(|(args, by)| cx.builder.is_visible(args[0]) && is_coarse(by));
        if let Some((args, _)) = known {
            return Ok(Some(*args));
        }
        let (origins, ty) = (&cx.old[weights].origins, self.options.weights);
        let Some(tensor) = cx.old.constant(weights).filter(|tensor| !tensor.is_empty()) else { return Ok(None) };
        let Some(floats) = Weights::new(tensor, groups, ty)? else {
            let origin = origins.phrase().unwrap_or_default();
            return warn(format_args!("the weights {origin} stay floats: one is infinite or NaN")).map(|()| None);
        };
        let mut by = floats.quantisations(self.options.method == Method::LeastError)?;
        for (channel, &least) in (0..by.len()).cycle().zip(least_scales) {
            by[channel].scale = by[channel].scale.max(least as f32);
        }
        let (integers, shape) = (floats.rounded(&by)?, groups.shape(tensor.shape()));
        let (scales, zero_points): (Vec<_>, Vec<_>) = by.iter().map(|by| (by.scale, by.zero_point)).unzip();
        let args = cx.builder.emit(|emitter| {
            emitter.with_origins(origins, || {
                let integers = emitter.packed_constant(integers, ty.bits);
                let zero_points = match ty.dtype.is_signed_int() {
                    true => parameter(emitter, &[0]),
                    false => emitter.constant(Tensor::from_elements(&shape, &zero_points)),
                };
                [integers.id, emitter.constant(Tensor::from_elements(&shape, &scales)).id, zero_points.id]
            })
        })?;
        self.weights.insert((weights, groups), (args, by));
        Ok(Some(args))
    }
}

fn dequantize_attrs(out_dtype: DType, groups: Groups) -> DequantizeAttrs {
    let (axis, block_size) = match groups {
        Groups::All => (-1, 0),
        Groups::Channels(axis) => (axis as i64, 0),
        Groups::Blocks { axis, size } => (axis as i64, size as i64),
    };
    DequantizeAttrs { out_dtype, axis, block_size }
}
