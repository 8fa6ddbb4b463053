//! Lays blocks of memory out so that those which are needed at the same time never overlap.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// The most blocks that get the better layout, whose time grows with the square of their number.
const MAX_SEARCHED: usize = 4000;

/// How often an order is tried again, with the blocks that reached too high before the others.
const ROUNDS: u32 = 4;

/// How many steps share a list of the blocks that they need.
const WINDOW: usize = 32;

/// A block, and the first and last steps that need it.
#[derive(Clone, Copy, Debug)]
pub struct Lifetime {
    pub bytes: usize,
    pub first: u32,
    pub last: u32,
}

impl Lifetime {
    fn steps(&self) -> usize {
        (self.last - self.first) as usize + 1
    }

    fn meets(&self, other: &Lifetime) -> bool {
        self.first <= other.last && other.first <= self.last
    }
}

/// The pool and the offset of each of `blocks`, and the size of the arena. The pools are the buffers of `results`, which
/// are free until those are written, and after them the arena.
pub fn place(blocks: &[Lifetime], results: &[Lifetime], alignment: usize) -> (Vec<(usize, usize)>, usize) {
    place_by(blocks, results, alignment, &|index| (0, blocks[index].bytes.div_ceil(alignment)))
}

/// As [`place`] with no results, in the best of several orders.
pub fn place_tightly(blocks: &[Lifetime], alignment: usize) -> (Vec<usize>, usize) {
    let weights: [fn(&Lifetime) -> usize; 4] = [
        |block| block.bytes,
        |block| block.bytes.saturating_mul(block.steps()),
        Lifetime::steps,
        |block| usize::MAX - block.first as usize,
    ];
    let (least, mut best) = (most_live(blocks, alignment), (Vec::new(), usize::MAX));
    for weight in weights {
        let mut urgency = vec![0; blocks.len()];
        for round in 0..ROUNDS {
            let (places, bytes) = place_by(blocks, &[], alignment, &|index| (urgency[index], weight(&blocks[index])));
            let offsets = Vec::from_iter(places.into_iter().map(|(_, offset)| offset));
            if bytes <= least || blocks.len() > MAX_SEARCHED {
                return (offsets, bytes);
            }
            for ((urgency, block), offset) in urgency.iter_mut().zip(blocks).zip(&offsets) {
                *urgency |= u32::from(offset.saturating_add(block.bytes) > least) << round;
            }
            if bytes <= best.1 {
                best = (offsets, bytes);
            }
        }
    }
    best
}

/// The most room that the blocks of any one step take, which no layout can improve on.
fn most_live(blocks: &[Lifetime], alignment: usize) -> usize {
    let events = |block: &Lifetime| {
        let room = block.bytes.div_ceil(alignment) as i128 * alignment as i128;
        [(u64::from(block.first), room), (u64::from(block.last) + 1, -room)]
    };
    let mut events = Vec::from_iter(blocks.iter().flat_map(events));
    events.sort_unstable();
    let (_, most) =
        events.into_iter().fold((0, 0), |(live, most), (_, change)| (live + change, most.max(live + change)));
    usize::try_from(most).unwrap_or(usize::MAX)
}

/// Says by its index how early a block is placed: the greatest first.
type Weight<'a> = &'a dyn Fn(usize) -> (u32, usize);

fn place_by(
    blocks: &[Lifetime],
    results: &[Lifetime],
    alignment: usize,
    weight: Weight,
) -> (Vec<(usize, usize)>, usize) {
    let arena = results.len();
    let room = |block: &Lifetime| block.bytes.checked_next_multiple_of(alignment).unwrap_or(usize::MAX);
    let rooms = Vec::from_iter(blocks.iter().map(|block| Lifetime { bytes: room(block), ..*block }));
    let places = if blocks.len() + results.len() <= MAX_SEARCHED {
        heaviest_first(&rooms, results, weight)
    } else {
        in_order(&rooms).into_iter().map(|offset| (arena, offset)).collect()
    };
    let in_arena = blocks.iter().zip(&places).filter(|(_, (pool, _))| *pool == arena);
    let arena_bytes = in_arena.map(|(block, (_, offset))| offset.saturating_add(block.bytes)).max().unwrap_or(0);
    (places, arena_bytes)
}

/// Puts each block, from the heaviest down, in the tightest gap that the earlier ones leave during its life.
fn heaviest_first(blocks: &[Lifetime], results: &[Lifetime], weight: Weight) -> Vec<(usize, usize)> {
    let mut order: Vec<usize> = (0..blocks.len()).collect();
    order.sort_by_key(|&index| Reverse(weight(index)));
    // A short-lived block meets only those in one window of steps. The last list has all. Each is sorted by pool and offset.
    let windows = blocks.iter().map(|block| block.last as usize / WINDOW + 1).max().unwrap_or(0);
    let mut lists: Vec<Vec<Placed>> = vec![Vec::new(); windows + 1];
    let mut places = vec![(0, 0); blocks.len()];
    for index in order {
        let block = blocks[index];
        let [first, last] = [block.first, block.last].map(|step| step as usize / WINDOW);
        let near = &lists[if first == last { first } else { windows }];
        let gap_in = |pool: usize| {
            let [start, end] = [pool, pool + 1].map(|pool| near.partition_point(|((other, _), _)| *other < pool));
            tightest_gap(&near[start..end], &block)
        };
        let in_result = |(pool, result): (usize, &Lifetime)| {
            let is_free = block.last < result.first && block.bytes <= result.bytes;
            let offset = is_free.then(|| gap_in(pool))?;
            (offset.saturating_add(block.bytes) <= result.bytes).then_some((pool, offset))
        };
        let place =
            results.iter().enumerate().find_map(in_result).unwrap_or_else(|| (results.len(), gap_in(results.len())));
        for list in (first..=last).chain([windows]) {
            let position = lists[list].partition_point(|(other, _)| *other < place);
            lists[list].insert(position, (place, block));
        }
        places[index] = place;
    }
    places
}

/// A block with its pool and its offset.
type Placed = ((usize, usize), Lifetime);

/// Where no gap is wide enough, the end.
fn tightest_gap(placed: &[Placed], block: &Lifetime) -> usize {
    let (mut end, mut best) = (0usize, None);
    for ((_, offset), other) in placed.iter().filter(|(_, other)| other.meets(block)) {
        let gap = offset.saturating_sub(end);
        if gap >= block.bytes && best.is_none_or(|(tightest, _)| gap < tightest) {
            best = Some((gap, end));
        }
        end = end.max(offset.saturating_add(other.bytes));
    }
    best.map_or(end, |(_, offset)| offset)
}

/// Goes through the steps as an allocator would, taking the tightest gap and joining those that touch.
fn in_order(blocks: &[Lifetime]) -> Vec<usize> {
    let events = |(index, block): (usize, &Lifetime)| [(block.first, false, index), (block.last, true, index)];
    let mut events: Vec<_> = blocks.iter().enumerate().filter(|(_, block)| block.bytes > 0).flat_map(events).collect();
    events.sort_unstable();
    let (mut gaps, mut offsets) = (Gaps::default(), vec![0; blocks.len()]);
    for (_, ends, index) in events {
        if ends {
            gaps.give_back(offsets[index], blocks[index].bytes);
        } else {
            offsets[index] = gaps.take(blocks[index].bytes);
        }
    }
    offsets
}

/// The free memory below `end`; all above it is free.
#[derive(Default)]
struct Gaps {
    by_start: BTreeMap<usize, usize>,
    by_len: BTreeSet<(usize, usize)>,
    end: usize,
}

impl Gaps {
    fn take(&mut self, len: usize) -> usize {
        let Some(&(gap, start)) = self.by_len.range((len, 0)..).next() else {
            let start = self.end;
            self.end = start.saturating_add(len);
            return start;
        };
        self.remove(start);
        if gap > len {
            self.insert(start + len, gap - len);
        }
        start
    }

    fn give_back(&mut self, mut start: usize, len: usize) {
        let end = start.saturating_add(len);
        let end = end.saturating_add(self.remove(end));
        if let Some((&before, _)) = self.by_start.range(..start).next_back().filter(|(at, len)| *at + *len == start) {
            self.remove(before);
            start = before;
        }
        if end == self.end { self.end = start } else { self.insert(start, end - start) }
    }

    fn insert(&mut self, start: usize, len: usize) {
        self.by_start.insert(start, len);
        self.by_len.insert((len, start));
    }

    /// Gives the length of the gap that began at `start`, or 0.
    fn remove(&mut self, start: usize) -> usize {
        let len = self.by_start.remove(&start).unwrap_or(0);
        self.by_len.remove(&(len, start));
        len
    }
}
