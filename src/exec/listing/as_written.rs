//! The plan of a function just as it is written, for a back end that emits its own code.

use rustc_hash::FxHashMap;

use super::{ListedStep, Listing, Place};
use crate::exec::step::{Lifetime, place_tightly};
use crate::ir::{Function, Kind, NodeId, RegionId, TensorType};
use crate::ops::{self, CompiledAttrs};
use crate::support::{Result, bail, ensure, error};

/// One step for each call. No step writes over what it reads.
pub fn as_written(function: &Function, alignment: usize) -> Result<Listing> {
    let mut writer = Writer { function, listing: Listing::default(), values: FxHashMap::default() };
    let mut inputs = 0..;
    for &param in function.params() {
        let buffers = writer.buffers(param, || Place::Input(inputs.next().unwrap_or(0)));
        writer.values.insert(param, buffers.map_err(|error| error.at(function.place(param)))?);
    }
    for &id in &function[RegionId::ROOT].nodes {
        let buffers = writer.node(id).map_err(|error| error.at(function.place(id)))?;
        writer.values.insert(id, buffers);
    }
    let Writer { mut listing, values, .. } = writer;
    for (position, &buffer) in values[&function.result()].iter().enumerate() {
        let place = &mut listing.buffers[buffer].place;
        if let Place::Arena(_) = place {
            *place = Place::Result(position);
        } else {
            // A result that is an input, a constant or another result needs a copy of its own.
            let copy = listing.add_buffer(listing.buffers[buffer].bytes, Place::Result(position));
            let (name, reads, writes) = ("(copy)".into(), vec![buffer], vec![copy]);
            let (kernel, origins, node) = Default::default();
            listing.steps.push(ListedStep { name, kernel, origins, node, reads, writes });
        }
    }

    let mut lifetimes = vec![None; listing.buffers.len()];
    for (now, step) in (0..).zip(&listing.steps) {
        for &buffer in step.reads.iter().chain(&step.writes).filter(|&&x| listing.buffers[x].place.offset().is_some()) {
            lifetimes[buffer]
                .get_or_insert(Lifetime { bytes: listing.buffers[buffer].bytes, first: now, last: now })
                .last = now;
        }
    }
    let (offsets, arena_bytes) = place_tightly(&Vec::from_iter(lifetimes.iter().flatten().copied()), alignment);
    let in_arena = listing.buffers.iter_mut().zip(&lifetimes).filter(|(_, lifetime)| lifetime.is_some());
    in_arena.zip(offsets).for_each(|((buffer, _), offset)| buffer.place = Place::Arena(offset));
    Ok(Listing { arena_bytes, ..listing })
}

struct Writer<'a> {
    function: &'a Function,
    listing: Listing,
    /// The buffers of each node's tensors.
    values: FxHashMap<NodeId, Vec<usize>>,
}

impl Writer<'_> {
    /// A new one for each tensor of the node.
    fn buffers(&mut self, id: NodeId, mut place: impl FnMut() -> Place) -> Result<Vec<usize>> {
        let ty = self.function.ty(id);
        ensure!(ty.is_first_order(), Unsupported, "a plan as written holds only tensors and tuples, not a {ty}");
        let buffer = |tensor: &TensorType| {
            let dynamic = || error!(Unsupported, "a plan as written needs fixed shapes, not {tensor}");
            Ok(self.listing.add_buffer(tensor.byte_size().ok_or_else(dynamic)?, place()))
        };
        ty.tensors().map(buffer).collect()
    }

    fn node(&mut self, id: NodeId) -> Result<Vec<usize>> {
        let (function, operands) = (self.function, self.function.operands(id));
        let name = match function.kind(id) {
            Kind::Const(_) => return self.buffers(id, || Place::Constant),
            Kind::Tuple => return Ok(operands.iter().flat_map(|operand| &self.values[operand]).copied().collect()),
            Kind::Field(index) => {
                let whole = &self.values[&operands[0]];
                return Ok(whole[function.ty(operands[0]).tensors_of_field(*index as usize, whole.len())?].to_vec());
            }
            Kind::Global(_) => return Ok(Vec::new()),
            // A call of a local function reads what that has captured.
            Kind::Lambda(lambda) => {
                return Ok(function.captures(lambda.body).iter().flat_map(|id| &self.values[id]).copied().collect());
            }
            Kind::Op(operation) if operation.op == &ops::COMPILED_REGION => {
                CompiledAttrs::of(operation).symbol.to_string()
            }
            Kind::Op(operation) => operation.op.name.to_owned(),
            Kind::Call => match function.kind(operands[0]) {
                Kind::Global(name) => format!("@{name}"),
                Kind::Lambda(lambda) => lambda.attrs.composite().unwrap_or("fn").to_owned(),
                other => bail!(Unsupported, "a plan as written cannot call {}", other.describe()),
            },
            other => bail!(Unsupported, "a plan as written is a straight line, which cannot hold {}", other.describe()),
        };
        // A call's arguments come before what its function has captured.
        let (callee, arguments) = operands.split_at(usize::from(matches!(function.kind(id), Kind::Call)));
        let reads = arguments.iter().chain(callee).flat_map(|operand| &self.values[operand]).copied().collect();
        let (writes, origins) = (self.buffers(id, || Place::Arena(0))?, function[id].origins.clone());
        let step = ListedStep { name, kernel: String::new(), origins, node: Some(id), reads, writes: writes.clone() };
        self.listing.steps.push(step);
        Ok(writes)
    }
}
