//! Tracing convolutions. Their data and results are stored channels last, and stay so until something needs another order.

use irpass_kernels::conv::{ConvAxis, ConvShape, WeightStrides, Weights};

use super::integer::Integers;
use super::{contract, is_quantised, packed, quantised, sum_dtype, tuned_dtype, widened};
use crate::exec::graph::{Graph, Id, Operand, Stage, Value};
use crate::exec::kernel::{Convolution, Form, PlainConvolution, WeightGradient};
use crate::exec::layout::{At, Extent, Extents, Layout, product};
use crate::exec::lower::{TracedNode, fused_expr, lengths};
use crate::ops::{self, Role, Side};
use crate::support::Result;
use crate::tensor::{DType, Shape};

/// A convolution as its operator states it, with the sizes of its sides in canonical order.
struct Stated {
    convolution: ops::Convolution,
    image: Extents,
    kernel: Shape,
    features: Extents,
}

impl Stated {
    fn of(op_node: &TracedNode) -> Result<Self> {
        // Only the batch and the image stay symbolic. The other sizes decide how the kernel is stored.
        let now = ops::Convolution::of(op_node.operation, &op_node.application().bind(At::Now)?.types)?;
        for (operand, (arg, side)) in op_node.args.iter().zip(now.in_call_order()).enumerate().take(2) {
            let is_kernel = operand == 1 && now.role != Role::Weights;
            let is_free = |axis: &usize| *axis == side.layout.axes[0] || side.layout.spatial().contains(axis);
            (0..arg.rank()).filter(|axis| is_kernel || !is_free(axis)).for_each(|axis| _ = arg.shape[axis].pin());
        }
        let types = Vec::from_iter(op_node.args.iter().map(Value::ty));
        let convolution = ops::Convolution::of(op_node.operation, &types)?;
        let (image, features) = (lengths(&convolution.image.dims)?, lengths(&convolution.features.dims)?);
        Ok(Self { kernel: At::Pinned.shape(&lengths(&convolution.kernel.dims)?), image, features, convolution })
    }

    /// Whether the tables of a plan stay small. It has an entry for each tap, and if transposed a phase for each place
    /// within the strides, which goes through the taps.
    fn has_small_plan(&self) -> bool {
        const MAX_TAPS: usize = 1 << 20;
        const MAX_PHASES: usize = 1 << 14;
        let places = self.convolution.windows.iter().zip(&self.image[2..]);
        let places = places.map(|(window, &size)| Extent::from(window.stride).min(size).pin());
        let phases = if self.convolution.role == Role::Transposed { places.product() } else { 1 };
        let taps: usize = self.kernel[2..].iter().product();
        taps <= MAX_TAPS && phases <= MAX_PHASES && phases * taps <= MAX_PHASES * MAX_PHASES
    }

    /// Whether its groups fill so few lanes that the kernel for floats is the faster one.
    fn has_narrow_groups(&self) -> bool {
        let groups = self.convolution.groups;
        let [inputs, outputs] = [&self.image, &self.features].map(|sizes| sizes[1].pin() / groups);
        groups > 1 && inputs * outputs > 1 && outputs < 8
    }

    /// Whether each pixel of the result is that of the image times one matrix.
    fn is_matmul(&self) -> bool {
        let ops::Convolution { role, groups, windows, .. } = &self.convolution;
        let is_plain = |window: &ops::Window| window.stride == 1 && window.before + window.after == 0;
        *role == Role::Forward
            && *groups == 1
            && self.kernel[2..].iter().all(|&size| size == 1)
            && windows.iter().all(is_plain)
    }

    /// `weights` in canonical order as a kernel can read them, and the shape then.
    fn with_weights(&self, graph: &mut Graph, weights: &Value) -> (Operand, Convolution) {
        let is_strided = weight_strides(&weights.at.layout, &weights.shape).is_some();
        let weights = if is_strided { weights.clone() } else { graph.contiguous(weights) };
        let strides = weight_strides(&weights.at.layout, &weights.shape).expect("it is row-major");
        (weights.at, self.shape(strides))
    }

    fn shape(&self, weights: WeightStrides) -> Convolution {
        let (mut axes, mut inputs, mut outputs) = ([ConvAxis::UNIT; 3], [Extent::ONE; 3], [Extent::ONE; 3]);
        for ((axis, window), at) in (5 - self.image.len()..).zip(&self.convolution.windows).zip(2..) {
            let (stride, dilation, pad_before) = (window.stride, window.dilation, window.before);
            axes[axis] = ConvAxis { kernel: self.kernel[at], stride, dilation, pad_before, ..ConvAxis::UNIT };
            (inputs[axis], outputs[axis]) = (self.image[at], self.features[at]);
        }
        let (groups, in_channels, out_channels) =
            (self.convolution.groups, self.image[1].pin(), self.features[1].pin());
        let kernel = ConvShape { batch: 1, groups, in_channels, out_channels, axes, weights };
        Convolution { kernel, batch: self.image[0], inputs, outputs }
    }
}

pub fn trace(graph: &mut Graph, op_node: &TracedNode) -> Result<Option<Value>> {
    let stated = Stated::of(op_node)?;
    let (role, sides) = (stated.convolution.role, stated.convolution.in_call_order());
    let dtype = match (tuned_dtype(op_node), stated.has_small_plan()) {
        (Some(DType::F32), true) => DType::F32,
        (Some(DType::I32), true) if role == Role::Forward => DType::I32,
        // The record has a fast matmul for these, and needs no room in the plan for sums in `float64`.
        (Some(DType::F32), false) => return Ok(None),
        _ if is_quantised(op_node) => return Ok(None),
        _ => return trace_plain(graph, op_node, &stated).map(Some),
    };
    let [first, second] = [0, 1].map(|operand| {
        let value = &op_node.args[operand];
        let value = if dtype.is_float() { fused_expr::cast(graph, value, dtype) } else { value.clone() };
        canonical(graph, &value, sides[operand])
    });
    let (first, second, result) = (first?, second?, lengths(&sides[2].dims)?);
    let mut order: Shape = [0].into_iter().chain(2..result.len()).chain([1]).collect();
    let integers = match role {
        Role::Forward if dtype.is_float() && stated.has_narrow_groups() => None,
        Role::Forward if dtype.is_float() => Integers::behind(graph, op_node.cx, [&first, &second], 0),
        Role::Forward => Integers::stated(graph, op_node, [first.clone(), second.clone()]),
        _ => None,
    };
    let of_integers = integers.and_then(|integers| {
        let (data, (weights, shape)) =
            (graph.arranged(&integers.data, &order), stated.with_weights(graph, &integers.weights));
        let may_pad = stated.convolution.windows.iter().any(|window| window.before + window.after > 0);
        integers.convolve(graph, op_node.cx, shape, [data, weights], may_pad)
    });
    let node = if let Some(sums) = of_integers {
        sums.at.node
    } else if !dtype.is_float() {
        return Ok(None);
    } else if role == Role::Weights {
        let (data, image) = (graph.arranged(&first, &order), graph.arranged(&second, &order));
        // The gradient is stored as it is asked for, blocks aside.
        order.sort_by_key(|&axis| sides[2].layout.axes[axis]);
        let strides = weight_strides(&Layout::stored_as(&result, &order), &result).expect("it is a permutation");
        graph.add(WeightGradient(stated.shape(strides)), [image, data], DType::F32, product(&result))
    } else {
        let data = graph.arranged(&first, &order);
        let matrix = stated.is_matmul().then(|| graph.transpose(&second.reshaped(&second.shape[..2]), &[1, 0]));
        matrix.and_then(|matrix| quantised::matmul(graph, op_node.cx, |_| data.clone(), &matrix)).unwrap_or_else(|| {
            let (weights, shape) = stated.with_weights(graph, &second);
            float_convolution(graph, op_node, shape, role == Role::Transposed, [data, weights])
        })
    };
    let value = in_layout(graph, &graph.stored_as(node, &result, &order), sides[2], &op_node.results[0].1);
    Ok(Some(fused_expr::cast(graph, &value, op_node.results[0].0)))
}

fn trace_plain(graph: &mut Graph, op_node: &TracedNode, stated: &Stated) -> Result<Value> {
    let (sides, dtype) = (stated.convolution.in_call_order(), sum_dtype(op_node));
    let [first, second] = [0, 1].map(|operand| {
        let value = widened(graph, &op_node.args[operand], dtype);
        canonical(graph, &value, sides[operand]).map(|value| graph.contiguous(&value).at)
    });
    let (kernel, result) = (lengths(&stated.convolution.kernel.dims)?, lengths(&sides[2].dims)?);
    let strides = weight_strides(&Layout::dense(product(&kernel)), &kernel).expect("it is row-major");
    let plain = PlainConvolution { shape: stated.shape(strides), role: stated.convolution.role, dtype };
    let node = graph.add(plain, [first?, second?], dtype, product(&result));
    let value = in_layout(graph, &graph.dense(node, &result), sides[2], &op_node.results[0].1);
    Ok(fused_expr::cast(graph, &value, op_node.results[0].0))
}

/// A tensor in the layout of `side`, with its axes in canonical order.
fn canonical(graph: &mut Graph, value: &Value, side: &Side) -> Result<Value> {
    Ok(graph.transpose(value, &side.layout.order()).reshaped(&lengths(&side.dims)?))
}

/// A tensor in canonical order as one of `shape` in the layout of `side`.
fn in_layout(graph: &mut Graph, canonical: &Value, side: &Side, shape: &[Extent]) -> Value {
    let order = side.layout.order();
    let split: Extents = order.iter().map(|&position| shape[position]).collect();
    graph.transpose(&canonical.reshaped(&split), &ops::inverse_permutation(&order))
}

/// Of weights whose axes are in canonical order, if each has one fixed stride, which does not run backwards.
fn weight_strides(layout: &Layout, shape: &[Extent]) -> Option<WeightStrides> {
    let forwards = |stride: &Extent| stride.fixed().filter(|_| stride.now() >= 0);
    let strides = layout.view(shape)?.strides.iter().map(forwards).collect::<Option<Shape>>()?;
    let mut taps = [0; 3];
    taps[5 - shape.len()..].copy_from_slice(&strides[2..]);
    Some(WeightStrides { output: strides[0], input: strides[1], taps })
}

fn float_convolution(
    graph: &mut Graph,
    op_node: &TracedNode,
    shape: Convolution,
    is_transposed: bool,
    operands: [Operand; 2],
) -> Id {
    let (is_constant, is_fixed) = (graph.is_constant_operand(&operands[1]), shape.is_fixed());
    let is_packed_once = is_constant || (is_fixed && graph[operands[1].node].stage == Stage::Invariant);
    let weights = if is_packed_once { Weights::Constant } else { Weights::PerRun };
    let len = if is_transposed { shape.input_len() } else { shape.output_len() };
    let form = Form::Convolution { shape, is_transposed, weights };
    // The algorithm, and with it the packing, depends on the sizes.
    let packed = (is_fixed && !is_constant).then(|| packed(graph, op_node, form.clone(), &operands[1]));
    contract(graph, form, operands, packed, len)
}
