//! Keeps the nodes of each region in an order that respects their dependencies, while sets of them are merged into units.

use rustc_hash::FxHashSet;

use crate::ir::{Adjacency, Effect, Effects, Function, NodeId, RegionId};
use crate::support::{Result, deep, ensure};

/// Edges that one search for a cycle may always follow. Longer searches draw on a store that is proportional to the
/// function, which keeps the total linear.
const FREE_EDGES: usize = 512;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    Forward,
    Backward,
}

/// A unit is a set of nodes of one region that run together. One of them, its leader, stands for it.
pub struct Schedule {
    /// Edges stay within a region: what is read inside a branch or a closure counts for its owner.
    needs: Adjacency,
    needed_by: Adjacency,
    leader: Vec<NodeId>,
    /// Links the members of each unit in a ring.
    next_member: Vec<NodeId>,
    /// By leader. It is above that of every unit which this one needs.
    position: Vec<u32>,
    spare_edges: usize,
}

impl Schedule {
    pub fn new(function: &Function, effects: &Effects) -> Self {
        let mut edges = Vec::with_capacity(2 * function.node_count());
        collect_edges(function, &effects.of_nodes(function), RegionId::ROOT, &mut Vec::new(), &mut edges);
        let count = function.node_count();
        Self {
            needs: Adjacency::new(count, || edges.iter().copied()),
            needed_by: Adjacency::new(count, || edges.iter().map(|&(user, needed)| (needed, user))),
            leader: function.ids().collect(),
            next_member: function.ids().collect(),
            position: (0..count as u32).collect(),
            spare_edges: 20_000_000 + 16 * count,
        }
    }

    pub fn leader(&self, id: NodeId) -> NodeId {
        self.leader[id]
    }

    pub fn position(&self, id: NodeId) -> u32 {
        self.position[self.leader[id]]
    }

    pub fn needs(&self, id: NodeId) -> &[NodeId] {
        self.needs.of(id)
    }

    pub fn needed_by(&self, id: NodeId) -> &[NodeId] {
        self.needed_by.of(id)
    }

    pub fn members(&self, unit: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(unit), move |&id| Some(self.next_member[id]).filter(|&next| next != unit))
    }

    /// The leaders, in order.
    pub fn units(&self) -> Vec<NodeId> {
        let mut units: Vec<_> = (0..self.leader.len() as u32).map(NodeId).filter(|&id| self.leader[id] == id).collect();
        units.sort_by_key(|&unit| self.position[unit]);
        units
    }

    /// `nodes` in an order in which they can run, with each unit's members together.
    pub fn order(&self, nodes: &[NodeId]) -> Vec<NodeId> {
        let mut nodes = nodes.to_vec();
        nodes.sort_by_key(|&id| self.position(id));
        nodes
    }

    /// Makes one unit of these, at the place of the last. Unless that order is known to be right, [`Self::reorder`] must
    /// follow.
    pub fn join(&mut self, units: &[NodeId]) {
        let Some((&leader, others)) = units.split_first() else { return };
        for &unit in others {
            self.position[leader] = self.position[leader].max(self.position[unit]);
            let mut member = unit;
            while std::mem::replace(&mut self.leader[member], leader) != leader {
                member = self.next_member[member];
            }
            self.next_member.swap(leader.index(), unit.index());
        }
    }

    /// Gives each unit a place after those that it needs, moving as little as it must.
    pub fn reorder(&mut self) -> Result<()> {
        let (mut opened, mut placed) = (vec![false; self.leader.len()], vec![false; self.leader.len()]);
        let mut pending = self.units();
        pending.reverse();
        let mut next_position = 0;
        while let Some(&unit) = pending.last() {
            if !std::mem::replace(&mut opened[unit], true) {
                for needed in self.members(unit).flat_map(|id| self.needs(id)).map(|&id| self.leader[id]) {
                    if needed != unit && !placed[needed] {
                        ensure!(!opened[needed], Internal, "groups of nodes need each other");
                        pending.push(needed);
                    }
                }
                continue;
            }
            pending.pop();
            if !std::mem::replace(&mut placed[unit], true) {
                self.position[unit] = next_position;
                next_position += 1;
            }
        }
        Ok(())
    }

    /// Makes one unit of these, unless a way leads from one to another through a unit outside. Only the units between
    /// them move (Pearce and Kelly's method). A search that would take too long counts as having found such a way.
    pub fn try_join(&mut self, units: &[NodeId]) -> bool {
        let Some(after) = self.between(units, Direction::Forward) else { return false };
        if after.is_empty() {
            self.join(units);
            return true;
        }
        let Some(before) = self.between(units, Direction::Backward) else { return false };
        let mut places: Vec<u32> = before.iter().chain(units).chain(&after).map(|&unit| self.position[unit]).collect();
        places.sort_unstable();
        self.join(units);
        let low = before.iter().chain(&units[..1]).zip(&places);
        for (&unit, &place) in low.chain(after.iter().rev().zip(places.iter().rev())) {
            self.position[unit] = place;
        }
        true
    }

    /// The other units, in order, that can be reached from `units` before passing the last of them. `None` where one of
    /// `units` is reached again.
    fn between(&mut self, units: &[NodeId], direction: Direction) -> Option<Vec<NodeId>> {
        let positions = || units.iter().map(|&unit| self.position[unit]);
        let span = positions().min()?..=positions().max()?;
        let edges = if direction == Direction::Forward { &self.needed_by } else { &self.needs };
        let many: FxHashSet<NodeId> = units.iter().copied().skip(8).collect();
        let is_joining = |unit| units.iter().take(8).any(|&own| own == unit) || many.contains(&unit);
        let free = FREE_EDGES + 8 * units.len();
        let (mut found, mut seen, mut followed) = (Vec::new(), FxHashSet::default(), 0);
        let mut is_clear = true;
        'search: for turn in 0.. {
            let Some(&unit) = units.get(turn).or_else(|| found.get(turn - units.len())) else { break };
            for other in self.members(unit).flat_map(|id| edges.of(id)).map(|&id| self.leader[id]) {
                followed += 1;
                if followed > free + self.spare_edges || (turn >= units.len() && is_joining(other)) {
                    is_clear = false;
                    break 'search;
                }
                if span.contains(&self.position[other]) && !is_joining(other) && seen.insert(other) {
                    found.push(other);
                }
            }
        }
        self.spare_edges = self.spare_edges.saturating_sub(followed.saturating_sub(free));
        found.sort_unstable_by_key(|&unit| self.position[unit]);
        is_clear.then_some(found)
    }
}

/// Lists pairs of a node and one that must run before it. `owners` holds the nodes that own the regions around `region`.
fn collect_edges(
    function: &Function,
    effects: &[Effect],
    region: RegionId,
    owners: &mut Vec<NodeId>,
    edges: &mut Vec<(NodeId, NodeId)>,
) {
    let depth_of = |id: NodeId| function[function[id].region].depth as usize;
    let mut last_effect = None;
    for &id in &function[region].nodes {
        owners.push(id);
        let within_reach = function.inputs(id).filter_map(|input| Some((*owners.get(depth_of(input))?, input)));
        edges.extend(within_reach);
        if effects[id.index()] != Effect::Pure {
            edges.extend(last_effect.replace(id).map(|earlier| (id, earlier)));
        }
        for inner in function.kind(id).regions() {
            deep(|| collect_edges(function, effects, inner, owners, edges));
        }
        owners.pop();
    }
}
