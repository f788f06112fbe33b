//! Plays a layout through on interchangeable cores, as the dispatcher would, to see when it ends.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use super::batch::Batch;
use super::scenarios::{Scenario, Scenarios};
use crate::model::{Cores, Seconds};

/// How many tasks that do not fit may be passed over at one time.
const LOOKAHEAD: usize = 8;

/// What to do when the first ready task does not fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Misfit {
    Wait,
    /// Start the later ones that do.
    Pass,
    /// Start it on the free cores if those are half of what it wants, and else pass it.
    Shrink,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Layout {
    /// The waiting tasks, in the order in which they get their cores.
    pub order: Vec<usize>,
    /// For each task. Those of running tasks mean nothing.
    pub widths: Vec<Cores>,
    /// For each task, the threads that it is stretched to. A number within its width means that it is not.
    pub threads: Vec<Cores>,
    pub misfit: Misfit,
}

impl Layout {
    pub fn new(order: Vec<usize>, widths: Vec<Cores>, misfit: Misfit) -> Self {
        Self { order, threads: vec![Cores::ZERO; widths.len()], widths, misfit }
    }
}

/// One task's part in a play.
#[derive(Clone, Copy, Default)]
pub struct Stint {
    pub start: Seconds,
    pub end: Seconds,
    pub width: Cores,
    pub threads: Cores,
    footprint: Cores,
    /// The cores that it has on loan, since it is stretched and no other task wants them.
    loan: Cores,
    /// Its whole time on the cores that it has now.
    pace: Seconds,
    /// The tasks that it still waits for.
    unmet: u32,
    place: u32,
    has_ended: bool,
}

/// Its buffers are kept from one play to the next.
pub struct Player<'plan> {
    batch: &'plan Batch<'plan>,
    scenarios: &'plan Scenarios<'plan>,
    /// Of the last play, for each task.
    pub stints: Vec<Stint>,
    /// The tasks that the last play started, in that order.
    pub started: Vec<usize>,
    /// The core-seconds that the last play's tasks held, loans included.
    pub area: Seconds,
    /// How many tasks it has placed in all, which measures its effort.
    pub placements: usize,
    scenario: Scenario,
    now: Seconds,
    /// Running jobs may hold more cores than there are, while other people's work takes some.
    free: i64,
    lent: i64,
    /// Places in the order.
    ready: BinaryHeap<Reverse<u32>>,
    /// An entry is void if its task's end has moved.
    ends: BinaryHeap<Reverse<(Seconds, u32)>>,
    /// Stretched tasks that could use more cores, and those that have some on loan.
    hungry: VecDeque<usize>,
    borrowers: Vec<usize>,
}

impl<'plan> Player<'plan> {
    pub fn new(batch: &'plan Batch<'plan>, scenarios: &'plan Scenarios<'plan>) -> Self {
        let (stints, started, area, placements, now, free, lent) = Default::default();
        let (ready, ends, hungry, borrowers) = Default::default();
        let scenario = Scenario::TYPICAL;
        Self {
            batch,
            scenarios,
            stints,
            started,
            area,
            placements,
            scenario,
            now,
            free,
            lent,
            ready,
            ends,
            hungry,
            borrowers,
        }
    }

    /// Returns the time from now until the last task ends.
    pub fn play(&mut self, layout: &Layout, scenario: Scenario) -> Seconds {
        self.begin(layout, scenario);
        loop {
            self.dispatch(layout);
            self.lend();
            if !self.advance() {
                return self.now;
            }
        }
    }

    /// The layout that the last play came to. It needs no passing or shrinking to go the same way.
    pub fn as_played(&self) -> Layout {
        Layout {
            order: self.started.clone(),
            widths: self.stints.iter().map(|stint| stint.width).collect(),
            threads: Vec::from_iter(self.stints.iter().map(|stint| {
                if stint.threads > stint.width { stint.threads } else { Cores::ZERO }
            })),
            misfit: Misfit::Wait,
        }
    }

    fn begin(&mut self, layout: &Layout, scenario: Scenario) {
        let batch = self.batch;
        (self.scenario, self.now, self.area) = (scenario, Seconds::ZERO, Seconds::ZERO);
        (self.free, self.lent) = (i64::from(batch.capacity.cores.0), 0);
        self.placements += batch.tasks.len();
        self.started.clear();
        self.hungry.clear();
        self.borrowers.clear();
        self.stints.clear();
        self.stints.resize(batch.tasks.len(), Stint::default());
        for (&task, place) in layout.order.iter().zip(0..) {
            let unmet = batch.tasks[task].after.len() as u32;
            (self.stints[task].place, self.stints[task].unmet) = (place, unmet);
            self.ready.extend((unmet == 0).then_some(Reverse(place)));
        }
        for (task, underway) in batch.underway.iter().enumerate() {
            if let Some(underway) = underway {
                let width = underway.held.max(Cores::ONE);
                self.start(task, width, underway.stretched_on.map_or(width, |_| underway.threads));
            }
        }
    }

    fn dispatch(&mut self, layout: &Layout) {
        let (mut passed, mut count) = ([0; LOOKAHEAD], 0);
        while count < LOOKAHEAD
            && let Some(&Reverse(place)) = self.ready.peek()
        {
            let task = layout.order[place as usize];
            match self.width_now(task, layout) {
                Some(width) => {
                    self.start(task, width, layout.threads[task].max(width));
                    self.started.push(task);
                }
                None if layout.misfit == Misfit::Wait || self.free + self.lent <= 0 => break,
                None => (passed[count], count) = (place, count + 1),
            }
            self.ready.pop();
        }
        self.ready.extend(passed[..count].iter().map(|&place| Reverse(place)));
    }

    /// The width at which the task can start now.
    fn width_now(&self, task: usize, layout: &Layout) -> Option<Cores> {
        let (wanted, free) = (layout.widths[task], Cores((self.free + self.lent).max(0) as u32));
        let fits = |width| self.batch.footprint(task, width) <= free;
        if fits(wanted) || self.ends.is_empty() {
            return Some(wanted);
        }
        if layout.misfit != Misfit::Shrink || free.0 * 2 < wanted.0 {
            return None;
        }
        Some(self.batch.width_within(task, free))
            .filter(|&width| fits(width) && self.scenarios.typical(task, width).is_finite())
    }

    fn start(&mut self, task: usize, width: Cores, threads: Cores) {
        let footprint = self.batch.footprint(task, width);
        self.free -= i64::from(footprint.0);
        while let Some(borrower) = self.borrowers.pop_if(|_| self.free < 0) {
            let Stint { width, threads, loan, has_ended, .. } = self.stints[borrower];
            if !has_ended {
                self.hungry.extend((width + loan >= threads).then_some(borrower));
                self.set_loan(borrower, Cores::ZERO);
            }
        }
        let pace = self.scenarios.seconds(self.scenario, task, threads, width);
        let (start, end) = (self.now, self.now + pace);
        self.stints[task] =
            Stint { start, end, width, threads, footprint, pace, ..self.stints[task] };
        self.ends.push(Reverse((end, task as u32)));
        self.hungry.extend((threads > width).then_some(task));
    }

    /// Idle cores go round the stretched tasks.
    fn lend(&mut self) {
        while self.free > 0 {
            let Some(task) = self.hungry.pop_front() else { return };
            let Stint { width, threads, loan, has_ended, .. } = self.stints[task];
            if has_ended {
                continue;
            }
            let fair = self.free as u32 / (self.hungry.len() as u32 + 1);
            let more = Cores(fair.max(width.0.div_ceil(2)).min(self.free as u32));
            let more = more.min(threads - width - loan);
            self.borrowers.extend((loan == Cores::ZERO).then_some(task));
            self.hungry.extend((width + loan + more < threads).then_some(task));
            self.set_loan(task, loan + more);
        }
    }

    fn set_loan(&mut self, task: usize, loan: Cores) {
        let stint = &mut self.stints[task];
        let change = i64::from(loan.0) - i64::from(stint.loan.0);
        (self.free, self.lent) = (self.free - change, self.lent + change);
        let pace = self.scenarios.seconds(self.scenario, task, stint.threads, stint.width + loan);
        let end = self.now + (stint.end - self.now) * (pace / stint.pace);
        (stint.loan, stint.pace) = (loan, pace);
        if end.is_finite() && end != stint.end {
            stint.end = end;
            self.ends.push(Reverse((end, task as u32)));
        }
        self.placements += 1;
    }

    /// Goes on to the next end, and returns whether there was one.
    fn advance(&mut self) -> bool {
        let mut has_advanced = false;
        while let Some(&Reverse((end, task))) = self.ends.peek() {
            let stint = &mut self.stints[task as usize];
            let is_void = stint.has_ended || stint.end != end;
            // Tasks that rounding has put a hair apart end together.
            if !is_void && has_advanced && end > self.now * (1.0 + 1e-9) {
                break;
            }
            self.ends.pop();
            if is_void {
                continue;
            }
            if end.is_finite() {
                let loans = (end - self.now) * self.lent as f64;
                self.area += (end - stint.start) * stint.footprint.as_f64() + loans;
            }
            (self.now, stint.has_ended, has_advanced) = (end, true, true);
            self.free += i64::from((stint.footprint + stint.loan).0);
            self.lent -= i64::from(stint.loan.0);
            for &later in &self.batch.dependents[task as usize] {
                let later = &mut self.stints[later as usize];
                // A task that is running has nothing left to wait for.
                if later.unmet > 0 {
                    later.unmet -= 1;
                    self.ready.extend((later.unmet == 0).then_some(Reverse(later.place)));
                }
            }
        }
        has_advanced
    }
}
