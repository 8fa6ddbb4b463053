//! Elementwise work and reductions that run together, a tile at a time.

use std::ops::Range;

use irpass_kernels::Context;
use irpass_kernels::fused::{self, Binary, Builder, Compare, Reduce, Unary};
use irpass_kernels::math::Levels;
use smallvec::SmallVec;

use super::Bound;
use crate::exec::layout::{At, Extent, Extents, Strided};
use crate::support::{Result, error};
use crate::tensor::DType;

/// What a node computes from operands that all have one length.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FusedExpr {
    Unary(Unary),
    Binary(Binary),
    Compare(Compare),
    Select,
    /// `x * sigmoid(x)`, as one node that an epilogue can take.
    Silu,
    /// To the node's type.
    Cast,
    /// An `int32` times a significand, shifted right and rounded.
    Rescale {
        away_from_zero: bool,
    },
    /// `a * b + c` on `float32`, rounded once.
    MulAdd,
    /// Of a `float32`, a scale and a zero point, to the node's type.
    Quantize(Levels),
    /// Of an integer, a scale and a zero point.
    Dequantize,
    /// Rows of `width` elements, each from the row of the second operand's node that the first names. That operand repeats
    /// the node's first row.
    TakeRows {
        width: Extent,
    },
    /// Over each `row` elements in turn, as are the next two.
    Softmax {
        row: Extent,
    },
    LogSoftmax {
        row: Extent,
    },
    ReduceRows {
        op: Reduce,
        row: Extent,
    },
    /// Reduces each `count` lines of `width` elements to one line. The result is whole only when its group ends.
    ReduceLines {
        op: Reduce,
        count: Extent,
        width: Extent,
    },
}

impl FusedExpr {
    pub fn is_elementwise(&self) -> bool {
        !matches!(
            self,
            Self::Softmax { .. } | Self::LogSoftmax { .. } | Self::ReduceRows { .. } | Self::ReduceLines { .. }
        )
    }

    /// `None` where the operands' type has no such operation.
    fn build(&self, builder: &mut Builder, operands: &[fused::Value], dtype: DType) -> Option<fused::Value> {
        let first = operands[0];
        match *self {
            Self::Unary(op) => builder.unary(op, first),
            Self::Binary(op) => builder.binary(op, first, operands[1]),
            Self::Compare(op) => Some(builder.compare(op, first, operands[1])),
            Self::Select => Some(builder.select(first, operands[1], operands[2])),
            Self::Silu => {
                let gate = builder.unary(Unary::Sigmoid, first)?;
                builder.binary(Binary::Multiply, first, gate)
            }
            Self::Cast => Some(builder.cast(first, dtype)),
            Self::Rescale { away_from_zero } => Some(builder.rescale(operands.try_into().ok()?, away_from_zero)),
            Self::Quantize(levels) => {
                let level = builder.quantize(operands.try_into().ok()?, levels);
                Some(builder.cast(level, dtype))
            }
            Self::MulAdd => Some(builder.mul_add(operands.try_into().ok()?)),
            Self::Dequantize => Some(builder.dequantize(operands.try_into().ok()?)),
            Self::Softmax { .. } => builder.softmax(first),
            Self::LogSoftmax { .. } => builder.log_softmax(first),
            Self::ReduceRows { op, .. } => builder.reduce_rows(op, first),
            Self::ReduceLines { .. } | Self::TakeRows { .. } => Some(first),
        }
    }

    /// Whether this unary or binary operation has a meaning for `dtype`.
    pub fn accepts(&self, dtype: DType) -> bool {
        dtype.is_float() || {
            let mut builder = Builder::new(&[]);
            let operand = builder.constant(dtype, 1.0);
            self.build(&mut builder, &[operand; 2], dtype).is_some()
        }
    }
}

/// Gives one value, which later ones know by its position.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Instruction {
    Read {
        read: usize,
        view: Strided,
    },
    /// What this output's buffer holds beforehand.
    InPlace {
        output: usize,
    },
    /// What a [`FusedExpr::TakeRows`] gives, from these two reads.
    Rows {
        reads: [usize; 2],
        width: Extent,
    },
    Constant(SmallVec<[u8; 8]>),
    Apply(FusedExpr, SmallVec<[usize; 3]>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Output {
    Each,
    EachRow,
    Reduced(Reduce),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fused {
    pub shape: Extents,
    /// The first of the axes that make up a row.
    pub row_axis: Option<usize>,
    pub reduced_axes: Option<Range<usize>>,
    pub instructions: Vec<(DType, Instruction)>,
    pub outputs: SmallVec<[(usize, Output); 1]>,
    /// How many elements each operation goes through.
    pub spans: Extents,
}

impl Fused {
    pub(super) fn bind(&self, cx: &Context, at: At) -> Result<Bound> {
        let mut builder = Builder::new(&at.shape(&self.shape));
        self.row_axis.inspect(|&axis| builder.set_row_axis(axis));
        self.reduced_axes.iter().for_each(|axes| builder.set_reduced_axes(axes.clone()));
        let mut values = Vec::with_capacity(self.instructions.len());
        for &(dtype, ref instruction) in &self.instructions {
            values.push(match instruction {
                Instruction::Read { read, view } => builder.input(*read, dtype, at.view(view)),
                Instruction::InPlace { output } => builder.input_in_place(*output, dtype),
                Instruction::Rows { reads: [slots, table], width } => {
                    builder.input_rows(*slots, *table, at.size(*width))
                }
                Instruction::Constant(bytes) => builder.constant_from_bytes(dtype, bytes),
                Instruction::Apply(fused_expr, operands) => {
                    let operands: SmallVec<[_; 3]> = operands.iter().map(|&operand| values[operand]).collect();
                    let value = fused_expr.build(&mut builder, &operands, dtype);
                    value.expect("a fused expression is made only for types that have it")
                }
            });
        }
        for &(value, output) in &self.outputs {
            match output {
                Output::Each => builder.output(values[value]),
                Output::EachRow => builder.output_rows(values[value]),
                Output::Reduced(op) => builder.output_reduced(op, values[value]),
            };
        }
        let program = builder.finish();
        let scratch_bytes = program.scratch_bytes(cx.threads());
        let bound = Bound::new(move |call| {
            program.run(call.cx, call.reads, call.writes, call.scratch).map_err(|cause| error!(Run, "{cause}"))
        });
        Ok(Bound { scratch_bytes, flops: at.shape(&self.spans).into_iter().fold(0, usize::saturating_add), ..bound })
    }
}
