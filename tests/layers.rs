//! Each folder of `src/` uses only those above it in the table of `docs/architecture.md`.

#[path = "harness/files.rs"]
mod files;

use std::fs;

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
