//! Boxes of output pixels, and the part of the input that each one reads.
//!
//! The micro-kernel knows no padding: a pixel's tap is at the pixel's offset plus the tap's. Where a convolution
//! has padding, the input of a box is copied to a small window that holds the zeros.

use std::ops::Range;

use super::shape::{Axis, Correlation, dot, inside, unravel};
use crate::gemm::block::{Rows, even_part};

/// The output pixels split into boxes, each of which is contiguous in a dense output.
#[derive(Clone, Copy, Debug)]
pub(super) struct Boxes {
    sizes: [usize; 4],
    extents: [usize; 4],
}

/// One box: its first image and pixel, and how many it has of each.
#[derive(Clone, Copy)]
pub(super) struct Region {
    pub start: [usize; 4],
    pub extents: [usize; 4],
}

impl Boxes {
    /// Boxes of at most `pixels` pixels.
    pub fn new(sizes: [usize; 4], mut pixels: usize) -> Self {
        let mut extents = [1; 4];
        for i in (0..4).rev() {
            extents[i] = even_part(sizes[i], pixels, 1);
            pixels /= sizes[i].max(1);
        }
        Self { sizes, extents }
    }

    /// The most pixels in one box.
    pub fn pixels(&self) -> usize {
        self.extents.iter().product()
    }

    fn counts(&self) -> [usize; 4] {
        std::array::from_fn(|i| self.sizes[i].div_ceil(self.extents[i]))
    }

    pub fn count(&self) -> usize {
        self.counts().iter().product()
    }

    pub fn region(&self, index: usize) -> Region {
        let place = unravel(index, self.counts());
        let start: [usize; 4] = std::array::from_fn(|i| place[i] * self.extents[i]);
        Region { start, extents: std::array::from_fn(|i| self.extents[i].min(self.sizes[i] - start[i])) }
    }
}

impl Region {
    pub fn range(&self, axis: usize) -> Range<usize> {
        self.start[axis]..self.start[axis] + self.extents[axis]
    }

    /// Appends the offset of each pixel in the output.
    pub fn output_offsets(&self, shape: &Correlation, rows: &mut Rows) {
        let strides = shape.output_strides();
        self.offsets(shape.out_start + dot(self.start, strides), strides, self.extents[3], rows);
    }

    /// Appends, for each line of pixels, the offsets of its first `count`.
    pub fn offsets(&self, start: usize, strides: [usize; 4], count: usize, rows: &mut Rows) {
        for image in 0..self.extents[0] {
            for plane in 0..self.extents[1] {
                for line in 0..self.extents[2] {
                    rows.extend(start + dot([image, plane, line, 0], strides), strides[3], count);
                }
            }
        }
    }
}

/// Where the input of a box lies: in a copy, or in the input itself.
#[derive(Clone, Copy, Debug)]
pub(super) struct Window {
    /// The elements of the copy; zero if there is none.
    pub len: usize,
    /// From one image, or output pixel along an axis, to the next.
    pub pixel_strides: [usize; 4],
    pub tap_strides: [usize; 3],
    slot_strides: [usize; 3],
    /// Whether an axis has a slot for each tap of each pixel, because that takes fewer than the span they read.
    unfolded: [bool; 3],
}

fn span(axis: &Axis, pixels: usize) -> usize {
    (pixels - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1
}

impl Window {
    /// For a correlation without padding, or without any input to read.
    pub fn in_place(shape: &Correlation) -> Self {
        let [image, slot_strides @ ..] = shape.input_strides();
        Self::with_strides(shape, 0, image, slot_strides, [false; 3])
    }

    /// A copy of `channels` channels.
    pub fn copied(shape: &Correlation, boxes: &Boxes, channels: usize) -> Self {
        let (mut slot_strides, mut unfolded, mut stride) = ([0; 3], [false; 3], channels);
        for (i, axis) in shape.axes.iter().enumerate().rev() {
            let (span, taps) = (span(axis, boxes.extents[i + 1]), boxes.extents[i + 1] * axis.kernel);
            (slot_strides[i], unfolded[i]) = (stride, taps < span);
            stride = stride.saturating_mul(span.min(taps));
        }
        Self::with_strides(shape, stride.saturating_mul(boxes.extents[0]), stride, slot_strides, unfolded)
    }

    fn with_strides(shape: &Correlation, len: usize, image: usize, slots: [usize; 3], unfolded: [bool; 3]) -> Self {
        let (mut pixel_strides, mut tap_strides) = ([image; 4], [0; 3]);
        for (i, axis) in shape.axes.iter().enumerate() {
            let (pixel, tap) = if unfolded[i] { (axis.kernel, 1) } else { (axis.stride, axis.dilation) };
            (pixel_strides[i + 1], tap_strides[i]) = (pixel * slots[i], tap * slots[i]);
        }
        Self { len, pixel_strides, tap_strides, slot_strides: slots, unfolded }
    }

    /// The address of the first of `channels` at the first tap of the region's first pixel.
    pub fn open(
        &self,
        shape: &Correlation,
        region: &Region,
        channels: Range<usize>,
        input: &[f32],
        copy: &mut [f32],
    ) -> *const f32 {
        if self.len == 0 {
            return input.as_ptr().wrapping_add(dot(region.start, self.pixel_strides) + channels.start);
        }
        self.fill(shape, region, channels, input, copy, (0.0, |from, to: &mut [f32]| to.copy_from_slice(from)));
        copy.as_ptr()
    }

    /// Makes the copy, given the padding and a function that converts a run of the input.
    pub fn fill<A, B: Copy>(
        &self,
        shape: &Correlation,
        region: &Region,
        channels: Range<usize>,
        input: &[A],
        copy: &mut [B],
        how @ (padding, _): (B, impl Fn(&[A], &mut [B]) + Copy),
    ) {
        let strides = shape.input_strides();
        let line_len = self.slots(shape, region, 2).len() * self.slot_strides[2];
        for image in 0..region.extents[0] {
            for (plane, z) in self.slots(shape, region, 0).enumerate() {
                for (line, y) in self.slots(shape, region, 1).enumerate() {
                    let at = image * self.pixel_strides[0] + dot([plane, line, 0], self.slot_strides);
                    let line = &mut copy[at..at + line_len];
                    if z < shape.axes[0].input && y < shape.axes[1].input {
                        let source = &input[dot([region.start[0] + image, z, y, 0], strides)..];
                        self.copy_line(shape, region, channels.clone(), source, line, how);
                    } else {
                        line.fill(padding);
                    }
                }
            }
        }
    }

    /// The input coordinate of each slot along axis `i`.
    fn slots(&self, shape: &Correlation, region: &Region, i: usize) -> impl ExactSizeIterator<Item = usize> {
        let (axis, unfolded) = (shape.axes[i], self.unfolded[i]);
        let (first, pixels) = (region.start[i + 1], region.extents[i + 1]);
        (0..if unfolded { pixels * axis.kernel } else { span(&axis, pixels) }).map(move |slot| {
            if unfolded {
                axis.source(first + slot / axis.kernel, slot % axis.kernel)
            } else {
                axis.source(first, 0).wrapping_add(slot)
            }
        })
    }

    fn copy_line<A, B: Copy>(
        &self,
        shape: &Correlation,
        region: &Region,
        channels: Range<usize>,
        source: &[A],
        line: &mut [B],
        (padding, convert): (B, impl Fn(&[A], &mut [B])),
    ) {
        let (axis, pixel, slot) = (&shape.axes[2], shape.groups * shape.inputs, self.slot_strides[2]);
        if !self.unfolded[2] && channels.len() == pixel {
            let first = axis.source(region.start[3], 0);
            let present = inside(first as isize, 1, line.len() / slot, axis.input);
            line[..present.start * slot].fill(padding);
            line[present.end * slot..].fill(padding);
            if !present.is_empty() {
                let source = &source[first.wrapping_add(present.start) * pixel..][..present.len() * pixel];
                convert(source, &mut line[present.start * slot..present.end * slot]);
            }
            return;
        }
        for (slot, x) in line.chunks_exact_mut(slot).zip(self.slots(shape, region, 2)) {
            if x < axis.input {
                convert(&source[x * pixel..][channels.clone()], &mut slot[..channels.len()]);
            } else {
                slot.fill(padding);
            }
        }
    }
}
