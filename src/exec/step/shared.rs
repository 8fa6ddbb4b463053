//! What the plans of one executable share: folded constants and packed weights, under names that mean the same in each.

use std::hash::Hash;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::exec::graph::{Graph, Id, Kind};
use crate::exec::kernel::Packing;
use crate::exec::layout::{Extent, Layout};
use crate::support::Result;
use crate::tensor::{DType, Tensor};

/// Stands for the elements of a constant node. No number is given out twice, so equal names have equal elements.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Name(u64);

/// All that the elements of a constant node depend on. Its extents are fixed, so it is compared outside any schedule.
type Identity = (Kind, Vec<(Name, Layout)>, DType, Extent);

/// How a tensor that steps read is made.
#[derive(PartialEq, Eq, Hash)]
pub enum Recipe {
    Folded(Name),
    /// Of weights and what goes into them, each from some element on.
    Packed(SmallVec<[(Name, usize); 2]>, Packing),
}

/// Each entry goes with the last plan that uses it.
#[derive(Default)]
pub struct SharedConstants {
    names: WeakTable<Identity, Name>,
    next_name: AtomicU64,
    tensors: WeakTable<Recipe, Tensor>,
}

impl SharedConstants {
    pub fn tensor(&self, recipe: Recipe, make: impl FnOnce() -> Result<Arc<Tensor>>) -> Result<Arc<Tensor>> {
        self.tensors.get(&recipe).map_or_else(|| Ok(self.tensors.insert(recipe, make()?)), Ok)
    }

    fn name(&self, identity: Identity) -> Arc<Name> {
        let new = || Arc::new(Name(self.next_name.fetch_add(1, Relaxed)));
        self.names.get(&identity).unwrap_or_else(|| self.names.insert(identity, new()))
    }
}

/// The names of one graph's constants. Its schedule holds them, so that later ones find the same.
#[derive(Default)]
pub struct Names(FxHashMap<Id, Arc<Name>>);

impl Names {
    /// Of a node that has been added.
    pub fn of(&self, node: Id) -> Name {
        *self.0[&node]
    }

    pub fn add(&mut self, shared: &SharedConstants, graph: &Graph, root: Id) {
        let mut pending = vec![root];
        while let Some(&id) = pending.last() {
            let (node, waiting) = (&graph[id], pending.len());
            pending.extend(node.operands.iter().map(|operand| operand.node).filter(|node| !self.0.contains_key(node)));
            if pending.len() == waiting {
                pending.pop();
                let operands = Vec::from_iter(node.operands.iter().map(|x| (*self.0[&x.node], x.layout.clone())));
                self.0.entry(id).or_insert_with(|| shared.name((node.kind.clone(), operands, node.dtype, node.len)));
            }
        }
    }
}

struct WeakTable<K, T>(Mutex<FxHashMap<K, Weak<T>>>);

impl<K, T> Default for WeakTable<K, T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, T> WeakTable<K, T> {
    fn lock(&self) -> MutexGuard<'_, FxHashMap<K, Weak<T>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn get(&self, key: &K) -> Option<Arc<T>> {
        self.lock().get(key).and_then(Weak::upgrade)
    }

    fn insert(&self, key: K, value: Arc<T>) -> Arc<T> {
        let mut table = self.lock();
        if table.len() == table.capacity() {
            table.retain(|_, entry| entry.strong_count() > 0);
            let live = table.len();
            table.reserve(live);
        }
        table.insert(key, Arc::downgrade(&value));
        value
    }
}
