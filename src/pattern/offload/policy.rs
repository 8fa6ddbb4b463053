//! Which regions a back end takes.

use rustc_hash::FxHashSet;

use crate::ir::{Function, NodeId};
use crate::pattern::outline::Group;
use crate::pattern::schedule::Schedule;
use crate::support::{Result, count};

pub type RegionCheck<'a> = &'a dyn Fn(&Extent) -> Result<bool>;

/// Hears why an operator stays where it is.
pub type Report<'a> = &'a dyn Fn(&Function, NodeId, &str) -> Result<()>;

#[derive(Clone, Copy, Default)]
pub struct OffloadPolicy<'a> {
    pub max_operators: Option<usize>,
    pub max_inputs: Option<usize>,
    /// Of a region's inputs, constants and results together.
    pub max_bytes: Option<usize>,
    pub min_operators: usize,
    /// Is shown the region that a merge would make, where that is within the limits.
    pub can_merge: Option<RegionCheck<'a>>,
    /// Is shown each region once merging has ended.
    pub is_worth: Option<RegionCheck<'a>>,
    pub report: Option<Report<'a>>,
}

/// What a region holds, and what crosses its border. Bytes are `None` where a size is dynamic.
pub struct Extent<'a> {
    pub function: &'a Function,
    /// In the order of the program.
    pub nodes: Vec<NodeId>,
    pub inputs: Vec<NodeId>,
    pub results: Vec<NodeId>,
    pub operators: usize,
    pub input_bytes: Option<usize>,
    pub result_bytes: Option<usize>,
    /// Of the constants that go inside.
    pub constant_bytes: Option<usize>,
}

impl<'a> Extent<'a> {
    pub(super) fn of<'g>(
        function: &'a Function,
        schedule: &Schedule,
        parts: impl Iterator<Item = &'g Group> + Clone,
    ) -> Self {
        let sorted = |mut ids: Vec<NodeId>| {
            ids.sort_unstable();
            ids.dedup();
            ids
        };
        let nodes = sorted(parts.clone().flat_map(|part| part.nodes.iter().copied()).collect());
        let inside = FxHashSet::from_iter(nodes.iter().copied());
        let read = parts.clone().flat_map(|part| part.inputs.iter().copied());
        let inputs = sorted(read.filter(|id| !inside.contains(id)).collect());
        let leaves = |&id: &NodeId| {
            function[function[id].region].result == id
                || schedule.needed_by(id).iter().any(|user| !inside.contains(user))
        };
        let results = Vec::from_iter(nodes.iter().copied().filter(leaves));
        let with_inner =
            |id| function.kind(id).regions().into_iter().flat_map(|own| function.nodes_within(own)).chain([id]);
        let mut body = sorted(parts.flat_map(Group::body).flat_map(with_inner).collect());
        let operators = body.iter().filter(|&&id| function.op(id).is_some()).count();
        body.retain(|&id| function.constant(id).is_some());
        let bytes = |ids: &[NodeId]| {
            let mut tensors = ids.iter().flat_map(|&id| function.ty(id).tensors());
            tensors.try_fold(0, |sum: usize, tensor| Some(sum.saturating_add(tensor.byte_size()?)))
        };
        let [input_bytes, result_bytes, constant_bytes] = [&inputs, &results, &body].map(|ids| bytes(ids));
        Self { function, nodes, inputs, results, operators, input_bytes, result_bytes, constant_bytes }
    }

    /// Of its inputs, constants and results together.
    pub(super) fn bytes(&self) -> Option<usize> {
        let parts = [self.input_bytes, self.result_bytes, self.constant_bytes];
        parts.into_iter().try_fold(0, |sum: usize, part| Some(sum.saturating_add(part?)))
    }
}

impl OffloadPolicy<'_> {
    pub(super) fn limits_merging(&self) -> bool {
        self.max_operators.or(self.max_inputs).or(self.max_bytes).is_some() || self.can_merge.is_some()
    }

    pub(super) fn takes_all(&self) -> bool {
        !self.limits_merging() && self.min_operators == 0 && self.is_worth.is_none()
    }

    /// The limit that it is past.
    fn excess(&self, region: &Extent) -> Option<String> {
        let limits = [
            (Some(region.operators), self.max_operators, "operator"),
            (Some(region.inputs.len()), self.max_inputs, "input"),
            (region.bytes(), self.max_bytes, "byte"),
        ];
        limits.into_iter().find_map(|(has, most, noun)| match (has, most?) {
            (None, _) => Some("its match has a dynamic size, so no limit on bytes can hold".into()),
            (Some(has), most) => {
                (has > most).then(|| format!("its match has {}, and the limit is {most}", count(has, noun)))
            }
        })
    }

    pub(super) fn allows_merge(&self, merged: &Extent) -> Result<bool> {
        Ok(self.excess(merged).is_none() && self.can_merge.map_or(Ok(true), |check| check(merged))?)
    }

    /// Why the region is not offloaded.
    pub(super) fn objection(&self, region: &Extent) -> Result<Option<String>> {
        let (operators, least) = (region.operators, self.min_operators.max(1));
        Ok(match self.excess(region) {
            None if operators < least => {
                Some(format!("its region has {}, fewer than {least}", count(operators, "operator")))
            }
            None if !self.is_worth.map_or(Ok(true), |check| check(region))? => {
                Some("the back end finds its region not worth the transfer".into())
            }
            excess => excess,
        })
    }
}
