//! What every method must answer, and the default method's answers.

use std::collections::BTreeMap;

use super::catalogue::Catalogue;
use super::cell::Situation;
use super::sizes::Sizes;
use crate::learn::alone::{Alone, Setting, Timing};
use crate::learn::completion::Effort;
use crate::learn::{Belief, Pair, Slowdowns};
use crate::model::{Measurement, combined_slowdown};

/// How far the rule for several neighbours may be off, as a part of what it adds to the worst one.
const RULE_DOUBT: f64 = 0.35;

pub trait Model {
    /// The log time of one run of a job of size 1.
    fn alone(&self, setting: Setting) -> Belief;

    /// The log of the factor that one job of a neighbour puts on the time alone.
    fn slowdown(&self, setting: Setting, neighbour: u32) -> Belief;

    /// The noise of a run with neighbours, as far as [`Self::slowdown`] leaves it out.
    fn noise(&self) -> f64;

    /// The log of the factor that all neighbours put on one run.
    fn slowdown_in(&self, situation: &Situation) -> Belief {
        let slowdown = |neighbour| self.slowdown(situation.setting, neighbour);
        combine(situation, slowdown, self.noise())
    }
}

fn combine(situation: &Situation, slowdown: impl Fn(u32) -> Belief, noise: f64) -> Belief {
    let each: Vec<(Belief, f64)> = situation
        .neighbours()
        .map(|(neighbour, presence)| (slowdown(neighbour), presence))
        .collect();
    if each.is_empty() {
        return Belief::exactly(0.0);
    }
    let combined = |moved: usize, deviations: f64| {
        let factors = each.iter().enumerate().map(|(index, (belief, presence))| {
            let shift = if index == moved { deviations * belief.deviation } else { 0.0 };
            ((belief.mean + shift).exp(), *presence)
        });
        combined_slowdown(factors).ln()
    };
    let mean = combined(0, 0.0);
    if !mean.is_finite() {
        return Belief::NEVER;
    }
    let swings = (0..each.len()).map(|index| (combined(index, 1.0) - combined(index, -1.0)) / 2.0);
    let belief = swings.fold(Belief { mean, deviation: noise }, Belief::widened);
    let is_crowd = each.iter().map(|(_, presence)| presence).sum::<f64>() > 1.0;
    let worst = each.iter().map(|(belief, _)| belief.mean).fold(f64::NEG_INFINITY, f64::max);
    belief.widened(if is_crowd { RULE_DOUBT * (mean - worst) } else { 0.0 })
}

pub struct Auto {
    alone: Alone,
    sizes: Sizes,
    neighbours: Neighbours,
}

/// Slowdowns, asked by the catalogue's numbers.
struct Neighbours {
    slowdowns: Slowdowns,
    apps: Vec<String>,
    machines: Vec<String>,
}

impl Neighbours {
    fn slowdown(&self, setting: Setting, neighbour: u32) -> Belief {
        // No app has an empty name, and no machine this one.
        let app = |number: u32| self.apps.get(number as usize).map_or("", String::as_str);
        let machine = self.machines.get(setting.machine as usize).map_or("\0", String::as_str);
        let machine = Some(machine).filter(|name| !name.is_empty());
        let pair = Pair { victim: app(setting.app), neighbour: app(neighbour), machine };
        self.slowdowns.against_measured_alone(pair)
    }
}

impl Auto {
    pub fn fit(rows: &[&Measurement], catalogue: &Catalogue, seed: u64) -> Self {
        let effort = Effort::Thorough { seed };
        let plain = Vec::from_iter(rows.iter().copied().filter(|row| row.held.is_none()));
        let neighbours = Neighbours {
            slowdowns: Slowdowns::fit_with(&plain, effort),
            apps: catalogue.apps.names(),
            machines: catalogue.machines.names(),
        };
        let timings = timings(catalogue, &neighbours);
        let alone = Alone::fit(&timings, catalogue.noise(), catalogue.apps.families(), effort);
        Self { alone, sizes: catalogue.sizes.clone(), neighbours }
    }
}

/// A setting that never ran alone is timed by its runs with neighbours, less their slowdown.
fn timings(catalogue: &Catalogue, neighbours: &Neighbours) -> Vec<Timing> {
    let mut sums: BTreeMap<Setting, (Timing, f64)> = BTreeMap::new();
    for (situation, repeats) in &catalogue.cells {
        if !situation.beside.is_empty() && catalogue.cells.contains_key(&situation.alone()) {
            continue;
        }
        let (Some(setting), Some(typical)) =
            (catalogue.on_curve(situation.setting), repeats.typical())
        else {
            continue;
        };
        let slowdown = combine(situation, |other| neighbours.slowdown(setting, other), 0.0);
        if !slowdown.mean.is_finite() {
            continue;
        }
        let variance = slowdown.variance();
        let empty = Timing { setting, log_seconds: 0.0, runs: 0.0, variance };
        let (timing, total) = sums.entry(setting).or_insert((empty, 0.0));
        let weight =
            1.0 / (slowdown.variance() + neighbours.slowdowns.noise().powi(2) / repeats.count());
        *total += weight;
        timing.log_seconds += (typical - slowdown.mean - timing.log_seconds) * weight / *total;
        timing.runs += repeats.count();
        // The errors of a victim's slowdowns go together, so more of them do not average out.
        timing.variance = timing.variance.min(variance);
    }
    sums.into_values().map(|(timing, _)| timing).collect()
}

impl Model for Auto {
    fn alone(&self, setting: Setting) -> Belief {
        match self.sizes.scaling(setting) {
            Some((width, change)) => {
                self.alone.belief(Setting { amounts: [width, setting.amounts[1]], ..setting })
                    + change
            }
            None => self.alone.belief(setting),
        }
    }

    fn slowdown(&self, setting: Setting, neighbour: u32) -> Belief {
        self.neighbours.slowdown(setting, neighbour)
    }

    fn noise(&self) -> f64 {
        self.neighbours.slowdowns.noise()
    }
}
