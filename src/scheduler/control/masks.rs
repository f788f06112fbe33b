//! Keeps the jobs' masks compact as cores come and go.

use crate::model::{Cores, JobId, NodeId};
use crate::policy::place::{Holding, Leeway};
use crate::scheduler::state::State;

/// Lets a node's jobs trade CPUs.
pub fn regroup(state: &mut State, node: NodeId) {
    let spreads = state.queue().ready().len() == 0;
    if !state.take_regrouping_due(node, spreads) {
        return;
    }
    let starting = Vec::from_iter(state.starting());
    let movable = |&job: &JobId| {
        let running = state.running(job);
        let is_new = running.started == state.now() && starting.contains(&job);
        let may_move = running.is_adjustable()
            && running.allocation.held > Cores::ZERO
            && (is_new || !state.job(job).is_protected());
        let cpus = if may_move { running.allocation.cpus.clone()? } else { return None };
        Some((job, Holding { cpus, is_new }))
    };
    let (jobs, holdings): (Vec<JobId>, _) =
        state.pool(node).jobs.iter().filter_map(movable).unzip();
    let has_classes = state.summary().has_reserved_ways
        || jobs.iter().any(|&job| state.running(job).allocation.cache.is_some());
    let leeway = Leeway { spreads, crosses_caches: !state.summary().minds_cache && !has_classes };
    state.regroup(node, &jobs, holdings, leeway);
}
