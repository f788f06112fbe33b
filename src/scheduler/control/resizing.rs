//! Restarts jobs from their checkpoints, at the widths that the rebalancing policy chooses.
//!
//! A move has three steps: the job is asked for a checkpoint, it ends, and it starts again once the
//! jobs that give up cores to it have ended too.

use std::collections::BTreeMap;

use crate::learn::assumed_curve;
use crate::model::{
    CheckpointCause, Checkpointing, Cores, JobId, NodeId, OrderReason, Reason, Seconds, WidthReason,
};
use crate::policy::rebalance::{Method, Pace, RunningJob, Step};
use crate::scheduler::DisciplineKind;
use crate::scheduler::state::{Proposal, Return, Running, State, left_of};

/// While cores are idle, a move that did not pay is weighed again after this part of the time so far.
const BACKOFF: f64 = 0.15;
const SHORTEST_BACKOFF: Seconds = Seconds(0.1);

#[derive(Default)]
pub struct Resizing {
    /// When each node is next worth a look.
    looks: BTreeMap<NodeId, Seconds>,
}

impl Resizing {
    /// Starts the jobs between two attempts, unless they wait for cores that others are giving up.
    pub fn start_returning(&mut self, state: &mut State) {
        self.note_freed(state);
        for victim in state.take_crashed() {
            let node = state.returning()[&victim].node;
            if state.settings().rebalance.moves() && !state.checkpoints().is_resizing(node) {
                self.rebalance(state, node, Some(victim));
            }
        }
        let mut returning = Vec::from_iter(state.returning().clone());
        // Those that grow go last, so that they alone make do with less if cores are missing.
        returning.sort_by_key(|(_, place)| place.to > place.from);
        for (job, Return { node, from, to }) in returning {
            let pool = state.pool(node);
            let free = pool.free().max(pool.unheld().min(from));
            if to > free && state.checkpoints().is_resizing(node) {
                continue;
            }
            let start = |width: Cores| {
                let is_kept = width == from || from == Cores::ZERO;
                let why = if is_kept { WidthReason::Kept } else { WidthReason::Rebalanced };
                Proposal::on(node, job, width, Reason::new(OrderReason::Retry, why))
            };
            let proposal = state.job(job).widths.widest_within(to.min(free)).map(start);
            if proposal.is_none_or(|proposal| state.start(&[proposal]).is_err()) {
                state.requeue(job);
            }
        }
    }

    /// Applies the end rule where cores are free. Returns when to look again.
    pub fn apply_where_due(&mut self, state: &mut State) -> Seconds {
        self.note_freed(state);
        let due = self.looks.iter().filter(|&(_, &due)| due <= state.now());
        for node in Vec::from_iter(due.map(|(&node, _)| node)) {
            if !state.checkpoints().is_resizing(node) {
                self.looks.remove(&node);
                self.rebalance(state, node, None);
            }
        }
        let later = self.looks.values().copied().filter(|&due| due > state.now());
        later.min().unwrap_or(Seconds::NEVER)
    }

    fn note_freed(&mut self, state: &mut State) {
        self.looks.extend(state.take_freed().into_iter().map(|node| (node, state.now())));
    }

    fn rebalance(&mut self, state: &mut State, node: NodeId, victim: Option<JobId>) {
        let is_in_pack = state.discipline() == DisciplineKind::Packs;
        // Cores that jobs are waiting for, or that are about to be asked for, are not spare.
        let are_wanted =
            !is_in_pack && (state.queue().ready().len() > 0 || !state.queue().has_all_jobs());
        if are_wanted || state.queue().is_draining() {
            return;
        }
        let (pool, method) = (state.pool(node), state.settings().rebalance);
        let mut free = if is_in_pack { pool.free() } else { state.headroom(node).free() };
        let most = pool.jobs.len() + 1;
        let (mut jobs, mut running_jobs) = (Vec::with_capacity(most), Vec::with_capacity(most));
        let mut others_end = Seconds::ZERO;
        let mut next_back = Seconds::NEVER;
        for &job in &pool.jobs {
            let running = state.running(job);
            let is_malleable = is_malleable(state, job, Some(running));
            let saver = if is_malleable { state.checkpoints().of(job) } else { None };
            match saver {
                Some(saver) if saver.resumed < state.now() => {
                    jobs.push(job);
                    running_jobs.push(running_job(state, job, running.allocation.width));
                }
                // It is still recovering, or being moved.
                Some(saver) => {
                    next_back = next_back.min(saver.resumed);
                    if method.is_published() {
                        others_end = others_end.max(saver.promised);
                    }
                }
                None if state.job(job).is_service() => {}
                None => others_end = others_end.max(state.expected_end(job).unwrap_or_default()),
            }
        }
        let others = state.returning().iter().filter(|&(&job, _)| Some(job) != victim);
        for (_, back) in others.filter(|(_, back)| back.node == node) {
            free = free.saturating_sub(back.to);
        }
        if let Some(job) = victim {
            let kept = state.returning()[&job].from.min(free);
            let width = state.job(job).widths.widest_within(kept);
            let (Some(width), true) = (width, is_malleable(state, job, None)) else { return };
            free -= width;
            jobs.push(job);
            running_jobs.push(running_job(state, job, width));
        }
        let step = Step {
            running_jobs: &running_jobs,
            free,
            victim: victim.map(|_| running_jobs.len() - 1),
            others_end,
            now: state.now(),
        };
        let is_guess = |running_job: &RunningJob<'_>| {
            std::ptr::eq(running_job.pace.curve, assumed_curve(true))
        };
        let widths = match method {
            _ if running_jobs.is_empty() => None,
            Method::Auto if running_jobs.iter().any(is_guess) => Method::by_guesses(&step),
            _ => method.rebalance(&step),
        };
        let may_grow = |running_job: &RunningJob<'_>| {
            running_job
                .widths
                .next_after(running_job.width)
                .is_some_and(|width| width <= running_job.width + free)
        };
        let is_undecided = !is_in_pack && widths.is_none() && running_jobs.iter().any(may_grow);
        let before = Vec::from_iter(running_jobs.iter().map(|running_job| running_job.width));

        let taken = |widths: &[Cores]| widths.iter().copied().sum::<Cores>();
        let leaves_idle = free + taken(&before) > taken(widths.as_ref().unwrap_or(&before));
        if method == Method::Auto && leaves_idle {
            let patience = || {
                let starts = jobs.iter().filter_map(|job| Some(state.attempts().get(job)?.started));
                ((state.now() - starts.max().unwrap_or(state.now())) * BACKOFF)
                    .max(SHORTEST_BACKOFF)
            };
            let look =
                next_back.min(if is_undecided { state.now() + patience() } else { Seconds::NEVER });
            if look.is_finite() {
                self.looks.insert(node, Seconds(look.0.next_up()));
            }
        }
        for ((job, from), to) in jobs.into_iter().zip(before).zip(widths.into_iter().flatten()) {
            if state.returning().contains_key(&job) {
                state.set_return_width(job, to);
            } else if to != from {
                state.ask(job, CheckpointCause::Resize(to));
            }
        }
    }
}

fn is_malleable(state: &State, id: JobId, running: Option<&Running>) -> bool {
    let job = state.job(id);
    let is_settled = running.is_none_or(|running| {
        running.is_adjustable()
            && !running.is_paused()
            && running.allocation.held == running.allocation.width
    });
    // A plan's times for unknown jobs only order them, and say nothing of what a move gains.
    is_settled
        && !job.widths.is_fixed()
        && (job.scalable || state.discipline() == DisciplineKind::Packs)
        && state.checkpoints().of(id).is_some_and(|saver| !saver.is_deaf())
        && (!state.is_plan() || state.whole(id).curve.is_some())
}

/// A job that is running, or has just crashed, on `width` cores.
fn running_job(state: &State, id: JobId, width: Cores) -> RunningJob<'_> {
    let (job, hazard) = (state.job(id), &state.settings().hazard);
    let saver = state.checkpoints().of(id).expect("a malleable job can checkpoint");
    let (whole, unsaved) = (state.whole(id), state.unsaved(id));
    let savings = state.savings_with(id, unsaved, width, whole.seconds(width));
    let (known, assumed) = (whole.curve, assumed_curve(true));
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
    let checkpointing = state.checkpointing(id);
    let (stated, work) = (checkpointing.as_ref(), pace.seconds(width));
    let lost = |cost: fn(&Checkpointing, Cores) -> Seconds| {
        stated.map_or(Seconds::ZERO, |stated| cost(stated, width))
    };
    let (ready, unmoved) = match saver.halt {
        Some((_, back)) => {
            (back, back + lost(Checkpointing::recovery) + hazard.expected(stated, width, work))
        }
        None if state.settings().rebalance.is_published() && known.is_some() => {
            (state.now() + lost(|stated, _| stated.stop()), saver.promised.max(state.now() + work))
        }
        // That it has come so far since its checkpoint without a failure is no longer in doubt.
        None => {
            let unsaved = if state.is_plan() { Seconds::ZERO } else { unsaved };
            let unsaved = unsaved.min(hazard.interval(stated, width));
            let left = hazard.expected(stated, width, work + unsaved)
                - hazard.unbroken(stated, width, unsaved);
            (state.now() + lost(|stated, _| stated.stop()), state.now() + left)
        }
    };
    let has_crashed = saver.halt.is_some();
    RunningJob {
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
