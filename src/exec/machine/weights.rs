//! Parts compiled code from the module's large constants, so that a weight can go once it is packed.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Compiled;
use crate::exec::kernel::Weight;
use crate::exec::plan::{Atom, Block, Var};
use crate::ir::Function;
use crate::tensor::{DType, Tensor};

fn is_weight(tensor: &Tensor) -> bool {
    tensor.bytes().len() >= Weight::MIN_BYTES
}

#[derive(Default)]
struct Parting {
    module_stays: bool,
    /// By where their elements lie, so that tied weights are one.
    weights: FxHashMap<(Range<usize>, DType), Weight>,
    /// By the address of the first, which is held so that no other gets it.
    functions: FxHashMap<*const Function, [Arc<Function>; 2]>,
}

/// Leaves the large constants of blocks to [`Weight`]s alone. Gives `entry` without them too.
pub fn part_from_weights(compiled: &mut Compiled, entry: &Arc<Function>, module_stays: bool) -> Arc<Function> {
    let mut parting = Parting { module_stays, ..Parting::default() };
    match compiled {
        Compiled::Straight(block) => parting.block(block),
        Compiled::Program(program) => {
            program.blocks.iter_mut().for_each(|(block, _)| parting.block(block));
            for instruction in program.codes.iter_mut().flat_map(|code| &mut code.instructions) {
                instruction.origin.function = parting.function(&instruction.origin.function);
            }
        }
    }
    parting.function(entry)
}

impl Parting {
    fn function(&mut self, function: &Arc<Function>) -> Arc<Function> {
        let both = self.functions.entry(Arc::as_ptr(function)).or_insert_with(|| {
            let has_weights = function.ids().any(|id| function.constant(id).is_some_and(is_weight));
            let light = if has_weights { Arc::new(function.without_constants(is_weight)) } else { function.clone() };
            [function.clone(), light]
        });
        both[1].clone()
    }

    fn block(&mut self, block: &mut Block) {
        block.items.iter_mut().for_each(|item| item.origin.function = self.function(&item.origin.function));
        for atom in block.items.iter_mut().flat_map(|item| &mut item.args).chain(&mut block.outputs) {
            if let Atom::Constant(tensor) = atom
                && is_weight(tensor)
            {
                let weight = self.weights.entry((tensor.addresses(), tensor.dtype()));
                let weight = weight.or_insert_with(|| Weight::new(tensor.clone(), self.module_stays)).clone();
                // The code's own variables are numbered from 0 up.
                let var = Var(u32::MAX - block.weights.len() as u32);
                block.weights.push((var, weight, tensor.shape().into()));
                *atom = Atom::Var(var);
            }
        }
    }
}
