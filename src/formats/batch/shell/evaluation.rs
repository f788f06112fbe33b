//! Text that bash reads again once its quotes are gone.
//!
//! Arithmetic and the names of variables are the less known cases: both may have a subscript, and a
//! subscript may have a command, as in `a[$(command)]`. A variable that arithmetic names is
//! arithmetic too, so whatever is assigned to it counts. The arguments of functions count as
//! assignments to `$1` and so on, whichever function reads those.
//!
//! Bash has too many routes into a variable to follow them all: `$REPLY`, `$_`, `BASH_REMATCH` and so
//! on. So in code that evaluates any variable, all other text is perhaps read again too.

use std::collections::BTreeSet;

use super::{Extent, Parsed, Place, is_in_name, names, unquoted};
use crate::formats::batch::call::{SHELLS, is_among};
use crate::formats::batch::script::{file_name, text};

/// Bash evaluates or expands these by itself.
const EVALUATED_VARIABLES: &str = "RANDOM SRANDOM SECONDS OPTIND HISTCMD PS4 BASH_ENV";
const PRINTERS: &str = "echo printf basename dirname realpath";
const COMPARISONS: &str = "-eq -ne -lt -le -gt -ge";

/// How a byte of code is read after it has been expanded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rereading {
    Never,
    /// The code evaluates some variable or output, which this may reach by a route that is not followed.
    Perhaps,
    /// As code that the user hands on, as with `eval` and `sh -c`.
    Asked,
    /// As arithmetic, as a variable's name, or by a trap.
    Hidden,
}

#[derive(Default)]
struct Findings<'code> {
    asked: Vec<Extent>,
    hidden: Vec<Extent>,
    /// As `hidden`, but the values of the variables that it names are not evaluated.
    literal: Vec<Extent>,
    assignments: Vec<(&'code [u8], Extent)>,
    /// The arguments of commands that print them.
    printed: Vec<Extent>,
    /// The subscripts of these arrays are plain text.
    associative: BTreeSet<&'code [u8]>,
    /// Whatever is assigned to these is evaluated.
    variables: BTreeSet<&'code [u8]>,
    /// An array that is taken to be associative may not be so when it is used.
    is_in_doubt: bool,
}

impl Parsed {
    /// One for each byte of the `code` that was parsed.
    pub fn rereadings(&self, code: &[u8]) -> Vec<Rereading> {
        let mut found = Findings {
            hidden: self.evaluated.clone(),
            assignments: Vec::from_iter(
                self.assignments.iter().map(|(name, value)| (&code[name.clone()], value.clone())),
            ),
            variables: names(EVALUATED_VARIABLES.as_bytes()).collect(),
            ..Findings::default()
        };
        let arrays = BTreeSet::from_iter(self.arrays.iter().map(|(name, _)| &code[name.clone()]));
        self.commands.iter().for_each(|words| found.note_command(code, words, &arrays));
        self.commands.iter().for_each(|words| found.note_passing(self, code, words));
        for (name, subscript) in &self.arrays {
            if !found.associative.contains(&code[name.clone()]) {
                found.hidden.extend(subscript.clone());
            }
        }
        let is_open =
            |extent: &Extent| code[extent.clone()].iter().any(|it| !b"0123456789 ".contains(it));
        let is_in_doubt = found.is_in_doubt || found.hidden.iter().any(is_open);
        let mut rereadings =
            vec![if is_in_doubt { Rereading::Perhaps } else { Rereading::Never }; code.len()];
        let expanded = found.asked.iter().flat_map(Extent::clone).filter(|&at| {
            code[at] == b'$' && matches!(self.places[at], Place::Bare | Place::Double)
        });
        let expanded = BTreeSet::from_iter(expanded.filter_map(|at| names(&code[at..]).next()));
        let handed_on = found.assignments.iter().filter(|(name, _)| expanded.contains(name));
        for extent in found.asked.iter().chain(handed_on.map(|(_, value)| value)) {
            self.outside_substitutions(extent).for_each(|at| rereadings[at] = Rereading::Asked);
        }
        for extent in &found.literal {
            self.outside_substitutions(extent).for_each(|at| rereadings[at] = Rereading::Hidden);
        }
        loop {
            while let Some(extent) = found.hidden.pop() {
                // What `wc` is given does not come out of it.
                if names(&code[extent.clone()]).all(|name| name != b"wc") {
                    let printed = found.printed.extract_if(.., |word| extent.contains(&word.start));
                    found.hidden.extend(printed);
                }
                for at in self.outside_substitutions(&extent) {
                    rereadings[at] = Rereading::Hidden;
                    // `${#name}` is a length, whatever the variable holds.
                    let before = &code[..at];
                    let is_number = code[at].is_ascii_digit()
                        && !before.ends_with(b"$")
                        && !before.ends_with(b"${");
                    if !before.last().is_some_and(is_in_name)
                        && !before.ends_with(b"{#")
                        && !is_number
                    {
                        found.variables.extend(code[at..].split(|byte| !is_in_name(byte)).next());
                    }
                }
            }
            let evaluated =
                (found.assignments).extract_if(.., |(name, _)| found.variables.contains(name));
            found.hidden.extend(evaluated.map(|(_, value)| value));
            if found.hidden.is_empty() {
                return rereadings;
            }
        }
    }

    /// Only the output of a command substitution is read again, and not its own words.
    fn outside_substitutions(&self, extent: &Extent) -> impl Iterator<Item = usize> {
        extent.clone().filter(|&at| self.depths[at] <= self.depths[extent.start])
    }
}

impl<'code> Findings<'code> {
    fn note_command(&mut self, code: &'code [u8], words: &[Extent], arrays: &BTreeSet<&[u8]>) {
        let texts = Vec::from_iter(words.iter().map(|word| unquoted(&code[word.clone()])));
        let texts = Vec::from_iter(texts.iter().map(|word| text(word)));
        let is_prefix = |word: &&&str| is_among(word, "command builtin -p --");
        let skipped = texts.iter().take_while(is_prefix).count();
        let (words, texts) = (&words[skipped..], &texts[skipped..]);
        let Some((&program, options)) = texts.split_first() else { return };
        let mut valued = "";
        for (index, word) in words.iter().enumerate().skip(1) {
            let (before, own) = (texts[index - 1], texts[index]);
            let after = texts.get(index + 1).copied().unwrap_or_default();
            let is_hidden = match program {
                "let" | "unset" | "trap" | "compgen" | "mapfile" | "readarray" => true,
                "getopts" => index == 2,
                "read" => !is_among(valued, "d i n N p t u"),
                "wait" => valued == "p",
                "printf" => (index == 2 && before == "-v") || (index == 1 && own.starts_with("-v")),
                "test" | "[" => before == "-v",
                "[[" => {
                    before == "-v" || is_among(before, COMPARISONS) || is_among(after, COMPARISONS)
                }
                _ => false,
            };
            // A value in the place of the format could itself begin with `-v`.
            self.is_in_doubt |= program == "printf" && index == 1 && is_in_name(&code[word.start]);
            valued = own
                .strip_prefix('-')
                .and_then(|own| own.get(own.len().checked_sub(1)?..))
                .unwrap_or("");
            let is_shell_code = before.starts_with('-')
                && before.ends_with('c')
                && texts[..index]
                    .iter()
                    .any(|word| is_among(text(file_name(word.as_bytes())), SHELLS));
            if is_hidden {
                self.note_hidden(code, word.clone(), program);
            } else if is_shell_code || is_among(program, "eval ssh") {
                self.asked.push(word.clone());
            }
        }
        if is_among(program, "declare typeset local export readonly") {
            let flags = options.iter().filter_map(|word| word.strip_prefix('-'));
            let flags = String::from_iter(flags);
            words[1..].iter().for_each(|word| self.note_declaration(code, word, &flags, arrays));
        }
    }

    /// Notes the ways other than `=` by which a command's words reach a variable.
    fn note_passing(&mut self, parsed: &Parsed, code: &'code [u8], words: &[Extent]) {
        let written = |word: &Extent| &code[word.clone()];
        let Some((first, arguments)) = words.split_first() else { return };
        let program = text(written(first));
        match arguments {
            [option, name, values @ ..] if program == "printf" && written(option) == b"-v" => {
                self.assignments.extend(values.iter().map(|value| (written(name), value.clone())));
            }
            _ if is_among(program, PRINTERS) => self.printed.extend_from_slice(arguments),
            _ if program == "read" => {
                let given = parsed
                    .here_strings
                    .iter()
                    .filter(|(command, _)| command.contains(&first.start));
                let piped = parsed.pipelines.iter().filter(|pipeline| {
                    pipeline.stages[1..].iter().any(|stage| stage.extent.contains(&first.start))
                });
                let feeding = piped.flat_map(|pipeline| {
                    self.printed
                        .iter()
                        .filter(|word| pipeline.stages[0].extent.contains(&word.start))
                });
                let values = Vec::from_iter(given.map(|(_, value)| value).chain(feeding).cloned());
                for name in arguments {
                    self.assignments
                        .extend(values.iter().map(|value| (written(name), value.clone())));
                }
            }
            _ if program == "set"
                || parsed.functions.iter().any(|name| written(name) == written(first)) =>
            {
                let values = arguments.iter().skip_while(|word| written(word) == b"--").cloned();
                self.assignments.extend(b"123456789".chunks(1).zip(values));
            }
            _ => {}
        }
    }

    /// A word that is only a name sets or tests that variable, and does not evaluate its value. A
    /// trap expands its variables as any code does.
    fn note_hidden(&mut self, code: &[u8], word: Extent, program: &str) {
        if is_among(program, "let [[") || code[word.clone()].contains(&b'$') && program != "trap" {
            self.hidden.push(word);
        } else {
            self.literal.push(word);
        }
    }

    fn note_declaration(
        &mut self,
        code: &'code [u8],
        word: &Extent,
        flags: &str,
        arrays: &BTreeSet<&[u8]>,
    ) {
        let equals = code[word.clone()].iter().position(|&byte| byte == b'=');
        let target = word.start..equals.map_or(word.end, |equals| word.start + equals);
        let value = target.end..word.end;
        let start = target.clone().find(|&at| is_in_name(&code[at])).unwrap_or(target.end);
        let name =
            start..(start..target.end).find(|&at| !is_in_name(&code[at])).unwrap_or(target.end);
        let named = &code[name.clone()];
        if flags.contains('A') {
            self.associative.insert(named);
            let (before, after) = code.split_at(word.start);
            self.is_in_doubt |= before.iter().any(|byte| b"[(&|{".contains(byte))
                || names(before).any(|name| is_among(text(name), "then do case"))
                || names(after).any(|name| name == b"unset");
        }
        if flags.contains(['i', 'n']) {
            self.variables.insert(named);
        }
        // A quoted value that begins with a parenthesis is parsed as the list of an array.
        let is_array = flags.contains(['a', 'A']) || arrays.contains(named);
        let is_bare_list = is_in_name(&code[word.start]) && code[value.clone()].starts_with(b"=(");
        if is_array && !is_bare_list {
            self.literal.push(value.clone());
        }
        // In `name[key=value]`, the first `=` is still in the subscript.
        let has_subscript = code[target.clone()].contains(&b'[');
        self.note_hidden(code, if has_subscript { word.clone() } else { target }, "declare");
        self.assignments.push((named, value));
    }
}
