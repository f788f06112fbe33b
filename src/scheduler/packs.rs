//! Runs jobs in packs: those of a node start together, with widths that minimise their last expected
//! finish, and the next pack starts when all have ended.

use std::cmp::Reverse;

use super::Scheduler;
use super::queue::Intent;
use crate::model::{Bytes, Cores, JobId, NodeId, OrderReason, Reason, Seconds, WidthReason};
use crate::policy::rebalance::{Pace, Runner};

impl Scheduler<'_> {
    /// The published rules are defined on packs. The plan knows nothing of failures, so it too gives
    /// way to a pack where they are expected, and all jobs can start at once and be moved later.
    pub(super) fn suits_packs(&self) -> bool {
        let settings = &self.settings;
        let is_plain = settings.line.is_none()
            && settings.timeshare.is_none()
            && !(settings.starts_together() || settings.exclusive || settings.slots.is_some())
            && !settings.is_trial()
            && !(self.minds_cache || self.has_targets || self.predictions.has_interference());
        let may_pack = settings.hazard.exists() && is_plain && self.pools.len() == 1;
        let jobs = || self.jobs.iter().filter(|&(id, _)| !self.queue.has_finished(id));
        settings.rebalance.is_published()
            || may_pack
                && jobs().all(|(id, job)| {
                    job.checkpointing().is_some()
                        && job.after.is_empty()
                        && job.arrival == Seconds::ZERO
                        && self.task(id, NodeId(0)).is_known()
                })
                && jobs().any(|(_, job)| !job.widths.is_fixed())
                && jobs().map(|(_, job)| job.widths.narrowest().as_f64()).sum::<f64>()
                    <= self.largest_node.as_f64()
    }

    /// Jobs of like length share a pack, so that few cores wait for its last.
    pub(super) fn rank_for_packs(&mut self) {
        let length =
            |job: JobId| self.task(job, NodeId(0)).seconds(self.jobs[job].widths.narrowest());
        let mut jobs = Vec::from_iter(self.jobs.ids());
        jobs.sort_by_cached_key(|&job| Reverse(length(job)));
        let intent = |(job, rank)| (job, Intent { rank, ..self.queue.intent(job) });
        let intents = Vec::from_iter(jobs.into_iter().zip(0..).map(intent));
        self.queue.adopt(intents);
    }

    /// A job has lost its place, and waits for another.
    pub(super) fn displace(&mut self, job: JobId) {
        self.queue.make_ready(job);
        self.displaced.extend(self.is_packed.then_some(job));
    }

    pub(super) fn start_packs(&mut self) {
        // These belong to a pack that has begun.
        for job in std::mem::take(&mut self.displaced) {
            let width = self.jobs[job].widths.narrowest();
            let has_room = |&node: &NodeId| {
                self.pools[node].free() >= width && self.is_possible(job, node, width)
            };
            match self.pools.ids().find(has_room) {
                _ if !self.queue.is_ready(job) => {}
                Some(node) => {
                    self.start_in_pack(job, node, width);
                    self.look_again(node);
                }
                None => drop(self.displaced.insert(job)),
            }
        }
        if self.queue.ready().len() == 0 {
            return;
        }
        let is_empty = |&node: &NodeId| {
            let pool = &self.pools[node];
            let is_kept = self.moves.is_awaited(node) || self.is_at_ceiling(node);
            pool.jobs.is_empty() && pool.cores() > Cores::ZERO && !is_kept
        };
        let empty = Vec::from_iter(self.pools.ids().filter(is_empty));
        for (index, &node) in empty.iter().enumerate() {
            let share = self.queue.ready().len().div_ceil(empty.len() - index);
            let (jobs, cores) = self.form_pack(node, share.min(self.open_slots()));
            let runners = Vec::from_iter(jobs.iter().map(|&job| self.newcomer(job, node)));
            let widths = self.settings.rebalance.allocate(&runners, cores);
            jobs.into_iter()
                .zip(widths)
                .for_each(|(job, width)| self.start_in_pack(job, node, width));
        }
    }

    /// Up to `most` of the ready jobs, and the cores that they have between them.
    fn form_pack(&self, node: NodeId, most: usize) -> (Vec<JobId>, Cores) {
        let pool = &self.pools[node];
        let fits = |&job: &JobId| self.jobs[job].widths.narrowest() <= pool.cores();
        let (mut jobs, mut cores, mut memory) = (Vec::new(), Cores::ZERO, Bytes::ZERO);
        for job in self.queue.ready().filter(fits).take(most) {
            let width = self.jobs[job].widths.narrowest();
            memory += self.memory_allowance(job, node);
            // On an empty node waiting cannot help, whatever other people's work has left of it.
            if !jobs.is_empty() && (cores + width > pool.free() || memory > pool.memory()) {
                break;
            }
            cores += width;
            jobs.push(job);
        }
        (jobs, cores.max(pool.free()))
    }

    fn newcomer(&self, id: JobId, node: NodeId) -> Runner<'_> {
        let task = self.task(id, node);
        let (curve, size) =
            task.expectation.curve.unwrap_or((&self.checkpoints.assumed, task.guess.0));
        Runner {
            widths: &self.jobs[id].widths,
            pace: Pace { curve, size },
            checkpointing: self.checkpointing(id),
            hazard: &self.settings.hazard,
            width: Cores::ZERO,
            unmoved: Seconds::NEVER,
            ready: self.now,
            has_crashed: false,
        }
    }

    fn start_in_pack(&mut self, job: JobId, node: NodeId, width: Cores) {
        let is_fixed = self.jobs[job].widths.is_fixed();
        let why = if is_fixed { WidthReason::Fixed } else { WidthReason::Divided };
        self.start_on(job, node, width, Reason::new(OrderReason::Together, why));
    }
}
