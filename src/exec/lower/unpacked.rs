//! Leaves large constants as they are where packing them would hold them twice. Their matmuls pack them on the way.

use rustc_hash::FxHashMap;

use crate::exec::graph::{Graph, Id, Kind};
use crate::exec::kernel::{Form, WeightsAre};

/// A smaller matrix costs little when it is held twice.
const MIN_BYTES: usize = 256 << 10;

pub fn leave_unpacked(graph: &mut Graph) {
    let uses = graph.use_counts();
    let needed = graph.ids().filter(|&id| uses[id] > 0 && !graph.is_constant(id));
    let readers = Vec::from_iter(needed.filter_map(|id| Some((id, packed_by(graph, id)?))));
    // A forward pass reads a frozen weight one way, and the backward pass the other.
    let mut ways: FxHashMap<Id, [bool; 2]> = FxHashMap::default();
    for &(_, (weights, is_transposed)) in &readers {
        ways.entry(weights).or_default()[usize::from(is_transposed)] = true;
    }
    for (id, (weights, _)) in readers {
        let stays = matches!(&graph[weights].kind, Kind::Weight(weight) if weight.stays_plain());
        if let Kind::Contraction(contraction) = &mut graph[id].kind
            && (stays || ways[&weights] == [true; 2])
        {
            contraction.weights = WeightsAre::Plain;
        }
    }
}

/// The large constant that the node would pack, if it is a matmul, and whether it reads that column by column.
fn packed_by(graph: &Graph, id: Id) -> Option<(Id, bool)> {
    let Kind::Contraction(contraction) = &graph[id].kind else { return None };
    let (Form::Matmul(matmul), weights) = (&contraction.form, graph[id].operands[1].node) else { return None };
    let is_packed = contraction.weights == WeightsAre::Constant && graph[weights].typical_bytes() >= MIN_BYTES;
    is_packed.then(|| (weights, matmul.transposes_b()))
}
