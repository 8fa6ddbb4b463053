//! Runs the examples in the pages at the top and in `docs/`, and checks their links. What a fence's info string says decides how:
//!
//! - `file=NAME` saves the block for the later examples of its page;
//! - `from=PATH` says that the block is an excerpt of that file, up to indentation;
//! - `relay` must type-check;
//! - in `console`, each `$ command` must print the lines under it, where `...` stands for any lines;
//! - `c` and `cpp` must build and exit with 0.

#[path = "harness/compiler.rs"]
mod compiler;
#[path = "harness/files.rs"]
mod files;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rayon::iter::{IntoParallelIterator, ParallelIterator};

use self::compiler::strict_compiler;
use self::files::{find_files, root};

struct Block {
    info: String,
    text: String,
}

impl Block {
    fn option(&self, key: &str) -> Option<&str> {
        self.info.split_whitespace().find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
    }
}

fn pages() -> Vec<PathBuf> {
    let at_the_top = ["README.md", "CONTRIBUTING.md"].map(|page| root().join(page));
    [find_files(&root().join("docs"), "md"), at_the_top.into()].concat()
}

fn blocks(page: &str) -> Vec<Block> {
    let (mut lines, mut blocks) = (page.lines(), Vec::new());
    while let Some(info) = lines.find_map(|line| line.strip_prefix("```")) {
        let text = lines.by_ref().take_while(|line| *line != "```").flat_map(|line| [line, "\n"]).collect();
        blocks.push(Block { info: info.into(), text });
    }
    blocks
}

/// Runs a command with `irpass`, its headers and its library on the paths. Gives whether it succeeded, and all that it printed.
fn run(command: &mut Command, folder: &Path) -> (bool, String) {
    let built = Path::new(env!("CARGO_BIN_EXE_irpass")).parent().unwrap();
    let output = command
        .env("PATH", format!("{}:{}", built.display(), std::env::var("PATH").unwrap()))
        .env("LIBRARY_PATH", built.join("deps"))
        .env("LD_LIBRARY_PATH", built.join("deps"))
        .env("CPATH", root().join("include"))
        .current_dir(folder)
        .output()
        .unwrap();
    (output.status.success(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
}

fn shell(command: &str, folder: &Path) -> (bool, String) {
    run(Command::new("sh").args(["-c", &format!("exec 2>&1; {command}")]), folder)
}

fn lines_match(expected: &[&str], printed: &[&str]) -> bool {
    match expected.split_first() {
        None => printed.is_empty(),
        Some((&"...", rest)) => (0..=printed.len()).any(|skipped| lines_match(rest, &printed[skipped..])),
        Some((line, rest)) => printed.first() == Some(line) && lines_match(rest, &printed[1..]),
    }
}

fn trimmed(text: &str) -> Vec<&str> {
    text.lines().map(str::trim).filter(|line| !line.is_empty()).collect()
}

fn check(block: &Block, folder: &Path) -> Result<(), String> {
    if let Some(path) = block.option("from") {
        let source = fs::read_to_string(root().join(path)).map_err(|error| format!("{path}: {error}"))?;
        let excerpt = [vec!["..."], trimmed(&block.text), vec!["..."]].concat();
        return lines_match(&excerpt, &trimmed(&source)).then_some(()).ok_or(format!("this is not in {path}"));
    }
    let language = block.info.split_whitespace().next().unwrap_or_default();
    let file = block.option("file").map_or(format!("example.{language}"), String::from);
    fs::write(folder.join(&file), &block.text).unwrap();
    let passed = |(succeeded, printed): (bool, String)| succeeded.then_some(()).ok_or(printed);
    let build = |standard| passed(run(strict_compiler(standard).args([&file, "-lirpass", "-o", "example"]), folder));
    let command = match language {
        "relay" => format!("irpass check {file}"),
        "c" => build("c99").map(|()| "./example".to_owned())?,
        "cpp" => build("c++17").map(|()| "./example".to_owned())?,
        "console" => return check_session(&block.text, folder),
        _ => return Ok(()),
    };
    passed(shell(&command, folder))
}

fn check_session(session: &str, folder: &Path) -> Result<(), String> {
    for exchange in format!("\n{session}").split("\n$ ").skip(1) {
        let (command, expected) = exchange.split_once('\n').unwrap_or((exchange, ""));
        let (_, printed) = shell(command, folder);
        if !lines_match(&trimmed(expected), &trimmed(&printed)) {
            return Err(format!("`{command}` printed:\n{printed}"));
        }
    }
    Ok(())
}

#[test]
fn examples_do_what_the_docs_say() {
    let failures_of = |page: PathBuf| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("docs").join(page.file_stem().unwrap());
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir_all(&folder).unwrap();
        let failure =
            |block| check(&block, &folder).err().map(|why| format!("{}:\n{}\n{why}", page.display(), block.text));
        Vec::from_iter(blocks(&fs::read_to_string(&page).unwrap()).into_iter().filter_map(failure))
    };
    let failures: Vec<String> = pages().into_par_iter().flat_map(failures_of).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

#[test]
fn links_lead_somewhere() {
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        let prose = text.split('`').step_by(2).collect::<String>();
        for target in prose.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next()) {
            let exists = target.contains("://") || page.parent().unwrap().join(target).exists();
            assert!(exists, "{} links to {target}, which does not exist", page.display());
        }
    }
}
