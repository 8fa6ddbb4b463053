//! Schedules and plans: what a block becomes for a range of sizes, and for one set of them.
//!
//! The block is traced into a graph, and the graph is fused and made into steps. That is a schedule. Binding it to sizes
//! gives every buffer a place in the results or in one arena. Running that plan is a loop over calls of kernels.

mod bind;
mod block;
mod cache;
mod lineage;
mod list;
mod measuring;
mod schedule;
mod signature;
mod trace;
mod typing;

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use irpass_kernels::Context;
use smallvec::SmallVec;

pub use block::{Atom, Block, Check, HostCall, Input, Item, Measure, Origin, Task, Var, sizes_of};
pub use cache::PlanCache;
pub use list::list;
pub use signature::{Append, Argument, Arguments, Signature};

use self::schedule::{Role, Schedule, Scheduled};
use super::kernel::{Bound, KernelArgs};
use super::step::SharedConstants;
use super::{Profile, ProfileRow};
use crate::ir::Origins;
use crate::support::{Cancel, Error, Result};
use crate::tensor::{Buffers, DType, Shape, Source, Span};

/// What making a plan needs besides its block.
#[derive(Clone, Copy)]
pub struct Planner<'a> {
    pub cx: &'a Context,
    /// Without them no weights are folded or packed, and the plan can only be looked at.
    pub shared: Option<&'a SharedConstants>,
    pub cancel: Option<&'a Cancel>,
}

pub struct Plan {
    schedule: Arc<Schedule>,
    /// One for each of the schedule's kernels, and one for each of its steps.
    kernels: Vec<Bound>,
    calls: Vec<Call>,
    /// Those of the block, and then what the invariant steps leave to the others.
    pub results: Vec<(DType, Shape)>,
    pub result_bytes: usize,
    pub arena_bytes: usize,
}

struct Call {
    kernel: usize,
    reads: SmallVec<[Source; 3]>,
    /// The last is the scratch.
    writes: SmallVec<[Span; 2]>,
}

/// What all the steps of a run share.
pub struct Runner<'a> {
    pub cx: &'a Context,
    pub cancel: Option<&'a Cancel>,
    pub profile: Option<Profile>,
}

impl Plan {
    /// The storage that a run holds.
    pub fn peak_bytes(&self) -> usize {
        self.arena_bytes.saturating_add(self.result_bytes)
    }

    /// Whether it writes this result over an input.
    pub fn is_in_place(&self, result: usize) -> bool {
        self.schedule.in_place.has_result(result)
    }

    pub fn overwrites(&self, input: usize) -> bool {
        self.schedule.in_place.has_input(input)
    }

    /// `buffers` are the inputs, the results and the arena. If `resumed`, the results after the block's own are as an
    /// earlier call on the same invariant inputs left them.
    pub fn run(&self, block: &Block, buffers: &mut Buffers, runner: &mut Runner, resumed: bool) -> Result<()> {
        let first = if resumed { self.schedule.invariant_steps } else { 0 };
        let (last, cancel) = (self.calls.len() - self.schedule.in_place.last_units, runner.cancel);
        self.run_steps(first..last, block, buffers, runner, cancel)?;
        if last == self.calls.len() {
            return Ok(());
        }
        cancel.map_or(Ok(()), Cancel::check)?;
        irpass_kernels::uninterrupted(|| self.run_steps(last..self.calls.len(), block, buffers, runner, None))
    }

    fn run_steps(
        &self,
        steps: Range<usize>,
        block: &Block,
        buffers: &mut Buffers,
        runner: &mut Runner,
        cancel: Option<&Cancel>,
    ) -> Result<()> {
        let cx = runner.cx;
        for (call, step) in self.calls[steps.clone()].iter().zip(&self.schedule.steps[steps]) {
            cancel.map_or(Ok(()), Cancel::check)?;
            let (kernel, start) = (&self.kernels[call.kernel], runner.profile.is_some().then(Instant::now));
            let done = buffers.lend(&call.reads, &call.writes, |reads, writes| {
                let (scratch, writes) = writes.split_last_mut().expect("every step has scratch, though empty");
                (kernel.work)(KernelArgs { cx, reads, writes, scratch: std::mem::take(scratch) })
            });
            done.map_err(|error| step.blame(block, error))?;
            if let (Some(profile), Some(start)) = (&mut runner.profile, start) {
                let (name, seconds, flops) = (step.name(block), start.elapsed().as_secs_f64(), kernel.flops);
                let row = ProfileRow { name, calls: 1, seconds, flops, bytes: call.bytes(), ..ProfileRow::default() };
                profile.add(row, (std::ptr::from_ref(block).addr(), step.origin), || step.origins(block));
            }
        }
        Ok(())
    }
}

fn blame(block: &Block, origin: u32, error: Error) -> Error {
    match block.items.get(origin as usize) {
        Some(item) => item.blame(error),
        None => error,
    }
}

impl Scheduled {
    fn items<'b>(&self, block: &'b Block) -> impl Iterator<Item = &'b Item> {
        self.items.iter().filter_map(|&item| block.items.get(item as usize))
    }

    /// What the nodes that it does the work of came from.
    fn origins(&self, block: &Block) -> Origins {
        self.items(block).map(Item::origins).collect()
    }

    /// An error that names an operator is about the items that apply it, which need not be the step's subject.
    fn blame(&self, block: &Block, error: Error) -> Error {
        let operator = error.message().split_once(':').map(|(name, _)| name);
        let named: Origins =
            self.items(block).filter(|item| Some(item.name()) == operator).map(Item::origins).collect();
        if named.is_empty() { blame(block, self.origin, error) } else { error.at(named.location()) }
    }

    /// As profiles and plans show it.
    fn name(&self, block: &Block) -> String {
        match (block.items.get(self.origin as usize).map(Item::name), self.role) {
            (Some(""), _) => "(sizes)".to_owned(),
            (Some(name), Role::Computes) => name.to_owned(),
            (Some(name), Role::ComputesWithOthers) => format!("{name} (fused)"),
            (Some(name), Role::Copies) => format!("{name} (copy)"),
            (None, _) => "(copy)".to_owned(),
        }
    }
}

impl Call {
    /// Read and written.
    fn bytes(&self) -> usize {
        let read = self.reads.iter().map(|source| match source {
            Source::Span(span) => span.len,
            Source::Constant(tensor, start) => tensor.bytes().len() - start,
        });
        read.chain(self.writes.iter().rev().skip(1).map(|span| span.len)).sum()
    }
}
