//! Elementwise work from bytes to bytes, done once for each of the 256 values and then looked up.

use irpass_kernels::fused::Binary;
use rustc_hash::FxHashMap;

use super::FusedExpr;
use crate::exec::graph::{Graph, Id, Kind, Operand, Value};
use crate::exec::kernel::{Kernel, LookUp};
use crate::exec::layout::{Extent, Layout};
use crate::tensor::{DType, Tensor};

const ENTRIES: usize = 256;

/// A shorter tensor is not worth a table.
const MIN_LEN: usize = 4 * ENTRIES;

/// Fewer operations are as fast as a lookup, and more are not followed.
const NODES: std::ops::RangeInclusive<usize> = 3..=64;

/// A `value` that has just been computed, as a lookup where that is faster.
pub fn looked_up(graph: &mut Graph, value: Value) -> Value {
    let is_of_bytes = matches!(value.dtype, DType::I8 | DType::U8);
    match is_of_bytes.then(|| Table::of(graph, &value, *NODES.start())).flatten() {
        Some(table) => table.look_up(graph, &value, table.entries),
        None => value,
    }
}

/// A node's value for each value of the bytes that it follows from.
#[derive(Clone, Copy)]
pub struct Table {
    source: Id,
    pub entries: Id,
}

impl Table {
    /// Of the node of `value`, if it takes at least `least` operations.
    pub fn of(graph: &mut Graph, value: &Value, least: usize) -> Option<Self> {
        let root = value.at.node;
        (!graph.is_constant(root) && graph[root].len.typical() >= MIN_LEN).then_some(())?;
        let (mut members, mut source, mut next) = (vec![root], None, 0);
        while let Some(&id) = members.get(next) {
            is_harmless(graph, id).then_some(())?;
            for operand in graph[id].operands.iter().filter(|operand| !is_fixed(graph, id, operand)) {
                let node = &graph[operand.node];
                (graph.is_whole(operand) && node.len == graph[root].len).then_some(())?;
                if matches!(node.dtype, DType::I8 | DType::U8) && !is_lookup(graph, operand.node) {
                    (*source.get_or_insert(operand.node) == operand.node).then_some(())?;
                } else if !members.contains(&operand.node) {
                    members.push(operand.node);
                }
            }
            next = (members.len() <= *NODES.end()).then_some(next + 1)?;
        }
        let source = source.filter(|_| members.len() >= least)?;
        let all = Tensor::from_i64(graph[source].dtype, &[ENTRIES], &Vec::from_iter(0..ENTRIES as i64)).ok()?;
        let (mut tables, len) = (FxHashMap::from_iter([(source, graph.constant(&all).at.node)]), Extent::from(ENTRIES));
        members.sort_unstable();
        for id in members {
            let operand = |operand: &Operand| match is_fixed(graph, id, operand) {
                false => graph.whole(tables[&operand.node]),
                true if is_lookup(graph, id) => operand.clone(),
                true => Operand { node: operand.node, layout: Layout::uniform(operand.layout.offset, len) },
            };
            let operands = Vec::from_iter(graph[id].operands.iter().map(operand));
            tables.insert(id, graph.add(graph[id].kind.clone(), operands, graph[id].dtype, len));
        }
        Some(Self { source, entries: tables[&root] })
    }

    /// In the place of the `value` that it is the table of, the bytes that `entries` has for it.
    pub fn look_up(self, graph: &mut Graph, value: &Value, entries: Id) -> Value {
        let (operands, dtype) = ([graph.whole(self.source), graph.whole(entries)], graph[entries].dtype);
        let node = graph.add(LookUp, operands, dtype, graph[self.source].len);
        Value { dtype, shape: value.shape.clone(), at: Operand { node, layout: value.at.layout.clone() } }
    }
}

fn is_lookup(graph: &Graph, id: Id) -> bool {
    matches!(graph[id].kind, Kind::Kernel(Kernel::LookUp(_)))
}

/// Whether an operand of `id` is a constant that does not go with its elements: one number, or a table.
fn is_fixed(graph: &Graph, id: Id, operand: &Operand) -> bool {
    let is_number = operand.layout.is_uniform() && operand.layout.offset.is_fixed();
    graph.is_constant(operand.node) && if is_lookup(graph, id) { *operand == graph[id].operands[1] } else { is_number }
}

/// Whether it is elementwise, and cannot fail for a value that the data do not have.
fn is_harmless(graph: &Graph, id: Id) -> bool {
    use Binary::{Add, Maximum, Minimum, Multiply, Subtract};
    match &graph[id].kind {
        Kind::FusedExpr(FusedExpr::Binary(op)) if !graph[id].dtype.is_float() => {
            matches!(op, Add | Subtract | Multiply | Maximum | Minimum)
        }
        Kind::FusedExpr(fused_expr) => fused_expr.is_elementwise(),
        _ => is_lookup(graph, id),
    }
}
