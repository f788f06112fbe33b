//! From runs to what they say about each pair, before anything is shared between victims.

use std::collections::{BTreeMap, BTreeSet};

use super::block::{Block, Run, Series};
use crate::learn::completion::{Cell, Noise, Observation};
use crate::learn::history::START_UP_SECONDS;
use crate::learn::labels::Labels;
use crate::model::Measurement;

/// A victim with more neighbours is fitted in parts, as the cost is cubic in their number.
const MOST_NEIGHBOURS: usize = 48;
/// A part tells apart as many neighbours as it has runs, within these limits. On a wide node every
/// run has dozens, and those that were there least are fitted as one.
const DISTINCT_NEIGHBOURS: (usize, usize) = (16, 128);
const MOST_STEPS: usize = 12;

pub struct Evidence {
    /// The victim is the row, the neighbour the column and the machine the layer.
    pub observations: Vec<Observation>,
    /// By victim and machine: the variance of an error that all its slowdowns share.
    pub shared_variances: BTreeMap<(u32, u32), f64>,
    pub noise: Noise,
}

struct Part {
    victim: u32,
    machine: u32,
    /// `None` stands for all that are not told apart.
    neighbours: Vec<Option<u32>>,
    block: Block,
}

type Timed<'rows> = (&'rows Measurement, f64);

/// Adds to `apps` and `machines` only names that take part in a comparison.
pub fn gather(rows: &[&Measurement], apps: &mut Labels, machines: &mut Labels) -> Evidence {
    let mut victims: BTreeMap<_, Vec<Timed>> = BTreeMap::new();
    for &row in rows {
        if let Some(seconds) = row.seconds.filter(|time| time.is_finite() && time.0 > 0.0) {
            victims.entry((&row.app, &row.machine)).or_default().push((row, seconds.0));
        }
    }
    let mut parts = Vec::new();
    for ((app, machine), mut runs) in victims {
        let series = comparable(&mut runs);
        if !series.is_empty() {
            let machine = machines.add(machine.as_deref().unwrap_or_default());
            split(&series, apps.add(app), machine, apps, &mut parts);
        }
    }
    let noise = settle(&mut parts);

    let mut shared_variances = BTreeMap::new();
    let mut sums: BTreeMap<Cell, (f64, f64)> = BTreeMap::new();
    for Part { victim, machine, neighbours, block } in
        parts.iter().filter(|part| !part.neighbours.is_empty())
    {
        let doubt = block.doubt();
        shared_variances.insert((*victim, *machine), doubt.shared);
        for ((&column, value), variance) in
            neighbours.iter().zip(&block.log_slowdowns).zip(doubt.own)
        {
            let Some((column, variance)) = column.zip(variance) else { continue };
            let sums = sums.entry(Cell { row: *victim, column, layer: *machine }).or_default();
            *sums = (sums.0 + value / variance, sums.1 + 1.0 / variance);
        }
    }
    let observations = sums.into_iter().map(|(cell, (sum, precision))| Observation {
        cell,
        value: sum / precision,
        variance: 1.0 / (precision * noise.deviation.powi(2)),
    });
    Evidence { observations: observations.collect(), shared_variances, noise }
}

/// The sets of two or more runs of one job at one width and cache share.
fn comparable<'runs, 'rows>(runs: &'runs mut [Timed<'rows>]) -> Vec<&'runs [Timed<'rows>]> {
    let setting =
        |(row, _): &Timed| (row.job, row.work.map(f64::to_bits), row.input, row.cores, row.ways);
    runs.sort_by_key(setting);
    let series = runs.chunk_by(|left, right| setting(left) == setting(right));
    series.filter(|series| series.len() > 1).collect()
}

/// A run goes to the part of its first neighbour, and a run alone to every part.
fn split(series: &[&[Timed]], victim: u32, machine: u32, apps: &mut Labels, parts: &mut Vec<Part>) {
    let mut part_of: BTreeMap<&str, usize> = BTreeMap::new();
    for first in series.iter().copied().flatten().filter_map(|(row, _)| row.beside.first()) {
        let next = part_of.len() / MOST_NEIGHBOURS;
        part_of.entry(&first.app).or_insert(next);
    }
    for part in 0..part_of.len().div_ceil(MOST_NEIGHBOURS).max(1) {
        let belongs = |(row, _): &&Timed| {
            row.beside.first().is_none_or(|first| part_of[first.app.as_str()] == part)
        };
        let distinct = most_present(series.iter().copied().flatten().filter(belongs));
        let mut neighbours = Vec::new();
        let mut position = |app: &str| {
            let app = distinct.contains(app).then(|| apps.add(app));
            neighbours.iter().position(|&known| known == app).unwrap_or_else(|| {
                neighbours.push(app);
                neighbours.len() - 1
            })
        };
        let mut run = |&(row, seconds): &Timed| {
            let mut beside = BTreeMap::new();
            for other in row.beside.iter().filter(|other| other.presence > 0.0) {
                *beside.entry(position(&other.app)).or_default() += other.presence;
            }
            // Only corun's own runs are known to be timed with their start.
            let start_up = if row.job.is_some() { START_UP_SECONDS / seconds } else { 0.0 };
            Run {
                log_seconds: seconds.ln(),
                reliability: 1.0 / (1.0 + start_up).powi(2),
                beside: beside.into_iter().collect(),
            }
        };
        let series =
            series.iter().map(|runs| Vec::from_iter(runs.iter().filter(belongs).map(&mut run)));
        let series = series.filter(|runs| runs.len() > 1).map(Series::new).collect();
        let block = Block::new(series, neighbours.len());
        parts.push(Part { victim, machine, neighbours, block });
    }
}

fn most_present<'runs, 'rows: 'runs>(
    runs: impl Iterator<Item = &'runs Timed<'rows>>,
) -> BTreeSet<&'rows str> {
    let (mut presences, mut count) = (BTreeMap::<&str, f64>::new(), 0_usize);
    for (row, _) in runs {
        count += 1;
        for other in &row.beside {
            *presences.entry(&other.app).or_default() += other.presence;
        }
    }
    let mut presences = Vec::from_iter(presences);
    presences.sort_by(|left, right| right.1.total_cmp(&left.1));
    presences.truncate(count.clamp(DISTINCT_NEIGHBOURS.0, DISTINCT_NEIGHBOURS.1));
    presences.into_iter().map(|(app, _)| app).collect()
}

/// Which runs are outliers depends on the noise, and the noise on the fit.
fn settle(parts: &mut [Part]) -> Noise {
    let mut noise = Noise::ASSUMED;
    for step in 0..MOST_STEPS {
        let (mut squares, mut freedom, mut change) = (0.0, 0.0, 0.0_f64);
        for part in parts.iter_mut() {
            let progress = part.block.step(noise.deviation);
            if progress.freedom > 0.0 {
                squares += progress.squares;
                freedom += progress.freedom;
            }
            change = change.max(progress.largest_change);
        }
        // The first step starts with no fit to measure distances from.
        if step > 0 {
            let updated = Noise::ASSUMED.updated(squares, freedom);
            let steady = change < 0.005 && (updated.deviation / noise.deviation - 1.0).abs() < 0.02;
            noise = updated;
            if steady {
                break;
            }
        }
    }
    noise
}
