//! Bash's grammar, as far as corun needs it to put values into code and to add to that code.
//!
//! `parser` and `words` find the constructs. `evaluation` says which text bash reads a second time,
//! and `pipes` keeps a reader that leaves early from failing its pipeline.

mod evaluation;
mod parser;
pub mod pipes;
mod words;

use std::ops::Range;

pub use self::evaluation::Rereading;

/// Offsets into the code.
pub type Extent = Range<usize>;

/// What surrounds one byte of code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Bare,
    Single,
    Double,
    /// It follows a backslash that quotes it.
    Escaped,
    /// Backticks, `${...}`, `$'...'`, arithmetic, comments and here-documents, where quotes do not protect.
    Fragile,
    /// The code has a syntax error before it ends, or syntax that is not followed here.
    Unknown,
}

/// The constructs of a piece of code.
#[derive(Debug, Default)]
pub struct Parsed {
    /// One for each byte.
    pub places: Vec<Place>,
    /// Whether all of the code was understood. If not, the lists below may lack entries.
    pub is_whole: bool,
    /// Every command is in one, even if it stands alone.
    pub pipelines: Vec<Pipeline>,
    /// The targets of `>`, `>|` and `&>`.
    pub overwritten: Vec<Extent>,
    /// It has a function, a background job or a here-document, so a pipeline's own text does not
    /// tell what it runs, or what runs beside it.
    pub is_entangled: bool,
    /// How many command substitutions each byte is in.
    depths: Vec<u8>,
    /// The words of each simple command and each `[[ ... ]]`.
    commands: Vec<Vec<Extent>>,
    /// The names of the functions that it defines.
    functions: Vec<Extent>,
    /// Commands up to a `<<<`, each with the word after that.
    here_strings: Vec<(Extent, Extent)>,
    /// Names, with their values in assignments and `for` loops.
    assignments: Vec<(Extent, Extent)>,
    /// Names of arrays, with a subscript or a list that they are given.
    arrays: Vec<(Extent, Option<Extent>)>,
    /// Text that bash expands and then evaluates, whatever the command.
    evaluated: Vec<Extent>,
}

#[derive(Debug)]
pub struct Pipeline {
    pub stages: Vec<Stage>,
    /// It is inside a command substitution.
    pub is_substituted: bool,
}

#[derive(Debug)]
pub struct Stage {
    pub extent: Extent,
    /// It is a program with its arguments, and no loop, group or test.
    pub is_simple: bool,
}

impl Pipeline {
    pub fn extent(&self) -> Extent {
        self.stages[0].extent.start..self.stages[self.stages.len() - 1].extent.end
    }
}

/// `code` with each text put in at its offset. Texts for one offset keep their order.
pub fn insert(code: &[u8], mut insertions: Vec<(usize, &str)>) -> Vec<u8> {
    insertions.sort_by_key(|&(offset, _)| offset);
    let (mut output, mut copied) = (Vec::new(), 0);
    for (offset, text) in insertions {
        output.extend(&code[copied..offset]);
        output.extend(text.bytes());
        copied = offset;
    }
    output.extend(&code[copied..]);
    output
}

pub fn contains(code: &[u8], text: &str) -> bool {
    code.windows(text.len()).any(|window| window == text.as_bytes())
}

pub fn is_in_name(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_'
}

/// Every run of letters, digits and underscores.
pub fn names(code: &[u8]) -> impl Iterator<Item = &[u8]> {
    code.split(|byte| !is_in_name(byte)).filter(|name| !name.is_empty())
}

/// A word without its quotes and backslashes, which is exact enough to compare it with a name.
fn unquoted(word: &[u8]) -> Vec<u8> {
    word.iter().copied().filter(|byte| !br#"'"\"#.contains(byte)).collect()
}
