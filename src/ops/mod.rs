//! One record per operator, a file per family.

// What the families are written with.
pub mod checks;
pub mod compute;
mod counted_loop;
mod counts;
mod fitting;
mod fold;
mod indices;
mod roots;
mod sugar;
pub mod tiling;
pub mod walk;

mod evaluate;
mod follower;
mod internal;
mod interpret;
mod registry;

mod annotation;
mod argwhere;
mod assume;
mod band;
mod binary;
mod compiled;
mod create;
mod dynamic;
mod einsum;
mod fast;
mod fixed_point;
mod fourier;
mod gather;
mod image;
mod join;
mod layout_transform;
mod measure;
mod nn;
mod omitted;
mod opaque;
mod ort;
mod qnn;
mod random;
mod rearrange;
mod reduce;
mod reshape;
mod scan;
mod scatter;
mod search;
mod sequence;
mod slice;
mod sort;
mod sparse;
mod unary;
mod vision;

pub use counted_loop::CountedLoop;
pub use evaluate::{definition, definition_among, evaluate, expand, run_evaluation};
pub use fold::{SMALL_ELEMENTS, fold, is_worth_folding};
pub use follower::{Element, Follower};
pub use internal::refusal;
pub use registry::{all, find, lookup, register};

pub use annotation::*;
pub use argwhere::*;
pub use assume::*;
pub use binary::*;
pub use compiled::*;
pub use create::*;
pub use einsum::*;
pub use fourier::*;
pub use gather::*;
pub use image::*;
pub use join::*;
pub use layout_transform::*;
pub use measure::*;
pub use nn::*;
pub use omitted::*;
pub use opaque::*;
pub use ort::OutputsAttrs;
pub use qnn::*;
pub use random::*;
pub use rearrange::*;
pub use reduce::*;
pub use reshape::*;
pub use scan::*;
pub use scatter::*;
pub use slice::*;
pub use sort::*;
pub use sparse::{AccumulateAttrs, SPARSE_ACCUMULATE};
pub use unary::*;

use crate::ir::Op;

/// The built-in operators, family by family.
static FAMILIES: &[&[Op]] = &[
    annotation::FAMILY,
    argwhere::FAMILY,
    assume::FAMILY,
    band::FAMILY,
    binary::FAMILY,
    compiled::FAMILY,
    create::FAMILY,
    dynamic::FAMILY,
    einsum::FAMILY,
    fast::FAMILY,
    fixed_point::FAMILY,
    fourier::FAMILY,
    gather::FAMILY,
    image::FAMILY,
    image::grid::FAMILY,
    image::separable::FAMILY,
    join::FAMILY,
    layout_transform::FAMILY,
    measure::FAMILY,
    nn::activation::FAMILY,
    nn::attention::FAMILY,
    nn::attention_grad::FAMILY,
    nn::conv::FAMILY,
    nn::correlation::FAMILY,
    nn::deformable::FAMILY,
    nn::embedding::FAMILY,
    nn::gated::FAMILY,
    nn::loss::FAMILY,
    nn::matmul::FAMILY,
    nn::morphology::FAMILY,
    nn::norm::FAMILY,
    nn::norm_grad::FAMILY,
    nn::pad::FAMILY,
    nn::pool::FAMILY,
    nn::rearrange::FAMILY,
    nn::recurrent::FAMILY,
    nn::rms_norm::FAMILY,
    nn::rotary::FAMILY,
    nn::softmax_loss::FAMILY,
    nn::spacing::FAMILY,
    omitted::FAMILY,
    opaque::FAMILY,
    ort::activation::FAMILY,
    ort::attention::FAMILY,
    ort::grouped_query::FAMILY,
    ort::norm::FAMILY,
    ort::product::FAMILY,
    qnn::FAMILY,
    random::draws::FAMILY,
    random::relay::FAMILY,
    random::stream::FAMILY,
    rearrange::FAMILY,
    reduce::FAMILY,
    reshape::FAMILY,
    scan::FAMILY,
    scatter::FAMILY,
    search::FAMILY,
    sequence::FAMILY,
    slice::FAMILY,
    sort::FAMILY,
    sparse::accumulate::FAMILY,
    sparse::coordinates::FAMILY,
    sparse::matrices::FAMILY,
    unary::FAMILY,
    vision::anchors::FAMILY,
    vision::proposal::FAMILY,
    vision::regions::FAMILY,
    vision::reorg::FAMILY,
    vision::select::FAMILY,
    vision::suppression::FAMILY,
];
