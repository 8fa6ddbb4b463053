//! Compiles each program in `capi_tests/` as C99 or C++17, and runs it. Where valgrind is installed and
//! `IRPASS_NO_VALGRIND` is not set, it runs again under that, with the `libirpass.so` that `IRPASS_VALGRIND_LIBRARY` names
//! if any: an optimised one takes half the time. `cargo test --test capi -- WORD...` runs those whose name holds a word.
//! Those in `v1/` are compiled against the first release's header, which lies beside them, and the others against today's.
//!
//! A program passes by exiting with 0 and printing nothing. It starts in an empty folder, into which each
//! `v1/plugins/NAME.c` that it mentions as `NAME.so` has been built. A line `// test: dlopen` keeps it from being
//! linked with the library, whose path is always in `IRPASS_LIBRARY`, as the command's is in `IRPASS_COMMAND`.

#[path = "../harness/compiler.rs"]
mod compiler;
#[path = "../harness/mod.rs"]
mod harness;
#[path = "../harness/programs.rs"]
mod programs;
mod sweep;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use self::harness::{Outcome, root};
use self::programs::library;

fn main() -> ExitCode {
    let folder = root().join("capi_tests");
    let written = programs::sources(&folder).into_iter().filter(|name| !name.contains("plugins/"));
    harness::run(written.chain(["sweep".into()]).collect(), |name, scratch| {
        if name != "sweep" {
            return test(&folder.join(name), scratch);
        }
        let source = scratch.join("sweep.c");
        fs::write(&source, sweep::program(&fs::read_to_string(folder.join("abi.txt")).unwrap())).unwrap();
        test(&source, scratch)
    })
}

fn compiler(source: &Path) -> Command {
    let is_of_first_release = source.starts_with(root().join("capi_tests/v1"));
    let mut compiler = programs::compiler(source, if is_of_first_release { "capi_tests/v1" } else { "include" });
    compiler.args(["-g1", "-pthread", "-D_XOPEN_SOURCE=700", "-I"]).arg(root().join("capi_tests"));
    compiler
}

fn succeed_silently(command: &mut Command, scratch: &Path) -> Outcome {
    let printed = programs::succeed(command, scratch)?;
    if printed.is_empty() { Ok(()) } else { Err(printed) }
}

fn test(source: &Path, scratch: &Path) -> Outcome {
    let text = fs::read_to_string(source).unwrap();
    let mut plugins = Vec::new();
    for plugin in harness::find_files(&root().join("capi_tests/v1/plugins"), "c") {
        let built = format!("{}.so", plugin.file_stem().unwrap().display());
        if text.contains(&built) {
            succeed_silently(compiler(&plugin).args(["-shared", "-fPIC", "-o", &built]), scratch)?;
            plugins.push(built);
        }
    }
    let mut compile = compiler(source);
    if !text.lines().any(|line| line == "// test: dlopen") {
        compile.arg("-L").arg(library().parent().unwrap()).arg("-lirpass");
    }
    succeed_silently(compile.args(["-lm", "-ldl", "-o", "program"]), scratch)?;

    let run = |mut command: Command, library: &Path| {
        // Each run starts in a folder of its own, with just the plugins.
        let folder = scratch.join(command.get_program());
        fs::create_dir(&folder).unwrap();
        for plugin in &plugins {
            fs::hard_link(scratch.join(plugin), folder.join(plugin)).unwrap();
        }
        command.arg(scratch.join("program")).env("LD_LIBRARY_PATH", library.parent().unwrap());
        command.env("IRPASS_LIBRARY", library).env("IRPASS_COMMAND", env!("CARGO_BIN_EXE_irpass"));
        succeed_silently(&mut command, &folder)
    };
    run(Command::new("env"), &library())?;
    if std::env::var_os("IRPASS_NO_VALGRIND").is_some() || Command::new("valgrind").arg("--version").output().is_err() {
        return Ok(());
    }
    let mut valgrind = Command::new("valgrind");
    valgrind.args(["--quiet", "--error-exitcode=99", "--fair-sched=yes", "--child-silent-after-fork=yes"]);
    valgrind.args(["--leak-check=full", "--show-leak-kinds=definite,indirect"]);
    valgrind.arg("--errors-for-leak-kinds=definite,indirect");
    run(valgrind, &std::env::var_os("IRPASS_VALGRIND_LIBRARY").map_or_else(library, PathBuf::from))
}
