//! Where a command's result goes.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::{Result, anyhow};
use serde::Serialize;

use crate::formats::file_remedy;
use crate::report::words::printable_lines;

/// The `version` of every JSON value. Fields are added under it, and never changed or removed.
const JSON_VERSION: u32 = 1;

#[derive(Serialize)]
struct Versioned<'fields, Fields> {
    version: u32,
    #[serde(flatten)]
    fields: &'fields Fields,
}

pub enum Outlet<'caller> {
    StandardOutput,
    /// A user of the library, who gets JSON.
    Caller(&'caller mut String),
}

impl Outlet<'_> {
    pub fn deliver<Report: Serialize>(
        self,
        report: &Report,
        as_json: bool,
        text: impl FnOnce(&Report) -> String,
    ) -> Result<()> {
        let Self::Caller(json) = self else { return print_report(report, as_json, text) };
        *json = serde_json::to_string(&Versioned { version: JSON_VERSION, fields: report })?;
        Ok(())
    }
}

/// Unlike `println!`, this takes a closed pipe for an error and not for a bug. The text is for
/// people, so nothing that a terminal would obey gets through.
pub fn print(text: impl std::fmt::Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", printable_lines(&text.to_string()))?)
}

pub fn print_report<Report: Serialize>(
    report: &Report,
    as_json: bool,
    text: impl FnOnce(&Report) -> String,
) -> Result<()> {
    if as_json { print_json(report) } else { print(text(report)) }
}

/// Prints `fields`, a struct, as the one JSON value of a command.
pub fn print_json(fields: &impl Serialize) -> Result<()> {
    let mut output = BufWriter::new(io::stdout().lock());
    serde_json::to_writer(&mut output, &Versioned { version: JSON_VERSION, fields })
        .map_err(io::Error::from)?;
    writeln!(output)?;
    Ok(output.flush()?)
}

pub fn write_file(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> Result<()> {
    let written = File::create(path).map(BufWriter::new).and_then(|mut file| {
        fill(&mut file)?;
        file.flush()
    });
    written.map_err(|error| match error.kind() {
        // A reader that has seen enough is no fault, and is told apart by this kind.
        io::ErrorKind::BrokenPipe => error.into(),
        _ => anyhow!("cannot write {}: {error}\n  help: {}", path.display(), file_remedy(&error)),
    })
}
