//! The `cpi` table of a job.

use crate::formats::InputError;
use crate::formats::toml_file::{Entry, Schema, set};
use crate::model::{CoreSize, Cpi};

#[derive(Default)]
struct Stated {
    measured_on: Option<CoreSize>,
    base: Option<f64>,
    memory: Option<f64>,
    misses: Option<f64>,
    overlap: Option<f64>,
    issue_width: Option<f64>,
    window: Option<f64>,
    distance: Option<f64>,
    dependencies: Option<Vec<f64>>,
}

/// The synonyms are the symbols of the paper.
const SCHEMA: Schema<Stated> = Schema {
    place: r#"`cpi`, as in cpi = { on = "big", base = 0.4, memory = 0.5, misses = 0.02 }"#,
    keys: &[
        ("on", r#""big" or "small""#, |entry, cpi| set(&mut cpi.measured_on, core_size(entry))),
        ("base", "0.4", |entry, cpi| set(&mut cpi.base, entry.positive())),
        ("memory", "0.5", |entry, cpi| set(&mut cpi.memory, entry.at_least(0.0))),
        ("misses", "0.02", |entry, cpi| set(&mut cpi.misses, entry.fraction())),
        ("overlap", "2.5", |entry, cpi| set(&mut cpi.overlap, entry.at_least(1.0))),
        ("issue_width", "4", |entry, cpi| set(&mut cpi.issue_width, entry.at_least(1.0))),
        ("window", "128", |entry, cpi| set(&mut cpi.window, entry.at_least(1.0))),
        ("distance", "10", |entry, cpi| set(&mut cpi.distance, entry.at_least(0.0))),
        ("dependencies", "[0.3, 0.5, 0.6]", |entry, cpi| {
            set(&mut cpi.dependencies, entry.each(Entry::fraction))
        }),
    ],
    synonyms: &[
        ("on", &["core", "measured_on", "machine"]),
        ("memory", &["mem"]),
        ("misses", &["MPI", "mpi"]),
        ("overlap", &["MLP", "mlp"]),
        ("issue_width", &["W", "w", "width"]),
        ("window", &["ROB", "rob"]),
        ("distance", &["L", "l"]),
        ("dependencies", &["G", "g"]),
    ],
};

fn core_size(entry: Entry) -> Result<CoreSize, String> {
    match entry.text()?.trim().to_ascii_lowercase().as_str() {
        "big" => Ok(CoreSize::Big),
        "small" | "little" => Ok(CoreSize::Small),
        other => Err(format!("`{other}` is not one of PIE's two types of core")),
    }
}

pub fn read(table: Entry) -> Result<Cpi, InputError> {
    let mut stated = Stated::default();
    SCHEMA.apply(table, &mut stated)?;
    let missing = |key, example| table.missing("`cpi`", key, example);
    Ok(Cpi {
        measured_on: stated.measured_on.ok_or_else(|| missing("on", r#""big" or "small""#))?,
        base: stated.base.ok_or_else(|| missing("base", "0.4"))?,
        memory: stated.memory.ok_or_else(|| missing("memory", "0.5"))?,
        misses: stated.misses.ok_or_else(|| missing("misses", "0.02"))?,
        overlap: stated.overlap,
        issue_width: stated.issue_width.unwrap_or(4.0),
        window: stated.window.unwrap_or(128.0),
        distance: stated.distance.unwrap_or(10.0),
        dependencies: stated.dependencies.unwrap_or_else(|| vec![0.3, 0.5, 0.6]),
    })
}
