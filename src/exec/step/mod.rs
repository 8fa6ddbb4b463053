//! Steps: one call of a kernel for each unit of a fused graph, the memory that they share, and the constants that they read.

mod assemble;
mod buffer_assignment;
mod constants;
mod fused;
mod placement;
mod shared;
mod updates;

use smallvec::{SmallVec, smallvec};

pub use buffer_assignment::{Addresses, BufferAssignment};
pub use constants::Constants;
pub use placement::{Lifetime, place_tightly};
pub use shared::{Names, Recipe, SharedConstants};
pub use updates::{InPlace, Update, put_updates_last};

use super::graph::{Graph, Id, Kind, Operand};
use super::kernel::{Contraction, Kernel};
use super::layout::Extent;
use crate::support::{Result, bail};

/// The nodes that one step computes, in order.
pub type Unit = SmallVec<[Id; 1]>;

/// A node, from this element on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Read {
    pub node: Id,
    pub start: Extent,
}

impl Read {
    fn of(operand: &Operand) -> Option<Self> {
        Some(Self { node: operand.node, start: operand.layout.lowest() })
    }
}

/// Memory that two nodes have in common.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Share {
    /// The step finds `old` in the buffer of `new`. See [`StepMaker::can_overwrite`].
    Overwrite { old: Id, new: Id },
    /// `part` is computed where it belongs in `whole`, `offset` bytes in. See [`StepMaker::can_move`].
    Within { part: Id, whole: Id, offset: Extent },
}

impl Share {
    /// The node that is there before the step.
    pub fn earlier(&self) -> Id {
        let (Share::Overwrite { old: earlier, .. } | Share::Within { part: earlier, .. }) = *self;
        earlier
    }
}

/// One call of a kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Step<K = Kernel> {
    pub kernel: K,
    /// `None` holds the place of an operand that the kernel finds in its result's buffer.
    pub reads: SmallVec<[Option<Read>; 3]>,
    pub writes: SmallVec<[Id; 1]>,
    pub shares: Vec<Share>,
    /// The node whose operator is named in the profile, and in an error unless the error names one itself.
    pub subject: Id,
}

impl Step {
    /// A step that computes `node` alone.
    fn new(node: Id, kernel: impl Into<Kernel>, reads: impl IntoIterator<Item = Option<Read>>) -> Self {
        let (kernel, reads) = (kernel.into(), reads.into_iter().collect());
        Self { kernel, reads, writes: smallvec![node], shares: Vec::new(), subject: node }
    }

    /// With what `number` gives in the place of its kernel.
    pub fn numbered(self, number: impl FnOnce(Kernel) -> usize) -> Step<usize> {
        let Self { kernel, reads, writes, shares, subject } = self;
        Step { kernel: number(kernel), reads, writes, shares, subject }
    }
}

pub struct StepMaker<'a, 'c> {
    pub graph: &'a Graph,
    pub constants: &'a mut Constants<'c>,
    /// `None` while a constant is worked out.
    pub buffers: Option<&'a BufferAssignment>,
}

impl StepMaker<'_, '_> {
    /// The step for a unit whose nodes do work.
    pub fn step(&mut self, unit: &[Id]) -> Result<Step> {
        let (graph, id) = (self.graph, unit[0]);
        Ok(match &graph[id].kind {
            Kind::Assemble(places) => assemble::step(self, id, places),
            Kind::FusedExpr(_) => fused::step(self, unit)?,
            Kind::Contraction(contraction) => self.contraction(id, contraction),
            Kind::Kernel(kernel) => {
                let mut step = self
                    .in_place(id, kernel)
                    .unwrap_or_else(|| Step::new(id, kernel.clone(), graph[id].operands.iter().map(Read::of)));
                let later = (id.0 + 1..graph.node_count() as u32).map(Id);
                step.writes.extend(later.take_while(|&next| matches!(graph[next].kind, Kind::Sibling(_))));
                step
            }
            _ => bail!(Internal, "a node has no work to do"),
        })
    }

    /// The step that writes over its first operand, if the kernel can.
    fn in_place(&self, id: Id, kernel: &Kernel) -> Option<Step> {
        let (first, others) = self.graph[id].operands.split_first()?;
        let (kernel, old) = (kernel.in_place()?, first.node);
        let is_free = self.graph.is_whole(first) && others.iter().all(|x| x.node != old) && self.can_overwrite(old, id);
        let reads = [None].into_iter().chain(others.iter().map(Read::of));
        is_free.then(|| Step { shares: vec![Share::Overwrite { old, new: id }], ..Step::new(id, kernel, reads) })
    }

    fn contraction(&self, id: Id, contraction: &Contraction) -> Step {
        let (operands, mut contraction) = (&self.graph[id].operands, contraction.clone());
        let overwritten = contraction.epilogue.residual.filter(|&residual| {
            let old = operands[residual].node;
            operands.iter().filter(|operand| operand.node == old).count() == 1 && self.can_overwrite(old, id)
        });
        contraction.epilogue.is_in_place = overwritten.is_some();
        let reads =
            operands.iter().enumerate().map(|(at, operand)| Read::of(operand).filter(|_| overwritten != Some(at)));
        let shares = overwritten.map(|residual| Share::Overwrite { old: operands[residual].node, new: id });
        Step { shares: shares.into_iter().collect(), ..Step::new(id, contraction, reads) }
    }

    /// Whether anything after the step reads `node`, or it is a result.
    fn is_needed_later(&self, node: Id) -> bool {
        self.buffers.is_none_or(|buffers| buffers.is_needed_later(node))
    }

    /// Whether the step may write `new` over `old`: they are of one size, and nothing later needs that memory. The step
    /// must then read `old` only where it writes, in the same order; no other of its operands shares that memory.
    fn can_overwrite(&self, old: Id, new: Id) -> bool {
        self.graph[old].bytes() == self.graph[new].bytes()
            && self.buffers.is_some_and(|buffers| buffers.can_overwrite(old))
    }

    /// Whether `part` may be computed inside `whole`. No other operand of the step shares its memory then.
    fn can_move(&self, part: Id, whole: Id) -> bool {
        let continues = || self.graph.growing.iter().any(|x| x.input == part && self.graph.results[x.result] == whole);
        self.buffers.is_some_and(|buffers| buffers.can_move(part) || continues())
    }
}
