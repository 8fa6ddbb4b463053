//! Nodes that are one operator, with their inputs as its operands and their attributes as its own: those that the host
//! registered, and ONNX Runtime's fused ones.

use super::call::ImportedNode;
use super::operators::is_remark;
use crate::ir::{Attr, Expr, NodeId, Op, Operation, ints};
use crate::onnx::proto::{AttributeValue, Opset};
use crate::support::{ErrorCode, Result, ensure, error};
use crate::tensor::{DType, Tensor};

/// Attributes that mean something only with inputs that are refused. ONNX Runtime gives every node their defaults.
const FOR_REFUSED_INPUTS: &[&str] = &["qk_norm_epsilon"];

/// `None` for tensors, graphs and types.
pub fn plain_attribute(value: &AttributeValue) -> Option<Attr> {
    Some(match value {
        AttributeValue::Int(value) => (*value).into(),
        AttributeValue::Float(value) => f64::from(*value).into(),
        AttributeValue::Str(text) => Attr::text_or_bytes(text),
        AttributeValue::Ints(values) => values[..].into(),
        AttributeValue::Floats(values) => values.iter().map(|&value| f64::from(value)).collect(),
        AttributeValue::Strs(texts) => texts.iter().map(|text| Attr::text_or_bytes(text)).collect(),
        _ => return None,
    })
}

impl<'a> ImportedNode<'a> {
    fn plain_attributes(&self) -> Result<Vec<(&'a str, Attr)>> {
        let convert = |&(name, value): &(&'a str, &AttributeValue)| {
            let refusal = || error!(Unsupported, "the operator cannot take a tensor or a graph, as `{name}` is");
            Ok((name, plain_attribute(value).ok_or_else(refusal)?))
        };
        self.attributes.iter().map(convert).collect()
    }

    fn operands(&self, op: Op) -> Result<Vec<Expr<'a>>> {
        let count = self.inputs.iter().rposition(|input| input.some().is_some()).map_or(0, |last| last + 1);
        let input = |position: usize| match self.optional(position) {
            None if (op.operands..op.operands.saturating_add(op.optional_operands)).contains(&position) => {
                Ok(self.emitter.constant(Tensor::zeros(DType::Bool, &[0])))
            }
            _ => self.input(position),
        };
        (0..count).map(input).collect()
    }

    pub fn apply(&self, operation: Operation) -> Result<Expr<'a>> {
        Ok(self.emitter.apply(&operation, &self.operands(operation.op)?))
    }

    pub fn apply_registered(&self, op: Op) -> Result<Expr<'a>> {
        self.apply(Operation::new(op, &self.plain_attributes()?)?)
    }

    /// `wanted` are the positions of its outputs.
    fn fused_operation(&self, op: Op, wanted: &[usize]) -> Result<Operation> {
        let mut attrs = self.plain_attributes()?;
        attrs.retain(|(name, _)| !is_remark(name) && !FOR_REFUSED_INPUTS.contains(name));
        let has = |name: &str| op.attrs.iter().any(|spec| spec.name == name);
        for (name, _) in &attrs {
            ensure!(has(name) && *name != "outputs", Unsupported, "the attribute `{name}` is not supported");
        }
        ensure!(has("outputs") || wanted == [0], Unsupported, "only its first output is supported");
        attrs.extend(has("outputs").then(|| ("outputs", ints(wanted).into())));
        Operation::new(op, &attrs)
    }

    /// Gives a value for each output that has a name. A form that the operator lacks is kept opaque if it can be.
    pub fn apply_fused(&self, op: Op, opsets: &[Opset]) -> Result<Vec<NodeId>> {
        let wanted = Vec::from_iter([0].into_iter().chain((1..self.node.outputs.len()).filter(|&at| self.wants(at))));
        let operation = self.fused_operation(op, &wanted);
        if let Some(declared) = self.importer().functions.declared.outputs(self.node) {
            let types = Vec::from_iter(self.operands(op)?.into_iter().map(Expr::ty));
            let refusal = operation.clone().and_then(|operation| operation.result_type(&types, &[])).err();
            if let Some(refusal) = refusal.filter(|refusal| refusal.code() == ErrorCode::Unsupported) {
                let cause = refusal.message().rsplit(": ").next().unwrap_or_default();
                return self.keep_opaque(declared, opsets, &format!(" ({cause})"));
            }
        }
        let result = self.apply(operation?)?;
        let mut outputs = vec![NodeId::NONE; wanted[wanted.len() - 1] + 1];
        for (field, &output) in wanted.iter().enumerate() {
            outputs[output] = if wanted.len() == 1 { result } else { result.field(field) }.id;
        }
        Ok(outputs)
    }
}
