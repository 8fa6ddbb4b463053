//! Gives a model that has been written anew what its source said of its parts: doc strings and properties, the names of
//! dimensions, and which outputs are sequences.

use rustc_hash::FxHashSet;

use super::names::visit;
use crate::ir::{Function, Ty};
use crate::onnx::import::operators;
use crate::onnx::proto::{Dimension, Graph, Model, Node, ValueInfo, ValueType};
use crate::onnx::source::Source;

pub fn restore(model: &mut Model<'static>, source: &Source, main: &Function) {
    model.ir_version = model.ir_version.max(source.ir_version);
    visit(model, &mut |_| {}, &mut |node| {
        if let Some((_, notes)) = source.nodes.get(node.known_as()) {
            node.notes = notes.clone();
        }
    });

    let graph = &mut model.graph;
    graph.notes = source.graph_notes.clone();
    for tensor in &mut graph.initializers {
        tensor.notes = source.weight_notes.get(&*tensor.name).cloned().unwrap_or_default();
    }
    let types =
        main.params().iter().flat_map(|&param| main.ty(param).tensors()).chain(main.func_type().result.tensors());
    for (info, ty) in graph.inputs.iter_mut().chain(&mut graph.outputs).zip(types) {
        let Some(declared) = source.declared.get(&*info.name) else { continue };
        info.notes = declared.notes.clone();
        if source.types.get(&*info.name) == Some(&Ty::from(ty.clone())) {
            take_dimension_names(info, declared);
        }
    }
    keep_value_info(graph, Some(source));
    join_sequences(graph, source);
}

/// Makes the outputs `y.0`, `y.1` and so on the sequence `y` again.
fn join_sequences(graph: &mut Graph<'static>, source: &Source) {
    let mut rest = std::mem::take(&mut graph.outputs).into_iter().peekable();
    while let Some(first) = rest.next() {
        let is_free = |whole: &&ValueInfo| !graph.nodes.iter().any(|node| node.outputs.contains(&whole.name));
        let whole = first.name.strip_suffix(".0").filter(|_| !source.declared.contains_key(&*first.name));
        let whole = whole.and_then(|name| source.declared.get(name));
        let Some(whole) = whole.filter(|whole| matches!(whole.ty, ValueType::Sequence(_))).filter(is_free) else {
            graph.outputs.push(first);
            continue;
        };
        let others = (1..).map_while(|at| rest.next_if(|part| part.name == format!("{}.{at}", whole.name)));
        let (inputs, outputs) =
            ([first].into_iter().chain(others).map(|part| part.name).collect(), vec![whole.name.clone()]);
        graph.nodes.push(Node { op_type: "SequenceConstruct".into(), inputs, outputs, ..Node::default() });
        graph.outputs.push(whole.clone());
    }
}

/// Leaves the types of the values that the source declared, and of those that come from nodes which we lack.
pub fn keep_value_info(graph: &mut Graph<'static>, source: Option<&Source>) {
    let is_lacking = |node: &&Node| !node.domain.is_empty() || operators::find(&node.op_type).is_none();
    let needed: FxHashSet<_> = graph.nodes.iter().filter(is_lacking).flat_map(|node| &node.outputs).collect();
    let mut stated: FxHashSet<_> = graph.outputs.iter().map(|output| output.name.clone()).collect();
    graph.value_info.retain_mut(|info| {
        let declared = source.and_then(|source| source.declared.get(&*info.name));
        declared.into_iter().for_each(|declared| info.notes = declared.notes.clone());
        (declared.is_some() || needed.contains(&info.name)) && stated.insert(info.name.clone())
    });
}

fn take_dimension_names(info: &mut ValueInfo<'static>, declared: &ValueInfo<'static>) {
    if let ValueType::Tensor { dims: Some(own), .. } = &mut info.ty
        && let ValueType::Tensor { dims: Some(stated), .. } = &declared.ty
        && own.len() == stated.len()
    {
        let is_dynamic = |dimension: &Dimension| !matches!(dimension, Dimension::Value(0..));
        let pairs = own.iter_mut().zip(stated).filter(|(own, stated)| is_dynamic(own) && is_dynamic(stated));
        pairs.for_each(|(own, stated)| *own = stated.clone());
    }
}
