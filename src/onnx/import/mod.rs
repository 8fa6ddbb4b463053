//! From an ONNX model to a module. `operators` has the table, and `shapes` turns arithmetic on shapes into sizes.

mod assumptions;
mod call;
mod defaults;
mod dimensions;
mod embedded;
mod expansion;
mod graph;
mod inputs;
mod interface;
mod opaque;
pub mod operators;
mod order;
mod packed;
mod record;
mod repeat;
mod sequence;
mod shapes;
pub mod split;
mod survey;
mod whole;

use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use self::dimensions::stated_dims;
use self::graph::{Frame, Importer, Scope};
use super::proto::{Graph, Model, ModelFile};
use crate::ir::{Builder, DataTypes, Dims, Effects, Expr, FunctionAttrs, Module, NodeId, Signature, Ty};
use crate::support::{ErrorCode, Result, ensure, error};
use crate::tensor::Tensor;

/// How often a graph is read, with other guesses at the ranks that symbolic sizes decide.
const MAX_READINGS: usize = 16;

type Weights = Vec<(String, Tensor)>;

#[derive(Default)]
pub struct ImportOptions<'a> {
    /// Values for inputs, or in place of initialisers.
    pub params: &'a [(String, Tensor)],
    pub shapes: &'a [(String, Dims)],
    /// What the module will be run on. An input with an initialiser stays an input where this names it.
    pub inputs: &'a [(String, Tensor)],
    /// Whether the weights become parameters, after the inputs.
    pub weights_as_params: bool,
    /// Refuses a node that would be kept opaque, or that could be read only for some of the sizes that it may get.
    pub is_strict: bool,
}

pub struct Imported {
    pub module: Module,
    /// The values of the parameters that were weights.
    pub weights: Weights,
}

/// Reads a model in a file, which may have external data beside it.
pub fn load(path: &Path, options: &ImportOptions) -> Result<Imported> {
    let file = ModelFile::open(path)?;
    let imported = Model::decode(file.outline()).and_then(|model| read_model(model, Some(&file), options));
    imported.map_err(|error| error.context(path.display()))
}

/// Reads a model in memory.
pub fn import(bytes: &[u8], options: &ImportOptions) -> Result<Imported> {
    read_model(Model::decode(bytes)?, None, options)
}

fn read_model(mut model: Model, file: Option<&ModelFile>, options: &ImportOptions) -> Result<Imported> {
    interface::unwrap_inputs(&mut model.graph, options)?;
    ensure!(!model.opsets.is_empty(), Format, "truncated, or too old: the model names no opset");
    ensure!(!model.graph.outputs.is_empty(), Format, "the graph has no output");
    let functions = survey::Functions::of(&model, options.is_strict)?;
    survey::check_operators(&model, &functions)?;
    expansion::check_size(&model, &functions)?;

    let mut outcome = Err(error!(Internal, "the model was not read"));
    for marked in defaults::markings(&model) {
        outcome = build(&model, &functions, file, options, &marked);
        if !outcome.as_ref().is_err_and(|error| error.code() == ErrorCode::Unsupported) {
            break;
        }
    }
    outcome
}

fn build<'a>(
    model: &'a Model<'a>,
    functions: &'a survey::Functions<'a>,
    file: Option<&ModelFile>,
    options: &ImportOptions,
    marked: &FxHashSet<&str>,
) -> Result<Imported> {
    let mut builder = Builder::new(&DataTypes::default());
    let mut outcome = Ok((NodeId::NONE, Ty::unit(), Vec::new()));
    let built = builder.emit(|emitter| {
        let importer = Importer::new(emitter, functions, file, options.is_strict);
        outcome = main(&importer, model, options, marked);
        outcome.is_ok().then(|| importer.source(model, options))
    });
    // The importer's error is the builder's with the node's name.
    let (result, ty, weights) = outcome?;
    let noted = built?.unwrap_or_default();

    let names = interface::output_names(&model.graph, &ty)?;
    let attrs = FunctionAttrs::default().with_output_names(&names);
    let mut module = Module::default();
    module.metadata = super::metadata::read(model).into();
    let signature = Signature { result: Some(ty), ..Signature::with_attrs(attrs) };
    let main = Arc::new(builder.finish(result, signature)?.prune(&Effects::default()));
    module.source = Some(Arc::new(record::finish(noted, &model.graph, &main)));
    module.set(&"main".into(), main);
    Ok(Imported { module, weights })
}

fn main(
    importer: &Importer,
    model: &Model,
    options: &ImportOptions,
    marked: &FxHashSet<&str>,
) -> Result<(NodeId, Ty, Weights)> {
    let frame = Frame::of_model(model);
    let mut scope = Scope::new(importer, &frame, None);
    let (names, weights) = inputs::declare(&mut scope, model, options, marked)?;
    importer.input_sizes.replace(dimensions::input_sizes(&scope, &model.graph));
    let result = read_with_guesses(&scope, &model.graph)?;
    importer.opaque.borrow().warn()?;
    Ok((result.id, names.result_type(&model.graph, &result.ty()), weights))
}

/// Looks for guesses under which the graph is well typed, and best of all has the ranks that its outputs declare.
fn read_with_guesses<'a>(inputs: &Scope<'a>, graph: &'a Graph) -> Result<Expr<'a>> {
    let importer = inputs.importer;
    let mark = importer.emitter.inspect(Builder::mark);
    let restart = |guesses| {
        importer.emitter.roll_back(&mark);
        importer.follower.take();
        importer.recipes.take();
        importer.opaque.take();
        importer.assumptions.borrow_mut().restart(guesses);
    };
    let has_declared_ranks = |result: &Expr| {
        interface::outputs(graph, &result.ty()).all(|(output, ty)| {
            stated_dims(output).zip(ty.as_tensor()).is_none_or(|(dims, ty)| dims.len() == ty.rank())
        })
    };
    let mut second_best = None;
    for reading in 1.. {
        let outcome = read(inputs.clone(), graph);
        let others = importer.assumptions.borrow().other_guesses().filter(|_| reading < MAX_READINGS);
        if outcome.as_ref().is_ok_and(has_declared_ranks) || (reading == 1 && others.is_none()) {
            return outcome;
        }
        if outcome.is_ok() && second_best.is_none() {
            second_best = Some(importer.assumptions.borrow().guesses.clone());
        }
        let Some(others) = others else { break };
        restart(others);
    }
    restart(second_best.unwrap_or_default());
    read(inputs.clone(), graph)
}

fn read<'a>(mut scope: Scope<'a>, graph: &'a Graph) -> Result<Expr<'a>> {
    let (importer, emitter) = (scope.importer, scope.importer.emitter);
    let results = scope.run(&graph.nodes, graph.outputs.iter().map(|output| &*output.name))?;
    let results: Vec<Expr> = results.into_iter().map(|id| emitter.expr(id)).collect();
    graph.outputs.iter().zip(&results).try_for_each(|(output, &result)| interface::check_output(output, result))?;
    let result = importer.under_assumptions(if let [only] = results[..] { only } else { emitter.tuple(&results) });
    emitter.check().map(|()| result)
}
