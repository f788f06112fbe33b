//! GNU parallel's flags for how input becomes arguments, or is cut into blocks.

use std::convert::Infallible;
use std::ffi::OsString;

use anyhow::{Result, bail, ensure};
use clap::ValueHint;

use crate::formats::batch::{ArgumentRules, BlockSize, Cutting, Dialect, Grouping};
use crate::formats::pattern::Pattern;
use crate::formats::quantity::parse_bytes;
use crate::model::Bytes;

const HEADING: &str = "Arguments, as in GNU parallel";
const USUAL_BLOCK: usize = 1 << 20;
const LARGEST_BLOCK: Bytes = Bytes::gibibytes(2);
/// The flags that are about arguments, of which the jobs of `--pipe` have none.
const OF_ARGUMENTS: [&str; 8] =
    ["colsep", "null", "delimiter", "arg_file", "link", "replace", "many", "many_words"];

#[derive(clap::Args)]
pub struct ArgumentFlags {
    /// Split each argument into {1}, {2} and so on at this regular expression
    #[arg(long, short = 'C', value_name = "REGEX", value_parser = parse_column_separator, help_heading = HEADING)]
    colsep: Option<Pattern>,
    /// Arguments in files and on standard input end in NUL, as from `find -print0`
    #[arg(long, short = '0', help_heading = HEADING)]
    null: bool,
    /// Arguments end in this text, which may have escapes such as \t
    #[arg(long, short, value_name = "TEXT", value_parser = Escaped::parse_filled, allow_hyphen_values = true, conflicts_with = "null", help_heading = HEADING)]
    delimiter: Option<Escaped>,
    /// Read a list of arguments from this file, as `:::: FILE` does
    #[arg(long, short, value_name = "FILE", value_hint = ValueHint::AnyPath, help_heading = HEADING)]
    pub arg_file: Vec<OsString>,
    /// Take the lists side by side, and start the shorter ones again
    #[arg(long, alias = "xapply", help_heading = HEADING)]
    link: bool,
    /// With `:`, the first line of each list names its columns, as in {sample}
    #[arg(long, value_name = ":", value_parser = parse_header, help_heading = HEADING)]
    header: Option<()>,
    /// Write this in the command in place of {}
    #[arg(long, short = 'I', value_name = "TEXT", value_parser = super::batch::parse_filled, help_heading = HEADING)]
    replace: Option<String>,
    /// Allow further placeholders, such as {+.}, {..}, {%suffix} and {/old/new}
    #[arg(long, help_heading = HEADING)]
    plus: bool,
    /// Give each job up to N arguments
    #[arg(long, short = 'n', value_name = "N", help_heading = HEADING)]
    max_args: Option<usize>,
    /// As -n, and repeat a word with {} in it for each; under --pipe, N records
    #[arg(long, short = 'N', value_name = "N", conflicts_with = "max_args", help_heading = HEADING)]
    max_replace_args: Option<usize>,
    /// As -X, but without repeating words. Both leave no core without a job
    #[arg(long, short = 'm', help_heading = HEADING)]
    many: bool,
    /// Give each job as many arguments as fit, and repeat a word with {} for each
    #[arg(long, short = 'X', conflicts_with = "many", help_heading = HEADING)]
    many_words: bool,
    /// Cut standard input into blocks, and give each to a job as its own
    #[arg(long, conflicts_with_all = OF_ARGUMENTS, conflicts_with = "after", help_heading = HEADING)]
    pub pipe: bool,
    /// Under --pipe, the size of a block [default: 1M]
    #[arg(long, alias = "block-size", value_name = "SIZE", value_parser = parse_block, requires = "pipe", help_heading = HEADING)]
    block: Option<usize>,
    /// Under --pipe, a record starts with this text
    #[arg(long, value_name = "TEXT", value_parser = Escaped::parse, allow_hyphen_values = true, requires = "pipe", help_heading = HEADING)]
    recstart: Option<Escaped>,
    /// Under --pipe, a record ends with this text [default: \n, unless --recstart is given]
    #[arg(long, value_name = "TEXT", value_parser = Escaped::parse, allow_hyphen_values = true, requires = "pipe", help_heading = HEADING)]
    recend: Option<Escaped>,
}

/// The bytes that a text with escapes stands for.
#[derive(Clone)]
struct Escaped(Vec<u8>);

impl ArgumentFlags {
    /// `slots` is how many jobs are expected to run at once.
    pub fn rules(&self, slots: usize, has_bare_null: bool) -> Result<ArgumentRules> {
        let delimiter = self.delimiter.clone().map(|it| it.0);
        ensure!(
            !(has_bare_null && (self.pipe || delimiter.is_some())),
            "-0 cannot be used with --delimiter or --pipe\n  help: leave one of them out"
        );
        let (most_rows, spreads) =
            (self.max_args.or(self.max_replace_args), self.many || self.many_words);
        let is_grouped = (spreads || most_rows.is_some()) && !self.pipe;
        let repeats = self.many_words || self.max_replace_args.is_some();
        Ok(ArgumentRules {
            columns: self.colsep.clone(),
            delimiter: delimiter.or((self.null || has_bare_null).then(|| vec![0])),
            files: self.arg_file.clone(),
            is_linked: self.link,
            has_header: self.header.is_some(),
            grouping: is_grouped.then_some(Grouping { most_rows, spreads }),
            dialect: Dialect {
                replacement: self.replace.clone().filter(|it| it != "{}").map(String::into_bytes),
                has_plus: self.plus,
                is_grouped,
                repeats_words: is_grouped && repeats && most_rows != Some(0),
                slots,
                ..Dialect::default()
            },
        })
    }

    /// `None` without `--pipe`.
    pub fn cutting(&self) -> Result<Option<Cutting>> {
        let record_start = self.recstart.clone().map(|it| it.0);
        let usual_end = || Vec::from_iter(record_start.is_none().then_some(b'\n'));
        let record_end = self.recend.clone().map_or_else(usual_end, |it| it.0);
        let record_start = record_start.unwrap_or_default();
        let size = match self.max_args.or(self.max_replace_args) {
            _ if !self.pipe => return Ok(None),
            None => BlockSize::Bytes(self.block.unwrap_or(USUAL_BLOCK)),
            Some(0) => {
                bail!("under --pipe, a block cannot have 0 records\n  help: write -N 1 or more")
            }
            Some(_) if record_end.is_empty() && record_start.is_empty() => {
                bail!(
                    "-N counts records, but nothing ends one\n  help: use --block, or give --recend"
                )
            }
            Some(count) => BlockSize::Records(count),
        };
        Ok(Some(Cutting { size, record_end, record_start, has_header: self.header.is_some() }))
    }
}

fn parse_column_separator(text: &str) -> Result<Pattern> {
    let pattern = Pattern::new(text)?;
    if pattern.is_match(b"") || text == "." {
        bail!("as a regular expression this matches everywhere: escape it, as in '\\|'");
    }
    Ok(pattern)
}

fn parse_header(text: &str) -> Result<(), &'static str> {
    if text == ":" { Ok(()) } else { Err("write `--header :`, which takes the first line") }
}

/// In GNU parallel, `k`, `m` and `g` are powers of 1,000.
fn parse_block(text: &str) -> Result<usize, String> {
    let decimal =
        [("k", 1e3), ("m", 1e6), ("g", 1e9), ("", 1.0)].into_iter().find_map(|(unit, factor)| {
            Some(Bytes((text.strip_suffix(unit)?.parse::<f64>().ok()? * factor) as u64))
        });
    let size = decimal.map_or_else(|| parse_bytes(text), Ok)?;
    match (Bytes(1)..=LARGEST_BLOCK).contains(&size) {
        true => Ok(size.0 as usize),
        false => Err(format!("write a size from 1 byte to {LARGEST_BLOCK}")),
    }
}

impl Escaped {
    fn parse(text: &str) -> Result<Self, Infallible> {
        Ok(Self(unescape(text.as_bytes())))
    }

    fn parse_filled(text: &str) -> Result<Self, &'static str> {
        if text.is_empty() { Err("it is empty") } else { Ok(Self(unescape(text.as_bytes()))) }
    }
}

/// Reads `\t`, `\n`, `\r` and octal numbers of one or three digits, as GNU parallel does.
pub fn unescape(mut text: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    loop {
        let byte;
        (byte, text) = match *text {
            [] => return bytes,
            [b'\\', b't', ..] => (b'\t', &text[2..]),
            [b'\\', b'n', ..] => (b'\n', &text[2..]),
            [b'\\', b'r', ..] => (b'\r', &text[2..]),
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', ..] => {
                ((high - b'0') * 64 + (middle - b'0') * 8 + (low - b'0'), &text[4..])
            }
            [b'\\', digit @ b'0'..=b'7', ..] => (digit - b'0', &text[2..]),
            [byte, ..] => (byte, &text[1..]),
        };
        bytes.push(byte);
    }
}
