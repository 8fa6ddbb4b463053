//! Runs a program that is one block, and so needs no machine.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use super::overlap::Overlap;
use super::plan::{Argument, Block, Plan, PlanCache};
use super::workspace::{Session, Workspace};
use super::{Allocate, Cache};
use crate::ir::Ty;
use crate::support::{ErrorCode, Result, count, ensure, error, take_from_scratch_limit};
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
    /// For the first few ways in which outputs are inputs too.
    pub updating: [OnceLock<PlanCache>; 4],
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
        let apart = session.workspace.overlap.check_apart(outputs);
        session.workspace.overlap.find(inputs, outputs);
        let updates = &session.workspace.overlap.updates;
        let caches = self.updating.iter().take_while(|_| !updates.is_empty());
        let mut caches = caches.map(|cache| cache.get_or_init(|| PlanCache::updating(updates.clone())));
        let (updating, views) = (caches.find(|cache| cache.updates == *updates), inputs.iter().map(Tensor::view));
        let plan = match updating.map(|plans| self.plan(plans, views.clone(), session)) {
            // What waits for the last steps may take more than a limit that was worked out for staging.
            Some(Err(error)) if error.code() == ErrorCode::Memory => {
                self.plan(&self.plans, views, session).or(Err(error))
            }
            Some(plan) => plan,
            None => self.plan(&self.plans, views, session),
        }?;
        check_types(outputs, plan.results.iter().map(|(dtype, shape)| (*dtype, &shape[..]))).and(apart)?;
        self.write(&plan, inputs, outputs, session)
    }

    pub fn run_allocating(&self, inputs: &[Tensor], allocate: Allocate, session: &mut Session) -> Result<()> {
        let plan = self.plan(&self.plans, inputs.iter().map(Tensor::view), session)?;
        let outputs = plan.results.iter().enumerate().map(|(at, (dtype, shape))| allocate(at, *dtype, shape));
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        session.workspace.overlap.check_apart(&outputs)?;
        session.workspace.overlap.find(inputs, &outputs);
        self.write(&plan, inputs, &outputs, session)
    }

    /// An output that the workspace found to be an input too is written only once nothing can fail any more: in place by the
    /// last steps, or from where it was staged behind the arena.
    #[inline]
    fn write(&self, plan: &Plan, inputs: &[Tensor], outputs: &[Destination], session: &mut Session) -> Result<()> {
        let Workspace { arena, buffers, overlap, .. } = &mut *session.workspace;
        let room = |(result, output): (usize, &Destination)| {
            let addresses = output.tensor().addresses();
            let is_staged = overlap.has_input_in(&addresses) || !addresses.start.is_multiple_of(MIN_ALIGNMENT);
            (is_staged && !plan.is_in_place(result)).then(|| addresses.len().next_multiple_of(STAGE_ALIGNMENT))
        };
        let stage_start = plan.arena_bytes.checked_next_multiple_of(STAGE_ALIGNMENT).unwrap_or(usize::MAX);
        let memory =
            arena.first(outputs.iter().enumerate().filter_map(room).fold(stage_start, usize::saturating_add))?;
        let (arena, stage) = memory.split_at_mut(stage_start);

        let (mut buffers, mut free) = (buffers.begin(), &mut *stage);
        // The plan finds an input that it writes over in the result.
        inputs
            .iter()
            .enumerate()
            .for_each(|(at, input)| buffers.add(if plan.overwrites(at) { &[] } else { input.bytes() }));
        for (result, output) in outputs.iter().enumerate() {
            match room((result, output)).and_then(|room| free.split_off_mut(..room)) {
                Some(staged) => buffers.add_mut(staged),
                None => buffers.add_destination(output),
            }
        }
        buffers.add_mut(arena);
        plan.run(&self.block, &mut buffers, &mut session.runner, false)?;

        let mut staged = &*stage;
        for (result, output) in outputs.iter().enumerate() {
            if let Some(bytes) = room((result, output)).and_then(|room| staged.split_off(..room)) {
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
    Overlap::default().check_apart(outputs)?;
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
