//! A table of questions, and the same table with its answers.

use std::io;

use super::beside::Apps;
use super::columns::{self, Column, NAMES, Purpose};
use super::output::{cells, into_io_error};
use super::sheet::Sheet;
use crate::formats::{InputError, Origin};
use crate::model::{Measurement, Seconds};

/// What an earlier answer holds. These are replaced, so that one can be asked again.
const ANSWERS: [&str; 3] = ["seconds", "low", "high"];

pub struct Asked {
    pub rows: Vec<Measurement>,
    /// Where each row stands.
    pub origins: Vec<Origin>,
    /// Of columns that were passed over.
    pub warning: Option<InputError>,
    /// The table's own columns, in its order, without the answers.
    columns: Vec<usize>,
    /// Names in `beside` were read against these.
    apps: Vec<String>,
}

impl Asked {
    /// `apps` are those that were measured, so that a name such as `a+b` is known for one.
    pub(super) fn parse(origin: &Origin, text: &str, apps: &Apps) -> Result<Self, InputError> {
        const KNOWN: usize = NAMES.len() + 2;
        let known: [&str; KNOWN] = std::array::from_fn(|index| {
            *NAMES.get(index).unwrap_or_else(|| &ANSWERS[index - NAMES.len() + 1])
        });
        let sheet = Sheet::parse(origin, text, &known)?;
        let located = sheet.locate(&known)?;
        let mut positions: [Option<usize>; NAMES.len()] =
            std::array::from_fn(|index| located[index]);
        positions[Column::Seconds as usize] = None;
        let rows = columns::measurements(&sheet, positions, Purpose::Questions(apps))?;

        let mut columns: Vec<usize> =
            (0..NAMES.len()).filter(|&column| positions[column].is_some()).collect();
        columns.sort_by_key(|&column| positions[column]);
        let origins = sheet.rows.iter().map(|row| origin.at_line(row.line)).collect();
        let apps = apps.iter().map(|&app| app.to_owned()).collect();
        Ok(Self { rows, origins, warning: sheet.warning(&known), columns, apps })
    }

    /// Writes the rows at these positions, each with its `seconds`, `low` and `high`.
    pub fn write(
        &self,
        answers: impl IntoIterator<Item = (usize, [Seconds; 3])>,
        output: impl io::Write,
    ) -> io::Result<()> {
        let asked = self.rows.iter().map(|row| row.app.as_str());
        let apps: Apps = self.apps.iter().map(String::as_str).chain(asked).collect();
        let mut writer = csv::Writer::from_writer(output);
        let header = self.columns.iter().map(|&column| NAMES[column]).chain(ANSWERS);
        writer.write_record(header).map_err(into_io_error)?;
        for (position, times) in answers {
            let cells = cells(&self.rows[position], &apps);
            let own = self.columns.iter().map(|&column| cells[column].clone());
            let record = own.chain(times.map(|time| time.0.to_string()));
            writer.write_record(record).map_err(into_io_error)?;
        }
        writer.flush()
    }
}
