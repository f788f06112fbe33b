//! Starting, pausing and ending attempts, and what follows for their jobs.

use std::collections::BTreeMap;

use super::{Proposal, Running, State};
use crate::model::{
    Action, Allocation, AttemptId, Blocked, CheckpointCause, Cores, CpuSet, Exit, JobId, NodeId,
    OrderReason, Outcome, Parting, PauseCause, Sample, Seconds, Status,
};
use crate::policy::admit::Ceiling;
use crate::policy::remedy::Watch;
use crate::scheduler::{DisciplineKind, Feature, Halt};

/// The place that a job keeps between two attempts.
#[derive(Clone, Copy)]
pub struct Return {
    pub node: NodeId,
    /// The cores that it held there, and those that it is to get.
    pub from: Cores,
    pub to: Cores,
}

impl State {
    pub fn is_current(&self, attempt: AttemptId) -> bool {
        self.running.get(&attempt.job).is_some_and(|running| running.attempt == attempt)
    }

    /// Carries out a proposal that the gate has let through.
    pub(super) fn begin_attempt(&mut self, proposal: &Proposal) {
        let (job, mut allocation, mut reason) =
            (proposal.job, proposal.allocation.clone(), proposal.reason);
        let habits = self.expect(job, self.pools[allocation.node].machine).habits;
        self.sleepers.note_start(self.jobs[job].app);
        if !self.is_replay() {
            let possible = || self.possible_cpus(job, allocation.node, allocation.granted());
            let region = proposal.region.clone().or_else(possible);
            self.book_memory(job, &allocation);
            self.book_equipment(job, &mut allocation);
            self.book_cores(job, &mut allocation, region.as_ref());
        }
        let expectation = self.task_on(job, self.cluster.machine_for(&allocation)).expectation;
        let expected = expectation.seconds_in(&allocation).filter(|seconds| seconds.is_finite());

        let attempt = AttemptId { job, number: self.queue.start(job) };
        if attempt.number > 1 {
            reason.order = OrderReason::Retry;
        }
        let mut running = Box::new(Running::new(attempt, allocation.clone(), habits, self.now));
        running.core_demand.tolerate(self.jobs[job].tolerated_threads(allocation.width));
        let watch = |target| Box::new(Watch::new(target, self.settings.revises(), self.now));
        running.watch = self.jobs[job].target().map(watch);
        running.is_unseen = self.jobs[job].span().is_some();
        self.running.insert(job, running);
        if allocation.own.is_some() {
            self.stretched.entry(allocation.node).or_default().push(job);
        }
        if self.jobs[job].is_service() {
            self.queue.release_dependents(job);
        }
        self.returning.remove(&job);
        reason.order = self.begin_saving(job, allocation.width).unwrap_or(reason.order);
        self.join_crowd(job);
        self.arm_timeout(job);
        self.actions.push(Action::Start { attempt, allocation, expected, reason });
    }

    /// Chooses the CPUs of `allocation`, within `region` if there is one.
    fn book_cores(&mut self, job: JobId, allocation: &mut Allocation, region: Option<&CpuSet>) {
        allocation.further.iter().for_each(|&(node, cores)| self.pools[node].lodge(job, cores));
        let pool = &mut self.pools[allocation.node];
        match std::mem::take(&mut allocation.held) {
            Cores::ZERO if allocation.portion.is_some() || allocation.cpus.is_some() => {}
            Cores::ZERO => allocation.cpus = pool.shared_cpus(allocation.width),
            held => pool.extend(allocation, held, region),
        }
        pool.jobs.insert(job);
    }

    pub fn observe(&mut self, job: JobId, sample: &Sample) {
        let (now, app) = (self.now, self.jobs[job].app);
        let running = self.running.get_mut(&job).expect("the job is running");
        let pool = &mut self.pools[running.allocation.node];
        pool.unsettled = true;
        running.observe(sample);
        if let Some(progress) = sample.progress
            && !running.evicted
            && running.allocation.gpus().is_empty()
            && self.settings.timeshare.is_none()
        {
            let company = pool.crowd.neighbours_of(app).collect();
            running.pace.observe(now, progress, company, pool.crowd_since);
        }
        self.memory.ramps.observe(app, now, sample.span, sample.memory);
    }

    pub fn set_suspended(&mut self, is_suspended: bool) {
        if std::mem::replace(&mut self.is_suspended, is_suspended) == is_suspended {
            return;
        }
        let active = self.running.values().filter(|it| !it.evicted && it.verdict.is_none());
        for job in Vec::from_iter(active.map(|running| running.attempt.job)) {
            if is_suspended { self.pause(job, PauseCause::Suspended) } else { self.resume(job) }
        }
    }

    pub(super) fn pause(&mut self, job: JobId, cause: PauseCause) {
        let attempt = self.stop_clock(job);
        self.actions.push(Action::Pause { attempt, cause });
    }

    pub(super) fn resume(&mut self, job: JobId) {
        let attempt = self.restart_clock(job);
        self.actions.push(Action::Resume { attempt });
    }

    pub(super) fn stop_clock(&mut self, job: JobId) -> AttemptId {
        self.disarm_timeout(job);
        let now = self.now;
        self.running_mut(job).pause(now);
        self.running[&job].attempt
    }

    pub(super) fn restart_clock(&mut self, job: JobId) -> AttemptId {
        let now = self.now;
        self.running_mut(job).resume(now);
        self.arm_timeout(job);
        self.running[&job].attempt
    }

    /// Time in which a job is held back does not count toward its timeout.
    pub(super) fn arm_timeout(&mut self, job: JobId) {
        // A plan shows a job that is expected to pass its timeout at its whole length.
        let Some(timeout) = self.jobs[job].timeout else { return };
        if self.is_plan() {
            return;
        }
        let running = &self.running[&job];
        let earlier = self.checkpoints.of(job).map_or(Seconds::ZERO, |saver| saver.earlier);
        let left = (timeout - earlier - running.active(self.now)).max(Seconds::ZERO);
        let deadline =
            self.now + left * (1.0 / running.allocation.presence().max(f64::MIN_POSITIVE));
        self.running_mut(job).deadline = Some(deadline);
        self.deadlines.insert((deadline, job));
    }

    pub(super) fn disarm_timeout(&mut self, job: JobId) {
        if let Some(deadline) = self.running_mut(job).deadline.take() {
            self.deadlines.remove(&(deadline, job));
        }
    }

    pub(super) fn enforce_timeouts(&mut self) {
        while let Some(&(_, job)) = self.deadlines.first().filter(|due| due.0 <= self.now) {
            self.kill(job, Status::TimedOut);
        }
    }

    pub fn kill(&mut self, job: JobId, verdict: Status) {
        self.disarm_timeout(job);
        let running = self.running_mut(job);
        if running.verdict.is_none() {
            running.verdict = Some(verdict);
            let attempt = running.attempt;
            self.actions.push(Action::Kill { attempt });
        }
    }

    /// Gives up the jobs that wait, with this `status`. No job is tried again afterwards.
    pub fn close_queue(&mut self, status: Status) {
        let waiting = self.queue.close();
        self.report_dropped(waiting, status);
    }

    /// Gives up a ready job that has no place, and those that come after it.
    pub fn refuse(&mut self, job: JobId, why: Option<Blocked>) {
        self.actions.push(Action::Refuse { job, why });
        let doomed = self.queue.give_up(vec![job]);
        self.report_dropped(doomed, Status::Skipped);
        self.outdate_plan();
    }

    pub(super) fn report_dropped(&mut self, jobs: Vec<JobId>, status: Status) {
        self.actions.extend(jobs.into_iter().map(|job| Action::Drop { job, status }));
    }

    pub fn drain(&mut self) {
        self.close_queue(Status::Cancelled);
        self.changes.crashed.clear();
        let returning = Vec::from_iter(std::mem::take(&mut self.returning).into_keys());
        returning.iter().for_each(|&job| drop(self.queue.fail(job)));
        self.report_dropped(returning, Status::Cancelled);
    }

    pub fn interrupt(&mut self) {
        self.drain();
        for job in Vec::from_iter(self.running.keys().copied()) {
            if !self.ask(job, CheckpointCause::Interrupt) {
                self.kill(job, Status::Cancelled);
            }
        }
    }

    pub fn end(&mut self, attempt: AttemptId, outcome: &Outcome) {
        let job = attempt.job;
        let stopped_for = self.end_saving(job, outcome);
        let mut running = self.vacate(job);
        let (app, node) = (self.jobs[job].app, running.allocation.node);
        let (status, is_excused) = self.judge_end(running.verdict, outcome);
        let has_failed = matches!(status, Status::Failed | Status::TimedOut);
        let retry = (is_excused
            || has_failed && self.queue.count_failure(job) <= self.jobs[job].retries)
            && !self.queue.is_draining();
        let Outcome { exit, cache_use, .. } = *outcome;
        let teaches = status == Status::Succeeded && self.watches() && !self.jobs[job].is_service();
        let was_starved =
            teaches && self.supports(Feature::Learning) && running.core_demand.was_starved();
        self.actions.push(Action::Conclude {
            attempt,
            status,
            exit,
            retry,
            cache_use,
            was_starved,
        });
        if !retry {
            self.note_freed(node);
        } else if exit == Exit::Deferred {
            return self.defer(job, node);
        }
        self.ceilings.entry(node).and_modify(Ceiling::note_end);
        self.memory.ramps.observe_end(app, outcome.peak_memory, status == Status::Succeeded);
        self.memory.floors.observe_end(app, outcome);
        if matches!(exit, Exit::OutOfMemory { .. }) {
            let lesson = running.lesson_of_memory(outcome, self.pools[node].machine);
            self.actions.push(Action::Learn(lesson));
        }
        self.changes.turnover += 1;

        if status == Status::Succeeded {
            self.queue.succeed(job);
            if teaches {
                self.learn_from(&mut running, outcome);
            }
        } else if retry {
            self.bring_again(job, &running.allocation, stopped_for);
        } else {
            let doomed = self.queue.fail(job);
            self.report_dropped(doomed, Status::Skipped);
        }
        if !retry && self.settings.halt.is_some_and(|halt| halt.is_counted(status)) {
            self.ends_towards_halt += 1;
            self.halt_if_due();
        }
    }

    pub fn has_halted(&self) -> bool {
        let jobs = self.queue.is_input_closed().then(|| self.jobs.count());
        self.settings.halt.is_some_and(|halt| halt.is_due(self.ends_towards_halt, jobs))
    }

    pub(super) fn halt_if_due(&mut self) {
        match self.settings.halt.filter(|_| self.has_halted()) {
            Some(Halt { is_now: true, .. }) => self.interrupt(),
            Some(_) => self.drain(),
            None => {}
        }
    }

    /// The attempt's status, and whether it may be repeated without using up a retry.
    fn judge_end(&self, verdict: Option<Status>, outcome: &Outcome) -> (Status, bool) {
        // A timeout may pass while a lost node is waited for, long after the job has ended there.
        let is_wanted = matches!(verdict, None | Some(Status::TimedOut));
        match (outcome.parting, outcome.killed, outcome.exit) {
            (Parting::Finished, ..) => (Status::Succeeded, false),
            (Parting::Requested, ..) | (.., Exit::Deferred) if verdict.is_none() => {
                (Status::Cancelled, true)
            }
            (Parting::Struck, ..) if is_wanted && !self.queue.is_draining() => {
                (Status::Failed, true)
            }
            (Parting::Requested, ..) | (_, true, _) | (.., Exit::Lost | Exit::Deferred) => {
                (verdict.unwrap_or(Status::Cancelled), false)
            }
            (Parting::Plain, false, Exit::SUCCESS) => (Status::Succeeded, false),
            _ => (Status::Failed, false),
        }
    }

    /// Has an unfinished job start again: in the place that it keeps, or when its turn comes.
    fn bring_again(&mut self, job: JobId, last: &Allocation, stopped_for: Option<CheckpointCause>) {
        let (saver, from) = (self.checkpoints.of(job), last.width);
        let to = match stopped_for {
            Some(CheckpointCause::Relocate(node)) => {
                self.returning.insert(job, Return { node, from: Cores::ZERO, to: from });
                return self.note_freed(last.node);
            }
            Some(CheckpointCause::Resize(to)) => to,
            _ => from,
        };
        let keeps_place = self.supports(Feature::Resizing)
            && (saver.is_some() || self.discipline == DisciplineKind::Packs)
            && !self.jobs[job].spans_nodes();
        if !keeps_place {
            return self.queue.make_ready(job);
        }
        if saver.and_then(|saver| saver.halt).is_some_and(|(halt, _)| halt.is_crash) {
            self.changes.crashed.push(job);
        }
        self.returning.insert(job, Return { node: last.node, from, to });
    }

    pub fn returning(&self) -> &BTreeMap<JobId, Return> {
        &self.returning
    }

    /// The returning jobs that have crashed since the last call.
    pub fn take_crashed(&mut self) -> Vec<JobId> {
        std::mem::take(&mut self.changes.crashed)
    }

    pub fn set_return_width(&mut self, job: JobId, width: Cores) {
        self.returning.entry(job).and_modify(|place| place.to = width);
    }

    /// A returning job loses its place, and waits for another.
    pub fn requeue(&mut self, job: JobId) {
        self.returning.remove(&job);
        self.queue.make_ready(job);
    }

    /// Passes on what a successful attempt teaches, once it has left its node.
    fn learn_from(&mut self, running: &mut Running, outcome: &Outcome) {
        let pool = &self.pools[running.allocation.node];
        // A run on several core types is of the node as a whole.
        let machine =
            self.cluster.machines_under(&running.allocation).next().unwrap_or(pool.machine);
        let has_holds = pool.jobs.iter().any(|other| self.running[other].held_back.is_some());
        let outcome = &running.net_of_pauses(self.now, outcome, self.supports(Feature::Learning));
        let lessons = match has_holds || pool.held_back_at >= Some(running.started) {
            true => running.lessons_of_holds(outcome, machine),
            false => running.lessons(outcome, machine),
        };
        self.actions.extend(lessons.into_iter().map(Action::Learn));
    }

    /// Takes a job off its nodes.
    fn vacate(&mut self, job: JobId) -> Box<Running> {
        self.disarm_timeout(job);
        if !self.running[&job].evicted {
            self.leave_crowd(job);
        }
        self.awaiting.remove(&job);
        let mut leaving = self.running.remove(&job).expect("the job is running");
        if self.is_replay() {
            return leaving;
        }
        let allocation = &mut leaving.allocation;
        if let Some(equipment) = &allocation.equipment {
            self.stock.give_back(&self.jobs[job], allocation.node, equipment);
        }
        if allocation.own.is_some() {
            self.stretched.entry(allocation.node).or_default().retain(|&other| other != job);
            self.stretched.retain(|_, jobs| !jobs.is_empty());
        }
        allocation.further.iter().for_each(|&(node, cores)| self.pools[node].dislodge(job, cores));
        let pool = &mut self.pools[allocation.node];
        pool.jobs.remove(&job);
        pool.unsettled = true;
        pool.reduce(allocation, Cores::ZERO);
        leaving
    }
}
