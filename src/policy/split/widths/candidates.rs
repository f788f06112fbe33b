//! Three families of layouts, all made from the typical times.

use super::batch::Batch;
use super::play::{Layout, Misfit};
use super::scenarios::Scenarios;
use crate::model::{Cores, Seconds};
use crate::policy::Skyline;

#[derive(Clone, Copy)]
pub struct Candidates<'plan> {
    pub batch: &'plan Batch<'plan>,
    pub scenarios: &'plan Scenarios<'plan>,
}

impl<'plan> Candidates<'plan> {
    fn seconds(self, task: usize, width: Cores) -> Seconds {
        self.scenarios.typical(task, width)
    }

    fn layout(self, widths: Vec<Cores>, misfit: Misfit) -> Layout {
        Layout::new(self.batch.waiting.clone(), widths, misfit)
    }

    pub fn narrowest(self) -> Layout {
        self.layout(self.batch.bases.iter().map(|base| base.width).collect(), Misfit::Wait)
    }

    fn area(self, task: usize, width: Cores) -> Seconds {
        self.seconds(task, width) * self.batch.footprint(task, width).as_f64()
    }

    /// No layout with these widths ends before the cores have done all the work.
    pub fn least_length(self, widths: &[Cores]) -> Seconds {
        // A wider task would hold the cores of its extra threads for less time, so those do not count.
        let areas = widths.iter().enumerate().map(|(task, &width)| {
            let cores =
                self.batch.footprint(task, width).saturating_sub(self.batch.bases[task].extra);
            self.seconds(task, width) * cores.as_f64()
        });
        areas.sum::<Seconds>() * (1.0 / self.batch.capacity.cores.as_f64())
    }

    /// One width for all, as a user would set it by hand, for each of the ascending `widths`. A task
    /// stays narrower where that is as fast, unless the layout is to be `exact`.
    pub fn fixed(
        self,
        widths: impl Iterator<Item = Cores> + 'plan,
        is_exact: bool,
    ) -> impl Iterator<Item = Layout> + 'plan {
        let mut layout = self.narrowest();
        widths.map(move |wanted| {
            for &task in &self.batch.waiting {
                let (width, before) = (self.batch.width_within(task, wanted), layout.widths[task]);
                let time = self.seconds(task, width);
                if is_exact && time.is_finite()
                    || width > before && time < self.seconds(task, before)
                {
                    layout.widths[task] = width;
                }
            }
            layout.clone()
        })
    }

    /// Ever wider layouts, each with its longest chain. Each step widens, on the longest chains, the
    /// tasks that save the most time for the core-seconds that they add.
    pub fn widening(self) -> impl Iterator<Item = (Layout, Seconds)> + 'plan {
        /// Chains within this part of the longest are shortened in the same step.
        const NEAR: f64 = 0.96;
        let (batch, count) = (self.batch, self.batch.tasks.len());
        let mut widths = self.narrowest().widths;
        let mut steps = Vec::from_iter((0..count).map(|task| self.best_step(task, widths[task])));
        let mut chains = self.chains(&widths);
        std::iter::from_fn(move || {
            let open = (0..count).filter(|&task| steps[task].is_some());
            let longest = open.map(|task| chains[task]).max()?;
            let is_critical = |task: usize| chains[task] >= longest * NEAR;
            let gain = |task: usize| match steps[task] {
                Some((_, gain)) if is_critical(task) => gain,
                _ => 0.0,
            };
            // The best gain among the critical tasks before each task, and among those after it.
            let (mut before, mut after) = (vec![0.0_f64; count], vec![0.0_f64; count]);
            let links = (0..count).filter(|&task| is_critical(task)).flat_map(|task| {
                let earlier = batch.tasks[task].after.iter().filter(|&&other| is_critical(other));
                earlier.map(move |&earlier| (earlier, task))
            });
            let links = Vec::from_iter(links);
            for &(earlier, later) in &links {
                before[later] = before[later].max(before[earlier]).max(gain(earlier));
            }
            for &(earlier, later) in links.iter().rev() {
                after[earlier] = after[earlier].max(after[later]).max(gain(later));
            }
            let is_best = |&task: &usize| {
                gain(task) > 0.0 && gain(task) >= before[task].max(after[task]) * 0.9
            };
            let chosen = Vec::from_iter((0..count).filter(is_best));
            for &task in Some(&chosen).filter(|chosen| !chosen.is_empty())? {
                widths[task] = steps[task]?.0;
                steps[task] = self.best_step(task, widths[task]);
            }
            chains = self.chains(&widths);
            Some((self.layout(widths.clone(), Misfit::Shrink), chains.iter().copied().max()?))
        })
    }

    /// The wider width that saves the most time for the core-seconds that it adds, and that ratio. A
    /// measured curve has bumps, so it need not be the next one.
    fn best_step(self, task: usize, width: Cores) -> Option<(Cores, f64)> {
        const REACH: usize = 4;
        let (time, area) = (self.seconds(task, width), self.area(task, width));
        let next = |&width: &Cores| self.batch.next_width(task, width);
        let first = if self.batch.underway[task].is_none() { next(&width) } else { None };
        let faster = std::iter::successors(first, next).filter_map(|wider| {
            let saved = time - self.seconds(task, wider);
            let added = (self.area(task, wider) - area).max(saved * 1e-3);
            (saved > time * 1e-4).then(|| (wider, saved / added))
        });
        faster.take(REACH).reduce(|best, other| if other.1 > best.1 * 1.01 { other } else { best })
    }

    /// For each task, the longest chain through it.
    fn chains(self, widths: &[Cores]) -> Vec<Seconds> {
        let mut starts = vec![Seconds::ZERO; widths.len()];
        for (task, &width) in widths.iter().enumerate() {
            let end = starts[task] + self.seconds(task, width);
            for &later in &self.batch.dependents[task] {
                starts[later as usize] = starts[later as usize].max(end);
            }
        }
        starts.into_iter().zip(self.tails(widths)).map(|(start, tail)| start + tail).collect()
    }

    /// For each task, the longest chain that begins with it.
    pub fn tails(self, widths: &[Cores]) -> Vec<Seconds> {
        let mut tails = vec![Seconds::ZERO; widths.len()];
        for (task, &width) in widths.iter().enumerate().rev() {
            let later = self.batch.dependents[task].iter().map(|&later| tails[later as usize]);
            tails[task] = later.max().unwrap_or_default() + self.seconds(task, width);
        }
        tails
    }

    /// Layouts for deadlines that close in on the earliest that holds, which is before `on_time`.
    pub fn by_deadline(self, mut on_time: Seconds) -> impl Iterator<Item = Layout> + 'plan {
        const BISECTIONS: usize = 8;
        let narrowest = self.narrowest().widths;
        let (mut too_early, tails) = (self.least_length(&narrowest), self.tails(&narrowest));
        let bisect = move || {
            let deadline = (too_early + on_time) * 0.5;
            (too_early < on_time * 0.997).then(|| {
                let (layout, length) = self.within(deadline, &tails);
                too_early = if length > deadline { deadline } else { too_early };
                on_time = on_time.min(length);
                layout
            })
        };
        std::iter::from_fn(bisect).take(BISECTIONS)
    }

    /// By urgency, each task at the narrowest width that keeps its chain within `deadline`, or else at
    /// the one that ends first. So the last tasks widen to fill the cores.
    fn within(self, deadline: Seconds, tails: &[Seconds]) -> (Layout, Seconds) {
        let (batch, mut layout) = (self.batch, self.narrowest());
        let mut skyline = Skyline::new(batch.capacity.cores);
        let mut ends = vec![Seconds::ZERO; batch.tasks.len()];
        for task in (0..ends.len()).filter(|&task| batch.underway[task].is_some()) {
            ends[task] = self.seconds(task, Cores::ONE);
            skyline.occupy(batch.footprint(task, Cores::ONE), Seconds::ZERO, ends[task]);
        }
        for &task in &batch.waiting {
            let ready = batch.tasks[task].after.iter().map(|&earlier| ends[earlier]).max();
            // A chain shares the time that is left in proportion to its tasks' lengths.
            let own_part = self.seconds(task, layout.widths[task]) / tails[task];
            let mut best = (Seconds::NEVER, layout.widths[task], Seconds::ZERO);
            for width in batch.choices(task) {
                let start =
                    skyline.earliest(batch.footprint(task, width)).max(ready.unwrap_or_default());
                let end = start + self.seconds(task, width);
                best = best.min((end, width, start));
                if end <= start + (deadline - start) * own_part || start >= best.0 {
                    break;
                }
            }
            (ends[task], layout.widths[task]) = (best.0, best.1);
            skyline.occupy(batch.footprint(task, best.1), best.2, best.0);
        }
        (layout, ends.into_iter().max().unwrap_or_default())
    }
}
