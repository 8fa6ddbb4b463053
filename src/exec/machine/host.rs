//! Finds the kernel of the host's that stands in for a function, or runs a compiled region.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::exec::{HostKernel, Options, loaders};
use crate::ir::{
    Builder, Copying, Effect, Effects, Function, FunctionAttrs, Kind, Module, NodeId, Rebuild, RegionId, Signature,
};
use crate::ops::CompiledAttrs;
use crate::support::{Result, Symbol, did_you_mean, ensure, warn};
use crate::tensor::Tensor;
use crate::transform::region_alone;

/// A kernel that stands in for nothing is a spare one only if every function that could have a kernel has one.
pub fn check_kernel_names(module: &Module, options: &Options) -> Result<()> {
    if options.kernels.is_empty() {
        return Ok(());
    }
    let attrs = module.functions().iter().flat_map(|(_, global)| {
        global.ids().filter_map(|id| Some(&global.as_lambda(id)?.attrs)).chain([&global.attrs])
    });
    let names = |attrs| [FunctionAttrs::composite(attrs), attrs.compiler()].into_iter().flatten().collect();
    let marked: FxHashSet<Vec<&str>> = attrs.map(names).filter(|names: &Vec<_>| !names.is_empty()).collect();
    let has_kernel = |name: &&str| options.kernels.iter().any(|(known, _)| known == name);
    let are_all_served = !marked.is_empty() && marked.iter().all(|names| names.iter().any(has_kernel));
    for (name, _) in options.kernels.iter().filter(|(name, _)| marked.iter().flatten().all(|used| used != name)) {
        let message =
            format!("the kernel `{name}` stands in for nothing: no function has that `Composite` or `Compiler`");
        ensure!(are_all_served, Argument, "{message}{}", did_you_mean(name, marked.iter().flatten()));
        warn(message)?;
    }
    Ok(())
}

pub struct HostKernels<'a> {
    module: &'a Module,
    options: &'a Options,
    /// What the back end has answered, by the address of a global and a region of it.
    answers: FxHashMap<(*const Function, RegionId), Option<HostKernel>>,
    /// Those globals, held so that no other gets their address.
    asked: Vec<Arc<Function>>,
    /// Only where the module has an impure operator.
    effects: Option<Effects>,
    node_effects: FxHashMap<*const Function, Vec<Effect>>,
    /// Kept from one [`Rebuild`] to the next.
    map: Vec<NodeId>,
    /// The names of the globals by their address, once one is offered.
    symbols: FxHashMap<*const Function, &'a Symbol>,
    /// By target and symbol, the codes that have been loaded.
    loaded: FxHashMap<[Arc<str>; 2], Vec<(Tensor, HostKernel)>>,
    /// Whether the body at hand has a kernel, and is compiled only for the shapes of its results.
    pub is_inside_kernel: bool,
}

impl<'a> HostKernels<'a> {
    pub fn new(module: &'a Module, options: &'a Options) -> Self {
        let effects = module.has_impure_operator().then(|| Effects::of(module));
        Self {
            module,
            options,
            effects,
            node_effects: FxHashMap::default(),
            answers: FxHashMap::default(),
            asked: Vec::new(),
            map: Vec::new(),
            symbols: FxHashMap::default(),
            loaded: FxHashMap::default(),
            is_inside_kernel: false,
        }
    }

    /// The kernel of a compiled region, which is loaded once however often it is called.
    pub fn load(&mut self, region: &CompiledAttrs, code: &Tensor) -> Result<HostKernel> {
        let loaded = self.loaded.entry([region.target.clone(), region.symbol.clone()]).or_default();
        if let Some((_, kernel)) = loaded.iter().find(|(known, _)| known == code) {
            return Ok(kernel.clone());
        }
        let kernel = loaders::load(self.options, region, code.bytes())?;
        loaded.push((code.clone(), kernel.clone()));
        Ok(kernel)
    }

    fn may_be_impure(&mut self, global: &Arc<Function>, region: RegionId) -> bool {
        let Some(effects) = &self.effects else { return false };
        let nodes = self.node_effects.entry(Arc::as_ptr(global)).or_insert_with(|| {
            self.asked.push(global.clone());
            effects.of_nodes(global)
        });
        global[region].nodes.iter().any(|&id| nodes[id] == Effect::Writes)
    }

    fn symbol(&mut self, global: &Arc<Function>) -> Option<&'a Symbol> {
        if self.symbols.is_empty() {
            self.symbols.extend(self.module.functions().iter().map(|(name, function)| (Arc::as_ptr(function), name)));
        }
        self.symbols.get(&Arc::as_ptr(global)).copied()
    }

    /// The name and the kernel for the function whose body is `region`.
    pub fn find(
        &mut self,
        global: &Arc<Function>,
        region: RegionId,
        attrs: &FunctionAttrs,
    ) -> Result<Option<(String, HostKernel)>> {
        let mut names = [attrs.composite(), attrs.compiler()].into_iter().flatten();
        // A plan may drop a kernel's call or move it.
        if self.is_inside_kernel || (names.clone().next().is_some() && self.may_be_impure(global, region)) {
            return Ok(None);
        }
        let listed = names.clone().find_map(|name| self.options.kernels.iter().rfind(|(known, _)| known == name));
        let (None, Some(backend), Some(name)) = (listed, &self.options.backend, names.next()) else {
            return Ok(listed.cloned());
        };
        let key = (Arc::as_ptr(global), region);
        if !self.answers.contains_key(&key) {
            let symbol = if region == RegionId::ROOT { self.symbol(global) } else { None };
            let offered = closed(self.module, global, region, &mut self.map)?;
            let offered = offered.and_then(|function| region_alone(self.module, function, symbol));
            self.asked.push(global.clone());
            self.answers.insert(key, offered.map_or(Ok(None), |module| backend(name, module))?);
        }
        Ok(self.answers[&key].clone().map(|kernel| (name.to_owned(), kernel)))
    }
}

/// The function whose body is `region` as a global, unless it needs more from around it than constants and globals.
fn closed(
    module: &Module,
    global: &Arc<Function>,
    region: RegionId,
    map: &mut Vec<NodeId>,
) -> Result<Option<Arc<Function>>> {
    let Some(owner) = global[region].owner.some() else { return Ok(Some(global.clone())) };
    let (Some(lambda), Some(ty)) = (global.as_lambda(owner), global.ty(owner).as_func()) else { return Ok(None) };
    let captured = global.captures(region);
    let is_closed = captured.iter().all(|&id| matches!(global.kind(id), Kind::Const(_) | Kind::Global(_)));
    let lacking = global.names_lacking(&global[region].nodes, ty.params.iter());
    if !is_closed || !lacking.is_empty() || global[region].recur.is_some() {
        return Ok(None);
    }
    let mut builder = Builder::with_capacity(&module.data_types, global[region].nodes.len());
    let mut cx = Rebuild::reusing(global, &mut builder, std::mem::take(map));
    cx.copy_params(&mut Copying, region)?;
    for id in captured {
        let copy = cx.build_for(id, |cx| cx.copy(&mut Copying, id))?;
        cx.set(id, copy);
    }
    let result = cx.body(&mut Copying, region)?;
    *map = cx.into_map();
    Ok(Some(Arc::new(builder.finish(result, Signature::of(ty, &lambda.attrs))?)))
}
