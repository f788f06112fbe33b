//! Log time against cores, or against ways, for every app and machine.
//!
//! Each curve is fitted as in `posterior`. The odds to start with come from the other curves.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use super::laws::Law;
use super::odds::{Guess, Odds, TEXTURES, assumed, blurred, draw, mixture, normalised};
use super::posterior::{Point, Posterior, Readings};
use crate::learn::Belief;
use crate::learn::completion::Noise;
use crate::learn::statistics::median;

/// How many curves the assumed odds count for.
const ASSUMED_CURVES: f64 = 2.0;
/// How far an app's shape on other machines is trusted over that of apps in general.
const OWN_SHARE: f64 = 0.9;
/// With this many, an app's curves may also guide each one of them, as that one has little say.
const MANY_CURVES: usize = 20;

/// An app and a machine.
pub type Key = (u32, u32);

pub struct Curves {
    law: &'static Law,
    repeats: Noise,
    /// Those with two points or more, in order of amount. Each is fitted when it is first asked for.
    measured: BTreeMap<Key, (Vec<Point>, OnceCell<Posterior>)>,
    /// By machine: what most apps do there beyond their law, as when cores start to share units.
    bends: BTreeMap<u32, BTreeMap<u32, f64>>,
    assumed: Odds,
    general: Pooled,
    by_app: BTreeMap<u32, Pooled>,
}

/// What some curves have in common.
struct Pooled {
    odds: Odds,
    guesses: Vec<Guess>,
    curves: usize,
}

impl Pooled {
    fn new(odds: Odds, curves: usize) -> Self {
        Self { guesses: draw(&odds), odds, curves }
    }
}

impl Curves {
    pub fn fit(law: &'static Law, points: BTreeMap<Key, Vec<Point>>, repeats: Noise) -> Self {
        let measured = points.into_iter().filter(|(_, points)| points.len() > 1);
        let mut curves = Self {
            law,
            repeats,
            measured: measured.map(|(key, points)| (key, (points, OnceCell::new()))).collect(),
            bends: BTreeMap::new(),
            assumed: assumed(law),
            general: Pooled::new(assumed(law), 0),
            by_app: BTreeMap::new(),
        };
        curves.bends = curves.find_bends();
        for _ in 0..3 {
            curves.pool();
        }
        curves
    }

    /// The log time of one more run, if this curve was measured at two amounts or more.
    pub fn at(&self, key: Key, amount: u32) -> Option<Belief> {
        let (points, posterior) = self.measured.get(&key)?;
        let posterior = posterior.get_or_init(|| self.posterior(key, points));
        Some(posterior.at(amount) + Belief::exactly(self.bend(key.1, amount)))
    }

    /// The change in log time from one amount to another, as other curves suggest it.
    pub fn change(&self, (app, machine): Key, from: u32, to: u32) -> Belief {
        if from == to {
            return Belief::exactly(0.0);
        }
        let distance = (f64::from(to) / f64::from(from)).ln().abs();
        let change = |&Guess { shape, texture }: &Guess| {
            let (shape, variance) = (self.law[shape].0, TEXTURES[texture].roughness.powi(2));
            Belief::with_variance(shape.at(to) - shape.at(from), variance * distance)
        };
        let guesses = &self.by_app.get(&app).unwrap_or(&self.general).guesses;
        mixture(&Vec::from_iter(guesses.iter().map(change)))
            + Belief::exactly(self.bend(machine, to) - self.bend(machine, from))
    }

    /// The points, less their machine's bend.
    fn readings(&self, machine: u32, points: &[Point]) -> Readings {
        let straighten = |point: &Point| Point {
            log_seconds: point.log_seconds - self.bend(machine, point.amount),
            ..*point
        };
        Readings::new(points.iter().map(straighten).collect(), self.repeats)
    }

    /// The odds that a curve of this app starts from. A few curves would only hear their own echo.
    fn odds_for(&self, app: u32) -> &Odds {
        let pools = [self.by_app.get(&app), Some(&self.general)].into_iter().flatten();
        let mut pools = pools.filter(|pooled| pooled.curves >= MANY_CURVES);
        pools.next().map_or(&self.assumed, |pooled| &pooled.odds)
    }

    fn posterior(&self, (app, machine): Key, points: &[Point]) -> Posterior {
        Posterior::new(self.law, self.odds_for(app), self.readings(machine, points))
    }

    /// One step of expectation maximisation, towards the odds that suit all curves.
    fn pool(&mut self) {
        let mut general: Odds = self.assumed.iter().map(|odds| odds * ASSUMED_CURVES).collect();
        let mut by_app: BTreeMap<u32, (Odds, usize)> = BTreeMap::new();
        for ((app, machine), points) in self.sample() {
            let (own, curves) = by_app.entry(app).or_insert_with(|| (vec![0.0; general.len()], 0));
            *curves += 1;
            let odds = self.readings(machine, points).weigh(self.law, self.odds_for(app));
            for (index, odds) in blurred(&odds).into_iter().enumerate() {
                general[index] += odds;
                own[index] += odds;
            }
        }
        self.general = Pooled::new(normalised(general), self.sample().count());
        let lean = |(app, (own, curves))| {
            let shares = normalised(own).into_iter().zip(&self.general.odds);
            let odds = shares.map(|(own, general)| OWN_SHARE * own + (1.0 - OWN_SHARE) * general);
            (app, Pooled::new(odds.collect(), curves))
        };
        self.by_app = by_app.into_iter().map(lean).collect();
    }

    /// Enough curves to learn from, spread over the apps and machines.
    fn sample(&self) -> impl Iterator<Item = (Key, &[Point])> {
        const MOST_POINTS: usize = 2000;
        let points: usize = self.measured.values().map(|(points, _)| points.len()).sum();
        let curves = self.measured.iter().map(|(&key, (points, _))| (key, points.as_slice()));
        curves.step_by(points.div_ceil(MOST_POINTS).max(1))
    }

    fn find_bends(&self) -> BTreeMap<u32, BTreeMap<u32, f64>> {
        /// Fewer apps could agree by chance, and fewer points are all taken up by the law.
        const LEAST: usize = 3;
        let mut distances: BTreeMap<(u32, u32), Vec<f64>> = BTreeMap::new();
        for ((app, machine), points) in self.sample().filter(|(_, points)| points.len() > LEAST) {
            let posterior = self.posterior((app, machine), points);
            let distance = |point: &Point| point.log_seconds - posterior.law_at(point.amount);
            let all: Vec<f64> = points.iter().map(distance).collect();
            let level = median(all.clone()).unwrap_or_default();
            for (point, distance) in points.iter().zip(all) {
                distances.entry((machine, point.amount)).or_default().push(distance - level);
            }
        }
        let mut bends: BTreeMap<u32, BTreeMap<u32, f64>> = BTreeMap::new();
        for ((machine, amount), all) in distances.into_iter().filter(|(_, all)| all.len() >= LEAST)
        {
            let centre = median(all.clone()).unwrap_or_default();
            let squares: f64 = all.iter().map(|distance| (distance - centre).powi(2)).sum();
            let chance = squares / (all.len() * (all.len() - 1)) as f64;
            let trust = (1.0 - chance / (centre * centre)).max(0.0);
            bends.entry(machine).or_default().insert(amount, trust * centre);
        }
        bends
    }

    fn bend(&self, machine: u32, amount: u32) -> f64 {
        let Some(bends) = self.bends.get(&machine) else { return 0.0 };
        match (bends.range(..=amount).next_back(), bends.range(amount..).next()) {
            (Some((&low, below)), Some((&high, above))) if low < high => {
                below + (above - below) * f64::from(amount - low) / f64::from(high - low)
            }
            (below, above) => below.or(above).map_or(0.0, |(_, &bend)| bend),
        }
    }
}
