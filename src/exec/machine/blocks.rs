//! Runs blocks for the machine, and spares a loop the work that is the same in each of its iterations.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::placing::Placing;
use super::{Arg, Instruction, Program};
use crate::exec::Profile;
use crate::exec::plan::{Argument, Plan};
use crate::exec::value::Value;
use crate::exec::workspace::Session;
use crate::support::Result;
use crate::tensor::{DType, Meter, Tensor, TensorId, TensorView};

/// Work on a smaller input is not worth doing only once.
const MIN_WEIGHT_BYTES: usize = 1 << 10;

/// After so many iterations in a row that share no input with the one before, a block is no longer watched.
const MAX_FRESH_ITERATIONS: u8 = 4;

/// A few small tensors that nothing needs any more are kept to hold later results.
const MAX_SPARES: usize = 8;
const MAX_SPARE_BYTES: usize = 64 << 10;

/// What a block was given in its last iteration.
#[derive(Default)]
struct History {
    /// By position. Once `is_settled`, only those that came twice in a row.
    weights: Vec<Option<TensorId>>,
    is_settled: bool,
    fresh_iterations: u8,
    /// What this plan's invariant steps made of the weights.
    kept: Option<(Arc<Plan>, Vec<Value>)>,
}

impl History {
    fn observe<'v>(&mut self, inputs: impl Iterator<Item = &'v Value> + Clone) {
        let is_same = |id: &TensorId, input: &Value| matches!(input, Value::Tensor(tensor) if id.is(tensor));
        let mut pairs = self.weights.iter().zip(inputs.clone());
        if self.is_settled && pairs.all(|(id, input)| id.as_ref().is_none_or(|id| is_same(id, input))) {
            return;
        }
        for (id, input) in self.weights.iter_mut().zip(inputs.clone()) {
            id.take_if(|id| self.is_settled || !is_same(id, input));
        }
        (self.is_settled, self.kept) = (self.weights.iter().any(Option::is_some), None);
        self.fresh_iterations = if self.is_settled { 0 } else { self.fresh_iterations + 1 };
        if !self.is_settled {
            let weight = |input: &Value| match input {
                Value::Tensor(tensor) if tensor.bytes().len() >= MIN_WEIGHT_BYTES => Some(TensorId::of(tensor)),
                _ => None,
            };
            self.weights = inputs.filter(|_| self.fresh_iterations < MAX_FRESH_ITERATIONS).map(weight).collect();
        }
    }

    fn is_invariant(&self, input: usize) -> bool {
        self.is_settled && self.weights[input].is_some()
    }
}

pub struct Blocks<'a, 's> {
    program: &'a Program,
    session: &'a mut Session<'s>,
    storage: Allocator<'a>,
    histories: Vec<History>,
    /// How much of the arena the meter has been told of.
    arena_bytes: usize,
    results: Vec<Value>,
}

impl<'a, 's> Blocks<'a, 's> {
    pub fn new(program: &'a Program, session: &'a mut Session<'s>, meter: &'a Arc<Meter>) -> Self {
        let histories = program.blocks.iter().map(|_| History::default()).collect();
        let storage = Allocator { meter, spares: Vec::new() };
        Self { program, session, storage, histories, arena_bytes: 0, results: Vec::new() }
    }

    pub fn profile(&mut self) -> Option<&mut Profile> {
        self.session.runner.profile.as_mut()
    }

    /// Lets a later result have the memory of a value that nothing needs any more.
    #[inline]
    pub fn recycle(&mut self, value: Value) {
        self.storage.give_back(value);
    }

    /// Carries out `instruction`, which runs the block with this number. `placed` has the positions of those of its
    /// results that are the run's.
    pub fn run(
        &mut self,
        number: usize,
        instruction: &Instruction,
        registers: &mut [Value],
        may_repeat: bool,
        mut placed: Option<(&mut Placing, FxHashMap<usize, usize>)>,
    ) -> Result<()> {
        let ((block, plans), history) = (&self.program.blocks[number], &mut self.histories[number]);
        let input = |arg: &Arg| &registers[arg.register().expect("a block is given only variables") as usize];
        let inputs = instruction.args.iter().map(input);
        if may_repeat && history.fresh_iterations < MAX_FRESH_ITERATIONS {
            history.observe(inputs.clone());
        }
        let argument = |(index, input)| Argument { tensor: view(input), is_invariant: history.is_invariant(index) };
        let plan = self.session.plan(block, plans, inputs.clone().enumerate().map(argument))?;
        if plan.arena_bytes > self.arena_bytes {
            self.storage.meter.acquire(plan.arena_bytes - self.arena_bytes)?;
            self.arena_bytes = plan.arena_bytes;
        }

        let (own, invariant) = plan.results.split_at(block.outputs.len());
        let mut destinations = Vec::new();
        for (result, (dtype, shape)) in own.iter().enumerate() {
            if let Some((placing, positions)) = &mut placed
                && let Some(&position) = positions.get(&result).filter(|_| !shape.is_empty())
                && let Some(destination) = placing.place(position, *dtype, shape)?
            {
                self.results.push(Value::Tensor(destination.tensor().clone()));
                destinations.push((result, destination));
            } else {
                self.results.push(self.storage.take(*dtype, shape)?);
            }
        }
        history.kept.take_if(|(maker, _)| !Arc::ptr_eq(maker, &plan));
        let resumed = history.kept.is_some();
        if !resumed && !invariant.is_empty() {
            let kept =
                invariant.iter().map(|(dtype, shape)| self.storage.take(*dtype, shape)).collect::<Result<_>>()?;
            history.kept = Some((Arc::clone(&plan), kept));
        }

        let mut buffers = self.session.workspace.buffers.begin();
        inputs.for_each(|input| buffers.add(view(input).bytes));
        let mut destinations = destinations.iter().peekable();
        for (result, value) in self.results.iter_mut().enumerate() {
            match destinations.next_if(|(placed, _)| *placed == result) {
                Some((_, destination)) => buffers.add_destination(destination),
                None => buffers.add_mut(bytes_mut(value)),
            }
        }
        for kept in history.kept.iter_mut().flat_map(|(_, kept)| kept) {
            if resumed { buffers.add(view(kept).bytes) } else { buffers.add_mut(bytes_mut(kept)) }
        }
        buffers.add_mut(self.session.workspace.arena.first(plan.arena_bytes)?);
        plan.run(block, &mut buffers, &mut self.session.runner, resumed)?;

        for arg in &instruction.args {
            if let Arg::Take(from) = *arg {
                self.storage.give_back(std::mem::take(&mut registers[from as usize]));
            }
        }
        for &to in instruction.results.iter().rev() {
            registers[to as usize] = self.results.pop().unwrap_or_default();
        }
        Ok(())
    }
}

#[inline]
fn view(value: &Value) -> TensorView<'_> {
    value.view().expect("a block takes only tensors")
}

/// The elements of a value from [`Allocator::take`].
fn bytes_mut(value: &mut Value) -> &mut [u8] {
    match value {
        Value::Scalar(dtype, word) => &mut bytemuck::bytes_of_mut(word)[..dtype.size()],
        Value::Tensor(tensor) => tensor.view_mut().expect("a result is not shared yet").bytes,
        _ => &mut [],
    }
}

struct Allocator<'a> {
    meter: &'a Arc<Meter>,
    spares: Vec<Tensor>,
}

impl Allocator<'_> {
    /// A value that nothing shares.
    fn take(&mut self, dtype: DType, shape: &[usize]) -> Result<Value> {
        if shape.is_empty() {
            return Ok(Value::Scalar(dtype, 0));
        }
        match self.spares.iter().rposition(|spare| spare.dtype() == dtype && spare.shape().iter().eq(shape)) {
            Some(found) => Ok(Value::Tensor(self.spares.swap_remove(found))),
            None => {
                if self.spares.len() == MAX_SPARES {
                    self.spares.clear();
                }
                Tensor::metered(dtype, shape, Some(self.meter)).map(Value::Tensor)
            }
        }
    }

    #[inline]
    fn give_back(&mut self, value: Value) {
        if let Value::Tensor(mut tensor) = value
            && tensor.bytes().len() <= MAX_SPARE_BYTES
            && self.spares.len() < MAX_SPARES
            && tensor.view_mut().is_some()
        {
            self.spares.push(tensor);
        }
    }
}
