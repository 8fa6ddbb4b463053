//! Splits each match that is too large for a device into tiles that fit, by the tiling rules of its operators.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Extent;
use crate::ir::{Copying, Effects, Expr, Function, Kind, Module, NodeId, NodeTypes, Operation, Rebuild, Ty};
use crate::ops;
use crate::pattern::find::describe_node;
use crate::pattern::outline::{Group, Nodes};
use crate::pattern::partition::Partitioner;
use crate::pattern::{Escape, RuleSet};
use crate::support::limits::{MAX_GROWTH, MAX_PARTS};
use crate::support::{Cancel, Result, deep, ensure, error, warn};

/// A range along each axis of a tensor.
type Window = Vec<Range<usize>>;

/// Tiles each match whose inputs, constants and result take more than `max_bytes`, along `axes` of its result or else any.
/// One that cannot be made to fit stays whole, with a warning.
pub fn split_matches(
    module: &Module,
    rules: &RuleSet,
    max_bytes: usize,
    axes: Option<&[i64]>,
    cancel: &Cancel,
) -> Result<Module> {
    let effects = Effects::of(module);
    let partitioner = Partitioner::new(module, rules, &effects, Escape::Stop, cancel)?;
    module.map_functions(|name, function| {
        if function.attrs.is_partitioned() {
            return Ok(None);
        }
        let matches = partitioner.select(function)?.finish();
        let (mut tilings, mut added) = (Vec::new(), 0);
        for group in &matches.groups {
            let bytes = Extent::of(function, &matches.schedule, [group].into_iter()).bytes();
            if bytes.is_some_and(|bytes| bytes <= max_bytes) {
                tilings.push(None);
                continue;
            }
            let tiling = match Tiler::of(function, group) {
                Some(tiler) => tiler.search(max_bytes, axes, cancel)?.map(|steps| (tiler, steps)),
                None => None,
            };
            match (&tiling, group.nodes.last()) {
                (Some((tiler, steps)), _) => added += tiler.tile_count(steps) * group.nodes.len(),
                (None, Some(&root)) => {
                    let size = bytes.map_or("has a dynamic size".into(), |bytes| format!("takes {bytes} bytes"));
                    let root = describe_node(name, function, root);
                    warn(format_args!("the match at {root} {size}, and no split of it fits in {max_bytes}"))?;
                }
                (None, None) => {}
            }
            ensure!(added <= MAX_GROWTH, Limit, "the tiles add more than {MAX_GROWTH} nodes");
            tilings.push(tiling);
        }
        if added == 0 {
            return Ok(None);
        }
        let split = matches.rebuild(&module.data_types, &mut |cx, index| {
            let (group, tiling) = (&matches.groups[index], &tilings[index]);
            let Some((tiler, steps)) = tiling else { return group.copy_here(cx, |cx| Ok(group.result_values(cx))) };
            let joined = tiler.join(cx, steps, &mut tiler.whole.clone(), 0, &mut Slices::default())?;
            Ok(Nodes::from_slice(&[joined]))
        })?;
        Ok(Some(split.prune(&effects)))
    })
}

/// The new nodes of the windows that have been taken of values from outside the match. Tiles share them.
type Slices = FxHashMap<(NodeId, Window), NodeId>;

/// How one window of a value is had.
enum Part {
    /// As a slice of a value from outside the match.
    Slice,
    /// By this operation, on these earlier parts, with tuples flattened.
    Computed(Operation, Vec<usize>),
}

/// The parts of one tile, operands first.
#[derive(Default)]
struct Recipe {
    parts: Vec<(NodeId, Window, Part)>,
    positions: FxHashMap<(NodeId, Window), usize>,
}

struct Tiler<'a> {
    function: &'a Function,
    /// The nodes of the match, in order.
    body: Nodes,
    root: NodeId,
    whole: Window,
}

fn whole_of(ty: &Ty) -> Option<Window> {
    Some(ty.as_tensor()?.fixed_shape()?.iter().map(|&size| 0..size).collect())
}

impl<'a> Tiler<'a> {
    fn of(function: &'a Function, group: &Group) -> Option<Self> {
        let &[root] = &group.results[..] else { return None };
        let whole = whole_of(function.ty(root)).filter(|whole| whole.iter().all(|range| !range.is_empty()))?;
        Some(Self { function, body: group.body(), root, whole })
    }

    fn holds(&self, id: NodeId) -> bool {
        self.body.binary_search(&id).is_ok()
    }

    /// The tensors among the operands of `id`, with those of a tuple that is written out in its place.
    fn sources(&self, id: NodeId) -> Vec<NodeId> {
        let fields = |operand: &'a NodeId| match self.function.kind(*operand) {
            Kind::Tuple if self.holds(*operand) => self.function.operands(*operand),
            _ => std::slice::from_ref(operand),
        };
        self.function.operands(id).iter().flat_map(fields).copied().collect()
    }

    /// Adds `window` of `id` and all that it needs, and gives its position. `None` where an operator cannot give it.
    fn add(&self, recipe: &mut Recipe, id: NodeId, window: Window) -> Option<usize> {
        if let Some(&known) = recipe.positions.get(&(id, window.clone())) {
            return Some(known);
        }
        let mut part = Part::Slice;
        if self.holds(id) && !ops::is_constant(self.function.kind(id)) {
            let (operation, windows) = self.narrowed(id, &window)?;
            let operands = self.sources(id).into_iter().zip(windows);
            let operands = operands.map(|(source, window)| deep(|| self.add(recipe, source, window)));
            part = Part::Computed(operation, operands.collect::<Option<_>>()?);
        }
        recipe.positions.insert((id, window.clone()), recipe.parts.len());
        recipe.parts.push((id, window, part));
        Some(recipe.parts.len() - 1)
    }

    /// The operation that computes `window` of `id`, and the window that it reads of each source.
    fn narrowed(&self, id: NodeId, window: &Window) -> Option<(Operation, Vec<Window>)> {
        let (function, operands) = (self.function, self.function.operands(id));
        let mut operation = function.operation(id)?.clone();
        let mut windows: Vec<Window> =
            self.sources(id).iter().map(|&source| whole_of(function.ty(source))).collect::<Option<_>>()?;
        let values = Vec::from_iter(operands.iter().map(|&operand| function.constant(operand).cloned()));
        let cuts = window.iter().zip(whole_of(function.ty(id))?).enumerate();
        for (axis, (range, _)) in cuts.filter(|(_, (range, whole))| *range != whole) {
            let mut sizes = windows.iter().flatten().map(|range| range.len());
            let mut cut = |operand: NodeId| function.ty(operand).map_dims(&mut |_| sizes.next().unwrap_or(0).into());
            let types = Vec::from_iter(operands.iter().map(|&operand| cut(operand)));
            let node = NodeTypes { operation: &operation, types: &types, values: &values, sizes: &[], running: false };
            let tile = operation.op.tiling?(&node, axis, range.clone().into())?;
            for (window, slice) in windows.iter_mut().zip(&tile.operands) {
                if let Some(slice) = slice {
                    let (start, range) = (window[slice.axis].start, slice.range.fixed()?);
                    // Without one of its operands, it would be no match any more.
                    (!range.is_empty()).then_some(())?;
                    window[slice.axis] = start + range.start..start + range.end;
                }
            }
            operation = tile.operation;
        }
        Some((operation, windows))
    }

    fn recipe(&self, window: &Window) -> Option<Recipe> {
        let mut recipe = Recipe::default();
        self.add(&mut recipe, self.root, window.clone()).map(|_| recipe)
    }

    /// What a tile reads and writes.
    fn bytes(&self, window: &Window) -> Option<usize> {
        let crosses = |(id, _, part): &&(NodeId, Window, Part)| *id == self.root || matches!(part, Part::Slice);
        let bytes = |(id, window, _): &(NodeId, Window, Part)| {
            Some(window.iter().map(Range::len).product::<usize>() * self.function.ty(*id).as_tensor()?.dtype.size())
        };
        self.recipe(window)?.parts.iter().filter(crosses).map(bytes).sum()
    }

    fn counts(&self, steps: &[usize]) -> impl Iterator<Item = usize> {
        self.whole.iter().zip(steps).map(|(whole, &step)| whole.end.div_ceil(step))
    }

    fn tile_count(&self, steps: &[usize]) -> usize {
        self.counts(steps).product()
    }

    /// The tile with this number, in row-major order, among those that are `steps` long.
    fn tile(&self, steps: &[usize], number: usize) -> Window {
        let mut stride = self.tile_count(steps);
        let range = |((whole, &step), count): ((&Range<usize>, &usize), usize)| {
            stride /= count;
            let start = number / stride % count * step;
            start..whole.end.min(start + step)
        };
        self.whole.iter().zip(steps).zip(self.counts(steps)).map(range).collect()
    }

    /// The most bytes of the first tile, the last, and one in the middle, which has its halos on all sides.
    fn estimate(&self, steps: &[usize]) -> Option<usize> {
        let middle = self.counts(steps).fold(0, |number, count| number * count + (count - 1) / 2);
        let probes = [0, middle, self.tile_count(steps) - 1];
        probes.into_iter().try_fold(0, |most, number| Some(self.bytes(&self.tile(steps, number))?.max(most)))
    }

    /// The lengths of tiles that fit. Each round splits further along the axis that saves the most for what the tiles
    /// together then have to read again.
    fn search(&self, max_bytes: usize, axes: Option<&[i64]>, cancel: &Cancel) -> Result<Option<Vec<usize>>> {
        let (rank, mut steps) = (self.whole.len(), Vec::from_iter(self.whole.iter().map(Range::len)));
        let is_allowed = |&axis: &usize| {
            axes.is_none_or(|axes| axes.iter().any(|&own| own == axis as i64 || own == axis as i64 - rank as i64))
        };
        while let Some(bytes) = self.estimate(&steps) {
            cancel.check()?;
            let fits = |number| self.bytes(&self.tile(&steps, number)).is_some_and(|bytes| bytes <= max_bytes);
            if bytes <= max_bytes && (0..self.tile_count(&steps)).all(fits) {
                return Ok(Some(steps));
            }
            let traffic = |steps: &[usize], bytes: usize| self.tile_count(steps) as f64 * bytes as f64;
            let finer = |axis: usize| {
                let (mut finer, size) = (steps.clone(), self.whole[axis].end);
                while finer[axis] > 1 {
                    let count = size.div_ceil(finer[axis]);
                    finer[axis] = size.div_ceil(count + count.div_ceil(8)).min(finer[axis] - 1);
                    (self.tile_count(&finer) <= MAX_PARTS).then_some(())?;
                    if let Some(fewer) = self.estimate(&finer).filter(|&fewer| fewer < bytes) {
                        return Some((
                            (traffic(&finer, fewer) - traffic(&steps, bytes)) / (bytes - fewer) as f64,
                            finer,
                        ));
                    }
                }
                None
            };
            let best = (0..rank).filter(is_allowed).filter_map(finer).min_by(|a, b| a.0.total_cmp(&b.0));
            let Some((_, best)) = best else { break };
            steps = best;
        }
        Ok(None)
    }

    /// Builds the tiles of `window`, which is whole from `axis` on, and concatenates them.
    fn join(
        &self,
        cx: &mut Rebuild,
        steps: &[usize],
        window: &mut Window,
        axis: usize,
        slices: &mut Slices,
    ) -> Result<NodeId> {
        let Some(&step) = steps.get(axis) else { return self.build(cx, window, slices) };
        let (size, mut parts) = (self.whole[axis].end, Vec::new());
        for start in (0..size).step_by(step) {
            window[axis] = start..size.min(start + step);
            parts.push(self.join(cx, steps, window, axis + 1, slices)?);
        }
        if let [only] = parts[..] {
            return Ok(only);
        }
        cx.builder.emit(|emitter| Expr::concatenate(&Vec::from_iter(parts.iter().map(|&id| emitter.expr(id))), axis).id)
    }

    fn build(&self, cx: &mut Rebuild, window: &Window, slices: &mut Slices) -> Result<NodeId> {
        let recipe = self.recipe(window).ok_or_else(|| error!(Internal, "a tile that was measured cannot be built"))?;
        let mut built: Vec<NodeId> = Vec::new();
        for (id, window, part) in recipe.parts {
            let outer = cx.builder.set_origins(self.function[id].origins.clone());
            let value = match part {
                Part::Computed(operation, sources) => self.apply(cx, id, operation, &sources, &built),
                Part::Slice => match slices.get(&(id, window.clone())) {
                    Some(&known) => Ok(known),
                    None => self.slice(cx, id, &window).inspect(|&new| _ = slices.insert((id, window), new)),
                },
            };
            cx.builder.set_origins(outer);
            built.push(value?);
        }
        Ok(built[built.len() - 1])
    }

    fn apply(
        &self,
        cx: &mut Rebuild,
        id: NodeId,
        operation: Operation,
        sources: &[usize],
        built: &[NodeId],
    ) -> Result<NodeId> {
        let (mut sources, mut args) = (sources.iter().map(|&position| built[position]), Vec::new());
        for &operand in self.function.operands(id) {
            let fields = self.function.ty(operand).as_tuple().map(<[Ty]>::len);
            let own = Vec::from_iter(sources.by_ref().take(fields.unwrap_or(1)));
            args.push(if fields.is_some() { cx.builder.tuple(&own)? } else { own[0] });
        }
        cx.builder.apply(operation, &args)
    }

    /// A slice of a constant is a constant, so that the tile matches as the whole did.
    fn slice(&self, cx: &mut Rebuild, id: NodeId, window: &Window) -> Result<NodeId> {
        let value = if self.holds(id) { cx.copy(&mut Copying, id)? } else { cx.get(id) };
        if whole_of(self.function.ty(id)).as_ref() == Some(window) {
            return Ok(value);
        }
        if let Some(constant) = self.function.constant(id) {
            return Ok(cx.builder.constant(constant.window(window)?));
        }
        let ranges = window.iter().cloned().enumerate();
        cx.builder.emit(|emitter| ranges.fold(emitter.expr(value), |part, (axis, range)| part.slice(axis, range)).id)
    }
}
