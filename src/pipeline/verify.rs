//! Checks a pass: its result must be well formed, and must compute what its input did.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::inputs::Distribution;
use super::{Keeps, PassRun};
use crate::exec::{self, Executable, RunOptions, reference};
use crate::ir::{self, Input, Kind, Module, Sizes};
use crate::support::{Cancel, ErrorCode, Result, Symbol, bail, join};
use crate::tensor::{DType, Tensor};

/// Each function is run this often: on values of both signs, on small positive ones, which keep logarithms, variances
/// and deep networks finite, and on larger ones, which pass the bends of `clip` and its like.
const TRIALS: usize = 3;
/// The size of every dynamic dimension, by trial.
const DYNAMIC_SIZES: [usize; TRIALS] = [3, 2, 1];
/// A result that is all rounding noise is measured against this.
const LEAST_SCALE: f64 = 1e-2;

#[derive(Clone, Copy, Default)]
pub struct Verification {
    pub seed: u64,
    /// The error allowed in a float result, as a share of its largest element. `None` goes by the data types in use.
    pub tolerance: Option<f64>,
}

enum Verdict {
    Same,
    /// Nothing could be compared, for this reason.
    Unknown(String),
    Different(String),
}

/// The results of one function in each trial.
struct Runs {
    name: Symbol,
    /// How many inputs have a dynamic dimension. A seed's has to be the result's, which a trial can only guess.
    dynamic_inputs: usize,
    lacks_loader: bool,
    trials: Vec<Result<Vec<Tensor>>>,
}

pub struct Verifier<'a> {
    settings: Verification,
    cancel: &'a Cancel,
    /// Whether integer inputs may be negative, which could make a recursion endless.
    signed: Option<bool>,
    /// The runs of the last pass's result, which is the next one's input.
    known: Vec<Runs>,
}

impl<'a> Verifier<'a> {
    pub fn new(settings: Verification, cancel: &'a Cancel) -> Self {
        Self { settings, cancel, signed: None, known: Vec::new() }
    }

    /// Checks what `call` made of `before`. Gives the reason where results could not be compared.
    pub fn check(&mut self, call: &PassRun, before: &Module, after: &Module) -> Result<Option<String>> {
        let pass = call.pass.name;
        let malformed = |error: crate::support::Error| error.context(format_args!("{pass} made a malformed module"));
        ir::verify(after).map_err(|error| malformed(error).with_code(ErrorCode::Pass))?;
        if is_untouched(before, after) {
            return Ok(None);
        }
        let mut expected = std::mem::take(&mut self.known);
        let keeps = (call.pass.keeps)(call);
        if keeps == Keeps::Nothing {
            return Ok(Some("it keeps no result".into()));
        }
        if has_lasting_effects(before) || has_lasting_effects(after) {
            return Ok(Some("an operator is impure".into()));
        }
        self.signed.get_or_insert_with(|| !may_recurse(before));
        let entries = entries(before);
        expected.retain(|runs| entries.contains(&runs.name));
        for name in entries {
            if !expected.iter().any(|runs| runs.name == name) {
                expected.push(self.runs(before, &name)?);
            }
        }
        let tolerance = self.settings.tolerance.unwrap_or_else(|| tolerance(before).max(tolerance(after)));
        let (verdict, runs) = self.judge(&expected, after, keeps, tolerance)?;
        match verdict {
            Verdict::Same => self.known = runs,
            Verdict::Unknown(reason) => return Ok(Some(reason)),
            Verdict::Different(difference) => {
                let differs = |module: &Module| {
                    Ok(matches!(self.judge(&expected, module, keeps, tolerance)?.0, Verdict::Different(_)))
                };
                let rule =
                    blame(call, before, differs)?.map_or_else(String::new, |rule| format!(", by the rule `{rule}`,"));
                bail!(Pass, "verification failed: the pass `{pass}`{rule} changed a result: {difference}");
            }
        }
        Ok(None)
    }

    fn judge(&self, expected: &[Runs], module: &Module, keeps: Keeps, tolerance: f64) -> Result<(Verdict, Vec<Runs>)> {
        let mut verdict = Verdict::Unknown("no function takes and gives only tensors".into());
        let mut all_runs = Vec::new();
        for Runs { name, dynamic_inputs, trials, .. } in expected {
            if module.get(name).is_none() {
                if name.as_str() == "main" {
                    return Ok((Verdict::Different("@main is gone".into()), all_runs));
                }
                continue;
            }
            let runs = self.runs(module, name)?;
            // The large values of the last trial, as weights, would take any network out of a narrow type's range.
            let compared = if keeps == Keeps::RoundedResults { TRIALS - 1 } else { TRIALS };
            for pair in trials.iter().zip(&runs.trials).take(compared) {
                let found = match pair {
                    (Err(error), _) => Verdict::Unknown(format!("@{name} fails on seeded inputs: {}", error.message())),
                    (Ok(_), Err(error)) if runs.dynamic_inputs > *dynamic_inputs => {
                        Verdict::Unknown(format!("the new inputs of @{name} do not fit: {}", error.message()))
                    }
                    (Ok(_), Err(error)) if runs.lacks_loader => Verdict::Unknown(error.message().into()),
                    (Ok(_), Err(error)) => Verdict::Different(format!("it now fails: {}", error.message())),
                    (Ok(old), Ok(new)) => compare_results(old, new, keeps, tolerance),
                };
                match found {
                    Verdict::Different(what) => {
                        return Ok((Verdict::Different(format!("in @{name}, {what}")), all_runs));
                    }
                    _ if matches!(verdict, Verdict::Same) => {}
                    _ => verdict = found,
                }
            }
            all_runs.push(runs);
        }
        Ok((verdict, all_runs))
    }

    fn runs(&self, module: &Module, name: &Symbol) -> Result<Runs> {
        let inputs = module.function(name).and_then(|function| function.flat_inputs());
        let dynamic_inputs = inputs.iter().flatten().filter(|input| input.ty.fixed_shape().is_none()).count();
        // Only the executor runs a back end's code.
        let options = exec::Options { entry: name.clone(), cancel: self.cancel.clone(), ..Default::default() };
        let targets = compiled_targets(module);
        let lacks_loader = !targets.iter().all(|target| exec::has_loader(target));
        let executable = (!targets.is_empty()).then(|| Executable::new(module, &options));
        let run = |trial| {
            let inputs = inputs.as_ref().map_err(Clone::clone)?;
            let inputs = inputs.iter().map(|input| self.input(input, trial)).collect::<Result<Vec<_>>>()?;
            let Some(executable) = &executable else { return reference::run(module, name, &inputs, None, self.cancel) };
            let (executable, cancel) = (executable.as_ref().map_err(Clone::clone)?, Some(self.cancel.clone()));
            executable.set_seed(0);
            Ok(executable.run(&inputs, &RunOptions { cancel, ..Default::default() })?.0)
        };
        let trials = (0..TRIALS).map(run).collect();
        self.cancel.check()?;
        Ok(Runs { name: name.clone(), dynamic_inputs, lacks_loader, trials })
    }

    fn input(&self, Input { name, ty }: &Input, trial: usize) -> Result<Tensor> {
        let shape = Sizes::default().choose_shape(ty, DYNAMIC_SIZES[trial]);
        // Leading ones do not count, since a pass may add them.
        let fan_in = shape.iter().skip_while(|&&size| size == 1).skip(1).product::<usize>().max(1) as f64;
        let distribution = match trial {
            0 => Distribution { floats: -1.0..1.0, ints: if self.signed == Some(true) { -7..8 } else { 0..8 } },
            1 => Distribution { floats: 0.25 / fan_in..1.5 / fan_in, ints: 1..4 },
            _ => Distribution { floats: -8.0..8.0, ints: 0..2 },
        };
        if ty.dtype == DType::Bool && shape.iter().all(|&size| size == 1) && trial < 2 {
            // A condition takes both of its values.
            let first = distribution.sample(self.settings.seed, name, ty.dtype, &shape)?.bytes()[0];
            return Tensor::from_bytes(ty.dtype, &shape, &[first ^ trial as u8]);
        }
        distribution.sample(self.settings.seed.wrapping_add(trial as u64), name, ty.dtype, &shape)
    }
}

/// The rule whose application first makes the results differ, by bisection on the number of steps.
fn blame(call: &PassRun, before: &Module, differs: impl Fn(&Module) -> Result<bool>) -> Result<Option<String>> {
    if call.steps() == 0 {
        return Ok(None);
    }
    let attempt = |steps| {
        let limited = PassRun::new(call, call.cancel, steps);
        let wrong = differs(&crate::support::quietly(|| call.apply(before, &limited))?)?;
        Ok::<_, crate::support::Error>(wrong.then(|| limited.into_last_step()))
    };
    let (mut low, mut high, mut culprit) = (0, call.steps() + 1, None);
    while low < high {
        let middle = low.midpoint(high);
        match attempt(middle)? {
            Some(rule) => (high, culprit) = (middle, rule),
            None => low = middle + 1,
        }
    }
    Ok(culprit)
}

/// Taking keys is none: every trial gets the same ones.
fn has_lasting_effects(module: &Module) -> bool {
    let lasts =
        |function: &ir::Function, id| function.kind(id).is_impure() && function.op(id) != Some(&crate::ops::NEXT_KEY);
    module.functions().iter().any(|(_, function)| function.ids().any(|id| lasts(function, id)))
}

fn compiled_targets(module: &Module) -> FxHashSet<Arc<str>> {
    let functions = module.functions().iter().map(|(_, function)| function);
    let operations = functions.flat_map(|function| function.ids().filter_map(|id| function.operation(id)));
    let regions = operations.filter(|operation| operation.op == &crate::ops::COMPILED_REGION);
    regions.map(|region| crate::ops::CompiledAttrs::of(region).target).collect()
}

fn is_untouched(before: &Module, after: &Module) -> bool {
    before.functions().iter().all(|(name, old)| after.get(name).is_some_and(|new| Arc::ptr_eq(old, new)))
}

/// `@main` and the globals that no other names, where they can be run.
fn entries(module: &Module) -> Vec<Symbol> {
    let functions = module.functions();
    let named: FxHashSet<Symbol> = functions
        .iter()
        .flat_map(|(name, function)| function.globals().filter(move |&global| global != name))
        .cloned()
        .collect();
    let roots = functions.iter().filter(|(name, _)| name.as_str() == "main" || !named.contains(name));
    roots
        .filter(|(_, function)| function.func_ty().children().all(ir::Ty::is_first_order))
        .map(|(name, _)| name.clone())
        .collect()
}

fn may_recurse(module: &Module) -> bool {
    let mut functions = module.functions().iter().map(|(_, function)| function);
    functions.any(|function| function.ids().any(|id| matches!(function.kind(id), Kind::Global(_) | Kind::Recur)))
}

/// What the coarsest float type in the module allows.
pub(super) fn tolerance(module: &Module) -> f64 {
    let types = module.functions().iter().flat_map(|(_, function)| function.ids().map(|id| function.ty(id)));
    let allowed = types.filter_map(|ty| ty.as_tensor()).map(|tensor| match tensor.dtype {
        DType::BF16 => 1e-1,
        DType::F16 => 2e-2,
        DType::F32 => 2e-4,
        _ => 0.0,
    });
    allowed.fold(1e-9, f64::max)
}

fn compare_results(old: &[Tensor], new: &[Tensor], keeps: Keeps, tolerance: f64) -> Verdict {
    if new.len() < old.len() || (keeps != Keeps::LeadingResults && new.len() > old.len()) {
        return Verdict::Different(format!("{} results became {}", old.len(), new.len()));
    }
    let difference = |(index, (old, new))| Some(format!("out{index}{}", difference(old, new, tolerance)?));
    let has_number = |tensor: &Tensor| (0..tensor.len()).any(|index| tensor.view().get_f64(index).is_finite());
    let is_kept = |tensor: &Tensor| keeps != Keeps::RoundedResults || tensor.dtype().is_float();
    match old.iter().zip(new).enumerate().filter(|(_, (old, _))| is_kept(old)).find_map(difference) {
        Some(difference) => Verdict::Different(difference),
        None if old.iter().any(|tensor| is_kept(tensor) && has_number(tensor)) => Verdict::Same,
        None if !old.iter().all(is_kept) => Verdict::Unknown("rounding may change results that are not floats".into()),
        None => Verdict::Unknown("no result is finite on seeded inputs".into()),
    }
}

/// Integers must be equal. NaN may become anything, as when a symbolic zero is folded, and an infinity anything but NaN.
fn difference(old: &Tensor, new: &Tensor, tolerance: f64) -> Option<String> {
    let (old, new) = (old.view(), new.view());
    if (old.dtype, old.shape) != (new.dtype, new.shape) {
        return Some(format!(" was a {} and is now a {}", ir::Ty::of(old), ir::Ty::of(new)));
    }
    let finite = || (0..old.len()).filter(|&index| old.get_f64(index).is_finite());
    let allowed = tolerance * finite().map(|index| old.get_f64(index).abs()).fold(LEAST_SCALE, f64::max);
    let agrees = |index: usize| match old.dtype.is_float() {
        true if !old.get_f64(index).is_finite() => old.get_f64(index).is_nan() || !new.get_f64(index).is_nan(),
        true => (old.get_f64(index) - new.get_f64(index)).abs() <= allowed,
        false => old.get_i64(index) == new.get_i64(index),
    };
    let index = (0..old.len()).find(|&index| !agrees(index))?;
    let position = old.position(index);
    let show = |value: f64| {
        if old.dtype.is_float() && old.dtype != DType::F64 { (value as f32).to_string() } else { value.to_string() }
    };
    Some(format!("[{}] was {} and is now {}", join(position), show(old.get_f64(index)), show(new.get_f64(index))))
}
