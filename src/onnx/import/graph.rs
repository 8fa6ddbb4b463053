//! Walks graphs and local functions node by node. A call of a local function is built in place.

use std::cell::RefCell;

use rustc_hash::{FxHashMap, FxHashSet};

use super::assumptions::Assumptions;
use super::call::ImportedNode;
use super::embedded::address;
use super::opaque::Kept;
use super::order::sorted;
use super::survey::{Callee, Functions, place};
use crate::ir::{Emitter, Expr, Kind, NodeId, Origin, Origins, Size, ValueNames};
use crate::onnx::proto::{AttributeValue, Graph, LocalFunction, Model, ModelFile, Name, Node, Opset};
use crate::onnx::source::{Recipes, is_made_up};
use crate::ops::{self, Follower, UnpackAttrs};
use crate::support::limits::{MAX_ONNX_CALL_NESTING, MAX_ONNX_NODES};
use crate::support::{Result, bail, checkpoint, count, deep, ensure, error};
use crate::tensor::Tensor;

pub struct Importer<'a> {
    pub emitter: &'a Emitter,
    /// A model in memory has none.
    pub file: Option<&'a ModelFile>,
    /// As in the options.
    pub is_strict: bool,
    pub follower: RefCell<Follower>,
    pub assumptions: RefCell<Assumptions>,
    /// What stands for the embedded tensors that were bound or became parameters, by their address.
    pub replaced: RefCell<FxHashMap<usize, NodeId>>,
    pub functions: &'a Functions<'a>,
    pub recipes: RefCell<Recipes>,
    pub opaque: RefCell<Kept>,
    /// By the words that the model has for the dimensions of its inputs.
    pub input_sizes: RefCell<FxHashMap<String, Option<Size>>>,
    tensors: RefCell<FxHashMap<usize, Tensor>>,
    /// How to read the initialisers that are packed, by the address of their names.
    packings: RefCell<FxHashMap<usize, UnpackAttrs>>,
}

impl<'a> Importer<'a> {
    pub fn new(
        emitter: &'a Emitter,
        functions: &'a Functions<'a>,
        file: Option<&'a ModelFile>,
        is_strict: bool,
    ) -> Self {
        Self {
            emitter,
            file,
            is_strict,
            follower: RefCell::default(),
            assumptions: RefCell::default(),
            replaced: RefCell::default(),
            functions,
            recipes: RefCell::default(),
            opaque: RefCell::default(),
            input_sizes: RefCell::default(),
            tensors: RefCell::default(),
            packings: RefCell::default(),
        }
    }

    pub fn initialisers<'g>(&self, graph: &'g Graph) -> Result<Vec<(&'g str, Tensor)>> {
        let dense = graph.initializers.iter().map(|tensor| {
            self.packings.borrow_mut().extend(tensor.packing().map(|attrs| (address(&*tensor.name), attrs)));
            (&*tensor.name, self.shared(tensor, || tensor.to_stored(self.file)))
        });
        let sparse = graph
            .sparse_initializers
            .iter()
            .map(|tensor| (&*tensor.values.name, self.shared(tensor, || tensor.to_tensor(self.file))));
        let named = |(name, tensor): (&'g str, Result<Tensor>)| {
            Ok((name, tensor.map_err(|error| error.context(format_args!("initialiser `{name}`")))?))
        };
        let mut all = dense.chain(sparse).map(named).collect::<Result<Vec<_>>>()?;
        // Of two with one name ONNX Runtime takes the last.
        let mut seen = FxHashSet::default();
        all.reverse();
        all.retain(|&(name, _)| seen.insert(name));
        all.reverse();
        Ok(all)
    }

    fn replacement<T: ?Sized>(&self, embedded: &T) -> Option<NodeId> {
        self.replaced.borrow().get(&address(embedded)).copied()
    }

    /// What [`Self::shared`] gave for the part of the model at this address.
    pub fn read_at(&self, address: usize) -> Option<Tensor> {
        self.tensors.borrow().get(&address).cloned()
    }

    /// What `read` makes of a part of the model. A function that is called many times has one copy of its constants.
    pub fn shared<T>(&self, part: &T, read: impl FnOnce() -> Result<Tensor>) -> Result<Tensor> {
        let address = address(part);
        if let Some(known) = self.tensors.borrow().get(&address) {
            return Ok(known.clone());
        }
        read().inspect(|tensor| drop(self.tensors.borrow_mut().insert(address, tensor.clone())))
    }
}

pub type Attributes<'a> = Vec<(&'a str, &'a AttributeValue<'a>)>;

/// The model, or one call of a local function.
pub struct Frame<'a> {
    opsets: &'a [Opset<'a>],
    /// Those of the call, then the defaults.
    attributes: Attributes<'a>,
    /// The functions under way, outermost first.
    functions: Vec<&'a LocalFunction<'a>>,
    /// Those of the calls under way.
    origins: Origins,
}

impl<'a> Frame<'a> {
    pub fn of_model(model: &'a Model<'a>) -> Self {
        Self { opsets: &model.opsets, attributes: Vec::new(), functions: Vec::new(), origins: Origins::default() }
    }

    /// The calls under way, and then the node. One with no name is known by its first result.
    fn origins_of(&self, node: &Node) -> Origins {
        let result = node.outputs.iter().find(|name| !name.is_empty() && self.functions.is_empty());
        let result = result.filter(|name| !is_made_up(name));
        let own =
            if node.name.is_empty() { result.map(|name| Origin::Value(name)) } else { Some(Origin::Node(&node.name)) };
        self.origins.clone().and(&own.map(Origins::from).unwrap_or_default())
    }

    /// The attributes of a node, with references followed. One that refers to nothing is left out.
    fn attributes_of(&self, node: &'a Node<'a>) -> Result<Attributes<'a>> {
        let mut attributes = Vec::new();
        for attribute in &node.attributes {
            let AttributeValue::Reference(target, _) = &attribute.value else {
                attributes.push((&*attribute.name, &attribute.value));
                continue;
            };
            ensure!(!self.functions.is_empty(), Format, "`{}` refers to `{target}` outside a function", attribute.name);
            match self.attributes.iter().find(|(name, _)| name == target) {
                Some((_, AttributeValue::Graph(_))) => bail!(Unsupported, "a function takes the graph `{target}`"),
                found => attributes.extend(found.map(|&(_, value)| (&*attribute.name, value))),
            }
        }
        Ok(attributes)
    }
}

/// The values of one graph. `NodeId::NONE` stands for an optional input that a function's caller left out.
#[derive(Clone)]
pub struct Scope<'a> {
    pub importer: &'a Importer<'a>,
    frame: &'a Frame<'a>,
    outer: Option<&'a Scope<'a>>,
    values: FxHashMap<&'a str, NodeId>,
}

impl<'a> Scope<'a> {
    pub fn new(importer: &'a Importer<'a>, frame: &'a Frame<'a>, outer: Option<&'a Scope<'a>>) -> Self {
        Self { importer, frame, outer, values: FxHashMap::default() }
    }

    pub fn define(&mut self, name: &'a str, value: NodeId) -> Result<()> {
        let packing = self.importer.packings.borrow().get(&address(name)).cloned();
        let unpack = |attrs| self.leaf(name, || self.importer.emitter.expr(value).op(&ops::QNN_UNPACK, attrs).id);
        let value = packing.map_or(value, unpack);
        ensure!(self.values.insert(name, value).is_none(), Format, "`{name}` is defined twice");
        // The names inside a function are the same at each call, so they are no values of the model.
        if self.frame.functions.is_empty() && value != NodeId::NONE && !is_made_up(name) {
            self.importer.emitter.build(|builder| {
                builder.add_values(value, &ValueNames::one(name));
                Ok(value)
            });
        }
        Ok(())
    }

    pub fn forget(&mut self, name: &str) {
        self.values.remove(name);
    }

    /// Builds an input or an initialiser.
    pub fn leaf<T>(&self, name: &str, build: impl FnOnce() -> T) -> T {
        let origins = if is_made_up(name) { Origins::default() } else { Origin::Value(name).into() };
        self.importer.emitter.with_origins(&origins, build)
    }

    pub fn lookup(&self, name: &str) -> Result<NodeId> {
        let found = std::iter::successors(Some(self), |scope| scope.outer).find_map(|scope| scope.values.get(name));
        found.copied().ok_or_else(|| error!(Format, "no input, initialiser or node gives `{name}`"))
    }

    /// Builds `nodes`, and gives the values of `results`.
    pub fn run(&mut self, nodes: &'a [Node<'a>], results: impl Iterator<Item = &'a str>) -> Result<Vec<NodeId>> {
        for node in sorted(nodes)? {
            checkpoint()?;
            deep(|| self.node(node)).map_err(|error| error.context(place(node)))?;
        }
        let given = |name| self.lookup(name)?.some().ok_or_else(|| error!(Format, "the result `{name}` was left out"));
        results.map(given).collect()
    }

    pub fn node(&mut self, node: &'a Node<'a>) -> Result<()> {
        let built = self.importer.emitter.inspect(|builder| builder.node_count());
        ensure!(built <= MAX_ONNX_NODES, Limit, "the model's operators come to more than {MAX_ONNX_NODES} nodes");
        let origins = self.frame.origins_of(node);
        self.importer.emitter.with_origins(&origins, || self.build(node, &origins))
    }

    fn build(&mut self, node: &'a Node<'a>, origins: &Origins) -> Result<()> {
        let first = self.importer.emitter.inspect(|builder| builder.node_count());
        let results = self.results_of(node);
        // What an operator makes of a placeholder is not the cause.
        self.importer.emitter.check()?;
        let results = results?;
        for (position, name) in node.outputs.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            let lacking = || error!(Format, "it gives {}, and so no `{name}`", count(results.len(), "result"));
            // An opaque node has no value for an output that nothing reads.
            let Some(result) = results.get(position).ok_or_else(lacking)?.some() else { continue };
            let result = self.importer.emitter.expr(result);
            let value = self.importer.settle(result).id;
            self.define(name, value)?;
            // An operator that changes nothing gives a node that was there before.
            self.importer.emitter.build(|builder| {
                if !matches!(builder.kind(value), Kind::Param) {
                    builder.add_origins(value, origins);
                }
                Ok(value)
            });
        }
        self.record(node, first)
    }

    fn record(&self, node: &'a Node<'a>, first: usize) -> Result<()> {
        self.importer.emitter.check()?;
        let Callee::Row(row, opset) = self.importer.functions.resolve(node, self.frame.opsets)? else { return Ok(()) };
        if row.changes_types {
            return Ok(());
        }
        let value = |name: &Name| if name.is_empty() { Ok(NodeId::NONE) } else { self.lookup(name) };
        let [inputs, results] = [&node.inputs, &node.outputs].map(|names| names.iter().map(value).collect());
        let (inputs, results): (Result<Vec<_>>, Result<Vec<_>>) = (inputs, results);
        // The other domains that the table has are at their first version.
        let opset = if node.domain.is_empty() { opset } else { 1 };
        self.importer.record(node, opset, &self.frame.attributes_of(node)?, first, [&inputs?, &results?]);
        Ok(())
    }

    fn results_of(&self, node: &'a Node<'a>) -> Result<Vec<NodeId>> {
        let input = |name: &str| if name.is_empty() { Ok(NodeId::NONE) } else { self.lookup(name) };
        let mut inputs = node.inputs.iter().map(|name| input(name)).collect::<Result<Vec<_>>>()?;
        let attributes = self.frame.attributes_of(node)?;
        if let ("Constant", [(_, value)]) = (&*node.op_type, &attributes[..])
            && let Some(replacement) = self.importer.replacement(*value)
        {
            return Ok(vec![replacement]);
        }
        let emitter = self.importer.emitter;
        if let ("Constant", [(_, AttributeValue::Tensor(tensor))]) = (&*node.op_type, &attributes[..])
            && let Some(attrs) = tensor.packing()
        {
            let packed = self.importer.shared(&**tensor, || tensor.to_stored(self.importer.file));
            return Ok(vec![emitter.constant(packed).op(&ops::QNN_UNPACK, attrs).id]);
        }
        super::packed::widen_for_casts(emitter, node, &mut inputs)?;
        let call = |opset, inputs, attributes| ImportedNode { scope: self, emitter, node, opset, inputs, attributes };
        let result = match self.importer.functions.resolve(node, self.frame.opsets)? {
            Callee::Function(function) => return self.call_function(function, &inputs, attributes),
            Callee::Row(row, opset) => row.convert(&call(opset, inputs, attributes))?,
            Callee::Host(op) => call(0, inputs, attributes).apply_registered(op)?,
            Callee::Fused(op) => return call(0, inputs, attributes).apply_fused(op, self.frame.opsets),
            Callee::Opaque(outputs) => return call(0, inputs, attributes).keep_opaque(outputs, self.frame.opsets, ""),
        };
        let results = if result.ty().as_tuple().is_some() { result.fields() } else { vec![result] };
        Ok(results.iter().map(|result| result.id).collect())
    }

    fn call_function(
        &self,
        function: &'a LocalFunction,
        args: &[NodeId],
        given: Attributes<'a>,
    ) -> Result<Vec<NodeId>> {
        let (under_way, most) = (&self.frame.functions, function.inputs.len());
        let recurs = under_way.iter().any(|&outer| std::ptr::eq(outer, function));
        ensure!(!recurs, Format, "the functions have a cycle: `{}` calls itself", function.name);
        ensure!(
            under_way.len() < MAX_ONNX_CALL_NESTING,
            Limit,
            "functions nest more than {MAX_ONNX_CALL_NESTING} deep"
        );
        ensure!(args.len() <= most, Type, "it takes {}, not {}", count(most, "input"), args.len());
        let defaults = function.defaults.iter().map(|attribute| (&*attribute.name, &attribute.value));
        let frame = Frame {
            opsets: function.opsets_within(self.frame.opsets),
            attributes: given.into_iter().chain(defaults).collect(),
            functions: [under_way, &[function][..]].concat(),
            origins: self.importer.emitter.inspect(|builder| builder.current_origins().cloned().unwrap_or_default()),
        };
        let mut scope = Scope::new(self.importer, &frame, None);
        for (position, name) in function.inputs.iter().enumerate() {
            scope.define(name, args.get(position).copied().unwrap_or(NodeId::NONE))?;
        }
        scope.run(&function.nodes, function.outputs.iter().map(|name| &**name))
    }

    /// Builds a branch or the body of a loop in the open region.
    pub fn subgraph(&'a self, graph: &'a Graph<'a>, args: &[Expr]) -> Result<Vec<Expr<'a>>> {
        let (emitter, initialisers) = (self.importer.emitter, self.importer.initialisers(graph)?);
        // Up to IR version 3, initialisers had to be listed among the inputs. An argument goes before one.
        let constants: FxHashSet<&str> = initialisers.iter().map(|&(name, _)| name).collect();
        let takes_all = graph.inputs.len() == args.len();
        let inputs =
            graph.inputs.iter().map(|input| &*input.name).filter(|name| takes_all || !constants.contains(name));
        let declared = inputs.clone().count();
        ensure!(declared == args.len(), Type, "its subgraph has {}, not {}", count(declared, "input"), args.len());
        let mut scope = Scope::new(self.importer, self.frame, Some(self));
        inputs.zip(args).try_for_each(|(name, arg)| scope.define(name, arg.id))?;
        for (name, tensor) in initialisers {
            if scope.values.contains_key(name) {
                continue;
            }
            let constant = || self.leaf(name, || emitter.constant(Ok(tensor))).id;
            scope.define(name, self.importer.replacement(name).unwrap_or_else(constant))?;
        }
        let results = scope.run(&graph.nodes, graph.outputs.iter().map(|output| &*output.name))?;
        Ok(results.into_iter().map(|id| emitter.expr(id)).collect())
    }
}
