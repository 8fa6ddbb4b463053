//! Convolutions and their gradients, on channels-last tensors.
//!
//! A plan chooses its algorithm from the shape, says how much memory it needs, and then runs without allocating.

mod depthwise;
mod direct;
pub mod integer;
mod pack;
mod shape;
#[cfg(test)]
mod tests;
mod weight_gradient;
mod window;
mod winograd;

pub use shape::{ConvAxis, ConvShape, WeightStrides};
pub use weight_gradient::ConvWeightGradient;

use crate::Context;
use crate::gemm::epilogue::Finish;
use crate::gemm::pack::ALIGNMENT;
use crate::gemm::storage::Storage;
use crate::gemm::{Epilogue, Gemm, Rhs};
use crate::subnormal::{self, Lines, Shifts};
use depthwise::Depthwise;
use direct::Direct;
use shape::Correlation;
use winograd::Winograd;

/// How often the weights are packed, which bears on the choice of algorithm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Weights {
    Constant,
    PerRun,
}

/// A convolution, or the gradient of its input.
#[derive(Clone, Debug)]
pub struct Conv {
    /// Between them they write each output once.
    phases: Vec<Phase>,
    input_len: usize,
    output_len: usize,
    channels: usize,
}

#[derive(Clone, Debug)]
enum Phase {
    Matmul(Gemm),
    Direct(Direct),
    Depthwise(Depthwise),
    Winograd(Winograd),
}

/// What an algorithm's `run` works on. The input and the output of `finish` must hold their whole tensors, and
/// `packed` the algorithm's `packed_len`.
struct Operands<'a> {
    input: &'a [f32],
    packed: &'a [f32],
    finish: Finish,
}

impl Phase {
    fn new(cx: &Context, shape: Correlation, weights: Weights) -> Self {
        if let Some(matmul) = shape.as_matmul() {
            Self::Matmul(Gemm::new(cx, &matmul, Rhs::Packed))
        } else if shape.is_depthwise() {
            Self::Depthwise(Depthwise::new(cx, shape))
        } else if let Some(winograd) = Winograd::new(cx, shape, weights) {
            Self::Winograd(winograd)
        } else {
            Self::Direct(Direct::new(cx, shape))
        }
    }

    fn packed_len(&self) -> usize {
        match self {
            Self::Matmul(gemm) => gemm.packed_len(),
            Self::Direct(direct) => direct.packed_len(),
            Self::Depthwise(depthwise) => depthwise.packed_len(),
            Self::Winograd(winograd) => winograd.packed_len(),
        }
    }

    /// Whether packing leaves some floats unwritten.
    fn has_gaps(&self) -> bool {
        match self {
            Self::Direct(direct) => direct.has_gaps(),
            Self::Winograd(winograd) => winograd.has_gaps(),
            Self::Matmul(_) | Self::Depthwise(_) => false,
        }
    }

    /// The work that it hands to the micro-kernel itself.
    fn block_cycles(&self) -> usize {
        match self {
            Self::Direct(direct) => direct.cycles,
            Self::Winograd(winograd) => winograd.cycles,
            Self::Matmul(_) | Self::Depthwise(_) => 0,
        }
    }

    fn scratch_len(&self) -> usize {
        match self {
            Self::Matmul(gemm) => gemm.scratch_len(),
            Self::Direct(direct) => direct.scratch_len(),
            Self::Depthwise(depthwise) => depthwise.scratch_len(),
            Self::Winograd(winograd) => winograd.scratch_len(),
        }
    }
}

impl Conv {
    /// Plans for the instruction set and the threads of `cx`. Panics if the shape makes no sense.
    pub fn forward(cx: &Context, shape: &ConvShape, weights: Weights) -> Self {
        let phase = (shape.output_len() > 0).then(|| Phase::new(cx, shape.forward(), weights));
        let (input_len, output_len) = (shape.input_len(), shape.output_len());
        Self { phases: phase.into_iter().collect(), input_len, output_len, channels: shape.out_channels }
    }

    /// Plans the transpose of `shape`, which takes the gradient of its output to that of its input.
    pub fn backward_data(cx: &Context, shape: &ConvShape, weights: Weights) -> Self {
        let phases = shape.backward().into_iter().map(|phase| Phase::new(cx, phase, weights)).collect();
        Self { phases, input_len: shape.output_len(), output_len: shape.input_len(), channels: shape.in_channels }
    }

    /// The name of the algorithm, for profiles and tests.
    pub fn algorithm(&self) -> &'static str {
        self.algorithms().next().unwrap_or("direct")
    }

    /// That of each phase.
    pub fn algorithms(&self) -> impl Iterator<Item = &'static str> {
        self.phases.iter().map(|phase| match phase {
            Phase::Matmul(_) => "matmul",
            Phase::Direct(_) => "direct",
            Phase::Depthwise(_) => "depthwise",
            Phase::Winograd(winograd) => winograd.name(),
        })
    }

    /// The one matmul that it is. Its packed weights are then that matmul's.
    pub fn as_matmul(&self) -> Option<&Gemm> {
        if let [Phase::Matmul(gemm)] = &self.phases[..] { Some(gemm) } else { None }
    }

    /// The floats that [`Self::pack`] writes. They are read fastest from the start of a cache line.
    pub fn packed_len(&self) -> usize {
        self.phases
            .iter()
            .fold(0, |len, phase| len.saturating_add(phase.packed_len().div_ceil(ALIGNMENT).saturating_mul(ALIGNMENT)))
    }

    /// The floats of scratch that [`Self::run`] needs.
    pub fn scratch_len(&self) -> usize {
        self.phases.iter().map(Phase::scratch_len).max().unwrap_or(0)
    }

    /// Each phase, and where its packed weights are.
    fn layout(&self) -> impl Iterator<Item = (&Phase, std::ops::Range<usize>)> {
        self.phases.iter().scan(0, |next, phase| {
            let range = *next..*next + phase.packed_len();
            *next = range.end.next_multiple_of(ALIGNMENT);
            Some((phase, range))
        })
    }

    /// Rearranges `weights` for [`Self::run`], those of each channel of the result times its entry in `scales`.
    /// Panics if a slice is too short.
    pub fn pack(&self, cx: &Context, weights: &[f32], scales: Option<&[f32]>, packed: &mut [f32]) {
        if let Some(gemm) = self.as_matmul() {
            return gemm.pack(cx, weights, scales, packed);
        }
        for (phase, range) in self.layout() {
            let packed = &mut packed[range];
            if phase.has_gaps() && subnormal::are_slow() {
                // The gaps between the weights are sampled with them.
                packed.fill(0.0);
            }
            match phase {
                Phase::Matmul(gemm) => gemm.pack(cx, weights, scales, packed),
                Phase::Direct(direct) => direct.pack(cx, weights, scales, packed),
                Phase::Depthwise(depthwise) => depthwise
                    .pack(|channel, at| scales.map_or(weights[at], |scales| weights[at] * scales[channel]), packed),
                Phase::Winograd(winograd) => winograd.pack(cx, weights, scales, packed),
            }
        }
    }

    /// Computes `output`. Panics if a slice is too short.
    pub fn run(
        &self,
        cx: &Context,
        input: &[f32],
        packed: &[f32],
        output: &mut [f32],
        epilogue: &Epilogue,
        scratch: &mut [f32],
    ) {
        let input = &input[..self.input_len];
        if let Some(gemm) = self.as_matmul() {
            return gemm.run(cx, input, packed, output, epilogue, scratch);
        }
        for (phase, range) in self.layout() {
            let (packed, finish) = (&packed[range], epilogue.bind(output, self.output_len, self.channels));
            let lines = [input, packed].map(|operand| Lines::dense(operand, Storage::F32));
            let finish = finish.with_shifts(Shifts::find(cx, phase.block_cycles(), epilogue.scale, lines));
            let operands = Operands { input, packed, finish };
            // SAFETY: every length is checked.
            unsafe {
                match phase {
                    Phase::Matmul(gemm) => gemm.run(cx, input, packed, output, epilogue, scratch),
                    Phase::Direct(direct) => direct.run(cx, &operands, scratch),
                    Phase::Depthwise(depthwise) => depthwise.run(cx, &operands, scratch),
                    Phase::Winograd(winograd) => winograd.run(cx, &operands, scratch),
                }
            }
        }
    }
}
