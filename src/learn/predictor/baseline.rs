//! The published methods, applied to a measurement table.
//!
//! Each machine has a matrix of victims and neighbours, as in Mage and Cooper. One more has apps in
//! rows and each machine, width and cache share in a column, as in Paragon. Entries are speeds.

use std::collections::BTreeMap;

use super::catalogue::Catalogue;
use super::model::Model;
use crate::learn::Belief;
use crate::learn::alone::Setting;
use crate::learn::published::{Filled, Filler, Oversized};
use crate::learn::statistics::mean;

/// The doubt about a log slowdown on a machine where no pair was measured.
const IGNORANCE: f64 = 0.3;

type Configuration = (u32, [u32; 2]);

pub struct Baseline {
    /// Relative to the app's typical speed.
    alone: Filled<u32, Configuration>,
    typical_log_seconds: BTreeMap<u32, f64>,
    /// By machine, and relative to the speed alone.
    pairs: BTreeMap<u32, Filled<u32, u32>>,
}

impl Baseline {
    pub fn fit(catalogue: &Catalogue, filler: Filler, seed: u64) -> Self {
        let mut alone: BTreeMap<u32, Vec<(Configuration, f64)>> = BTreeMap::new();
        let mut crowded = alone.clone();
        let mut pairs: BTreeMap<u32, BTreeMap<(u32, u32), Vec<f64>>> = BTreeMap::new();
        for (situation, repeats) in &catalogue.cells {
            let Some(log_seconds) = repeats.typical() else { continue };
            let Setting { app, machine, .. } = situation.setting;
            if let Some(Setting { amounts, .. }) = catalogue.on_curve(situation.setting) {
                let times = if situation.beside.is_empty() { &mut alone } else { &mut crowded };
                times.entry(app).or_default().push(((machine, amounts), log_seconds));
            }
            let solo = catalogue.cells.get(&situation.alone()).and_then(|solo| solo.typical());
            if let (&[(neighbour, 1.0)], Some(solo)) =
                (&Vec::from_iter(situation.neighbours())[..], solo)
            {
                let speeds = pairs.entry(machine).or_default().entry((app, neighbour)).or_default();
                speeds.push((solo - log_seconds).exp());
            }
        }
        // For an app that never ran alone, its times with neighbours are all there is.
        let typical = crowded.iter().chain(&alone);
        let typical_log_seconds: BTreeMap<u32, f64> =
            typical.map(|(&app, times)| (app, mean(times.iter().map(|&(_, time)| time)))).collect();
        let speeds = alone.iter().flat_map(|(app, times)| {
            let typical = typical_log_seconds[app];
            times.iter().map(move |&(column, time)| ((*app, column), (typical - time).exp()))
        });
        let fill = |(machine, cells): (u32, BTreeMap<_, Vec<f64>>)| {
            let speeds = cells.into_iter().map(|(pair, speeds)| (pair, mean(speeds)));
            (machine, Filled::of_pairs(speeds.collect(), filler, seed))
        };
        Self {
            alone: Filled::of_configurations(speeds.collect(), filler, seed),
            typical_log_seconds,
            pairs: pairs.into_iter().map(fill).collect(),
        }
    }

    pub fn check_size(&self) -> Result<(), Oversized> {
        self.alone.check_size()?;
        self.pairs.values().try_for_each(Filled::check_size)
    }
}

impl Model for Baseline {
    fn alone(&self, Setting { app, machine, amounts }: Setting) -> Belief {
        let general = || mean(self.typical_log_seconds.values());
        let typical = self.typical_log_seconds.get(&app).copied().unwrap_or_else(general);
        self.alone.log_time(&app, &(machine, amounts)) + Belief::exactly(typical)
    }

    fn slowdown(&self, setting: Setting, neighbour: u32) -> Belief {
        let unknown = Belief { mean: 0.0, deviation: IGNORANCE };
        self.pairs
            .get(&setting.machine)
            .map_or(unknown, |pairs| pairs.log_time(&setting.app, &neighbour))
    }

    fn noise(&self) -> f64 {
        0.0
    }
}
