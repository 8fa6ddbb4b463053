//! The memory that one run works in and leaves to the next, and the state of a run.

use std::borrow::Cow;
use std::sync::Arc;

use super::overlap::Overlap;
use super::plan::{Arguments, Block, Plan, PlanCache, Planner, Runner};
use super::step::SharedConstants;
use crate::support::Result;
use crate::tensor::{BufferList, DType, Storage, Tensor};

/// A smaller result costs no page faults when it is allocated anew.
const MIN_RECYCLED_BYTES: usize = 64 << 10;

/// So much is kept though runs need far less, and more only for so many runs. Taking it anew costs page faults.
const MAX_IDLE_BYTES: usize = 4 << 20;
const MAX_SMALL_RUNS: usize = 32;

/// Holds memory only: no run reads what another left in it.
#[derive(Default)]
pub struct Workspace {
    pub arena: Arena,
    pub buffers: BufferList,
    pub overlap: Overlap,
    /// The large results of the last two runs, by position. The caller often holds one while it asks for the next.
    results: Vec<[Option<Tensor>; 2]>,
}

#[derive(Default)]
pub struct Arena {
    storage: Option<Storage>,
    /// The most that the present run has asked for, and how many runs in a row needed only a small part.
    needed: usize,
    small_runs: usize,
}

impl Arena {
    fn len(&self) -> usize {
        self.storage.as_ref().map_or(0, |storage| storage.bytes().len())
    }

    /// Its first `bytes` bytes, once it has grown to have them.
    #[inline]
    pub fn first(&mut self, bytes: usize) -> Result<&mut [u8]> {
        self.needed = self.needed.max(bytes);
        if self.storage.is_none() || self.len() < bytes {
            // Sizes that creep up should not get new pages in each run. Those that are never written cost nothing.
            let room = if self.storage.take().is_some() { bytes.saturating_add(bytes / 2) } else { bytes };
            self.storage = Some(Storage::zeroed(room, None).or_else(|_| Storage::zeroed(bytes, None))?);
        }
        Ok(&mut self.storage.as_mut().and_then(Storage::bytes_mut).unwrap_or_default()[..bytes])
    }

    /// Gives back the memory that only a run of long ago needed.
    #[inline]
    pub fn end_run(&mut self) {
        let is_small = is_far_less(std::mem::take(&mut self.needed), self.len());
        self.small_runs = if is_small { self.small_runs + 1 } else { 0 };
        if self.small_runs == MAX_SMALL_RUNS {
            *self = Self::default();
        }
    }
}

fn is_far_less(needed: usize, held: usize) -> bool {
    held > MAX_IDLE_BYTES && needed < held / 4
}

impl Workspace {
    /// A tensor that nothing shares, for the result at `position`: an earlier one if the caller has let go of it.
    pub fn result(&mut self, position: usize, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let fits = |old: &mut Tensor| (old.dtype(), old.shape()) == (dtype, shape) && old.view_mut().is_some();
        let Some(old) = self.results.get_mut(position) else { return Tensor::zeros(dtype, shape) };
        old.iter_mut().find_map(|old| old.take_if(fits)).map(Ok).unwrap_or_else(|| {
            // Those of another shape are of no use, now that shapes vary.
            old.iter_mut().for_each(|old| drop(old.take_if(|old| old.shape() != shape)));
            Tensor::zeros(dtype, shape)
        })
    }

    /// Keeps track of the results that the caller is given.
    pub fn remember(&mut self, results: &[Tensor]) {
        for (position, result) in results.iter().enumerate().filter(|(_, x)| x.bytes().len() >= MIN_RECYCLED_BYTES) {
            self.results.resize(self.results.len().max(position + 1), [None, None]);
            let [newer, older] = &mut self.results[position];
            *older = newer.replace(result.clone()).or(older.take());
        }
    }
}

/// One run.
pub struct Session<'a> {
    pub runner: Runner<'a>,
    pub constants: &'a SharedConstants,
    pub workspace: &'a mut Workspace,
    pub memory_limit: Option<usize>,
    pub peak_bytes: usize,
    pub allocated_bytes: usize,
}

impl Session<'_> {
    #[inline]
    pub fn plan<'p, 'a>(
        &self,
        block: &Block,
        plans: &'p PlanCache,
        arguments: impl Arguments<'a>,
    ) -> Result<Cow<'p, Arc<Plan>>> {
        let Runner { cx, cancel, .. } = self.runner;
        plans.get(block, arguments, &Planner { cx, shared: Some(self.constants), cancel })
    }
}
