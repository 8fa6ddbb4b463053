//! `fake-quantization-to-integer` and `canonicalize-qnn`.

use super::{Named, gaps, operators, program, random, run, through_onnx, transformed};
use crate::ir::Module;
use crate::support::with_warnings;
use crate::tensor::DType::{F32, I8, I32, U8};
use crate::tensor::Tensor;

/// Each is quantised afterwards, with the operator that must come of it.
const CASES: &[(&str, &str)] = &[
    ("nn.relu(nn.bias_add(nn.conv2d(X, W, padding=1), qnn.dequantize(%b, 0.0001f, 0))) * 0.2f", "qnn.conv2d"),
    ("clip(nn.conv2d(Y, W, strides=2) + reshape(%f, newshape=[4, 1, 1]), a_min=0, a_max=6)", "nn.bias_add"),
    ("nn.max_pool2d(nn.conv2d(X, W) * reshape(%f, newshape=[4, 1, 1]), pool_size=2)", "nn.max_pool2d"),
    ("nn.conv2d_transpose(X, qnn.dequantize(%w, %s, 0, axis=1), kernel_layout=\"IOHW\")", "qnn.conv2d_transpose"),
    ("nn.matmul(X, transpose(qnn.dequantize(%m, %s, 0, axis=0))) + %f", "qnn.dense"),
    ("nn.dense(X, qnn.dequantize(%m, 0.01f, 4)) / 3f", "qnn.dense"),
    ("nn.matmul(Y, transpose(X, axes=[0, 1, 3, 2])) * 0.25f", "qnn.matmul"),
    ("X + Z", "qnn.add"),
    ("X - Z", "qnn.subtract"),
    ("X * Z", "qnn.mul"),
    ("Y - X", "subtract"),
    ("X * Y", "multiply"),
    ("X + reshape(%f, newshape=[4, 1, 1]) * -20000f", "add"),
    ("maximum(X, Y)", "maximum"),
    ("concatenate((X, Z), axis=1)", "qnn.concatenate"),
    ("concatenate((X, Y), axis=1)", "concatenate"),
    ("split(X, indices_or_sections=2, axis=1).1", "split"),
    ("nn.pad(Y, 0f, pad_width=[[0, 0], [0, 0], [1, 1], [0, 2]])", "nn.pad"),
    ("nn.pad(Y, 1.5f, pad_width=[[0, 0], [0, 0], [1, 1], [0, 2]])", "nn.pad"),
    ("nn.avg_pool2d(Y, pool_size=3, padding=1, count_include_pad=True)", "nn.avg_pool2d"),
    ("nn.global_avg_pool2d(X)", "qnn.global_avg_pool2d"),
    ("mean(Y, axis=[2, 3])", "mean"),
    ("mean(X, axis=[2, 3], keepdims=True)", "qnn.global_avg_pool2d"),
    ("mean(X, axis=[1, 2], keepdims=True)", "qnn.global_avg_pool2d"),
    ("nn.upsampling(X, scale_h=2f, scale_w=2f)", "nn.upsampling"),
    ("tanh(X)", "qnn.tanh"),
    ("nn.hard_swish(X)", "qnn.hardswish"),
    ("nn.leaky_relu(X, alpha=0.1f)", "qnn.leaky_relu"),
    ("nn.gelu(Y)", "take"),
];

fn inputs() -> Named {
    random(&[("x", I8, &[2, 4, 5, 6]), ("y", U8, &[2, 4, 5, 6]), ("z", I8, &[4, 1, 6])], 1)
}

fn with_pairs(body: &str) -> Module {
    let mut weights = random(&[("w", I8, &[4, 4, 3, 3]), ("m", I8, &[4, 6]), ("b", I32, &[4]), ("f", F32, &[4])], 2);
    weights.push(("s".into(), Tensor::from_elements(&[4], &[0.004_f32, 0.001, 0.002, 0.003]).unwrap()));
    let operands = [
        ("X", "qnn.dequantize(%x, 0.02f, 3)"),
        ("Y", "qnn.dequantize(%y, 0.015f, 120)"),
        ("Z", "qnn.dequantize(broadcast_to(%z, shape=[2, 4, 5, 6]), 0.01f, -7)"),
        ("W,", "qnn.dequantize(%w, %s, 0, axis=0),"),
        ("W)", "qnn.dequantize(%w, %s, 0, axis=0))"),
    ];
    let body = operands.iter().fold(body.to_owned(), |body, (letter, operand)| body.replace(letter, operand));
    transformed(&program(&body, &inputs(), &weights), "fold-constant").unwrap()
}

fn gives_floats(module: &Module) -> bool {
    let main = module.function("main").unwrap();
    main.ids().any(|id| main.op(id).is_some() && main.ty(id).may_hold_floats())
}

#[test]
fn pairs_become_integers_within_a_step_and_those_plain_ones_exactly() {
    for (body, expected) in CASES {
        let pairs = with_pairs(&format!("qnn.quantize({body}, 0.04f, -5, out_dtype=\"int8\")"));
        let integers = transformed(&pairs, "FakeQuantizationToInteger(hard_fail=true)");
        let integers = integers.unwrap_or_else(|error| panic!("{body}: {error}"));
        assert!(
            operators(&integers).contains(expected) && !gives_floats(&integers),
            "{body}: {:?}",
            operators(&integers)
        );
        let results = run(&integers, &inputs());
        assert!(gaps(&results[0], &run(&pairs, &inputs())[0]).iter().all(|&gap| gap <= 1.0), "{body}");

        let plain = transformed(&integers, "qnn.CanonicalizeOps").unwrap();
        assert!(!operators(&plain).iter().any(|name| name.starts_with("qnn.")) && !gives_floats(&plain), "{body}");
        assert!(run(&plain, &inputs()) == results, "{body}, in plain operators");
        let exported = through_onnx(&integers).unwrap_or_else(|error| panic!("{body}: {error}"));
        assert!(run(&exported, &inputs()) == results, "{body}, through ONNX");
    }
}

#[test]
fn integers_can_have_the_rounding_of_onnx_runtime() {
    for (body, _) in CASES {
        let pairs = with_pairs(&format!("qnn.quantize({body}, 0.04f, -5, out_dtype=\"int8\")"));
        let integers = transformed(&pairs, "FakeQuantizationToInteger(hard-fail=true, rounding=TOEVEN)").unwrap();
        let main = integers.function("main").unwrap();
        let rounding = main.operation(main.result()).and_then(|last| last.find("rounding"));
        assert!(rounding.is_none_or(|rounding| rounding.as_str() == Some("TOEVEN")), "{body}");
        assert!(
            gaps(&run(&integers, &inputs())[0], &run(&pairs, &inputs())[0]).iter().all(|&gap| gap <= 1.0),
            "{body}"
        );
    }
}

/// ONNX Runtime's quantiser gives such a bias to a channel whose weights are next to nothing.
#[test]
fn a_bias_near_the_end_of_int32_joins_the_sums_and_does_not_overflow() {
    for sign in ["", "-"] {
        let scales = "%s * 0.00001f";
        let layer = format!("nn.conv2d(X, qnn.dequantize(%w, {scales}, 0, axis=0))");
        let bias = format!("{scales} * 0.02f * {sign}2147480000f");
        let pairs = with_pairs(&format!("qnn.quantize(nn.bias_add({layer}, {bias}), 0.02f, 0, out_dtype=\"int8\")"));
        let integers = transformed(&pairs, "FakeQuantizationToInteger").unwrap();
        assert_eq!(operators(&integers), ["qnn.conv2d", "nn.bias_add", "qnn.requantize"]);
        assert!(gaps(&run(&integers, &inputs())[0], &run(&pairs, &inputs())[0]).iter().all(|&gap| gap <= 1.0));
    }
}

#[test]
fn sums_that_floats_read_are_dequantised() {
    let pairs = with_pairs("erf(nn.relu(nn.bias_add(nn.conv2d(X, W), %f)))");
    let (integers, warnings) = with_warnings(|| transformed(&pairs, "FakeQuantizationToInteger").unwrap());
    assert_eq!(operators(&integers), ["qnn.conv2d", "nn.bias_add", "clip", "qnn.dequantize", "erf"]);
    assert!(matches!(&warnings[..], [only] if only.contains("erf") && only.contains("8 bits")), "{warnings:?}");
    assert!(gaps(&run(&integers, &inputs())[0], &run(&pairs, &inputs())[0]).iter().all(|&gap| gap < 1e-4));
}

#[test]
fn a_value_that_is_quantised_in_two_ways_is_not_cut_to_either() {
    let ways = r#"(qnn.quantize(%0, 0.001f, 0, out_dtype="int8"), qnn.quantize(%0, 0.05f, 0, out_dtype="int8"))"#;
    let pairs = with_pairs(&format!("%0 = nn.relu(X + Z); {ways}"));
    let integers = transformed(&pairs, "FakeQuantizationToInteger").unwrap();
    assert!(run(&integers, &inputs()) == run(&pairs, &inputs()));
}

#[test]
fn softmax_is_approximated_only_on_request() {
    let pairs = with_pairs(r#"qnn.quantize(nn.softmax(X), 0.004f, -128, out_dtype="int8")"#);
    let error = transformed(&pairs, "FakeQuantizationToInteger(hard-fail=true)").unwrap_err();
    assert!(error.message().contains("softmax=true"), "{error}");
    let integers = transformed(&pairs, "FakeQuantizationToInteger(softmax=true)").unwrap();
    assert_eq!(operators(&integers), ["qnn.softmax"]);
    assert!(gaps(&run(&integers, &inputs())[0], &run(&pairs, &inputs())[0]).iter().all(|&gap| gap <= 12.0));
}
