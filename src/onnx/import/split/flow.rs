//! Which node makes each value of the main graph and which use it, and the groups of nodes that form no cycle.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::onnx::import::order::{names_used, order};
use crate::onnx::proto::{Graph, SparseTensor, TensorProto};
use crate::support::{Result, ensure};

pub struct Flow<'a> {
    graph: &'a Graph<'a>,
    /// Each node comes after those whose results it uses.
    pub order: Vec<usize>,
    /// By node, with what its subgraphs take from around them.
    pub used: Vec<Vec<&'a str>>,
    makers: FxHashMap<&'a str, usize>,
    users: FxHashMap<&'a str, Vec<usize>>,
    results: FxHashSet<&'a str>,
    pub dense: FxHashMap<&'a str, &'a TensorProto<'a>>,
    pub sparse: FxHashMap<&'a str, &'a SparseTensor<'a>>,
}

impl<'a> Flow<'a> {
    pub fn of(graph: &'a Graph<'a>) -> Result<Self> {
        let used = |node| Vec::from_iter(names_used(node).into_iter().filter(|name| !name.is_empty()));
        let mut flow = Self {
            graph,
            order: order(&graph.nodes)?,
            used: graph.nodes.iter().map(used).collect(),
            makers: FxHashMap::default(),
            users: FxHashMap::default(),
            results: graph.outputs.iter().map(|output| &*output.name).collect(),
            dense: graph.initializers.iter().map(|tensor| (&*tensor.name, tensor)).collect(),
            sparse: graph.sparse_initializers.iter().map(|tensor| (&*tensor.values.name, tensor)).collect(),
        };
        let inputs = FxHashSet::from_iter(graph.inputs.iter().map(|input| &*input.name));
        for node in 0..graph.nodes.len() {
            for name in flow.made(node) {
                let is_new = flow.makers.insert(name, node).is_none();
                ensure!(
                    is_new && !flow.is_constant(name) && !inputs.contains(name),
                    Format,
                    "`{name}` is defined twice"
                );
            }
            flow.used[node].iter().for_each(|&name| flow.users.entry(name).or_default().push(node));
        }
        Ok(flow)
    }

    pub fn is_constant(&self, name: &str) -> bool {
        self.dense.contains_key(name) || self.sparse.contains_key(name)
    }

    pub fn is_result(&self, name: &str) -> bool {
        self.results.contains(name)
    }

    pub fn maker(&self, name: &str) -> Option<usize> {
        self.makers.get(name).copied()
    }

    pub fn users(&self, name: &str) -> &[usize] {
        self.users.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn made(&self, node: usize) -> impl Iterator<Item = &'a str> + use<'a> {
        self.graph.nodes[node].outputs.iter().map(|name| &**name).filter(|name| !name.is_empty())
    }

    pub fn values_of(&self, node: usize) -> impl Iterator<Item = &'a str> {
        self.used[node].iter().copied().chain(self.made(node))
    }

    /// What these nodes take from outside them, in the order of first use.
    pub fn inputs_of(&self, nodes: &[usize]) -> Vec<&'a str> {
        let mut known = FxHashSet::from_iter(nodes.iter().flat_map(|&node| self.made(node)));
        nodes.iter().flat_map(|&node| &self.used[node]).copied().filter(|name| known.insert(name)).collect()
    }

    /// What they make for other nodes, or as results of the graph.
    pub fn outputs_of(&self, nodes: &[usize]) -> Vec<&'a str> {
        let own = FxHashSet::from_iter(nodes);
        let gets_out = |name: &&str| self.is_result(name) || self.users(name).iter().any(|user| !own.contains(user));
        nodes.iter().flat_map(|&node| self.made(node)).filter(gets_out).collect()
    }

    /// The fewest groups of the nodes that are not left, such that no path goes out of a group and back into it.
    pub fn groups(&self, is_left: impl Fn(usize) -> bool) -> Vec<Vec<usize>> {
        // A node that is left runs before the group of its stage.
        let mut stages = vec![0; self.order.len()];
        for &node in &self.order {
            let makers = self.used[node].iter().filter_map(|name| self.maker(name));
            let after = |maker: usize| stages[maker] + usize::from(is_left(node) && !is_left(maker));
            stages[node] = makers.map(after).max().unwrap_or(0);
        }
        // A node goes as late as its users let it. So weights and arithmetic on shapes stay with what they are for.
        for &node in self.order.iter().rev().filter(|&&node| !is_left(node)) {
            let latest = |&user: &usize| stages[user] - usize::from(is_left(user));
            stages[node] = self.made(node).flat_map(|name| self.users(name)).map(latest).min().unwrap_or(stages[node]);
        }
        let mut groups = vec![Vec::new(); stages.iter().max().map_or(0, |last| last + 1)];
        self.order.iter().filter(|&&node| !is_left(node)).for_each(|&node| groups[stages[node]].push(node));
        groups.retain(|nodes| !nodes.is_empty());
        groups
    }
}
