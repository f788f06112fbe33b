//! Lists, pipelines and commands. Every step gives `None` at code that it cannot follow.
//!
//! It accepts some code that bash refuses, since bash will then say what is wrong.

use std::mem;

use super::words::Subscript;
use super::{Extent, Parsed, Pipeline, Place, Stage, unquoted};

/// Deeper code is not followed, so that it cannot overflow the stack.
const DEEPEST_NESTING: u8 = 64;

/// The longer of two that begin alike comes first.
const REDIRECTIONS: [&str; 12] =
    ["<<<", "<<-", "&>>", "<<", ">>", "&>", ">&", "<&", ">|", "<>", "<", ">"];

pub(super) struct Parser<'code> {
    /// It ends early while the inside of backticks or of a here-document is read.
    pub code: &'code [u8],
    pub at: usize,
    pub parsed: Parsed,
    /// Here-documents whose text begins on the next line.
    pub awaited: Vec<HereDocument>,
    pub substitutions: u8,
    nesting: u8,
}

pub(super) struct HereDocument {
    delimiter: Vec<u8>,
    strips_tabs: bool,
    is_expanded: bool,
}

impl Parsed {
    pub fn of(code: &[u8]) -> Self {
        let (places, depths) = (vec![Place::Bare; code.len()], vec![0; code.len()]);
        let parsed = Self { places, depths, ..Self::default() };
        let mut parser =
            Parser { code, at: 0, parsed, awaited: Vec::new(), substitutions: 0, nesting: 0 };
        parser.parsed.is_whole = parser.list().is_some() && parser.rest().is_empty();
        if !parser.parsed.is_whole {
            parser.cover(0..code.len(), Place::Unknown);
        }
        parser.parsed
    }
}

impl<'code> Parser<'code> {
    pub fn rest(&self) -> &'code [u8] {
        &self.code[self.at..]
    }

    pub fn take(&mut self, text: &str) -> bool {
        let is_next = self.rest().starts_with(text.as_bytes());
        self.at += if is_next { text.len() } else { 0 };
        is_next
    }

    pub fn expect(&mut self, text: &str) -> Option<()> {
        self.take(text).then_some(())
    }

    fn is_at_keyword(&self, keyword: &str) -> bool {
        let after = self.rest().strip_prefix(keyword.as_bytes());
        after.is_some_and(|after| after.first().is_none_or(|byte| b" \t\n;&|()<>".contains(byte)))
    }

    fn take_keyword(&mut self, keyword: &str) -> bool {
        self.is_at_keyword(keyword) && self.take(keyword)
    }

    /// Sets the place of all but the escaped bytes.
    pub fn cover(&mut self, extent: Extent, place: Place) {
        let places = self.parsed.places[extent].iter_mut();
        places.filter(|old| **old != Place::Escaped).for_each(|old| *old = place);
    }

    pub fn nested<Found>(
        &mut self,
        step: impl FnOnce(&mut Self) -> Option<Found>,
    ) -> Option<Found> {
        if self.nesting == DEEPEST_NESTING {
            return None;
        }
        self.nesting += 1;
        let found = step(self);
        self.nesting -= 1;
        found
    }

    /// Takes `step` over `extent` as if that were all of the code.
    pub fn within(
        &mut self,
        extent: Extent,
        step: impl FnOnce(&mut Self) -> Option<()>,
    ) -> Option<()> {
        let outside = (self.code, self.at, mem::take(&mut self.awaited));
        (self.code, self.at) = (&self.code[..extent.end], extent.start);
        let is_whole = step(self).is_some() && self.rest().is_empty();
        (self.code, self.at, self.awaited) = outside;
        is_whole.then_some(())
    }

    fn line(&self) -> &'code [u8] {
        self.rest().split(|&byte| byte == b'\n').next().unwrap_or_default()
    }

    /// Moves over blanks and a comment, up to the end of the line.
    fn skip_blanks(&mut self) {
        while self.take(" ") || self.take("\t") || self.take("\\\n") {}
        if self.rest().starts_with(b"#") {
            let end = self.at + self.line().len();
            self.cover(self.at..end, Place::Fragile);
            self.at = end;
        }
    }

    pub fn skip_lines(&mut self) {
        self.skip_blanks();
        while self.take("\n") {
            for document in mem::take(&mut self.awaited) {
                self.here_document(&document);
            }
            self.skip_blanks();
        }
    }

    fn here_document(&mut self, document: &HereDocument) {
        let (start, mut joined) = (self.at, Vec::<u8>::new());
        while !self.rest().is_empty() {
            let line = self.line();
            self.at += line.len();
            self.take("\n");
            joined.extend(line);
            let backslashes = line.iter().rev().take_while(|&&byte| byte == b'\\').count();
            if document.is_expanded && backslashes % 2 == 1 {
                joined.pop();
                continue;
            }
            let tabs = joined.iter().take_while(|&&byte| document.strips_tabs && byte == b'\t');
            if joined[tabs.count()..] == document.delimiter {
                break;
            }
            joined.clear();
        }
        // The text is read only for its escapes and its arithmetic, so a flaw in it does no harm.
        let pipelines = self.parsed.pipelines.len();
        if document.is_expanded {
            self.within(start..self.at, |parser| parser.expanded_text(None));
        } else {
            self.within(start..self.at, |parser| parser.escaped_text(None));
        }
        self.parsed.pipelines.truncate(pipelines);
        self.cover(start..self.at, Place::Fragile);
    }

    /// Reads commands up to whatever closes the construct that they are in.
    pub fn list(&mut self) -> Option<()> {
        loop {
            self.skip_lines();
            if matches!(self.rest(), [] | [b')', ..] | [b';', b';' | b'&', ..])
                || ["}", "fi", "done", "esac"].iter().any(|word| self.is_at_keyword(word))
            {
                return Some(());
            }
            let is_separator = [";", "&&", "||"].iter().any(|operator| self.take(operator))
                || ["then", "elif", "else", "do", "!"].iter().any(|word| self.take_keyword(word));
            if is_separator {
                continue;
            }
            if self.take_keyword("time") {
                self.skip_blanks();
                self.take_keyword("-p");
                self.skip_blanks();
                self.take_keyword("--");
            } else if self.take_keyword("coproc")
                || (!self.rest().starts_with(b"&>") && self.take("&"))
            {
                self.parsed.is_entangled = true;
            } else {
                self.pipeline()?;
            }
        }
    }

    fn list_until(&mut self, closer: &str) -> Option<()> {
        self.list()?;
        self.expect(closer)
    }

    fn pipeline(&mut self) -> Option<()> {
        let mut stages = vec![self.nested(Self::command)?];
        while !self.rest().starts_with(b"||") && (self.take("|&") || self.take("|")) {
            self.skip_lines();
            stages.push(self.nested(Self::command)?);
        }
        self.parsed.pipelines.push(Pipeline { stages, is_substituted: self.substitutions > 0 });
        Some(())
    }

    /// Also moves over the blanks that follow it.
    fn command(&mut self) -> Option<Stage> {
        let start = self.at;
        if self.rest().starts_with(b"((") {
            self.arithmetic(b'(', b')')?;
        } else if self.take("(") {
            self.list_until(")")?;
        } else if self.take_keyword("{") {
            self.list_until("}")?;
        } else if self.take_keyword("if") {
            self.list_until("fi")?;
        } else if self.take_keyword("while") || self.take_keyword("until") {
            self.list_until("done")?;
        } else if self.take_keyword("for") || self.take_keyword("select") {
            self.for_loop()?;
        } else if self.take_keyword("case") {
            self.case()?;
        } else if self.is_at_keyword("[[") {
            self.conditional()?;
        } else if self.take_keyword("function") {
            self.skip_blanks();
            let name = self.word(Subscript::Never)?;
            return self.function(start, name);
        } else {
            return self.simple_command();
        }
        let mut end = self.at;
        self.skip_blanks();
        while self.redirection(start)? {
            end = self.at;
            self.skip_blanks();
        }
        Some(Stage { extent: start..end, is_simple: false })
    }

    /// Reads what follows the name of a function that is being defined.
    fn function(&mut self, start: usize, name: Extent) -> Option<Stage> {
        self.skip_blanks();
        if self.rest().starts_with(b"(") && self.rest()[1..].trim_ascii_start().starts_with(b")") {
            self.take("(");
            self.skip_blanks();
            self.expect(")")?;
        }
        self.skip_lines();
        self.parsed.functions.push(name);
        self.parsed.is_entangled = true;
        let body = self.nested(Self::command)?;
        Some(Stage { extent: start..body.extent.end, is_simple: false })
    }

    fn simple_command(&mut self) -> Option<Stage> {
        let (start, mut end) = (self.at, self.at);
        let mut words = Vec::new();
        loop {
            if !self.redirection(start)? {
                if !self.is_at_word() {
                    break;
                }
                let is_first = words.is_empty();
                let word =
                    self.word(if is_first { Subscript::AfterName } else { Subscript::Never })?;
                let text = &self.code[word.clone()];
                // `{name[subscript]}>file` keeps the descriptor in an array.
                if text.starts_with(b"{") && text.ends_with(b"]}") {
                    self.parsed.evaluated.push(word.clone());
                }
                if !(is_first && self.note_assignment(word.clone())) {
                    words.push(word);
                }
            }
            end = self.at;
            self.skip_blanks();
        }
        if self.rest().starts_with(b"(") {
            let is_definition =
                words.len() == 1 && self.rest()[1..].trim_ascii_start().starts_with(b")");
            return if is_definition { self.function(start, words.remove(0)) } else { None };
        }
        self.parsed.commands.push(words);
        (end > start).then_some(Stage { extent: start..end, is_simple: true })
    }

    /// Says whether there was one. Its command begins at `start`.
    fn redirection(&mut self, start: usize) -> Option<bool> {
        let digits = self.rest().iter().take_while(|byte| byte.is_ascii_digit()).count();
        let after = &self.rest()[digits..];
        let found =
            REDIRECTIONS.into_iter().find(|operator| after.starts_with(operator.as_bytes()));
        let Some(operator) = found else { return Some(false) };
        if matches!(after, [b'<' | b'>', b'(', ..]) {
            return Some(false);
        }
        self.at += digits + operator.len();
        self.skip_blanks();
        let target = self.word(Subscript::Never)?;
        match operator {
            ">" | ">|" | "&>" => self.parsed.overwritten.push(target),
            "<<<" => self.parsed.here_strings.push((start..self.at, target)),
            // Bash expands this word again if it is no number.
            ">&" => self.parsed.evaluated.push(target),
            "<<" | "<<-" => {
                let written = &self.code[target.clone()];
                let delimiter = unquoted(written);
                let is_expanded = delimiter == written;
                let strips_tabs = operator == "<<-";
                self.awaited.push(HereDocument { delimiter, strips_tabs, is_expanded });
                self.cover(target, Place::Fragile);
                self.parsed.is_entangled = true;
            }
            _ => {}
        }
        Some(true)
    }

    fn for_loop(&mut self) -> Option<()> {
        self.skip_blanks();
        if self.rest().starts_with(b"((") {
            self.arithmetic(b'(', b')')?;
        } else {
            let name = self.word(Subscript::Never)?;
            self.skip_lines();
            if self.take_keyword("in") {
                self.skip_blanks();
                while self.is_at_word() {
                    let value = self.word(Subscript::Never)?;
                    self.parsed.assignments.push((name.clone(), value));
                    self.skip_blanks();
                }
            }
        }
        self.skip_blanks();
        self.take(";");
        self.skip_lines();
        let closer = if self.take_keyword("{") { "}" } else { "done" };
        self.list_until(closer)
    }

    fn case(&mut self) -> Option<()> {
        self.skip_blanks();
        self.word(Subscript::Never)?;
        self.skip_lines();
        self.expect("in")?;
        loop {
            self.skip_lines();
            if self.take_keyword("esac") {
                return Some(());
            }
            self.take("(");
            loop {
                self.skip_blanks();
                self.word(Subscript::Never)?;
                self.skip_blanks();
                if !self.take("|") {
                    break;
                }
            }
            self.expect(")")?;
            self.list()?;
            [";;&", ";;", ";&"].iter().any(|ending| self.take(ending));
        }
    }

    /// Inside `[[ ... ]]`, operators are no pipes or redirections.
    fn conditional(&mut self) -> Option<()> {
        let mut words: Vec<Extent> = Vec::new();
        while !self.take_keyword("]]") {
            if words.last().is_some_and(|last| &self.code[last.clone()] == b"=~") {
                words.push(self.regular_expression()?);
            } else if self.is_at_word() {
                words.push(self.word(Subscript::Never)?);
            } else if !["&", "|", "(", ")", "<", ">"].iter().any(|operator| self.take(operator)) {
                return None;
            }
            self.skip_lines();
        }
        self.parsed.commands.push(words);
        Some(())
    }
}
