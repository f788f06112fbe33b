//! The ways in which a hedge varies a layout. Tasks change in groups, because a change to one would
//! only follow the luck of its draws.

use std::collections::BTreeSet;

use super::batch::Batch;
use super::play::{Layout, Misfit};
use super::scenarios::Scenarios;
use crate::model::{AppId, Cores};

#[derive(Clone, Copy)]
pub enum Change {
    Fill,
    /// Gives each stretched task a core for each of its threads.
    Unstretch,
    Misfit(Misfit),
    /// To so many threads for each core.
    Stretch(u32),
    StretchLast(u32),
    Scale(Group, f64),
}

#[derive(Clone, Copy)]
pub enum Group {
    All,
    /// All but the last tasks.
    Next,
    /// Those at the end of the order that fit at once.
    Last,
    App(AppId),
}

/// A group for each of the first few apps, if there are several.
pub fn app_groups(batch: &Batch<'_>) -> Vec<Group> {
    const MOST: usize = 8;
    let apps = BTreeSet::from_iter(batch.waiting.iter().map(|&task| batch.tasks[task].job.app));
    if apps.len() < 2 {
        return Vec::new();
    }
    apps.iter().take(MOST).map(|&app| Group::App(app)).collect()
}

pub struct Changes<'plan> {
    pub batch: &'plan Batch<'plan>,
    pub scenarios: &'plan Scenarios<'plan>,
    pub may_stretch: bool,
}

impl Changes<'_> {
    pub fn apply(&self, change: Change, layout: &Layout) -> Layout {
        let batch = self.batch;
        let last = self.last_wave(layout);
        match change {
            Change::Misfit(misfit) => Layout { misfit, ..layout.clone() },
            Change::Stretch(factor) => self.stretched(layout, factor, 0),
            Change::StretchLast(factor) => self.stretched(layout, factor, last),
            Change::Unstretch => {
                let widths = layout
                    .widths
                    .iter()
                    .zip(&layout.threads)
                    .map(|(&cores, &threads)| cores.max(threads));
                Layout::new(layout.order.clone(), widths.collect(), layout.misfit)
            }
            Change::Fill => self.filled(layout),
            Change::Scale(group, factor) => {
                let mut changed = layout.clone();
                for (place, &task) in layout.order.iter().enumerate() {
                    let is_member = match group {
                        Group::All => true,
                        Group::Next => place < last,
                        Group::Last => place >= last,
                        Group::App(app) => batch.tasks[task].job.app == app,
                    };
                    let scale = |count: Cores| {
                        let scaled = count.as_f64() * factor;
                        let scaled = if factor > 1.0 { scaled.ceil() } else { scaled.floor() };
                        batch.width_within(task, Cores(scaled as u32))
                    };
                    if is_member {
                        changed.widths[task] = scale(layout.widths[task]);
                        if layout.threads[task] > Cores::ZERO {
                            changed.threads[task] = scale(layout.threads[task]);
                        }
                    }
                }
                changed
            }
        }
    }

    /// The place in the order from which the tasks all fit at once.
    fn last_wave(&self, layout: &Layout) -> usize {
        let mut cores = Cores::ZERO;
        let too_many = layout.order.iter().rposition(|&task| {
            cores += self.batch.footprint(task, layout.widths[task]);
            cores > self.batch.capacity.cores
        });
        too_many.map_or(0, |place| place + 1)
    }

    /// With `factor` threads for each core of the tasks from this place on, as far as they could use them.
    fn stretched(&self, layout: &Layout, factor: u32, from: usize) -> Layout {
        let mut stretched = layout.clone();
        stretched.threads.fill(Cores::ZERO);
        for &task in &layout.order[from..] {
            let width = layout.widths[task];
            let factors = (2..=factor)
                .map(|factor| self.batch.width_within(task, Cores(width.0.saturating_mul(factor))));
            let fastest =
                factors.chain([width]).min_by_key(|&it| (self.scenarios.typical(task, it), it));
            // Stretching costs time that a job near its timeout does not have.
            let is_tight =
                self.batch.bases[task].least > self.batch.tasks[task].job.widths.narrowest();
            if self.may_stretch && self.batch.tasks[task].may_stretch() && !is_tight {
                stretched.threads[task] =
                    fastest.filter(|&threads| threads > width).unwrap_or_default();
            }
        }
        stretched
    }

    /// With the cores that the ready tasks leave idle dealt out among them.
    fn filled(&self, layout: &Layout) -> Layout {
        let (batch, mut filled) = (self.batch, layout.clone());
        let is_ready = |&task: &usize| batch.tasks[task].after.is_empty();
        let taken = (0..batch.tasks.len())
            .filter(is_ready)
            .map(|task| batch.footprint(task, layout.widths[task]));
        let mut idle = batch.capacity.cores.saturating_sub(taken.sum());
        let ready = Vec::from_iter(layout.order.iter().copied().filter(is_ready));
        for (place, &task) in ready.iter().enumerate() {
            let part = Cores(idle.0.div_ceil((ready.len() - place) as u32));
            filled.widths[task] =
                batch.width_within(task, layout.widths[task] + part).max(layout.widths[task]);
            idle -= filled.widths[task] - layout.widths[task];
        }
        filled
    }
}
