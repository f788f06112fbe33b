//! Starting, pausing and ending attempts, and what follows for their jobs.

use super::Scheduler;
use super::running::Running;
use crate::model::{
    Action, Allocation, AttemptId, CheckpointCause, Cores, CpuSet, Exit, Habits, JobId, NodeId,
    OrderReason, Outcome, Parting, PauseCause, Reason, Seconds, Status,
};
use crate::policy::admit::Ceiling;
use crate::policy::remedy::Watch;

impl Scheduler<'_> {
    /// Chooses the CPUs of `allocation`, within `region` if there is one.
    pub(super) fn start(
        &mut self,
        job: JobId,
        mut allocation: Allocation,
        region: Option<&CpuSet>,
        mut reason: Reason,
    ) {
        let machine = self.pools[allocation.node].machine;
        let habits = self.expect(job, machine).habits;
        self.sleepers.note_start(self.jobs[job].app);
        // The line keeps all the books that rigid jobs need.
        if !self.settings.replay {
            self.book(job, &mut allocation, region, habits);
        }
        let expectation = self.task_on(job, self.cluster.machine_for(&allocation)).expectation;
        let expected = expectation.seconds_in(&allocation).filter(|seconds| seconds.is_finite());

        let attempt = AttemptId { job, number: self.queue.start(job) };
        if self.kept_apart.remove(&job) {
            reason.order = OrderReason::KeptApart;
        }
        if attempt.number > 1 {
            reason.order = OrderReason::Retry;
        }
        let mut running = Box::new(Running::new(attempt, allocation.clone(), habits, self.now));
        running.appetite.tolerate(self.jobs[job].tolerated_threads(allocation.width));
        let watch = |target| Box::new(Watch::new(target, self.settings.revises(), self.now));
        running.watch = self.jobs[job].target().map(watch);
        running.is_unseen = self.jobs[job].span().is_some();
        running.former_nodes =
            self.checkpoints.of(job).map(|saver| saver.former_nodes.clone()).unwrap_or_default();
        self.running.insert(job, running);
        if allocation.own.is_some() {
            self.loans.admit(job, allocation.node);
        }
        if self.jobs[job].is_service() {
            self.queue.release_dependents(job);
        }
        if self.checkpoints.are_used() {
            reason.order = self.begin_saving(job, allocation.width).unwrap_or(reason.order);
        }
        self.join_crowd(job);
        self.arm_timeout(job);
        self.actions.push(Action::Start { attempt, allocation, expected, reason });
    }

    /// Starts a job that holds all of its `width` on one node, on any CPUs that can run it.
    pub(super) fn start_on(&mut self, job: JobId, node: NodeId, width: Cores, reason: Reason) {
        let region = self.possible_cpus(job, node, width);
        self.start(job, Allocation::new(width, [(node, width)]), region.as_ref(), reason);
    }

    fn book(
        &mut self,
        job: JobId,
        allocation: &mut Allocation,
        region: Option<&CpuSet>,
        habits: Habits,
    ) {
        allocation.further.iter().for_each(|&(node, cores)| self.pools[node].lodge(job, cores));
        let pool = &mut self.pools[allocation.node];
        match std::mem::take(&mut allocation.held) {
            Cores::ZERO if allocation.portion.is_some() || allocation.cpus.is_some() => {}
            Cores::ZERO => allocation.cpus = pool.shared_cpus(allocation.width),
            held => pool.extend(allocation, held, region),
        }
        pool.jobs.insert(job);
        if self.settings.ramp_up && self.jobs[job].memory.or(habits.peak_memory).is_none() {
            self.ramps.note_start(self.jobs[job].app, pool.memory(), self.now);
        }
    }

    pub(super) fn pause(&mut self, job: JobId, cause: PauseCause) {
        self.disarm_timeout(job);
        let now = self.now;
        let running = self.running_mut(job);
        running.pause(now);
        let attempt = running.attempt;
        self.actions.push(Action::Pause { attempt, cause });
    }

    pub(super) fn resume(&mut self, job: JobId) {
        let now = self.now;
        let running = self.running_mut(job);
        running.resume(now);
        let attempt = running.attempt;
        self.arm_timeout(job);
        self.actions.push(Action::Resume { attempt });
    }

    /// Time in which a job is held back does not count toward its timeout.
    pub(super) fn set_duty(&mut self, job: JobId, duty: Option<f64>) {
        self.disarm_timeout(job);
        let now = self.now;
        self.running_mut(job).set_duty(now, duty);
        if !self.running[&job].is_paused() {
            self.arm_timeout(job);
        }
    }

    pub(super) fn arm_timeout(&mut self, job: JobId) {
        let Some(timeout) = self.jobs[job].timeout else { return };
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
        while let Some(&(_, job)) =
            self.deadlines.first().filter(|&&(deadline, _)| deadline <= self.now)
        {
            self.kill(job, Status::TimedOut);
        }
    }

    pub(super) fn kill(&mut self, job: JobId, verdict: Status) {
        self.disarm_timeout(job);
        let running = self.running_mut(job);
        if running.verdict.is_none() {
            running.verdict = Some(verdict);
            let attempt = running.attempt;
            self.actions.push(Action::Kill { attempt });
        }
    }

    /// Gives up the jobs that wait, with this `status`. No job is tried again afterwards.
    pub(super) fn close_queue(&mut self, status: Status) {
        self.line.iter_mut().for_each(|line| line.close());
        let dropped = self.queue.close().into_iter().map(|job| Action::Drop { job, status });
        self.actions.extend(dropped);
    }

    pub(super) fn drain(&mut self) {
        self.close_queue(Status::Cancelled);
        self.give_up_returns();
    }

    pub(super) fn interrupt(&mut self) {
        self.drain();
        for job in self.running.keys().copied().collect::<Vec<JobId>>() {
            if !self.ask(job, CheckpointCause::Interrupt) {
                self.kill(job, Status::Cancelled);
            }
        }
    }

    pub(super) fn on_ended(&mut self, attempt: AttemptId, outcome: &Outcome) {
        let job = attempt.job;
        let stopped_for = self.end_saving(job, outcome);
        self.forgo_move(job);
        let mut running = self.vacate(job);
        self.slices.steady_since = self.now;
        // A timeout may pass while a lost node is waited for, long after the job has ended there.
        let is_wanted = matches!(running.verdict, None | Some(Status::TimedOut));
        let (status, is_excused) = match (outcome.parting, outcome.killed, outcome.exit) {
            (Parting::Finished, ..) => (Status::Succeeded, false),
            (Parting::Requested, ..) | (.., Exit::Deferred) if running.verdict.is_none() => {
                (Status::Cancelled, true)
            }
            (Parting::Struck, ..) if is_wanted && !self.queue.is_closed() => (Status::Failed, true),
            (Parting::Requested, ..) | (_, true, _) | (.., Exit::Lost | Exit::Deferred) => {
                (running.verdict.unwrap_or(Status::Cancelled), false)
            }
            (Parting::Plain, false, Exit::SUCCESS) => (Status::Succeeded, false),
            _ => (Status::Failed, false),
        };
        let failed = matches!(status, Status::Failed | Status::TimedOut);
        let retry = (is_excused
            || failed && self.queue.count_failure(job) <= self.jobs[job].retries)
            && !self.queue.is_closed();
        if !retry {
            self.look_again(running.allocation.node);
        }
        let Outcome { exit, cache_use, .. } = *outcome;
        self.actions.push(Action::Conclude { attempt, status, exit, retry, cache_use });
        let (app, node) = (self.jobs[job].app, running.allocation.node);
        if retry && exit == Exit::Deferred {
            return self.defer(job, node);
        }
        self.ceilings.entry(node).and_modify(Ceiling::note_end);
        self.ramps.observe_end(app, outcome.peak_memory, status == Status::Succeeded);
        self.floors.observe_end(app, outcome);
        if matches!(exit, Exit::OutOfMemory { .. }) {
            let lesson = running.lesson_of_memory(outcome, self.pools[node].machine);
            self.actions.push(Action::Learn(lesson));
        }
        self.planning.earn();

        if status == Status::Succeeded {
            self.queue.succeed(job);
            if self.watches() && !self.jobs[job].is_service() {
                self.learn_from(&mut running, outcome);
            }
        } else if retry {
            self.bring_again(job, &running.allocation, stopped_for);
        } else {
            let skipped = self
                .queue
                .fail(job)
                .into_iter()
                .map(|job| Action::Drop { job, status: Status::Skipped });
            self.actions.extend(skipped);
            if failed && self.settings.fail_fast {
                self.interrupt();
            }
        }
    }

    /// Passes on what a successful attempt teaches, once it has left its node.
    fn learn_from(&mut self, running: &mut Running, outcome: &Outcome) {
        // A run on several core types is of the node as a whole.
        let machine = self.cluster.machines_under(&running.allocation).next();
        let machine = machine.unwrap_or(self.pools[running.allocation.node].machine);
        let pool = &self.pools[running.allocation.node];
        let has_holds = pool.jobs.iter().any(|other| self.running[other].held_back.is_some());
        let outcome =
            &running.net_of_pauses(self.now, outcome, self.settings.timeshare.map(|it| it.method));
        let lessons = match has_holds || pool.held_back_at >= Some(running.started) {
            true => running.lessons_of_holds(outcome, machine),
            false => running.lessons(outcome, machine),
        };
        self.actions.extend(lessons.into_iter().map(Action::Learn));
    }

    /// Takes a job off its node.
    fn vacate(&mut self, job: JobId) -> Box<Running> {
        self.disarm_timeout(job);
        if !self.running[&job].evicted {
            self.leave_crowd(job);
        }
        let mut leaving = self.running.remove(&job).expect("the job is running");
        if leaving.allocation.own.is_some() {
            self.loans.dismiss(job, leaving.allocation.node);
        }
        if let Some(line) = &mut self.line {
            line.release(job, leaving.due);
        }
        if self.settings.replay {
            return leaving;
        }
        leaving
            .allocation
            .further
            .iter()
            .for_each(|&(node, cores)| self.pools[node].dislodge(job, cores));
        let pool = &mut self.pools[leaving.allocation.node];
        pool.jobs.remove(&job);
        pool.unsettled = true;
        pool.reduce(&mut leaving.allocation, Cores::ZERO);
        leaving
    }
}
