//! Compiling regions once

use std::ffi::c_void;
use std::sync::Arc;

use super::boundary::{Bytes, Out, Own, Owned, Status, Text, UserData, as_host, guard, outcome, required};
use super::error::irpass_destructor;
use super::host_kernel::{irpass_backend_call, irpass_host_kernel};
use super::module::irpass_module;
use super::tensor::irpass_tensor;
use crate::exec::{self, Loader};
use crate::support::{Result, Symbol, ensure};
use crate::transform;

/// Sets `code` to a vector of `uint8`, which irpass takes over even if the callback fails, and copies unless it is frozen.
/// Where it is left NULL, the region stays as it is.
pub type irpass_region_compiler =
    Option<extern "C" fn(user: *mut c_void, call: &irpass_backend_call, code: Out<Own<irpass_tensor>>) -> Status>;

/// Makes a module, which the caller owns, in which each `Compiler` global that `compiler` takes is replaced by its code, as
/// a `compiled_region`. Its operators and constants are gone, and running it needs a loader for its target. A region that
/// calls itself, is impure or is not of tensors alone is not offered.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_module_precompile(
    module: Option<&irpass_module>,
    compiler: irpass_region_compiler,
    user: *mut c_void,
    out: Out<Owned<irpass_module>>,
) -> Status {
    out.fill(|| {
        let (module, compiler) = (&required(module, "module")?.module, required(compiler, "compiler")?);
        let compile = |target: &str, region| {
            let mut code = Own::default();
            outcome(irpass_backend_call::make(target, region, |call| compiler(user, call, (&mut code).into()))?)?;
            code.value().map(|code: &crate::tensor::Tensor| code.snapshot()).transpose()
        };
        transform::precompile(module, &compile).map(irpass_module::owned)
    })
}

/// The code of one region. All of it is borrowed for the call. Only irpass makes one, and a later version may add fields.
#[repr(C)]
pub struct irpass_code_call<'a> {
    pub target: Text<'a>,
    /// The name that the region had, such as `npu_1`.
    pub symbol: Text<'a>,
    /// As the file had them, so check them as you would any input.
    pub data: Bytes<'a>,
    pub size: usize,
}

/// Fills in `kernel` but for its name; irpass takes that over even if the callback fails. It is called once for each region
/// while an executable is compiled, so this is the place to put constants on a device, and the kernel's `destroy` to free them.
pub type irpass_code_loader =
    Option<extern "C" fn(user: *mut c_void, call: &irpass_code_call, kernel: &mut irpass_host_kernel) -> Status>;

/// Makes kernels of the code that was compiled for `target`.
#[repr(C)]
#[derive(Default)]
pub struct irpass_loader<'a> {
    pub target: Text<'a>,
    pub load: irpass_code_loader,
    pub user: *mut c_void,
    /// Called once nothing can need the loader any more, which may be before its kernels end.
    pub destroy: irpass_destructor,
}

impl irpass_loader<'_> {
    pub(super) fn read(&self) -> Result<(String, Loader)> {
        let user = UserData::new(self.user, self.destroy);
        Ok((self.target.get("target")?.to_owned(), loader(required(self.load, "load")?, user)))
    }
}

fn loader(
    load: extern "C" fn(*mut c_void, &irpass_code_call, &mut irpass_host_kernel) -> Status,
    user: UserData,
) -> Loader {
    Arc::new(move |target, symbol, code| {
        let names = [target, symbol].map(Symbol::new);
        let [target, symbol] = names.each_ref().map(|name| name.as_c_str().into());
        let call = irpass_code_call { target, symbol, data: code.into(), size: code.len() };
        let mut made = irpass_host_kernel::default();
        let status = as_host(|| load(user.pointer(), &call, &mut made));
        let kernel = made.take_over();
        outcome(status).and(kernel)
    })
}

/// Gives `target` a loader in the whole process: for executables whose options have none for it, and for all else that runs
/// a module, such as the command, verification, comparing and calibration. It takes the place of an earlier one, and a NULL
/// `load` removes that. Any thread may call it. `destroy` is called once it has been replaced, or when this call fails.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_register_loader(
    target: Text,
    load: irpass_code_loader,
    user: *mut c_void,
    destroy: irpass_destructor,
) -> Status {
    let user = UserData::new(user, destroy);
    guard(|| {
        let target = target.get("target")?;
        ensure!(!target.is_empty(), Argument, "the target needs a name");
        exec::register_loader(target, load.map(|load| loader(load, user)));
        Ok(())
    })
}
