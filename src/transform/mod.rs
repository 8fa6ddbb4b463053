//! The passes, one to a file. Each makes a new module and leaves its input whole.

mod append_loss;
mod approximate;
mod batch;
mod budget;
mod canonicalize_cast;
mod channels;
mod combine_parallel;
mod contractions;
mod convert_layout;
mod cse;
mod dce;
mod driver;
mod dynamic_to_static;
mod extract;
mod fission;
mod flatten_atrous_conv;
mod fold_bias;
mod fold_constant;
mod fold_explicit_padding;
mod fold_scale_axis;
mod fuse_ops;
mod inline;
mod lambda_lift;
mod lift_rank;
mod lower;
mod merge_moves;
mod mixed_precision;
mod modes;
mod narrow;
mod partial_eval;
mod precompile;
mod quantisation;
mod raise;
mod ranges;
mod reorient;
pub mod scales;
mod simplify;
mod simplify_fc_transpose;
mod simplify_inference;
mod specialise;
mod take_early;

pub use append_loss::{Loss, LossOptions, append_loss};
pub use approximate::{div_to_mul, fast_math};
pub use batch::{BatchAxis, change_batch, dispatch_by_shape};
pub use budget::{Budget, bounds_for};
pub use canonicalize_cast::canonicalize_cast;
pub use combine_parallel::combine_parallel;
pub use convert_layout::convert_layout;
pub use cse::cse;
pub use dce::{GENERATED, dce, drop_unused_generated, remove_unused_functions};
pub use dynamic_to_static::dynamic_to_static;
pub use extract::{borders, extract, named_values};
pub use fission::{FissionOptions, fission, fission_to_fit};
pub use flatten_atrous_conv::flatten_atrous_conv;
pub use fold_bias::fold_bias;
pub use fold_constant::fold_constant;
pub use fold_explicit_padding::fold_explicit_padding;
pub use fold_scale_axis::fold_scale_axis;
pub use fuse_ops::fuse_ops;
pub use inline::{defuse_ops, inline, inline_compiler_functions};
pub use lambda_lift::lambda_lift;
pub use lift_rank::lift_rank;
pub use lower::{Lowering, lower};
pub use merge_moves::merge_moves;
pub use mixed_precision::to_mixed_precision;
pub use modes::{inference_mode, training_mode};
pub use partial_eval::{flatten, partial_eval};
pub use precompile::{precompile, region_alone};
pub use quantisation::*;
pub use raise::raise;
pub use simplify::simplify;
pub use simplify_fc_transpose::simplify_fc_transpose;
pub use simplify_inference::simplify_inference;
pub use specialise::{bind_params, fix_shapes};
pub use take_early::take_early;

/// The rules of all passes, with their guards.
#[cfg(test)]
pub fn own_rules() -> crate::support::Result<Vec<crate::pattern::Rule>> {
    let sets = [
        simplify::rules()?,
        fold_explicit_padding::rules()?,
        flatten_atrous_conv::rules()?,
        simplify_fc_transpose::rules()?,
        approximate::fast_math_rules()?,
        approximate::division_rules()?,
    ];
    Ok(sets.iter().flat_map(|set| set.rules().to_vec()).chain(raise::rules()?).collect())
}
