//! Lays tasks out on interchangeable cores, to see when a choice of order and widths would end.

use super::skyline::Skyline;
use crate::model::{Bytes, Cores, Interference, Seconds, WidthReason};
use crate::policy::order::{Ranking, Task};
use crate::policy::pair::{Mix, Rehearsal};

#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub cores: Cores,
    /// The most cores that one job can get.
    pub widest: Cores,
    pub memory: Bytes,
    /// The most jobs at once.
    pub slots: Option<u32>,
}

/// A task that is running.
#[derive(Clone, Copy, Debug)]
pub struct Underway {
    pub held: Cores,
    pub remaining: Seconds,
}

#[derive(Clone)]
pub struct Layout {
    /// Indices of the tasks, in the order in which they get their cores.
    pub order: Vec<usize>,
    /// For each task. Those of running tasks mean nothing.
    pub widths: Vec<Cores>,
    /// From now until the last task ends.
    pub length: Seconds,
}

/// The least that a task can take.
struct Base {
    width: Cores,
    seconds: Seconds,
    /// The cores that it keeps from other jobs in any case, through its memory or its slot.
    share: Cores,
}

pub struct Planner<'plan> {
    pub tasks: &'plan [Task<'plan>],
    pub underway: &'plan [Option<Underway>],
    /// When set, [`Self::measure`] allows for neighbours, and takes several times as long.
    pub interference: Option<&'plan Interference>,
    ranking: &'plan Ranking,
    capacity: Capacity,
    bases: Vec<Base>,
}

impl<'plan> Planner<'plan> {
    pub fn new(
        tasks: &'plan [Task<'plan>],
        underway: &'plan [Option<Underway>],
        ranking: &'plan Ranking,
        capacity: Capacity,
    ) -> Self {
        let memory_part = |task: &Task<'_>| {
            task.job
                .memory
                .or(task.expectation.habits.peak_memory)
                .map_or(0.0, |memory| memory / capacity.memory)
        };
        // Memory leaves cores idle only if the batch as a whole runs out of it before it runs out of cores.
        let excess = |task: &Task<'_>| {
            let width = task.thrifty_width();
            task.seconds(width).0 * (memory_part(task) - width.as_f64() / capacity.cores.as_f64())
        };
        let short_of_memory = tasks.iter().map(excess).sum::<f64>() > 0.0;

        let base = |task: &Task<'_>| {
            let by_memory =
                if short_of_memory { (1.0 / memory_part(task)) as u32 } else { u32::MAX };
            let at_once = by_memory.min(capacity.slots.unwrap_or(u32::MAX)).max(1);
            let share = Cores(capacity.cores.0 / at_once).min(capacity.widest);
            let thrifty = Some(task.thrifty_width()).filter(|&width| width <= capacity.widest);
            let thrifty = thrifty.unwrap_or(task.job.widths.narrowest());
            let free_of_charge = task.job.widths.widest_within(share).filter(|&width| {
                width > thrifty && can_widen(task) && task.seconds(width) < task.seconds(thrifty)
            });
            let width = free_of_charge.unwrap_or(thrifty);
            Base { width, seconds: task.seconds(width), share }
        };
        let bases = tasks.iter().map(base).collect();
        Self { tasks, underway, interference: None, ranking, capacity, bases }
    }

    fn footprint(&self, index: usize, width: Cores) -> Cores {
        self.tasks[index]
            .expectation
            .cores_held(width)
            .max(self.bases[index].share)
            .min(self.capacity.widest)
    }

    /// No layout ends before the cores have done all the work.
    pub fn least_length(&self) -> Seconds {
        let area = |(index, base): (usize, &Base)| match self.underway[index] {
            Some(underway) => underway.remaining * underway.held.as_f64(),
            None => {
                // A wider job holds the cores of its extra threads for less time.
                let extra = self.tasks[index].expectation.habits.extra_threads;
                base.seconds * self.footprint(index, base.width).saturating_sub(extra).as_f64()
            }
        };
        self.bases.iter().enumerate().map(area).sum::<Seconds>()
            * (1.0 / self.capacity.cores.as_f64())
    }

    /// By urgency, each task at the narrowest width that keeps its chain of work within `deadline`.
    pub fn lay_out(&self, deadline: Seconds) -> Layout {
        let mut widths: Vec<Cores> = self.bases.iter().map(|base| base.width).collect();
        let length = self.measure_with(&self.ranking.order, |index, ready, skyline| {
            widths[index] = self.fit(index, ready, deadline, skyline);
            widths[index]
        });
        Layout { order: self.ranking.order.clone(), widths, length }
    }

    pub fn measure(&self, order: &[usize], widths: &[Cores]) -> Seconds {
        match self.interference {
            Some(interference) => self.rehearse(interference, order, widths, None, |_| {}),
            None => self.measure_with(order, |index, _, _| widths[index]),
        }
    }

    /// `layout`, with each start given to the waiting task that best suits its neighbours.
    pub fn mixed(&self, interference: &Interference, mix: &Mix, layout: &Layout) -> Layout {
        let mut order = layout.order.clone();
        order.retain(|&index| self.underway[index].is_some());
        let length =
            self.rehearse(interference, &layout.order, &layout.widths, Some(mix), |index| {
                order.push(index)
            });
        Layout { order, widths: layout.widths.clone(), length }
    }

    fn rehearse(
        &self,
        interference: &Interference,
        order: &[usize],
        widths: &[Cores],
        mix: Option<&Mix>,
        on_start: impl FnMut(usize),
    ) -> Seconds {
        let mut rehearsal = Rehearsal::new(self.tasks, interference, self.capacity.cores);
        for (index, underway) in self.underway.iter().enumerate() {
            if let Some(Underway { held, remaining }) = *underway {
                rehearsal.start(index, held.max(self.bases[index].share), remaining);
            }
        }
        let waiting = order.iter().copied().filter(|&index| self.underway[index].is_none());
        let needs = |index: usize| {
            (
                index,
                (self.footprint(index, widths[index]), self.tasks[index].seconds(widths[index])),
            )
        };
        rehearsal.play(waiting.map(needs), mix, on_start)
    }

    /// `choose` picks a task's width, given when the tasks that it waits for end.
    fn measure_with(
        &self,
        order: &[usize],
        mut choose: impl FnMut(usize, Seconds, &Skyline) -> Cores,
    ) -> Seconds {
        let mut skyline = Skyline::new(self.capacity.cores);
        let mut ends = vec![Seconds::ZERO; self.tasks.len()];
        let mut length = Seconds::ZERO;
        for (index, underway) in self.underway.iter().enumerate() {
            let Some(underway) = underway else { continue };
            ends[index] = underway.remaining;
            skyline.occupy(
                underway.held.max(self.bases[index].share),
                Seconds::ZERO,
                underway.remaining,
            );
            // A guess that this job ends last is no reason to leave the others narrow.
            if self.tasks[index].is_known() {
                length = length.max(underway.remaining);
            }
        }
        for &index in order.iter().filter(|&&index| self.underway[index].is_none()) {
            let ready = self.tasks[index]
                .after
                .iter()
                .map(|&earlier| ends[earlier])
                .max()
                .unwrap_or_default();
            let width = choose(index, ready, &skyline);
            let start = ready.max(skyline.earliest(self.footprint(index, width)));
            ends[index] = start + self.tasks[index].seconds(width);
            skyline.occupy(self.footprint(index, width), start, ends[index]);
            length = length.max(ends[index]);
        }
        length
    }

    /// The narrowest width that is on time, or else the one that ends first.
    fn fit(&self, index: usize, ready: Seconds, deadline: Seconds, skyline: &Skyline) -> Cores {
        let base = &self.bases[index];
        // A chain shares the time that is left in proportion to its jobs' lengths.
        let own_part = base.seconds / (base.seconds + self.ranking.downstream[index]);
        let mut earliest = (Seconds::NEVER, base.width);
        for width in self.choices(index) {
            let start = ready.max(skyline.earliest(self.footprint(index, width)));
            let end = start + self.tasks[index].seconds(width);
            if end <= start + (deadline - start) * own_part {
                return width;
            }
            earliest = earliest.min((end, width));
        }
        earliest.1
    }

    /// The widths worth trying, ascending.
    pub fn choices(&self, index: usize) -> impl Iterator<Item = Cores> {
        std::iter::successors(Some(self.bases[index].width), move |&width| {
            self.next_width(index, width)
        })
    }

    /// Every width up to 32, and steps of a sixteenth above that.
    fn next_width(&self, index: usize, width: Cores) -> Option<Cores> {
        let task = &self.tasks[index];
        // Of the unknown jobs, only the very last is worth a wait for more cores.
        let is_last = self.ranking.order.last() == Some(&index);
        if !can_widen(task) || !(task.is_known() || is_last && task.job.scalable) {
            return None;
        }
        let widest =
            task.job.widths.widest_within(self.capacity.widest).filter(|&widest| widest > width)?;
        task.job.widths.narrowest_from((width + Cores((width.0 / 16).max(1))).min(widest))
    }

    pub fn reason(&self, index: usize, width: Cores) -> WidthReason {
        let (task, base) = (&self.tasks[index], &self.bases[index]);
        if task.job.widths.is_fixed() {
            WidthReason::Fixed
        } else if width > base.width && task.is_known() {
            WidthReason::Urgent(base.seconds)
        } else if width > task.thrifty_width() {
            WidthReason::Spare
        } else if task.is_known() {
            WidthReason::Efficient
        } else {
            WidthReason::Unknown
        }
    }
}

/// A job that takes no notice of its width gains nothing from a larger one.
fn can_widen(task: &Task<'_>) -> bool {
    task.expectation.habits.room.is_none() && !task.expectation.sleeps()
}
