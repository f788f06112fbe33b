//! An app's time alone, on any machine, width and cache share.
//!
//! Cores and ways each have a curve, and their effects are taken to multiply. An app that was not
//! measured on a machine gets its level there from the table of apps and machines.

mod curves;
mod laws;
mod odds;
mod posterior;
mod scaling;
mod ways;

use std::cell::OnceCell;
use std::collections::BTreeMap;

use self::curves::{Curves, Key};
pub use self::posterior::{Point, Readings, thinned};
pub use self::scaling::{assumed_curve, fit_curve};
pub use self::ways::{Sweep, fit_way_curves, on_most_ways};
use super::Belief;
use super::completion::{Assumptions, Cell, Completion, Effort, Noise, Observation};
use super::labels::STRANGER;
use super::statistics::{commonest, mean};

/// How far apart the log times of different apps usually are.
const APP_SIZE: f64 = 2.0;
/// And those of one app on different machines.
const MACHINE_SIZE: f64 = 0.4;
/// Turns between the two curves of an app that was measured on both.
const TURNS: usize = 4;
/// How far the effect of ways may differ from one width to another, as a part of it.
const PRODUCT_DOUBT: f64 = 0.1;

/// Where and how something runs, with names as numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Setting {
    pub app: u32,
    pub machine: u32,
    /// Cores, then ways.
    pub amounts: [u32; 2],
}

impl Setting {
    fn key(self) -> Key {
        (self.app, self.machine)
    }
}

/// The runs at one setting.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub setting: Setting,
    pub log_seconds: f64,
    pub runs: f64,
    /// Beyond the noise of those runs.
    pub variance: f64,
}

pub struct Alone {
    /// For cores, then for ways.
    curves: [Curves; 2],
    /// The timing of each app and machine that the rest are reckoned from.
    anchors: BTreeMap<Key, Timing>,
    noise: Noise,
    families: Vec<u32>,
    effort: Effort,
    /// Fitted when first needed, which for most tables is never.
    levels: OnceCell<Levels>,
}

/// Log times of apps on machines, at the usual amounts, less their mean.
struct Levels {
    completion: Completion,
    amounts: [u32; 2],
    mean: f64,
}

impl Alone {
    /// `timings` are in order of setting. `repeats` is what repeated runs show of the noise, with
    /// nothing assumed.
    pub fn fit(timings: &[Timing], repeats: Noise, families: Vec<u32>, effort: Effort) -> Self {
        let anchors = timings.iter().rev().map(|timing| (timing.setting.key(), *timing)).collect();
        let fit = |axis: usize, other: Option<&Curves>| {
            let law = [laws::scaling(true), laws::power_law()][axis];
            Curves::fit(law, points(timings, &anchors, axis, other), repeats)
        };
        let varies = |axis: usize| {
            timings.iter().any(|timing| {
                timing.setting.amounts[axis] != anchors[&timing.setting.key()].setting.amounts[axis]
            })
        };
        let entangled = varies(0) && varies(1);
        let mut curves = [fit(0, None), fit(1, None)];
        for axis in [0, 1].repeat(if entangled { TURNS } else { 0 }) {
            curves[axis] = fit(axis, Some(&curves[1 - axis]));
        }
        let noise = Noise::ASSUMED.pooled(repeats);
        Self { curves, anchors, noise, families, effort, levels: OnceCell::new() }
    }

    /// The log time of one run.
    pub fn belief(&self, setting: Setting) -> Belief {
        if let Some(anchor) = self.anchors.get(&setting.key()) {
            return self.around(anchor, setting.amounts, 1.0);
        }
        let mut elsewhere = self.anchors.range((setting.app, 0)..=(setting.app, STRANGER));
        let first = elsewhere.next().map(|(_, anchor)| anchor);
        let is_only_machine = |machine| self.anchors.keys().all(|key| key.1 == machine);
        if let Some(anchor) = first.filter(|anchor| is_only_machine(anchor.setting.machine)) {
            return self.around(anchor, setting.amounts, 1.0).widened(MACHINE_SIZE);
        }

        let Levels { completion, amounts, mean } = self.levels.get_or_init(|| self.fit_levels());
        let cell = Cell { row: setting.app, column: setting.machine, layer: 0 };
        let level = completion.belief(cell).widened(completion.noise()) + Belief::exactly(*mean);
        let change = |axis: usize| {
            self.curves[axis].change(setting.key(), amounts[axis], setting.amounts[axis])
        };
        // A few machines that are alike do not vouch for one more.
        let novelty = if setting.machine == STRANGER { MACHINE_SIZE / 2.0 } else { 0.0 };
        (level + change(0) + change(1)).widened(novelty)
    }

    /// `further_runs` is 1 for the time of one more run, and 0 for the true time.
    fn around(&self, anchor: &Timing, amounts: [u32; 2], further_runs: f64) -> Belief {
        let key = anchor.setting.key();
        let mut measured: Option<Belief> = None;
        let mut guessed = Belief::exactly(0.0);
        for (axis, curves) in self.curves.iter().enumerate() {
            let from = anchor.setting.amounts[axis];
            match (curves.at(key, amounts[axis]), measured) {
                (None, _) => guessed = guessed + curves.change(key, from, amounts[axis]),
                (Some(belief), None) => measured = Some(belief),
                (Some(belief), Some(before)) => {
                    let start = curves.at(key, from).map_or(0.0, |start| start.mean);
                    let doubt = PRODUCT_DOUBT * (belief.mean - start);
                    measured =
                        Some(before + belief + Belief { mean: -start, deviation: doubt.abs() });
                }
            }
        }
        let noise = self.noise.deviation.powi(2) * (further_runs + 1.0 / anchor.runs);
        guessed
            + measured.unwrap_or(Belief::with_variance(anchor.log_seconds, anchor.variance + noise))
    }

    fn fit_levels(&self) -> Levels {
        let usual = |axis: usize| {
            commonest(self.anchors.values().map(|anchor| anchor.setting.amounts[axis]))
        };
        let amounts = [0, 1].map(|axis| usual(axis).unwrap_or(1));
        let levels: Vec<Belief> =
            self.anchors.values().map(|anchor| self.around(anchor, amounts, 0.0)).collect();
        let mean = mean(levels.iter().map(|level| level.mean));
        let observations =
            self.anchors.keys().zip(levels).map(|(&(row, column), level)| Observation {
                cell: Cell { row, column, layer: 0 },
                value: level.mean - mean,
                variance: level.variance() / self.noise.deviation.powi(2),
            });
        let assumptions = Assumptions {
            row_size: APP_SIZE,
            column_size: MACHINE_SIZE,
            row_families: self.families.clone(),
            column_families: Vec::new(),
            noise: self.noise,
        };
        let completion = Completion::fit(&Vec::from_iter(observations), assumptions, self.effort);
        Levels { completion, amounts, mean }
    }
}

/// The timings along one axis, each moved to its anchor's amount on the `other` one.
/// Before there is another curve, only timings that agree on that axis are taken.
fn points(
    timings: &[Timing],
    anchors: &BTreeMap<Key, Timing>,
    axis: usize,
    other: Option<&Curves>,
) -> BTreeMap<Key, Vec<Point>> {
    let files = timings.chunk_by(|left, right| left.setting.key() == right.setting.key());
    let fullest = |file: &[Timing]| {
        let amount = commonest(file.iter().map(|timing| timing.setting.amounts[1 - axis]))?;
        Some((file[0].setting.key(), amount))
    };
    let fullest: BTreeMap<Key, u32> = files.filter_map(fullest).collect();
    let mut means = BTreeMap::new();
    let mut mean_at = |key, amount| {
        *means.entry((key, amount)).or_insert_with(|| Some(other?.at(key, amount)?.mean))
    };
    let mut merged: BTreeMap<(Key, u32), Point> = BTreeMap::new();
    for &Timing { setting, log_seconds, runs, variance } in timings {
        let (key, amount) = (setting.key(), setting.amounts[axis]);
        let (from, to) = (setting.amounts[1 - axis], anchors[&key].setting.amounts[1 - axis]);
        let shift = match other {
            None if from != fullest[&key] => continue,
            Some(other) if from != to => match mean_at(key, to).zip(mean_at(key, from)) {
                Some((to, from)) => Belief::exactly(to - from),
                None => other.change(key, from, to),
            },
            _ => Belief::exactly(0.0),
        };
        let (log_seconds, variance) = (log_seconds + shift.mean, variance + shift.variance());
        let point = merged.entry((key, amount)).or_insert(Point {
            amount,
            log_seconds,
            runs: 0.0,
            variance,
        });
        point.runs += runs;
        point.log_seconds += (log_seconds - point.log_seconds) * runs / point.runs;
        point.variance = point.variance.min(variance);
    }
    let mut points: BTreeMap<Key, Vec<Point>> = BTreeMap::new();
    merged.into_iter().for_each(|((key, _), point)| points.entry(key).or_default().push(point));
    points
}
