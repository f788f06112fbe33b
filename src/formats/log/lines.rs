//! The lines of a log, plain or gzipped, one at a time and within limits.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read, Take};

use flate2::read::MultiGzDecoder;

use crate::formats::{InputError, Origin, text};
use crate::model::Bytes;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const LONGEST_LINE: Bytes = Bytes::mebibytes(1);
const MOST_LINES: usize = 50_000_000;
/// Real logs grow 5 to 30 times when they are decompressed.
const LARGEST_EXPANSION: u64 = 250;
const ALWAYS_UNPACKED: Bytes = Bytes::mebibytes(16);

pub const CUT_SHORT: &str = "the log is cut short";

pub struct Lines<'input> {
    origin: Origin,
    reader: BufReader<Box<dyn Read + 'input>>,
    line: Vec<u8>,
    number: usize,
    records: usize,
}

impl<'input> Lines<'input> {
    pub fn new(origin: Origin, mut reader: impl Read + 'input) -> Result<Self, InputError> {
        let mut head = Vec::new();
        let peeked = reader.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut head);
        peeked.map_err(|error| text::unreadable(&origin, &error))?;
        let is_compressed = head == GZIP_MAGIC;
        let whole = Cursor::new(head).chain(reader);
        let reader: Box<dyn Read> = if is_compressed {
            let decoder = MultiGzDecoder::new(whole.take(u64::MAX));
            Box::new(text::decode(Decompressing { decoder, decompressed: 0 }))
        } else {
            Box::new(text::decode(whole))
        };
        let reader = BufReader::with_capacity(1 << 16, reader);
        Ok(Self { origin, reader, line: Vec::new(), number: 0, records: 0 })
    }

    /// Moves to the next line that holds something. False at the end.
    pub fn advance(&mut self) -> Result<bool, InputError> {
        loop {
            self.line.clear();
            self.number += 1;
            let mut limited = self.reader.by_ref().take(LONGEST_LINE.0 + 1);
            let length =
                limited.read_until(b'\n', &mut self.line).map_err(|error| self.broken(&error))?;
            if length == 0 {
                return Ok(false);
            }
            if length as u64 > LONGEST_LINE.0 {
                return Err(self.error(
                    format!("this line is longer than {LONGEST_LINE}"),
                    "give a text log with one job on each line, plain or gzipped",
                ));
            }
            if self.number > MOST_LINES {
                return Err(self.error(
                    "the log has more than 50,000,000 lines",
                    "take a shorter period, or leave out steps with sacct --allocations",
                ));
            }
            if let Some(&first) = self.line.trim_ascii_start().first() {
                self.records += usize::from(first != b';');
                return Ok(true);
            }
        }
    }

    /// Without its line end.
    pub fn current(&self) -> &[u8] {
        let ending = self.line.iter().rev().take_while(|byte| matches!(byte, b'\r' | b'\n'));
        &self.line[..self.line.len() - ending.count()]
    }

    /// A job's name may be in any encoding, and that should not cost the log.
    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.current())
    }

    pub fn origin(&self) -> Origin {
        self.origin.at_line(self.number)
    }

    pub fn number(&self) -> usize {
        self.number
    }

    /// How many lines so far are neither empty nor comments.
    pub fn records(&self) -> usize {
        self.records
    }

    pub fn error(&self, problem: impl Into<String>, remedy: impl Into<String>) -> InputError {
        self.origin().error(problem, remedy)
    }

    /// The error for a record with too few fields, or too many.
    pub fn miscounted(&self, found: usize, expected: usize, remedy: &str) -> InputError {
        let fields = if found == 1 { "field" } else { "fields" };
        let problem = format!("this line has {found} {fields}, not {expected}");
        if found < expected && !self.line.ends_with(b"\n") {
            let problem = format!("{CUT_SHORT}: {problem}");
            return self.error(problem, "copy the log again, or remove this last line");
        }
        self.error(problem, remedy)
    }

    fn broken(&self, error: &io::Error) -> InputError {
        match error.kind() {
            ErrorKind::UnexpectedEof => {
                self.error(format!("{CUT_SHORT}: its gzip stream stops here"), "copy it again")
            }
            ErrorKind::FileTooLarge => self.error(
                format!("it unpacks to over {LARGEST_EXPANSION} times its size"),
                "if it really is a log, unpack it first with gunzip",
            ),
            ErrorKind::InvalidInput | ErrorKind::InvalidData => {
                self.error(format!("cannot read on: {error}"), "copy the log again")
            }
            _ => text::unreadable(&self.origin(), error),
        }
    }
}

/// Stops a small file from unpacking without end.
struct Decompressing<Compressed> {
    /// `Take` is there to count the compressed bytes.
    decoder: MultiGzDecoder<Take<Compressed>>,
    decompressed: u64,
}

impl<Compressed: Read> Read for Decompressing<Compressed> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.decoder.read(buffer)?;
        self.decompressed += length as u64;
        let compressed = u64::MAX - self.decoder.get_ref().limit();
        if self.decompressed > ALWAYS_UNPACKED.0.max(compressed * LARGEST_EXPANSION) {
            return Err(ErrorKind::FileTooLarge.into());
        }
        Ok(length)
    }
}

/// The start of a value that is quoted in an error, safe to print on a terminal.
pub fn excerpt(text: &str) -> String {
    let printable = |character: char| if character.is_control() { '?' } else { character };
    text.chars().take(40).map(printable).collect()
}
