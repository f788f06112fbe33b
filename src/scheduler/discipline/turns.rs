//! Starts more jobs than there are cores for, and has them take turns: as gangs, or as the kernel sees fit.

use std::collections::BTreeMap;

use super::planner::{Planner, spread};
use crate::model::{
    Allocation, Cores, CpuSet, JobId, NodeId, OrderReason, Reason, Seconds, Timeshare,
};
use crate::policy::timeshare::{Columns, Member, next_row, settle_passes};
use crate::scheduler::TimeshareSettings;
use crate::scheduler::state::{Proposal, State};

/// A simulated slice lasts at least this part of the time since a job started or ended, so that a
/// year takes thousands of slices and not hundreds of millions.
const MERGED_PART: f64 = 0.002;

pub struct Turns {
    settings: TimeshareSettings,
    planner: Planner,
    /// The present slice, which is the same on every node. It never ends while no job waits for a turn.
    slice: (Seconds, Seconds),
    /// When a job last started or ended.
    steady_since: Seconds,
    /// Each gang's pass, its virtual time in stride scheduling, without the time for which it has run.
    first_passes: BTreeMap<JobId, Seconds>,
}

impl Turns {
    pub fn new(state: &State) -> Self {
        let settings =
            state.settings().timeshare.expect("this discipline was named by its settings");
        let (planner, steady_since, first_passes) = Default::default();
        Self {
            settings,
            planner,
            slice: (Seconds::ZERO, Seconds::NEVER),
            steady_since,
            first_passes,
        }
    }

    pub fn on_end(&mut self, job: JobId, now: Seconds) {
        self.first_passes.remove(&job);
        self.steady_since = now;
    }

    /// Returns when the present slice ends.
    pub fn start_jobs(&mut self, state: &mut State) -> Seconds {
        self.planner.replan_if_due(state);
        if self.settings.method != Timeshare::Gang {
            state.pools().ids().for_each(|node| drop(level_masks(state, node)));
            self.admit(state);
            return Seconds::NEVER;
        }
        self.admit(state);
        let (now, (began, ends)) = (state.now(), self.slice);
        let past_slice = (now >= ends).then(|| now - began);
        state.pools().ids().for_each(|node| self.switch_row(state, node, past_slice));
        if !state.attempts().values().any(|running| running.evicted && running.verdict.is_none()) {
            self.slice.1 = Seconds::NEVER;
        } else if past_slice.is_some() || !ends.is_finite() {
            let mut length = self.settings.slice;
            if self.settings.is_simulated {
                length = length.max((now - self.steady_since) * MERGED_PART).max(now * 1e-9);
            }
            self.slice = (now, now + length);
        }
        self.slice.1
    }

    /// Jobs start strictly in order, so that narrow ones do not keep a wide one waiting for ever.
    fn admit(&mut self, state: &mut State) {
        while let Some(job) = { state.queue().ready().next() } {
            let offers = state.pools().ids().filter_map(|node| self.offer(state, job, node));
            let Some((_, node, width)) = offers.min_by(|one, other| one.0.total_cmp(&other.0))
            else {
                return;
            };
            let mut allocation = Allocation::new(width, [(node, Cores::ZERO)]);
            let mut pass = None;
            if self.settings.method == Timeshare::Gang {
                pass = self.members(state, node).1.iter().map(|member| member.pass).min();
            } else if let Some(mut columns) = level_masks(state, node) {
                let demand = first_demand(state, job, node, width);
                allocation.cpus = Some(columns.take(demand, &CpuSet::default()));
            }
            let reason =
                Reason { order: OrderReason::TakesTurns, ..state.queue().intent(job).reason };
            if state.start(&[Proposal { job, allocation, region: None, reason }]).is_err() {
                return;
            }
            self.first_passes.insert(job, pass.unwrap_or_default());
            self.steady_since = state.now();
        }
    }

    /// How many jobs each core of `node` would have with this one, and at what width.
    fn offer(&self, state: &State, job: JobId, node: NodeId) -> Option<(f64, NodeId, Cores)> {
        if state.open_slots() == 0 {
            return None;
        }
        let (pool, task) = (state.pool(node), state.task(job, node));
        let taken: Cores = pool.jobs.iter().map(|&job| demand(state, job)).sum();
        let wider = spread(state, &task, node, (pool.cores().saturating_sub(taken), usize::MAX));
        let wanted = state.queue().intent(job).width.max(wider.unwrap_or_default());
        let wanted = task.job.widths.widest_within(wanted.min(pool.cores()));
        let mut widths = wanted.into_iter().chain(task.job.widths.up_to(pool.cores()));
        let width = widths.find(|&width| task.seconds(width).is_finite())?;
        state.check_shared(job, node, width).ok()?;
        let load = (taken + first_demand(state, job, node, width)).as_f64() / pool.cores().as_f64();
        (load <= self.settings.jobs_per_core.into()).then_some((load, node, width))
    }

    /// A job that is being killed needs no turn: the agent has woken it.
    fn members(&self, state: &State, node: NodeId) -> (Vec<JobId>, Vec<Member>) {
        let jobs =
            state.pool(node).jobs.iter().filter(|&&job| state.running(job).verdict.is_none());
        let member = |&job: &JobId| {
            let (running, weight) = (state.running(job), state.job(job).weight());
            let pass = self.first_passes[&job] + running.active(state.now()) * (1.0 / weight);
            let runs = running.allocation.held > Cores::ZERO;
            (job, Member { cores: demand(state, job), weight, pass, runs })
        };
        jobs.map(member).unzip()
    }

    /// Without a `past_slice`, the present one goes on.
    fn switch_row(&mut self, state: &mut State, node: NodeId, past_slice: Option<Seconds>) {
        let (jobs, mut members) = self.members(state, node);
        if let Some(slice) = past_slice {
            let before = members.clone();
            settle_passes(&mut members, slice);
            for ((&job, member), before) in jobs.iter().zip(&members).zip(before) {
                *self.first_passes.entry(job).or_default() += member.pass - before.pass;
            }
        }
        let held = |state: &State, job: JobId| state.running(job).allocation.held;
        let cores = state.pool(node).unheld() + jobs.iter().map(|&job| held(state, job)).sum();
        let row = next_row(&members, cores, past_slice.is_none());
        let each = || jobs.iter().zip(&members).zip(&row);
        for ((&job, member), &runs) in each() {
            if runs && held(state, job) > member.cores {
                state.give_turn(job, member.cores);
            } else if !runs && !state.running(job).evicted {
                state.end_turn(job);
            }
        }
        for ((&job, member), _) in each().filter(|(_, runs)| **runs) {
            let cores = member.cores.min(held(state, job) + state.pool(node).unheld());
            if cores > held(state, job) {
                state.give_turn(job, cores);
            }
        }
    }
}

/// The cores that a running job has threads for.
fn demand(state: &State, job: JobId) -> Cores {
    let running = state.running(job);
    let (node, width) = (running.allocation.node, running.allocation.width);
    first_demand(state, job, node, width)
        .max(running.core_demand.need())
        .min(state.pool(node).cores())
}

fn first_demand(state: &State, job: JobId, node: NodeId, width: Cores) -> Cores {
    state.task(job, node).expectation.cores_held(width).max(width).min(state.pool(node).cores())
}

/// Spreads the masks of a node's jobs evenly over its CPUs. Gives `None` on a node that does not pin.
fn level_masks(state: &mut State, node: NodeId) -> Option<Columns> {
    let cpus = state.pool(node).compact_cpus().filter(|cpus| !cpus.is_empty())?;
    let jobs = Vec::from_iter(state.pool(node).jobs.iter().copied());
    let mask = |&job: &JobId| {
        (state.running(job).allocation.cpus.clone().unwrap_or_default(), demand(state, job))
    };
    let mut masks = Vec::from_iter(jobs.iter().map(mask));
    let columns = Columns::level(&cpus, &mut masks);
    jobs.into_iter().zip(masks).for_each(|(job, (mask, _))| state.share_cpus(job, mask));
    Some(columns)
}
