//! A problem with its jobs counted by app.

use std::collections::BTreeMap;

use rand::RngExt;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

use super::Problem;
use crate::model::combined_slowdown;

/// A row of the market's table: an app, in order of first arrival, or lastly the vacancy.
pub type Class = usize;

/// A gain of exactly the threshold must not pass for more through rounding.
const ROUNDING: f64 = 1e-12;

#[derive(Clone)]
pub struct Market {
    /// Each job's.
    pub classes: Vec<Class>,
    /// The jobs of each class. An empty seat is the vacancy's: it costs nothing, and never leaves.
    pub counts: Vec<usize>,
    pub group_size: usize,
    bandwidths: Vec<f64>,
    penalties: Vec<f64>,
    threshold: f64,
}

impl Market {
    pub fn new(problem: &Problem<'_>) -> Self {
        let (mut apps, mut known) = (Vec::new(), BTreeMap::new());
        let class_of = |&app| {
            *known.entry(app).or_insert_with(|| {
                apps.push(Some(app));
                apps.len() - 1
            })
        };
        let classes = Vec::from_iter(problem.jobs.iter().map(class_of));
        let bandwidths = apps.iter().flatten().map(|&app| problem.bandwidths.of(app)).collect();
        apps.push(None);
        let mut counts = vec![0; apps.len()];
        classes.iter().for_each(|&class| counts[class] += 1);
        let cells = apps.iter().flat_map(|victim| apps.iter().map(|&other| victim.zip(other)));
        let penalties = cells
            .map(|cell| cell.map_or(0.0, |(victim, other)| problem.penalties.of(victim, other)))
            .collect();
        let Problem { group_size, threshold, .. } = *problem;
        Self { classes, counts, group_size, bandwidths, penalties, threshold }
    }

    /// Adds the seats that stay empty when the jobs have `nodes` of two seats.
    pub fn on(&mut self, nodes: usize) -> &mut Self {
        let vacancy = self.vacancy();
        self.counts[vacancy] = 2 * nodes - self.classes.len();
        self
    }

    /// With each penalty raised by a random part of the threshold. If no two jobs gain at all
    /// by leaving there, no two gain more than the threshold here.
    pub fn nudged(&self, random: &mut ChaCha8Rng) -> Self {
        let mut nudged = self.clone();
        for penalty in &mut nudged.penalties {
            *penalty += self.threshold * random.random::<f64>();
        }
        nudged
    }

    /// Also the number of apps.
    pub fn vacancy(&self) -> Class {
        self.counts.len() - 1
    }

    pub fn penalty(&self, victim: Class, neighbour: Class) -> f64 {
        self.penalties[victim * self.counts.len() + neighbour]
    }

    pub fn pair_penalty(&self, one: Class, other: Class) -> f64 {
        self.penalty(one, other) + self.penalty(other, one)
    }

    pub fn can_share(&self, one: Class, other: Class) -> bool {
        self.penalty(one, other).is_finite()
    }

    pub fn penalty_among(&self, victim: Class, mut others: impl Iterator<Item = Class>) -> f64 {
        let Some(first) = others.next() else { return 0.0 };
        let Some(second) = others.next() else { return self.penalty(victim, first) };
        let slowdown = |other| match self.penalty(victim, other) {
            f64::INFINITY => (f64::INFINITY, 1.0),
            penalty => (1.0 / (1.0 - penalty), 1.0),
        };
        match combined_slowdown([first, second].into_iter().chain(others).map(slowdown)) {
            f64::INFINITY => f64::INFINITY,
            slowdown => 1.0 - 1.0 / slowdown,
        }
    }

    /// Of each of a node's `members`.
    pub fn penalties_in(&self, members: &[Class]) -> impl Iterator<Item = f64> {
        (0..members.len()).map(move |seat| {
            let others = members[..seat].iter().chain(&members[seat + 1..]);
            self.penalty_among(members[seat], others.copied())
        })
    }

    /// Whether a job would leave a penalty of `now` for one of `then`.
    pub fn gains(&self, now: f64, then: f64) -> bool {
        now - then > self.threshold + ROUNDING
    }

    /// The classes that `class` can share with, best first, and ties by first arrival. The vacancy
    /// needs an order too, and takes the hungriest first.
    pub fn preferences(&self, class: Class) -> Vec<Class> {
        let dislike = |other: Class| match self.bandwidths.get(other) {
            _ if class != self.vacancy() => self.penalty(class, other),
            Some(bandwidth) => -bandwidth,
            None => f64::INFINITY,
        };
        let possible = (0..self.counts.len()).filter(|&other| self.can_share(class, other));
        let mut order = Vec::from_iter(possible);
        order.sort_by(|&one, &other| dislike(one).total_cmp(&dislike(other)));
        order
    }

    /// For each class, where each other stands in its [`Self::preferences`].
    pub fn places(&self, preferences: &[Vec<Class>]) -> Vec<Vec<usize>> {
        let invert = |order: &Vec<Class>| {
            let mut places = vec![usize::MAX; self.counts.len()];
            order.iter().enumerate().for_each(|(place, &class)| places[class] = place);
            places
        };
        preferences.iter().map(invert).collect()
    }

    /// All jobs, by falling need for bandwidth.
    pub fn hungriest_first(&self) -> Vec<usize> {
        let bandwidth = |job: usize| self.bandwidths[self.classes[job]];
        let mut jobs = Vec::from_iter(0..self.classes.len());
        jobs.sort_by(|&one, &other| bandwidth(other).total_cmp(&bandwidth(one)));
        jobs
    }

    /// All jobs, in a random order.
    pub fn shuffled(&self, random: &mut ChaCha8Rng) -> Vec<usize> {
        let mut jobs = Vec::from_iter(0..self.classes.len());
        jobs.shuffle(random);
        jobs
    }

    pub fn members(&self, group: &[usize]) -> Members {
        group.iter().map(|&job| self.classes[job]).collect()
    }

    /// For each class, its jobs with the earliest last.
    pub fn stacks(&self) -> Vec<Vec<usize>> {
        let mut stacks = vec![Vec::new(); self.counts.len()];
        self.classes.iter().enumerate().rev().for_each(|(job, &class)| stacks[class].push(job));
        stacks
    }
}

/// The classes of one node's jobs.
pub type Members = smallvec::SmallVec<[Class; 4]>;
