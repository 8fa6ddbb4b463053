//! What the importer notes of a model, so that the exporter can write whatever no pass has changed as it was.

mod form;
mod recipe;
mod whole;

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

pub use self::recipe::{Ingredient, Recipe};
pub use self::whole::Whole;
use super::proto::{Notes, ValueInfo};
use crate::ir::{Function, Module, NodeId, Origin, Ty};
use crate::tensor::Tensor;

/// How many of a node's origins are looked up, and how many recipes are tried for each.
const MAX_TRIES: usize = 8;

/// The stem of the names that the exporter makes up. More underscores and a number follow.
pub const MADE_UP: &str = "irpass_";

pub fn is_made_up(name: &str) -> bool {
    name.strip_prefix(MADE_UP).is_some_and(|rest| rest.trim_start_matches('_').parse::<u32>().is_ok())
}

#[derive(Default)]
pub struct Source {
    pub ir_version: i64,
    pub opset: i64,
    pub whole: Option<Whole>,
    /// The operator and the notes of each node, by its name in origins.
    pub nodes: FxHashMap<String, (String, Notes<'static>)>,
    /// What the main graph declares of its inputs, outputs and other values.
    pub declared: FxHashMap<String, ValueInfo<'static>>,
    /// The types that its inputs and outputs were given.
    pub types: FxHashMap<String, Ty>,
    pub weight_notes: FxHashMap<String, Notes<'static>>,
    pub graph_notes: Notes<'static>,
    /// The inputs that have an initialiser, in order.
    pub defaults: Vec<DefaultInput>,
    pub recipes: Recipes,
}

pub struct DefaultInput {
    pub name: String,
    /// Its place among all inputs.
    pub position: usize,
    /// By a node, or as an output of the graph.
    pub is_read: bool,
    /// Where it became a parameter, or nothing reads it.
    pub value: Option<Tensor>,
}

#[derive(Default)]
pub struct Recipes {
    all: Vec<Recipe>,
    /// Each with one of its outputs: by that one's first origin, operator and type, and by the name of the node alone.
    by_key: FxHashMap<u64, Vec<(usize, usize)>>,
}

/// A part of a function that is just what a node of the model was read as.
#[derive(Clone)]
pub struct Found<'s> {
    pub recipe: &'s Recipe,
    pub output: usize,
    /// What stands for each input of the node; `NONE` for one that the part does not read.
    pub inputs: Vec<NodeId>,
}

fn loose_key(name: &str) -> u64 {
    FxBuildHasher.hash_one(name)
}

fn key(name: &str, function: &Function, id: NodeId) -> u64 {
    FxBuildHasher.hash_one((name, function.op(id), function.ty(id).without_fresh_dims()))
}

impl Recipes {
    /// `results` are the nodes of `function` that give its outputs.
    pub fn add(&mut self, recipe: Recipe, function: &Function, results: &[NodeId]) {
        for (output, &id) in results.iter().enumerate().filter(|&(output, _)| recipe.gives(output)) {
            let name = function[id].origins.iter().find_map(Origin::name).unwrap_or_default();
            for key in [key(name, function, id), loose_key(recipe.node.known_as())] {
                self.by_key.entry(key).or_default().push((self.all.len(), output));
            }
        }
        self.all.push(recipe);
    }

    /// The part that ends in `id`. Origins only say where to look: the proof is that all its operators, attributes and
    /// constants are the recipe's, on inputs of the same types.
    pub fn find(&self, function: &Function, id: NodeId) -> Option<Found<'_>> {
        let origins = &function[id].origins;
        let names = origins.iter().filter_map(Origin::name).take(MAX_TRIES).chain(origins.is_empty().then_some(""));
        let listed =
            names.flat_map(|name| [key(name, function, id), loose_key(name)]).filter_map(|key| self.by_key.get(&key));
        let mut candidates = listed.flat_map(|list| list.iter().rev().take(MAX_TRIES));
        candidates.find_map(|&(recipe, output)| self.all[recipe].find(output, function, id))
    }
}

impl Source {
    pub fn of(module: &Module) -> Option<&Self> {
        module.source.as_ref()?.downcast_ref()
    }

    /// Whether the node came from one of these operators of the model, or with none from any.
    pub fn gave(&self, function: &Function, id: NodeId, operators: &[&str]) -> bool {
        let mut names = function[id].origins.iter().filter_map(Origin::name).take(MAX_TRIES);
        names.any(|name| {
            self.nodes.get(name).is_some_and(|(operator, _)| operators.is_empty() || operators.contains(&&**operator))
        })
    }
}
