//! The passes that replace calls by the bodies of their callees: `inline`, and `defuse-ops` for fused functions.

use rustc_hash::FxHashSet;

use crate::ir::{Effects, FunctionAttrs, Inlining, Module};
use crate::support::limits::MAX_GROWTH;
use crate::support::{Result, Symbol, ensure};

/// Inlines the functions that have `Inline=1`, or with `all` every one that is not recursive, fused or partitioned. A global
/// that this leaves unused is removed.
pub fn inline(module: &Module, all: bool) -> Result<Module> {
    inline_calls(module, &|attrs| !attrs.is_partitioned() && (attrs.flag("Inline") || (all && !attrs.is_primitive())))
}

/// Undoes `fuse-ops`.
pub fn defuse_ops(module: &Module) -> Result<Module> {
    inline_calls(module, &|attrs| attrs.is_primitive() && !attrs.is_partitioned())
}

/// Undoes `offload` for these `Compiler` globals, or for all: inlines them and the `Composite` functions inside them.
pub fn inline_compiler_functions(module: &Module, names: Option<&[String]>) -> Result<Module> {
    let is_offloaded = |name: &String| {
        ensure!(module.function(name)?.attrs.compiler().is_some(), Argument, "@{name} has no `Compiler` attribute");
        Ok(Symbol::new(name))
    };
    let listed = names.map(|names| names.iter().map(is_offloaded).collect::<Result<FxHashSet<_>>>()).transpose()?;
    let is_picked = |name: &Symbol, attrs: &FunctionAttrs| {
        attrs.compiler().is_some() && listed.as_ref().is_none_or(|listed| listed.contains(name))
    };
    let (effects, none) = (Effects::of(module), FxHashSet::default());
    let locals = &|_: &_, _, attrs: &FunctionAttrs| attrs.is_partitioned();
    let opened = module.map_functions(|name, function| {
        let inlining = Inlining { module, globals: &none, locals, most_steps: function.node_count() + MAX_GROWTH };
        is_picked(name, &function.attrs).then(|| Ok(inlining.run(function)?.0.prune(&effects))).transpose()
    })?;
    inline_globals(&opened, &chosen_globals(module, &is_picked))
}

/// Inlines these globals, which are on no cycle.
pub(super) fn inline_globals(module: &Module, names: &FxHashSet<Symbol>) -> Result<Module> {
    inline_chosen(module, names, &|_| false)
}

type Policy<'a> = &'a dyn Fn(&FunctionAttrs) -> bool;

fn inline_calls(module: &Module, policy: Policy) -> Result<Module> {
    inline_chosen(module, &chosen_globals(module, &|_, attrs| policy(attrs)), policy)
}

/// Only the globals that stay are built again, each from the outside in, so a long chain of calls takes linear time.
fn inline_chosen(module: &Module, chosen: &FxHashSet<Symbol>, locals: Policy) -> Result<Module> {
    let effects = Effects::of(module);
    let named: FxHashSet<&Symbol> = module.functions().iter().flat_map(|(_, function)| function.globals()).collect();
    let stays = |name: &Symbol| name.as_str() == "main" || !chosen.contains(name) || !named.contains(name);
    let mut pending: Vec<Symbol> = module.functions().iter().map(|(name, _)| name.clone()).filter(stays).collect();
    let (mut kept, mut inlined) = (FxHashSet::from_iter(pending.iter().cloned()), module.clone());
    let mut steps_left = module.node_count() + MAX_GROWTH;
    while let Some(name) = pending.pop() {
        let inlining =
            Inlining { module, globals: chosen, locals: &|_, _, attrs| locals(attrs), most_steps: steps_left };
        let (new, steps) = inlining.run(module.function(&name)?)?;
        steps_left -= steps;
        let new = new.prune(&effects);
        pending.extend(new.globals().filter(|&callee| kept.insert(callee.clone())).cloned());
        inlined.set(&name, new);
    }
    inlined.retain(|name| kept.contains(name));
    Ok(inlined)
}

/// The globals that `policy` picks, but for one on each cycle of them.
fn chosen_globals(module: &Module, policy: &dyn Fn(&Symbol, &FunctionAttrs) -> bool) -> FxHashSet<Symbol> {
    let (mut chosen, mut named) = (FxHashSet::default(), FxHashSet::default());
    for name in module.callees_first() {
        if let Some(function) = module.get(&name).filter(|function| policy(&name, &function.attrs)) {
            named.extend(function.globals());
            chosen.extend((!named.contains(&name)).then_some(name));
        }
    }
    chosen
}
