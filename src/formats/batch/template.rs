//! Text with placeholders, parsed once and filled in for each job.

use std::sync::Arc;

use super::lookalikes::{Doubt, Search};
use super::quoting::{Quoting, could_run, has_command_in_subscript, is_plain};
use super::shell::{Extent, Parsed, Place, Rereading};

/// An argument or a sweep's value. It is shared by the jobs that use it, and need not be UTF-8.
pub type Value = Arc<[u8]>;

/// Stands for `{cores}` until the width is known. No command can hold this byte.
pub const CORES_MARK: &[u8] = b"\0";
/// Stands for any value in text that all jobs of a template have in common.
pub const VALUE_MARK: u8 = 1;

/// What sets one job apart from the others of its template.
#[derive(Clone, Debug, Default)]
pub struct Values {
    /// One for each of [`Syntax::names`].
    pub named: Box<[Value]>,
    pub arguments: Arc<[Value]>,
    /// `{#}`
    pub sequence: usize,
    /// Empty until an attempt starts.
    pub settings: Box<[(Setting, Value)]>,
}

/// A placeholder whose value is known only when an attempt starts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Setting {
    Checkpoint,
    Hosts,
    Nodelist,
    Hostfile,
    Gpus,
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
            Self::Resource(name) => name,
        }
    }

    /// The variable that has the same value.
    pub fn variable(&self) -> String {
        let kind = if matches!(self, Self::Resource(_)) { "RESOURCE_" } else { "" };
        format!("CORUN_{kind}{}", self.name().to_uppercase().replace('-', "_"))
    }
}

impl Values {
    pub fn setting(&self, wanted: &Setting) -> Option<&Value> {
        self.settings.iter().find(|(setting, _)| setting == wanted).map(|(_, value)| value)
    }
}

/// Which placeholders exist, beside `{cores}`.
#[derive(Clone, Copy)]
pub struct Syntax<'names> {
    pub names: &'names [String],
    /// Whether GNU parallel's do.
    pub arguments: bool,
    pub settings: &'names [Setting],
}

#[derive(Debug)]
pub struct Template(Box<[Piece]>);

#[derive(Debug)]
enum Piece {
    Text(Box<[u8]>),
    Cores,
    Sequence,
    Value(Slot, Part, Quoting, Rereading),
}

#[derive(Debug, PartialEq)]
enum Slot {
    Named(usize),
    Setting(Setting),
    AllArguments,
    /// From 1, or from the end if negative.
    Argument(i32),
}

/// A part of a path.
#[derive(Clone, Copy, Debug)]
enum Part {
    Whole,
    WithoutExtension,
    FileName,
    Folder,
    Stem,
}

impl Template {
    /// Parses text that no shell will read. An error is a placeholder that only GNU parallel has.
    pub fn text(text: &[u8], syntax: Syntax) -> Result<Self, String> {
        Self::parse(text, syntax, false)
    }

    /// As [`Self::text`], for shell code.
    pub fn code(code: &[u8], syntax: Syntax) -> Result<Self, String> {
        Self::parse(code, syntax, true)
    }

    fn parse(text: &[u8], syntax: Syntax, is_code: bool) -> Result<Self, String> {
        let Reading { found, places, rereadings } = Reading::of(text, syntax, is_code);
        let (mut pieces, mut start) = (Vec::new(), 0);
        for (extent, piece) in found {
            let (mut piece, before, after) = (piece?, &text[..extent.start], &text[extent.end..]);
            if is_code && let Piece::Value(_, _, quoting, rereading) = &mut piece {
                *quoting = Quoting::at(places[extent.start], before, after);
                *rereading = rereadings[extent.start];
                // In `sh -c {}`, the value is meant as code.
                if *rereading == Rereading::Asked && is_whole_word(text, &extent, &places) {
                    *rereading = Rereading::Never;
                }
            }
            pieces.extend([Piece::Text(text[start..extent.start].into()), piece]);
            start = extent.end;
        }
        pieces.push(Piece::Text(text[start..].into()));
        Ok(Self(pieces.into()))
    }

    /// What in `search` looks like a placeholder and is none. `place` is that of all the text, if it
    /// is no code.
    pub fn lookalikes(search: &Search, place: Option<Place>) -> Vec<Doubt> {
        let Search { text, syntax, .. } = *search;
        if !text.iter().any(|byte| b"{$".contains(byte)) {
            return Vec::new();
        }
        let Reading { found, places, .. } = Reading::of(text, syntax, place.is_none());
        let (mut doubts, mut start) = (Vec::new(), 0);
        let extents = found.into_iter().map(|(extent, _)| extent);
        for extent in extents.chain(std::iter::once(text.len()..text.len())) {
            let look = |at: usize| search.at(at, place.unwrap_or_else(|| places[at]));
            doubts.extend((start..extent.start).filter_map(look));
            start = extent.end;
            doubts.extend(search.doubled(extent));
        }
        doubts
    }

    pub fn uses_cores(&self) -> bool {
        self.0.iter().any(|piece| matches!(piece, Piece::Cores))
    }

    pub fn uses_name(&self, index: usize) -> bool {
        self.0
            .iter()
            .any(|piece| matches!(piece, Piece::Value(Slot::Named(used), ..) if *used == index))
    }

    pub fn uses_arguments(&self) -> bool {
        self.0.iter().any(|piece| {
            matches!(
                piece,
                Piece::Sequence | Piece::Value(Slot::AllArguments | Slot::Argument(_), ..)
            )
        })
    }

    /// Checks that `values` can be filled in. An error is a problem and its remedy.
    pub fn check(&self, values: &Values) -> Result<(), (String, String)> {
        for piece in &self.0 {
            let Piece::Value(slot, part, quoting, rereading) = piece else { continue };
            let chosen = slot.choose(values);
            if let (Slot::Argument(number), []) = (slot, chosen) {
                let count = values.arguments.len();
                return Err((
                    format!("there is no argument {{{number}}}: this job has {count}"),
                    format!(
                        "add a `:::` list or a --colsep column; \
                         in a regular expression, write {{{number},{number}}}"
                    ),
                ));
            }
            for value in chosen.iter().map(|value| part.of(value)) {
                let (problem, remedy) = match (quoting, rereading) {
                    (Quoting::Unknown, _) if !is_plain(value) => (
                        "cannot be quoted, because corun cannot follow the command's syntax",
                        "check its quotes and brackets with `bash -n`, or move the code to a script",
                    ),
                    (_, Rereading::Hidden) if could_run(value) => (
                        "could run as code, because bash reads it a second time as arithmetic, \
                         as a variable's name or in a trap",
                        "use it as text: put it in a variable, as in `key={}`, and write \"$key\" in \
                         a trap, or in the subscript of an array that has `declare -A`",
                    ),
                    (_, Rereading::Perhaps) if has_command_in_subscript(value) => (
                        "could run as code if it reached the arithmetic or a subscript in this command",
                        "rename it, or move the arithmetic to a script that does not get this value",
                    ),
                    (Quoting::Fragile, _) if !is_plain(value) => (
                        "cannot be quoted inside backticks, ${...}, $'...', arithmetic, a comment or \
                         a here-document",
                        "put it in a variable first, as in `value={}; ... \"$value\"`",
                    ),
                    _ => continue,
                };
                let value = String::from_utf8_lossy(value);
                return Err((format!("{value:?} {problem}"), remedy.to_owned()));
            }
        }
        Ok(())
    }

    /// Finds a value that is more than text to the code which the command hands to another shell.
    pub fn exposed_value(&self, values: &Values) -> Option<Doubt> {
        let value = self.0.iter().find_map(|piece| {
            let Piece::Value(slot, part, _, Rereading::Asked) = piece else { return None };
            slot.choose(values).iter().map(|value| part.of(value)).find(|value| could_run(value))
        })?;
        let value = String::from_utf8_lossy(value);
        Some((
            format!("{value:?} is put into code that a second shell reads, where it is not quoted"),
            "pass it as an argument, as in: sh -c 'wc \"$1\"' sh {}".to_owned(),
        ))
    }

    pub fn fill(&self, values: &Values, cores: &[u8]) -> Vec<u8> {
        let mut output = Vec::new();
        for piece in &self.0 {
            match piece {
                Piece::Text(text) => output.extend(text),
                Piece::Cores => output.extend(cores),
                Piece::Sequence => output.extend(values.sequence.to_string().bytes()),
                Piece::Value(Slot::Setting(setting), ..) if values.setting(setting).is_none() => {
                    output.extend(format!("{{{}}}", setting.name()).bytes())
                }
                Piece::Value(slot, part, quoting, _) => {
                    for (index, value) in slot.choose(values).iter().enumerate() {
                        output.extend((index > 0).then_some(b' '));
                        quoting.write(part.of(value), &mut output);
                    }
                }
            }
        }
        output
    }

    /// The text with marks in place of placeholders.
    pub fn outline(&self) -> Vec<u8> {
        let parts = self.0.iter().map(|piece| match piece {
            Piece::Text(text) => text,
            Piece::Cores => CORES_MARK,
            Piece::Sequence | Piece::Value(..) => &[VALUE_MARK],
        });
        parts.flatten().copied().collect()
    }
}

/// The placeholders of a text, and for code, what surrounds each of its bytes.
struct Reading {
    /// An error is a placeholder that only GNU parallel has.
    found: Vec<(Extent, Result<Piece, String>)>,
    places: Vec<Place>,
    rereadings: Vec<Rereading>,
}

impl Reading {
    fn of(text: &[u8], syntax: Syntax, is_code: bool) -> Self {
        let candidate = |at: usize| {
            let (before, rest) = text.split_at(at);
            let inside = braced(rest).filter(|_| !before.ends_with(b"$"));
            match inside.and_then(|inside| Some((inside, placeholder(inside, syntax).transpose()?)))
            {
                Some((inside, piece)) => Some((at..at + inside.len() + 2, piece)),
                None if syntax.arguments && starts_perl_expression(rest) => {
                    Some((at..at + 1, Err("{= =}".to_owned())))
                }
                None => None,
            }
        };
        let mut found = Vec::from_iter((0..text.len()).filter_map(candidate));
        if !is_code || !text.iter().any(|byte| b"{$".contains(byte)) {
            return Self { found, places: Vec::new(), rereadings: Vec::new() };
        }
        // The shell will see a word where each placeholder is.
        let mut code = text.to_vec();
        for (extent, _) in found.iter().filter(|(_, piece)| piece.is_ok()) {
            code[extent.clone()].fill(b'_');
        }
        let parsed = Parsed::of(&code);
        found.retain(|(extent, _)| parsed.places[extent.start] != Place::Escaped);
        let rereadings = if found.is_empty() { Vec::new() } else { parsed.rereadings(&code) };
        Self { found, places: parsed.places, rereadings }
    }
}

/// Whether nothing but quotes shares its word with `extent`.
fn is_whole_word(code: &[u8], extent: &Extent, places: &[Place]) -> bool {
    let is_text = |&at: &usize| !b"'\"".contains(&code[at]);
    let neighbours = [(0..extent.start).rfind(is_text), (extent.end..code.len()).find(is_text)];
    let ends_word = |at: usize| places[at] == Place::Bare && b" \t\n;&|)".contains(&code[at]);
    neighbours.into_iter().flatten().all(ends_word)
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

fn placeholder(inside: &str, syntax: Syntax) -> Result<Option<Piece>, String> {
    let value =
        |slot, part| Ok(Some(Piece::Value(slot, part, Quoting::Verbatim, Rereading::Never)));
    if inside == "cores" {
        return Ok(Some(Piece::Cores));
    }
    for (index, name) in syntax.names.iter().enumerate() {
        if let Some(part) = inside.strip_prefix(name).and_then(Part::from_suffix) {
            return value(Slot::Named(index), part);
        }
    }
    if let Some(setting) = syntax.settings.iter().find(|setting| setting.name() == inside) {
        return value(Slot::Setting(setting.clone()), Part::Whole);
    }
    if !syntax.arguments {
        return Ok(None);
    }
    if inside == "#" {
        return Ok(Some(Piece::Sequence));
    }
    let suffix = inside.trim_start_matches(|letter: char| letter.is_ascii_digit() || letter == '-');
    let slot = match &inside[..inside.len() - suffix.len()] {
        "" => Slot::AllArguments,
        number => match number.parse() {
            Ok(number) => Slot::Argument(number),
            Err(_) => return Ok(None),
        },
    };
    let is_foreign = suffix.chars().all(|letter| "+./#%".contains(letter))
        || suffix.starts_with(['%', '#', ':'])
        || (suffix.starts_with('=') && suffix.ends_with('='))
        || (suffix.starts_with('/') && suffix[1..].contains('/') && !suffix.contains([',', ' ']));
    match Part::from_suffix(suffix) {
        Some(part) => value(slot, part),
        None if is_foreign && !is_python_format(suffix) => Err(format!("{{{inside}}}")),
        None => Ok(None),
    }
}

/// Tells `{:.2f}` from parallel's `{:-default}`, `{:2}` and `{:2:3}`.
fn is_python_format(suffix: &str) -> bool {
    suffix.strip_prefix(':').is_some_and(|rest| {
        !rest.starts_with('-')
            && !rest.chars().all(|letter| letter.is_ascii_digit() || letter == ':')
    })
}

impl Slot {
    fn choose<'values>(&self, values: &'values Values) -> &'values [Value] {
        let chosen = match *self {
            Self::AllArguments => return &values.arguments,
            Self::Named(index) => values.named.get(index),
            Self::Setting(ref setting) => values.setting(setting),
            Self::Argument(0) => None,
            Self::Argument(number @ 1..) => values.arguments.get(number as usize - 1),
            Self::Argument(number) => {
                values.arguments.iter().nth_back(number.unsigned_abs() as usize - 1)
            }
        };
        chosen.map_or(&[], std::slice::from_ref)
    }
}

impl Part {
    fn from_suffix(suffix: &str) -> Option<Self> {
        Some(match suffix {
            "" => Self::Whole,
            "." => Self::WithoutExtension,
            "/" => Self::FileName,
            "//" => Self::Folder,
            "/." => Self::Stem,
            _ => return None,
        })
    }

    /// These follow GNU parallel, which differs from `Path` on `.bashrc` and `folder/`.
    fn of(self, path: &[u8]) -> &[u8] {
        let name_start =
            |path: &[u8]| path.iter().rposition(|&byte| byte == b'/').map_or(0, |at| at + 1);
        let trimmed_length = |path: &[u8]| {
            path.iter().rposition(|&byte| byte != b'/').map_or(path.len().min(1), |at| at + 1)
        };
        match self {
            Self::Whole => path,
            Self::FileName => &path[name_start(path)..],
            Self::Stem => Self::WithoutExtension.of(Self::FileName.of(path)),
            Self::WithoutExtension => match path.iter().rposition(|byte| b"./".contains(byte)) {
                Some(dot) if path[dot] == b'.' => &path[..dot],
                _ => path,
            },
            Self::Folder => match &path[..name_start(&path[..trimmed_length(path)])] {
                [] => b".",
                folder => &folder[..trimmed_length(folder)],
            },
        }
    }
}
