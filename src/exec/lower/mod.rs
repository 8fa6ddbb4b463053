//! From operators to the graph, a file per family, in two stages. While a block is traced, [`operator`] turns each
//! operator into views and nodes. Once the graph is whole, [`fuse`] merges nodes into the units that become steps.

mod annotation;
mod attention;
mod contraction;
mod fused_expr;
mod indexing;
mod join;
mod loss;
mod measure;
mod movement;
mod pool;
mod random;
mod record;
mod resize;
mod scan;
mod slice;
mod sort;
mod tie;
mod unpacked;

use smallvec::SmallVec;

pub use fused_expr::cast;
pub use join::concatenate;
pub use record::{host_kernel, through_record};

use super::graph::{Graph, Value};
use super::kernel::Application;
use super::layout::{Extent, Extents};
use super::step::{Constants, Unit};
use crate::ir::{Dim, Operation, Size, Ty};
use crate::support::{Result, error};
use crate::tensor::DType;

pub type Values = SmallVec<[Value; 1]>;

/// An operator that has passed its type rule. Its sizes are in the schedule's names, and no result is empty.
/// Nor is an operand, but for a part of a concatenation and one that `qnn.matmul_nbits` is not given.
pub struct TracedNode<'a> {
    pub operation: &'a Operation,
    pub types: &'a [Ty],
    /// Tuples flattened. Of a `shape_only` operand, only the shape and the data type may be used.
    pub args: &'a [Value],
    /// The elements of the `shape_from` operands, by operand.
    pub shape_values: &'a [Option<crate::tensor::Tensor>],
    /// Tuples flattened.
    pub results: &'a [(DType, Extents)],
    /// For planning kernels.
    pub cx: &'a irpass_kernels::Context,
}

impl TracedNode<'_> {
    fn application(&self) -> Application {
        Application { operation: self.operation.clone(), types: self.types.into() }
    }
}

/// Of a size in an attribute or a type of a [`TracedNode`].
fn extent(size: &Size) -> Result<Extent> {
    Extent::of(size).ok_or_else(|| error!(Internal, "the size {size} has no value"))
}

fn lengths(dims: &[Dim]) -> Result<Extents> {
    dims.iter().map(|dim| Extent::of_dim(dim).ok_or_else(|| error!(Internal, "the size {dim} has no value"))).collect()
}

/// Gives the results of an operator that it knows and has a way for.
type Family = fn(&mut Graph, &TracedNode) -> Result<Option<Values>>;

const FAMILIES: &[Family] = &[
    fused_expr::elementwise,
    movement::movement,
    slice::slice,
    join::join,
    measure::measure,
    fused_expr::reduction,
    contraction::operator,
    attention::operator,
    loss::operator,
    annotation::operator,
    indexing::indexing,
    pool::pool,
    random::random,
    resize::resize,
    scan::scan,
    sort::sort,
    fused_expr::conversion,
    fused_expr::quantised,
];

/// The results of an operator that has a tuned form. The others are expanded, or go [`through_record`].
pub fn operator(graph: &mut Graph, op_node: &TracedNode) -> Result<Option<Values>> {
    FAMILIES.iter().find_map(|family| family(graph, op_node).transpose()).transpose()
}

/// Holding this much for longer is not worth a kernel of its own.
const NEGLIGIBLE_BYTES: usize = 16 << 10;

/// Merges what can run together, and gives every needed node that is not a constant or a sibling in some unit, in the
/// order in which the units run.
pub fn fuse(graph: &mut Graph, constants: &mut Constants) -> Result<Vec<Unit>> {
    unpacked::leave_unpacked(graph);
    contraction::absorb(graph, constants)?;
    contraction::absorb_integer(graph);
    tie::tie(graph);
    Ok(fused_expr::group(graph))
}
