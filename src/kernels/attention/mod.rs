//! `softmax(scale · Q Kᵀ + mask) V` on `f32`, and its gradients.

mod blocks;
mod few_queries;
mod gradient;
mod matmul;
mod softmax;
#[cfg(test)]
mod tests;
mod weights;

use crate::gemm::Strides;
use crate::gemm::pack::Matrix;
use crate::view::{Axis, merge_axes, volume};
use crate::{Context, View};
use blocks::Blocks;
use few_queries::FewQueries;
pub use gradient::AttentionGradient;

/// Each view has the axes of `batch` and then the two that are named. No stride is negative.
#[derive(Clone, Debug)]
pub struct AttentionShape {
    pub batch: Vec<usize>,
    pub queries: usize,
    pub keys: usize,
    pub depth: usize,
    pub value_depth: usize,
    /// Queries by depth.
    pub q: View,
    /// Keys by depth.
    pub k: View,
    /// Keys by value depth.
    pub v: View,
    /// Queries by keys, and contiguous along the keys.
    pub mask: Option<View>,
    /// Queries by value depth, and contiguous along that.
    pub output: View,
}

/// How dot products become weights.
#[derive(Clone, Copy, Debug)]
pub struct Scoring {
    pub scale: f32,
    /// The score where the mask is zero. With `None`, the mask is added.
    pub fill: Option<f32>,
    pub guard: Guard,
}

/// The rows that get weights of zero, where the softmax would give NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Guard {
    None,
    /// Those whose scores are all minus infinity.
    Masked,
    Nan,
}

#[derive(Debug)]
pub struct Attention(Method);

#[derive(Debug)]
enum Method {
    Blocks(Box<Blocks>),
    FewQueries(FewQueries),
}

fn matrix_strides(view: &View) -> Strides {
    let [.., row, column] = view.strides[..] else { panic!("an operand of attention has two axes or more") };
    Strides { row: row as usize, column: column as usize }
}

/// The matrix of the head that lies `start` into `view`.
fn matrix_at<'a>(data: &'a [f32], view: &View, start: isize, [rows, columns]: [usize; 2]) -> Matrix<'a> {
    let Strides { row: row_stride, column: column_stride } = matrix_strides(view);
    Matrix { data: &data[view.offset + start as usize..], rows, columns, row_stride, column_stride }
}

impl AttentionShape {
    /// `written` are views of `all`, each with its rows and columns.
    fn check(&self, all: &[&View], written: &[(&View, [usize; 2])]) {
        assert!(![volume(&self.batch), self.queries, self.keys, self.depth, self.value_depth].contains(&0));
        assert!(all.iter().all(|view| view.strides.iter().all(|&stride| stride >= 0)));
        assert!(self.mask.iter().all(|mask| self.keys == 1 || matrix_strides(mask).column == 1));
        for (view, sizes) in written {
            assert!(sizes[1] == 1 || matrix_strides(view).column == 1);
            assert!(view.is_injective(&[&self.batch[..], sizes].concat()));
        }
    }
}

impl Scoring {
    /// What the queries are multiplied by, and what is left for the scores. A scale below one goes before the matmul, which
    /// it may keep from overflowing.
    fn split(self) -> (f32, Self) {
        if self.scale.abs() > 1.0 { (1.0, self) } else { (self.scale, Self { scale: 1.0, ..self }) }
    }
}

impl Attention {
    /// Panics if a size is zero, or the views break the rules of [`AttentionShape`].
    pub fn new(cx: &Context, shape: AttentionShape, scoring: Scoring) -> Self {
        let views = [&shape.q, &shape.k, &shape.v, shape.mask.as_ref().unwrap_or(&shape.q), &shape.output];
        shape.check(&views, &[(&shape.output, [shape.queries, shape.value_depth])]);
        let batch =
            shape.batch.iter().enumerate().map(|(i, &size)| Axis { size, strides: views.map(|view| view.strides[i]) });
        let batch = merge_axes(batch);
        Self(match FewQueries::new(cx, &shape, &batch, scoring) {
            Some(plan) => Method::FewQueries(plan),
            None => Method::Blocks(Box::new(Blocks::new(cx, shape, batch, scoring))),
        })
    }

    /// The floats of scratch that let `threads` threads work.
    pub fn scratch_len(&self, threads: usize) -> usize {
        match &self.0 {
            Method::Blocks(plan) => plan.scratch_len(threads),
            Method::FewQueries(plan) => plan.scratch_len(),
        }
    }

    /// The operands are Q, K, V and the mask, which is read only if the shape has one. Panics if a slice is too short.
    pub fn run(&self, cx: &Context, operands: [&[f32]; 4], output: &mut [f32], scratch: &mut [f32]) {
        match &self.0 {
            Method::Blocks(plan) => plan.run(cx, operands, output, scratch),
            Method::FewQueries(plan) => plan.run(cx, operands, output, scratch),
        }
    }
}
