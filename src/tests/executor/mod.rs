//! The tuned executor against the reference evaluator.

mod contractions;
mod control;
mod dynamic;
mod guest;
mod memory;
mod network;
mod networks;
mod quantised;
mod training;

use crate::exec::{self, Executable, Options, RunOptions};
use crate::ir::Module;
use crate::support::{Cancel, Random, Result};
use crate::tensor::{DType, Tensor};
use crate::tests::compare::{Tolerance, same_results};
use crate::text;

fn parse(source: &str) -> Module {
    text::parse(source, "test.relay").unwrap_or_else(|error| panic!("{error}"))
}

fn random_tensor(random: &mut Random, dtype: DType, shape: &[usize], scale: f64) -> Tensor {
    let values: Vec<f64> = (0..shape.iter().product()).map(|_| random.uniform(-scale, scale)).collect();
    Tensor::from_f64(dtype, shape, &values).unwrap()
}

fn floats(seed: u64, shape: &[usize]) -> Tensor {
    random_tensor(&mut Random::new(seed), DType::F32, shape, 1.0)
}

fn int(value: i32) -> Tensor {
    Tensor::from_elements(&[], &[value]).unwrap()
}

fn compile(module: &Module) -> Executable {
    Executable::new(module, &Options::default()).unwrap_or_else(|error| panic!("{error}"))
}

fn run(executable: &Executable, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    executable.run(inputs, &RunOptions::default()).map(|(results, _)| results)
}

fn evaluate(module: &Module, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    exec::reference::run(module, "main", inputs, None, &Cancel::default())
}

/// Both ways to run succeed, with the same results.
#[track_caller]
fn assert_agrees(module: &Module, executable: &Executable, inputs: &[Tensor]) {
    same_results(&run(executable, inputs).unwrap(), &evaluate(module, inputs).unwrap(), Tolerance::OfLargest(1e-4))
        .unwrap();
}
