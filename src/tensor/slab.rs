//! Storage for tensors that are made one after another and live about equally long, such as a plan's packed weights.
//!
//! Most are smaller than a huge page. Side by side they get huge pages all the same, which the system hands out about
//! five times faster than small ones.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;

use super::storage::{ALIGNMENT, HUGE_PAGE};
use super::{DType, Storage, Tensor};
use crate::support::Result;

/// Tensors have storage of their own until they add up to this, so a small model wastes no huge page.
const MIN_BLOCK: usize = 2 * HUGE_PAGE;

/// A block goes with the last of its tensors, so this bounds what one of them can hold back.
const MAX_BLOCK: usize = 16 * HUGE_PAGE;

#[derive(Default)]
pub struct Slab {
    /// The block that is being filled, and how many of its bytes are taken.
    open: Option<(Arc<Storage>, usize)>,
    total: usize,
}

impl Slab {
    /// A vector of `len` bytes, made by letting `fill` write over zeros.
    pub fn filled(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) -> Result<Tensor> {
        self.total = self.total.saturating_add(len);
        if self.total < MIN_BLOCK || len > MAX_BLOCK / 2 {
            return Tensor::filled(DType::U8, &[len], |tensor| fill(tensor.bytes));
        }
        let (block, taken) = match self.open.take() {
            Some((block, taken)) if len <= block.len() - taken => (block, taken),
            _ => (Arc::new(Storage::zeroed(self.total.min(MAX_BLOCK).next_multiple_of(HUGE_PAGE), None)?), 0),
        };
        self.open = Some((Arc::clone(&block), (taken + len).next_multiple_of(ALIGNMENT)));
        // SAFETY: the part lies in the block, which it keeps alive and which is only ever used in parts. No part is
        // handed out twice, and this one is not written again.
        let part = unsafe {
            let start = NonNull::new_unchecked(block.as_ptr().add(taken));
            fill(std::slice::from_raw_parts_mut(start.as_ptr(), len));
            Storage::lent(start, len, Box::new(block))
        };
        Tensor::from_storage(DType::U8, &[len], part)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_are_aligned_apart_and_outlive_the_slab() {
        let (mut slab, lens) = (Slab::default(), [100, MIN_BLOCK - 7, 0, 3, HUGE_PAGE + 1, 999, MAX_BLOCK, 5 << 20, 1]);
        let make = |(len, mark)| {
            let tensor = slab.filled(len, |bytes| {
                assert!(bytes == vec![0; len]);
                bytes.fill(mark);
            });
            tensor.unwrap()
        };
        let tensors = Vec::from_iter(lens.into_iter().zip(1..).map(make));
        drop(slab);
        for ((tensor, len), mark) in tensors.iter().zip(lens).zip(1..) {
            assert!(tensor.bytes() == vec![mark; len] && tensor.bytes().as_ptr().addr().is_multiple_of(ALIGNMENT));
        }
    }
}
