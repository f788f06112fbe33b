//! The apps of a batch that its measurements do not name.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use crate::cli::Listener;
use crate::formats::batch::Batch;
use crate::formats::closest;
use crate::model::Measurement;
use crate::report::words::label;

/// Each takes a search of all names.
const MOST_WARNINGS: usize = 3;

/// For a command that can do nothing with an app that was never measured.
pub fn check_apps_are_known(batch: &Batch, rows: &[Measurement], source: &str) -> Result<()> {
    let known = apps_of(rows);
    let stranger = batch.jobs.iter().find(|(_, job)| !known.contains(&batch.apps[job.app]));
    let Some((id, job)) = stranger else { return Ok(()) };
    let (app, spec) = (&batch.apps[job.app], &batch.specs[id]);
    let nearest = || known.iter().copied().min_by_key(|name| strsim::levenshtein(app, name));
    let remedy = match closest(app, known.iter().copied()).or_else(nearest) {
        Some(name) => format!("the closest known app is `{}`", label(name)),
        None => "measure it with `corun profile`, or give a table with --data".to_owned(),
    };
    let problem =
        format!("the app `{}` of job `{}` is not in {source}", label(app), label(&spec.name));
    bail!(spec.origin.error(problem, remedy))
}

pub fn warn_of_misspelt_apps(batch: &Batch, rows: &[Measurement], listener: &mut Listener<'_>) {
    let known = apps_of(rows);
    for (_, app) in batch.apps.iter().filter(|(_, app)| !known.contains(app)).take(MOST_WARNINGS) {
        if let Some(meant) = closest(app, known.iter().copied()) {
            listener.warn(format!(
                "the table has no app `{}`, but it has `{}`",
                label(app),
                label(meant)
            ));
        }
    }
}

fn apps_of(rows: &[Measurement]) -> BTreeSet<&str> {
    let neighbours = rows.iter().flat_map(|row| &row.beside).map(|other| other.app.as_str());
    rows.iter().map(|row| row.app.as_str()).chain(neighbours).collect()
}
