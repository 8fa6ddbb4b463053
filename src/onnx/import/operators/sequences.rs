//! The operators of sequences and optionals.

use super::{ANY_NUMBER, Row, row};
use crate::ir::{Expr, Size};
use crate::onnx::import::call::{ImportedNode, scalar};
use crate::onnx::import::repeat::Iteration;
use crate::onnx::import::sequence::{Ragged, Sequence, is_nothing, is_sequence, nothing};
use crate::onnx::proto::Graph;
use crate::ops::{self, SMALL_ELEMENTS};
use crate::support::{Result, count, ensure, error};
use crate::tensor::DType;

pub static ROWS: &[Row] = &[
    row("SequenceEmpty", 11, 0, "dtype", |c| listed(c, &[])).changing_types(),
    row("SequenceConstruct", 11, ANY_NUMBER, "", |c| listed(c, &c.all_inputs()?)).changing_types(),
    row("SplitToSequence", 11, 2, "axis keepdims", split).changing_types(),
    row("SequenceLength", 11, 1, "", |c| Ok(Sequence::of(c.input(0)?)?.len(c.emitter)))
        .changing_types()
        .with_sequences(),
    row("SequenceAt", 11, 2, "", at).changing_types().with_sequences(),
    row("SequenceInsert", 11, 3, "", insert).changing_types().with_sequences(),
    row("SequenceErase", 11, 2, "", erase).changing_types().with_sequences(),
    row("ConcatFromSequence", 11, 1, "axis new_axis", concatenate).changing_types().with_sequences(),
    row("SequenceMap", 17, ANY_NUMBER, "body", map).changing_types().with_sequences(),
    row("Optional", 15, 1, "type", |c| only(c, c.optional(0).unwrap_or_else(|| nothing(c.emitter))))
        .changing_types()
        .with_sequences(),
    row("OptionalHasElement", 15, 1, "", |c| {
        Ok(c.emitter.scalar(DType::Bool, c.optional(0).is_some_and(|value| !is_nothing(&value.ty())).into()))
    })
    .changing_types()
    .with_sequences(),
    row("OptionalGetElement", 15, 1, "", |c| {
        ensure!(!is_nothing(&c.input(0)?.ty()), Type, "the optional has no value");
        only(c, c.input(0)?)
    })
    .changing_types()
    .with_sequences(),
];

/// A node's one output. A row's own tuple is its outputs, so a sequence goes inside another.
pub fn only<'a>(c: &ImportedNode<'a>, value: Expr<'a>) -> Result<Expr<'a>> {
    Ok(if value.ty().as_tuple().is_some() { c.emitter.tuple(&[value]) } else { value })
}

fn listed<'a>(c: &ImportedNode<'a>, tensors: &[Expr<'a>]) -> Result<Expr<'a>> {
    ensure!(tensors.iter().all(|x| x.dtype() == tensors[0].dtype()), Type, "the tensors differ in data type");
    only(c, c.emitter.tuple(tensors))
}

/// A place in a sequence, counted from its start.
enum Position<'a> {
    Known(Vec<Expr<'a>>, usize),
    Computed(Ragged<'a>, Expr<'a>),
}

/// That which this input names, by default the last. Where a tensor is `added`, there is one more than there are tensors.
fn position<'a>(c: &ImportedNode<'a>, input: usize, added: Option<Expr>) -> Result<Position<'a>> {
    let sequence = Sequence::of(c.input(0)?)?;
    let (len, beyond) = (sequence.len(c.emitter), i64::from(added.is_some()));
    let given = c.optional(input).map_or(Ok(len.plus(c.emitter.int(beyond - 1))), |_| c.indices(input).map(scalar))?;
    if let (Sequence::Listed(tensors), Some(given)) = (&sequence, c.known_int(given)) {
        let len = tensors.len() as i64;
        ensure!(
            (-len..len + beyond).contains(&given),
            Type,
            "there is no position {given} in {}",
            count(tensors.len(), "tensor")
        );
        return Ok(Position::Known(tensors.clone(), if given < 0 { given + len } else { given } as usize));
    }
    let place = given.less(0.0).select(given + len, given);
    let is_inside = place.greater_equal(0.0).with(&ops::LOGICAL_AND, place.less(len + beyond as f64));
    let ragged = sequence.ragged(c.emitter, added.map(Expr::tensor_type).as_ref())?;
    Ok(Position::Computed(ragged, place.checked(is_inside, "the position is outside the sequence")))
}

fn at<'a>(c: &ImportedNode<'a>) -> Result<Expr<'a>> {
    Ok(match c.input(1).and(position(c, 1, None))? {
        Position::Known(tensors, place) => tensors[place],
        Position::Computed(ragged, place) => ragged.at(place),
    })
}

fn insert<'a>(c: &ImportedNode<'a>) -> Result<Expr<'a>> {
    let tensor = c.input(1)?;
    ensure!(tensor.ty().as_tensor().is_some(), Type, "input 2 must be a tensor");
    let (ragged, place) = match position(c, 2, Some(tensor))? {
        Position::Known(mut tensors, place) => {
            tensors.insert(place, tensor);
            return listed(c, &tensors);
        }
        Position::Computed(ragged, place) => (ragged, place),
    };
    let new = Sequence::Listed(vec![tensor]).ragged(c.emitter, None)?;
    let parts = if c.optional(2).is_none() {
        vec![ragged, new]
    } else {
        vec![ragged.before(place), new, ragged.onwards(place)]
    };
    only(c, Ragged::chain(&parts)?.value())
}

fn erase<'a>(c: &ImportedNode<'a>) -> Result<Expr<'a>> {
    match position(c, 1, None)? {
        Position::Known(mut tensors, place) => {
            tensors.remove(place);
            listed(c, &tensors)
        }
        Position::Computed(all, place) => {
            only(c, Ragged::chain(&[all.before(place), all.onwards(place + 1.0)])?.value())
        }
    }
}

fn split<'a>(c: &ImportedNode<'a>) -> Result<Expr<'a>> {
    let (x, importer) = (c.input(0)?, c.importer());
    let (axis, given) =
        (c.axis(x, 0)?, c.optional(1).map(|_| c.input_of_rank(1, 0..=1).and(c.indices(1))).transpose()?);
    let (whole, keeps_axis) = (x.count(axis), given.is_some() || c.or("keepdims", true)?);
    let lengths = match given {
        Some(lengths) if lengths.rank() == 1 => lengths,
        _ => {
            let size = given.unwrap_or_else(|| c.emitter.int(1));
            ensure!(c.known_int(size).is_none_or(|size| size > 0), Type, "the size of the parts must be positive");
            let size = importer.settle(size.checked(size.greater(0.0), "the size of the parts must be positive"));
            let parts = importer.count(whole.minus(1.0).over(size).plus(1.0));
            (whole - importer.counted(parts) * size).minimum(size)
        }
    };
    match lengths.fixed_size_along(&[0]).filter(|&parts| parts <= SMALL_ELEMENTS) {
        Some(0) => listed(c, &[]),
        Some(_) => {
            let parts = super::slice::in_parts(c, x, axis, &c.elements(lengths, "`split`")?)?;
            listed(
                c,
                &Vec::from_iter(parts.into_iter().map(|part| if keeps_axis { part } else { part.squeeze(&[axis]) })),
            )
        }
        None if given.is_none_or(|size| size.rank() == 0 && c.known_int(size) == Some(1)) => {
            only(c, Ragged::unstacked(x.expand_dims(axis + 1, keeps_axis.into()), axis).value())
        }
        None => only(c, Ragged::split(x, axis, lengths).value()),
    }
}

fn concatenate<'a>(c: &ImportedNode<'a>) -> Result<Expr<'a>> {
    let (sequence, stacks) = (Sequence::of(c.input(0)?)?, c.or("new_axis", false)?);
    let axis = |rank: usize| crate::ir::TensorType::axis_of_rank(c.required("axis")?, rank + usize::from(stacks));
    Ok(match sequence {
        Sequence::Listed(tensors) => {
            let axis = axis(tensors.first().ok_or_else(|| error!(Type, "the sequence is empty"))?.rank())?;
            if stacks { Expr::stack(&tensors, axis) } else { Expr::concatenate(&tensors, axis) }
        }
        Sequence::Ragged(ragged) if stacks => ragged.stacked(axis(ragged.rank())?),
        Sequence::Ragged(ragged) => ragged.concatenated(axis(ragged.rank())?),
    })
}

fn map<'a>(c: &ImportedNode<'a>) -> Result<Expr<'a>> {
    let (body, inputs): (&Graph, _) = (c.required("body")?, c.all_inputs()?);
    let len = Sequence::of(inputs[0])?.len(c.emitter);
    let sequence = |&input: &Expr<'a>| is_sequence(&input.ty()).then(|| Sequence::of(input)).transpose();
    let sequences = inputs.iter().map(sequence).collect::<Result<Vec<_>>>()?;
    let lengths = Vec::from_iter(sequences.iter().flatten().map(|sequence| sequence.len(c.emitter)));
    let agree =
        |other: &Expr| other.as_size().zip(len.as_size()).is_none_or(|(a, b): (Size, _)| a.equals(&b) != Some(false));
    ensure!(lengths.iter().all(agree), Type, "the sequences differ in length");
    let results = |place: Expr<'a>| {
        let arg = |(sequence, &input): (&Option<Sequence<'a>>, &Expr<'a>)| match (sequence, c.known_int(place)) {
            (None, _) => Ok(input),
            (Some(Sequence::Listed(tensors)), Some(place)) => Ok(tensors[place as usize]),
            (Some(sequence), _) => Ok(sequence.ragged(c.emitter, None)?.at(place)),
        };
        let results = c.scope.subgraph(body, &sequences.iter().zip(&inputs).map(arg).collect::<Result<Vec<_>>>()?)?;
        ensure!(results.iter().all(|result| result.ty().as_tensor().is_some()), Type, "the body must give tensors");
        Ok(results)
    };
    if sequences.iter().flatten().all(|sequence| matches!(sequence, Sequence::Listed(_))) {
        let each = (0..inputs[0].fields().len() as i64).map(|place| results(c.emitter.int(place)));
        let each = each.collect::<Result<Vec<_>>>()?;
        let output = |output| c.emitter.tuple(&Vec::from_iter(each.iter().map(|results: &Vec<Expr>| results[output])));
        return Ok(c.emitter.tuple(&Vec::from_iter((0..body.outputs.len()).map(output))));
    }
    let yes = c.emitter.scalar(DType::Bool, 1.0);
    let iteration = |place, state: &[Expr<'a>]| {
        let appended = |(&earlier, result): (&Expr<'a>, Expr<'a>)| {
            let new = Sequence::Listed(vec![result]).ragged(c.emitter, None)?;
            Ok(Ragged::chain(&[Sequence::of(earlier)?.ragged(c.emitter, Some(&result.tensor_type()))?, new])?.value())
        };
        let state = state.iter().zip(results(place)?).map(appended).collect::<Result<_>>()?;
        Ok(Iteration { goes_on: yes, state, scans: Vec::new() })
    };
    let (trips, empty) = (
        len.checked(Expr::stack(&lengths, 0).equal(len), "the sequences differ in length"),
        vec![c.emitter.tuple(&[]); body.outputs.len()],
    );
    Ok(c.emitter.tuple(&c.importer().repeat(trips, yes, &empty, &iteration)?))
}
