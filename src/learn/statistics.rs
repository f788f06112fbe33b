//! Averages, most of which one wild value cannot carry away.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::collections::BTreeMap;

/// Log times further apart than this count by their distance, not by its square (Huber's loss).
const ORDINARY_ERROR: f64 = 0.1;

#[derive(Clone, Copy, Debug)]
pub struct Weighted {
    pub value: f64,
    pub weight: f64,
}

/// Zero if there are no values.
pub fn mean(values: impl IntoIterator<Item: Borrow<f64>, IntoIter: ExactSizeIterator>) -> f64 {
    let values = values.into_iter();
    let count = values.len().max(1);
    values.map(|value| *value.borrow()).sum::<f64>() / count as f64
}

pub fn median(mut values: Vec<f64>) -> Option<f64> {
    let count = values.len();
    if count == 0 {
        return None;
    }
    let (lower, &mut middle, _) = values.select_nth_unstable_by(count / 2, f64::total_cmp);
    let below = lower.iter().copied().reduce(f64::max).filter(|_| count.is_multiple_of(2));
    Some(below.map_or(middle, |below| (below + middle) / 2.0))
}

/// The least value that at least `share` of the values do not exceed.
pub fn quantile<Value: Copy>(
    mut values: Vec<Value>,
    share: f64,
    order: impl FnMut(&Value, &Value) -> Ordering,
) -> Option<Value> {
    let last = values.len().checked_sub(1)?;
    let rank = (values.len() as f64 * share).ceil() as usize;
    Some(*values.select_nth_unstable_by(rank.saturating_sub(1).min(last), order).1)
}

/// The centre that minimises Huber's loss. There must be a value, and weights must be positive.
pub fn robust_mean(values: impl Iterator<Item = Weighted> + Clone) -> f64 {
    const MOST_STEPS: usize = 20;
    let mean = |trust: &dyn Fn(f64) -> f64| {
        let (mut sum, mut total) = (0.0, 0.0);
        for Weighted { value, weight } in values.clone() {
            let weight = weight * trust(value);
            sum += weight * value;
            total += weight;
        }
        sum / total
    };
    let mut centre = mean(&|_| 1.0);
    for _ in 0..MOST_STEPS {
        let previous = centre;
        centre = mean(&|value| ORDINARY_ERROR / (value - previous).abs().max(ORDINARY_ERROR));
        if (centre - previous).abs() < 1e-5 {
            break;
        }
    }
    centre
}

/// The least of the values that occur most often.
pub fn commonest<Value: Ord>(values: impl IntoIterator<Item = Value>) -> Option<Value> {
    let mut counts = BTreeMap::new();
    values.into_iter().for_each(|value| *counts.entry(value).or_insert(0_usize) += 1);
    counts.into_iter().rev().max_by_key(|&(_, count)| count).map(|(value, _)| value)
}
