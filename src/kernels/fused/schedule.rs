//! From a builder's graph to steps, and to the place where each leaves its tile.

use std::collections::HashMap;

use super::builder::{Builder, Node, Output, Source, Value};
use super::call::{BLOCK, MAX_OPERANDS, Operand};
use super::gather::Gather;
use super::op::{Op, Reduce};
use super::peephole::{Level, levels, merge_pairs, use_counts};
use super::program::{Action, Ahead, Buffer, CACHE_LINE, Place, Program, Reduction, Repeated, Step};
use super::tiling::{TILE_ELEMENTS, Tiling};
use crate::DType;
use crate::view::volume;

pub(super) fn schedule(mut builder: Builder) -> Program {
    let levels = levels(&builder);
    merge_pairs(&mut builder, &levels);
    let row_axis = builder.row_axis.unwrap_or(builder.shape.len());
    let mut schedule = Schedule {
        builder: &builder,
        levels,
        row_axis,
        row_len: volume(&builder.shape[row_axis..]),
        steps: Vec::new(),
        step_of: HashMap::new(),
        reads: Vec::new(),
        reductions: Vec::new(),
        cost: 0,
    };
    for (index, _) in use_counts(&builder).into_iter().enumerate().filter(|&(_, uses)| uses > 0) {
        if let Node::Apply(op, operands) = &builder.nodes[index].0 {
            schedule.apply(Value(index), *op, operands);
        }
    }
    schedule.write_outputs();
    schedule.finish()
}

struct Schedule<'a> {
    builder: &'a Builder,
    levels: Vec<Level>,
    row_axis: usize,
    row_len: usize,
    steps: Vec<Step>,
    /// The step that gives a value at a level, and whether it is sure to be dense there.
    step_of: HashMap<(Value, Level, bool), usize>,
    reads: Vec<(Source, Buffer)>,
    reductions: Vec<Reduction>,
    /// Rough cycles for eight elements.
    cost: usize,
}

impl Schedule<'_> {
    fn push(&mut self, action: Action, level: Level, element: DType, operands: &[usize]) -> usize {
        let mut step = Step {
            action,
            level,
            size: element.size(),
            place: Place::None,
            operands: [0; MAX_OPERANDS],
            arity: operands.len(),
            ahead: None,
        };
        step.operands[..operands.len()].copy_from_slice(operands);
        self.steps.push(step);
        self.steps.len() - 1
    }

    fn push_op(&mut self, op: Op, on: DType, level: Level, result: DType, operands: &[usize]) -> usize {
        if level == Level::Full || op.reduces() {
            self.cost += op.cost(on);
        }
        let kernel = op.kernel(on).expect("the builder makes only operations that have a loop");
        self.push(Action::Apply(kernel), level, result, operands)
    }

    fn apply(&mut self, value: Value, op: Op, operands: &[Value]) {
        let level = self.levels[value.0];
        let wanted = if op.reduces() { Level::Full } else { level };
        let steps: Vec<usize> = operands.iter().map(|&operand| self.operand(operand, wanted, op.reduces())).collect();
        let on = self.builder.element(operands[operands.len() - 1]);
        let step = self.push_op(op, on, level, self.builder.element(value), &steps);
        self.step_of.insert((value, level, true), step);
    }

    /// A step that gives `value` to an operation at `level`. Unless `dense`, it may be one repeated element.
    fn operand(&mut self, value: Value, level: Level, dense: bool) -> usize {
        let own_level = self.levels[value.0];
        assert!(own_level <= level, "a value that varies along its row is used as one per row");
        let as_it_is = own_level == level || own_level == Level::Uniform && !dense;
        let key = if as_it_is { (value, own_level, true) } else { (value, level, dense) };
        if let Some(&step) = self.step_of.get(&key) {
            return step;
        }
        let step = if as_it_is {
            self.leaf(value)
        } else {
            let narrow = self.operand(value, own_level, false);
            self.cost += 1;
            self.push(Action::Spread { dense }, level, self.builder.element(value), &[narrow])
        };
        self.step_of.insert(key, step);
        step
    }

    fn leaf(&mut self, value: Value) -> usize {
        let (&(ref node, element), level) = (&self.builder.nodes[value.0], self.levels[value.0]);
        let action = match node {
            Node::Apply(..) => unreachable!("operations are scheduled before their users"),
            Node::Constant(bytes) => Action::Constant(Repeated::new(&bytes[..element.size()])),
            Node::Rows(rows) => {
                self.cost += 2;
                Action::Rows(*rows)
            }
            Node::Read(source, view) => {
                let (shape, size) = (&self.builder.shape, element.size());
                let varying = if level == Level::Full { shape.len() } else { self.row_axis };
                let read = crate::View { offset: view.offset, strides: view.strides[..varying].to_vec() };
                self.reads.push((*source, Buffer { size, count: read.extent(&shape[..varying]) }));
                let gather = Gather::new(&read, &shape[..varying], size);
                self.cost += if level == Level::Full { 2 } else { 0 };
                match gather.dense_offset() {
                    _ if level == Level::Uniform => Action::ReadOne(*source, view.offset * size),
                    Some(offset) => Action::ReadDense(*source, offset),
                    None => Action::Gather(*source, Box::new(gather)),
                }
            }
        };
        self.push(action, level, element, &[])
    }

    fn output_level(&self, output: &Output) -> Level {
        if output.per_row && self.builder.row_axis.is_some() { Level::PerRow } else { Level::Full }
    }

    fn last_uses(&self) -> Vec<usize> {
        let mut last: Vec<usize> = (0..self.steps.len()).collect();
        for (index, step) in self.steps.iter().enumerate() {
            step.operands[..step.arity].iter().for_each(|&operand| last[operand] = index);
        }
        last
    }

    /// Lets each step that can write straight to its output do so, and copies the other outputs at the end.
    fn write_outputs(&mut self) {
        let mut plain = Vec::new();
        for (index, output) in self.builder.outputs.iter().enumerate() {
            let (level, element) = (self.output_level(output), self.builder.element(output.value));
            let mut step = self.operand(output.value, level, true);
            if let Some(op) = output.reduce {
                self.reductions.push(self.reduction(index, op, element));
                self.cost += 2;
                self.push(Action::Accumulate(self.reductions.len() - 1), level, element, &[step]);
                continue;
            }
            if matches!(self.steps[step].action, Action::ReadDense(Source::Output(_), _)) {
                // Another output may be about to overwrite it.
                step = self.push_op(Op::Copy, element, level, element, &[step]);
            }
            plain.push((index, step, level, element));
        }
        let mut free_from = vec![0; self.builder.outputs.len()];
        for (step, last_use) in self.steps.iter().zip(self.last_uses()) {
            if let Action::ReadDense(Source::Output(index), _) | Action::ReadOne(Source::Output(index), _) = step.action
            {
                free_from[index] = free_from[index].max(last_use);
            }
        }
        for (index, mut step, level, element) in plain {
            let Step { action, place, .. } = &self.steps[step];
            let computed = matches!(action, Action::Apply(_) | Action::Spread { .. }) && *place == Place::None;
            if !computed || step < free_from[index] {
                step = self.push_op(Op::Copy, element, level, element, &[step]);
            }
            self.steps[step].place = Place::Output(index);
        }
    }

    fn reduction(&self, output: usize, op: Reduce, element: DType) -> Reduction {
        let kernel = |op: Op| op.kernel(element).expect("only numbers have a sum or a product");
        Reduction {
            output,
            combine: kernel(Op::Binary(op.binary())),
            fold: kernel(Op::Reduce(op)),
            size: element.size(),
            partials: 0,
        }
    }

    /// Gives each step that needs one a place in the worker's scratch, and returns the bytes used.
    fn assign_registers(&mut self, tile_rows: usize) -> usize {
        let last_uses = self.last_uses();
        let mut end = (self.steps.len() * size_of::<Operand>()).next_multiple_of(CACHE_LINE);
        // Registers are shared only within a level and a size, so that a step may overwrite its own operand.
        let mut free: HashMap<(Level, usize), Vec<usize>> = HashMap::new();
        let mut free_after_step = Vec::new();
        for index in 0..self.steps.len() {
            free_after_step.drain(..).for_each(|(class, offset)| free.entry(class).or_default().push(offset));
            let Step { operands, arity, level, size, .. } = self.steps[index];
            for (position, &operand) in operands[..arity].iter().enumerate() {
                let Step { ref action, place: Place::Register(offset), level, size, .. } = self.steps[operand] else {
                    continue;
                };
                match action {
                    _ if last_uses[operand] != index || operands[..position].contains(&operand) => {}
                    Action::Gather(..) => {}
                    // A repeated block is read again after the first results are written.
                    Action::Spread { dense: false } => free_after_step.push(((level, size), offset)),
                    _ => free.entry((level, size)).or_default().push(offset),
                }
            }
            let elements = match level {
                Level::Uniform => 0,
                Level::PerRow => tile_rows,
                Level::Full => tile_rows * self.row_len,
            };
            let mut fresh = |header: usize| {
                let offset = end + header;
                end = offset + (elements.max(BLOCK) * size).next_multiple_of(CACHE_LINE);
                offset
            };
            let step = &mut self.steps[index];
            step.place = match step.action {
                _ if step.place != Place::None => continue,
                Action::Constant(_) | Action::ReadDense(..) => continue,
                Action::Gather(..) => Place::Register(fresh(CACHE_LINE)),
                _ => Place::Register(free.entry((level, size)).or_default().pop().unwrap_or_else(|| fresh(0))),
            };
            if let (Action::Accumulate(_), Place::Register(offset)) = (&step.action, step.place) {
                free_after_step.push(((level, size), offset));
            }
        }
        end
    }

    /// The sizes of the groups, lines and columns.
    fn grid(&self) -> [usize; 3] {
        let outer = &self.builder.shape[..self.row_axis];
        if let Some(axes) = self.builder.reduced_axes.clone() {
            return [volume(&outer[..axes.start]), volume(&outer[axes.clone()]), volume(&outer[axes.end..])];
        }
        // Tiles that keep within the runs of a broadcast operand can read it where it lies.
        let runs = self.steps.iter().filter_map(|step| match &step.action {
            Action::Gather(_, gather) if self.builder.row_axis.is_none() => Some(gather.run_len()),
            _ => None,
        });
        let columns = runs.min().unwrap_or(1).max(1);
        [1, volume(outer) / columns, columns]
    }

    /// A program that updates several large tensors in place, as an optimiser does, finds them in no cache. So each of its
    /// operations first asks for a part of the next tile. Says whether it is one.
    fn fetch_ahead(&mut self, rows: usize) -> bool {
        const MIN_ELEMENTS: usize = 1 << 15;
        let dense = |step: &Step| match step.action {
            Action::ReadDense(source, offset) if step.size == size_of::<f32>() => Some((source, offset)),
            _ => None,
        };
        let reads = Vec::from_iter(self.steps.iter().filter_map(dense));
        let updated = reads.iter().filter(|(source, _)| matches!(source, Source::Output(_))).count();
        if updated < 2 || rows < MIN_ELEMENTS || self.row_len != 1 || !self.reductions.is_empty() {
            return false;
        }
        let halves = reads.into_iter().flat_map(|(source, offset)| [0, 1].map(|half| Ahead { source, offset, half }));
        let operations =
            self.steps.iter_mut().filter(|step| matches!(step.action, Action::Apply(_)) && step.level == Level::Full);
        operations.zip(halves).for_each(|(step, half)| step.ahead = Some(half));
        true
    }

    fn finish(mut self) -> Program {
        let rows = volume(&self.builder.shape[..self.row_axis]);
        let cycles = rows.saturating_mul(self.row_len).saturating_mul(self.cost) / 8;
        let tile_elements = if self.fetch_ahead(rows) { TILE_ELEMENTS / 2 } else { TILE_ELEMENTS };
        let tiling =
            Tiling::new(self.grid(), (tile_elements / self.row_len.max(1)).max(1), cycles, !self.reductions.is_empty());
        let kept_rows = tiling.groups.size * tiling.columns.size;
        let outputs = self.builder.outputs.iter().map(|output| {
            let width = if self.output_level(output) == Level::Full { self.row_len } else { 1 };
            let count = volume(&[if output.reduce.is_some() { kept_rows } else { rows }, width]);
            Buffer { size: self.builder.element(output.value).size(), count }
        });
        let outputs: Vec<Buffer> = outputs.collect();
        for (source, buffer) in &self.reads {
            if let Source::Output(index) = *source {
                let whole = self.builder.outputs[index].reduce.is_none() && outputs[index].count == rows * self.row_len;
                assert!(
                    whole && outputs[index].size == buffer.size,
                    "an output differs from the input that it replaces"
                );
            }
        }
        let mut shared_bytes = 0;
        for reduction in &mut self.reductions {
            reduction.partials = shared_bytes;
            shared_bytes += (tiling.lines.parts - 1) * outputs[reduction.output].padded_bytes();
        }
        let worker_bytes = self.assign_registers(tiling.tile_rows());
        let Self { steps, reads, reductions, row_len, .. } = self;
        Program { steps, reads, outputs, reductions, row_len, tiling, cycles, shared_bytes, worker_bytes }
    }
}
