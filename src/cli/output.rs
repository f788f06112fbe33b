//! Where a command's result and its warnings go.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::{Result, anyhow};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use crate::formats::file_remedy;
use crate::report::say;
use crate::report::words::printable_lines;

/// The `version` of every JSON value. Fields are added under it, and never changed or removed.
const JSON_VERSION: u32 = 1;

#[derive(Serialize)]
struct Versioned<'fields, Fields> {
    version: u32,
    #[serde(flatten)]
    fields: &'fields Fields,
}

/// Who hears a command's warnings and sees its progress.
pub enum Listener<'caller> {
    /// Warnings are printed as they arise, so that they come before a long wait or an error.
    Terminal,
    /// A caller of the library gets them as a list, since standard error is not a library's to use.
    Caller(&'caller mut Vec<String>),
}

impl Listener<'_> {
    pub fn warn(&mut self, warning: impl Display) {
        match self {
            Self::Terminal => say(warning),
            Self::Caller(warnings) => warnings.push(printable_lines(&warning.to_string())),
        }
    }

    pub fn warn_all(&mut self, warnings: impl IntoIterator<Item = impl Display>) {
        warnings.into_iter().for_each(|warning| self.warn(warning));
    }

    pub fn progress_bar(&self, steps: usize) -> ProgressBar {
        let Self::Terminal = self else { return ProgressBar::hidden() };
        let template = "[{bar:24}] {percent}% simulated, about {eta} left";
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        ProgressBar::new(steps as u64).with_style(style.progress_chars("#-"))
    }
}

/// Unlike `println!`, this takes a closed pipe for an error and not for a bug. The text is for
/// people, so nothing that a terminal would obey gets through.
pub fn print(text: impl Display) -> Result<()> {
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

/// What [`print_json`] prints, without the line's end.
pub fn to_json(fields: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string(&Versioned { version: JSON_VERSION, fields })?)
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
