//! A numerical search for the fractions of a divisible cache.
//!
//! A small fraction is wasted, so the problem is not convex, and which jobs get any cache is settled
//! by trying many sets. From the best of those, the fractions move to where a little more cache is
//! worth the same to every job.

use super::dominant::{self, in_proportion};
use super::layout::{Division, Layout};
use super::throughput::{SLICES, best_partition};
use super::{Problem, auto, cores};
use crate::model::{CacheControl, Objective};

/// Up to this many jobs that can use the cache, every set of them is tried.
const FEW_JOBS: usize = 5;
const MOST_PREFIXES: usize = 24;
const STARTS: usize = 3;
const MOST_STEPS: usize = 40;
const HALVINGS: usize = 24;

pub fn split(problem: &Problem<'_>) -> Layout {
    let mut layouts = dominant::all_layouts(problem);
    if let Some(whole) = auto::in_whole_cores(problem) {
        layouts.extend(on_slices(&whole));
    }
    // Real cores follow the fractions smoothly, so the search uses them in any case.
    let real = &Problem { fractional: true, ..*problem };
    let mut starts: Vec<Layout> =
        sets(problem).into_iter().map(|fractions| with_real_cores(fractions, real)).collect();
    for _ in 0..STARTS.min(starts.len()) {
        let start = Layout::best(starts.iter().cloned(), real);
        starts.retain(|other| *other != start);
        let mut layout = descend(start, real);
        if !problem.fractional {
            layout = cores::level(layout.division, problem);
        }
        layouts.push(layout);
        if starts.is_empty() {
            break;
        }
    }

    let mut best = cores::optimise(Layout::best(layouts, problem), problem);
    let refit = match problem.objective {
        Objective::Slowdown => reweigh(&best, problem, 0.5),
        Objective::Makespan | Objective::Throughput => level(&best, problem),
    };
    if let Some(fractions) = refit {
        let refit = Layout { cores: best.cores.clone(), division: Division::Fractions(fractions) };
        best = Layout::best([best, cores::optimise(refit, problem)], problem);
    }
    best
}

/// The optimum on a grid, which also suits curves that are not smooth.
fn on_slices(problem: &Problem<'_>) -> Option<Layout> {
    let jobs = problem.candidates.len() as u32;
    let slicing = CacheControl { ways: SLICES, classes: jobs, least_ways: 0 };
    (jobs <= SLICES).then(|| best_partition(problem, slicing))
}

/// The closed form for each of several sets of jobs.
fn sets(problem: &Problem<'_>) -> Vec<Vec<f64>> {
    let (claims, jobs) = (dominant::plain_claims(problem), problem.candidates.len());
    let mut sets = vec![vec![1.0 / jobs as f64; jobs]];
    if claims.len() <= FEW_JOBS {
        sets.extend((1..1_usize << claims.len()).map(|set| {
            let members = (0..claims.len()).filter(|member| set >> member & 1 == 1);
            in_proportion(&members.map(|member| claims[member]).collect::<Vec<_>>(), jobs)
        }));
    } else {
        let lengths = (1..=claims.len()).rev().step_by(claims.len().div_ceil(MOST_PREFIXES));
        sets.extend(lengths.map(|length| in_proportion(&claims[..length], jobs)));
    }
    sets
}

fn with_real_cores(fractions: Vec<f64>, problem: &Problem<'_>) -> Layout {
    let parts: Vec<_> = fractions.iter().map(|&fraction| problem.cache.part(fraction)).collect();
    Layout { cores: cores::real(problem, &parts), division: Division::Fractions(fractions) }
}

fn descend(mut layout: Layout, problem: &Problem<'_>) -> Layout {
    let (mut score, mut stride) = (layout.score(problem), 0.5);
    for _ in 0..MOST_STEPS {
        let Some(fractions) = reweigh(&layout, problem, stride) else { break };
        let next = with_real_cores(fractions, problem);
        match next.score(problem) {
            better if better.beats(score) => (layout, score) = (next, better),
            _ if stride < 0.01 => break,
            _ => stride /= 4.0,
        }
    }
    layout
}

/// Multiplies each fraction by what more cache is worth to its job, to the power of `stride`.
fn reweigh(layout: &Layout, problem: &Problem<'_>, stride: f64) -> Option<Vec<f64>> {
    const NUDGE: f64 = 1e-4;
    let jobs = problem.candidates.iter().zip(&layout.cores).zip(layout.parts(problem));
    let weights = jobs.map(|((candidate, &cores), part)| {
        let less = problem.cache.part(part.fraction * (1.0 - NUDGE));
        let loss = (candidate.seconds(cores, less) / candidate.seconds(cores, part)).ln();
        // Under a min-max objective, cache is worth the cores that it saves.
        let serial = candidate.serial().min(1.0 - NUDGE);
        let worth = match problem.objective {
            Objective::Slowdown => loss,
            _ => loss * cores * (1.0 + cores * serial / (1.0 - serial)),
        };
        if worth > 0.0 { part.fraction * (worth / part.fraction).powf(stride) } else { 0.0 }
    });
    normalised(weights.collect())
}

/// The fractions that make the slowest job fastest on the layout's cores.
fn level(layout: &Layout, problem: &Problem<'_>) -> Option<Vec<f64>> {
    let jobs = 0..layout.cores.len();
    let cost = |job: usize, fraction: f64| {
        let part = problem.cache.part(fraction);
        problem.weight(job) * problem.candidates[job].seconds(layout.cores[job], part)
    };
    let need = |job: usize, limit: f64| match cost(job, 0.0) <= limit {
        true => 0.0,
        false => least_where(0.0, 1.0, |fraction| cost(job, fraction) <= limit),
    };
    let parts = layout.parts(problem);
    let low = jobs.clone().map(|job| cost(job, 1.0)).fold(0.0, f64::max);
    let high = jobs.clone().map(|job| cost(job, parts[job].fraction)).fold(0.0, f64::max);
    let needs = |limit: f64| jobs.clone().map(move |job| need(job, limit));
    normalised(needs(least_where(low, high, |limit| needs(limit).sum::<f64>() <= 1.0)).collect())
}

fn least_where(mut low: f64, mut high: f64, holds: impl Fn(f64) -> bool) -> f64 {
    for _ in 0..HALVINGS {
        let middle = low.midpoint(high);
        if holds(middle) { high = middle } else { low = middle }
    }
    high
}

fn normalised(weights: Vec<f64>) -> Option<Vec<f64>> {
    let total: f64 = weights.iter().sum();
    total.is_normal().then(|| weights.iter().map(|weight| weight / total).collect())
}
