//! Errors, and the barrier that turns them and panics into ONNX Runtime's statuses.

use std::ffi::{CStr, CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use st_zrt_sys::{OrtErrorCode, StatusPtr};

use crate::ort::api;

pub struct Error {
    pub code: OrtErrorCode,
    pub message: String,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn failure(message: impl Into<String>) -> Self {
        Self { code: OrtErrorCode::EpFail, message: message.into() }
    }

    pub fn argument(message: impl Into<String>) -> Self {
        Self { code: OrtErrorCode::InvalidArgument, message: message.into() }
    }
}

/// A string that C lends, or an empty one for NULL.
pub unsafe fn text<'a>(pointer: *const c_char) -> &'a CStr {
    if pointer.is_null() { c"" } else { CStr::from_ptr(pointer) }
}

pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{FFFD}")).unwrap_or_default()
}

/// Takes over a status.
pub unsafe fn check(status: StatusPtr) -> Result<()> {
    if status.is_null() {
        return Ok(());
    }
    let code = OrtErrorCode::from_c_int(api().get_error_code()(status)).unwrap_or(OrtErrorCode::Fail);
    let message = text(api().get_error_message()(status)).to_string_lossy().into_owned();
    api().release_status()(status);
    Err(Error { code, message })
}

/// Keeps a panic from unwinding into C.
pub fn attempt<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|_| Err(Error::failure("a fault in the provider")))
}

/// The body of every function that returns a status.
pub fn guard(body: impl FnOnce() -> Result<()>) -> StatusPtr {
    let Err(Error { code, message }) = attempt(body) else { return ptr::null_mut() };
    // SAFETY: the status copies the message.
    unsafe { api().create_status()(code as c_int, c_string(&format!("irpass: {message}")).as_ptr()) }
}
