//! Matmuls and convolutions of 8-bit integers with zero points, with their epilogues.

use std::sync::Arc;

use bytemuck::cast_slice;
use irpass_kernels::Context;
use irpass_kernels::conv::integer::{Bytes, Epilogue, IntConv, Step};

use super::convolution::flops_of;
use super::weight::Pack;
use super::{Bound, Convolution, Packer, Packing, floats_mut};
use crate::exec::layout::At;
use crate::support::Result;

/// Reads the data, the weights, the zero point of the former and those of the latter, and then what its steps name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct IntegerConvolution {
    pub shape: Convolution,
    /// Of the data and of the weights.
    pub is_signed: [bool; 2],
    /// The weights have one, or one for each channel.
    pub zero_points: usize,
    /// Whether the weights and their zero points are constants, and so packed once.
    pub is_constant: bool,
    pub steps: Vec<Step>,
    pub gives_bytes: bool,
}

const DATA_ZERO_POINT: usize = 2;
const WEIGHTS: [usize; 2] = [1, 3];

struct Loops {
    conv: IntConv,
    is_signed: bool,
    zero_points: usize,
}

impl Pack for Loops {
    fn bytes(&self) -> usize {
        self.conv.packed_bytes()
    }

    fn pack(&self, cx: &Context, sources: &[&[u8]], packed: &mut [u8]) {
        let weights = Bytes { bytes: sources[0], is_signed: self.is_signed };
        self.conv.pack(cx, weights, &cast_slice(sources[1])[..self.zero_points], packed);
    }

    fn unpack(&self, _: &Context, _: usize, packed: &[u8], plain: &mut [u8]) -> Result<()> {
        self.conv.unpack(packed, self.is_signed, plain);
        Ok(())
    }
}

impl IntegerConvolution {
    pub(super) fn bind(&self, cx: &Context, at: At) -> Result<Bound> {
        let Self { is_signed: [has_signed_data, is_signed], zero_points, is_constant, gives_bytes, .. } = *self;
        let (shape, steps) = (self.shape.shape(at), self.steps.clone());
        let loops = Arc::new(Loops { conv: IntConv::new(cx, &shape), is_signed, zero_points });
        let packing = Packing::Integers { kernel: Box::new(self.shape.kernel), zero_points };
        let packer = is_constant.then(|| Packer::new(packing, WEIGHTS, loops.clone()));
        let own_bytes = if is_constant { 0 } else { loops.bytes() };
        let bound =
            Bound::sure(loops.conv.scratch_len().saturating_add(own_bytes / 4), flops_of(&shape), move |call| {
                let (own, scratch) = call.scratch.split_at_mut(own_bytes);
                if !is_constant {
                    loops.pack(call.cx, &WEIGHTS.map(|read| call.reads[read]), own);
                }
                let packed = if is_constant { call.reads[WEIGHTS[0]] } else { own };
                let data = Bytes { bytes: call.reads[0], is_signed: has_signed_data };
                let data = (data, cast_slice(call.reads[DATA_ZERO_POINT])[0]);
                let epilogue = Epilogue { steps: &steps, operands: call.reads, gives_bytes };
                loops.conv.run(call.cx, data, packed, &epilogue, call.writes[0], floats_mut(scratch));
            });
        Ok(Bound { packer, ..bound })
    }
}
