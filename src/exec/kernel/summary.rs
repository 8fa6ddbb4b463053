//! What a kernel does, in a few words that are the same on any machine.

use std::fmt;

use irpass_kernels::conv::integer::Step;
use irpass_kernels::gemm::Activation;
use irpass_kernels::gemm::quantised::QuantisedWeights;

use super::{Contraction, Form, FusedExpr, Instruction, IntegerConvolution, Kernel};
use crate::support::join;

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Contraction(contraction) => return contraction.fmt(f),
            Self::Fused(fused) => {
                let applied = fused.instructions.iter().filter_map(|(_, instruction)| match instruction {
                    Instruction::Apply(fused_expr, _) => Some(fused_expr),
                    _ => None,
                });
                return write!(f, "fused({})", join(applied));
            }
            Self::Copies(copies) if copies.0.is_empty() => "in place",
            Self::Copies(_) => "copy",
            Self::Attention(attention) if attention.gradients.is_some() => "attention gradient",
            Self::Attention(_) => "attention",
            Self::CrossEntropy(loss) if loss.is_gradient => "cross entropy gradient",
            Self::CrossEntropy(_) => "cross entropy",
            Self::FindFirst(_) => "find first",
            Self::FixedPoints(_) => "fixed-point multipliers",
            Self::Fractions(_) => "random",
            Self::Gather(_) => "gather",
            Self::GatherPacked(_) => "gather from packed weights",
            Self::Host(_) => "host",
            Self::IntegerConvolution(convolution) => return convolution.fmt(f),
            Self::LookUp(_) => "look up",
            Self::PackWeights(_) => "pack weights",
            Self::PlainConvolution(_) => "plain convolution",
            Self::PlainMatmul(_) => "plain matmul",
            Self::Pool(_) => "pool",
            Self::Ratios(_) => "ratios of scales",
            Self::Record(_) => "reference",
            Self::Resample(_) => "resample",
            Self::Scan(_) => "scan",
            Self::Scatter(_) => "scatter",
            Self::Sizes(_) => "sizes",
            Self::Unpack(_) => "unpack",
            Self::SumRows(_) => "sum rows",
            Self::WeightGradient(_) => "weight gradient",
        })
    }
}

impl fmt::Display for Contraction {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self.form {
            Form::Matmul(_) => "matmul",
            Form::Convolution { is_transposed: false, .. } => "convolution",
            Form::Convolution { is_transposed: true, .. } => "transposed convolution",
            Form::Quantised { weights: QuantisedWeights { bits: 4, .. }, .. } => "matmul by 4-bit weights",
            Form::Quantised { .. } => "matmul by 8-bit weights",
        })?;
        let epilogue = &self.epilogue;
        let activation = match epilogue.activation.0 {
            Activation::None => None,
            relu if relu == Activation::RELU => Some("relu".into()),
            Activation::Clip { .. } => Some("clip".into()),
            other => Some(lower_case(other)),
        };
        let parts = [
            (epilogue.column_scales.is_some(), "folded scales"),
            (epilogue.scale.is_some(), "scale"),
            (epilogue.bias.is_some(), "bias"),
            (epilogue.residual.is_some(), "residual"),
            (epilogue.mask.is_some(), "mask"),
        ];
        let parts = parts.into_iter().filter_map(|(is_there, part)| is_there.then_some(part));
        parts.chain(activation.as_deref()).try_for_each(|part| write!(f, " + {part}"))
    }
}

impl fmt::Display for IntegerConvolution {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let is_matmul = self.shape.kernel.groups == 1 && self.shape.kernel.axes.iter().all(|axis| axis.kernel == 1);
        f.write_str(if is_matmul { "integer matmul" } else { "integer convolution" })?;
        self.steps.iter().try_for_each(|step| {
            let name = match step {
                Step::Int(op, _) | Step::Float(op, _) => &lower_case(op),
                Step::Curve(curve) => &lower_case(curve),
                Step::ToFloat | Step::Wrap { .. } => "cast",
                Step::Rescale { .. } => "rescale",
                Step::Quantize(..) => "quantize",
                Step::Dequantize(_) => "dequantize",
                Step::Residual(_) | Step::QuantisedResidual { .. } => "residual",
            };
            write!(f, " + {name}")
        })
    }
}

impl fmt::Display for FusedExpr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&match self {
            Self::Unary(op) => lower_case(op),
            Self::Binary(op) => lower_case(op),
            Self::Compare(op) => lower_case(op),
            Self::ReduceRows { op, .. } | Self::ReduceLines { op, .. } => lower_case(op),
            Self::Select | Self::Silu | Self::Cast | Self::Dequantize | Self::MulAdd => lower_case(self),
            Self::Quantize(_) => "quantize".into(),
            Self::TakeRows { .. } => "take".into(),
            Self::Rescale { .. } => "rescale".into(),
            Self::Softmax { .. } => "softmax".into(),
            Self::LogSoftmax { .. } => "logsoftmax".into(),
        })
    }
}

fn lower_case(variant: impl fmt::Debug) -> String {
    format!("{variant:?}").to_lowercase()
}
