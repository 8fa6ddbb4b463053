//! Running

use std::ffi::c_void;
use std::ptr;

use smallvec::SmallVec;

use super::boundary::{Array, Lent, Options, Out, Own, Owned, Ref, Status, Store, Text, UserData, Written};
use super::boundary::{as_host, free, guard, outcome, required, view};
use super::cancel::irpass_cancel;
use super::executable::{Engine, irpass_executable};
use super::origins::irpass_origin;
use super::tensor::{Lease, dtype_code, irpass_dtype, irpass_tensor, lend_shape, make_writable};
use crate::exec::{Allocate, ProfileRow, Report, RunOptions, reference, store};
use crate::support::{Result, count, ensure};
use crate::tensor::{DType, Destination, Meter, Tensor};

/// What one kind of step cost in a run. Only irpass makes one, and a later version may add fields.
#[repr(C)]
pub struct irpass_profile_row<'a> {
    /// An operator, or the operators of a fused kernel.
    pub name: Text<'a>,
    pub calls: u64,
    pub seconds: f64,
    pub flops: f64,
    /// Read and written.
    pub bytes: f64,
    /// For a step, what all that it does the work of came from.
    pub origins: Array<'a, irpass_origin<'a>>,
    pub origin_count: usize,
}

impl<'a> irpass_profile_row<'a> {
    fn lend_all(store: &'a Store, rows: &[ProfileRow]) -> (Array<'a, Array<'a, Self>>, usize) {
        let lend = |&ProfileRow { ref name, calls, seconds, flops, bytes, ref origins }| {
            let (name, (origins, origin_count)) = (store.text(name), irpass_origin::lend_all(store, origins));
            Self { name, calls: calls as u64, seconds, flops: flops as f64, bytes: bytes as f64, origins, origin_count }
        };
        let lent: Vec<_> = rows.iter().map(lend).collect();
        (store.each(lent), rows.len())
    }
}

/// What a run cost. Only irpass makes one, and a later version may add fields.
#[repr(C)]
pub struct irpass_stats<'a> {
    /// The most tensor storage that the run held at once: results and scratch, but not inputs and constants.
    pub peak_bytes: usize,
    /// All tensor storage that the run asked for.
    pub allocated_bytes: usize,
    /// With the option `profile`, the rows, and the same as a table for people. Otherwise NULL.
    pub profile: Array<'a, Array<'a, irpass_profile_row<'a>>>,
    pub profile_count: usize,
    pub profile_text: Text<'a>,
    /// With the option `profile`, a row for each step, in the order in which they first ran.
    pub steps: Array<'a, Array<'a, irpass_profile_row<'a>>>,
    pub step_count: usize,
}

view!(irpass_stats);

impl irpass_stats<'_> {
    fn lend(Report { peak_bytes, allocated_bytes, profile }: Report) -> Lent<irpass_stats<'static>> {
        Lent::new(|store| {
            let profile_text = profile.as_ref().map(|profile| store.text(&profile.to_string())).unwrap_or_default();
            let all = profile.unwrap_or_default();
            let (profile, profile_count) = irpass_profile_row::lend_all(store, &all.rows);
            let (steps, step_count) = irpass_profile_row::lend_all(store, &all.steps);
            irpass_stats { peak_bytes, allocated_bytes, profile, profile_count, profile_text, steps, step_count }
        })
    }
}

/// Options for one run.
#[repr(C)]
#[derive(Default)]
pub struct irpass_run_options<'a> {
    pub size: usize,
    /// The most that `peak_bytes` may be; past it the run fails with `IRPASS_ERROR_MEMORY`. 0 is no limit.
    pub memory_limit: usize,
    pub cancel: Option<&'a irpass_cancel>,
    /// Time each step of the tuned executor, for `stats`.
    pub profile: bool,
    /// Where to put what the run cost, which the caller owns.
    pub stats: Out<'a, Owned<Lent<irpass_stats<'static>>>>,
}

impl irpass_run_options<'_> {
    #[inline]
    pub(super) unsafe fn read(options: Options<Self>) -> Result<Self> {
        options.read().inspect(|options| options.stats.set(None))
    }

    /// Gives what `run` does, and reports its cost.
    #[inline]
    pub(super) fn report<T>(&self, run: impl FnOnce(&RunOptions) -> Result<(T, Report)>) -> Result<T> {
        let options = RunOptions {
            memory_limit: (self.memory_limit > 0).then_some(self.memory_limit),
            cancel: self.cancel.map(|cancel| cancel.0.clone()),
            profile: self.profile,
        };
        let (results, report) = run(&options)?;
        if !self.stats.is_null() {
            self.stats.set(Some(Box::new(irpass_stats::lend(report))));
        }
        Ok(results)
    }
}

/// The body of an entry point that fills `outputs` with the new tensors that `run` gives, or else with NULL.
#[inline]
pub(super) unsafe fn run_for_results(
    (inputs, input_count): (Array<Ref<irpass_tensor>>, usize),
    (mut outputs, output_count): (Out<Own<irpass_tensor>>, usize),
    options: Options<irpass_run_options>,
    run: impl FnOnce(&[Tensor], &irpass_run_options) -> Result<Vec<Tensor>>,
) -> Status {
    guard(|| {
        // The two arrays may be one.
        let inputs = inputs.get(input_count, "inputs").map(SmallVec::<[_; 16]>::from_slice);
        let (outputs, options) = (outputs.cleared(output_count, "outputs")?, irpass_run_options::read(options)?);
        let results = run(Ref::all(&inputs?, "inputs")?, &options)?;
        outputs.iter_mut().zip(results).for_each(|(output, result)| *output = Own::new(result));
        Ok(())
    })
}

/// Checks how many tensors a run is given, and has places for.
#[inline]
fn engine_for(executable: Option<&irpass_executable>, inputs: usize, outputs: Option<usize>) -> Result<&Engine> {
    let executable = required(executable, "executable")?;
    let (takes, gives) = (executable.inputs.len(), executable.outputs.len());
    let outputs = outputs.unwrap_or(gives);
    ensure!(inputs == takes, Argument, "the executable takes {}, not {inputs}", count(takes, "input"));
    ensure!(outputs == gives, Argument, "the executable gives {}, not {outputs}", count(gives, "output"));
    Ok(&executable.engine)
}

impl Engine {
    #[inline]
    pub(super) fn run(&self, inputs: &[Tensor], options: &RunOptions) -> Result<(Vec<Tensor>, Report)> {
        let (module, entry, keys) = match self {
            Engine::Tuned(executable) => return executable.run(inputs, options),
            Engine::Reference(module, entry, keys) => (module, entry, keys),
        };
        ensure!(!options.profile, Unsupported, "the reference evaluator keeps no profile");
        let (meter, cancel) = (Meter::new(options.memory_limit), options.cancel.clone().unwrap_or_default());
        let results = reference::run_drawing(module, entry, inputs, Some(&meter), &cancel, keys)?;
        let report = Report { peak_bytes: meter.peak_bytes(), allocated_bytes: meter.allocated_bytes(), profile: None };
        Ok((results.into_iter().map(Tensor::unshared).collect::<Result<_>>()?, report))
    }

    #[inline]
    pub(super) fn run_into(&self, inputs: &[Tensor], outputs: &[Destination], options: &RunOptions) -> Result<Report> {
        if let Engine::Tuned(executable) = self {
            return executable.run_into(inputs, outputs, options);
        }
        let (results, report) = self.run(inputs, options)?;
        store(&results, outputs).map(|()| report)
    }

    fn run_allocating(&self, inputs: &[Tensor], allocate: Allocate, options: &RunOptions) -> Result<Report> {
        if let Engine::Tuned(executable) = self {
            return executable.run_allocating(inputs, allocate, options);
        }
        let (results, report) = self.run(inputs, options)?;
        for (index, result) in results.iter().enumerate() {
            allocate(index, result.dtype(), result.shape())?.store(result.bytes());
        }
        Ok(report)
    }
}

/// The caller's tensors, for a run to write.
///
/// # Safety
/// Nobody else touches them while a run or [`Destination::store`] has them.
pub(super) unsafe fn destinations(outputs: &[Tensor]) -> Result<SmallVec<[Destination; 32]>> {
    let mut destinations = SmallVec::with_capacity(outputs.len());
    for (position, output) in outputs.iter().enumerate() {
        ensure!(make_writable(output)?, Argument, "output {position} is read-only");
        // SAFETY: it may be written and is no constant, and the caller vouches for the rest.
        destinations.push(unsafe { Destination::new(output.clone()) });
    }
    Ok(destinations)
}

/// Runs an executable on `inputs`, in the order of its ports. It fills `outputs` with new tensors that the caller owns and
/// that share their elements with nothing; a failure fills it with NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn irpass_run(
    executable: Option<&irpass_executable>,
    inputs: Array<Ref<irpass_tensor>>,
    input_count: usize,
    outputs: Out<Own<irpass_tensor>>,
    output_count: usize,
    options: Options<irpass_run_options>,
) -> Status {
    run_for_results((inputs, input_count), (outputs, output_count), options, |inputs, options| {
        let engine = engine_for(executable, inputs.len(), Some(output_count))?;
        options.report(|options| engine.run(inputs, options))
    })
}

/// As `irpass_run`, but writes the results into tensors of the caller's, which must have their shapes, and which nobody
/// else may touch meanwhile. An output may be an input, to update it in place, but not another output, a frozen tensor
/// or a read-only one. A failure leaves the inputs as they were, and other outputs unspecified.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn irpass_run_into(
    executable: Option<&irpass_executable>,
    inputs: Array<Ref<irpass_tensor>>,
    input_count: usize,
    outputs: Array<Written<irpass_tensor>>,
    output_count: usize,
    options: Options<irpass_run_options>,
) -> Status {
    guard(|| {
        let options = irpass_run_options::read(options)?;
        let (inputs, outputs) = (inputs.get(input_count, "inputs")?, outputs.get(output_count, "outputs")?);
        let (engine, inputs) = (engine_for(executable, input_count, Some(output_count))?, Ref::all(inputs, "inputs")?);
        // SAFETY: the header asks that nobody else touches the outputs.
        let outputs = unsafe { destinations(Ref::all(outputs, "outputs")?) }?;
        options.report(|options| Ok(((), engine.run_into(inputs, &outputs, options)?)))
    })
}

/// A result that needs memory. Only irpass makes one, and a later version may add fields.
#[repr(C)]
pub struct irpass_allocation<'a> {
    /// Its position among the outputs.
    pub index: usize,
    pub dtype: irpass_dtype,
    pub shape: Array<'a, i64>,
    pub rank: usize,
}

/// Sets `*data` to memory for a result, aligned to the size of an element. It may be an input's, but not another
/// result's, and nobody else may touch it until the run returns. It may stay NULL where there are no elements.
pub type irpass_allocator =
    Option<extern "C" fn(user: *mut c_void, result: &irpass_allocation, data: Out<*mut c_void>) -> Status>;

/// As `irpass_run_into`, for a caller that does not know the shapes of the results. `allocate` is asked once for each, in
/// any order, when its shape is known. After a failure some may not have been asked for.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn irpass_run_allocating(
    executable: Option<&irpass_executable>,
    inputs: Array<Ref<irpass_tensor>>,
    input_count: usize,
    allocate: irpass_allocator,
    user: *mut c_void,
    options: Options<irpass_run_options>,
) -> Status {
    guard(|| {
        let (options, allocate) = (irpass_run_options::read(options)?, required(allocate, "allocate")?);
        let inputs = Ref::all(inputs.get(input_count, "inputs")?, "inputs")?;
        let engine = engine_for(executable, input_count, None)?;
        let place = |index: usize, dtype: DType, shape: &[usize]| {
            let mut data = ptr::null_mut();
            let result =
                irpass_allocation { index, dtype: dtype_code(dtype), shape: lend_shape(shape), rank: shape.len() };
            outcome(as_host(|| allocate(user, &result, Out::from(&mut data))))?;
            let lease =
                Lease { _owner: UserData::new(ptr::null_mut(), None), read_only: false, outlasts_modules: false };
            // SAFETY: the header asks for that memory, and no tensor over it outlasts the run.
            let placed = unsafe { lease.tensor(dtype, shape, data).map(|tensor| Destination::new(tensor)) };
            placed.map_err(|error| error.context(format_args!("the memory for output {index}")))
        };
        options.report(|options| Ok(((), engine.run_allocating(inputs, &place, options)?)))
    })
}

/// Frees what a run reported.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_stats_free(stats: Owned<Lent<irpass_stats<'static>>>) {
    free(stats);
}
