//! The source keeps to the layers of `docs/architecture.md`.

use std::fs;
use std::path::{Path, PathBuf};

/// Each module may use those before it.
const LAYERS: &str = "support parent host error sys simulation backend device memory completion request inflight post queue cm protocol connection net tokio rpc rails sim interop";

fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(folder) => folder.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) if path.is_file() => vec![path.into()],
        Err(_) => vec![path.with_extension("rs")],
    }
}

/// Each line of code in `module`, without comments, after its file's name.
fn code(module: &str) -> Vec<(PathBuf, String)> {
    let mut lines = Vec::new();
    for file in files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module)) {
        let text = fs::read_to_string(&file).unwrap();
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        lines.extend(code.map(|line| (file.clone(), line.to_owned())));
    }
    lines
}

/// The identifier after each `prefix` in `line`, and the text behind it.
fn names_after<'a>(line: &'a str, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    let is_end = |c: char| !c.is_alphanumeric() && c != '_';
    line.split(prefix).skip(1).map(move |rest| rest.split_at(rest.find(is_end).unwrap_or(rest.len())))
}

#[test]
fn a_module_uses_only_those_below_it() {
    let layers: Vec<_> = LAYERS.split(' ').collect();
    for (level, module) in layers.iter().enumerate() {
        for (file, line) in code(module) {
            for (used, _) in names_after(&line, "crate::") {
                assert!(
                    !layers[level + 1..].contains(&used),
                    "{} uses a higher layer: {line}",
                    file.display()
                );
            }
        }
    }
}

#[test]
fn every_c_call_goes_through_the_table() {
    for (file, line) in LAYERS.split(' ').filter(|&module| module != "sys").flat_map(code) {
        let of_rdma =
            names_after(&line, "sys::").filter(|(name, _)| name.contains("ibv_") || name.contains("rdma_"));
        for (name, rest) in of_rdma.chain(names_after(&line, "libc::")) {
            let is_call = rest.starts_with('(') && name.chars().all(|c| !c.is_uppercase());
            assert!(!is_call, "{} calls {name} itself", file.display());
        }
    }
}
