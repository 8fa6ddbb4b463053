//! Runs a program that is one block, and so needs no machine.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::plan::{Argument, Block, Plan, PlanCache};
use super::workspace::{Session, Workspace};
use super::{Allocate, Cache};
use crate::ir::Ty;
use crate::support::{Result, count, ensure, error, take_from_scratch_limit};
use crate::tensor::{DType, Destination, Tensor, TensorView};

/// Until a result is written its memory may hold other values, whose elements may be wider.
pub const MIN_ALIGNMENT: usize = 8;

/// Staged results start on cache lines.
const STAGE_ALIGNMENT: usize = 64;

pub struct Straight {
    pub block: Block,
    pub plans: PlanCache,
    /// For runs with a [`Cache`].
    pub appending: OnceLock<PlanCache>,
}

impl Straight {
    pub fn run(&self, inputs: &[Tensor], session: &mut Session) -> Result<Vec<Tensor>> {
        let plan = self.plan(&self.plans, inputs.iter().map(Tensor::view), session)?;
        let mut results = Vec::with_capacity(plan.results.len());
        for (position, (dtype, shape)) in plan.results.iter().enumerate() {
            results.push(session.workspace.result(position, *dtype, shape)?);
        }
        let mut buffers = session.workspace.buffers.begin();
        inputs.iter().for_each(|input| buffers.add(input.bytes()));
        results.iter_mut().filter_map(Tensor::view_mut).for_each(|result| buffers.add_mut(result.bytes));
        buffers.add_mut(session.workspace.arena.first(plan.arena_bytes)?);
        plan.run(&self.block, &mut buffers, &mut session.runner, false)?;
        session.workspace.remember(&results);
        Ok(results)
    }

    /// As [`Self::run`], less the inputs and the results that `cache` holds. A failure leaves the cache as it was.
    pub fn run_appending(&self, inputs: &[Tensor], cache: &mut Cache, session: &mut Session) -> Result<Vec<Tensor>> {
        let plans = self.appending.get().ok_or_else(|| error!(Internal, "a cache is of another executable"))?;
        let plan = self.plan(plans, cache.among(inputs).into_iter(), session)?;
        let mut results = Vec::new();
        for (_, (dtype, shape)) in plan.results.iter().enumerate().filter(|(at, _)| !cache.holds_result(*at)) {
            results.push(session.workspace.result(results.len(), *dtype, shape)?);
        }
        let (mut buffers, mut given) = (session.workspace.buffers.begin(), inputs.iter());
        for input in 0..self.block.inputs.len() {
            // The plan finds what the cache holds in the result that goes on from it.
            buffers.add(if cache.holds_input(input) { &[] } else { given.next().map_or(&[], Tensor::bytes) });
        }
        let (mut held, mut own) = (cache.held.iter_mut().peekable(), results.iter_mut().filter_map(Tensor::view_mut));
        for position in 0..plan.results.len() {
            buffers.add_mut(match held.next_if(|held| held.append.result == position) {
                Some(held) => held.room(&plan)?,
                None => own.next().map(|result| result.bytes).unwrap_or_default(),
            });
        }
        buffers.add_mut(session.workspace.arena.first(plan.arena_bytes)?);
        plan.run(&self.block, &mut buffers, &mut session.runner, false)?;
        cache.advance(&plan);
        session.workspace.remember(&results);
        Ok(results)
    }

    pub fn run_into(&self, inputs: &[Tensor], outputs: &[Destination], session: &mut Session) -> Result<()> {
        let plan = self.plan(&self.plans, inputs.iter().map(Tensor::view), session)?;
        check_types(outputs, plan.results.iter().map(|(dtype, shape)| (*dtype, &shape[..])))?;
        self.write(&plan, inputs, outputs, session)
    }

    pub fn run_allocating(&self, inputs: &[Tensor], allocate: Allocate, session: &mut Session) -> Result<()> {
        let plan = self.plan(&self.plans, inputs.iter().map(Tensor::view), session)?;
        let outputs = plan.results.iter().enumerate().map(|(at, (dtype, shape))| allocate(at, *dtype, shape));
        self.write(&plan, inputs, &outputs.collect::<Result<Vec<_>>>()?, session)
    }

    /// An output that is an input too is staged behind the arena, and stored once nothing can fail any more.
    #[inline]
    fn write(&self, plan: &Plan, inputs: &[Tensor], outputs: &[Destination], session: &mut Session) -> Result<()> {
        let Workspace { arena, buffers, addresses, .. } = &mut *session.workspace;
        check_apart(outputs, addresses)?;
        let read = Addresses::of(inputs.iter(), addresses);
        let room = |output: &Destination| {
            let addresses = output.tensor().addresses();
            let is_staged = read.overlap(&addresses) || !addresses.start.is_multiple_of(MIN_ALIGNMENT);
            is_staged.then(|| addresses.len().next_multiple_of(STAGE_ALIGNMENT))
        };
        let stage_start = plan.arena_bytes.checked_next_multiple_of(STAGE_ALIGNMENT).unwrap_or(usize::MAX);
        let memory = arena.first(outputs.iter().filter_map(room).fold(stage_start, usize::saturating_add))?;
        let (arena, stage) = memory.split_at_mut(stage_start);

        let (mut buffers, mut free) = (buffers.begin(), &mut *stage);
        inputs.iter().for_each(|input| buffers.add(input.bytes()));
        for output in outputs {
            match room(output).and_then(|room| free.split_off_mut(..room)) {
                Some(staged) => buffers.add_mut(staged),
                None => buffers.add_destination(output),
            }
        }
        buffers.add_mut(arena);
        plan.run(&self.block, &mut buffers, &mut session.runner, false)?;

        let mut staged = &*stage;
        for output in outputs {
            if let Some(bytes) = room(output).and_then(|room| staged.split_off(..room)) {
                output.store(&bytes[..output.tensor().bytes().len()]);
            }
        }
        Ok(())
    }

    #[inline]
    fn plan<'p, 'a>(
        &self,
        plans: &'p PlanCache,
        inputs: impl Iterator<Item = TensorView<'a>> + Clone,
        session: &mut Session,
    ) -> Result<Cow<'p, Arc<Plan>>> {
        let plan = session.plan(&self.block, plans, inputs.map(|tensor| Argument { tensor, is_invariant: false }))?;
        let (needed, limit) = (plan.peak_bytes(), session.memory_limit.unwrap_or(usize::MAX));
        ensure!(needed <= limit, Memory, "the run needs {needed} bytes, past its memory limit of {limit}");
        (session.peak_bytes, session.allocated_bytes) = (needed, needed);
        take_from_scratch_limit(needed);
        Ok(plan)
    }
}

/// Copies `results`, which share their storage with nothing, into the caller's tensors.
pub fn store(results: &[Tensor], outputs: &[Destination]) -> Result<()> {
    check_types(outputs, results.iter().map(|result| (result.dtype(), result.shape())))?;
    check_apart(outputs, &mut Vec::new())?;
    outputs.iter().zip(results).for_each(|(output, result)| output.store(result.bytes()));
    Ok(())
}

fn check_types<'a>(
    outputs: &[Destination],
    results: impl ExactSizeIterator<Item = (DType, &'a [usize])>,
) -> Result<()> {
    let wanted = results.len();
    ensure!(wanted == outputs.len(), Argument, "the function gives {}, not {}", count(wanted, "tensor"), outputs.len());
    for (position, (output, (dtype, shape))) in outputs.iter().map(Destination::tensor).zip(results).enumerate() {
        let (wanted, given) = (|| Ty::tensor(shape.iter().copied(), dtype), || Ty::of(output.view()));
        let fits = output.dtype() == dtype && output.shape().iter().eq(shape);
        ensure!(fits, Argument, "output {position} must be {}, not {}", wanted(), given());
    }
    Ok(())
}

pub fn check_apart(outputs: &[Destination], room: &mut Vec<Range<usize>>) -> Result<()> {
    let written = Addresses::of(outputs.iter().map(Destination::tensor), room);
    ensure!(!written.overlap_each_other, Argument, "two outputs overlap");
    Ok(())
}

/// The memory that some tensors take, as sorted ranges that lie apart.
struct Addresses<'a> {
    ranges: &'a [Range<usize>],
    overlap_each_other: bool,
}

impl<'a> Addresses<'a> {
    fn of<'t>(tensors: impl Iterator<Item = &'t Tensor>, ranges: &'a mut Vec<Range<usize>>) -> Self {
        ranges.clear();
        ranges.extend(tensors.map(Tensor::addresses).filter(|range| !range.is_empty()));
        ranges.sort_unstable_by_key(|range| range.start);
        let before = ranges.len();
        ranges.dedup_by(|later, earlier| {
            let overlaps = later.start < earlier.end;
            earlier.end = if overlaps { earlier.end.max(later.end) } else { earlier.end };
            overlaps
        });
        Self { overlap_each_other: ranges.len() < before, ranges }
    }

    fn overlap(&self, other: &Range<usize>) -> bool {
        let first = self.ranges.partition_point(|range| range.end <= other.start);
        self.ranges.get(first).is_some_and(|range| range.start < other.end)
    }
}
