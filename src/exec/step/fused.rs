//! One fused program from a group of fused expressions.

use irpass_kernels::fused::Binary;
use smallvec::SmallVec;

use super::{Read, Share, Step, StepMaker};
use crate::exec::graph::{Frame, Graph, Id, Kind, Operand};
use crate::exec::kernel::{Fused, FusedExpr, Instruction, Output};
use crate::exec::layout::Extent;
use crate::support::Result;

fn fused_expr(graph: &Graph, id: Id) -> &FusedExpr {
    match &graph[id].kind {
        Kind::FusedExpr(fused_expr) => fused_expr,
        _ => unreachable!("a group holds only fused expressions"),
    }
}

/// `members` are in order.
pub fn step(maker: &mut StepMaker, members: &[Id]) -> Result<Step> {
    let graph = maker.graph;
    let span = |id: Id| graph[id].operands[0].layout.len();
    let len = frame_len(graph, members);
    let frames = members.iter().map(|&id| Some(Frame::of(&graph[id], len.divided(span(id)))));
    let frame = frames.reduce(|a, b| a?.merged(&b?)).flatten().expect("the members were chosen to share a frame");
    let writes: SmallVec<[Id; 1]> = members.iter().copied().filter(|&id| maker.is_needed_later(id)).collect();
    let overwritten = overwritten(maker, members, &writes, len);

    let mut sources = Sources { frame: &frame, overwritten: &overwritten, reads: Vec::new() };
    let (mut instructions, mut positions) = (Vec::new(), Vec::with_capacity(members.len()));
    for &id in members {
        let mut operands = SmallVec::new();
        let mut plain = &graph[id].operands[..];
        if let FusedExpr::TakeRows { width } = *fused_expr(graph, id) {
            let reads = [0, 1].map(|operand| sources.position(plain[operand].node));
            operands.push(instructions.len());
            instructions.push((graph[id].dtype, Instruction::Rows { reads, width }));
            plain = &[];
        }
        for operand in plain {
            match members.binary_search(&operand.node) {
                Ok(member) => operands.push(positions[member]),
                Err(_) => {
                    operands.push(instructions.len());
                    instructions.push((graph[operand.node].dtype, sources.read(maker, operand)?));
                }
            }
        }
        positions.push(instructions.len());
        instructions.push((graph[id].dtype, Instruction::Apply(fused_expr(graph, id).clone(), operands)));
    }
    let output = |(&id, &position): (&Id, &usize)| match *fused_expr(graph, id) {
        FusedExpr::ReduceLines { op, .. } => (position, Output::Reduced(op)),
        _ if graph[id].len != len => (position, Output::EachRow),
        _ => (position, Output::Each),
    };
    let fused = Fused {
        shape: frame.grid.shape(),
        row_axis: frame.row_axis(),
        reduced_axes: frame.reduced_axes(),
        instructions,
        outputs: members.iter().zip(&positions).filter(|(id, _)| writes.contains(id)).map(output).collect(),
        spans: members.iter().map(|&id| span(id)).collect(),
    };
    let subject = members.iter().copied().find(|&id| can_fail(graph, id)).unwrap_or(members[members.len() - 1]);
    let reads = sources.reads.into_iter().map(|node| Some(Read { node, start: Extent::ZERO }));
    let shares = overwritten.iter().map(|&(old, output)| Share::Overwrite { old, new: writes[output] }).collect();
    Ok(Step { writes, shares, ..Step::new(subject, fused, reads) })
}

/// The elements that a group goes through.
pub(super) fn frame_len(graph: &Graph, members: &[Id]) -> Extent {
    members.iter().map(|&id| graph[id].operands[0].layout.len()).max_by_key(|span| span.now()).unwrap_or(Extent::ONE)
}

pub(super) fn can_fail(graph: &Graph, id: Id) -> bool {
    use Binary::{Divide, FloorDivide, FloorMod, Power, TruncDivide, TruncMod};
    matches!(fused_expr(graph, id), FusedExpr::Binary(Divide | FloorDivide | TruncDivide | FloorMod | TruncMod | Power))
        && graph[id].dtype.is_int()
        && graph.number(&graph[id].operands[1]).is_none_or(|divisor| divisor <= 0.0)
}

/// The operands that lend their memory to an output, each with that output's number.
fn overwritten(maker: &StepMaker, members: &[Id], writes: &[Id], len: Extent) -> Vec<(Id, usize)> {
    let graph = maker.graph;
    let operands = || members.iter().flat_map(|&id| &graph[id].operands);
    let mut pairs: Vec<(Id, usize)> = Vec::new();
    for (output, &new) in writes.iter().enumerate().filter(|&(_, &new)| graph[new].len == len) {
        let fits = |&old: &Id| {
            graph[old].len == len
                && !members.contains(&old)
                && pairs.iter().all(|&(taken, _)| taken != old)
                && maker.can_overwrite(old, new)
                && operands().all(|operand| operand.node != old || graph.is_whole(operand))
        };
        let updated = maker.buffers.and_then(|buffers| buffers.updated_by(new));
        if let Some(old) = updated.or_else(|| operands().map(|operand| operand.node).find(fits)) {
            pairs.push((old, output));
        }
    }
    pairs
}

/// How a program gets the operands that it does not compute.
struct Sources<'a> {
    frame: &'a Frame,
    overwritten: &'a [(Id, usize)],
    reads: Vec<Id>,
}

impl Sources<'_> {
    fn read(&mut self, maker: &mut StepMaker, Operand { node, layout }: &Operand) -> Result<Instruction> {
        let graph = maker.graph;
        if let Some(&(_, output)) = self.overwritten.iter().find(|(old, _)| old == node) {
            return Ok(Instruction::InPlace { output });
        }
        if let Some(offset) = layout.offset.fixed().filter(|_| layout.is_uniform() && graph.is_constant(*node)) {
            let (tensor, size) = (maker.constants.tensor(graph, *node)?, graph[*node].dtype.size());
            return Ok(Instruction::Constant(tensor.bytes()[offset * size..][..size].into()));
        }
        let view = self.frame.grid.view(&layout.repeated(self.frame.len.divided(layout.len())));
        Ok(Instruction::Read { read: self.position(*node), view })
    }

    /// Among the step's reads.
    fn position(&mut self, node: Id) -> usize {
        self.reads.iter().position(|&read| read == node).unwrap_or_else(|| {
            self.reads.push(node);
            self.reads.len() - 1
        })
    }
}
