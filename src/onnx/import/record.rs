//! Notes for the exporter what the model says beyond its meaning, and what each node was read as.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::ImportOptions;
use super::graph::{Attributes, Importer};
use super::order::sorted;
use crate::ir::{Function, NodeId};
use crate::onnx::proto::{Attribute, AttributeValue, ElementType, Graph, Model, Node, TensorProto, owned_notes};
use crate::onnx::source::{DefaultInput, Recipe, Source, Whole};
use crate::support::deep;
use crate::tensor::Tensor;

/// The field of a graph that holds its `metadata_props`.
const GRAPH_PROPERTIES: u64 = 16;

/// Whether the attributes bring in no value whose type in the module is another, as that of 4-bit numbers is.
fn keeps_types(attributes: &Attributes) -> bool {
    let is_foreign = |&(name, value): &(&str, &AttributeValue)| match value {
        AttributeValue::Int(number) => name == "to" && ElementType(*number).dtype().is_err(),
        other => matches!(other, AttributeValue::Graph(_)),
    };
    !attributes.iter().any(is_foreign)
}

impl Importer<'_> {
    fn elements(&self, holder: usize, proto: &TensorProto) -> Option<Tensor> {
        self.read_at(holder).or_else(|| proto.to_stored(self.file).ok())
    }

    /// Notes that `node` was read as the nodes from `first` on. `ends` are its inputs and its results.
    pub fn record(&self, node: &Node, opset: i64, attributes: &Attributes, first: usize, ends: [&[NodeId]; 2]) {
        if node.inputs.is_empty() || !keeps_types(attributes) {
            return;
        }
        let own = |&(name, value): &(&str, &AttributeValue)| {
            let value = value.owned(&|holder, proto| self.elements(holder, proto))?;
            Some(Attribute { name: name.to_owned().into(), value })
        };
        let Some(attributes) = attributes.iter().map(own).collect() else { return };
        self.emitter.inspect(|builder| {
            let mut follower = self.follower.borrow_mut();
            follower.catch_up(builder);
            // What was known of such an input is not in its type.
            let is_followed =
                |id| follower.is_symbolic(id) && Function::op(builder, id) != Some(&crate::ops::DIM_VALUE);
            if !ends[0].iter().filter_map(|id| id.some()).any(is_followed)
                && let Some(recipe) = Recipe::new(Node { attributes, ..node.outline() }, opset, builder, first, ends)
            {
                self.recipes.borrow_mut().add(recipe, builder, ends[1]);
            }
        });
    }

    /// All that can be noted before `@main` is finished, and the model itself where `@main` is to stand for just that.
    pub fn source(&self, model: &Model, options: &ImportOptions) -> (Source, Option<Model<'static>>) {
        let graph = &model.graph;
        let declared = graph.value_info.iter().chain(&graph.outputs).chain(&graph.inputs);
        let noted = graph.initializers.iter().filter(|tensor| !tensor.notes.is_empty());
        let mut source = Source {
            ir_version: model.ir_version,
            opset: model.opset().unwrap_or(0),
            declared: declared.filter_map(|info| Some((info.name.to_string(), info.owned()?))).collect(),
            weight_notes: noted.map(|tensor| (tensor.name.to_string(), owned_notes(&tensor.notes))).collect(),
            graph_notes: owned_notes(&graph.notes),
            recipes: self.recipes.take(),
            ..Source::default()
        };
        source.graph_notes.retain(|(number, _)| *number == GRAPH_PROPERTIES);
        let mut read = FxHashSet::from_iter(graph.outputs.iter().map(|output| &*output.name));
        note_nodes(&graph.nodes, &mut source, &mut read);
        model.functions.iter().for_each(|function| note_nodes(&function.nodes, &mut source, &mut Default::default()));

        // Before version 4, each initialiser had to be listed as an input.
        let initialisers: FxHashMap<_, _> = graph.initializers.iter().map(|tensor| (&tensor.name, tensor)).collect();
        for (position, input) in graph.inputs.iter().enumerate().filter(|_| model.ir_version >= 4) {
            let Some(&proto) = initialisers.get(&input.name) else { continue };
            let is_read = read.contains(&*input.name);
            let is_kept = !is_read || !options.inputs.is_empty() || !options.shapes.is_empty();
            let value = is_kept.then(|| self.shared(proto, || proto.to_tensor(self.file)).ok()).flatten();
            source.defaults.push(DefaultInput { name: input.name.to_string(), position, is_read, value });
        }

        let ImportOptions { params, shapes, inputs, weights_as_params, .. } = options;
        let is_as_it_is = params.is_empty() && shapes.is_empty() && inputs.is_empty() && !weights_as_params;
        let whole = || {
            let mut whole = model.owned(&|holder, proto| self.elements(holder, proto))?;
            sort(&mut whole.graph.nodes)?;
            whole.functions.iter_mut().try_for_each(|function| sort(&mut function.nodes))?;
            Some(whole)
        };
        (source, is_as_it_is.then(whole).flatten())
    }
}

/// Completes what [`Importer::source`] gave.
pub fn finish((mut source, whole): (Source, Option<Model<'static>>), graph: &Graph, main: &Arc<Function>) -> Source {
    let results = graph.outputs.iter().zip(main.func_type().result.tensors());
    source.types.extend(results.map(|(output, ty)| (output.name.to_string(), ty.clone().into())));
    source.types.extend(main.params().iter().map(|&param| (main.param_name(param).to_owned(), main.ty(param).clone())));
    for default in &mut source.defaults {
        default.value.take_if(|_| default.is_read && !source.types.contains_key(&default.name));
    }
    Source { whole: whole.map(|model| Whole::new(model, main)), ..source }
}

fn note_nodes<'m>(nodes: &'m [Node], source: &mut Source, read: &mut FxHashSet<&'m str>) {
    for node in nodes {
        source.nodes.insert(node.known_as().to_owned(), (node.op_type.to_string(), owned_notes(&node.notes)));
        read.extend(node.inputs.iter().map(|name| &**name));
        node.subgraphs().for_each(|graph| deep(|| note_nodes(&graph.nodes, source, read)));
    }
}

/// Other readers want each node after those whose results it uses.
fn sort(nodes: &mut Vec<Node<'static>>) -> Option<()> {
    let position = |node: &Node| (std::ptr::from_ref(node).addr() - nodes.as_ptr().addr()) / size_of::<Node>();
    let order = Vec::from_iter(sorted(nodes).ok()?.into_iter().map(position));
    *nodes = order.into_iter().map(|position| std::mem::take(&mut nodes[position])).collect();
    nodes.iter_mut().flat_map(Node::subgraphs_mut).try_for_each(|graph| deep(|| sort(&mut graph.nodes)))
}
