use super::NodeId;

/// For each node, a list of nodes.
pub struct Adjacency {
    /// The list of node `n` is `nodes[starts[n]..starts[n + 1]]`.
    starts: Vec<u32>,
    nodes: Vec<NodeId>,
}

impl Adjacency {
    /// `edges` gives pairs of one of `count` nodes and an entry of its list. The lists keep their order.
    pub fn new<I: Iterator<Item = (NodeId, NodeId)>>(count: usize, edges: impl Fn() -> I) -> Self {
        // Each start stands one place late, and moves on to the next one while its list is filled.
        let mut starts = vec![0u32; count + 2];
        edges().for_each(|(from, _)| starts[from.index() + 2] += 1);
        let mut total = 0;
        for start in &mut starts {
            total += *start;
            *start = total;
        }
        let mut nodes = vec![NodeId::NONE; total as usize];
        edges().for_each(|(from, to)| {
            let next = &mut starts[from.index() + 1];
            nodes[*next as usize] = to;
            *next += 1;
        });
        Self { starts, nodes }
    }

    pub fn of(&self, id: NodeId) -> &[NodeId] {
        &self.nodes[self.starts[id] as usize..self.starts[id.index() + 1] as usize]
    }
}
