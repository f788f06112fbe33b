//! How long each task may take: typically, and in scenarios that are drawn from what is not known.
//!
//! A scenario gives each app one of the curves that fit its measurements, and each task a length.
//! Running jobs have their say: by how long they have lasted, and by how many cores they keep busy.

use std::cell::Cell;
use std::collections::BTreeMap;

use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::batch::Batch;
use super::lengths::{Clue, Lengths, Spread};
use crate::model::{Alternative, AppId, Cores, Doubt, Seconds, load_likelihood, stretch_factor};
use crate::policy::Task;

/// What a job is taken to need on one core when nothing at all has been timed.
const USUAL_JOB: Seconds = Seconds(60.0);
/// Times are kept for so many curves, at widths up to the second number. Others are worked out afresh.
const KEPT: (usize, u32) = (64, 256);

/// Number 0 is the typical one, and the others are drawn.
#[derive(Clone, Copy, PartialEq)]
pub struct Scenario(usize);

impl Scenario {
    pub const TYPICAL: Self = Self(0);
}

pub struct Scenarios<'plan> {
    batch: &'plan Batch<'plan>,
    /// With the typical one.
    count: usize,
    /// For each task, its place in `shapes`.
    shape_of: Vec<u32>,
    shapes: Vec<Shape>,
    /// For each app in doubt, its curve in each scenario.
    alternatives: Vec<Vec<Alternative>>,
    /// For each task and scenario, its factor on its shape. For a running task that covers only what
    /// is left of it, and is the time itself unless the task is stretched.
    scales: Vec<f64>,
}

/// The times of tasks that differ only by a factor.
struct Shape {
    task: usize,
    /// That task's own factor.
    size: f64,
    /// Its place in `alternatives`.
    app: Option<usize>,
    /// By width, then scenario. Zero stands for a time that has not been asked for.
    kept: Vec<Cell<f64>>,
}

impl<'plan> Scenarios<'plan> {
    /// No scenario is drawn if nothing is in doubt.
    pub fn new(batch: &'plan Batch<'plan>, drawn: usize) -> Self {
        let mut apps: BTreeMap<AppId, Vec<usize>> = BTreeMap::new();
        for (index, task) in
            batch.tasks.iter().enumerate().filter(|(_, task)| doubt(task).is_some())
        {
            apps.entry(task.job.app).or_default().push(index);
        }
        let count = if apps.is_empty() { 1 } else { drawn + 1 };
        let (shape_of, shapes, alternatives, scales) = Default::default();
        let mut scenarios = Self { batch, count, shape_of, shapes, alternatives, scales };
        scenarios.find_shapes(&Vec::from_iter(apps.keys().copied()));
        // The seed is fixed, since the same batch should get the same plan.
        let mut random = ChaCha8Rng::seed_from_u64(0);
        let strange = strangers_log_length(batch);
        for tasks in apps.values() {
            scenarios.draw_curves(tasks, &mut random);
            scenarios.draw_lengths(tasks, strange, &mut random);
        }
        scenarios
    }

    pub fn drawn(&self) -> impl ExactSizeIterator<Item = Scenario> + use<> {
        (1..self.count).map(Scenario)
    }

    /// From now, for a running task.
    pub fn seconds(
        &self,
        scenario: Scenario,
        task: usize,
        threads: Cores,
        cores: Cores,
    ) -> Seconds {
        let scale = self.scales[task * self.count + scenario.0];
        if self.batch.underway[task].is_some_and(|underway| underway.stretched_on.is_none()) {
            return Seconds(scale);
        }
        let shape = &self.shapes[self.shape_of[task] as usize];
        let plain = self.time(shape, scenario, cores);
        if threads <= cores {
            return Seconds(scale * plain);
        }
        let cost = self.batch.tasks[task].curve().0.stretch_cost;
        let factor = stretch_factor(cost, threads.as_f64(), cores.as_f64());
        Seconds(scale * plain.max(self.time(shape, scenario, threads)) * factor)
    }

    pub fn typical(&self, task: usize, width: Cores) -> Seconds {
        match self.batch.underway[task] {
            Some(underway) => self.seconds(
                Scenario::TYPICAL,
                task,
                underway.threads,
                underway.held.max(Cores::ONE),
            ),
            None => self.seconds(Scenario::TYPICAL, task, width, width),
        }
    }

    fn time(&self, shape: &Shape, scenario: Scenario, width: Cores) -> f64 {
        let kept = shape.kept.get(width.0 as usize * self.count + scenario.0);
        kept.map(Cell::get).filter(|&time| time != 0.0).unwrap_or_else(|| {
            let factor =
                shape.app.map_or(1.0, |app| self.alternatives[app][scenario.0].factor(width));
            let time = self.batch.tasks[shape.task].seconds(width).0 / shape.size * factor;
            kept.inspect(|kept| kept.set(time));
            time
        })
    }

    /// Also sets each task's scale as if nothing were in doubt.
    fn find_shapes(&mut self, apps_in_doubt: &[AppId]) {
        let mut known = BTreeMap::new();
        let widths = self.batch.capacity.widest.0.min(KEPT.1) as usize + 1;
        for (index, task) in self.batch.tasks.iter().enumerate() {
            let (curve, size) = task.curve();
            let is_proportional =
                task.crowding.is_none() && task.hazard.is_none() && size.is_normal();
            let size = if is_proportional { size } else { 1.0 };
            let key =
                (task.job.app, std::ptr::from_ref(curve), (!is_proportional).then_some(index));
            let place = *known.entry(key).or_insert_with(|| {
                let kept = if self.shapes.len() < KEPT.0 { widths * self.count } else { 0 };
                let app = doubt(task).and(apps_in_doubt.binary_search(&task.job.app).ok());
                self.shapes.push(Shape {
                    task: index,
                    size,
                    app,
                    kept: vec![Cell::new(0.0); kept],
                });
                self.shapes.len() as u32 - 1
            });
            self.shape_of.push(place);
            let scale = match self.batch.underway[index] {
                Some(underway) => underway.remaining.0 * self.scale_per_second(index),
                None => size,
            };
            self.scales.extend(std::iter::repeat_n(scale, self.count));
        }
    }

    /// The scale of a running task that would go on for a second as it has gone so far.
    fn scale_per_second(&self, index: usize) -> f64 {
        let stretched =
            self.batch.underway[index].and_then(|it| Some((it.threads, it.stretched_on?)));
        let curve = self.batch.tasks[index].curve().0;
        stretched.map_or(1.0, |(threads, cores)| 1.0 / curve.stretched(threads, cores).0)
    }

    /// Chooses the curves of one app, at even steps through those that fit the loads of its running `tasks`.
    fn draw_curves(&mut self, tasks: &[usize], random: &mut ChaCha8Rng) {
        /// A job may be in a phase that is unlike the rest of it, so no curve is ruled out.
        const OTHER_PHASE: f64 = 0.03;
        let curve = self.batch.tasks[tasks[0]].curve().0;
        let all =
            curve.doubt.as_ref().map_or(&[Alternative::NONE][..], |doubt| &doubt.alternatives);
        let shown = tasks.iter().filter_map(|&task| {
            let underway = self.batch.underway[task]?;
            Some((underway.stretched_on.unwrap_or(underway.threads.as_f64()), underway.load?))
        });
        let widest =
            shown.max_by(|left, right| left.0.total_cmp(&right.0).then(left.1.total_cmp(&right.1)));
        // Times that were measured at that width say more than a load can.
        let news = widest.filter(|&(cores, _)| cores > curve.widest_timed.as_f64());
        let weight = |other: &Alternative| {
            news.map_or(1.0, |(cores, load)| {
                let bend = other.factor(Cores::ONE) / other.factor(Cores(cores.round() as u32));
                let speed_up = curve.at(Cores::ONE) / curve.at_real(cores) * bend;
                load_likelihood(load, cores, speed_up) + OTHER_PHASE
            })
        };
        let weights = Vec::from_iter(all.iter().map(weight));
        let total: f64 = weights.iter().sum();
        let typical = Alternative(std::array::from_fn(|place| {
            let logs =
                all.iter().zip(&weights).map(|(it, weight)| f64::from(it.0[place].ln()) * weight);
            if news.is_some() { (logs.sum::<f64>() / total).exp() as f32 } else { 1.0 }
        }));
        let pick = |part: f64| {
            let mut left = part * total;
            let place = weights.iter().position(|weight| {
                left -= weight;
                left < 0.0
            });
            all[place.unwrap_or(all.len() - 1)]
        };
        let drawn = strata(self.count - 1, random).into_iter().map(pick);
        self.alternatives.push(std::iter::once(typical).chain(drawn).collect());
    }

    /// Sets the scales of one app's `tasks`, whose curves were the last to be drawn.
    fn draw_lengths(&mut self, tasks: &[usize], strange: f64, random: &mut ChaCha8Rng) {
        let batch = self.batch;
        let first = &batch.tasks[tasks[0]];
        let Some(doubt) = doubt(first) else { return };
        let is_new = |index: usize| batch.tasks[index].expectation.timed_on.is_none();
        let running =
            tasks.iter().filter(|&&index| is_new(index)).map(|&index| reached(batch, index));
        let running = Vec::from_iter(running.filter(|reached| reached.is_finite()));
        let mut ended = doubt.sizes;
        if !first.is_known() {
            ended.mean = strange;
        }
        let lengths = Lengths::new(ended, &running, clue(batch, tasks));
        let parts = strata(self.count - 1, random).into_iter().zip(strata(self.count - 1, random));
        let laws = parts.map(|(deviation, centre)| lengths.draw(deviation, centre));
        let laws = Vec::from_iter(std::iter::once(lengths.draw(0.5, 0.5)).chain(laws));

        for &index in tasks {
            let (task, least) = (&batch.tasks[index], reached(batch, index));
            // A job that is late has probably changed, so it is given about as long again as it is late.
            let again = Spread { centre: 0.0, deviation: (doubt.noise * 1.2).max(least * 1.5) };
            let parts = std::iter::once(0.5).chain(strata(self.count - 1, random));
            for (scenario, part) in parts.enumerate() {
                let law = if is_new(index) { laws[scenario] } else { again };
                let length = law.quantile(part, least).exp();
                let curve = &self.alternatives[self.alternatives.len() - 1][scenario];
                // A length is known where it was measured, and the other widths follow the drawn curve.
                let scale = match batch.underway[index] {
                    Some(underway) => {
                        let left = nominal(batch, index) * length - underway.done;
                        let anchor = underway.stretched_on.map(|cores| Cores(cores.round() as u32));
                        left.0.max(1e-3) * self.scale_per_second(index)
                            / anchor.map_or(1.0, |anchor| curve.factor(anchor))
                    }
                    None => {
                        let anchor = task.expectation.timed_on.unwrap_or(doubt.usual_width);
                        self.scales[index * self.count + scenario] * length / curve.factor(anchor)
                    }
                };
                if scale.is_finite() {
                    self.scales[index * self.count + scenario] = scale;
                }
            }
        }
    }
}

fn doubt<'task>(task: &Task<'task>) -> Option<&'task Doubt> {
    task.curve().0.doubt.as_ref()
}

/// What a running task was expected to take in all.
fn nominal(batch: &Batch<'_>, index: usize) -> Seconds {
    batch.underway[index].map_or(Seconds::NEVER, |underway| {
        let cores = underway.stretched_on.unwrap_or(underway.threads.as_f64());
        batch.tasks[index].seconds_stretched(underway.threads, cores)
    })
}

/// The log of the part of its expected length that a task has run.
fn reached(batch: &Batch<'_>, index: usize) -> f64 {
    let done = batch.underway[index].map_or(Seconds::ZERO, |underway| underway.done);
    let part = done / nominal(batch, index);
    if part.is_normal() { part.ln() } else { f64::NEG_INFINITY }
}

/// The log of the factor on the guesses at apps that were never timed. They are taken to be somewhat
/// longer than any such job has lasted.
fn strangers_log_length(batch: &Batch<'_>) -> f64 {
    let strangers = (0..batch.tasks.len()).filter(|&index| !batch.tasks[index].is_known());
    let guess = if batch.tasks.iter().any(Task::is_known) { 0.0 } else { USUAL_JOB.0.ln() };
    strangers.map(|index| reached(batch, index) + 0.5).fold(guess, f64::max)
}

fn clue(batch: &Batch<'_>, tasks: &[usize]) -> Clue {
    let jobs = || tasks.iter().map(|&index| batch.tasks[index].job);
    let input = batch.tasks[tasks[0]].job.input;
    if jobs().all(|job| job.work.is_some()) {
        Clue::Work
    } else if jobs().any(|job| job.input != input) {
        Clue::Input
    } else {
        Clue::None
    }
}

/// A number from each of `count` equal parts of the range from 0 to 1, in random order. A few such
/// numbers cover the range far better than independent ones.
fn strata(count: usize, random: &mut ChaCha8Rng) -> Vec<f64> {
    let within = |part: usize| (part as f64 + random.random_range(0.05..0.95)) / count as f64;
    let mut parts = Vec::from_iter((0..count).map(within));
    parts.shuffle(random);
    parts
}
