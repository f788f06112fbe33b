//! Fits time = size × curve(width), with a correction to the size of each job.

use std::collections::BTreeMap;

use super::alone::{assumed_curve, fit_curve};
use super::completion::Noise;
use super::history::{self, Era};
use super::selection::{self, Selection, Timed};
use super::statistics::{mean, median, quantile};
use super::{habits, readings};
use crate::model::{
    Cores, Curve, Fingerprint, Measurement, Profile, Seconds, Sizes, USUAL_STRETCH_COST,
    stretch_factor,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    /// Times are noisy samples of a curve.
    Learned,
    /// A measured cell is used as given, as the mean of its repeats. The curve fills the gaps.
    Given,
}

/// `rows` are those of one app on one machine, oldest first. The profile's `runs` counts finite
/// times: when it is zero, a curve says only at which widths the app cannot run.
pub fn fit_profile(rows: &[&Measurement], scalable: bool, trust: Trust) -> Profile {
    let selection = selection::select(rows, trust, USUAL_STRETCH_COST);
    let Selection { timed, flat, impossible } = &selection;
    let inputs = timed.iter().filter_map(|run| run.row.input).collect();
    let sizes = Profile {
        runs: u32::try_from(timed.len()).unwrap_or(u32::MAX),
        usual_input: quantile(inputs, 0.5, Ord::cmp),
        input_exponent: 1.0,
        ..habits::learn(rows)
    };
    let mut profile = fit_times(&selection, scalable, sizes.clone());
    if let Some(cost) = profile.curve.as_ref().and_then(|curve| stretch_cost(timed, curve)) {
        profile = fit_times(&selection::select(rows, trust, cost), scalable, sizes);
        profile.curve.iter_mut().for_each(|curve| curve.stretch_cost = cost);
    }

    if trust == Trust::Given {
        let means = cell_means(timed, &profile);
        match (&mut profile.curve, means.get(&Cores::ONE)) {
            (Some(curve), Some(&mean)) if *flat => curve.one_core = mean,
            (Some(curve), _) => curve.given = means,
            (None, _) => {}
        }
    }
    if !impossible.is_empty() {
        let untimed = || assumed_curve(scalable).clone();
        let curve = profile.curve.get_or_insert_with(untimed);
        if *flat && impossible.contains(&None) {
            *curve = Curve::amdahl(Seconds::NEVER, 1.0);
        }
        curve.given.extend(impossible.iter().flatten().map(|&width| (width, Seconds::NEVER)));
    }
    profile
}

/// `profile` with its curve, its input exponent and the sizes of the jobs that it has seen.
fn fit_times(selection: &Selection, scalable: bool, mut profile: Profile) -> Profile {
    let eras = history::eras(&selection.timed, &profile);
    let repeats = history::repeats(&eras);
    let fit = |exponent, noise| {
        let readings = readings::gather(&eras, &selection.timed, exponent, noise)?;
        Some(match selection.flat {
            true => Curve::amdahl(Seconds(readings.points[0].log_seconds.exp()), 1.0),
            false => fit_curve(readings, scalable),
        })
    };
    let Some(mut curve) = fit(1.0, repeats) else { return profile };
    if profile.usual_input.is_some() {
        profile.input_exponent = choose_exponent(&eras, &curve);
    }
    let exponent = profile.input_exponent;
    let noise = repeats.pooled(disagreement(&eras, &curve, exponent));
    let is_noisier = noise.deviation > 1.5 * Noise::ASSUMED.pooled(repeats).deviation;
    if exponent < 1.0 || is_noisier {
        curve = fit(exponent, if is_noisier { noise } else { repeats }).unwrap_or(curve);
    }

    let current = || eras.iter().filter(|era| era.current);
    let mut corrections = Vec::from_iter(current().map(|era| era.correction(&curve, exponent)));
    // The curve of one job, or of a table that names none, is already at that job's level.
    let typical = median(corrections.clone()).filter(|_| corrections.len() > 1).unwrap_or(0.0);
    corrections.iter_mut().for_each(|correction| *correction -= typical);
    curve.one_core = curve.one_core * typical.exp();
    for (era, correction) in current().zip(&corrections) {
        if let Some(traits) = era.job.and_then(|job| profile.seen.get_mut(&job)) {
            (traits.size, traits.timed_on) = (correction.exp(), era.freshest_width());
        }
    }
    if let Some(doubt) = &mut curve.doubt {
        let mean = mean(&corrections);
        let squares = corrections.iter().map(|correction| (correction - mean).powi(2)).sum();
        doubt.sizes = Sizes { jobs: corrections.len() as f64, mean, squares };
        doubt.runs_per_job = selection.timed.len() as f64 / doubt.sizes.jobs.max(1.0);
        doubt.noise = Noise::ASSUMED.pooled(noise).deviation;
    }
    Profile { curve: Some(curve), ..profile }
}

/// How far jobs that ran at several widths stray from the curve. That is noise too, and a planner
/// that seldom repeats a width has no other sign of it.
fn disagreement(eras: &[Era], curve: &Curve, exponent: f64) -> Noise {
    let (mut squares, mut freedom) = (0.0, 0.0);
    for era in eras.iter().filter(|era| era.job.is_some() && era.cells.len() > 1) {
        let distance = |cell: &history::Cell| cell.log_time(exponent) - curve.at(cell.width).0.ln();
        let centre = mean(era.cells.iter().map(distance));
        let square = |cell| ((distance(cell) - centre).powi(2) - cell.variance).max(0.0);
        squares += era.cells.iter().map(square).sum::<f64>();
        freedom += (era.cells.len() - 1) as f64;
    }
    // The curve itself has taken up the first of the freedom.
    let freedom = f64::max(freedom - 2.0, 0.0);
    Noise { deviation: (squares / freedom.max(1.0)).sqrt(), freedom }
}

/// What stretching costs the app, if some job ran both stretched and not, on about as many cores.
fn stretch_cost(timed: &[Timed], curve: &Curve) -> Option<f64> {
    /// The assumed cost counts for this many comparisons.
    const ASSUMED_WEIGHT: f64 = 0.5;
    let stretched = || timed.iter().filter_map(|run| Some((run, run.row.job?, run.row.held?)));
    stretched().next()?;
    let plain = timed.iter().filter(|run| run.row.held.is_none());
    let plain: BTreeMap<Fingerprint, &Timed> =
        plain.filter_map(|run| Some((run.row.job?, run))).collect();
    let cost = |(run, job, held): (&Timed, Fingerprint, f64)| {
        let plain = plain.get(&job).filter(|plain| plain.row.input == run.row.input)?;
        let (threads, near) = (run.row.cores?.as_f64(), held / plain.width.as_f64());
        let expected = plain.seconds * (curve.at_real(held) / curve.at(plain.width));
        let doublings = stretch_factor(1.0, threads, held) - 1.0;
        let is_telling = (0.5..=2.0).contains(&near) && doublings > 0.0;
        is_telling.then_some((run.row.seconds?.0 / expected - 1.0) / doublings)
    };
    let costs = Vec::from_iter(stretched().filter_map(cost));
    let weight = costs.len() as f64;
    let shown = median(costs)?.max(0.0);
    Some((weight * shown + ASSUMED_WEIGHT * USUAL_STRETCH_COST) / (weight + ASSUMED_WEIGHT))
}

/// The exponent that leaves the least for per-job corrections to explain.
fn choose_exponent(eras: &[Era], curve: &Curve) -> f64 {
    const EXPONENTS: [f64; 5] = [1.0, 0.75, 0.5, 0.25, 0.0];
    /// The evidence, in log likelihood, that it takes to go from 1 to 0.
    const RELUCTANCE: f64 = 2.0;
    /// Keeps a perfect fit to a few jobs from counting as proof.
    const LEAST_SPREAD: f64 = 0.1;
    let ends: Vec<_> =
        eras.iter().map(|era| (era.correction(curve, 0.0), era.correction(curve, 1.0))).collect();
    let freedom = eras.len().saturating_sub(1) as f64;
    let cost = |exponent: f64| {
        let levels = || ends.iter().map(|(flat, linear)| flat + exponent * (linear - flat));
        let centre = median(levels().collect()).unwrap_or_default();
        let spread = levels().map(|level| (level - centre).abs()).sum::<f64>() / freedom.max(1.0);
        freedom * (spread + LEAST_SPREAD).ln() + RELUCTANCE * (1.0 - exponent)
    };
    let costs = EXPONENTS.into_iter().map(|exponent| (cost(exponent), exponent));
    costs.min_by(|left, right| left.0.total_cmp(&right.0)).map_or(1.0, |(_, exponent)| exponent)
}

/// The mean time of a job of size 1 at each measured width.
fn cell_means(timed: &[Timed], profile: &Profile) -> BTreeMap<Cores, Seconds> {
    let mut sums: BTreeMap<Cores, (f64, f64)> = BTreeMap::new();
    for &Timed { row, width, seconds } in timed {
        let seen = row.job.and_then(|job| profile.seen.get(&job));
        let size = profile.apparent_size(row.work, row.input) * seen.map_or(1.0, |seen| seen.size);
        if size > 0.0 {
            let (sum, count) = sums.entry(width).or_default();
            *sum += seconds / size;
            *count += 1.0;
        }
    }
    sums.into_iter().map(|(width, (sum, count))| (width, Seconds(sum / count))).collect()
}
