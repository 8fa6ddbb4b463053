//! The activations that multiply each element by a gate of its own. They compute in at least 32 bits.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, TAU};

use super::activation::float_type;
use super::gradient_fits;
use super::norm::widened;
use crate::ir::{Application, Expr, NodeTypes, Op, OpClass, OpDef, Precision, Ty, attrs, choice};
use crate::ops::{checks, tiling};
use crate::support::Result;

pub(in crate::ops) static FAMILY: &[Op] = &[&GELU, &GELU_GRAD, &SILU, &HARD_SWISH];

/// The weight of the cube in the approximation of GELU.
pub const GELU_CUBIC: f64 = 0.044_715;

choice! {
    pub enum Approximation { None = "none", Tanh = "tanh" }
}

attrs! {
    pub struct GeluAttrs { approximate: Approximation = Approximation::None }
}

attrs! {
    pub struct SiluAttrs { alpha: f64 = 1.0 }
}

pub static GELU: OpDef = gated("nn.gelu", gelu)
    .summary("x * (1 + erf(x / sqrt(2))) / 2, or its approximation by tanh; not in Relay.")
    .attrs(&GeluAttrs::specs())
    .gradient(|backward, _| {
        Some(backward.emitter.op(&GELU_GRAD, &[backward.grad(), backward.args[0]], backward.operation))
    });

pub static GELU_GRAD: OpDef = OpDef::defined("nn.gelu_grad", 2, OpClass::Broadcast, grad_type, gelu_grad)
    .summary("The gradient of the data of `nn.gelu`, from its result's gradient and the data; not in Relay.")
    .attrs(&GeluAttrs::specs())
    .tiling(tiling::elementwise)
    .shaped_like(1);

pub static SILU: OpDef = gated("nn.silu", silu)
    .summary("x * sigmoid(alpha * x), also called swish; not in Relay.")
    .attrs(&SiluAttrs::specs());

pub static HARD_SWISH: OpDef =
    gated("nn.hard_swish", hard_swish).summary("x * clip(x / 6 + 1 / 2, 0, 1); not in Relay.");

const fn gated(name: &'static str, definition: for<'e> fn(&Application<'_, 'e>) -> Expr<'e>) -> OpDef {
    OpDef::defined(name, 1, OpClass::Elementwise, float_type, definition)
        .tiling(tiling::elementwise)
        .precision(Precision::Follows)
}

fn grad_type(node: &NodeTypes) -> Result<Ty> {
    checks::floats(node.tensor(1)?)?;
    gradient_fits(node, &node.types[1]).map(|()| node.types[1].clone())
}

/// Twice the gate, less one.
fn odd_gate(x: Expr, approximate: Approximation) -> Expr {
    match approximate {
        Approximation::None => (x * FRAC_1_SQRT_2).erf(),
        Approximation::Tanh => ((x + x.square() * x * GELU_CUBIC) * FRAC_2_PI.sqrt()).tanh(),
    }
}

fn gelu<'e>(call: &Application<'_, 'e>) -> Expr<'e> {
    let x = widened(call.args[0]);
    let odd = odd_gate(x, GeluAttrs::of(call).approximate);
    // Halved first, the greatest floats do not overflow.
    (x * 0.5 * (odd + 1.0)).cast(call.args[0].dtype())
}

/// From the data alone, so that the forward pass keeps nothing else.
fn gelu_grad<'e>(call: &Application<'_, 'e>) -> Expr<'e> {
    // Further out the slope is exactly 0 or 1, and a square could overflow.
    let (x, approximate) = (widened(call.args[1]).clip(-40.0, 40.0), GeluAttrs::of(call).approximate);
    let odd = odd_gate(x, approximate);
    let gate_slope = match approximate {
        Approximation::None => (x.square() * -0.5).exp() * TAU.sqrt().recip(),
        Approximation::Tanh => {
            (1.0 - odd.square()) * (x.square() * (3.0 * GELU_CUBIC) + 1.0) * (0.5 * FRAC_2_PI.sqrt())
        }
    };
    (call.args[0] * ((odd + 1.0) * 0.5 + x * gate_slope).cast(call.args[1].dtype())).typed_like(call.args[1])
}

fn silu<'e>(call: &Application<'_, 'e>) -> Expr<'e> {
    let (x, alpha) = (widened(call.args[0]), SiluAttrs::of(call).alpha);
    (x * if alpha == 1.0 { x } else { x * alpha }.sigmoid()).cast(call.args[0].dtype())
}

fn hard_swish<'e>(call: &Application<'_, 'e>) -> Expr<'e> {
    let x = widened(call.args[0]);
    (x * (x * (1.0 / 6.0) + 0.5).clip(0.0, 1.0)).cast(call.args[0].dtype())
}
