//! Boils each job's runs down to one time per width, minding outliers and jobs that changed.

use std::collections::BTreeMap;

use super::completion::Noise;
use super::selection::Timed;
use super::statistics::{Weighted, robust_mean};
use crate::model::{Cores, Curve, Fingerprint, Profile};

/// Two runs of a job at one width that differ by more than this, in log time, are not noise.
const JUMP: f64 = 0.4;
/// What a run counts for, relative to the job's next one.
const DECAY: f64 = 0.7;
/// Old runs fade, but still tell what their width did.
const LEAST_WEIGHT: f64 = 0.01;
/// Starting a job adds about this much to its time, or not.
pub const START_UP_SECONDS: f64 = 0.05;
/// The doubt about the log time of a plain run that a stretched one stands for.
const STRETCH_DOUBT: f64 = 0.08;
/// And what such a run counts for beside a plain one.
const STRETCH_WEIGHT: f64 = 0.15;

/// A stretch of one job's runs during which the job stayed the same.
pub struct Era {
    pub job: Option<Fingerprint>,
    /// This is the job as it is now.
    pub current: bool,
    /// The position of its newest run among the app's runs.
    pub newest: usize,
    /// Never empty, and one for each width.
    pub cells: Vec<Cell>,
}

pub struct Cell {
    pub width: Cores,
    /// Log time for each unit of apparent size, if time is in proportion to input.
    proportional: f64,
    /// Log input relative to the usual one, or zero when the input does not set the size.
    log_input: f64,
    /// How much its runs say about the job as it is at the end of the era.
    pub freshness: f64,
    pub runs: f64,
    /// The doubt about its log time beyond the noise of those runs: they may have been stretched, or
    /// so short that starting them is much of their time.
    pub variance: f64,
    /// The sum of the squared distances of its plain runs from their mean, and their freedom.
    scatter: (f64, f64),
}

impl Cell {
    /// The log time of a job of apparent size 1.
    pub fn log_time(&self, input_exponent: f64) -> f64 {
        self.proportional + (1.0 - input_exponent) * self.log_input
    }
}

impl Era {
    /// The log of its factor on `curve`, beyond its apparent size.
    pub fn correction(&self, curve: &Curve, input_exponent: f64) -> f64 {
        let of = |cell: &Cell| cell.log_time(input_exponent) - curve.at(cell.width).0.ln();
        match self.cells.as_slice() {
            [only] => of(only),
            cells => robust_mean(
                cells.iter().map(|cell| Weighted { value: of(cell), weight: cell.freshness }),
            ),
        }
    }

    /// The width that says most about the job as it is now.
    pub fn freshest_width(&self) -> Option<Cores> {
        let cells = self.cells.iter();
        Some(cells.max_by(|left, right| left.freshness.total_cmp(&right.freshness))?.width)
    }
}

/// What runs at one width show of the noise, with nothing assumed.
pub fn repeats(eras: &[Era]) -> Noise {
    let scatters = eras.iter().flat_map(|era| &era.cells).map(|cell| cell.scatter);
    let (squares, freedom) = scatters.fold((0.0, 0.0), |all, one| (all.0 + one.0, all.1 + one.1));
    Noise { deviation: (squares / f64::max(freedom, 1.0)).sqrt(), freedom }
}

#[derive(Clone, Copy)]
struct Run {
    job: Option<Fingerprint>,
    /// Tells apart rows that name no job, as far as that can be done.
    anonymous_input: Option<u64>,
    position: usize,
    width: Cores,
    is_stretched: bool,
    seconds: f64,
    proportional: f64,
    log_input: f64,
}

/// `sizes` gives the usual input, and has an input exponent of 1.
pub fn eras(timed: &[Timed], sizes: &Profile) -> Vec<Era> {
    let mut runs: Vec<Run> = timed
        .iter()
        .enumerate()
        .map(|(position, &Timed { row, width, seconds })| {
            let log_size = sizes.apparent_size(row.work, row.input).ln();
            Run {
                job: row.job,
                anonymous_input: row.input.filter(|_| row.job.is_none()).map(|input| input.0),
                position,
                width,
                is_stretched: row.held.is_some(),
                seconds,
                proportional: seconds.ln() - log_size,
                log_input: if row.work.is_some() { 0.0 } else { log_size },
            }
        })
        .filter(|run| run.proportional.is_finite())
        .collect();
    let identity = |run: &Run| (run.job, run.anonymous_input);
    runs.sort_unstable_by_key(|run| (identity(run), run.position));

    let mut eras = Vec::new();
    for runs in runs.chunk_by_mut(|left, right| identity(left) == identity(right)) {
        // The rows of somebody's table are repeats, in no particular order.
        if runs.len() == 1 || runs[0].job.is_none() {
            eras.push(summarise(runs, true));
        } else {
            split_at_changes(&without_outliers(runs), &mut eras);
        }
    }
    eras
}

fn agree(left: &Run, right: &Run) -> bool {
    // Stretching may cost more than was assumed.
    (left.proportional - right.proportional).abs() <= JUMP
        || left.is_stretched != right.is_stretched
}

/// Drops a run that jumps away from two at its width that agree, unless the next run follows it.
fn without_outliers(runs: &mut [Run]) -> Vec<Run> {
    runs.sort_unstable_by_key(|run| (run.width, run.position));
    let mut kept = Vec::with_capacity(runs.len());
    for runs in runs.chunk_by(|left, right| left.width == right.width) {
        for (index, run) in runs.iter().enumerate() {
            let outlier = match (&runs[..index], runs.get(index + 1)) {
                ([.., before], Some(after)) => {
                    agree(before, after) && !agree(before, run) && !agree(run, after)
                }
                ([.., earlier, before], None) => {
                    agree(earlier, before) && !agree(before, run) && !agree(earlier, run)
                }
                _ => false,
            };
            if !outlier {
                kept.push(*run);
            }
        }
    }
    kept.sort_unstable_by_key(|run| run.position);
    kept
}

/// Comparing a width from before a change with one from after it would bend the curve.
fn split_at_changes(runs: &[Run], eras: &mut Vec<Era>) {
    let mut start = 0;
    let mut latest_at_width = BTreeMap::new();
    for index in 0..runs.len() {
        let run = runs[index];
        if latest_at_width.get(&run.width).is_some_and(|before| !agree(before, &run)) {
            eras.push(summarise(&runs[start..index], false));
            latest_at_width.clear();
            start = index;
        }
        latest_at_width.insert(run.width, run);
    }
    eras.push(summarise(&runs[start..], true));
}

/// `runs` are oldest first, and not empty.
fn summarise(runs: &[Run], current: bool) -> Era {
    let Run { job, position: newest, .. } = runs[runs.len() - 1];
    let decay = if job.is_some() { DECAY } else { 1.0 };
    let weights = std::iter::successors(Some(1.0), |weight| Some(LEAST_WEIGHT.max(weight * decay)));
    let mut weighted: Vec<(&Run, f64)> = runs.iter().rev().zip(weights).collect();
    for (_, weight) in weighted.iter_mut().filter(|(run, _)| run.is_stretched) {
        *weight *= STRETCH_WEIGHT;
    }
    weighted.sort_by_key(|(run, _)| run.width);
    let cells = weighted.chunk_by(|left, right| left.0.width == right.0.width).map(|runs| {
        let mean = |value: fn(&Run) -> f64| match runs {
            [(only, _)] => value(only),
            _ => robust_mean(
                runs.iter().map(|&(run, weight)| Weighted { value: value(run), weight }),
            ),
        };
        let (latest, proportional) = (runs[0].0, mean(|run| run.proportional));
        let plain = || runs.iter().map(|(run, _)| run).filter(|run| !run.is_stretched);
        let count = plain().count() as f64;
        let square = |run: &&Run| (run.proportional - proportional).abs().min(JUMP).powi(2);
        let start_up = if job.is_some() { START_UP_SECONDS / 2.0 / latest.seconds } else { 0.0 };
        let stretch = if count == 0.0 { STRETCH_DOUBT } else { 0.0 };
        Cell {
            width: latest.width,
            proportional,
            log_input: mean(|run| run.log_input),
            freshness: runs.iter().map(|&(_, weight)| weight).fold(0.0, f64::max),
            runs: count.max(1.0),
            variance: start_up.min(0.5).powi(2) + stretch.powi(2),
            scatter: (plain().map(square).sum(), (count - 1.0).max(0.0)),
        }
    });
    Era { job, current, newest, cells: cells.collect() }
}
