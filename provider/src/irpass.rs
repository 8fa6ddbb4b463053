//! The calls of `irpass.h` that the provider makes. Their ABI never changes.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::{null, null_mut};

use st_zrt_sys::{ElementType, LoggingLevel, OrtErrorCode};

use crate::ort::{Logger, Value, slice};
use crate::status::{Error, Result, attempt, c_string, text};

/// Any handle.
type Raw = *mut c_void;
type Status = *mut c_void;
type Allocator = unsafe extern "C" fn(Raw, &Allocation, *mut Raw) -> Status;

// The options structs go as far as the last field that is set here, and the others as far as the last that is read.
#[repr(C)]
struct SplitOptions {
    size: usize,
    params: Raw,
}

#[repr(C)]
struct CompileOptions {
    size: usize,
    entry: *const c_char,
    threads: usize,
}

#[repr(C)]
struct Part {
    nodes: *const usize,
    node_count: usize,
}

#[repr(C)]
struct LeftNode {
    node: usize,
    reason: *const c_char,
    lacks_operator: bool,
}

#[repr(C)]
struct Port {
    name: *const c_char,
    ty: Raw,
    model_name: *const c_char,
}

#[repr(C)]
struct Allocation {
    index: usize,
    dtype: u32,
    shape: *const i64,
    rank: usize,
}

#[repr(C)]
struct WarningHandler {
    callback: Option<unsafe extern "C" fn(Raw, *const c_char) -> Status>,
    user: Raw,
}

unsafe extern "C" {
    pub safe fn irpass_version() -> *const c_char;
    fn irpass_error_new(code: u32, message: *const c_char) -> Status;
    fn irpass_error_code(error: Status) -> u32;
    fn irpass_error_text(error: Status) -> *const c_char;
    fn irpass_error_free(error: Status);
    fn irpass_set_warning_handler(handler: *const WarningHandler, previous: *mut WarningHandler);
    fn irpass_tensor_new(dtype: u32, shape: *const i64, rank: usize, data: *const c_void, out: *mut Raw) -> Status;
    fn irpass_tensor_wrap(
        dtype: u32,
        shape: *const i64,
        rank: usize,
        data: *const c_void,
        user: Raw,
        destroy: Option<extern "C" fn(Raw)>,
        out: *mut Raw,
    ) -> Status;
    fn irpass_tensor_free(tensor: Raw);
    fn irpass_tensor_map_new(out: *mut Raw) -> Status;
    fn irpass_tensor_map_set(map: Raw, name: *const c_char, tensor: Raw) -> Status;
    fn irpass_tensor_map_free(map: Raw);
    fn irpass_onnx_split_new(data: *const u8, size: usize, options: &SplitOptions, out: *mut Raw) -> Status;
    fn irpass_onnx_split_part(split: Raw, index: usize) -> *const Part;
    fn irpass_onnx_split_left_node(split: Raw, index: usize) -> *const LeftNode;
    fn irpass_onnx_split_module(split: Raw, index: usize, out: *mut Raw) -> Status;
    fn irpass_onnx_split_free(split: Raw);
    fn irpass_module_free(module: Raw);
    fn irpass_plugin_load(path: *const c_char) -> Status;
    fn irpass_rules_load(path: *const c_char, out: *mut Raw) -> Status;
    fn irpass_module_rewrite(module: Raw, rules: Raw, options: *const c_void, out: *mut Raw) -> Status;
    fn irpass_rules_free(rules: Raw);
    fn irpass_pipeline_parse(text: *const c_char, out: *mut Raw) -> Status;
    fn irpass_pipeline_run(pipeline: Raw, module: Raw, options: *const c_void, out: *mut Raw) -> Status;
    fn irpass_pipeline_free(pipeline: Raw);
    fn irpass_compile(module: Raw, options: &CompileOptions, out: *mut Raw) -> Status;
    fn irpass_executable_set_seed(executable: Raw, seed: u64) -> Status;
    fn irpass_executable_input(executable: Raw, index: usize) -> *const Port;
    fn irpass_executable_output(executable: Raw, index: usize) -> *const Port;
    fn irpass_run_allocating(
        executable: Raw,
        inputs: *const Tensor,
        input_count: usize,
        allocate: Allocator,
        user: Raw,
        options: *const c_void,
    ) -> Status;
    fn irpass_executable_free(executable: Raw);
}

const ERROR_ARGUMENT: u32 = 1;
const ERROR_SYNTAX: u32 = 2;
const ERROR_TYPE: u32 = 3;
const ERROR_IO: u32 = 5;
const ERROR_UNSUPPORTED: u32 = 7;
const ERROR_CALLBACK: u32 = 11;

/// Takes over an error.
unsafe fn check(error: Status) -> Result<()> {
    if error.is_null() {
        return Ok(());
    }
    let code = match irpass_error_code(error) {
        ERROR_ARGUMENT | ERROR_SYNTAX | ERROR_TYPE => OrtErrorCode::InvalidArgument,
        ERROR_IO => OrtErrorCode::NoSuchFile,
        ERROR_UNSUPPORTED => OrtErrorCode::NotImplemented,
        _ => OrtErrorCode::EpFail,
    };
    let message = text(irpass_error_text(error)).to_string_lossy().into_owned();
    irpass_error_free(error);
    Err(Error { code, message })
}

macro_rules! owned {
    ($($name:ident: $free:ident),*) => {$(
        #[repr(transparent)]
        pub struct $name(Raw);

        impl Drop for $name {
            fn drop(&mut self) {
                // SAFETY: the handle is ours.
                unsafe { $free(self.0) }
            }
        }
    )*};
}

owned!(
    Tensor: irpass_tensor_free,
    TensorMap: irpass_tensor_map_free,
    Split: irpass_onnx_split_free,
    Module: irpass_module_free,
    Rules: irpass_rules_free,
    Pipeline: irpass_pipeline_free,
    Executable: irpass_executable_free
);

/// Calls a function whose last parameter is `out`.
macro_rules! make {
    ($name:ident($($arg:expr),*) -> $owner:ident) => {{
        let mut out = null_mut();
        // SAFETY: as the crate's comment says.
        unsafe { check($name($($arg,)* &mut out)) }.map(|()| $owner(out))
    }};
}

/// What a function gives for the indices 0, 1, ..., until that is NULL.
fn until_null<'a, T: 'a>(
    owner: Raw,
    item: unsafe extern "C" fn(Raw, usize) -> *const T,
) -> impl Iterator<Item = &'a T> {
    // SAFETY: the items last as long as their owner, to which each caller ties `'a`.
    (0..).map_while(move |index| unsafe { item(owner, index).as_ref() })
}

/// The `irpass_dtype` for a number of `TensorProto.DataType`.
pub fn dtype(element: i32) -> Option<u32> {
    use ElementType::*;
    // With DLPack's codes, and the bits.
    const KNOWN: [(ElementType, u32, u32); 13] = [
        (Float, 2, 32),
        (Float16, 2, 16),
        (Double, 2, 64),
        (Bfloat16, 4, 16),
        (Bool, 6, 8),
        (Int8, 0, 8),
        (Int16, 0, 16),
        (Int32, 0, 32),
        (Int64, 0, 64),
        (Uint8, 1, 8),
        (Uint16, 1, 16),
        (Uint32, 1, 32),
        (Uint64, 1, 64),
    ];
    KNOWN.iter().find(|(known, ..)| *known as i32 == element).map(|(_, code, bits)| 1 << 16 | bits << 8 | code)
}

pub fn load_plugin(path: &CStr) -> Result<()> {
    // SAFETY: the user chose to run this library.
    unsafe { check(irpass_plugin_load(path.as_ptr())) }
}

/// Logs the warnings of `work`, and then puts back the thread's own handler.
pub fn logging<T>(logger: Logger, work: impl FnOnce() -> Result<T>) -> Result<T> {
    unsafe extern "C" fn log(logger: Raw, message: *const c_char) -> Status {
        Logger(logger.cast()).log(LoggingLevel::Warning, &text(message).to_string_lossy());
        null_mut()
    }
    let ours = WarningHandler { callback: Some(log), user: logger.0.cast_mut().cast() };
    let mut previous = WarningHandler { callback: None, user: null_mut() };
    // SAFETY: irpass copies the handlers, and the logger outlasts `work`.
    unsafe {
        irpass_set_warning_handler(&ours, &mut previous);
        let outcome = attempt(work);
        irpass_set_warning_handler(&previous, null_mut());
        outcome
    }
}

impl Tensor {
    /// The same elements, which are copied only if they are not aligned. It must be freed before the value.
    pub fn over(value: Value) -> Result<Self> {
        let ((element, shape), data) = (value.layout()?, value.data()?);
        let dtype = dtype(element).ok_or_else(|| Error::argument(format!("a tensor has the data type {element}")))?;
        make!(irpass_tensor_wrap(dtype, shape.as_ptr(), shape.len(), data, null_mut(), None) -> Self)
            .or_else(|_| make!(irpass_tensor_new(dtype, shape.as_ptr(), shape.len(), data) -> Self))
    }
}

impl TensorMap {
    pub fn new() -> Result<Self> {
        make!(irpass_tensor_map_new() -> Self)
    }

    pub fn set(&mut self, name: &CStr, tensor: Tensor) -> Result<()> {
        // SAFETY: the map copies the name, and shares the tensor.
        unsafe { check(irpass_tensor_map_set(self.0, name.as_ptr(), tensor.0)) }
    }
}

impl Split {
    /// Its modules have copies of the `constants`.
    pub fn new(model: &[u8], constants: &TensorMap) -> Result<Self> {
        let options = SplitOptions { size: size_of::<SplitOptions>(), params: constants.0 };
        make!(irpass_onnx_split_new(model.as_ptr(), model.len(), &options) -> Self)
    }

    /// The positions of each one's nodes.
    pub fn parts(&self) -> impl Iterator<Item = &[usize]> {
        // SAFETY: they last as long as the split.
        until_null(self.0, irpass_onnx_split_part).map(|part| unsafe { slice(part.nodes, part.node_count) })
    }

    /// Why each other node is left, and whether that is for its operator.
    pub fn left(&self) -> impl Iterator<Item = (&CStr, bool)> {
        // SAFETY: as in `parts`.
        until_null(self.0, irpass_onnx_split_left_node).map(|left| (unsafe { text(left.reason) }, left.lacks_operator))
    }

    pub fn module(&self, part: usize) -> Result<Module> {
        make!(irpass_onnx_split_module(self.0, part) -> Module)
    }
}

impl Rules {
    pub fn load(path: &CStr) -> Result<Self> {
        make!(irpass_rules_load(path.as_ptr()) -> Self)
    }

    pub fn apply(&self, module: Module) -> Result<Module> {
        make!(irpass_module_rewrite(module.0, self.0, null()) -> Module)
    }
}

impl Pipeline {
    pub fn parse(text: &CStr) -> Result<Self> {
        make!(irpass_pipeline_parse(text.as_ptr()) -> Self)
    }

    pub fn apply(&self, module: Module) -> Result<Module> {
        make!(irpass_pipeline_run(self.0, module.0, null()) -> Module)
    }
}

/// Gives the memory for the result at a position, which has this `irpass_dtype` and shape.
pub type Allocate<'a> = &'a dyn Fn(usize, u32, &[i64]) -> Result<*mut c_void>;

impl Executable {
    /// Frees the module, so that each weight goes once it is packed.
    pub fn new(module: Module, threads: usize, seed: u64) -> Result<Self> {
        let options = CompileOptions { size: size_of::<CompileOptions>(), entry: null(), threads };
        let executable = make!(irpass_compile(module.0, &options) -> Self)?;
        // SAFETY: the handle is ours.
        unsafe { check(irpass_executable_set_seed(executable.0, seed)) }.map(|()| executable)
    }

    pub fn input_names(&self) -> impl Iterator<Item = &CStr> {
        // SAFETY: they last as long as the executable.
        until_null(self.0, irpass_executable_input).map(|port| unsafe { text(port.name) })
    }

    pub fn output_names(&self) -> impl Iterator<Item = &CStr> {
        // SAFETY: as in `input_names`.
        until_null(self.0, irpass_executable_output).map(|port| unsafe { text(port.model_name) })
    }

    /// # Safety
    /// What `allocate` gives has room for that tensor until this returns.
    pub unsafe fn run(&self, inputs: &[Tensor], mut allocate: Allocate) -> Result<()> {
        unsafe extern "C" fn call(user: Raw, result: &Allocation, data: *mut Raw) -> Status {
            match attempt(|| (*user.cast::<Allocate>())(result.index, result.dtype, slice(result.shape, result.rank))) {
                Ok(memory) => {
                    data.write(memory);
                    null_mut()
                }
                Err(error) => irpass_error_new(ERROR_CALLBACK, c_string(&error.message).as_ptr()),
            }
        }
        check(irpass_run_allocating(self.0, inputs.as_ptr(), inputs.len(), call, (&raw mut allocate).cast(), null()))
    }
}
