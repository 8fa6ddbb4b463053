//! The inputs that have a default value: those that the module marks, and those that its source had.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{Function, Module, NodeId, Ty};
use crate::onnx::proto::{Dimension, Graph, TensorProto, ValueInfo, ValueType};
use crate::onnx::source::Source;
use crate::ops::{self, DefaultInputAttrs};
use crate::tensor::Tensor;

/// The name and the value, if the node is an `onnx.default_input` of a constant.
pub fn default_at(function: &Function, id: NodeId) -> Option<(String, &Tensor)> {
    let operation = function.operation(id).filter(|operation| operation.op == &ops::DEFAULT_INPUT)?;
    Some((DefaultInputAttrs::of(operation).name.to_string(), function.constant(function.operands(id)[0])?))
}

/// Those that `@main` reaches, but for any whose name is `taken` or an earlier one's.
pub fn marked(module: &Module, mut taken: FxHashSet<String>) -> Vec<(String, Tensor)> {
    let reached = module.reachable_from(&"main".into());
    let functions = module.functions().iter().filter(|(name, _)| reached.contains(name));
    let all = functions.flat_map(|(_, function)| function.ids().filter_map(|id| default_at(function, id)));
    let is_free = |(name, _): &(String, &Tensor)| !name.is_empty() && taken.insert(name.clone());
    all.filter(is_free).map(|(name, value)| (name, value.clone())).collect()
}

/// Adds the inputs and their initialisers, in the places that they had in the source.
pub fn add(graph: &mut Graph<'static>, marked: &[(String, Tensor)], source: Option<&Source>) {
    let declared = |name: &str| source.and_then(|source| source.declared.get(name));
    let mut added = FxHashMap::default();
    for (name, value) in marked {
        let Some(ty) = Ty::of(value.view()).as_tensor().cloned() else { continue };
        let notes = declared(name).map(|input| input.notes.clone()).unwrap_or_default();
        added.insert(&**name, ValueInfo { notes, ..ValueInfo::new(name.clone(), &ty) });
        graph.initializers.push(TensorProto::new(name.clone(), value));
    }
    let params: FxHashMap<String, ValueType> =
        graph.inputs.iter().map(|input| (input.name.to_string(), input.ty.clone())).collect();
    for default in source.iter().flat_map(|source| &source.defaults) {
        let param = params.get(&default.name);
        let unread = declared(&default.name).filter(|_| !default.is_read && param.is_none());
        if let Some(value) = &default.value
            && (unread.is_some() || param.is_some_and(|ty| fits(ty, value.shape())))
        {
            graph.initializers.push(TensorProto::new(default.name.clone(), value));
        }
        if let Some(input) = added.remove(&*default.name).or(unread.filter(|_| default.value.is_some()).cloned()) {
            graph.inputs.insert(default.position.min(graph.inputs.len()), input);
        }
    }
    graph.inputs.extend(marked.iter().filter_map(|(name, _)| added.remove(&**name)));
}

fn fits(ty: &ValueType, shape: &[usize]) -> bool {
    let ValueType::Tensor { dims: Some(dims), .. } = ty else { return false };
    let agrees = |(dim, &size): (&Dimension, &usize)| !matches!(*dim, Dimension::Value(own) if own != size as i64);
    dims.len() == shape.len() && dims.iter().zip(shape).all(agrees)
}
