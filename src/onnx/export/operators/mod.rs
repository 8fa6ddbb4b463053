//! The table of operators, a file per family. A row writes nodes that mean exactly what the operator does, or refuses. An
//! operator that is defined in others needs no row.

mod attention;
mod convolution;
mod elementwise;
mod foreign;
mod indexing;
mod nn;
mod norms;
mod pool;
mod quantised;
mod random;
mod recurrent;
mod reduce;
mod resize;
mod shape;
mod signal;
mod slice;
mod training;
mod windows;

use std::ops::Deref;

use once_cell::sync::Lazy;
use rustc_hash::FxHashMap;

use super::sizes::SizeScope;
use super::value::Value;
use super::writer::Writer;
use crate::ir::{Dim, Meaning, Op, Operation, Size, TensorType, Ty};
use crate::ops::AxisAttrs;
use crate::support::{Result, bail};

/// What a row sees: the operation, through `Deref`, and its operands.
pub struct ExportedNode<'a, 'w> {
    pub writer: &'w Writer,
    pub operation: &'a Operation,
    /// With tuples flattened.
    pub args: &'a [Value<'w>],
    pub types: &'a [Ty],
    pub result: &'a Ty,
    pub scope: &'a SizeScope<'w>,
    /// Whether it was read from one of these operators of ONNX, or with none from any. What that operator leaves open
    /// then needs no nodes of its own.
    pub comes_from: &'a dyn Fn(&[&str]) -> bool,
    /// Of the model that was read, or zero.
    pub source_opset: i64,
    /// Whether nothing else reads this operand, so that the two may be written as one node.
    pub is_sole_user: &'a dyn Fn(usize) -> bool,
    /// Whether this operand is the product of two matrices.
    pub is_of_matrices: &'a dyn Fn(usize) -> bool,
    /// Whether this operand is integers times finite scales, and so holds no NaN.
    pub is_dequantised: &'a dyn Fn(usize) -> bool,
}

/// The operators that a later node may be merged with, through [`Writer::maker`].
pub const MERGED: &[&str] = &["Conv", "ConvTranspose", "Gemm", "MatMul", "Transpose"];

impl Deref for ExportedNode<'_, '_> {
    type Target = Operation;

    fn deref(&self) -> &Operation {
        self.operation
    }
}

impl<'a, 'w> ExportedNode<'a, 'w> {
    /// The type of one of `args`.
    fn tensor(&self, arg: usize) -> &'a TensorType {
        self.types.iter().flat_map(Ty::tensors).nth(arg).expect("the type rule has passed")
    }

    fn dims(&self, arg: usize) -> &'a [Dim] {
        &self.tensor(arg).dims
    }

    fn rank(&self, arg: usize) -> usize {
        self.dims(arg).len()
    }

    fn size(&self, arg: usize, axis: usize) -> Value<'w> {
        self.scope.along(self.args[arg], self.dims(arg), axis)
    }

    fn sizes(&self, arg: usize) -> Vec<Value<'w>> {
        (0..self.rank(arg)).map(|axis| self.size(arg, axis)).collect()
    }

    /// The value of a size in an attribute.
    fn stated(&self, size: impl Into<Size>) -> Value<'w> {
        self.scope.value(self.writer, &size.into())
    }

    fn stated_list(&self, sizes: impl IntoIterator<Item = impl Into<Size>>) -> Value<'w> {
        self.scope.list(self.writer, &Vec::from_iter(sizes.into_iter().map(Into::into)))
    }

    /// One of `args` that has one element, as a scalar.
    fn single(&self, arg: usize) -> Value<'w> {
        if self.rank(arg) == 0 { self.args[arg] } else { self.args[arg].reshape(&[]) }
    }

    /// The attribute `axis`, of the first operand.
    fn axis(&self) -> Result<usize> {
        self.tensor(0).axis(AxisAttrs::of(self).axis)
    }

    /// The type of the first result.
    fn output(&self) -> &'a TensorType {
        self.result.tensors().next().expect("the operator has a result")
    }

    /// The sizes of the first result, where all are fixed.
    fn fixed_sizes(&self) -> Option<Vec<Value<'w>>> {
        self.output().dims.iter().map(|dim| Some(self.writer.size(dim.fixed()?))).collect()
    }
}

type One = for<'w> fn(&ExportedNode<'_, 'w>) -> Result<Value<'w>>;
type Many = for<'w> fn(&ExportedNode<'_, 'w>) -> Result<Vec<Value<'w>>>;
type Shortcut = for<'w> fn(&ExportedNode<'_, 'w>) -> Option<Vec<Value<'w>>>;

/// Its results are converted to the data types of the operator's.
#[derive(Clone, Copy)]
enum Rule {
    One(One),
    Many(Many),
    /// For an operator with a definition, which serves where this gives `None`.
    Shortcut(Shortcut),
}

type Row = (Op, Rule);

const fn one(op: Op, rule: One) -> Row {
    (op, Rule::One(rule))
}

const fn many(op: Op, rule: Many) -> Row {
    (op, Rule::Many(rule))
}

const fn shortcut(op: Op, rule: Shortcut) -> Row {
    (op, Rule::Shortcut(rule))
}

static TABLE: Lazy<FxHashMap<Op, Rule>> = Lazy::new(|| {
    let families = [
        attention::ROWS,
        convolution::ROWS,
        elementwise::ROWS,
        indexing::ROWS,
        nn::ROWS,
        norms::ROWS,
        pool::ROWS,
        quantised::contractions::ROWS,
        quantised::conversions::ROWS,
        quantised::fixed_point::ROWS,
        quantised::qoperator::ROWS,
        random::ROWS,
        recurrent::ROWS,
        reduce::ROWS,
        resize::ROWS,
        shape::ROWS,
        signal::ROWS,
        slice::ROWS,
        training::ROWS,
    ];
    families.into_iter().flatten().copied().collect()
});

/// Writes the call, or gives `None` where the operator's definition is to be written instead.
pub fn write<'w>(call: &ExportedNode<'_, 'w>) -> Result<Option<Vec<Value<'w>>>> {
    let results = match TABLE.get(call.op) {
        Some(Rule::One(rule)) => Some(vec![rule(call)?]),
        Some(Rule::Many(rule)) => Some(rule(call)?),
        Some(Rule::Shortcut(rule)) => rule(call),
        None if call.op.host.is_some() => Some(foreign::of_host(call)?),
        None if call.op == &crate::ops::ONNX_OPAQUE => Some(foreign::opaque(call)?),
        None if call.op == &crate::ops::COMPILED_REGION => Some(foreign::compiled_region(call)?),
        None if foreign::stays_fused(call) => Some(foreign::fused(call)?),
        None if matches!(call.op.meaning, Meaning::Defined(_)) => None,
        None => bail!(Unsupported, "ONNX has no such operator"),
    };
    let converted = |(value, ty): (Value<'w>, &TensorType)| value.convert(ty.dtype);
    Ok(results.map(|results| results.into_iter().zip(call.result.tensors()).map(converted).collect()))
}
