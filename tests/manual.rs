//! The manual's commands work, and its links lead somewhere.
//!
//! Every `sh` block of the README and of these guides is run. A command that needs more than bash,
//! coreutils and gzip stands in a `console` block, and output in a `text` block.

use std::collections::BTreeSet;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");
const CARGO_RUN: &str = "cargo run --release -- ";

/// Successes are counted, because `-e` overlooks a failure to the left of `&&`.
const PRELUDE: &str = r#"
corun() { echo "+ corun $*" >&2; command corun "$@" && echo >> "$SUCCESSES"; }
cargo() { echo "cargo $*: put this in a console block" >&2; return 1; }
"#;

/// Each line that is not a fence, with the language of the block that it stands in.
fn lines(page: &str) -> impl Iterator<Item = (Option<&str>, &str)> {
    let mut block = None;
    page.lines().filter_map(move |line| match line.trim_start().strip_prefix("```") {
        Some(language) => {
            block = block.xor(Some(language));
            None
        }
        None => Some((block, line)),
    })
}

fn prose(page: &str) -> impl Iterator<Item = &str> {
    lines(page).filter_map(|(block, line)| block.is_none().then_some(line))
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// Runs the page's blocks in order in one shell, as a reader in a fresh checkout would.
fn follow(page: &str, fewest_commands: usize) {
    let text = read(&Path::new(REPOSITORY).join(page)).replace(CARGO_RUN, "corun ");
    let script = Vec::from_iter(
        lines(&text).filter(|&(block, _)| block == Some("sh")).map(|(_, line)| line),
    );
    let calls_corun = |line: &&&str| {
        line.starts_with("corun ") || line.contains("| corun ") || line.contains("$(corun ")
    };
    let commands = script.iter().filter(calls_corun).count();
    assert!(commands >= fewest_commands, "{page} shows only {commands} commands");

    let scratch = tempfile::tempdir().unwrap();
    let [bin, home, checkout] = ["bin", "home", "checkout"].map(|name| {
        let folder = scratch.path().join(name);
        fs::create_dir(&folder).unwrap();
        folder
    });
    symlink(env!("CARGO_BIN_EXE_corun"), bin.join("corun")).unwrap();
    let examples = Path::new(REPOSITORY).join("examples");
    assert!(Command::new("cp").arg("-R").args([&examples, &checkout]).status().unwrap().success());

    let inherited = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths([bin].into_iter().chain(env::split_paths(&inherited))).unwrap();
    let successes = scratch.path().join("successes");
    let output = Command::new("bash")
        .args(["-e", "-o", "pipefail", "-c", &format!("{PRELUDE}{}", script.join("\n"))])
        .current_dir(&checkout)
        .env_clear()
        .env("PATH", path)
        .env("HOME", &home)
        .env("CORUN_HOME", home.join("corun"))
        .env("SUCCESSES", &successes)
        .stdin(Stdio::null())
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{page}: {}\n{said}", output.status);
    assert_eq!(read(&successes).lines().count(), commands, "{page}\n{said}");
}

#[test]
fn the_readme_works() {
    follow("README.md", 8);
}

macro_rules! guides {
    ($($test:ident: $page:literal, $fewest_commands:literal;)*) => {$(
        #[test]
        fn $test() {
            follow(concat!("docs/guides/", $page), $fewest_commands);
        }
    )*};
}

guides! {
    the_guide_to_a_batch_works: "batch.md", 7;
    the_guide_to_a_pipeline_works: "pipeline.md", 6;
    the_guide_to_the_queue_works: "queue.md", 12;
    the_guide_to_gpus_works: "gpus.md", 5;
    the_guide_to_ci_works: "ci.md", 3;
    the_gnu_parallel_guide_works: "gnu-parallel.md", 10;
    the_what_if_guide_works: "what-if.md", 5;
}

/// As GitHub makes them from the headings.
fn anchors(page: &str) -> BTreeSet<String> {
    let mut anchors = BTreeSet::new();
    for heading in prose(page).filter(|line| line.starts_with('#')) {
        let mut name = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        name.retain(|letter| letter.is_alphanumeric() || "-_".contains(letter));
        let (mut anchor, mut repeats) = (name.clone(), 0);
        while !anchors.insert(anchor) {
            repeats += 1;
            anchor = format!("{name}-{repeats}");
        }
    }
    anchors
}

fn relative_links(page: &str) -> Vec<String> {
    let prose = Vec::from_iter(prose(page)).join("\n");
    let without_code = String::from_iter(prose.split('`').step_by(2));
    let targets = without_code.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
    targets.filter(|target| !target.contains("://")).map(str::to_owned).collect()
}

fn resolves(page: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
    target.exists() && (anchor.is_empty() || anchors(&read(&target)).contains(anchor))
}

#[test]
fn every_link_resolves() {
    let pattern = format!("{}/docs/**/*.md", glob::Pattern::escape(REPOSITORY));
    let mut pages: Vec<PathBuf> = glob::glob(&pattern).unwrap().map(Result::unwrap).collect();
    pages.push(Path::new(REPOSITORY).join("README.md"));

    let (mut count, mut broken) = (0, Vec::new());
    for page in &pages {
        for link in relative_links(&read(page)) {
            count += 1;
            if !resolves(page, &link) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(count > 100, "only {count} links were found");
    assert!(broken.is_empty(), "these lead nowhere:\n{}", broken.join("\n"));
}
