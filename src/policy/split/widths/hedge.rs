//! Chooses among layouts by how they fare in the drawn scenarios, and not in the typical one.
//!
//! The two mistakes are not equal. A long job that scales and got one core costs up to the core count,
//! while a job that did not need its cores costs a fraction of the batch.

use super::batch::Batch;
use super::changes::{Change, Changes, Group, app_groups};
use super::play::{Layout, Misfit, Player};
use super::scenarios::Scenarios;
use crate::model::Uncertainty;

/// Threads for each core, when a job is stretched. More would cost much memory.
const STRETCHES: [u32; 2] = [2, 4];
/// Losses are averaged to this power, so that one bad outcome weighs more than several small ones.
const CAUTION: f64 = 2.5;
/// A core-second counts for this part of its share of the batch's time, so that of two layouts that
/// end alike the thriftier wins.
const THRIFT: f64 = 0.02;
/// The scenarios are only a sample, and a small one may hold no straggler. So a change must gain this
/// part of the time, over the square root of their number.
const LEAST_GAIN: f64 = 0.02;
/// Two runs whose log times differ by less than this cannot be told apart from noise.
const RESOLUTION: f64 = 3.0 * Uncertainty::USUAL.0;

/// Factors on the widths. A small step shows which way a curve slopes, and cannot go far wrong.
const EXPERIMENTS: [f64; 2] = [0.75, 1.3];
/// An experiment must be expected to gain this part of a run's time in all.
const LEAST_WORTH: f64 = 0.01;

/// How much a batch may pay to learn how its apps scale.
#[derive(Clone, Copy)]
pub struct Curiosity {
    /// The runs to come that are expected to gain from it.
    pub later_runs: f64,
    /// The most that this run may be expected to lose, as a part of its time.
    pub most_loss: f64,
}

pub struct Hedge<'plan, 'player> {
    batch: &'plan Batch<'plan>,
    scenarios: &'plan Scenarios<'plan>,
    player: &'player mut Player<'plan>,
    changes: Changes<'plan>,
    /// Each layout, and its length in each scenario.
    tried: Vec<(Layout, Vec<f64>)>,
    /// The least length in each scenario.
    least: Vec<f64>,
}

impl<'plan, 'player> Hedge<'plan, 'player> {
    pub fn new(
        batch: &'plan Batch<'plan>,
        scenarios: &'plan Scenarios<'plan>,
        player: &'player mut Player<'plan>,
        may_stretch: bool,
    ) -> Self {
        let least = vec![f64::INFINITY; scenarios.drawn().len()];
        let changes = Changes { batch, scenarios, may_stretch };
        Self { batch, scenarios, player, changes, tried: Vec::new(), least }
    }

    /// Tries ever wider `layouts`, each as it is and stretched, until they are clearly too wide.
    pub fn try_family(&mut self, layouts: impl IntoIterator<Item = Layout>) {
        let mut best: Option<usize> = None;
        for layout in layouts {
            let stretched = self.changes.apply(Change::Stretch(STRETCHES[1]), &layout);
            let places = [layout, stretched].map(|layout| self.try_one(layout));
            let place = if self.regret(places[0]) <= self.regret(places[1]) {
                places[0]
            } else {
                places[1]
            };
            match best.map(|best| self.regret(place) / self.regret(best)) {
                Some(ratio) if ratio > 1.15 => break,
                Some(ratio) if ratio >= 1.0 => {}
                _ => best = Some(place),
            }
        }
    }

    /// Returns its place among those tried.
    pub fn try_one(&mut self, layout: Layout) -> usize {
        if let Some(place) = self.tried.iter().position(|(other, _)| *other == layout) {
            return place;
        }
        let cores = self.batch.capacity.cores.as_f64();
        let lengths = self.scenarios.drawn().zip(&mut self.least).map(|(scenario, least)| {
            let length =
                self.player.play(&layout, scenario).0 + THRIFT * self.player.area.0 / cores;
            *least = least.min(length);
            length
        });
        let lengths = lengths.collect();
        self.tried.push((layout, lengths));
        self.tried.len() - 1
    }

    /// How much longer a layout takes than the best for each scenario, on a cautious average.
    fn regret(&self, place: usize) -> f64 {
        let ratios = self.tried[place].1.iter().zip(&self.least).map(|(own, least)| own / least);
        let powers = ratios.map(|ratio| if ratio.is_nan() { 1.0 } else { ratio.powf(CAUTION) });
        (powers.sum::<f64>() / self.least.len() as f64).powf(CAUTION.recip())
    }

    fn is_better(&self, place: usize, other: usize) -> bool {
        let margin = LEAST_GAIN / (self.least.len() as f64).sqrt();
        self.regret(place) < self.regret(other) * (1.0 - margin)
    }

    /// Of layouts that are about as good, the one that was tried first.
    fn best(&self) -> usize {
        (1..self.tried.len())
            .fold(0, |best, place| if self.is_better(place, best) { place } else { best })
    }

    /// Varies the best layout for as long as that helps, and `effort` lasts.
    pub fn refine(&mut self, effort: usize) {
        let (mut best, end) = (self.best(), self.player.placements + effort);
        let mut changes = vec![Change::Fill];
        changes.extend([Misfit::Wait, Misfit::Pass, Misfit::Shrink].map(Change::Misfit));
        for factor in [1].into_iter().chain(STRETCHES) {
            changes.extend([Change::Stretch(factor), Change::StretchLast(factor)]);
        }
        for group in
            [Group::All, Group::Next, Group::Last].into_iter().chain(app_groups(self.batch))
        {
            changes.extend([0.7, 1.4].map(|factor| Change::Scale(group, factor)));
        }
        let mut in_vain = 0;
        for &change in changes.iter().cycle() {
            if in_vain == changes.len() || self.player.placements >= end {
                break;
            }
            let place = self.try_change(best, change);
            let is_better = self.is_better(place, best);
            (best, in_vain) = if is_better { (place, 0) } else { (best, in_vain + 1) };
        }
    }

    /// The best layout, or one that is worth its loss for what later runs may gain from knowing its
    /// widths. The flag says that it is the second.
    pub fn choose(mut self, curiosity: Option<Curiosity>) -> (Layout, bool) {
        let best = self.best();
        // A job is not called stretched if the cores for all its threads are idle anyway.
        let plain = self.try_change(best, Change::Unstretch);
        let best =
            if self.regret(plain) <= self.regret(best) * (1.0 + 1e-6) { plain } else { best };
        let experiment = curiosity.and_then(|curiosity| self.experiment(best, curiosity));
        (self.tried.swap_remove(experiment.unwrap_or(best)).0, experiment.is_some())
    }

    fn experiment(&mut self, best: usize, curiosity: Curiosity) -> Option<usize> {
        let groups = [Group::All].into_iter().chain(app_groups(self.batch));
        let steps = groups.flat_map(|group| EXPERIMENTS.map(|factor| Change::Scale(group, factor)));
        let places = Vec::from_iter(steps.map(|step| self.try_change(best, step)));
        let ignorance = self.ignorance_after(best);
        let worth = |place: usize| {
            let loss = self.regret(place) / self.regret(best) - 1.0;
            let worth = curiosity.later_runs * (ignorance - self.ignorance_after(place)) - loss;
            (loss <= curiosity.most_loss && worth > LEAST_WORTH).then_some((place, worth))
        };
        let worthwhile = places.into_iter().filter_map(worth);
        worthwhile.max_by(|left, right| left.1.total_cmp(&right.1)).map(|(place, _)| place)
    }

    fn try_change(&mut self, place: usize, change: Change) -> usize {
        self.try_one(self.changes.apply(change, &self.tried[place].0))
    }

    /// What later runs would still lose, as a part of their time, after this layout has been run. Its length tells
    /// some scenarios from others, and they would take the layout that suits those that are left.
    fn ignorance_after(&self, place: usize) -> f64 {
        let lengths = &self.tried[place].1;
        let mut scenarios = Vec::from_iter(0..lengths.len());
        scenarios.sort_by(|&left, &right| lengths[left].total_cmp(&lengths[right]));
        let middle = lengths[scenarios[scenarios.len() / 2]];
        let look = |scenario: usize| ((lengths[scenario] / middle).ln() / RESOLUTION).round();
        let least_loss = |alike: &[usize]| {
            let loss = |(_, lengths): &(Layout, Vec<f64>)| {
                alike.iter().map(|&it| lengths[it] / self.least[it] - 1.0).sum::<f64>()
            };
            self.tried.iter().map(loss).fold(f64::INFINITY, f64::min)
        };
        let losses = scenarios.chunk_by(|&left, &right| look(left) == look(right)).map(least_loss);
        losses.sum::<f64>() / lengths.len() as f64
    }
}
