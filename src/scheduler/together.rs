//! Runs a batch as packs in turn, where that ends it sooner than the plan's list does.
//!
//! The jobs of a pack get cores and ways so that they end together. A list cannot do that, but it
//! leaves no core waiting for a straggler.

use super::Scheduler;
use super::rounds::Pack;
use crate::model::{Cache, JobId, OrderReason, Seconds};
use crate::policy::split::shares::packs;

/// Forming packs takes more than linear time, and in a longer list little is lost at the ends.
const MOST_PACKED: usize = 256;

impl Scheduler<'_> {
    /// Returns whether packs have the cores, so that nothing else may start.
    pub(super) fn start_together(&mut self) -> bool {
        if !self.running.is_empty() {
            return self.is_in_packs;
        }
        self.packs_ahead.retain(|pack| pack.iter().all(|&job| self.queue.is_ready(job)));
        if self.packs_ahead.is_empty() {
            self.packs_ahead = self.form_packs().unwrap_or_default();
        }
        let packs = self.packs_ahead.last().map(|jobs| self.propose(jobs)).unwrap_or_default();
        packs.into_iter().for_each(|pack| self.start_pack(pack, OrderReason::Together));
        self.packs_ahead.pop();
        self.is_in_packs = !self.running.is_empty();
        self.is_in_packs
    }

    /// The last is the first to run.
    fn form_packs(&mut self) -> Option<Vec<Vec<JobId>>> {
        let can_split = self.pools.values().any(|pool| pool.cache != Cache::Shared);
        let count = self.queue.ready().len();
        let is_whole_batch = count == self.queue.unfinished_count() && count <= MOST_PACKED;
        // A pack with a service in it would never end.
        let is_limited =
            self.settings.exclusive || self.open_slots() < count || !self.services.is_empty();
        let is_trial = self.settings.is_trial();
        if !(can_split || self.minds_cache) || !is_whole_batch || is_limited || is_trial {
            return None;
        }
        let jobs = Vec::from_iter(self.queue.ready());
        let is_plain = |&job: &JobId| {
            let task = self.task(job, self.sites.by_type()[0].node);
            task.is_known() && !task.expectation.sleeps()
        };
        if !jobs.iter().all(is_plain) {
            return None;
        }
        let mut turns = match self.sites.for_jobs(count) {
            [site] => {
                let room = (self.free_on(site), self.cache_of(site));
                let (indices, _) = self.pose(site.node, &jobs, Some(site), room, packs);
                let pack =
                    |indices: Vec<usize>| indices.into_iter().map(|index| jobs[index]).collect();
                indices.into_iter().rev().map(pack).collect()
            }
            _ => vec![jobs.clone()],
        };
        // Proposals are for the makespan only while packs take turns.
        std::mem::swap(&mut self.packs_ahead, &mut turns);
        let length: Seconds = self.packs_ahead.iter().map(|pack| self.length_of(pack)).sum();
        let at_once = if self.packs_ahead.len() == 1 { length } else { self.length_of(&jobs) };
        std::mem::swap(&mut self.packs_ahead, &mut turns);
        let (turns, length) =
            if at_once <= length { (vec![jobs], at_once) } else { (turns, length) };

        // The list's length is only an estimate when the cache matters, so it must win clearly
        // against a partition that is known to work.
        let margin = match (self.minds_cache, at_once.is_finite()) {
            (false, _) => 0.999,
            (true, false) => 1.0,
            (true, true) if self.sites.for_jobs(count).len() == 1 => f64::INFINITY,
            (true, true) => 1.1,
        };
        (length < self.listed_length * margin).then_some(turns)
    }

    /// Endless if they cannot all start at once.
    fn length_of(&self, jobs: &[JobId]) -> Seconds {
        let packs = self.propose(jobs);
        let is_whole = packs.iter().map(Pack::len).sum::<usize>() == jobs.len();
        packs.iter().map(Pack::length).max().filter(|_| is_whole).unwrap_or(Seconds::NEVER)
    }
}
