//! Fuzzes the reader. Whatever it is given, it fails with an error of the user's, or makes a module that prints and
//! reads back.

use std::panic::catch_unwind;

use super::models::{heads, model, nested_functions, powers, value};
use crate::onnx::proto::{Attribute, AttributeValue, Model};
use crate::onnx::{self, ImportOptions};
use crate::support::{ErrorCode, Random, join};
use crate::tensor::{DType, Tensor};
use crate::tests::random::Choices;
use crate::tests::seeds;
use crate::text::{self, Form};

/// Whether it was imported.
fn survives(bytes: &[u8], subject: &dyn std::fmt::Debug) -> bool {
    let outcome = catch_unwind(|| match onnx::import(bytes, &ImportOptions::default()) {
        Ok(imported) => {
            let mut printed = Vec::new();
            text::print(&imported.module, Form::Graph, &mut printed).unwrap();
            text::parse(str::from_utf8(&printed).unwrap(), "imported").unwrap_or_else(|error| panic!("{error}"));
            true
        }
        Err(error) => {
            assert_ne!(error.code(), ErrorCode::Internal, "{error}");
            false
        }
    });
    outcome.unwrap_or_else(|_| panic!("on {subject:?}"))
}

#[test]
fn every_truncation_is_an_error() {
    for bytes in [heads(), powers(), nested_functions()].map(|model| model.file_content()) {
        assert!(survives(&bytes, &"the whole file"));
        assert!((0..bytes.len()).all(|len| !survives(&bytes[..len], &len)));
    }
}

#[test]
fn damaged_bytes() {
    let sound = [heads(), powers(), nested_functions()].map(|model| model.file_content());
    for seed in seeds(0..3000) {
        let mut random = Random::new(seed);
        let mut bytes = random.pick(&sound);
        for _ in 0..1 + random.below(3) {
            let (at, other) = (random.below(bytes.len()), random.below(bytes.len()));
            match random.below(4) {
                0 => bytes[at] ^= 1 << random.below(8),
                1 => bytes[at] = random.below(256) as u8,
                2 => bytes[at] = bytes[other],
                _ => drop(bytes.remove(at)),
            }
        }
        survives(&bytes, &seed);
    }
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
            AttributeValue::Str(random.pick(&words).into())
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
    let (seeds, mut imported) = (seeds(0..10_000), 0);
    for seed in seeds.clone() {
        let model = one_node(seed);
        imported += usize::from(survives(&model.file_content(), &(seed, &model.graph)));
    }
    assert!(imported >= seeds.count() / 10, "only {imported} models were sound, which tests too little");
}
