//! Lets the last blocks of a run write its results in the host's memory.

use rustc_hash::FxHashMap;

use super::{Action, Arg, Instruction, Register};
use crate::exec::Allocate;
use crate::exec::overlap::Overlap;
use crate::exec::straight::MIN_ALIGNMENT;
use crate::exec::value::Value;
use crate::support::Result;
use crate::tensor::{DType, Destination, Tensor};

/// The memory that the host has given so far, by the position of the result.
pub struct Placing<'a> {
    allocate: Allocate<'a>,
    inputs: &'a [Tensor],
    given: FxHashMap<usize, Destination>,
}

impl<'a> Placing<'a> {
    pub fn new(allocate: Allocate<'a>, inputs: &'a [Tensor]) -> Self {
        Self { allocate, inputs, given: FxHashMap::default() }
    }

    /// The memory for a result, unless a block could not work in it.
    pub fn place(&mut self, position: usize, dtype: DType, shape: &[usize]) -> Result<Option<Destination>> {
        let given = (self.allocate)(position, dtype, shape)?;
        let own = given.tensor().addresses();
        let is_apart = |other: &Tensor| other.addresses().end <= own.start || own.end <= other.addresses().start;
        let mut others = self.inputs.iter().chain(self.given.values().map(Destination::tensor));
        let is_fit = own.start.is_multiple_of(MIN_ALIGNMENT) && others.all(is_apart);
        self.given.insert(position, given.clone());
        Ok(is_fit.then_some(given))
    }

    /// Copies the results that are not in their places yet.
    pub fn finish(mut self, results: Vec<Tensor>) -> Result<()> {
        let (mut outputs, mut copies) = (Vec::new(), Vec::new());
        for (position, result) in results.into_iter().enumerate() {
            let given = self.given.remove(&position);
            let output = given.map_or_else(|| (self.allocate)(position, result.dtype(), result.shape()), Ok)?;
            if output.tensor().addresses() != result.addresses() {
                // It may be an input, over which another result is stored.
                copies.push((position, result.unshared()?));
            }
            outputs.push(output);
        }
        Overlap::default().check_apart(&outputs)?;
        copies.iter().for_each(|(position, result)| outputs[*position].store(result.bytes()));
        Ok(())
    }
}

/// What a register will hold.
#[derive(Clone)]
enum Future {
    /// The block's result with this number.
    Own(usize),
    OtherTensor,
    Tuple(Vec<Future>),
    Held(Value),
}

/// The position among the run's results that each result of the block at `at` is sure to have. `code` is the entry's.
pub fn positions(code: &[Instruction], at: usize, registers: &[Value]) -> Option<FxHashMap<usize, usize>> {
    let own = code[at].results.iter().enumerate().map(|(result, &to)| (to, Future::Own(result)));
    let (mut written, mut next) = (FxHashMap::<Register, Future>::from_iter(own), at + 1);
    loop {
        let Instruction { action, args, results, .. } = &code[next];
        let read = |arg: &Arg| match arg.register() {
            Some(from) => written.get(&from).cloned().unwrap_or_else(|| Future::Held(registers[from as usize].clone())),
            None => Future::OtherTensor,
        };
        let made = match *action {
            Action::Jump(target) => {
                next = target;
                continue;
            }
            Action::Block(_) | Action::Check(_) => Future::OtherTensor,
            Action::Join => read(&args[0]),
            Action::Tuple => Future::Tuple(args.iter().map(read).collect()),
            Action::Field(index) => match read(&args[0]) {
                Future::Tuple(mut fields) => fields.swap_remove(index),
                Future::Held(value) => Future::Held(value.field(index).ok()?),
                _ => return None,
            },
            Action::Finish => return among_results(args.iter().rev().map(read).collect()),
            _ => return None,
        };
        written.extend(results.iter().map(|&to| (to, made.clone())));
        next += 1;
    }
}

/// `pending` has the last result first.
fn among_results(mut pending: Vec<Future>) -> Option<FxHashMap<usize, usize>> {
    let (mut positions, mut count) = (FxHashMap::default(), 0);
    while let Some(future) = pending.pop() {
        match future {
            Future::Own(result) => {
                positions.entry(result).or_insert(count);
                count += 1;
            }
            Future::OtherTensor => count += 1,
            Future::Tuple(fields) => pending.extend(fields.into_iter().rev()),
            Future::Held(value) => {
                let mut tensors = Vec::new();
                value.flatten(&mut tensors).ok()?;
                count += tensors.len();
            }
        }
    }
    Some(positions)
}
