//! Integer convolutions in which each channel sees only itself: a vector is a run of channels.

use super::CHUNK;
use super::plan::Plan;
use super::task::Task;
use crate::simd::{Simd, Vector};

/// The pixels and the vectors of a tile.
const PIXELS: usize = 4;
const VECTORS: usize = 2;

impl Task<'_> {
    pub(super) fn depthwise<S: Simd>(&self, simd: S, window: &mut [f32], sums: &mut [f32]) {
        let (Plan { packing, segments, .. }, (data, rows)) = (self.plan, self.open::<u8>(window));
        let (weights, pitch) = packing.taps(self.packed);
        self.for_each_chunk((data, &rows), &self.output_rows(), sums, &mut |channels, sums| {
            simd.vectorize(
                #[inline(always)]
                || {
                    for (rows, sums) in rows.chunks(PIXELS).zip(sums.chunks_exact_mut(PIXELS * CHUNK)) {
                        // A short tile repeats its last pixel.
                        let rows = std::array::from_fn(|pixel| rows[pixel.min(rows.len() - 1)]);
                        for channel in channels.clone().step_by(VECTORS * S::LANES) {
                            let (data, weights) = (data[channel..].as_ptr(), weights[channel..].as_ptr());
                            let sums = sums[channel - channels.start..].as_mut_ptr();
                            // SAFETY: the window has room after its last pixel, and the others are whole chunks wide.
                            unsafe { tile(simd, data, rows, segments, (weights, pitch), sums) };
                        }
                    }
                },
            );
        });
    }
}

#[inline(always)]
unsafe fn tile<S: Simd>(
    simd: S,
    data: *const u8,
    rows: [usize; PIXELS],
    taps: &[usize],
    (mut weights, pitch): (*const f32, usize),
    to: *mut f32,
) {
    let mut sums = [[simd.zero(); VECTORS]; PIXELS];
    // SAFETY: the caller vouches for whole vectors at every address.
    unsafe {
        for &tap in taps {
            for v in 0..VECTORS {
                let factors = simd.read(weights.add(v * S::LANES));
                for (sums, row) in sums.iter_mut().zip(rows) {
                    sums[v] = simd.read_u8(data.add(row + tap + v * S::LANES)).int_dot_pairs(factors, sums[v]);
                }
            }
            weights = weights.wrapping_add(pitch);
        }
        for (pixel, sums) in sums.into_iter().enumerate() {
            for (v, sum) in sums.into_iter().enumerate() {
                sum.write(to.add(pixel * CHUNK + v * S::LANES));
            }
        }
    }
}
