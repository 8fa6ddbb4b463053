//! Sharing an ONNX model with another runtime

use super::boundary::{Array, Bytes, Lent, Options, Out, Owned, Status, Text, free, or_default, required, view};
use super::cancel::irpass_cancel;
use super::module::irpass_module;
use super::tensor::as_constants;
use super::tensor_map::irpass_tensor_map;
use crate::onnx::{self, Left, Part};
use crate::support::{error, watching};

/// Options for `irpass_onnx_split_new`.
#[repr(C)]
#[derive(Default)]
pub struct irpass_onnx_split_options<'a> {
    pub size: usize,
    /// Constants in the place of the inputs or initialisers with these very names.
    pub params: Option<&'a irpass_tensor_map>,
    pub cancel: Option<&'a irpass_cancel>,
}

/// Nodes that irpass runs as one module. Only irpass makes one, and a later version may add fields.
#[repr(C)]
pub struct irpass_onnx_part<'a> {
    /// Their positions in the main graph, in rising order.
    pub nodes: Array<'a, usize>,
    pub node_count: usize,
}

view!(irpass_onnx_part);

/// A node that is in no part. Only irpass makes one, and a later version may add fields.
#[repr(C)]
pub struct irpass_onnx_left_node<'a> {
    /// Its position in the main graph.
    pub node: usize,
    /// For people. It names the node.
    pub reason: Text<'a>,
    /// Whether irpass lacks its operator or one in its subgraphs. If not, the cause is a type, a rank or an attribute.
    pub lacks_operator: bool,
}

view!(irpass_onnx_left_node);

/// The nodes of an ONNX model, as parts that irpass runs and the rest. Threads may share it.
pub struct irpass_onnx_split {
    parts: Vec<(Lent<irpass_onnx_part<'static>>, crate::ir::Module)>,
    left: Vec<Lent<irpass_onnx_left_node<'static>>>,
}

/// Splits a model in memory, which is not needed after the call. The caller owns the result. No path leaves a part and
/// comes back to it, and a part needs only earlier ones. All that passes in and out of a part is a tensor of known rank, so
/// a node is left too where it reads an output of another left node for which the model declares none. So is one that
/// irpass could read only for some of the sizes that it may get.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn irpass_onnx_split_new(
    data: Bytes,
    size: usize,
    options: Options<irpass_onnx_split_options>,
    out: Out<Owned<irpass_onnx_split>>,
) -> Status {
    out.fill(|| {
        let (bytes, options) = (data.get(size, "data")?, options.read()?);
        let params = as_constants(options.params.map_or(&[], |params| &params.tensors))?;
        let split = watching(irpass_cancel::or_never(options.cancel), || onnx::split(bytes, &params))?;
        let part = |Part { nodes, module }| {
            (Lent::new(|store| irpass_onnx_part { node_count: nodes.len(), nodes: store.array(nodes) }), module)
        };
        let left = |Left { node, reason, lacks_operator }| {
            Lent::new(|store| irpass_onnx_left_node { node, reason: store.text(&reason), lacks_operator })
        };
        let (parts, left) = (split.parts.into_iter().map(part).collect(), split.left.into_iter().map(left).collect());
        Ok(Some(Box::new(irpass_onnx_split { parts, left })))
    })
}

/// Frees a split. The modules that were taken from it live on.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_onnx_split_free(split: Owned<irpass_onnx_split>) {
    free(split);
}

/// One of the parts, or NULL past the last. Borrowed from the split.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_onnx_split_part(
    split: Option<&irpass_onnx_split>,
    index: usize,
) -> Array<'_, irpass_onnx_part<'_>> {
    or_default(|| split?.parts.get(index).map(|(part, _)| part.pointer()))
}

/// The module of a part, which the caller owns. Its parameters and outputs have the names of the model's values.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_onnx_split_module(
    split: Option<&irpass_onnx_split>,
    index: usize,
    out: Out<Owned<irpass_module>>,
) -> Status {
    out.fill(|| {
        let found = required(split, "split")?.parts.get(index);
        let (_, module) = found.ok_or_else(|| error!(Argument, "the split has no part {index}"))?;
        Ok(irpass_module::owned(module.clone()))
    })
}

/// One of the nodes that are in no part, or NULL past the last. Borrowed from the split.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_onnx_split_left_node(
    split: Option<&irpass_onnx_split>,
    index: usize,
) -> Array<'_, irpass_onnx_left_node<'_>> {
    or_default(|| split?.left.get(index).map(Lent::pointer))
}
