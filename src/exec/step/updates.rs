//! Results that are written over their inputs, as an optimiser's are.
//!
//! A run that fails must leave its inputs whole. So the steps that write over them come after all others, and are of a
//! kind that cannot fail.

use rustc_hash::FxHashMap;

use super::Unit;
use super::fused::{can_fail, frame_len};
use crate::exec::graph::{Graph, Id, Kind};
use crate::exec::kernel::FusedExpr;

/// An input, and a result that the caller wants in the same memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Update {
    pub input: usize,
    pub result: usize,
}

#[derive(Default)]
pub struct InPlace {
    /// Those that were wanted and can be done, by their results, each with the node of its input.
    pub updates: Vec<(Update, Id)>,
    /// Their inputs, in order.
    inputs: Vec<usize>,
    /// How many units there are at the end that must all run once one has.
    pub last_units: usize,
}

impl InPlace {
    pub fn has_result(&self, result: usize) -> bool {
        self.updates.binary_search_by_key(&result, |(update, _)| update.result).is_ok()
    }

    pub fn has_input(&self, input: usize) -> bool {
        self.inputs.binary_search(&input).is_ok()
    }
}

/// Moves the units that can write a `wanted` result over its input to the end.
pub fn put_updates_last(graph: &Graph, units: &mut Vec<Unit>, wanted: &[Update]) -> InPlace {
    if wanted.is_empty() {
        return InPlace::default();
    }
    let input = |id: Id| if let Kind::Input(index) = graph[id].kind { Some((index, id)) } else { None };
    let inputs: FxHashMap<usize, Id> = graph.ids().filter_map(input).collect();
    let of_result =
        |&update: &Update| Some((*graph.results.get(update.result)?, (update, *inputs.get(&update.input)?)));
    let wanted: FxHashMap<Id, (Update, Id)> = wanted.iter().filter_map(of_result).collect();

    // Whether a later unit reads each node: one that stays, and one that moves.
    let mut is_read = vec![[false; 2]; graph.node_count()];
    let (mut updates, mut parted) = (Vec::new(), [Vec::new(), Vec::new()]);
    for unit in std::mem::take(units).into_iter().rev() {
        let operands = || unit.iter().flat_map(|&id| &graph[id].operands);
        let may_move =
            |&id: &Id| matches!(graph[id].kind, Kind::FusedExpr(_)) && !can_fail(graph, id) && !is_read[id][0];
        let known = updates.len();
        if unit.iter().all(may_move) {
            let len = frame_len(graph, &unit);
            for (&new, &(update, old)) in unit.iter().filter_map(|id| wanted.get_key_value(id)) {
                let fits = (graph[old].dtype, graph[old].len, graph[new].len) == (graph[new].dtype, len, len)
                    && !matches!(graph[new].kind, Kind::FusedExpr(FusedExpr::ReduceLines { .. }))
                    && operands().all(|operand| operand.node != old || graph.is_whole(operand));
                updates.extend((fits && !is_read[old][1]).then_some((update, old)));
            }
        }
        let moves = usize::from(updates.len() > known);
        operands().for_each(|operand| is_read[operand.node][moves] = true);
        parted[moves].push(unit);
    }
    updates.sort_unstable_by_key(|(update, _)| update.result);
    let mut inputs = Vec::from_iter(updates.iter().map(|(update, _)| update.input));
    inputs.sort_unstable();
    let last_units = parted[1].len();
    units.extend(parted.into_iter().flat_map(|part| part.into_iter().rev()));
    InPlace { updates, inputs, last_units }
}
