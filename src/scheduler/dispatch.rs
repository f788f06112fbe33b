//! Starts the ready jobs that fit, following the plan as far as the node's present state allows.

use super::{LOOKAHEAD, Scheduler};
use crate::model::{
    Allocation, Bytes, Cores, JobId, NodeId, OrderReason, Reason, Seconds, WidthReason,
};
use crate::policy::admit::MEMORY_MARGIN;
use crate::policy::order::{Reservation, Task};
use crate::policy::split::share_of_surplus;

/// Sleeping jobs take no cores, but they do take processes and files. `-j` overrides this.
const SLEEPERS_PER_CORE: usize = 32;

/// What a node has left for new jobs.
pub(super) struct Vacancy {
    node: NodeId,
    cores: Cores,
    pub memory: Bytes,
    /// The load of the jobs that hold no cores.
    shared_load: f64,
    sleepers: usize,
    /// How many more jobs it is to take.
    openings: usize,
}

/// What to do about one ready job.
enum Fit {
    Now {
        width: Cores,
        held: Cores,
        reason: WidthReason,
    },
    /// It should wait for these cores.
    Later(Reservation),
    No,
}

impl Scheduler<'_> {
    /// Returns when to look again even if nothing has happened.
    pub(super) fn dispatch(&mut self) -> Seconds {
        if let Some(mut line) = self.line.take() {
            self.dispatch_from(&mut line);
            self.line = Some(line);
            return Seconds::NEVER;
        }
        if self.is_packed {
            self.start_packs();
            return Seconds::NEVER;
        }
        if let Some(settings) = self.settings.timeshare {
            return self.share_time(settings);
        }
        let is_settled = if self.queue.ready().len() == 0 {
            true
        } else if self.settings.starts_together() {
            match self.settings.pair {
                Some(method) => self.start_matched(method),
                None => self.start_round(),
            }
            // What no site can hold, the list starts on an empty node.
            self.has_work_underway()
        } else {
            self.start_together() || self.start_seated()
        };
        if is_settled {
            return Seconds::NEVER;
        }
        self.deal_out();
        self.pools.ids().map(|node| self.fill(node, usize::MAX)).min().unwrap_or(Seconds::NEVER)
    }

    /// Where no plan can say, and the jobs are fewer than the free cores, each node takes its part of them.
    fn deal_out(&mut self) {
        if self.pools.len() == 1 || self.widest_work > Cores::ONE {
            return;
        }
        let mut free: usize = self.pools.values().map(|pool| pool.free().0 as usize).sum();
        let is_unplanned = |job: JobId| {
            let task = self.task(job, NodeId(0));
            !task.is_known() || task.expectation.sleeps()
        };
        if self.queue.ready().len() > free || !self.queue.ready().all(is_unplanned) {
            return;
        }
        for node in self.pools.ids() {
            let here = self.pools[node].free().0 as usize;
            let part = (self.queue.ready().len() * here).div_ceil(free.max(1));
            free -= here;
            self.fill(node, part);
        }
    }

    /// Starts up to `most` jobs.
    fn fill(&mut self, node: NodeId, mut most: usize) -> Seconds {
        if self.queue.ready().len() == 0 || most == 0 || self.is_full(node) {
            return Seconds::NEVER;
        }
        let mut next = self.queue.ready().next();
        let mut vacancy = self.vacancy(node);
        let mut waiting: Option<(JobId, Reservation)> = None;
        let mut passed_over = 0;
        // A better suited job that turned out not to fit gives way to the order of urgency.
        let mut choosy = true;
        while let Some(due) =
            next.filter(|_| passed_over < LOOKAHEAD && most > 0 && self.has_slot_on(node))
        {
            let job = if choosy && waiting.is_none() {
                self.best_suited(due, node, vacancy.free())
            } else {
                due
            };
            choosy = job == due;
            if job == due {
                next = self.queue.ready_after(job);
            }
            vacancy.openings = most;
            let task = self.task(job, node);
            let memory = self.memory_allowance(job, node);
            let (width, held, width_reason) =
                match self.fit(&task, memory, &vacancy, waiting.is_none() && job == due) {
                    Fit::Now { width, held, reason } => (width, held, reason),
                    refusal => {
                        if let Fit::Later(reservation) = refusal {
                            waiting = Some((job, reservation));
                        }
                        passed_over += 1;
                        continue;
                    }
                };
            if !self.is_possible(job, node, width) {
                passed_over += 1;
                continue;
            }
            let has_ways = self.has_ways_for(node, std::iter::once((job, width.as_f64())));
            if !has_ways || !self.is_welcome(job, node, width) {
                drop(task);
                self.kept_apart.insert(job);
                passed_over += 1;
                continue;
            }
            let mut order = if job == due {
                self.queue.intent(job).reason.order
            } else {
                self.reason_to_pass(due, node)
            };
            if let Some((ahead, reservation)) = &mut waiting {
                let end = self.now + task.expectation.seconds(width).unwrap_or(Seconds::NEVER);
                if !reservation.admit(held, end) {
                    passed_over += 1;
                    continue;
                }
                order = OrderReason::Backfill(*ahead);
            }
            vacancy.take(held, memory, task.expectation.habits.load);
            drop(task);
            (choosy, most) = (true, most - 1);
            let threads = if held == width { self.threads_for(job, node, width) } else { width };
            let (allocation, width_reason) = match width_reason {
                _ if threads > width => {
                    (Allocation::stretched(node, width, threads), WidthReason::Stretched)
                }
                WidthReason::Stretched => {
                    (Allocation::new(width, [(node, held)]), WidthReason::Unstretched)
                }
                reason => (Allocation::new(width, [(node, held)]), reason),
            };
            let region = self.possible_cpus(job, node, width);
            self.start(job, allocation, region.as_ref(), Reason::new(order, width_reason));
            // Its clients have just become ready.
            if self.jobs[job].is_service() {
                next = self.queue.ready().next();
            }
            if self.is_full(node) {
                break;
            }
        }
        let Some((job, reservation)) = waiting else { return Seconds::NEVER };
        let planned = self.queue.intent(job).start.filter(|&start| start > self.now);
        let review = reservation.start.min(planned.unwrap_or(Seconds::NEVER));
        self.planning.review_at(review);
        review
    }

    /// No job can fit, so none need be tried.
    fn is_full(&self, node: NodeId) -> bool {
        let pool = &self.pools[node];
        pool.cores() == Cores::ZERO
            || pool.free() == Cores::ZERO && !self.is_idle(node) && !self.predictions.has_sleepers()
    }

    fn has_slot_on(&self, node: NodeId) -> bool {
        self.open_slots() > 0 && !self.is_monopolised(node) && !self.is_at_ceiling(node)
    }

    /// Jobs may not share nodes, and this one has its job.
    pub(super) fn is_monopolised(&self, node: NodeId) -> bool {
        self.settings.exclusive && !self.pools[node].jobs.is_empty()
    }

    pub(super) fn open_slots(&self) -> usize {
        let left = |slots: u32| (slots as usize).saturating_sub(self.work_underway());
        let open = self.settings.slots.map(left).into_iter().chain(self.all_openings());
        open.min().unwrap_or(usize::MAX)
    }

    pub(super) fn vacancy(&self, node: NodeId) -> Vacancy {
        let pool = &self.pools[node];
        let mut vacancy = Vacancy {
            node,
            cores: pool.free(),
            memory: pool.memory(),
            shared_load: 0.0,
            sleepers: 0,
            openings: usize::MAX,
        };
        for &job in &pool.jobs {
            let running = &self.running[&job];
            vacancy.memory =
                vacancy.memory.saturating_sub(running.memory.max(self.memory_allowance(job, node)));
            // Jobs that have started come before those that have not.
            vacancy.cores = vacancy.cores.saturating_sub(self.shortfall(job));
            if running.allocation.held == Cores::ZERO && !running.evicted {
                vacancy.shared_load += running.appetite.load();
                vacancy.sleepers += 1;
            }
        }
        vacancy
    }

    pub(super) fn memory_allowance(&self, id: JobId, node: NodeId) -> Bytes {
        let (job, pool) = (&self.jobs[id], &self.pools[node]);
        let learned =
            || Some(self.predictions.expect(job, pool.machine).habits.peak_memory? * MEMORY_MARGIN);
        let expected = job.memory.or_else(learned).unwrap_or_else(|| match self.settings.ramp_up {
            true => self.ramps.allowance(job.app, self.running.contains_key(&id), pool.memory()),
            false => Bytes::ZERO,
        });
        expected.max(self.floors.of(job.app).min(pool.memory()))
    }

    /// Only the most urgent job that does not fit `may_wait` for cores, and keep others off them.
    fn fit(&self, task: &Task<'_>, memory: Bytes, vacancy: &Vacancy, may_wait: bool) -> Fit {
        let pool = &self.pools[vacancy.node];
        let (widths, intent) = (&task.job.widths, self.queue.intent(task.id));
        // On an empty node waiting cannot help, whatever other people's work has left of it.
        let alone = self.is_idle(vacancy.node);
        let most = if alone { pool.unheld() } else { pool.cores() };
        if memory > vacancy.memory && !alone || widths.narrowest() > most {
            return Fit::No;
        }
        if task.expectation.sleeps() {
            let most = if self.settings.slots.is_some() {
                usize::MAX
            } else {
                SLEEPERS_PER_CORE * pool.cores().0 as usize
            };
            let fits =
                vacancy.sleepers < most && vacancy.shared_load < vacancy.cores.as_f64() + 0.25;
            let start = Fit::Now {
                width: widths.narrowest(),
                held: Cores::ZERO,
                reason: WidthReason::Sleeps,
            };
            return if fits { start } else { Fit::No };
        }

        let held = |width: Cores| {
            task.expectation.cores_held(width).min(self.cores_for_work(vacancy.node).max(width))
        };
        let least = held(widths.narrowest());
        let free = if alone { vacancy.free().max(least) } else { vacancy.free() };
        let wait_for = |cores: Cores| self.reservation(vacancy.node, cores, free);
        if least > free {
            return if may_wait && free > Cores::ZERO {
                Fit::Later(wait_for(least))
            } else {
                Fit::No
            };
        }
        if task.job.is_service() {
            let width = widths.narrowest();
            return Fit::Now { width, held: width, reason: WidthReason::Fixed };
        }
        if task.expectation.habits.room.is_some_and(|room| room > widths.narrowest()) {
            return Fit::Now { width: widths.narrowest(), held: least, reason: WidthReason::Room };
        }

        let (mut width, mut reason) = (intent.width, intent.reason.width);
        if width > free {
            let at_once = widths.widest_within(free).unwrap_or(least);
            let reservation = wait_for(width);
            let is_planned = width <= most && !alone && intent.start > Some(self.now);
            let pays = match reservation.start.is_finite() {
                // A job must not be left on a sliver of its width for want of a forecast.
                false => {
                    width <= self.cores_for_work(vacancy.node) && !alone && at_once.0 * 2 < width.0
                }
                true => reservation.start + task.seconds(width) <= self.now + task.seconds(at_once),
            };
            if is_planned || pays {
                return if may_wait { Fit::Later(reservation) } else { Fit::No };
            }
            if !task.seconds(at_once).is_finite() {
                return Fit::No;
            }
            (width, reason) = (at_once, WidthReason::AllThatIsFree);
        } else if let Some(wider) =
            self.spread(task, vacancy.node, (free, vacancy.openings)).filter(|&wider| wider > width)
            // A plan takes all cores for those of one node, and sees only the jobs that have arrived.
            && (self.pools.len() > 1 || task.is_known())
        {
            (width, reason) = (wider, WidthReason::Spare);
        }
        // The plan's width may be one that only another kind of machine can run.
        let possible = [width, task.thrifty_width()]
            .into_iter()
            .find(|&width| width <= free && task.seconds(width).is_finite());
        possible.map_or(Fit::No, |width| Fit::Now { width, held: held(width).min(free), reason })
    }

    /// Where no plan can say, jobs share the cores that would otherwise stay idle.
    pub(super) fn spread(
        &self,
        task: &Task<'_>,
        node: NodeId,
        (free, openings): (Cores, usize),
    ) -> Option<Cores> {
        let rivals = self.queue.ready().len().min(self.open_slots()).min(openings);
        if rivals >= free.0 as usize {
            return None;
        }
        if task.is_known() {
            // No plan sees the jobs that are yet to arrive, so half of the idle cores is kept for them.
            return self
                .queue
                .is_stream()
                .then(|| task.efficient_width(Cores(free.0 / (2 * rivals as u32))));
        }
        let others = self.queue.ready().filter(|&other| other != task.id).take(rivals - 1);
        let (mut claimed, mut total) = (task.job.widths.narrowest(), task.guess);
        for other in others.map(|other| self.task(other, node)) {
            if other.is_known() || other.job.widths.is_fixed() {
                claimed += other.expectation.cores_held(self.queue.intent(other.id).width);
            } else {
                claimed += other.job.widths.narrowest();
                total += other.guess;
            }
        }
        let extra = share_of_surplus(free.saturating_sub(claimed), task.guess.0, total.0);
        task.job.widths.widest_within(task.job.widths.narrowest() + extra)
    }

    fn reservation(&self, node: NodeId, needed: Cores, free: Cores) -> Reservation {
        let release = |&job: &JobId| {
            (self.expected_end(job).unwrap_or(Seconds::NEVER), self.running[&job].allocation.held)
        };
        Reservation::new(
            needed,
            free,
            self.now,
            self.pools[node].jobs.iter().map(release).collect(),
        )
    }
}

impl Vacancy {
    /// Sleepers add up.
    pub(super) fn free(&self) -> Cores {
        self.cores.saturating_sub(Cores(self.shared_load.round() as u32))
    }

    fn take(&mut self, held: Cores, memory: Bytes, load: Option<f64>) {
        self.cores = self.cores.saturating_sub(held);
        self.memory = self.memory.saturating_sub(memory);
        if held == Cores::ZERO {
            self.shared_load += load.unwrap_or_default();
            self.sleepers += 1;
        }
    }
}
