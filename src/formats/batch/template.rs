//! Text with placeholders, parsed once and filled in for each job.

use std::sync::Arc;

use super::grouping;
use super::lookalikes::{Doubt, Search};
use super::placeholder::{self, Piece, Setting, Source, Syntax};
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

impl Values {
    pub fn setting(&self, wanted: &Setting) -> Option<&Value> {
        self.settings.iter().find(|(setting, _)| setting == wanted).map(|(_, value)| value)
    }
}

#[derive(Debug, PartialEq)]
pub struct Template(Box<[Piece]>);

impl Template {
    /// Parses text that no shell will read. An error is a placeholder that corun refuses.
    pub fn text(text: &[u8], syntax: Syntax) -> Result<Self, Doubt> {
        Self::parse(text, syntax, false)
    }

    /// As [`Self::text`], for shell code.
    pub fn code(code: &[u8], syntax: Syntax) -> Result<Self, Doubt> {
        Self::parse(code, syntax, true)
    }

    fn parse(text: &[u8], syntax: Syntax, is_code: bool) -> Result<Self, Doubt> {
        let Reading { found, places, rereadings, repeated } = Reading::of(text, syntax, is_code);
        let (mut found, mut start) = (found.into_iter().peekable(), 0);
        let mut pieces_until = |end: usize| -> Result<Vec<Piece>, Doubt> {
            let mut pieces = Vec::new();
            while let Some((extent, piece)) = found.next_if(|(extent, _)| extent.end <= end) {
                let (mut piece, before) = (piece?, &text[..extent.start]);
                if is_code && let Piece::Value(_, _, quoting, rereading) = &mut piece {
                    *quoting = Quoting::at(places[extent.start], before, &text[extent.end..]);
                    *rereading = rereadings[extent.start];
                    // In `sh -c {}`, the value is meant as code.
                    if *rereading == Rereading::Asked && is_whole_word(text, &extent, &places) {
                        *rereading = Rereading::Never;
                    }
                }
                if is_code
                    && syntax.dialect.is_grouped
                    && let Piece::Value(Source::AllArguments, _, quoting, _) = piece
                    && (matches!(quoting, Quoting::Bare | Quoting::Glued)
                        || syntax.dialect.repeats_words)
                    && grouping::takes_one_word(before, &places)
                {
                    pieces.push(Piece::OneWord);
                }
                pieces.extend([Piece::Text(text[start..extent.start].into()), piece]);
                start = extent.end;
            }
            pieces.push(Piece::Text(text[std::mem::replace(&mut start, end)..end].into()));
            Ok(pieces)
        };
        let mut pieces = Vec::new();
        for word in repeated {
            pieces.extend(pieces_until(word.start)?);
            let word = pieces_until(word.end)?;
            pieces.push(Piece::Repeat(word.len()));
            pieces.extend(word);
        }
        pieces.extend(pieces_until(text.len())?);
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
            doubts.extend(search.doubled(extent).filter(|_| !search.is_for_open_braces));
        }
        doubts
    }

    pub fn uses_cores(&self) -> bool {
        self.0.iter().any(|piece| matches!(piece, Piece::Cores))
    }

    pub fn uses(&self, source: &Source) -> bool {
        self.0.iter().any(|piece| matches!(piece, Piece::Value(used, ..) if used == source))
    }

    pub fn uses_of_all_arguments(&self) -> usize {
        self.0
            .iter()
            .filter(|piece| matches!(piece, Piece::Value(Source::AllArguments, ..)))
            .count()
    }

    /// Whether it has any of GNU parallel's placeholders.
    pub fn uses_arguments(&self) -> bool {
        self.0.iter().any(|piece| match piece {
            Piece::Value(Source::Setting(setting), ..) => *setting == Setting::Slot,
            Piece::Value(source, ..) => !matches!(source, Source::Named(_)),
            piece => matches!(piece, Piece::Sequence(_)),
        })
    }

    /// Checks that `values` can be filled in. An error is a problem and its remedy.
    pub fn check(&self, values: &Values) -> Result<(), Doubt> {
        if values.arguments.len() > 1 && self.0.iter().any(|it| matches!(it, Piece::OneWord)) {
            return Err((
                "{} stands for several arguments, but an assignment or a redirection takes one word".into(),
                "write {1} there, or loop over them, as in `for f in {}; do gzip < \"$f\" > \"$f.gz\"; done`".into(),
            ));
        }
        for piece in &self.0 {
            let Piece::Value(source, edit, quoting, rereading) = piece else { continue };
            let chosen = source.choose(values);
            if let (Source::Argument(number), []) = (source, chosen) {
                let count = values.arguments.len();
                return Err((
                    format!("there is no argument {{{number}}}: this job has {count}"),
                    format!(
                        "add a `:::` list or a --colsep column; \
                         in a regular expression, write {{{number},{number}}}"
                    ),
                ));
            }
            for value in chosen.iter().map(|value| edit.of(value)) {
                let value = &*value;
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
            let Piece::Value(source, edit, _, Rereading::Asked) = piece else { return None };
            source.choose(values).iter().map(|value| edit.of(value)).find(|value| could_run(value))
        })?;
        let value = String::from_utf8_lossy(&value);
        Some((
            format!("{value:?} is put into code that a second shell reads, where it is not quoted"),
            "pass it as an argument, as in: sh -c 'wc \"$1\"' sh {}".to_owned(),
        ))
    }

    pub fn fill(&self, values: &Values, cores: &[u8]) -> Vec<u8> {
        let mut output = Vec::new();
        write(&self.0, (values, &values.arguments), cores, &mut output);
        output
    }

    /// The text with marks in place of placeholders.
    pub fn outline(&self) -> Vec<u8> {
        let parts = self.0.iter().map(|piece| match piece {
            Piece::Text(text) => text,
            Piece::Cores => CORES_MARK,
            Piece::Sequence(_) | Piece::Value(..) => &[VALUE_MARK],
            Piece::OneWord | Piece::Repeat(_) => &[],
        });
        parts.flatten().copied().collect()
    }
}

/// `all` are the arguments that `{}` stands for in these pieces.
fn write(
    mut pieces: &[Piece],
    (values, all): (&Values, &[Value]),
    cores: &[u8],
    output: &mut Vec<u8>,
) {
    while let Some(piece) = pieces.split_off_first() {
        match piece {
            Piece::Text(text) => output.extend(text),
            Piece::Cores => output.extend(cores),
            Piece::Sequence(digits) => {
                output.extend(format!("{:0digits$}", values.sequence).bytes())
            }
            Piece::Value(Source::Setting(setting), ..) if values.setting(setting).is_none() => {
                output.extend(format!("{{{}}}", setting.name()).bytes())
            }
            Piece::Value(source, edit, quoting, _) => {
                let chosen =
                    if *source == Source::AllArguments { all } else { source.choose(values) };
                for (index, value) in chosen.iter().enumerate() {
                    output.extend((index > 0).then_some(b' '));
                    quoting.write(&edit.of(value), output);
                }
            }
            Piece::OneWord => {}
            Piece::Repeat(length) => {
                let word = pieces.split_off(..*length).expect("they follow it");
                for (index, argument) in all.chunks(1).enumerate() {
                    output.extend((index > 0).then_some(b' '));
                    write(word, (values, argument), cores, output);
                }
            }
        }
    }
}

/// The placeholders of a text, and for code, what surrounds each of its bytes.
#[derive(Default)]
struct Reading {
    /// An error is a placeholder that corun refuses.
    found: Vec<(Extent, Result<Piece, Doubt>)>,
    places: Vec<Place>,
    rereadings: Vec<Rereading>,
    /// The words that are written once for each argument.
    repeated: Vec<Extent>,
}

impl Reading {
    fn of(text: &[u8], syntax: Syntax, is_code: bool) -> Self {
        let (mut found, mut at) = (Vec::new(), 0);
        while at < text.len() {
            let here = placeholder::at_start(&text[..at], &text[at..], syntax);
            let length = here.as_ref().map_or(1, |&(length, _)| length);
            found.extend(here.map(|(_, piece)| (at..at + length, piece)));
            at += length;
        }
        if !is_code || found.is_empty() && !text.iter().any(|byte| b"{$".contains(byte)) {
            return Self { found, ..Self::default() };
        }
        // The shell will see a word where each placeholder is.
        let mut code = text.to_vec();
        for (extent, _) in found.iter().filter(|(_, piece)| piece.is_ok()) {
            code[extent.clone()].fill(b'_');
        }
        let parsed = Parsed::of(&code);
        found.retain(|(extent, _)| parsed.places[extent.start] != Place::Escaped);
        let rereadings = if found.is_empty() { Vec::new() } else { parsed.rereadings(&code) };
        let of_all = found.iter().filter(|(_, piece)| {
            syntax.dialect.repeats_words
                && matches!(piece, Ok(Piece::Value(Source::AllArguments, ..)))
        });
        let repeated = grouping::words(&code, &parsed.places, of_all.map(|(extent, _)| extent));
        Self { found, places: parsed.places, rereadings, repeated }
    }
}

/// Whether nothing but quotes shares its word with `extent`.
fn is_whole_word(code: &[u8], extent: &Extent, places: &[Place]) -> bool {
    let is_text = |&at: &usize| !b"'\"".contains(&code[at]);
    let neighbours = [(0..extent.start).rfind(is_text), (extent.end..code.len()).find(is_text)];
    let ends_word = |at: usize| places[at] == Place::Bare && b" \t\n;&|)".contains(&code[at]);
    neighbours.into_iter().flatten().all(ends_word)
}
