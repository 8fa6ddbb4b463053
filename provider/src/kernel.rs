//! Runs a compiled part on ONNX Runtime's own tensors. Any number of threads may do so at once.

use std::collections::HashMap;
use std::ffi::{CStr, c_void};
use std::ptr::null_mut;

use st_zrt_sys::ep_vtables::NodeComputeInfoVTable;
use st_zrt_sys::{KernelContextHandle, NodeComputeContextHandle, StatusPtr, ValueHandle};

use crate::irpass::{self, Executable, Tensor};
use crate::ort::{API_VERSION, Node, Value, ValueInfo, get};
use crate::status::{Error, Result, guard};

#[repr(C)]
pub struct Kernel {
    table: NodeComputeInfoVTable,
    executable: Executable,
    /// The position at the fused node of each of the executable's.
    inputs: Vec<usize>,
    outputs: Vec<usize>,
}

fn positions<'a>(names: impl Iterator<Item = &'a CStr>, values: &[ValueInfo], kind: &str) -> Result<Vec<usize>> {
    let known = values.iter().enumerate().map(|(position, value)| Ok((value.name()?, position)));
    let known = known.collect::<Result<HashMap<_, _>>>()?;
    let lacking = |name: &CStr| Error::argument(format!("a part has gained the {kind} `{}`", name.to_string_lossy()));
    names.map(|name| known.get(name).copied().ok_or_else(|| lacking(name))).collect()
}

impl Kernel {
    pub fn new(executable: Executable, fused: Node) -> Result<Self> {
        let wanted = fused.outputs()?;
        let inputs = positions(executable.input_names(), &fused.inputs()?, "input")?;
        let outputs = positions(executable.output_names(), &wanted, "output")?;
        let mut given = outputs.clone();
        given.sort_unstable();
        if !given.into_iter().eq(0..wanted.len()) {
            return Err(Error::argument("a part no longer has the outputs that the model needs"));
        }
        let table = NodeComputeInfoVTable {
            ort_version_supported: API_VERSION,
            CreateState: Some(no_state),
            Compute: Some(compute),
            ReleaseState: Some(release_no_state),
        };
        Ok(Self { table, executable, inputs, outputs })
    }

    fn run(&self, context: *mut KernelContextHandle) -> Result<()> {
        let input = |&position: &usize| {
            let value = get!(kernel_context__get_input(context, position) -> *const ValueHandle)?;
            if value.is_null() {
                Err(Error::argument("an input has no value"))
            } else {
                Tensor::over(Value::new(value))
            }
        };
        let inputs = self.inputs.iter().map(input).collect::<Result<Vec<_>>>()?;
        let allocate = |index: usize, dtype: u32, shape: &[i64]| {
            let (position, rank) = (self.outputs[index], shape.len());
            let value = get!(kernel_context__get_output(context, position, shape.as_ptr(), rank) -> *mut ValueHandle)?;
            // The memory is of the data type that the model declares, which a pass may have changed.
            if value.is_null() || irpass::dtype(Value::new(value).layout()?.0) != Some(dtype) {
                let name = self.executable.output_names().nth(index).unwrap_or_default().to_string_lossy();
                return Err(Error::argument(format!("`{name}` no longer has the data type that the model declares")));
            }
            get!(get_tensor_mutable_data(value) -> *mut c_void)
        };
        // SAFETY: ONNX Runtime made each tensor with that shape and data type.
        unsafe { self.executable.run(&inputs, &allocate) }
    }
}

unsafe extern "C" fn no_state(
    _: *mut NodeComputeInfoVTable,
    _: *mut NodeComputeContextHandle,
    state: *mut *mut c_void,
) -> StatusPtr {
    state.write(null_mut());
    null_mut()
}

extern "C" fn release_no_state(_: *mut NodeComputeInfoVTable, _: *mut c_void) {}

unsafe extern "C" fn compute(
    kernel: *mut NodeComputeInfoVTable,
    _: *mut c_void,
    context: *mut KernelContextHandle,
) -> StatusPtr {
    guard(|| (*kernel.cast::<Kernel>()).run(context))
}
