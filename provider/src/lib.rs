//! irpass as a plugin execution provider of ONNX Runtime, on the C API alone.
//!
//! `factory` is what ONNX Runtime loads. For each session it makes a `provider`, which writes the graph as a `model` and
//! has irpass split that. Each part becomes a `kernel`. `ort` and `irpass` wrap the two C APIs.
//!
//! All of it is a C boundary. Unless an `unsafe` block says more, it rests on what both headers promise: that a handle
//! which was passed in or given out is valid until the call ends, or until it is released.
#![allow(unsafe_op_in_unsafe_fn, clippy::missing_safety_doc)]

mod factory;
mod irpass;
mod kernel;
mod model;
mod options;
mod ort;
mod provider;
mod status;
mod wire;
