//! Exact convolutions and matmuls of 8-bit integers with zero points.
//!
//! The data are made unsigned and the weights signed, which moves their zero points. The algorithms multiply those bytes
//! as they are; the zero points come in afterwards, through the total of each column of weights and each row of data.
//! Sums are `i32`, and wrap around.

mod depthwise;
mod direct;
mod epilogue;
mod outliers;
mod pack;
mod plan;
mod requantise;
mod task;
mod winograd;

use bytemuck::{cast_slice, cast_slice_mut};
pub use epilogue::{Curve, Epilogue, Parameter, Step};
use outliers::Outliers;
use plan::{Algorithm, Plan};

use super::shape::ConvShape;
use crate::Context;

/// The columns whose sums wait together for the epilogue. Every panel's width divides it.
const CHUNK: usize = 64;

/// 8-bit integers.
#[derive(Clone, Copy)]
pub struct Bytes<'a> {
    pub bytes: &'a [u8],
    pub is_signed: bool,
}

/// A convolution with no empty operand or result. Its scratch is counted in 32-bit words.
#[derive(Clone, Debug)]
pub struct IntConv {
    general: Plan,
    /// A faster one for weights with few [`outliers`]. The packed weights say which they are for.
    saturating: Option<Plan>,
}

impl IntConv {
    /// Plans for the instruction set and the threads of `cx`. Panics if the shape makes no sense.
    pub fn new(cx: &Context, shape: &ConvShape) -> Self {
        let general = Plan::new(cx, shape, false);
        let saturating = outliers::suit(&general, shape).then(|| Plan::new(cx, shape, true));
        Self { general, saturating }
    }

    /// The bytes that [`Self::pack`] writes: whole cache lines, which are read fastest from the start of one.
    pub fn packed_bytes(&self) -> usize {
        self.general.packing.bytes() + self.saturating.as_ref().map_or(0, |plan| outliers::bytes(&plan.packing))
    }

    pub fn scratch_len(&self) -> usize {
        self.general.scratch_len().max(self.saturating.as_ref().map_or(0, Plan::scratch_len))
    }

    /// Rearranges `weights`, for any batch and image. They have one zero point, or one for each output channel. Those of
    /// a depthwise convolution must be values that the weights could have.
    pub fn pack(&self, cx: &Context, weights: Bytes, zero_points: &[i32], packed: &mut [u8]) {
        let (packed, rest) = packed[..self.packed_bytes()].split_at_mut(self.general.packing.bytes());
        if let Some(Plan { packing, .. }) = &self.saturating {
            packing.pack(cx, weights, zero_points, packed);
            if outliers::take_out(packing, packed, cast_slice_mut(rest)) {
                return;
            }
        }
        self.general.packing.pack(cx, weights, zero_points, packed);
    }

    fn open<'a>(&'a self, packed: &'a [u8]) -> (&'a Plan, &'a [u8], Option<Outliers<'a>>) {
        let (packed, rest) = packed[..self.packed_bytes()].split_at(self.general.packing.bytes());
        match self.saturating.as_ref().zip(Outliers::open(cast_slice(rest))) {
            Some((plan, outliers)) => (plan, packed, Some(outliers)),
            None => (&self.general, packed, None),
        }
    }

    /// The name of the algorithm for some `packed` weights, for profiles and tests.
    pub fn algorithm(&self, packed: &[u8]) -> &'static str {
        match self.open(packed).0.algorithm {
            Algorithm::Direct => "direct",
            Algorithm::Saturating => "saturating",
            Algorithm::Tiles => "tiles",
            Algorithm::Depthwise => "depthwise",
            Algorithm::Winograd => "winograd",
        }
    }

    /// Undoes [`Self::pack`].
    pub fn unpack(&self, packed: &[u8], is_signed: bool, weights: &mut [u8]) {
        let (Plan { packing, .. }, packed, outliers) = self.open(packed);
        packing.unpack(packed, is_signed, weights, |panel, bytes| {
            outliers.iter().for_each(|x| x.put_back(packing, panel, bytes))
        });
    }

    /// Computes `output` from the data and their zero point. Where there is padding, that must be a value that the data
    /// could have. Panics if a slice is too short.
    pub fn run(
        &self,
        cx: &Context,
        data: (Bytes, i32),
        packed: &[u8],
        epilogue: &Epilogue,
        output: &mut [u8],
        scratch: &mut [f32],
    ) {
        let (plan, packed, outliers) = self.open(packed);
        plan.run(cx, data, (packed, outliers), epilogue, output, scratch);
    }
}
