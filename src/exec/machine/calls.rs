//! Compiles functions and calls. A call of a known function is inlined, unless that function is under way already.

use std::rc::Rc;
use std::sync::Arc;

use super::Action;
use super::compile::{Compiler, Known, Scope};
use super::draft::{Atoms, Draft, Line, OwnCode};
use super::functions::Body;
use super::passing::Passing;
use crate::exec::HostKernel;
use crate::exec::plan::{Atom, HostCall, Measure, Origin, Task, Var};
use crate::ir::{Function, NodeId, RegionId, Ty, given_names};
use crate::ops::CompiledAttrs;
use crate::support::{Result, Symbol, bail, deep, ensure};
use crate::tensor::{DType, Tensor};

/// For a value that the function returns: the types that it is promised to have.
pub type Tail<'a> = Option<&'a [Ty]>;

impl Compiler<'_> {
    /// The code that takes the flattened `inputs` of `function` and ends the run.
    pub fn entry(&mut self, function: &Arc<Function>, inputs: &[Var]) -> Result<()> {
        let body = Body::of_global(&"".into(), function);
        let mut inputs = inputs.iter().copied();
        let args: Vec<Known> = body.param_types().map(|ty| assemble(ty, &mut inputs)).collect();
        let (mut pending, mut results) = (Vec::from_iter(self.expand(&body, body.scope(), &args, None)?), Atoms::new());
        while let Some(value) = pending.pop() {
            match &value {
                Known::Tuple(fields) => pending.extend(fields.iter().rev().cloned()),
                _ => results.push(self.atom(&value, &body.origin())),
            }
        }
        self.draft.control(Action::Finish, results, &[], &body.origin());
        Ok(())
    }

    /// The code with this number and its incoming variables, unless it has been compiled before.
    pub fn code(&mut self, number: u32) -> Result<Option<(Draft, Vec<Var>)>> {
        let Some((function, passings)) = self.functions.begin(number as usize)? else { return Ok(None) };
        let body = self.functions.body(function)?;
        self.draft = Draft::new(true);
        let (origin, mut incoming) = (&body.origin(), Vec::new());
        let received = |(passing, ty): (&Passing, &Ty)| passing.receive(ty, &mut self.draft, &mut incoming);
        let args: Vec<Known> = passings.iter().zip(body.param_types()).map(received).collect();
        let closure = self.draft.variable(Ty::unit());
        incoming.push(closure);

        let mut fields = 0..;
        let mut load = |ty: &Ty| self.compute(Action::Field(fields.next().unwrap_or(0)), &[closure.into()], ty, origin);
        let captured = |(id, value): &(NodeId, Known)| (*id, renamed(value, body.function.ty(*id), &mut load));
        let mut captured: Vec<_> = body.captured.iter().map(captured).collect();
        let size = |(name, _): &(Symbol, Var)| (name.clone(), load(&Ty::scalar(DType::I64)));
        let sizes: Vec<_> = body.captured_sizes.iter().map(size).collect();
        sizes.iter().for_each(|(_, var)| self.draft.mark_as_size(*var));
        captured.iter_mut().for_each(|(_, value)| self.forget_open_closures(value));
        let loaded =
            captured.iter().flat_map(|(_, value)| variables(value)).chain(sizes.iter().map(|(_, var)| *var)).collect();
        let start = self.draft.label();
        self.draft.own = Some(OwnCode { number, closure, start, captured: loaded });
        self.draft.boundary(Line::Label(start));
        captured.extend(body.function[body.region].recur.map(|recur| (recur, Known::Local(closure, function))));

        self.functions.under_way = vec![function];
        self.check(args.iter().zip(body.param_types()), origin);
        let scope = Scope { function: body.function.clone(), values: captured.into_iter().collect(), sizes };
        self.expand(&body, scope, &args, Some(&[]))?;
        Ok(Some((std::mem::take(&mut self.draft), incoming)))
    }

    /// What a closure captured is not at hand in another function's code, so it cannot be inlined there.
    fn forget_open_closures(&self, value: &mut Known) {
        match value {
            Known::Local(var, number) => {
                if !self.functions.is_closed(*number) {
                    *value = (*var).into();
                }
            }
            Known::Tuple(fields) => Rc::make_mut(fields).iter_mut().for_each(|x| deep(|| self.forget_open_closures(x))),
            Known::Atom(_) | Known::Global(_) => {}
        }
    }

    pub fn lambda(&mut self, scope: &Scope, region: RegionId, origin: &Origin) -> Known {
        let body = Body::of_local(scope, region);
        let fields: Vec<Known> = body.captured_variables().into_iter().map(Known::from).collect();
        let number = self.functions.add(Some(body));
        Known::Local(self.compute(Action::Closure(number as u32), &fields, &Ty::unit(), origin), number)
    }

    pub fn call(&mut self, callee: &Known, args: &[Known], tail: Tail, origin: &Origin) -> Result<Option<Known>> {
        let ty = origin.function.ty(origin.node);
        let (known, closure) = match callee {
            Known::Global(name) => (Some(self.functions.code_of_global(name) as usize), None),
            Known::Local(_, number) => (Some(*number), Some(callee)),
            _ => (None, Some(callee)),
        };
        if let Some(number) = known
            && let body = self.functions.body(number)?
            && self.functions.should_inline(number, &body)
        {
            self.check(args.iter().zip(body.param_types()), origin);
            self.functions.under_way.push(number);
            let result = self.expand(&body, body.scope(), args, tail);
            self.functions.under_way.pop();
            return result;
        }

        let (code, mut args) = match known {
            Some(function) => self.pass(function, args, origin).map(|(code, args)| (Some(code), args))?,
            None => (None, args.iter().map(|arg| self.atom(arg, origin)).collect()),
        };
        let closure = closure.map(|closure| self.atom(closure, origin));
        let is_tail = tail.is_some_and(|promised| promised.iter().all(|promised| implies(ty, promised)));
        let is_callee = |own: &&OwnCode| {
            code == Some(own.number) && closure.as_ref().is_none_or(|closure| closure.var() == Some(own.closure))
        };
        let repeat = self.draft.own.as_ref().filter(is_callee).filter(|_| is_tail).map(|own| Action::Repeat(own.start));
        args.extend(closure.filter(|_| repeat.is_none()));
        if is_tail {
            self.draft.control(repeat.unwrap_or(Action::Call { code, is_tail: true }), args, &[], origin);
            return Ok(None);
        }
        let result = self.draft.variable(ty.clone());
        self.draft.control(Action::Call { code, is_tail: false }, args, &[result], origin);
        self.check([(&result.into(), ty)], origin);
        Ok(Some(result.into()))
    }

    /// Compiles `body` on `args` where the draft stands. In tail position it returns too.
    fn expand(&mut self, body: &Body, mut scope: Scope, args: &[Known], tail: Tail) -> Result<Option<Known>> {
        let (origin, declared) = (&body.origin(), body.result_type());
        scope.values.extend(body.params().iter().copied().zip(args.iter().cloned()));
        self.measure(body, &mut scope, args);
        let own_promise =
            (self.checks_types && body.function.ty(origin.node).without_fresh_dims() != *declared).then_some(declared);
        let promised = tail.map(|promised| promised.iter().chain(own_promise).cloned().collect::<Vec<_>>());

        let result = match self.functions.host.find(&body.function, body.region, body.attrs())? {
            Some(host) => Some(self.host_call(host, body, &mut scope, args)?),
            None => self.region(&mut scope, body.region, promised.as_deref())?,
        };
        match (&result, promised) {
            (Some(result), Some(promised)) => self.leave(result, &promised, origin),
            (Some(result), None) if own_promise.is_some() => {
                let naming = args.iter().zip(body.param_types()).filter(|_| declared.has_named_dims());
                self.check(naming.chain([(result, declared)]), origin);
            }
            _ => {}
        }
        Ok(result.filter(|_| tail.is_none()))
    }

    /// Gives the scope the sizes that the parameters of `body` name.
    fn measure(&mut self, body: &Body, scope: &mut Scope, args: &[Known]) {
        let wanted = given_names(body.param_types().filter(|_| body.uses_sizes), |name| scope.size_of(name).is_some());
        if wanted.is_empty() {
            return;
        }
        let origin = &body.origin();
        let (mut tensors, arguments) = self.declared(args.iter().zip(body.param_types()), origin);
        tensors.extend(scope.sizes.iter().map(|(_, var)| Atom::Var(*var)));
        let known = scope.sizes.iter().map(|(name, _)| name.clone()).collect();
        let results: Vec<Var> = wanted.iter().map(|_| self.draft.variable(Ty::scalar(DType::I64))).collect();
        results.iter().for_each(|&var| self.draft.mark_as_size(var));
        scope.sizes.extend(wanted.iter().cloned().zip(results.iter().copied()));
        self.draft.item(Task::Measure(Box::new(Measure { arguments, known, wanted })), tensors, &results, origin);
    }

    /// Returns from the code.
    pub fn leave(&mut self, value: &Known, promised: &[Ty], origin: &Origin) {
        promised.iter().for_each(|ty| self.check([(value, ty)], origin));
        let value = self.atom(value, origin);
        self.draft.control(Action::Return, [value], &[], origin);
    }

    fn host_call(
        &mut self,
        (name, kernel): (String, HostKernel),
        body: &Body,
        scope: &mut Scope,
        args: &[Known],
    ) -> Result<Known> {
        let (origin, ty) = (&body.origin(), body.result_type());
        let is_plain = body.param_types().chain([ty]).all(Ty::is_first_order);
        ensure!(is_plain, Unsupported, "the kernel `{name}` stands for a function that is not of tensors alone");
        let mut tensors = self.tensors(args.iter().zip(body.param_types()), origin);
        let arguments = tensors.len();
        let fixed: Option<Vec<_>> = ty.tensors().map(|result| Some((result.dtype, result.fixed_shape()?))).collect();
        // Only the body can say what dynamic shapes come to. A plan that needs just those does none of its work.
        if fixed.is_none() {
            self.functions.host.is_inside_kernel = true;
            let model = self.region(scope, body.region, None)?;
            self.functions.host.is_inside_kernel = false;
            tensors.extend(self.tensors(model.iter().zip([ty]), origin));
        }
        let mut results = Vec::new();
        let value = self.fresh(ty, &mut results);
        let call = HostCall { name, kernel, arguments, results: fixed.unwrap_or_default() };
        self.draft.item(Task::Host(Box::new(call)), tensors, &results, origin);
        Ok(value)
    }

    /// The `compiled_region` at `origin`. `args` are its code, its inputs and the values of the names in its attributes.
    pub fn compiled_region(&mut self, mut args: Atoms, origin: &Origin) -> Result<Known> {
        let (attrs, ty) = (CompiledAttrs::of(origin.operation()), origin.function.ty(origin.node));
        // The plan has no use for the code, and does not hold it.
        let no_code = Atom::Constant(Tensor::zeros(DType::U8, &[0])?);
        let Atom::Constant(code) = std::mem::replace(&mut args[0], no_code) else {
            bail!(Unsupported, "the code of `{}` must be a constant", attrs.symbol);
        };
        let (kernel, arguments) = (self.functions.host.load(&attrs, &code)?, attrs.input_dtypes.len());
        let mut tensors = Atoms::from_iter(args[1..=arguments].iter().cloned());
        let mut fixed = Vec::from_iter(ty.tensors().filter_map(|result| Some((result.dtype, result.fixed_shape()?))));
        // The operator itself checks the inputs' shapes and lends the results theirs, and so does no work.
        if origin.operation().is_symbolic() || origin.operand_types().any(Ty::has_dynamic_dims) {
            let mut models = Vec::new();
            self.fresh(ty, &mut models);
            self.draft.item(Task::Apply, args, &models, origin);
            tensors.extend(models.into_iter().map(Atom::Var));
            fixed.clear();
        }
        let mut results = Vec::new();
        let value = self.fresh(ty, &mut results);
        let call = HostCall { name: attrs.symbol.to_string(), kernel, arguments, results: fixed };
        self.draft.item(Task::Host(Box::new(call)), tensors, &results, origin);
        Ok(value)
    }
}

/// Whether a value of type `known` needs no check to stand as a `declared`.
fn implies(known: &Ty, declared: &Ty) -> bool {
    let dims = |ty: &Ty| ty.tensors().flat_map(|tensor| tensor.dims.clone()).collect::<Vec<_>>();
    dims(known).iter().zip(dims(declared)).all(|(known, declared)| declared.is_unknown_or_fresh() || *known == declared)
}

fn assemble(ty: &Ty, tensors: &mut dyn Iterator<Item = Var>) -> Known {
    match ty.as_tuple() {
        Some(fields) => Known::Tuple(fields.iter().map(|field| deep(|| assemble(field, tensors))).collect()),
        None => tensors.next().expect("there is a variable for each tensor").into(),
    }
}

/// The variables in `value`, depth first.
pub fn variables(value: &Known) -> Vec<Var> {
    match value {
        Known::Atom(Atom::Var(var)) | Known::Local(var, _) => vec![*var],
        Known::Tuple(fields) => fields.iter().flat_map(|field| deep(|| variables(field))).collect(),
        Known::Atom(Atom::Constant(_)) | Known::Global(_) => Vec::new(),
    }
}

/// `value` with what `new` gives for each of its [`variables`], from as much of its type as `ty` shows.
fn renamed(value: &Known, ty: &Ty, new: &mut dyn FnMut(&Ty) -> Var) -> Known {
    match value {
        Known::Atom(Atom::Var(_)) => new(ty).into(),
        Known::Local(_, number) => Known::Local(new(ty), *number),
        Known::Tuple(fields) => {
            let field = |(index, field)| deep(|| renamed(field, ty.field(index).unwrap_or(ty), new));
            Known::Tuple(fields.iter().enumerate().map(field).collect())
        }
        Known::Atom(Atom::Constant(_)) | Known::Global(_) => value.clone(),
    }
}
