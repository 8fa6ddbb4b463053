//! Splits a model into the parts that irpass runs and the nodes that another runtime has to.
//!
//! `flow` says who makes and who uses each value, `trial` finds the nodes that cannot be read, and this file groups the rest.

mod flow;
mod trial;

use rustc_hash::{FxHashMap, FxHashSet};

use self::flow::Flow;
use super::survey::{Functions, place};
use super::{ImportOptions, read_model};
use crate::ir::Module;
use crate::onnx::proto::{Graph, Model, Node, TensorData, TensorProto, ValueInfo, ValueType};
use crate::support::{Error, ErrorCode, Result, deep, ensure, error};
use crate::tensor::Tensor;

/// After so many groupings, a part that cannot be read is left whole.
const MAX_ROUNDS: usize = 8;

const STRICT: ImportOptions =
    ImportOptions { params: &[], shapes: &[], inputs: &[], weights_as_params: false, is_strict: true };

/// Nodes are numbered as in the main graph.
pub struct Split {
    /// A part needs only earlier ones, also by way of nodes that are left.
    pub parts: Vec<Part>,
    pub left: Vec<Left>,
}

pub struct Part {
    pub nodes: Vec<usize>,
    pub module: Module,
}

pub struct Left {
    pub node: usize,
    pub reason: String,
    /// Whether the cause is an operator, and not the way in which it is used.
    pub lacks_operator: bool,
}

/// `params` are values for inputs, or in place of initialisers.
pub fn split(bytes: &[u8], params: &[(String, Tensor)]) -> Result<Split> {
    let mut model = Model::decode(bytes)?;
    ensure!(!model.opsets.is_empty(), Format, "truncated, or too old: the model names no opset");
    hold_constants(&mut model.graph, params)?;
    let mut splitter = Splitter::new(&model)?;
    let whole = splitter.left.iter().all(Option::is_none).then(|| splitter.read(&splitter.flow.order));
    let parts = match whole.map(refusal_apart).transpose()? {
        Some(Ok(part)) => vec![part],
        _ => splitter.parts()?,
    };
    Ok(Split { parts, left: splitter.left.into_iter().flatten().collect() })
}

/// Reads each initialiser once, for all parts and rounds. Those that cannot be read are refused where they are used.
fn hold_constants<'a>(graph: &mut Graph<'a>, params: &'a [(String, Tensor)]) -> Result<()> {
    let names = graph.inputs.iter().map(|input| &*input.name).chain(graph.initializers.iter().map(|own| &*own.name));
    let names = FxHashSet::from_iter(names);
    for (name, _) in params {
        ensure!(names.contains(&**name), Argument, "`{name}` is no input or initialiser of the model");
    }
    let given = FxHashSet::from_iter(params.iter().map(|(name, _)| &**name));
    graph.initializers.retain(|tensor| !given.contains(&*tensor.name));
    for tensor in graph.initializers.iter_mut().filter(|tensor| is_readable(tensor)) {
        let held = tensor.to_stored(None).map_err(|error| error.context(format_args!("initialiser `{}`", tensor.name)));
        tensor.data = TensorData::Held(held?);
    }
    graph.initializers.extend(params.iter().map(|(name, tensor)| TensorProto::new(&**name, tensor)));
    Ok(())
}

fn is_readable(tensor: &TensorProto) -> bool {
    tensor.element.dtype().is_ok() || tensor.element.packing().is_some()
}

/// The outer error ends the split, and the inner one is about the model.
fn refusal_apart<T>(outcome: Result<T>) -> Result<Result<T>> {
    match outcome {
        Err(error) if matches!(error.code(), ErrorCode::Cancelled | ErrorCode::Memory) => Err(error),
        outcome => Ok(outcome),
    }
}

struct Splitter<'a> {
    model: &'a Model<'a>,
    flow: Flow<'a>,
    /// What the model says of each value, and then what reading it has shown.
    types: FxHashMap<&'a str, ValueType<'a>>,
    left: Vec<Option<Left>>,
}

impl<'a> Splitter<'a> {
    fn new(model: &'a Model<'a>) -> Result<Self> {
        let graph = &model.graph;
        let declared = graph.value_info.iter().chain(&graph.outputs).chain(&graph.inputs);
        let types = declared.filter(|info| !matches!(info.ty, ValueType::Unstated));
        let mut splitter = Self {
            model,
            flow: Flow::of(graph)?,
            types: types.map(|info| (&*info.name, info.ty.clone())).collect(),
            left: graph.nodes.iter().map(|_| None).collect(),
        };
        let functions = Functions::of(model, true)?;
        for (index, node) in graph.nodes.iter().enumerate() {
            if let Some(operator) = lacking_operator(node, model, &functions) {
                let reason = format!("{}: irpass lacks {}", place(node), operator.message());
                splitter.left[index] = Some(Left { node: index, reason, lacks_operator: true });
            }
        }
        Ok(splitter)
    }

    fn parts(&mut self) -> Result<Vec<Part>> {
        let trial = trial::run(self, &self.flow.order)?;
        for (name, ty) in trial.types {
            // What has 4 bits in the model has a byte in the module.
            if self.can_cross(name) {
                self.types.insert(name, ty);
            }
        }
        let mut refused = trial.refused;
        for round in 0.. {
            refused.drain(..).for_each(|(node, reason)| self.leave(node, reason));
            let mut parts = Vec::new();
            for nodes in self.groups() {
                match refusal_apart(self.read(&nodes))? {
                    Ok(part) => parts.push(part),
                    Err(error) => refused.extend(self.blame(&nodes, &error, round < MAX_ROUNDS)?),
                }
            }
            if refused.is_empty() {
                return Ok(parts);
            }
        }
        unreachable!("each round leaves a node")
    }

    /// A node that the whole model could take may fail in a part, which gets as data what was known before.
    fn blame(&self, nodes: &[usize], error: &Error, may_try: bool) -> Result<Vec<(usize, String)>> {
        let refused = if may_try { trial::run(self, nodes)?.refused } else { Vec::new() };
        let whole = |&node: &usize| (node, self.because(node, format_args!("its part fails: {}", error.message())));
        Ok(if refused.is_empty() { nodes.iter().map(whole).collect() } else { refused })
    }

    fn because(&self, node: usize, cause: impl std::fmt::Display) -> String {
        format!("{}: {cause}", place(&self.model.graph.nodes[node]))
    }

    /// Whether a value may pass between runtimes, for all that is known of it.
    fn can_cross(&self, name: &str) -> bool {
        let is_plain = |ty: &ValueType| matches!(ty, ValueType::Tensor { element, .. } if element.dtype().is_ok());
        self.flow.is_constant(name) || self.types.get(name).is_none_or(is_plain)
    }

    /// Leaves a node, and all that values which cannot cross tie to it.
    fn leave(&mut self, node: usize, reason: String) {
        self.left[node].get_or_insert(Left { node, reason, lacks_operator: false });
        let (mut pending, mut seen) = (vec![node], FxHashSet::default());
        while let Some(node) = pending.pop() {
            let ties = Vec::from_iter(self.flow.values_of(node).filter(|name| !self.can_cross(name)));
            for name in ties.into_iter().filter(|&name| seen.insert(name)) {
                for &other in self.flow.maker(name).iter().chain(self.flow.users(name)) {
                    if self.left[other].is_none() {
                        let reason = self.because(other, cannot_cross(name));
                        self.left[other] = Some(Left { node: other, reason, lacks_operator: false });
                        pending.push(other);
                    }
                }
            }
        }
    }

    /// The nodes of each part, in order. It leaves those whose results could not get out, or that have none.
    fn groups(&mut self) -> Vec<Vec<usize>> {
        loop {
            let groups = self.flow.groups(|node| self.left[node].is_some());
            let mut stuck = Vec::new();
            for nodes in &groups {
                let outputs = self.flow.outputs_of(nodes);
                if outputs.is_empty() {
                    stuck.extend(nodes.iter().map(|&node| (node, self.because(node, "nothing uses it"))));
                }
                for name in outputs.into_iter().filter(|name| !self.can_cross(name)) {
                    stuck.extend(self.flow.maker(name).map(|node| (node, self.because(node, cannot_cross(name)))));
                }
            }
            if stuck.is_empty() {
                return groups;
            }
            stuck.into_iter().for_each(|(node, reason)| self.leave(node, reason));
        }
    }

    /// The input that a part has for a value from outside it.
    fn input(&self, name: &'a str) -> Result<ValueInfo<'a>> {
        ensure!(self.can_cross(name), Unsupported, "{}", cannot_cross(name));
        match self.types.get(name) {
            Some(ty @ ValueType::Tensor { dims: Some(_), .. }) => Ok(ValueInfo::new(name, ty.clone())),
            _ => Err(error!(Unsupported, "the rank of `{name}` is not known")),
        }
    }

    /// A model of these nodes, with those of their inputs and constants that irpass can take, and no outputs.
    fn extract(&self, nodes: &[usize]) -> Model<'a> {
        let mut graph = Graph::default();
        graph.nodes.extend(nodes.iter().map(|&node| self.model.graph.nodes[node].clone()));
        for name in self.flow.inputs_of(nodes) {
            match (self.flow.dense.get(name), self.flow.sparse.get(name)) {
                (Some(&dense), _) => graph.initializers.extend(is_readable(dense).then(|| dense.clone())),
                (_, Some(&sparse)) => graph.sparse_initializers.push(sparse.clone()),
                _ => graph.inputs.extend(self.input(name).ok()),
            }
        }
        let Model { ir_version, opsets, functions, .. } = self.model;
        Model {
            ir_version: *ir_version,
            opsets: opsets.clone(),
            functions: functions.clone(),
            graph,
            ..Model::default()
        }
    }

    fn read(&self, nodes: &[usize]) -> Result<Part> {
        let (mut model, outputs) = (self.extract(nodes), self.flow.outputs_of(nodes));
        for &name in &outputs {
            ensure!(self.can_cross(name), Unsupported, "{}", cannot_cross(name));
            model.graph.outputs.push(ValueInfo::new(name, self.types.get(name).cloned().unwrap_or_default()));
        }
        let module = read_model(model, None, &STRICT)?.module;
        ensure!(module.function("main")?.output_names() == outputs, Unsupported, "an output is no tensor");
        let mut nodes = nodes.to_vec();
        nodes.sort_unstable();
        Ok(Part { nodes, module })
    }
}

fn cannot_cross(name: &str) -> String {
    format!("`{name}` would pass between runtimes, and is no tensor of a data type that irpass has")
}

/// The error's message names the operator, of the node or in one of its subgraphs.
fn lacking_operator<'a>(node: &'a Node, model: &Model, functions: &'a Functions<'a>) -> Option<Error> {
    let mut inner = node.subgraphs().flat_map(|graph| &graph.nodes);
    let nested = || inner.find_map(|inner| deep(|| lacking_operator(inner, model, functions)));
    functions.resolve(node, &model.opsets).err().or_else(nested)
}
