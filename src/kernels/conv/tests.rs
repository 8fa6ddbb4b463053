use std::collections::BTreeSet;

use super::integer::{self, Bytes, IntConv};
use super::*;
use crate::gemm::Residual;
use crate::gemm::testing::{RandomEpilogue, assert_threads_agree, poisoned};
use crate::testing::{Random, assert_close, byte_contexts, contexts, indices};

fn weights_len(shape: &ConvShape) -> usize {
    shape.out_channels * shape.in_channels / shape.groups * shape.axes.iter().map(|axis| axis.kernel).product::<usize>()
}

/// Calls `visit(input, weight, output)` with the offsets of each term of the convolution.
fn for_each_term(shape: &ConvShape, mut visit: impl FnMut(usize, usize, usize)) {
    let (inputs, outputs) = (shape.in_channels / shape.groups, shape.out_channels / shape.groups);
    let [z, y, x] = shape.axes;
    for (pixel, place) in indices(&[shape.batch, z.output, y.output, x.output]).enumerate() {
        for tap in indices(&[z.kernel, y.kernel, x.kernel]) {
            let source = (0..3).try_fold(place[0], |outer, i| {
                let axis = shape.axes[i];
                let at = (place[i + 1] * axis.stride + tap[i] * axis.dilation).checked_sub(axis.pad_before)?;
                (at < axis.input).then_some(outer * axis.input + at)
            });
            let Some(source) = source else { continue };
            let tap: usize = (0..3).map(|i| tap[i] * shape.weights.taps[i]).sum();
            for output in 0..shape.out_channels {
                for input in 0..inputs {
                    let weight = tap + output * shape.weights.output + input * shape.weights.input;
                    let source = source * shape.in_channels + output / outputs * inputs + input;
                    visit(source, weight, pixel * shape.out_channels + output);
                }
            }
        }
    }
}

fn axis(input: usize, kernel: usize, stride: usize, dilation: usize, [pad_before, pad_after]: [usize; 2]) -> ConvAxis {
    let room = (pad_before + input + pad_after).checked_sub((kernel - 1) * dilation + 1);
    ConvAxis { input, output: room.map_or(0, |room| room / stride + 1), kernel, stride, dilation, pad_before }
}

/// The channels are counted per group; the weights are OIDHW or DHWIO.
fn shape(random: &mut Random, batch: usize, [groups, inputs, outputs]: [usize; 3], axes: [ConvAxis; 3]) -> ConvShape {
    let (in_channels, out_channels, kernel) = (groups * inputs, groups * outputs, axes.map(|axis| axis.kernel));
    let taps = WeightStrides::oidhw(inputs, kernel).taps.map(|stride| stride * inputs * out_channels);
    let layouts = [WeightStrides::oidhw(inputs, kernel), WeightStrides { output: 1, input: out_channels, taps }];
    ConvShape { batch, groups, in_channels, out_channels, axes, weights: random.pick(&layouts) }
}

fn random_shape(random: &mut Random) -> ConvShape {
    let rank = random.pick(&[1, 2, 2, 2, 3]);
    let axes = [3, 2, 1].map(|needed| {
        let input = random.below([40, 14, 6][rank - 1]);
        let pads = [random.pick(&[0, 0, 1, 2, 4]), random.pick(&[0, 0, 1, 3])];
        let (kernel, stride) = (random.pick(&[1, 1, 2, 3, 3, 4, 7]), random.pick(&[1, 1, 2, 2, 3, 5]));
        if rank < needed { ConvAxis::UNIT } else { axis(input, kernel, stride, random.pick(&[1, 1, 1, 2, 3]), pads) }
    });
    let channels = [[1, 3, 16], [1, 1, 1], [1, 5, 70], [3, 2, 9], [4, 1, 2], [2, 8, 8], [1, 0, 3], [2, 3, 0]];
    let depthwise = [random.pick(&[3, 16, 37, 64]), 1, 1];
    let channels = if random.below(4) == 0 { depthwise } else { random.pick(&channels) };
    let batch = random.pick(&[1, 1, 1, 2, 2, 3, 3, 0]);
    shape(random, batch, channels, axes)
}

/// Checks the convolution and both gradients, to `tolerance` of a typical result. Returns the algorithms used.
fn check(random: &mut Random, shape: &ConvShape, tolerance: f32) -> BTreeSet<&'static str> {
    println!("{shape:?}");
    let [input, weights, gradient] =
        [shape.input_len(), weights_len(shape), shape.output_len()].map(|len| random.floats(len));
    let [mut input_sums, mut weight_sums, mut output_sums] =
        [&input, &weights, &gradient].map(|like| vec![0.0; like.len()]);
    for_each_term(shape, |i, w, o| {
        output_sums[o] += f64::from(input[i]) * f64::from(weights[w]);
        input_sums[i] += f64::from(gradient[o]) * f64::from(weights[w]);
        weight_sums[w] += f64::from(gradient[o]) * f64::from(input[i]);
    });
    let allowed = |sums: &[f64]| {
        let mean_square = sums.iter().map(|sum| sum * sum).sum::<f64>() / sums.len() as f64;
        tolerance * (mean_square.sqrt() as f32).max(1.0)
    };
    let mut algorithms = BTreeSet::new();
    let forward: fn(&_, &_, _) -> _ = Conv::forward;
    let cases = [
        (forward, &input, output_sums, shape.out_channels),
        (Conv::backward_data, &gradient, input_sums, shape.in_channels),
    ];
    for (plan, source, sums, channels) in cases {
        let steps = RandomEpilogue::new(random, sums.len(), channels);
        let scales =
            (random.below(2) == 0).then(|| random.floats(channels).iter().map(|x| x / 2.0).collect::<Vec<_>>());
        let scale = |at: usize| scales.as_ref().map_or(1.0, |scales| f64::from(scales[at % channels]));
        let expected: Vec<_> =
            sums.iter().enumerate().map(|(at, &sum)| steps.apply(sum * scale(at), at, at % channels)).collect();
        let results = contexts().map(|cx| {
            let (conv, mut output) = (plan(&cx, shape, Weights::Constant), steps.before.clone());
            algorithms.insert(conv.algorithm());
            let mut packed = poisoned(conv.packed_len());
            conv.pack(&cx, &weights, scales.as_deref(), &mut packed);
            conv.run(&cx, source, &packed, &mut output, &steps.epilogue(), &mut poisoned(conv.scratch_len()));
            assert_close(&output, &expected, allowed(&sums));
            output
        });
        assert_threads_agree(&results.collect::<Vec<_>>());
    }
    let expected: Vec<_> = weight_sums.iter().map(|&sum| sum as f32).collect();
    let results = contexts().map(|cx| {
        let (plan, mut found) = (ConvWeightGradient::new(&cx, shape), poisoned(weights.len()));
        plan.run(&cx, &input, &gradient, &mut found, &mut poisoned(plan.scratch_len()));
        assert_close(&found, &expected, allowed(&weight_sums));
        found
    });
    assert_threads_agree(&results.collect::<Vec<_>>());
    algorithms
}

fn square(size: usize, kernel: usize, stride: usize) -> [ConvAxis; 3] {
    let side = axis(size, kernel, stride, 1, [kernel / 2; 2]);
    [ConvAxis::UNIT, side, side]
}

#[test]
fn convolutions_of_any_geometry_and_their_gradients_match_plain_loops() {
    let mut random = Random(1);
    for _ in 0..1200 {
        let shape = random_shape(&mut random);
        check(&mut random, &shape, 5e-6);
    }
}

#[test]
fn depthwise_lines_of_every_width_match_plain_loops() {
    let mut random = Random(8);
    for [kernel, stride] in [[3, 1], [3, 2], [5, 1], [5, 2], [7, 1]] {
        for width in 5..17 {
            let axes =
                [ConvAxis::UNIT, axis(2, 2, 1, 1, [0, 1]), axis(width * stride, kernel, stride, 1, [kernel / 2; 2])];
            let shape = shape(&mut random, 1, [53, 1, 1], axes);
            check(&mut random, &shape, 5e-6);
        }
    }
}

#[test]
fn subnormal_pixels_are_summed_as_ordinary_ones_are() {
    let (mut random, tiny) = (Random(9), 0.5f64.powi(134));
    for stride in [1, 2] {
        let shape = shape(&mut random, 2, [1, 40, 40], square(16 * stride, 3, stride));
        let [input, weights, gradient] =
            [shape.input_len(), weights_len(&shape), shape.output_len()].map(|len| random.floats(len));
        let input = Vec::from_iter(input.iter().map(|x| (4.0 * x).round()));
        for cx in contexts() {
            let (conv, backward) =
                (Conv::forward(&cx, &shape, Weights::Constant), ConvWeightGradient::new(&cx, &shape));
            let mut packed = poisoned(conv.packed_len());
            conv.pack(&cx, &weights, None, &mut packed);
            let [expected, found] = [1.0, tiny].map(|unit| {
                let input = Vec::from_iter(input.iter().map(|&x| (f64::from(x) * unit) as f32));
                let (mut output, mut sums) = (poisoned(gradient.len()), poisoned(weights.len()));
                conv.run(&cx, &input, &packed, &mut output, &Epilogue::default(), &mut poisoned(conv.scratch_len()));
                backward.run(&cx, &input, &gradient, &mut sums, &mut poisoned(backward.scratch_len()));
                Vec::from_iter(output.iter().chain(&sums).map(|&x| (f64::from(x) / unit) as f32))
            });
            // Winograd's transforms round their subnormal terms.
            assert_close(&found, &expected, if stride == 1 { 2e-2 } else { 2e-4 });
        }
    }
}

#[test]
fn convolutions_of_several_tasks_and_passes_match_plain_loops() {
    let mut random = Random(2);
    let long = |kernel, dilation| [ConvAxis::UNIT, ConvAxis::UNIT, axis(700, kernel, 1, dilation, [dilation; 2])];
    for (batch, channels, axes, algorithm) in [
        (2, [1, 3, 32], square(45, 7, 2), "direct"),
        (1, [1, 200, 136], square(9, 3, 2), "direct"),
        (2, [1, 1100, 20], square(5, 2, 1), "direct"),
        (3, [1, 40, 72], square(14, 1, 2), "direct"),
        (1, [1, 10, 24], long(3, 300), "direct"),
        (2, [1, 40, 24], square(20, 1, 1), "matmul"),
        (2, [1, 70, 90], square(6, 1, 1), "matmul"),
        (2, [72, 1, 1], square(30, 3, 2), "depthwise"),
        (1, [35, 1, 1], square(13, 3, 1), "depthwise"),
        (1, [64, 1, 1], square(14, 7, 1), "depthwise"),
        (2, [48, 1, 1], square(11, 5, 1), "depthwise"),
        (1, [40, 1, 1], long(5, 1), "depthwise"),
    ] {
        for _ in 0..2 {
            let shape = shape(&mut random, batch, channels, axes);
            assert_eq!(check(&mut random, &shape, 1e-5), [algorithm].into());
        }
    }
}

#[test]
fn winograd_stays_within_its_stated_error() {
    let (mut random, mut algorithms) = (Random(3), BTreeSet::new());
    for _ in 0..60 {
        let mut side = || axis(2 + random.below(17), 3, 1, 1, [random.below(4), random.below(3)]);
        let axes = [ConvAxis::UNIT, side(), side()];
        let channels = [1, random.pick(&[16, 19, 32, 66]), random.pick(&[16, 21, 40, 130])];
        let batch = 1 + random.below(4);
        let shape = shape(&mut random, batch, channels, axes);
        algorithms.extend(check(&mut random, &shape, 3e-5));
    }
    for (batch, channels, size) in [(1, 256, 7), (6, 32, 32)] {
        let shape = shape(&mut random, batch, [1, channels, channels], square(size, 3, 1));
        algorithms.extend(check(&mut random, &shape, 3e-5));
    }
    assert!(algorithms.contains("winograd-2x2") && algorithms.contains("winograd-4x4"));
}

/// Each result is within rounding of its own terms, whatever the others are.
#[track_caller]
fn assert_near_terms(found: &[f32], sums: &[[f64; 2]]) {
    for (at, (&found, &[sum, size])) in found.iter().zip(sums).enumerate() {
        let (found, allowed) = (f64::from(found), 2e-5 * size.max(50.0));
        let is_near = if sum.is_finite() {
            (found - sum).abs() <= allowed
        } else {
            found == sum || found.is_nan() && sum.is_nan()
        };
        assert!(is_near, "element {at} is {found}, not {sum}");
    }
}

#[test]
fn an_outlier_reaches_only_the_results_whose_window_holds_it() {
    let (mut random, mut algorithms) = (Random(6), BTreeSet::new());
    let cases = [(2, [19, 70], 21), (1, [32, 32], 32), (1, [130, 144], 7), (2, [64, 16], 14)];
    for ((batch, [inputs, outputs], size), hole) in
        cases.into_iter().flat_map(|case| [f32::NAN, f32::INFINITY, -1e9].map(|hole| (case, hole)))
    {
        let shape = shape(&mut random, batch, [1, inputs, outputs], square(size, 3, 1));
        let [mut input, mut weights, mut gradient] =
            [shape.input_len(), weights_len(&shape), shape.output_len()].map(|len| random.floats(len));
        // A loss leaves out the results beside a hole, and a masked kernel has taps of zero.
        for _ in 0..2 {
            let (y, x) = (random.below(size), random.below(size));
            input[(y * size + x) * inputs + random.below(inputs)] = hole;
            let beside = (0..size * size).filter(|at| (at / size).abs_diff(y) < 2 && (at % size).abs_diff(x) < 2);
            beside.for_each(|at| gradient[at * outputs..][..outputs].fill(0.0));
        }
        weights.iter_mut().step_by(4).for_each(|weight| *weight = 0.0);
        let mut holed_gradient = gradient.clone();
        holed_gradient[random.below(gradient.len())] = hole;
        let [mut of_output, mut of_input, mut of_weights] =
            [&gradient, &input, &weights].map(|like| vec![[0.0; 2]; like.len()]);
        for_each_term(&shape, |i, w, o| {
            // A pixel counts in every window that holds it, however small its weight.
            let terms = [
                (&mut of_output[o], input[i], weights[w], true),
                (&mut of_input[i], holed_gradient[o], weights[w], true),
                (&mut of_weights[w], input[i], gradient[o], gradient[o] != 0.0),
            ];
            for ([sum, size], a, b, counts) in terms {
                *sum += f64::from(a) * f64::from(b);
                *size += f64::from(a.abs()) * f64::from(counts);
            }
        });
        let forward: fn(&_, &_, _) -> _ = Conv::forward;
        for (plan, source, sums) in [(forward, &input, &of_output), (Conv::backward_data, &holed_gradient, &of_input)] {
            let results = contexts().map(|cx| {
                let (conv, mut output) = (plan(&cx, &shape, Weights::Constant), vec![0.0; sums.len()]);
                algorithms.insert(conv.algorithm());
                let (mut packed, epilogue) =
                    (poisoned(conv.packed_len()), Epilogue { residual: Residual::Output, ..Epilogue::default() });
                conv.pack(&cx, &weights, None, &mut packed);
                conv.run(&cx, source, &packed, &mut output, &epilogue, &mut poisoned(conv.scratch_len()));
                assert_near_terms(&output, sums);
                output
            });
            assert_threads_agree(&results.collect::<Vec<_>>());
        }
        let results = contexts().map(|cx| {
            let (plan, mut found) = (ConvWeightGradient::new(&cx, &shape), poisoned(weights.len()));
            plan.run(&cx, &input, &gradient, &mut found, &mut poisoned(plan.scratch_len()));
            assert_near_terms(&found, &of_weights);
            found
        });
        assert_threads_agree(&results.collect::<Vec<_>>());
    }
    assert!(algorithms.contains("winograd-2x2") && algorithms.contains("winograd-4x4"));
}

#[test]
fn far_strides_and_padding_need_little_memory() {
    let (mut random, far) = (Random(4), 1 << 40);
    let axes = [ConvAxis::UNIT, axis(5, 3, 1, far, [far; 2]), axis(4, 2, far, 1, [far; 2])];
    let shape = shape(&mut random, 1, [1, 3, 4], axes);
    check(&mut random, &shape, 5e-6);
}

/// Checks the sums, and that the weights can be unpacked. Returns the algorithms used.
fn check_integers(random: &mut Random, shape: &ConvShape, is_extreme: bool) -> BTreeSet<&'static str> {
    let is_signed = [(); 2].map(|()| random.below(2) == 0);
    let value = |side: usize, byte: u8| if is_signed[side] { i32::from(byte as i8) } else { byte.into() };
    // The greatest data and the least weights.
    let extremes = [if is_signed[0] { 127 } else { 255 }, if is_signed[1] { 128 } else { 0 }];
    let [input, weights] = [(0, shape.input_len()), (1, weights_len(shape))].map(|(side, len)| {
        Vec::from_iter((0..len).map(|_| if is_extreme { extremes[side] } else { random.below(256) as u8 }))
    });
    // As in a trained layer, few are large.
    let (mut weights, middle) = (weights, if is_signed[1] { 0 } else { 128 });
    if !is_extreme && random.below(3) > 0 {
        let narrowed = |byte: u8| ((byte.wrapping_sub(middle) as i8 / 2) as u8).wrapping_add(middle);
        weights.iter_mut().filter(|_| random.below(24) > 0).for_each(|byte| *byte = narrowed(*byte));
    }
    let (count, correlation) = (random.pick(&[1, shape.out_channels]), shape.forward());
    let may_be_far = [!correlation.axes.iter().any(|axis| axis.is_padded()), !correlation.is_depthwise()];
    let mut zero_point = |side: usize| match random.below(8) {
        0 if may_be_far[side] => random.pick(&[300, -40_000, i32::MAX]),
        ..4 => value(side, random.below(256) as u8),
        _ => value(side, if is_signed[side] { 0 } else { 128 }),
    };
    let (point, points) = (zero_point(0), Vec::from_iter((0..count).map(|_| zero_point(1))));
    let mut expected = vec![0i32; shape.output_len()];
    for_each_term(shape, |i, w, o| {
        let factors = [value(0, input[i]).wrapping_sub(point), value(1, weights[w]).wrapping_sub(points[o % count])];
        expected[o] = expected[o].wrapping_add(factors[0].wrapping_mul(factors[1]));
    });
    let [data, plain] = [(0, &input), (1, &weights)].map(|(side, bytes)| Bytes { bytes, is_signed: is_signed[side] });
    let algorithm = |cx: Context| {
        let (conv, mut output, mut again) = (IntConv::new(&cx, shape), vec![1; expected.len()], vec![0; weights.len()]);
        let (mut packed, mut scratch) = (poisoned(conv.packed_bytes() / 4), poisoned(conv.scratch_len()));
        let (packed, epilogue) = (bytemuck::cast_slice_mut(&mut packed), integer::Epilogue::default());
        conv.pack(&cx, plain, &points, packed);
        conv.run(&cx, (data, point), packed, &epilogue, bytemuck::cast_slice_mut(&mut output), &mut scratch);
        conv.unpack(packed, is_signed[1], &mut again);
        assert!(output == expected && again == weights, "{conv:?}");
        conv.algorithm(packed)
    };
    byte_contexts().map(algorithm).collect()
}

#[test]
fn integer_convolutions_are_exact() {
    let (mut random, mut algorithms) = (Random(5), BTreeSet::new());
    for _ in 0..300 {
        let shape = random_shape(&mut random);
        if shape.input_len() > 0 && shape.output_len() > 0 {
            algorithms.extend(check_integers(&mut random, &shape, false));
        }
    }
    for (batch, channels, [height, width], pad) in [(2, [1, 28, 25], [7, 6], 1), (1, [2, 24, 70], [8, 9], 0)] {
        let axes = [ConvAxis::UNIT, axis(height, 3, 1, 1, [pad; 2]), axis(width, 3, 1, 1, [pad, 2])];
        let shape = shape(&mut random, batch, channels, axes);
        for is_extreme in [false, false, true] {
            algorithms.extend(check_integers(&mut random, &shape, is_extreme));
        }
    }
    assert!(["direct", "depthwise", "winograd"].iter().all(|name| algorithms.contains(name)));
    assert_eq!(algorithms.contains("saturating"), contexts().any(|cx| cx.isa().lanes() >= 8));
}

#[test]
fn integer_convolutions_of_several_tasks_are_exact() {
    let (mut random, side) = (Random(6), |size| axis(size, 3, 1, 1, [1; 2]));
    let cases = [([1, 24, 24], [23, 19], false), ([150, 1, 1], [15, 14], false), ([1, 1824, 24], [6, 6], true)];
    for (channels, [height, width], is_extreme) in cases {
        let shape = shape(&mut random, 1, channels, [ConvAxis::UNIT, side(height), side(width)]);
        check_integers(&mut random, &shape, is_extreme);
    }
    for [m, n, k] in [[1, 300, 130], [140, 200, 67]] {
        check_integers(&mut random, &ConvShape::dense(m, n, k), false);
    }
}
