//! The operations of a program, and the loop that each has for each type.

use super::call::Kernel;
use super::{cast, float, plain};
use crate::DType;

/// `Not` is logical on `Bool` and bitwise on integers. `Round` takes halves away from zero. The `Sign` of NaN is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    Abs,
    Acos,
    Acosh,
    Asin,
    Asinh,
    Atan,
    Atanh,
    Ceil,
    Cos,
    Cosh,
    Erf,
    Exp,
    Floor,
    Gelu,
    GeluSlope,
    Log,
    Log2,
    Log10,
    Negative,
    Not,
    Relu,
    Round,
    Rsqrt,
    Sigmoid,
    Sign,
    Sin,
    Sinh,
    Sqrt,
    Tan,
    Tanh,
    Trunc,
}

/// Integers wrap, and their `Divide` truncates. `Maximum` and `Minimum` give NaN if either operand is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    Add,
    Subtract,
    Multiply,
    Divide,
    FloorDivide,
    TruncDivide,
    FloorMod,
    TruncMod,
    Power,
    Maximum,
    Minimum,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Compare {
    Equal,
    NotEqual,
    Less,
    LessEqual,
}

/// On `Bool`, `Max` is "any" and `Min` is "all".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduce {
    Sum,
    Product,
    Max,
    Min,
}

impl Reduce {
    pub(super) fn binary(self) -> Binary {
        match self {
            Self::Sum => Binary::Add,
            Self::Product => Binary::Multiply,
            Self::Max => Binary::Maximum,
            Self::Min => Binary::Minimum,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Op {
    Unary(Unary),
    Binary(Binary),
    Compare(Compare),
    /// `if a { b } else { c }`
    Select,
    Cast(DType),
    Copy,
    /// `if a ? b { c } else { d }`, on `f32`.
    SelectIf(Compare),
    /// `(a first b) second c`, or `c second (a first b)` if swapped, on `f32`.
    Chain {
        first: Binary,
        second: Binary,
        swapped: bool,
    },
    /// `exp(a - b)`, on `f32`.
    ExpOfDifference,
    /// `a * b / 2^c`, rounded, on `i32`.
    Rescale {
        away_from_zero: bool,
    },
    /// `a * b + c`, rounded once, on `f32`.
    MulAdd,
    /// `a / b`, rounded to a whole number, on `f32`.
    Steps {
        to_even: bool,
    },
    /// [`math::level`](crate::math::level), from four `f32` to an `i32`.
    Level,
    /// [`math::dequantize`](crate::math::dequantize), to an `f32`.
    Dequantize,
    /// One value per row.
    Reduce(Reduce),
    /// The sum of `a * b` over each row, on `f32`.
    Dot,
}

impl Op {
    /// The loop for operands of type `element`; for `Select`, that of the two choices.
    pub(super) fn kernel(self, element: DType) -> Option<Kernel> {
        match self {
            Self::Cast(to) => cast::kernel_for(element, to),
            Self::Dequantize => float::kernel_for(self),
            _ => float::kernel_for(self).filter(|_| element == DType::F32).or_else(|| plain::kernel_for(self, element)),
        }
    }

    pub(super) fn reduces(self) -> bool {
        matches!(self, Self::Reduce(_) | Self::Dot)
    }

    /// Rough cycles for eight elements.
    pub(super) fn cost(self, element: DType) -> usize {
        use {Binary::*, Unary::*};
        let vectorised = element == DType::F32;
        match self {
            Self::Unary(Abs | Negative | Not | Relu | Sign) => 2,
            Self::Binary(Power | FloorMod | TruncMod) => 100,
            Self::Unary(_) | Self::Binary(Divide | FloorDivide | TruncDivide) | Self::ExpOfDifference => {
                if vectorised {
                    8
                } else {
                    100
                }
            }
            _ if vectorised => 2,
            _ => 6,
        }
    }
}
