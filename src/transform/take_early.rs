//! Computes just one position of the tensors of which nothing else is needed. A classifier that reads its first token needs
//! little of its last layer.

use crate::ir::{
    Copying, Dim, Effects, Emitter, Expr, Function, Interval, Kind, Module, Mutator, NodeId, NodeTypes, Operation,
    Property, Rebuild, Size, Slice, Uses,
};
use crate::ops::{self, TakeAttrs};
use crate::support::Result;

/// Along a shorter axis there is little to gain.
const MIN_SIZE: usize = 4;

/// No result changes, but dropout draws another mask, which is as likely.
pub fn take_early(module: &Module) -> Result<Module> {
    module.map_functions(|_, function| {
        let is_straight = function.region_count() == 1 && !function.attrs.is_partitioned();
        let mut narrowing = Narrowing(if is_straight { plan(function) } else { Vec::new() });
        if narrowing.0.iter().all(Option::is_none) {
            return Ok(None);
        }
        Ok(Some(function.rebuild(&module.data_types, &mut narrowing)?.prune(&Effects::of(module))))
    })
}

/// The index of a `take`, along an axis of some tensor that leads to it.
#[derive(Clone, Copy, PartialEq)]
struct Position {
    take: NodeId,
    axis: usize,
}

/// How a node is computed at a position, where its axis has a size of 1.
#[derive(Clone)]
struct Narrowed {
    position: Position,
    /// `None` for a field.
    operation: Option<Operation>,
    /// The axis of each operand that is narrowed too.
    axes: Vec<Option<usize>>,
}

fn plan(function: &Function) -> Vec<Option<Narrowed>> {
    let (uses, mut plan) = (Uses::of(function), vec![None; function.node_count()]);
    // What the users so far need of each node, if there are any: one position, or the whole.
    let mut needs: Vec<Option<Option<Position>>> = vec![None; function.node_count()];
    needs[function.result()] = Some(None);
    for id in function.ids().rev() {
        plan[id] = needs[id].flatten().and_then(|position| narrowed(function, &uses, id, position));
        for (at, &operand) in function.operands(id).iter().enumerate() {
            let need = match &plan[id] {
                Some(Narrowed { position, axes, .. }) => axes[at].map(|axis| Position { axis, ..*position }),
                None => taken(function, id).filter(|_| at == 0),
            };
            needs[operand] = Some(need.filter(|_| needs[operand].is_none_or(|earlier| earlier == need)));
        }
    }
    plan
}

/// Of a `take` at one constant index.
fn taken(function: &Function, take: NodeId) -> Option<Position> {
    let attrs = TakeAttrs::of(function.operation(take).filter(|operation| operation.op == &ops::TAKE)?);
    let &[data, index] = function.operands(take) else { return None };
    function.constant(index).filter(|index| index.shape().is_empty() && attrs.batch_dims == 0)?;
    Some(Position { take, axis: function.ty(data).as_tensor()?.axis(attrs.axis?).ok()? })
}

/// Whether only its data is used, and nobody chose its key.
fn is_free_dropout(function: &Function, uses: &Uses, id: NodeId) -> bool {
    let is_own = |key: NodeId| function.op(key) == Some(&ops::NEXT_KEY) && uses.count(key) == 1;
    function.op(id) == Some(&ops::RANDOM_DROPOUT)
        && is_own(function.operands(id)[0])
        && uses.only_user(id).is_some_and(|user| matches!(function.kind(user), Kind::Field(0)))
}

fn narrowed(function: &Function, uses: &Uses, id: NodeId, position: Position) -> Option<Narrowed> {
    let (operands, axis) = (function.operands(id), position.axis);
    let of_operand = |data: usize| Vec::from_iter((0..operands.len()).map(|at| (at == data).then_some(axis)));
    if let Kind::Field(_) = function.kind(id) {
        let narrowed = Narrowed { position, operation: None, axes: of_operand(0) };
        return is_free_dropout(function, uses, operands[0]).then_some(narrowed);
    }
    let operation = function.operation(id)?;
    if is_free_dropout(function, uses, id) {
        return Some(Narrowed { position, operation: Some(operation.clone()), axes: of_operand(1) });
    }
    let dim = |id: NodeId, axis: usize| function.ty(id).as_tensor().map(|tensor| &tensor.dims[axis]);
    let own = dim(id, axis).filter(|&dim| *dim != Dim::Unknown && dim.fixed().is_none_or(|size| size >= MIN_SIZE))?;
    let types = Vec::from_iter(operands.iter().map(|&operand| function.ty(operand).clone()));
    let values = Vec::from_iter(operands.iter().map(|&operand| function.constant(operand).cloned()));
    let node = NodeTypes { operation, types: &types, values: &values, sizes: &[], running: false };
    let at = |start: Size| {
        let range = Interval { end: &start + 1, start };
        let tile = operation.op.tiling?(&node, axis, range.clone())?;
        let is_in_step = |(&operand, slice): (&NodeId, &Option<Slice>)| match slice {
            Some(slice) => slice.range == range && dim(operand, slice.axis).is_some_and(|dim| dim.provably_equals(own)),
            None => function.ty(operand).as_tensor().is_some(),
        };
        let is_alike = tile.operation == *operation || operation.op.has(Property::Reshaping);
        let axes = Vec::from_iter(tile.operands.iter().map(|slice| Some(slice.as_ref()?.axis)));
        let fits = is_alike && axes.iter().any(Option::is_some) && operands.iter().zip(&tile.operands).all(is_in_step);
        fits.then_some((tile.operation, axes))
    };
    // An operator that needs only the same position at two in the middle treats all alike. At one, so does a reversal.
    let middle = own.size().floor_div(2);
    let (operation, axes) = at(&middle - 1).filter(|before| at(middle).as_ref() == Some(before))?;
    Some(Narrowed { position, operation: Some(operation), axes })
}

struct Narrowing(Vec<Option<Narrowed>>);

impl Mutator for Narrowing {
    fn node(&mut self, cx: &mut Rebuild, id: NodeId) -> Result<NodeId> {
        let (old, operands) = (cx.old, cx.old.operands(id));
        match (&self.0[id], operands.first().and_then(|&data| self.0[data].as_ref())) {
            (Some(Narrowed { position, operation: Some(operation), axes }), _) => cx.emit(|emitter, new| {
                let arg = |(&operand, axis): (&NodeId, &Option<usize>)| match *axis {
                    Some(axis) if self.0[operand].is_none() => {
                        at(emitter, old, new(operand), Position { axis, ..*position })
                    }
                    _ => emitter.expr(new(operand)),
                };
                emitter.apply(operation, &Vec::from_iter(operands.iter().zip(axes).map(arg))).id
            }),
            (None, Some(data)) => {
                cx.emit(|emitter, new| emitter.expr(new(operands[0])).squeeze(&[data.position.axis]).id)
            }
            _ => cx.copy(&mut Copying, id),
        }
    }
}

/// The new node `whole` at a position in `old`, with its axis kept.
fn at<'e>(emitter: &'e Emitter, old: &Function, whole: NodeId, Position { take, axis }: Position) -> Expr<'e> {
    let found = old.operation(take).zip(old.constant(old.operands(take)[1]));
    let (operation, index) = found.expect("a position is that of a `take` at a constant");
    let args = [emitter.expr(whole), emitter.constant(index.reshaped(&[1]))];
    emitter.op(&ops::TAKE, &args, TakeAttrs::along(axis, TakeAttrs::of(operation).mode))
}
