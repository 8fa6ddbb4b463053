//! Names for the dimensions of inputs and outputs.

use rustc_hash::{FxHashMap, FxHashSet};

use super::graph::Scope;
use crate::ir::{Dim, Dims, Size, Ty};
use crate::onnx::proto::{Dimension, Graph, ValueInfo, ValueType};
use crate::support::Symbol;

/// Words that say that a size is not fixed, and not which size it is.
const PLACEHOLDERS: &[&str] = &["", "none", "null", "dyn", "dynamic", "unk", "unknown", "any", "variable", "dim"];

pub fn stated_dims<'a>(value: &'a ValueInfo) -> Option<&'a [Dimension<'a>]> {
    if let ValueType::Tensor { dims, .. } = value.ty.without_optional() { dims.as_deref() } else { None }
}

/// The word for a dimension, unless it names no size, as `?`, `-1` and `dynamic` do not.
fn word<'a>(dimension: &'a Dimension) -> Option<&'a str> {
    let Dimension::Param(word) = dimension else { return None };
    let stem = word.trim_matches(|c: char| !c.is_alphanumeric()).to_ascii_lowercase();
    let stem = ["axes", "axis", "dim", "size"].iter().find_map(|end| stem.strip_suffix(end)).unwrap_or(&stem);
    let is_placeholder = PLACEHOLDERS.contains(&stem.trim_end_matches('_')) && !matches!(&**word, "size" | "dim");
    (!is_placeholder && !word.trim().parse::<i64>().is_ok_and(|number| number < 0)).then_some(word)
}

/// What each word for a dimension of the inputs stands for, unless that is more than one size.
pub fn input_sizes(scope: &Scope, graph: &Graph) -> FxHashMap<String, Option<Size>> {
    let mut sizes = FxHashMap::<String, Option<Size>>::default();
    for (input, value) in graph.inputs.iter().filter_map(|input| Some((input, scope.lookup(&input.name).ok()?))) {
        let dims = stated_dims(input).unwrap_or_default().iter().zip(scope.importer.emitter.expr(value).dims());
        for (word, size) in dims.filter_map(|(stated, dim)| Some((word(stated)?, dim.size()))) {
            sizes.entry(word.to_owned()).or_insert(Some(size.clone())).take_if(|known| *known != size);
        }
    }
    sizes
}

pub struct Names<'a> {
    /// Those that the file has for inputs, and those that have been given out.
    taken: FxHashSet<String>,
    /// Words that stand for more than one size.
    ambiguous: FxHashSet<&'a str>,
}

impl<'a> Names<'a> {
    /// `given` has the shapes that the caller has for inputs.
    pub fn new(inputs: &[&'a ValueInfo], given: impl Iterator<Item = (&'a ValueInfo<'a>, Dims)>) -> Self {
        let shapes = || inputs.iter().filter_map(|input| stated_dims(input));
        // A matrix may be square, but a batch is not as long as an image is wide.
        let batch_and_more = shapes().filter(|dims| dims.len() > 2).filter_map(|dims| {
            word(&dims[0]).filter(|&first| dims[1..].iter().any(|other| word(other) == Some(first)))
        });
        let (mut ambiguous, mut sizes) = (FxHashSet::from_iter(batch_and_more), FxHashMap::default());
        for (input, shape) in given {
            let dims = stated_dims(input).filter(|dims| dims.len() == shape.len()).unwrap_or_default();
            for (word, size) in dims.iter().zip(shape).filter_map(|(dim, size)| Some((word(dim)?, size.fixed()?))) {
                ambiguous.extend((*sizes.entry(word).or_insert(size) != size).then_some(word));
            }
        }
        Self { taken: shapes().flatten().filter_map(word).map(str::to_owned).collect(), ambiguous }
    }

    /// `image_dim2`, for an axis of `image`.
    pub fn invent(&mut self, value: &str, axis: usize) -> Dim {
        let stem: String = value.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
        let stem = stem.trim_matches('_');
        let lead = if stem.starts_with(|c: char| c.is_ascii_alphabetic()) { "" } else { "v" };
        let mut name = format!("{lead}{stem}_dim{axis}");
        for number in 2.. {
            if self.taken.insert(name.clone()) {
                break;
            }
            name = format!("{lead}{stem}_dim{axis}_{number}");
        }
        Dim::named(Symbol::new(&name))
    }

    /// An input that states no shape has the `rank` that the caller knows, if any.
    pub fn input_dims(&mut self, input: &ValueInfo, rank: Option<usize>) -> Option<Dims> {
        let Some(stated) = stated_dims(input) else {
            return Some((0..rank?).map(|axis| self.invent(&input.name, axis)).collect());
        };
        let dim = |(axis, dimension): (usize, &Dimension)| match (dimension, word(dimension)) {
            (&Dimension::Value(size @ 0..), _) => Dim::Fixed(size as usize),
            (_, Some(word)) if !self.ambiguous.contains(word) => Dim::named(word),
            _ => self.invent(&input.name, axis),
        };
        Some(stated.iter().enumerate().map(dim).collect())
    }

    /// The type of the graph's result, with a name for each size that data decides.
    pub fn result_type(mut self, graph: &Graph, result: &Ty) -> Ty {
        let mut named = FxHashMap::<Size, Dim>::default();
        let mut tensor = |output: &ValueInfo, ty: &Ty| {
            let Some(ty) = ty.as_tensor() else { return ty.clone() };
            let stated = stated_dims(output).filter(|dims| dims.len() == ty.rank()).unwrap_or_default();
            let dim = |(axis, dim): (usize, &Dim)| {
                if let Some(known) = named.get(&dim.size()).or((!dim.is_unknown_or_fresh()).then_some(dim)) {
                    return known.clone();
                }
                let own = stated.get(axis).and_then(word).filter(|&word| self.taken.insert(word.to_owned()));
                let name = own.map_or_else(|| self.invent(&output.name, axis), Dim::named);
                named.extend(dim.symbolic().map(|size| (size.clone(), name.clone())));
                name
            };
            Ty::tensor(ty.dims.iter().enumerate().map(dim).collect::<Dims>(), ty.dtype)
        };
        let mut outputs = super::interface::outputs(graph, result).map(|(output, ty)| match ty.as_tuple() {
            Some(_) => ty.map_children(|part| tensor(output, part)),
            None => tensor(output, ty),
        });
        if graph.outputs.len() > 1 { Ty::tuple(outputs) } else { outputs.next().unwrap_or_else(|| result.clone()) }
    }
}
