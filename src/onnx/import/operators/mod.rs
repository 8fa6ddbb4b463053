//! The table of ONNX's operators, with a file for each family.

mod attention;
mod boxes;
mod compiled;
mod control;
mod convolution;
mod create;
mod decoder;
mod elementwise;
mod indexing;
mod loss;
mod matmul;
mod normalise;
mod pad;
mod patches;
mod pool;
mod quantised;
mod random;
mod recurrent;
mod reduce;
mod reshape;
mod resize;
mod sample;
mod sequences;
mod shape;
mod signal;
mod slice;
mod window;
mod withdrawn;

use std::ops::RangeInclusive;

use once_cell::sync::Lazy;
use rustc_hash::FxHashMap;

use super::call::ImportedNode;
use crate::ir::Expr;
use crate::ops::{TakeAttrs, TakeMode};
use crate::support::{Result, count, ensure};

/// The newest opset whose changes the rows were checked against.
pub const NEWEST_OPSET: i64 = 29;
/// As a row's number of inputs.
const ANY_NUMBER: usize = usize::MAX;

static FAMILIES: &[&[Row]] = &[
    attention::ROWS,
    boxes::ROWS,
    compiled::ROWS,
    control::ROWS,
    convolution::ROWS,
    create::ROWS,
    decoder::ROWS,
    elementwise::ROWS,
    indexing::ROWS,
    loss::ROWS,
    normalise::ROWS,
    pad::ROWS,
    patches::ROWS,
    pool::ROWS,
    matmul::ROWS,
    random::ROWS,
    quantised::contractions::ROWS,
    quantised::conversions::ROWS,
    quantised::qoperator::ROWS,
    recurrent::ROWS,
    reduce::ROWS,
    reshape::ROWS,
    resize::ROWS,
    sample::ROWS,
    sequences::ROWS,
    shape::ROWS,
    signal::ROWS,
    slice::ROWS,
    withdrawn::ROWS,
];

/// Gives a tensor, or a tuple of the outputs.
type Convert = for<'a> fn(&ImportedNode<'a>) -> Result<Expr<'a>>;

pub struct Row {
    /// After its domain and a dot, where that is not ONNX's own: `com.microsoft.Gelu`.
    pub name: &'static str,
    /// Those of ONNX's own domain in which we know what it means.
    pub opsets: RangeInclusive<i64>,
    pub most_inputs: usize,
    /// Those that `convert` heeds, or that change nothing, with spaces between. Any other is refused.
    pub attributes: &'static str,
    /// Whether an input may be a sequence or an optional.
    takes_sequences: bool,
    /// Whether an input or an output may have another type in the module, as 4-bit numbers and sequences do.
    pub changes_types: bool,
    convert: Convert,
}

const fn row(name: &'static str, since: i64, most_inputs: usize, attributes: &'static str, convert: Convert) -> Row {
    let opsets = since..=NEWEST_OPSET;
    Row { name, opsets, most_inputs, attributes, takes_sequences: false, changes_types: false, convert }
}

impl Row {
    /// For an operator that the next opset changes in more than its data types.
    const fn until(self, last: i64) -> Self {
        Self { opsets: *self.opsets.start()..=last, ..self }
    }

    const fn with_sequences(self) -> Self {
        Self { takes_sequences: true, ..self }
    }

    const fn changing_types(self) -> Self {
        Self { changes_types: true, ..self }
    }

    pub(super) fn convert<'a>(&self, call: &ImportedNode<'a>) -> Result<Expr<'a>> {
        let (most, given) = (self.most_inputs, call.inputs.len());
        ensure!(given <= most, Type, "it takes {} at most, not {given}", count(most, "input"));
        for (name, _) in call.attributes.iter().filter(|(name, _)| !is_remark(name)) {
            let is_known = self.attributes.split(' ').any(|known| known == *name);
            ensure!(is_known, Unsupported, "the attribute `{name}` is not supported");
        }
        if !self.takes_sequences {
            call.check_tensors()?;
        }
        (self.convert)(call)
    }
}

/// Whether an attribute changes nothing. The first opsets had a hint about memory, and tools may leave notes.
pub fn is_remark(attribute: &str) -> bool {
    attribute == "consumed_inputs" || attribute.starts_with("__")
}

pub fn all() -> impl Iterator<Item = &'static Row> {
    FAMILIES.iter().copied().flatten()
}

pub fn find(name: &str) -> Option<&'static Row> {
    static BY_NAME: Lazy<FxHashMap<&str, &Row>> = Lazy::new(|| all().map(|row| (row.name, row)).collect());
    BY_NAME.get(name).copied()
}

/// A vector, shaped to broadcast along one axis of a tensor of this rank.
fn along(vector: Expr, axis: usize, rank: usize) -> Expr {
    vector.expand_dims(1, rank.saturating_sub(axis + 1))
}

/// As `distinct_axes`, where ONNX Runtime lets an axis be named twice.
fn axis_set(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut set = Vec::new();
    for &axis in axes {
        let axis = crate::ir::TensorType::axis_of_rank(axis, rank)?;
        if !set.contains(&axis) {
            set.push(axis);
        }
    }
    Ok(set)
}

/// The order of axes that takes the axis `from` to the place `to`.
fn moving(rank: usize, from: usize, to: usize) -> Vec<usize> {
    let mut order: Vec<usize> = (0..rank).filter(|&axis| axis != from).collect();
    order.insert(to.min(order.len()), from);
    order
}

/// As ONNX indexes: from the end where an index is negative, and with an error past either end.
fn take<'a>(data: Expr<'a>, indices: Expr, axis: usize) -> Expr<'a> {
    data.emitter.op(&crate::ops::TAKE, &[data, indices], TakeAttrs::along(axis, TakeMode::Check))
}

/// 16-bit floats as `float32`, for the steps between an operator's input and its result.
fn widened(value: Expr) -> Expr {
    if value.dtype().is_float() && value.dtype().size() == 2 { value.cast(crate::tensor::DType::F32) } else { value }
}
