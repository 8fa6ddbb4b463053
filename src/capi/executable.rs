//! Compiling

use std::ffi::c_void;
use std::sync::Arc;

use super::boundary::{Array, Lent, Options, Out, Owned, Ref, Status, Text, UserData, view};
use super::boundary::{attempt, free, guard, or_default, required};
use super::cancel::irpass_cancel;
use super::host_kernel::{irpass_backend, irpass_host_kernel, read_backend};
use super::module::irpass_module;
use super::precompiling::irpass_loader;
use super::types::irpass_type;
use crate::exec::{self, Executable, RunKeys};
use crate::ir::{Input, Module, TensorType, Ty};
use crate::support::{Cancel, Result, Symbol, ensure, error, join};

/// Options for compiling.
#[repr(C)]
#[derive(Default)]
pub struct irpass_compile_options<'a> {
    pub size: usize,
    /// The global to run, without `@`; by default `main`.
    pub entry: Text<'a>,
    /// The threads that a run may use, the caller's included; by default one for each core. Results do not depend on it.
    pub threads: usize,
    /// Run the program exactly as written, on the plain evaluator and without `kernels`, `backend` or `loaders`.
    pub reference: bool,
    /// One whose name no function has is an error if it may be misspelt: if some `Composite` or `Compiler` function has no
    /// kernel here, or there is no such function. Otherwise it is a warning.
    pub kernels: Array<'a, irpass_host_kernel<'a>>,
    pub kernel_count: usize,
    /// Asked once, while compiling, about each `Composite` or `Compiler` function that `kernels` has nothing for. It is not
    /// offered one that calls itself or `@main`, or that reads a value from around it which is not a constant.
    pub backend: irpass_backend,
    pub backend_user: *mut c_void,
    /// For a later version. It must be 0.
    pub reserved: usize,
    /// Stops the compiling. A run has a flag of its own.
    pub cancel: Option<&'a irpass_cancel>,
    /// Decides the random numbers: the `n`th run draws the same for the same seed, and each run draws others.
    pub seed: u64,
    /// For the regions that `irpass_module_precompile` made. They go before those of `irpass_register_loader`.
    pub loaders: Array<'a, irpass_loader<'a>>,
    pub loader_count: usize,
}

/// One tensor that goes into a run or comes out. Only irpass makes one, and a later version may add fields.
#[repr(C)]
pub struct irpass_port<'a> {
    /// A parameter's name without `%`, with `.0`, `.1` for the fields of a tuple; or `out0`, `out1`.
    pub name: Text<'a>,
    pub ty: Ref<'a, irpass_type>,
    /// What the model calls an output, where it says; otherwise the same as `name`.
    pub model_name: Text<'a>,
}

view!(irpass_port);

impl irpass_port<'_> {
    pub(super) fn copy(&self) -> Result<Lent<irpass_port<'static>>> {
        let ty = self.ty.optional().and_then(Ty::as_tensor).ok_or_else(|| error!(Internal, "a port is no tensor"))?;
        Ok(Self::lend(self.name.get("name")?, self.model_name.get("name")?, ty))
    }

    fn lend(name: &str, model_name: &str, ty: &TensorType) -> Lent<irpass_port<'static>> {
        Lent::new(|store| irpass_port {
            name: store.text(name),
            ty: store.handle(Ty::from(ty.clone())),
            model_name: store.text(model_name),
        })
    }
}

/// A function that is ready to run. Threads may share it, and run it at the same time.
pub struct irpass_executable {
    pub(super) engine: Engine,
    pub(super) declared: Vec<Input>,
    pub(super) inputs: Vec<Lent<irpass_port<'static>>>,
    pub(super) outputs: Vec<Lent<irpass_port<'static>>>,
}

pub(super) enum Engine {
    Tuned(Arc<Executable>),
    Reference(Module, Symbol, RunKeys),
}

pub(super) struct Compilation {
    pub(super) options: exec::Options,
    reference: bool,
}

impl Compilation {
    /// Takes over every kernel and loader, so that each destructor runs. It comes before anything else that can fail.
    pub(super) unsafe fn read(options: Options<irpass_compile_options>) -> Result<Self> {
        attempt(|| {
            let given = options.read()?;
            let kernels: Vec<_> =
                given.kernels.get(given.kernel_count, "kernels")?.iter().map(irpass_host_kernel::read).collect();
            let loaders: Vec<_> =
                given.loaders.get(given.loader_count, "loaders")?.iter().map(irpass_loader::read).collect();
            let kernels = kernels.into_iter().collect::<Result<Vec<_>>>()?;
            let loaders = loaders.into_iter().collect::<Result<Vec<_>>>()?;
            for (index, (target, _)) in loaders.iter().enumerate() {
                let is_new = loaders[..index].iter().all(|(other, _)| other != target);
                ensure!(is_new, Argument, "two loaders are for `{target}`");
            }
            for (index, (name, _)) in kernels.iter().enumerate() {
                let is_new = kernels[..index].iter().all(|(other, _)| other != name);
                ensure!(is_new, Argument, "two kernels are named `{name}`");
            }
            ensure!(given.reserved == 0, Unsupported, "this irpass is too old for an option that is set");
            let entry = Symbol::new(given.entry.optional("entry")?.unwrap_or("main"));
            let backend = read_backend(given.backend, UserData::new(given.backend_user, None));
            let cancel = irpass_cancel::or_never(given.cancel);
            let options = exec::Options {
                entry,
                threads: given.threads,
                kernels,
                backend,
                loaders,
                cancel,
                seed: given.seed,
                ..Default::default()
            };
            Ok(Self { options, reference: given.reference })
        })
    }

    /// The same for later, when the host's back end and cancel flag may be gone.
    pub(super) fn for_later(&self, cancel: Cancel) -> Self {
        Self { options: exec::Options { backend: None, cancel, ..self.options.clone() }, reference: self.reference }
    }

    pub(super) fn compile(self, module: &Module) -> Result<irpass_executable> {
        let entry = self.options.entry.clone();
        let function = module.function(&entry)?;
        let (declared, result) = (function.flat_inputs()?, &function.func_type().result);
        ensure!(
            result.is_first_order(),
            Unsupported,
            "@{entry} gives a {result}, but only tensors and tuples can be results"
        );
        let inputs = declared.iter().map(|input| irpass_port::lend(&input.name, &input.name, &input.ty)).collect();
        let outputs = result.tensors().zip(function.output_names()).enumerate();
        let outputs = outputs.map(|(index, (ty, name))| irpass_port::lend(&format!("out{index}"), &name, ty)).collect();
        let engine = if self.reference {
            Engine::Reference(module.clone(), entry, RunKeys::new(self.options.seed))
        } else {
            exec::check_kernel_names(module, &self.options)?;
            Engine::Tuned(Arc::new(Executable::new(module, &self.options)?))
        };
        Ok(irpass_executable { engine, declared, inputs, outputs })
    }
}

/// Optimises and plans a function whose parameters and result are tensors, or tuples of them. With dynamic dimensions, it is
/// planned in its first run. The caller owns the executable, which does not need `module` any more.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn irpass_compile(
    module: Option<&irpass_module>,
    options: Options<irpass_compile_options>,
    out: Out<Owned<irpass_executable>>,
) -> Status {
    let compilation = Compilation::read(options);
    out.fill(|| Ok(Some(Box::new(compilation?.compile(&required(module, "module")?.module)?))))
}

/// Frees an executable, which no thread may still be running.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_executable_free(executable: Owned<irpass_executable>) {
    free(executable);
}

/// Lets the next runs draw what the first ones would have, had the executable been compiled with this `seed`.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_executable_set_seed(executable: Option<&irpass_executable>, seed: u64) -> Status {
    guard(|| {
        match &required(executable, "executable")?.engine {
            Engine::Tuned(tuned) => tuned.set_seed(seed),
            Engine::Reference(.., keys) => keys.restart(seed),
        }
        Ok(())
    })
}

/// The number of tensors that a run takes.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_executable_input_count(executable: Option<&irpass_executable>) -> usize {
    or_default(|| Some(executable?.inputs.len()))
}

/// One of the tensors that a run takes, or NULL past the last. Borrowed from the executable.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_executable_input(
    executable: Option<&irpass_executable>,
    index: usize,
) -> Array<'_, irpass_port<'_>> {
    or_default(|| executable?.inputs.get(index).map(Lent::pointer))
}

/// The number of tensors that a run gives.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_executable_output_count(executable: Option<&irpass_executable>) -> usize {
    or_default(|| Some(executable?.outputs.len()))
}

/// One of the tensors that a run gives, or NULL past the last. Borrowed from the executable.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_executable_output(
    executable: Option<&irpass_executable>,
    index: usize,
) -> Array<'_, irpass_port<'_>> {
    or_default(|| executable?.outputs.get(index).map(Lent::pointer))
}

/// The position among a run's results of the one that has this `model_name`, or else this `name`.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_executable_find_output(
    executable: Option<&irpass_executable>,
    name: Text,
    out: Out<usize>,
) -> Status {
    out.fill(|| {
        let (ports, name) = (&required(executable, "executable")?.outputs, name.get("name")?);
        let model_names = ports.iter().map(|port| port.get().model_name.get("name")).collect::<Result<Vec<_>>>()?;
        let numbered = || ports.iter().position(|port| port.get().name.get("name").is_ok_and(|own| own == name));
        let found = model_names.iter().position(|&own| own == name).or_else(numbered);
        found.ok_or_else(|| error!(Argument, "no output is named `{name}`; the outputs are {}", join(&model_names)))
    })
}
