//! Advice for a newcomer's slips on the command line, whether the parser refuses them or not.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Result, bail};
use clap::error::{ContextKind, ContextValue, ErrorKind};
use rustix::fs::{FileType, fstat};

use super::foreign;
use crate::formats::batch::{is_job_file, is_list, is_separator};
use crate::report::words;

const TAKE_COMMANDS: [&str; 4] = ["run", "submit", "plan", "profile"];

const QUOTE: &str = "if the flag is your command's, quote the command, as in 'gzip -k {}'";
const DASH: &str = "put `--` before arguments that start with a dash";
const RUN: &str = "begin with `corun run`, as in: corun run 'gzip -k {}' ::: *.log";
const MAKE: &str = "with SHELL=corun, also give make .SHELLFLAGS='submit --wait'";
const QUEUE: &str = "plain `corun queue` lists the jobs, and takes `pause`, `resume` or `stop`";
const RESUME: &str = "to go on with a batch, repeat its `corun run` with --resume";
const TAG: &str =
    "--tag shows lines as they come; to tag output that is kept in order, write --tagstring {}";

/// Replaces the parser's own tip, which is to pass a command's flag after `--`.
/// `typed` has the words after the program's name.
pub fn advise(mut usage: clap::Error, typed: &[OsString]) -> clap::Error {
    // The parser would suggest a flag that is there only to be refused.
    if usage.get(ContextKind::SuggestedArg).is_some_and(|it| foreign::is_flag(&it.to_string())) {
        usage.remove(ContextKind::SuggestedArg);
    }
    let tips = tips(usage.kind(), typed);
    if !tips.is_empty() {
        let tips = tips.iter().map(|&tip| tip.into()).collect();
        usage.insert(ContextKind::Suggested, ContextValue::StyledStrs(tips));
    }
    usage
}

fn tips(kind: ErrorKind, typed: &[OsString]) -> &'static [&'static str] {
    let first = typed.first().and_then(|word| word.to_str()).unwrap_or_default();
    let takes_command = TAKE_COMMANDS.contains(&first);
    let has = |flag: &str| typed.iter().any(|word| word == flag);
    match (kind, first) {
        (ErrorKind::ArgumentConflict, _) if has("--tag") && (has("-k") || has("--keep-order")) => {
            &[TAG]
        }
        (ErrorKind::UnknownArgument, _) if takes_command => &[QUOTE, DASH],
        // In `submit sort -n FILE`, corun's own -n has taken the file for its number.
        (ErrorKind::ValueValidation, _) if takes_command && has_bare_program(typed) => &[QUOTE],
        (ErrorKind::UnknownArgument, "-c" | "-ec") => &[MAKE],
        (ErrorKind::InvalidSubcommand, "queue" | "pause" | "stop") => &[QUEUE],
        (ErrorKind::InvalidSubcommand, "resume") => &[RESUME, QUEUE],
        (ErrorKind::InvalidSubcommand, _) if names_jobs(typed) => &[RUN],
        (ErrorKind::UnknownArgument, _) if first.starts_with('-') && names_jobs(typed) => &[RUN],
        _ => &[],
    }
}

fn has_bare_program(typed: &[OsString]) -> bool {
    typed.get(1).is_some_and(|word| {
        let text = word.to_string_lossy();
        !text.starts_with('-')
            && !text.contains(' ')
            && !is_separator(word)
            && !is_list(word.as_ref())
    })
}

fn names_jobs(typed: &[OsString]) -> bool {
    typed.iter().any(|word| {
        is_separator(word) || is_list(word.as_ref()) || word.to_string_lossy().contains("{}")
    })
}

/// For a file whose lines became several jobs. `remedy` is what follows `corun` to run it as one.
pub fn script_warning(path: &Path, remedy: &str) -> Option<String> {
    let mut start = [0; 2];
    let mut read = || File::open(path)?.read_exact(&mut start);
    // Only a regular file can be read a second time.
    let is_script = path.is_file() && !is_job_file(path) && read().is_ok() && start == *b"#!";
    is_script.then(|| {
        format!(
            "{} begins like a script, but each of its lines is a job with a shell of its own\n  \
             help: to run it as one job, name its interpreter, as in: corun {remedy}",
            path.display()
        )
    })
}

/// For `words` that made no jobs. Without `:::`, the files after `'gzip {}'` are part of the command,
/// which takes its arguments from standard input. In a script that is often empty.
pub fn missing_separator_warning(words: &[OsString]) -> Option<String> {
    let [command, next, ..] = words else { return None };
    let is_quoted = command.to_string_lossy().contains(' ');
    (is_quoted && !words.iter().any(|word| is_separator(word))).then(|| {
        format!(
            "the command got no arguments, and `{}` was taken as part of it\n  \
             help: put ::: between the command and its arguments",
            words::label(&next.to_string_lossy())
        )
    })
}

/// A pipe may be empty by chance, but a terminal or `/dev/null` was never meant to give arguments.
/// Without this, a CI step with that slip would pass and run nothing.
pub fn refuse_missing_separator(words: &[OsString]) -> Result<()> {
    let is_device = fstat(io::stdin())
        .is_ok_and(|input| FileType::from_raw_mode(input.st_mode).is_char_device());
    match missing_separator_warning(words) {
        Some(slip) if is_device => bail!(slip),
        _ => Ok(()),
    }
}
