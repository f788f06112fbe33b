//! Asks the policies for an order and for widths, as often as the batch's size allows. The planned
//! discipline follows both, while a line or turns take only the widths.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::model::{Cores, JobId, MachineId, NodeId, OrderReason, Seconds};
use crate::policy::order::{Task, guess_unknown_times, priorities, rank, shortest_first};
use crate::policy::pair::Mix;
use crate::policy::split::{
    Capacity, Choice, Request, Step, Underway, plan, plan_for_stream, share_of_surplus,
};
use crate::scheduler::state::{Intent, Rank, State};
use crate::scheduler::{DisciplineKind, Feature};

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

pub struct Planner {
    /// Set while neighbours are chosen job by job and not by the plan, with the batch's likely end.
    pub mixing: Option<(Mix, Seconds)>,
    /// How long the latest plan should take.
    pub length: Seconds,
    is_outdated: bool,
    /// When the plan expected a job to start that is still waiting.
    review: Seconds,
    /// What has been saved up for planning, in steps and in placements.
    steps: usize,
    effort: usize,
    /// The steps that the last plan took, less the jobs that have ended since.
    price: usize,
}

impl Default for Planner {
    fn default() -> Self {
        Self {
            mixing: None,
            length: Seconds::NEVER,
            is_outdated: true,
            review: Seconds::NEVER,
            steps: STEPS_AT_START,
            effort: EFFORT_AT_START,
            price: 0,
        }
    }
}

impl Planner {
    pub fn review_at(&mut self, time: Seconds) {
        self.review = self.review.min(time);
    }

    pub fn replan_if_due(&mut self, state: &mut State) {
        let (has_news, turnover) = state.take_news_for_plan();
        self.is_outdated |= has_news || self.review <= state.now();
        self.effort += turnover * EFFORT_EARNED_PER_JOB;
        self.steps += turnover * STEPS_EARNED_PER_JOB;
        self.price = self.price.saturating_sub(turnover);
        let queue = state.queue();
        // Jobs wait, but none could start whatever the plan said.
        let is_futile =
            queue.unfinished_count() > state.attempts().len() && queue.waiting_count() == 0;
        if !self.is_outdated || self.steps < self.price || is_futile && self.price > 0 {
            return;
        }
        (self.is_outdated, self.review) = (false, Seconds::NEVER);
        self.steps -= self.price;
        let mut unfinished = state.unfinished();
        unfinished.retain(|&job| !state.job(job).is_service());
        if !unfinished.is_empty() {
            let (intents, end) = self.plan(state, &tasks(state, &unfinished));
            state.adopt(intents);
            state.forecast(end);
        }
    }

    /// What is intended for each of `tasks`, and when the batch will end if that can be told.
    fn plan(
        &mut self,
        state: &State,
        tasks: &[Task<'_>],
    ) -> (Vec<(JobId, Intent)>, Option<Seconds>) {
        let underway = Vec::from_iter(tasks.iter().map(|task| underway(state, task)));
        let (is_line, now) = (state.discipline() == DisciplineKind::Line, state.now());
        let (capacity, is_stream) = (capacity(state), state.queue().is_stream());
        let (mut ranking, is_in_turn) = (rank(tasks), is_one_at_a_time(state, tasks));
        if is_line {
            ranking.order.sort_unstable();
        } else if is_in_turn {
            ranking.order.sort_unstable_by_key(|&index| tasks[index].id);
        } else if is_stream {
            ranking.order = shortest_first(tasks, capacity.cores);
        }
        let priorities = state.supports(Feature::Priorities).then(|| priorities(tasks)).flatten();
        if let Some(priorities) = &priorities {
            ranking.order.sort_by_key(|&index| Reverse(priorities[index]));
        }
        let may_reorder = !is_line && !is_in_turn && priorities.is_none();
        let effort = self.effort_for(state, &underway);
        // The plan takes all jobs of a node to be neighbours, which those on GPUs are not.
        let (interference, hunch) = match state.predictions() {
            _ if state.summary().has_gpu_jobs => (None, None),
            known => (known.interference(state.pool(NodeId(0)).machine), known.hunch.as_deref()),
        };
        let mix = interference.map(|interference| Mix::new(interference, tasks));
        // A search takes all jobs to be neighbours, as they are only on one node.
        let may_mind =
            state.pools().len() == 1 && may_reorder && effort >= LEAST_TRIES * tasks.len();
        let request = Request {
            tasks,
            underway: &underway,
            ranking: &ranking,
            capacity,
            earlier: earlier_choices(state, tasks),
            neighbours: if may_mind { interference.zip(mix.as_ref()) } else { None },
            may_reorder,
            may_stretch: may_stretch(state),
            effort,
        };
        let plan = match is_stream {
            true => plan_for_stream(&request, state.settings().is_queue),
            false => plan(&request),
        };
        let interference = interference.or(hunch);
        let mix = mix.or_else(|| interference.map(|hunch| Mix::new(hunch, tasks)));
        let with_end = |mix: Mix| {
            let end = now + plan.length * mix.usual_stretch();
            (mix, end)
        };
        self.mixing = if plan.minds_neighbours { None } else { mix.map(with_end) };

        let intent =
            |(&Step { task: index, width, threads, start, mut reason }, place): (&Step, u32)| {
                let priority = priorities.as_ref().map_or(0, |priorities| priorities[index]);
                if priority > 0 {
                    reason.order = OrderReason::Priority;
                }
                let rank = Rank::new(priority, place);
                let (task, downstream) = (&tasks[index], ranking.downstream[index]);
                let kind =
                    interference.and_then(|known| known.place(task.job.app)).map(|_| task.job.app);
                let (start, guess) = (Some(now + start), task.guess);
                (task.id, Intent { rank, width, threads, start, reason, guess, downstream, kind })
            };
        let intents = Vec::from_iter(plan.steps.iter().zip(1..).map(intent));
        // A plan that was made before any job ended knew nothing, and must not put off the next.
        let is_stale_news =
            self.price > 0 && tasks.len() > STEPS_AT_START && confirms(state, &intents);
        self.price = tasks.iter().map(|task| 1 + task.job.after.len() / 4).sum();
        self.price *= if is_stale_news { MARKUP_FOR_NO_NEWS } else { 1 };
        (self.effort, self.length) = (self.effort.saturating_sub(plan.effort), plan.length);
        let is_foreseen = state.queue().has_all_jobs() && tasks.iter().all(Task::is_known);
        (intents, (is_foreseen && plan.length.is_finite()).then(|| now + plan.length))
    }

    fn effort_for(&self, state: &State, underway: &[Option<Underway>]) -> usize {
        // A list is not worth searching that packs are about to replace.
        let may_pack = state.summary().minds_cache
            && state.attempts().is_empty()
            && state.pools().len() == 1
            && underway.len() <= state.summary().largest_node.0 as usize;
        if may_pack && state.queue().ready().len() == state.queue().unfinished_count() {
            return 0;
        }
        let waiting = underway.iter().filter(|underway| underway.is_none()).count();
        let plans = if self.price == 0 { 0 } else { waiting };
        let shares = plans.clamp(*EFFORT_SHARES.start(), *EFFORT_SHARES.end());
        (self.effort.min(EFFORT_AT_START) / shares)
            .min(state.settings().most_effort.unwrap_or(usize::MAX))
    }
}

/// The order of a discipline that chooses widths itself. It also needs a size for unknown jobs.
#[derive(Default)]
pub struct ArrivalOrder {
    ranked: usize,
}

impl ArrivalOrder {
    /// Returns whether there were new jobs to rank.
    pub fn update(&mut self, state: &mut State) -> bool {
        if std::mem::replace(&mut self.ranked, state.jobs().count()) == self.ranked {
            return false;
        }
        let mut jobs = Vec::from_iter(state.jobs().ids());
        jobs.sort_by_key(|&job| (state.job(job).arrival, !state.job(job).is_service()));
        let mut tasks = Vec::from_iter(jobs.into_iter().map(|job| state.task(job, NodeId(0))));
        guess_unknown_times(&mut tasks);
        let intent = |(task, place): (Task<'_>, u32)| {
            let rank = Rank::new(task.job.priority(), place);
            (task.id, Intent { rank, guess: task.guess, ..state.queue().intent(task.id) })
        };
        let intents = tasks.into_iter().zip(0..).map(intent).collect();
        state.adopt(intents);
        true
    }
}

/// A stretched job borrows cores of its own node, and the plan takes any core to be as good as another.
fn may_stretch(state: &State) -> bool {
    state.supports(Feature::Stretching)
        && !state.settings().is_trial()
        && state.pools().len() == 1
        && state.cluster().machines.len() == 1
        && !(state.summary().minds_cache || state.summary().has_targets)
}

/// Whether a plan has the jobs that wait in the same order, and as wide, as the last one had.
fn confirms(state: &State, intents: &[(JobId, Intent)]) -> bool {
    let waiting = || intents.iter().filter(|(job, _)| !state.attempts().contains_key(job));
    waiting().all(|&(job, intent)| state.queue().intent(job).width == intent.width)
        && waiting().map(|&(job, _)| state.queue().intent(job).rank).is_sorted()
}

/// Where no plan can say, jobs share the `free` cores that would otherwise stay idle. The node is to
/// take up to `openings` more jobs.
pub fn spread(
    state: &State,
    task: &Task<'_>,
    node: NodeId,
    (free, openings): (Cores, usize),
) -> Option<Cores> {
    let queue = state.queue();
    let rivals = queue.ready().len().min(state.open_slots()).min(openings);
    if rivals >= free.0 as usize || queue.is_stream() {
        return None;
    }
    if task.is_known() {
        // No plan sees the jobs that are yet to arrive, so half of the idle cores is kept for them.
        let part = Cores(free.0 / (2 * rivals as u32));
        return queue
            .has_late_jobs()
            .then(|| task.efficient_width(part))
            .filter(|&width| width <= free);
    }
    let others = queue.ready().filter(|&other| other != task.id).take(rivals - 1);
    let (mut claimed, mut total) = (task.job.widths.narrowest(), task.guess);
    for other in others.map(|other| state.task(other, node)) {
        if other.is_known() || other.job.widths.is_fixed() {
            claimed += other.expectation.cores_held(queue.intent(other.id).width);
        } else {
            claimed += other.job.widths.narrowest();
            total += other.guess;
        }
    }
    let extra = share_of_surplus(free.saturating_sub(claimed), task.guess.0, total.0);
    task.job.widths.widest_within(task.job.widths.narrowest() + extra)
}

/// No order can then end the batch sooner, and users count on that of their list.
fn is_one_at_a_time(state: &State, tasks: &[Task<'_>]) -> bool {
    let takes_most =
        |task: &Task<'_>| task.job.widths.narrowest().0 > state.summary().largest_node.0 / 2;
    let fits_one = || state.pools().len() == 1 && tasks.iter().all(takes_most);
    state.slots().map_or_else(fits_one, |slots| slots == 1)
        && !(state.queue().has_late_jobs() || state.settings().is_queue)
}

/// What the last plan had in mind for the tasks that still wait, if it had seen them all.
fn earlier_choices(state: &State, tasks: &[Task<'_>]) -> Option<Vec<Choice>> {
    let intent = |task: usize| state.queue().intent(tasks[task].id);
    let is_waiting = |&task: &usize| !state.attempts().contains_key(&tasks[task].id);
    let mut waiting = Vec::from_iter((0..tasks.len()).filter(is_waiting));
    waiting.sort_by_cached_key(|&task| intent(task).rank);
    let choice = |task| {
        let Intent { width, threads, start, .. } = intent(task);
        start.is_some().then_some(Choice { task, width, threads })
    };
    waiting.into_iter().map(choice).collect()
}

fn tasks<'state>(state: &'state State, unfinished: &[JobId]) -> Vec<Task<'state>> {
    let awaited =
        unfinished.iter().enumerate().filter(|&(_, &job)| state.queue().has_dependents(job));
    let positions: BTreeMap<JobId, usize> =
        awaited.map(|(position, &job)| (job, position)).collect();
    let crowding =
        state.summary().minds_cache.then(|| (state.pool(NodeId(0)).cache, cores_per_cache(state)));
    let task = |&id: &JobId| Task {
        after: state
            .job(id)
            .after
            .iter()
            .filter_map(|earlier| positions.get(earlier).copied())
            .collect(),
        ..state.task_on(id, machine_to_plan_by(state, id))
    };
    let mut tasks: Vec<Task<'_>> = unfinished.iter().map(task).collect();
    // Measured pairs already hold what sharing the cache costs.
    let unpaired = tasks.iter_mut().filter(|task| !task.expectation.has_met_others);
    unpaired.for_each(|task| task.crowding = crowding);
    guess_unknown_times(&mut tasks);
    tasks
}

/// The machine that a job runs on, or else the one that suits it best.
fn machine_to_plan_by(state: &State, job: JobId) -> MachineId {
    if state.cluster().machines.len() == 1 {
        return MachineId(0);
    }
    let time = |&machine: &MachineId| {
        let task = state.task_on(job, machine);
        task.seconds(task.thrifty_width())
    };
    let best = || state.cluster().machines.iter().map(|(machine, _)| machine).min_by_key(time);
    let own =
        state.attempts().get(&job).map(|running| state.cluster().machine_for(&running.allocation));
    own.or_else(best).expect("a cluster has a machine")
}

fn cores_per_cache(state: &State) -> Cores {
    let node = &state.cluster().nodes[NodeId(0)];
    let domain = node.topology.as_ref().and_then(|topology| topology.caches.first());
    domain.map_or(node.cores, |cpus| cpus.count().min(node.cores))
}

fn underway(state: &State, task: &Task<'_>) -> Option<Underway> {
    let running = state.attempts().get(&task.id)?;
    // What a running job loses to its part of the cache is already in its pace.
    let (threads, stretched_on) = (running.allocation.width, running.stretched_on(state.now()));
    let alone = Task { crowding: None, ..task.clone() }
        .seconds_stretched(threads, stretched_on.unwrap_or(threads.as_f64()));
    let expected = Some(alone).filter(|seconds| seconds.is_finite());
    let expected = expected.unwrap_or(Seconds::ZERO);
    let remaining = match task.crowding {
        Some(_) => running.end(state.now(), expected) - state.now(),
        None => running.remaining(state.now(), expected),
    };
    let elsewhere: Cores = running.allocation.further.iter().map(|&(_, cores)| cores).sum();
    let (held, done) =
        (running.allocation.held + elsewhere - running.loan(), running.done(state.now()));
    Some(Underway { held, threads, stretched_on, done, remaining, load: running.load() })
}

fn capacity(state: &State) -> Capacity {
    let usable = || state.pools().ids().map(|node| state.cores_for_work(node));
    let unstarted =
        state.summary().services.iter().filter(|job| !state.attempts().contains_key(job));
    let claimed = unstarted.map(|&job| state.job(job).widths.narrowest()).sum();
    let cores = usable().sum::<Cores>().saturating_sub(claimed).max(Cores::ONE);
    Capacity {
        cores,
        widest: usable().max().unwrap_or_default().min(cores),
        memory: state.pools().values().map(|pool| pool.memory()).sum(),
        nodes: state.pools().len(),
        node_memory: state.pools().values().map(|pool| pool.memory()).max().unwrap_or_default(),
        slots: [state.slots(), state.settings().exclusive.then_some(state.pools().len() as u32)]
            .into_iter()
            .flatten()
            .min(),
    }
}
