//! Published ways to fill the gaps in a matrix of speeds. They give no intervals of their own, so
//! those come from the errors on entries that were held out.

mod item_based;
mod matrix;
mod sgd;

pub use self::matrix::SpeedMatrix;
pub use self::sgd::{Task, Workers};

use std::cell::OnceCell;
use std::collections::BTreeMap;

use nalgebra::DMatrix;
use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

use super::Belief;
use super::belief::NINETY_PERCENT;
use super::statistics::{mean, quantile};

const FOLDS: usize = 5;
/// No more folds are run once this many errors are known.
const ENOUGH_ERRORS: usize = 100;
/// Fewer errors than this say little about the worst tenth.
const FEW_ERRORS: usize = 9;
/// The least doubt about a log time that held-out errors say nothing about.
const UNTESTED: f64 = 0.5;
/// Predicted speeds are kept above this part of the least measured one.
const SLOWEST: f64 = 0.5;

/// Both methods work on dense matrices, in time that grows with the cube of their side.
const MOST_CELLS: usize = 1_000_000;

/// The rows and columns of a matrix that is past the limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Oversized(pub usize, pub usize);

#[derive(Clone, Copy, Debug)]
pub enum Filler {
    Sgd,
    SgdParallel(Workers),
    ItemBased,
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    row: usize,
    column: usize,
    value: f64,
}

pub struct Filled<Row, Column> {
    rows: BTreeMap<Row, usize>,
    columns: BTreeMap<Column, usize>,
    entries: Vec<Entry>,
    filler: Filler,
    /// Item-based filtering of pairs works on the penalty, which is one less the speed.
    by_penalty: bool,
    /// The speeds, and the deviation of their logarithms. Fitted when first needed.
    fit: OnceCell<(DMatrix<f64>, f64)>,
}

impl<Row: Ord, Column: Ord> Filled<Row, Column> {
    pub fn of_pairs(speeds: Vec<((Row, Column), f64)>, filler: Filler, seed: u64) -> Self {
        Self { by_penalty: true, ..Self::of_configurations(speeds, filler, seed) }
    }

    pub fn of_configurations(speeds: Vec<((Row, Column), f64)>, filler: Filler, seed: u64) -> Self {
        fn index<Key: Ord>(known: &mut BTreeMap<Key, usize>, key: Key) -> usize {
            let next = known.len();
            *known.entry(key).or_insert(next)
        }
        let (mut rows, mut columns) = (BTreeMap::new(), BTreeMap::new());
        let entry = |((row, column), value)| Entry {
            row: index(&mut rows, row),
            column: index(&mut columns, column),
            value,
        };
        let usable = speeds.into_iter().filter(|(_, speed): &(_, f64)| speed.is_normal());
        let mut entries: Vec<Entry> = usable.map(entry).collect();
        entries.shuffle(&mut ChaCha8Rng::seed_from_u64(seed));
        Self { rows, columns, entries, filler, by_penalty: false, fit: OnceCell::new() }
    }

    pub fn check_size(&self) -> Result<(), Oversized> {
        let (rows, columns) = (self.rows.len(), self.columns.len());
        // Item-based filtering also keeps the likeness of every two columns.
        let height = if let Filler::ItemBased = self.filler { rows.max(columns) } else { rows };
        if height * columns > MOST_CELLS { Err(Oversized(height, columns)) } else { Ok(()) }
    }

    /// The log of one over the speed. A new row or column is like the mean of the others.
    pub fn log_time(&self, row: &Row, column: &Column) -> Belief {
        if self.entries.is_empty() {
            return Belief { mean: 0.0, deviation: UNTESTED };
        }
        let (speeds, deviation) = self.fit.get_or_init(|| self.fit());
        let (speed, novelty) = match (self.rows.get(row), self.columns.get(column)) {
            (Some(&row), Some(&column)) => (speeds[(row, column)], 0.0),
            (Some(&row), None) => (speeds.row(row).mean(), UNTESTED),
            (None, Some(&column)) => (speeds.column(column).mean(), UNTESTED),
            (None, None) => (speeds.mean(), UNTESTED),
        };
        Belief { mean: -speed.ln(), deviation: deviation.max(novelty) }
    }

    /// The rank is the one with the least error on held-out entries.
    fn fit(&self) -> (DMatrix<f64>, f64) {
        let ranks = if let Filler::ItemBased = self.filler { 1..=1 } else { sgd::RANKS };
        let trials = ranks.map(|rank| (rank, self.held_out_errors(rank)));
        let total = |errors: &[f64]| errors.iter().sum::<f64>();
        let best = trials.min_by(|left, right| total(&left.1).total_cmp(&total(&right.1)));
        let (rank, errors) = best.unwrap_or((1, Vec::new()));
        let least = if errors.len() < FEW_ERRORS { UNTESTED } else { 0.0 };
        let deviation = quantile(errors, 0.9, f64::total_cmp).unwrap_or(0.0) / NINETY_PERCENT;
        (self.fill(&self.entries, rank), deviation.max(least))
    }

    fn held_out_errors(&self, rank: usize) -> Vec<f64> {
        let mut errors = Vec::new();
        let length = self.entries.len().div_ceil(FOLDS);
        for (fold, hidden) in self.entries.chunks(length).enumerate() {
            let (before, rest) = self.entries.split_at(fold * length);
            let known = [before, &rest[hidden.len()..]].concat();
            if known.is_empty() || errors.len() >= ENOUGH_ERRORS {
                break;
            }
            let speeds = self.fill(&known, rank);
            let error =
                |entry: &Entry| (speeds[(entry.row, entry.column)] / entry.value).ln().abs();
            errors.extend(hidden.iter().map(error));
        }
        errors
    }

    fn fill(&self, known: &[Entry], rank: usize) -> DMatrix<f64> {
        let shape = (self.rows.len(), self.columns.len());
        let speeds = match self.filler {
            Filler::Sgd => sgd::fill(shape, known, rank, sgd::Order::Sequential),
            Filler::SgdParallel(workers) => {
                sgd::fill(shape, known, rank, sgd::Order::Blocks(workers))
            }
            Filler::ItemBased if self.by_penalty => {
                let penalties =
                    known.iter().map(|&entry| Entry { value: 1.0 - entry.value, ..entry });
                item_based::fill(shape, &Vec::from_iter(penalties)).map(|penalty| 1.0 - penalty)
            }
            Filler::ItemBased => item_based::fill(shape, known),
        };
        let slowest = SLOWEST * known.iter().map(|entry| entry.value).fold(f64::INFINITY, f64::min);
        speeds.map(|speed| speed.max(slowest))
    }
}

/// The mean of each row or column, or of all entries for one that has none.
fn line_means(entries: &[Entry], lines: usize, line: impl Fn(&Entry) -> usize) -> Vec<f64> {
    let overall = mean(entries.iter().map(|entry| entry.value));
    let mut sums = vec![(0.0, 0.0); lines];
    for entry in entries {
        let (sum, count) = &mut sums[line(entry)];
        (*sum, *count) = (*sum + entry.value, *count + 1.0);
    }
    sums.into_iter().map(|(sum, count)| if count > 0.0 { sum / count } else { overall }).collect()
}

#[cfg(test)]
fn entries(rows: [[f64; 3]; 3]) -> Vec<Entry> {
    let cells = (0..9).map(|index| (index / 3, index % 3));
    let entries = cells.map(|(row, column)| Entry { row, column, value: rows[row][column] });
    entries.filter(|entry| !entry.value.is_nan()).collect()
}
