//! Tensors

use std::ffi::c_void;
use std::ptr::{self, NonNull};

use super::boundary::{Array, Bytes, Out, Own, Ref, Shared, Status, Text, UserData, Written, free, guard, or_default};
use super::error::{OwnedText, irpass_destructor};
use crate::support::limits::MAX_RANK;
use crate::support::{Result, Symbol, ensure, error};
use crate::tensor::{DType, Shape, Storage, Tensor, byte_size};

/// The type of a tensor's elements. Each value has the bytes of DLPack's `DLDataType`: code, bits and one lane.
pub type irpass_dtype = u32;
/// One byte. irpass takes any but 0 as true, and gives 0 or 1.
pub const IRPASS_BOOL: irpass_dtype = 0x10806;
pub const IRPASS_INT8: irpass_dtype = 0x10800;
pub const IRPASS_INT16: irpass_dtype = 0x11000;
pub const IRPASS_INT32: irpass_dtype = 0x12000;
pub const IRPASS_INT64: irpass_dtype = 0x14000;
pub const IRPASS_UINT8: irpass_dtype = 0x10801;
pub const IRPASS_UINT16: irpass_dtype = 0x11001;
pub const IRPASS_UINT32: irpass_dtype = 0x12001;
pub const IRPASS_UINT64: irpass_dtype = 0x14001;
pub const IRPASS_FLOAT16: irpass_dtype = 0x11002;
pub const IRPASS_BFLOAT16: irpass_dtype = 0x11004;
pub const IRPASS_FLOAT32: irpass_dtype = 0x12002;
pub const IRPASS_FLOAT64: irpass_dtype = 0x14002;

pub(super) fn dtype_code(dtype: DType) -> irpass_dtype {
    match dtype {
        DType::Bool => IRPASS_BOOL,
        DType::I8 => IRPASS_INT8,
        DType::I16 => IRPASS_INT16,
        DType::I32 => IRPASS_INT32,
        DType::I64 => IRPASS_INT64,
        DType::U8 => IRPASS_UINT8,
        DType::U16 => IRPASS_UINT16,
        DType::U32 => IRPASS_UINT32,
        DType::U64 => IRPASS_UINT64,
        DType::F16 => IRPASS_FLOAT16,
        DType::BF16 => IRPASS_BFLOAT16,
        DType::F32 => IRPASS_FLOAT32,
        DType::F64 => IRPASS_FLOAT64,
    }
}

pub(super) fn read_dtype(dtype: irpass_dtype) -> Result<DType> {
    let (code, bits, lanes) = (dtype & 0xFF, dtype >> 8 & 0xFF, dtype >> 16);
    let found = DType::ALL.into_iter().find(|&known| dtype_code(known) == dtype);
    found.ok_or_else(|| error!(Argument, "no data type has code {code}, {bits} bits and {lanes} lanes"))
}

pub(super) unsafe fn read_shape(shape: Array<i64>, rank: usize) -> Result<Shape> {
    ensure!(rank <= MAX_RANK, Limit, "a tensor of rank {rank} is past the limit of {MAX_RANK}");
    let size = |&size: &i64| usize::try_from(size).map_err(|_| error!(Argument, "a dimension cannot be {size}"));
    shape.get(rank, "shape")?.iter().map(size).collect()
}

/// Sizes fit an `isize`, so on the 64-bit targets that irpass supports they are C's `int64_t` as they stand.
pub(super) fn lend_shape(shape: &[usize]) -> Array<'_, i64> {
    const { assert!(size_of::<usize>() == size_of::<i64>()) };
    bytemuck::cast_slice(shape).into()
}

/// A dense, row-major tensor in the CPU's memory. Its type never changes. Threads may share it while none writes its
/// elements.
pub struct irpass_tensor {
    _opaque: (),
}

// SAFETY: a `Tensor` is one `Arc`.
unsafe impl Shared for irpass_tensor {
    type Value = Tensor;
}

/// Keeps the host's memory for a tensor.
pub(super) struct Lease {
    pub _owner: UserData,
    pub read_only: bool,
    /// The host was told that its destructor waits for the modules that the tensor goes into.
    pub outlasts_modules: bool,
}

impl Lease {
    /// A tensor over `data`.
    ///
    /// # Safety
    /// `data` is NULL, or holds the tensor's bytes until this lease ends. Nobody changes them while irpass reads them.
    pub unsafe fn tensor(self, dtype: DType, shape: &[usize], data: *mut c_void) -> Result<Tensor> {
        let len = byte_size(dtype, shape)?;
        let start = if len == 0 { Some(NonNull::<u64>::dangling().cast()) } else { NonNull::new(data.cast()) };
        let start = start.ok_or_else(|| error!(Argument, "`data` is NULL"))?;
        // SAFETY: the caller vouches for the bytes, and the storage holds the lease.
        Tensor::from_storage(dtype, shape, unsafe { Storage::lent(start, len, Box::new(self)) })
    }

    fn of(tensor: &Tensor) -> Option<&Self> {
        tensor.storage().lease()?.downcast_ref()
    }
}

/// Whether the host may write the elements. If so, they are no constant's afterwards.
#[inline]
pub(super) fn make_writable(tensor: &Tensor) -> Result<bool> {
    tensor.detach()?;
    Ok(!tensor.is_frozen() && Lease::of(tensor).is_none_or(|lease| !lease.read_only))
}

/// A tensor of the host's, as a module takes it.
pub(super) fn as_constant(tensor: &Tensor) -> Result<Tensor> {
    let constant = tensor.snapshot()?;
    let is_awaited = Lease::of(tensor).is_some_and(|lease| lease.outlasts_modules);
    Ok(if is_awaited && !tensor.storage().is_frozen() { constant.keeping(tensor.clone()) } else { constant })
}

pub(super) fn as_constants(tensors: &[(String, Tensor)]) -> Result<Vec<(String, Tensor)>> {
    tensors.iter().map(|(name, tensor)| Ok((name.clone(), as_constant(tensor)?))).collect()
}

/// The name of a data type in text, such as `float32`, or NULL. The string is static.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_dtype_name(dtype: irpass_dtype) -> Text<'static> {
    or_default(|| Some(Symbol::forever(read_dtype(dtype).ok()?.name()).as_c_str().into()))
}

/// The data type of that name, as an attribute gives it, or 0.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_dtype_find(name: Text) -> irpass_dtype {
    or_default(|| {
        let name = name.get("name").ok()?;
        DType::ALL.into_iter().find(|dtype| dtype.name() == name).map(dtype_code)
    })
}

/// Makes a tensor with a copy of the elements at `data`, or of zeros where `data` is NULL. The caller owns it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn irpass_tensor_new(
    dtype: irpass_dtype,
    shape: Array<i64>,
    rank: usize,
    data: Bytes,
    out: Out<Own<irpass_tensor>>,
) -> Status {
    out.fill(|| {
        let (dtype, shape) = (read_dtype(dtype)?, read_shape(shape, rank)?);
        if data.is_null() {
            return Tensor::zeros(dtype, &shape).map(Own::new);
        }
        Tensor::from_bytes(dtype, &shape, data.get(byte_size(dtype, &shape)?, "data")?).map(Own::new)
    })
}

/// Makes a tensor over the caller's memory, without a copy. `data` is aligned to the size of an element, and stays valid
/// until `destroy(user)` is called: when the tensor, and all that it went into, has been freed. The caller owns the
/// tensor, and may change the elements between runs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn irpass_tensor_wrap(
    dtype: irpass_dtype,
    shape: Array<i64>,
    rank: usize,
    data: *mut c_void,
    user: *mut c_void,
    destroy: irpass_destructor,
    out: Out<Own<irpass_tensor>>,
) -> Status {
    let lease = Lease { _owner: UserData::new(user, destroy), read_only: false, outlasts_modules: destroy.is_some() };
    out.fill(|| {
        let (dtype, shape) = (read_dtype(dtype)?, read_shape(shape, rank)?);
        // SAFETY: the header asks for that memory.
        unsafe { lease.tensor(dtype, &shape, data) }.map(Own::new)
    })
}

/// Another handle to the same elements, which the caller owns.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_tensor_share(tensor: Ref<irpass_tensor>, out: Out<Own<irpass_tensor>>) -> Status {
    out.fill(|| Ok(Own::new(tensor.get("tensor")?.clone())))
}

/// Hands the elements over for good: the caller promises that nobody writes them again, through any handle or pointer.
/// Modules then share them, where they copy those of any other tensor, and irpass refuses them as an output or a weight.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_tensor_freeze(tensor: Written<irpass_tensor>) -> Status {
    guard(|| tensor.get("tensor")?.freeze())
}

/// Whether `irpass_tensor_freeze` was called on a handle to these elements.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_tensor_is_frozen(tensor: Ref<irpass_tensor>) -> bool {
    or_default(|| Some(tensor.optional()?.is_frozen()))
}

/// Frees a handle. The elements last until the last handle, module and executable that has them is freed.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_tensor_free(tensor: Own<irpass_tensor>) {
    free(tensor);
}

/// The type of the elements.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_tensor_dtype(tensor: Ref<irpass_tensor>) -> irpass_dtype {
    or_default(|| Some(dtype_code(tensor.optional()?.dtype())))
}

/// The number of dimensions.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_tensor_rank(tensor: Ref<irpass_tensor>) -> usize {
    or_default(|| Some(tensor.optional()?.shape().len()))
}

/// The size of each dimension; NULL for a scalar. Borrowed from the tensor.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_tensor_shape(tensor: Ref<'_, irpass_tensor>) -> Array<'_, i64> {
    // SAFETY: the shape lasts as long as the tensor.
    or_default(|| Some(unsafe { lend_shape(tensor.optional()?.shape()).prolonged() }))
}

/// The bytes that the elements take.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_tensor_byte_size(tensor: Ref<irpass_tensor>) -> usize {
    or_default(|| Some(tensor.optional()?.bytes().len()))
}

/// The elements, borrowed from the tensor. The caller may write them, except while a call reads them, where the tensor
/// is frozen, or where it came from a read-only DLPack tensor. The `constant` of a node first gets a copy of its own, so
/// that the module stays as it is; without memory for that, the result is NULL.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_tensor_data(tensor: Ref<irpass_tensor>) -> *mut c_void {
    or_default(|| {
        let tensor = tensor.optional()?;
        tensor.detach().ok().map(|()| tensor.storage().as_ptr().cast())
    })
}

/// The elements, to read. Borrowed from the tensor. It copies only a weight that came with a loaded model and has since
/// become a constant; without memory for that, the result is NULL.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_tensor_const_data(tensor: Ref<irpass_tensor>) -> *const c_void {
    tensor
        .optional()
        .filter(|tensor| tensor.claim().is_ok())
        .map_or(ptr::null(), |tensor| tensor.storage().as_ptr().cast())
}

/// The type and the first few elements, for people. The caller owns the string.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_tensor_print(tensor: Ref<irpass_tensor>, out: Out<OwnedText>) -> Status {
    out.fill(|| Ok(OwnedText::new(tensor.get("tensor")?.to_string())))
}
