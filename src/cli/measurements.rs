//! Where a command gets its measurements: from a table, or from the store.

use std::path::Path;

use anyhow::{Result, bail};

use crate::formats::table::{self, Table};
use crate::model::{AppId, Kernel, Measurement, Names};
use crate::report::say;
use crate::store::Home;
use crate::store::measurements::Store;

/// Jobs can run without their history, so a store that cannot be read is not the end.
pub fn read_stored(home: &Home, apps: &Names<AppId>) -> Vec<Measurement> {
    let apps: Vec<&str> =
        apps.iter().map(|(_, name)| name).chain(Kernel::ALL.map(Kernel::app)).collect();
    Store::read(home, &apps).unwrap_or_else(|error| {
        say(format!("going on without what was learned: {error:#}"));
        Vec::new()
    })
}

/// A table that stands in for the store.
pub fn read_given(file: &Path) -> Result<Vec<Measurement>> {
    let Table { rows, unit, warning } = table::read(file)?;
    warning.iter().for_each(say);
    if unit == table::Unit::TimeAlone {
        say("the matrix has no times, so each app is taken to need 1 s alone");
    }
    warn_of_lookalikes(&rows);
    Ok(rows)
}

/// A table for the store, where slowdowns with no times would pass for times of about a second.
pub fn read_times(file: &Path) -> Result<Vec<Measurement>> {
    let Table { rows, unit, warning } = table::read(file)?;
    warning.iter().for_each(say);
    if unit == table::Unit::TimeAlone {
        bail!(
            "{}: it holds slowdowns but no times\n  \
             help: add a column `alone` with each app's seconds, or pass the file as --data",
            file.display()
        );
    }
    warn_of_lookalikes(&rows);
    Ok(rows)
}

fn warn_of_lookalikes(rows: &[Measurement]) {
    for (one, other) in table::lookalikes(rows).into_iter().take(10) {
        let warning =
            format!("`{one}` and `{other}` count as different; if they are one, spell them alike");
        say(warning);
    }
}
