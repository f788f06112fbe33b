//! Words, with their quotes and expansions.

use std::mem;

use super::parser::Parser;
use super::{Extent, Place, is_in_name};

/// Where a `[` in a word begins a subscript, in which blanks do not end the word.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Subscript {
    Never,
    /// As in `name[subscript]=value`.
    AfterName,
}

impl Parser<'_> {
    pub(super) fn is_at_word(&self) -> bool {
        match self.rest() {
            [b'<' | b'>', b'(', ..] => true,
            [byte, ..] => !b" \t\n;&|()<>".contains(byte),
            [] => false,
        }
    }

    fn name_at(&self, start: usize) -> Extent {
        start..start + self.code[start..].iter().take_while(|byte| is_in_name(byte)).count()
    }

    /// There must be one.
    pub(super) fn word(&mut self, subscript: Subscript) -> Option<Extent> {
        let name = self.name_at(self.at);
        self.at = name.end;
        if subscript == Subscript::AfterName && !name.is_empty() && self.rest().starts_with(b"[") {
            self.subscript(name.clone())?;
        }
        if !name.is_empty() && (self.take("=(") || self.take("+=(")) {
            self.nested(|parser| parser.array(name.clone()))?;
        }
        while self.is_at_word() {
            match self.rest() {
                [b'<' | b'>', b'(', ..] => self.substitution()?,
                [b'?' | b'*' | b'+' | b'@' | b'!', b'(', ..] => {
                    self.at += 1;
                    self.bracketed(b'(', b')')?;
                }
                _ => self.part()?,
            }
        }
        (self.at > name.start).then_some(name.start..self.at)
    }

    /// The word after `=~`, of which parentheses and bars are a part.
    pub(super) fn regular_expression(&mut self) -> Option<Extent> {
        let start = self.at;
        loop {
            if self.rest().starts_with(b"(") {
                self.bracketed(b'(', b')')?;
            } else if self.is_at_word() || self.rest().starts_with(b"|") {
                self.part()?;
            } else {
                return Some(start..self.at);
            }
        }
    }

    /// Says whether the word is an assignment.
    pub(super) fn note_assignment(&mut self, word: Extent) -> bool {
        let name = self.name_at(word.start);
        let is_assignment = !name.is_empty()
            && matches!(self.code[name.end..word.end], [b'=' | b'[', ..] | [b'+', b'=', ..]);
        if is_assignment {
            self.parsed.assignments.push((name.clone(), name.end..word.end));
        }
        is_assignment
    }

    fn subscript(&mut self, array: Extent) -> Option<()> {
        let inside = self.bracketed(b'[', b']')?;
        self.parsed.arrays.push((array, Some(inside)));
        Some(())
    }

    /// Reads what follows `name=(`.
    fn array(&mut self, name: Extent) -> Option<()> {
        self.parsed.arrays.push((name.clone(), None));
        self.skip_lines();
        while !self.take(")") {
            if self.rest().starts_with(b"[") {
                self.subscript(name.clone())?;
            } else {
                self.word(Subscript::Never)?;
            }
            self.skip_lines();
        }
        Some(())
    }

    /// Moves over one byte, or over a whole quotation or expansion.
    fn part(&mut self) -> Option<()> {
        let start = self.at;
        if self.take("'") {
            self.at += self.rest().iter().position(|&byte| byte == b'\'')? + 1;
            self.cover(start..self.at, Place::Single);
        } else if self.take("$'") {
            self.escaped_text(Some(b'\''))?;
            self.cover(start..self.at, Place::Fragile);
        } else if self.take("\"") {
            self.nested(|parser| parser.expanded_text(Some(b'"')))?;
        } else if !self.expansion()? {
            self.at += 1;
        }
        Some(())
    }

    /// Moves over an escape or an expansion, and says whether there was one.
    fn expansion(&mut self) -> Option<bool> {
        let start = self.at;
        match self.rest() {
            // Bash joins the lines first, and may so find an expansion that is none here.
            [b'$', b'\\', b'\n', ..] | [b'$', b'(', b'\\', b'\n', b'(', ..] | [] => return None,
            [b'\\', _, ..] => self.escape(),
            [b'$', b'$', ..] => self.at += 2,
            [b'$', b'(', b'(', ..] => {
                self.at += 1;
                self.arithmetic(b'(', b')')?;
            }
            [b'$', b'[', ..] => {
                self.at += 1;
                self.arithmetic(b'[', b']')?;
            }
            [b'$', b'(', ..] => self.substitution()?,
            [b'$', b'{', ..] => {
                self.nested(Self::parameter)?;
                self.cover(start..self.at, Place::Fragile);
            }
            [b'`', ..] => self.backticks()?,
            _ => return Some(false),
        }
        Some(true)
    }

    fn escape(&mut self) {
        self.parsed.places[self.at + 1] = Place::Escaped;
        self.at += 2;
    }

    /// Reads text in which only backslashes are special, through `closer` or else to the end.
    pub(super) fn escaped_text(&mut self, closer: Option<u8>) -> Option<()> {
        while self.rest().first() != closer.as_ref() {
            match self.rest() {
                [] => return None,
                [b'\\', _, ..] => self.escape(),
                _ => self.at += 1,
            }
        }
        self.at += usize::from(closer.is_some());
        Some(())
    }

    /// Reads text as in double quotes, through `closer` or else to the end.
    pub(super) fn expanded_text(&mut self, closer: Option<u8>) -> Option<()> {
        while self.rest().first() != closer.as_ref() {
            if !self.expansion()? {
                self.parsed.places[self.at] = Place::Double;
                self.at += 1;
            }
        }
        self.at += usize::from(closer.is_some());
        Some(())
    }

    /// Moves from an `opener` through its `closer`, and returns what is between them.
    fn bracketed(&mut self, opener: u8, closer: u8) -> Option<Extent> {
        self.at += 1;
        let (start, mut depth) = (self.at, 1);
        while depth > 0 {
            let byte = *self.rest().first()?;
            depth += i64::from(byte == opener) - i64::from(byte == closer);
            self.nested(Self::part)?;
        }
        Some(start..self.at - 1)
    }

    pub(super) fn arithmetic(&mut self, opener: u8, closer: u8) -> Option<()> {
        let inside = self.bracketed(opener, closer)?;
        self.cover(inside.clone(), Place::Fragile);
        self.parsed.evaluated.push(inside);
        Some(())
    }

    /// Reads `${...}`.
    fn parameter(&mut self) -> Option<()> {
        self.at += 2;
        let is_indirect = self.take("!");
        self.take("#");
        let name = self.name_at(self.at);
        self.at = name.end;
        if self.rest().starts_with(b"[") {
            self.subscript(name.clone())?;
        }
        let operation = self.at;
        while !self.take("}") {
            self.part()?;
        }
        match self.code[operation..self.at] {
            [b':', b'-' | b'+' | b'?', ..] => {}
            [b':', b'=', ..] | [b'=', ..] => {
                self.parsed.assignments.push((name, operation..self.at));
            }
            [b':', ..] => self.parsed.evaluated.push(operation..self.at),
            [b'@', b'P', ..] => self.parsed.evaluated.push(name),
            _ if is_indirect && name.end == operation => self.parsed.evaluated.push(name),
            _ => {}
        }
        Some(())
    }

    /// Reads `$(...)`, `<(...)` or `>(...)`.
    fn substitution(&mut self) -> Option<()> {
        self.at += 2;
        let outer = mem::take(&mut self.awaited);
        self.substituted_list()?;
        self.awaited.splice(0..0, outer);
        self.expect(")")
    }

    fn backticks(&mut self) -> Option<()> {
        self.at += 1;
        let start = self.at;
        self.escaped_text(Some(b'`'))?;
        let inside = start..self.at - 1;
        // Bash drops these backslashes before it reads the inside, which then has other offsets.
        let is_changed = |pair: &[u8]| matches!(pair, [b'\\', b'\\' | b'$' | b'`' | b'"']);
        if !self.code[inside.clone()].windows(2).any(is_changed) {
            self.within(inside.clone(), Self::substituted_list)?;
        }
        self.cover(inside, Place::Fragile);
        Some(())
    }

    fn substituted_list(&mut self) -> Option<()> {
        let start = self.at;
        self.substitutions += 1;
        let followed = self.nested(Self::list);
        self.substitutions -= 1;
        let depths = self.parsed.depths[start..self.at].iter_mut();
        depths.for_each(|depth| *depth = depth.saturating_add(1));
        followed
    }
}
