//! A `float32` matmul or convolution, with its epilogue.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use irpass_kernels::Context;
use irpass_kernels::conv::{Conv, ConvAxis, ConvShape, Weights};
use irpass_kernels::gemm::quantised::{QuantisedGemm, QuantisedWeights, Sources};
use irpass_kernels::gemm::{self, Gemm, Residual, Rhs};

use super::convolution::flops_of;
use super::weight::Pack;
use super::{Bound, Convolution, Exact, KernelArgs, Matmul, Packer, Packing, bytes_of, floats, floats_mut, flops};
use crate::exec::layout::{At, Extent};
use crate::support::{Result, try_vec, try_with_capacity};

/// The first operand is the data and the second the weights; the epilogue says what the others are.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Contraction {
    pub form: Form,
    pub weights: WeightsAre,
    pub epilogue: Epilogue,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    Matmul(Matmul),
    Convolution {
        shape: Convolution,
        is_transposed: bool,
        weights: Weights,
    },
    /// A matmul of rows that follow one another. The weights' scales and zero points are the next two operands.
    Quantised {
        rows: Extent,
        weights: QuantisedWeights,
        rounds_data: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WeightsAre {
    /// And so packed once, where that helps.
    Constant,
    /// By [`PackWeights`].
    Packed,
    Plain,
}

/// What follows the sum, in order. Tensors are given by their place among the operands.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Epilogue {
    /// A constant per column, which goes into constant weights.
    pub column_scales: Option<usize>,
    pub scale: Option<Exact>,
    pub bias: Option<usize>,
    pub residual: Option<usize>,
    /// Whether the residual is found in the result's buffer.
    pub is_in_place: bool,
    pub mask: Option<usize>,
    pub activation: Activation,
}

/// Compared by the bits of its bounds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Activation(pub gemm::Activation);

impl Activation {
    fn identity(self) -> impl Eq + Hash {
        let bounds = if let gemm::Activation::Clip { min, max } = self.0 { [min, max] } else { [0.0; 2] };
        (std::mem::discriminant(&self.0), bounds.map(Exact))
    }
}

impl PartialEq for Activation {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Activation {}

impl Hash for Activation {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl Form {
    /// How many values a bias has, if they vary fastest in the result.
    pub fn columns(&self) -> Option<Extent> {
        match self {
            Form::Matmul(matmul) => matmul.is_row_major().then(|| matmul.columns()),
            Form::Convolution { shape, is_transposed: false, .. } => Some(shape.kernel.out_channels.into()),
            Form::Convolution { shape, is_transposed: true, .. } => Some(shape.kernel.in_channels.into()),
            Form::Quantised { weights, .. } => Some(weights.n.into()),
        }
    }

    /// The loops that read packed weights, and what the packing depends on besides them.
    pub(super) fn packed_loops(&self, cx: &Context, at: At) -> (Loops, Packing) {
        match *self {
            Form::Matmul(ref matmul) => {
                let shape = matmul.shape(|size| at.size(size));
                let matrices = shape.batch.iter().filter(|axis| axis.b != 0).map(|axis| [axis.len, axis.b]).collect();
                let packing = Packing::Matmul { n: shape.n, k: shape.k, strides: shape.b, matrices };
                (Loops::Matmul(Gemm::new(cx, &shape, Rhs::Packed)), packing)
            }
            Form::Convolution { ref shape, is_transposed, weights } => {
                let shape = shape.shape(at);
                let plan = if is_transposed { Conv::backward_data } else { Conv::forward };
                let conv = plan(cx, &shape, weights);
                // The sizes of the data matter only through the algorithms, and the phases of a transposed convolution.
                // An axis with a single window has no stride, and so one phase.
                let phases = |axis: ConvAxis| (axis.input.min(axis.stride), axis.output.min(2));
                let axes = shape.axes.map(|axis| {
                    let (input, output) = if is_transposed { phases(axis) } else { (0, 0) };
                    ConvAxis { input, output, ..axis }
                });
                let (shape, algorithms) =
                    (Box::new(ConvShape { batch: 0, axes, ..shape }), conv.algorithms().collect());
                let packing = Packing::Convolution { shape, is_transposed, algorithms };
                (Loops::Convolution(conv), packing)
            }
            Form::Quantised { rows, weights, rounds_data } => {
                let gemm = QuantisedGemm::new(cx, at.size(rows), &weights, rounds_data);
                (Loops::Quantised(gemm), Packing::Quantised(weights))
            }
        }
    }
}

pub(super) enum Loops {
    Matmul(Gemm),
    /// It takes the weights first.
    Exchanged(Gemm),
    Convolution(Conv),
    Quantised(QuantisedGemm),
}

impl Loops {
    /// The floats of packed weights, and of scratch.
    pub(super) fn lens(&self) -> [usize; 2] {
        match self {
            Self::Matmul(gemm) | Self::Exchanged(gemm) => [gemm.packed_len(), gemm.scratch_len()],
            Self::Convolution(conv) => [conv.packed_len(), conv.scratch_len()],
            Self::Quantised(gemm) => [gemm.packed_len(), gemm.scratch_len()],
        }
    }

    /// The one matmul that it is, whose packing can be undone.
    pub(super) fn matmul(&self) -> Option<&Gemm> {
        match self {
            Self::Matmul(gemm) | Self::Exchanged(gemm) => Some(gemm),
            Self::Convolution(conv) => conv.as_matmul(),
            Self::Quantised(_) => None,
        }
    }

    fn run(&self, cx: &Context, [data, weights]: [&[f32]; 2], to: [&mut [f32]; 2], epilogue: &gemm::Epilogue) {
        let [output, scratch] = to;
        match self {
            Self::Matmul(gemm) => gemm.run(cx, data, weights, output, epilogue, scratch),
            Self::Exchanged(gemm) => gemm.run(cx, weights, data, output, epilogue, scratch),
            Self::Convolution(conv) => conv.run(cx, data, weights, output, epilogue, scratch),
            Self::Quantised(gemm) => gemm.run(cx, data, weights, output, epilogue, scratch),
        }
    }
}

impl Pack for Loops {
    fn bytes(&self) -> usize {
        bytes_of(self.lens()[0])
    }

    fn bytes_for(&self, sources: &[&[u8]]) -> usize {
        let exact =
            |gemm: &Gemm| bytes_of(gemm.packed_len_for(floats(sources[0]), sources.get(1).copied().map(floats)));
        self.matmul().map_or_else(|| self.bytes(), exact)
    }

    fn pack(&self, cx: &Context, sources: &[&[u8]], packed: &mut [u8]) {
        let (values, scales, packed) = (sources[0], sources.get(1).copied().map(floats), floats_mut(packed));
        match self {
            Self::Matmul(gemm) | Self::Exchanged(gemm) => gemm.pack(cx, floats(values), scales, packed),
            Self::Convolution(conv) => conv.pack(cx, floats(values), scales, packed),
            Self::Quantised(gemm) => {
                gemm.pack(cx, Sources { values, scales: floats(sources[1]), zero_points: floats(sources[2]) }, packed)
            }
        }
    }

    fn unpack(&self, cx: &Context, source: usize, packed: &[u8], plain: &mut [u8]) -> Result<()> {
        let packed = floats(packed);
        match (self, self.matmul()) {
            (Self::Quantised(gemm), _) if source == 0 => gemm.unpack_values(packed, plain),
            (Self::Quantised(gemm), _) => gemm.unpack_scales(packed, floats_mut(plain)),
            (_, Some(gemm)) => gemm.unpack(packed, floats_mut(plain)),
            (_, None) => {
                // Packing the positions of the weights, counted from 1, shows where each has gone.
                let plain = floats_mut(plain);
                let (mut positions, mut moved) = (try_with_capacity(plain.len())?, try_vec(0.0f32, packed.len())?);
                positions.extend((1..=plain.len()).map(|position| position as f32));
                self.pack(cx, &[bytemuck::cast_slice(&positions)], bytemuck::cast_slice_mut(&mut moved));
                let found = moved.iter().zip(packed).filter(|(at, _)| **at > 0.0);
                found.for_each(|(&position, &weight)| plain[position as usize - 1] = weight);
            }
        }
        Ok(())
    }
}

impl Contraction {
    pub fn new(form: Form, weights: WeightsAre) -> Self {
        Self { form, weights, epilogue: Epilogue::default() }
    }

    /// Whether nothing ties the weights to the columns of the result.
    pub fn may_exchange(&self) -> bool {
        self.weights != WeightsAre::Packed && self.epilogue.column_scales.is_none() && self.epilogue.bias.is_none()
    }

    /// The loops that read the weights as they are, where those are the better ones.
    fn plain_loops(&self, cx: &Context, at: At) -> Option<Loops> {
        let Form::Matmul(matmul) = &self.form else { return None };
        let shape = matmul.shape(|size| at.size(size));
        // The kernel's vectors run along the rows of the result, and a lone column would leave them nearly empty.
        let is_better_exchanged = shape.c.column != 1 || (shape.n == 1 && shape.a.row == 1 && shape.a.column != 1);
        if is_better_exchanged && self.may_exchange() {
            return Some(Loops::Exchanged(Gemm::new(cx, &shape.transposed(), Rhs::Strided)));
        }
        let is_narrow = shape.n < 4 && (shape.a.column, shape.b.row) == (1, 1);
        let is_plain = match self.weights {
            WeightsAre::Constant => is_narrow && self.epilogue.column_scales.is_none(),
            weights => weights == WeightsAre::Plain,
        };
        let plain = is_plain.then(|| Gemm::new(cx, &shape, Rhs::Strided));
        plain.filter(|gemm| self.weights == WeightsAre::Constant || !gemm.gains_by_packing()).map(Loops::Matmul)
    }

    pub(super) fn bind(&self, cx: &Context, at: At) -> Result<Bound> {
        let (loops, packing) = match self.plain_loops(cx, at) {
            Some(loops) => (Arc::new(loops), None),
            None => {
                let (loops, packing) = self.form.packed_loops(cx, at);
                (Arc::new(loops), Some(packing))
            }
        };
        let [packed_len, scratch_len] = loops.lens();
        // In whole cache lines.
        let own_len =
            if packing.is_some() && self.weights == WeightsAre::Plain { packed_len.next_multiple_of(16) } else { 0 };
        let Epilogue { column_scales, scale, bias, residual, is_in_place, mask, activation } = self.epilogue;
        let packer = packing.filter(|_| self.weights == WeightsAre::Constant);
        let own_sources = if let Form::Quantised { .. } = self.form { 1..4 } else { 1..2 };
        let sources = own_sources.clone().chain(column_scales);
        let packer = packer.map(|packing| Packer::new(packing, sources, loops.clone()));
        let flops = match &self.form {
            Form::Matmul(matmul) => matmul.flops(at),
            Form::Convolution { shape, .. } => flops_of(&shape.shape(at)),
            Form::Quantised { rows, weights, .. } => flops([at.size(*rows), weights.n, weights.k]),
        };
        let (scale, activation) = (scale.map_or(1.0, |scale| scale.0), activation.0);
        let bound = Bound::sure(scratch_len.saturating_add(own_len), flops, move |call: KernelArgs| {
            let tensor = |read: usize| floats(call.reads[read]);
            let (own, scratch) = floats_mut(call.scratch).split_at_mut(own_len);
            let weights = if own.is_empty() {
                tensor(1)
            } else {
                loops.pack(call.cx, &call.reads[own_sources.clone()], bytemuck::cast_slice_mut(&mut own[..packed_len]));
                &own[..packed_len]
            };
            let residual = residual.map(tensor).map_or(Residual::None, Residual::Tensor);
            let residual = if is_in_place { Residual::Output } else { residual };
            let epilogue =
                gemm::Epilogue { scale, bias: bias.map(tensor), residual, mask: mask.map(tensor), activation };
            loops.run(call.cx, [tensor(0), weights], [floats_mut(call.writes[0]), scratch], &epilogue);
        });
        Ok(Bound { packer, ..bound })
    }
}

/// Packs weights that are no constants, for the contractions of a form that is fixed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PackWeights(pub Form);

impl PackWeights {
    /// The floats of its result.
    pub fn len(&self, cx: &Context) -> usize {
        self.0.packed_loops(cx, At::Pinned).0.lens()[0]
    }

    pub(super) fn bind(&self, cx: &Context, at: At) -> Result<Bound> {
        let (loops, _) = self.0.packed_loops(cx, at);
        Ok(Bound::sure(0, 0, move |call| loops.pack(call.cx, call.reads, call.writes[0])))
    }
}
