//! Which nodes share memory and for how long it is needed, as the steps are made one by one.

use rustc_hash::FxHashMap;

use super::placement::{Lifetime, place};
use super::{InPlace, Share, Step, Unit};

use crate::exec::graph::{Graph, Id, Kind};
use crate::exec::layout::{At, Extent};
use crate::tensor::Span;

/// The last use of a result.
const FOR_EVER: u32 = u32::MAX;

/// Some bytes into a block of memory.
#[derive(Clone, Copy)]
struct BufferSlice {
    block: u32,
    offset: Extent,
}

struct Block {
    bytes: Extent,
    /// The first and the last step that need it.
    first: u32,
    last: u32,
    owner: Owner,
}

#[derive(Clone, Copy)]
enum Owner {
    Plan,
    Input(usize),
    /// It has become a part of another.
    Within(BufferSlice),
}

pub struct BufferAssignment {
    /// The number of the unit that is being lowered.
    now: u32,
    last_uses: Vec<u32>,
    /// With the bytes of the node. Constants have none.
    slices: Vec<Option<(BufferSlice, Extent)>>,
    blocks: Vec<Block>,
    /// What the present unit reads, sorted by block.
    read_now: Vec<(u32, Id)>,
    /// The input that each of some results is written over.
    updated: FxHashMap<Id, Id>,
}

/// Where the blocks lie. The buffers of a plan are its inputs, then its results, then its arena.
pub struct Addresses<'a> {
    buffers: &'a BufferAssignment,
    at: At<'a>,
    starts: Vec<Span>,
    /// By step.
    pub scratch: Vec<Span>,
    pub arena_bytes: usize,
}

impl BufferAssignment {
    pub fn new(graph: &Graph, units: &[Unit], in_place: &InPlace) -> Self {
        let mut last_uses = vec![0; graph.node_count()];
        for (now, unit) in units.iter().enumerate() {
            unit.iter().flat_map(|&id| &graph[id].operands).for_each(|operand| last_uses[operand.node] = now as u32);
        }
        graph.results.iter().for_each(|&result| last_uses[result] = FOR_EVER);
        let mut buffers = Self {
            now: 0,
            last_uses,
            slices: vec![None; graph.node_count()],
            blocks: Vec::new(),
            read_now: Vec::new(),
            updated: in_place.updates.iter().map(|&(update, input)| (graph.results[update.result], input)).collect(),
        };
        for id in graph.ids() {
            if let Kind::Input(index) = graph[id].kind {
                buffers.slices[id] =
                    Some((buffers.new_block(graph[id].bytes(), Owner::Input(index)), graph[id].bytes()));
            }
        }
        for &(update, input) in &in_place.updates {
            let block = buffers.slice(input).block as usize;
            (buffers.blocks[block].owner, buffers.blocks[block].last) = (Owner::Plan, FOR_EVER);
            buffers.slices[graph.results[update.result]] = buffers.slices[input];
        }
        buffers
    }

    /// The input in whose memory `node` has to be written.
    pub fn updated_by(&self, node: Id) -> Option<Id> {
        self.updated.get(&node).copied()
    }

    /// Turns to the unit with this number.
    pub fn begin(&mut self, graph: &Graph, now: usize, unit: &[Id]) {
        self.now = now as u32;
        let mut read = std::mem::take(&mut self.read_now);
        read.clear();
        for source in unit.iter().flat_map(|&id| &graph[id].operands).map(|operand| operand.node) {
            if let Some((slice, bytes)) = self.slices[source] {
                let slice = self.outermost(slice);
                self.slices[source] = Some((slice, bytes));
                read.push((slice.block, source));
            }
        }
        read.sort_unstable();
        read.dedup();
        self.read_now = read;
    }

    pub fn is_needed_later(&self, node: Id) -> bool {
        self.last_uses[node] > self.now
    }

    pub fn can_overwrite(&self, node: Id) -> bool {
        self.own_block(node).is_some_and(|block| block.last == self.now)
    }

    pub fn can_move(&self, node: Id) -> bool {
        self.own_block(node).is_some_and(|block| block.last != FOR_EVER)
    }

    /// The block of the plan's that `node` fills, if the present unit reads it through no other node.
    fn own_block(&self, node: Id) -> Option<&Block> {
        let (slice, bytes) = self.slices[node]?;
        let first = self.read_now.partition_point(|&(block, _)| block < slice.block);
        let is_alone = self.read_now.get(first + 1).is_none_or(|&(block, _)| block != slice.block);
        let block = &self.blocks[slice.block as usize];
        (is_alone && matches!(block.owner, Owner::Plan) && block.bytes == bytes).then_some(block)
    }

    /// Gives a block to each node that the present unit's step writes.
    pub fn settle(&mut self, graph: &Graph, step: &Step) {
        for share in &step.shares {
            if let Share::Overwrite { old, new } = *share {
                self.slices[new] = self.slices[old];
            }
        }
        for &node in &step.writes {
            let bytes = graph[node].bytes();
            let slice = self.slices[node].map_or_else(|| self.new_block(bytes, Owner::Plan), |(slice, _)| slice);
            self.slices[node] = Some((slice, bytes));
            let block = &mut self.blocks[slice.block as usize];
            block.last = block.last.max(self.last_uses[node]);
        }
        for share in &step.shares {
            if let Share::Within { part, whole, offset } = *share {
                let (part, whole) = (self.slice(part).block as usize, self.slice(whole).block);
                self.blocks[part].owner = Owner::Within(BufferSlice { block: whole, offset });
                let Block { first, last, .. } = self.blocks[part];
                let whole = &mut self.blocks[whole as usize];
                (whole.first, whole.last) = (whole.first.min(first), whole.last.max(last));
            }
        }
    }

    fn slice(&self, node: Id) -> BufferSlice {
        self.slices[node].expect("a node is written before it is read").0
    }

    fn new_block(&mut self, bytes: Extent, owner: Owner) -> BufferSlice {
        self.blocks.push(Block { bytes, first: self.now, last: self.now, owner });
        BufferSlice { block: self.blocks.len() as u32 - 1, offset: Extent::ZERO }
    }

    fn outermost(&self, mut slice: BufferSlice) -> BufferSlice {
        while let Owner::Within(outer) = self.blocks[slice.block as usize].owner {
            slice = BufferSlice { block: outer.block, offset: outer.offset + slice.offset };
        }
        slice
    }

    /// Gives every block its place, once all steps are made. With it go the bytes of scratch that each step needs.
    pub fn addresses<'a>(
        &'a self,
        graph: &Graph,
        inputs: usize,
        scratch: &[usize],
        alignment: usize,
        at: At<'a>,
    ) -> Addresses<'a> {
        let results: Vec<usize> = graph.results.iter().map(|&result| self.slice(result).block as usize).collect();
        let is_passing = |block: &Block| matches!(block.owner, Owner::Plan) && block.last != FOR_EVER;
        let passing: Vec<usize> = (0..self.blocks.len()).filter(|&block| is_passing(&self.blocks[block])).collect();
        let lifetime = |&block: &usize| {
            let Block { bytes, first, last, .. } = self.blocks[block];
            Lifetime { bytes: at.size(bytes), first, last }
        };
        let scratches = (0..).zip(scratch).filter(|(_, bytes)| **bytes > 0);
        let scratches = scratches.map(|(step, &bytes)| Lifetime { bytes, first: step, last: step });
        let lifetimes = Vec::from_iter(passing.iter().map(lifetime).chain(scratches));
        let (places, arena_bytes) = place(&lifetimes, &Vec::from_iter(results.iter().map(lifetime)), alignment);

        let mut spans = places.into_iter().map(|(pool, start)| Span { buffer: inputs + pool, start, len: 0 });
        let mut starts = vec![Span::default(); self.blocks.len()];
        passing.iter().zip(&mut spans).for_each(|(&block, span)| starts[block] = span);
        let none = Span { buffer: inputs + results.len(), start: 0, len: 0 };
        let own = |&len: &usize| Span { len, ..(len > 0).then(|| spans.next()).flatten().unwrap_or(none) };
        let scratch = scratch.iter().map(own).collect();
        results.iter().enumerate().for_each(|(number, &block)| starts[block].buffer = inputs + number);
        // A block lies only within one that was made after it.
        for (number, block) in self.blocks.iter().enumerate().rev() {
            match block.owner {
                Owner::Plan => {}
                Owner::Input(index) => starts[number].buffer = index,
                Owner::Within(BufferSlice { block, offset }) => {
                    let outer = starts[block as usize];
                    starts[number] = Span { start: outer.start.saturating_add(at.size(offset)), ..outer };
                }
            }
        }
        Addresses { buffers: self, at, starts, scratch, arena_bytes }
    }
}

impl Addresses<'_> {
    /// The number and the span of the outermost block that a node lies in, and whether that is a result itself.
    pub fn block(&self, node: Id) -> (usize, Span, bool) {
        let mut number = self.buffers.slice(node).block as usize;
        while let Owner::Within(outer) = self.buffers.blocks[number].owner {
            number = outer.block as usize;
        }
        let block = &self.buffers.blocks[number];
        (number, Span { len: self.at.size(block.bytes), ..self.starts[number] }, block.last == FOR_EVER)
    }

    /// Of a node that is no constant, less its first `skipped` bytes.
    pub fn span(&self, node: Id, skipped: usize) -> Span {
        let (slice, bytes) = self.buffers.slices[node].expect("a node is written before it is read");
        let block = self.starts[slice.block as usize];
        let start = block.start.saturating_add(self.at.size(slice.offset) + skipped);
        Span { buffer: block.buffer, start, len: self.at.size(bytes) - skipped }
    }
}
