//! The inputs and initialisers of the main graph, with the values and shapes that the caller gave.

use rustc_hash::{FxHashMap, FxHashSet};

use super::ImportOptions;
use super::dimensions::Names;
use super::embedded::{self, TAKE_SETTINGS};
use super::graph::Scope;
use crate::ir::{Dims, Input, NodeId, Sizes, TensorType, Ty};
use crate::onnx::proto::{Model, ValueInfo, ValueType};
use crate::ops::{self, DefaultInputAttrs};
use crate::support::{Naming, Result, bail, ensure, join, warn};
use crate::tensor::Tensor;

/// Defines them all in `scope`, and gives the names of dimensions and the weights that became parameters. The
/// initialisers that are `marked` stay the defaults of inputs.
pub fn declare<'a>(
    scope: &mut Scope<'a>,
    model: &'a Model,
    options: &ImportOptions,
    marked: &FxHashSet<&str>,
) -> Result<(Names<'a>, Vec<(String, Tensor)>)> {
    let (importer, graph) = (scope.importer, &model.graph);
    let emitter = importer.emitter;
    let mut initialisers = importer.initialisers(graph)?;
    let is_wanted = options.weights_as_params || !options.params.is_empty();
    let embedded = if is_wanted { embedded::find(model, importer.functions) } else { Vec::new() };

    let input_names = || graph.inputs.iter().map(|input| &*input.name);
    let shaped = Naming::new(input_names(), options.shapes.iter().map(|(name, _)| &**name));
    let shapes = shaped.values(options.shapes);
    let fed = Naming::new(input_names(), options.inputs.iter().map(|(name, _)| &**name)).values(options.inputs);
    let defaults: FxHashMap<&str, Tensor> = initialisers.iter().cloned().collect();
    let stays_input = |name: &str| fed.contains_key(name) || shapes.contains_key(name);
    initialisers.retain(|(name, _)| !stays_input(name));
    let is_declared = |input: &&ValueInfo| stays_input(&input.name) || !defaults.contains_key(&*input.name);
    let declared: Vec<&ValueInfo> = graph.inputs.iter().filter(is_declared).collect();
    let names = declared.iter().map(|input| &*input.name).chain(initialisers.iter().map(|(name, _)| *name));
    let bound = given_values(names.chain(embedded.iter().map(|tensor| &*tensor.name)).collect(), options.params)?;

    let known_shape = |input: &ValueInfo| -> Option<Dims> {
        let tensor = bound.get(&*input.name).or(fed.get(&*input.name));
        let of_tensor = tensor.map(|tensor| tensor.shape().iter().map(|&size| size.into()).collect());
        shapes.get(&*input.name).map(|&shape| shape.clone()).or(of_tensor)
    };
    let given = declared.iter().filter_map(|&input| Some((input, known_shape(input)?)));
    let (mut dimensions, mut sizes) = (Names::new(&declared, given), Sizes::default());
    let inputs = declared.iter().map(|input| {
        let (name, dims) = (&*input.name, dimensions.input_dims(input, known_shape(input).map(|dims| dims.len())));
        let input = narrowed(input, dims, shapes.get(name).copied(), bound.get(name).copied(), &mut sizes)?;
        if let Some(tensor) = fed.get(name) {
            // One that does not fit is refused by the run.
            importer.assumptions.borrow_mut().expected.admit(&input.ty, tensor.dtype(), tensor.shape());
        }
        Ok(input)
    });
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    for (name, given) in shaped.unused().map(|source| &options.shapes[source]) {
        sizes.fix_name(name, given, &inputs, "the model")?;
    }
    let (bindings, param) = (sizes.bindings(), |name: &str, ty| emitter.build(|b| b.param(Some(name.into()), ty)));
    for (input, Input { ty, .. }) in declared.into_iter().zip(inputs) {
        let value = scope.leaf(&input.name, || match bound.get(&*input.name) {
            Some(&tensor) => emitter.constant(Ok(tensor.clone())),
            None => param(&input.name, bindings.apply(&ty.into())),
        });
        emitter.check().map_err(|error| error.context(format_args!("input `{}`", input.name)))?;
        scope.define(&input.name, value.id)?;
    }

    let mut weights = Vec::new();
    let mut leaf = |scope: &Scope, name: &str, tensor: Tensor, is_weight: bool| -> Result<NodeId> {
        let ty = Ty::of(tensor.view());
        let value = match bound.get(name) {
            Some(&given) => {
                let given_ty = Ty::of(given.view());
                ensure!(given_ty == ty, Argument, "the initialiser `{name}` must be {ty}, not {given_ty}");
                scope.leaf(name, || emitter.constant(Ok(given.clone())))
            }
            None if options.weights_as_params && is_weight => {
                weights.push((name.to_owned(), tensor));
                scope.leaf(name, || param(name, ty))
            }
            None if marked.contains(name) => scope.leaf(name, || {
                emitter.constant(Ok(tensor)).op(&ops::DEFAULT_INPUT, DefaultInputAttrs { name: name.into() })
            }),
            None => scope.leaf(name, || emitter.constant(Ok(tensor))),
        };
        Ok(value.id)
    };
    let takers = graph.nodes.iter().filter(|node| TAKE_SETTINGS.contains(&&*node.op_type));
    let settings: FxHashSet<&str> = takers.flat_map(|node| node.inputs.iter().skip(1)).map(|name| &**name).collect();
    for (name, tensor) in initialisers {
        let is_weight = is_trainable(&tensor) && !settings.contains(name);
        let value = leaf(scope, name, tensor, is_weight)?;
        scope.define(name, value)?;
    }
    let mut masks = Vec::new();
    for constant in &embedded {
        let is_bound = bound.contains_key(&*constant.name);
        if is_bound || (options.weights_as_params && constant.is_data) {
            let tensor = constant.read(importer.file)?;
            let is_candidate = is_trainable(&tensor) && tensor.len() > 1;
            if !is_bound && is_candidate && is_mask(&tensor) {
                masks.push(&constant.name);
            } else if is_bound || is_candidate {
                let value = leaf(scope, &constant.name, tensor, true)?;
                importer.replaced.borrow_mut().insert(constant.address, value);
            }
        }
    }
    if !masks.is_empty() {
        warn(format_args!("these look like masks and not weights, and stay constants: {}", join(masks)))?;
    }
    if options.weights_as_params && weights.is_empty() && bound.is_empty() {
        warn("the model has no float weights to make parameters of")?;
    }
    Ok((dimensions, weights))
}

/// Scalars are exponents, bounds and the like.
fn is_trainable(tensor: &Tensor) -> bool {
    tensor.dtype().is_float() && !tensor.shape().is_empty() && !tensor.is_empty()
}

/// Whether a tensor selects positions, by ones among zeros or by a huge negative number.
fn is_mask(tensor: &Tensor) -> bool {
    const HIDDEN: f64 = -1e4;
    let view = tensor.view();
    let elements = || (0..tensor.len()).map(|index| view.get_f64(index));
    let has = |wanted: f64| elements().any(|element| element == wanted);
    let is_binary = elements().all(|element| element == 0.0 || element == 1.0);
    (is_binary && has(0.0) && has(1.0)) || elements().any(|element| element <= HIDDEN)
}

fn given_values<'a, 'v>(names: Vec<&'a str>, given: &'v [(String, Tensor)]) -> Result<FxHashMap<&'a str, &'v Tensor>> {
    let naming = Naming::new(names, given.iter().map(|(name, _)| &**name));
    let bound = naming.values(given);
    if let Some((name, _)) = given.first().filter(|_| bound.is_empty()) {
        let hint = naming.hint(0);
        bail!(Argument, "none of the tensors, such as `{name}`, is an input or an initialiser of the model{hint}");
    }
    naming.warn_of_unused("input or initialiser of the model").map(|()| bound)
}

/// An input as it is declared, and narrowed to what the caller gave for it. `sizes` learns the named dimensions that this fixes.
fn narrowed(
    input: &ValueInfo,
    dims: Option<Dims>,
    shape: Option<&Dims>,
    value: Option<&Tensor>,
    sizes: &mut Sizes,
) -> Result<Input> {
    let name = &*input.name;
    let element = match input.ty.without_optional() {
        ValueType::Tensor { element, .. } => element,
        ValueType::Unstated => bail!(Format, "the input `{name}` has no type"),
        other => bail!(Unsupported, "the input `{name}` is {}, but only tensors are supported", other.kind()),
    };
    let dtype = element.dtype().map_err(|error| error.context(format_args!("input `{name}`")))?;
    let Some(dims) = dims else {
        bail!(Unsupported, "the input `{name}` has no stated rank; `--shape` can give its shape")
    };
    let declared = Input { name: name.into(), ty: TensorType { dims, dtype } };
    let ty = shape.map_or_else(|| Ok(declared.ty.clone()), |shape| sizes.narrow(&declared, shape))?;
    let input = Input { ty, ..declared };
    value.map_or(Ok(()), |tensor| sizes.admit_input(&input, tensor.dtype(), tensor.shape())).map(|()| input)
}
