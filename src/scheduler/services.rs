//! Services: jobs that run for as long as any other does.

use super::Scheduler;
use super::pool::Pool;
use crate::model::{Cores, JobId, NodeId, Status};

impl Scheduler<'_> {
    pub(super) fn end_services_if_due(&mut self) {
        self.services.retain(|&job| !self.queue.has_finished(job));
        if !self.services.is_empty() && self.services.len() >= self.queue.unfinished_count() {
            self.end_services();
        }
    }

    /// Jobs that services leave no place would wait for ever, and the services for them.
    pub(super) fn end_services_if_in_the_way(&mut self) {
        let is_still = !self.services.is_empty()
            && !self.has_work_underway()
            && !self.queue.next_arrival().is_finite()
            && self.deadlines.is_empty()
            && self.running.values().all(|running| running.verdict.is_none());
        // Cores that have failed may come back.
        let is_short =
            |(node, pool): (NodeId, &Pool)| pool.working() < self.cluster.nodes[node].cores;
        if !is_still || self.queue.ready().len() == 0 || self.pools.iter().any(is_short) {
            return;
        }
        let is_shut_out = |job| !self.pools.ids().any(|node| self.has_place(job, node));
        // In a line, one such job may hold up the others.
        let is_stuck = match self.line {
            Some(_) => self.queue.ready().any(is_shut_out),
            None => self.queue.ready().all(is_shut_out),
        };
        if is_stuck {
            self.end_services();
        }
    }

    fn has_place(&self, job: JobId, node: NodeId) -> bool {
        let pool = &self.pools[node];
        let can_run = |width| {
            self.is_possible(job, node, width)
                && (self.cluster.machines.len() > 1
                    || self.task(job, node).seconds(width).is_finite())
                && self.is_welcome(job, node, width)
        };
        !self.is_monopolised(node) && self.jobs[job].widths.up_to(pool.unheld()).any(can_run)
    }

    fn end_services(&mut self) {
        // Closing the queue keeps one that has just failed from being tried again.
        self.close_queue(Status::Skipped);
        for job in Vec::from_iter(self.running.keys().copied()) {
            self.kill(job, Status::Succeeded);
        }
    }

    fn running_services(&self) -> impl Iterator<Item = JobId> + '_ {
        self.services.iter().copied().filter(|job| self.running.contains_key(job))
    }

    /// The running jobs that will end by themselves.
    pub(super) fn work_underway(&self) -> usize {
        self.running.len() - self.running_services().count()
    }

    pub(super) fn has_work_underway(&self) -> bool {
        self.work_underway() > 0
    }

    /// Whether waiting could free nothing more on the node.
    pub(super) fn is_idle(&self, node: NodeId) -> bool {
        self.pools[node].jobs.iter().all(|&job| self.jobs[job].is_service())
    }

    /// The cores that services leave of a node, without meeting other people's work.
    pub(super) fn cores_for_work(&self, node: NodeId) -> Cores {
        let allocations = self.running_services().map(|job| &self.running[&job].allocation);
        let held = allocations
            .filter(|allocation| allocation.node == node)
            .map(|allocation| allocation.held)
            .sum();
        self.pools[node].usable().saturating_sub(held).max(Cores::ONE)
    }
}
