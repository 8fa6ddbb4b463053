//! Describing a program.

use std::collections::HashMap;
use std::ops::Range;

use super::call::{Invocation, MAX_OPERANDS, Operand};
use super::gather::Rows;
use super::op::{Binary, Compare, Op, Reduce, Unary};
use super::program::Program;
use crate::math::Levels;
use crate::simd::{Isa, Portable};
use crate::{DType, View};

/// A value of the program that one [`Builder`] makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value(pub(super) usize);

/// Which buffer a program reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Source {
    Input(usize),
    Output(usize),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Node {
    Read(Source, View),
    Rows(Rows),
    /// The element's bytes, followed by zeros.
    Constant([u8; 8]),
    Apply(Op, Vec<Value>),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Output {
    pub value: Value,
    pub per_row: bool,
    pub reduce: Option<Reduce>,
}

/// Builds a [`Program`] over one shape. Equal operations are made once, and unused ones are dropped.
///
/// An operation gives `None` if it has no meaning for the type. Operands of different types are a bug, and panic.
#[derive(Clone, Debug)]
pub struct Builder {
    pub(super) shape: Vec<usize>,
    pub(super) row_axis: Option<usize>,
    pub(super) reduced_axes: Option<Range<usize>>,
    pub(super) nodes: Vec<(Node, DType)>,
    pub(super) outputs: Vec<Output>,
    known: HashMap<(Node, DType), Value>,
}

impl Builder {
    pub fn new(shape: &[usize]) -> Self {
        let (nodes, outputs, known) = Default::default();
        Self { shape: shape.to_vec(), row_axis: None, reduced_axes: None, nodes, outputs, known }
    }

    /// Declares that the axes from `axis` on make a row.
    pub fn set_row_axis(&mut self, axis: usize) {
        assert!(axis <= self.shape.len() && self.row_axis.replace(axis).is_none_or(|old| old == axis));
    }

    /// Declares the axes over which reduced outputs are reduced. They come before those of the rows.
    pub fn set_reduced_axes(&mut self, axes: Range<usize>) {
        assert!(self.reduced_axes.replace(axes.clone()).is_none_or(|old| old == axes));
    }

    pub fn element(&self, value: Value) -> DType {
        self.nodes[value.0].1
    }

    /// Reads `inputs[index]` of [`Program::run`] through a view of the program's shape.
    pub fn input(&mut self, index: usize, element: DType, view: View) -> Value {
        self.add(Node::Read(Source::Input(index), view), element)
    }

    /// Reads what `outputs[index]` holds before the run: work in place. That output has the program's shape and
    /// elements of this size.
    pub fn input_in_place(&mut self, index: usize, element: DType) -> Value {
        self.add(Node::Read(Source::Output(index), View::dense(&self.shape)), element)
    }

    /// Reads `float32`s in rows of `width`, each from the row of `inputs[table]` that a `u32` in `inputs[slots]` names.
    pub fn input_rows(&mut self, slots: usize, table: usize, width: usize) -> Value {
        self.add(Node::Rows(Rows { slots, table, row_bytes: width * size_of::<f32>() }), DType::F32)
    }

    /// The constant whose bytes are `bytes`.
    pub fn constant_from_bytes(&mut self, element: DType, bytes: &[u8]) -> Value {
        let mut padded = [0; 8];
        padded[..element.size()].copy_from_slice(bytes);
        self.add(Node::Constant(padded), element)
    }

    /// The constant `number`, cast to `element`.
    pub fn constant(&mut self, element: DType, number: f64) -> Value {
        let exact = self.constant_from_bytes(DType::F64, &number.to_ne_bytes());
        self.cast(exact, element)
    }

    /// Integers wrap. Floats go to integers by truncating, and saturate, with NaN as zero.
    pub fn cast(&mut self, value: Value, to: DType) -> Value {
        let from = self.element(value);
        if from == to {
            return value;
        }
        if Op::Cast(to).kernel(from).is_none() {
            let halfway = match (from.working() == from, to.is_float()) {
                (false, _) => self.widen(value),
                (true, true) => self.cast(value, DType::F64),
                (true, false) if from.is_float() => self.saturate(value, to),
                (true, false) => self.cast(value, to.working()),
            };
            return self.cast(halfway, to);
        }
        match self.nodes[value.0].0 {
            Node::Constant(bytes) => self.add(Node::Constant(cast_constant(bytes, from, to)), to),
            _ if to == DType::F32 && self.float_comparison(value).is_some() => {
                let (one, zero) = (self.constant(to, 1.0), self.constant(to, 0.0));
                self.select(value, one, zero)
            }
            _ => self.add(Node::Apply(Op::Cast(to), vec![value]), to),
        }
    }

    pub fn unary(&mut self, op: Unary, a: Value) -> Option<Value> {
        let rounds = matches!(op, Unary::Ceil | Unary::Floor | Unary::Round | Unary::Trunc);
        if rounds && !self.element(a).is_float() {
            return Some(a);
        }
        self.arithmetic(Op::Unary(op), &[a])
    }

    pub fn binary(&mut self, op: Binary, a: Value, b: Value) -> Option<Value> {
        let element = self.element(a);
        if element.is_float() {
            match (op, self.float_constant(b)) {
                (Binary::FloorDivide | Binary::TruncDivide, _) => {
                    let quotient = self.binary(Binary::Divide, a, b)?;
                    return self.unary(if op == Binary::FloorDivide { Unary::Floor } else { Unary::Trunc }, quotient);
                }
                (Binary::FloorMod, _) => {
                    let quotient = self.binary(Binary::FloorDivide, a, b)?;
                    let multiple = self.binary(Binary::Multiply, quotient, b)?;
                    return self.binary(Binary::Subtract, a, multiple);
                }
                (Binary::Power, Some(exponent)) if element != DType::F64 || exponent.fract() == 0.0 => {
                    if let Some(power) = self.small_power(a, exponent) {
                        return Some(power);
                    }
                }
                _ => {}
            }
        }
        self.arithmetic(Op::Binary(op), &[a, b])
    }

    pub fn compare(&mut self, op: Compare, a: Value, b: Value) -> Value {
        assert_eq!(self.element(a), self.element(b));
        let working = self.element(a).working();
        let working = if Op::Compare(op).kernel(working).is_some() { working } else { DType::I32 };
        let operands = vec![self.cast(a, working), self.cast(b, working)];
        self.add(Node::Apply(Op::Compare(op), operands), DType::Bool)
    }

    pub fn select(&mut self, condition: Value, if_true: Value, if_false: Value) -> Value {
        let element = self.element(if_true);
        assert!(self.element(condition) == DType::Bool && self.element(if_false) == element);
        let node = match self.float_comparison(condition) {
            Some((op, a, b)) if element == DType::F32 => Node::Apply(Op::SelectIf(op), vec![a, b, if_true, if_false]),
            _ => Node::Apply(Op::Select, vec![condition, if_true, if_false]),
        };
        self.add(node, element)
    }

    /// `x * factor / 2^shift` on `I32`, exact until it is rounded. Halves go up, or away from zero.
    pub fn rescale(&mut self, [x, factor, shift]: [Value; 3], away_from_zero: bool) -> Value {
        assert!([x, factor, shift].iter().all(|&operand| self.element(operand) == DType::I32));
        self.add(Node::Apply(Op::Rescale { away_from_zero }, vec![x, factor, shift]), DType::I32)
    }

    /// `a * b + c` on `F32`, rounded once.
    pub fn mul_add(&mut self, operands: [Value; 3]) -> Value {
        assert!(operands.iter().all(|&operand| self.element(operand) == DType::F32));
        self.add(Node::Apply(Op::MulAdd, operands.into()), DType::F32)
    }

    /// The `I32` that stands for an `F32`, given a scale of `F32` and a zero point of `I32`.
    pub fn quantize(&mut self, [x, scale, zero_point]: [Value; 3], Levels { to_even, range }: Levels) -> Value {
        assert!(self.element(x) == DType::F32 && self.element(scale) == DType::F32);
        let steps = self.add(Node::Apply(Op::Steps { to_even }, vec![x, scale]), DType::F32);
        let [least, greatest] = range.map(|bound| self.constant(DType::F32, bound.into()));
        let operands = vec![steps, self.cast(zero_point, DType::F32), least, greatest];
        self.add(Node::Apply(Op::Level, operands), DType::I32)
    }

    /// The `F32` that an integer stands for, likewise.
    pub fn dequantize(&mut self, [level, scale, zero_point]: [Value; 3]) -> Value {
        assert!(self.element(scale) == DType::F32 && self.element(zero_point) == DType::I32);
        let level = self.cast(level, DType::I32);
        self.add(Node::Apply(Op::Dequantize, vec![level, scale, zero_point]), DType::F32)
    }

    /// Reduces each row. As an operand, the result stands for every element of its row.
    pub fn reduce_rows(&mut self, op: Reduce, a: Value) -> Option<Value> {
        assert!(self.row_axis.is_some(), "the program has no rows");
        self.arithmetic(Op::Reduce(op), &[a])
    }

    /// Adds a dense output of the program's shape, and gives its index.
    pub fn output(&mut self, value: Value) -> usize {
        self.add_output(Output { value, per_row: false, reduce: None })
    }

    /// Adds an output of one element per row, for a value that does not vary along them.
    pub fn output_rows(&mut self, value: Value) -> usize {
        self.add_output(Output { value, per_row: true, reduce: None })
    }

    /// Adds an output without the reduced axes, of the value's [working](DType::working) type.
    pub fn output_reduced(&mut self, op: Reduce, value: Value) -> usize {
        assert!(self.reduced_axes.is_some(), "the program has no reduced axes");
        let value = self.widen(value);
        self.add_output(Output { value, per_row: false, reduce: Some(op) })
    }

    pub fn finish(self) -> Program {
        super::schedule::schedule(self)
    }

    fn add(&mut self, node: Node, element: DType) -> Value {
        *self.known.entry((node, element)).or_insert_with_key(|typed| {
            self.nodes.push(typed.clone());
            Value(self.nodes.len() - 1)
        })
    }

    fn add_output(&mut self, output: Output) -> usize {
        self.outputs.push(output);
        self.outputs.len() - 1
    }

    pub(super) fn widen(&mut self, value: Value) -> Value {
        self.cast(value, self.element(value).working())
    }

    /// A float as the nearest value of a narrow integer type, in that type's working type.
    fn saturate(&mut self, value: Value, to: DType) -> Value {
        let values = (1u64 << (8 * to.size())) as f64;
        let least = if matches!(to, DType::I8 | DType::I16) { -values / 2.0 } else { 0.0 };
        let whole = self.cast(value, to.working());
        [(Binary::Maximum, least), (Binary::Minimum, least + values - 1.0)].into_iter().fold(whole, |x, (op, bound)| {
            let operands = vec![x, self.constant(to.working(), bound)];
            self.add(Node::Apply(Op::Binary(op), operands), to.working())
        })
    }

    /// Applies `op` in the working type, or in `f64` if `f32` lacks it, and rounds back.
    fn arithmetic(&mut self, op: Op, operands: &[Value]) -> Option<Value> {
        let element = self.element(operands[0]);
        assert!(operands.iter().all(|&operand| self.element(operand) == element), "operands differ in type");
        let mut candidates = [element.working()].into_iter().chain(element.is_float().then_some(DType::F64));
        let working = candidates.find(|&working| op.kernel(working).is_some())?;
        let operands = operands.iter().map(|&operand| self.cast(operand, working)).collect();
        let result = self.add(Node::Apply(op, operands), working);
        Some(self.cast(result, element))
    }

    fn float_comparison(&self, value: Value) -> Option<(Compare, Value, Value)> {
        match &self.nodes[value.0].0 {
            Node::Apply(Op::Compare(op), sides) if self.element(sides[0]) == DType::F32 => {
                Some((*op, sides[0], sides[1]))
            }
            _ => None,
        }
    }

    fn float_constant(&mut self, value: Value) -> Option<f64> {
        let exact = matches!(self.nodes[value.0].0, Node::Constant(_)).then(|| self.cast(value, DType::F64))?;
        match self.nodes[exact.0].0 {
            Node::Constant(bytes) => Some(f64::from_ne_bytes(bytes)),
            _ => None,
        }
    }
}

fn cast_constant(bytes: [u8; 8], from: DType, to: DType) -> [u8; 8] {
    let kernel = Op::Cast(to).kernel(from).expect("the caller chose a pair of types that has a loop");
    let (source, mut result) = (u64::from_ne_bytes(bytes), 0u64);
    let operands = [Operand::dense((&raw const source).cast()); MAX_OPERANDS];
    // SAFETY: a `u64` is large and aligned enough for one element of any type.
    unsafe {
        kernel(&Invocation {
            isa: Isa::Portable(Portable),
            len: 1,
            row_len: 1,
            result: (&raw mut result).cast(),
            operands,
        })
    };
    result.to_ne_bytes()
}
