//! Asks the policies for an order and for widths, as often as the batch's size allows.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::Scheduler;
use super::queue::Intent;
use crate::model::{Action, Cores, JobId, MachineId, NodeId, Seconds};
use crate::policy::order::{Task, guess_unknown_times, rank};
use crate::policy::pair::Mix;
use crate::policy::split::{Capacity, Request, Step, Underway, plan};

/// Each job that ends pays for planning this many others. So the last few are planned afresh at
/// every event, and the cost per job is the same in a batch of any size.
const STEPS_EARNED_PER_JOB: usize = 16;
/// Enough for a small batch never to go without a fresh plan.
const STEPS_AT_START: usize = 4096;
/// Searching and hedging have a budget of their own, in placements of a task. Each job earns about a
/// fifth of a millisecond's worth, beyond what any batch may have.
const EFFORT_EARNED_PER_JOB: usize = 4000;
const EFFORT_AT_START: usize = 3_000_000;
/// What is saved is shared among the plans to come: one for each job that waits, within these bounds.
/// The first plan, which decides the most, gets the largest share.
const EFFORT_SHARES: RangeInclusive<usize> = 10..=50;
/// A search for good neighbours is not begun unless it can try so many layouts.
const LEAST_TRIES: usize = 500;
/// A plan of more than [`STEPS_AT_START`] jobs that only confirms the last makes the next this much dearer.
const MARKUP_FOR_NO_NEWS: usize = 4;

pub struct Budget {
    outdated: bool,
    is_ranked: bool,
    steps: usize,
    /// What the last plan took, less the jobs that have ended since.
    price: usize,
    effort: usize,
    /// When the plan expected a job to start that is still waiting.
    review: Seconds,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            outdated: true,
            is_ranked: false,
            steps: STEPS_AT_START,
            price: 0,
            effort: EFFORT_AT_START,
            review: Seconds::NEVER,
        }
    }
}

impl Budget {
    pub fn outdate(&mut self) {
        self.outdated = true;
    }

    pub fn review_at(&mut self, time: Seconds) {
        self.review = self.review.min(time);
    }

    fn effort_for(&self, waiting: usize) -> usize {
        let plans = if self.price == 0 { 0 } else { waiting };
        self.effort.min(EFFORT_AT_START) / plans.clamp(*EFFORT_SHARES.start(), *EFFORT_SHARES.end())
    }

    pub fn earn(&mut self) {
        self.outdated = true;
        self.effort += EFFORT_EARNED_PER_JOB;
        self.steps += STEPS_EARNED_PER_JOB;
        self.price = self.price.saturating_sub(1);
    }
}

impl Scheduler<'_> {
    pub(super) fn replan_if_due(&mut self) {
        if self.settings.starts_together() || self.is_packed {
            return self.rank_by_arrival();
        }
        if self.is_in_packs && !(self.running.is_empty() && self.packs_ahead.is_empty()) {
            return;
        }
        let budget = &mut self.planning;
        budget.outdated |= budget.review <= self.now;
        if !budget.outdated || budget.steps < budget.price || self.queue.is_finished() {
            return;
        }
        // Jobs wait, but none could start whatever the plan said.
        let is_futile =
            self.queue.unfinished_count() > self.running.len() && self.queue.ready().len() == 0;
        if is_futile && budget.price > 0 {
            return;
        }
        (budget.outdated, budget.review) = (false, Seconds::NEVER);
        budget.steps -= budget.price;

        let mut unfinished = self.queue.unfinished().to_vec();
        unfinished.retain(|&job| !self.jobs[job].is_service());
        if unfinished.is_empty() {
            return;
        }
        let tasks = self.tasks(&unfinished);
        let underway: Vec<Option<Underway>> =
            tasks.iter().map(|task| self.underway(task)).collect();
        let mut ranking = rank(&tasks);
        if self.line.is_some() {
            ranking.order.sort_unstable();
        } else if self.is_one_at_a_time() {
            ranking.order.sort_unstable_by_key(|&index| tasks[index].id);
        }
        let may_reorder = self.line.is_none() && !self.is_one_at_a_time();
        // A list is not worth searching that packs are about to replace.
        let may_pack = self.minds_cache
            && self.running.is_empty()
            && self.pools.len() == 1
            && tasks.len() <= self.largest_node.0 as usize;
        let is_doomed = may_pack && self.queue.ready().len() == self.queue.unfinished_count();
        let waiting = underway.iter().filter(|underway| underway.is_none()).count();
        let most = if is_doomed { 0 } else { self.settings.most_effort.unwrap_or(usize::MAX) };
        let effort = self.planning.effort_for(waiting).min(most);
        let interference = self.predictions.interference(self.pools[NodeId(0)].machine);
        let mix = interference.map(|interference| Mix::new(interference, &tasks));
        // A search takes all jobs to be neighbours, as they are only on one node.
        let may_mind = self.pools.len() == 1 && may_reorder && effort >= LEAST_TRIES * tasks.len();
        let plan = plan(&Request {
            tasks: &tasks,
            underway: &underway,
            ranking: &ranking,
            capacity: self.capacity(),
            earlier: self.earlier_steps(&tasks),
            neighbours: interference.zip(mix.as_ref()).filter(|_| may_mind),
            may_reorder,
            may_stretch: self.may_stretch(),
            effort,
        });
        let hunch = self.predictions.hunch.as_deref().filter(|_| interference.is_none());
        let (interference, mix) =
            (interference.or(hunch), mix.or(hunch.map(|hunch| Mix::new(hunch, &tasks))));
        let mixing = mix.filter(|_| !plan.minds_neighbours).map(|mix| {
            let end = self.now + plan.length * mix.usual_stretch();
            (mix, end)
        });

        let intent =
            |(&Step { task: index, width, threads, start, reason }, rank): (&Step, u32)| {
                let (task, downstream) = (&tasks[index], ranking.downstream[index]);
                let kind =
                    interference.and_then(|known| known.place(task.job.app)).map(|_| task.job.app);
                let (start, guess) = (Some(self.now + start), task.guess);
                (task.id, Intent { rank, width, threads, start, reason, guess, downstream, kind })
            };
        let intents: Vec<(JobId, Intent)> = plan.steps.iter().zip(1..).map(intent).collect();
        let end = Some(self.now + plan.length).filter(|end| {
            end.is_finite()
                && !self.queue.next_arrival().is_finite()
                && tasks.iter().all(Task::is_known)
        });
        let mut price = tasks.iter().map(|task| 1 + task.job.after.len() / 4).sum();
        if tasks.len() > STEPS_AT_START && self.is_confirmed_by(&intents) {
            price *= MARKUP_FOR_NO_NEWS;
        }
        drop(tasks);
        self.planning.price = price;
        self.planning.effort = self.planning.effort.saturating_sub(plan.effort);
        (self.mixing, self.listed_length) = (mixing, plan.length);
        self.queue.adopt(intents);
        self.actions.push(Action::Forecast(end));
    }

    /// No order can then end the batch sooner, and users count on that of their list.
    fn is_one_at_a_time(&self) -> bool {
        let has_one_core = self.pools.len() == 1 && self.largest_node == Cores::ONE;
        self.settings.slots.map_or(has_one_core, |slots| slots == 1) && !self.queue.is_stream()
    }

    /// What the last plan had in mind for the tasks that still wait, if it had seen them all.
    fn earlier_steps(&self, tasks: &[Task<'_>]) -> Option<Vec<Step>> {
        let waiting =
            tasks.iter().enumerate().filter(|(_, task)| !self.running.contains_key(&task.id));
        let mut intents =
            Vec::from_iter(waiting.map(|(index, task)| (index, self.queue.intent(task.id))));
        intents.sort_unstable_by_key(|&(index, intent)| (intent.rank, index));
        let step = |(task, Intent { width, threads, start, reason, .. })| {
            Some(Step { task, width, threads, start: start? - self.now, reason })
        };
        intents.into_iter().map(step).collect()
    }

    /// Whether a plan has the jobs that wait in the same order, and as wide, as an earlier one had.
    fn is_confirmed_by(&self, intents: &[(JobId, Intent)]) -> bool {
        let waiting = || intents.iter().filter(|(job, _)| !self.running.contains_key(job));
        // A plan made before any job ended knew nothing, and the next should not be put off for it.
        self.planning.price > 0
            && waiting().all(|&(job, intent)| self.queue.intent(job).width == intent.width)
            && waiting().map(|&(job, _)| self.queue.intent(job).rank).is_sorted()
    }

    /// Rounds choose widths themselves, so they need only an order, and a size for unknown jobs.
    fn rank_by_arrival(&mut self) {
        if std::mem::replace(&mut self.planning.is_ranked, true) {
            return;
        }
        let mut jobs = Vec::from_iter(self.jobs.ids());
        jobs.sort_by_key(|&job| (self.jobs[job].arrival, !self.jobs[job].is_service()));
        let mut tasks = Vec::from_iter(jobs.into_iter().map(|job| self.task(job, NodeId(0))));
        guess_unknown_times(&mut tasks);
        let intent = |(task, rank): (&Task<'_>, u32)| {
            (task.id, Intent { rank, guess: task.guess, ..self.queue.intent(task.id) })
        };
        let intents = Vec::from_iter(tasks.iter().zip(0..).map(intent));
        drop(tasks);
        self.queue.adopt(intents);
        if self.is_packed {
            self.rank_for_packs();
        }
    }

    fn tasks(&self, unfinished: &[JobId]) -> Vec<Task<'_>> {
        let awaited =
            unfinished.iter().enumerate().filter(|&(_, &job)| self.queue.has_dependents(job));
        let positions: BTreeMap<JobId, usize> =
            awaited.map(|(position, &job)| (job, position)).collect();
        let crowding =
            self.minds_cache.then(|| (self.pools[NodeId(0)].cache, self.cores_per_cache()));
        let task = |&id: &JobId| Task {
            after: self.jobs[id]
                .after
                .iter()
                .filter_map(|earlier| positions.get(earlier).copied())
                .collect(),
            ..self.task_on(id, self.machine_to_plan_by(id))
        };
        let mut tasks: Vec<Task<'_>> = unfinished.iter().map(task).collect();
        // Measured pairs already hold what sharing the cache costs.
        let unpaired = tasks.iter_mut().filter(|task| !task.expectation.has_met_others);
        unpaired.for_each(|task| task.crowding = crowding);
        guess_unknown_times(&mut tasks);
        tasks
    }

    /// The one that it runs on, or else the one that suits it best.
    fn machine_to_plan_by(&self, job: JobId) -> MachineId {
        if self.cluster.machines.len() == 1 {
            return MachineId(0);
        }
        let time = |&machine: &MachineId| {
            let task = self.task_on(job, machine);
            task.seconds(task.thrifty_width())
        };
        let best = || self.cluster.machines.iter().map(|(machine, _)| machine).min_by_key(time);
        let own =
            self.running.get(&job).map(|running| self.cluster.machine_for(&running.allocation));
        own.or_else(best).expect("a cluster has a machine")
    }

    fn cores_per_cache(&self) -> Cores {
        let node = &self.cluster.nodes[NodeId(0)];
        let domain = node.topology.as_ref().and_then(|topology| topology.caches.first());
        domain.map_or(node.cores, |cpus| cpus.count().min(node.cores))
    }

    fn underway(&self, task: &Task<'_>) -> Option<Underway> {
        let running = self.running.get(&task.id)?;
        // What a running job loses to its part of the cache is already in its pace.
        let (threads, stretched_on) = (running.allocation.width, running.stretched_on(self.now));
        let alone = Task { crowding: None, ..task.clone() }
            .seconds_stretched(threads, stretched_on.unwrap_or(threads.as_f64()));
        let expected = Some(alone).filter(|seconds| seconds.is_finite());
        let expected = expected.unwrap_or(Seconds::ZERO);
        let remaining = match task.crowding {
            Some(_) => running.end(self.now, expected) - self.now,
            None => running.remaining(self.now, expected),
        };
        let (held, done) = (running.allocation.held - running.loan(), running.done(self.now));
        Some(Underway { held, threads, stretched_on, done, remaining, load: running.load() })
    }

    fn capacity(&self) -> Capacity {
        let usable = || self.pools.ids().map(|node| self.cores_for_work(node));
        let unstarted = self.services.iter().filter(|job| !self.running.contains_key(job));
        let claimed = unstarted.map(|&job| self.jobs[job].widths.narrowest()).sum();
        let cores = usable().sum::<Cores>().saturating_sub(claimed).max(Cores::ONE);
        Capacity {
            cores,
            widest: usable().max().unwrap_or_default().min(cores),
            memory: self.pools.values().map(|pool| pool.memory()).sum(),
            slots: [
                self.settings.slots,
                self.settings.exclusive.then_some(self.pools.len() as u32),
            ]
            .into_iter()
            .flatten()
            .min(),
        }
    }
}
