//! Lists the plan of a block for users.

use irpass_kernels::Context;
use rustc_hash::FxHashMap;

use super::bind::CACHE_LINE;
use super::schedule::Schedule;
use super::{Block, Planner, Signature};
use crate::exec::graph::Id;
use crate::exec::layout::At;
use crate::exec::listing::{ListedStep, Listing, Place};
use crate::support::{Result, error};
use crate::tensor::Span;

/// Adds the steps of `block` to `listing`. Unless it `is_whole`, its inputs and results are not those of the program.
pub fn list(
    block: &Block,
    signature: &Signature,
    cx: &Context,
    (alignment, is_whole): (usize, bool),
    listing: &mut Listing,
) -> Result<()> {
    let schedule = Schedule::new(block, signature, (&[], &[]), &Planner { cx, shared: None, cancel: None })?;
    let binding =
        schedule.binding(signature).ok_or_else(|| error!(Internal, "a schedule does not serve its own sizes"))?;
    let (graph, at, inputs) = (&schedule.graph, At::Run(&binding), block.inputs.len());
    let (kernels, addresses) = schedule.lay_out(block, at, cx, alignment.max(CACHE_LINE))?;
    listing.arena_bytes = listing.arena_bytes.max(addresses.arena_bytes);
    let place = |span: Span, is_result: bool| match span.buffer.checked_sub(inputs) {
        Some(pool) if pool == graph.results.len() => Place::Arena(span.start),
        Some(position) if is_whole && is_result => Place::Result(position),
        None if is_whole => Place::Input(span.buffer),
        _ => Place::Elsewhere,
    };
    // By the number of a block, or by a constant and its bytes as they are read.
    let mut known: FxHashMap<std::result::Result<usize, (Id, usize)>, usize> = FxHashMap::default();
    for (scheduled, &scratch) in schedule.steps.iter().zip(&addresses.scratch) {
        let (step, packer) = (&scheduled.step, kernels[scheduled.step.kernel].packer.as_ref());
        let mut buffer = |node: Id, packed: Option<usize>| {
            let (key, bytes, place) = if graph.is_constant(node) {
                let bytes = packed.unwrap_or(at.size(graph[node].len) * graph[node].dtype.size());
                (Err((node, bytes)), bytes, Place::Constant)
            } else {
                let (number, span, is_result) = addresses.block(node);
                (Ok(number), span.len, place(span, is_result))
            };
            *known.entry(key).or_insert_with(|| listing.add_buffer(bytes, place))
        };
        let mut reads = Vec::new();
        for (position, read) in step.reads.iter().enumerate().filter(|&(at, _)| packer.is_none_or(|x| !x.takes_in(at)))
        {
            let packed = packer.filter(|packer| packer.weights() == position).map(|packer| packer.bytes());
            reads.extend(read.map(|read| buffer(read.node, packed)));
        }
        reads.extend(step.shares.iter().map(|share| buffer(share.earlier(), None)));
        let mut writes = Vec::from_iter(step.writes.iter().map(|&node| buffer(node, None)));
        writes.extend((scratch.len > 0).then(|| listing.add_buffer(scratch.len, place(scratch, false))));
        let (name, kernel) = (scheduled.name(block), schedule.kernels[step.kernel].to_string());
        listing.steps.push(ListedStep { name, kernel, origins: scheduled.origins(block), node: None, reads, writes });
    }
    Ok(())
}
