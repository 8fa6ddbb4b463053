//! Seeded random programs: printing changes nothing, and the executor and every pipeline agree with the evaluator.

pub mod generator;
mod origins;

use once_cell::sync::Lazy;

use super::seeded::report_of;
use super::{for_each_seed, seeds};
use crate::exec::{Executable, Options, RunOptions, reference};
use crate::ir::{self, Module};
use crate::pattern::RuleSet;
use crate::pipeline::{Pipeline, Settings, register_rules};
use crate::support::{Cancel, Random, Result, ensure, error};
use crate::tensor::{DType, Tensor};
use crate::tests::compare::{Tolerance, reads_back, same_results};
use crate::text;
use crate::transform::bind_params;

const TOLERANCE: Tolerance = Tolerance::OfLargest(5e-4);

/// Passes that keep the results.
const PASSES: &[&str] = &[
    "simplify",
    "cse",
    "dce",
    "fold-constant",
    "inline",
    "inline(all=true)",
    "partial-eval",
    "lazy-gradient-init",
    "simplify-inference",
    "fold-explicit-padding",
    "canonicalize-ops",
    "canonicalize-cast",
    "div-to-mul",
    "simplify-fc-transpose",
    "remove-unused-functions",
    "inline-compiler-functions",
    "lambda-lift",
    "dynamic-to-static",
    "annotate-target(target=dsp, ops=[add, tanh, split, concatenate, nn.dense], rules=random)",
    "annotate-target(target=npu, ops=[add, multiply, nn.relu]), merge-compiler-regions, partition-graph",
    "merge-compiler-regions",
    "partition-graph",
    "raise",
    "lower",
    "fold-scale-axis",
    "fold-scale-axis(stored=true)",
    "fold-bias",
    "merge-moves",
    "combine-parallel",
    "convert-layout(to=NHWC)",
    "convert-layout(to=NCHW)",
    "fuse-ops",
    "defuse-ops",
    "default",
    "split-matches(rules=random, max-bytes=200)",
    "fission(parts=2)",
    "fission(parts=3, axis=1)",
    "fission(parts=2, axis=2)",
    "lift-rank(from=1, to=4)",
    "lift-rank(from=2, to=3)",
    "rewrite(rules=random)",
    "partition(rules=random)",
    "offload(target=npu, rules=random)",
];

static RULES: Lazy<()> =
    Lazy::new(|| register_rules("random", Some(RuleSet::parse(include_str!("random.rules"), "random.rules").unwrap())));

pub trait Choices {
    fn one_in(&mut self, odds: usize) -> bool;
    fn pick<T: Clone>(&mut self, items: &[T]) -> T;
}

impl Choices for Random {
    fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }
}

/// A program, with some of its parameters bound as constants, and inputs for the others.
struct Case {
    module: Module,
    inputs: Vec<Tensor>,
    random: Random,
    /// What has been done to it, for the report of a failure.
    history: String,
}

impl Case {
    fn new(seed: u64, program: &generator::Program) -> Result<Self> {
        let mut random = Random::new(!seed);
        let binds = random.one_in(2);
        let (mut inputs, mut constants) = (Vec::new(), Vec::new());
        for (position, (name, shape)) in program.inputs.iter().enumerate() {
            let values: Vec<f64> = (0..shape.iter().product()).map(|_| random.uniform(-1.0, 1.0)).collect();
            let tensor = Tensor::from_f64(DType::F32, shape, &values)?;
            if binds && position > 0 && !random.one_in(4) {
                constants.push((name.clone(), tensor))
            } else {
                inputs.push(tensor)
            }
        }
        inputs.push(Tensor::scalar(DType::I32, random.below(4) as f64)?);
        let module = bind_params(&text::parse(&program.text, "random.relay")?, "main", &constants)?;
        let history = format!("constants: {}", crate::support::join(constants.iter().map(|(name, _)| name)));
        Ok(Self { module, inputs, random, history })
    }

    fn transform(&mut self, pipeline: &str) -> Result<()> {
        self.history += &format!("; {pipeline}");
        Lazy::force(&RULES);
        self.module = Pipeline::parse(pipeline)?.run(&self.module, &Settings::default())?.0;
        // `lift-rank` gives inputs leading ones.
        for (tensor, input) in self.inputs.iter_mut().zip(self.module.function("main")?.flat_inputs()?) {
            *tensor = tensor.reshaped(&[&vec![1; input.ty.rank() - tensor.shape().len()], tensor.shape()].concat())?;
        }
        ir::verify(&self.module)
    }

    fn random_passes(&mut self) -> Result<()> {
        (0..1 + self.random.below(5)).try_for_each(|_| {
            let pass = self.random.pick(PASSES);
            self.transform(pass)
        })
    }

    fn evaluate(&self) -> Result<Vec<Tensor>> {
        reference::run(&self.module, "main", &self.inputs, None, &Cancel::default())
    }

    fn execute(&self) -> Result<Vec<Tensor>> {
        let executable = Executable::new(&self.module, &Options { threads: 1, ..Options::default() })?;
        let (first, _) = executable.run(&self.inputs, &RunOptions::default())?;
        let (second, _) = executable.run(&self.inputs, &RunOptions::default())?;
        ensure!(first == second, Run, "a second run gives other results");
        Ok(first)
    }

    /// Both ways to run it give `expected`, and it reads back equal.
    fn gives(&self, expected: &[Tensor]) -> Result<()> {
        let check = |found: Result<Vec<Tensor>>| same_results(&found?, expected, TOLERANCE);
        check(self.evaluate()).map_err(|error| error.context("the evaluator"))?;
        check(self.execute()).map_err(|error| error.context("the executor"))?;
        reads_back(&self.module)
    }
}

/// Takes every `step`th of the seeds, so that a long run spends most of its time on the pipelines.
fn for_each_case(usual_count: u64, step: usize, check: fn(&mut Case) -> Result<()>) {
    for_each_seed(seeds(0..usual_count * step as u64).step_by(step), move |seed| {
        let (program, mut case) = (generator::program(seed), None);
        let Some(report) = report_of(|| check(case.insert(Case::new(seed, &program)?))) else { return Ok(()) };
        let history = case.map(|case| case.history).unwrap_or_default();
        Err(error!(Run, "({history}) {report}\n{}", program.text))
    });
}

#[test]
fn programs_read_back_and_run_alike() {
    for_each_case(300, 20, |case| case.gives(&case.evaluate()?));
}

#[test]
fn pipelines_keep_the_results() {
    for_each_case(400, 1, |case| {
        let expected = case.evaluate()?;
        case.random_passes()?;
        case.gives(&expected)
    });
}

#[test]
fn gradients_agree_in_every_mode_and_survive_pipelines() {
    for_each_case(100, 20, |case| {
        let original = case.module.clone();
        case.transform("gradient")?;
        let expected = case.evaluate()?;
        if case.random.one_in(2) {
            case.module = original;
            case.history += "; from the start";
            let other_way = case.random.pick(&[
                "gradient(mode=higher-order)",
                "fuse-ops, gradient",
                "lazy-gradient-init, gradient",
            ]);
            case.transform(other_way)?;
        }
        case.random_passes()?;
        case.gives(&expected)
    });
}
