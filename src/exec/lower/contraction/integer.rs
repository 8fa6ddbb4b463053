//! Tracing matmuls and convolutions of 8-bit integers: those that say so, and those of floats that were dequantised.

use irpass_kernels::Context;
use irpass_kernels::conv::{ConvShape, WeightStrides};
use irpass_kernels::fused::Binary;

use crate::exec::graph::{Graph, Kind, Operand, Value};
use crate::exec::kernel::{Convolution, FusedExpr, IntegerConvolution};
use crate::exec::layout::{Extent, Layout};
use crate::exec::lower::TracedNode;
use crate::exec::lower::fused_expr::{Quantised, binary};
use crate::tensor::{DType, Tensor};

/// With more terms, a sum of products of bytes might wrap where that of their floats would not.
const MAX_TERMS: usize = i32::MAX as usize / (255 * 255);

/// The integer operands of a contraction.
pub struct Integers {
    pub data: Value,
    pub weights: Value,
    /// One for the data; for the weights one, or one for each channel.
    zero_points: [Value; 2],
    /// What the sums must be multiplied by to stand for floats: one number, or one for each channel.
    scale: Option<Value>,
}

impl Integers {
    /// Of an operator on integers, which may have zero points.
    pub fn stated(graph: &mut Graph, op_node: &TracedNode, [data, weights]: [Value; 2]) -> Option<Self> {
        let zero_points = [2, 3].map(|operand| match op_node.args.get(operand) {
            Some(points) => Some(single_if_alike(graph, op_node.cx, points)),
            None => graph.splat(DType::I32, &[], 0.0).ok(),
        });
        let [of_data, of_weights] = zero_points;
        Some(Self { data, weights, zero_points: [of_data.filter(|point| point.len() == 1)?, of_weights?], scale: None })
    }

    /// Of floats that were dequantised: the data as a whole, and constant weights by the channels of the result, which lie
    /// along their `axis`.
    pub fn behind(graph: &mut Graph, cx: &Context, [data, weights]: [&Value; 2], axis: usize) -> Option<Self> {
        let data = Quantised::bytes_behind(graph, data).filter(Quantised::is_per_tensor)?;
        let weights = Quantised::bytes_behind(graph, weights).filter(|x| graph.is_constant_operand(&x.values.at))?;
        let (scale, zero_point) = (along(&weights.scale, axis)?, along(&weights.zero_point, axis)?);
        let zero_points = [data.zero_point.first(), single_if_alike(graph, cx, &zero_point)];
        let cannot_wrap = weights.values.len().fixed()? / weights.values.shape[axis].fixed()? <= MAX_TERMS
            && [&data, &weights].iter().zip(&zero_points).all(|(x, points)| fit(graph, cx, &points.at, x.values.dtype));
        let factor = graph.number(&data.scale.at).unwrap_or(1.0) as f32;
        let is_normal =
            |all: Tensor| all.view().elements::<f32>().iter().all(|&x| x == 0.0 || (x * factor).is_normal());
        let suits = cannot_wrap && spelt(graph, cx, &scale.at).is_none_or(is_normal);
        let scale = suits.then(|| binary(graph, Binary::Multiply, &scale, &data.scale.first()))?;
        Some(Self { data: data.values, weights: weights.values, zero_points, scale: Some(scale) })
    }

    /// The rows of results of `[.., m, k]` data and `[.., k, n]` weights, of which there is just one matrix.
    pub fn matmul(&self, graph: &mut Graph, cx: &Context) -> Option<Value> {
        let [k, n] = self.weights.shape.last_chunk()?.map(|size| size.pin());
        let weights = self.weights.reshaped(&[k.into(), n.into()]);
        let (weights, [input, output]) = super::with_fixed_strides(graph, &weights);
        let kernel = ConvShape { weights: WeightStrides { output, input, taps: [0; 3] }, ..ConvShape::dense(1, n, k) };
        let (line, data) = ([Extent::ONE, Extent::ONE, self.data.len().divided(k)], graph.contiguous(&self.data).at);
        let shape = Convolution { kernel, batch: Extent::ONE, inputs: line, outputs: line };
        self.convolve(graph, cx, shape, [data, weights], false)
    }

    /// The results, with the channels last, given the data and the weights as `shape` has them.
    pub fn convolve(
        &self,
        graph: &mut Graph,
        cx: &Context,
        shape: Convolution,
        [data, weights]: [Operand; 2],
        may_pad: bool,
    ) -> Option<Value> {
        let ConvShape { groups, in_channels, out_channels, .. } = shape.kernel;
        let is_depthwise = groups > 1 && groups == in_channels && groups == out_channels;
        let dtypes = [self.data.dtype, self.weights.dtype];
        let must_fit = [may_pad, is_depthwise];
        (0..2).all(|side| !must_fit[side] || fit(graph, cx, &self.zero_points[side].at, dtypes[side])).then_some(())?;

        let [data_point, weight_points] = self.zero_points.each_ref().map(|points| graph.contiguous(points).at);
        let is_constant = graph.is_constant_operand(&weights) && graph.is_constant_operand(&weight_points);
        let (len, zero_points) = (shape.output_len(), weight_points.layout.len().pin());
        let is_signed = dtypes.map(|dtype| dtype == DType::I8);
        let kernel =
            IntegerConvolution { shape, is_signed, zero_points, is_constant, steps: Vec::new(), gives_bytes: false };
        let node = graph.add(kernel, [data, weights, data_point, weight_points], DType::I32, len);
        let values = graph.dense(node, &[len.divided(out_channels), out_channels.into()]);
        let Some(scale) = self.scale.clone() else { return Some(values) };
        let zero_point = graph.splat(DType::I32, &[], 0.0).ok()?;
        let floats = Quantised { values, scale, zero_point }.dequantize(graph);
        Some(graph.contiguous(&floats))
    }
}

/// A `parameter` in the shape of its weights as one number or as a vector, if it varies at most along `axis`.
fn along(parameter: &Value, axis: usize) -> Option<Value> {
    let axes = parameter.at.layout.axes(&parameter.shape)?;
    axes.iter().enumerate().all(|(other, layout)| other == axis || layout.is_uniform()).then_some(())?;
    let at = Operand { layout: Layout::nested(parameter.at.layout.offset, [&axes[axis]]), ..parameter.at };
    let vector = Value { dtype: parameter.dtype, shape: [parameter.shape[axis]].into_iter().collect(), at };
    Some(if axes[axis].is_uniform() { vector.first() } else { vector })
}

/// All elements of the node of some parameters, where the program spells them out.
pub fn spelt(graph: &Graph, cx: &Context, parameters: &Operand) -> Option<Tensor> {
    match &graph[parameters.node].kind {
        Kind::Tensor(tensor) => Some(tensor.clone()),
        Kind::Weight(weight) => weight.tensor(cx).ok(),
        _ => None,
    }
}

pub fn single_if_alike(graph: &Graph, cx: &Context, points: &Value) -> Value {
    let is_spelt_alike = || spelt(graph, cx, &points.at).is_some_and(|all| all.uniform_value().is_some());
    if points.at.layout.is_uniform() || is_spelt_alike() { points.first() } else { points.clone() }
}

/// Whether zero points are sure to be values of `dtype`.
fn fit(graph: &Graph, cx: &Context, points: &Operand, dtype: DType) -> bool {
    let (node, (least, greatest)) = (&graph[points.node], dtype.int_range().unwrap_or_default());
    match &node.kind {
        _ if node.dtype != DType::I32 => node.dtype == dtype,
        Kind::FusedExpr(FusedExpr::Cast) | Kind::Assemble(_) => node.operands.iter().all(|x| fit(graph, cx, x, dtype)),
        _ => spelt(graph, cx, points)
            .is_some_and(|all| all.view().elements::<i32>().iter().all(|&x| (least..=greatest).contains(&x.into()))),
    }
}
