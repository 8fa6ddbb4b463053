//! Sorting lanes. Each element becomes one integer, its rank above its index, so that plain comparison is stable.

use crate::ops::compute::{RUN, Wide, run_buffer, runs};
use crate::ops::walk::{Row, lanes, with_bits};
use crate::support::{Result, try_with_capacity};
use crate::tensor::{DType, TensorMut, TensorView};

/// Sorts each lane along `axis`, and writes as many of its first values and indices as the outputs have room for.
pub fn order(
    input: &TensorView,
    axis: usize,
    ascending: bool,
    values: Option<&mut TensorMut>,
    indices: Option<&mut TensorMut>,
) -> Result<()> {
    let ranking = Ranking::of(input.dtype, ascending);
    if input.dtype.size() <= 4 && u32::try_from(input.shape[axis]).is_ok() {
        order_as::<u64>(input, axis, ranking, values, indices)
    } else {
        order_as::<u128>(input, axis, ranking, values, indices)
    }
}

/// Takes the bits of elements to unsigned integers of the same width that are in the order asked for.
#[derive(Clone, Copy)]
struct Ranking {
    /// The bits of a float's infinity.
    infinity: Option<u64>,
    sign: u64,
    flipped: u64,
}

impl Ranking {
    fn of(dtype: DType, ascending: bool) -> Self {
        let infinity = match dtype {
            DType::F16 => Some(half::f16::INFINITY.to_bits().into()),
            DType::BF16 => Some(half::bf16::INFINITY.to_bits().into()),
            DType::F32 => Some(f32::INFINITY.to_bits().into()),
            DType::F64 => Some(f64::INFINITY.to_bits()),
            _ => None,
        };
        let sign = 1 << (8 * dtype.size() - 1);
        let flipped = if dtype.is_signed_int() { sign } else { 0 } ^ if ascending { 0 } else { sign | (sign - 1) };
        Self { infinity, sign, flipped }
    }

    /// Both zeros have one rank, and so have all NaNs.
    fn load(self, input: &TensorView, row: Row, ranks: &mut [u64]) {
        with_bits!(input.dtype, T => {
            let elements = input.elements::<T>();
            ranks.iter_mut().enumerate().for_each(|(index, rank)| *rank = widen(elements[row.at(index)]));
        });
        if let Some(infinity) = self.infinity {
            for rank in ranks.iter_mut() {
                let (size, is_negative) = (*rank & (self.sign - 1), *rank & self.sign != 0);
                let of_number = std::hint::select_unpredictable(is_negative, self.sign - size, self.sign + size);
                *rank = if size > infinity { self.sign + infinity + 1 } else { of_number };
            }
        }
        ranks.iter_mut().for_each(|rank| *rank ^= self.flipped);
    }
}

fn widen(bits: impl Into<u64>) -> u64 {
    bits.into()
}

/// A rank in the upper half, and an index in the lower.
trait Entry: Copy + Ord {
    const LAST: Self;

    fn new(rank: u64, index: usize) -> Self;
    fn index(self) -> usize;
}

macro_rules! entries {
    ($($entry:ty: $half:ty),*) => {$(
        impl Entry for $entry {
            const LAST: Self = Self::MAX;

            fn new(rank: u64, index: usize) -> Self {
                Self::from(rank) << <$half>::BITS | index as Self
            }

            fn index(self) -> usize {
                self as $half as usize
            }
        }
    )*};
}

entries!(u64: u32, u128: u64);

fn order_as<E: Entry>(
    input: &TensorView,
    axis: usize,
    ranking: Ranking,
    mut values: Option<&mut TensorMut>,
    mut indices: Option<&mut TensorMut>,
) -> Result<()> {
    let shape = values.as_ref().map(|to| to.shape).or(indices.as_ref().map(|to| to.shape)).unwrap_or(input.shape);
    let (size, kept) = (input.shape[axis], shape[axis]);
    let mut entries: Vec<E> = try_with_capacity(size.min(kept.saturating_mul(2).saturating_add(RUN)))?;
    let (mut ranks, mut places) = ([0; RUN], run_buffer::<i128>());
    for (source, target) in lanes(input.shape, axis).zip(lanes(shape, axis)) {
        entries.clear();
        // Once enough have been seen, most elements fall behind the worst that is kept and need no second look.
        let mut worst = E::LAST;
        runs(size, |offset, len| {
            ranking.load(input, source.skip(offset), &mut ranks[..len]);
            let run = ranks[..len].iter().zip(offset..).map(|(&rank, index)| E::new(rank, index));
            entries.extend(run.filter(|&entry| entry <= worst));
            if entries.len() > kept && (entries.len() / 2 >= kept || offset + len == size) {
                worst = *entries.select_nth_unstable(kept - 1).1;
                entries.truncate(kept);
            }
        });
        entries.sort_unstable();
        runs(kept, |offset, len| {
            places.iter_mut().zip(&entries[offset..]).for_each(|(place, entry)| *place = entry.index() as i128);
            if let Some(values) = &mut values {
                pick(input, source, &places[..len], values, target.skip(offset));
            }
            if let Some(indices) = &mut indices {
                i128::store(indices, target.skip(offset), &places[..len]);
            }
        });
    }
    Ok(())
}

fn pick(input: &TensorView, source: Row, places: &[i128], output: &mut TensorMut, target: Row) {
    with_bits!(input.dtype, T => {
        let (from, to) = (input.elements::<T>(), output.elements::<T>());
        places.iter().enumerate().for_each(|(index, &place)| to[target.at(index)] = from[source.at(place as usize)]);
    });
}
