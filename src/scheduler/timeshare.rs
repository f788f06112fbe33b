//! Starts more jobs than there are cores for, and has them take turns.

use super::{Scheduler, TimeshareSettings};
use crate::model::{
    Action, Allocation, Cores, CpuSet, Crowd, JobId, NodeId, OrderReason, Reason, RegrantCause,
    Seconds, Timeshare,
};
use crate::policy::pair::loss_beside;
use crate::policy::timeshare::{Columns, Member, next_row, settle_passes};

/// A simulated slice lasts at least this part of the time since a job started or ended, so that a
/// year takes thousands of slices and not hundreds of millions.
const STRETCH: f64 = 0.002;

/// The slices of gang scheduling, which are the same on every node.
pub(super) struct Slices {
    began: Seconds,
    /// Never, while no job waits for a turn.
    ends: Seconds,
    pub steady_since: Seconds,
}

impl Default for Slices {
    fn default() -> Self {
        Self { began: Seconds::ZERO, ends: Seconds::NEVER, steady_since: Seconds::ZERO }
    }
}

impl Scheduler<'_> {
    /// Returns when the present slice ends.
    pub(super) fn share_time(&mut self, settings: TimeshareSettings) -> Seconds {
        if settings.method != Timeshare::Gang {
            self.pools.ids().for_each(|node| drop(self.level_masks(node)));
            self.admit_to_shared_cores(settings);
            return Seconds::NEVER;
        }
        self.admit_to_shared_cores(settings);
        let is_over = self.now >= self.slices.ends;
        let past_slice = is_over.then(|| self.now - self.slices.began);
        self.pools.ids().for_each(|node| self.switch_row(node, past_slice));
        if !self.running.values().any(|running| running.evicted && running.verdict.is_none()) {
            self.slices.ends = Seconds::NEVER;
        } else if is_over || !self.slices.ends.is_finite() {
            let steady = self.now - self.slices.steady_since;
            let stretched = (steady * STRETCH).max(self.now * 1e-9);
            let length = match settings.is_simulated {
                true => settings.slice.max(stretched),
                false => settings.slice,
            };
            (self.slices.began, self.slices.ends) = (self.now, self.now + length);
        }
        self.slices.ends
    }

    /// The cores that a job has threads for.
    fn demand(&self, job: JobId) -> Cores {
        let running = &self.running[&job];
        let (node, width) = (running.allocation.node, running.allocation.width);
        self.first_demand(job, node, width)
            .max(running.appetite.need())
            .min(self.pools[node].cores())
    }

    fn first_demand(&self, job: JobId, node: NodeId, width: Cores) -> Cores {
        self.task(job, node).expectation.cores_held(width).max(width).min(self.pools[node].cores())
    }

    fn total_demand(&self, node: NodeId) -> Cores {
        self.pools[node].jobs.iter().map(|&job| self.demand(job)).sum()
    }

    /// In order, so that narrow jobs do not keep a wide one waiting for ever.
    fn admit_to_shared_cores(&mut self, settings: TimeshareSettings) {
        while let Some(job) = { self.queue.ready().next() }.filter(|_| self.open_slots() > 0) {
            let offers = self.pools.ids().filter_map(|node| self.offer(job, node, settings));
            let Some((_, node, width)) = offers.min_by(|one, other| one.0.total_cmp(&other.0))
            else {
                return;
            };
            let mut allocation = Allocation::new(width, [(node, Cores::ZERO)]);
            let mut pass = None;
            if settings.method == Timeshare::Gang {
                pass = self.members(node).1.iter().map(|member| member.pass).min();
            } else {
                let demand = self.first_demand(job, node, width);
                allocation.cpus = self
                    .level_masks(node)
                    .map(|mut columns| columns.take(demand, &CpuSet::default()));
            }
            let reason = Reason { order: OrderReason::TakesTurns, ..self.queue.intent(job).reason };
            self.start(job, allocation, None, reason);
            self.running_mut(job).first_pass = pass.unwrap_or_default();
            self.slices.steady_since = self.now;
        }
    }

    /// How many jobs each core of `node` would have with this one, and at what width.
    fn offer(
        &self,
        job: JobId,
        node: NodeId,
        settings: TimeshareSettings,
    ) -> Option<(f64, NodeId, Cores)> {
        if self.is_at_ceiling(node) {
            return None;
        }
        let (pool, task, taken) =
            (&self.pools[node], self.task(job, node), self.total_demand(node));
        let planned = self.queue.intent(job).width;
        let spread = self.spread(&task, node, (pool.cores().saturating_sub(taken), usize::MAX));
        let wanted = task
            .job
            .widths
            .widest_within(planned.max(spread.unwrap_or_default()).min(pool.cores()));
        let mut widths = wanted.into_iter().chain(task.job.widths.up_to(pool.cores()));
        let width = widths.find(|&width| task.seconds(width).is_finite())?;
        let load = (taken + self.first_demand(job, node, width)).as_f64() / pool.cores().as_f64();
        let fits = load <= settings.jobs_per_core.into()
            && self.memory_allowance(job, node) <= self.vacancy(node).memory
            && self.can_lodge_with_all(job, node);
        let is_large_enough =
            task.job.memory.is_none_or(|stated| stated <= self.cluster.nodes[node].memory);
        (fits || pool.jobs.is_empty() && is_large_enough).then_some((load, node, width))
    }

    /// A stopped job keeps its memory, so a pair that cannot share a node cannot take turns on it.
    fn can_lodge_with_all(&self, job: JobId, node: NodeId) -> bool {
        let pool = &self.pools[node];
        self.predictions.interference(pool.machine).is_none_or(|interference| {
            let mut crowd = Crowd::default();
            pool.jobs.iter().for_each(|&other| crowd.add(self.jobs[other].app, Cores::ONE));
            loss_beside(interference, &crowd, self.jobs[job].app).is_finite()
        })
    }

    /// `None` on a node that does not pin.
    fn level_masks(&mut self, node: NodeId) -> Option<Columns> {
        let cpus = self.pools[node].compact_cpus().filter(|cpus| !cpus.is_empty())?;
        let jobs = Vec::from_iter(self.pools[node].jobs.iter().copied());
        let mask = |&job: &JobId| {
            (self.running[&job].allocation.cpus.clone().unwrap_or_default(), self.demand(job))
        };
        let mut masks = Vec::from_iter(jobs.iter().map(mask));
        let columns = Columns::level(&cpus, &mut masks);
        for (job, (mask, _)) in jobs.into_iter().zip(masks) {
            if self.running_mut(job).allocation.cpus.replace(mask.clone()) != Some(mask) {
                self.announce(job, RegrantCause::Levelled);
            }
        }
        Some(columns)
    }

    /// A job that is being killed needs no turn: the agent has woken it.
    fn members(&self, node: NodeId) -> (Vec<JobId>, Vec<Member>) {
        let jobs = self.pools[node].jobs.iter().filter(|job| self.running[job].verdict.is_none());
        let member = |&job: &JobId| {
            let (running, weight) = (&self.running[&job], self.jobs[job].weight());
            let pass = running.first_pass + running.active(self.now) * (1.0 / weight);
            let runs = running.allocation.held > Cores::ZERO;
            (job, Member { cores: self.demand(job), weight, pass, runs })
        };
        jobs.map(member).unzip()
    }

    /// Without a `past_slice`, the present one goes on.
    fn switch_row(&mut self, node: NodeId, past_slice: Option<Seconds>) {
        let (jobs, mut members) = self.members(node);
        if let Some(slice) = past_slice {
            let before = members.clone();
            settle_passes(&mut members, slice);
            for ((&job, member), before) in jobs.iter().zip(&members).zip(before) {
                self.running_mut(job).first_pass += member.pass - before.pass;
            }
        }
        let held: Cores = jobs.iter().map(|job| self.running[job].allocation.held).sum();
        let row = next_row(&members, self.pools[node].unheld() + held, past_slice.is_none());
        let each = || jobs.iter().zip(&members).zip(&row);
        for ((&job, member), &runs) in each() {
            let running = self.running.get_mut(&job).expect("a pool lists running jobs");
            if runs && running.allocation.held > member.cores {
                self.pools[node].reduce(&mut running.allocation, member.cores);
                self.announce_turn(job);
            } else if !runs && !running.evicted {
                self.end_turn(job);
            }
        }
        for ((&job, member), _) in each().filter(|(_, runs)| **runs) {
            let missing = member.cores - self.running[&job].allocation.held;
            let missing = missing.min(self.pools[node].unheld());
            if missing > Cores::ZERO {
                self.give_turn(job, missing);
            }
        }
    }

    fn end_turn(&mut self, job: JobId) {
        self.disarm_timeout(job);
        self.leave_crowd(job);
        let running = self.running.get_mut(&job).expect("a pool lists running jobs");
        running.pause(self.now);
        running.evicted = true;
        self.pools[running.allocation.node].reduce(&mut running.allocation, Cores::ZERO);
        self.actions.push(Action::Switch { attempt: running.attempt, allocation: None });
    }

    fn give_turn(&mut self, job: JobId, missing: Cores) {
        let running = self.running.get_mut(&job).expect("a pool lists running jobs");
        let former = running.allocation.cpus.clone();
        self.pools[running.allocation.node].extend(
            &mut running.allocation,
            missing,
            former.as_ref(),
        );
        if std::mem::take(&mut running.evicted) {
            running.resume(self.now);
            self.join_crowd(job);
            self.arm_timeout(job);
        }
        self.announce_turn(job);
    }

    fn announce_turn(&mut self, job: JobId) {
        let running = &self.running[&job];
        let allocation = Some(running.allocation.clone());
        self.actions.push(Action::Switch { attempt: running.attempt, allocation });
    }
}
