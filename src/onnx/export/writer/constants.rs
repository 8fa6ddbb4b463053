//! Writes each constant once, in the graph or function that first reads it.

use super::{State, Writer, node};
use crate::onnx::export::value::Value;
use crate::onnx::proto::{AttributeValue, Name, TensorProto};
use crate::ops::UnpackAttrs;
use crate::support::Result;
use crate::tensor::{DType, Tensor};

/// A constant up to this size is written in each function that reads it; a larger one is passed in.
const SMALL_CONSTANT_SIZE: usize = 256;

#[derive(PartialEq, Eq, Hash)]
pub(super) enum Content {
    Bytes(Vec<u8>),
    Address(usize),
}

impl Writer {
    /// As [`Self::constant`], for one that has a name, and so is not merged with small ones that are equal.
    pub fn weight(&self, tensor: &Tensor) -> Value<'_> {
        if tensor.bytes().len() > SMALL_CONSTANT_SIZE {
            return self.constant(Ok(tensor.clone()));
        }
        let value = self.fresh(tensor.dtype());
        self.state.borrow_mut().constants.insert(value.id, tensor.clone());
        value
    }

    /// It is written once, and only if a node reads it.
    pub fn constant(&self, tensor: Result<Tensor>) -> Value<'_> {
        let tensor = match tensor {
            Ok(tensor) => tensor,
            Err(error) => {
                self.refuse(error);
                return self.fresh(DType::F32);
            }
        };
        let (bytes, dtype) = (tensor.bytes(), tensor.dtype());
        let is_small = bytes.len() <= SMALL_CONSTANT_SIZE;
        let content = if is_small { Content::Bytes(bytes.into()) } else { Content::Address(bytes.as_ptr().addr()) };
        let fresh = self.fresh(dtype);
        let mut state = self.state.borrow_mut();
        let id = *state.constant_ids.entry((dtype, tensor.shape().into(), content)).or_insert(fresh.id);
        state.constants.entry(id).or_insert(tensor);
        Value { id, ..fresh }
    }

    /// A constant that is made of `source`, once for each way `how`, and has its name unless that is written too.
    pub fn derived(&self, source: Value, how: String, make: impl FnOnce() -> Option<Tensor>) -> Option<Value<'_>> {
        let key = (source.id, how);
        if let Some(&id) = self.state.borrow().derived.get(&key) {
            return Some(self.value(id));
        }
        let tensor = make()?;
        if self.known(source).as_ref() == Some(&tensor) {
            return Some(self.value(source.id));
        }
        let value = self.weight(&tensor);
        self.state.borrow_mut().derived.insert(key, value.id);
        self.pass_names(source, value);
        Some(value)
    }

    /// Likewise, of integers of less than a byte. Only the operators that take those may read it.
    pub fn packed(&self, source: Value, bytes: Tensor, attrs: UnpackAttrs) -> Value<'_> {
        let (fresh, key) = (self.fresh(attrs.out_dtype), (source.id, format!("{attrs:?}")));
        let id = *self.state.borrow_mut().derived.entry(key).or_insert(fresh.id);
        self.state.borrow_mut().constants.insert(id, bytes);
        self.state.borrow_mut().packings.insert(id, attrs);
        self.pass_names(source, self.value(id));
        self.value(id)
    }

    pub fn known(&self, value: Value) -> Option<Tensor> {
        self.state.borrow().constants.get(&value.id).cloned()
    }

    /// The name of a value, which is made available in the current scope.
    pub(super) fn read(&self, id: u32) -> Name<'static> {
        let name = self.name(id);
        let State { constants, scope, initializers, packings, .. } = &mut *self.state.borrow_mut();
        let constant = constants.get(&id);
        if (constant.is_some() || id < scope.first.unwrap_or(0)) && scope.provided.insert(id) {
            match constant {
                Some(tensor) if scope.first.is_none() => {
                    initializers.push(TensorProto::new(name.clone(), tensor).packed(packings.get(&id)))
                }
                Some(tensor) if tensor.bytes().len() <= SMALL_CONSTANT_SIZE => {
                    let value = (
                        "value",
                        AttributeValue::Tensor(Box::new(TensorProto::new("", tensor).packed(packings.get(&id)))),
                    );
                    scope.constant_nodes.push(node("", "Constant", Vec::new(), vec![name.clone()], vec![value]));
                }
                _ => scope.captured.push(id),
            }
        }
        name
    }
}
