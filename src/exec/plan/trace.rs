//! Follows a block, and builds its graph.

use std::rc::Rc;

use irpass_kernels::Context;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};

use super::block::{Atom, Block, HostCall, Item, Task, Var};
use super::measuring::Measured;
use super::typing::{Query, Rechecks, Results, Typing, fixed_results};
use crate::exec::graph::{Graph, Growing, Id, Kind, Stage, Value};
use crate::exec::kernel::{Application, with_shapes};
use crate::exec::layout::{At, Extent, Layout, Table, extents};
use crate::exec::lower::{self, TracedNode, Values};
use crate::exec::step::Constants;
use crate::ir::{self, Attr, Function, Meaning, NodeId, OpClass, Operation, Property, RegionId, Ty};
use crate::ops;
use crate::support::{Cancel, ErrorCode, Result, Symbol, bail, deep, ensure, error};
use crate::tensor::Tensor;

/// Past this depth of definitions inside one another, the record's evaluation takes over.
const MAX_EXPANSION_DEPTH: usize = 16;

pub struct Tracer<'a, 'c> {
    graph: &'a mut Graph,
    cx: &'a Context,
    constants: &'a mut Constants<'c>,
    values: FxHashMap<Var, Value>,
    typing: Typing,
    /// `None` for one that is no straight line of known sizes.
    definitions: FxHashMap<Query, Option<Rc<Function>>>,
}

impl<'a, 'c> Tracer<'a, 'c> {
    pub fn new(graph: &'a mut Graph, cx: &'a Context, constants: &'a mut Constants<'c>) -> Self {
        let (values, typing, definitions) = Default::default();
        Self { graph, cx, constants, values, typing, definitions }
    }

    /// Gives the shapes of the block's results, and what other sizes must be checked for.
    pub fn trace(mut self, block: &Block, inputs: Vec<Value>, cancel: Option<&Cancel>) -> Result<(Results, Rechecks)> {
        self.values.extend(block.inputs.iter().map(|input| input.var).zip(inputs));
        self.values.extend(block.weights.iter().map(|(var, weight, shape)| (*var, self.graph.weight(weight, shape))));
        for (origin, item) in block.items.iter().enumerate() {
            cancel.map_or(Ok(()), Cancel::check)?;
            self.graph.origin = origin as u32;
            let results = self.item(item).map_err(|error| match self.constants.failed {
                Some(earlier) => block.items[earlier as usize].blame(error),
                None => item.blame(error),
            })?;
            self.values.extend(item.results.iter().copied().zip(results));
        }
        let (mut shapes, mut taken) = (Vec::new(), FxHashSet::default());
        for (number, output) in block.outputs.iter().enumerate() {
            let value = self.value(output);
            let node = match self.graph.growing.iter().find(|growing| growing.result == number) {
                Some(&growing) => self.continuation(&value, growing, &mut taken)?,
                None => self.own_node(&value, &mut taken),
            };
            self.graph.results.push(node);
            shapes.push((value.dtype, value.shape));
        }
        Ok((shapes, self.typing.finish()))
    }

    fn value(&mut self, atom: &Atom) -> Value {
        match atom {
            Atom::Var(var) => self.values[var].clone(),
            Atom::Constant(tensor) => self.graph.constant(tensor),
        }
    }

    /// A node that each run writes and that holds just `value`, other than those that are `taken`.
    fn own_node(&mut self, value: &Value, taken: &mut FxHashSet<Id>) -> Id {
        let (graph, mut at) = (&mut *self.graph, value.at.clone());
        if value.is_empty() {
            return graph.add_unique(Kind::Assemble(Vec::new()), [], value.dtype, Extent::ZERO);
        }
        while let Kind::Barrier = graph[at.node].kind {
            at.node = graph[at.node].operands[0].node;
        }
        let is_written = graph[at.node].stage == Stage::Run && !matches!(graph[at.node].kind, Kind::Input(_));
        if is_written && graph.is_whole(&at) && taken.insert(at.node) {
            return at.node;
        }
        graph.origin = if graph.is_constant(at.node) { u32::MAX } else { graph[at.node].origin };
        graph.add_unique(Kind::Assemble(vec![Layout::dense(value.len())]), [at], value.dtype, value.len())
    }

    /// As [`Self::own_node`], for a `value` that goes on from a growing input, in its memory.
    fn continuation(&mut self, value: &Value, growing: Growing, taken: &mut FxHashSet<Id>) -> Result<Id> {
        let order = Growing::order(value.rank(), growing.axis);
        let stored = if value.is_empty() { value.clone() } else { self.graph.transpose(value, &order) };
        let node = self.own_node(&stored, taken);
        let (graph, input) = (&*self.graph, growing.input);
        let appends = matches!(graph[node].kind, Kind::Assemble(_))
            && graph[node].operands.split_first().is_some_and(|(first, rest)| {
                *first == graph.whole(input) && rest.iter().all(|part| part.node != input)
            });
        let number = growing.result;
        ensure!(
            appends || graph[input].len == 0,
            Unsupported,
            "result {number} cannot grow in the memory of its input"
        );
        Ok(node)
    }

    fn item(&mut self, item: &Item) -> Result<Values> {
        let args: Vec<Value> = item.args.iter().map(|arg| self.value(arg)).collect();
        match &item.task {
            Task::Check(check) => Measured::default().check(check, &args).map(|()| Values::new()),
            Task::Measure(measure) => {
                let (arguments, known) = args.split_at(measure.arguments.declared.len());
                let mut measured = self.measured(&measure.known, known)?;
                measured.check(&measure.arguments, arguments)?;
                let scalar = |name| {
                    let size = measured.of(name).ok_or_else(|| error!(Internal, "`{name}` was not measured"))?;
                    Ok(self.graph.sizes(&[size])?.reshaped(&[]))
                };
                measure.wanted.iter().map(scalar).collect()
            }
            Task::Host(host) => {
                let HostCall { kernel, arguments, results, .. } = &**host;
                let (arguments, models) = args.split_at(*arguments);
                let fixed = results.iter().map(|(dtype, shape)| (*dtype, extents(shape)));
                let results =
                    Vec::from_iter(fixed.chain(models.iter().map(|model| (model.dtype, model.shape.clone()))));
                Ok(lower::host_kernel(self.graph, kernel, arguments, &results))
            }
            Task::Apply => {
                let names = item.origin.operation().size_names();
                let (operands, values) = args.split_at(args.len() - names.len());
                let measured = self.measured(&names, values)?;
                self.node(&item.origin.function, item.origin.node, &|size| measured.translate(size), operands, 0)
            }
        }
    }

    /// What `names` stand for, from the scalars that a [`Task::Measure`] gave.
    fn measured(&self, names: &[Symbol], values: &[Value]) -> Result<Measured> {
        let known = |(name, value): (&Symbol, &Value)| {
            let size = self
                .graph
                .spelt_sizes(&value.at)
                .ok_or_else(|| error!(Internal, "`{name}` is not known to the plan"))?;
            Ok((name.clone(), size[0]))
        };
        names.iter().zip(values).map(known).collect::<Result<_>>().map(Measured)
    }

    /// An operator of `function` on `args`. `translate` gives the sizes in its attributes in the schedule's names.
    fn node(
        &mut self,
        function: &Function,
        id: NodeId,
        translate: &dyn Fn(&ir::Size) -> ir::Size,
        args: &[Value],
        depth: usize,
    ) -> Result<Values> {
        let written = function.operation(id).ok_or_else(|| error!(Internal, "a node is no operator"))?;
        let written_types = || function.operands(id).iter().map(|&operand| function.ty(operand));
        let mut shapes = args.iter().map(|arg| arg.shape.iter().map(|size| size.dim()).collect());
        let types: SmallVec<[Ty; 3]> = written_types().map(|ty| with_shapes(ty, &mut shapes)).collect();
        let operation = written.map_sizes(translate, &types).map_err(|error| error.with_code(ErrorCode::Run))?;
        // The type rule has been through these very types then.
        let is_as_written =
            types.iter().eq(written_types()) && !written.is_symbolic() && written.op.shape_from.is_empty();
        let checked = Some(function.ty(id)).filter(|ty| is_as_written && !ty.has_dynamic_dims());
        if let Some((query, args)) = self.made_static(&operation, &types, args, function.ty(id)) {
            return self.apply(&query, &args, None, depth);
        }
        let query = self.query(operation, types, args)?;
        self.apply(&query, args, checked, depth)
    }

    /// The plain form of a `dyn.` operator and its operands, where that keeps some size symbolic.
    fn made_static(
        &mut self,
        operation: &Operation,
        types: &[Ty],
        args: &[Value],
        result: &Ty,
    ) -> Option<(Query, Vec<Value>)> {
        operation.op.static_form.filter(|_| types.iter().all(|ty| ty.as_tensor().is_some()))?;
        let attr = |&operand: &usize| {
            let sizes = self.graph.spelt_sizes(&args[operand].at)?;
            // Small numbers may have a meaning of their own, which a symbolic size never has.
            let mut sizes = sizes.into_iter().map(|size| Attr::from(size.as_length().size()));
            match args[operand].rank() {
                0 => sizes.next(),
                rank => (rank == 1).then(|| sizes.collect()),
            }
        };
        let deciding = operation.op.shape_from;
        let operation = operation.to_static(&deciding.iter().map(attr).collect::<Option<Vec<_>>>()?).ok()?;
        let others = args.iter().enumerate().filter(|(operand, _)| !deciding.contains(operand));
        let others = Vec::from_iter(others.map(|(_, arg)| arg.clone()));
        let query = self.query(operation, others.iter().map(Value::ty).collect(), &others).ok()?;
        let results = query.is_symbolic().then(|| self.typing.results(&query).ok()).flatten()??;
        // Only the `dyn.` operator's own rule refuses the special sizes that change the rank.
        let keeps_ranks = results.iter().map(|(_, shape)| shape.len()).eq(result.tensors().map(|ty| ty.rank()));
        keeps_ranks.then_some((query, others))
    }

    fn query(&mut self, operation: Operation, types: SmallVec<[Ty; 3]>, args: &[Value]) -> Result<Query> {
        let deciding = operation.op.shape_from;
        let count = if deciding.is_empty() { 0 } else { types.len() };
        let (mut values, mut sizes) = (vec![None; count], vec![None; count]);
        for &operand in
            deciding.iter().filter(|&&operand| types.get(operand).is_some_and(|ty| ty.as_tensor().is_some()))
        {
            let value = &args[types[..operand].iter().flat_map(Ty::tensors).count()];
            match (value.rank() == 0)
                .then(|| self.graph.spelt_sizes(&value.at))
                .flatten()
                .filter(|size| !size[0].is_fixed())
            {
                Some(size) => sizes[operand] = Some(size[0]),
                None => values[operand] = self.elements(value)?,
            }
        }
        Ok(Query { application: Application { operation, types }, values, sizes })
    }

    /// `None` where an input is needed. That happens only in a definition, whose types then show it not to matter.
    fn elements(&mut self, value: &Value) -> Result<Option<Tensor>> {
        if value.is_empty() {
            return Tensor::zeros(value.dtype, &At::Pinned.shape(&value.shape)).map(Some);
        }
        if self.graph[value.at.node].stage > Stage::Computable {
            return Ok(None);
        }
        let node = if self.graph.is_whole(&value.at) { value.at.node } else { self.graph.copy(&value.at) };
        self.constants.tensor(self.graph, node)?.reshaped(&At::Pinned.shape(&value.shape)).map(Some)
    }

    fn apply(&mut self, query: &Query, args: &[Value], checked: Option<&Ty>, depth: usize) -> Result<Values> {
        let Application { operation, types } = &query.application;
        let (op, is_symbolic) = (operation.op, query.is_symbolic());
        let results = match checked {
            _ if is_symbolic => self.typing.results(query)?,
            Some(ty) => Some(fixed_results(ty)),
            None => Some(fixed_results(&query.running_type()?)),
        };
        let Some(results) = results else { return self.apply(&query.bind(At::Pinned)?, args, None, depth) };
        let op_node =
            TracedNode { operation, types, args, shape_values: &query.values, results: &results, cx: self.cx };
        let empty = results.iter().filter(|(_, shape)| shape.iter().any(|size| size.now() == 0)).count();
        let needed = &args[..if op == &ops::QNN_MATMUL_NBITS { op.operands } else { args.len() }];
        let has_elements = empty == 0 && (op == &ops::CONCATENATE || !needed.iter().any(Value::is_empty));
        let lowered = if has_elements { lower::operator(self.graph, &op_node)? } else { None };

        // Broadcasting and reshaping a value make all the conditions that the type rules of these have.
        let is_safe = op.class <= OpClass::Broadcast || op.has(Property::Reshaping) || op == &ops::TRANSPOSE;
        if is_symbolic && !(is_safe && lowered.is_some()) {
            self.typing.recheck(query);
        }
        if let Some(values) = lowered {
            return Ok(values);
        }
        if empty == results.len() {
            return results.iter().map(|(dtype, shape)| self.graph.empty(*dtype, shape)).collect();
        }
        if matches!(op.meaning, Meaning::Defined(_)) && depth < MAX_EXPANSION_DEPTH {
            if let Some(body) = self.definition(query)? {
                let values = deep(|| self.expand(&body, args, depth + 1))?;
                let given = values.iter().map(|value| (value.dtype, At::Now.shape(&value.shape)));
                if !given.eq(results.iter().map(|(dtype, shape)| (*dtype, At::Now.shape(shape)))) {
                    let (name, ty) = (op.name, query.bind(At::Now)?.running_type()?);
                    bail!(Run, "the definition of {name} does not give the {ty} that its type rule does");
                }
                return Ok(values);
            }
            if is_symbolic && self.definition(&query.bind(At::Now)?)?.is_some() {
                return self.apply(&query.bind(At::Pinned)?, args, None, depth);
            }
        }
        Ok(lower::through_record(self.graph, &op_node))
    }

    fn definition(&mut self, query: &Query) -> Result<Option<Rc<Function>>> {
        if let Some(known) = self.definitions.get(query) {
            return Ok(known.clone());
        }
        let Application { operation, types } = &query.application;
        let body = ops::definition_among(operation, types, &query.values, query.names());
        let body = if query.is_symbolic() { body.ok() } else { Some(body?) };
        let is_known = |ty: &Ty| !ty.has_unknown_dims() && !ty.has_fresh_dims();
        let body =
            body.filter(|body| body.region_count() == 1 && body.ids().all(|id| is_known(body.ty(id)))).map(Rc::new);
        self.definitions.insert(query.clone(), body.clone());
        Ok(body)
    }

    /// Traces the definition of an operator.
    fn expand(&mut self, body: &Function, args: &[Value], depth: usize) -> Result<Values> {
        let mut values = vec![Values::new(); body.node_count()];
        let mut args = args.iter().cloned();
        for &param in body.params() {
            values[param] = args.by_ref().take(body.ty(param).tensors().count()).collect();
        }
        for &id in &body[RegionId::ROOT].nodes {
            let operands = body.operands(id);
            let args = || Values::from_iter(operands.iter().flat_map(|&operand| values[operand].iter().cloned()));
            values[id] = match body.kind(id) {
                ir::Kind::Const(tensor) => smallvec![self.graph.constant(tensor)],
                ir::Kind::Op(_) => self.node(body, id, &Table::settled, &args(), depth)?,
                ir::Kind::Tuple => args(),
                ir::Kind::Field(index) => {
                    let whole = &values[operands[0]];
                    whole[body.ty(operands[0]).tensors_of_field(*index as usize, whole.len())?]
                        .iter()
                        .cloned()
                        .collect()
                }
                other => bail!(Unsupported, "the definition of an operator cannot hold {}", other.describe()),
            };
        }
        Ok(std::mem::take(&mut values[body.result()]))
    }
}
