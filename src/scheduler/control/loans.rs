//! Lends idle cores to stretched jobs, and takes them back for jobs that have a better claim.
//!
//! A program fixes its threads at launch, but its mask can change. A job that starts with eight threads
//! on two cores can use six more when its neighbours end, and that takes no estimate of any length.
//!
//! Loans are struck from the books before each decision and made afresh after it, so no other rule has
//! to know of them. A job hears of this only if it ends up with other cores than it had.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{Cores, JobId, NodeId};
use crate::scheduler::state::State;

#[derive(Default)]
pub struct Loans {
    /// The nodes on which nothing has changed, so that their loans stand in this decision.
    standing: BTreeSet<NodeId>,
}

impl Loans {
    pub fn recall(&mut self, state: &mut State) {
        self.standing.clear();
        let are_wanted = state.queue().ready().len() > 0 || !state.returning().is_empty();
        for (node, jobs) in state.stretched().clone() {
            if are_wanted || state.pool(node).unsettled {
                jobs.into_iter().for_each(|job| state.recall_loan(job));
            } else {
                self.standing.insert(node);
            }
        }
    }

    pub fn lend(&self, state: &mut State) {
        for (node, jobs) in state.stretched().clone() {
            if !self.standing.contains(&node) {
                lend_on(state, node, &jobs);
            }
        }
    }
}

fn lend_on(state: &mut State, node: NodeId, jobs: &[JobId]) {
    let loans = share_out(state, state.headroom(node).free(), jobs);
    // Each first takes what it had of the CPUs, so that no other job's loan displaces it.
    for (&job, &loan) in &loans {
        let had = state.running(job).last_told().1.cloned();
        state.lend(job, loan, had.as_ref());
    }
    for (&job, &loan) in &loans {
        state.lend(job, loan - state.running(job).loan(), None);
    }
    jobs.iter().for_each(|&job| state.announce_loan(job));
}

/// The cores go in proportion to the jobs' own: first for threads that were seen to wait, and
/// then for any.
fn share_out(state: &State, mut idle: Cores, jobs: &[JobId]) -> BTreeMap<JobId, Cores> {
    let mut loans: BTreeMap<JobId, Cores> = BTreeMap::new();
    let is_able = |job: &&JobId| {
        let running = state.running(**job);
        running.is_adjustable()
            && !running.evicted
            && running.allocation.held >= running.allocation.granted()
    };
    for is_for_waiting_threads in [true, false] {
        let lacks = |job: &JobId, loan: Cores| {
            let running = state.running(*job);
            let shown =
                if is_for_waiting_threads { running.core_demand.need() } else { Cores(u32::MAX) };
            shown.min(running.allocation.width).saturating_sub(running.allocation.held + loan)
        };
        while idle > Cores::ZERO {
            let loan = |job: &JobId| loans.get(job).copied().unwrap_or_default();
            let hungry =
                jobs.iter().filter(is_able).filter(|job| lacks(job, loan(job)) > Cores::ZERO);
            let hungry =
                Vec::from_iter(hungry.map(|job| (job, state.running(*job).allocation.granted())));
            let (total, round): (Cores, _) = (hungry.iter().map(|&(_, own)| own).sum(), idle);
            if hungry.is_empty() {
                break;
            }
            for (job, own) in hungry {
                let loan = loans.entry(*job).or_default();
                let part = Cores((round.as_f64() * own.as_f64() / total.as_f64()) as u32);
                let more = part.max(Cores::ONE).min(lacks(job, *loan)).min(idle);
                (*loan, idle) = (*loan + more, idle - more);
            }
        }
    }
    loans
}
