//! The rows that speak for each app on each machine.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::hardware::Hardware;
use crate::learn::Trust;
use crate::learn::alone::{Sweep, fit_way_curves};
use crate::learn::lending::{Lending, lend};
use crate::model::{AppId, MachineId, Measurement, Names, WayCurve};

/// A fit is made again when its rows have grown by this part, so all fits together cost linear time.
const GROWTH_BETWEEN_FITS: usize = 8;
/// So many rows that a few more change little. They are fitted again when half of them are new.
const AMPLE_ROWS: usize = 4096;
/// Beyond this many rows for one fit, the older half is let go.
const MOST_ROWS: usize = 20_000;

/// The rows behind one fit, oldest first.
pub struct File {
    pub rows: Vec<Arc<Measurement>>,
    pub trust: Trust,
    /// The other machine whose rows these are, and the factor on their times. They stand in until
    /// this one has a row of its own.
    pub lender: Option<(String, f64)>,
    pub unfitted: usize,
    /// How many rows were added after the file was made.
    added: usize,
}

impl File {
    pub fn new(rows: Vec<Arc<Measurement>>, trust: Trust) -> Self {
        Self { rows, trust, lender: None, unfitted: 0, added: 0 }
    }

    pub fn empty() -> Self {
        Self::new(Vec::new(), Trust::Learned)
    }

    pub fn borrowed(rows: &[Arc<Measurement>], trust: Trust, lender: &str, factor: f64) -> Self {
        Self { lender: Some((lender.to_owned(), factor)), ..Self::new(lend(rows, factor), trust) }
    }

    /// Returns whether a new fit is due.
    pub fn add(&mut self, row: &Arc<Measurement>) -> bool {
        if self.lender.is_some() {
            *self = Self::empty();
        }
        if self.trust == Trust::Given {
            return false;
        }
        if self.rows.len() >= MOST_ROWS {
            self.rows.drain(..MOST_ROWS / 2);
        }
        self.rows.push(row.clone());
        self.unfitted += 1;
        self.added += 1;
        let growth = if self.rows.len() > AMPLE_ROWS { 2 } else { GROWTH_BETWEEN_FITS };
        self.unfitted >= self.rows.len() / growth
    }

    /// The rows that were added after the file was made, as far as it still has them.
    pub fn learned(&self) -> &[Arc<Measurement>] {
        &self.rows[self.rows.len().saturating_sub(self.added)..]
    }

    /// Adds what was learned by the file that this one replaces.
    pub fn relearn(&mut self, old: &Self) {
        for row in old.learned() {
            self.add(row);
        }
    }
}

pub fn way_curves(
    files: &BTreeMap<(AppId, MachineId), File>,
    hardware: &Hardware,
) -> BTreeMap<(u32, u32), WayCurve> {
    let swept = files.iter().filter(|(_, file)| file.rows.iter().any(|row| row.ways.is_some()));
    let sweeps = swept.map(|(&(app, machine), file)| {
        let rows = file.rows.iter().map(Arc::as_ref).collect();
        let ways = hardware.caches[machine].ways;
        ((app.0, machine.0), Sweep { rows, trust: file.trust, ways })
    });
    fit_way_curves(&sweeps.collect())
}

/// An app that has no rows on a machine borrows those of the machine on which it has the most,
/// scaled to this one.
pub fn file_by_app(
    rows: &[Arc<Measurement>],
    apps: &Names<AppId>,
    hardware: &Hardware,
    trust: Trust,
) -> BTreeMap<(AppId, MachineId), File> {
    let mut by_app: BTreeMap<AppId, Vec<&Arc<Measurement>>> = BTreeMap::new();
    for row in rows {
        if let Some(app) = apps.find(&row.app) {
            by_app.entry(app).or_default().push(row);
        }
    }
    let lending = Lending::new(rows, &hardware.capacities, trust);
    let mut files = BTreeMap::new();
    for (app, rows) in by_app {
        let on = |machine: &str| {
            let there = rows.iter().filter(|row| row.holds_for(machine));
            Vec::from_iter(there.map(|&row| row.clone()))
        };
        let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
        let possible = rows.iter().filter(|row| !row.is_impossible());
        for name in possible.filter_map(|row| row.machine.as_deref()) {
            *counts.entry(name).or_default() += 1;
        }
        let best_known = counts.into_iter().max_by_key(|&(_, count)| count).map(|(name, _)| name);
        for (machine, name) in hardware.machines.iter() {
            let mut file = File::new(on(name), trust);
            if let Some(other) = best_known.filter(|_| file.rows.is_empty()) {
                let rows = lend(&on(other), 1.0);
                file = File::borrowed(&rows, trust, other, lending.factor(&rows, other, name));
            }
            files.insert((app, machine), file);
        }
    }
    files
}
