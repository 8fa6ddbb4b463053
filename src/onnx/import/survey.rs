//! Finds what each node stands for, and reports all the operators that we lack at once.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::opaque::{Declarations, Output};
use super::operators::{self, NEWEST_OPSET, Row};
use super::order::label;
use crate::ir::Op;
use crate::onnx::fused;
use crate::onnx::proto::{LocalFunction, Model, Node, Opset};
use crate::ops;
use crate::support::{Result, count, ensure, error, join};

/// Nodes named for each operator that is missing.
const NODES_SHOWN: usize = 5;

/// What the model says of operators that are not in the table.
pub struct Functions<'a> {
    /// By domain, name and overload.
    defined: FxHashMap<[&'a str; 3], &'a LocalFunction<'a>>,
    pub declared: Declarations<'a>,
}

pub enum Callee<'a> {
    /// With the opset in force.
    Row(&'static Row, i64),
    Function(&'a LocalFunction<'a>),
    Host(Op),
    Fused(Op),
    Opaque(&'a [Output<'a>]),
}

pub fn operator_name(node: &Node) -> String {
    if node.domain.is_empty() { node.op_type.to_string() } else { format!("{}.{}", node.domain, node.op_type) }
}

/// The node and its operator, for messages.
pub fn place(node: &Node) -> String {
    format!("{} ({})", label(node), operator_name(node))
}

impl<'a> Functions<'a> {
    /// Where it `is_strict`, no node is opaque.
    pub fn of(model: &'a Model<'a>, is_strict: bool) -> Result<Self> {
        let mut functions = FxHashMap::default();
        for function in &model.functions {
            let LocalFunction { domain, name, overload, .. } = function;
            let is_new = functions.insert([&**domain, name, overload], function).is_none();
            ensure!(is_new, Format, "the function `{name}` is defined twice");
        }
        let declared = if is_strict { Declarations::default() } else { Declarations::of(model) };
        Ok(Self { defined: functions, declared })
    }

    pub fn called_by(&self, node: &'a Node) -> Option<&'a LocalFunction<'a>> {
        self.defined.get(&[&*node.domain, &node.op_type, &node.overload]).copied()
    }

    /// The error's message names the operator.
    pub fn resolve(&'a self, node: &'a Node, opsets: &[Opset]) -> Result<Callee<'a>> {
        if let Some(function) = self.called_by(node) {
            return Ok(Callee::Function(function));
        }
        let opset = opsets.iter().rfind(|opset| opset.domain.is_empty()).map_or(NEWEST_OPSET, |opset| opset.version);
        let name = operator_name(node);
        let row = operators::find(&name).filter(|row| row.name.contains('.') != node.domain.is_empty());
        let registered = || [&name, &*node.op_type].into_iter().filter_map(ops::find).find(|op| op.host.is_some());
        // Outside ONNX's own domain the host has the last word.
        let is_ours = || node.domain.is_empty() || registered().is_none();
        if let Some(row) = row.filter(|row| row.opsets.contains(&opset) && is_ours()) {
            return Ok(Callee::Row(row, opset));
        }
        let fused = || fused::operator_for(&node.domain, &node.op_type).map(Callee::Fused);
        let opaque = || self.declared.outputs(node).map(Callee::Opaque);
        registered().map(Callee::Host).or_else(fused).or_else(opaque).ok_or_else(|| {
            match row.map(|row| row.opsets.clone().into_inner()) {
                Some((first, last)) => error!(Unsupported, "{name} of opset {opset} (known from {first} to {last})"),
                None => error!(Unsupported, "{name}"),
            }
        })
    }
}

impl<'a> LocalFunction<'a> {
    /// A function that names no opset of ONNX's own has its caller's.
    pub fn opsets_within(&'a self, outer: &'a [Opset<'a>]) -> &'a [Opset<'a>] {
        if self.opsets.iter().any(|opset| opset.domain.is_empty()) { &self.opsets } else { outer }
    }
}

pub fn check_operators<'a>(model: &'a Model, functions: &'a Functions<'a>) -> Result<()> {
    let mut missing: BTreeMap<String, Vec<&Node>> = BTreeMap::new();
    let (mut pending, mut seen) = (vec![(&model.graph.nodes, &model.opsets[..])], FxHashSet::default());
    while let Some((nodes, opsets)) = pending.pop() {
        for node in nodes {
            let callee = functions.resolve(node, opsets);
            if !matches!(callee, Ok(Callee::Opaque(_))) {
                pending.extend(node.subgraphs().map(|graph| (&graph.nodes, opsets)));
            }
            match callee {
                Ok(Callee::Function(function)) if seen.insert(std::ptr::from_ref(function)) => {
                    pending.push((&function.nodes, function.opsets_within(opsets)));
                }
                Ok(_) => {}
                Err(error) => missing.entry(error.message().into()).or_default().push(node),
            }
        }
    }
    let line = |(operator, nodes): (&String, &Vec<&Node>)| {
        let shown = join(nodes.iter().take(NODES_SHOWN).map(|node| label(node)));
        let more = nodes.len().saturating_sub(NODES_SHOWN);
        format!("\n  {operator}: {shown}{}", if more > 0 { format!(" and {more} more") } else { String::new() })
    };
    let (amount, lines) = (count(missing.len(), "operator"), missing.iter().map(line).collect::<String>());
    ensure!(
        missing.is_empty(),
        Unsupported,
        "the model uses {amount} that irpass lacks and no host registered, and declares too little of the \
         outputs to keep them opaque:{lines}"
    );
    Ok(())
}
