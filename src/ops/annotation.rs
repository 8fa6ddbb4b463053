//! Operators that give their operand back, and tell a pass something.

use std::sync::Arc;

use super::checks::same_type;
use super::unary::copy_bytes;
use super::{CastAttrs, tiling};
use crate::ir::{NodeTypes, Op, OpClass, OpDef, Property, Ty, attrs};
use crate::support::{Result, ensure};

pub(super) static FAMILY: &[Op] = &[
    &COMPILER_BEGIN,
    &COMPILER_END,
    &STOP_FUSION,
    &CHECKPOINT,
    &RECOMPUTE,
    &STOP_GRADIENT,
    &CAST_HINT,
    &DEFAULT_INPUT,
];

const fn annotation(name: &'static str) -> OpDef {
    OpDef::evaluated(name, 1, OpClass::Opaque, annotated_type, copy_bytes)
        .gradient(|b, _| {
            Some(if b.result.ty().as_tuple().is_some() { b.emitter.tuple(&b.field_grads()) } else { b.grad() })
        })
        .tiling(tiling::elementwise)
        .is(Property::Barrier)
}

fn annotated_type(node: &NodeTypes) -> Result<Ty> {
    ensure!(node.types[0].is_first_order(), Type, "the operand must be a tensor or a tuple of tensors");
    Ok(node.types[0].clone())
}

attrs! {
    pub struct CompilerAttrs { compiler: Arc<str> = "".into() }
}

const fn border(name: &'static str) -> OpDef {
    OpDef::defined(name, 1, OpClass::Opaque, annotated_type, |call| call.args[0])
        .attrs(const { &CompilerAttrs::specs() })
        .is(Property::Barrier)
}

pub static COMPILER_BEGIN: OpDef = border("annotation.compiler_begin")
    .summary("The operand, as it enters a region that `partition-graph` gives to `compiler`.");

pub static COMPILER_END: OpDef =
    border("annotation.compiler_end").summary("The operand, as it leaves a region of `compiler`.");

pub static STOP_FUSION: OpDef =
    annotation("annotation.stop_fusion").summary("The operand, which is not fused with the operators that use it.");

pub static CHECKPOINT: OpDef = annotation("annotation.checkpoint")
    .summary("The operand, whose intermediate values a gradient computes again instead of keeping them.");

pub static CAST_HINT: OpDef = OpDef::defined("annotation.cast_hint", 1, OpClass::Elementwise, same_type, |a| a.args[0])
    .summary("The operand, which Relay's own quantiser would cast to `dtype`.")
    .attrs(&CastAttrs::specs())
    .tiling(tiling::elementwise);

attrs! {
    pub struct DefaultInputAttrs { name: Arc<str> }
}

pub static DEFAULT_INPUT: OpDef = OpDef::defined("onnx.default_input", 1, OpClass::Opaque, same_type, |a| a.args[0])
    .summary("The operand, which is the default value of the input `name` of an ONNX model; not in Relay.")
    .attrs(&DefaultInputAttrs::specs())
    .is(Property::Unfolded)
    .is(Property::Barrier);

pub static RECOMPUTE: OpDef = OpDef::evaluated("annotation.recompute", 2, OpClass::Opaque, recomputed_type, copy_bytes)
    .summary("The first operand, once the second is ready. What is computed again from it is not merged or run early.")
    .gradient(|b, operand| (operand == 0).then(|| b.grad()))
    .is(Property::Barrier);

fn recomputed_type(node: &NodeTypes) -> Result<Ty> {
    node.tensor(0).and(node.tensor(1)).map(|_| node.types[0].clone())
}

pub static STOP_GRADIENT: OpDef = OpDef::evaluated("stop_gradient", 1, OpClass::Elementwise, same_type, copy_bytes)
    .summary("The operand, through which no gradient flows.")
    .zero_gradient()
    .tiling(tiling::elementwise);
