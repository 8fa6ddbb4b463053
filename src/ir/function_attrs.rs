use std::sync::Arc;

use super::Attr;
use crate::support::Symbol;

/// The attributes of a function, such as `Primitive=1`, in the order in which they were set. Clones are cheap.
#[derive(Clone, Debug, Default)]
pub struct FunctionAttrs(Option<Arc<Vec<(Symbol, Attr)>>>);

impl FunctionAttrs {
    pub fn get(&self, name: &str) -> Option<&Attr> {
        self.entries().iter().find(|(key, _)| key.as_str() == name).map(|(_, value)| value)
    }

    pub fn with(mut self, name: &str, value: impl Into<Attr>) -> Self {
        let entries = Arc::make_mut(self.0.get_or_insert_default());
        match entries.iter_mut().find(|(key, _)| key.as_str() == name) {
            Some((_, slot)) => *slot = value.into(),
            None => entries.push((name.into(), value.into())),
        }
        self
    }

    pub fn entries(&self) -> &[(Symbol, Attr)] {
        self.0.as_deref().map_or(&[], Vec::as_slice)
    }

    /// Whether the attribute is there and not zero.
    pub fn flag(&self, name: &str) -> bool {
        self.get(name).and_then(Attr::as_int).is_some_and(|value| value != 0)
    }

    pub fn is_primitive(&self) -> bool {
        self.flag("Primitive")
    }

    pub fn composite(&self) -> Option<&str> {
        self.get("Composite")?.as_str()
    }

    pub fn compiler(&self) -> Option<&str> {
        self.get("Compiler")?.as_str()
    }

    /// Whether `partition` or `offload` cut the function out for a back end, which expects the body as it is.
    pub fn is_partitioned(&self) -> bool {
        self.composite().is_some() || self.compiler().is_some()
    }

    /// Whether the function stands for one kernel: it is fused or partitioned.
    pub fn is_kernel(&self) -> bool {
        self.is_primitive() || self.is_partitioned()
    }
}

/// Order does not count.
impl PartialEq for FunctionAttrs {
    fn eq(&self, other: &Self) -> bool {
        self.entries().len() == other.entries().len()
            && self.entries().iter().all(|(name, value)| other.get(name) == Some(value))
    }
}
