//! A module made ready to run.

use std::sync::{Mutex, MutexGuard, PoisonError};

use irpass_kernels::Context;

use super::admission::Admission;
use super::appends::appends;
use super::keys::RunKeys;
use super::machine::{self, Compilation, Compiled, Program};
use super::plan::{PlanCache, Planner, Runner, Signature};
use super::step::SharedConstants;
use super::straight::{Straight, store};
use super::workspace::{Session, Workspace};
use super::{Cache, Options, Profile, Report, RunOptions};
use crate::ir::{Module, Sizes};
use crate::ops;
use crate::support::{Cancel, ErrorCode, Result, bail, ensure, error};
use crate::support::{watching, with_scratch_limit};
use crate::tensor::{DType, Destination, Tensor};

/// Gives the memory for the result at a position, once its data type and its shape are known.
pub type Allocate<'a> = &'a dyn Fn(usize, DType, &[usize]) -> Result<Destination>;

/// Any number of threads may run one at once.
pub struct Executable {
    admission: Admission,
    form: Form,
    /// Where it draws random numbers, and whether `form` takes the run's key as a last input.
    keys: Option<(RunKeys, bool)>,
    cx: Context,
    constants: SharedConstants,
    /// Those that no run is using.
    workspaces: Mutex<Vec<Workspace>>,
}

enum Form {
    Straight(Box<Straight>),
    Program(Program),
}

impl Executable {
    /// Plans a program without control flow here if its shapes are fixed; all else is planned when a run first meets it.
    pub fn new(module: &Module, options: &Options) -> Result<Self> {
        let (cx, constants) = (options.context(), SharedConstants::default());
        let Compilation { code, entry, takes_key } =
            watching(options.cancel.clone(), || machine::compile(module, options))?;
        let keys = ops::takes_keys(module).then(|| (RunKeys::new(options.seed), takes_key));
        let form = match code {
            Compiled::Program(program) => Form::Program(program),
            Compiled::Straight(block) => {
                let (plans, cancel) = (PlanCache::default(), Some(&options.cancel));
                let planner = Planner { cx: &cx, shared: Some(&constants), cancel };
                match Signature::fixed(&block).map(|fixed| cancellable(cancel, || plans.make(&block, fixed, &planner)))
                {
                    // Where it is the program that fails, each run reports that.
                    Some(Err(error)) if error.code() != ErrorCode::Run => return Err(error),
                    _ => {
                        let (appending, updating) = Default::default();
                        Form::Straight(Box::new(Straight { block, plans, appending, updating }))
                    }
                }
            }
        };
        Ok(Self { admission: Admission::of(entry)?, form, keys, cx, constants, workspaces: Mutex::default() })
    }

    /// The next runs draw what the first ones of an executable with this seed do.
    pub fn set_seed(&self, seed: u64) {
        self.keys.iter().for_each(|(keys, _)| keys.restart(seed));
    }

    /// Inputs and results are flattened. No result is an input, a constant or another result, so the host may write it.
    pub fn run(&self, inputs: &[Tensor], options: &RunOptions) -> Result<(Vec<Tensor>, Report)> {
        let sizes = self.admission.sizes(inputs.iter().map(Tensor::view))?;
        self.in_session(inputs, sizes, options, |inputs, session| match &self.form {
            Form::Straight(straight) => straight.run(inputs, session),
            Form::Program(program) => {
                machine::run(program, inputs, session)?.into_iter().map(Tensor::unshared).collect()
            }
        })
    }

    /// As [`Self::run`], into the caller's tensors. They may be inputs too: a run that fails leaves those as they were.
    pub fn run_into(&self, inputs: &[Tensor], outputs: &[Destination], options: &RunOptions) -> Result<Report> {
        let sizes = self.admission.sizes(inputs.iter().map(Tensor::view))?;
        let done = self.in_session(inputs, sizes, options, |inputs, session| match &self.form {
            Form::Straight(straight) => straight.run_into(inputs, outputs, session),
            Form::Program(program) => store(&machine::run(program, inputs, session)?, outputs),
        });
        done.map(|((), report)| report)
    }

    /// As [`Self::run_into`], with outputs that are asked for one by one.
    pub fn run_allocating(&self, inputs: &[Tensor], allocate: Allocate, options: &RunOptions) -> Result<Report> {
        let sizes = self.admission.sizes(inputs.iter().map(Tensor::view))?;
        let done = self.in_session(inputs, sizes, options, |inputs, session| match &self.form {
            Form::Straight(straight) => straight.run_allocating(inputs, allocate, session),
            Form::Program(program) => machine::run_allocating(program, inputs, allocate, session),
        });
        done.map(|((), report)| report)
    }

    /// An empty cache for the inputs that come back longer.
    pub fn cache(&self) -> Result<Cache> {
        let plans = self.straight()?.appending.get_or_init(|| PlanCache::appending(appends(&self.admission.entry)));
        let why = "no result is an input with more appended along a dynamic axis";
        ensure!(!plans.appends.is_empty(), Unsupported, "there is nothing to cache: {why}");
        Cache::new(&plans.appends, &self.admission.inputs)
    }

    /// As [`Self::run`], less the inputs and the results that `cache`, which is one of its own, holds.
    pub fn run_appending(
        &self,
        inputs: &[Tensor],
        cache: &mut Cache,
        options: &RunOptions,
    ) -> Result<(Vec<Tensor>, Report)> {
        cache.shape_empty(&self.admission.inputs, inputs)?;
        let sizes = self.admission.sizes(cache.among(inputs).into_iter())?;
        self.in_session(inputs, sizes, options, |inputs, session| {
            self.straight()?.run_appending(inputs, cache, session)
        })
    }

    fn straight(&self) -> Result<&Straight> {
        let Form::Straight(straight) = &self.form else {
            bail!(Unsupported, "a cache needs a function with no control flow, and no shape that its data decides")
        };
        Ok(straight)
    }

    #[cfg(test)]
    pub fn schedule_count(&self) -> usize {
        self.straight().map_or(0, |straight| straight.plans.schedule_count())
    }

    fn in_session<T>(
        &self,
        inputs: &[Tensor],
        sizes: Sizes,
        options: &RunOptions,
        work: impl FnOnce(&[Tensor], &mut Session) -> Result<T>,
    ) -> Result<(T, Report)> {
        // A single block is planned before any work is done, which fails too if the sizes do.
        if let Form::Program(_) = self.form {
            self.admission.check(&sizes)?;
        }
        let cancel = options.cancel.as_ref();
        cancel.map_or(Ok(()), Cancel::check)?;
        let mut inputs = Tensor::all_canonical(inputs)?;
        let key = self.keys.as_ref().map(|(keys, is_input)| (keys.next(), *is_input));
        if let Some((key, true)) = key {
            inputs.to_mut().push(key.to_tensor()?);
        }
        let mut workspace = self.idle_workspaces().pop().unwrap_or_default();
        let mut session = Session {
            runner: Runner { cx: &self.cx, cancel, profile: options.profile.then(Profile::default) },
            constants: &self.constants,
            workspace: &mut workspace,
            memory_limit: options.memory_limit,
            peak_bytes: 0,
            allocated_bytes: 0,
        };
        let run = || match key {
            Some((key, false)) => ops::drawing_from(key, || work(&inputs, &mut session)),
            _ => work(&inputs, &mut session),
        };
        let done = with_scratch_limit(options.memory_limit, || cancellable(cancel, run));
        let Session { peak_bytes, allocated_bytes, runner: Runner { profile, .. }, .. } = session;
        workspace.arena.end_run();
        self.idle_workspaces().push(workspace);
        let done = done.or_else(|error| self.admission.check(&sizes).and(Err(error)));
        Ok((done?, Report { peak_bytes, allocated_bytes, profile }))
    }

    fn idle_workspaces(&self) -> MutexGuard<'_, Vec<Workspace>> {
        self.workspaces.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Lets `cancel` reach the inside of the kernels that `work` runs.
fn cancellable<T>(cancel: Option<&Cancel>, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let Some(cancel) = cancel else { return work() };
    irpass_kernels::interruptible(&|| cancel.check().is_err(), work)
        .unwrap_or_else(|| Err(error!(Cancelled, "cancelled")))
}
