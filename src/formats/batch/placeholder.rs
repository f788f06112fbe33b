//! What the text between a pair of braces stands for.

use std::sync::Arc;

use super::edit::Edit;
use super::lookalikes::Doubt;
use super::quoting::Quoting;
use super::shell::Rereading;
use super::template::{Value, Values};

/// Which placeholders exist, beside `{cores}`.
#[derive(Clone, Copy)]
pub struct Syntax<'names> {
    pub names: &'names [String],
    /// Whether GNU parallel's do.
    pub arguments: bool,
    pub dialect: &'names Dialect,
    pub settings: &'names [Setting],
}

/// What GNU parallel's flags change about its placeholders.
#[derive(Clone, Default)]
pub struct Dialect {
    /// What is written in place of `{}`.
    pub replacement: Option<Vec<u8>>,
    pub has_plus: bool,
    /// A job has the arguments of several rows, and the last job may have fewer than the others.
    pub is_grouped: bool,
    /// A word with `{}` in it is written once for each argument.
    pub repeats_words: bool,
    /// What a header calls each argument.
    pub columns: Vec<String>,
    /// How many jobs there are, if that is known.
    pub jobs: Option<usize>,
    /// How many are expected to run at once.
    pub slots: usize,
}

/// A placeholder whose value is known only when an attempt starts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Setting {
    Checkpoint,
    Hosts,
    Nodelist,
    Hostfile,
    Gpus,
    /// `{%}`: the lowest number from 1 that no other running job has.
    Slot,
    Resource(Arc<str>),
}

impl Setting {
    pub fn name(&self) -> &str {
        match self {
            Self::Checkpoint => "checkpoint",
            Self::Hosts => "hosts",
            Self::Nodelist => "nodelist",
            Self::Hostfile => "hostfile",
            Self::Gpus => "gpus",
            Self::Slot => "%",
            Self::Resource(name) => name,
        }
    }

    /// The variable that has the same value.
    pub fn variable(&self) -> String {
        let (kind, name) = match self {
            Self::Resource(name) => ("RESOURCE_", &**name),
            Self::Slot => ("", "slot"),
            _ => ("", self.name()),
        };
        format!("CORUN_{kind}{}", name.to_uppercase().replace('-', "_"))
    }
}

#[derive(Debug, PartialEq)]
pub enum Piece {
    Text(Box<[u8]>),
    Cores,
    /// With zeroes before it, up to this many digits.
    Sequence(usize),
    Value(Source, Edit, Quoting, Rereading),
    /// The `{}` that follows stands where the shell takes one word, and might run a second.
    OneWord,
    /// So many pieces after this one are written once for each argument.
    Repeat(usize),
}

#[derive(Debug, PartialEq)]
pub enum Source {
    Named(usize),
    Setting(Setting),
    AllArguments,
    /// From 1, or from the end if negative.
    Argument(i32),
    /// As that, for one that a job may lack.
    OptionalArgument(i32),
}

/// The length of the placeholder that `rest` begins with, and what it is. An error is one that corun refuses.
pub fn at_start(
    before: &[u8],
    rest: &[u8],
    syntax: Syntax,
) -> Option<(usize, Result<Piece, Doubt>)> {
    let replacement = syntax.dialect.replacement.as_ref().filter(|_| syntax.arguments);
    if let Some(replacement) = replacement.filter(|it| rest.starts_with(it)) {
        return Some((replacement.len(), Ok(value(Source::AllArguments, Edit::Whole))));
    }
    let inside = braced(rest).filter(|_| !before.ends_with(b"$"));
    let found = inside.and_then(|it| Some((it.len() + 2, placeholder(it, syntax).transpose()?)));
    let is_perl = || syntax.arguments && starts_perl_expression(rest);
    found.or_else(|| is_perl().then(|| (1, Err(foreign("= =")))))
}

/// The text between a leading `{` and the next `}`.
fn braced(text: &[u8]) -> Option<&str> {
    let rest = text.strip_prefix(b"{")?;
    let end = rest.iter().position(|byte| b"{}".contains(byte))?;
    str::from_utf8(&rest[..end]).ok().filter(|_| rest[end] == b'}')
}

fn starts_perl_expression(text: &[u8]) -> bool {
    matches!(text, [b'{', b'=', ..]) && text.windows(2).any(|pair| pair == b"=}")
}

fn value(source: Source, edit: Edit) -> Piece {
    Piece::Value(source, edit, Quoting::Verbatim, Rereading::Never)
}

fn placeholder(inside: &str, syntax: Syntax) -> Result<Option<Piece>, Doubt> {
    let dialect = syntax.dialect;
    if inside == "cores" {
        return Ok(Some(Piece::Cores));
    }
    let named = syntax.names.iter().zip((0..).map(Source::Named));
    let columns = dialect.columns.iter().zip((1..).map(|number| dialect.argument(number)));
    for (name, source) in named.chain(columns) {
        let Some(suffix) = inside.strip_prefix(name).filter(|_| !name.is_empty()) else { continue };
        if let Some(edit) = Edit::parse(suffix, dialect.has_plus)? {
            return Ok(Some(value(source, edit)));
        }
    }
    if let Some(setting) = syntax.settings.iter().find(|setting| setting.name() == inside) {
        return Ok(Some(value(Source::Setting(setting.clone()), Edit::Whole)));
    }
    if !syntax.arguments {
        return Ok(None);
    }
    dialect.count(inside)?.map_or_else(|| dialect.of_arguments(inside), |piece| Ok(Some(piece)))
}

impl Dialect {
    /// Whether `command` shows the number of jobs, so that all must be known before any is made.
    pub fn counts_jobs(&self, command: &[u8]) -> bool {
        self.has_plus && command.windows(4).any(|four| matches!(four, b"{##}" | b"{0#}"))
    }

    fn argument(&self, number: i32) -> Source {
        if self.is_grouped { Source::OptionalArgument(number) } else { Source::Argument(number) }
    }

    /// The placeholders that count jobs and slots.
    fn count(&self, inside: &str) -> Result<Option<Piece>, Doubt> {
        let jobs = || {
            let problem = format!("{{{inside}}} needs the number of jobs, which is not known here");
            self.jobs.map(|jobs| jobs.to_string()).ok_or((problem, "use {#}".to_owned()))
        };
        let slot = |edit| value(Source::Setting(Setting::Slot), edit);
        Ok(Some(match (inside, self.has_plus) {
            ("#", _) => Piece::Sequence(0),
            ("%", _) | ("slot", true) => slot(Edit::Whole),
            ("##", true) => Piece::Text(jobs()?.into_bytes().into()),
            ("0#", true) => Piece::Sequence(jobs()?.len()),
            ("0%", true) => slot(Edit::padded(self.slots.to_string().len())),
            ("##" | "0#" | "0%", false) => return Err(needs_plus(inside)),
            ("choose_k" | "uniq" | "host" | "sshlogin" | "hgrp" | "agrp", true) => {
                return Err(foreign(inside));
            }
            _ => return Ok(None),
        }))
    }

    fn of_arguments(&self, inside: &str) -> Result<Option<Piece>, Doubt> {
        let suffix = inside.trim_start_matches(|it: char| it.is_ascii_digit() || it == '-');
        let source = match &inside[..inside.len() - suffix.len()] {
            _ if suffix.is_empty() && self.replacement.is_some() => return Ok(None),
            "" => Source::AllArguments,
            number => match number.parse() {
                Ok(number) => self.argument(number),
                Err(_) => return Ok(None),
            },
        };
        let is_foreign = suffix.chars().all(|letter| "+./#%".contains(letter))
            || suffix.starts_with(['%', '#', ':'])
            || (suffix.starts_with('=') && suffix.ends_with('='))
            || (suffix.starts_with('/')
                && suffix[1..].contains('/')
                && !suffix.contains([',', ' ']));
        match Edit::parse(suffix, self.has_plus)? {
            Some(edit) => Ok(Some(value(source, edit))),
            None if !is_foreign || is_python_format(suffix) => Ok(None),
            None if matches!(Edit::parse(suffix, true), Ok(None)) => Err(foreign(inside)),
            None => Err(needs_plus(inside)),
        }
    }
}

fn foreign(inside: &str) -> Doubt {
    (
        format!("GNU parallel's {{{inside}}} is not supported"),
        "use {} {.} {/} {//} {/.} {#} or {1}, or the shell, as in `f={}; echo \"${f%%.*}\"`"
            .to_owned(),
    )
}

fn needs_plus(inside: &str) -> Doubt {
    (format!("{{{inside}}} is one of GNU parallel's further placeholders"), "add --plus".to_owned())
}

/// Tells `{:.2f}` from parallel's `{:-default}`, `{:2}` and `{:2:3}`.
fn is_python_format(suffix: &str) -> bool {
    suffix.strip_prefix(':').is_some_and(|rest| {
        !rest.starts_with('-')
            && !rest.chars().all(|letter| letter.is_ascii_digit() || letter == ':')
    })
}

impl Source {
    pub fn choose<'values>(&self, values: &'values Values) -> &'values [Value] {
        let chosen = match *self {
            Self::AllArguments => return &values.arguments,
            Self::Named(index) => values.named.get(index),
            Self::Setting(ref setting) => values.setting(setting),
            Self::Argument(number) | Self::OptionalArgument(number) => match number {
                0 => None,
                1.. => values.arguments.get(number as usize - 1),
                _ => values.arguments.iter().nth_back(number.unsigned_abs() as usize - 1),
            },
        };
        chosen.map_or(&[], std::slice::from_ref)
    }
}
