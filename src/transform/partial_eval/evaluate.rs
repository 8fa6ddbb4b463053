//! The interpreter that partial evaluation is.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::limits::{Callee, Inlining, Site};
use super::values::{Closure, Entry, Known, Value, Values};
use crate::ir::{
    Arm, Bindings, Builder, Dim, FuncType, Function, Kind, Match, MatchPattern, Module, NodeId, Operation, RegionId,
    Signature, Ty,
};
use crate::ops;
use crate::support::{Cancel, Result, Symbol, bail, deep};
use crate::tensor::Tensor;

/// Enough for counters, conditions and shapes. Larger constants are for `fold-constant`.
const MAX_FOLDED_ELEMENTS: usize = 64;

pub struct Evaluator<'m, 'a> {
    module: &'m Module,
    pub builder: Builder,
    pub values: Vec<Entry<'m>>,
    inlining: &'m mut Inlining<'a>,
    opens_kernels: bool,
    cancel: &'m Cancel,
    /// While it is set, code is copied as it stands.
    frozen: bool,
    /// The local functions that are being built.
    building: FxHashSet<Site>,
    /// The named dimensions that the new function and those inside it declare.
    declared_dims: FxHashSet<Symbol>,
    captures: FxHashMap<Site, Rc<[NodeId]>>,
}

/// One call of an old function.
struct Frame<'m> {
    function: &'m Function,
    values: FxHashMap<NodeId, Value>,
    /// What its type parameters and named dimensions are in the new function.
    bindings: Rc<Bindings>,
}

impl Frame<'_> {
    fn ty(&self, id: NodeId) -> Ty {
        self.bindings.apply(self.function.ty(id))
    }
}

/// A call is handed up before it is made, so that a chain of tail calls is a loop.
enum Outcome {
    Done(Value),
    Call(Call),
}

struct Call {
    callee: Value,
    args: Values,
    ty: Ty,
    site: Site,
}

impl<'m, 'a> Evaluator<'m, 'a> {
    pub fn new(
        module: &'m Module,
        function: &Function,
        inlining: &'m mut Inlining<'a>,
        opens_kernels: bool,
        cancel: &'m Cancel,
    ) -> Self {
        let builder = Builder::succeeding(function, &module.data_types);
        let (values, building, declared_dims, captures) = Default::default();
        Self {
            module,
            builder,
            values,
            inlining,
            opens_kernels,
            cancel,
            frozen: false,
            building,
            declared_dims,
            captures,
        }
    }

    pub fn function(mut self, function: &'m Function) -> Result<Function> {
        let bindings = self.declare(function.func_type(), &Bindings::default());
        let mut frame = Frame { function, values: FxHashMap::default(), bindings };
        self.add_params(&mut frame, RegionId::ROOT)?;
        let result = self.residual_body(&mut frame, RegionId::ROOT)?;
        self.builder.finish(result, Signature::of(function.func_type(), &function.attrs))
    }

    /// The bindings inside a function of type `ty` that stays in the code. Its own names stand for themselves, but for
    /// a dimension whose name is taken.
    fn declare(&mut self, ty: &FuncType, outer: &Bindings) -> Rc<Bindings> {
        let variables: Vec<Ty> = ty.type_params.iter().copied().map(Ty::var).collect();
        let mut bindings = Bindings::of_types(&ty.type_params, &variables).within(outer);
        for &dim in ty.params.iter().flat_map(Ty::tensors).flat_map(|tensor| &tensor.dims) {
            if let Dim::Named(name) = dim
                && bindings.dim_of(name).is_none()
            {
                bindings.set_dim(name, if self.declared_dims.insert(name) { dim } else { Dim::Unknown });
            }
        }
        Rc::new(bindings)
    }

    fn add_params(&mut self, frame: &mut Frame<'m>, region: RegionId) -> Result<()> {
        let old = frame.function;
        for &param in &old[region].params {
            self.take_span(old, param);
            let node = self.builder.param(old[param].name.clone(), frame.ty(param))?;
            frame.values.insert(param, self.dynamic(node));
        }
        if let Some(recur) = old[region].recur {
            let node = self.builder.recur(frame.ty(recur))?;
            frame.values.insert(recur, self.dynamic(node));
        }
        Ok(())
    }

    fn take_span(&mut self, old: &Function, id: NodeId) {
        if old.source == self.builder.source {
            self.builder.set_span(old[id].span);
        }
    }

    /// Evaluates a region into the builder's current one, and gives the node of its result.
    fn residual_body(&mut self, frame: &mut Frame<'m>, region: RegionId) -> Result<NodeId> {
        self.inlining.dynamic_depth += 1;
        let outcome = self.region(frame, region)?;
        let result = self.finish(outcome)?;
        let node = self.node_of(result)?;
        self.inlining.dynamic_depth -= 1;
        Ok(node)
    }

    pub fn build_closure(&mut self, closure: &Closure<'m>) -> Result<NodeId> {
        let &Closure { function, lambda: id, .. } = closure;
        let (Some(lambda), Some(ty)) = (function.as_lambda(id), function.ty(id).as_func()) else {
            bail!(Internal, "a closure is not a function")
        };
        // A function that makes a closure of itself, as a stream does, would be unfolded for ever.
        let (is_first, was_frozen) = (self.building.insert(Site::new(function, id)), self.frozen);
        self.frozen |= !is_first || (lambda.attrs.is_kernel() && !self.opens_kernels);
        let bindings = self.declare(ty, &closure.bindings);
        let mut frame = Frame { function, values: closure.captured.iter().copied().collect(), bindings };
        self.builder.begin_region()?;
        self.add_params(&mut frame, lambda.body)?;
        let result = self.residual_body(&mut frame, lambda.body)?;
        let body = self.builder.end_region(result)?;
        self.frozen = was_frozen;
        if is_first {
            self.building.remove(&Site::new(function, id));
        }
        let signature =
            Signature { result: Some(frame.bindings.apply(&ty.result)), ..Signature::of(ty, &lambda.attrs) };
        let node = self.builder.lambda(body, signature)?;
        self.builder.set_name(node, function[id].name.clone());
        Ok(node)
    }

    fn region(&mut self, frame: &mut Frame<'m>, region: RegionId) -> Result<Outcome> {
        let old = frame.function;
        let (nodes, result) = (&old[region].nodes, old[region].result);
        deep(|| {
            for &id in nodes {
                self.cancel.check()?;
                self.inlining.count_step();
                self.take_span(old, id);
                let first_new = self.builder.node_count();
                let outcome = self.node(frame, id)?;
                if id == result && nodes.last() == Some(&id) {
                    return Ok(outcome);
                }
                let value = self.finish(outcome)?;
                if let Some(node) = self[value].node.some().filter(|node| node.index() >= first_new) {
                    self.builder.set_name(node, old[id].name.clone());
                }
                self.bind(frame, id, value)?;
            }
            Ok(Outcome::Done(frame.values[&result]))
        })
    }

    /// Where the old node has a fixed dimension and `value` has `?`, the check that a call made stays, as a call.
    fn bind(&mut self, frame: &mut Frame<'m>, id: NodeId, mut value: Value) -> Result<()> {
        let given = &self[value].ty;
        if given.has_open_dims() && given.is_first_order() {
            let wanted = frame.ty(id);
            let dims = wanted.tensors().zip(given.tensors()).flat_map(|(a, b)| a.dims.iter().zip(&b.dims));
            if dims.into_iter().any(|(wanted, given)| wanted.fixed().is_some() && given.fixed().is_none()) {
                let node = self.node_of(value)?;
                let body = self.builder.region(|builder| builder.param(None, wanted))?;
                let check = self.builder.lambda(body, Signature::default())?;
                let checked = self.builder.call(check, &[node])?;
                value = self.dynamic(checked);
            }
        }
        frame.values.insert(id, value);
        Ok(())
    }

    fn node(&mut self, frame: &mut Frame<'m>, id: NodeId) -> Result<Outcome> {
        let old = frame.function;
        let args: Values = old.operands(id).iter().map(|operand| frame.values[operand]).collect();
        let value = match old.kind(id) {
            Kind::Param | Kind::Recur => frame.values[&id],
            Kind::Const(tensor) => self.known(Known::Const(tensor.clone()), old.ty(id).clone())?,
            Kind::Global(name) => self.known(Known::Global(*name), self.global_type(frame, id, *name))?,
            Kind::Op(operation) => self.operator(operation, &args, old.ty(id))?,
            Kind::Tuple => self.tuple(&args)?,
            Kind::Field(index) => self.field(args[0], *index as usize)?,
            Kind::Construct(name) => self.known(Known::Data(*name, args[..].into()), frame.ty(id))?,
            Kind::Lambda(_) => {
                let captured = self.captured(frame, id);
                let closure = Closure { function: old, lambda: id, captured, bindings: Rc::clone(&frame.bindings) };
                self.known(Known::Closure(Rc::new(closure)), frame.ty(id))?
            }
            Kind::Call => {
                let call = Call { callee: args[0], args: args[1..].into(), ty: frame.ty(id), site: Site::new(old, id) };
                return Ok(Outcome::Call(call));
            }
            Kind::If(branches) => return self.if_else(frame, id, args[0], *branches),
            Kind::Match(cases) => return self.match_arms(frame, id, args[0], cases),
            Kind::RefNew => self.known(Known::Reference { first: args[0], content: args[0] }, frame.ty(id))?,
            Kind::RefRead => self.read(args[0])?,
            Kind::RefWrite => self.write(args[0], args[1])?,
        };
        Ok(Outcome::Done(value))
    }

    /// The named dimensions in a global's own type are not the caller's.
    fn global_type(&self, frame: &Frame, id: NodeId, name: Symbol) -> Ty {
        let ty = frame.function.ty(id);
        if self.module.get(name).is_some_and(|global| global.func_ty() == ty) { ty.clone() } else { frame.ty(id) }
    }

    /// What the regions of `id` read from around them.
    fn captured(&mut self, frame: &Frame, id: NodeId) -> Vec<(NodeId, Value)> {
        let old = frame.function;
        let find = || old.kind(id).regions().into_iter().flat_map(|region| old.captures(region)).collect();
        let ids = self.captures.entry(Site::new(old, id)).or_insert_with(find);
        ids.iter().map(|id| (*id, frame.values[id])).collect()
    }

    fn operator(&mut self, operation: &Operation, args: &[Value], ty: &Ty) -> Result<Value> {
        if let Some(tensor) = self.fold(operation, args, ty) {
            let ty = Ty::of(tensor.view());
            return self.known(Known::Const(tensor), ty);
        }
        let args = self.nodes_of(args)?;
        let node = self.builder.apply(operation.clone(), &args)?;
        Ok(self.dynamic(node))
    }

    /// Zeros and ones stay symbolic, and what would fail is left to fail at run time.
    fn fold(&self, operation: &Operation, args: &[Value], ty: &Ty) -> Option<Tensor> {
        let constant = |&arg: &Value| if let Known::Const(tensor) = &self[arg].known { Some(tensor) } else { None };
        let is_small = |arg| constant(arg).is_some_and(|tensor| tensor.len() <= MAX_FOLDED_ELEMENTS);
        if self.frozen || args.len() == operation.op.shape_only.len() || !args.iter().all(is_small) {
            return None;
        }
        let elements = Dim::product(ty.as_tensor()?.dims.iter().copied()).fixed()?;
        let types: Vec<Ty> = args.iter().map(|&arg| self[arg].ty.clone()).collect();
        let inputs: Vec<Tensor> = args.iter().filter_map(constant).cloned().collect();
        (elements <= MAX_FOLDED_ELEMENTS).then(|| ops::evaluate(operation, &types, &inputs, None).ok()?.1.pop())?
    }

    fn tuple(&mut self, fields: &[Value]) -> Result<Value> {
        self.known(Known::Tuple(fields.into()), Ty::tuple(fields.iter().map(|&field| self[field].ty.clone())))
    }

    fn field(&mut self, tuple: Value, index: usize) -> Result<Value> {
        if let Known::Tuple(fields) = &self[tuple].known {
            return Ok(fields[index]);
        }
        let node = self.builder.field(self[tuple].node, index)?;
        Ok(self.dynamic(node))
    }

    fn read(&mut self, reference: Value) -> Result<Value> {
        if let Known::Reference { content, .. } = self[reference].known {
            return Ok(content);
        }
        let node = self.builder.ref_read(self[reference].node)?;
        Ok(self.dynamic(node))
    }

    fn write(&mut self, reference: Value, value: Value) -> Result<Value> {
        if let Known::Reference { content, .. } = &mut self[reference].known {
            *content = value;
        } else {
            let value = self.node_of(value)?;
            self.builder.ref_write(self[reference].node, value)?;
        }
        self.tuple(&[])
    }

    fn if_else(&mut self, frame: &mut Frame<'m>, id: NodeId, test: Value, branches: [RegionId; 2]) -> Result<Outcome> {
        if let Known::Const(test) = &self[test].known {
            let taken = usize::from(test.uniform_value() == Some(0.0));
            return self.region(frame, branches[taken]);
        }
        let test = self.before_branches(frame, id, test)?;
        let mut branch = |region| {
            self.builder.begin_region()?;
            let result = self.residual_body(frame, region)?;
            self.builder.end_region(result)
        };
        let (then, otherwise) = (branch(branches[0])?, branch(branches[1])?);
        let node = self.builder.if_else(test, then, otherwise)?;
        Ok(Outcome::Done(self.dynamic(node)))
    }

    /// Readies a choice that is made at run time, and gives the node that decides it.
    fn before_branches(&mut self, frame: &Frame, id: NodeId, subject: Value) -> Result<NodeId> {
        let captured = self.captured(frame, id);
        self.escape(captured.into_iter().map(|(_, value)| value))?;
        self.node_of(subject)
    }

    fn match_arms(&mut self, frame: &mut Frame<'m>, id: NodeId, subject: Value, cases: &Match) -> Result<Outcome> {
        let old = frame.function;
        for Arm { pattern, body } in &cases.arms {
            let mut bound = Values::new();
            match self.fits(subject, pattern, &mut bound)? {
                Some(false) => {}
                Some(true) => {
                    old[*body]
                        .params
                        .iter()
                        .zip(bound)
                        .try_for_each(|(&param, value)| self.bind(frame, param, value))?;
                    return self.region(frame, *body);
                }
                None => break,
            }
        }
        let subject = self.before_branches(frame, id, subject)?;
        let mut arms = Vec::new();
        for Arm { pattern, body } in &cases.arms {
            for (&param, node) in old[*body].params.iter().zip(self.builder.begin_arm(subject, pattern)?) {
                self.builder.set_name(node, old[param].name.clone());
                let value = self.dynamic(node);
                self.bind(frame, param, value)?;
            }
            let result = self.residual_body(frame, *body)?;
            arms.push(Arm { pattern: pattern.clone(), body: self.builder.end_region(result)? });
        }
        let node = self.builder.match_arms(subject, arms, cases.partial)?;
        Ok(Outcome::Done(self.dynamic(node)))
    }

    /// `None` where only a run can tell.
    fn fits(&mut self, value: Value, pattern: &MatchPattern, bound: &mut Values) -> Result<Option<bool>> {
        let fields: Values = match (pattern, &self[value].known) {
            (MatchPattern::Wildcard, _) => Values::new(),
            (MatchPattern::Bind, _) => {
                bound.push(value);
                Values::new()
            }
            (MatchPattern::Tuple(all), _) => (0..all.len()).map(|at| self.field(value, at)).collect::<Result<_>>()?,
            (MatchPattern::Construct(wanted, _), Known::Data(name, fields)) if wanted == name => fields[..].into(),
            (MatchPattern::Construct(..), Known::Data(..)) => return Ok(Some(false)),
            (MatchPattern::Construct(..), _) => return Ok(None),
        };
        let mut verdict = Some(true);
        for (field, pattern) in fields.into_iter().zip(pattern.fields()) {
            match deep(|| self.fits(field, pattern, bound))? {
                Some(false) => return Ok(Some(false)),
                Some(true) => {}
                None => verdict = None,
            }
        }
        Ok(verdict)
    }

    fn finish(&mut self, mut outcome: Outcome) -> Result<Value> {
        let level = self.inlining.level();
        let value = loop {
            let call = match outcome {
                Outcome::Done(value) => break value,
                Outcome::Call(call) => call,
            };
            let Some((mut frame, body)) = self.enter(&call)? else {
                let (callee, args) = (self.node_of(call.callee)?, self.nodes_of(&call.args)?);
                let node = self.builder.call_expecting(callee, &args, Some(&call.ty))?;
                break self.dynamic(node);
            };
            outcome = self.region(&mut frame, body)?;
        };
        self.inlining.leave_to(level);
        Ok(value)
    }

    /// The frame and the body of a call that is to be inlined.
    fn enter(&mut self, call: &Call) -> Result<Option<(Frame<'m>, RegionId)>> {
        let known = self[call.callee].known.clone();
        let (callee, function, body, ty, attrs) = match &known {
            Known::Global(name) => {
                let function: &Function = self.module.function(name)?;
                (Callee::Global(*name), function, RegionId::ROOT, function.func_ty(), &function.attrs)
            }
            Known::Closure(closure) => {
                let function = closure.function;
                let Some(lambda) = function.as_lambda(closure.lambda) else { return Ok(None) };
                (Callee::Closure(call.callee), function, lambda.body, function.ty(closure.lambda), &lambda.attrs)
            }
            _ => return Ok(None),
        };
        let stays = self.frozen || (attrs.is_kernel() && !self.opens_kernels);
        let Some(ty) = ty.as_func().filter(|_| !stays) else { return Ok(None) };
        if !self.inlining.enter(callee, call.site, self.builder.node_count()) {
            return Ok(None);
        }
        let mut frame = Frame { function, values: FxHashMap::default(), bindings: Rc::default() };
        if let Known::Closure(closure) = &known {
            frame.values.extend(closure.captured.iter().copied());
            frame.values.extend(function[body].recur.map(|recur| (recur, call.callee)));
            frame.bindings = Rc::clone(&closure.bindings);
        }
        let is_outer = |name| frame.bindings.dim_of(name).is_some();
        let mut own = Bindings::for_call(ty, is_outer);
        if !own.is_empty() {
            ty.params.iter().zip(&call.args).for_each(|(formal, &arg)| own.learn(formal, &self[arg].ty));
            own.learn_missing(&ty.result, &call.ty);
            own.fill_missing(Ty::unit);
            frame.bindings = Rc::new(own.within(&frame.bindings));
        }
        function[body]
            .params
            .iter()
            .zip(&call.args)
            .try_for_each(|(&param, &arg)| self.bind(&mut frame, param, arg))?;
        Ok(Some((frame, body)))
    }
}
