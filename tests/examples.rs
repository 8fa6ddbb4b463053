//! Builds and runs each program in `examples/`, which checks its own results, and uses the plugins there from the command.
//! `cargo test --test examples -- WORD...` runs those whose name holds a word.

#[path = "harness/compiler.rs"]
mod compiler;
mod harness;
#[path = "harness/programs.rs"]
mod programs;

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use self::harness::{Outcome, root};
use self::programs::succeed;

fn main() -> ExitCode {
    // The accelerator's plugin is tested on the model that its program makes.
    let names = programs::sources(&examples()).into_iter().filter(|name| name != "accelerator/plugin.cpp");
    harness::run(names.collect(), |name, scratch| match name {
        "accelerator/main.cpp" => run_program(name, &[scratch], scratch).and_then(|()| use_accelerator(scratch)),
        "plugin/swish.cpp" => use_plugin(Path::new(name), scratch),
        // Any other with a folder of its own needs a model that the tests do not have.
        _ if name.contains('/') => succeed(compiler(Path::new(name)).arg("-fsyntax-only"), &examples()).map(drop),
        _ => run_program(name, &[], scratch),
    })
}

fn examples() -> PathBuf {
    root().join("examples")
}

fn compiler(source: &Path) -> Command {
    programs::compiler(source, "include")
}

fn run_program(name: &str, args: &[&Path], scratch: &Path) -> Outcome {
    let program = scratch.join("program");
    let linked = if name.starts_with("dlopen") { PathBuf::from("-ldl") } else { programs::library() };
    succeed(compiler(Path::new(name)).arg(linked).arg("-o").arg(&program), &examples())?;
    // `dlopen` asks for the library by its installed name.
    symlink(programs::library(), scratch.join(concat!("libirpass.so.", env!("CARGO_PKG_VERSION_MAJOR")))).unwrap();
    succeed(Command::new(program).args(args).env("LD_LIBRARY_PATH", scratch), &examples()).map(drop)
}

fn build_plugin(source: &Path, scratch: &Path) -> Result<PathBuf, String> {
    let plugin = scratch.join("plugin.so");
    succeed(compiler(source).args(["-shared", "-fPIC", "-o"]).arg(&plugin), &examples()).map(|_| plugin)
}

/// The command compiles what the program did, and gets the same from running that.
fn use_accelerator(scratch: &Path) -> Outcome {
    let plugin = build_plugin(Path::new("accelerator/plugin.cpp"), scratch)?;
    let irpass = |args: &str| {
        succeed(Command::new(env!("CARGO_BIN_EXE_irpass")).args(args.split(' ')).arg("--load").arg(&plugin), scratch)
    };
    irpass("opt pairs.onnx -p npu-integers,npu-compile -o again.relay")?;
    irpass("equal again.relay compiled.relay")?;
    irpass("run again.relay --inputs inputs.npz -o again.npz")?;
    let [again, first] = ["again.npz", "results.npz"].map(|name| std::fs::read(scratch.join(name)).unwrap());
    if again == first { Ok(()) } else { Err("the command's results differ from the program's".into()) }
}

fn use_plugin(source: &Path, scratch: &Path) -> Outcome {
    let plugin = build_plugin(source, scratch)?;
    let irpass = |args: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_irpass"));
        succeed(command.args(args).args(["plugin/model.relay", "--load"]).arg(&plugin), &examples())
    };
    let rewritten = irpass(&["opt", "-p", "use-swish", "--verify"])?;
    if !rewritten.contains("acme.swish(") || rewritten.contains("sigmoid") {
        return Err(format!("the pass gave:\n{rewritten}"));
    }
    let gradients = |pipeline| -> Result<Vec<f32>, String> {
        let printed = irpass(&["run", "--random-inputs", "1", "-p", pipeline])?;
        Ok(printed.split([' ', ',', '[', ']', '\n']).filter(|word| word.contains('.')).flat_map(str::parse).collect())
    };
    let (own, usual) = (gradients("use-swish, gradient(value=false)")?, gradients("gradient(value=false)")?);
    let agree =
        !own.is_empty() && own.len() == usual.len() && own.iter().zip(&usual).all(|(a, b)| (a - b).abs() < 1e-4);
    if agree { Ok(()) } else { Err(format!("the plugin's gradient is {own:?}, not {usual:?}")) }
}
