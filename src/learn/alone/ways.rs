//! Each app's time against its cache ways, as the scheduler reads it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::curves::{Curves, Key};
use super::laws;
use super::posterior::Point;
use crate::learn::Trust;
use crate::learn::completion::Noise;
use crate::learn::statistics::mean;
use crate::model::{Measurement, Seconds, Uncertainty, WayCurve};

/// The rows of one app on one machine.
pub struct Sweep<'rows> {
    pub rows: Vec<&'rows Measurement>,
    pub trust: Trust,
    /// Those of the machine, if a node says.
    pub ways: Option<u32>,
}

/// Times of one job at one width, by ways. `None` is the whole cache.
type Series = BTreeMap<Option<u32>, Vec<f64>>;

/// A curve for each sweep that has times at two sizes of cache. All share what they show of shapes.
pub fn fit_way_curves(sweeps: &BTreeMap<Key, Sweep<'_>>) -> BTreeMap<Key, WayCurve> {
    let series: BTreeMap<Key, Series> =
        sweeps.iter().filter_map(|(&key, sweep)| Some((key, sweep.fullest_series()?))).collect();
    if series.is_empty() {
        return BTreeMap::new();
    }
    let points = series.iter().map(|(key, series)| (*key, sweeps[key].points(series))).collect();
    let curves = Curves::fit(laws::power_law(), points, Noise { freedom: 0.0, ..Noise::ASSUMED });
    let curve =
        |(&key, series): (&Key, &Series)| Some((key, sweeps[&key].curve(series, &curves, key)?));
    series.iter().filter_map(curve).collect()
}

/// Rows for the widths that a table has only with fewer ways than its others, as they would be with
/// as many. The curve over cores is fitted to one size of cache, and would otherwise miss them.
pub fn on_most_ways(rows: &[Arc<Measurement>], curve: &WayCurve) -> Vec<Measurement> {
    let alone = || rows.iter().filter(|row| row.beside.is_empty() && row.seconds.is_some());
    let size = |row: &Measurement| row.ways.unwrap_or(u32::MAX);
    let Some(fullest) = alone().max_by_key(|row| size(row)) else { return Vec::new() };
    let mut most_by_width = BTreeMap::new();
    for row in alone() {
        let most = most_by_width.entry(row.cores).or_default();
        *most = size(row).max(*most);
    }
    let moved = |row: &Arc<Measurement>| {
        let seconds = row.seconds? * curve.factor(f64::from(row.ways?)).recip();
        let row = Measurement { ways: fullest.ways, seconds: Some(seconds), ..(**row).clone() };
        (seconds.is_finite() && seconds > Seconds::ZERO).then_some(row)
    };
    let lacking =
        alone().filter(|row| size(row) == most_by_width[&row.cores] && size(row) < size(fullest));
    lacking.filter_map(moved).collect()
}

impl Sweep<'_> {
    /// Each run alone, and its time for a unit of work.
    fn alone(&self) -> impl Iterator<Item = (&Measurement, f64)> {
        let alone = self.rows.iter().filter(|row| row.beside.is_empty());
        let timed = alone.filter_map(|&row| Some((row, row.seconds?.0 / row.work.unwrap_or(1.0))));
        timed.filter(|&(_, seconds)| seconds > 0.0)
    }

    fn fullest_series(&self) -> Option<Series> {
        let mut all: BTreeMap<_, Series> = BTreeMap::new();
        for (row, seconds) in self.alone() {
            let series = all.entry((row.cores, row.job, row.input)).or_default();
            series.entry(row.ways).or_default().push(seconds);
        }
        // A width at which the app cannot run says nothing of ways.
        let finite =
            |series: &Series| series.values().filter(|times| mean(*times).is_finite()).count();
        all.into_values().rev().filter(|series| series.len() > 1).max_by_key(finite)
    }

    fn most_measured(&self) -> u32 {
        self.alone().filter_map(|(row, _)| row.ways).max().unwrap_or(1)
    }

    /// The ways that the app's curve over cores holds for.
    fn reference(&self, series: &Series) -> u32 {
        let most = self.most_measured();
        match self.ways {
            Some(ways) if self.alone().any(|(row, _)| row.ways.is_none()) => ways.max(most),
            _ => most + u32::from(series.contains_key(&None)),
        }
    }

    fn points(&self, series: &Series) -> Vec<Point> {
        let mut logs: BTreeMap<u32, Vec<f64>> = BTreeMap::new();
        for (ways, times) in series.iter().filter(|(_, times)| mean(*times).is_finite()) {
            let amount = ways.unwrap_or(self.reference(series));
            logs.entry(amount).or_default().extend(times.iter().map(|time| time.ln()));
        }
        let point = |(amount, logs): (u32, Vec<f64>)| Point {
            amount,
            log_seconds: mean(&logs),
            runs: logs.len() as f64,
            variance: 0.0,
        };
        logs.into_iter().map(point).collect()
    }

    fn curve(&self, series: &Series, curves: &Curves, key: Key) -> Option<WayCurve> {
        let reference = self.reference(series);
        let all_ways = 1..=reference.max(self.ways.unwrap_or(0)).min(WayCurve::MOST_WAYS);
        if self.trust == Trust::Learned {
            let whole = curves.at(key, reference)?;
            let fewest = curves.at(key, series.keys().flatten().next().copied()?)?;
            if fewest.mean - whole.mean < Uncertainty(fewest.deviation).least_credible() {
                return None;
            }
            // More cache seems to hurt only through noise, and no job should be confined for that.
            let mut factors = Vec::new();
            for ways in all_ways.rev() {
                let factor = (curves.at(key, ways)?.mean - whole.mean).exp();
                factors.push(factor.max(factors.last().copied().unwrap_or(1.0)));
            }
            factors.reverse();
            return Some(WayCurve { factors, given: BTreeMap::new() });
        }

        let time = |ways: u32| {
            let above = series.range(Some(ways)..).next().map(|(_, times)| mean(times));
            let given = series.get(&Some(ways)).or(series.get(&None).filter(|_| ways == reference));
            let fitted = || Some(curves.at(key, ways)?.mean.exp());
            // What cannot run on some ways cannot run on fewer.
            let impossible = above.filter(|time| time.is_infinite());
            given.map(mean).or(impossible).or_else(fitted).or(above)
        };
        let whole = series.get(&None).map(mean).or_else(|| time(reference))?;
        let whole = Some(whole).filter(|whole| whole.is_finite())?;
        let factors = all_ways.map(|ways| time(ways).map_or(1.0, |time| time / whole)).collect();
        let mut cells: BTreeMap<_, Vec<f64>> = BTreeMap::new();
        for (row, seconds) in
            self.alone().filter(|(row, _)| row.job.is_none() && row.input.is_none())
        {
            if let Some(cell) = row.cores.zip(row.ways) {
                cells.entry(cell).or_default().push(seconds);
            }
        }
        let given = cells.into_iter().map(|(cell, times)| (cell, Seconds(mean(&times)))).collect();
        Some(WayCurve { factors, given })
    }
}
