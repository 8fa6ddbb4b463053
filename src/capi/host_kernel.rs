//! Kernels and back ends of the host's

use std::ffi::c_void;
use std::sync::Arc;

use smallvec::SmallVec;

use super::attr::irpass_attr;
use super::boundary::{Array, Status, Text, UserData, as_host, outcome, required};
use super::dlpack::{dense_strides, irpass_dltensor};
use super::error::irpass_destructor;
use super::module::irpass_module;
use crate::exec::{Backend, HostKernel};
use crate::ir::Module;
use crate::support::{Result, Symbol};
use crate::tensor::{TensorMut, TensorView};

/// One call of a kernel of the host's. All of it is borrowed for the call. Only irpass makes one, and a later version may
/// add fields.
#[repr(C)]
pub struct irpass_kernel_call<'a> {
    /// Tuples are flattened. The kernel must not write these.
    pub inputs: Array<'a, irpass_dltensor<'a>>,
    pub input_count: usize,
    /// Allocated already. The kernel writes every element.
    pub outputs: Array<'a, irpass_dltensor<'a>>,
    pub output_count: usize,
    /// Every attribute of an operator, in the order of its definition. None for a function.
    pub attrs: Array<'a, irpass_attr<'a>>,
    pub attr_count: usize,
}

/// Computes an operator or a function. It runs on the thread that called irpass, so on several at once where they share
/// an executable.
pub type irpass_kernel = Option<extern "C" fn(user: *mut c_void, call: &irpass_kernel_call) -> Status>;

impl irpass_kernel_call<'_> {
    pub(super) fn make(
        inputs: &[TensorView],
        outputs: &mut [TensorMut],
        (attrs, attr_count): (Array<irpass_attr>, usize),
        kernel: impl FnOnce(&irpass_kernel_call) -> Status,
    ) -> Result<()> {
        let (input_count, output_count) = (inputs.len(), outputs.len());
        let inputs = inputs.iter().map(|input| (input.dtype, input.shape, input.bytes.as_ptr().cast_mut()));
        let written = outputs.iter_mut().map(|output| (output.dtype, output.shape, output.bytes.as_mut_ptr()));
        let parts: SmallVec<[_; 8]> = inputs.chain(written).collect();
        let strides: SmallVec<[i64; 32]> = parts.iter().flat_map(|(_, shape, _)| dense_strides(shape)).collect();
        let mut rest = &strides[..];
        let tensors: SmallVec<[irpass_dltensor; 8]> = (parts.into_iter())
            .map(|(dtype, shape, data)| {
                irpass_dltensor::new(dtype, shape, rest.split_off(..shape.len()).unwrap_or_default(), data)
            })
            .collect();
        let (inputs, written) = tensors.split_at(input_count);
        let call = irpass_kernel_call {
            inputs: inputs.into(),
            input_count,
            outputs: written.into(),
            output_count,
            attrs,
            attr_count,
        };
        outcome(as_host(|| kernel(&call)))?;
        outputs.iter_mut().for_each(TensorMut::canonicalise);
        Ok(())
    }
}

/// A kernel that runs in place of the functions whose `Composite` or `Compiler` attribute is `name`.
#[repr(C)]
#[derive(Default)]
pub struct irpass_host_kernel<'a> {
    pub name: Text<'a>,
    pub kernel: irpass_kernel,
    pub user: *mut c_void,
    /// Called when the executable is freed, or when compiling fails.
    pub destroy: irpass_destructor,
}

impl irpass_host_kernel<'_> {
    pub(super) fn read(&self) -> Result<(String, HostKernel)> {
        let kernel = self.take_over()?;
        Ok((self.name.get("name")?.to_owned(), kernel))
    }

    pub(super) fn take_over(&self) -> Result<HostKernel> {
        let user = UserData::new(self.user, self.destroy);
        let kernel = required(self.kernel, "kernel")?;
        let call = move |inputs: &[TensorView], outputs: &mut [TensorMut]| {
            irpass_kernel_call::make(inputs, outputs, Default::default(), |call| kernel(user.pointer(), call))
        };
        Ok(Arc::new(call))
    }
}

/// One function that a back end is offered. All of it is borrowed for the call. Only irpass makes one, and a later version
/// may add fields.
#[repr(C)]
pub struct irpass_backend_call<'a> {
    /// The function's `Composite` attribute, or else its `Compiler`.
    pub name: Text<'a>,
    /// Its `@main` is the function, with the constants that it reads.
    pub module: Option<&'a irpass_module>,
    /// The name of a global, such as `npu_1`, which that `@main` has as its `global_symbol`; NULL for a local function.
    pub symbol: Text<'a>,
}

impl irpass_backend_call<'_> {
    pub(super) fn make(name: &str, module: Module, ask: impl FnOnce(&irpass_backend_call) -> Status) -> Result<Status> {
        let symbol =
            module.function("main")?.attrs.get("global_symbol").and_then(|symbol| symbol.as_str()).map(Symbol::new);
        let symbol = symbol.as_ref().map(|symbol| symbol.as_c_str().into()).unwrap_or_default();
        let (name, module) = (Symbol::new(name), irpass_module::new(module));
        let call = irpass_backend_call { name: name.as_c_str().into(), module: Some(&module), symbol };
        Ok(as_host(|| ask(&call)))
    }
}

/// Compiles one function, by filling in `kernel` but for its name; irpass takes that over even if the callback fails. Where
/// it is left alone, the body runs, and the functions inside that are offered in turn.
pub type irpass_backend =
    Option<extern "C" fn(user: *mut c_void, call: &irpass_backend_call, kernel: &mut irpass_host_kernel) -> Status>;

pub(super) fn read_backend(backend: irpass_backend, user: UserData) -> Option<Backend> {
    let backend = backend?;
    Some(Arc::new(move |name, module| {
        let mut made = irpass_host_kernel::default();
        let status = irpass_backend_call::make(name, module, |call| backend(user.pointer(), call, &mut made))?;
        let kernel = made.take_over().ok();
        outcome(status).map(|()| kernel)
    }))
}
