//! From the runs of jobs of different sizes to readings of the one curve that they share.
//!
//! A job that was timed at two widths shows the step between them, whatever its size. Different jobs
//! at different widths show it only as far as jobs are alike. Generalised least squares weighs both.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use nalgebra::DMatrix;

use super::alone::{Point, Readings, thinned};
use super::completion::Noise;
use super::history::{Cell, Era};
use super::selection::Timed;
use super::statistics::{mean, median};
use crate::model::Cores;

/// More would add nothing.
const MOST_COMPARED_JOBS: usize = 256;
const RECENT_LOADS: usize = 100;
/// The jobs at one width are no random sample, as users give long jobs more cores. So their mean size
/// stays in doubt by this part of how much jobs differ, however many they are.
const SELECTION: f64 = 0.25;

/// Log times that share one unknown size.
struct Series {
    /// Each width, its log time, its runs, and its variance beyond their noise.
    points: Vec<Point>,
    size_variance: f64,
}

/// `None` if no job was timed as it is now.
pub fn gather(eras: &[Era], timed: &[Timed], exponent: f64, repeats: Noise) -> Option<Readings> {
    let point = |cell: &Cell| Point {
        amount: cell.width.0,
        log_seconds: cell.log_time(exponent),
        runs: cell.runs,
        variance: cell.variance,
    };
    let mut by_width: BTreeMap<u32, Vec<Point>> = BTreeMap::new();
    for era in eras.iter().filter(|era| era.current) {
        if let [cell] = era.cells.as_slice() {
            by_width.entry(cell.width.0).or_default().push(point(cell));
        }
    }
    let is_sized = timed.iter().all(|run| run.row.work.is_some());
    let variety = variety(&by_width, is_sized);
    let mut series = alike(&by_width, variety);

    let mut repeated = Vec::from_iter(eras.iter().filter(|era| era.cells.len() > 1));
    repeated.sort_unstable_by_key(|era| Reverse(era.newest));
    series.extend(repeated.into_iter().take(MOST_COMPARED_JOBS).map(|era| Series {
        points: era.cells.iter().map(point).collect(),
        // A job that has since changed still shows the curve's shape, but not its level.
        size_variance: if era.current { variety.powi(2) } else { 1.0 },
    }));
    Some(Readings { loads: loads(timed), ..combine(series, repeats)? })
}

/// The deviation of the log sizes of jobs, as those that ran at the same width show it.
fn variety(by_width: &BTreeMap<u32, Vec<Point>>, is_sized: bool) -> f64 {
    let (mut squares, mut freedom) = (0.0, 0.0);
    for points in by_width.values() {
        let centre = mean(points.iter().map(|point| point.log_seconds));
        squares += points.iter().map(|point| (point.log_seconds - centre).powi(2)).sum::<f64>();
        freedom += (points.len() - 1) as f64;
    }
    let assumed = Noise { deviation: if is_sized { 0.2 } else { 0.5 }, freedom: 0.5 };
    assumed.updated(squares, freedom).deviation
}

/// One series for all the jobs that ran only at each width.
fn alike(by_width: &BTreeMap<u32, Vec<Point>>, variety: f64) -> Vec<Series> {
    let merge = |points: &Vec<Point>| Point {
        amount: points[0].amount,
        log_seconds: mean(points.iter().map(|point| point.log_seconds)),
        runs: points.iter().map(|point| point.runs).sum(),
        variance: mean(points.iter().map(|point| point.variance)) / (points.len() as f64).sqrt(),
    };
    let Some(usual) = by_width.values().rev().max_by_key(|points| points.len()).map(merge) else {
        return Vec::new();
    };
    let series = |points: &Vec<Point>| {
        let point = merge(points);
        let size_variance = variety.powi(2) * (1.0 / points.len() as f64 + SELECTION.powi(2));
        let excess = (implausibility(usual, point) - size_variance.sqrt()).max(0.0);
        Series { points: vec![point], size_variance: size_variance + (4.0 * excess).powi(2) }
    };
    by_width.values().map(series).collect()
}

/// By how much two log times differ beyond what their widths could well explain. The rest is much
/// more likely a difference between the jobs.
fn implausibility(one: Point, other: Point) -> f64 {
    let (narrow, wide) = if one.amount < other.amount { (one, other) } else { (other, one) };
    let widening = (f64::from(wide.amount) / f64::from(narrow.amount)).ln();
    let change = wide.log_seconds - narrow.log_seconds;
    // Past its peak a program may lose as much as it could have gained, but few peak at once.
    let worst = widening * (f64::from(narrow.amount - 1) / 8.0).min(1.0);
    (change - worst).max(-widening - change).max(0.0)
}

fn combine(mut series: Vec<Series>, repeats: Noise) -> Option<Readings> {
    let widths = series.iter().flat_map(|series| &series.points).map(|point| point.amount);
    let widths = thinned(Vec::from_iter(BTreeSet::from_iter(widths)));
    if let [only] = series.as_mut_slice() {
        return Some(Readings::new(std::mem::take(&mut only.points), repeats));
    }
    let (count, noise) = (widths.len(), Noise::ASSUMED.pooled(repeats).deviation.powi(2));
    let (mut precision, mut sums) = (DMatrix::zeros(count, count), DMatrix::zeros(count, 1));
    let mut runs = vec![0.0; count];
    for Series { points, size_variance } in &series {
        let weigh = |point: &Point| {
            let place = widths.binary_search(&point.amount).ok()?;
            runs[place] += point.runs;
            Some((place, point.log_seconds, 1.0 / (noise / point.runs + point.variance)))
        };
        let cells = Vec::from_iter(points.iter().filter_map(weigh));
        let total = cells.iter().map(|(.., weight)| weight).sum::<f64>() + 1.0 / size_variance;
        for &(place, value, weight) in &cells {
            precision[(place, place)] += weight;
            sums[place] += weight * value;
            for &(other, other_value, other_weight) in &cells {
                precision[(place, other)] -= weight * other_weight / total;
                sums[place] -= weight * other_weight * other_value / total;
            }
        }
    }
    let mut covariance = precision.cholesky().filter(|_| count > 0)?.inverse();
    let means: DMatrix<f64> = &covariance * sums;
    let point = |(place, &amount): (usize, &u32)| {
        // The posterior adds the noise itself, for each texture.
        covariance[(place, place)] -= noise / runs[place];
        Point { amount, log_seconds: means[place], runs: runs[place], variance: 0.0 }
    };
    let points = widths.iter().enumerate().map(point).collect();
    Some(Readings { covariance: Some(covariance), ..Readings::new(points, repeats) })
}

/// The typical load at each width above one.
fn loads(timed: &[Timed]) -> Vec<(u32, f64)> {
    let wide = timed.iter().rev().filter(|run| run.width > Cores::ONE);
    let loads = wide.filter_map(|run| {
        let share = run.row.held.map_or(1.0, |held| run.width.as_f64() / held);
        Some((run.width.0, run.row.load? * share))
    });
    let mut by_width: BTreeMap<u32, Vec<f64>> = BTreeMap::new();
    for (width, load) in loads.take(RECENT_LOADS) {
        by_width.entry(width).or_default().push(load);
    }
    by_width.into_iter().filter_map(|(width, loads)| Some((width, median(loads)?))).collect()
}
