//! How well a method predicts cells of the user's own table that it was not shown.

use std::collections::BTreeMap;

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

use super::catalogue::Catalogue;
use super::cell::Situation;
use super::{Basis, Method, Predictor};
use crate::learn::Trust;
use crate::learn::statistics::{mean, median};
use crate::model::Measurement;

const FOLDS: usize = 5;
/// No more folds are run once this many rows are scored.
const ENOUGH_ROWS: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RowKind {
    Alone,
    Beside,
}

/// Errors are parts of the measured time: 0.1 is 10%.
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub struct Score {
    pub kind: RowKind,
    pub rows: usize,
    pub mean_error: f64,
    pub median_error: f64,
    /// The part of the rows that lay within their 90% interval.
    pub coverage: f64,
}

/// Hides a fifth of the cells at a time, each with all its repeats. Empty if none can be hidden.
pub fn cross_validate(rows: &[&Measurement], method: Method, seed: u64) -> Vec<Score> {
    let folds = folds(rows, seed);
    let mut outcomes: BTreeMap<RowKind, Vec<(f64, bool)>> = BTreeMap::new();
    for fold in 0..FOLDS {
        let part = |hidden: bool| {
            let rows = rows.iter().zip(&folds).filter(|&(_, &own)| (own == Some(fold)) == hidden);
            Vec::from_iter(rows.map(|(&row, _)| row))
        };
        let hidden = part(true);
        if hidden.is_empty() || outcomes.values().map(Vec::len).sum::<usize>() >= ENOUGH_ROWS {
            break;
        }
        let predictor = Predictor::fit(&part(false), method, Trust::Given, seed);
        for row in hidden {
            let prediction = predictor.predict(row);
            let Some(seconds) = row.seconds.filter(|seconds| seconds.is_finite()) else { continue };
            if prediction.basis != Basis::Guessed && prediction.seconds.is_finite() {
                let kind = if row.beside.is_empty() { RowKind::Alone } else { RowKind::Beside };
                let inside = (prediction.low..=prediction.high).contains(&seconds);
                outcomes
                    .entry(kind)
                    .or_default()
                    .push(((prediction.seconds / seconds - 1.0).abs(), inside));
            }
        }
    }
    let score = |(kind, outcomes): (RowKind, Vec<(f64, bool)>)| {
        let (rows, errors) =
            (outcomes.len(), Vec::from_iter(outcomes.iter().map(|&(error, _)| error)));
        Score {
            kind,
            rows,
            mean_error: mean(&errors),
            median_error: median(errors).unwrap_or_default(),
            coverage: outcomes.iter().filter(|&&(_, inside)| inside).count() as f64 / rows as f64,
        }
    };
    outcomes.into_iter().map(score).collect()
}

/// Each row's fold. A time alone that slowdowns are measured against is never hidden.
fn folds(rows: &[&Measurement], seed: u64) -> Vec<Option<usize>> {
    let catalogue = Catalogue::new(rows, Trust::Given);
    let is_yardstick = |cell: &Situation| {
        let next = catalogue.cells.range(cell..).nth(1);
        cell.beside.is_empty() && next.is_some_and(|(next, _)| next.setting == cell.setting)
    };
    let timed = catalogue.cells.iter().filter(|(_, repeats)| repeats.typical().is_some());
    let mut cells: Vec<_> =
        timed.map(|(cell, _)| cell).filter(|cell| !is_yardstick(cell)).collect();
    cells.shuffle(&mut ChaCha8Rng::seed_from_u64(seed));
    let folds: BTreeMap<_, _> = cells.into_iter().zip((0..FOLDS).cycle()).collect();
    rows.iter().map(|row| folds.get(&catalogue.as_written(row)).copied()).collect()
}
