//! Quantised models run as integers, and narrow weights stay narrow.
//!
//! Scales are powers of two, so that floats are exact and no rounding of a result can go either way.

use super::{assert_agrees, compile, evaluate, parse, random_tensor, run};
use crate::exec::{self, Options};
use crate::ir::Module;
use crate::support::Random;
use crate::tensor::DType::{F16, F32, I8, I32, U8};
use crate::tensor::{DType, Tensor};
use crate::transform::bind_params;

type Param<'a> = (&'a str, DType, &'a [usize]);

/// Any bytes, small `int32`s, powers of two for a name that ends in `scale`, and otherwise floats within 1.
fn tensor(random: &mut Random, (name, dtype, shape): Param) -> Tensor {
    let len = shape.iter().product();
    match dtype {
        I8 | U8 => Tensor::from_i64(dtype, shape, &Vec::from_iter((0..len).map(|_| random.below(256) as i64))).unwrap(),
        _ if name.ends_with("scale") => {
            Tensor::from_f64(dtype, shape, &Vec::from_iter((0..len).map(|_| 0.5f64.powi(5 + random.below(3) as i32))))
                .unwrap()
        }
        _ => random_tensor(random, dtype, shape, if dtype == I32 { 100.0 } else { 1.0 }),
    }
}

/// Parameters whose names begin with `c` are constants. A size of 0 is left open.
fn module(params: &[Param], body: &str) -> Module {
    let declared = |(name, dtype, shape): &Param| {
        let sizes = Vec::from_iter(shape.iter().map(|&size| if size == 0 { "n".into() } else { size.to_string() }));
        format!("%{name}: Tensor[({}), {dtype}]", sizes.join(", "))
    };
    let module = parse(&format!("def @main({}) {{ {body} }}", Vec::from_iter(params.iter().map(declared)).join(", ")));
    let (mut random, constants) = (Random::new(3), params.iter().filter(|param| param.0.starts_with('c')));
    let constants = Vec::from_iter(constants.map(|&param| (param.0.to_owned(), tensor(&mut random, param))));
    bind_params(&module, "main", &constants).unwrap()
}

/// The kernels that `body` runs, once it is known to be right with several values of an open size.
#[track_caller]
fn kernels(params: &[Param], body: &str) -> Vec<String> {
    let (module, mut random) = (module(params, body), Random::new(4));
    let executable = compile(&module);
    for open in if params.iter().any(|param| param.2.contains(&0)) { &[3, 1, 11][..] } else { &[1] } {
        let inputs = params.iter().filter(|param| !param.0.starts_with('c')).map(|&(name, dtype, shape)| {
            tensor(&mut random, (name, dtype, &Vec::from_iter(shape.iter().map(|&x| if x == 0 { *open } else { x }))))
        });
        assert_agrees(&module, &executable, &Vec::from_iter(inputs));
    }
    exec::listing(&module, &Options::default(), 64).unwrap().steps.into_iter().map(|step| step.kernel).collect()
}

/// `x` through a pair of quantise and dequantise.
fn pair(x: &str, scale: f32, zero_point: i32, dtype: DType) -> String {
    let parameters = format!("{scale}f, {zero_point}");
    format!(r#"qnn.dequantize(qnn.quantize({x}, {parameters}, out_dtype="{dtype}", rounding="TOEVEN"), {parameters})"#)
}

#[test]
fn a_residual_block_of_pairs_is_one_kernel_for_each_layer() {
    for (data, weights, channels, groups) in [(U8, I8, 24, 1), (I8, U8, 18, 2), (I8, I8, 19, 19)] {
        let shape = [channels, channels / groups, 3, 3];
        let params = [
            ("x", data, &[0, 14, 13, channels][..]),
            ("cw", weights, &shape),
            ("cscale", F32, &[channels]),
            ("cb", I32, &[channels]),
        ];
        let layer = |x: &str| {
            let (kernel, bias) = ("qnn.dequantize(%cw, %cscale, 5, axis=0)", "qnn.dequantize(%cb, %cscale, 0)");
            format!(r#"nn.conv2d({x}, {kernel}, groups={groups}, padding=[1, 1], data_layout="NHWC") + {bias}"#)
        };
        let pool = r#"nn.max_pool2d(qnn.dequantize(%x, 0.03125f, 7), pool_size=[3, 3], strides=[2, 2], padding=[1, 1], layout="NHWC")"#;
        let (first, second) =
            (pair(&format!("nn.relu({})", layer("%in")), 0.25, 0, data), pair(&layer("%a"), 2.0, 90, data));
        let body = format!(
            r#"let %in = {}; let %a = {first}; qnn.quantize(minimum({second} + %in, 99.5f), 1f, 3, out_dtype="{data}", rounding="TOEVEN")"#,
            pair(pool, 0.03125, 7, data)
        );
        let (sums, bias) = ("integer convolution + dequantize", "add");
        let expected = [
            "pool".to_owned(),
            format!("{sums} + {bias} + maximum + quantize"),
            format!("{sums} + {bias} + quantize + dequantize + residual + minimum + quantize"),
        ];
        assert_eq!(kernels(&params, &body), expected);
    }
}

#[test]
fn integer_operators_take_their_epilogues() {
    let params = [
        ("x", I8, &[0, 40][..]),
        ("r", F32, &[0, 21]),
        ("cw", U8, &[21, 40]),
        ("cpoints", I32, &[21]),
        ("cscale", F32, &[21]),
        ("point", I32, &[]),
    ];
    let sums = "qnn.dense(%x, %cw, %point, %cpoints, 1f, 1f) + %cpoints";
    let requantize = |how: &str| format!("qnn.requantize({sums}, %cscale * 0.3f, 9, 7f, -2, {how})");
    let floats = format!(r#"cast({sums}, dtype="float32") * %cscale / 512f"#);
    for body in [
        format!(r#"clip({}, a_min=-2, a_max=99)"#, requantize(r#"out_dtype="int8""#)),
        format!("nn.relu({})", requantize(r#"out_dtype="int8", rounding="TONEAREST""#)),
        requantize(r#"out_dtype="uint8", rounding="TOEVEN""#),
        format!(r#"cast(cast({sums}, dtype="int8"), dtype="float32")"#),
        format!("nn.gelu({floats}) + %r"),
        format!("sigmoid(tanh(nn.silu(minimum({floats} - 1f, %cscale))))"),
    ] {
        let kernels = kernels(&params, &body);
        assert!(kernels.len() == 1 && kernels[0].starts_with("integer matmul"), "{body}: {kernels:?}");
    }
    for body in [format!("2f / ({floats} + 1e6f)"), format!("{floats} * %r"), format!("let %y = {sums}; (%y, %y + 1)")]
    {
        assert_eq!(kernels(&params, &body).len(), 2, "{body}");
    }
}

#[test]
fn zero_points_that_no_byte_has_and_weights_of_a_run_are_right() {
    let params =
        [("x", U8, &[1, 4, 6, 5][..]), ("w", I8, &[4, 4, 3, 3]), ("d", I8, &[4, 1, 3, 3]), ("point", I32, &[])];
    for points in ["-3, 0", "300, 200", "%point, %point", r#"cast(cast(%point, dtype="uint8"), dtype="int32"), 1"#] {
        for window in ["%w, POINTS", "%w, POINTS, padding=[1, 2]", "%d, POINTS, groups=4"] {
            kernels(&params, &format!("qnn.conv2d(%x, {})", window.replace("POINTS", &format!("{points}, 1f, 1f"))));
        }
    }
    let params = [("x", U8, &[1, 4, 6, 5][..]), ("cw", I8, &[4, 4, 3, 3])];
    kernels(&params, "nn.conv2d(qnn.dequantize(%x, 0.5f, -9), qnn.dequantize(%cw, 0.5f, 0), padding=[1, 1])");
}

#[test]
fn quantising_rounds_and_saturates_as_the_evaluator_does() {
    let edges = [0.25, 0.75, -0.25, -0.75, 1.25, 63.75, -64.25, 1e30, f32::NAN, f32::INFINITY, f32::NEG_INFINITY, -0.0];
    let inputs = [Tensor::from_elements(&[edges.len()], &edges).unwrap()];
    for rounding in ["", r#", rounding="TOEVEN""#] {
        for dtype in [r#""int8""#, r#""uint8", bits=4"#, r#""uint16""#] {
            let once = format!("qnn.quantize(%x, 0.5f, 3, out_dtype={dtype}{rounding})");
            let twice = format!(r#"qnn.quantize(qnn.dequantize({once}, 0.1f, 2), 0.1f, 2, out_dtype="int8", bits=5)"#);
            let module = module(&[("x", F32, &[edges.len()])], &format!("({once}, {twice})"));
            assert!(run(&compile(&module), &inputs).unwrap() == evaluate(&module, &inputs).unwrap(), "{once}");
        }
    }
}

#[test]
fn quantised_weights_are_multiplied_as_they_are() {
    let params = [
        ("x", F32, &[0, 48][..]),
        ("cw", I8, &[48, 20]),
        ("cnibbles", U8, &[480]),
        ("cscale", F32, &[20]),
        ("cblock_scale", F32, &[3, 20]),
        ("cpoints", I32, &[3, 20]),
        ("cb", F32, &[20]),
    ];
    let nibbles = |dtype: &str| format!(r#"qnn.unpack(%cnibbles, shape=[48, 20], out_dtype="{dtype}")"#);
    for (weights, bits) in [
        ("qnn.dequantize(%cw, 0.5f, -7)".to_owned(), 8),
        ("qnn.dequantize(%cw, %cscale, 0, axis=1)".to_owned(), 8),
        ("transpose(qnn.dequantize(reshape(%cw, newshape=[20, 48]), %cscale, 1, axis=0))".to_owned(), 8),
        (format!("qnn.dequantize({}, %cblock_scale, 0, axis=0, block_size=16)", nibbles("int8")), 4),
        (format!("qnn.dequantize({}, %cblock_scale, %cpoints, axis=0, block_size=16)", nibbles("uint8")), 4),
    ] {
        let body = format!("nn.relu(nn.matmul(%x, {weights}) + %cb)");
        assert_eq!(kernels(&params, &body), [format!("matmul by {bits}-bit weights + bias + relu")], "{weights}");
    }
    // Scales along the sum, and a part of the weights.
    kernels(&params, "nn.dense(nn.matmul(%x, qnn.dequantize(%cw, 0.5f, 0)), qnn.dequantize(%cw, %cscale, 0, axis=1))");
    kernels(&params, "nn.matmul(%x, strided_slice(qnn.dequantize(%cw, %cscale, 0), begin=[0, 3], end=[48, 9]))");

    let params = [("x", F32, &[0, 4, 5, 12][..]), ("cw", U8, &[7, 12, 1, 1]), ("cscale", F32, &[7])];
    let body = r#"nn.conv2d(%x, qnn.dequantize(%cw, %cscale, 128, axis=0), data_layout="NHWC")"#;
    assert_eq!(kernels(&params, body), ["matmul by 8-bit weights"]);
}

#[test]
fn matmul_nbits_has_a_kernel_at_each_accuracy() {
    for (bits, depth, level) in [(4usize, 96, 0), (4, 96, 4), (4, 70, 4), (8, 70, 4), (8, 96, 1), (2, 96, 4)] {
        let (weights, points) = ([18, 3, 4 * bits], [18, (3 * bits).div_ceil(8)]);
        let params = [
            ("x", F32, &[0, 2, depth][..]),
            ("cw", U8, &weights),
            ("cscale", F32, &[18, 3]),
            ("cpoints", U8, &points),
            ("cfloats", F32, &[18, 3]),
            ("cb", F32, &[18]),
            ("w", U8, &weights),
        ];
        let none = r#"zeros(shape=[0], dtype="bool")"#;
        let biased = format!("%cw, %cscale, %cpoints, {none}, %cb");
        for operands in ["%cw, %cscale", "%cw, %cscale, %cfloats", &biased, "%w, %cscale, %cpoints"] {
            let attrs = format!("depth={depth}, block_size=32, bits={bits}, accuracy_level={level}");
            let kernels = kernels(&params, &format!("qnn.matmul_nbits(%x, {operands}, {attrs})"));
            assert!(kernels.last().unwrap().starts_with("matmul by"), "{operands}, {attrs}: {kernels:?}");
        }
    }
}

#[test]
fn narrow_weights_that_are_held_only_packed_serve_every_use() {
    let params = [
        ("x", U8, &[2, 64][..]),
        ("cbytes", I8, &[64, 64]),
        ("cnibbles", U8, &[80, 2, 16]),
        ("cscale", F32, &[80, 2]),
        ("chalves", F16, &[8, 64]),
    ];
    let floats = "qnn.dequantize(%x, 0.0078125f, 1)";
    let products = format!(
        r#"(qnn.dense(%x, %cbytes, 1, 2, 1f, 1f), qnn.matmul_nbits({floats}, %cnibbles, %cscale, depth=64, block_size=32),
            nn.dense(cast({floats}, dtype="float16"), %chalves, out_dtype="float32"))"#
    );
    // The branch is planned once the weights have been packed.
    let body = format!(
        "let %y = {products}; let %all = (%cbytes, %cnibbles, %cscale, %chalves);
         (%y, if (less(sum(%y.0), 2000000000)) {{ (-%all.0, %all.1 + %all.1, -%all.2, -%all.3) }} else {{ %all }})"
    );
    let module = module(&params, &body);
    assert_agrees(&module, &compile(&module), &[tensor(&mut Random::new(4), params[0])]);
}

#[test]
fn only_the_rows_that_are_taken_from_a_narrow_table_are_widened() {
    let params = [("at", I32, &[5][..]), ("cw", U8, &[30, 16]), ("chalves", F16, &[30, 16])];
    for (table, widening) in
        [("qnn.dequantize(%cw, 0.25f, 9)", "dequantize"), (r#"cast(%chalves, dtype="float32")"#, "cast")]
    {
        let kernels = kernels(&params, &format!("take({table}, %at, axis=0)"));
        assert_eq!(kernels[kernels.len() - 2..], ["gather".to_owned(), format!("fused({widening})")]);
    }
}

#[test]
fn a_function_from_bytes_to_bytes_is_looked_up() {
    for dtype in [U8, I8] {
        let params = [("x", dtype, &[2, 700][..]), ("y", dtype, &[2, 700])];
        let real = "qnn.dequantize(transpose(%x), 0.03f, 100)";
        let gate = pair(&format!("clip({real} + 3f, a_min=0, a_max=6)"), 0.03125, 0, U8);
        for body in [
            format!(r#"transpose(qnn.quantize({real} * {gate}, 0.125f, -3, out_dtype="int8"))"#),
            r#"qnn.sigmoid(%x, 0.05f, 100, 0.0078125f, 0)"#.into(),
            r#"qnn.requantize(%x, 0.05f, 100, 0.07f, -9, out_dtype="int8")"#.into(),
        ] {
            assert_eq!(kernels(&params, &body), ["look up"], "{body}");
        }
        // No divisor is zero, though the table would have one.
        kernels(&params, r#"cast(1000 / (cast(maximum(%x, cast(1, dtype="DTYPE")), dtype="int32") * 3), dtype="int8")"#.replace("DTYPE", dtype.name()).as_str());
        let sum = kernels(&params, r#"qnn.add(%x, %y, 0.031f, 7, 0.047f, 101, 0.062f, 30, rounding="TOEVEN")"#);
        assert_eq!(sum, ["fused(cast, muladd, cast, muladd, quantize)"]);
    }
}

#[test]
fn a_lookup_of_a_constant_is_no_function_of_other_bytes() {
    // Widened, the constant is too large to fold.
    let params = [("x", U8, &[530_000][..]), ("c", U8, &[530_000])];
    let byte = |x: &str| format!(r#"cast({x}, dtype="uint8")"#);
    let constant = byte(r#"cast(%c, dtype="int64") * 3i64 + 1i64"#);
    kernels(&params, &byte(&format!(r#"cast({constant}, dtype="int32") + cast(%x, dtype="int32")"#)));
}

#[test]
fn extreme_parameters_stay_in_floats() {
    let params = [("x", U8, &[2, 16][..]), ("cw", I8, &[3, 16])];
    for [data, weights] in [["%x - %x, 1e20f, 0", "1e20f, 0"], ["%x, 1f, 0", "1e-9f, -2147483600"]] {
        let kernels = kernels(&params, &format!("nn.dense(qnn.dequantize({data}), qnn.dequantize(%cw, {weights}))"));
        assert!(kernels.iter().all(|kernel| !kernel.starts_with("integer")), "{kernels:?}");
    }
}
