//! The nodes that have no operands, and what can be read off them.

use smallvec::SmallVec;

use super::{Graph, Id, Kind, Node, Operand, Stage, Value};
use crate::exec::kernel::{FusedExpr, Sizes, Weight};
use crate::exec::layout::{Extent, extents, product};
use crate::support::Result;
use crate::tensor::{DType, Tensor};

impl Graph {
    fn leaf(&mut self, kind: Kind, stage: Stage, dtype: DType, len: Extent) -> Id {
        self.intern(Node { kind, operands: SmallVec::new(), dtype, len, stage, origin: self.origin })
    }

    pub fn input(&mut self, index: usize, stage: Stage, dtype: DType, shape: &[Extent]) -> Value {
        let node = self.leaf(Kind::Input(index), stage, dtype, product(shape));
        self.dense(node, shape)
    }

    pub fn constant(&mut self, tensor: &Tensor) -> Value {
        let vector = tensor.reshaped(&[tensor.len()]).unwrap_or_else(|_| tensor.clone());
        let node = self.leaf(Kind::Tensor(vector), Stage::Constant, tensor.dtype(), tensor.len().into());
        self.dense(node, &extents(tensor.shape()))
    }

    pub fn weight(&mut self, weight: &Weight, shape: &[usize]) -> Value {
        let shape = extents(shape);
        let node = self.leaf(Kind::Weight(weight.clone()), Stage::Constant, weight.dtype(), product(&shape));
        self.dense(node, &shape)
    }

    /// The weight that `node` is, or whose 16-bit floats it widens.
    pub fn weight_behind(&self, node: Id) -> Option<&Weight> {
        let Node { kind, operands, dtype, .. } = &self[node];
        match kind {
            Kind::Weight(weight) => Some(weight),
            Kind::FusedExpr(FusedExpr::Cast) if *dtype == DType::F32 && self.is_whole(&operands[0]) => {
                self.weight_behind(operands[0].node).filter(|weight| matches!(weight.dtype(), DType::F16 | DType::BF16))
            }
            _ => None,
        }
    }

    /// A tensor of a `shape` that has no elements.
    pub fn empty(&mut self, dtype: DType, shape: &[Extent]) -> Result<Value> {
        Ok(Value { shape: shape.into(), ..self.constant(&Tensor::zeros(dtype, &[0])?) })
    }

    /// A tensor of `shape` whose elements all are `number`.
    pub fn splat(&mut self, dtype: DType, shape: &[Extent], number: f64) -> Result<Value> {
        let scalar = self.constant(&Tensor::scalar(dtype, number)?);
        Ok(self.broadcast(&scalar, shape))
    }

    /// A vector of `int64` that holds `sizes`.
    pub fn sizes(&mut self, sizes: &[Extent]) -> Result<Value> {
        if sizes.iter().all(|size| size.is_fixed()) {
            let numbers = Vec::from_iter(sizes.iter().map(|size| size.now()));
            return Ok(self.constant(&Tensor::from_elements(&[sizes.len()], &numbers)?));
        }
        let node = self.add(Sizes(sizes.into()), [], DType::I64, sizes.len().into());
        Ok(self.dense(node, &[sizes.len().into()]))
    }

    /// The number that every element of `operand` is, where the program spells it out.
    pub fn number(&self, Operand { node, layout }: &Operand) -> Option<f64> {
        let Kind::Tensor(tensor) = &self[*node].kind else { return None };
        Some(tensor.view().get_f64(layout.offset.fixed().filter(|_| layout.is_uniform())?))
    }
}
