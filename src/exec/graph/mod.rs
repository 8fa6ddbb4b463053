//! The planner's graph: one straight line of work, on sizes that may be symbolic.
//!
//! A node is a dense buffer and the work that fills it. A tensor of the program is a [`Value`]: a shape, and a
//! [`Layout`] in some node's buffer. So reshapes, transposes, slices and broadcasts are no nodes at all, and a tensor
//! stays in the order in which its producer stored it, channels last for instance, until somebody needs another.
//!
//! Nodes stand in the order in which they run, except for constants, which are worked out when first needed.

mod frame;
mod leaves;
mod spelt;
mod views;

use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub use frame::Frame;

use super::kernel::{Contraction, FusedExpr, Kernel, Weight};
use super::layout::{Extent, Extents, Layout, product};
use crate::ir::Ty;
use crate::ops;
use crate::tensor::{DType, Shape, Tensor};

/// A plan is never saved, so its constants may grow as if their operands had at least this many bytes.
const LEAST_OPERAND_BYTES: usize = 1 << 20;

/// A node. It indexes any `Vec`, which makes a side table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(pub u32);

impl<T> Index<Id> for Vec<T> {
    type Output = T;

    fn index(&self, id: Id) -> &T {
        &self[id.0 as usize]
    }
}

impl<T> IndexMut<Id> for Vec<T> {
    fn index_mut(&mut self, id: Id) -> &mut T {
        &mut self[id.0 as usize]
    }
}

/// Some elements of a node, in some order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Operand {
    pub node: Id,
    pub layout: Layout,
}

/// A tensor of the program. Each of its lengths is a number, or at least 2. Only a concatenation and the fallback in
/// `lower::record` ever meet one with no elements.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    pub dtype: DType,
    pub shape: Extents,
    pub at: Operand,
}

impl Value {
    pub fn len(&self) -> Extent {
        product(&self.shape)
    }

    pub fn is_empty(&self) -> bool {
        self.shape.iter().any(|size| size.now() == 0)
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn ty(&self) -> Ty {
        Ty::tensor(self.shape.iter().map(|size| size.dim()), self.dtype)
    }

    /// Its first element, as a scalar.
    pub fn first(&self) -> Value {
        let at = Operand { node: self.at.node, layout: Layout::new(self.at.layout.offset, []) };
        Value { dtype: self.dtype, shape: Extents::new(), at }
    }

    /// The schedule then serves only sizes for which `shape` has as many elements.
    pub fn reshaped(&self, shape: &[Extent]) -> Value {
        if self.len() != product(shape) {
            // Two names for one length are more likely than two products that happen to agree.
            let twins = self.shape.iter().zip(shape).filter(|(a, b)| a.now() == b.now());
            twins.filter(|(a, b)| !a.is_fixed() && !b.is_fixed()).for_each(|(a, &b)| a.require(b));
            self.len().require(product(shape));
        }
        Value { shape: shape.into(), ..self.clone() }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Kind {
    /// The input of the plan with this number.
    Input(usize),
    /// A constant that is known by its elements, as a vector.
    Tensor(Tensor),
    Weight(Weight),
    /// Its operand again, as a value that nothing is merged or fused across.
    Barrier,
    /// The result with this number of its operand, which stands just before it or its other siblings.
    Sibling(usize),
    /// Each operand, copied to its place in the node. The places cover it.
    Assemble(Vec<Layout>),
    /// Elementwise work and reductions, which run in fused groups.
    FusedExpr(FusedExpr),
    /// A matmul or a convolution, with its epilogue.
    Contraction(Box<Contraction>),
    /// Work that fuses with nothing.
    Kernel(Kernel),
}

impl<K: Into<Kernel>> From<K> for Kind {
    fn from(kernel: K) -> Self {
        Self::Kernel(kernel.into())
    }
}

/// When a node's elements are worked out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Once, for all sizes.
    Constant,
    /// In each run, though no input is needed.
    Computable,
    /// Once for all the iterations of a loop, in which the inputs that it needs stay the same.
    Invariant,
    Run,
}

#[derive(Clone)]
pub struct Node {
    /// Only nodes that are not constants change once they are added.
    pub kind: Kind,
    pub operands: SmallVec<[Operand; 2]>,
    pub dtype: DType,
    pub len: Extent,
    pub stage: Stage,
    /// The item of the block that it was made for.
    pub origin: u32,
}

impl Node {
    pub fn does_work(&self) -> bool {
        !matches!(self.kind, Kind::Input(_) | Kind::Tensor(_) | Kind::Weight(_) | Kind::Barrier | Kind::Sibling(_))
    }

    pub fn bytes(&self) -> Extent {
        self.len * self.dtype.size()
    }

    /// For choices that are only about speed or memory.
    pub fn typical_bytes(&self) -> usize {
        self.len.typical().saturating_mul(self.dtype.size())
    }
}

/// All that the elements of a node depend on.
type Identity = (Kind, SmallVec<[Operand; 2]>, DType, Extent);

/// An input that the host keeps in a cache, with the axis that grows outermost.
#[derive(Clone, Copy)]
pub struct Growing {
    pub input: Id,
    pub axis: usize,
    /// The number of the result that continues it, in the same memory.
    pub result: usize,
}

impl Growing {
    /// How a tensor of this rank is stored if it grows along `axis`, so that what it holds stays where it is.
    pub fn order(rank: usize, axis: usize) -> Shape {
        [axis].into_iter().chain((0..rank).filter(|&other| other != axis)).collect()
    }
}

#[derive(Default)]
pub struct Graph {
    nodes: Vec<Node>,
    known: FxHashMap<Identity, Id>,
    /// What the plan gives back. Each is the whole of a node of its own.
    pub results: Vec<Id>,
    pub growing: Vec<Growing>,
    /// The origin of the nodes that are added from now on.
    pub origin: u32,
    /// The later items that asked for a node again.
    pub repeats: Vec<(Id, u32)>,
}

impl Index<Id> for Graph {
    type Output = Node;

    fn index(&self, id: Id) -> &Node {
        &self.nodes[id]
    }
}

impl IndexMut<Id> for Graph {
    fn index_mut(&mut self, id: Id) -> &mut Node {
        &mut self.nodes[id]
    }
}

impl Graph {
    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    pub fn ids(&self) -> impl DoubleEndedIterator<Item = Id> + use<> {
        (0..self.nodes.len() as u32).map(Id)
    }

    /// A node of `len` elements, or the one that does the same already.
    pub fn add(
        &mut self,
        kind: impl Into<Kind>,
        operands: impl IntoIterator<Item = Operand>,
        dtype: DType,
        len: Extent,
    ) -> Id {
        let node = self.node(kind.into(), operands.into_iter().collect(), dtype, len);
        let id = self.intern(node);
        if self[id].origin != self.origin {
            self.repeats.push((id, self.origin));
        }
        id
    }

    /// A node that is computed in each run, and never merged with another.
    pub fn add_unique(
        &mut self,
        kind: Kind,
        operands: impl IntoIterator<Item = Operand>,
        dtype: DType,
        len: Extent,
    ) -> Id {
        let (operands, origin) = (operands.into_iter().collect(), self.origin);
        self.nodes.push(Node { kind, operands, dtype, len, stage: Stage::Run, origin });
        Id(self.nodes.len() as u32 - 1)
    }

    /// The result with this number, counted from 0, of the node `first`, whose earlier ones have just been added.
    pub fn sibling(&mut self, first: Id, number: usize, dtype: DType, len: Extent) -> Id {
        let (operands, stage) = ([self.whole(first)].into_iter().collect(), self[first].stage);
        self.intern(Node { kind: Kind::Sibling(number), operands, dtype, len, stage, origin: self.origin })
    }

    fn node(&self, kind: Kind, operands: SmallVec<[Operand; 2]>, dtype: DType, len: Extent) -> Node {
        let sources = || operands.iter().map(|operand| &self[operand.node]);
        let folds = || {
            let given = sources().map(Node::typical_bytes).fold(0, usize::saturating_add).max(LEAST_OPERAND_BYTES);
            len.fixed().is_some_and(|len| ops::is_worth_folding(len, len.saturating_mul(dtype.size()), given))
                && operands.iter().all(|operand| operand.layout.is_fixed())
                && !matches!(&kind, Kind::Kernel(kernel) if kernel.has_own_sizes())
        };
        let stage = match sources().map(|source| source.stage).max().unwrap_or(Stage::Constant) {
            Stage::Constant if !folds() => Stage::Computable,
            stage => stage,
        };
        Node { kind, operands, dtype, len, stage, origin: self.origin }
    }

    fn intern(&mut self, node: Node) -> Id {
        *self.known.entry((node.kind.clone(), node.operands.clone(), node.dtype, node.len)).or_insert_with(|| {
            self.nodes.push(node);
            Id(self.nodes.len() as u32 - 1)
        })
    }

    /// Frees what only adding nodes needs.
    pub fn seal(&mut self) {
        (self.known, self.repeats) = Default::default();
    }

    /// Every element of `node`, in order.
    pub fn whole(&self, node: Id) -> Operand {
        Operand { node, layout: Layout::dense(self[node].len) }
    }

    pub fn is_whole(&self, operand: &Operand) -> bool {
        operand.layout == Layout::dense(self[operand.node].len)
    }

    /// `node` as a row-major tensor.
    pub fn dense(&self, node: Id, shape: &[Extent]) -> Value {
        Value { dtype: self[node].dtype, shape: shape.into(), at: self.whole(node) }
    }

    /// `node` as a tensor of `shape` whose axes are stored in `order`.
    pub fn stored_as(&self, node: Id, shape: &[Extent], order: &[usize]) -> Value {
        let at = Operand { node, layout: Layout::stored_as(shape, order) };
        Value { dtype: self[node].dtype, shape: shape.into(), at }
    }

    pub fn is_constant(&self, node: Id) -> bool {
        self[node].stage == Stage::Constant
    }

    /// Whether its elements are the same for all sizes.
    pub fn is_constant_operand(&self, operand: &Operand) -> bool {
        self.is_constant(operand.node) && operand.layout.is_fixed()
    }

    /// The last needed node that reads each node, given the [`Self::use_counts`]; itself where there is none.
    pub fn last_readers(&self, uses: &[u32]) -> Vec<Id> {
        let mut last: Vec<Id> = self.ids().collect();
        for id in self.ids().filter(|&id| uses[id.0 as usize] > 0 && !self.is_constant(id)) {
            self[id].operands.iter().for_each(|operand| last[operand.node] = id);
        }
        last
    }

    /// The bytes that a run can use again once nothing needs `node`.
    pub fn temporary_bytes(&self, node: Id) -> usize {
        if self.is_constant(node) || matches!(self[node].kind, Kind::Input(_)) { 0 } else { self[node].typical_bytes() }
    }

    /// How many operands of needed nodes read each node, being a result counted as one. Zero for one not needed.
    /// What only constants read is not needed.
    pub fn use_counts(&self) -> Vec<u32> {
        let mut uses = vec![0; self.nodes.len()];
        self.results.iter().for_each(|&result| uses[result] += 1);
        for id in self.ids().rev().filter(|&id| !self.is_constant(id)) {
            if uses[id] > 0 {
                self[id].operands.iter().for_each(|operand| uses[operand.node] += 1);
            }
        }
        uses
    }
}
