use super::{Adjacency, Function, NodeId};

/// The users of each node. The node that owns a region uses that region's result.
pub struct Uses {
    users: Adjacency,
    result: NodeId,
}

impl Uses {
    pub fn of(function: &Function) -> Self {
        let edges = || function.ids().flat_map(|user| function.inputs(user).map(move |input| (input, user)));
        Self { users: Adjacency::new(function.node_count(), edges), result: function.result() }
    }

    /// In order; one that uses the node twice stands twice.
    pub fn users(&self, id: NodeId) -> &[NodeId] {
        self.users.of(id)
    }

    /// How often the node is used, counting once its being the function's result.
    pub fn count(&self, id: NodeId) -> usize {
        self.users(id).len() + usize::from(id == self.result)
    }

    /// The one node that uses `id`, however often, where `id` is not the function's result too.
    pub fn only_user(&self, id: NodeId) -> Option<NodeId> {
        let users = self.users(id);
        users.first().copied().filter(|first| id != self.result && users.last() == Some(first))
    }
}
