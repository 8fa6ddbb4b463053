use std::hash::Hash;

use rustc_hash::FxHashSet;

/// Lets equal values whose clones are cheap share one allocation, so that they take no memory and compare by address.
pub struct Interner<T>(FxHashSet<T>);

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self(FxHashSet::default())
    }
}

impl<T: Clone + Eq + Hash> Interner<T> {
    pub fn share(&mut self, value: T) -> T {
        self.0.get(&value).cloned().unwrap_or_else(|| {
            self.0.insert(value.clone());
            value
        })
    }
}
