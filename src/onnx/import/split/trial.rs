//! Reads nodes one by one and goes on past those that fail, whose outputs become parameters of the declared types.

use super::{STRICT, Splitter, is_readable, refusal_apart};
use crate::ir::{Builder, DataTypes, Dim, Dims, Ty};
use crate::onnx::import::dimensions::{Names, input_sizes};
use crate::onnx::import::graph::{Frame, Importer, Scope};
use crate::onnx::import::inputs;
use crate::onnx::import::survey::Functions;
use crate::onnx::proto::{Dimension, Model, ValueType};
use crate::support::{Result, checkpoint, ensure};

#[derive(Default)]
pub struct Trial<'a> {
    /// With the reasons. Those that were left already are among them.
    pub refused: Vec<(usize, String)>,
    /// Of the values that were read.
    pub types: Vec<(&'a str, ValueType<'a>)>,
}

pub fn run<'a>(splitter: &Splitter<'a>, nodes: &[usize]) -> Result<Trial<'a>> {
    let model = splitter.extract(nodes);
    let functions = Functions::of(&model, true)?;
    crate::onnx::import::expansion::check_size(&model, &functions)?;
    let mut outcome = Ok(Trial::default());
    let built = Builder::new(&DataTypes::default()).emit(|emitter| {
        outcome = read_each(splitter, nodes, &model, &Importer::new(emitter, &functions, None, true));
    });
    outcome.and_then(|trial| built.map(|()| trial))
}

fn read_each<'a, 'm>(
    splitter: &Splitter<'a>,
    nodes: &[usize],
    model: &'m Model<'m>,
    importer: &'m Importer<'m>,
) -> Result<Trial<'a>> {
    let (frame, emitter, flow) = (Frame::of_model(model), importer.emitter, &splitter.flow);
    let mut scope = Scope::new(importer, &frame, None);
    let (mut names, _) = inputs::declare(&mut scope, model, &STRICT, &Default::default())?;
    importer.input_sizes.replace(input_sizes(&scope, &model.graph));
    let mut trial = Trial::default();
    for (&index, node) in nodes.iter().zip(&model.graph.nodes) {
        checkpoint()?;
        let missing = flow.used[index].iter().find(|name| scope.lookup(name).is_err());
        let (mark, count) = emitter.inspect(|builder| (builder.mark(), builder.node_count()));
        let refusal = match (&splitter.left[index], missing) {
            (Some(left), _) => Some(left.reason.clone()),
            (_, Some(name)) => Some(splitter.because(index, why_missing(splitter, name))),
            _ => refusal_apart(scope.node(node))?.err().map(|error| splitter.because(index, error.message())),
        };
        let Some(reason) = refusal else { continue };
        trial.refused.push((index, reason));
        emitter.roll_back(&mark);
        importer.follower.borrow_mut().roll_back(count);
        for (name, own) in flow.made(index).zip(node.outputs.iter().filter(|name| !name.is_empty())) {
            scope.forget(name);
            let Some(ty) = declared_type(splitter, name, importer, &mut names) else { continue };
            let mark = emitter.inspect(Builder::mark);
            let param = emitter.build(|builder| builder.param(Some(name.into()), ty));
            match emitter.check() {
                Ok(()) => scope.define(own, param.id)?,
                Err(_) => emitter.roll_back(&mark),
            }
        }
    }
    for name in flow.inputs_of(nodes).into_iter().chain(nodes.iter().flat_map(|&node| flow.made(node))) {
        let Some(value) = scope.lookup(name).ok().and_then(|value| value.some()) else { continue };
        let ty = emitter.expr(value).ty();
        trial.types.push((name, ty.as_tensor().map_or(ValueType::Other("no tensor"), ValueType::from)));
    }
    Ok(trial)
}

fn why_missing<'a>(splitter: &Splitter<'a>, name: &'a str) -> String {
    let taken = || {
        let is_strange = splitter.flow.dense.get(name).is_some_and(|tensor| !is_readable(tensor));
        ensure!(!is_strange, Unsupported, "irpass lacks the data type of `{name}`");
        splitter.input(name)
    };
    taken().map_or_else(|error| error.message().into(), |_| format!("irpass cannot take the type of `{name}`"))
}

/// A word for a dimension counts where an input has it too. Exporters let users write any on the graph's results.
fn declared_type<'a>(splitter: &Splitter<'a>, name: &'a str, importer: &Importer, names: &mut Names) -> Option<Ty> {
    let ValueType::Tensor { element, dims } = splitter.input(name).ok()?.ty else { return None };
    let of_input = |word: &str| importer.input_sizes.borrow().get(word).cloned().flatten().and_then(Dim::of_size);
    let dim = |(axis, dimension): (usize, &Dimension)| {
        let known = match dimension {
            &Dimension::Value(size @ 0..) => Some(Dim::Fixed(size as usize)),
            Dimension::Param(word) if !splitter.flow.is_result(name) => of_input(word),
            _ => None,
        };
        known.unwrap_or_else(|| names.invent(name, axis))
    };
    Some(Ty::tensor(dims?.iter().enumerate().map(dim).collect::<Dims>(), element.dtype().ok()?))
}
