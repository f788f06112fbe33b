//! Measurements as the cells of a table.

use std::io;

use super::beside::{self, Apps};
use super::columns::NAMES;
use super::names::protect;
use crate::model::Measurement;

/// Writes a table that reads back as exactly these rows.
pub fn write(rows: &[Measurement], output: impl io::Write) -> io::Result<()> {
    let apps: Apps = rows.iter().map(|row| row.app.as_str()).collect();
    let mut writer = csv::Writer::from_writer(output);
    // Scripts may count on the first release's columns, so `held` is there only when it says something.
    let columns = NAMES.len() - usize::from(rows.iter().all(|row| row.held.is_none()));
    writer.write_record(&NAMES[..columns]).map_err(into_io_error)?;
    for row in rows {
        writer.write_record(&cells(row, &apps)[..columns]).map_err(into_io_error)?;
    }
    writer.flush()
}

/// The crate's own conversion hides the kind of error, and with it a closed pipe.
pub fn into_io_error(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}

/// In the order of [`NAMES`].
pub fn cells(row: &Measurement, apps: &Apps) -> [String; NAMES.len()] {
    fn text(value: Option<impl ToString>) -> String {
        value.map(|value| value.to_string()).unwrap_or_default()
    }
    let beside = (!row.beside.is_empty()).then(|| beside::format(&row.beside, apps));
    [
        protect(&row.app).into_owned(),
        text(row.machine.as_deref().map(protect)),
        text(row.cores),
        text(row.ways),
        text(beside.as_deref().map(protect)),
        text(row.seconds.map(|seconds| seconds.0)),
        // Without the prefix, a spreadsheet takes some fingerprints for numbers.
        text(row.job.map(|job| format!("0x{job}"))),
        text(row.work),
        text(row.input.map(|input| input.0)),
        text(row.load),
        text(row.room),
        text(row.peak_memory.map(|peak| peak.0)),
        text(row.held),
    ]
}
