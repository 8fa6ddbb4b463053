//! ONNX models, read and written.

mod compiled;
mod export;
mod fused;
mod import;
mod metadata;
mod opset;
pub mod proto;
mod source;

pub use export::{MAX_FILE_SIZE, save, write};
#[cfg(test)]
pub use fused::FUSED;
#[cfg(test)]
pub use import::operators::all as importable;
pub use import::split::{Left, Part, split};
pub use import::{ImportOptions, import, load};
pub use opset::check_opset;
pub use proto::read_tensor_file;
