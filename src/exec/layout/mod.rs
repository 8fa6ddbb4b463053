//! Where a tensor's elements lie in a buffer, whatever shape the tensor is given.

mod extent;
mod grid;
mod table;

use smallvec::{SmallVec, smallvec};

pub use extent::{Extent, Extents, extents, product};
pub use grid::Grid;
pub use table::{At, Binding, Table};

use crate::tensor::Shape;

/// One loop over a buffer. The stride counts elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Run {
    pub size: Extent,
    pub stride: Extent,
}

/// A stride for each axis of some shape.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Strided {
    pub offset: Extent,
    pub strides: Extents,
}

impl Strided {
    pub fn dense(shape: &[Extent]) -> Self {
        Self::stored_as(shape, 0..shape.len())
    }

    fn stored_as(shape: &[Extent], order: impl DoubleEndedIterator<Item = usize>) -> Self {
        let mut strides: Extents = smallvec![Extent::ZERO; shape.len()];
        order.rev().fold(Extent::ONE, |stride, axis| {
            strides[axis] = stride;
            shape[axis] * stride
        });
        Self { offset: Extent::ZERO, strides }
    }
}

/// The nested loops that visit a tensor's elements in row-major order. They say nothing of its shape, so a reshape
/// changes no layout, and one axis may span several runs. Equal walks have equal layouts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    pub offset: Extent,
    runs: SmallVec<[Run; 2]>,
}

impl Layout {
    /// `runs` come outermost first, and none is empty.
    pub fn new(offset: Extent, runs: impl IntoIterator<Item = Run>) -> Self {
        let mut merged = SmallVec::<[Run; 2]>::new();
        for run in runs.into_iter().filter(|run| run.size != 1) {
            let continues = |outer: &Run| {
                Some(outer.stride.now()) == run.stride.now().checked_mul(run.size.now())
                    && outer.stride == run.size * run.stride
            };
            match merged.last_mut() {
                Some(outer) if continues(outer) => *outer = Run { size: outer.size * run.size, stride: run.stride },
                _ => merged.push(run),
            }
        }
        Self { offset, runs: merged }
    }

    pub fn dense(len: Extent) -> Self {
        Self::new(Extent::ZERO, [Run { size: len, stride: Extent::ONE }])
    }

    /// One element, `times` times.
    pub fn uniform(offset: Extent, times: Extent) -> Self {
        Self::new(offset, [Run { size: times, stride: Extent::ZERO }])
    }

    pub fn strided(shape: &[Extent], Strided { offset, strides }: &Strided) -> Self {
        Self::new(*offset, shape.iter().zip(strides).map(|(&size, &stride)| Run { size, stride }))
    }

    /// A tensor of `shape` that is stored densely with its axes in `order`, and repeats along the axes left out.
    pub fn stored_as(shape: &[Extent], order: &[usize]) -> Self {
        Self::strided(shape, &Strided::stored_as(shape, order.iter().copied()))
    }

    /// The loops of `parts` inside one another.
    pub fn nested<'a>(offset: Extent, parts: impl IntoIterator<Item = &'a Layout>) -> Self {
        Self::new(offset, parts.into_iter().flat_map(|part| part.runs.iter().copied()))
    }

    /// Each element `times` times in a row.
    pub fn repeated(&self, times: Extent) -> Self {
        Self::new(self.offset, self.runs.iter().copied().chain([Run { size: times, stride: Extent::ZERO }]))
    }

    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    /// The elements that it visits, repeats included.
    pub fn len(&self) -> Extent {
        self.runs.iter().map(|run| run.size).product()
    }

    /// The first element of the buffer that it visits at all.
    pub fn lowest(&self) -> Extent {
        let backwards = self.runs.iter().filter(|run| run.stride.now() < 0);
        backwards.fold(self.offset, |lowest, run| lowest + (run.size - 1) * run.stride)
    }

    /// The same walk over the buffer that begins at [`Self::lowest`].
    pub fn rebased(&self) -> Self {
        Self { offset: self.offset - self.lowest(), runs: self.runs.clone() }
    }

    /// The one stride of a layout that is a single loop. That of a lone element is 1.
    pub fn stride(&self) -> Option<Extent> {
        match self.runs[..] {
            [] => Some(Extent::ONE),
            [run] => Some(run.stride),
            _ => None,
        }
    }

    /// Whether it is the same for all values of the names.
    pub fn is_fixed(&self) -> bool {
        self.offset.is_fixed() && self.runs.iter().all(|run| run.size.is_fixed() && run.stride.is_fixed())
    }

    /// Where the element with this index lies, if it is fixed.
    pub fn position(&self, mut index: usize) -> Option<usize> {
        let mut position = self.offset.now();
        for run in self.runs.iter().rev() {
            let size = run.size.now() as usize;
            (position, index) = (position + (index % size) as i64 * run.stride.now(), index / size);
        }
        self.is_fixed().then_some(position as usize)
    }

    /// Whether its elements follow one another, from any offset.
    pub fn is_contiguous(&self) -> bool {
        self.stride() == Some(Extent::ONE)
    }

    /// Whether it visits one element only.
    pub fn is_uniform(&self) -> bool {
        self.runs.iter().all(|run| run.stride == 0)
    }

    pub fn repeats(&self) -> bool {
        self.runs.iter().any(|run| run.stride == 0)
    }

    pub fn runs_backwards(&self) -> bool {
        self.runs.iter().any(|run| run.stride.now() < 0)
    }

    /// The loops of each axis of `shape`, with no offset. `None` where an axis may end in the middle of a loop's step.
    pub fn axes(&self, shape: &[Extent]) -> Option<Vec<Layout>> {
        let mut runs = self.runs.clone();
        let mut axes = Vec::with_capacity(shape.len());
        for &size in shape.iter().rev() {
            let (mut left, mut own) = (size, SmallVec::<[Run; 2]>::new());
            while left.now() > 1 {
                let Run { size, stride } = runs.pop()?;
                let taken = if left.now() < size.now() {
                    runs.push(Run { size: size.over(left)?, stride: left * stride });
                    left
                } else {
                    size
                };
                own.insert(0, Run { size: taken, stride });
                left = left.over(taken)?;
            }
            (left == 1).then_some(())?;
            axes.push(Self { offset: Extent::ZERO, runs: own });
        }
        axes.reverse();
        Some(axes)
    }

    /// One stride for each axis of `shape`, where that is enough. An axis of size 1 gets 0.
    pub fn view(&self, shape: &[Extent]) -> Option<Strided> {
        let stride = |axis: &Layout| if axis.runs.is_empty() { Some(Extent::ZERO) } else { axis.stride() };
        let strides = self.axes(shape)?.iter().map(stride).collect::<Option<_>>()?;
        Some(Strided { offset: self.offset, strides })
    }

    /// The same walk over the buffer of `inner`, for one over the elements that `inner` visits in turn.
    pub fn through(&self, inner: &Layout) -> Option<Layout> {
        if inner.is_uniform() {
            return Some(Self::uniform(inner.offset, self.len()));
        }
        if inner.is_contiguous() {
            return Some(Self { offset: self.offset + inner.offset, runs: self.runs.clone() });
        }
        let (shape, order) = self.as_permutation().filter(|_| self.len() == inner.len())?;
        let axes = inner.axes(&Extents::from_iter(order.iter().map(|&axis| shape[axis])))?;
        Some(Self::nested(inner.offset, crate::ops::inverse_permutation(&order).iter().map(|&place| &axes[place])))
    }

    /// For a layout that visits each of `0..len` once: the sizes of its loops, and those from the outermost in memory.
    fn as_permutation(&self) -> Option<(Extents, Shape)> {
        let shape: Extents = self.runs.iter().map(|run| run.size).collect();
        let mut order: Shape = (0..shape.len()).collect();
        order.sort_by_key(|&axis| -self.runs[axis].stride.now());
        (Self::stored_as(&shape, &order) == *self).then_some((shape, order))
    }

    /// For a layout that visits each of `0..len` once: where in the visit each of those comes.
    pub fn inverse(&self) -> Option<Layout> {
        let (shape, order) = self.as_permutation()?;
        let places = Strided::dense(&shape).strides;
        Some(Self::new(Extent::ZERO, order.iter().map(|&axis| Run { size: shape[axis], stride: places[axis] })))
    }
}
