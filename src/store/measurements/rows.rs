//! Measurements as rows of the database.

use std::collections::HashSet;

use anyhow::Result;
use rusqlite::{Connection, Row, params};

use super::Key;
use super::limits::company;
use super::schema::{MIGRATIONS, version};
use crate::model::{Bytes, Cores, Fingerprint, Measurement, Neighbour, Seconds};

const COLUMNS: &str =
    "app, machine, cores, ways, beside, seconds, job, work, input, load, room, peak_memory";

/// [`COLUMNS`] and those of later versions, with `NULL` for any that this store lacks.
fn readable(connection: &Connection) -> Result<String> {
    let held = if version(connection, MIGRATIONS)? >= 2 { "held" } else { "NULL" };
    Ok(format!("{COLUMNS}, {held}"))
}

#[derive(Clone, Copy)]
pub enum Source {
    Run,
    Import,
}

impl Source {
    pub fn name(self) -> &'static str {
        match self {
            Self::Run => "run",
            Self::Import => "import",
        }
    }
}

pub fn insert(connection: &Connection, rows: &[&Measurement], source: Source) -> Result<()> {
    let now = jiff::Timestamp::now().as_second();
    let mut insert = connection.prepare(&format!(
        "INSERT INTO measurement (recorded, source, {COLUMNS}, held, company)
         VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
    ))?;
    for row in rows {
        // JSON has no form for a presence that is not finite, and one would spoil every read.
        let known = row.beside.iter().filter(|other| other.presence.is_finite());
        let beside: Vec<_> = known.map(|other| (&other.app, other.presence)).collect();
        insert.execute(params![
            now,
            source.name(),
            row.app,
            row.machine,
            row.cores.map(|cores| cores.0),
            row.ways,
            (!beside.is_empty()).then(|| serde_json::to_string(&beside)).transpose()?,
            row.seconds.map(|seconds| seconds.0),
            row.job.map(|job| job.0.cast_signed()),
            row.work,
            row.input.map(|input| input.0.cast_signed()),
            row.load,
            row.room.map(|room| room.0),
            row.peak_memory.map(|peak| peak.0.cast_signed()),
            row.held,
            company(row),
        ])?;
    }
    Ok(())
}

pub fn all(connection: &Connection) -> Result<Vec<Measurement>> {
    let columns = readable(connection)?;
    let mut select =
        connection.prepare(&format!("SELECT {columns} FROM measurement ORDER BY id"))?;
    select.query_and_then([], decode)?.collect()
}

pub fn of_apps(connection: &Connection, apps: &[&str]) -> Result<Vec<Measurement>> {
    /// With more names than this, it is cheaper to ask first which of them are stored.
    const FEW_APPS: usize = 1000;
    let mut apps: HashSet<&str> = apps.iter().copied().collect();
    if apps.len() > FEW_APPS {
        let stored = keys(connection)?;
        apps = stored.iter().filter_map(|(app, _)| apps.take(app.as_str())).collect();
    }
    let columns = readable(connection)?;
    let mut select =
        connection.prepare(&format!("SELECT {columns}, id FROM measurement WHERE app = ?"))?;
    let id = select.column_count() - 1;
    let mut found: Vec<(i64, Measurement)> = Vec::new();
    for app in apps {
        let mut rows = select.query([app])?;
        while let Some(row) = rows.next()? {
            found.push((row.get(id)?, decode(row)?));
        }
    }
    found.sort_by_cached_key(|&(id, _)| id);
    Ok(found.into_iter().map(|(_, measurement)| measurement).collect())
}

pub fn keys(connection: &Connection) -> Result<Vec<Key>> {
    let mut select = connection
        .prepare("SELECT DISTINCT app, machine FROM measurement ORDER BY app, machine")?;
    select.query_and_then([], |row| Ok((row.get(0)?, row.get(1)?)))?.collect()
}

fn decode(row: &Row) -> Result<Measurement> {
    let unsigned = |column: usize| -> Result<Option<u64>> {
        Ok(row.get::<_, Option<i64>>(column)?.map(i64::cast_unsigned))
    };
    let beside: Vec<(String, f64)> = match row.get::<_, Option<String>>(4)? {
        Some(json) => serde_json::from_str(&json)?,
        None => Vec::new(),
    };
    Ok(Measurement {
        app: row.get(0)?,
        machine: row.get(1)?,
        cores: row.get::<_, Option<u32>>(2)?.map(Cores),
        ways: row.get(3)?,
        beside: beside.into_iter().map(|(app, presence)| Neighbour { app, presence }).collect(),
        seconds: row.get::<_, Option<f64>>(5)?.map(Seconds),
        job: unsigned(6)?.map(Fingerprint),
        work: row.get(7)?,
        input: unsigned(8)?.map(Bytes),
        load: row.get(9)?,
        room: row.get::<_, Option<u32>>(10)?.map(Cores),
        peak_memory: unsigned(11)?.map(Bytes),
        held: row.get(12)?,
    })
}
