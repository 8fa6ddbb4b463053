use std::collections::BTreeMap;
use std::ffi::CStr;
use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::Deref;
use std::sync::{PoisonError, RwLock};

use rustc_hash::FxBuildHasher;

/// An interned name: of a global, a type, a constructor, a dimension or a function attribute. It is `Copy`, compares
/// by address and lives as long as the library, so the names of locals, which are many, are not symbols.
#[derive(Clone, Copy)]
pub struct Symbol(&'static Entry);

struct Entry {
    /// Of the text and not the address, so that tables have the same order in every run.
    hash: u64,
    /// It ends in a NUL, so that C can borrow it.
    text: Box<str>,
}

static TABLE: RwLock<BTreeMap<&'static str, Symbol>> = RwLock::new(BTreeMap::new());

impl Symbol {
    pub fn new(name: &str) -> Self {
        if let Some(&symbol) = TABLE.read().unwrap_or_else(PoisonError::into_inner).get(name) {
            return symbol;
        }
        let mut table = TABLE.write().unwrap_or_else(PoisonError::into_inner);
        table.get(name).copied().unwrap_or_else(|| {
            let entry = Entry { hash: FxBuildHasher.hash_one(name), text: [name, "\0"].concat().into() };
            let symbol = Self(Box::leak(Box::new(entry)));
            table.insert(symbol.as_str(), symbol);
            symbol
        })
    }

    /// This name with as many `_` after it as it takes to be free, and at least one.
    pub fn primed(self, is_taken: impl Fn(Symbol) -> bool) -> Self {
        let mut name = self;
        loop {
            name = Self::new(&format!("{name}_"));
            if !is_taken(name) {
                return name;
            }
        }
    }

    pub fn as_str(self) -> &'static str {
        &self.0.text[..self.0.text.len() - 1]
    }

    pub fn as_c_str(self) -> &'static CStr {
        CStr::from_bytes_until_nul(self.0.text.as_bytes()).unwrap_or_default()
    }
}

impl From<&str> for Symbol {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

impl Deref for Symbol {
    type Target = str;

    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl PartialEq for Symbol {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Eq for Symbol {}

impl Hash for Symbol {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.hash);
    }
}

impl fmt::Display for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Debug for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), f)
    }
}
