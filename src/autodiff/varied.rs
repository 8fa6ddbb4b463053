//! Which nodes of a function under construction depend on what is being differentiated by.

use super::rules::Rules;
use crate::ir::{Function, Kind, NodeId};

/// A bit for each field of a tuple, the last bit standing for all further fields.
type Mask = u32;

const WHOLE: Mask = Mask::MAX;

fn bit(field: usize) -> Mask {
    1 << field.min(Mask::BITS as usize - 1)
}

/// It follows the function as that grows. Nothing is seen to flow through a reference.
pub struct Varied<'a> {
    rules: &'a Rules,
    masks: Vec<Mask>,
}

impl<'a> Varied<'a> {
    pub fn new(rules: &'a Rules) -> Self {
        Self { rules, masks: Vec::new() }
    }

    /// Settles it for a node that nothing uses yet.
    pub fn set(&mut self, function: &Function, id: NodeId, varied: bool) {
        self.catch_up(function, id);
        self.masks[id] = if varied && function.ty(id).may_hold_floats() { WHOLE } else { 0 };
    }

    pub fn holds(&mut self, function: &Function, id: NodeId) -> bool {
        self.catch_up(function, id);
        self.masks[id] != 0
    }

    fn catch_up(&mut self, function: &Function, last: NodeId) {
        for id in (self.masks.len() as u32..=last.0).map(NodeId) {
            let mask = self.infer(function, id);
            self.masks.push(if mask != 0 && function.ty(id).may_hold_floats() { mask } else { 0 });
        }
    }

    fn infer(&self, function: &Function, id: NodeId) -> Mask {
        let operands = function.operands(id);
        let mut varied = (0..operands.len()).filter(|&position| self.masks[operands[position]] != 0);
        let whole_if = |varied| if varied { WHOLE } else { 0 };
        match function.kind(id) {
            Kind::Op(operation) => whole_if(varied.any(|position| self.rules.passes_through(operation.op, position))),
            Kind::Tuple => varied.fold(0, |mask, field| mask | bit(field)),
            Kind::Field(index) => whole_if(self.masks[operands[0]] & bit(*index as usize) != 0),
            Kind::If(_) => function.inputs(id).fold(0, |mask, input| mask | self.masks[input]),
            _ => whole_if(function.inputs(id).any(|input| self.masks[input] != 0)),
        }
    }
}
