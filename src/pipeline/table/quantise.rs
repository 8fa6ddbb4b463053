//! The options of the passes on quantised models, and the runs that calibrate one.

use std::path::{Path, PathBuf};

use irpass_kernels::simd::{Isa, Portable};

use crate::exec::{self, Executable, RunOptions};
use crate::ir::{AttrKind, AttrSpec, Module, Operation};
use crate::ops::{self, NBitsAttrs};
use crate::pattern::Pattern;
use crate::pipeline::inputs::sample_inputs;
use crate::pipeline::{Keeps, Pass, PassRun};
use crate::support::{Result, bail, ensure, error};
use crate::tensor::files::{self, Content};
use crate::tensor::{DType, Tensor};
use crate::transform::{self, Calibration, Granularity, IntegerType, Method, QuantizeOptions, ToIntegerOptions};

pub const QUANTIZE: Pass = Pass::new("quantize", quantize)
    .summary("Quantises the weights of matmuls and convolutions, and with samples to calibrate on, activations too.")
    .options(&[
        AttrSpec::optional("calibration", AttrKind::Strs),
        AttrSpec::choice("weights", &["int8", "uint8", "int4", "uint4"]),
        AttrSpec::bool("per-channel", true),
        AttrSpec::optional("block", AttrKind::Int),
        AttrSpec::bool("embeddings", false),
        AttrSpec::choice("activations", &["uint8", "int8", "uint16", "int16"]),
        AttrSpec::bool("symmetric", false),
        AttrSpec::choice("method", &["minmax", "percentile", "mse"]),
        AttrSpec::optional("percentile", AttrKind::Float),
        AttrSpec::optional("skip", AttrKind::Strs),
        AttrSpec::optional("skip-pattern", AttrKind::Str),
    ])
    .keeps(|_| Keeps::Nothing);

pub const TO_INTEGER: Pass = Pass::new("fake-quantization-to-integer", |module, call| {
    let options = ToIntegerOptions {
        hard_fail: call.flag("hard-fail"),
        softmax: call.flag("softmax"),
        to_even: call.str("rounding") == "TOEVEN",
    };
    transform::fake_quantization_to_integer(module, options)
})
.summary("Turns float operators between dequantise and quantise into integer ones, and warns of those that it leaves.")
.options(&[
    AttrSpec::bool("hard-fail", false),
    AttrSpec::bool("softmax", false),
    AttrSpec::choice("rounding", &["UPWARD", "TOEVEN"]),
])
.keeps(|_| Keeps::Nothing);

pub const CANONICALIZE: Pass =
    Pass::new("canonicalize-qnn", |module, call| transform::canonicalize_qnn(module, call.cancel))
        .summary("Writes the qnn operators out in plain ones, and folds constants.");

/// Whether a matmul may round its data to 8 bits as it runs. A change in the last bit of a float before it then moves
/// the results of a deep model by several percent.
pub fn amplifies_rounding(module: &Module) -> bool {
    let rounds =
        |operation: &Operation| operation.op == &ops::QNN_MATMUL_NBITS && NBitsAttrs::of(operation).accuracy_level == 4;
    module.functions().iter().any(|(_, function)| function.ids().filter_map(|id| function.operation(id)).any(rounds))
}

const DEFAULT_PERCENTILE: f64 = 99.999;

fn integer_type(name: &str) -> IntegerType {
    let bits = name.trim_start_matches(char::is_alphabetic).parse().unwrap_or(8);
    let [signed, unsigned] = if bits > 8 { [DType::I16, DType::U16] } else { [DType::I8, DType::U8] };
    IntegerType { dtype: if name.starts_with('u') { unsigned } else { signed }, bits }
}

fn quantize(module: &Module, call: &PassRun) -> Result<Module> {
    let granularity = match (call.size("block")?, call.flag("per-channel")) {
        (None, true) => Granularity::Channel,
        (None, false) => Granularity::Tensor,
        (Some(size @ 2..), true) => Granularity::Block(size),
        (Some(size), true) => bail!(Argument, "`block` must be at least 2, not {size}"),
        (Some(_), false) => bail!(Argument, "give `block` or `per-channel=false`, not both"),
    };
    let method = match (call.str("method"), call.get("percentile").as_float()) {
        ("mse", None) => Method::LeastError,
        ("minmax", None) => Method::Extremes,
        ("percentile", None) => Method::Percentile(DEFAULT_PERCENTILE),
        ("percentile", Some(percent)) if percent > 50.0 && percent <= 100.0 => Method::Percentile(percent),
        ("percentile", Some(percent)) => {
            bail!(Argument, "`percentile` must be above 50 and at most 100, not {percent}")
        }
        _ => bail!(Argument, "`percentile` needs `method=percentile`"),
    };
    let strings =
        |option| call.get(option).as_list().map(|list| Vec::from_iter(list.iter().filter_map(|item| item.as_str())));
    let pattern = call.get("skip-pattern").as_str().map(|text| Pattern::parse(text, "skip-pattern")).transpose()?;
    let options = QuantizeOptions {
        weights: integer_type(call.str("weights")),
        granularity,
        embeddings: call.flag("embeddings"),
        activations: integer_type(call.str("activations")),
        is_symmetric: call.flag("symmetric"),
        method,
        skip: &Vec::from_iter(strings("skip").into_iter().flatten().map(str::to_owned)),
        skip_pattern: pattern.as_ref(),
        cancel: call.cancel,
    };
    let files = strings("calibration").map(|paths| sample_files(&paths)).transpose()?;
    let has_samples = files.is_some() || call.host.samples.is_some();
    let is_for_activations =
        options.is_symmetric || call.str("activations") != "uint8" || matches!(method, Method::Percentile(_));
    ensure!(
        has_samples || !is_for_activations,
        Argument,
        "`activations`, `symmetric` and `method=percentile` need samples; name their files in `calibration`"
    );
    let calibration: Calibration = &|probe, observe| calibrate(probe, call, files.as_deref(), observe);
    transform::quantize(module, &options, has_samples.then_some(calibration))
}

/// A folder stands for its tensor files, by name.
fn sample_files(paths: &[&str]) -> Result<Vec<PathBuf>> {
    let mut all = Vec::new();
    for path in paths.iter().map(Path::new) {
        if !path.is_dir() {
            all.push(path.to_owned());
            continue;
        }
        let entries = path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut inside: Vec<_> = entries.map_err(|cause| error!(Io, "cannot read {}: {cause}", path.display()))?;
        inside.retain(|file| files::has_tensor_ending(file));
        ensure!(!inside.is_empty(), Argument, "{} holds no tensor file", path.display());
        inside.sort();
        all.extend(inside);
    }
    Ok(all)
}

/// Runs `probe` on the `files`, or else on the host's samples.
fn calibrate(
    probe: &Module,
    call: &PassRun,
    files: Option<&[PathBuf]>,
    observe: &mut dyn FnMut(&[Tensor]) -> Result<()>,
) -> Result<()> {
    let sample = |index: usize| -> Result<Option<Content>> {
        match files {
            Some(files) => files.get(index).map(|file| files::load(file, crate::onnx::read_tensor_file)).transpose(),
            None => call.host.samples.map_or(Ok(None), |samples| samples(index)),
        }
    };
    // The scales must not depend on the processor.
    let options =
        exec::Options { isa: Some(Isa::Portable(Portable)), cancel: call.cancel.clone(), ..Default::default() };
    let (executable, inputs) = (Executable::new(probe, &options)?, probe.function("main")?.flat_inputs()?);
    let running = RunOptions { cancel: Some(call.cancel.clone()), ..Default::default() };
    let mut done = 0;
    while let Some(content) = sample(done)? {
        let name = files.map_or_else(|| format!("sample {done}"), |files| files[done].display().to_string());
        let run = sample_inputs(&inputs, content, done == 0).and_then(|inputs| executable.run(&inputs, &running));
        run.and_then(|(values, _)| observe(&values)).map_err(|error| error.context(name))?;
        done += 1;
        call.host.progress.map_or(Ok(()), |progress| progress(call.pass.name, done, files.map_or(0, <[_]>::len)))?;
    }
    ensure!(done > 0, Argument, "there is no sample to calibrate on");
    Ok(())
}
