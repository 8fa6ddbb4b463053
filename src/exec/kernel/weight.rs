//! The large constants of a program, and the forms that kernels want them in.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, Mutex, PoisonError};

use irpass_kernels::Context;
use irpass_kernels::conv::{ConvShape, WeightStrides};
use irpass_kernels::gemm::Strides;
use irpass_kernels::gemm::quantised::QuantisedWeights;
use smallvec::SmallVec;

use super::floats;
use crate::support::Result;
use crate::tensor::{DType, Slab, Tensor, discard_pages};

/// All that packed weights depend on, besides the constants that they are made of.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Packing {
    /// With the length and the stride of each axis of a stack of matrices.
    Matmul {
        n: usize,
        k: usize,
        strides: Strides,
        matrices: Vec<[usize; 2]>,
    },
    Convolution {
        shape: Box<ConvShape>,
        is_transposed: bool,
        algorithms: Vec<&'static str>,
    },
    Integers {
        kernel: Box<ConvShape>,
        zero_points: usize,
    },
    Quantised(QuantisedWeights),
}

/// Loops that read weights in a form of their own. That is made of some sources: the weights, and what goes into them.
pub(super) trait Pack: Send + Sync {
    /// The most that any sources come to.
    fn bytes(&self) -> usize;

    fn bytes_for(&self, _sources: &[&[u8]]) -> usize {
        self.bytes()
    }

    fn pack(&self, cx: &Context, sources: &[&[u8]], packed: &mut [u8]);

    /// Writes, over zeros, a source that packing only moves.
    fn unpack(&self, cx: &Context, source: usize, packed: &[u8], plain: &mut [u8]) -> Result<()>;
}

/// Makes what a kernel reads in the place of constant weights.
pub struct Packer {
    pub packing: Packing,
    /// The positions among the kernel's reads of the weights, and then of what goes into them.
    pub sources: SmallVec<[usize; 3]>,
    loops: Arc<dyn Pack>,
}

impl Packer {
    pub(super) fn new(packing: Packing, sources: impl IntoIterator<Item = usize>, loops: Arc<dyn Pack>) -> Self {
        Self { packing, sources: sources.into_iter().collect(), loops }
    }

    /// Where the kernel reads the result.
    pub fn weights(&self) -> usize {
        self.sources[0]
    }

    /// Whether the read at `position` is only for packing.
    pub fn takes_in(&self, position: usize) -> bool {
        self.sources[1..].contains(&position)
    }

    pub fn bytes(&self) -> usize {
        self.loops.bytes()
    }

    /// Whether it takes each of the `len` elements of a source once, and changes none.
    fn only_moves(&self, source: usize, mut len: usize) -> bool {
        let of_kernel = |shape: &ConvShape| {
            let WeightStrides { output, input, taps } = shape.weights;
            let taps = shape.axes.iter().zip(taps).map(|(axis, stride)| [axis.kernel, stride]);
            taps.chain([[shape.out_channels, output], [shape.in_channels / shape.groups, input]]).collect()
        };
        let axes: Vec<[usize; 2]> = match (&self.packing, source) {
            (Packing::Integers { kernel, .. }, 0) => of_kernel(kernel),
            (Packing::Quantised(weights), 0) => {
                len *= 8 / weights.bits;
                vec![[weights.k, weights.strides[0]], [weights.n, weights.strides[1]]]
            }
            (Packing::Quantised(weights), 1) => {
                vec![[weights.blocks(), weights.scale_strides[0]], [weights.n, weights.scale_strides[1]]]
            }
            _ if self.sources.len() > 1 => return false,
            (Packing::Matmul { n, k, strides, matrices }, _) => {
                [&[[*k, strides.row], [*n, strides.column]], &matrices[..]].concat()
            }
            (Packing::Convolution { shape, is_transposed: false, algorithms }, _) => match algorithms[..] {
                ["matmul"] => of_kernel(shape),
                ["direct" | "depthwise"] if len <= 1 << f32::MANTISSA_DIGITS => of_kernel(shape),
                _ => return false,
            },
            _ => return false,
        };
        let mut long = Vec::from_iter(axes.into_iter().filter(|[size, _]| *size > 1));
        long.sort_unstable_by_key(|[_, stride]| *stride);
        long.into_iter().try_fold(1, |inner, [size, stride]| (stride == inner).then_some(inner * size)) == Some(len)
    }

    pub fn pack(&self, cx: &Context, sources: &[&[u8]], slab: &mut Slab) -> Result<Tensor> {
        slab.filled(self.loops.bytes_for(sources), |packed| self.loops.pack(cx, sources, packed))
    }
}

/// A constant that is known by its identity, since it is too large to compare.
#[derive(Clone)]
pub struct Weight(Arc<Held>);

struct Held {
    dtype: DType,
    len: usize,
    stays_plain: bool,
    form: Mutex<Form>,
}

#[derive(Clone)]
enum Form {
    Plain(Tensor),
    /// With the loops that can unpack it, and which of their sources it is. Those have 16-bit floats as `float32`.
    Packed(Arc<Tensor>, Arc<dyn Pack>, usize),
}

impl Weight {
    /// Smaller constants are known by their elements.
    pub const MIN_BYTES: usize = 257;

    pub fn new(tensor: Tensor, stays_plain: bool) -> Self {
        let (dtype, len) = (tensor.dtype(), tensor.len());
        Self(Arc::new(Held { dtype, len, stays_plain, form: Mutex::new(Form::Plain(tensor)) }))
    }

    /// Whether others hold its elements for as long as the program lives.
    pub fn stays_plain(&self) -> bool {
        self.0.stays_plain
    }

    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// Its elements as the program has them.
    pub fn tensor(&self, cx: &Context) -> Result<Tensor> {
        let form = self.0.form.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let (packed, loops, source) = match form {
            Form::Plain(tensor) => return Ok(tensor),
            Form::Packed(packed, loops, source) => (packed, loops, source),
        };
        let (Held { dtype, len, .. }, mut outcome) = (&*self.0, Ok(()));
        let unpacked = Tensor::filled(if dtype.is_float() { DType::F32 } else { *dtype }, &[*len], |plain| {
            outcome = loops.unpack(cx, source, packed.bytes(), plain.bytes);
        })?;
        let narrow: fn(f32) -> u16 = match dtype {
            DType::F16 => |x| half::f16::from_f32(x).to_bits(),
            DType::BF16 => |x| half::bf16::from_f32(x).to_bits(),
            _ => return outcome.map(|()| unpacked),
        };
        outcome?;
        Tensor::filled(*dtype, &[*len], |halves| {
            let halves = bytemuck::cast_slice_mut::<u8, u16>(halves.bytes).iter_mut();
            halves.zip(floats(unpacked.bytes())).for_each(|(half, &wide)| *half = narrow(wide));
        })
    }

    /// Lets go of the plain elements, if all of them can be had again from what `packer` made of them as its `source`.
    pub fn keep_packed(&self, packer: &Packer, source: usize, packed: &Arc<Tensor>) {
        let mut form = self.0.form.lock().unwrap_or_else(PoisonError::into_inner);
        if !packer.only_moves(source, self.0.len) || !matches!(*form, Form::Plain(_)) {
            return;
        }
        let packed = Form::Packed(packed.clone(), packer.loops.clone(), source);
        if let Form::Plain(mut plain) = std::mem::replace(&mut *form, packed) {
            plain.view_mut().into_iter().for_each(|last| discard_pages(last.bytes));
        }
    }
}

impl PartialEq for Weight {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Weight {}

impl Hash for Weight {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}
