use std::any::Any;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Bindings, DataTypes, Function, Metadata, Ty};
use crate::support::{Result, Symbol, did_you_mean, error, post_order};

/// Global functions and data types. Clones share every function.
#[derive(Clone, Debug, Default)]
pub struct Module {
    pub data_types: DataTypes,
    pub metadata: Arc<Metadata>,
    /// What the reader of a model has noted for its writer.
    pub source: Option<Arc<dyn Any + Send + Sync>>,
    functions: Vec<(Symbol, Arc<Function>)>,
    positions: FxHashMap<Symbol, usize>,
}

impl Module {
    pub fn new(data_types: DataTypes) -> Self {
        Self { data_types, ..Self::default() }
    }

    /// In the order in which they were added.
    pub fn functions(&self) -> &[(Symbol, Arc<Function>)] {
        &self.functions
    }

    pub fn position(&self, name: &Symbol) -> Option<usize> {
        self.positions.get(name).copied()
    }

    pub fn get(&self, name: &Symbol) -> Option<&Arc<Function>> {
        Some(&self.functions[self.position(name)?].1)
    }

    /// As [`Self::get`], with an error that suggests a name.
    pub fn function(&self, name: &str) -> Result<&Arc<Function>> {
        let names = self.functions.iter().map(|(name, _)| name.as_str());
        self.get(&name.into()).ok_or_else(|| error!(Argument, "the module has no @{name}{}", did_you_mean(name, names)))
    }

    /// What the type `ty` of a node that names a global becomes under `bindings`. The named dimensions in a global's own
    /// type are not its user's.
    pub fn global_type(&self, name: &Symbol, ty: &Ty, bindings: &Bindings) -> Ty {
        if self.get(name).is_some_and(|global| global.func_ty() == ty) { ty.clone() } else { bindings.apply(ty) }
    }

    /// Adds a function, or replaces the one of that name. The nodes that name it must carry its type.
    pub fn set(&mut self, name: &Symbol, function: impl Into<Arc<Function>>) {
        let position = *self.positions.entry(name.clone()).or_insert(self.functions.len());
        match self.functions.get_mut(position) {
            Some((_, old)) => *old = function.into(),
            None => self.functions.push((name.clone(), function.into())),
        }
    }

    /// Makes room for this many more functions.
    pub fn reserve(&mut self, functions: usize) {
        self.functions.reserve(functions);
        self.positions.reserve(functions);
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&Symbol) -> bool) {
        self.functions.retain(|(name, _)| keep(name));
        self.positions =
            self.functions.iter().enumerate().map(|(position, (name, _))| (name.clone(), position)).collect();
    }

    /// `stem`, or `stem_1`, `stem_2`... if a global has that name.
    pub fn fresh_name(&self, stem: &str) -> Symbol {
        let mut name = Symbol::new(stem);
        for suffix in 1.. {
            if self.get(&name).is_none() {
                break;
            }
            name = Symbol::new(&format!("{stem}_{suffix}"));
        }
        name
    }

    /// A module in which each function is what `map` gives for it, or the same one for `None`.
    pub fn map_functions(&self, mut map: impl FnMut(&Symbol, &Function) -> Result<Option<Function>>) -> Result<Module> {
        let mut module = self.clone();
        for (name, function) in &mut module.functions {
            if let Some(new) = map(name, function)? {
                *function = Arc::new(new);
            }
        }
        Ok(module)
    }

    /// `root` and every global that it can reach.
    pub fn reachable_from(&self, root: &Symbol) -> FxHashSet<Symbol> {
        self.reachable_from_all([root].into_iter())
    }

    pub fn reachable_from_all<'a>(&'a self, roots: impl Iterator<Item = &'a Symbol>) -> FxHashSet<Symbol> {
        let mut pending = Vec::from_iter(roots);
        let mut reached = FxHashSet::from_iter(pending.iter().copied().cloned());
        while let Some(name) = pending.pop() {
            let named = self.get(name).into_iter().flat_map(|function| function.globals());
            pending.extend(named.filter(|&global| reached.insert(global.clone())));
        }
        reached
    }

    /// The globals, each after those that it names, except around a cycle.
    pub fn callees_first(&self) -> Vec<Symbol> {
        let callees = |position: usize| self.functions[position].1.globals().filter_map(|name| self.position(name));
        post_order(self.functions.len(), callees)
            .into_iter()
            .map(|position| self.functions[position].0.clone())
            .collect()
    }

    pub fn has_impure_operator(&self) -> bool {
        self.functions().iter().any(|(_, function)| function.has_impure_operator())
    }

    pub fn node_count(&self) -> usize {
        self.functions.iter().map(|(_, function)| function.node_count()).sum()
    }
}
