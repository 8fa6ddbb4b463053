//! The loaders that make kernels of a back end's code: those of one executable, and those of the whole process.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, RwLock};

use super::{HostKernel, Options};
use crate::ops::CompiledAttrs;
use crate::support::{Result, did_you_mean, error};

/// Gets a region's target, its symbol and its code.
pub type Loader = Arc<dyn Fn(&str, &str, &[u8]) -> Result<HostKernel> + Send + Sync>;

static REGISTERED: RwLock<BTreeMap<String, Loader>> = RwLock::new(BTreeMap::new());

/// Gives `target` this loader for the executables that name none of their own, or with `None` takes it away.
pub fn register_loader(target: &str, loader: Option<Loader>) {
    let mut registered = REGISTERED.write().unwrap_or_else(PoisonError::into_inner);
    let replaced = match loader {
        Some(loader) => registered.insert(target.into(), loader),
        None => registered.remove(target),
    };
    // The host's destructor may call back in.
    drop(registered);
    drop(replaced);
}

/// Whether `target` has a registered loader.
pub fn has_loader(target: &str) -> bool {
    REGISTERED.read().unwrap_or_else(PoisonError::into_inner).contains_key(target)
}

/// The kernel that runs `code`.
pub(super) fn load(options: &Options, region: &CompiledAttrs, code: &[u8]) -> Result<HostKernel> {
    let CompiledAttrs { target, symbol, .. } = region;
    if options.only_plans {
        return Ok(Arc::new(|_, _| Err(error!(Internal, "a region was planned, but not loaded"))));
    }
    let mut loaders = REGISTERED.read().unwrap_or_else(PoisonError::into_inner).clone();
    loaders.extend(options.loaders.iter().cloned());
    let loader = loaders.get(&**target).ok_or_else(|| {
        let advice = "give one when compiling, or register one, as a plugin can";
        let hint = did_you_mean(target, loaders.keys());
        error!(Unsupported, "`{symbol}` is code for `{target}`, which has no loader; {advice}{hint}")
    })?;
    loader(target, symbol, code).map_err(|error| error.context(format_args!("loading `{symbol}`")))
}
