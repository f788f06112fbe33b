//! Restarts jobs from their checkpoints, at the widths that the rebalancing policy chooses.
//!
//! A move has three steps: the job is asked for a checkpoint, it ends, and it starts again once the
//! jobs that give up cores to it have ended too.

use std::collections::{BTreeMap, BTreeSet};

use super::Scheduler;
use super::checkpoints::left_of;
use super::running::Running;
use crate::model::{
    Action, Allocation, CheckpointCause, Checkpointing, Cores, JobId, NodeId, OrderReason, Reason,
    Seconds, Status, WidthReason,
};
use crate::policy::rebalance::{Method, Pace, Runner, Step};

/// While cores are idle, a move that did not pay is weighed again after this part of the time so far.
const BACKOFF: f64 = 0.15;
const SHORTEST_BACKOFF: Seconds = Seconds(0.1);

#[derive(Default)]
pub struct Moves {
    /// Jobs between two attempts.
    returning: BTreeMap<JobId, Return>,
    /// Those among them that have just crashed.
    victims: Vec<JobId>,
    /// Jobs that have been asked to stop for a move.
    leaving: BTreeSet<(NodeId, JobId)>,
    /// When each node is next worth a look.
    looks: BTreeMap<NodeId, Seconds>,
}

#[derive(Clone, Copy)]
struct Return {
    node: NodeId,
    /// What it held there.
    from: Cores,
    to: Cores,
}

impl Moves {
    fn is_moving(&self, node: NodeId) -> bool {
        self.leaving.range((node, JobId(0))..=(node, JobId(u32::MAX))).next().is_some()
    }

    pub fn is_awaited(&self, node: NodeId) -> bool {
        self.returning.values().any(|back| back.node == node)
    }
}

impl Scheduler<'_> {
    /// Other policies choose a job's width afresh when it waits its turn again.
    fn keeps_places(&self) -> bool {
        let settings = &self.settings;
        settings.line.is_none() && settings.timeshare.is_none() && !settings.starts_together()
    }

    /// Cores have come free there.
    pub(super) fn look_again(&mut self, node: NodeId) {
        if self.checkpoints.are_used() && self.settings.rebalance.moves() && self.keeps_places() {
            self.moves.looks.insert(node, self.now);
        }
    }

    pub(super) fn forgo_move(&mut self, job: JobId) {
        self.moves.leaving.remove(&(self.running[&job].allocation.node, job));
    }

    /// Has a job that is unfinished start again.
    pub(super) fn bring_again(
        &mut self,
        job: JobId,
        last: &Allocation,
        stopped_for: Option<CheckpointCause>,
    ) {
        let (saver, from) = (self.checkpoints.of(job), last.width);
        let (node, to) = match stopped_for {
            Some(CheckpointCause::Relocate(node)) => {
                self.moves.returning.insert(job, Return { node, from: Cores::ZERO, to: from });
                return self.look_again(last.node);
            }
            Some(CheckpointCause::Resize(to)) => (last.node, to),
            _ => (last.node, from),
        };
        if !self.keeps_places() || saver.is_none() && !self.is_packed || !last.further.is_empty() {
            return self.queue.make_ready(job);
        }
        if saver.and_then(|saver| saver.halt).is_some_and(|(halt, _)| halt.is_crash) {
            self.moves.victims.push(job);
        }
        self.moves.returning.insert(job, Return { node, from, to });
    }

    pub(super) fn give_up_returns(&mut self) {
        self.moves.victims.clear();
        for job in std::mem::take(&mut self.moves.returning).into_keys() {
            self.queue.fail(job);
            self.actions.push(Action::Drop { job, status: Status::Cancelled });
        }
    }

    /// Starts the jobs between two attempts, unless they wait for cores that others are giving up.
    pub(super) fn start_returning(&mut self) {
        for victim in std::mem::take(&mut self.moves.victims) {
            let node = self.moves.returning[&victim].node;
            if self.settings.rebalance.moves() && !self.moves.is_moving(node) {
                self.rebalance(node, Some(victim));
            }
        }
        let mut returning = Vec::from_iter(std::mem::take(&mut self.moves.returning));
        // Those that grow go last, so that they alone make do with less if cores are missing.
        returning.sort_by_key(|(_, back)| back.to > back.from);
        for (job, back @ Return { node, from, to }) in returning {
            let pool = &self.pools[node];
            let free = pool.free().max(pool.unheld().min(from));
            if to > free && self.moves.is_moving(node) {
                self.moves.returning.insert(job, back);
            } else if let Some(width) = self.jobs[job].widths.widest_within(to.min(free)) {
                let why = if width == from || from == Cores::ZERO {
                    WidthReason::Kept
                } else {
                    WidthReason::Rebalanced
                };
                self.start_on(job, node, width, Reason::new(OrderReason::Retry, why));
            } else {
                self.displace(job);
            }
        }
    }

    /// Applies the end rule where cores are free. Returns when to look again.
    pub(super) fn rebalance_where_due(&mut self) -> Seconds {
        let due = self.moves.looks.iter().filter(|&(_, &due)| due <= self.now);
        for node in Vec::from_iter(due.map(|(&node, _)| node)) {
            if !self.moves.is_moving(node) {
                self.moves.looks.remove(&node);
                self.rebalance(node, None);
            }
        }
        let later = self.moves.looks.values().copied().filter(|&due| due > self.now);
        later.min().unwrap_or(Seconds::NEVER)
    }

    fn rebalance(&mut self, node: NodeId, victim: Option<JobId>) {
        // Cores that jobs are waiting for, or that are about to be asked for, are not spare.
        let are_wanted = !self.is_packed
            && (self.queue.ready().len() > 0 || self.queue.next_arrival().is_finite());
        if are_wanted || self.queue.is_closed() {
            return;
        }
        let (pool, method) = (&self.pools[node], self.settings.rebalance);
        let mut free = if self.is_packed { pool.free() } else { self.vacancy(node).free() };
        let most = pool.jobs.len() + 1;
        let (mut jobs, mut runners) = (Vec::with_capacity(most), Vec::with_capacity(most));
        let mut others_end = Seconds::ZERO;
        let mut next_back = Seconds::NEVER;
        for &job in &pool.jobs {
            let running = &self.running[&job];
            let saver = self.checkpoints.of(job).filter(|_| self.is_malleable(job, Some(running)));
            match saver {
                Some(saver) if saver.resumed < self.now => {
                    jobs.push(job);
                    runners.push(self.runner(job, running.allocation.width));
                }
                // It is still recovering, or being moved.
                Some(saver) => {
                    next_back = next_back.min(saver.resumed);
                    if method.is_published() {
                        others_end = others_end.max(saver.promised);
                    }
                }
                None if self.jobs[job].is_service() => {}
                None => others_end = others_end.max(self.expected_end(job).unwrap_or_default()),
            }
        }
        let others = self.moves.returning.iter().filter(|&(&job, _)| Some(job) != victim);
        for (_, back) in others.filter(|(_, back)| back.node == node) {
            free = free.saturating_sub(back.to);
        }
        if let Some(job) = victim {
            let kept = self.moves.returning[&job].from.min(free);
            let width = self.jobs[job].widths.widest_within(kept);
            let Some(width) = width.filter(|_| self.is_malleable(job, None)) else { return };
            free -= width;
            jobs.push(job);
            runners.push(self.runner(job, width));
        }
        let step = Step {
            runners: &runners,
            free,
            victim: victim.map(|_| runners.len() - 1),
            others_end,
            now: self.now,
        };
        let is_guess =
            |runner: &Runner<'_>| std::ptr::eq(runner.pace.curve, &self.checkpoints.assumed);
        let widths = match method {
            _ if runners.is_empty() => None,
            Method::Auto if runners.iter().any(is_guess) => Method::by_guesses(&step),
            _ => method.rebalance(&step),
        };
        let may_grow = |runner: &Runner<'_>| {
            runner.widths.next_after(runner.width).is_some_and(|width| width <= runner.width + free)
        };
        let is_undecided = !self.is_packed && widths.is_none() && runners.iter().any(may_grow);
        let before = Vec::from_iter(runners.iter().map(|runner| runner.width));

        let taken = |widths: &[Cores]| widths.iter().copied().sum::<Cores>();
        let leaves_idle = free + taken(&before) > taken(widths.as_ref().unwrap_or(&before));
        if method == Method::Auto && leaves_idle {
            let patience = || {
                let starts = jobs.iter().filter_map(|job| Some(self.running.get(job)?.started));
                ((self.now - starts.max().unwrap_or(self.now)) * BACKOFF).max(SHORTEST_BACKOFF)
            };
            let look =
                next_back.min(if is_undecided { self.now + patience() } else { Seconds::NEVER });
            if look.is_finite() {
                self.moves.looks.insert(node, Seconds(look.0.next_up()));
            }
        }
        for ((job, from), to) in jobs.into_iter().zip(before).zip(widths.into_iter().flatten()) {
            if let Some(back) = self.moves.returning.get_mut(&job) {
                back.to = to;
            } else if to != from && self.ask(job, CheckpointCause::Resize(to)) {
                self.moves.leaving.insert((node, job));
            }
        }
    }

    fn is_malleable(&self, id: JobId, running: Option<&Running>) -> bool {
        let job = &self.jobs[id];
        let is_settled = running.is_none_or(|running| {
            running.is_adjustable()
                && !running.is_paused()
                && running.allocation.held == running.allocation.width
        });
        // A plan's times for unknown jobs only order them, and say nothing of what a move gains.
        is_settled
            && !job.widths.is_fixed()
            && (job.scalable || self.is_packed)
            && self.checkpoints.of(id).is_some_and(|saver| !saver.is_deaf())
            && (!self.settings.is_plan() || self.whole(id).curve.is_some())
    }

    /// A job that is running, or has just crashed, on `width` cores.
    fn runner(&self, id: JobId, width: Cores) -> Runner<'_> {
        let (job, hazard) = (&self.jobs[id], &self.settings.hazard);
        let saver = self.checkpoints.of(id).expect("a malleable job can checkpoint");
        let (whole, unsaved) = (self.whole(id), self.unsaved(id));
        let savings = self.savings_with(id, unsaved, width, whole.seconds(width));
        let (known, assumed) = (whole.curve, &self.checkpoints.assumed);
        let pace = match known {
            Some((curve, size)) => {
                Pace { curve, size: size * left_of(1.0 - savings.part_of(curve, size)) }
            }
            // A job with no end in sight is expected to run for as long again.
            None => {
                let stated =
                    Some(job.estimate).filter(|&time| time < job.timeout.unwrap_or(Seconds::NEVER));
                let stated = stated.map_or(0.0, |time| time / assumed.at(job.widths.narrowest()));
                Pace { curve: assumed, size: savings.untimed.0.max(stated - savings.untimed.0) }
            }
        };
        let checkpointing = self.checkpointing(id);
        let (stated, work) = (checkpointing.as_ref(), pace.seconds(width));
        let lost = |cost: fn(&Checkpointing, Cores) -> Seconds| {
            stated.map_or(Seconds::ZERO, |stated| cost(stated, width))
        };
        let (ready, unmoved) = match saver.halt {
            Some((_, back)) => {
                (back, back + lost(Checkpointing::recovery) + hazard.expected(stated, width, work))
            }
            None if self.settings.rebalance.is_published() && known.is_some() => {
                (self.now + lost(|stated, _| stated.stop()), saver.promised.max(self.now + work))
            }
            // That it has come so far since its checkpoint without a failure is no longer in doubt.
            None => {
                let unsaved = if self.settings.is_plan() { Seconds::ZERO } else { unsaved };
                let unsaved = unsaved.min(hazard.interval(stated, width));
                let left = hazard.expected(stated, width, work + unsaved)
                    - hazard.unbroken(stated, width, unsaved);
                (self.now + lost(|stated, _| stated.stop()), self.now + left)
            }
        };
        let has_crashed = saver.halt.is_some();
        Runner {
            widths: &job.widths,
            pace,
            checkpointing,
            hazard,
            width,
            unmoved,
            ready,
            has_crashed,
        }
    }
}
