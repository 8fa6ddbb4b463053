//! The machine's loop.

use std::sync::Arc;
use std::time::Instant;

use super::blocks::Blocks;
use super::placing::{Placing, positions};
use super::{Action, Arg, Code, Instruction, NOWHERE, Program, Register, scalar};
use crate::exec::plan::sizes_of;
use crate::exec::value::{Overhead, References, Tag, Value};
use crate::exec::workspace::Session;
use crate::exec::{Allocate, ProfileRow};
use crate::ir::Sizes;
use crate::ops;
use crate::support::limits::MAX_CALL_DEPTH;
use crate::support::{Cancel, Error, Result, bail, ensure, error};
use crate::tensor::{Meter, Tensor};

/// The flattened results of `program`. Nothing else shares their storage.
pub fn run(program: &Program, inputs: &[Tensor], session: &mut Session) -> Result<Vec<Tensor>> {
    let meter = Meter::new(session.memory_limit);
    let results = results_of(program, inputs, None, session, &meter)?;
    let own = |mut result: Tensor| {
        if result.view_mut().is_some() {
            return Ok(result);
        }
        let mut copy = Tensor::metered(result.dtype(), result.shape(), Some(&meter))?;
        copy.view_mut().into_iter().for_each(|copy| copy.bytes.copy_from_slice(result.bytes()));
        Ok(copy)
    };
    let results = results.into_iter().map(own).collect::<Result<_>>()?;
    (session.peak_bytes, session.allocated_bytes) = (meter.peak_bytes(), meter.allocated_bytes());
    Ok(results)
}

/// As [`run`], into the host's memory.
pub fn run_allocating(program: &Program, inputs: &[Tensor], allocate: Allocate, session: &mut Session) -> Result<()> {
    let (meter, mut placing) = (Meter::new(session.memory_limit), Placing::new(allocate, inputs));
    let results = results_of(program, inputs, Some(&mut placing), session, &meter)?;
    (session.peak_bytes, session.allocated_bytes) = (meter.peak_bytes(), meter.allocated_bytes());
    placing.finish(results)
}

fn results_of(
    program: &Program,
    inputs: &[Tensor],
    placing: Option<&mut Placing>,
    session: &mut Session,
    meter: &Arc<Meter>,
) -> Result<Vec<Tensor>> {
    let (cancel, (stack, callers, references)) = (session.runner.cancel, Default::default());
    let values = inputs.iter().cloned().map(value_of).collect();
    let blocks = Blocks::new(program, session, meter);
    Machine { program, blocks, meter, stack, callers, values, references }.run(placing, cancel)
}

fn value_of(tensor: Tensor) -> Value {
    if tensor.shape().is_empty() {
        Value::Scalar(tensor.dtype(), scalar::word(tensor.view()))
    } else {
        Value::Tensor(tensor)
    }
}

#[derive(Clone, Copy)]
struct Frame<'a> {
    code: &'a Code,
    next: usize,
    /// Where its registers begin.
    base: usize,
}

struct Machine<'a, 's> {
    program: &'a Program,
    blocks: Blocks<'a, 's>,
    meter: &'a Arc<Meter>,
    /// The registers of all frames.
    stack: Vec<Value>,
    /// Each waits at the instruction after its call.
    callers: Vec<Frame<'a>>,
    /// The arguments of the present instruction, and then its results.
    values: Vec<Value>,
    references: References,
}

impl<'a> Machine<'a, '_> {
    fn run(mut self, mut placing: Option<&mut Placing>, cancel: Option<&Cancel>) -> Result<Vec<Tensor>> {
        let mut frame = self.enter(&self.program.codes[0])?;
        let (mut iterations, overhead, meter) = (0.., Overhead::begin(), self.meter);
        let mut check = |values: usize| {
            overhead.check(meter, values)?;
            cancel.map_or(Ok(()), |cancel| cancel.check_in_loop(iterations.next().unwrap_or(0)))
        };
        loop {
            let mut instruction = &frame.code.instructions[frame.next];
            let locate = |error: Error| instruction.origin.locate(error);
            frame.next += 1;
            // What a loop does in each iteration reads its registers where they are.
            match (&instruction.action, &instruction.args[..]) {
                (Action::Scalar(operation), [a, b]) => {
                    let word = (operation.apply)(self.word(frame, a), self.word(frame, b));
                    self.set(frame, instruction.results[0], Value::Scalar(operation.result, word));
                    continue;
                }
                (Action::JumpUnless(target), [condition]) => {
                    frame.next = if self.word(frame, condition) == 0 { *target } else { frame.next };
                    continue;
                }
                (Action::Block(number), _) => {
                    let (registers, may_repeat) = (&mut self.stack[frame.base..], !self.callers.is_empty());
                    let is_entry = std::ptr::eq(frame.code, &self.program.codes[0]);
                    let placed = placing.as_deref_mut().filter(|_| is_entry).and_then(|placing| {
                        Some((placing, positions(&frame.code.instructions, frame.next - 1, registers)?))
                    });
                    self.blocks.run(*number, instruction, registers, may_repeat, placed).map_err(locate)?;
                    continue;
                }
                _ => {}
            }
            self.read(frame, &instruction.args);
            match &instruction.action {
                Action::Jump(target) => frame.next = *target,
                Action::Repeat(target) => {
                    check(self.stack.len())?;
                    self.receive(frame);
                    frame.next = *target;
                }
                Action::Match(pattern, target) => {
                    if !self.values.pop().is_some_and(|value| value.matches(pattern, &mut self.values)) {
                        self.values.clear();
                        frame.next = *target;
                    }
                }
                Action::Call { code, is_tail } => {
                    check(self.stack.len())?;
                    frame = self.call(frame, *code, *is_tail).map_err(locate)?;
                }
                Action::Return => {
                    self.stack.truncate(frame.base);
                    frame = self.callers.pop().ok_or_else(|| error!(Internal, "the entry returns"))?;
                    instruction = &frame.code.instructions[frame.next - 1];
                }
                Action::Finish => {
                    let mut results = Vec::new();
                    return self.values.iter().try_for_each(|value| value.flatten(&mut results)).map(|()| results);
                }
                _ => self.compute(instruction).map_err(locate)?,
            }
            for &to in instruction.results[..self.values.len()].iter().rev() {
                let value = self.values.pop().unwrap_or_default();
                self.set(frame, to, value);
            }
        }
    }

    #[inline]
    fn word(&self, frame: Frame, arg: &Arg) -> u64 {
        match *arg {
            Arg::Copy(from) | Arg::Take(from) => match self.stack[frame.base + from as usize] {
                Value::Scalar(_, word) => word,
                _ => unreachable!("a tensor of rank 0 is held as a scalar"),
            },
            Arg::Scalar(_, word) => word,
            Arg::Tensor(_) => unreachable!("a constant of rank 0 is held as a scalar"),
        }
    }

    #[inline]
    fn read(&mut self, frame: Frame, args: &[Arg]) {
        let registers = &mut self.stack[frame.base..];
        for arg in args {
            self.values.push(match arg {
                Arg::Copy(from) => registers[*from as usize].clone(),
                Arg::Take(from) => std::mem::take(&mut registers[*from as usize]),
                Arg::Scalar(dtype, word) => Value::Scalar(*dtype, *word),
                Arg::Tensor(tensor) => Value::Tensor(tensor.clone()),
            });
        }
    }

    #[inline]
    fn set(&mut self, frame: Frame, to: Register, value: Value) {
        if to != NOWHERE {
            self.stack[frame.base + to as usize] = value;
        }
    }

    #[inline]
    fn call(&mut self, caller: Frame<'a>, code: Option<u32>, is_tail: bool) -> Result<Frame<'a>> {
        let of_closure = || match self.values.last()?.as_object().ok()?.tag {
            Tag::Closure { code, .. } => Some(code),
            _ => None,
        };
        let code = code.or_else(of_closure).ok_or_else(|| error!(Internal, "a value is not a function"))?;
        if is_tail {
            self.stack.truncate(caller.base);
        } else {
            ensure!(self.callers.len() < MAX_CALL_DEPTH, Limit, "calls nest deeper than {MAX_CALL_DEPTH} levels");
            self.callers.try_reserve(1).map_err(|_| error!(Memory, "no memory is left for another call"))?;
            self.callers.push(caller);
        }
        self.enter(&self.program.codes[code as usize])
    }

    /// A frame for `code`, which takes the values.
    #[inline]
    fn enter(&mut self, code: &'a Code) -> Result<Frame<'a>> {
        let frame = Frame { code, next: 0, base: self.stack.len() };
        self.stack.try_reserve(code.registers).map_err(|_| error!(Memory, "no memory is left for another call"))?;
        self.stack.resize_with(frame.base + code.registers, Value::default);
        self.receive(frame);
        Ok(frame)
    }

    /// Moves the values to the parameters of `frame`.
    #[inline]
    fn receive(&mut self, frame: Frame) {
        for (&to, value) in frame.code.incoming.iter().zip(self.values.drain(..)).filter(|(to, _)| **to != NOWHERE) {
            // The state of a loop's last iteration is still here if the loop's exit would have read it.
            self.blocks.recycle(std::mem::replace(&mut self.stack[frame.base + to as usize], value));
        }
    }

    /// Replaces the arguments of an instruction that goes straight on by its results.
    #[inline]
    fn compute(&mut self, instruction: &Instruction) -> Result<()> {
        let values = &mut self.values;
        let mut object = |tag| Some(Value::object(tag, values.iter_mut().map(std::mem::take).collect()));
        let result = match &instruction.action {
            Action::Evaluate | Action::Perform => return self.evaluate(instruction),
            Action::Join => return Ok(()),
            Action::Tuple => object(Tag::Tuple),
            Action::Construct(name) => object(Tag::Data(name.clone())),
            Action::Closure(code) => object(Tag::Closure { code: *code, sizes: Sizes::default() }),
            Action::Reference => object(Tag::Reference),
            Action::Field(index) => Some(values[0].field(*index)?),
            Action::Write => {
                let content = values.pop().unwrap_or_default();
                self.references.write(&values[0], content).map(|()| None)?
            }
            Action::Check(check) => check
                .apply(values.iter().map(|value| value.view().map_or(&[][..], |view| view.shape)))
                .map(|()| None)?,
            Action::Unmatched => return Err(values[0].unmatched()),
            _ => bail!(Internal, "an instruction does not go straight on"),
        };
        values.clear();
        values.extend(result);
        Ok(())
    }

    fn evaluate(&mut self, Instruction { origin, .. }: &Instruction) -> Result<()> {
        let mut inputs = Vec::new();
        self.values.drain(..).try_for_each(|value| value.flatten(&mut inputs))?;
        let types = origin.running_types(inputs.iter().map(Tensor::shape));
        let names = origin.operation().size_names();
        let sizes = sizes_of(&names, &inputs.split_off(inputs.len() - names.len()));
        let operation = sizes.bind(origin.operation(), &types)?;
        let timing = self.blocks.profile().map(|profile| (profile, Instant::now()));
        let (_, results) = ops::evaluate(&operation, &types, &inputs, Some(self.meter))?;
        if let Some((profile, start)) = timing {
            let (name, seconds) = (origin.operation().op.name.into(), start.elapsed().as_secs_f64());
            let bytes = inputs.iter().chain(&results).map(|tensor| tensor.bytes().len()).sum();
            let row = ProfileRow { name, calls: 1, seconds, bytes, ..ProfileRow::default() };
            profile.add(row, (std::sync::Arc::as_ptr(&origin.function).addr(), origin.node.0), || {
                origin.function[origin.node].origins.clone()
            });
        }
        self.values.extend(results.into_iter().map(value_of));
        Ok(())
    }
}
