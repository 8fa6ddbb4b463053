//! Writes one of ONNX Runtime's graphs as an ONNX model. The field numbers are those of `onnx.proto`.

use std::collections::HashSet;

use st_zrt_sys::{ElementType, OpAttrType};

use crate::irpass::{self, Tensor, TensorMap};
use crate::ort::{Attribute, Graph, Node, Type, Value, ValueInfo};
use crate::status::Result;
use crate::wire::Message;

/// From this one on, an initialiser need not be an input.
const IR_VERSION: i64 = 4;

const NODE: u64 = 1;
const INITIALISER: u64 = 5;
const INPUT: u64 = 11;
const OUTPUT: u64 = 12;
const VALUE_INFO: u64 = 13;

pub struct Model {
    pub bytes: Vec<u8>,
    /// The weights are inputs of the model, and these are views of their values.
    pub constants: TensorMap,
}

/// What a subgraph takes from around it becomes an input. In the body of a loop, sizes may change from what it declares.
pub fn write(graph: Graph, nodes: &[Node], is_loop_body: bool) -> Result<Model> {
    let (mut main, mut constants, mut known) = (Message::default(), TensorMap::new()?, HashSet::new());
    let declare = |value: ValueInfo| value_info(value, !is_loop_body || value.is_from_outside()?);
    for node in nodes {
        main.message(NODE, &write_node(*node)?);
        for output in node.outputs()?.into_iter().filter(|output| !output.is_left_out()) {
            known.insert(output.name()?);
            main.message(VALUE_INFO, &declare(output)?);
        }
    }
    for node in nodes {
        for input in [node.inputs()?, node.implicit_inputs()?].concat() {
            if input.is_left_out() || !known.insert(input.name()?) {
                continue;
            }
            match input.is_constant()?.then(|| input.initial_value()).transpose()? {
                None => main.message(INPUT, &declare(input)?),
                Some(value) if irpass::dtype(value.layout()?.0).is_some() => {
                    constants.set(input.name()?, Tensor::over(value)?)?;
                    main.message(INPUT, &declare(input)?)
                }
                Some(value) => main.message(INITIALISER, tensor(value)?.text(8, input.name()?)),
            };
        }
    }
    for output in graph.outputs()? {
        main.message(OUTPUT, &declare(output)?);
    }
    let mut model = Message::default();
    model.int(1, IR_VERSION).message(7, &main);
    for (domain, version) in graph.opsets()? {
        model.message(8, Message::default().text(1, domain).int(2, version));
    }
    Ok(Model { bytes: model.0, constants })
}

fn subgraph(graph: Graph) -> Result<Message> {
    let mut message = Message::default();
    for node in graph.nodes()? {
        message.message(NODE, &write_node(node)?);
    }
    for initialiser in graph.initialisers()? {
        message.message(INITIALISER, tensor(initialiser.initial_value()?)?.text(8, initialiser.name()?));
    }
    for (field, values) in [(INPUT, graph.inputs()?), (OUTPUT, graph.outputs()?)] {
        for value in values {
            message.message(field, &value_info(value, true)?);
        }
    }
    Ok(message)
}

fn write_node(node: Node) -> Result<Message> {
    let mut message = Message::default();
    for (field, values) in [(1, node.inputs()?), (2, node.outputs()?)] {
        for value in values {
            message.text(field, value.name()?);
        }
    }
    message.text(3, node.name()?);
    // No operator has the name that a node of another provider gets here.
    match node.provider()? {
        provider if provider.is_empty() => message.text(4, node.operator()?).text(7, node.domain()?),
        provider => message.bytes(4, &[node.operator()?.to_bytes(), b" of ", provider.to_bytes()].concat()),
    };
    for attribute in node.attributes()?.into_iter().filter(|attribute| attribute.kind() != OpAttrType::Graph) {
        message.message(5, write_attribute(attribute)?.text(1, attribute.name()?));
    }
    for (name, graph) in node.subgraphs()? {
        message.message(5, Message::default().text(1, name).int(20, 5).message(6, &subgraph(graph)?));
    }
    Ok(message)
}

/// Without its name.
fn write_attribute(attribute: Attribute) -> Result<Message> {
    let (mut message, kind) = (Message::default(), attribute.kind());
    // The number of its `AttributeType`, and the field of its value.
    let (number, field) = match kind {
        OpAttrType::Float => (1, 2),
        OpAttrType::Int => (2, 3),
        OpAttrType::String => (3, 4),
        OpAttrType::Tensor => (4, 5),
        OpAttrType::Floats => (6, 7),
        OpAttrType::Ints => (7, 8),
        OpAttrType::Strings => (8, 9),
        // As a list of graphs, which no operator of irpass takes.
        OpAttrType::Graph | OpAttrType::Undefined => (10, 0),
    };
    message.int(20, number);
    match kind {
        OpAttrType::Int | OpAttrType::Ints => {
            for &bytes in attribute.bytes()?.as_chunks().0 {
                message.int(field, i64::from_ne_bytes(bytes));
            }
        }
        OpAttrType::Float | OpAttrType::Floats => {
            for &bytes in attribute.bytes()?.as_chunks().0 {
                message.float(field, f32::from_ne_bytes(bytes));
            }
        }
        OpAttrType::Strings => {
            for string in attribute.bytes()?.split_inclusive(|&byte| byte == 0) {
                message.bytes(field, string.strip_suffix(&[0]).unwrap_or(string));
            }
        }
        OpAttrType::String => _ = message.bytes(field, &attribute.bytes()?),
        OpAttrType::Tensor => _ = message.message(field, &attribute.with_tensor(tensor)?),
        OpAttrType::Graph | OpAttrType::Undefined => {}
    }
    Ok(message)
}

/// Without its name. Strings are left out, since irpass takes none.
fn tensor(value: Value) -> Result<Message> {
    let (mut message, (element, shape)) = (Message::default(), value.layout()?);
    for &size in shape {
        message.int(1, size);
    }
    message.int(2, element.into());
    if element != ElementType::String as i32 {
        message.bytes(9, value.bytes()?);
    }
    Ok(message)
}

fn value_info(value: ValueInfo, with_sizes: bool) -> Result<Message> {
    let (mut message, mut ty) = (Message::default(), Message::default());
    message.text(1, value.name()?);
    match value.ty()? {
        Type::Unknown => return Ok(message),
        // As a map. irpass finds the types of sequences by itself, and needs to know only that this is no tensor.
        Type::Other => ty.bytes(5, &[]),
        Type::Tensor { element, dims } => {
            let (mut tensor, mut shape) = (Message::default(), Message::default());
            for &(size, name) in dims.iter().flatten() {
                let mut dim = Message::default();
                match size {
                    _ if !with_sizes => &mut dim,
                    0.. => dim.int(1, size),
                    _ => dim.text(2, name),
                };
                shape.message(1, &dim);
            }
            tensor.int(1, element.into());
            if dims.is_some() {
                tensor.message(2, &shape);
            }
            ty.message(1, &tensor)
        }
    };
    message.message(2, &ty);
    Ok(message)
}
