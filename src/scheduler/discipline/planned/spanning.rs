//! Finds several nodes at once for a job of the plan, or keeps them for it.

use std::collections::BTreeMap;

use crate::model::{Allocation, Cores, JobId, NodeId, Seconds};
use crate::policy::order::{Needs, Reservation};
use crate::policy::place::{Claim, Inventory, Resources};
use crate::scheduler::discipline::LOOKAHEAD;
use crate::scheduler::discipline::line::{loss_on, survey};
use crate::scheduler::state::{Proposal, State};

/// The most urgent ready job that spans nodes, if the free cores might reach as far as its turn.
pub fn first_ready(state: &State) -> Option<JobId> {
    if !state.summary().has_spanning_jobs {
        return None;
    }
    let reach = state.pools().values().map(|pool| pool.unheld().0 as usize).sum::<usize>();
    state.queue().ready().take(reach + LOOKAHEAD).find(|&job| state.job(job).spans_nodes())
}

pub fn try_to_start(state: &mut State, job: JobId) -> bool {
    let Some(claim) = place(state, job, &inventory_now(state)) else { return false };
    let shares = claim.iter().map(|share| (share.node, share.cores));
    let allocation = Allocation::new(state.job(job).widths.narrowest(), shares);
    let reason = state.queue().intent(job).reason;
    state.start(&[Proposal { job, allocation, region: None, reason }]).is_ok()
}

/// Reserves the nodes that will be the first to have the job's cores. Without a forecast, the jobs that
/// have run longest are taken to end first, and nothing may pass on those nodes: narrow jobs would
/// otherwise keep it waiting until they have all run.
pub fn reserve(state: &State, job: JobId) -> BTreeMap<NodeId, (JobId, Reservation)> {
    let mut inventory = inventory_now(state);
    let work = state.attempts().iter().filter(|&(&other, _)| !state.job(other).is_service());
    let mut ends = Vec::from_iter(work.map(|(&other, running)| {
        (state.expected_end(other).unwrap_or(Seconds::NEVER), running.started, other)
    }));
    ends.sort_unstable();
    let mut staying = Vec::from_iter(state.pools().values().map(|pool| pool.jobs.len()));
    for (end, _, other) in ends {
        let allocation = &state.running(other).allocation;
        for (node, _) in allocation.shares() {
            let (hardware, before) = (&state.cluster().nodes[node], inventory.free()[node]);
            let memory = state.memory_allowance(other, node) * allocation.part_on(node);
            let freed = Resources { cores: allocation.held_on(node), memory, gpus: 0 };
            staying[node.0 as usize] -= 1;
            let whole =
                Resources { cores: state.pool(node).cores(), memory: hardware.memory, ..before };
            inventory.set(node, if staying[node.0 as usize] == 0 { whole } else { before + freed });
        }
        if let Some(claim) = inventory.place(&state.shape(job), |_| 0.0) {
            let start = if end.is_finite() { end } else { state.now() };
            let spare = |node, taken: Cores| inventory.free()[node].cores.saturating_sub(taken);
            let reservation = |node, taken| (job, Reservation::at(start, spare(node, taken)));
            return claim
                .iter()
                .map(|it| (it.node, reservation(it.node, it.taken.cores)))
                .collect();
        }
    }
    BTreeMap::new()
}

fn inventory_now(state: &State) -> Inventory {
    let mut inventory = Inventory::new(state.cluster(), state.settings().exclusive);
    survey(state, &mut inventory);
    inventory
}

fn place(state: &State, job: JobId, inventory: &Inventory) -> Option<Claim> {
    let width = state.job(job).widths.narrowest();
    inventory.place(&state.shape(job), |node| loss_on(state, job, node, width))
}
