//! The kernels of a backward pass, and steps that write over their inputs.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::{assert_agrees, compile, evaluate, floats, parse, run};
use crate::autodiff::gradient;
use crate::exec::{self, Executable, Options, RunOptions};
use crate::ir::Module;
use crate::ops;
use crate::support::{Cancel, ErrorCode, Result};
use crate::tensor::{DType, Destination, Tensor};
use crate::tests::compare::{Tolerance, same_results};
use crate::transform::{bind_params, take_early};

fn gradient_of(source: &str) -> Module {
    gradient(&parse(source), &Default::default(), None, &Default::default()).unwrap()
}

fn kernels(module: &Module) -> Vec<String> {
    exec::listing(module, &Options::default(), 64).unwrap().steps.into_iter().map(|step| step.kernel).collect()
}

fn ints(values: &[i64]) -> Tensor {
    Tensor::from_elements(&[values.len()], values).unwrap()
}

#[test]
fn the_gradient_of_attention_is_one_kernel_at_any_length() {
    let heads = |name: &str| format!("transpose({name}, axes=[0, 2, 1, 3])");
    let (q, k, v) = (heads("%q"), heads("%k"), heads("%v"));
    let first = |x: &str, axis: usize| format!("strided_slice({x}, begin=[0], end=[1], axes=[{axis}])");
    let packed = ["%q", "%k", "%v"].map(|name| format!("reshape({name}, newshape=[0, 0, -1])")).join(", ");
    let seen = "greater(stop_gradient(%m), -0.5f)";
    for attention in [
        format!("{q}, {k}, {v}, groups=2"),
        format!("{q}, {k}, {v}, groups=2, causal=True, scale=1.5"),
        format!("{q}, {k}, {v}, stop_gradient(%m), groups=2"),
        format!("{q}, {k}, {v}, {seen}, groups=2, causal=True"),
        format!("{q}, {k}, {v}, {}, groups=2, mask_value=-3.0, guard=\"none\"", first(seen, 2)),
        format!("{q}, {}, {}, transpose({}, axes=[1, 0, 2, 3])", first(&k, 1), first(&first(&v, 1), 0), first(seen, 0)),
        format!("{}, {k}, {v}, groups=2", first(&q, 0)),
        format!("{packed}, num_heads=4, groups=2, causal=True"),
    ] {
        let module = gradient_of(&format!(
            "def @main(%q: Tensor[(2, n, 4, 5), float32], %k: Tensor[(2, m, 2, 5), float32],
                       %v: Tensor[(2, m, 2, 3), float32], %m: Tensor[(2, 1, n, m), float32]) {{
               sum(sin(nn.attention({attention})))
             }}"
        ));
        let (kernels, executable) = (kernels(&module), compile(&module));
        assert!(kernels.contains(&"attention gradient".into()) && !kernels.contains(&"matmul".into()), "{attention}");
        for [n, m] in [[3, 7], [9, 9], [1, 4], [5, 1], [20, 110]] {
            let shapes = [[2, n, 4, 5], [2, m, 2, 5], [2, m, 2, 3], [2, 1, n, m]];
            assert_agrees(&module, &executable, &Vec::from_iter((0..).zip(&shapes).map(|(seed, x)| floats(seed, x))));
        }
    }
}

#[test]
fn the_loss_over_many_classes_is_one_kernel_each_way() {
    let module = gradient_of(
        "def @main(%x: Tensor[(n, 4), float32], %w: Tensor[(600, 4), float32], %y: Tensor[(n), int64]) {
           nn.softmax_cross_entropy(nn.gelu(nn.dense(%x, %w)), %y, ignore_index=-100)
         }",
    );
    let (kernels, executable) = (kernels(&module), compile(&module));
    assert!(["cross entropy", "cross entropy gradient"].iter().all(|&name| kernels.contains(&name.into())));
    let inputs = |targets: &[i64]| [floats(1, &[targets.len(), 4]), floats(2, &[600, 4]), ints(targets)];
    assert_agrees(&module, &executable, &inputs(&[599, -100, 0, -2]));
    assert_agrees(&module, &executable, &inputs(&[7]));
    let refusal = run(&executable, &inputs(&[1, 600])).unwrap_err();
    assert!(refusal.message().contains("index 600 is out of range"), "{refusal}");
}

#[test]
fn the_gradient_of_an_embedding_is_stored_only_for_the_rows_that_were_taken() {
    let table = "Tensor[(3000, 33), float32]";
    let module = parse(&format!(
        "def @main(%w: {table}, %rows: Tensor[(n, 33), float32], %ids: Tensor[(n), int64]) {{
           let %g = nn.embedding_grad(%rows, %ids, %w);
           (%w - %g / sqrt(sum(%g * %g)),)
         }}"
    ));
    let executable = Executable::new(&module, &Options { threads: 1, ..Options::default() }).unwrap();
    let inputs = |ids: &[i64]| [floats(1, &[3000, 33]), floats(2, &[ids.len(), 33]), ints(ids)];
    for ids in [&[5, 2999, 5, 0, -1, 31][..], &[62]] {
        let (inputs, expected) = (inputs(ids), evaluate(&module, &inputs(ids)).unwrap());
        assert!(update(&executable, &inputs, 1, &RunOptions::default()).unwrap() < 3000 * 33 * 4 / 8);
        same_results(&inputs[..1], &expected, Tolerance::OfLargest(1e-6)).unwrap();
    }
    assert!(run(&executable, &inputs(&[1, 3000])).unwrap_err().message().contains("index 3000 is out of range"));

    let tied = gradient_of(&format!(
        "def @main(%w: {table}, %ids: Tensor[(n), int64]) {{ sum(sin(nn.dense(take(%w, %ids, axis=0), %w))) }}"
    ));
    assert_agrees(&tied, &compile(&tied), &[floats(1, &[3000, 33]), ints(&[7, 7, 9000, 8])]);
}

#[test]
fn taking_a_position_early_changes_no_result() {
    let attention = "let %h = transpose(reshape(%x, newshape=[2, n, 2, 2]), axes=[0, 2, 1, 3]);
        reshape(transpose(nn.attention(%h, %h * 2f, tanh(%h), %m), axes=[0, 2, 1, 3]), newshape=[2, n, 4])";
    for (body, narrows) in [
        ("let %y = nn.dense(%x, %w) + %x; nn.layer_norm(%y * nn.gelu(%y), sum(%w, axis=[0]), sum(%w, axis=[1]))", true),
        (attention, true),
        ("let %y = sin(%x); %y + nn.matmul(%m, %y)", true),
        ("let %y = nn.matmul(%m, %m); nn.matmul(%y + transpose(%y), %x)", true),
        ("nn.attention(%x, %x, %x, causal=True)", false),
        ("cumsum(%x, axis=1)", false),
        ("reverse(%x, axis=1)", false),
        ("nn.softmax(%x, axis=1)", false),
        ("nn.avg_pool1d(%x, pool_size=[2], padding=[0, 1], layout=\"NWC\")", false),
        ("reshape(transpose(%x, axes=[0, 2, 1]), newshape=[2, n, 4])", false),
    ] {
        for (size, index) in [("n", 0), ("n", -1), ("5", 3)] {
            let module = parse(&format!(
                "def @main(%x: Tensor[(2, {size}, 4), float32], %m: Tensor[({size}, {size}), float32], %w: Tensor[(4, 4), float32]) {{
                   let %all = ({}); take(%all, {index}, axis=1, mode=\"wrap\")
                 }}",
                body.replace(" n,", &format!(" {size},"))
            ));
            let (early, inputs) =
                (take_early(&module).unwrap(), [floats(1, &[2, 5, 4]), floats(2, &[5, 5]), floats(3, &[4, 4])]);
            let main = early.function("main").unwrap();
            assert_eq!(main.op(main.result()) == Some(&ops::SQUEEZE), narrows, "{body} at {size}");
            let [found, expected] = [&early, &module].map(|module| evaluate(module, &inputs).unwrap());
            same_results(&found, &expected, Tolerance::OfLargest(1e-6))
                .unwrap_or_else(|error| panic!("{body}: {error}"));
        }
    }
}

#[test]
fn a_position_is_taken_before_a_dropout_only_if_nobody_chose_its_key() {
    for (key, narrows) in [("random.next_key()", true), ("random.fold_in(random.next_key(), 1)", false)] {
        let module = parse(&format!(
            "def @main(%x: Tensor[(n, 500), float32]) {{ take(random.dropout({key}, %x, 0.25f).0, 0, axis=0) }}"
        ));
        let early = take_early(&module).unwrap();
        let main = early.function("main").unwrap();
        assert_eq!(main.op(main.result()) == Some(&ops::SQUEEZE), narrows);
        let row = run(&compile(&early), &[floats(1, &[6, 500])]).unwrap()[0].view().to_f64().unwrap();
        assert!((90..160).contains(&row.iter().filter(|&&x| x == 0.0).count()));
    }
}

#[test]
fn a_tall_matmul_packs_its_weights_first() {
    let module =
        parse("def @main(%x: Tensor[(n, 9), float32], %w: Tensor[(20, 9), float32]) { nn.relu(nn.dense(%x, %w)) }");
    for rows in [500, 1200] {
        assert_agrees(&module, &compile(&module), &[floats(1, &[rows, 9]), floats(2, &[20, 9])]);
    }
}

#[test]
fn a_weight_that_both_passes_read_is_held_as_it_is() {
    let source =
        "def @main(%x: Tensor[(9, 300), float32], %w: Tensor[(257, 300), float32]) { sum(tanh(nn.dense(%x, %w))) }";
    let model = bind_params(&parse(source), "main", &[("w".into(), floats(1, &[257, 300]))]).unwrap();
    let module = gradient(&model, &Default::default(), None, &Default::default()).unwrap();
    assert_agrees(&module, &compile(&module), &[floats(2, &[9, 300])]);
    let constants = |module: &Module, module_stays: bool| {
        let listing = exec::listing(module, &Options { module_stays, ..Options::default() }, 64).unwrap();
        Vec::from_iter(listing.buffers.iter().map(|buffer| buffer.bytes).filter(|&bytes| bytes >= 257 * 300 * 4))
    };
    assert_eq!([constants(&module, false), constants(&model, true)], [[257 * 300 * 4]; 2]);
    assert!(constants(&model, false)[0] > 257 * 300 * 4, "one that is read one way is packed");
}

/// Runs into the first inputs, and gives the peak.
#[expect(unsafe_code, reason = "a destination is the host's promise")]
fn update(executable: &Executable, inputs: &[Tensor], count: usize, options: &RunOptions) -> Result<usize> {
    // SAFETY: the test owns the tensors, and reads none during the run.
    let outputs = Vec::from_iter(inputs[..count].iter().map(|input| unsafe { Destination::new(input.clone()) }));
    executable.run_into(inputs, &outputs, options).map(|report| report.peak_bytes)
}

fn of_squares(body: &str) -> Module {
    let square = "Tensor[(32, 32), float32]";
    parse(&format!("def @main(%a: {square}, %b: {square}, %c: {square}, %i: Tensor[(1), int64]) {{ {body} }}"))
}

fn squares(index: i64) -> Vec<Tensor> {
    (0..3).map(|seed| floats(seed, &[32, 32])).chain([ints(&[index])]).collect()
}

#[test]
fn outputs_that_are_inputs_get_what_a_plain_run_gives() {
    let copies = |tensors: &[Tensor]| Vec::from_iter(tensors.iter().map(|tensor| tensor.copy().unwrap()));
    for body in [
        "let %m = %b * 0.9f + %c; (%a - %m, %m)",
        "(%a + %c, %b * %c)",
        "(%c + 1f, tanh(%c))",
        "(%b + 1f, %a * 2f)",
        "(%b, %a)",
        "(%a + %b, %b * %a)",
        "(%a + transpose(%a), %b - mean(%b, axis=[0]))",
        "let %new = %a + %c; (%new, nn.dense(%new, %a) + %b)",
        "let %new = %a + %c; (%new, %new)",
        "let %new = %a + %c; (%new, %b + transpose(%new))",
        "(nn.softmax(%a), %b + nn.dense(%a, %b) * %c)",
        "(%a + %c, reshape(concatenate((take(%a, %i, axis=0), strided_slice(%b, begin=[1], end=[32]))), newshape=[32, 32]))",
    ] {
        let (module, inputs) = (of_squares(body), squares(3));
        let executable = compile(&module);
        for _ in 0..2 {
            let expected = evaluate(&module, &copies(&inputs)).unwrap();
            update(&executable, &inputs, 2, &RunOptions::default()).unwrap();
            same_results(&inputs[..2], &expected, Tolerance::OfLargest(1e-5))
                .unwrap_or_else(|error| panic!("{body}: {error}"));
        }
        // An input that is given twice cannot be written over.
        let twice = [inputs[0].clone(), inputs[1].clone(), inputs[0].clone(), inputs[3].clone()];
        let expected = evaluate(&module, &copies(&twice)).unwrap();
        update(&executable, &twice, 2, &RunOptions::default()).unwrap();
        same_results(&twice[..2], &expected, Tolerance::OfLargest(1e-5))
            .unwrap_or_else(|error| panic!("{body}: {error}"));
    }
}

#[test]
fn an_update_takes_no_memory_for_its_results() {
    let ty = "Tensor[(256, 256), float32]";
    let module =
        parse(&format!("def @main(%w: {ty}, %m: {ty}, %g: {ty}) {{ let %m = %m * 0.9f + %g; (%w - %m, %m) }}"));
    let executable = Executable::new(&module, &Options { threads: 1, ..Options::default() }).unwrap();
    let inputs = [0, 1, 2].map(|seed| floats(seed, &[256, 256]));
    assert!(update(&executable, &inputs, 2, &RunOptions::default()).unwrap() < 256 * 256 * DType::F32.size() / 8);
}

#[test]
fn an_update_that_fails_or_is_cancelled_changes_nothing() {
    let body = "let %new = %a + %c; (%new, %b + take(sort(%c), %i, axis=0, mode=\"fast\"))";
    let (module, inputs) = (of_squares(body), squares(32));
    let executable = compile(&module);
    assert_eq!(update(&executable, &inputs, 2, &RunOptions::default()).unwrap_err().code(), ErrorCode::Run);
    assert_eq!(inputs, squares(32));

    // Each look at the flag in turn finds it set, until a run gets through.
    let expected = run(&executable, &squares(0)).unwrap();
    let cancelled = (0..).take_while(|&allowed| {
        let (inputs, looks) = (squares(0), Arc::new(AtomicUsize::new(0)));
        let cancel = Some(Cancel::polling(move || looks.fetch_add(1, Relaxed) >= allowed));
        let failed = update(&executable, &inputs, 2, &RunOptions { cancel, ..RunOptions::default() }).is_err();
        assert_eq!(inputs[..2], if failed { squares(0) } else { expected.clone() }[..2]);
        failed
    });
    assert!(cancelled.count() > 2);
}
