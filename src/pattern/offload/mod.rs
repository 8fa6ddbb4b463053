//! Merging neighbouring matches into the largest regions that form no cycle, and making each a global function.

mod policy;
mod report;
mod split;

use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashSet};

pub use self::policy::{Extent, OffloadPolicy};
pub use self::report::warn_of_staying;
pub use self::split::split_matches;
use super::outline::{Group, Grouping, Marks, Nodes, exported};
use super::partition::Partitioner;
use super::purity::are_pure;
use super::schedule::Schedule;
use super::selection::Selection;
use super::{PartitionOptions, RuleSet};
use crate::ir::{Builder, Effects, Function, FunctionAttrs, Kind, Module, NodeId, Rebuild, Signature, Size};
use crate::ops::{self, ShapeAttrs};
use crate::support::{Cancel, Result, Symbol, ensure};
use crate::tensor::DType;

/// Partitions, and moves each region of matches into a global with `Compiler=target`. Calls of `Composite` functions
/// that bear the name of a pattern count as matches. A fused function that holds a part of a match is dissolved.
/// A region that `policy` refuses stays as it was, so that another target can take it.
pub fn offload(
    module: &Module,
    target: &str,
    rules: &RuleSet,
    options: &PartitionOptions,
    policy: &OffloadPolicy,
    cancel: &Cancel,
) -> Result<Module> {
    ensure!(!target.is_empty(), Argument, "the target needs a name");
    let effects = Effects::of(module);
    let partitioner = Partitioner::new(module, rules, &effects, options.escape, cancel)?;
    let mut globals = Globals::new(module, target);
    let offloaded = module.map_functions(|name, function| {
        if function.attrs.is_partitioned() {
            return Ok(None);
        }
        let dissolved = partitioner.dissolve(function, |_, _| true)?;
        let function = dissolved.as_ref().unwrap_or(function);
        let mut selection = partitioner.select(function)?;
        add_connections(function, &effects, rules, &mut selection);
        if selection.groups.is_empty() && policy.report.is_none() {
            return Ok(None);
        }
        let taken = std::mem::take(&mut selection.taken);
        let (regions, parts) = merge(selection.finish(), policy)?;
        let objection = |index| match policy.takes_all() {
            true => Ok(None),
            false => policy.objection(&Extent::of(function, &regions.schedule, parts.of(index).iter())),
        };
        let objections = (0..regions.groups.len()).map(objection).collect::<Result<Vec<_>>>()?;
        if let Some(report) = policy.report {
            let refused =
                regions.groups.iter().zip(&objections).filter_map(|(region, why)| Some((region, why.as_deref()?)));
            let dropped = refused.flat_map(|(region, why)| region.nodes.iter().map(move |&id| (id, why))).collect();
            report::tell(report, (module, name, function), rules, &taken, &dropped)?;
        }
        if objections.iter().all(Option::is_some) {
            return Ok(None);
        }
        let replace = &mut |cx: &mut Rebuild, index: usize| {
            cancel.check()?;
            let (region, parts) = (&regions.groups[index], parts.of(index));
            if objections[index].is_some() {
                build_parts(cx, region, parts, true)
            } else {
                globals.call(cx, region, parts)
            }
        };
        Ok(Some(regions.rebuild(&module.data_types, replace)?.prune(&effects)))
    })?;
    Ok(globals.add_to(offloaded))
}

/// Adds, as groups with no attributes, what joins a region as it is: earlier matches, the fields of matches' results, and
/// tuples that only matches read.
fn add_connections(function: &Function, effects: &Effects, rules: &RuleSet, selection: &mut Selection) {
    let mut is_offloaded = vec![false; function.node_count()];
    selection.groups.iter().flat_map(|group| &group.nodes).for_each(|&id| is_offloaded[id] = true);
    let Selection { groups, taken, schedule, .. } = selection;
    let mut add = |id: NodeId, copied: &[NodeId], is_offloaded: &mut Vec<bool>| {
        groups.push(Group { nodes: Nodes::from_slice(&[id]), copied: copied.into(), ..Group::default() });
        is_offloaded[id] = true;
    };
    let is_ours = |name: &str| rules.patterns().iter().any(|(own, _)| &**own == name);
    for id in function.ids().filter(|&id| !taken[id]) {
        match (function.kind(id), function.operands(id)) {
            (Kind::Call, [callee, ..])
                if function.as_lambda(*callee).and_then(|lambda| lambda.attrs.composite()).is_some_and(is_ours)
                    && are_pure(function, effects, [id].into_iter()) =>
            {
                add(id, &[*callee], &mut is_offloaded);
            }
            (Kind::Field(_), &[tuple]) if is_offloaded[tuple] && function[tuple].region == function[id].region => {
                add(id, &[], &mut is_offloaded);
            }
            _ => {}
        }
    }
    for id in function.ids().rev().filter(|&id| !taken[id] && matches!(function.kind(id), Kind::Tuple)) {
        let users = schedule.needed_by(id);
        if !users.is_empty()
            && users.iter().all(|&user| is_offloaded[user] && schedule.leader(user) == schedule.leader(users[0]))
        {
            add(id, &[], &mut is_offloaded);
        }
    }
}

/// The groups that each region is made of, in an order in which they can run.
struct Parts {
    groups: Vec<Group>,
    /// Where those of each region begin, and where the last end.
    starts: Vec<usize>,
}

impl Parts {
    fn of(&self, region: usize) -> &[Group] {
        &self.groups[self.starts[region]..self.starts[region + 1]]
    }
}

/// The regions, and their parts.
fn merge<'f>(matches: Grouping<'f>, policy: &OffloadPolicy) -> Result<(Grouping<'f>, Parts)> {
    let Grouping { function, mut schedule, mut groups } = matches;
    groups.sort_by_cached_key(|group| schedule.position(group.nodes[0]));
    let mut is_offloaded = vec![false; function.node_count()];
    groups
        .iter()
        .filter(|group| fits_global(function, group))
        .flat_map(|group| &group.nodes)
        .for_each(|&id| is_offloaded[id] = true);
    if policy.limits_merging() {
        let mut starting_at = vec![None; function.node_count()];
        groups.iter().for_each(|group| starting_at[group.nodes[0].index()] = Some(group));
        join_remaining(&mut schedule, function, &is_offloaded, &|schedule, units| {
            let members = units.iter().flat_map(|&unit| schedule.members(unit));
            let parts = Vec::from_iter(members.filter_map(|id| starting_at[id.index()]));
            policy.allows_merge(&Extent::of(function, schedule, parts.iter().copied()))
        })?;
    } else {
        join_by_stage(&mut schedule, &is_offloaded)?;
        join_remaining(&mut schedule, function, &is_offloaded, &|_, _| Ok(true))?;
    }

    groups.sort_by_cached_key(|group| schedule.position(group.nodes[0]));
    let unit = |index: usize| schedule.leader(groups[index].nodes[0]);
    let starts = (0..groups.len()).filter(|&index| index == 0 || unit(index) != unit(index - 1));
    let parts = Parts { starts: starts.chain([groups.len()]).collect(), groups };
    let (exported, mut known) = (exported(function, &schedule, parts.groups.iter()), Marks::new(function));
    let region = |index| {
        let parts = parts.of(index);
        let mut region =
            Group { nodes: parts.iter().flat_map(|part| part.nodes.iter().copied()).collect(), ..Group::default() };
        region.nodes.sort_unstable();
        known.clear();
        region.nodes.iter().for_each(|&id| _ = known.insert(id));
        region
            .inputs
            .extend(parts.iter().flat_map(|part| part.inputs.iter().copied()).filter(|&input| known.insert(input)));
        region.complete_results(&exported);
        region
    };
    let groups = (0..parts.starts.len() - 1).map(region).collect();
    Ok((Grouping { function, schedule, groups }, parts))
}

/// Only tensors and tuples pass to a target. Any other match stays a local function.
fn fits_global(function: &Function, group: &Group) -> bool {
    group.inputs.iter().chain(&group.results).all(|&id| function.ty(id).is_first_order())
}

/// A unit's stage is the most times that a way to it leaves the target. Neighbours of one stage can always be merged,
/// since a way that left them would come back at a later one. This does nearly all the merging, in linear time.
pub(super) fn join_by_stage(schedule: &mut Schedule, is_offloaded: &[bool]) -> Result<()> {
    let units = schedule.units();
    let mut stages = vec![0u32; is_offloaded.len()];
    for &unit in &units {
        let needed = schedule.members(unit).flat_map(|id| schedule.needs(id));
        let stage = |&id: &NodeId| {
            stages[schedule.leader(id)] + u32::from(is_offloaded[id.index()] && !is_offloaded[unit.index()])
        };
        stages[unit] = needed.map(stage).max().unwrap_or(0);
    }
    let mut is_waiting = is_offloaded.to_vec();
    let mut region = Vec::new();
    for unit in units {
        region.clear();
        region.extend(std::mem::take(&mut is_waiting[unit]).then_some(unit));
        let mut next = 0;
        while let Some(&reached) = region.get(next) {
            let neighbours =
                schedule.members(reached).flat_map(|id| schedule.needs(id).iter().chain(schedule.needed_by(id)));
            let alike = neighbours.map(|&id| schedule.leader(id)).filter(|&other| stages[other] == stages[unit]);
            region.extend(alike.filter(|&other| std::mem::take(&mut is_waiting[other])));
            next += 1;
        }
        schedule.join(&region);
    }
    schedule.reorder()
}

/// Merges neighbours until no two can and may be.
pub(super) fn join_remaining(
    schedule: &mut Schedule,
    function: &Function,
    is_offloaded: &[bool],
    may_join: &dyn Fn(&Schedule, &[NodeId]) -> Result<bool>,
) -> Result<()> {
    let mut merged = true;
    while std::mem::take(&mut merged) {
        let mut tried = FxHashSet::default();
        for user in function.ids().filter(|id| is_offloaded[id.index()]) {
            for position in 0..schedule.needs(user).len() {
                let needed = schedule.needs(user)[position];
                let pair = [schedule.leader(user), schedule.leader(needed)];
                merged |= is_offloaded[needed.index()]
                    && pair[0] != pair[1]
                    && tried.insert(pair)
                    && may_join(schedule, &pair)?
                    && schedule.try_join(&pair);
            }
        }
    }
    Ok(())
}

/// Builds the parts of a region, each match as a call of a local function or else `in_place`, and gives the region's results.
fn build_parts(cx: &mut Rebuild, region: &Group, parts: &[Group], in_place: bool) -> Result<Nodes> {
    for part in parts {
        let is_bare = in_place || part.attrs.entries().is_empty();
        let outer = cx.builder.set_origins(part.origins(cx.old));
        let values = if is_bare { part.copy_here(cx, |cx| Ok(part.result_values(cx)))? } else { part.call_local(cx)? };
        cx.builder.set_origins(outer);
        part.set_results(cx, &values);
    }
    Ok(region.result_values(cx))
}

/// The globals that hold the regions.
pub(super) struct Globals<'a> {
    module: &'a Module,
    stem: String,
    next_number: usize,
    attrs: FunctionAttrs,
    builder: Builder,
    made: Vec<(Symbol, Arc<Function>)>,
}

impl<'a> Globals<'a> {
    pub fn new(module: &'a Module, target: &str) -> Self {
        let ((stem, attrs, made), builder) = (Default::default(), Builder::new(&module.data_types));
        let mut globals = Self { module, stem, next_number: 0, attrs, builder, made };
        globals.aim_at(target);
        globals
    }

    /// Sets the target of the regions that follow.
    pub fn aim_at(&mut self, target: &str) {
        self.stem = target.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        self.attrs = FunctionAttrs::default().with("Compiler", target);
    }

    /// `module` with those that it calls. A region whose results nothing needs has lost its call.
    pub fn add_to(self, mut module: Module) -> Module {
        let mut called = FxHashSet::with_capacity_and_hasher(self.made.len(), FxBuildHasher);
        called.extend(module.functions().iter().flat_map(|(_, function)| function.globals()).cloned());
        module.reserve(self.made.len());
        for (name, function) in self.made.into_iter().filter(|(name, _)| called.contains(name)) {
            module.set(&name, function);
        }
        module
    }

    fn fresh_name(&mut self) -> Symbol {
        loop {
            let name = Symbol::new(&format!("{}_{}", self.stem, self.next_number));
            self.next_number += 1;
            if self.module.get(&name).is_none() {
                return name;
            }
        }
    }

    /// Builds the region as a global, and calls it.
    pub fn call(&mut self, cx: &mut Rebuild, region: &Group, parts: &[Group]) -> Result<Nodes> {
        if !parts.iter().all(|part| fits_global(cx.old, part)) {
            return build_parts(cx, region, parts, false);
        }
        // A global is given the sizes that it lacks as the shape of an empty tensor.
        let (old, body) = (cx.old, Vec::from_iter(parts.iter().flat_map(Group::body)));
        let lacking = old.names_lacking(&body, region.inputs.iter().map(|&input| old.ty(input)));
        let lacking = lacking.into_iter().map(Size::named).filter(|size| cx.builder.can_write(size));
        let shape = Vec::from_iter([0.into()].into_iter().chain(lacking));
        let attrs = ShapeAttrs { shape, dtype: Some(DType::Bool) };
        let witness = (attrs.shape.len() > 1).then(|| cx.builder.op(&ops::ZEROS, &[], attrs)).transpose()?;
        let witness_type = witness.map(|witness| cx.builder.ty(witness).clone());
        self.builder.set_origins(cx.builder.current_origins().cloned());
        std::mem::swap(cx.builder, &mut self.builder);
        let result = region.define(cx, |cx, _| {
            witness_type.map(|ty| cx.builder.param(Some("sizes".into()), ty)).transpose()?;
            build_parts(cx, region, parts, false)
        });
        std::mem::swap(cx.builder, &mut self.builder);
        let global = self.builder.finish_and_restart(result?, Signature::with_attrs(self.attrs.clone()))?;
        let name = self.fresh_name();
        let callee = cx.builder.global(&name, global.func_ty().clone())?;
        self.made.push((name, Arc::new(global)));
        let args = Nodes::from_iter(region.arguments(cx).into_iter().chain(witness));
        region.call(cx.builder, callee, &args)
    }
}
