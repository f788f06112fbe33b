//! What `run` would do: the simulator, with the predictions as its truth.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use super::engine::simulate;
use super::truth::{Leg, Truth};
use super::world::Physics;
use crate::model::{
    Action, Allocation, AppId, AttemptId, Cache, Checkpointing, Cluster, Cores, DenseId, Hazard,
    IdVec, Interference, Job, JobId, NodeId, Predictions, Reason, Seconds,
};
use crate::policy::order::{Task, guess_unknown_times};
use crate::scheduler::{Driver, Scheduler, Settings};

/// One job's place in a plan.
#[derive(Clone, Debug)]
pub struct Stint {
    pub job: JobId,
    pub allocation: Allocation,
    pub reason: Reason,
    pub start: Seconds,
    pub end: Seconds,
    /// How long it would take with no neighbours. Without this prediction, its length is a guess
    /// that only serves to order the plan.
    pub alone: Option<Seconds>,
    /// How much longer it would take if the jobs that it starts among all stayed.
    first_slowdown: f64,
    /// The jobs on its node for a tenth of its time or more, up to a limit.
    pub beside: Vec<JobId>,
    /// When it is restarted at another width, and that width.
    pub moves: Vec<(Seconds, Cores)>,
}

impl Stint {
    pub fn steady_seconds(&self) -> Option<Seconds> {
        self.alone.map(|alone| alone * self.first_slowdown)
    }
}

const MOST_NEIGHBOURS_LISTED: usize = 64;

struct AsPredicted<'plan> {
    tasks: Vec<Task<'plan>>,
    predictions: &'plan Predictions,
    cluster: &'plan Cluster,
    hazard: Hazard,
    is_intricate: bool,
    /// What each job lost to the part of the cache that it started with.
    first_losses: RefCell<BTreeMap<JobId, f64>>,
}

impl Truth for AsPredicted<'_> {
    fn app(&self, job: JobId) -> AppId {
        self.tasks[job.index()].job.app
    }

    fn phase(&mut self, attempt: AttemptId, number: usize, allocation: &Allocation) -> Option<Leg> {
        let (task, width) = (&self.tasks[attempt.job.index()], allocation.width);
        let expectation = self.predictions.expect(task.job, self.cluster.machine_for(allocation));
        // A job that could never finish is refused before it is planned.
        let with_failures = |work| self.hazard.expected(task.job.checkpointing(), width, work);
        let expected = expectation.seconds_in(allocation).map(with_failures);
        let cores = allocation.own.map_or(width, |_| allocation.held).as_f64();
        (number == 0).then(|| match task.job.is_service() {
            true => Leg::endless(width.as_f64()),
            false => {
                Leg::new(expected.unwrap_or(task.seconds_stretched(width, cores)), width.as_f64())
            }
        })
    }

    fn interference(&self, node: NodeId) -> Option<&Interference> {
        self.predictions.interference(self.cluster.machine_of(node))
    }

    fn checkpointing(&self, job: JobId) -> Option<Checkpointing> {
        self.tasks[job.index()].job.checkpointing().copied()
    }

    fn is_intricate(&self) -> bool {
        self.is_intricate
    }

    fn slowdowns(&self, node: NodeId, tenants: &[(JobId, &Allocation)]) -> Vec<f64> {
        let jobs =
            tenants.iter().map(|&(job, allocation)| (self.tasks[job.index()].job, allocation));
        let mut slowdowns = self.predictions.slowdowns(self.cluster, node, &Vec::from_iter(jobs));
        // A job with a mask gains no ways when others end. If one that shares did, sharing would
        // seem to beat the best partition.
        if self.cluster.nodes[node].cache != Cache::Shared && self.interference(node).is_none() {
            let mut first_losses = self.first_losses.borrow_mut();
            for (&(job, _), slowdown) in tenants.iter().zip(&mut slowdowns) {
                *slowdown = slowdown.max(*first_losses.entry(job).or_insert(*slowdown));
            }
        }
        slowdowns
    }
}

/// What the scheduler does when its predictions come true, in order of starting.
pub fn plan(
    jobs: &IdVec<JobId, Job>,
    done: &[JobId],
    cluster: &Cluster,
    predictions: &Predictions,
    settings: Settings,
) -> Vec<Stint> {
    plan_observed(jobs, done, cluster, predictions, settings, |_, _| {})
}

/// As [`plan`], and shows each action to `observe`.
pub fn plan_observed(
    jobs: &IdVec<JobId, Job>,
    done: &[JobId],
    cluster: &Cluster,
    predictions: &Predictions,
    settings: Settings,
    mut observe: impl FnMut(Seconds, &Action),
) -> Vec<Stint> {
    let machine = cluster.machine_of(NodeId(0));
    let mut tasks: Vec<Task<'_>> =
        jobs.iter().map(|(id, job)| Task::new(id, job, predictions.expect(job, machine))).collect();
    guess_unknown_times(&mut tasks);
    let is_intricate = predictions.is_intricate(cluster, jobs.values());
    let (hazard, first_losses) = (settings.hazard, RefCell::default());
    let mut truth = AsPredicted { tasks, predictions, cluster, hazard, is_intricate, first_losses };

    let mut stints: Vec<Stint> = Vec::new();
    let settings = Settings { driver: Driver::Plan, ..settings };
    let scheduler = Scheduler::new(cluster, predictions.clone(), settings)
        .with_batch(jobs.values().cloned(), done);
    let mut running = BTreeMap::new();
    simulate(scheduler, &mut truth, Physics { hazard, ..Physics::default() }, |now, action, _| {
        observe(now, &action);
        match action {
            Action::Start { attempt, allocation, .. } if running.contains_key(&attempt.job) => {
                let stint: &mut Stint = &mut stints[running[&attempt.job]];
                stint.moves.push((now, allocation.width));
            }
            Action::Start { attempt, allocation, expected: alone, reason } => {
                running.insert(attempt.job, stints.len());
                stints.push(Stint {
                    job: attempt.job,
                    allocation,
                    reason,
                    start: now,
                    end: now,
                    alone,
                    first_slowdown: 1.0,
                    beside: Vec::new(),
                    moves: Vec::new(),
                });
            }
            Action::Conclude { attempt, retry: false, .. } => {
                if let Some(index) = running.remove(&attempt.job) {
                    let stint = &mut stints[index];
                    stint.end = now;
                    if jobs[attempt.job].is_service() {
                        stint.alone = Some(now - stint.start);
                    }
                }
            }
            _ => {}
        }
    });
    list_neighbours(&mut stints, cluster);
    if is_intricate || predictions.has_interference() {
        note_first_slowdowns(&mut stints, cluster, &truth);
    }
    stints
}

fn note_first_slowdowns(stints: &mut [Stint], cluster: &Cluster, truth: &AsPredicted<'_>) {
    let mut running: IdVec<NodeId, Vec<usize>> = vec![Vec::new(); cluster.nodes.len()].into();
    let mut next = 0;
    while let Some(now) = stints.get(next).map(|stint| stint.start) {
        let starting = next..next + stints[next..].partition_point(|stint| stint.start == now);
        starting.clone().for_each(|index| running[stints[index].allocation.node].push(index));
        for node in
            BTreeSet::from_iter(stints[starting.clone()].iter().map(|stint| stint.allocation.node))
        {
            running[node].retain(|&index| starting.contains(&index) || stints[index].end > now);
            let tenants =
                running[node].iter().map(|&index| (stints[index].job, &stints[index].allocation));
            let slowdowns = truth.slowdowns(node, &Vec::from_iter(tenants));
            for (&index, slowdown) in
                running[node].iter().zip(slowdowns).filter(|(index, _)| starting.contains(index))
            {
                stints[index].first_slowdown = slowdown;
            }
        }
        next = starting.end;
    }
}

fn list_neighbours(stints: &mut [Stint], cluster: &Cluster) {
    let mut running: IdVec<NodeId, Vec<usize>> = vec![Vec::new(); cluster.nodes.len()].into();
    for index in 0..stints.len() {
        let others = &mut running[stints[index].allocation.node];
        others.retain(|&other| stints[other].end > stints[index].start);
        for &other in others.iter().rev().take(MOST_NEIGHBOURS_LISTED) {
            if stints[other].allocation.first_gpu() != stints[index].allocation.first_gpu() {
                continue;
            }
            let overlap = stints[index].end.min(stints[other].end) - stints[index].start;
            for (one, neighbour) in [(index, stints[other].job), (other, stints[index].job)] {
                let stint = &mut stints[one];
                if overlap >= (stint.end - stint.start) * 0.1
                    && stint.beside.len() < MOST_NEIGHBOURS_LISTED
                {
                    stint.beside.push(neighbour);
                }
            }
        }
        others.push(index);
    }
    stints.iter_mut().for_each(|stint| stint.beside.sort_unstable());
}
