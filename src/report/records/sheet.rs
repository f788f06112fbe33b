//! One file with a row for each job: the job log, or the results as CSV, TSV or JSON lines.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;

use anyhow::Result;

use super::{Entry, cannot_write};
use crate::report::words;
use crate::store::runs::Stream;

const COLUMNS: [&str; 9] =
    ["Seq", "Host", "Starttime", "JobRuntime", "Send", "Receive", "Exitval", "Signal", "Command"];
const STREAMS: [(&str, Stream); 2] = [("Stdout", Stream::Standard), ("Stderr", Stream::Error)];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Joblog,
    /// The results, with this byte between the columns.
    Separated(u8),
    Json,
}

#[derive(Clone)]
pub struct SheetTarget {
    /// `None` for standard output.
    pub path: Option<PathBuf>,
    pub format: Format,
    pub appends: bool,
}

pub struct Sheet {
    target: SheetTarget,
    file: BufWriter<File>,
    lacks_header: bool,
    /// How many columns are for arguments.
    arguments: Option<usize>,
    is_terminal: bool,
}

impl SheetTarget {
    pub fn flag(&self) -> &'static str {
        if self.format == Format::Joblog { "--joblog" } else { "--results" }
    }

    /// What the file holds stays until [`Sheet::begin`], since the run may yet be refused.
    pub fn open(&self) -> Result<Sheet> {
        let file = match &self.path {
            Some(path) => File::options().append(true).create(true).open(path),
            None => io::stdout().as_fd().try_clone_to_owned().map(File::from),
        };
        let file = file.map_err(|error| self.cannot_write(&error))?;
        let is_terminal = file.is_terminal();
        Ok(Sheet {
            target: self.clone(),
            file: BufWriter::new(file),
            lacks_header: true,
            arguments: None,
            is_terminal,
        })
    }

    fn cannot_write(&self, error: &io::Error) -> anyhow::Error {
        cannot_write(self.flag(), self.path.as_deref().unwrap_or("standard output".as_ref()), error)
    }
}

impl Sheet {
    pub(super) fn begin(&mut self) -> Result<()> {
        self.try_to_begin().map_err(|error| self.target.cannot_write(&error))
    }

    fn try_to_begin(&mut self) -> io::Result<()> {
        let found = self.file.get_ref().metadata()?;
        if self.target.path.is_some() && found.is_file() && found.len() > 0 {
            match self.target.appends {
                true => self.lacks_header = false,
                false => self.file.get_ref().set_len(0)?,
            }
        }
        if self.lacks_header && self.target.format == Format::Joblog {
            writeln!(self.file, "{}", COLUMNS.join("\t"))?;
        }
        self.file.flush()
    }

    pub(super) fn append(&mut self, entry: &Entry) -> Result<()> {
        let written = match self.target.format {
            Format::Joblog => self.write_log_line(entry),
            Format::Separated(separator) => self.write_row(entry, separator),
            Format::Json => self.write_object(entry),
        };
        written.and_then(|()| self.file.flush()).map_err(|error| self.target.cannot_write(&error))
    }

    /// A command or an argument, which a terminal must not obey.
    fn text(&self, bytes: &[u8]) -> Vec<u8> {
        match self.is_terminal {
            true => words::printable(&String::from_utf8_lossy(bytes)).into_bytes(),
            false => bytes.to_vec(),
        }
    }

    fn write_log_line(&mut self, entry: &Entry) -> io::Result<()> {
        let mut fields = fields(entry);
        fields[3] = format!("{:>10}", fields[3]);
        let mut line = format!("{}\t", fields.join("\t")).into_bytes();
        // GNU parallel keeps a command on one line by putting NUL in place of its line ends.
        let command = self.text(&entry.instance.command());
        line.extend(command.into_iter().map(|byte| if byte == b'\n' { 0 } else { byte }));
        line.push(b'\n');
        self.file.write_all(&line)
    }

    /// The csv crate wants each field in memory, and a job's output may not fit there.
    fn write_row(&mut self, entry: &Entry, separator: u8) -> io::Result<()> {
        let (columns, mut arguments): (Vec<_>, Vec<_>) =
            entry.instance.columns().into_iter().unzip();
        // Each row is as wide as the first, so that its output stays under its heading.
        let width = *self.arguments.get_or_insert(arguments.len());
        let rest = arguments.split_off((width - 1).min(arguments.len())).join(&b' ');
        arguments.push(rest.into());
        arguments.resize(width, [].into());
        if std::mem::take(&mut self.lacks_header) {
            let mut names = COLUMNS.map(str::to_owned).to_vec();
            names.extend((1..).zip(columns).map(|(number, name)| match name {
                Some(name)
                    if !name.contains(['"', ',', '\t'])
                        && formula_guard(name.as_bytes()).is_empty() =>
                {
                    name.to_owned()
                }
                _ => format!("V{number}"),
            }));
            names.extend(STREAMS.map(|(name, _)| name.to_owned()));
            writeln!(self.file, "{}", names.join(&char::from(separator).to_string()))?;
        }
        let mut cells = fields(entry).map(String::into_bytes).to_vec();
        cells.push(self.text(&entry.instance.command()));
        cells.extend(arguments.iter().map(|argument| self.text(argument)));
        for cell in cells {
            let cell = [formula_guard(&cell), &cell].concat();
            match cell.iter().all(|byte| byte.is_ascii_graphic() && !b"\",".contains(byte)) {
                true => self.file.write_all(&cell)?,
                false => self.write_quoted(&cell[..])?,
            }
            self.file.write_all(&[separator])?;
        }
        for ((_, stream), end) in STREAMS.into_iter().zip([separator, b'\n']) {
            if entry.has_written(stream) {
                let mut output = BufReader::new(entry.open(stream)?);
                let guard = formula_guard(output.fill_buf()?);
                self.write_quoted(guard.chain(output))?;
            }
            self.file.write_all(&[end])?;
        }
        Ok(())
    }

    fn write_object(&mut self, entry: &Entry) -> io::Result<()> {
        let mut fields = fields(entry);
        fields[1] = serde_json::to_string(&fields[1])?;
        self.file.write_all(b"{ ")?;
        for (name, value) in COLUMNS.iter().zip(fields) {
            write!(self.file, "\"{name}\": {value}, ")?;
        }
        self.file.write_all(b"\"Command\": ")?;
        self.write_quoted(&entry.instance.command()[..])?;
        self.file.write_all(b", \"V\": [ ")?;
        for (index, argument) in entry.instance.arguments().iter().enumerate() {
            self.file.write_all(if index > 0 { b"," } else { b"" })?;
            self.write_quoted(&argument[..])?;
        }
        self.file.write_all(b" ]")?;
        for (name, stream) in STREAMS {
            write!(self.file, ", \"{name}\": ")?;
            self.write_quoted(entry.open(stream)?)?;
        }
        self.file.write_all(b" }\n")
    }

    /// Bytes that are not UTF-8 stay as they are, as in GNU parallel's files.
    fn write_quoted(&mut self, text: impl Read) -> io::Result<()> {
        let (is_json, mut text) = (self.target.format == Format::Json, BufReader::new(text));
        let is_special = |&byte: &u8| byte == b'"' || is_json && (byte == b'\\' || byte < b' ');
        self.file.write_all(b"\"")?;
        while let piece @ [_, ..] = text.fill_buf()? {
            let plain = piece.iter().position(is_special).unwrap_or(piece.len());
            self.file.write_all(&piece[..plain])?;
            match piece.get(plain) {
                None => {}
                Some(_) if !is_json => self.file.write_all(b"\"\"")?,
                Some(&byte @ (b'"' | b'\\')) => self.file.write_all(&[b'\\', byte])?,
                Some(byte) => write!(self.file, "\\u{byte:04x}")?,
            }
            let taken = piece.len().min(plain + 1);
            text.consume(taken);
        }
        self.file.write_all(b"\"")
    }
}

/// The apostrophe that keeps a spreadsheet from running a cell as a formula, if the cell needs one.
fn formula_guard(start: &[u8]) -> &'static [u8] {
    let is_number = |text: &str| text.trim().parse::<f64>().is_ok();
    match start.trim_ascii_start() {
        [b'=' | b'+' | b'-' | b'@', ..] if !str::from_utf8(start).is_ok_and(is_number) => b"'",
        _ => b"",
    }
}

/// The [`COLUMNS`] before the command. corun sends no files to a job.
fn fields(entry: &Entry) -> [String; 8] {
    [
        entry.instance.sequence().to_string(),
        entry.host.clone(),
        format!("{:.3}", entry.started.0),
        format!("{:.3}", entry.took.0),
        0.to_string(),
        entry.received.to_string(),
        entry.exit_value.to_string(),
        entry.signal.to_string(),
    ]
}
