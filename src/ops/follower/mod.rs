//! Follows the elements of small tensors through a function: constants are computed, and sizes are kept as [`Size`]s
//! through moves and arithmetic.
//!
//! It reads nodes in order, so it can keep up with a builder. What it says holds in each run in which every node outside
//! branches and local functions has a valid shape.

mod element;
mod formulas;

use std::rc::Rc;

use rustc_hash::FxHashMap;

pub use self::element::Element;
use self::formulas::{Formula, Operands};
use super::walk::Strided;
use crate::ir::{
    Dim, Dims, Function, Kind, NodeId, OpClass, Operation, Premises, Property, RegionId, Size, TensorType, Ty,
};
use crate::ops::{self, DimValueAttrs, SMALL_ELEMENTS};
use crate::tensor::{DType, Shape, Tensor};

/// Elements of a tensor of sizes.
const MAX_SIZES: usize = 64;
/// Stands for the first element that an operator moves. No width or fill is near it.
const FIRST_POSITION: i64 = 0x5555 << 32;

#[derive(Clone, Default)]
enum Contents {
    #[default]
    Unknown,
    Constant(Tensor),
    Symbolic(Rc<[Element]>),
    Fields(Rc<[Contents]>),
}

#[derive(Default)]
pub struct Follower {
    /// Of the nodes that have been read, which are the first so many.
    contents: Vec<Contents>,
    premises: Premises,
    /// The last tensor whose shape was read, for each shape that data decides.
    measured: FxHashMap<Dims, NodeId>,
}

fn len(ty: &TensorType) -> Option<usize> {
    ty.fixed_shape()?.iter().try_fold(1_usize, |len, &size| len.checked_mul(size))
}

/// The shape of a tensor whose elements are followed.
fn followed_shape(ty: &TensorType) -> Option<Shape> {
    let holds_sizes = matches!(ty.dtype, DType::I64 | DType::I32 | DType::Bool | DType::F32 | DType::F64);
    (holds_sizes && len(ty)? <= MAX_SIZES).then(|| ty.fixed_shape())?
}

impl Contents {
    /// One for each tensor.
    fn flat(&self) -> &[Contents] {
        if let Contents::Fields(fields) = self { fields } else { std::slice::from_ref(self) }
    }

    fn constant(&self) -> Option<&Tensor> {
        if let Contents::Constant(tensor) = self { Some(tensor) } else { None }
    }

    fn of_elements(elements: Vec<Element>, ty: &TensorType) -> Self {
        let number = |element: &Element| element.size().number().filter(|_| element.limits.is_empty());
        let numbers: Option<Vec<i64>> = elements.iter().map(number).collect();
        // A float that comes to zero may have either sign.
        let numbers = numbers.filter(|numbers| !ty.dtype.is_float() || !numbers.contains(&0));
        match numbers.zip(ty.fixed_shape()) {
            Some((numbers, shape)) => {
                Tensor::from_i64(ty.dtype, &shape, &numbers).map_or(Self::Unknown, Self::Constant)
            }
            None if elements.iter().all(Element::is_unknown) => Self::Unknown,
            None => Self::Symbolic(elements.into()),
        }
    }

    /// One result for each tensor of `ty`.
    fn packed(mut results: impl Iterator<Item = Self>, ty: &Ty) -> Option<Self> {
        if ty.as_tuple().is_some() { Some(Self::Fields(results.collect())) } else { results.next() }
    }
}

impl Follower {
    /// Reads the nodes that are new since the last call.
    pub fn catch_up(&mut self, function: &Function) {
        for id in function.ids().skip(self.contents.len()) {
            if let Some(tensor) = function.ty(id).as_tensor().filter(|_| function[id].region == RegionId::ROOT) {
                tensor.dims.iter().filter_map(Dim::symbolic).for_each(|size| self.premises.add(size));
            }
            let contents = self.deduce(function, id).unwrap_or_default();
            self.contents.push(contents);
        }
    }

    /// Forgets the nodes from this one on, but not what their shapes said of the names.
    pub fn roll_back(&mut self, node_count: usize) {
        self.contents.truncate(node_count);
        self.measured.retain(|_, id| id.index() < node_count);
    }

    /// What the shapes so far say of the names.
    pub fn premises(&self) -> &Premises {
        &self.premises
    }

    pub fn constant(&self, id: NodeId) -> Option<&Tensor> {
        self.contents[id].constant()
    }

    /// Whether some element is known, though the whole is no constant.
    pub fn is_symbolic(&self, id: NodeId) -> bool {
        self.contents[id].flat().iter().any(|contents| matches!(contents, Contents::Symbolic(_)))
    }

    /// The elements of a small tensor, or of a tuple's tensors one after another. Any of them may be unknown.
    pub fn elements(&self, function: &Function, id: NodeId) -> Option<Vec<Element>> {
        let mut elements = Vec::new();
        for (field, ty) in flat_tensors(function.ty(id))?.into_iter().enumerate() {
            let len = followed_shape(ty).and(len(ty))?;
            match self.contents[id].flat().get(field) {
                Some(Contents::Constant(tensor)) => {
                    elements.extend((0..len).map(|at| Element::of_constant(tensor.view(), at)));
                }
                Some(Contents::Symbolic(known)) => elements.extend(known.iter().cloned()),
                _ => elements.extend(std::iter::repeat_n(Element::UNKNOWN, len)),
            }
        }
        Some(elements)
    }

    /// A tensor of this shape, which data decides, from which the shape was read.
    pub fn measured(&self, dims: &Dims) -> Option<NodeId> {
        self.measured.get(dims).copied()
    }

    fn deduce(&mut self, function: &Function, id: NodeId) -> Option<Contents> {
        let (ty, operands) = (function.ty(id), function.operands(id));
        let operation = match function.kind(id) {
            Kind::Const(tensor) => return Some(Contents::Constant(tensor.clone())),
            Kind::Tuple => return Contents::packed(operands.iter().map(|&field| self.contents[field].clone()), ty),
            &Kind::Field(index) => match &self.contents[operands[0]] {
                Contents::Fields(fields) => return fields.get(index as usize).cloned(),
                _ => return None,
            },
            Kind::Op(operation) if operation.op.host.is_none() => operation,
            _ => return None,
        };
        if let Some(tensor) = ty.as_tensor().filter(|tensor| len(tensor) == Some(0)) {
            return Tensor::zeros(tensor.dtype, &tensor.fixed_shape()?).ok().map(Contents::Constant);
        }
        if let Some(folded) = self.fold(function, operation, operands, ty) {
            return Some(folded);
        }
        let results = flat_tensors(ty)?;
        let is_symbolic = operands.iter().any(|&operand| self.is_symbolic(operand));
        let is_followed = |ty: &&TensorType| followed_shape(ty).is_some() && (is_symbolic || !ty.dtype.is_float());
        let &result = results.first().filter(|_| results.iter().all(is_followed))?;
        let elements = if let Some(sizes) = self.sizes_given(function, operation, operands) {
            sizes.into_iter().map(|size| Element::from(size).stored(result.dtype, &self.premises)).collect()
        } else if let Some(formula) = formulas::elementwise(operation.op) {
            self.computed(function, formula, operands, result)?
        } else if let Some(formula) = formulas::reduction(operation.op) {
            // The order of a sum of floats is open.
            let elements =
                self.elements(function, operands[0]).filter(|_| len(result) == Some(1) && !result.dtype.is_float())?;
            let (from, premises) = (result.dtype, &self.premises);
            let step = |a, b| Operands { elements: &[&a, &b], from, to: from, premises }.apply(formula);
            vec![elements.into_iter().reduce(step)?]
        } else {
            let moved = self.moved(function, operation, operands, result.dtype)?;
            return Contents::packed(
                moved.into_iter().zip(results).map(|(part, ty)| Contents::of_elements(part, ty)),
                ty,
            );
        };
        Some(Contents::of_elements(elements, result))
    }

    /// The elements, for the operators that give sizes.
    fn sizes_given(&mut self, function: &Function, operation: &Operation, operands: &[NodeId]) -> Option<Vec<Size>> {
        if operation.op == &ops::DIM_VALUE {
            return Some(DimValueAttrs::of(operation).value.elements().to_vec());
        }
        let ty = function.ty(*operands.first()?);
        let dims = &ty.as_tensor()?.dims;
        if operation.op == &ops::NDARRAY_SIZE {
            return Some(vec![Dim::product(dims).size()]);
        }
        (operation.op == &ops::SHAPE_OF).then_some(())?;
        if ty.has_fresh_dims() && !ty.has_unknown_dims() {
            self.measured.insert(dims.clone(), operands[0]);
        }
        Some(dims.iter().map(Dim::size).collect())
    }

    fn fold(&self, function: &Function, operation: &Operation, operands: &[NodeId], ty: &Ty) -> Option<Contents> {
        let is_kept = operation.op.class == OpClass::Contraction || !operation.op.folds();
        let is_small = |ty: &Ty| ty.tensors().all(|tensor| len(tensor).is_some_and(|len| len <= SMALL_ELEMENTS));
        let inputs = operands.iter().flat_map(|&operand| self.contents[operand].flat());
        let inputs: Vec<Tensor> = inputs.map(|contents| contents.constant().cloned()).collect::<Option<_>>()?;
        if is_kept
            || operation.is_symbolic()
            || !is_small(ty)
            || inputs.iter().any(|input| input.len() > SMALL_ELEMENTS)
        {
            return None;
        }
        let types: Vec<Ty> = operands.iter().map(|&operand| function.ty(operand).clone()).collect();
        let (_, results) = ops::fold(operation, &types, &inputs, 0)?;
        Contents::packed(results.into_iter().map(Contents::Constant), ty)
    }

    /// Runs an operator that moves the elements of its first operand on their positions, to see where each goes.
    fn moved(
        &self,
        function: &Function,
        operation: &Operation,
        operands: &[NodeId],
        dtype: DType,
    ) -> Option<Vec<Vec<Element>>> {
        let op = operation.op;
        let moves =
            op.has(Property::Rearranging) || [&ops::CONCATENATE, &ops::STACK, &ops::SPLIT, &ops::PAD].contains(&op);
        let (&first, others) = operands.split_first().filter(|_| moves)?;
        let settings: Vec<Tensor> = others.iter().map(|&id| self.constant(id).cloned()).collect::<Option<_>>()?;
        let (elements, source) = (self.elements(function, first)?, function.ty(first));
        let mut next = FIRST_POSITION..;
        let numbered = |ty: &TensorType| {
            Tensor::from_elements(&ty.fixed_shape()?, &Vec::from_iter(next.by_ref().take(len(ty)?))).ok()
        };
        let positions: Vec<Tensor> = source.tensors().map(numbered).collect::<Option<_>>()?;
        let type_of = |tensor: &Tensor| Ty::of(tensor.view());
        let data =
            if source.as_tuple().is_some() { Ty::tuple(positions.iter().map(type_of)) } else { type_of(&positions[0]) };
        let types: Vec<Ty> = std::iter::once(data).chain(settings.iter().map(type_of)).collect();
        let (_, results) = ops::evaluate(operation, &types, &[positions, settings].concat(), None).ok()?;
        let element = |position: i64| match usize::try_from(position.saturating_sub(FIRST_POSITION)) {
            Ok(at) => elements.get(at).cloned().unwrap_or(Element::UNKNOWN),
            Err(_) if dtype == DType::I64 => Size::from(position).into(),
            Err(_) => Element::UNKNOWN,
        };
        results.iter().map(|result| Some(result.view().to_i64().ok()?.into_iter().map(element).collect())).collect()
    }

    fn computed(
        &self,
        function: &Function,
        formula: Formula,
        operands: &[NodeId],
        ty: &TensorType,
    ) -> Option<Vec<Element>> {
        let (shape, from) = (ty.fixed_shape()?, function.ty(operands[0]).as_tensor()?.dtype);
        let spread = |&operand: &NodeId| {
            let own = function.ty(operand).as_tensor()?.fixed_shape().filter(|own| own.len() <= shape.len())?;
            Some((self.elements(function, operand)?, Strided::broadcast(&own, shape.len()).strides))
        };
        let operands: Vec<_> = operands.iter().map(spread).collect::<Option<_>>()?;
        let dense = Strided::dense(&shape).strides;
        let element = |index: usize| {
            let coordinate = |axis: usize| index / dense[axis] as usize % shape[axis];
            let offset = |strides: &[isize]| {
                (0..shape.len()).map(|axis| coordinate(axis) * strides[axis] as usize).sum::<usize>()
            };
            let elements: Vec<&Element> =
                operands.iter().map(|(elements, strides)| &elements[offset(strides)]).collect();
            Operands { elements: &elements, from, to: ty.dtype, premises: &self.premises }.apply(formula)
        };
        Some((0..len(ty)?).map(element).collect())
    }
}

/// A tensor, or the fields of a tuple of tensors.
fn flat_tensors(ty: &Ty) -> Option<Vec<&TensorType>> {
    ty.as_tuple().unwrap_or(std::slice::from_ref(ty)).iter().map(Ty::as_tensor).collect()
}
