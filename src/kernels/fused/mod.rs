//! Fused groups: small programs of elementwise operations and reductions, run over cache-sized tiles.
//!
//! A [`Builder`] describes what to compute at each index of one shape. The [`Program`] that it makes runs its steps
//! one after the other on a tile, each a flat SIMD loop, so that intermediate values never leave the first-level
//! cache. Every operation rounds as it would alone; fusing changes no bit.
//!
//! - **Rows.** The trailing axes may be declared a row. A tile then holds whole rows, and a row's sum or maximum can
//!   feed later operations: softmax, layer norm and their gradients read their input once.
//! - **Reduced outputs.** An output may be reduced over a run of axes before the rows, as a bias's gradient is.

mod builder;
mod call;
mod cast;
mod float;
mod gather;
mod op;
mod peephole;
pub(crate) mod plain;
mod program;
mod recipes;
mod schedule;
mod tiling;

pub use builder::{Builder, Value};
pub use op::{Binary, Compare, Reduce, Unary};
pub(crate) use plain::rescale;
pub use program::{DivisionByZero, Program};

#[cfg(test)]
mod tests;
