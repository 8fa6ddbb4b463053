//! Which inputs with an initialiser are marked as `onnx.default_input`, and so stay inputs of a model that is written again.

use rustc_hash::FxHashSet;

use crate::onnx::proto::{Model, TensorProto};
use crate::ops::SMALL_ELEMENTS;

/// The sets of names to try, the fullest first. An operator may need the value of one, such as its axes, on loading.
pub fn markings<'a>(model: &'a Model) -> Vec<FxHashSet<&'a str>> {
    let inputs = FxHashSet::from_iter(model.graph.inputs.iter().map(|input| &*input.name));
    let tensors = || model.graph.initializers.iter();
    let is_input = |tensor: &TensorProto| inputs.contains(&*tensor.name);
    let is_large = |tensor: &TensorProto| {
        tensor.dims.iter().fold(1, |len: i64, &size| len.saturating_mul(size)) > SMALL_ELEMENTS as i64
    };
    // Before version 4 each initialiser had to be listed as an input, and some exporters still list all weights.
    if model.ir_version < 4 || (tensors().all(is_input) && tensors().any(is_large)) {
        return vec![FxHashSet::default()];
    }
    let defaults = || tensors().filter(|tensor| is_input(tensor) && tensor.packing().is_none());
    let floats = defaults().filter(|tensor| tensor.element.dtype().is_ok_and(|dtype| dtype.is_float()));
    let name = |tensor: &'a TensorProto| &*tensor.name;
    let mut markings = vec![defaults().map(name).collect(), floats.map(name).collect(), FxHashSet::default()];
    markings.dedup();
    markings
}
