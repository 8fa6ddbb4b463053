//! Attention in `float32`.

use irpass_kernels::Context;
use irpass_kernels::attention::{self, AttentionGradient, AttentionShape, Guard, Scoring};

use super::{Bound, Exact, floats, floats_mut, flops};
use crate::exec::layout::{At, Extent, Extents, Strided};
use crate::support::Result;

/// Reads the queries, the keys, the values, for the gradients that of the output, and perhaps a mask. The fields are those of [`AttentionShape`] and [`Scoring`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attention {
    pub batch: Extents,
    /// Queries, keys, depth and value depth.
    pub sizes: [Extent; 4],
    /// Q, K, V and the output.
    pub views: [Strided; 4],
    pub mask: Option<Strided>,
    /// Those of Q, K and V, if it writes them and not the output.
    pub gradients: Option<[Strided; 3]>,
    pub scale: Exact,
    pub fill: Option<Exact>,
    pub guard: Guard,
}

impl Attention {
    pub(super) fn bind(&self, cx: &Context, at: At) -> Result<Bound> {
        let [queries, keys, depth, value_depth] = self.sizes.map(|size| at.size(size));
        let [q, k, v, output] = self.views.each_ref().map(|view| at.view(view));
        let (batch, mask) = (at.shape(&self.batch).to_vec(), self.mask.as_ref().map(|mask| at.view(mask)));
        let depths = if self.gradients.is_some() { 3 * depth + 2 * value_depth } else { depth + value_depth };
        let flops = flops(batch.iter().copied().chain([queries, keys, depths]));
        let shape = AttentionShape { batch, queries, keys, depth, value_depth, q, k, v, mask, output };
        let scoring = Scoring { scale: self.scale.0, fill: self.fill.map(|fill| fill.0), guard: self.guard };
        if let Some(gradients) = &self.gradients {
            let plan = AttentionGradient::new(cx, shape, gradients.each_ref().map(|view| at.view(view)), scoring);
            return Ok(Bound::sure(plan.scratch_len(cx.threads()), flops, move |call| {
                let operands = [0, 1, 2, 4, 3].map(|operand| floats(call.reads.get(operand).unwrap_or(&&[][..])));
                let [q, k, v] = call.writes else { unreachable!("the step has three results") };
                plan.run(call.cx, operands, [floats_mut(q), floats_mut(k), floats_mut(v)], floats_mut(call.scratch));
            }));
        }
        let plan = attention::Attention::new(cx, shape, scoring);
        Ok(Bound::sure(plan.scratch_len(cx.threads()), flops, move |call| {
            let operands = [0, 1, 2, 3].map(|operand| floats(call.reads.get(operand).unwrap_or(&&[][..])));
            plan.run(call.cx, operands, floats_mut(call.writes[0]), floats_mut(call.scratch));
        }))
    }
}
