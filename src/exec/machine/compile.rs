//! Compiles the nodes of a function. Tuples and known functions stay symbolic until an instruction needs them as values,
//! so that they part no blocks. `calls.rs` compiles the functions themselves.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::calls::Tail;
use super::draft::{Atoms, Draft, Line};
use super::functions::Functions;
use super::weights::part_from_weights;
use super::{Action, Code, Compiled, Program, registers};
use crate::exec::Options;
use crate::exec::keys::with_key_as_input;
use crate::exec::plan::{Atom, Check, Origin, Var};
use crate::exec::prepare::prepare;
use crate::ir::{Dim, Function, Kind, Match, Module, NodeId, RegionId, Ty};
use crate::ops;
use crate::support::{Result, Symbol, bail, checkpoint, deep, error};

/// What is known of a value.
#[derive(Clone)]
pub enum Known {
    Atom(Atom),
    Tuple(Rc<[Known]>),
    Global(Symbol),
    /// A closure, and its number among the [`Functions`].
    Local(Var, usize),
}

impl From<Var> for Known {
    fn from(var: Var) -> Self {
        Known::Atom(Atom::Var(var))
    }
}

/// One pass through a function's body.
pub struct Scope {
    pub function: Arc<Function>,
    pub values: FxHashMap<NodeId, Known>,
    /// The values of the names of dimensions, where an attribute needs one.
    pub sizes: Vec<(Symbol, Var)>,
}

impl Scope {
    pub fn origin(&self, node: NodeId) -> Origin {
        Origin { function: self.function.clone(), node }
    }

    pub fn size_of(&self, name: &Symbol) -> Option<Var> {
        self.sizes.iter().find(|(known, _)| known == name).map(|(_, var)| *var)
    }
}

pub struct Compiler<'a> {
    pub functions: Functions<'a>,
    pub draft: Draft,
    /// Without dynamic dimensions, every value has the type that it is declared to have.
    pub checks_types: bool,
}

pub struct Compilation {
    pub code: Compiled,
    /// As the host knows it, without its weights.
    pub entry: Arc<Function>,
    /// Whether the code takes the run's key after the entry's inputs.
    pub takes_key: bool,
}

pub fn compile(module: &Module, options: &Options) -> Result<Compilation> {
    let keyed = with_key_as_input(module, &options.entry)?;
    let mut code = generate(&prepare(keyed.as_ref().unwrap_or(module), options)?, options)?;
    let entry = part_from_weights(&mut code, module.function(&options.entry)?, options.module_stays);
    Ok(Compilation { code, entry, takes_key: keyed.is_some() })
}

fn generate(module: &Module, options: &Options) -> Result<Compiled> {
    let entry = module.function(&options.entry)?;
    let has_dynamic_dims = |function: &Function| function.ids().any(|id| function.ty(id).has_dynamic_dims());
    let checks_types = module.functions().iter().any(|(_, function)| has_dynamic_dims(function));
    let mut compiler = Compiler { functions: Functions::new(module, options), draft: Draft::new(false), checks_types };

    let inputs: Vec<Var> =
        entry.flat_inputs()?.into_iter().map(|input| compiler.draft.variable(input.ty.into())).collect();
    compiler.entry(entry, &inputs)?;
    let mut draft = std::mem::take(&mut compiler.draft);
    registers::prune(&mut draft);
    if let Some(block) = registers::as_one_block(&mut draft, &inputs) {
        return Ok(Compiled::Straight(block));
    }

    let mut program = Program { codes: Vec::new(), blocks: Vec::new() };
    let (mut next, mut pending) = (Some((0, draft, inputs)), Vec::new());
    while let Some((number, draft, incoming)) = next {
        let code = registers::allocate(draft, &incoming, &mut program.blocks);
        pending.extend(code.instructions.iter().filter_map(|instruction| match instruction.action {
            Action::Closure(code) | Action::Call { code: Some(code), .. } => Some(code),
            _ => None,
        }));
        program.codes.resize_with(compiler.functions.count(), Code::default);
        program.codes[number as usize] = code;
        next = None;
        while let Some(number) = pending.pop_if(|_| next.is_none()) {
            next = compiler.code(number)?.map(|(mut draft, incoming)| {
                registers::prune(&mut draft);
                (number, draft, incoming)
            });
        }
    }
    Ok(Compiled::Program(program))
}

impl Compiler<'_> {
    /// The value of `region`, whose parameters are in the scope. `None` where it has returned already.
    pub fn region(&mut self, scope: &mut Scope, region: RegionId, tail: Tail) -> Result<Option<Known>> {
        let function = scope.function.clone();
        let (nodes, result) = (&function[region].nodes, function[region].result);
        for &id in nodes {
            checkpoint()?;
            let tail = tail.filter(|_| id == result && nodes.last() == Some(&id));
            let value = self.node(scope, id, tail).map_err(|error| error.at(function.place(id)))?;
            let Some(value) = value else { return Ok(None) };
            scope.values.insert(id, value);
        }
        Ok(Some(scope.values[&result].clone()))
    }

    fn node(&mut self, scope: &mut Scope, id: NodeId, tail: Tail) -> Result<Option<Known>> {
        let origin = &scope.origin(id);
        let (function, ty) = (&origin.function, origin.function.ty(id));
        let operands: smallvec::SmallVec<[Known; 3]> =
            function.operands(id).iter().map(|operand| scope.values[operand].clone()).collect();
        Ok(Some(match function.kind(id) {
            Kind::Const(tensor) => Known::Atom(Atom::Constant(tensor.clone())),
            Kind::Global(name) => Known::Global(name.clone()),
            Kind::Op(operation) => {
                if !origin.operand_types().chain([ty]).all(Ty::is_first_order) {
                    return match &operands[..] {
                        [passed_on, ..] if origin.operand_types().next() == Some(ty) => Ok(Some(passed_on.clone())),
                        _ => bail!(Unsupported, "{} takes only tensors and tuples", operation.op.name),
                    };
                }
                let mut args = self.tensors(operands.iter().zip(origin.operand_types()), origin);
                for name in operation.size_names() {
                    args.push(Atom::Var(
                        scope.size_of(&name).ok_or_else(|| error!(Internal, "`{name}` has no value"))?,
                    ));
                }
                if operation.op == &ops::COMPILED_REGION && !self.functions.host.is_inside_kernel {
                    return self.compiled_region(args, origin).map(Some);
                }
                let mut results = Vec::new();
                let value = self.fresh(ty, &mut results);
                self.draft.apply(args, &results, origin);
                value
            }
            Kind::Tuple => Known::Tuple(operands.into_iter().collect()),
            Kind::Field(index) => self.field(&operands[0], *index as usize, ty, origin),
            Kind::Call => return deep(|| self.call(&operands[0], &operands[1..], tail, origin)),
            Kind::Lambda(lambda) => self.lambda(scope, lambda.body, origin),
            Kind::If(branches) => return deep(|| self.if_else(scope, &operands[0], *branches, tail, origin)),
            Kind::Match(cases) => return deep(|| self.match_arms(scope, &operands[0], cases, tail, origin)),
            Kind::Construct(name) => self.compute(Action::Construct(name.clone()), &operands, ty, origin).into(),
            Kind::RefNew => self.compute(Action::Reference, &operands, ty, origin).into(),
            Kind::RefRead => {
                let content = self.compute(Action::Field(0), &operands, ty, origin).into();
                self.check([(&content, ty)], origin);
                content
            }
            Kind::RefWrite => {
                self.compute(Action::Write, &operands, ty, origin);
                Known::Tuple([].into())
            }
            other => bail!(Internal, "{} stands among the nodes of a region", other.describe()),
        }))
    }

    /// The result of an instruction that goes straight on.
    pub fn compute(&mut self, action: Action, operands: &[Known], ty: &Ty, origin: &Origin) -> Var {
        let args = operands.iter().map(|operand| self.atom(operand, origin)).collect();
        let result = self.draft.variable(ty.clone());
        self.draft.instruction(action, args, &[result], origin);
        result
    }

    /// `value` as the machine holds it.
    pub fn atom(&mut self, value: &Known, origin: &Origin) -> Atom {
        let (action, parts) = match value {
            Known::Atom(atom) => return atom.clone(),
            Known::Local(closure, _) => return Atom::Var(*closure),
            Known::Tuple(fields) => (Action::Tuple, &fields[..]),
            Known::Global(name) => (Action::Closure(self.functions.code_of_global(name)), &[][..]),
        };
        Atom::Var(deep(|| self.compute(action, parts, &Ty::unit(), origin)))
    }

    pub fn field(&mut self, tuple: &Known, index: usize, ty: &Ty, origin: &Origin) -> Known {
        match tuple {
            Known::Tuple(fields) => fields[index].clone(),
            _ => self.compute(Action::Field(index), std::slice::from_ref(tuple), ty, origin).into(),
        }
    }

    /// A value of the first-order type `ty`, with a new variable for each tensor.
    pub fn fresh(&mut self, ty: &Ty, vars: &mut Vec<Var>) -> Known {
        if let Some(fields) = ty.as_tuple() {
            return Known::Tuple(fields.iter().map(|field| deep(|| self.fresh(field, vars))).collect());
        }
        vars.push(self.draft.variable(ty.clone()));
        vars[vars.len() - 1].into()
    }

    /// The tensors of `values`, depth first through the tuples that their types show.
    pub fn tensors<'v>(&mut self, values: impl IntoIterator<Item = (&'v Known, &'v Ty)>, origin: &Origin) -> Atoms {
        let mut tensors = Atoms::new();
        for (value, ty) in values {
            self.visit_tensors(value, ty, origin, &mut |tensor, _| tensors.push(tensor));
        }
        tensors
    }

    fn visit_tensors(&mut self, value: &Known, ty: &Ty, origin: &Origin, visit: &mut dyn FnMut(Atom, &Ty)) {
        if ty.as_tensor().is_some() {
            return visit(self.atom(value, origin), ty);
        }
        for (index, ty) in ty.as_tuple().unwrap_or_default().iter().enumerate() {
            let field = self.field(value, index, ty, origin);
            deep(|| self.visit_tensors(&field, ty, origin, visit));
        }
    }

    /// Has the run check that `values` have the types beside them, in which each name is one size.
    pub fn check<'v>(&mut self, values: impl IntoIterator<Item = (&'v Known, &'v Ty)>, origin: &Origin) {
        let checks_types = self.checks_types;
        let (args, check) = self.declared(values.into_iter().filter(|_| checks_types), origin);
        if !args.is_empty() {
            self.draft.check(check, args, origin);
        }
    }

    /// The tensors of `values` of whose shapes the types beside them say something, and what they say.
    pub fn declared<'v>(
        &mut self,
        values: impl Iterator<Item = (&'v Known, &'v Ty)>,
        origin: &Origin,
    ) -> (Atoms, Check) {
        let (mut args, mut declared) = (Atoms::new(), Vec::new());
        for (value, ty) in values {
            self.visit_tensors(value, ty, origin, &mut |tensor, ty| {
                if let Some(ty) = ty.as_tensor().filter(|ty| !ty.dims.iter().all(Dim::is_unknown_or_fresh)) {
                    args.push(tensor);
                    declared.push(ty.clone());
                }
            });
        }
        (args, Check { declared })
    }

    fn if_else(
        &mut self,
        scope: &mut Scope,
        condition: &Known,
        [then, otherwise]: [RegionId; 2],
        tail: Tail,
        origin: &Origin,
    ) -> Result<Option<Known>> {
        let condition = self.atom(condition, origin);
        if let Atom::Constant(condition) = &condition {
            return self.region(scope, if condition.view().get_i64(0) != 0 { then } else { otherwise }, tail);
        }
        let (fork, second) = (self.fork(tail, origin), self.draft.label());
        self.draft.control(Action::JumpUnless(second), [condition], &[], origin);
        self.branch(scope, then, &fork)?;
        self.draft.boundary(Line::Label(second));
        self.branch(scope, otherwise, &fork)?;
        Ok(self.join(fork))
    }

    fn match_arms(
        &mut self,
        scope: &mut Scope,
        value: &Known,
        cases: &Match,
        tail: Tail,
        origin: &Origin,
    ) -> Result<Option<Known>> {
        let (function, value) = (&origin.function, self.atom(value, origin));
        let fork = self.fork(tail, origin);
        for arm in &cases.arms {
            let (next, params) = (self.draft.label(), &function[arm.body].params);
            let bound: Vec<Var> = params.iter().map(|&param| self.draft.variable(function.ty(param).clone())).collect();
            self.draft.control(Action::Match(Box::new(arm.pattern.clone()), next), [value.clone()], &bound, origin);
            for (&param, var) in params.iter().zip(bound) {
                self.check([(&var.into(), function.ty(param))], &scope.origin(param));
                scope.values.insert(param, var.into());
            }
            self.branch(scope, arm.body, &fork)?;
            self.draft.boundary(Line::Label(next));
        }
        if cases.partial {
            self.draft.control(Action::Unmatched, [value], &[], origin);
        }
        Ok(self.join(fork))
    }

    fn fork<'f>(&mut self, tail: Tail<'f>, origin: &'f Origin) -> Fork<'f> {
        let result = self.draft.variable(origin.function.ty(origin.node).clone());
        self.draft.boundary(Line::Declare(result));
        Fork { result, end: self.draft.label(), tail, origin }
    }

    fn branch(&mut self, scope: &mut Scope, region: RegionId, fork: &Fork) -> Result<()> {
        match (self.region(scope, region, fork.tail)?, fork.tail) {
            (None, _) => {}
            (Some(value), Some(promised)) => self.leave(&value, promised, fork.origin),
            (Some(value), None) => {
                let value = self.atom(&value, fork.origin);
                self.draft.control(Action::Join, [value], &[fork.result], fork.origin);
                self.draft.control(Action::Jump(fork.end), [], &[], fork.origin);
            }
        }
        Ok(())
    }

    fn join(&mut self, fork: Fork) -> Option<Known> {
        self.draft.boundary(Line::Label(fork.end));
        fork.tail.is_none().then(|| fork.result.into())
    }
}

/// The branches of one `if` or `match`.
struct Fork<'f> {
    result: Var,
    end: usize,
    tail: Tail<'f>,
    origin: &'f Origin,
}
