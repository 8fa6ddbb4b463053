//! A whole training step as one function: the loss, its gradients, the optimiser's update, and the state that is not
//! descended.

mod options;
mod statistics;
mod update;

use rustc_hash::{FxHashMap, FxHashSet};

pub use self::options::{Optimizer, TrainOptions, WeightGroup, selected};
use self::statistics::Running;
pub use self::statistics::{lift_statistics, updated_statistics};
pub use self::update::RANDOM_KEY;
use self::update::Update;
use super::convert::{map_tensors, tensors_of};
use super::gradient::{GradientOptions, gradient};
use super::request::{Target, positions_of};
use super::rules::Rules;
use crate::ir::{
    Builder, Copying, Effects, Function, FunctionAttrs, Input, Kind, Module, NodeId, Rebuild, RegionId, Signature,
};
use crate::ops;
use crate::support::{Cancel, Result, Symbol, bail, ensure, join, warn};
use crate::transform::{Budget, raise, take_early};

pub struct TrainStep {
    pub module: Module,
    /// How many of the state's parameters, from the first, are the optimiser's own. A run can resume without the others.
    pub optimizer_state: usize,
    /// The running statistics that it updates and that are not among the weights, in the order of their results.
    pub statistics: Vec<Input>,
}

/// The function gives a scalar loss, or a tuple that begins with one. It gains as parameters the state, all zeros at first,
/// and last `%learning_rate`. It then gives `(old result, (new weights), (new state))`, the latter two in the order of
/// `weights` and of the state's parameters, and after those `(new statistics)` if there are any outside the weights.
pub fn train_step(
    module: &Module,
    options: &TrainOptions,
    budget: Option<Budget>,
    cancel: &Cancel,
) -> Result<TrainStep> {
    options.check()?;
    let entry = Symbol::new(options.function.trim_start_matches('@'));
    let (module, lifted) = lift_statistics(module, &entry, cancel)?;
    if !lifted.is_empty() {
        let names = join(lifted.iter().map(|(name, _)| format!("%{name}")));
        warn(format_args!("running statistics that were constants are now parameters: {names}"))?;
    }
    let module = cheaper_to_differentiate(module, cancel)?;
    let function = module.function(&entry)?;
    let layout = Layout::of(function, &entry, options)?;

    let target = Target { function: entry.to_string(), wrt: Some(options.weights.clone()), ..Target::default() };
    let objective = target.install(module.clone(), &entry, layout.objective(&module)?)?;
    let with_update = |gradient: &Module, name: Symbol| {
        let (step, optimizer_state) = layout.append_update(gradient, gradient.function(&name)?)?;
        let mut module = gradient.clone();
        module.set(&name, step);
        Ok(TrainStep { module, optimizer_state, statistics: layout.other_statistics().cloned().collect() })
    };
    let gradient_options = GradientOptions { target, ..GradientOptions::default() };
    let differentiate = |budget| gradient(&objective, &gradient_options, budget, cancel);
    let Some(budget) = budget else { return with_update(&differentiate(None)?, entry) };
    let peak_bytes = &|gradient: &Module| (budget.peak_bytes)(&with_update(gradient, "main".into())?.module);
    with_update(&differentiate(Some(Budget { peak_bytes, ..budget }))?, entry)
}

/// Whole operators have gradients that keep less than those of their pieces. A host's rule must still be asked about what was written.
fn cheaper_to_differentiate(module: Module, cancel: &Cancel) -> Result<Module> {
    if Rules::current().replaces_built_in() {
        return Ok(module);
    }
    let whole = [&ops::ATTENTION, &ops::GELU, &ops::LAYER_NORM, &ops::RMS_NORM].map(|op| op.name.to_owned());
    take_early(&raise(&module, Some(&whole), false, &|_| true, cancel)?)
}

/// What a step does with each input of the function.
struct Layout<'a> {
    function: &'a Function,
    options: &'a TrainOptions,
    /// Positions of parameters.
    params: Vec<usize>,
    /// Their tensors.
    weights: Vec<Input>,
    /// The inputs that a batch norm takes for its mean or variance.
    statistics: FxHashSet<String>,
    /// Those of them that change.
    updated: Vec<Input>,
}

impl<'a> Layout<'a> {
    fn of(function: &'a Function, entry: &Symbol, options: &'a TrainOptions) -> Result<Self> {
        let (params, mut weights) = (positions_of(function, entry, &options.weights)?, Vec::new());
        for param in params.iter().map(|&position| function.params()[position]) {
            let (name, ty) = (function.param_name(param), function.ty(param));
            let trainable = ty.is_first_order() && ty.tensors().all(|tensor| tensor.dtype.is_float());
            ensure!(
                trainable && !ty.has_dynamic_dims(),
                Argument,
                "%{name} must hold floats of a fixed shape, not {ty}"
            );
            weights.extend(Input::flatten(name, ty)?);
        }
        for group in &options.groups {
            selected(&group.pattern, weights.iter().map(|weight| &*weight.name))?;
        }
        let (statistics, updated) = (statistics::all(function, &weights)?, updated_statistics(function)?);
        Ok(Self { function, options, params, weights, statistics, updated })
    }

    fn other_statistics(&self) -> impl Iterator<Item = &Input> {
        let weights: FxHashSet<&str> = self.weights.iter().map(|weight| &*weight.name).collect();
        self.updated.iter().filter(move |statistic| !weights.contains(&*statistic.name))
    }

    /// The function as it is differentiated. It gives `(result, (new statistics))`, in which only the loss has a gradient.
    fn objective(&self, module: &Module) -> Result<Function> {
        let (function, ty) = (self.function, &self.function.func_type().result);
        let loss = ty
            .tensors()
            .next()
            .filter(|loss| loss.dtype.is_float() && loss.dims.iter().all(|dim| dim.fixed() == Some(1)));
        if loss.is_none() || !ty.is_first_order() {
            bail!(Argument, "the function must give a scalar loss, or a tuple that begins with one, not {ty}");
        }
        let (mut builder, mut running) = (Builder::succeeding(function, &module.data_types), Running::default());
        let mut cx = Rebuild::new(function, &mut builder);
        cx.copy_params(&mut Copying, RegionId::ROOT)?;
        let (result, mut is_loss) = (cx.body(&mut running, RegionId::ROOT)?, true);
        let result = match self.options.loss_only {
            true => tensors_of(&mut builder, result)?[0],
            false => map_tensors(&mut builder, result, ty, &mut |builder, tensor, ty| {
                let stays = std::mem::take(&mut is_loss) || !ty.may_hold_floats();
                if stays { Ok(tensor) } else { builder.op(&ops::STOP_GRADIENT, &[tensor], ()) }
            })?,
        };
        let both = builder.with_origins(&function[function.result()].origins, |builder| {
            let new = self.updated.iter().map(|statistic| running.latest(builder, statistic));
            let new = new.collect::<Result<Vec<_>>>()?;
            let new = builder.tuple(&new)?;
            builder.tuple(&[result, new])
        })?;
        builder.finish(both, Signature::default())
    }

    /// `gradient` gives `(value of the objective, (gradients))`, with the tuples written out. Also gives the number of the
    /// optimiser's own parameters.
    fn append_update(&self, module: &Module, gradient: &Function) -> Result<(Function, usize)> {
        let mut builder = Builder::succeeding(gradient, &module.data_types);
        let mut cx = Rebuild::new(gradient, &mut builder);
        cx.copy_params(&mut Copying, RegionId::ROOT)?;
        let params: Vec<NodeId> = self.params.iter().map(|&position| cx.builder.params()[position]).collect();
        let loss = &self.function[self.function.result()].origins;
        let packed = cx.builder.tuple(&params)?;
        let (ty, values) = (cx.builder.ty(packed).clone(), tensors_of(cx.builder, packed)?);

        let gradients = leaves(gradient, gradient.operands(gradient.result())[1]);
        let weights =
            self.weights.iter().zip(values).zip(gradients).map(|((input, value), gradient)| (input, value, gradient));
        let descended = weights.filter(|(input, ..)| !self.statistics.contains(&input.name));
        let draws = ops::takes_keys(module);
        let mut update =
            cx.builder.with_origins(loss, |builder| Update::new(builder, descended, draws, self.options))?;
        for (&old, new) in gradient.params().iter().zip(cx.builder.params().to_vec()) {
            update.release(cx.builder, old, new)?;
        }
        let result = cx.body(&mut update, RegionId::ROOT)?;
        builder.with_origins(loss, |builder| update.finish(builder))?;

        let both = builder.project(result, 0)?;
        let (value, statistics) = (builder.project(both, 0)?, builder.project(both, 1)?);
        let statistics = self.updated.iter().map(|input| &*input.name).zip(tensors_of(&mut builder, statistics)?);
        let new: FxHashMap<&str, NodeId> = update.new_weights().chain(statistics).collect();
        let mut names = self.weights.iter().map(|weight| &*weight.name);
        let weights = map_tensors(&mut builder, packed, &ty, &mut |_, old, _| {
            Ok(names.next().and_then(|name| new.get(name).copied()).unwrap_or(old))
        })?;
        let state = update.new_state();
        let mut parts = vec![value, weights, builder.with_origins(loss, |builder| builder.tuple(&state))?];
        let others: Vec<NodeId> = self.other_statistics().map(|statistic| new[&*statistic.name]).collect();
        if !others.is_empty() {
            parts.push(builder.tuple(&others)?);
        }
        let result = builder.tuple(&parts)?;

        let mut attrs = FunctionAttrs::default();
        if self.function.names_outputs() {
            // The state's parameters follow the function's own, in the order of its results.
            let state = builder.params()[gradient.params().len()..][..state.len()].iter();
            let inputs = (self.weights.iter().map(|weight| &*weight.name))
                .chain(state.map(|&param| builder.param_name(param)))
                .chain(self.other_statistics().map(|statistic| &*statistic.name));
            let own = self.function.output_names().into_iter().take(builder.ty(value).tensors().count());
            attrs = attrs.with_output_names(&own.chain(inputs.map(|name| format!("{name}.new"))).collect::<Vec<_>>());
        }
        let step = builder.finish(result, Signature::with_attrs(attrs))?.prune(&Effects::of(module));
        Ok((step, update.own_state()))
    }
}

/// The nodes in a nest of tuples that are written out, depth first.
fn leaves(function: &Function, root: NodeId) -> Vec<NodeId> {
    let (mut to_visit, mut leaves) = (vec![root], Vec::new());
    while let Some(id) = to_visit.pop() {
        match function.kind(id) {
            Kind::Tuple => to_visit.extend(function.operands(id).iter().rev()),
            _ => leaves.push(id),
        }
    }
    leaves
}
