//! Replaces calls by the bodies of their callees: `inline`, and `defuse-ops`, which does it to fused functions.

use rustc_hash::FxHashSet;

use crate::ir::{
    Bindings, Effects, FuncType, Function, FunctionAttrs, Kind, Module, Mutator, NodeId, Rebuild, RegionId, Ty, Uses,
};
use crate::support::{Result, Symbol, ensure};

/// Inlining can grow a program exponentially, so it may add only this many nodes to a function.
const MAX_GROWTH: usize = 10_000_000;

/// Inlines the functions that have `Inline=1`, or with `all` every one that is not recursive, fused or partitioned. A global
/// that this leaves unused is removed.
pub fn inline(module: &Module, all: bool) -> Result<Module> {
    inline_calls(module, &|attrs| !attrs.is_partitioned() && (attrs.flag("Inline") || (all && !attrs.is_primitive())))
}

/// Undoes `fuse-ops`.
pub fn defuse_ops(module: &Module) -> Result<Module> {
    inline_calls(module, &|attrs| attrs.is_primitive() && !attrs.is_partitioned())
}

type Policy<'a> = &'a dyn Fn(&FunctionAttrs) -> bool;

fn inline_calls(module: &Module, policy: Policy) -> Result<Module> {
    let (effects, mut module) = (Effects::of(module), module.clone());
    let (mut ready, named_before) = (FxHashSet::default(), named_globals(&module));
    for name in module.callees_first() {
        let old = module.function(&name)?;
        let (uses, max_nodes) = (Uses::of(old), old.node_count() + MAX_GROWTH);
        let mut inliner = Inliner { module: &module, ready: &ready, policy, uses, instances: Vec::new(), max_nodes };
        let new = old.rebuild(&module.data_types, &mut inliner)?.prune(&effects);
        if policy(&new.attrs) && new.globals().all(|callee| callee != name) {
            ready.insert(name);
        }
        module.set(name, new);
    }
    // What is inlined names no inlined function any more, except where a call had to stay.
    let named_now = named_globals(&module);
    let is_spent = |name: Symbol| ready.contains(&name) && named_before.contains(&name) && !named_now.contains(&name);
    module.retain(|name| name.as_str() == "main" || !is_spent(name));
    Ok(module)
}

fn named_globals(module: &Module) -> FxHashSet<Symbol> {
    module.functions().iter().flat_map(|(_, function)| function.globals()).collect()
}

struct Inliner<'a> {
    module: &'a Module,
    /// The globals to inline. Their own calls have been inlined.
    ready: &'a FxHashSet<Symbol>,
    policy: Policy<'a>,
    uses: Uses,
    /// The type arguments and sizes of the calls that are being inlined, outermost first.
    instances: Vec<Bindings>,
    max_nodes: usize,
}

impl Inliner<'_> {
    /// The instance of the local function that `call` calls, where that is to be inlined.
    fn local_instance(&self, function: &Function, call: NodeId) -> Option<Bindings> {
        let callee = *function.operands(call).first().filter(|_| matches!(function.kind(call), Kind::Call))?;
        let lambda = function.as_lambda(callee).filter(|lambda| (self.policy)(&lambda.attrs))?;
        let body = &function[lambda.body];
        let instance = instance(function.ty(callee).as_func()?, function.ty(body.result), function, call);
        instance.filter(|_| body.recur.is_none())
    }

    /// Whether every use of a local function is a call that is inlined, so that it need not be copied.
    fn is_spent(&self, function: &Function, lambda: NodeId) -> bool {
        let only_calls = |&user: &NodeId| {
            self.local_instance(function, user).is_some() && !function.operands(user)[1..].contains(&lambda)
        };
        lambda != function.result() && self.uses.users(lambda).iter().all(only_calls)
    }

    fn inline_global(&mut self, cx: &mut Rebuild, call: NodeId, name: Symbol) -> Result<Option<NodeId>> {
        let callee = self.module.function(&name)?;
        let Some(instance) = instance(callee.func_type(), callee.ty(callee.result()), cx.old, call) else {
            return Ok(None);
        };
        let args = cx.operands(call);
        let mut instances = self.instances.clone();
        instances.push(instance);
        Rebuild::new(callee, cx.builder).inline(&mut Instantiating(instances), RegionId::ROOT, &args[1..]).map(Some)
    }
}

/// How `call` instantiates `func`, whose body gives a `body`. `None` where the call checks a size at run time that the
/// body alone would not.
fn instance(func: &FuncType, body: &Ty, caller: &Function, call: NodeId) -> Option<Bindings> {
    let args = || func.params.iter().zip(caller.operands(call)[1..].iter().map(|&arg| caller.ty(arg)));
    let mut instance = Bindings::for_call(func, |_| false);
    args().for_each(|(formal, arg)| instance.learn(formal, arg));
    instance.learn_missing(&func.result, caller.ty(call));
    instance.fill_missing(Ty::unit);
    let holds = |declared: &Ty, given: &Ty| declared.join(given).as_ref() == Some(declared);
    let keeps_names = |formal: &Ty| !formal.has_named_dims() || !instance.apply(formal).has_unknown_dims();
    let fits = args().all(|(formal, arg)| holds(&instance.apply(formal), arg) && keeps_names(formal));
    (fits && holds(caller.ty(call), &instance.apply(body)) && holds(&func.result, body)).then_some(instance)
}

impl Mutator for Inliner<'_> {
    fn node(&mut self, cx: &mut Rebuild, id: NodeId) -> Result<NodeId> {
        let old = cx.old;
        ensure!(cx.builder.node_count() <= self.max_nodes, Limit, "inlining would add more than {MAX_GROWTH} nodes");
        match (old.kind(id), old.operands(id).first().map(|&callee| old.kind(callee))) {
            (Kind::Lambda(_), _) if self.is_spent(old, id) => return Ok(NodeId::NONE),
            (Kind::Call, Some(Kind::Lambda(lambda))) => {
                if let Some(instance) = self.local_instance(old, id) {
                    self.instances.push(instance);
                    let result = cx.inline(self, lambda.body, &cx.operands(id)[1..]);
                    self.instances.pop();
                    return result;
                }
            }
            (Kind::Call, Some(Kind::Global(name))) if self.ready.contains(name) => {
                if let Some(result) = self.inline_global(cx, id, *name)? {
                    return Ok(result);
                }
            }
            _ => {}
        }
        cx.copy(self, id)
    }

    fn ty(&mut self, ty: &Ty) -> Ty {
        instantiate(&self.instances, ty)
    }
}

/// Copies a body under the type arguments and sizes of its call.
struct Instantiating(Vec<Bindings>);

impl Mutator for Instantiating {
    fn ty(&mut self, ty: &Ty) -> Ty {
        instantiate(&self.0, ty)
    }
}

fn instantiate(instances: &[Bindings], ty: &Ty) -> Ty {
    instances.iter().rev().fold(ty.clone(), |ty, instance| instance.apply(&ty))
}
