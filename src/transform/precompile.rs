//! Replaces offloaded regions by the code that a back end makes of them.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::inline::inline_globals;
use crate::ir::{Builder, Dim, Expr, Function, FunctionAttrs, Module, Signature, Size, TensorType, Ty};
use crate::ops::{self, CompiledAttrs, Shapes};
use crate::support::{Result, Symbol, deep, ensure};
use crate::tensor::{DType, Tensor};

/// Gets a target and one of its regions as the `@main` of a module. Gives its code, or declines.
pub type RegionCompiler<'a> = &'a dyn Fn(&str, Module) -> Result<Option<Tensor>>;

/// Offers each `Compiler` global to `compile`, and makes the calls of those that it takes `compiled_region`s.
pub fn precompile(module: &Module, compile: RegionCompiler) -> Result<Module> {
    let (mut result, mut compiled) = (module.clone(), FxHashSet::default());
    for (name, function) in module.functions() {
        let Some(target) = function.attrs.compiler() else { continue };
        let ty = function.func_type();
        let is_plain = function.func_ty().children().all(Ty::is_first_order) && ty.result.tensors().next().is_some();
        let offered = region_alone(module, function.clone(), Some(name));
        // A plan may drop a kernel's call or move it.
        let Some(offered) = offered.filter(|region| is_plain && !region.has_impure_operator()) else { continue };
        let symbol = offered.function("main")?.attrs.get("global_symbol").and_then(|symbol| symbol.as_str());
        let symbol = Arc::from(symbol.unwrap_or(name.as_str()));
        let replaced = compile(target, offered)
            .and_then(|code| code.map(|code| running(module, function, target, symbol, code)).transpose());
        if let Some(replaced) = replaced.map_err(|error| error.context(format_args!("@{name}")))? {
            result.set(name, replaced);
            compiled.insert(name.clone());
        }
    }
    if compiled.is_empty() {
        return Ok(result);
    }
    let mut result = inline_globals(&result, &compiled)?;
    // The globals that only those regions called hold weights too.
    let inner = module.reachable_from_all(compiled.iter().flat_map(|name| module.get(name)).flat_map(|f| f.globals()));
    let kept = result
        .reachable_from_all(result.functions().iter().map(|(name, _)| name).filter(|&name| !inner.contains(name)));
    result.retain(|name| kept.contains(name));
    Ok(result)
}

/// A function of the type of `region` that runs `code`.
fn running(module: &Module, region: &Function, target: &str, symbol: Arc<str>, code: Tensor) -> Result<Function> {
    let is_bytes = (code.dtype(), code.shape().len()) == (DType::U8, 1);
    ensure!(is_bytes, Argument, "code is a vector of uint8, not a {}", Ty::of(code.view()));
    let (mut builder, ty) = (Builder::new(&module.data_types), region.func_type());
    let params =
        region.params().iter().map(|&param| builder.param(region[param].name.clone(), region.ty(param).clone()));
    let params = params.collect::<Result<Vec<_>>>()?;

    let size = |dim: &Dim| Some(dim.size()).filter(|size| !size.is_unknown() && builder.can_write(size));
    for result in ty.result.tensors() {
        let is_known = result.dims.iter().all(|dim| size(dim).is_some());
        let advice = "name or fix the dynamic dimensions of the model's inputs";
        ensure!(is_known, Unsupported, "without its body, nothing would tell the shape of its {result}; {advice}");
    }
    let describe = |tensors: Vec<&TensorType>| {
        let shape = |ty: &&TensorType| ty.dims.iter().map(|dim| size(dim).unwrap_or(Size::from(-1))).collect();
        (tensors.iter().map(|ty| ty.dtype.name().into()).collect(), Shapes(tensors.iter().map(shape).collect()))
    };
    let (input_dtypes, input_shapes) = describe(ty.params.iter().flat_map(Ty::tensors).collect());
    let (dtypes, shapes) = describe(ty.result.tensors().collect());
    let attrs = CompiledAttrs { target: target.into(), symbol, input_dtypes, input_shapes, dtypes, shapes };

    let result = builder.emit(|emitter| {
        let mut operands = vec![emitter.constant(Ok(code))];
        params.iter().for_each(|&param| flatten(emitter.expr(param), &mut operands));
        // Errors, profiles and comparisons still speak of what the region's result came from.
        let results = emitter
            .with_origins(&region[region.result()].origins, || emitter.op(&ops::COMPILED_REGION, &operands, attrs));
        if results.ty() == ty.result {
            return results.id;
        }
        let mut tensors = Vec::new();
        flatten(results, &mut tensors);
        nest(results, &ty.result, &mut tensors.into_iter()).id
    })?;
    let kept = region.attrs.entries().iter().filter(|(name, _)| name.as_str() != "Compiler");
    let attrs = kept.fold(FunctionAttrs::default(), |attrs, (name, value)| attrs.with(name.as_str(), value.clone()));
    builder.finish(result, Signature::of(ty, &attrs))
}

fn flatten<'e>(value: Expr<'e>, tensors: &mut Vec<Expr<'e>>) {
    match value.ty().as_tuple() {
        Some(_) => value.fields().into_iter().for_each(|field| deep(|| flatten(field, tensors))),
        None => tensors.push(value),
    }
}

/// The `tensors` of `flat`, in tuples as `ty` has them.
fn nest<'e>(flat: Expr<'e>, ty: &Ty, tensors: &mut dyn Iterator<Item = Expr<'e>>) -> Expr<'e> {
    let Some(fields) = ty.as_tuple() else { return tensors.next().unwrap_or(flat) };
    flat.emitter.tuple(&Vec::from_iter(fields.iter().map(|field| deep(|| nest(flat, field, tensors)))))
}

/// A module of `function` as `@main` and the globals that it needs, unless it is among those or `@main` is. As in
/// Relay, the attribute `global_symbol` keeps the name that it had.
pub fn region_alone(module: &Module, mut function: Arc<Function>, symbol: Option<&Symbol>) -> Option<Module> {
    let (mut alone, main) = (Module::new(module.data_types.clone()), Symbol::new("main"));
    let mut pending: Vec<_> = function.globals().collect();
    while let Some(name) = pending.pop() {
        let needed = module.get(name).filter(|needed| *name != main && !Arc::ptr_eq(needed, &function))?;
        if alone.get(name).is_none() {
            pending.extend(needed.globals());
            alone.set(name, needed.clone());
        }
    }
    if let Some(symbol) = symbol.filter(|_| function.attrs.get("global_symbol").is_none()) {
        let attrs = function.attrs.clone().with("global_symbol", symbol.as_str());
        Arc::make_mut(&mut function).attrs = attrs;
    }
    alone.set(&main, function);
    Some(alone)
}
