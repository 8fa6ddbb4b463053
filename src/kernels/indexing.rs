//! Reading and writing runs of elements at indices that a tensor holds.

use std::hint::select_unpredictable;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::element::{with_type, with_word};
use crate::number::Number;
use crate::view::{Axis, locate, merge_axes, volume};
use crate::{Context, DType};

/// About how many elements a task reads.
const TASK_ELEMENTS: usize = 4096;
/// The places that are looked up at a time.
const BATCH: usize = 256;

const DATA: usize = 0;
const INDICES: usize = 1;

/// What becomes of an index outside `0..size`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Bounds {
    Clip,
    Wrap,
    /// A negative one counts from the end, and any other is an error.
    Check,
}

impl Bounds {
    /// The place that `index` stands for on an axis of `size`, which is not 0.
    #[inline(always)]
    pub fn resolve(self, index: i64, size: usize) -> Result<usize, OutOfRange> {
        let len = size as i64;
        let within = match self {
            _ if (0..len).contains(&index) => index,
            Bounds::Clip => index.clamp(0, len - 1),
            Bounds::Wrap => index.rem_euclid(len),
            Bounds::Check if (-len..0).contains(&index) => index + len,
            Bounds::Check => return Err(OutOfRange { index, size }),
        };
        Ok(within as usize)
    }
}

/// What a scatter makes of an element and its update. NaN wins a minimum and a maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Combine {
    Update,
    Add,
    Multiply,
    Mean,
    Min,
    Max,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("index {index} is out of range for an axis of size {size}")]
pub struct OutOfRange {
    pub index: i64,
    pub size: usize,
}

/// An axis with a stride in the data and one in the indices, counted in elements.
#[derive(Clone, Copy, Debug)]
pub struct PlaceAxis {
    pub size: usize,
    pub data: usize,
    pub indices: usize,
}

/// An axis of the data along which an index chooses. That index lies `offset` after the place's first.
#[derive(Clone, Copy, Debug)]
pub struct Coordinate {
    pub size: usize,
    pub stride: usize,
    pub offset: usize,
}

/// An array of places in some data, each a run of elements.
#[derive(Debug)]
pub struct Places {
    outer: Vec<Axis<2>>,
    line: Axis<2>,
    count: usize,
    coordinates: Vec<Coordinate>,
    run: usize,
    bounds: Bounds,
}

impl Places {
    /// Panics if the runs or an axis that an index chooses along are empty.
    pub fn new(axes: &[PlaceAxis], coordinates: Vec<Coordinate>, run: usize, bounds: Bounds) -> Self {
        assert!(run > 0 && coordinates.iter().all(|coordinate| coordinate.size > 0));
        let count = volume(&Vec::from_iter(axes.iter().map(|axis| axis.size)));
        let mut outer = merge_axes(
            axes.iter().map(|axis| Axis { size: axis.size, strides: [axis.data as isize, axis.indices as isize] }),
        );
        let line = outer.pop().unwrap_or(Axis::UNIT);
        Self { outer, line, count, coordinates, run, bounds }
    }

    /// Where the places from `first` on start in the data. Stops at a bad index, and gives its place.
    fn find_starts(&self, indices: &[i64], first: usize, mut starts: &mut [usize]) -> Result<(), usize> {
        let mut place = first;
        while !starts.is_empty() {
            let line;
            (line, starts) = starts.split_at_mut((self.line.size - place % self.line.size).min(starts.len()));
            let [data, first_index] = self.offsets(place).map(|offset| offset as usize);
            let [data_step, index_step] = self.line.strides.map(|stride| stride as usize);
            line.iter_mut().enumerate().for_each(|(at, start)| *start = data + at * data_step);
            let mut is_sound = true;
            for &Coordinate { size, stride, offset } in &self.coordinates {
                let indices = &indices[first_index + offset..];
                if index_step == 1 && indices[..line.len()].iter().all(|&index| (index as u64) < size as u64) {
                    line.iter_mut().zip(indices).for_each(|(start, &index)| *start += index as usize * stride);
                    continue;
                }
                for (at, start) in line.iter_mut().enumerate() {
                    match self.bounds.resolve(indices[at * index_step], size) {
                        Ok(index) => *start += index * stride,
                        Err(_) => is_sound = false,
                    }
                }
            }
            if !is_sound {
                return Err((place..).find(|&place| self.bad_index(place, indices).is_some()).unwrap_or(place));
            }
            place += line.len();
        }
        Ok(())
    }

    /// Calls `visit` with the number of a place and the starts from it on, a batch at a time, up to a bad index.
    /// Apart from the search, loops over the data are short enough to have many cache misses under way at once.
    fn walk(&self, indices: &[i64], places: Range<usize>, visit: &mut dyn FnMut(usize, &[usize])) -> Result<(), usize> {
        let mut starts = [0; BATCH];
        for first in places.clone().step_by(BATCH) {
            let starts = &mut starts[..BATCH.min(places.end - first)];
            self.find_starts(indices, first, starts)?;
            visit(first, starts);
        }
        Ok(())
    }

    fn offsets(&self, place: usize) -> [isize; 2] {
        let outer = locate(&self.outer, place / self.line.size);
        [DATA, INDICES].map(|side| outer[side] + (place % self.line.size) as isize * self.line.strides[side])
    }

    fn bad_index(&self, place: usize, indices: &[i64]) -> Option<OutOfRange> {
        let indices = &indices[self.offsets(place)[INDICES] as usize..];
        self.coordinates.iter().find_map(|axis| self.bounds.resolve(indices[axis.offset], axis.size).err())
    }

    fn error_at(&self, place: usize, indices: &[i64]) -> OutOfRange {
        self.bad_index(place, indices).expect("the walk stopped here")
    }

    /// Copies the run at each place to `output`, one after the other. The error is that of the first bad index.
    pub fn gather(
        &self,
        cx: &Context,
        element_size: usize,
        data: &[u8],
        indices: &[i64],
        output: &mut [u8],
    ) -> Result<(), OutOfRange> {
        // A loop takes one short run in each iteration, and setting up a batch would cost more than copying that.
        if self.count == 1 && self.run <= TASK_ELEMENTS {
            let mut start = [0];
            self.find_starts(indices, 0, &mut start).map_err(|place| self.error_at(place, indices))?;
            let len = self.run * element_size;
            output[..len].copy_from_slice(&data[start[0] * element_size..][..len]);
            return Ok(());
        }
        with_word!(element_size, Word => self.gather_words::<Word>(cx, cast_slice(data), indices, cast_slice_mut(output)))
    }

    fn gather_words<T: Pod + Send + Sync>(
        &self,
        cx: &Context,
        data: &[T],
        indices: &[i64],
        output: &mut [T],
    ) -> Result<(), OutOfRange> {
        let (per_task, first_bad) = (TASK_ELEMENTS.div_ceil(self.run), AtomicUsize::new(usize::MAX));
        let cycles = self.count * (6 + self.run / 2);
        cx.for_each_chunk(&mut output[..self.count * self.run], per_task * self.run, cycles, |task, output| {
            let first = task * per_task;
            let outcome = self.walk(indices, first..first + output.len() / self.run, &mut |place, starts| {
                let output = &mut output[(place - first) * self.run..];
                if self.run == 1 {
                    return output.iter_mut().zip(starts).for_each(|(to, &start)| *to = data[start]);
                }
                for (to, &start) in output.chunks_exact_mut(self.run).zip(starts) {
                    to.copy_from_slice(&data[start..][..to.len()]);
                }
            });
            if let Err(place) = outcome {
                first_bad.fetch_min(place, Relaxed);
            }
        });
        match first_bad.into_inner() {
            usize::MAX => Ok(()),
            place => Err(self.error_at(place, indices)),
        }
    }

    /// Writes or combines the runs of `updates` into their places, in order. Only an update takes `Bool`, or integers
    /// other than `I32`, `I64` and `U64`.
    pub fn scatter(
        &self,
        mode: Combine,
        element: DType,
        data: &mut [u8],
        indices: &[i64],
        updates: &[u8],
    ) -> Result<(), OutOfRange> {
        let combine: Combiner = match mode {
            Combine::Update => with_word!(element.size(), Word => overwrite::<Word>),
            _ => {
                with_type!(element, T => arithmetic::<T>, DType::I32 => i32, DType::I64 => i64, DType::U64 => u64,
                DType::F16 => half::f16, DType::BF16 => half::bf16, DType::F32 => f32, DType::F64 => f64)
            }
        };
        let run_bytes = self.run * element.size();
        let outcome = self.walk(indices, 0..self.count, &mut |first, starts| {
            let updates = &updates[first * run_bytes..][..starts.len() * run_bytes];
            combine(mode, Runs { data, starts, len: self.run, updates });
        });
        outcome.map_err(|place| self.error_at(place, indices))
    }
}

/// The sparse gradient of a table with a row for each of `slots`: adds up the `rows` that have one index. A slot gets the
/// number of its sum in `sums`, of which there is one more than there are indices; the first is zeros.
pub fn sum_rows(indices: &[i64], rows: &[f32], slots: &mut [u32], sums: &mut [f32]) -> Result<(), OutOfRange> {
    let (width, mut count) = (sums.len() / (indices.len() + 1), 0);
    slots.fill(0);
    sums.fill(0.0);
    for (&index, row) in indices.iter().zip(rows.chunks_exact(width)) {
        let slot = &mut slots[Bounds::Check.resolve(index, slots.len())?];
        if *slot == 0 {
            count += 1;
            *slot = count;
        }
        sums[*slot as usize * width..].iter_mut().zip(row).for_each(|(sum, term)| *sum += term);
    }
    Ok(())
}

/// Some places of a scatter that have been resolved, so that the loop for each type and mode is short.
struct Runs<'a> {
    data: &'a mut [u8],
    starts: &'a [usize],
    len: usize,
    updates: &'a [u8],
}

type Combiner = fn(Combine, Runs);

impl Runs<'_> {
    fn apply<T: Pod>(self, f: impl Fn(T, T) -> T) {
        let (data, updates): (&mut [T], &[T]) = (cast_slice_mut(self.data), cast_slice(self.updates));
        if self.len == 1 {
            return self.starts.iter().zip(updates).for_each(|(&at, &new)| data[at] = f(data[at], new));
        }
        for (&start, run) in self.starts.iter().zip(updates.chunks_exact(self.len)) {
            data[start..][..run.len()].iter_mut().zip(run).for_each(|(old, &new)| *old = f(*old, new));
        }
    }
}

fn overwrite<T: Pod>(_: Combine, runs: Runs) {
    runs.apply::<T>(|_, new| new);
}

fn arithmetic<T: Number>(mode: Combine, runs: Runs) {
    match mode {
        Combine::Update => unreachable!("an update only moves bits"),
        Combine::Add => runs.apply(T::plus),
        Combine::Multiply => runs.apply(T::times),
        Combine::Mean => runs.apply(T::mean),
        Combine::Min => runs.apply(|old: T, new| select_unpredictable((old < new) | old.is_nan(), old, new)),
        Combine::Max => runs.apply(|old: T, new| select_unpredictable((old > new) | old.is_nan(), old, new)),
    }
}

/// Writes the entry of `table` for each of the first `bytes`.
pub fn look_up(cx: &Context, table: &[u8; 256], bytes: &[u8], output: &mut [u8]) {
    const TASK_LEN: usize = 16 << 10;
    let bytes = &bytes[..output.len()];
    cx.for_each_chunk(output, TASK_LEN, bytes.len(), |index, output| {
        output.iter_mut().zip(&bytes[index * TASK_LEN..]).for_each(|(entry, &byte)| *entry = table[usize::from(byte)]);
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Pairs along the middle axis of a `[2, 3, 2]` tensor.
    fn pairs(count: usize, bounds: Bounds) -> Places {
        let axes = [PlaceAxis { size: 2, data: 6, indices: 0 }, PlaceAxis { size: count, data: 0, indices: 1 }];
        Places::new(&axes, vec![Coordinate { size: 3, stride: 2, offset: 0 }], 2, bounds)
    }

    fn gather(bounds: Bounds, indices: &[i64]) -> Result<Vec<u8>, OutOfRange> {
        let (data, mut output) = (Vec::from_iter(0..12), vec![0; 4 * indices.len()]);
        pairs(indices.len(), bounds).gather(&Context::new(3), 1, &data, indices, &mut output).map(|()| output)
    }

    #[test]
    fn indices_are_clipped_wrapped_or_checked() {
        assert_eq!(gather(Bounds::Clip, &[-1, 4]), Ok(vec![0, 1, 4, 5, 6, 7, 10, 11]));
        assert_eq!(gather(Bounds::Wrap, &[-1, 4]), Ok(vec![4, 5, 2, 3, 10, 11, 8, 9]));
        assert_eq!(gather(Bounds::Check, &[-3, 1]), Ok(vec![0, 1, 2, 3, 6, 7, 8, 9]));
        assert_eq!(gather(Bounds::Check, &Vec::from_iter(0..20_000)), Err(OutOfRange { index: 3, size: 3 }));
    }

    #[test]
    fn repeated_places_add_up() {
        let (mut data, updates) = ([0f32; 12], [1f32, 2., 3., 4., 5., 6., 7., 8.]);
        pairs(2, Bounds::Check)
            .scatter(Combine::Add, DType::F32, cast_slice_mut(&mut data), &[2, -1], cast_slice(&updates))
            .unwrap();
        assert_eq!(data, [0., 0., 0., 0., 4., 6., 0., 0., 0., 0., 12., 14.]);
    }
}
