//! A regular expression that a user may write.

use std::ops::Deref;

use regex::bytes::{Regex, RegexBuilder};

/// It matches bytes, since neither a job's output nor a file's name need be UTF-8.
/// Two are equal if they were written alike.
#[derive(Clone, Debug)]
pub struct Pattern(Regex);

impl Pattern {
    pub fn new(text: &str) -> Result<Self, regex::Error> {
        RegexBuilder::new(text).unicode(false).build().map(Self)
    }
}

impl Deref for Pattern {
    type Target = Regex;

    fn deref(&self) -> &Regex {
        &self.0
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}
