//! Whether those who cause contention bear it, and who gains from a method.

/// How many jobs do better, as well and worse under one matching than under another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Comparison {
    pub better: usize,
    pub same: usize,
    pub worse: usize,
}

impl Comparison {
    /// Takes each job's two penalties. Any seat is better than none.
    pub fn new(penalties: impl Iterator<Item = (Option<f64>, Option<f64>)>) -> Self {
        const ROUNDING: f64 = 1e-9;
        let mut counts = Self::default();
        for (own, other) in penalties {
            match other.unwrap_or(f64::MAX) - own.unwrap_or(f64::MAX) {
                gain if gain > ROUNDING => counts.better += 1,
                gain if gain < -ROUNDING => counts.worse += 1,
                _ => counts.same += 1,
            }
        }
        counts
    }
}

/// Spearman's. `None` if either side is all alike.
pub fn rank_correlation(points: &[(f64, f64)]) -> Option<f64> {
    // Centred on zero, and alike for ties.
    let ranks = |side: fn(&(f64, f64)) -> f64| {
        let count =
            |test: &dyn Fn(f64) -> bool| points.iter().filter(|point| test(side(point))).count();
        let rank =
            |own: f64| count(&|other| other < own) as f64 - count(&|other| other > own) as f64;
        Vec::from_iter(points.iter().map(side).map(rank))
    };
    let (left, right) = (ranks(|point| point.0), ranks(|point| point.1));
    let product = |one: &[f64], other: &[f64]| -> f64 {
        one.iter().zip(other).map(|(one, other)| one * other).sum()
    };
    let spread = (product(&left, &left) * product(&right, &right)).sqrt();
    (spread > 0.0).then(|| product(&left, &right) / spread)
}
