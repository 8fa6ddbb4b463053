//! How a model says a `compiled_region`.
//!
//! The node's inputs are the code, the region's inputs and, if any size is symbolic, a vector of those sizes. The attributes
//! `dtypes`, `ranks` and `sizes` list the types of the region's `inputs` and then those of its results.

pub const DOMAIN: &str = "irpass.backend";
pub const OP_TYPE: &str = "CompiledRegion";

/// In `sizes`, the next one of the last input. Any size is -1.
pub const SYMBOLIC: i64 = -2;
