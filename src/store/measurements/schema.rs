//! The store's format, and how an older one is brought up to date.

use anyhow::Result;
use rusqlite::Connection;

/// "crun", in the file's header.
const APPLICATION_ID: i32 = 0x6372_756e;

/// Step `n` takes a store from version `n` to `n + 1`. Append to this list, and never edit it.
/// Reading does not upgrade, since a store may be read-only: `rows` must read every version.
pub const MIGRATIONS: &[&str] = &[
    "
    CREATE TABLE measurement (
        id          INTEGER PRIMARY KEY, -- the order of recording; clocks differ between hosts
        recorded    INTEGER NOT NULL,    -- Unix time, in seconds
        source      TEXT NOT NULL,       -- 'run' or 'import'
        app         TEXT NOT NULL,
        machine     TEXT,                -- NULL: any
        cores       INTEGER,             -- NULL: as asked
        ways        INTEGER,             -- NULL: the whole cache
        beside      TEXT,                -- JSON: [[app, presence], ...]; NULL: alone
        seconds     REAL,                -- Inf: cannot run so; NULL: not timed
        job         INTEGER,             -- the fingerprint's 64 bits
        work        REAL,
        input       INTEGER,             -- bytes
        load        REAL,
        room        INTEGER,
        peak_memory INTEGER,             -- bytes
        company     INTEGER NOT NULL     -- a hash of the main neighbours, for trimming
    ) STRICT;
    CREATE INDEX measurement_by_app ON measurement (app, machine, source, job, cores);
",
    "
    ALTER TABLE measurement ADD COLUMN held REAL; -- NULL: it had a core for each thread
",
];

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("its format is version {found}, and this corun reads up to {known}")]
    Newer { found: usize, known: usize },
    #[error("it is another program's database")]
    Foreign,
}

/// The store's version, which is zero while it is empty. Call it inside a transaction, so that
/// another corun cannot create the store between the questions.
pub fn version(connection: &Connection, migrations: &[&str]) -> Result<usize> {
    let ask = |question| connection.query_row(question, [], |row| row.get::<_, i32>(0));
    let (owner, version) = (ask("PRAGMA application_id")?, ask("PRAGMA user_version")?);
    let known = migrations.len();
    match (owner, usize::try_from(version)) {
        (0, Ok(0)) if ask("SELECT count(*) FROM sqlite_schema")? == 0 => Ok(0),
        (APPLICATION_ID, Ok(found)) if found > known => Err(Refusal::Newer { found, known }.into()),
        (APPLICATION_ID, Ok(found)) => Ok(found),
        _ => Err(Refusal::Foreign.into()),
    }
}

/// Call it inside a write transaction.
pub fn upgrade(connection: &Connection, migrations: &[&str]) -> Result<()> {
    let found = version(connection, migrations)?;
    if found < migrations.len() {
        for migration in &migrations[found..] {
            connection.execute_batch(migration)?;
        }
        connection.pragma_update(None, "application_id", APPLICATION_ID)?;
        connection.pragma_update(None, "user_version", i32::try_from(migrations.len())?)?;
    }
    Ok(())
}
