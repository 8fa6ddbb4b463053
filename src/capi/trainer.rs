//! Training

use std::ops::Range;
use std::slice;
use std::sync::{Mutex, MutexGuard};

use once_cell::sync::OnceCell;
use rustc_hash::FxHashSet;

use super::boundary::{Array, Lent, Mut, Options, Out, Own, Owned, Ref, Status, Text, Written};
use super::boundary::{free, guard, or_default, required};
use super::cancel::irpass_cancel;
use super::executable::{Compilation, irpass_compile_options, irpass_executable, irpass_port};
use super::inputs::name_inputs;
use super::module::irpass_module;
use super::run::{destinations, irpass_run_options, run_for_results};
use super::tensor::{as_constants, irpass_tensor, make_writable};
use super::tensor_map::irpass_tensor_map;
use super::trainer_options::irpass_trainer_options;
use crate::autodiff::{RANDOM_KEY, TrainStep, lift_statistics, selected, train_step, updated_statistics};
use crate::exec::peak_bytes;
use crate::ir::{Function, Input, Module, Sizes};
use crate::ops::RandomKey;
use crate::support::{Cancel, Result, bail, count, did_you_mean, ensure, error, warn};
use crate::tensor::files::NamedTensors;
use crate::tensor::{DType, Destination, Tensor};
use crate::transform::{Budget, bind_params, inference_mode};

/// A compiled training step, with its weights and the optimiser's state. One thread uses it at a time.
pub struct irpass_trainer {
    step: irpass_executable,
    /// Its function takes what the step does before the state.
    model: Module,
    compilation: Compilation,
    /// The model in inference, once it is asked for.
    evaluation: OnceCell<irpass_executable>,
    /// Which of the step's inputs the caller gives each time.
    data: Vec<usize>,
    /// Which of its outputs are the function's results after the loss.
    results: Range<usize>,
    /// In the order of the step's outputs after `results`, each with its place among the inputs.
    weights: Vec<(Input, usize)>,
    state: irpass_tensor_map,
    /// How many of the state's tensors, at its end, are running statistics.
    statistics: usize,
    learning_rate: Destination,
    /// The step's inputs and outputs. Between steps, the learning rate stands in for the caller's tensors.
    arguments: Mutex<(Vec<Tensor>, Vec<Destination>)>,
}

fn admit_weight(input: &Input, tensor: &Tensor) -> Result<()> {
    Sizes::default().admit_input(input, tensor.dtype(), tensor.shape())?;
    ensure!(make_writable(tensor)?, Argument, "the weight `{}` is read-only", input.name);
    Ok(())
}

/// The parameters of `function` whose tensors are in `weights`.
fn trained_params(function: &Function, weights: &irpass_tensor_map) -> Result<Vec<String>> {
    let (mut trained, all) = (Vec::new(), function.flat_inputs()?);
    for (name, tensor) in &weights.tensors {
        let hint = || did_you_mean(name, all.iter().map(|input| &input.name));
        let input = all.iter().find(|input| input.name == *name);
        let input = input.ok_or_else(|| error!(Argument, "the function has no input `{name}`{}", hint()))?;
        admit_weight(input, tensor)?;
    }
    for &param in function.params() {
        let inputs = Input::flatten(function.param_name(param), function.ty(param))?;
        let (given, missing): (Vec<_>, Vec<_>) = inputs.iter().partition(|input| weights.find(&input.name).is_some());
        if let (Some(given), Some(missing)) = (given.first(), missing.first()) {
            bail!(Argument, "`{}` is a weight, so `{}` must be one too", given.name, missing.name);
        }
        trained.extend(given.first().map(|_| function.param_name(param).to_owned()));
    }
    Ok(trained)
}

/// The module in which the weights that fit `patterns` are constants, and the other weights.
fn freeze(
    module: Module,
    entry: &str,
    weights: &irpass_tensor_map,
    patterns: &[Text],
) -> Result<(Module, irpass_tensor_map)> {
    let (names, mut frozen) = (weights.tensors.iter().map(|(name, _)| &**name), FxHashSet::default());
    for pattern in patterns {
        frozen.extend(selected(pattern.get("frozen")?, names.clone())?);
    }
    for statistic in updated_statistics(module.function(entry)?)? {
        frozen.remove(&*statistic.name);
    }
    let (bound, others): (Vec<_>, _) = weights.tensors.iter().cloned().partition(|(name, _)| frozen.contains(&**name));
    let module = if bound.is_empty() { module } else { bind_params(&module, entry, &as_constants(&bound)?)? };
    Ok((module, irpass_tensor_map::of(others)))
}

/// A tensor for each of `inputs`: a copy of the `saved` one, or else of that in `firsts`, or else zeros. What was saved must
/// hold the first `needed` inputs.
fn first_state<'i>(
    inputs: impl Iterator<Item = &'i Input>,
    needed: usize,
    saved: Option<&irpass_tensor_map>,
    firsts: &irpass_tensor_map,
) -> Result<irpass_tensor_map> {
    let first = |(position, input): (usize, &Input)| {
        let (name, resumed) = (&input.name, saved.and_then(|saved| saved.find(&input.name)));
        ensure!(resumed.is_some() || saved.is_none() || position >= needed, Argument, "`state` has no `{name}`");
        let shape = input.ty.fixed_shape().ok_or_else(|| error!(Unsupported, "`{name}` must have a fixed shape"))?;
        let tensor = match resumed.or(firsts.find(name)) {
            Some(tensor) => {
                Sizes::default().admit_input(input, tensor.dtype(), tensor.shape()).and_then(|()| tensor.copy())
            }
            None => Tensor::zeros(input.ty.dtype, &shape),
        };
        Ok((name.clone(), tensor?))
    };
    let state = irpass_tensor_map::of(inputs.enumerate().map(first).collect::<Result<_>>()?);
    if let Some((spare, _)) = saved.iter().flat_map(|saved| &saved.tensors).find(|(name, _)| state.find(name).is_none())
    {
        warn(format_args!("`state` holds `{spare}`, which this optimizer and these weights have no use for"))?;
    }
    Ok(state)
}

impl irpass_trainer {
    /// # Safety
    /// The options are as the header asks, and nobody else touches the weights during a step.
    unsafe fn new(
        module: &Module,
        weights: &irpass_tensor_map,
        options: &irpass_trainer_options,
        mut compilation: Compilation,
    ) -> Result<Self> {
        compilation.options.module_stays = true;
        let (entry, cancel) = (compilation.options.entry.clone(), irpass_cancel::or_never(options.cancel));
        let (model, lifted) = lift_statistics(module, &entry, &cancel)?;
        let (model, weights) = freeze(model, &entry, weights, options.frozen.get(options.frozen_count, "frozen")?)?;
        let function = model.function(&entry)?.clone();
        let recipe = options.recipe(&compilation.options, trained_params(&function, &weights)?)?;
        let cx = irpass_kernels::Context::new(compilation.options.threads);
        let (bounds, peak_bytes) = (options.bounds(&function)?, &|step: &Module| peak_bytes(step, &cx));
        let budget = bounds.as_ref().map(|bounds| Budget { max_bytes: options.max_bytes, bounds, peak_bytes });
        let TrainStep { module, optimizer_state, statistics } = train_step(&model, &recipe, budget, &cancel)?;
        let (compilation, step) = (compilation.for_later(Cancel::default()), compilation.compile(&module)?);

        let (own, added) = step.declared.split_at(function.flat_inputs()?.len());
        let given = own.len() - lifted.len();
        let mut firsts = irpass_tensor_map::of(lifted);
        if let Some(Input { name, .. }) = statistics.iter().find(|statistic| firsts.find(&statistic.name).is_none()) {
            warn(format_args!(
                "the running statistic `{name}` is neither a weight nor a constant, so a step takes it as an input, \
                 and leaves its next value in the state"
            ))?;
        }
        firsts.extend(vec![(RANDOM_KEY.into(), RandomKey::of_seed(recipe.seed).to_tensor()?)]);
        let added = &added[..added.len() - 1];
        let state = first_state(added.iter().chain(&statistics), optimizer_state, options.state, &firsts)?;
        let state_tensors = || state.tensors.iter().map(|(_, tensor)| tensor);

        let mut results = function.func_type().result.tensors();
        let Some(loss) = results.next() else { bail!(Internal, "a training step has no loss") };
        let (loss, rate) = (Tensor::zeros(loss.dtype, &vec![1; loss.rank()])?, Tensor::zeros(DType::F32, &[])?);
        let results = 1..1 + if recipe.loss_only { 0 } else { results.count() };
        let own_weights = || own[..given].iter().map(|input| weights.find(&input.name));
        let inputs = own_weights().chain(own[given..].iter().chain(added).map(|input| state.find(&input.name)));
        let inputs = inputs.map(|tensor| tensor.unwrap_or(&rate)).chain([&rate]).cloned().collect();
        let outputs = [&loss].into_iter().chain(results.clone().map(|_| &rate));
        let outputs: Vec<_> = outputs.chain(own_weights().flatten()).chain(state_tensors()).cloned().collect();
        // SAFETY: the caller vouches for the weights, and the others are written only by a step, which holds the lock.
        let (outputs, learning_rate) =
            unsafe { (destinations(&outputs)?, destinations(slice::from_ref(&rate))?.remove(0)) };
        let arguments = Mutex::new((inputs, outputs.into_vec()));
        let data = own_weights().enumerate().filter(|(_, weight)| weight.is_none()).map(|(at, _)| at).collect();
        let weights =
            own.iter().cloned().zip(0..given).filter(|(input, _)| weights.find(&input.name).is_some()).collect();
        let (evaluation, statistics) = (OnceCell::new(), statistics.len());
        Ok(Self {
            step,
            model,
            compilation,
            evaluation,
            data,
            results,
            weights,
            learning_rate,
            state,
            statistics,
            arguments,
        })
    }

    /// The weights and the running statistics.
    fn tuned(&self) -> Result<NamedTensors> {
        let (inputs, _) = &*self.arguments()?;
        let weights = self.weights.iter().map(|(input, at)| (input.name.clone(), inputs[*at].clone()));
        Ok(weights.chain(self.state.tensors[self.state.tensors.len() - self.statistics..].iter().cloned()).collect())
    }

    fn evaluate(&self, data: &[Tensor], output_count: usize, options: &irpass_run_options) -> Result<Vec<Tensor>> {
        let takes = self.data.len();
        ensure!(data.len() == takes, Argument, "an evaluation takes {}, not {}", count(takes, "input"), data.len());
        let (inputs, _) = &*self.arguments()?;
        let compile = || {
            self.compilation.for_later(irpass_cancel::or_never(options.cancel)).compile(&inference_mode(&self.model)?)
        };
        let evaluation = self.evaluation.get_or_try_init(compile)?;
        let gives = evaluation.outputs.len();
        ensure!(output_count == gives, Argument, "an evaluation gives {}, not {output_count}", count(gives, "output"));
        let mut inputs = inputs[..evaluation.inputs.len()].to_vec();
        self.data.iter().zip(data).for_each(|(&at, tensor)| inputs[at] = tensor.clone());
        options.report(|options| evaluation.engine.run(&inputs, options))
    }

    fn arguments(&self) -> Result<MutexGuard<'_, (Vec<Tensor>, Vec<Destination>)>> {
        self.arguments.try_lock().map_err(|_| error!(Argument, "the trainer is in a step already"))
    }

    fn replace_weight(&self, name: &str, weight: Destination) -> Result<()> {
        let names = || self.weights.iter().map(|(input, _)| &input.name);
        let unknown = || error!(Argument, "the trainer has no weight `{name}`{}", did_you_mean(name, names()));
        let position = names().position(|known| known == name).ok_or_else(unknown)?;
        let (input, at) = &self.weights[position];
        admit_weight(input, weight.tensor())?;
        // The old tensor's destructor may call back in, so it is dropped after the lock.
        let _old = {
            let (inputs, outputs) = &mut *self.arguments()?;
            inputs[*at] = weight.tensor().clone();
            std::mem::replace(&mut outputs[self.results.end + position], weight)
        };
        Ok(())
    }

    /// Gives the loss.
    fn run(&self, data: &[Tensor], rate: f32, results: &[Destination], options: &irpass_run_options) -> Result<f64> {
        let (takes, gives) = (self.data.len(), self.results.len());
        ensure!(data.len() == takes, Argument, "a step takes {}, not {}", count(takes, "input"), data.len());
        ensure!(
            results.len() == gives,
            Argument,
            "a step gives {} after the loss, not {}; the option `loss_only` leaves them out",
            count(gives, "output"),
            results.len()
        );
        ensure!(rate.is_finite() && rate >= 0.0, Argument, "the learning rate cannot be {rate}");
        let (inputs, outputs) = &mut *self.arguments()?;
        if let Some(frozen) = outputs[self.results.end..].iter().position(|output| output.tensor().is_frozen()) {
            let names = self.weights.iter().map(|(input, _)| &input.name);
            let name = names.chain(self.state.tensors.iter().map(|(name, _)| name)).nth(frozen);
            bail!(Argument, "a step cannot update `{}`, which has been frozen", name.map_or("", |name| name));
        }
        self.learning_rate.store(&rate.to_ne_bytes());
        self.data.iter().zip(data).for_each(|(&at, tensor)| inputs[at] = tensor.clone());
        outputs[self.results.clone()].clone_from_slice(results);
        let done = options.report(|options| Ok(((), self.step.engine.run_into(inputs, outputs, options)?)));
        self.data.iter().for_each(|&at| inputs[at] = self.learning_rate.tensor().clone());
        outputs[self.results.clone()].fill(self.learning_rate.clone());
        done.map(|()| outputs[0].tensor().view().get_f64(0))
    }
}

/// Compiles the loss, its gradients and the optimiser's update into one step. The function gives a scalar loss, or a tuple
/// that begins with one. `weights` holds the inputs to train, which every step updates in place: nobody else may touch
/// them meanwhile, and none may be frozen or read-only. The running statistics of batch norms are never descended: they
/// are updated among the weights if they are there, and otherwise in the state. The caller owns the trainer, which needs
/// none of the arguments any more.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn irpass_trainer_new(
    module: Option<&irpass_module>,
    weights: Option<&irpass_tensor_map>,
    options: Options<irpass_trainer_options>,
    compile_options: Options<irpass_compile_options>,
    out: Out<Owned<irpass_trainer>>,
) -> Status {
    let compilation = Compilation::read(compile_options);
    out.fill(|| {
        let (module, weights) = (&required(module, "module")?.module, required(weights, "weights")?);
        // SAFETY: the header asks that nobody else touches the weights.
        Ok(Some(Box::new(unsafe { irpass_trainer::new(module, weights, &options.read()?, compilation?) }?)))
    })
}

/// Frees a trainer.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_trainer_free(trainer: Owned<irpass_trainer>) {
    free(trainer);
}

/// The number of tensors that a step takes: the function's inputs that are not weights.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_trainer_input_count(trainer: Option<&irpass_trainer>) -> usize {
    or_default(|| Some(trainer?.data.len()))
}

/// One of the tensors that a step takes, or NULL past the last. Borrowed from the trainer.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_trainer_input(trainer: Option<&irpass_trainer>, index: usize) -> Array<'_, irpass_port<'_>> {
    or_default(|| trainer?.step.inputs.get(*trainer?.data.get(index)?).map(Lent::pointer))
}

/// The number of tensors that a step gives: the function's results after the loss.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_trainer_output_count(trainer: Option<&irpass_trainer>) -> usize {
    or_default(|| Some(trainer?.results.len()))
}

/// One of the tensors that a step gives, or NULL past the last. Borrowed from the trainer.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_trainer_output(trainer: Option<&irpass_trainer>, index: usize) -> Array<'_, irpass_port<'_>> {
    or_default(|| trainer?.step.outputs[trainer?.results.clone()].get(index).map(Lent::pointer))
}

/// Takes one step. The function's results after the loss, if any, go into the caller's `outputs`, as in `irpass_run_into`.
/// `loss`, which may be NULL, gets the loss from before the update. A failure leaves the weights and the state as they were.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn irpass_trainer_step(
    trainer: Mut<irpass_trainer>,
    inputs: Array<Ref<irpass_tensor>>,
    input_count: usize,
    learning_rate: f64,
    outputs: Array<Written<irpass_tensor>>,
    output_count: usize,
    loss: Out<f64>,
    options: Options<irpass_run_options>,
) -> Status {
    guard(|| {
        loss.set(0.0);
        let options = irpass_run_options::read(options)?;
        let (inputs, outputs) = (inputs.get(input_count, "inputs")?, outputs.get(output_count, "outputs")?);
        let (inputs, outputs) = (Ref::all(inputs, "inputs")?, Ref::all(outputs, "outputs")?);
        // SAFETY: the header asks that nobody else touches the outputs.
        let outputs = unsafe { destinations(outputs) }?;
        required(trainer, "trainer")?.run(inputs, learning_rate as f32, &outputs, &options).map(|value| loss.set(value))
    })
}

/// Lets later steps read and update `tensor` in place of the weight `name`, for a host whose tensors move. The optimiser's
/// state stays. The caller keeps its handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn irpass_trainer_set_weight(
    trainer: Mut<irpass_trainer>,
    name: Text,
    tensor: Written<irpass_tensor>,
) -> Status {
    guard(|| {
        let (trainer, name, tensor) = (required(trainer, "trainer")?, name.get("name")?, tensor.get("tensor")?);
        ensure!(make_writable(tensor)?, Argument, "the weight `{name}` is read-only");
        // SAFETY: it may be written and is no constant, and the header asks that nobody else touches a weight.
        trainer.replace_weight(name, unsafe { Destination::new(tensor.clone()) })
    })
}

/// The state, to save beside the weights: the optimiser's, the gradients that have been accumulated, the random key, and the
/// running statistics that are not among the weights. Borrowed from the trainer, whose steps change its tensors.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_trainer_state(trainer: Option<&irpass_trainer>) -> Option<&irpass_tensor_map> {
    or_default(|| Some(Some(&trainer?.state)))
}

/// As `irpass_executable_match_inputs`, for the tensors that a step takes.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_trainer_match_inputs(
    trainer: Option<&irpass_trainer>,
    inputs: Option<&mut irpass_tensor_map>,
) -> Status {
    guard(|| {
        let trainer = required(trainer, "trainer")?;
        let declared = Vec::from_iter(trainer.data.iter().map(|&at| trainer.step.declared[at].clone()));
        name_inputs(&declared, required(inputs, "inputs")?, false)
    })
}

/// The number of tensors that `irpass_trainer_evaluate` gives: all the function's results, the loss included.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_trainer_result_count(trainer: Option<&irpass_trainer>) -> usize {
    or_default(|| Some(trainer?.model.get(&trainer?.compilation.options.entry)?.func_type().result.tensors().count()))
}

/// Runs the function on the weights as they are now, with running statistics and without dropout, and changes nothing. It
/// takes what a step does, and fills `outputs` as `irpass_run` does. The first call compiles it, without the `backend`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn irpass_trainer_evaluate(
    trainer: Mut<irpass_trainer>,
    inputs: Array<Ref<irpass_tensor>>,
    input_count: usize,
    outputs: Out<Own<irpass_tensor>>,
    output_count: usize,
    options: Options<irpass_run_options>,
) -> Status {
    run_for_results((inputs, input_count), (outputs, output_count), options, |inputs, options| {
        required(trainer, "trainer")?.evaluate(inputs, output_count, options)
    })
}

/// Makes a map of all that steps change in the model: the trained weights and the running statistics, under the model's
/// names, for `params` in the options of loading. It shares their elements, and the caller owns it.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_trainer_weights(
    trainer: Option<&irpass_trainer>,
    out: Out<Owned<irpass_tensor_map>>,
) -> Status {
    out.fill(|| Ok(Some(Box::new(irpass_tensor_map::of(required(trainer, "trainer")?.tuned()?)))))
}

/// Makes the module that was trained, with copies of those tensors as its constants. The caller owns it.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_trainer_module(trainer: Option<&irpass_trainer>, out: Out<Owned<irpass_module>>) -> Status {
    out.fill(|| {
        let trainer = required(trainer, "trainer")?;
        let constants = as_constants(&trainer.tuned()?)?;
        bind_params(&trainer.model, &trainer.compilation.options.entry, &constants).map(irpass_module::owned)
    })
}
