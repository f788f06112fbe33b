//! Measurement tables, as `docs/measurements.md` describes them.

mod asked;
mod beside;
mod columns;
mod matrix;
pub(super) mod names;
pub(super) mod numbers;
pub(super) mod output;
pub(super) mod sheet;
#[cfg(test)]
mod tests;

use std::path::Path;

pub use asked::Asked;
pub use names::lookalikes;
pub use output::write;

use self::sheet::Sheet;
use super::{InputError, Origin, text};
use crate::model::Measurement;

/// What a table's times are counted in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Seconds,
    /// It is a matrix of slowdowns with no times, so every app takes 1 alone.
    TimeAlone,
}

/// The rows of a file, or of standard input for `-`, in order.
pub fn read(path: &Path) -> Result<(Vec<Measurement>, Unit), InputError> {
    let (origin, text) = text::read_text(path)?;
    parse(&origin, &text)
}

/// Rows to predict, given those that were `measured`.
pub fn read_asked(path: &Path, measured: &[Measurement]) -> Result<Asked, InputError> {
    let (origin, text) = text::read_text(path)?;
    Asked::parse(&origin, &text, &measured.iter().map(|row| row.app.as_str()).collect())
}

fn parse(origin: &Origin, text: &str) -> Result<(Vec<Measurement>, Unit), InputError> {
    let sheet = Sheet::parse(origin, text, &columns::NAMES);
    // A matrix may have `app` or `seconds` in its corner, but not both.
    let is_long = |sheet: &Sheet| {
        sheet.has_column("beside") || (sheet.has_column("app") && sheet.has_column("seconds"))
    };
    if !sheet.as_ref().is_ok_and(is_long)
        && let Some(matrix) = matrix::find(origin, text)
    {
        return matrix::parse(&matrix?);
    }
    let sheet = sheet.map_err(|mut error| {
        if error.origin.line.is_none() {
            error.remedy +=
                "; or give a matrix the same apps in its first row and its first column";
        }
        error
    })?;
    Ok((columns::parse(&sheet)?, Unit::Seconds))
}
