//! Nodes that are none of ONNX's own that we know: a host's operators, ONNX Runtime's fused ones, opaque nodes and
//! compiled regions.

use std::sync::Arc;

use super::ExportedNode;
use crate::ir::{Attr, Property};
use crate::onnx::compiled;
use crate::onnx::export::value::Value;
use crate::onnx::fused::node_for;
use crate::onnx::proto::{Attribute, AttributeValue, Node};
use crate::ops::{self, CompiledAttrs, NodeAttribute, OpaqueAttrs, OutputsAttrs};
use crate::support::{Result, ensure, error};
use crate::tensor::DType;

/// The domain of an operator whose name has no dot.
const DOMAIN: &str = "irpass.host";

fn inputs(c: &ExportedNode) -> Vec<Option<u32>> {
    let operands = c.types.iter().enumerate();
    let is_given = operands.flat_map(|(at, ty)| ty.tensors().map(move |_| !c.op.is_left_out(at, c.types.len(), ty)));
    c.args.iter().zip(is_given).map(|(arg, is_given)| is_given.then_some(arg.id)).collect()
}

fn plain(name: &str, value: &Attr) -> Result<Attribute<'static>> {
    let value = attribute(value).ok_or_else(|| error!(Unsupported, "no attribute of ONNX holds {name}={value}"))?;
    Ok(Attribute { name: name.to_owned().into(), value })
}

fn node(domain: &str, op_type: &str, attributes: Vec<Attribute<'static>>) -> Node<'static> {
    Node { domain: domain.to_owned().into(), op_type: op_type.to_owned().into(), attributes, ..Node::default() }
}

pub fn of_host<'w>(c: &ExportedNode<'_, 'w>) -> Result<Vec<Value<'w>>> {
    let attributes = c.attrs().filter(|(_, value)| !value.is_none()).map(|(spec, value)| plain(spec.name, value));
    let (domain, op_type) = c.op.name.rsplit_once('.').unwrap_or((DOMAIN, c.op.name));
    let node = node(domain, op_type, attributes.collect::<Result<_>>()?);
    let results = Vec::from_iter(c.result.tensors().map(|ty| Some(ty.dtype)));
    if results.is_empty() {
        ensure!(!c.op.has(Property::Impure), Unsupported, "a node of ONNX needs a result");
        return Ok(Vec::new());
    }
    Ok(c.writer.foreign(node, None, inputs(c), &results).into_iter().flatten().collect())
}

/// ONNX Runtime has next to no kernels for the other data types.
pub fn stays_fused(c: &ExportedNode) -> bool {
    node_for(c.op).is_some() && matches!(c.output().dtype, DType::F32 | DType::F16 | DType::BF16)
}

pub fn fused<'w>(c: &ExportedNode<'_, 'w>) -> Result<Vec<Value<'w>>> {
    let (domain, op_type) = node_for(c.op).unwrap_or_default();
    let attributes = c.explicit_attrs().filter(|(name, _)| *name != "outputs").map(|(name, value)| plain(name, value));
    let mut results = Vec::new();
    for (output, ty) in OutputsAttrs::find(c).unwrap_or_default().outputs.into_iter().zip(c.result.tensors()) {
        results.resize(output as usize, None);
        results.push(Some(ty.dtype));
    }
    let node = node(domain, op_type, attributes.collect::<Result<_>>()?);
    Ok(c.writer.foreign(node, None, inputs(c), &results).into_iter().flatten().collect())
}

pub fn opaque<'w>(c: &ExportedNode<'_, 'w>) -> Result<Vec<Value<'w>>> {
    let OpaqueAttrs { op_type, domain, version, attributes, dtypes, opset, .. } = OpaqueAttrs::of(c);
    if let Some(opset) = opset.or(domain.is_empty().then_some(version.max(c.writer.opset()))) {
        c.writer.require_only_opset(opset).map_err(|error| error.context(&op_type))?;
    }
    let kept = |(name, value): &(Arc<str>, NodeAttribute)| match value {
        NodeAttribute::Plain(value) => plain(name, value),
        NodeAttribute::Encoded(bytes) => {
            let value = Attribute::decode(bytes)?.value.owned(&|_, tensor| tensor.to_tensor(None).ok());
            let value = value.ok_or_else(|| error!(Unsupported, "the attribute `{name}` cannot be written"))?;
            Ok(Attribute { name: name.to_string().into(), value })
        }
    };
    let node = node(&domain, &op_type, attributes.0.iter().map(kept).collect::<Result<_>>()?);
    // Nothing reads an output that has no type, so any will do.
    let dtype = |name: &Arc<str>| (**name != *ops::LEFT_OUT).then(|| DType::from_name(name).unwrap_or(DType::Bool));
    let outputs = c.writer.foreign(node, Some(version), inputs(c), &Vec::from_iter(dtypes.iter().map(dtype)));
    let typed = outputs.into_iter().zip(&dtypes).filter(|(_, name)| ***name != *ops::UNTYPED);
    let results = Vec::from_iter(typed.filter_map(|(output, _)| output));
    results.iter().zip(c.result.without_fresh_dims().tensors()).for_each(|(&value, ty)| c.writer.declare(value, ty));
    Ok(results)
}

pub fn compiled_region<'w>(c: &ExportedNode<'_, 'w>) -> Result<Vec<Value<'w>>> {
    let CompiledAttrs { target, symbol, input_dtypes, input_shapes, dtypes, shapes } = CompiledAttrs::of(c);
    let shapes = [input_shapes.0, shapes.0].concat();
    let sizes = || shapes.iter().flatten();
    let attributes: [(&str, Attr); 6] = [
        ("target", target.into()),
        ("symbol", symbol.into()),
        ("inputs", input_dtypes.len().into()),
        ("dtypes", [input_dtypes, dtypes].concat().into()),
        ("ranks", shapes.iter().map(Vec::len).collect()),
        ("sizes", sizes().map(|size| size.number().unwrap_or(compiled::SYMBOLIC)).collect()),
    ];
    let attributes = attributes.iter().filter(|(_, value)| value.as_list().is_none_or(|list| !list.is_empty()));
    let attributes = attributes.map(|(name, value)| plain(name, value)).collect::<Result<_>>()?;
    let (mut inputs, symbolic) = (inputs(c), Vec::from_iter(sizes().filter(|size| size.number().is_none()).cloned()));
    inputs.extend((!symbolic.is_empty()).then(|| Some(c.stated_list(symbolic).id)));
    let (node, dtypes) =
        (node(compiled::DOMAIN, compiled::OP_TYPE, attributes), c.result.tensors().map(|ty| Some(ty.dtype)));
    let results = Vec::from_iter(c.writer.foreign(node, None, inputs, &Vec::from_iter(dtypes)).into_iter().flatten());
    results.iter().zip(c.result.without_fresh_dims().tensors()).for_each(|(&value, ty)| c.writer.declare(value, ty));
    Ok(results)
}

fn attribute(value: &Attr) -> Option<AttributeValue<'static>> {
    let float = |value: &Attr| value.as_float().map(|value| value as f32);
    let text = |value: &Attr| value.as_bytes().map(|bytes| bytes.to_vec().into());
    let Some(items) = value.as_list() else {
        let number = || value.as_int().map(AttributeValue::Int).or_else(|| float(value).map(AttributeValue::Float));
        return text(value).map(AttributeValue::Str).or_else(number);
    };
    let floats = || items.iter().map(float).collect::<Option<_>>().map(AttributeValue::Floats);
    let texts = || items.iter().map(text).collect::<Option<_>>().map(AttributeValue::Strs);
    value.as_ints().map(AttributeValue::Ints).or_else(floats).or_else(texts)
}
