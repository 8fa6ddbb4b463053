//! Splitting a program's rows into tasks and tiles. Only shapes decide, so sums never depend on the threads.

use std::ops::Range;

use crate::pool::PARALLEL_CYCLES;

/// The elements of a tile, unless one row has more.
pub(super) const TILE_ELEMENTS: usize = 1024;
const MAX_TASKS: usize = 128;
/// A task that has partial sums of its own gets at least this many lines, so that adding those up is cheap.
const MIN_REDUCED_LINES: usize = 32;

/// An axis, split into parts.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cut {
    pub size: usize,
    part_size: usize,
    pub parts: usize,
}

impl Cut {
    /// At most `parts` parts and at least one, each a multiple of `granule`.
    fn new(size: usize, parts: usize, granule: usize) -> Self {
        let part_size = size.div_ceil(parts.max(1)).max(1).next_multiple_of(granule);
        Self { size, part_size, parts: size.div_ceil(part_size).max(1) }
    }

    fn part(&self, index: usize) -> Range<usize> {
        index * self.part_size..self.size.min((index + 1) * self.part_size)
    }
}

/// The rows (or elements, if there are no rows) seen as groups of lines of columns. Reduced outputs lose the lines.
/// A tile is some whole lines, or a piece of one.
#[derive(Debug)]
pub(super) struct Tiling {
    pub groups: Cut,
    pub lines: Cut,
    pub columns: Cut,
    pub tile_lines: usize,
    pub tile_columns: usize,
}

pub(super) struct Task {
    pub groups: Range<usize>,
    pub lines: Range<usize>,
    pub line_part: usize,
    pub columns: Range<usize>,
}

impl Tiling {
    pub fn new([groups, lines, columns]: [usize; 3], tile_rows: usize, cycles: usize, reduces: bool) -> Self {
        let tile_columns = columns.clamp(1, tile_rows);
        let tile_lines = (tile_rows / tile_columns).min(lines).max(1);
        let tasks = if cycles < PARALLEL_CYCLES { 1 } else { (cycles / (PARALLEL_CYCLES / 4)).min(MAX_TASKS) };
        let groups = Cut::new(groups, tasks, 1);
        let tasks = tasks.div_ceil(groups.parts);
        let (lines, columns) = if reduces {
            let columns = Cut::new(columns, tasks, tile_columns);
            (Cut::new(lines, (tasks / columns.parts).min(lines / MIN_REDUCED_LINES), tile_lines), columns)
        } else {
            let lines = Cut::new(lines, tasks, tile_lines);
            (lines, Cut::new(columns, tasks / lines.parts, tile_columns))
        };
        Self { groups, lines, columns, tile_lines, tile_columns }
    }

    pub fn tile_rows(&self) -> usize {
        self.tile_lines * self.tile_columns
    }

    pub fn tasks(&self) -> usize {
        self.groups.parts * self.lines.parts * self.columns.parts
    }

    /// The only task, found without dividing.
    pub fn whole(&self) -> Task {
        Task { groups: 0..self.groups.size, lines: 0..self.lines.size, line_part: 0, columns: 0..self.columns.size }
    }

    pub fn task(&self, index: usize) -> Task {
        let (rest, column_part) = (index / self.columns.parts, index % self.columns.parts);
        let (group_part, line_part) = (rest / self.lines.parts, rest % self.lines.parts);
        Task {
            groups: self.groups.part(group_part),
            lines: self.lines.part(line_part),
            line_part,
            columns: self.columns.part(column_part),
        }
    }
}
