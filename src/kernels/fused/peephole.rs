//! Which values are needed and how widely they vary; pairs of operations that one loop can do.

use super::builder::{Builder, Node, Value};
use super::op::{Binary, Op, Reduce, Unary};
use crate::DType;

/// How many different elements a value has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Level {
    Uniform,
    PerRow,
    Full,
}

pub(super) fn levels(builder: &Builder) -> Vec<Level> {
    let (shape, mut levels) = (&builder.shape, Vec::<Level>::with_capacity(builder.nodes.len()));
    let single = shape.iter().all(|&size| size == 1);
    for (node, _) in &builder.nodes {
        levels.push(match node {
            Node::Constant(_) => Level::Uniform,
            Node::Rows(_) => Level::Full,
            Node::Read(_, view) => match (0..shape.len()).rfind(|&axis| shape[axis] != 1 && view.strides[axis] != 0) {
                None if single && builder.row_axis.is_none() => Level::Full,
                None => Level::Uniform,
                Some(axis) if builder.row_axis.is_some_and(|first| axis < first) => Level::PerRow,
                Some(_) => Level::Full,
            },
            Node::Apply(op, _) if op.reduces() => Level::PerRow,
            Node::Apply(_, operands) => {
                operands.iter().map(|operand| levels[operand.0]).max().unwrap_or(Level::Uniform)
            }
        });
    }
    levels
}

/// How often each value is used by the outputs and by what they need.
pub(super) fn use_counts(builder: &Builder) -> Vec<usize> {
    let mut uses = vec![0; builder.nodes.len()];
    builder.outputs.iter().for_each(|output| uses[output.value.0] += 1);
    for (index, (node, _)) in builder.nodes.iter().enumerate().rev() {
        if let (Node::Apply(_, operands), 1..) = (node, uses[index]) {
            operands.iter().for_each(|operand| uses[operand.0] += 1);
        }
    }
    uses
}

/// Folds a binary operation on `f32` into its only user, where a loop exists for the pair.
pub(super) fn merge_pairs(builder: &mut Builder, levels: &[Level]) {
    let uses = use_counts(builder);
    for index in 0..builder.nodes.len() {
        let (Node::Apply(op, operands), DType::F32) = &builder.nodes[index] else { continue };
        let level = if op.reduces() { Level::Full } else { levels[index] };
        let merged = operands.iter().enumerate().find_map(|(position, &Value(inner))| {
            let (Node::Apply(Op::Binary(first), inner_operands), DType::F32) = &builder.nodes[inner] else {
                return None;
            };
            let pair = match (*first, *op) {
                (Binary::Subtract, Op::Unary(Unary::Exp)) => Op::ExpOfDifference,
                (Binary::Multiply, Op::Reduce(Reduce::Sum)) => Op::Dot,
                (first, Op::Binary(second)) => Op::Chain { first, second, swapped: position == 1 },
                _ => return None,
            };
            let pays = uses[inner] == 1 && levels[inner] == level && pair.kernel(DType::F32).is_some();
            pays.then(|| Node::Apply(pair, inner_operands.iter().chain(operands.get(1 - position)).copied().collect()))
        });
        if let Some(node) = merged {
            builder.nodes[index].0 = node;
        }
    }
}
