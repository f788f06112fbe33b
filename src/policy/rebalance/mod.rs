//! Moves cores among jobs that can restart at another width, after an end or a failure.
//!
//! The published rules are those of Benoit, Pottier and Robert. Each works on the jobs of one node.

mod exact;
mod greedy;
mod method;
mod running_job;
mod shortest_first;
#[cfg(test)]
mod tests;
mod worth;

pub use self::method::Method;
pub use self::running_job::{Pace, RunningJob};
use crate::model::{Cores, Seconds};

/// The state of a node.
pub struct Step<'step> {
    pub running_jobs: &'step [RunningJob<'step>],
    pub free: Cores,
    /// The running job that has just failed. `None` after an end.
    pub victim: Option<usize>,
    /// When the last of the node's other jobs should end.
    pub others_end: Seconds,
    pub now: Seconds,
}

impl Method {
    pub fn is_published(self) -> bool {
        self.rule().is_published
    }

    pub fn moves(self) -> bool {
        self.rule().after_end.or(self.rule().after_failure).is_some()
    }

    /// The widths with which the jobs of a pack start. At their narrowest they fit in `cores`.
    pub fn allocate(self, running_jobs: &[RunningJob<'_>], cores: Cores) -> Vec<Cores> {
        (self.rule().allocate)(running_jobs, cores)
    }

    /// As [`Self::rebalance`] under `auto`, where some job's length is only a guess. None loses cores for that.
    pub fn by_guesses(step: &Step<'_>) -> Option<Vec<Cores>> {
        step.if_changed(worth::from_spare(step))
    }

    /// A width for each running job. `None` if all keep theirs.
    pub fn rebalance(self, step: &Step<'_>) -> Option<Vec<Cores>> {
        let rule = self.rule();
        let last = || step.last_unmoved().max(step.others_end);
        let respond = match step.victim {
            None => rule.after_end,
            // The published rules act only on a failure that delays the whole pack.
            Some(victim) if rule.is_published && step.running_jobs[victim].unmoved < last() => None,
            Some(_) => rule.after_failure,
        }?;
        step.if_changed(respond(step)?)
    }
}

impl Step<'_> {
    fn if_changed(&self, widths: Vec<Cores>) -> Option<Vec<Cores>> {
        self.running_jobs
            .iter()
            .zip(&widths)
            .any(|(running_job, &to)| running_job.width != to)
            .then_some(widths)
    }

    fn cores(&self) -> Cores {
        self.free + self.running_jobs.iter().map(|running_job| running_job.width).sum()
    }

    fn last_unmoved(&self) -> Seconds {
        self.running_jobs.iter().map(|running_job| running_job.unmoved).max().unwrap_or_default()
    }

    fn last_finish(&self, widths: &[Cores]) -> Seconds {
        let each = self
            .running_jobs
            .iter()
            .zip(widths)
            .map(|(running_job, &width)| running_job.finish(width));
        each.max().unwrap_or_default()
    }
}
