//! What the executor would do with a module, found without running it or packing its weights.

use irpass_kernels::Context;
use irpass_kernels::simd::{Isa, Portable};

use super::Options;
use super::listing::Listing;
use super::machine::{self, Compiled};
use super::plan::{self, Argument, Block, PlanCache, Planner, Signature};
use crate::ir::{Module, Sizes};
use crate::support::{Result, error, warn};
use crate::tensor::TensorView;

/// What a dynamic dimension is listed with. 0 and 1 have plans of their own.
const LISTED_SIZE: usize = 2;

fn fixed_signature(block: &Block, what: &str) -> Result<Signature> {
    Signature::fixed(block).ok_or_else(|| error!(Unsupported, "{what} is known only where all shapes are fixed"))
}

/// The plan of the entry, with its buffers at multiples of `alignment`. With control flow, those of its blocks in a row.
pub fn listing(module: &Module, options: &Options, alignment: usize) -> Result<Listing> {
    let (cx, mut listing) = (options.context(), Listing::default());
    match machine::compile(module, &Options { only_plans: true, ..options.clone() })?.code {
        Compiled::Straight(block) => {
            let mut sizes = Sizes::default();
            let types = Vec::from_iter(block.inputs.iter().filter_map(|input| input.ty.as_tensor()));
            if types.iter().any(|ty| ty.fixed_shape().is_none()) {
                warn(format_args!(
                    "the plan is shown for dynamic dimensions of {LISTED_SIZE}; fix the shapes for other sizes"
                ))?;
            }
            let shapes = Vec::from_iter(types.iter().map(|ty| (ty.dtype, sizes.choose_shape(ty, LISTED_SIZE))));
            let views = shapes.iter().map(|(dtype, shape)| TensorView { dtype: *dtype, shape, bytes: &[] });
            let signature = Signature::of(&block, views.map(|tensor| Argument { tensor, is_invariant: false }))?;
            plan::list(&block, &signature, &cx, (alignment, true), &mut listing)?;
        }
        Compiled::Program(program) => {
            for (block, _) in &program.blocks {
                let signature = fixed_signature(block, "the plan of a program with control flow")?;
                plan::list(block, &signature, &cx, (alignment, false), &mut listing)?;
            }
        }
    }
    Ok(listing)
}

/// The [`super::Report::peak_bytes`] of `@main` on `threads` threads, as any machine works it out: with the kernels that all have.
pub fn portable_peak_bytes(module: &Module, threads: usize) -> Result<usize> {
    peak_bytes(module, &Context::new(threads.max(1)).with_isa(Isa::Portable(Portable)))
}

/// The [`super::Report::peak_bytes`] of `@main`. With control flow it is an estimate, for which each block runs once and
/// its results stay.
pub fn peak_bytes(module: &Module, cx: &Context) -> Result<usize> {
    let measure = |block: &Block| {
        let signature = fixed_signature(block, "the memory that a run needs")?;
        PlanCache::default().make(block, signature, &Planner { cx, shared: None, cancel: None })
    };
    match machine::compile(module, &Options { only_plans: true, ..Options::default() })?.code {
        Compiled::Straight(block) => Ok(measure(&block)?.peak_bytes()),
        Compiled::Program(program) => {
            let plans = program.blocks.iter().map(|(block, _)| measure(block)).collect::<Result<Vec<_>>>()?;
            let arena = plans.iter().map(|plan| plan.arena_bytes).max().unwrap_or(0);
            Ok(plans.iter().map(|plan| plan.result_bytes).fold(arena, usize::saturating_add))
        }
    }
}
