//! From a schedule to a plan: sizes get their values, buffers their places, and constants are found or made.

use std::sync::Arc;

use irpass_kernels::Context;

use super::schedule::Schedule;
use super::{Block, Call, Plan, Planner, Signature, blame};
use crate::exec::graph::Graph;
use crate::exec::kernel::{Bound, Packer};
use crate::exec::layout::{At, Table};
use crate::exec::step::{Addresses, Constants, Read, Recipe};
use crate::support::Result;
use crate::tensor::{Slab, Source, Span, Tensor};

/// Where buffers start.
pub const CACHE_LINE: usize = 64;

impl Schedule {
    /// Binds the kernels, and places the buffers at multiples of `alignment`.
    pub(super) fn lay_out<'a>(
        &'a self,
        block: &Block,
        at: At<'a>,
        cx: &Context,
        alignment: usize,
    ) -> Result<(Vec<Bound>, Addresses<'a>)> {
        let mut kernels: Vec<Bound> = Vec::with_capacity(self.kernels.len());
        for scheduled in &self.steps {
            if scheduled.step.kernel == kernels.len() {
                let bound = self.kernels[kernels.len()].bind(cx, at);
                kernels.push(bound.map_err(|error| blame(block, scheduled.origin, error))?);
            }
        }
        let scratch = Vec::from_iter(self.steps.iter().map(|scheduled| kernels[scheduled.step.kernel].scratch_bytes));
        Ok((kernels, self.buffers.addresses(&self.graph, block.inputs.len(), &scratch, alignment, at)))
    }
}

impl Plan {
    /// `None` where `schedule` does not serve `signature`.
    pub(super) fn bind(
        schedule: &Arc<Schedule>,
        block: &Block,
        signature: &Signature,
        planner: &Planner,
    ) -> Option<Result<Plan>> {
        let binding = schedule.binding(signature)?;
        // Without a table, the fixed extents of constants are plain numbers.
        Some(Table::scope(|| Self::at(schedule, block, At::Run(&binding), planner)).0)
    }

    fn at(schedule: &Arc<Schedule>, block: &Block, at: At, planner: &Planner) -> Result<Plan> {
        let Schedule { graph, steps, .. } = &**schedule;
        let (kernels, addresses) = schedule.lay_out(block, at, planner.cx, CACHE_LINE)?;
        let constants = Constants::new(planner.cx, planner.cancel);
        let nothing = Span { buffer: block.inputs.len() + schedule.results.len(), start: 0, len: 0 };
        let mut sources =
            Sources { schedule, planner, at, addresses: &addresses, nothing, constants, slab: Slab::default() };
        let mut calls = Vec::with_capacity(steps.len());
        for (scheduled, &scratch) in steps.iter().zip(&addresses.scratch) {
            let (step, packer) = (&scheduled.step, kernels[scheduled.step.kernel].packer.as_ref());
            let reads = (0..step.reads.len()).map(|position| sources.of(&step.reads, position, packer));
            let reads = reads.collect::<Result<_>>();
            let reads =
                reads.map_err(|error| blame(block, sources.constants.failed.unwrap_or(scheduled.origin), error))?;
            let writes = step.writes.iter().map(|&node| addresses.span(node, 0)).chain([scratch]).collect();
            calls.push(Call { kernel: step.kernel, reads, writes });
        }
        let own = graph.results.iter().enumerate().filter(|&(result, _)| !schedule.in_place.has_result(result));
        let result_bytes = own.map(|(_, &node)| addresses.span(node, 0).len).fold(0, usize::saturating_add);
        let results = schedule.results.iter().map(|(dtype, shape)| (*dtype, at.shape(shape))).collect();
        let arena_bytes = addresses.arena_bytes;
        Ok(Plan { schedule: schedule.clone(), kernels, calls, results, result_bytes, arena_bytes })
    }
}

/// Finds what steps read.
struct Sources<'a> {
    schedule: &'a Schedule,
    planner: &'a Planner<'a>,
    at: At<'a>,
    addresses: &'a Addresses<'a>,
    nothing: Span,
    constants: Constants<'a>,
    slab: Slab,
}

impl Sources<'_> {
    fn of(&mut self, reads: &[Option<Read>], position: usize, packer: Option<&Packer>) -> Result<Source> {
        let Schedule { graph, names, .. } = self.schedule;
        let is_read = packer.is_none_or(|packer| !packer.takes_in(position));
        let Some(Read { node, start }) = reads[position].filter(|_| is_read) else {
            return Ok(Source::Span(self.nothing));
        };
        let skipped = self.at.size(start) * graph[node].dtype.size();
        if !graph.is_constant(node) {
            return Ok(Source::Span(self.addresses.span(node, skipped)));
        }
        let Some(shared) = self.planner.shared else { return Ok(Source::Span(self.nothing)) };
        let Some(packer) = packer.filter(|packer| packer.weights() == position) else {
            let make = || self.constants.tensor(graph, node).map(Arc::new);
            return Ok(Source::Constant(shared.tensor(Recipe::Folded(names.of(node)), make)?, skipped));
        };
        let sources = packer.sources.iter().filter_map(|&position| reads[position]);
        let named = sources.map(|read| (names.of(read.node), self.at.size(read.start))).collect();
        let packed =
            shared.tensor(Recipe::Packed(named, packer.packing.clone()), || self.pack(graph, packer, reads))?;
        Ok(Source::Constant(packed, 0))
    }

    fn pack(&mut self, graph: &Graph, packer: &Packer, reads: &[Option<Read>]) -> Result<Arc<Tensor>> {
        let packed = Arc::new(self.constants.pack(graph, packer, reads, &mut self.slab)?);
        for (source, read) in packer.sources.iter().filter_map(|&position| reads[position]).enumerate() {
            self.constants.forget_if_large(graph, read.node);
            if let Some(weight) = graph.weight_behind(read.node) {
                weight.keep_packed(packer, source, &packed);
            }
        }
        Ok(packed)
    }
}
