//! What the columns of a measurement table mean.

use super::beside::{self, Apps};
use super::names::{is_blank, is_summary, unprotect};
use super::numbers::{Notation, Unreadable};
use super::sheet::{Row, Sheet};
use crate::formats::{InputError, Origin};
use crate::model::{Bytes, Cores, Fingerprint, Measurement, Seconds};

/// In the order of [`NAMES`].
#[derive(Clone, Copy)]
pub enum Column {
    App,
    Machine,
    Cores,
    Ways,
    Beside,
    Seconds,
    Job,
    Work,
    Input,
    Load,
    Room,
    PeakMemory,
    Held,
}

pub const NAMES: [&str; 13] = [
    "app",
    "machine",
    "cores",
    "ways",
    "beside",
    "seconds",
    "job",
    "work",
    "input",
    "load",
    "room",
    "peak_memory",
    "held",
];

#[derive(Clone, Copy)]
pub enum Purpose<'apps> {
    Measurements,
    /// They have no times, and may be about these apps besides their own.
    Questions(&'apps Apps<'apps>),
}

pub fn parse(sheet: &Sheet) -> Result<Vec<Measurement>, InputError> {
    measurements(sheet, sheet.locate(&NAMES)?, Purpose::Measurements)
}

pub fn measurements(
    sheet: &Sheet,
    positions: [Option<usize>; NAMES.len()],
    purpose: Purpose,
) -> Result<Vec<Measurement>, InputError> {
    let origin = &sheet.origin;
    let (required, remedy, other_apps): (&[Column], _, _) = match purpose {
        Purpose::Measurements => {
            (&[Column::App, Column::Seconds], "add it: a table needs `app` and `seconds`", None)
        }
        Purpose::Questions(apps) => (&[Column::App], "add it, to say what to predict", Some(apps)),
    };
    if let Some(&missing) = required.iter().find(|&&column| positions[column as usize].is_none()) {
        let mut problem = format!("there is no `{}` column", NAMES[missing as usize]);
        problem.extend(
            sheet.unknown_columns(&NAMES).map(|unknown| format!(", but it has the {unknown}")),
        );
        return Err(origin.at_line(sheet.header.line).error(problem, remedy));
    }
    let cells = |column: Column| {
        let position = positions[column as usize];
        sheet.rows.iter().filter_map(move |row| Some(row.cell(position?)))
    };
    let fractional = [Column::Seconds, Column::Work, Column::Load, Column::Held];
    let table = Table {
        origin,
        positions,
        notation: Notation::of(fractional.into_iter().flat_map(cells)),
        apps: cells(Column::App)
            .map(unprotect)
            .chain(other_apps.into_iter().flatten().copied())
            .collect(),
    };
    sheet.rows.iter().map(|row| table.measurement(row)).collect()
}

struct Table<'sheet> {
    origin: &'sheet Origin,
    positions: [Option<usize>; NAMES.len()],
    notation: Notation,
    apps: Apps<'sheet>,
}

impl Table<'_> {
    fn measurement(&self, row: &Row) -> Result<Measurement, InputError> {
        let app = unprotect(self.cell(row, Column::App));
        if app.is_empty() {
            return Err(self.error(row, Column::App, "is empty", "name the app on every row"));
        }
        if is_summary(self.cell(row, Column::App)) {
            let remedy = format!("remove the row, or write `'{app}` if an app has that name");
            return Err(self.error(
                row,
                Column::App,
                "looks like a summary of other rows",
                &remedy,
            ));
        }
        let neighbours = beside::parse(unprotect(self.cell(row, Column::Beside)), &self.apps);
        let measurement = Measurement {
            app: app.to_owned(),
            machine: self.filled(row, Column::Machine).map(|cell| unprotect(cell).to_owned()),
            cores: self.count(row, Column::Cores)?.map(Cores),
            ways: self.count(row, Column::Ways)?,
            beside: neighbours
                .map_err(|problem| self.error(row, Column::Beside, problem, beside::SYNTAX))?,
            seconds: self.number(row, Column::Seconds, TIME, |time| time > 0.0)?.map(Seconds),
            job: self.job(row)?,
            work: self.number(row, Column::Work, "a number above zero", |work| {
                work > 0.0 && work.is_finite()
            })?,
            input: self.bytes(row, Column::Input)?,
            load: self.number(row, Column::Load, "a number of busy cores, from 0", |load| {
                load >= 0.0 && load.is_finite()
            })?,
            room: self.count(row, Column::Room)?.map(Cores),
            peak_memory: self.bytes(row, Column::PeakMemory)?,
            held: self.number(
                row,
                Column::Held,
                "a number of cores from 1, or nothing",
                |held| held >= 1.0 && held.is_finite(),
            )?,
        };
        if measurement.held > measurement.cores.map(Cores::as_f64) {
            let remedy = "give the job's threads as `cores`, or leave `held` empty";
            return Err(self.error(row, Column::Held, "is more than the row's `cores`", remedy));
        }
        // corun's own rows may show a job's habits and no time. In other rows that is a slip.
        let Measurement { seconds, job, load, room, peak_memory, .. } = measurement;
        let is_timed = self.positions[Column::Seconds as usize].is_some();
        if is_timed && (seconds, job, load, room, peak_memory) == (None, None, None, None, None) {
            let remedy = format!("write {TIME}; or remove the row");
            return Err(self.error(row, Column::Seconds, "is missing", &remedy));
        }
        Ok(measurement)
    }

    fn cell<'row>(&self, row: &'row Row, column: Column) -> &'row str {
        self.positions[column as usize].map_or("", |position| row.cell(position))
    }

    fn filled<'row>(&self, row: &'row Row, column: Column) -> Option<&'row str> {
        Some(self.cell(row, column)).filter(|cell| !is_blank(cell))
    }

    fn number(
        &self,
        row: &Row,
        column: Column,
        expected: &str,
        is_valid: impl Fn(f64) -> bool,
    ) -> Result<Option<f64>, InputError> {
        let Some(cell) = self.filled(row, column) else { return Ok(None) };
        let problem = match self.notation.number(cell) {
            Ok(number) if is_valid(number) => return Ok(Some(number)),
            Ok(number) if number < 0.0 => "is negative",
            Ok(0.0) => "is zero",
            Ok(_) => "is not possible",
            Err(Unreadable::NotANumber) => "is not a number",
            Err(Unreadable::Ambiguous) => {
                return Err(self.error(row, column, "could mean decimals or thousands", DECIMALS));
            }
        };
        Err(self.error(row, column, problem, &format!("write {expected}")))
    }

    fn count(&self, row: &Row, column: Column) -> Result<Option<u32>, InputError> {
        let is_count =
            |count: f64| count.fract() == 0.0 && (1.0..=u32::MAX.into()).contains(&count);
        let count = self.number(row, column, "a whole number from 1, or nothing", is_count)?;
        Ok(count.map(|count| count as u32))
    }

    fn bytes(&self, row: &Row, column: Column) -> Result<Option<Bytes>, InputError> {
        if let Ok(exact) = self.cell(row, column).parse() {
            return Ok(Some(Bytes(exact)));
        }
        let is_size = |size: f64| size.fract() == 0.0 && size >= 0.0;
        let size = self.number(row, column, "a whole number of bytes, or nothing", is_size)?;
        Ok(size.map(|size| Bytes(size as u64)))
    }

    fn job(&self, row: &Row) -> Result<Option<Fingerprint>, InputError> {
        let remedy = "keep the value that `corun data export` wrote, or leave it empty";
        let parsed =
            self.filled(row, Column::Job).map(|cell| cell.trim_start_matches("0x").parse());
        parsed.transpose().map_err(|_| self.error(row, Column::Job, "is not a fingerprint", remedy))
    }

    fn error(&self, row: &Row, column: Column, problem: &str, remedy: &str) -> InputError {
        let name = NAMES[column as usize];
        let problem = match self.cell(row, column) {
            "" => format!("`{name}` {problem}"),
            cell => format!("`{cell}` in column `{name}` {problem}"),
        };
        self.origin.at_line(row.line).error(problem, remedy)
    }
}

const TIME: &str = "a time above zero as plain seconds, such as 12.5, or `inf` if it cannot run so";

pub const DECIMALS: &str = "write decimals with a point throughout, and no thousands separators";
