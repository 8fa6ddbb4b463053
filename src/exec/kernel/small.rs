//! The kernels that need no planning to speak of.

use bytemuck::cast_slice_mut;
use irpass_kernels::{Context, indexing, random, scan};

use super::{Bound, floats};
use crate::exec::layout::{At, Extent, Extents};
use crate::ops::{self, FixedPoint, RandomKey};
use crate::support::Result;
use crate::tensor::DType;

/// Writes these as `int64`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sizes(pub Extents);

impl Sizes {
    pub(super) fn bind(&self, _: &Context, at: At) -> Result<Bound> {
        let values: Vec<i64> = self.0.iter().map(|&size| at.signed(size)).collect();
        Ok(Bound::sure(0, 0, move |call| call.writes[0].copy_from_slice(bytemuck::cast_slice(&values))))
    }
}

/// Reads a key, and writes `float32`s from 0 up to 1.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fractions {
    pub stream: i64,
}

impl Fractions {
    pub(super) fn bind(&self, _: &Context, _: At) -> Result<Bound> {
        let stream = self.stream;
        Ok(Bound::sure(0, 0, move |call| {
            let words = RandomKey::from_bytes(call.reads[0]).philox_words(stream);
            random::fractions(call.cx, words, cast_slice_mut(call.writes[0]));
        }))
    }
}

/// The fields are those of [`scan::Scan`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scan {
    pub shape: [Extent; 3],
    pub multiplies: bool,
    pub exclusive: bool,
    pub dtype: DType,
}

impl Scan {
    pub(super) fn bind(&self, _: &Context, at: At) -> Result<Bound> {
        let Self { shape, multiplies, exclusive, dtype } = *self;
        let scan = scan::Scan { shape: shape.map(|size| at.size(size)), multiplies, exclusive };
        Ok(Bound::sure(0, 0, move |call| scan.run(call.cx, dtype, call.reads[0], call.writes[0])))
    }
}

/// Writes, as `int64`, where the first `true` of each row stands, or the last.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FindFirst {
    pub row: Extent,
    pub from_end: bool,
}

impl FindFirst {
    pub(super) fn bind(&self, _: &Context, at: At) -> Result<Bound> {
        /// So many are tested without a branch.
        const CHUNK: usize = 256;
        let (row, from_end) = (at.size(self.row), self.from_end);
        let has_true = |chunk: &[u8]| chunk.iter().fold(0, |any, &flag| any | flag) != 0;
        Ok(Bound::sure(0, 0, move |call| {
            for (place, flags) in cast_slice_mut::<u8, i64>(call.writes[0]).iter_mut().zip(call.reads[0].chunks(row)) {
                let (mut chunks, is_true) = (flags.chunks(CHUNK), |&flag: &u8| flag != 0);
                let start =
                    CHUNK * if from_end { chunks.rposition(has_true) } else { chunks.position(has_true) }.unwrap_or(0);
                let mut near = flags[start..row.min(start + CHUNK)].iter();
                *place = (start + if from_end { near.rposition(is_true) } else { near.position(is_true) }.unwrap_or(0))
                    as i64;
            }
        }))
    }
}

/// Reads some scales and one more. Writes the significands that stand for each of those over that, and then the right shifts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FixedPoints;

impl FixedPoints {
    pub(super) fn bind(&self, _: &Context, _: At) -> Result<Bound> {
        Ok(Bound::new(|call| {
            let both = cast_slice_mut::<u8, i32>(call.writes[0]);
            let (significands, shifts) = both.split_at_mut(both.len() / 2);
            let (from, to) = (&floats(call.reads[0])[..shifts.len()], floats(call.reads[1])[0]);
            ops::check_scales(from, to)?;
            for ((&scale, significand), shift) in from.iter().zip(significands).zip(shifts) {
                let multiplier = FixedPoint::new(f64::from(scale) / f64::from(to));
                (*significand, *shift) = (multiplier.significand, 31 - multiplier.exponent);
            }
            Ok(())
        }))
    }
}

/// Reads some scales and one more. Writes each of those over that.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Ratios;

impl Ratios {
    pub(super) fn bind(&self, _: &Context, _: At) -> Result<Bound> {
        Ok(Bound::new(|call| {
            let ratios = cast_slice_mut::<u8, f32>(call.writes[0]);
            let (from, to) = (&floats(call.reads[0])[..ratios.len()], floats(call.reads[1])[0]);
            ratios.iter_mut().zip(from).for_each(|(ratio, scale)| *ratio = scale / to);
            ops::check_scales(from, to)
        }))
    }
}

/// Gives each of the integers in some bytes a byte of its own.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Unpack {
    pub bits: usize,
    pub is_signed: bool,
}

impl Unpack {
    pub(super) fn bind(&self, _: &Context, _: At) -> Result<Bound> {
        let Self { bits, is_signed } = *self;
        Ok(Bound::sure(0, 0, move |call| ops::unpack_bytes(call.reads[0], bits, is_signed, call.writes[0])))
    }
}

/// Reads bytes, and a table with a byte for each value that they can have.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LookUp;

impl LookUp {
    pub(super) fn bind(&self, _: &Context, _: At) -> Result<Bound> {
        Ok(Bound::sure(0, 0, |call| {
            let table = call.reads[1].first_chunk().expect("a table is whole");
            indexing::look_up(call.cx, table, call.reads[0], call.writes[0]);
        }))
    }
}
