//! Runs cases that are found at run time, with the filters and the report of `cargo test`.

mod files;

use std::fs;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Mutex;

pub use self::files::{find_files, root};

pub type Outcome = Result<(), String>;

/// Runs `test` on each name that holds one of the command line's words, in an empty folder of its own.
pub fn run(names: Vec<String>, test: impl Fn(&str, &Path) -> Outcome + Sync) -> ExitCode {
    let filters: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let wanted = |name: &String| filters.is_empty() || filters.iter().any(|filter| name.contains(filter));
    let names: Vec<_> = names.into_iter().filter(wanted).collect();
    let (pending, failed) = (Mutex::new(names.iter().enumerate()), Mutex::new(Vec::new()));
    let next = || pending.lock().unwrap().next();
    let work = || {
        while let Some((number, name)) = next() {
            let scratch = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("case-{}-{number}", std::process::id()));
            fs::create_dir_all(&scratch).unwrap();
            match test(name, &scratch) {
                Ok(()) => println!("test {name} ... ok"),
                Err(fault) => {
                    println!("test {name} ... FAILED\n{fault}");
                    failed.lock().unwrap().push(name.as_str());
                }
            }
            fs::remove_dir_all(&scratch).unwrap();
        }
    };
    std::thread::scope(|scope| {
        (0..std::thread::available_parallelism().map_or(1, usize::from)).for_each(|_| drop(scope.spawn(work)))
    });
    let failed = failed.into_inner().unwrap();
    println!("\n{} passed; {} failed {}\n", names.len() - failed.len(), failed.len(), failed.join(" "));
    if failed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
