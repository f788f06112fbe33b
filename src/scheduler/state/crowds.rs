//! Who runs beside whom, and how much that slows each.

use std::collections::BTreeMap;

use super::State;
use super::running::Overlap;
use crate::model::{Cores, JobId, NodeId, Vicinity};
use crate::policy::pair::{is_worth_joining, loss_beside};

impl State {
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
            if running.allocation.gpus().is_empty() {
                self.pools[node].crowd.add(self.jobs[job].app, cores);
            }
            (self.pools[node].crowd_since, self.pools[node].has_changed) = (self.now, true);
        }
    }

    pub(super) fn leave_crowd(&mut self, job: JobId) {
        if !self.minds_crowds() {
            return;
        }
        let leaving = &self.running[&job];
        let (app, joined, gpu) =
            (self.jobs[job].app, leaving.joined, leaving.allocation.first_gpu());
        for (node, cores) in leaving.allocation.shares() {
            if gpu.is_none() {
                self.pools[node].crowd.remove(app, cores);
            }
            (self.pools[node].crowd_since, self.pools[node].has_changed) = (self.now, true);
        }
        if !self.watches() || self.is_plan() {
            return;
        }
        let pool = &self.pools[leaving.allocation.node];
        let topology = self.cluster.nodes[leaving.allocation.node].topology.as_ref();
        let vicinity = match gpu {
            None => Vicinity::of(topology, leaving.allocation.cpus.as_ref()),
            Some(_) => None,
        };
        let mut company: BTreeMap<_, Overlap> = BTreeMap::new();
        for &other in pool.jobs.iter().filter(|&&other| other != job) {
            let staying = self.running.get_mut(&other).expect("a pool lists running jobs");
            if !staying.evicted && staying.allocation.first_gpu() == gpu {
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
    pub fn note_slowdowns(&mut self, node: NodeId) {
        let pool = &self.pools[node];
        if pool.crowd_since != self.now
            || !(self.summary.minds_cache || self.predictions.has_interference())
        {
            return;
        }
        // Nothing is left to decide that would ask how far a job is.
        if self.is_plan() && self.queue.unfinished_count() == self.running.len() {
            return;
        }
        let jobs =
            Vec::from_iter(pool.jobs.iter().copied().filter(|job| !self.running[job].evicted));
        let tenants = Vec::from_iter(
            jobs.iter().map(|job| (&self.jobs[*job], &self.running[job].allocation)),
        );
        let slowdowns = self.predictions.slowdowns(&self.cluster, node, &tenants);
        let now = self.now;
        for (job, slowdown) in jobs.into_iter().zip(slowdowns) {
            self.running_mut(job).slow_down(now, slowdown);
        }
    }

    /// Whether the node would get more done with this job than with its cores idle. Waiting for a
    /// service to end cannot help, so with no other work any job is welcome that the gate lets in.
    pub fn is_welcome(&self, job: JobId, node: NodeId, width: Cores) -> bool {
        let pool = &self.pools[node];
        let is_worth_it = |known| is_worth_joining(known, &pool.crowd, self.jobs[job].app, width);
        let is_gainful = match self.jobs[job].gpus() {
            Some(_) => self
                .stock
                .offer(&self.jobs[job], self.host(node))
                .ok()
                .is_none_or(|it| it.gain > 0.0),
            None => self.predictions.interference(pool.machine).is_none_or(is_worth_it),
        };
        is_gainful || !self.has_work_underway()
    }

    /// The speed that a job and a typical one on `node` would lose between them.
    pub fn loss_on(&self, job: JobId, node: NodeId) -> f64 {
        let pool = &self.pools[node];
        if pool.crowd.is_empty() || self.jobs[job].gpus().is_some() {
            return 0.0;
        }
        let known = self.predictions.interference(pool.machine);
        known.map_or(0.0, |known| loss_beside(known, &pool.crowd, self.jobs[job].app))
    }
}
