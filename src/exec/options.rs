//! What the caller chooses, and what it learns of a run.

use std::sync::Arc;

use irpass_kernels::Context;
use irpass_kernels::simd::Isa;

use super::{HostKernel, Loader, Profile};
use crate::ir::Module;
use crate::support::{Cancel, Result, Symbol};

/// Makes the kernel for one function, or declines. It gets the function's `Composite` or `Compiler` name, and the function
/// as the `@main` of a module.
pub type Backend = Arc<dyn Fn(&str, Module) -> Result<Option<HostKernel>> + Send + Sync>;

#[derive(Clone)]
pub struct Options {
    /// The global that runs.
    pub entry: Symbol,
    /// 0 is one per core.
    pub threads: usize,
    /// `None` is the fastest that the processor has.
    pub isa: Option<Isa>,
    /// By the `Composite` or `Compiler` attribute of the functions that they stand in for.
    pub kernels: Vec<(String, HostKernel)>,
    /// Asked about the functions that `kernels` has nothing for.
    pub backend: Option<Backend>,
    /// By the target of the compiled regions that they load. They go before the registered ones.
    pub loaders: Vec<(String, Loader)>,
    /// Whether nothing will run, so that nothing is loaded.
    pub only_plans: bool,
    /// Stops the compiling, and no run.
    pub cancel: Cancel,
    /// Decides the random numbers of each run.
    pub seed: u64,
    /// Whether the caller keeps the module, and so its constants, beside the executable.
    pub module_stays: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            entry: "main".into(),
            threads: 0,
            isa: None,
            kernels: Vec::new(),
            backend: None,
            loaders: Vec::new(),
            only_plans: false,
            cancel: Cancel::default(),
            seed: 0,
            module_stays: false,
        }
    }
}

impl Options {
    pub(super) fn context(&self) -> Context {
        self.isa.into_iter().fold(Context::new(self.threads), Context::with_isa)
    }
}

#[derive(Clone, Default)]
pub struct RunOptions {
    /// The most that [`Report::peak_bytes`] may be.
    pub memory_limit: Option<usize>,
    pub cancel: Option<Cancel>,
    pub profile: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Report {
    /// The most tensor storage that the run held at once: results and scratch, but no inputs or constants.
    pub peak_bytes: usize,
    /// All the tensor storage that it asked for, even where that of an earlier run could serve.
    pub allocated_bytes: usize,
    pub profile: Option<Profile>,
}
