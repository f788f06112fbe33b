//! Who runs beside whom: the books of it, and the choice of a job that suits a node's crowd.

use std::collections::BTreeMap;

use super::Scheduler;
use super::running::Overlap;
use crate::model::{Cores, JobId, NodeId, OrderReason, Seconds, Vicinity};
use crate::policy::pair::{Candidate, is_worth_joining, loss_beside};

impl Scheduler<'_> {
    /// A replay or a pack teaches nothing, so what is known of neighbours never changes.
    fn minds_crowds(&self) -> bool {
        self.watches() || self.predictions.has_interference()
    }

    /// A job starts to run on its node, or goes on after it gave way to another.
    pub(super) fn join_crowd(&mut self, job: JobId) {
        if !self.minds_crowds() {
            return;
        }
        let running = self.running.get_mut(&job).expect("the job is running");
        running.joined = self.now;
        for (node, cores) in running.allocation.shares() {
            self.pools[node].crowd.add(self.jobs[job].app, cores);
            (self.pools[node].crowd_since, self.pools[node].has_changed) = (self.now, true);
        }
    }

    pub(super) fn leave_crowd(&mut self, job: JobId) {
        if !self.minds_crowds() {
            return;
        }
        let leaving = &self.running[&job];
        let (app, joined) = (self.jobs[job].app, leaving.joined);
        for (node, cores) in leaving.allocation.shares() {
            self.pools[node].crowd.remove(app, cores);
            (self.pools[node].crowd_since, self.pools[node].has_changed) = (self.now, true);
        }
        if !self.watches() || self.settings.is_plan() {
            return;
        }
        let pool = &self.pools[leaving.allocation.node];
        let topology = self.cluster.nodes[leaving.allocation.node].topology.as_ref();
        let vicinity = Vicinity::of(topology, leaving.allocation.cpus.as_ref());
        let mut company: BTreeMap<_, Overlap> = BTreeMap::new();
        for &other in pool.jobs.iter().filter(|&&other| other != job) {
            let staying = self.running.get_mut(&other).expect("a pool lists running jobs");
            if !staying.evicted {
                let near = vicinity.as_ref().zip(staying.allocation.cpus.as_ref());
                let weight =
                    near.map_or(1.0, |(vicinity, cpus)| vicinity.weight(cpus, cpus.count()));
                let time = self.now - staying.joined.max(joined);
                let together = Overlap { time, weighted: time * weight };
                *staying.company.entry(app).or_default() += together;
                *company.entry(self.jobs[other].app).or_default() += together;
            }
        }
        let leaving = self.running_mut(job);
        for (app, together) in company {
            *leaving.company.entry(app).or_default() += together;
        }
    }

    /// Brings the jobs' expected speeds up to date, so that it is known how much of each is left.
    pub(super) fn note_slowdowns(&mut self, node: NodeId) {
        let pool = &self.pools[node];
        if pool.crowd_since != self.now
            || !(self.minds_cache || self.predictions.has_interference())
        {
            return;
        }
        // Nothing is left to decide that would ask how far a job is.
        if self.settings.is_plan() && self.queue.unfinished_count() == self.running.len() {
            return;
        }
        let jobs =
            Vec::from_iter(pool.jobs.iter().copied().filter(|job| !self.running[job].evicted));
        let tenants = Vec::from_iter(
            jobs.iter().map(|job| (&self.jobs[*job], &self.running[job].allocation)),
        );
        let slowdowns = self.predictions.slowdowns(self.cluster, node, &tenants);
        let now = self.now;
        for (job, slowdown) in jobs.into_iter().zip(slowdowns) {
            self.running_mut(job).slow_down(now, slowdown);
        }
    }

    pub(super) fn is_welcome(&self, job: JobId, node: NodeId, width: Cores) -> bool {
        let pool = &self.pools[node];
        self.predictions.interference(pool.machine).is_none_or(|interference| {
            let app = self.jobs[job].app;
            // Waiting for a service to end cannot help.
            is_worth_joining(interference, &pool.crowd, app, width)
                || !self.has_work_underway()
                    && loss_beside(interference, &pool.crowd, app).is_finite()
        })
    }

    /// Why a job goes before `due`.
    pub(super) fn reason_to_pass(&self, due: JobId, node: NodeId) -> OrderReason {
        match self.predictions.interference(self.pools[node].machine) {
            Some(_) => OrderReason::Suits(due),
            None => OrderReason::Explores,
        }
    }

    /// The job to try next on `node`, where `due` is next by urgency. The leading job of each app
    /// competes with it, if that fits in `free` cores and `due` can spare the time.
    pub(super) fn best_suited(&self, due: JobId, node: NodeId, free: Cores) -> JobId {
        let pool = &self.pools[node];
        let Some((mix, end)) = &self.mixing else { return due };
        let interference =
            self.predictions.interference(pool.machine).or(self.predictions.hunch.as_deref());
        let Some(interference) = interference else { return due };
        if free == Cores::ZERO || pool.crowd.is_empty() {
            return due;
        }
        let fits = |&job: &JobId| job != due && self.queue.intent(job).width <= free;
        let jobs: Vec<JobId> =
            std::iter::once(due).chain(self.queue.leaders().filter(fits)).collect();
        let candidate = |&job: &JobId| Candidate {
            app: self.jobs[job].app,
            seconds: self.task(job, node).seconds(self.queue.intent(job).width),
        };
        let chain = candidate(&due).seconds + self.queue.intent(due).downstream;
        let slack = (*end - self.now - chain).max(Seconds::ZERO);
        jobs[mix.pick(interference, &pool.crowd, jobs.iter().map(candidate), slack)]
    }
}
