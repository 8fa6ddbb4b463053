//! What comes of a model that is read, perhaps changed, and written again.

use super::compare::{Tolerance, same_results};
use super::onnx_import::models::{graph, heads, model, nested_functions, powers};
use super::{for_each_seed, seeds};
use crate::exec::reference;
use crate::ir::{Attr, Kind, Metadata, Module, Mutator, NodeId, Rebuild};
use crate::onnx::proto::{Model, Node, ValueType};
use crate::onnx::{self, ImportOptions};
use crate::ops;
use crate::pipeline::{Pipeline, Settings};
use crate::support::{Cancel, Random, Result, ensure};
use crate::tensor::{DType, Tensor};
use crate::text;

fn noise(random: &mut Random, shape: &[usize]) -> Tensor {
    let values = Vec::from_iter((0..shape.iter().product()).map(|_| random.uniform(0.25, 1.0)));
    Tensor::from_f64(DType::F32, shape, &values).unwrap()
}

fn with_weights(model: Model<'static>, weights: &[(&str, &[usize])]) -> Model<'static> {
    let mut random = Random::new(1);
    weights.iter().fold(model, |model, (name, shape)| model.with_initialiser(name, &noise(&mut random, shape)))
}

fn read(file: &[u8]) -> Module {
    onnx::import(file, &ImportOptions::default()).unwrap().module
}

fn write(module: &Module) -> Result<Vec<u8>> {
    let mut file = Vec::new();
    onnx::write(module, onnx::MAX_FILE_SIZE, &mut file).map(|()| file)
}

fn transform(module: &Module, pipeline: &str) -> Module {
    Pipeline::parse(pipeline).unwrap().run(module, &Settings::default()).unwrap().0
}

fn in_opset(mut module: Module, opset: i64) -> Module {
    module.metadata = Metadata { opset, is_opset_chosen: true, ..Metadata::clone(&module.metadata) }.into();
    module
}

/// Dynamic dimensions are `size`, and so are integers.
fn run(module: &Module, size: usize) -> Result<Vec<Tensor>> {
    let mut random = Random::new(2);
    let input = |input: crate::ir::Input| {
        let shape = Vec::from_iter(input.ty.dims.iter().map(|dim| dim.fixed().unwrap_or(size)));
        let count = shape.iter().product();
        match input.ty.dtype {
            DType::F32 => Ok(noise(&mut random, &shape)),
            dtype => Tensor::from_i64(dtype, &shape, &vec![size as i64; count]),
        }
    };
    let inputs = module.function("main")?.flat_inputs()?.into_iter().map(input).collect::<Result<Vec<_>>>()?;
    reference::run(module, "main", &inputs, None, &Cancel::default())
}

fn operators(file: &[u8]) -> String {
    let model = Model::decode(file).unwrap();
    let written = model.graph.nodes.iter().map(|node| &*node.op_type).filter(|&operator| operator != "Constant");
    Vec::from_iter(written).join(" ")
}

/// Checks the operators that `default` leaves, and that the results stay.
#[track_caller]
fn assert_optimised(model: Model<'static>, expected: &str) -> Vec<u8> {
    let module = read(&model.file_content());
    let file = write(&transform(&module, "default")).unwrap();
    assert_eq!(operators(&file), expected);
    same_results(&run(&read(&file), 3).unwrap(), &run(&module, 3).unwrap(), Tolerance::Rounding).unwrap();
    file
}

/// Most of these nodes are read as several operators.
fn network() -> Model<'static> {
    let text = "x:float32:batch,2,4,4 -> y; a = Conv x k b pads=[1,1,1,1]; c = Elu a alpha=0.5; d = HardSigmoid c;
        e = MaxPool d kernel_shape=[2,2] strides=[2,2]; f = Flatten e; g = Gemm f w o transB=1 alpha=0.5 beta=2.0;
        h = LayerNormalization g o; i = Softplus h; j = ReduceL2 i axes=[1]; l = Round j; y = Mean i l h";
    with_weights(model(text), &[("k", &[3, 2, 3, 3]), ("b", &[3]), ("w", &[5, 12]), ("o", &[5])])
}

#[test]
fn a_model_comes_back_as_it_was() {
    let outline =
        |node: &Node| format!("{:?}", (&node.name, &node.op_type, &node.inputs, &node.outputs, &node.attributes));
    let outlines = |file: &[u8]| Vec::from_iter(Model::decode(file).unwrap().graph.nodes.iter().map(outline));
    for file in [network(), heads(), powers(), nested_functions()].map(|model| model.file_content()) {
        assert_eq!(outlines(&write(&read(&file)).unwrap()), outlines(&file));
    }
    let file = network().file_content();
    assert_eq!(outlines(&write(&transform(&read(&file), "dce")).unwrap()), outlines(&file));
    assert_optimised(network(), &operators(&file));
}

/// Changes one node, which keeps its origins as it would under a user's rule.
struct Tampering(NodeId, Random);

impl Mutator for Tampering {
    fn node(&mut self, cx: &mut Rebuild, id: NodeId) -> Result<NodeId> {
        let (old, mut args) = (cx.old, cx.operands(id));
        match old.kind(id) {
            _ if id != self.0 => cx.copy(self, id),
            Kind::Const(tensor) if tensor.dtype() == DType::F32 => {
                Ok(cx.builder.constant(noise(&mut self.1, tensor.shape())))
            }
            Kind::Op(operation) if operation.find("epsilon").is_some() => {
                cx.builder.apply(operation.with(&[("epsilon", Attr::from(0.5))])?, &args)
            }
            Kind::Op(_) if !args.is_empty() => {
                let operand = self.1.below(args.len());
                match self.1.below(3) {
                    0 => args.reverse(),
                    1 => args[operand] = cx.builder.op(&ops::TANH, &[args[operand]], ())?,
                    _ => return Ok(args[operand]),
                }
                cx.copy_with(self, id, &args)
            }
            _ => cx.copy(self, id),
        }
    }
}

#[test]
fn no_note_of_a_node_outlives_a_change_to_it() {
    let module = read(&network().file_content());
    let count = module.node_count() as u64;
    for_each_seed(seeds(0..2 * count), move |seed| {
        let mut tampering = Tampering(NodeId((seed % count) as u32), Random::new(seed));
        let changed =
            module.map_functions(|_, function| function.rebuild(&module.data_types, &mut tampering).map(Some));
        let Ok((expected, changed)) = changed.and_then(|changed| Ok((run(&changed, 2)?, changed))) else {
            return Ok(());
        };
        same_results(&run(&read(&write(&changed)?), 2)?, &expected, Tolerance::OfLargest(1e-4))
    });
}

#[test]
fn any_opset_gives_the_same_or_says_what_it_lacks() {
    let module = read(&network().file_content());
    for opset in [13, 16, 18, 23] {
        let file = write(&in_opset(module.clone(), opset)).unwrap();
        assert_eq!(Model::decode(&file).unwrap().opset(), Some(opset));
        assert_eq!(operators(&file).contains("LayerNormalization"), opset >= 17);
        same_results(&run(&read(&file), 2).unwrap(), &run(&module, 2).unwrap(), Tolerance::Rounding).unwrap();
    }
    let bits = text::parse("def @main(%x: int32) { bitwise_and(%x, 3) }", "bits.relay").unwrap();
    let error = write(&in_opset(bits, 13)).unwrap_err().to_string();
    assert!(error.contains("BitwiseAnd in opset 13") && error.contains("18"), "{error}");
}

#[test]
fn an_old_model_is_written_in_opset_13() {
    let mut old = model("x:float32:1,1,h,w -> y; a = Upsample x s; b = Unsqueeze a axes=[0]; y = Softmax b axis=4");
    old.opsets[0].version = 9;
    let old = old.with_initialiser("s", &Tensor::from_elements(&[4], &[1.0_f32, 1.0, 2.0, 3.0]).unwrap());
    let unchanged = write(&read(&old.file_content())).unwrap();
    for file in [unchanged, assert_optimised(old, "Resize Unsqueeze Softmax")] {
        assert_eq!((Model::decode(&file).unwrap().opset(), &*operators(&file)), (Some(13), "Resize Unsqueeze Softmax"));
    }
}

#[test]
fn norms_scales_and_biases_fold_wholly() {
    let vectors = ["b", "g", "o", "m", "v"].map(|name| (name, &[3][..]));
    let weights = [&vectors[..], &[("k", &[3, 2, 1, 1]), ("s", &[3, 1, 1]), ("w", &[2, 3])]].concat();
    let optimised = |text, expected| assert_optimised(with_weights(model(text), &weights), expected);
    let file = optimised(
        "x:float32:1,2,4,4 -> y; a = Conv x k b; c = BatchNormalization a g o m v; d = Div c s; e = Sub d s; y = Relu e",
        "Conv Relu",
    );
    let written = Model::decode(&file).unwrap();
    assert_eq!((&*written.graph.nodes[0].name, &*written.graph.nodes[0].inputs[1]), ("makes_a", "k"));
    optimised(
        "x:float32:1,3,4,4 -> y; a = Relu x; c = BatchNormalization a g o m v; d = Mul c s; y = Add d s",
        "Relu BatchNormalization",
    );
    optimised("x:float32:batch,2 -> y; a = MatMul x w; c = Add b a; y = Add c o", "Gemm");
    optimised("x:float32:1,2,4,4 -> y; a = Conv x k; c = Add s a; d = Celu c alpha=2.0; y = Elu d", "Conv Celu Elu");
    optimised("x:float32:batch,2 -> y; a = Selu x; c = MatMul a w; y = HardSigmoid c", "Selu MatMul HardSigmoid");
    optimised(
        "x:float32:batch,4,4,2 -> y; a = MatMul x w; c = Add a b; d = Transpose c perm=[0,3,1,2]; y = Mul d s",
        "MatMul Add Transpose",
    );
}

#[test]
fn activations_keep_their_pieces_where_the_opset_lacks_them() {
    let mut gelu = model(
        "x:float32:batch,2 -> y; r = Constant value_float=1.4142135; one = Constant value_float=1.0;
         half = Constant value_float=0.5; a = Div x r; b = Erf a; c = Add b one; d = Mul x c; e = Mul d half;
         y = MatMul e w",
    );
    gelu = with_weights(gelu, &[("w", &[2, 3])]);
    let file = assert_optimised(gelu.clone(), "Div Erf Add Mul Mul MatMul");
    assert_eq!(Model::decode(&file).unwrap().graph.nodes[1].name, "makes_b");
    gelu.opsets[0].version = 20;
    assert_optimised(gelu, "Gelu MatMul");
}

#[test]
fn tied_weights_stay_one() {
    let text = "i:int64:batch,length -> y; a = Gather t i; b = Mul a g; h = Transpose t perm=[1,0]; y = MatMul b h";
    let model = with_weights(model(text), &[("t", &[256, 8]), ("g", &[8])]);
    let size = model.file_content().len();
    assert!(assert_optimised(model, "Gather Mul Transpose MatMul").len() < size + 200);
}

#[test]
fn a_size_is_read_once() {
    let text = "x:float32:batch,length,4 -> y; s = Shape x; rows = Constant value_ints=[-1,4]; a = Reshape x rows;
        b = Softmax a; c = Reshape b s; d = Tanh c; e = Reshape d rows; f = Softmax e; t = Shape d; y = Reshape f t";
    assert_optimised(model(text), "Reshape Softmax Shape Reshape Tanh Reshape Softmax Reshape");
}

fn scan() -> Model<'static> {
    let body = graph("h e -> next out; p = MatMul h w; q = Add p e; next = Tanh q; out = Mul next h");
    let text =
        "xs:float32:time,3 start:float32:3 w:float32:3,3 -> last all; last all = Scan start xs num_scan_inputs=1";
    model(text).with_subgraph("body", body)
}

#[test]
fn loops_and_their_gradients_are_written() {
    let lstm = model("x:float32:time,1,2 w:float32:1,4,2 r:float32:1,4,1 -> y; y = LSTM x w r direction=reverse");
    for module in [scan(), powers(), lstm].map(|model| read(&model.file_content())) {
        let by_tape = transform(&module, "gradient(mode=higher-order)");
        let pairs =
            [(transform(&module, "lower, default"), &module), (transform(&module, "gradient, default"), &by_tape)];
        for (changed, like) in pairs {
            let file = write(&changed).unwrap();
            assert!(Model::decode(&file).unwrap().functions.is_empty());
            for size in [0, 1, 5] {
                let expected = run(like, size).unwrap();
                same_results(&run(&changed, size).unwrap(), &expected, Tolerance::Rounding).unwrap();
                same_results(&run(&read(&file), size).unwrap(), &expected, Tolerance::Rounding).unwrap();
            }
        }
    }
}

#[test]
fn a_loop_that_a_rule_has_changed_is_not_taken_for_a_counted_one() {
    let module = read(&powers().file_content());
    let mut printed = Vec::new();
    text::print(&module, text::Form::Graph, &mut printed).unwrap();
    let printed = String::from_utf8(printed).unwrap();
    assert!(write(&text::parse(&printed, "same.relay").unwrap()).is_ok());
    let other = text::parse(&printed.replace("divide(", "mod("), "other.relay").unwrap();
    assert!(write(&other).unwrap_err().to_string().contains("recursion"));
}

/// A random reshape, transpose or slice of `x`.
fn random_move(random: &mut Random, x: &str, shape: &mut Vec<usize>) -> String {
    let axis = random.below(shape.len());
    match random.below(6) {
        0 | 1 => {
            let mut order = Vec::from_iter(0..shape.len());
            (1..order.len()).for_each(|last| order.swap(last, random.below(last + 1)));
            *shape = order.iter().map(|&axis| shape[axis]).collect();
            return format!("transpose({x}, axes={order:?})");
        }
        2 if axis > 0 => shape[axis - 1] *= shape.remove(axis),
        2 | 3 => {
            let factor = Some(1 + random.below(3)).filter(|factor| shape[axis].is_multiple_of(*factor)).unwrap_or(1);
            shape[axis] /= factor;
            shape.insert(axis + random.below(2), factor);
        }
        4 => return format!("negative({x})"),
        _ => {
            let (begin, stride) = (random.below(shape[axis]), 1 + random.below(2));
            shape[axis] = (shape[axis] - begin).div_ceil(stride);
            return format!("strided_slice({x}, begin=[{begin}], end=[99], strides=[{stride}], axes=[{axis}])");
        }
    }
    format!("reshape({x}, newshape={shape:?})")
}

#[test]
fn merged_moves_give_the_same_bits_in_no_more_nodes() {
    for_each_seed(seeds(0..400), |seed| {
        let (mut random, mut shape) = (Random::new(seed), vec![2, 6, 1, 4]);
        let body = (0..2 + random.below(5)).fold("%x".to_owned(), |x, _| random_move(&mut random, &x, &mut shape));
        let module = text::parse(&format!("def @main(%x: Tensor[(2, 6, 1, 4), float32]) {{ {body} }}"), "moves.relay")?;
        let merged = transform(&module, "merge-moves");
        ensure!(merged.node_count() <= module.node_count() && run(&merged, 0)? == run(&module, 0)?, Run, "{body}");
        Ok(())
    });
}

#[test]
fn a_guessed_rank_is_checked_in_the_written_model() {
    let model = model("x:float32:n,3 -> y; s = Squeeze x; t = Identity s; y = Softmax t axis=0");
    assert_optimised(model, "Softmax Shape Equal Cast Squeeze Unsqueeze Gather");
}

fn input_names(file: &[u8]) -> String {
    Vec::from_iter(Model::decode(file).unwrap().graph.inputs.iter().map(|input| &*input.name)).join(" ")
}

#[test]
fn an_input_keeps_its_default_through_any_pass() {
    let ones = Tensor::from_f64(DType::F32, &[3], &[1.0; 3]).unwrap();
    let text = "w:float32:3 x:float32:3 unread:float32:3 own:float32:3 -> y;
        a = Mul x w; b = Mul x c; d = Add a b; e = Exp own; y = Div d e";
    let model = with_weights(model(text), &[("unread", &[3]), ("own", &[3])]);
    let file = model.with_initialiser("w", &ones).with_initialiser("c", &ones).file_content();
    let given = [("w".to_owned(), noise(&mut Random::new(3), &[3]))];
    let with_another = |file: &[u8]| {
        run(&onnx::import(file, &ImportOptions { params: &given, ..Default::default() }).unwrap().module, 0).unwrap()
    };
    for pipeline in ["cse", "lower, default", "partial-eval, fuse-ops, lambda-lift"] {
        let again = write(&transform(&read(&file), pipeline)).unwrap();
        assert_eq!(input_names(&again), "w x unread own");
        same_results(&run(&read(&again), 0).unwrap(), &run(&read(&file), 0).unwrap(), Tolerance::Rounding).unwrap();
        same_results(&with_another(&again), &with_another(&file), Tolerance::Rounding).unwrap();
    }
    let frozen = transform(&read(&file), "lower(ops=[onnx.default_input]), default");
    assert_eq!(input_names(&write(&frozen).unwrap()), "x unread");
}

#[test]
fn a_default_is_a_constant_where_it_must_be_known_or_is_one_of_all_weights() {
    let text = "x:float32:3 axes:int64:1 by:float32:3 -> y; a = Mul x by; y = Unsqueeze a axes";
    let axes = Tensor::from_elements(&[1], &[0_i64]).unwrap();
    let model_of_axes = with_weights(model(text), &[("by", &[3])]).with_initialiser("axes", &axes);
    assert_eq!(input_names(&assert_optimised(model_of_axes, "Mul Unsqueeze")), "x by");
    let text = "x:float32:1,40 w:float32:40,40 -> y; t = Transpose w; y = MatMul x t";
    let file = write(&transform(&read(&with_weights(model(text), &[("w", &[40, 40])]).file_content()), "default"));
    assert_eq!(input_names(&file.unwrap()), "x");
}

#[test]
fn a_changed_model_does_not_silently_need_an_optional_input() {
    let mut model = model("x:float32:3 -> y; y = OptionalHasElement x");
    model.graph.inputs[0].ty = ValueType::Optional(Box::new(model.graph.inputs[0].ty.clone()));
    let error = write(&transform(&read(&model.file_content()), "cse")).unwrap_err();
    assert!(error.to_string().contains("`x` is optional"), "{error}");
    let shapes = [("x".to_owned(), [crate::ir::Dim::Fixed(3)].into_iter().collect())];
    let settled = onnx::import(&model.file_content(), &ImportOptions { shapes: &shapes, ..Default::default() });
    write(&settled.unwrap().module).unwrap();
}

#[test]
fn a_sequence_stays_one_output() {
    let mut model = model("x:float32:3 -> y:float32:3; a = Neg x; b = Neg x; c = Exp b; y = SequenceConstruct a c");
    model.graph.outputs[0].ty = ValueType::Sequence(Box::new(model.graph.outputs[0].ty.clone()));
    let file = assert_optimised(model, "Neg Exp SequenceConstruct");
    assert_eq!(Vec::from_iter(Model::decode(&file).unwrap().graph.outputs.iter().map(|y| y.name.to_string())), ["y"]);
}
