//! What a step does, as a value: it can be compared and printed, and its sizes may be symbolic.
//!
//! [`Kernel::bind`] gives the sizes their values, and plans the loops of `irpass_kernels` for those.

mod application;
mod attention;
mod contraction;
mod convolution;
mod copy;
mod fused;
mod indexing;
mod integer;
mod loss;
mod matmul;
mod plain;
mod pool;
mod record;
mod resample;
mod small;
mod summary;
mod weight;

use irpass_kernels::Context;

pub use application::{Application, with_shapes};
pub use attention::Attention;
pub use contraction::{Contraction, Form, PackWeights, WeightsAre};
pub use convolution::{Convolution, WeightGradient};
pub use copy::{Copies, Move};
pub use fused::{Fused, FusedExpr, Instruction, Output};
pub use indexing::{Gather, GatherPacked, Indexing, Scatter, SumRows};
pub use integer::IntegerConvolution;
pub use loss::CrossEntropy;
pub use matmul::Matmul;
pub use plain::{PlainConvolution, PlainMatmul};
pub use pool::Pool;
pub use record::{Host, HostKernel, Record};
pub use resample::Resample;
pub use small::{FindFirst, FixedPoints, Fractions, LookUp, Ratios, Scan, Sizes, Unpack};
pub use weight::{Packer, Packing, Weight};

use super::layout::At;
use crate::support::Result;

/// The buffers of one call of a kernel, in the order of its step's reads and writes.
pub struct KernelArgs<'a, 'b> {
    pub cx: &'a Context,
    /// Each from the first element that the kernel needs to the end of its node.
    pub reads: &'a [&'b [u8]],
    pub writes: &'a mut [&'b mut [u8]],
    /// Aligned for any element.
    pub scratch: &'b mut [u8],
}

/// A kernel for one set of sizes.
pub struct Bound {
    pub work: Box<dyn Fn(KernelArgs) -> Result<()> + Send + Sync>,
    pub scratch_bytes: usize,
    pub flops: usize,
    /// Where it wants constant weights in a form of its own.
    pub packer: Option<Packer>,
}

impl Bound {
    fn new(work: impl Fn(KernelArgs) -> Result<()> + Send + Sync + 'static) -> Self {
        Self { work: Box::new(work), scratch_bytes: 0, flops: 0, packer: None }
    }

    /// For work that cannot fail.
    fn sure(scratch_floats: usize, flops: usize, work: impl Fn(KernelArgs) + Send + Sync + 'static) -> Self {
        let work = move |call: KernelArgs| {
            work(call);
            Ok(())
        };
        Self { scratch_bytes: bytes_of(scratch_floats), flops, ..Self::new(work) }
    }
}

macro_rules! kernels {
    ($($kernel:ident),* $(,)?) => {
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        pub enum Kernel {
            $($kernel(Box<$kernel>)),*
        }

        impl Kernel {
            /// It fails for sizes that contradict a choice which was made for others.
            pub fn bind(&self, cx: &Context, at: At) -> Result<Bound> {
                match self {
                    $(Self::$kernel(kernel) => kernel.bind(cx, at)),*
                }
            }
        }

        $(impl From<$kernel> for Kernel {
            fn from(kernel: $kernel) -> Self {
                Self::$kernel(Box::new(kernel))
            }
        })*
    };
}

kernels![
    Attention,
    Contraction,
    Copies,
    CrossEntropy,
    FindFirst,
    FixedPoints,
    Fractions,
    Fused,
    Gather,
    GatherPacked,
    Host,
    IntegerConvolution,
    LookUp,
    PackWeights,
    PlainConvolution,
    PlainMatmul,
    Pool,
    Ratios,
    Record,
    Resample,
    Scan,
    Scatter,
    Sizes,
    SumRows,
    Unpack,
    WeightGradient,
];

impl Kernel {
    /// The same, where it finds its first operand in its result's buffer.
    pub fn in_place(&self) -> Option<Self> {
        match self {
            Self::CrossEntropy(loss) if loss.is_gradient => Some(CrossEntropy { is_in_place: true, ..**loss }.into()),
            Self::Scatter(scatter) => Some(Scatter { data: None, ..(**scatter).clone() }.into()),
            _ => None,
        }
    }

    /// Whether its result depends on names that the sizes of its operands and of its result need not show.
    pub fn has_own_sizes(&self) -> bool {
        match self {
            Self::Sizes(_) => true,
            Self::Pool(pool) => pool.application.is_symbolic(),
            Self::Record(record) => record.application.is_symbolic(),
            Self::Resample(resample) => resample.application.is_symbolic(),
            _ => false,
        }
    }
}

/// A float that is compared by its bits.
#[derive(Clone, Copy, Debug)]
pub struct Exact(pub f32);

impl PartialEq for Exact {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_bits() == other.0.to_bits()
    }
}

impl Eq for Exact {}

impl std::hash::Hash for Exact {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        state.write_u32(self.0.to_bits());
    }
}

fn bytes_of(floats: usize) -> usize {
    floats.saturating_mul(size_of::<f32>())
}

/// Of so many multiplications, each with its addition.
fn flops(factors: impl IntoIterator<Item = usize>) -> usize {
    factors.into_iter().fold(2, usize::saturating_mul)
}

fn floats(bytes: &[u8]) -> &[f32] {
    if bytes.is_empty() { &[] } else { bytemuck::cast_slice(bytes) }
}

fn floats_mut(bytes: &mut [u8]) -> &mut [f32] {
    if bytes.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(bytes) }
}
