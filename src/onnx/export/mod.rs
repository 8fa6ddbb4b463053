//! From a first-order module to an ONNX model. `control` walks the functions, `verbatim` writes back the nodes of a model
//! that no pass has changed, `operators` has a row for each operator, `value` is what the rows are written in, and
//! `writer` collects the nodes.

mod annotate;
mod control;
mod defaults;
mod draws;
mod files;
mod names;
mod operators;
mod prune;
mod sizes;
mod value;
mod verbatim;
mod writer;

use rustc_hash::FxHashSet;

pub use files::{MAX_FILE_SIZE, save, write};

use self::control::Exporter;
use self::writer::Writer;
use super::opset::check_opset;
use super::proto::{Graph, Model, ValueInfo, ValueType};
use super::source::Source;
use crate::ir::{Function, Input, Module};
use crate::support::{Result, ensure};
use crate::tensor::Tensor;

/// The model whose graph is `@main`.
fn model(module: &Module) -> Result<Model<'static>> {
    let whole = Source::of(module).and_then(|source| source.whole.as_ref());
    let main = module.function("main")?;
    let unchanged = whole.and_then(|whole| whole.model(main, module.metadata.opset()));
    let mut model = unchanged.map_or_else(|| written_anew(&draws::with_one_draw_per_key(module)?), Ok)?;
    super::metadata::write(&module.metadata, &mut model);
    Ok(model)
}

fn written_anew(module: &Module) -> Result<Model<'static>> {
    let (main, mut opset) = (module.function("main")?, module.metadata.opset());
    let (inputs, outputs) = (main.flat_inputs()?, main.output_names());
    let defaults = defaults::marked(module, inputs.iter().map(|input| input.name.clone()).collect());
    loop {
        check_opset(opset)?;
        let names = inputs.iter().map(|input| &input.name).chain(defaults.iter().map(|(name, _)| name));
        let writer = Writer::new(names.chain(&outputs), opset);
        match written(module, main, &defaults, &writer) {
            Err(_) if writer.needed_opset() > opset && !module.metadata.is_opset_chosen => {
                opset = writer.needed_opset();
            }
            outcome => return outcome,
        }
    }
}

fn written(module: &Module, main: &Function, defaults: &[(String, Tensor)], writer: &Writer) -> Result<Model<'static>> {
    let inputs = main.flat_inputs()?;
    let mut taken = FxHashSet::from_iter(defaults.iter().map(|(name, _)| name.clone()));
    for Input { name, .. } in &inputs {
        ensure!(taken.insert(name.clone()), Unsupported, "ONNX cannot say two inputs that are both named `{name}`");
        let declared = Source::of(module).and_then(|source| source.declared.get(name));
        ensure!(
            !declared.is_some_and(|input| matches!(input.ty, ValueType::Optional(_))),
            Unsupported,
            "the input `{name}` is optional, and the changed model would need it; `--shape {name}=...` says that it is always given"
        );
    }
    let args: Vec<_> = inputs.iter().map(|input| writer.input(&input.name, input.ty.dtype)).collect();
    let results = Exporter::new(module, writer, defaults).main(main, &args);

    let (mut outputs, mut handed_on) = (Vec::new(), FxHashSet::default());
    for ((value, mut name), ty) in results.into_iter().zip(main.output_names()).zip(main.func_type().result.tensors()) {
        let is_that_input = writer.input_name(value).is_some_and(|own| own == name) && handed_on.insert(value.id);
        if !is_that_input {
            // Inputs and outputs share one namespace.
            while !taken.insert(name.clone()) {
                name.push('_');
            }
            writer.output(value, &name);
        }
        outputs.push(ValueInfo::new(name, ty));
    }
    let inputs = inputs.iter().map(|Input { name, ty }| ValueInfo::new(name.clone(), ty)).collect();
    let mut model = writer.finish(Graph { inputs, outputs, ..Graph::default() }, &taken)?;
    ensure!(!model.graph.outputs.is_empty(), Unsupported, "ONNX cannot say a model that gives no tensor");
    match Source::of(module) {
        Some(source) => annotate::restore(&mut model, source, main),
        None => annotate::keep_value_info(&mut model.graph, None),
    }
    defaults::add(&mut model.graph, defaults, Source::of(module));
    Ok(model)
}
