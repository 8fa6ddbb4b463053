//! Walks functions: tuples are flattened, `if` becomes `If`, a function that is called becomes a local function, and a
//! counted loop, or a function that calls itself last, becomes a `Loop`.

mod loops;

use std::rc::Rc;

use rustc_hash::FxHashMap;

use self::loops::Iteration;
use super::defaults::default_at;
use super::operators::{self, ExportedNode};
use super::sizes::SizeScope;
use super::value::Value;
use super::verbatim::{self, Step, is_product};
use super::writer::{Callee, Writer, subgraph};
use crate::ir::{Bindings, FuncType, Function, FunctionAttrs, Kind, Module, NodeId, Operation, RegionId, Ty, Uses};
use crate::onnx::source::Source;
use crate::ops::{self, CountedLoop};
use crate::support::{Result, Symbol, bail, deep, ensure, error};
use crate::tensor::{DType, Tensor};

type Values<'w> = Vec<Value<'w>>;

/// The local functions that stand for one of ours, by the types of the arguments where it is generic.
type Instances = FxHashMap<Vec<Ty>, Rc<Callee>>;

pub struct Exporter<'m, 'w> {
    module: &'m Module,
    writer: &'w Writer,
    globals: FxHashMap<Symbol, Instances>,
    /// Whether each global is being written.
    active: FxHashMap<Symbol, bool>,
    /// The inputs that have a default value, with that.
    defaults: FxHashMap<String, (Value<'w>, Tensor)>,
}

/// One walk over a function.
struct Frame<'f, 'w> {
    function: &'f Function,
    source: Option<&'f Source>,
    steps: Rc<[Step<'f>]>,
    uses: Uses,
    values: Vec<Values<'w>>,
    /// Each with the sizes that are at hand where it stands, and so at all its calls.
    lambdas: FxHashMap<NodeId, (Instances, SizeScope<'w>)>,
    bindings: Bindings,
    sizes: SizeScope<'w>,
}

#[derive(Clone, PartialEq)]
enum Target {
    Global(Symbol),
    Local(RegionId),
}

impl<'f, 'w> Frame<'f, 'w> {
    fn new(function: &'f Function, source: Option<&'f Source>, writer: &Writer, bindings: Bindings) -> Self {
        let (lambdas, mut sizes) = (FxHashMap::default(), SizeScope::default());
        sizes.is_generic = !bindings.is_empty();
        let (steps, uses) = (verbatim::plan(function, source, writer.opset()).into(), Uses::of(function));
        Self {
            function,
            source,
            steps,
            uses,
            values: vec![Vec::new(); function.node_count()],
            lambdas,
            bindings,
            sizes,
        }
    }

    fn ty(&self, id: NodeId) -> Ty {
        let ty = self.function.ty(id);
        if ty.has_vars() { self.bindings.apply(ty) } else { ty.clone() }
    }

    fn types(&self, ids: &[NodeId]) -> Vec<Ty> {
        ids.iter().map(|&id| self.ty(id)).collect()
    }

    fn dtypes(&self, id: NodeId) -> Vec<DType> {
        self.ty(id).tensors().map(|tensor| tensor.dtype).collect()
    }

    fn bind(&mut self, region: RegionId, args: &[Value<'w>]) {
        let mut args = args.iter().copied();
        for &param in &self.function[region].params {
            self.values[param] = args.by_ref().take(self.ty(param).tensors().count()).collect();
        }
        let measured = self.function[region].params.iter().filter(|&&param| !self.function.ty(param).has_vars());
        let tensors = |&param: &NodeId| self.function.ty(param).tensors().zip(self.values[param].iter().copied());
        self.sizes.measure(&measured.flat_map(tensors).collect::<Vec<_>>());
    }

    /// Writes a graph or a function, whose values nothing outside it can read.
    fn nested<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.sizes.clone();
        let written = write(self);
        self.sizes = outer;
        written
    }

    fn flat(&self, ids: &[NodeId]) -> Result<Values<'w>> {
        if let Some(ty) = self.types(ids).iter().find(|ty| !ty.is_first_order()) {
            bail!(Unsupported, "ONNX cannot say a value of type {ty}");
        }
        Ok(ids.iter().flat_map(|&id| self.values[id].iter().copied()).collect())
    }

    fn target(&self, callee: NodeId) -> Option<Target> {
        match self.function.kind(callee) {
            Kind::Global(name) => Some(Target::Global(name.clone())),
            Kind::Recur => Some(Target::Local(self.function[callee].region)),
            _ => None,
        }
    }
}

impl<'m, 'w> Exporter<'m, 'w> {
    pub fn new(module: &'m Module, writer: &'w Writer, defaults: &[(String, Tensor)]) -> Self {
        let input =
            |(name, value): &(String, Tensor)| (name.clone(), (writer.input(name, value.dtype()), value.clone()));
        let defaults = defaults.iter().map(input).collect();
        Self { module, writer, globals: FxHashMap::default(), active: FxHashMap::default(), defaults }
    }

    /// The input that the node stands for.
    fn default_input(&self, function: &Function, id: NodeId) -> Option<Value<'w>> {
        let (name, value) = default_at(function, id)?;
        self.defaults.get(&name).filter(|(_, own)| own == value).map(|&(input, _)| input)
    }

    pub fn main(&mut self, main: &Function, args: &[Value<'w>]) -> Values<'w> {
        let mut frame = Frame::new(main, Source::of(self.module), self.writer, Bindings::default());
        self.global_body(&"main".into(), &mut frame, args)
    }

    fn global_body(&mut self, name: &Symbol, frame: &mut Frame<'_, 'w>, args: &[Value<'w>]) -> Values<'w> {
        let recurs = frame.function.globals().any(|global| global == name);
        self.active.insert(name.clone(), true);
        let results = self.body(frame, RegionId::ROOT, args, recurs.then_some(Target::Global(name.clone())));
        self.active.insert(name.clone(), false);
        results
    }

    /// The body of a function, as a loop if it calls `itself`.
    fn body(
        &mut self,
        frame: &mut Frame<'_, 'w>,
        region: RegionId,
        args: &[Value<'w>],
        itself: Option<Target>,
    ) -> Values<'w> {
        let Some(target) = itself else {
            frame.bind(region, args);
            return self.region(frame, region, None);
        };
        let looped = self.repeat(frame, region, args, target);
        self.or_refuse(frame, frame.function[region].result, looped)
    }

    /// After an error, values of the right data types let the walk go on to find the others.
    fn or_refuse(&self, frame: &Frame, id: NodeId, values: Result<Values<'w>>) -> Values<'w> {
        values.unwrap_or_else(|error| {
            self.writer.refuse(error.at(frame.function.place(id)));
            frame.dtypes(id).into_iter().map(|dtype| self.writer.fresh(dtype)).collect()
        })
    }

    /// Gives the region's result, or where it ends a `iteration`, what that gives.
    fn region(
        &mut self,
        frame: &mut Frame<'_, 'w>,
        region: RegionId,
        iteration: Option<&Iteration<'_, 'w>>,
    ) -> Values<'w> {
        let function = frame.function;
        let (nodes, result) = (&function[region].nodes, function[region].result);
        for (position, &id) in nodes.iter().enumerate() {
            let iteration = iteration.filter(|_| id == result && position + 1 == nodes.len());
            if let Some(next) = iteration.and_then(|iteration| self.tail(frame, id, iteration).transpose()) {
                return self.or_refuse(frame, id, next);
            }
            let (writer, steps) = (self.writer, frame.steps.clone());
            let values = match &steps[id.index()] {
                Step::Skip => continue,
                Step::Write => writer.on_behalf_of(&function[id], frame.source, || self.node(frame, id)),
                Step::Restore(part) => writer.on_behalf_of(&function[id], frame.source, || {
                    Ok(vec![part.write(writer, &frame.sizes, |input| frame.values[input][0])])
                }),
            };
            frame.values[id] = self.or_refuse(frame, id, values);
            // A later node may take the place of a product or a transpose, unless a size is read from that.
            if let ([value], Some(ty)) = (&frame.values[id][..], function.ty(id).as_tensor())
                && writer.maker(*value, operators::MERGED).is_none()
            {
                frame.sizes.see(*value, &ty.dims);
            }
        }
        let results = self.or_refuse(frame, result, frame.flat(&[result]));
        match iteration {
            Some(iteration) => [&[self.writer.scalar(DType::Bool, 0.0)], iteration.params, &results].concat(),
            None => results,
        }
    }

    fn node(&mut self, frame: &mut Frame<'_, 'w>, id: NodeId) -> Result<Values<'w>> {
        let function = frame.function;
        let operands = function.operands(id);
        match function.kind(id) {
            Kind::Const(tensor) if !function[id].values.is_empty() => Ok(vec![self.writer.weight(tensor)]),
            Kind::Const(tensor) => Ok(vec![self.writer.constant(Ok(tensor.clone()))]),
            Kind::Op(operation) => match self.default_input(function, id) {
                Some(input) => Ok(vec![input]),
                None => self.operator(frame, id, operation),
            },
            Kind::Tuple => frame.flat(operands),
            Kind::Field(index) => {
                let whole = &frame.values[operands[0]];
                let values = whole.get(frame.ty(operands[0]).tensors_of_field(*index as usize, whole.len())?);
                values.map(<[_]>::to_vec).ok_or_else(|| error!(Unsupported, "ONNX cannot say this tuple"))
            }
            Kind::If(branches) => self.branch(frame, operands[0], *branches, None),
            Kind::Call => deep(|| match CountedLoop::at(function, id) {
                Some(counted) => self.counted_loop(frame, id, &counted),
                None => self.call(frame, operands[0], &operands[1..]),
            }),
            // A function is written where it is first called.
            Kind::Lambda(_) => {
                frame.lambdas.insert(id, (Instances::default(), frame.sizes.clone()));
                Ok(Vec::new())
            }
            Kind::Global(_) => Ok(Vec::new()),
            kind if kind.has_effects() => bail!(Unsupported, "ONNX has no references: {}", kind.describe()),
            kind => bail!(Unsupported, "ONNX has no data types: {}", kind.describe()),
        }
    }

    fn operator(&mut self, frame: &Frame<'_, 'w>, id: NodeId, operation: &Operation) -> Result<Values<'w>> {
        let operands = frame.function.operands(id);
        let (args, types, result) = (frame.flat(operands)?, frame.types(operands), frame.ty(id));
        let call = ExportedNode {
            writer: self.writer,
            operation,
            args: &args,
            types: &types,
            result: &result,
            scope: &frame.sizes,
            comes_from: &|operators| frame.source.is_some_and(|source| source.gave(frame.function, id, operators)),
            source_opset: frame.source.map_or(0, |source| source.opset),
            is_of_matrices: &|at| {
                let is_matrix = |&id: &NodeId| frame.function.ty(id).as_tensor().is_some_and(|ty| ty.rank() == 2);
                is_product(frame.function, operands[at]) && frame.function.operands(operands[at]).iter().all(is_matrix)
            },
            is_dequantised: &|at| is_dequantised(frame.function, operands[at]),
            is_sole_user: &|at| {
                frame.uses.count(operands[at]) == 1 && frame.function[operands[at]].region == frame.function[id].region
            },
        };
        let written = self.writer.attempt(|| operators::write(&call)).flatten().transpose().unwrap_or_else(|| {
            let constant = |(n, &operand): (usize, &NodeId)| {
                frame.function.constant(operand).filter(|_| operation.op.shape_from.contains(&n)).cloned()
            };
            let constants: Vec<_> = operands.iter().enumerate().map(constant).collect();
            let definition = ops::definition(operation, &types, &constants)?;
            let mut inner = Frame::new(&definition, None, self.writer, Bindings::default());
            inner.sizes = frame.sizes.for_definition();
            self.writer.attempt(|| deep(|| self.body(&mut inner, RegionId::ROOT, &args, None)))
        });
        written.map_err(|error| error.context(operation.op.name))
    }

    fn branch(
        &mut self,
        frame: &mut Frame<'_, 'w>,
        condition: NodeId,
        [then, otherwise]: [RegionId; 2],
        iteration: Option<&Iteration<'_, 'w>>,
    ) -> Result<Values<'w>> {
        let writer = self.writer;
        let mut graph =
            |region| writer.graph(&[], || deep(|| frame.nested(|frame| self.region(frame, region, iteration))));
        let ((then, results), (otherwise, _)) = (graph(then)?, graph(otherwise)?);
        let branches = vec![subgraph("then_branch", then), subgraph("else_branch", otherwise)];
        Ok(writer.node("If", &frame.flat(&[condition])?, branches, &results))
    }

    fn call(&mut self, frame: &mut Frame<'_, 'w>, callee: NodeId, args: &[NodeId]) -> Result<Values<'w>> {
        let (function, writer, module) = (frame.function, self.writer, self.module);
        let (types, args) = (frame.types(args), frame.flat(args)?);
        let dtypes = Value::dtypes(&args);
        let written = match function.kind(callee) {
            Kind::Global(name) => {
                let is_active = self.active.get(name) == Some(&true);
                ensure!(!is_active, Unsupported, "ONNX has no recursion, and this call of @{name} is not a loop");
                let global = module.function(name)?;
                let (key, bindings) = instance(global.func_type(), types);
                let known = self.globals.get(name).and_then(|instances| instances.get(&key)).cloned();
                let written = known.unwrap_or_else(|| {
                    let mut inner = Frame::new(global, Source::of(module), writer, bindings);
                    let body = |params: &[_]| self.global_body(name, &mut inner, params);
                    Rc::new(writer.function(stem(&global.attrs, name), &dtypes, body))
                });
                self.globals.entry(name.clone()).or_default().insert(key, written.clone());
                written
            }
            Kind::Lambda(lambda) => {
                let ty =
                    function.ty(callee).as_func().ok_or_else(|| error!(Internal, "a function has another type"))?;
                let (key, bindings) = instance(ty, types);
                let known = frame.lambdas.entry(callee).or_default().0.get(&key).cloned();
                let written = known.unwrap_or_else(|| {
                    let bindings = bindings.within(&frame.bindings);
                    let outer = std::mem::replace(&mut frame.bindings, bindings);
                    let itself = function[lambda.body].recur.map(|_| Target::Local(lambda.body));
                    let plain = if lambda.attrs.is_primitive() { "fused" } else { "function" };
                    let body = |params: &[_]| {
                        frame.nested(|frame| {
                            frame.sizes = frame.lambdas[&callee].1.clone();
                            frame.sizes.is_generic |= !frame.bindings.is_empty();
                            self.body(frame, lambda.body, params, itself)
                        })
                    };
                    let written = writer.function(stem(&lambda.attrs, plain), &dtypes, body);
                    frame.bindings = outer;
                    Rc::new(written)
                });
                frame.lambdas.entry(callee).or_default().0.insert(key, written.clone());
                written
            }
            Kind::Recur => bail!(Unsupported, "ONNX has no recursion, and this call is not a loop"),
            _ => bail!(Unsupported, "ONNX has no closures: the function that is called here is a value"),
        };
        Ok(writer.call(&written, &args))
    }
}

/// The key among [`Instances`] of a call on `args`, and what the type parameters stand for.
fn instance(callee: &FuncType, args: Vec<Ty>) -> (Vec<Ty>, Bindings) {
    let mut bindings = Bindings::new(&callee.type_params);
    if !callee.params.iter().any(Ty::has_vars) {
        return (Vec::new(), bindings);
    }
    callee.params.iter().zip(&args).for_each(|(param, arg)| bindings.learn(param, arg));
    (args, bindings)
}

fn is_dequantised(function: &Function, id: NodeId) -> bool {
    let scales = || function.constant(function.operands(id)[1])?.view().to_f64().ok();
    function.op(id) == Some(&ops::QNN_DEQUANTIZE) && scales().is_some_and(|all| all.iter().all(|x| x.is_finite()))
}

fn stem<'a>(attrs: &'a FunctionAttrs, otherwise: &'a str) -> &'a str {
    attrs.composite().or(attrs.compiler()).filter(|name| !name.is_empty()).unwrap_or(otherwise)
}
