//! Where a command gets its measurements: from a table, or from the store.

use std::path::Path;

use anyhow::{Result, bail};

use super::{Input, Listener};
use crate::formats::table::{self, Table, Unit};
use crate::model::{AppId, Kernel, Measurement, Names};
use crate::store::Home;
use crate::store::measurements::Store;

/// Jobs can run without their history, so a store that cannot be read is not the end.
pub fn read_stored(
    home: &Home,
    apps: &Names<AppId>,
    listener: &mut Listener<'_>,
) -> Vec<Measurement> {
    let apps: Vec<&str> =
        apps.iter().map(|(_, name)| name).chain(Kernel::ALL.map(Kernel::app)).collect();
    Store::read(home, &apps).unwrap_or_else(|error| {
        listener.warn(format!("going on without what was learned: {error:#}"));
        Vec::new()
    })
}

/// A table that stands in for the store.
pub fn read_given(
    given: &Input<Measurement>,
    listener: &mut Listener<'_>,
) -> Result<Vec<Measurement>> {
    let Table { rows, unit, warning } = match given {
        Input::File(path) => table::read(path)?,
        Input::Values(rows) => Table { rows: rows.to_vec(), unit: Unit::Seconds, warning: None },
    };
    listener.warn_all(warning);
    if unit == Unit::TimeAlone {
        listener.warn("the matrix has no times, so each app is taken to need 1 s alone");
    }
    warn_of_lookalikes(&rows, listener);
    Ok(rows)
}

/// A table for the store, where slowdowns with no times would pass for times of about a second.
pub fn read_times(file: &Path) -> Result<Vec<Measurement>> {
    let Table { rows, unit, warning } = table::read(file)?;
    let listener = &mut Listener::Terminal;
    listener.warn_all(warning);
    if unit == Unit::TimeAlone {
        bail!(
            "{}: it holds slowdowns but no times\n  \
             help: add a column `alone` with each app's seconds, or pass the file as --data",
            file.display()
        );
    }
    warn_of_lookalikes(&rows, listener);
    Ok(rows)
}

fn warn_of_lookalikes(rows: &[Measurement], listener: &mut Listener<'_>) {
    for (one, other) in table::lookalikes(rows).into_iter().take(10) {
        let warning =
            format!("`{one}` and `{other}` count as different; if they are one, spell them alike");
        listener.warn(warning);
    }
}
