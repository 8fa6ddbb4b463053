//! The cross entropy of a softmax in `float32`.

use bytemuck::cast_slice;
use irpass_kernels::{Context, cross_entropy};

use super::indexing::out_of_range;
use super::{Bound, floats, floats_mut};
use crate::exec::layout::{At, Extent};
use crate::support::Result;

/// Reads rows of logits and `int64` targets, and for the gradient that of each loss.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CrossEntropy {
    pub classes: Extent,
    pub ignored: Option<i64>,
    pub is_gradient: bool,
    /// Whether the gradient finds the logits in its result's buffer.
    pub is_in_place: bool,
}

impl CrossEntropy {
    pub(super) fn bind(&self, _: &Context, at: At) -> Result<Bound> {
        let Self { classes, ignored, is_gradient, is_in_place } = *self;
        let kernel = cross_entropy::CrossEntropy { classes: at.size(classes), ignored };
        Ok(Bound::new(move |call| {
            let (logits, targets, result) =
                (floats(call.reads[0]), cast_slice(call.reads[1]), floats_mut(call.writes[0]));
            if !is_gradient {
                return kernel.losses(call.cx, logits, targets, result).map_err(out_of_range);
            }
            kernel.gradient(call.cx, floats(call.reads[2]), (!is_in_place).then_some(logits), targets, result);
            Ok(())
        }))
    }
}
