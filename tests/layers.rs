//! The code keeps to `docs/architecture.md`: its layers, its dependencies, and an evaluator that shares no kernel.

#[path = "harness/files.rs"]
mod files;

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use self::files::{find_files, root};

#[test]
fn no_folder_uses_one_below_it() {
    let root = root();
    let page = fs::read_to_string(root.join("docs/architecture.md")).unwrap();
    let layers: Vec<&str> = page.lines().filter_map(|row| row.strip_prefix("| `src/")?.split('`').next()).collect();
    for folder in
        fs::read_dir(root.join("src")).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir())
    {
        let name = folder.file_name().unwrap().to_str().unwrap();
        let level =
            layers.iter().position(|layer| *layer == name).unwrap_or_else(|| panic!("src/{name} is not in the table"));
        for file in find_files(&folder, "rs") {
            let source = fs::read_to_string(&file).unwrap();
            for path in source.split("crate::").skip(1) {
                let used =
                    if path.starts_with('{') { path.split(';').next() } else { path.split([':', ';', ' ']).next() };
                let words: Vec<&str> = used.unwrap().split(|c: char| !c.is_alphanumeric() && c != '_').collect();
                let below = layers[level + 1..].iter().find(|layer| words.contains(layer));
                assert_eq!(below, None, "{} uses a layer below its own", file.display());
            }
        }
    }
}

#[test]
fn nor_does_a_folder_of_the_planner() {
    let layers = ["layout", "kernel", "graph", "step", "lower", "plan"];
    for (level, layer) in layers.iter().enumerate() {
        for file in find_files(&root().join("src/exec").join(layer), "rs") {
            let source = fs::read_to_string(&file).unwrap();
            let is_used =
                |below: &&&str| ["exec::", "use super::"].iter().any(|by| source.contains(&format!("{by}{below}::")));
            assert_eq!(layers[level + 1..].iter().find(is_used), None, "{} uses a layer below its own", file.display());
        }
    }
}

/// Otherwise the executor and what it is tested against could be wrong together.
#[test]
fn the_evaluator_names_no_kernel() {
    // All that `src/tensor` may take: the data types, and how a number rounds to one.
    let shared = ["irpass_kernels::DType;", "irpass_kernels::narrow_to_odd;"];
    for folder in ["support", "tensor", "ir", "ops", "exec/reference"] {
        for file in find_files(&root().join("src").join(folder), "rs") {
            let source = fs::read_to_string(&file).unwrap();
            let is_shared = |line: &str| folder == "tensor" && shared.iter().any(|name| line.ends_with(name));
            let is_tuned = |line: &&str| {
                let leaves_the_evaluator = line.contains("crate::exec") || line.contains("super::super");
                (line.contains("irpass_kernels") && !is_shared(line))
                    || (folder == "exec/reference" && leaves_the_evaluator)
            };
            assert_eq!(source.lines().find(is_tuned), None, "{} reaches the executor's code", file.display());
        }
    }
}

#[test]
fn the_table_of_dependencies_is_that_of_the_manifests() {
    let arguments = ["metadata", "--no-deps", "--offline", "--format-version=1"];
    let workspaces = [".", "provider"].map(|folder| -> serde_json::Value {
        let output = Command::new(env!("CARGO")).args(arguments).current_dir(root().join(folder)).output().unwrap();
        serde_json::from_slice(&output.stdout).unwrap()
    });
    let mut declared = BTreeSet::new();
    for package in workspaces.iter().flat_map(|metadata| metadata["packages"].as_array().unwrap()) {
        for dependency in package["dependencies"].as_array().unwrap().iter().filter(|own| own["path"].is_null()) {
            let kind = dependency["kind"].as_str().map(|kind| format!(" ({kind})")).unwrap_or_default();
            let [name, user] = [dependency, package].map(|named| named["name"].as_str().unwrap());
            declared.insert((name, format!("{user}{kind}")));
        }
    }

    let page = fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let rows = page.lines().skip_while(|line| !line.starts_with("| dependency |")).skip(2);
    let mut listed = BTreeSet::new();
    for row in rows.take_while(|line| line.starts_with('|')) {
        let cells = Vec::from_iter(row.split('|').map(str::trim));
        listed.extend(cells[2].split(", ").map(|user| (cells[1].trim_matches('`'), user.to_owned())));
    }
    let differing = Vec::from_iter(declared.symmetric_difference(&listed));
    assert!(differing.is_empty(), "only in the manifests, or only in docs/architecture.md: {differing:?}");
}
