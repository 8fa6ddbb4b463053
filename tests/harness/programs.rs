//! Builds and runs C and C++ programs against the header and the library.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::compiler::strict_compiler;
use crate::harness::{find_files, root};

/// The C and C++ files in `folder` and below it, by their paths from there.
pub fn sources(folder: &Path) -> Vec<String> {
    let paths = ["c", "cpp"].into_iter().flat_map(|ending| find_files(folder, ending));
    paths.map(|path| path.strip_prefix(folder).unwrap().display().to_string()).collect()
}

/// Cargo builds it beside the tests.
pub fn library() -> PathBuf {
    std::env::current_exe().unwrap().with_file_name("libirpass.so")
}

/// For C99 or C++17, by the file's ending. `headers` is a folder of the checkout.
pub fn compiler(source: &Path, headers: &str) -> Command {
    let is_c = source.extension().is_some_and(|ending| ending == "c");
    let mut compiler = strict_compiler(if is_c { "c99" } else { "c++17" });
    compiler.args(["-pedantic", "-I"]).arg(root().join(headers)).arg(source);
    compiler
}

/// Runs a command in `folder`, and gives what it printed.
pub fn succeed(command: &mut Command, folder: &Path) -> Result<String, String> {
    // Only the program is named: a command from cc would print the whole environment.
    let output = command.current_dir(folder).output();
    let output = output.map_err(|cause| format!("{}: {cause}", command.get_program().display()))?;
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() { Ok(printed) } else { Err(format!("{printed}{}", output.status)) }
}
