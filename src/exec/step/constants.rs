//! Works out the nodes that need no input, when they are first needed.

use irpass_kernels::Context;
use rustc_hash::FxHashMap;

use super::{Read, StepMaker};
use crate::exec::graph::{Graph, Id, Kind};
use crate::exec::kernel::{KernelArgs, Packer};
use crate::exec::layout::At;
use crate::support::{Cancel, Result};
use crate::tensor::{Slab, Storage, Tensor};

/// A constant on the way to another is kept for the rest of the planning if it is no larger.
const MAX_KEPT_BYTES: usize = 16 << 10;

/// The constants of one graph.
pub struct Constants<'c> {
    cx: &'c Context,
    cancel: Option<&'c Cancel>,
    known: FxHashMap<Id, Tensor>,
    /// The origin of the node whose work failed.
    pub failed: Option<u32>,
}

impl<'c> Constants<'c> {
    pub fn new(cx: &'c Context, cancel: Option<&'c Cancel>) -> Self {
        Self { cx, cancel, known: FxHashMap::default(), failed: None }
    }

    /// The elements of a node that needs no input. The schedule then serves only the sizes that they depend on.
    pub fn tensor(&mut self, graph: &Graph, node: Id) -> Result<Tensor> {
        match &graph[node].kind {
            Kind::Tensor(tensor) => return Ok(tensor.clone()),
            Kind::Weight(weight) => return weight.tensor(self.cx),
            _ if !self.known.contains_key(&node) => self.fold(graph, node)?,
            _ => {}
        }
        Ok(self.known[&node].clone())
    }

    /// As [`Self::tensor`], for one look: a large one is not kept.
    pub fn glance(&mut self, graph: &Graph, node: Id) -> Result<Tensor> {
        self.tensor(graph, node).inspect(|_| self.forget_if_large(graph, node))
    }

    /// What `packer` makes of the constants among the `reads` of its step.
    pub fn pack(&mut self, graph: &Graph, packer: &Packer, reads: &[Option<Read>], slab: &mut Slab) -> Result<Tensor> {
        self.cancel.map_or(Ok(()), Cancel::check)?;
        let sources = packer.sources.iter().filter_map(|&position| reads[position]);
        let sources = sources.map(|read| Ok((self.tensor(graph, read.node)?, read))).collect::<Result<Vec<_>>>()?;
        let bytes = Vec::from_iter(sources.iter().map(|(tensor, read)| from(tensor, read)));
        packer.pack(self.cx, &bytes, slab)
    }

    pub fn forget_if_large(&mut self, graph: &Graph, node: Id) {
        if At::Now.size(graph[node].bytes()) > MAX_KEPT_BYTES {
            self.known.remove(&node);
        }
    }

    /// Works out `root` and whatever it needs that is not known, in the order of their ids.
    fn fold(&mut self, graph: &Graph, root: Id) -> Result<()> {
        let mut readers = FxHashMap::from_iter([(root, 1usize)]);
        let mut missing = vec![root];
        let mut next = 0;
        while let Some(&id) = missing.get(next) {
            for source in graph[id].operands.iter().map(|operand| operand.node) {
                if !matches!(graph[source].kind, Kind::Tensor(_) | Kind::Weight(_)) && !self.known.contains_key(&source)
                {
                    let count = readers.entry(source).or_default();
                    *count += 1;
                    missing.extend((*count == 1).then_some(source));
                }
            }
            next += 1;
        }
        missing.sort_unstable();
        for id in missing {
            if !self.known.contains_key(&id) {
                self.cancel.map_or(Ok(()), Cancel::check)?;
                let first = if let Kind::Sibling(_) = graph[id].kind { graph[id].operands[0].node } else { id };
                self.compute(graph, first).inspect_err(|_| self.failed = Some(graph[id].origin))?;
            }
            for source in graph[id].operands.iter().map(|operand| operand.node) {
                if let Some(count) = readers.get_mut(&source) {
                    *count -= 1;
                    if *count == 0 {
                        self.forget_if_large(graph, source);
                    }
                }
            }
        }
        Ok(())
    }

    fn compute(&mut self, graph: &Graph, id: Id) -> Result<()> {
        let step = StepMaker { graph, constants: self, buffers: None }.step(&[id])?;
        let bound = step.kernel.bind(self.cx, At::Pinned)?;
        let reads = Vec::from_iter(step.reads.iter().flatten());
        let tensors = reads.iter().map(|read| self.tensor(graph, read.node)).collect::<Result<Vec<_>>>()?;
        let packed = bound.packer.as_ref().map(|packer| self.pack(graph, packer, &step.reads, &mut Slab::default()));
        let packed = packed.transpose()?;
        let allocate = |&node: &Id| Tensor::zeros(graph[node].dtype, &[graph[node].len.pin()]);
        let mut results = step.writes.iter().map(allocate).collect::<Result<Vec<_>>>()?;
        let mut scratch = Storage::zeroed(bound.scratch_bytes, None)?;

        let mut reads = Vec::from_iter(tensors.iter().zip(reads).map(|(tensor, read)| from(tensor, read)));
        if let Some((packer, packed)) = bound.packer.as_ref().zip(packed.as_ref()) {
            reads[packer.weights()] = packed.bytes();
        }
        let mut writes: Vec<&mut [u8]> = results.iter_mut().filter_map(|new| Some(new.view_mut()?.bytes)).collect();
        let scratch = scratch.bytes_mut().unwrap_or_default();
        (bound.work)(KernelArgs { cx: self.cx, reads: &reads, writes: &mut writes, scratch })?;
        self.known.extend(step.writes.into_iter().zip(results));
        Ok(())
    }
}

fn from<'t>(tensor: &'t Tensor, read: &Read) -> &'t [u8] {
    &tensor.bytes()[read.start.pin() * tensor.dtype().size()..]
}
