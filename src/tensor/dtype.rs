pub use irpass_kernels::DType;

use crate::support::{Result, did_you_mean, error};

/// As [`DType::from_name`], with a suggestion for a name that is not known.
pub fn parse_dtype(name: &str) -> Result<DType> {
    DType::from_name(name)
        .ok_or_else(|| error!(Type, "unknown data type `{name}`{}", did_you_mean(name, DType::ALL.map(DType::name))))
}
