//! Puts nodes after those whose results they use.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::onnx::proto::Node;
use crate::support::{Result, deep, ensure, post_order};

/// The node's name, or failing that the name of its first result.
pub fn label(node: &Node) -> String {
    match node.outputs.iter().find(|output| !output.is_empty()) {
        Some(output) if node.name.is_empty() => format!("the node that makes `{output}`"),
        _ => format!("node `{}`", node.name),
    }
}

/// Its inputs, and what its subgraphs take from around them.
pub fn names_used<'a>(node: &'a Node) -> Vec<&'a str> {
    let mut used: Vec<&str> = node.inputs.iter().map(|name| &**name).collect();
    for graph in node.subgraphs() {
        let mut own: FxHashSet<&str> = graph.inputs.iter().map(|input| &*input.name).collect();
        own.extend(graph.initializers.iter().map(|tensor| &*tensor.name));
        own.extend(graph.sparse_initializers.iter().map(|tensor| &*tensor.values.name));
        own.extend(graph.nodes.iter().flat_map(|node| &node.outputs).map(|name| &**name));
        let inner = graph.nodes.iter().flat_map(|node| deep(|| names_used(node)));
        // Each name is passed on once, however many nodes use it.
        used.extend(inner.chain(graph.outputs.iter().map(|output| &*output.name)).filter(|name| own.insert(name)));
    }
    used
}

/// Nodes that are in order already stay so.
pub fn sorted<'a>(nodes: &'a [Node<'a>]) -> Result<Vec<&'a Node<'a>>> {
    Ok(order(nodes)?.into_iter().map(|index| &nodes[index]).collect())
}

/// The positions of the nodes that [`sorted`] gives.
pub fn order(nodes: &[Node]) -> Result<Vec<usize>> {
    let mut makers: FxHashMap<&str, usize> = FxHashMap::default();
    for (index, node) in nodes.iter().enumerate() {
        makers.extend(node.outputs.iter().filter(|name| !name.is_empty()).map(|name| (&**name, index)));
    }
    let needs = |node| names_used(node).into_iter().filter_map(|name| Some((name, *makers.get(name)?))).collect();
    let needs: Vec<Vec<(&str, usize)>> = nodes.iter().map(needs).collect();
    let order = post_order(nodes.len(), |index| needs[index].iter().map(|&(_, maker)| maker));
    let mut placed = vec![false; nodes.len()];
    for &index in &order {
        for &(name, maker) in &needs[index] {
            let user = || label(&nodes[index]);
            ensure!(placed[maker], Format, "the graph has a cycle: {} uses `{name}`, which depends on it", user());
        }
        placed[index] = true;
    }
    Ok(order)
}
