//! Collects the nodes, constants, local functions and errors of a model. Each value has a number that is its own in the
//! whole model, so a local function can take a value from around it under the same name.

mod constants;
mod nested;

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use self::constants::Content;
pub use self::nested::{Callee, subgraph};
use super::names::{self, Claims, NodeNames};
use super::prune::prune;
use super::value::Value;
use crate::ir::{self, Origin, TensorType};
use crate::onnx::opset::{self, Operand, WRITTEN_OPSETS};
use crate::onnx::proto::{
    Attribute, AttributeValue, Graph, LocalFunction, Model, Name, Node, Opset, TensorProto, ValueInfo,
};
use crate::onnx::source::{MADE_UP, Source, is_made_up};
use crate::ops::UnpackAttrs;
use crate::support::{Error, Result, error};
use crate::tensor::{DType, Shape, Tensor};

const MAX_ERRORS: usize = 100;

/// The operators that compute sizes, which are written once for the same inputs.
const ON_SIZES: &[&str] = &["Shape", "Slice", "Gather", "Concat", "Reshape", "Add", "Sub", "Mul", "Div", "Mod", "Min"];

/// How many of a value's names are considered.
const MAX_NAMES: usize = 8;

pub type Setting = (&'static str, AttributeValue<'static>);

pub struct Writer {
    /// Of the names that we make up. No input or output begins with it.
    prefix: String,
    opset: i64,
    /// The latest opset that a node has been refused for the lack of.
    needed_opset: Cell<i64>,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    /// Of each value.
    dtypes: Vec<DType>,
    input_names: FxHashMap<u32, String>,
    constants: FxHashMap<u32, Tensor>,
    constant_ids: FxHashMap<(DType, Shape, Content), u32>,
    /// Of the innermost graph or function that is being written.
    nodes: Vec<Node<'static>>,
    scope: Scope,
    initializers: Vec<TensorProto<'static>>,
    functions: Vec<LocalFunction<'static>>,
    /// For each name of a function, the last number that was put after it.
    function_names: FxHashMap<String, usize>,
    domains: Vec<Opset<'static>>,
    errors: Vec<Error>,
    claims: Claims,
    value_info: Vec<ValueInfo<'static>>,
    /// The types that no reader could infer, in the graphs and functions that are open.
    declared: Vec<ValueInfo<'static>>,
    node_names: NodeNames,
    /// The nodes of ONNX's own domain that have one result, by that.
    makers: FxHashMap<u32, Rc<Maker>>,
    /// What one row has left for another to know of a value.
    notes: FxHashMap<u32, Rc<dyn Any>>,
    /// The constants that were made of another, by that and how.
    derived: FxHashMap<(u32, String), u32>,
    /// How to read the constants that hold several integers in a byte.
    packings: FxHashMap<u32, UnpackAttrs>,
}

/// The node that gives a value.
pub struct Maker {
    /// Without inputs and outputs.
    pub node: Node<'static>,
    pub inputs: Vec<Option<u32>>,
}

/// A node's operator and attributes, and its inputs.
type NodeKey = (String, Vec<Option<u32>>);

/// The main graph or a local function, with the graphs inside it.
#[derive(Default)]
struct Scope {
    /// The number of a local function's first value.
    first: Option<u32>,
    /// The constants and outer values that it has been given.
    provided: FxHashSet<u32>,
    captured: Vec<u32>,
    constant_nodes: Vec<Node<'static>>,
    graph_depth: usize,
    /// The results of the nodes that are not written again, for each open graph.
    shared: Vec<FxHashMap<NodeKey, Vec<Option<u32>>>>,
}

impl Writer {
    /// `names` are those of the inputs and the outputs.
    pub fn new<'n>(names: impl Iterator<Item = &'n String>, opset: i64) -> Self {
        let underscores = |rest: &str| 1 + rest.len() - rest.trim_start_matches('_').len();
        let more = names.filter_map(|name| name.strip_prefix(MADE_UP)).map(underscores).max().unwrap_or(0);
        let prefix = MADE_UP.to_owned() + &"_".repeat(more);
        Self { prefix, opset, needed_opset: Cell::new(opset), state: RefCell::default() }
    }

    /// Rows write for the newest opset, and each node is said in this one if it can be. A row asks only where it has
    /// another way to say the same.
    pub fn opset(&self) -> i64 {
        self.opset
    }

    pub fn needed_opset(&self) -> i64 {
        self.needed_opset.get()
    }

    /// A value that the caller goes on to define.
    pub fn fresh(&self, dtype: DType) -> Value<'_> {
        let dtypes = &mut self.state.borrow_mut().dtypes;
        dtypes.push(dtype);
        Value { writer: self, id: dtypes.len() as u32 - 1, dtype }
    }

    pub fn value(&self, id: u32) -> Value<'_> {
        Value { writer: self, id, dtype: self.state.borrow().dtypes[id as usize] }
    }

    fn value_count(&self) -> u32 {
        self.state.borrow().dtypes.len() as u32
    }

    pub fn input(&self, name: &str, dtype: DType) -> Value<'_> {
        let value = self.fresh(dtype);
        self.state.borrow_mut().input_names.insert(value.id, name.to_owned());
        value
    }

    pub fn input_name(&self, value: Value) -> Option<String> {
        self.state.borrow().input_names.get(&value.id).cloned()
    }

    /// The value itself gets the name, unless it must keep another.
    pub fn output(&self, mut value: Value, name: &str) {
        let is_output = self.state.borrow().claims.outputs.contains_key(&*self.name(value.id));
        if is_output || self.input_name(value).is_some() || value.known().is_some() {
            value = value.op("Identity", &[], &[]);
        }
        let made_up = self.name(value.id).into_owned();
        self.state.borrow_mut().claims.outputs.insert(made_up, name.to_owned());
    }

    pub fn note(&self, value: Value, note: impl Any) {
        self.state.borrow_mut().notes.insert(value.id, Rc::new(note));
    }

    pub fn noted<T: Any>(&self, value: Value) -> Option<Rc<T>> {
        self.state.borrow().notes.get(&value.id)?.clone().downcast().ok()
    }

    /// Refuses `what` before that opset.
    pub fn require_opset(&self, needed: i64, what: &str) {
        if self.opset < needed {
            self.needed_opset.set(self.needed_opset().max(needed));
            self.refuse(error!(Unsupported, "ONNX has no {what} in opset {}, but from {needed} on", self.opset));
        }
    }

    fn name(&self, id: u32) -> Name<'static> {
        let given = self.state.borrow().input_names.get(&id).cloned();
        given.unwrap_or_else(|| format!("{}{id}", self.prefix)).into()
    }

    fn names(&self, values: &[Value]) -> Vec<Name<'static>> {
        values.iter().map(|value| self.name(value.id)).collect()
    }

    /// Adds a node of any domain. An input that is `None` is left out.
    pub fn node_in(
        &self,
        (domain, op_type): (&'static str, impl Into<Name<'static>>),
        inputs: impl IntoIterator<Item = Option<u32>>,
        settings: Vec<Setting>,
        results: &[DType],
    ) -> Vec<Value<'_>> {
        if results.is_empty() {
            return Vec::new();
        }
        let mut node = node(domain, op_type, Vec::new(), vec![Name::default(); results.len()], settings);
        let mut inputs = Vec::from_iter(inputs);
        if domain.is_empty() {
            inputs = self.convert(&mut node, &inputs);
        }
        let is_on_sizes = domain.is_empty() && results == [DType::I64] && ON_SIZES.contains(&&*node.op_type);
        let is_shared = is_on_sizes || (domain.is_empty() && node.op_type == "Transpose");
        let results = Vec::from_iter(results.iter().copied().map(Some));
        self.add(node, 1, inputs, &results, is_shared).into_iter().flatten().collect()
    }

    /// Adds a node that is right in this opset, or in that `version` of another domain. One with several results is
    /// written once, whichever is asked for.
    pub fn restore(
        &self,
        node: Node<'static>,
        version: i64,
        inputs: Vec<Option<u32>>,
        results: &[Option<DType>],
    ) -> Vec<Option<Value<'_>>> {
        self.add(node, version, inputs, results, results.len() > 1)
    }

    /// Adds a node whose meaning we do not know. It needs this `version` of its domain, or will do with any.
    pub fn foreign(
        &self,
        node: Node<'static>,
        version: Option<i64>,
        inputs: Vec<Option<u32>>,
        results: &[Option<DType>],
    ) -> Vec<Option<Value<'_>>> {
        let known =
            self.state.borrow().domains.iter().find(|known| known.domain == node.domain).map(|known| known.version);
        if let Some((known, version)) = known.zip(version).filter(|(known, version)| known != version) {
            self.refuse(error!(Unsupported, "one model cannot have versions {known} and {version} of {}", node.domain));
        }
        self.add(node, version.unwrap_or(1), inputs, results, false)
    }

    /// For a node that cannot be said in any other.
    pub fn require_only_opset(&self, opset: i64) -> Result<()> {
        self.needed_opset.set(self.needed_opset().max(opset));
        if opset == self.opset { Ok(()) } else { Err(error!(Unsupported, "it can be written only in opset {opset}")) }
    }

    /// States the type of a value in its graph or function.
    pub fn declare(&self, value: Value, ty: &TensorType) {
        let info = ValueInfo::new(self.name(value.id), ty);
        self.state.borrow_mut().declared.push(info);
    }

    /// Says the node in this opset, and gives its inputs there.
    fn convert(&self, node: &mut Node<'static>, inputs: &[Option<u32>]) -> Vec<Option<u32>> {
        let operand = |&given: &Option<u32>| {
            let value = given.map(|id| self.value(id));
            Operand { given, constant: value.and_then(Value::known), dtype: value.map(|value| value.dtype), rank: None }
        };
        let (mut operands, own) = (Vec::from_iter(inputs.iter().map(operand)), self.opset);
        if let Err(needed) = opset::convert(node, &mut operands, *WRITTEN_OPSETS.end(), own) {
            self.needed_opset.set(self.needed_opset().max(needed));
            self.refuse(error!(Unsupported, "ONNX has no such {} in opset {own}, but from {needed} on", node.op_type));
        }
        operands.into_iter().map(|operand| operand.given).collect()
    }

    fn add(
        &self,
        mut node: Node<'static>,
        version: i64,
        inputs: Vec<Option<u32>>,
        results: &[Option<DType>],
        is_shared: bool,
    ) -> Vec<Option<Value<'_>>> {
        let key =
            is_shared.then(|| (format!("{:?}", (&node.op_type, &node.attributes, &node.outputs)), inputs.clone()));
        let known = |key| self.state.borrow().scope.shared.iter().find_map(|graph| graph.get(key)).cloned();
        if let Some(known) = key.as_ref().and_then(known) {
            return known.into_iter().map(|id| Some(self.value(id?))).collect();
        }
        let outputs = Vec::from_iter(results.iter().map(|&dtype| Some(self.fresh(dtype?))));
        let input_names = inputs.iter().map(|id| id.map_or_else(Name::default, |id| self.read(id))).collect();
        let output_names = outputs.iter().map(|value| value.map_or_else(Name::default, |x| self.name(x.id))).collect();

        let state = &mut *self.state.borrow_mut();
        if node.name.is_empty() {
            node.name = state.node_names.take(&node.op_type);
        }
        (node.inputs, node.outputs) = Default::default();
        if !node.domain.is_empty() && !state.domains.iter().any(|known| known.domain == node.domain) {
            state.domains.push(Opset { domain: node.domain.clone(), version });
        }
        if let [Some(output)] = outputs[..]
            && node.domain.is_empty()
            && node.subgraphs().next().is_none()
        {
            state.makers.insert(output.id, Rc::new(Maker { node: node.clone(), inputs }));
        }
        if let Some(key) = key {
            let Scope { shared, graph_depth, .. } = &mut state.scope;
            shared.resize_with(*graph_depth + 1, Default::default);
            shared[*graph_depth].insert(key, outputs.iter().map(|value| value.map(|value| value.id)).collect());
        }
        state.nodes.push(Node { inputs: input_names, outputs: output_names, ..node });
        outputs
    }

    /// The node that gives the value, if it is one of these operators. A row that writes the two as one leaves it unused.
    pub fn maker(&self, value: Value, operators: &[&str]) -> Option<Rc<Maker>> {
        self.state.borrow().makers.get(&value.id).filter(|maker| operators.contains(&&*maker.node.op_type)).cloned()
    }

    /// Adds one of ONNX's own operators.
    pub fn node(
        &self,
        op: &'static str,
        inputs: &[Value],
        settings: Vec<Setting>,
        results: &[DType],
    ) -> Vec<Value<'_>> {
        self.node_in(("", op), inputs.iter().map(|input| Some(input.id)), settings, results)
    }

    /// Runs `write`, which gives the values of `node`, and notes the names that these and the new nodes could have.
    pub fn on_behalf_of<'w>(
        &'w self,
        node: &ir::Node,
        source: Option<&Source>,
        write: impl FnOnce() -> Result<Vec<Value<'w>>>,
    ) -> Result<Vec<Value<'w>>> {
        let first = self.value_count();
        let names = NodeNames::of(&node.origins, source);
        let outer = names.map(|names| std::mem::replace(&mut self.state.borrow_mut().node_names, names));
        let values = write();
        outer.into_iter().for_each(|outer| self.state.borrow_mut().node_names = outer);
        if let Ok([value]) = values.as_deref()
            && self.input_name(*value).is_none()
        {
            let made_up = self.name(value.id);
            if matches!(node.kind, ir::Kind::Const(_)) {
                let weights = node.origins.iter().take(MAX_NAMES).filter(|origin| matches!(origin, Origin::Value(_)));
                weights.filter_map(Origin::name).for_each(|name| self.suggest_name(*value, name));
            }
            let State { claims, value_info, scope, constants, .. } = &mut *self.state.borrow_mut();
            // The last claim wins.
            let names = Vec::from_iter(node.values.iter().take(MAX_NAMES));
            claims.own.extend(names.iter().rev().map(|&name| (made_up.to_string(), name.to_owned())));
            let is_new = value.id >= first;
            let is_in_main = scope.first.is_none() && scope.graph_depth == 0 && !constants.contains_key(&value.id);
            let ty = node.ty.as_tensor().filter(|_| is_new && is_in_main && !names.is_empty());
            value_info.extend(ty.map(|ty| ValueInfo::new(made_up, ty)));
        }
        values
    }

    /// A name for the value, should it have no other and no other value have this one.
    pub fn suggest_name(&self, value: Value, name: &str) {
        let made_up = self.name(value.id).into_owned();
        self.state.borrow_mut().claims.inherited.push((made_up, name.to_owned()));
    }

    /// Lets `heir` have a name of the value that it is written in place of.
    pub fn pass_names(&self, value: Value, heir: Value) {
        let pair = [value, heir].map(|value| self.name(value.id).into_owned());
        self.state.borrow_mut().claims.replaced.push(pair);
    }

    /// Keeps an error for the end, so that all are reported together.
    pub fn refuse(&self, error: Error) {
        let errors = &mut self.state.borrow_mut().errors;
        let is_same = |other: &Error| other.message() == error.message() && other.place() == error.place();
        if errors.len() < MAX_ERRORS && !errors.iter().any(is_same) {
            errors.push(error);
        }
    }

    /// Runs `write`, and gives its first error instead of keeping it.
    pub fn attempt<T>(&self, write: impl FnOnce() -> T) -> Result<T> {
        let earlier = std::mem::take(&mut self.state.borrow_mut().errors);
        let written = write();
        std::mem::replace(&mut self.state.borrow_mut().errors, earlier).into_iter().next().map_or(Ok(written), Err)
    }

    /// The model, around a main graph that lacks only its nodes and initializers. Its inputs and outputs have `taken` names.
    pub fn finish(&self, graph: Graph<'static>, taken: &FxHashSet<String>) -> Result<Model<'static>> {
        let state = self.state.take();
        let opsets = state.opsets(self.opset);
        Error::all(state.errors)?;
        let mut model = Model {
            // Local functions came with version 8.
            ir_version: opset::ir_version(self.opset).max(if state.functions.is_empty() { 0 } else { 8 }),
            opsets,
            graph: Graph {
                nodes: state.nodes,
                initializers: state.initializers,
                value_info: state.declared.into_iter().chain(state.value_info).collect(),
                ..graph
            },
            functions: state.functions,
            ..Model::default()
        };
        // Until their names are restored, the outputs go by the made-up ones.
        let made_up: FxHashMap<_, _> = state.claims.outputs.iter().map(|(made_up, name)| (&**name, made_up)).collect();
        for output in &mut model.graph.outputs {
            output.name = made_up.get(&*output.name).map_or(output.name.clone(), |&name| name.clone().into());
        }
        prune(&mut model);
        names::restore(&mut model, state.claims, |name| !taken.contains(name) && !is_made_up(name));
        Ok(model)
    }
}

impl State {
    fn opsets(&self, version: i64) -> Vec<Opset<'static>> {
        [Opset { domain: "".into(), version }].into_iter().chain(self.domains.iter().cloned()).collect()
    }
}

fn node(
    domain: &'static str,
    op_type: impl Into<Name<'static>>,
    inputs: Vec<Name<'static>>,
    outputs: Vec<Name<'static>>,
    settings: Vec<Setting>,
) -> Node<'static> {
    let attributes = settings.into_iter().map(|(name, value)| Attribute { name: name.into(), value }).collect();
    Node { domain: domain.into(), op_type: op_type.into(), inputs, outputs, attributes, ..Node::default() }
}
