//! Generating with a cache

use std::sync::{Arc, Mutex, MutexGuard, TryLockError};

use super::boundary::{Array, Lent, Options, Out, Own, Owned, Ref, Status, Text, free, guard, or_default, required};
use super::executable::{Engine, irpass_executable, irpass_port};
use super::run::{irpass_run_options, run_for_results};
use super::tensor::irpass_tensor;
use crate::exec::{Cache, Executable};
use crate::support::{Result, bail, count, ensure};

/// The keys and values of a decoder, kept from one run to the next. It holds every input that the function gives back
/// with more appended along a dynamic axis. They grow in place, so a run copies none of what is there.
/// One thread may use it at a time; a second gets an error.
pub struct irpass_cache {
    executable: Arc<Executable>,
    cache: Mutex<Cache>,
    inputs: Vec<Lent<irpass_port<'static>>>,
    outputs: Vec<Lent<irpass_port<'static>>>,
}

impl irpass_cache {
    fn lock(&self) -> Result<MutexGuard<'_, Cache>> {
        match self.cache.try_lock() {
            Ok(cache) => Ok(cache),
            // A run changes what the cache holds only as its last act.
            Err(TryLockError::Poisoned(cache)) => Ok(cache.into_inner()),
            Err(TryLockError::WouldBlock) => bail!(Argument, "the cache is in use by another call"),
        }
    }
}

/// An empty cache for `executable`, which may be freed before it and may have many. The caller owns it. The function must
/// have no control flow, and at least one result that is a `concatenate` of an input and more.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_cache_new(executable: Option<&irpass_executable>, out: Out<Owned<irpass_cache>>) -> Status {
    out.fill(|| {
        let given = required(executable, "executable")?;
        let Engine::Tuned(executable) = &given.engine else {
            bail!(Unsupported, "the reference evaluator keeps no cache")
        };
        let cache = executable.cache()?;
        let others = |ports: &[Lent<irpass_port<'static>>], is_held: &dyn Fn(usize) -> bool| {
            let left = ports.iter().enumerate().filter(|(position, _)| !is_held(*position));
            left.map(|(_, port)| port.get().copy()).collect::<Result<Vec<_>>>()
        };
        let inputs = others(&given.inputs, &|input| cache.holds_input(input))?;
        let outputs = others(&given.outputs, &|result| cache.holds_result(result))?;
        Ok(Some(Box::new(irpass_cache { executable: executable.clone(), cache: cache.into(), inputs, outputs })))
    })
}

/// Frees a cache, which no thread may still be using.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_cache_free(cache: Owned<irpass_cache>) {
    free(cache);
}

/// One of the inputs that the cache does not hold, or NULL past the last. Borrowed from the cache.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_cache_input(cache: Option<&irpass_cache>, index: usize) -> Array<'_, irpass_port<'_>> {
    or_default(|| cache?.inputs.get(index).map(Lent::pointer))
}

/// One of the results that the cache does not hold, or NULL past the last. Borrowed from the cache.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_cache_output(cache: Option<&irpass_cache>, index: usize) -> Array<'_, irpass_port<'_>> {
    or_default(|| cache?.outputs.get(index).map(Lent::pointer))
}

/// As `irpass_run`, with the inputs and the results that the cache does not hold. A failure leaves the cache as it was.
/// While the cache is empty, the other inputs decide its batch size.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn irpass_cache_run(
    cache: Option<&irpass_cache>,
    inputs: Array<Ref<irpass_tensor>>,
    input_count: usize,
    outputs: Out<Own<irpass_tensor>>,
    output_count: usize,
    options: Options<irpass_run_options>,
) -> Status {
    run_for_results((inputs, input_count), (outputs, output_count), options, |inputs, options| {
        let cache = required(cache, "cache")?;
        let (takes, gives) = (cache.inputs.len(), cache.outputs.len());
        ensure!(input_count == takes, Argument, "the cache leaves {}, not {input_count}", count(takes, "input"));
        ensure!(output_count == gives, Argument, "the cache leaves {}, not {output_count}", count(gives, "output"));
        options.report(|options| cache.executable.run_appending(inputs, &mut *cache.lock()?, options))
    })
}

/// How long the cache has grown, as a rule in tokens.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_cache_length(cache: Option<&irpass_cache>, out: Out<usize>) -> Status {
    out.fill(|| Ok(required(cache, "cache")?.lock()?.length()))
}

/// Forgets all past `length`, and keeps the memory. 0 starts anew.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_cache_truncate(cache: Option<&irpass_cache>, length: usize) -> Status {
    guard(|| required(cache, "cache")?.lock().map(|mut cache| cache.truncate(length)))
}

/// A copy of what the cache holds for the input `name`, as `irpass_run` would take it. The caller owns it.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_cache_tensor(
    cache: Option<&irpass_cache>,
    name: Text,
    out: Out<Own<irpass_tensor>>,
) -> Status {
    out.fill(|| Ok(Own::new(required(cache, "cache")?.lock()?.tensor(name.get("name")?)?)))
}
