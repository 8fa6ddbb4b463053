//! Finds the parts of a function that are still just what a node of the model was read as, and writes that node.

use super::sizes::SizeScope;
use super::value::Value;
use super::writer::Writer;
use crate::ir::{Function, Kind, NodeId};
use crate::onnx::opset::Operand;
use crate::onnx::proto::Node;
use crate::onnx::source::{Found, Ingredient, Source};
use crate::ops::{DimValue, DimValueAttrs};
use crate::tensor::DType;

/// What becomes of a node of the function.
#[derive(Clone)]
pub enum Step<'s> {
    Write,
    /// It is inside parts that are written whole.
    Skip,
    /// It ends such a part.
    Restore(Box<Restored<'s>>),
}

#[derive(Clone)]
pub struct Restored<'s> {
    pub found: Found<'s>,
    /// In the opset that is written.
    node: Node<'static>,
    inputs: Vec<Operand<usize>>,
}

pub fn plan<'s>(function: &Function, source: Option<&'s Source>, opset: i64) -> Vec<Step<'s>> {
    let mut steps = vec![Step::Write; function.node_count()];
    let Some(source) = source else { return steps };
    let (mut is_read, mut is_needed) = (vec![false; steps.len()], vec![false; steps.len()]);
    is_needed[function.result()] = true;
    for id in function.ids().rev() {
        function.inputs(id).for_each(|input| is_read[input] = true);
        let is_piece = matches!(function.kind(id), Kind::Op(_) | Kind::Tuple | Kind::Field(_));
        if is_piece && is_read[id] && !is_needed[id] {
            steps[id] = Step::Skip;
        } else if let Some(restored) = is_piece.then(|| restorable(function, id, source, opset)).flatten() {
            restored.found.inputs.iter().filter_map(|input| input.some()).for_each(|input| is_needed[input] = true);
            steps[id] = Step::Restore(Box::new(restored));
        } else {
            function.inputs(id).for_each(|input| is_needed[input] = true);
        }
    }
    steps
}

fn restorable<'s>(function: &Function, id: NodeId, source: &'s Source, opset: i64) -> Option<Restored<'s>> {
    let found = source.recipes.find(function, id)?;
    // The row may join it to the product as a bias.
    let follows_product = function.operands(id).iter().any(|&operand| is_product(function, operand));
    if found.recipe.node.op_type == "Add" && follows_product && function.ty(id).as_tensor()?.dtype != DType::BF16 {
        return None;
    }
    let (node, inputs) = found.recipe.in_opset(opset)?;
    // The arithmetic that gave the shape is gone, and the row can often do without any.
    let takes_sizes = found.recipe.ingredients.iter().any(|input| matches!(input, Ingredient::Sizes(..)));
    (!(takes_sizes && node.op_type == "Reshape")).then_some(Restored { found, node, inputs })
}

pub fn is_product(function: &Function, id: NodeId) -> bool {
    function.operands(id).len() == 2 && function.op(id).is_some_and(|op| op.channels.is_some())
}

impl Restored<'_> {
    /// Gives the output that was found. `given` has the values of the nodes that were found for inputs.
    pub fn write<'w>(
        &self,
        writer: &'w Writer,
        sizes: &SizeScope<'w>,
        given: impl Fn(NodeId) -> Value<'w>,
    ) -> Value<'w> {
        let recipe = self.found.recipe;
        let input = |input: &Operand<usize>| {
            let Some(position) = input.given else { return Some(writer.constant(Ok(input.constant.clone()?))) };
            // Each output of a node has to come to the same inputs, whichever constants it reads.
            let is_shared = recipe.node.outputs.len() > 1 && input.constant.is_some();
            Some(match (self.found.inputs[position].some().filter(|_| !is_shared), &recipe.ingredients[position]) {
                (Some(id), _) => given(id),
                (None, Ingredient::Sizes(operation, _)) => match DimValueAttrs::of(operation).value {
                    DimValue::Scalar(size) => sizes.value(writer, &size).reshape(&[]),
                    DimValue::Vector(list) => sizes.list(writer, &list),
                },
                (None, _) => {
                    let constant = writer.constant(Ok(input.constant.clone()?));
                    writer.suggest_name(constant, &recipe.node.inputs[position]);
                    constant
                }
            })
        };
        let inputs = Vec::from_iter(self.inputs.iter().map(|each| Some(input(each)?.id)));
        let dtypes = recipe.output_dtypes();
        let outputs = writer.restore(self.node.clone(), recipe.opset, inputs, &dtypes);
        for (output, name) in outputs.iter().zip(&recipe.node.outputs) {
            output.iter().for_each(|&output| writer.suggest_name(output, name));
        }
        outputs[self.found.output].unwrap_or_else(|| writer.fresh(DType::F32))
    }
}
