//! Imports between folders go one way, and the pure layers give the same answer for the same input,
//! live or simulated.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

/// Each may use only itself and those before it.
const LAYERS: [&str; 5] = ["model", "learn", "policy", "scheduler", "sim"];

/// The parts of `std` that reach outside the process. Of `time`, only the clocks do.
const IMPURE_MODULES: [&str; 7] = ["env", "fs", "io", "net", "os", "process", "thread"];
/// Hash tables are here because their order is seeded at random.
const IMPURE_WORDS: &str = r"(?x-u)
    \b(Instant|SystemTime|UNIX_EPOCH)\b | ::now\b
    | \b(HashMap|HashSet|RandomState|ThreadRng|OsRng|SysRng)\b | \brand::(rng|random\w*|make_rng)\b
    | \b(libc|rustix|procfs|rusqlite|signal_hook|console|getrandom)::
    | \b(e?print(ln)?|dbg|env|option_env)!";

/// A module, or an item in one, from the crate's root.
type ItemPath = Vec<String>;

/// What follows `root` in each path that has it, such as `a::b` and `c` for `root::{a::b, c}`.
fn paths_below(root: &str, code: &str) -> Vec<ItemPath> {
    let tokens = Regex::new(r"(?-u:\w+)|::|[!-~]").unwrap();
    let mut paths = Vec::new();
    for start in Regex::new(&format!(r"(?-u)\b{root}::")).unwrap().find_iter(code) {
        if code[..start.start()].ends_with("super::") {
            continue;
        }
        let (mut path, mut forks, mut goes_on) = (ItemPath::new(), Vec::new(), true);
        for token in tokens.find_iter(&code[start.end()..]).map(|token| token.as_str()) {
            match token {
                "::" => goes_on = true,
                "{" if goes_on => forks.push(path.len()),
                name if goes_on && name != "}" => {
                    path.push(name.to_owned());
                    goes_on = false;
                }
                _ if forks.is_empty() => break,
                "," => {
                    paths.push(path.clone());
                    path.truncate(forks[forks.len() - 1]);
                    goes_on = true;
                }
                "}" => (_, goes_on) = (forks.pop(), false),
                _ => {}
            }
        }
        paths.push(path);
    }
    paths.retain(|path| !path.is_empty());
    paths
}

fn without_comments(source: &str) -> String {
    Regex::new(r"//.*").unwrap().replace_all(source, "").into_owned()
}

/// All that the code of `module` names elsewhere in the crate.
fn imports(module: &[String], code: &str) -> Vec<ItemPath> {
    let mut paths = paths_below("crate", code);
    let (outer, tests) = code.split_once("#[cfg(test)]\nmod tests {").unwrap_or((code, ""));
    // In an inline module, the first `super` leads only to the file itself.
    for (code, first_step) in [(outer, 1), (tests, 0)] {
        for path in paths_below("super", code) {
            let further = path.iter().take_while(|name| *name == "super").count();
            paths.push([&module[..module.len() - first_step - further], &path[further..]].concat());
        }
    }
    paths
}

fn offences(layer: usize, module: &[String], source: &str) -> Vec<String> {
    let code = without_comments(source);
    let first = |path: ItemPath| path.into_iter().next();
    let layers = imports(module, &code).into_iter().filter_map(first);
    let layers = layers.filter(|name| !LAYERS[..=layer].contains(&name.as_str()));
    let modules = paths_below("std", &code).into_iter().filter_map(first);
    let modules = modules.filter(|name| IMPURE_MODULES.contains(&name.as_str()));
    let words = Regex::new(IMPURE_WORDS).unwrap();
    let words = words.find_iter(&code).map(|word| word.as_str().to_owned());
    layers.chain(modules).chain(words).collect()
}

/// For each folder and a sibling that it imports from, a module that does so.
type Edges = BTreeMap<(String, String), String>;

/// What is left once every import from a folder that imports nothing, or by one that nothing imports, is dropped.
fn in_circles(mut edges: Edges) -> Edges {
    loop {
        let (users, used): (BTreeSet<_>, BTreeSet<_>) = edges.keys().cloned().unzip();
        if users == used {
            return edges;
        }
        edges.retain(|(from, to), _| used.contains(from) && users.contains(to));
    }
}

fn sources(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// Each module below `folder`, with its source.
fn modules(folder: &Path) -> Vec<(ItemPath, String)> {
    let read = |file: PathBuf| {
        let path = file.strip_prefix(root()).unwrap().to_str()?.strip_suffix(".rs")?;
        let module = path.trim_end_matches("/mod").split('/').map(str::to_owned).collect();
        Some((module, fs::read_to_string(&file).unwrap()))
    };
    Vec::from_iter(sources(folder).into_iter().filter_map(read))
}

#[test]
fn the_pure_layers_use_only_earlier_ones_and_nothing_outside_the_process() {
    let mut found = Vec::new();
    for (layer, name) in LAYERS.iter().enumerate() {
        let modules = modules(&root().join(name));
        assert!(!modules.is_empty(), "{name}");
        for (module, source) in modules {
            let offences = offences(layer, &module, &source);
            found.extend(offences.iter().map(|name| format!("{}: {name}", module.join("::"))));
        }
    }
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn no_folders_import_each_other_in_a_circle() {
    let mut edges = Edges::new();
    for (module, source) in modules(&root()) {
        for path in imports(&module, &without_comments(&source)) {
            let Some(fork) = module.iter().zip(&path).position(|(own, other)| own != other) else {
                continue;
            };
            let [from, to] = [&module, &path].map(|path| path[..=fork].join("/"));
            if root().join(&from).is_dir() && root().join(&to).is_dir() {
                edges.insert((from, to), module.join("::"));
            }
        }
    }
    assert!(in_circles(edges.clone()).is_empty(), "{:#?}", in_circles(edges.clone()));

    // One import against the grain closes a circle, both at the top and further down.
    for (from, to) in [("report", "live"), ("policy/place", "policy/split")] {
        let edge = (from.to_owned(), to.to_owned());
        let mut edges = edges.clone();
        edges.insert(edge.clone(), String::new());
        assert!(in_circles(edges).contains_key(&edge), "{edge:?}");
    }
}

#[test]
fn offences_are_found_however_they_are_written() {
    for (source, expected) in [
        ("use crate::model::{Job, sim}; // crate::live", ""),
        ("use crate::{model::{A, B}, sim::C};", "sim"),
        ("use crate::{model::{A, B,}, sim::{C as D, E},};", "sim sim"),
        ("let home = crate::store::Home::locate();", "store"),
        ("use super::super::scheduler::Queue;", "scheduler"),
        ("use std::{cmp, fs::File, time::Duration};", "fs"),
        ("use std::time::Instant;", "Instant"),
        ("rand::rng().random()", "rand::rng"),
    ] {
        assert_eq!(
            offences(1, &["learn".into(), "fit".into()], source).join(" "),
            expected,
            "{source}"
        );
    }
}
