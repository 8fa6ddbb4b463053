//! The C API: each function checks its arguments and calls down. `docs/c-api.md` has the conventions.
//!
//! The doc comments of `pub` items become `include/irpass.h`, in the order of the list below. After a change, run
//! `IRPASS_BLESS=1 cargo test -p irpass-abi`, which writes the header, `table.rs` and `capi_tests/abi.txt`.
#![allow(unsafe_code, non_camel_case_types)]
// Unless it says more, an `unsafe fn` here asks what the header does, and reads arrays and options on that one ground.
#![allow(unsafe_op_in_unsafe_fn, clippy::missing_safety_doc)]

pub mod boundary;
#[rustfmt::skip]
mod table;

// One to a paragraph, so that they stay in reading order.
pub mod error;

pub mod warning;

pub mod cancel;

pub mod attr;

pub mod tensor;

pub mod dlpack;

pub mod tensor_map;

pub mod types;

pub mod module;

pub mod module_io;

pub mod saving;

pub mod onnx_split;

pub mod function;

pub mod node;

pub mod builder;

pub mod build_globals;

pub mod build_values;

pub mod build_control;

pub mod mutate;

pub mod pattern;

pub mod matching;

pub mod offloading;

pub mod rules;

pub mod rule_check;

pub mod origins;

pub mod pipeline;

pub mod host_kernel;

pub mod precompiling;

pub mod executable;

pub mod inputs;

pub mod run;

pub mod cache;

pub mod plan;

pub mod compare;

pub mod trainer_options;

pub mod trainer;

pub mod properties;

pub mod catalog;

pub mod host_op;

pub mod gradient;

pub mod host_pass;

pub mod plugin;
