//! An app's time against its cores, as the scheduler reads it.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use super::laws::{self, MOST_SERIAL};
use super::odds::assumed;
use super::posterior::{Point, Posterior, Readings};
use crate::learn::Belief;
use crate::learn::completion::Noise;
use crate::model::{Alternative, Cores, Curve, Doubt, Seconds, Sizes, amdahl};

/// The curve of an app that was never timed on more than one core, with a time of 1 there.
pub fn assumed_curve(scalable: bool) -> &'static Curve {
    static CURVES: [LazyLock<Curve>; 2] =
        [LazyLock::new(|| assume(false)), LazyLock::new(|| assume(true))];
    &CURVES[usize::from(scalable)]
}

fn assume(scalable: bool) -> Curve {
    let point = Point { amount: 1, log_seconds: 0.0, runs: f64::INFINITY, variance: 0.0 };
    tabulate(Readings::new(vec![point], Noise::ASSUMED), scalable)
}

pub fn fit_curve(readings: Readings, scalable: bool) -> Curve {
    match readings.points[..] {
        // Most jobs of most batches run on one core, and their many fits must cost next to nothing.
        [Point { amount: 1, log_seconds, .. }] => {
            Curve { one_core: Seconds(log_seconds.exp()), ..assumed_curve(scalable).clone() }
        }
        _ => tabulate(readings, scalable),
    }
}

fn tabulate(readings: Readings, scalable: bool) -> Curve {
    let timed = Vec::from_iter(readings.points.iter().map(|point| point.amount));
    let commonest = readings.points.iter().max_by(|left, right| left.runs.total_cmp(&right.runs));
    let usual_width = Cores(commonest.map_or(1, |point| point.amount));
    let law = laws::scaling(scalable);
    let posterior = Posterior::new(law, &assumed(law), readings);

    let widths = BTreeSet::from_iter(timed.iter().copied().chain(Alternative::WIDTHS));
    let draws = Vec::from_iter(widths.into_iter().map(|width| (width, posterior.draws_at(width))));
    let time = |width: u32| posterior.combine(&posterior.draws_at(width)).mean.exp();
    let (narrowest, widest) = (timed[0], timed[timed.len() - 1]);
    let fitted = if narrowest < widest { &timed[..] } else { &[1, widest.max(2)] };
    let (one_core, serial) = (time(1), serial_fraction(fitted, time));
    let bend = |(width, draws): &(u32, Vec<Belief>)| {
        let by_law = one_core * amdahl(serial, f64::from(*width));
        (Cores(*width), posterior.combine(draws).mean.exp() / by_law)
    };
    let usual = draws.iter().filter(|(width, _)| Alternative::WIDTHS.contains(width));
    let alternatives =
        alternatives(&posterior, &Vec::from_iter(usual.map(|(_, draws)| draws.as_slice())));
    let doubt = Doubt {
        alternatives: alternatives.into(),
        usual_width,
        noise: Noise::ASSUMED.deviation,
        sizes: Sizes::default(),
        runs_per_job: 0.0,
    };
    Curve {
        bends: draws.iter().map(bend).collect(),
        widest_timed: Cores(widest),
        doubt: Some(doubt),
        ..Curve::amdahl(Seconds(one_core), serial)
    }
}

/// That of the Amdahl's law which has the `time` at the first of `widths`, and the least squared
/// relative error at the others.
fn serial_fraction(widths: &[u32], time: impl Fn(u32) -> f64) -> f64 {
    let (first, from) = (time(widths[0]), 1.0 / f64::from(widths[0]));
    let (mut products, mut squares) = (0.0, 0.0);
    for &width in &widths[1..] {
        let (speedup, to) = (first / time(width), 1.0 / f64::from(width));
        let slope = speedup * (1.0 - to) - (1.0 - from);
        if slope > 0.0 {
            products += slope * (from - speedup * to);
            squares += slope * slope;
        }
    }
    if squares > 0.0 { (products / squares).clamp(0.0, MOST_SERIAL) } else { MOST_SERIAL }
}

/// `draws` has the log times of all the curves, for each of [`Alternative::WIDTHS`].
fn alternatives(posterior: &Posterior, draws: &[&[Belief]]) -> Vec<Alternative> {
    /// How far each curve's walk strays, in deviations. These take turns.
    const STRAYS: [f64; 3] = [-1.0, 0.0, 1.0];
    let centres = Vec::from_iter(draws.iter().map(|draws| posterior.combine(draws).mean));
    let alternative = |index: usize| {
        Alternative(std::array::from_fn(|place| {
            let Belief { mean, deviation } = draws[place][index];
            (mean + STRAYS[index % STRAYS.len()] * deviation - centres[place]).exp() as f32
        }))
    };
    let mut all = Vec::from_iter((0..draws[0].len()).map(alternative));
    let loss = |one: &Alternative| one.factor(Cores(32)) / one.factor(Cores(2));
    all.sort_by(|left, right| loss(left).total_cmp(&loss(right)));
    all
}
