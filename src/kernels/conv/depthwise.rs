//! Convolutions in which each channel sees only itself: a vector is a run of channels.
//!
//! A task first lists the address of each tap of each of its pixels, that of a row of zeros for padding. The loop
//! over the channels then knows nothing of strides, dilations or borders.

use std::ops::Range;

use super::Operands;
use super::shape::{Axis, Correlation, dot, unravel};
use super::window::{Boxes, Region};
use crate::gemm::block::{MAX_ROWS, Rows, part};
use crate::gemm::epilogue::Finish;
use crate::gemm::workers;
use crate::simd::{Isa, MAX_LANES, Simd, Vector};
use crate::{Context, dispatch, with_simd};

/// The pixels that share each load of the weights.
const TILE_PIXELS: usize = 6;

/// The addresses that a task should list at most, to leave the first-level cache to the input.
const TABLE_ENTRIES: usize = 1024;

/// The channels that a wide kernel takes along a line at once, so that its weights and its window stay in that cache.
const WIDE_BLOCK_CHANNELS: usize = 2 * MAX_LANES;

#[derive(Clone, Debug)]
pub(super) struct Depthwise {
    isa: Isa,
    shape: Correlation,
    boxes: Boxes,
    workers: usize,
}

struct Task<'a> {
    /// By tap and pixel, the address of the first channel.
    table: &'a [*const f32],
    weights: *const f32,
    channels: usize,
    finish: &'a Finish,
    c_rows: &'a [usize],
    /// The pixels in each line.
    width: usize,
    /// The axis along them.
    axis: &'a Axis,
}

pub(super) fn cycles(isa: Isa, shape: &Correlation) -> usize {
    crate::gemm::cycles(isa, [shape.pixels(), shape.groups.next_multiple_of(isa.lanes()), shape.taps() + 6])
}

impl Depthwise {
    pub fn new(cx: &Context, shape: Correlation) -> Self {
        let workers = workers(cx, cycles(cx.isa(), &shape));
        let pixels = (TABLE_ENTRIES / shape.taps().max(1)).min(shape.pixels().div_ceil(2 * workers - 1));
        let boxes = Boxes::new(shape.sizes(), pixels.clamp(3 * TILE_PIXELS, MAX_ROWS));
        Self { isa: cx.isa(), shape, boxes, workers }
    }

    pub fn packed_len(&self) -> usize {
        (self.shape.taps() + 1) * self.shape.groups
    }

    /// Room for the table, however it is aligned.
    fn worker_scratch(&self) -> usize {
        (self.shape.taps() * self.boxes.pixels() + 1) * size_of::<*const f32>().div_ceil(size_of::<f32>())
    }

    pub fn scratch_len(&self) -> usize {
        self.workers * self.worker_scratch()
    }

    /// A row of channels per tap, and one of zeros; `weight` is given the channel and the weight's offset.
    pub fn pack(&self, weight: impl Fn(usize, usize) -> f32, packed: &mut [f32]) {
        let shape = &self.shape;
        let (taps, zeros) = packed.split_at_mut(shape.taps() * shape.groups);
        zeros.fill(0.0);
        for (tap, row) in taps.chunks_exact_mut(shape.groups).enumerate() {
            let start = shape.weight_offset(0, tap);
            for (group, packed) in row.iter_mut().enumerate() {
                *packed = weight(group, start + group * shape.weight_group);
            }
        }
    }

    /// # Safety
    /// See [`Operands`].
    pub unsafe fn run(&self, cx: &Context, operands: &Operands, scratch: &mut [f32]) {
        let (shape, cycles) = (&self.shape, cycles(self.isa, &self.shape));
        cx.for_each_with_scratch(self.boxes.count(), cycles, scratch, self.worker_scratch(), |index, scratch| {
            let (region, mut c_rows) = (self.boxes.region(index), Rows::new());
            region.output_offsets(shape, &mut c_rows);
            // SAFETY: any bits are a valid raw pointer, and the other way round.
            let table = &mut unsafe { scratch.align_to_mut() }.1[..shape.taps() * c_rows.len()];
            let zeros = operands.packed[shape.taps() * shape.groups..].as_ptr();
            dispatch!(self.isa, |_simd| self.list_taps(&region, operands.input.as_ptr(), zeros, table));
            let task = Task {
                table,
                weights: operands.packed.as_ptr(),
                channels: shape.groups,
                finish: &operands.finish,
                c_rows: &c_rows,
                width: region.extents[3],
                axis: &shape.axes[2],
            };
            // SAFETY: the table holds pixels of the input, and no two tasks have an output in common.
            with_simd!(self.isa, |simd| unsafe {
                task.run(simd);
                operands.finish.complete(simd, &c_rows, 0, shape.groups);
            });
        });
    }

    #[inline(always)]
    fn list_taps(&self, region: &Region, input: *const f32, zeros: *const f32, table: &mut [*const f32]) {
        let ([planes, lines, axis], strides) = (&self.shape.axes, self.shape.input_strides());
        let (width, pixels) = (region.extents[3], region.extents.iter().product::<usize>());
        for (tap, table) in table.chunks_exact_mut(pixels).enumerate() {
            let [tap_z, tap_y, tap_x] = self.shape.tap(tap);
            let (first, mut table) = (axis.source(region.start[3], tap_x), table.chunks_exact_mut(width));
            for image in region.range(0) {
                for z in region.range(1).map(|z| planes.source(z, tap_z)) {
                    for (y, table) in region.range(2).map(|y| lines.source(y, tap_y)).zip(&mut table) {
                        if z >= planes.input || y >= lines.input {
                            table.fill(zeros);
                            continue;
                        }
                        let line = input.wrapping_add(dot([image, z, y, 0], strides));
                        let (mut x, mut address) = (first, line.wrapping_add(first.wrapping_mul(strides[3])));
                        for entry in table {
                            *entry = if x < axis.input { address } else { zeros };
                            x = x.wrapping_add(axis.stride);
                            address = address.wrapping_add(axis.stride.wrapping_mul(strides[3]));
                        }
                    }
                }
            }
        }
    }
}

impl Task<'_> {
    unsafe fn run<S: Simd>(&self, simd: S) {
        macro_rules! tiles {
            (<$($shape:tt),*>($pixels:expr, $channels:expr)) => {
                if !$pixels.is_empty() && !$channels.is_empty() {
                    simd.vectorize(
                        #[inline(always)]
                        // SAFETY: the caller vouches for the task.
                        || unsafe { self.tiles::<S, $($shape),*>(simd, $pixels.clone(), $channels.clone()) },
                    )
                }
            };
        }
        let pixels = self.c_rows.len();
        let (tiled, untiled) = (0..pixels - pixels % TILE_PIXELS, pixels - pixels % TILE_PIXELS..pixels);
        let paired = 0..self.channels - self.channels % (2 * S::LANES);
        // Any width from six on is a sum of fours and threes.
        macro_rules! lines {
            ($taps:literal, $stride:literal) => {{
                let block = if $taps > 3 { WIDE_BLOCK_CHANNELS } else { self.channels.max(1) };
                for channels in (0..paired.end.div_ceil(block)).map(|index| part(index, block, paired.end)) {
                    for line in (0..pixels).step_by(self.width) {
                        let end = line + self.width;
                        let threes = end - 3 * (self.width.next_multiple_of(4) - self.width)..end;
                        tiles!(<4, 2, $taps, $stride>((line..threes.start), channels));
                        tiles!(<3, 2, $taps, $stride>(threes, channels));
                    }
                }
            }};
        }
        match (self.axis.kernel, self.axis.stride, self.axis.dilation, self.width) {
            (3, 1, 1, 6..) => lines!(3, 1),
            (3, 2, 1, 6..) => lines!(3, 2),
            (5, 1, 1, 6..) => lines!(5, 1),
            (5, 2, 1, 6..) => lines!(5, 2),
            (7, 1, 1, 6..) => lines!(7, 1),
            _ => {
                tiles!(<TILE_PIXELS, 2, 1, 1>(tiled, paired));
                tiles!(<1, 2, 1, 1>(untiled, paired));
            }
        }
        let rest = paired.end..self.channels;
        tiles!(<TILE_PIXELS, 1, 1, 1>(tiled, rest));
        tiles!(<1, 1, 1, 1>(untiled, rest));
    }

    /// Goes `P` pixels, `V` vectors and `TAPS` taps at a time; only single vectors may be partial.
    ///
    /// Several taps share their loads. They must be adjacent, and the pixels in one line, `STRIDE` inputs apart.
    #[inline(always)]
    unsafe fn tiles<S: Simd, const P: usize, const V: usize, const TAPS: usize, const STRIDE: usize>(
        &self,
        simd: S,
        pixels: Range<usize>,
        channels: Range<usize>,
    ) {
        let (pitch, row, finish) = (self.c_rows.len(), self.channels, *self.finish);
        let end = self.table.as_ptr_range().end;
        for (tile, c_rows) in self.c_rows[pixels.clone()].as_chunks::<P>().0.iter().enumerate() {
            let mut channel = channels.start;
            while channel < channels.end {
                let lanes = if V == 1 { S::LANES.min(channels.end - channel) } else { S::LANES };
                let mut sums = [[simd.zero(); V]; P];
                let mut sources = self.table.as_ptr().wrapping_add(pixels.start + tile * P);
                let mut weights = self.weights.wrapping_add(channel);
                // SAFETY: the table has a row and the weights have one for each tap; all rows have these channels.
                unsafe {
                    while sources < end {
                        let mut factors = [[simd.zero(); V]; TAPS];
                        for (tap, factors) in factors.iter_mut().enumerate() {
                            *factors = read(simd, weights.add(tap * row), lanes);
                        }
                        for column in 0..(P - 1) * STRIDE + TAPS {
                            let pixel = (column / STRIDE).min(P - 1);
                            let source = sources.add((column - pixel * STRIDE) * pitch + pixel).read();
                            let values = read(simd, source.add(channel), lanes);
                            for (pixel, sums) in sums.iter_mut().enumerate() {
                                if let Some(factors) = factors.get(column.wrapping_sub(pixel * STRIDE)) {
                                    accumulate::<_, V>(sums, &values, factors);
                                }
                            }
                        }
                        (sources, weights) = (sources.wrapping_add(TAPS * pitch), weights.wrapping_add(TAPS * row));
                    }
                    finish.write(simd, sums, c_rows, channel, lanes);
                }
                channel += V * S::LANES;
            }
        }
    }
}

#[inline(always)]
unsafe fn read<S: Simd, const V: usize>(simd: S, from: *const f32, lanes: usize) -> [S::F32; V] {
    let mut vectors = [simd.zero(); V];
    for (v, vector) in vectors.iter_mut().enumerate() {
        // SAFETY: the caller vouches for the floats.
        *vector = unsafe { simd.read_lanes(from.add(v * S::LANES), lanes) };
    }
    vectors
}

#[inline(always)]
fn accumulate<F: Vector, const V: usize>(sums: &mut [F; V], values: &[F; V], weights: &[F; V]) {
    for v in 0..V {
        sums[v] = values[v].mul_add(weights[v], sums[v]);
    }
}

/// Sums the weights' gradient over some output lines, counted through all images, into a row of channels per tap.
pub(super) fn weight_gradient(
    isa: Isa,
    shape: &Correlation,
    lines: Range<usize>,
    [input, gradient]: [&[f32]; 2],
    sums: &mut [f32],
) {
    let ([images, planes, height, _], axis, channels) = (shape.sizes(), shape.axes[2], shape.groups);
    sums.fill(0.0);
    for line in lines {
        let [image, z, y] = unravel(line, [images, planes, height]);
        for (tap, sums) in sums.chunks_exact_mut(channels).enumerate() {
            let [tap_z, tap_y, tap_x] = shape.tap(tap);
            let pixels = axis.outputs_inside(tap_x);
            let (source_z, source_y) = (shape.axes[0].source(z, tap_z), shape.axes[1].source(y, tap_y));
            if source_z < shape.axes[0].input && source_y < shape.axes[1].input && !pixels.is_empty() {
                let source = [image, source_z, source_y, axis.source(pixels.start, tap_x)];
                let input = &input[dot(source, shape.input_strides())..];
                let gradient = &gradient[dot([image, z, y, pixels.start], shape.output_strides())..];
                let gradient = &gradient[..pixels.len() * channels];
                dispatch!(isa, |simd| add_products(simd, input, axis.stride * channels, gradient, sums));
            }
        }
    }
}

/// Adds to `sums` each row of `gradient` times a row of `input`; those are `stride` apart.
#[inline(always)]
fn add_products<S: Simd>(simd: S, input: &[f32], stride: usize, gradient: &[f32], sums: &mut [f32]) {
    let (channels, pixels) = (sums.len(), gradient.len() / sums.len());
    assert!((pixels - 1) * stride + channels <= input.len());
    let mut channel = 0;
    macro_rules! columns {
        ($vectors:literal, $lanes:expr) => {
            // SAFETY: the channels exist in `sums`, and in every row of the others, as checked above.
            unsafe {
                let mut totals = read::<S, $vectors>(simd, sums.as_ptr().add(channel), $lanes);
                for pixel in 0..pixels {
                    let values = read(simd, input.as_ptr().add(pixel * stride + channel), $lanes);
                    let factors = read(simd, gradient.as_ptr().add(pixel * channels + channel), $lanes);
                    accumulate::<_, $vectors>(&mut totals, &values, &factors);
                }
                for total in totals {
                    let lanes = $lanes;
                    total.write_lanes(sums.as_mut_ptr().add(channel), lanes);
                    channel += lanes;
                }
            }
        };
    }
    while channel + 4 * S::LANES <= channels {
        columns!(4, S::LANES);
    }
    while channel < channels {
        columns!(1, S::LANES.min(channels - channel));
    }
}
