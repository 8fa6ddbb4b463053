//! SIMD loops over slices. Nothing here knows of the IR.
//!
//! A kernel is a plan, made once from shapes, and a `run` that checks its buffers and allocates nothing.

pub mod attention;
pub mod conv;
pub mod copy;
pub mod cross_entropy;
mod dtype;
mod element;
mod float_mode;
pub mod fused;
pub mod gemm;
pub mod indexing;
pub mod math;
mod number;
mod pool;
pub mod pooling;
pub mod random;
pub mod resample;
pub mod scan;
pub mod simd;
mod subnormal;
#[cfg(test)]
mod testing;
mod view;

pub use dtype::{DType, narrow_to_odd};
pub use float_mode::FloatMode;
pub use pool::{Context, interruptible, uninterrupted};
pub use view::View;
