//! Keeps the jobs' masks compact as cores come and go.

use super::Scheduler;
use crate::model::{Action, Cores, JobId, NodeId, RegrantCause};
use crate::policy::place::{Holding, Leeway};

impl Scheduler<'_> {
    /// Lets a node's jobs trade CPUs. A job that is about to start simply starts on its new ones.
    pub(super) fn regroup(&mut self, node: NodeId) {
        let spreads = self.queue.ready().len() == 0;
        if !self.pools[node].take_regrouping_due(spreads) {
            return;
        }
        let is_start = |action: &Action| matches!(action, Action::Start { .. });
        let starting =
            Vec::from_iter(self.actions.iter().filter(|it| is_start(it)).map(Action::job));
        let movable = |&job: &JobId| {
            let running = &self.running[&job];
            let is_new = running.started == self.now && starting.contains(&Some(job));
            let may_move = running.is_adjustable()
                && running.allocation.held > Cores::ZERO
                && (is_new || !self.jobs[job].is_protected());
            let cpus = if may_move { running.allocation.cpus.clone()? } else { return None };
            Some((job, Holding { cpus, is_new }))
        };
        let (jobs, mut holdings): (Vec<JobId>, Vec<Holding>) =
            self.pools[node].jobs.iter().filter_map(movable).unzip();
        let has_classes = self.has_kept_ways
            || jobs.iter().any(|job| self.running[job].allocation.cache.is_some());
        let leeway = Leeway { spreads, crosses_caches: !self.minds_cache && !has_classes };
        self.pools[node].regroup(&mut holdings, leeway);

        for (job, Holding { cpus, is_new }) in jobs.into_iter().zip(holdings) {
            let allocation = &mut self.running_mut(job).allocation;
            if allocation.cpus.replace(cpus.clone()).as_ref() == Some(&cpus) {
                continue;
            }
            if !is_new {
                // It makes way before anything is launched on its former CPUs.
                let first_start = self.actions.iter().position(is_start);
                let latest_own = self.actions.iter().rposition(|action| action.job() == Some(job));
                self.announce(job, RegrantCause::Regrouped);
                if let Some(first_start) = first_start {
                    let place = first_start.max(latest_own.map_or(0, |own| own + 1));
                    self.actions[place..].rotate_right(1);
                }
                continue;
            }
            self.running_mut(job).note_told();
            for action in self.actions.iter_mut().filter(|action| action.job() == Some(job)) {
                if let Action::Start { allocation, .. } | Action::Regrant { allocation, .. } =
                    action
                {
                    allocation.cpus = Some(cpus.clone());
                }
            }
        }
    }
}
