//! Writes operators out by their definitions in others.

use super::driver::descend;
use crate::ir::{Effects, Function, Kind, Meaning, Module, Mutator, NodeId, Op, Rebuild};
use crate::ops;
use crate::support::limits::{MAX_DEFINITION_DEPTH, MAX_GROWTH};
use crate::support::{Cancel, Result, bail, ensure};

/// Leaves none of the operators called `names`, or with `None` no operator that has a definition, but inside
/// `Composite` and `Compiler` functions. An input with a default stays one unless it is named.
pub fn lower(module: &Module, names: Option<&[String]>, cancel: &Cancel) -> Result<Module> {
    let is_defined = |op: Op| matches!(op.meaning, Meaning::Defined(_));
    let defined = |name: &String| {
        let op = ops::lookup(name)?;
        ensure!(is_defined(op), Argument, "{name} has no definition in other operators");
        Ok(op)
    };
    let listed = names.map(|names| names.iter().map(defined).collect::<Result<Vec<_>>>()).transpose()?;
    let picks =
        |op: Op| listed.as_ref().map_or(is_defined(op) && op != &ops::DEFAULT_INPUT, |listed| listed.contains(&op));
    Lowering { picks: &picks, skips_partitioned: true, cancel }.module(module)
}

/// Which operators to write out, and where.
pub struct Lowering<'a> {
    pub picks: &'a dyn Fn(Op) -> bool,
    /// Whether `Composite` and `Compiler` functions stay as they are.
    pub skips_partitioned: bool,
    pub cancel: &'a Cancel,
}

impl Lowering<'_> {
    pub fn module(&self, module: &Module) -> Result<Module> {
        let has_work = |function: &Function| {
            !(self.skips_partitioned && function.attrs.is_partitioned())
                && function.ids().any(|id| function.op(id).is_some_and(self.picks))
        };
        if !module.functions().iter().any(|(_, function)| has_work(function)) {
            return Ok(module.clone());
        }
        let effects = Effects::of(module);
        module.map_functions(|_, original| {
            // A definition may hold picked operators, which the next round writes out.
            let mut lowered: Option<Function> = None;
            for depth in 0.. {
                let function = lowered.as_ref().unwrap_or(original);
                let most_nodes = original.node_count() + MAX_GROWTH;
                let mut round = Round { lowering: self, depth, most_nodes, has_expanded: false };
                let next = has_work(function).then(|| function.rebuild(&module.data_types, &mut round)).transpose()?;
                let Some(next) = next.filter(|_| round.has_expanded) else { break };
                lowered = Some(next.prune(&effects));
            }
            Ok(lowered)
        })
    }
}

struct Round<'a> {
    lowering: &'a Lowering<'a>,
    depth: usize,
    most_nodes: usize,
    has_expanded: bool,
}

impl Mutator for Round<'_> {
    fn node(&mut self, cx: &mut Rebuild, id: NodeId) -> Result<NodeId> {
        let (old, args) = (cx.old, cx.operands(id));
        match old.kind(id) {
            Kind::Op(operation) if (self.lowering.picks)(operation.op) => {
                self.lowering.cancel.check()?;
                let name = operation.op.name;
                ensure!(self.depth < MAX_DEFINITION_DEPTH, Limit, "the definition of {name} never ends");
                let has_room = cx.builder.node_count() <= self.most_nodes;
                ensure!(has_room, Limit, "the definition of {name} grows the function by more than {MAX_GROWTH} nodes");
                let expanded = ops::expand(cx.builder, operation, &args).map_err(|error| error.context(name))?;
                let Some(expanded) = expanded else { bail!(Internal, "{name} has no definition") };
                let (ty, given) = (old.ty(id), cx.builder.ty(expanded));
                ensure!(ty.accepts(given), Type, "the definition of {name} gives a {given}, but its type rule a {ty}");
                self.has_expanded = true;
                Ok(expanded)
            }
            Kind::Field(index) if old.op(old.operands(id)[0]).is_some() => cx.builder.project(args[0], *index as usize),
            _ if self.lowering.skips_partitioned => descend(cx, self, id),
            _ => cx.copy(self, id),
        }
    }
}
