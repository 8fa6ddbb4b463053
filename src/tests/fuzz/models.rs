//! ONNX files.

use super::{Format, fuzz, samples, survives, unless_refused};
use crate::ir::{self, Module};
use crate::onnx::proto::{Attribute, AttributeValue, Model};
use crate::onnx::{self, ImportOptions};
use crate::support::{ErrorCode, Random, Result, join};
use crate::tensor::{DType, Tensor};
use crate::tests::compare::reads_back;
use crate::tests::onnx_import::models::{heads, model, nested_functions, powers, value};
use crate::tests::operators::row_programs;
use crate::tests::random::Choices;

const TOKENS: &str = "Add If Loop Scan Reshape Split Tile Conv Constant local axis body value ? é";

/// Each node is in one part, or else it is left.
fn split(bytes: &[u8]) -> Result<()> {
    let Some(split) = unless_refused(onnx::split(bytes, &[]))? else { return Ok(()) };
    let claimed = split.parts.iter().flat_map(|part| part.nodes.clone());
    let mut nodes = Vec::from_iter(claimed.chain(split.left.iter().map(|left| left.node)));
    nodes.sort_unstable();
    assert!(nodes.into_iter().eq(0..Model::decode(bytes)?.graph.nodes.len()));
    split.parts.iter().try_for_each(|part| ir::verify(&part.module))
}

fn read(bytes: &[u8]) -> Result<bool> {
    // It takes several readings, so only a share of the files get it.
    if bytes.len().is_multiple_of(8) {
        split(bytes)?;
    }
    let Some(imported) = unless_refused(onnx::import(bytes, &ImportOptions::default()))? else { return Ok(false) };
    ir::verify(&imported.module)?;
    reads_back(&imported.module).map(|()| true)
}

fn written_by_hand() -> [Vec<u8>; 3] {
    [heads(), powers(), nested_functions()].map(|model| model.file_content())
}

#[test]
fn every_truncation_is_an_error() {
    for bytes in written_by_hand() {
        for len in 0..bytes.len() {
            let error = onnx::import(&bytes[..len], &ImportOptions::default()).err().expect("it is imported");
            // Where a function is cut off whole, its call is one of an unknown operator.
            assert!(error.code() == ErrorCode::Format || error.message().contains("local."), "{len} bytes: {error}");
        }
    }
}

#[test]
fn names_with_a_nul_read_back() {
    assert!(read(&model("x\0y:float32:n\0 -> z\0; z\0 = Neg x\0y").file_content()).unwrap());
}

#[test]
fn damaged_files() {
    let exported = |(_, module): (String, Module)| {
        let mut bytes = Vec::new();
        onnx::write(&module, onnx::MAX_FILE_SIZE, &mut bytes).ok()?;
        (bytes.len() < 2000 && onnx::import(&bytes, &ImportOptions::default()).is_ok()).then_some(bytes)
    };
    let mut samples = Vec::from_iter(samples::programs().into_iter().chain(row_programs()).filter_map(exported));
    // These alone hold local functions, and they are to be a good share.
    samples.extend(written_by_hand().into_iter().cycle().take(samples.len() / 3));
    fuzz(4000, Format { samples, tokens: TOKENS, is_text: false }, read);
}

fn integer(random: &mut Random) -> i64 {
    let extremes = [i64::MIN, i64::MAX, 1 << 31, 1 << 40, -7, 100];
    if random.one_in(10) { random.pick(&extremes) } else { random.pick(&[-2, -1, 0, 0, 1, 1, 1, 2, 2, 3]) }
}

fn attribute_value(name: &str, random: &mut Random) -> AttributeValue<'static> {
    let words = ["SAME_UPPER", "VALID", "reflect", "wrap", "linear", "cubic", "add", "LEFT", "bidirectional", "ij,jk"];
    let is_list = name.ends_with('s') || name.ends_with("shape") || random.one_in(10);
    match random.below(6) {
        _ if is_list => AttributeValue::Ints((0..random.pick(&[0, 1, 2, 2, 2, 4])).map(|_| integer(random)).collect()),
        0 => AttributeValue::Float(random.pick(&[0.0, 0.5, -1.0, f32::NAN])),
        _ if name.ends_with("mode") || name == "auto_pad" || random.one_in(8) => {
            AttributeValue::Str(random.pick(&words).as_bytes().into())
        }
        _ => AttributeValue::Int(integer(random)),
    }
}

/// One node of any operator, on inputs and attributes that may or may not suit it.
fn one_node(seed: u64) -> Model<'static> {
    let mut random = Random::new(seed);
    let row = random.pick(&Vec::from_iter(onnx::importable()));
    let inputs = Vec::from_iter((0..row.most_inputs.min(1 + random.below(9))).map(|number| format!("x{number}")));
    let outputs = random.pick(&["y", "y", "y", "y z"]);
    let mut model = model(&format!("-> y; {outputs} = {} {}", row.name, inputs.join(" ")));
    model.opsets[0].version = row.opsets.start() + random.below(row.opsets.clone().count()) as i64;
    let usual_rank = random.below(5);
    for (position, name) in inputs.iter().enumerate() {
        let is_list = position > 0 && random.one_in(2);
        let rank = if is_list {
            random.below(4).min(1)
        } else if random.one_in(4) {
            random.below(5)
        } else {
            usual_rank
        };
        let usual = if is_list && !random.one_in(4) { DType::I64 } else { DType::F32 };
        let dtype = if random.one_in(8) { random.pick(&DType::ALL) } else { usual };
        let shape = Vec::from_iter((0..rank).map(|_| random.pick(&[0, 1, 1, 2, 2, 2, 2, 3, 4, 4])));
        if random.one_in(2) {
            let values = Vec::from_iter((0..shape.iter().product()).map(|_| integer(&mut random)));
            model = model.with_initialiser(name, &Tensor::from_i64(dtype, &shape, &values).unwrap());
        } else {
            let dims = shape
                .iter()
                .map(|size| if random.one_in(4) { random.pick(&["n", "?"]).into() } else { size.to_string() });
            model.graph.inputs.push(value(&format!("{name}:{dtype}:{}", join(dims).replace(' ', ""))));
        }
    }
    for name in row.attributes.split_whitespace() {
        if random.one_in(if matches!(name, "kernel_shape" | "to") { 1 } else { 4 }) {
            let value = attribute_value(name, &mut random);
            model.graph.nodes[0].attributes.push(Attribute { name: name.into(), value });
        }
    }
    model
}

#[test]
fn unsuitable_inputs_and_attributes() {
    survives(10_000, |seed| one_node(seed).file_content(), read);
}
