//! The unfinished jobs as the planner sees them: what each must have, and what it may choose from.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use crate::model::{Bytes, Cores, Curve, Habits, Seconds, Widths};
use crate::policy::Task;
use crate::policy::order::Ranking;

#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub cores: Cores,
    /// The most cores that one job can get.
    pub widest: Cores,
    pub memory: Bytes,
    pub nodes: usize,
    /// The most memory that one job can get.
    pub node_memory: Bytes,
    /// The most jobs at once.
    pub slots: Option<u32>,
}

/// A task that is running.
#[derive(Clone, Copy, Debug)]
pub struct Underway {
    /// Without the cores that are only lent to it.
    pub held: Cores,
    /// What it was told.
    pub threads: Cores,
    /// The mean number of cores that it has had, if it is stretched.
    pub stretched_on: Option<f64>,
    /// How long it has run, and how long it should go on if nothing changed.
    pub done: Seconds,
    pub remaining: Seconds,
    /// The cores that it keeps busy, once it has run for long enough to tell.
    pub load: Option<f64>,
}

/// The least that a task can take.
#[derive(Clone, Copy)]
pub struct Base {
    pub width: Cores,
    /// On fewer cores it might reach its timeout.
    pub least: Cores,
    /// The cores that it keeps from other jobs in any case, through its memory, its equipment or its slot.
    share: Cores,
    /// The cores that its threads need, whatever it is told.
    room: Cores,
    /// The threads that it runs beyond its width.
    pub extra: Cores,
    /// It holds no cores by its width.
    sleeps: bool,
    /// The widest that it may be made.
    pub limit: Cores,
}

pub struct Batch<'plan> {
    pub tasks: &'plan [Task<'plan>],
    pub underway: &'plan [Option<Underway>],
    pub ranking: &'plan Ranking,
    pub capacity: Capacity,
    pub bases: Vec<Base>,
    /// The tasks that have not started, most urgent first.
    pub waiting: Vec<usize>,
    /// For each task, those that wait for it.
    pub dependents: Vec<SmallVec<[u32; 2]>>,
}

impl<'plan> Batch<'plan> {
    pub fn new(
        tasks: &'plan [Task<'plan>],
        underway: &'plan [Option<Underway>],
        ranking: &'plan Ranking,
        capacity: Capacity,
    ) -> Self {
        let memory_part = |task: &Task<'_>| {
            let memory =
                task.job.memory.or(task.expectation.habits.peak_memory).unwrap_or_default();
            if capacity.nodes == 1 || task.job.spans_nodes() || memory == Bytes::ZERO {
                return memory / capacity.memory;
            }
            // What is left over on one node is of no use on another.
            let on_a_node = (capacity.node_memory / memory).floor().max(1.0);
            capacity.node_memory / capacity.memory / on_a_node
        };
        // Memory and equipment leave cores idle only if the batch as a whole runs out of them first.
        let is_scarce = |part: &dyn Fn(&Task<'_>) -> f64| {
            let excess = |task: &Task<'_>| {
                let width = task.thrifty_width();
                task.seconds(width).0 * (part(task) - width.as_f64() / capacity.cores.as_f64())
            };
            tasks.iter().any(|task| part(task) > 0.0) && tasks.iter().map(excess).sum::<f64>() > 0.0
        };
        let short_of_memory = is_scarce(&memory_part);
        let short_of_equipment = is_scarce(&|task| task.equipment_part);

        let mut fastest = FastestWidths::default();
        let base = |task: &Task<'_>| {
            let limits = [
                short_of_memory.then(|| (1.0 / memory_part(task)) as u32),
                short_of_equipment.then(|| (1.0 / task.equipment_part).round() as u32),
                capacity.slots,
            ];
            let at_once = limits.into_iter().flatten().min().unwrap_or(u32::MAX).max(1);
            let share = Cores(capacity.cores.0 / at_once).min(capacity.widest);
            let thrifty = Some(task.thrifty_width()).filter(|&width| width <= capacity.widest);
            let thrifty = thrifty.unwrap_or(task.job.widths.narrowest());
            let widest = task.job.widths.widest_within(capacity.widest).unwrap_or(thrifty);
            let limit = if can_widen(task) { widest } else { thrifty };
            let least = task.least_width_in_time(limit);
            // The cores of its share cost nothing more.
            let width = fastest.between(task, thrifty, share.min(limit)).max(least);
            let Habits { room, extra_threads: extra, .. } = task.expectation.habits;
            let room = room.unwrap_or_default();
            Base { width, least, share, room, extra, sleeps: task.expectation.sleeps(), limit }
        };
        let mut dependents = vec![SmallVec::new(); tasks.len()];
        for (task, index) in tasks.iter().zip(0..) {
            task.after.iter().for_each(|&earlier| dependents[earlier].push(index));
        }
        let waiting = ranking.order.iter().copied().filter(|&index| underway[index].is_none());
        let (bases, waiting) = (tasks.iter().map(base).collect(), waiting.collect());
        Self { tasks, underway, ranking, capacity, bases, waiting, dependents }
    }

    /// The cores that a task of this width keeps from others.
    pub fn footprint(&self, index: usize, width: Cores) -> Cores {
        let base = &self.bases[index];
        let own = match self.underway[index] {
            Some(underway) => underway.held,
            None if base.sleeps => Cores::ZERO,
            None if self.tasks[index].job.spans_nodes() => width.min(self.capacity.cores),
            None => (width + base.extra).max(base.room).min(self.capacity.widest),
        };
        let widest = self.capacity.widest;
        if self.capacity.nodes == 1 || own == Cores::ZERO || own > widest {
            return own.max(base.share);
        }
        // Of jobs that are as wide, only so many fit on a node, and the rest of its cores stay idle.
        Cores(widest.0 / (widest.0 / own.0)).max(base.share)
    }

    /// The width nearest to `wanted` from below that the task may have.
    pub fn width_within(&self, index: usize, wanted: Cores) -> Cores {
        let (widths, base) = (&self.tasks[index].job.widths, &self.bases[index]);
        widths.widest_within(wanted.min(base.limit)).unwrap_or(base.least).max(base.least)
    }

    /// The next width worth trying: every one up to 32, and steps of a sixteenth above that.
    pub fn next_width(&self, index: usize, width: Cores) -> Option<Cores> {
        let limit = Some(self.bases[index].limit).filter(|&limit| limit > width)?;
        let next = (width + Cores((width.0 / 16).max(1))).min(limit);
        self.tasks[index].job.widths.narrowest_from(next)
    }

    /// The widths worth trying, ascending.
    pub fn choices(&self, index: usize) -> impl Iterator<Item = Cores> {
        let first = Some(self.bases[index].width);
        std::iter::successors(first, move |&width| self.next_width(index, width))
    }
}

/// Remembers the answer for each curve, since the jobs of a large batch have few between them.
#[derive(Default)]
struct FastestWidths(BTreeMap<(*const Curve, Cores), (Widths, Cores)>);

impl FastestWidths {
    /// The task's fastest width from `least` to `most`, or else `least`.
    fn between(&mut self, task: &Task<'_>, least: Cores, most: Cores) -> Cores {
        if most <= least {
            return least;
        }
        let (key, widths) = ((std::ptr::from_ref(task.curve().0), most), &task.job.widths);
        if let Some(&(_, width)) = self.0.get(&key).filter(|(known, _)| known == widths) {
            return width;
        }
        let choices = widths.up_to(most).filter(|&width| width >= least);
        let width = choices.min_by_key(|&width| task.seconds(width)).unwrap_or(least);
        self.0.insert(key, (widths.clone(), width));
        width
    }
}

/// A job that takes no notice of its width gains nothing from a larger one.
fn can_widen(task: &Task<'_>) -> bool {
    task.expectation.habits.room.is_none() && !task.expectation.sleeps()
}
