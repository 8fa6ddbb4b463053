//! Schedules: the steps of a block in order, and the memory that they share, for a whole range of sizes.

use rustc_hash::FxHashMap;

use super::lineage::{Items, Lineage};
use super::signature::Pattern;
use super::trace::Tracer;
use super::typing::{Rechecks, Results};
use super::{Append, Block, Planner, Signature, blame};
use crate::exec::graph::{Graph, Id, Kind, Stage};
use crate::exec::kernel::Kernel;
use crate::exec::layout::{At, Binding, Table};
use crate::exec::lower;
use crate::exec::step::{BufferAssignment, Constants, InPlace, Names, Step, StepMaker, Unit, Update, put_updates_last};
use crate::support::{Cancel, Result};

pub struct Schedule {
    table: Table,
    pattern: Pattern,
    rechecks: Rechecks,
    pub(super) graph: Graph,
    /// Each once, so that layers which are alike are bound to new sizes together.
    pub(super) kernels: Vec<Kernel>,
    pub(super) steps: Vec<Scheduled>,
    /// So many of the first steps need only the invariant inputs.
    pub(super) invariant_steps: usize,
    pub(super) in_place: InPlace,
    /// Those of the block, and then what the invariant steps leave to the others.
    pub(super) results: Results,
    pub(super) buffers: BufferAssignment,
    pub(super) names: Names,
}

/// The results that lie in the memory of inputs.
type Reuse<'a> = (&'a [Append], &'a [Update]);

pub struct Scheduled {
    /// With the number of its kernel.
    pub step: Step<usize>,
    /// The item that it is named after, and all that it does work for.
    pub origin: u32,
    pub items: Items,
    pub role: Role,
}

/// What a step does for the operator that it is named after.
#[derive(Clone, Copy)]
pub enum Role {
    Computes,
    ComputesWithOthers,
    Copies,
}

impl Schedule {
    /// One that serves `signature`, and all others for which its choices stand.
    pub fn new(block: &Block, signature: &Signature, reuse: Reuse, planner: &Planner) -> Result<Self> {
        let (schedule, table) = Table::scope(|| Self::make(block, signature, reuse, planner));
        let mut schedule = Self { table, ..schedule? };
        let Self { graph, steps, names, .. } = &mut schedule;
        let read = steps.iter().flat_map(|scheduled| scheduled.step.reads.iter().flatten());
        let constants = read.map(|read| read.node).filter(|&node| graph.is_constant(node));
        if let Some(shared) = planner.shared {
            Table::scope(|| constants.for_each(|node| names.add(shared, graph, node)));
        }
        Ok(schedule)
    }

    fn make(block: &Block, signature: &Signature, (appends, updates): Reuse, planner: &Planner) -> Result<Self> {
        let Planner { cx, cancel, .. } = *planner;
        let (mut graph, mut constants) = (Graph::default(), Constants::new(cx, cancel));
        let (pattern, inputs) = Pattern::declare(block, signature, appends, &mut graph)?;
        let (mut results, rechecks) = Tracer::new(&mut graph, cx, &mut constants).trace(block, inputs, cancel)?;
        let lineage = Lineage::of(&graph);
        let mut units = lower::fuse(&mut graph, &mut constants)
            .map_err(|error| blame(block, constants.failed.unwrap_or(u32::MAX), error))?;
        graph.seal();
        remove_barriers(&mut graph);
        units.retain(|unit| graph[unit[0]].does_work());
        let is_loop = signature.inputs.iter().any(|input| input.is_invariant);
        let invariant_steps = if is_loop { hoist(&mut graph, &mut units) } else { 0 };
        let kept = graph.results[results.len()..].iter().map(|&node| &graph[node]);
        results.extend(kept.map(|node| (node.dtype, [node.len].into_iter().collect())));

        let in_place = put_updates_last(&graph, &mut units, updates);
        let mut buffers = BufferAssignment::new(&graph, &units, &in_place);
        let (mut steps, mut numbers) = (Vec::with_capacity(units.len()), FxHashMap::default());
        for (now, (unit, items)) in units.iter().zip(lineage.items(&graph, &units)).enumerate() {
            cancel.map_or(Ok(()), Cancel::check)?;
            buffers.begin(&graph, now, unit);
            let step = StepMaker { graph: &graph, constants: &mut constants, buffers: Some(&buffers) }.step(unit);
            let step = step.map_err(|error| blame(block, constants.failed.unwrap_or(graph[unit[0]].origin), error))?;
            buffers.settle(&graph, &step);
            let (origin, next) = (graph[step.subject].origin, numbers.len());
            let step = step.numbered(|kernel| *numbers.entry(kernel).or_insert(next));
            steps.push(Scheduled { step, origin, items, role: role(&graph, unit) });
        }
        let mut kernels = Vec::from_iter(numbers);
        kernels.sort_unstable_by_key(|&(_, number)| number);
        let kernels = kernels.into_iter().map(|(kernel, _)| kernel).collect();
        let (table, names) = Default::default();
        Ok(Self { table, pattern, rechecks, graph, kernels, steps, invariant_steps, in_place, results, buffers, names })
    }

    /// What its extents come to for `signature`, if it serves that.
    pub(super) fn binding(&self, signature: &Signature) -> Option<Binding<'_>> {
        let binding = self.table.bind(&self.pattern.values(signature)?)?;
        let at = At::Run(&binding);
        (self.pattern.agrees(signature, at) && self.rechecks.hold(at)).then_some(binding)
    }
}

/// Once fusion is over, a barrier is just another name for its operand.
fn remove_barriers(graph: &mut Graph) {
    for id in graph.ids() {
        for operand in 0..graph[id].operands.len() {
            let source = &graph[graph[id].operands[operand].node];
            if let Kind::Barrier = source.kind {
                graph[id].operands[operand].node = source.operands[0].node;
            }
        }
    }
}

/// Moves the units that are the same in each iteration of a loop to the front, and says how many they are. What the others
/// need of them joins the results.
fn hoist(graph: &mut Graph, units: &mut Vec<Unit>) -> usize {
    // Whether a node is written by a unit that stays.
    let mut varies = vec![false; graph.node_count()];
    let writer = |id: Id| if let Kind::Sibling(_) = graph[id].kind { graph[id].operands[0].node } else { id };
    let sources = |id: &Id| graph[*id].operands.iter().map(|operand| operand.node);
    let (mut hoisted, staying): (Vec<Unit>, Vec<Unit>) = std::mem::take(units).into_iter().partition(|unit| {
        let stays = unit.iter().any(|id| graph[*id].stage == Stage::Run || sources(id).any(|x| varies[writer(x)]));
        unit.iter().for_each(|&id| varies[id] = stays);
        !stays
    });
    let is_hoisted =
        |&id: &Id| !varies[writer(id)] && !graph.is_constant(id) && !matches!(graph[id].kind, Kind::Input(_));
    let mut kept: Vec<Id> = staying.iter().flatten().flat_map(sources).filter(is_hoisted).collect();
    kept.sort_unstable();
    kept.dedup();
    graph.results.extend(kept);

    let count = hoisted.len();
    hoisted.extend(staying);
    *units = hoisted;
    count
}

fn role(graph: &Graph, unit: &[Id]) -> Role {
    let first = &graph[unit[0]];
    match first.kind {
        Kind::Assemble(_) if first.operands.len() == 1 => Role::Copies,
        _ if unit.iter().any(|&id| graph[id].origin != first.origin) => Role::ComputesWithOthers,
        _ => Role::Computes,
    }
}
