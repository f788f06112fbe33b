//! Finds where a command passes on a count, and under what label: `-j` in `make -j{cores}`, or
//! `n_jobs` in `Parallel(n_jobs=4)`.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::script::{Script, text};
use crate::model::Cores;

/// Every way to write the job's width: the mark of `{cores}`, its variable, and `nproc`.
static WIDTH: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\x00|\$?\{?CORUN_CORES\}?|\$\( *nproc *\)|` *nproc *`"));
static NUMBER: LazyLock<Regex> = LazyLock::new(|| pattern("[0-9]+"));

/// Labels that often count cores, and the endings of longer ones that do.
const SHORT_LABELS: [&str; 4] = ["-j", "-t", "-nt", "-np"];
const LABEL_ENDINGS: [&str; 8] =
    ["thread", "core", "cpu", "proc", "processe", "job", "worker", "rank"];
/// A larger number is more likely a time or a size.
const MOST_LIKELY_CORES: u32 = 1024;

fn pattern(text: &str) -> Regex {
    Regex::new(&format!("(?-u){text}")).expect("the pattern is valid")
}

pub fn mentions_width(code: &[u8]) -> bool {
    // Most commands have no such byte, and are spared the making of the pattern.
    code.iter().any(|byte| b"\0`(_".contains(byte)) && WIDTH.is_match(code)
}

/// The label of each place where `code` passes on the width. It is empty if nothing stands before it.
pub fn width_labels(code: &[u8]) -> impl Iterator<Item = &str> {
    labelled(&WIDTH, code).map(|(label, _)| label)
}

/// The largest number under a label that often counts cores. It is too rough a guess to set a width by.
pub fn likely_cores(script: &Script) -> Option<Cores> {
    let counts_cores = |label: &str| {
        let singular = label.strip_suffix(['s', 'S']).unwrap_or(label).to_ascii_lowercase();
        SHORT_LABELS.contains(&label) || LABEL_ENDINGS.iter().any(|end| singular.ends_with(end))
    };
    let largest = |code: Vec<u8>| {
        let counts = labelled(&NUMBER, &code).filter(|(label, _)| counts_cores(label));
        let numbers = counts.filter_map(|(_, number)| number.parse().ok());
        numbers.filter(|&number| number <= MOST_LIKELY_CORES).max()
    };
    script.commands.iter().filter_map(|command| largest(command.words.join(&b' '))).max().map(Cores)
}

/// Each match with the word before it. A part of a name, as in `run-4.log`, is no count.
fn labelled<'code>(
    pattern: &'static Regex,
    code: &'code [u8],
) -> impl Iterator<Item = (&'code str, &'code str)> {
    let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-./@".contains(byte);
    pattern.find_iter(code).filter_map(move |found| {
        let before = &code[..found.start()];
        let end = before.iter().rposition(is_in_name).map_or(0, |last| last + 1);
        let label = before[..end].rsplit(|byte| !is_in_name(byte)).next()?;
        let is_apart = end < before.len() || before.is_empty();
        let is_short_option = matches!(label, [b'-', letter, ..] if *letter != b'-');
        let goes_on = code.get(found.end()).is_some_and(is_in_name);
        ((is_apart || is_short_option) && !goes_on).then(|| (text(label), text(found.as_bytes())))
    })
}
