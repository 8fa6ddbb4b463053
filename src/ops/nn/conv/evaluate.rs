//! Convolutions as matrix products. The patches of an image are a matrix with a row for each channel and tap, and a
//! column for each step of the window. For each sample and group, features = kernel * patches.

use irpass_kernels::Context;
use irpass_kernels::gemm::GemmShape;

use super::{Convolution, Role};
use crate::ir::{Operation, Ty};
use crate::ops::nn::layout::sizes;
use crate::ops::nn::summand::{Summand, load, store, summed_as};
use crate::support::{Result, try_vec, try_with_capacity};
use crate::tensor::{TensorMut, TensorView};

/// Stands for the element of a tap that lies on padding.
const PADDING: usize = usize::MAX;

pub fn evaluate(operation: &Operation, inputs: &[TensorView], outputs: &mut [TensorMut]) -> Result<()> {
    if inputs.iter().any(TensorView::is_empty) {
        outputs[0].bytes.fill(0);
        return Ok(());
    }
    let convolution = Convolution::of(operation, &[Ty::of(inputs[0]), Ty::of(inputs[1])])?;
    summed_as!(outputs[0].dtype, convolve(&convolution, inputs, &mut outputs[0]))
}

fn convolve<T: Summand>(convolution: &Convolution, inputs: &[TensorView], output: &mut TensorMut) -> Result<()> {
    let [first, second, result] = convolution.in_call_order().map(|side| side.layout.order());
    let (first, second) = (load::<T>(inputs[0], &first)?, load::<T>(inputs[1], &second)?);
    let mut sums = try_vec(T::default(), output.view().len())?;

    let (image, kernel) = (sizes(&convolution.image.dims), sizes(&convolution.kernel.dims));
    let groups = convolution.groups;
    let plane: usize = image[2..].iter().product();
    let (filters, depth) = (kernel[0] / groups, kernel[1..].iter().product::<usize>());
    let steps: usize = sizes(&convolution.features.dims[2..]).iter().product();
    let sources = sources(convolution)?;
    let mut patches = try_vec(T::default(), depth.saturating_mul(steps))?;

    let (cx, kernel_len, features_len) = (Context::new(1), filters * depth, filters * steps);
    let shape = match convolution.role {
        Role::Forward => GemmShape::contiguous(filters, steps, depth, false, false),
        Role::Transposed => GemmShape::contiguous(depth, steps, filters, true, false),
        Role::Weights => GemmShape::contiguous(filters, depth, steps, false, true),
    };
    let mut of_sample = try_vec(T::default(), if convolution.role == Role::Weights { kernel_len } else { 0 })?;
    for part in 0..image[0] * groups {
        let channels = part * kernel[1] * plane..(part + 1) * kernel[1] * plane;
        let (kernel, features) = (part % groups * kernel_len, part * features_len);
        match convolution.role {
            Role::Forward => {
                gather(&first[channels], plane, &sources, &mut patches);
                T::PRODUCT(&cx, &shape, &second[kernel..], &patches, &mut sums[features..]);
            }
            Role::Transposed => {
                T::PRODUCT(&cx, &shape, &second[kernel..], &first[features..], &mut patches);
                scatter(&patches, &sources, plane, &mut sums[channels]);
            }
            Role::Weights => {
                gather(&second[channels], plane, &sources, &mut patches);
                T::PRODUCT(&cx, &shape, &first[features..], &patches, &mut of_sample);
                sums[kernel..].iter_mut().zip(&of_sample).for_each(|(sum, &term)| *sum = sum.plus(term));
            }
        }
    }
    store(&sums, &result, output);
    Ok(())
}

/// The element of one channel under each tap at each step, tap by tap.
fn sources(convolution: &Convolution) -> Result<Vec<usize>> {
    let [image, features, kernel] =
        [&convolution.image, &convolution.features, &convolution.kernel].map(|side| sizes(&side.dims[2..]));
    let (mut sources, mut steps) = (vec![0], 1);
    for (axis, window) in convolution.windows.iter().enumerate() {
        let mut finer = try_with_capacity(sources.len().saturating_mul(kernel[axis]).saturating_mul(features[axis]))?;
        for outer_tap in sources.chunks(steps) {
            for tap in 0..kernel[axis] {
                for &outer in outer_tap {
                    finer.extend((0..features[axis]).map(|step| match usize::try_from(window.position(step, tap)) {
                        Ok(position) if position < image[axis] && outer != PADDING => outer * image[axis] + position,
                        _ => PADDING,
                    }));
                }
            }
        }
        (sources, steps) = (finer, steps * features[axis]);
    }
    Ok(sources)
}

fn gather<T: Summand>(channels: &[T], plane: usize, sources: &[usize], patches: &mut [T]) {
    for (channel, rows) in channels.chunks(plane).zip(patches.chunks_mut(sources.len())) {
        for (patch, &source) in rows.iter_mut().zip(sources) {
            *patch = if source == PADDING { T::default() } else { channel[source] };
        }
    }
}

fn scatter<T: Summand>(patches: &[T], sources: &[usize], plane: usize, channels: &mut [T]) {
    for (channel, rows) in channels.chunks_mut(plane).zip(patches.chunks(sources.len())) {
        for (&patch, &source) in rows.iter().zip(sources) {
            if source != PADDING {
                channel[source] = channel[source].plus(patch);
            }
        }
    }
}
