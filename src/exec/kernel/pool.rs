//! Pools and their gradients, with the channels last.

use irpass_kernels::Context;
use irpass_kernels::pooling::{PoolKind, PooledAxis, Pooling, Window};

use super::{Application, Bound, floats, floats_mut};
use crate::exec::layout::{At, Extent, Extents};
use crate::ir::TensorType;
use crate::ops;
use crate::support::{Result, ensure};
use crate::tensor::DType;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pool {
    pub application: Application,
    pub kind: PoolKind,
    pub is_gradient: bool,
    pub selects: bool,
    /// Of the program's result, and of the kernel's.
    pub dtype: DType,
    pub working: DType,
    /// The shapes of the data and of the pool's result, as the program has them.
    pub data: Extents,
    pub pooled: Extents,
    pub batch: Extent,
    pub channels: Extent,
    /// Of the tensors that it reads.
    pub lens: Vec<Extent>,
}

impl Pool {
    pub fn geometry(application: &Application, data: &[Extent], dtype: DType, at: At) -> Result<ops::Pooling> {
        let ty = TensorType { dims: data.iter().map(|&size| at.size(size).into()).collect(), dtype };
        ops::Pooling::of(&application.bind(at)?.operation, &ty)
    }

    /// The windows along each spatial axis, from the shapes of the data and of the pool's result.
    pub fn axes(geometry: &ops::Pooling, data: &[usize], pooled: &[usize]) -> Vec<PooledAxis> {
        Vec::from_iter(geometry.layout.spatial().iter().enumerate().map(|(axis, &position)| {
            let windows = (0..pooled[position]).map(|step| match geometry.span(axis, step) {
                span if span.count == 0 => Window { start: 0, count: 0, divisor: 1 },
                span => Window { start: span.first, count: span.count, divisor: span.divisor },
            });
            PooledAxis { size: data[position], dilation: geometry.span(axis, 0).step, windows: windows.collect() }
        }))
    }

    pub(super) fn bind(&self, _: &Context, at: At) -> Result<Bound> {
        let Self { kind, is_gradient, dtype, working, .. } = *self;
        let geometry = Self::geometry(&self.application, &self.data, dtype, at)?;
        let axes = Self::axes(&geometry, &at.shape(&self.data), &at.shape(&self.pooled));
        let is_full = || axes.iter().flat_map(|axis| &axis.windows).all(|window| window.count > 0);
        let needs_full = working.size() <= 4 && kind == PoolKind::Max && !is_gradient;
        ensure!(!needs_full || is_full(), Internal, "a window is empty");

        let pooling = Pooling::new(kind, at.size(self.batch), at.size(self.channels), &axes);
        let (lens, of_empty_window) = (at.shape(&self.lens), if self.selects { 0.0 } else { ops::least_finite(dtype) });
        Ok(Bound::sure(0, 0, move |call| {
            // Where one operand is read, it stands for both.
            let both @ [first, last] = [0, lens.len() - 1].map(|read| &call.reads[read][..lens[read] * working.size()]);
            let (cx, output) = (call.cx, &mut *call.writes[0]);
            match (working, is_gradient) {
                (DType::F32, true) => pooling.gradient(cx, floats(last), floats(first), floats_mut(output)),
                (DType::F32, false) => pooling.run(cx, floats(first), floats_mut(output)),
                (DType::I8 | DType::U8, _) => pooling.run_bytes(cx, working == DType::I8, first, output),
                (_, true) => pooling.gradient_wide(cx, working, both, output),
                (_, false) => pooling.run_wide(cx, working, both, of_empty_window, output),
            }
        }))
    }
}
