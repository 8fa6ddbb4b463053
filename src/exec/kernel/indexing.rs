//! Reading and writing at indices that an operand holds.

use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use irpass_kernels::Context;
use irpass_kernels::indexing::{Bounds, Combine, Coordinate, OutOfRange, PlaceAxis, Places, sum_rows};

use super::{Bound, Form, Matmul, Move, Packer, floats, floats_mut};
use crate::exec::layout::{At, Extent};
use crate::support::{Error, Result, error};
use crate::tensor::DType;

/// The arguments of [`Places::new`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Indexing {
    /// The size of each, and its strides in the data and in the indices.
    pub axes: Vec<[Extent; 3]>,
    /// The size and the stride of each in the data, and its offset in the indices.
    pub coordinates: Vec<[Extent; 3]>,
    pub run: Extent,
    pub bounds: Bounds,
}

impl Indexing {
    fn places(&self, at: At) -> Places {
        let numbers = |extents: &[Extent; 3]| extents.map(|extent| at.size(extent));
        let axes = self.axes.iter().map(numbers).map(|[size, data, indices]| PlaceAxis { size, data, indices });
        let coordinates =
            self.coordinates.iter().map(numbers).map(|[size, stride, offset]| Coordinate { size, stride, offset });
        Places::new(&Vec::from_iter(axes), coordinates.collect(), at.size(self.run), self.bounds)
    }
}

pub(super) fn out_of_range(cause: OutOfRange) -> Error {
    error!(Run, "{cause}")
}

/// Reads the data and the indices.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Gather {
    pub indexing: Indexing,
    pub element_size: usize,
    /// Whether the indices are one `int32`, and not `int64`s.
    pub is_counter: bool,
}

impl Gather {
    pub(super) fn bind(&self, _: &Context, at: At) -> Result<Bound> {
        let (places, element_size, is_counter) = (self.indexing.places(at), self.element_size, self.is_counter);
        Ok(Bound::new(move |call| {
            let indices: &[i64] = match is_counter {
                true => &[cast_slice::<u8, i32>(call.reads[1])[0].into()],
                false => cast_slice(call.reads[1]),
            };
            places.gather(call.cx, element_size, call.reads[0], indices, call.writes[0]).map_err(out_of_range)
        }))
    }
}

/// Reads a matrix of weights as a matmul has packed it, and `int64` indices of its columns. So an embedding that is tied
/// to that matmul is held once.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GatherPacked {
    /// Of one row.
    pub matmul: Matmul,
    pub bounds: Bounds,
}

impl GatherPacked {
    pub(super) fn bind(&self, cx: &Context, at: At) -> Result<Bound> {
        let (loops, packing) = Form::Matmul(self.matmul.clone()).packed_loops(cx, at);
        let (shape, bounds, loops) = (self.matmul.shape(|size| at.size(size)), self.bounds, Arc::new(loops));
        let packer = Packer::new(packing, [0], loops.clone());
        let bound = Bound::new(move |call| {
            let gemm = loops.matmul().expect("the loops are those of a matmul");
            for (row, &index) in floats_mut(call.writes[0]).chunks_mut(shape.k).zip(cast_slice(call.reads[1])) {
                let column = bounds.resolve(index, shape.n).map_err(out_of_range)?;
                gemm.read_packed(floats(call.reads[0]), 0..shape.k, column..column + 1, row);
            }
            Ok(())
        });
        Ok(Bound { packer: Some(packer), ..bound })
    }
}

/// Reads the data, `int64` indices and the updates.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scatter {
    /// `None` where it finds the data in its result's buffer.
    pub data: Option<Move>,
    pub indexing: Indexing,
    pub combine: Combine,
    pub dtype: DType,
}

impl Scatter {
    pub(super) fn bind(&self, _: &Context, at: At) -> Result<Bound> {
        let (copy, places, combine, dtype) =
            (self.data.as_ref().map(|data| data.plan(at)), self.indexing.places(at), self.combine, self.dtype);
        Ok(Bound::new(move |call| {
            copy.iter().for_each(|copy| copy.run(call.cx, call.reads[0], call.writes[0]));
            let (indices, updates) = (cast_slice(call.reads[1]), call.reads[2]);
            places.scatter(combine, dtype, call.writes[0], indices, updates).map_err(out_of_range)
        }))
    }
}

/// Reads so many `int64` indices and as many rows. Writes the slots and the sums of [`sum_rows`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SumRows {
    pub count: Extent,
}

impl SumRows {
    pub(super) fn bind(&self, _: &Context, at: At) -> Result<Bound> {
        let count = at.size(self.count);
        Ok(Bound::new(move |call| {
            let [slots, sums] = call.writes else { unreachable!("the step has two results") };
            let indices = &cast_slice(call.reads[0])[..count];
            sum_rows(indices, floats(call.reads[1]), cast_slice_mut(slots), floats_mut(sums)).map_err(out_of_range)
        }))
    }
}
