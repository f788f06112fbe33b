//! One step of profiling.

use crate::model::{Cores, IdVec, Job, JobId, Kernel, Particulars, Seconds, Widths};

/// Jobs that start together, and at most one kernel, which lasts as long as they do.
#[derive(Clone, Debug, PartialEq)]
pub struct Trial {
    pub parts: Vec<Part>,
    pub kernel: Option<(Kernel, Cores)>,
    /// The only job is confined to so many ways of the cache.
    pub ways: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Part {
    pub job: JobId,
    pub width: Cores,
    /// A short job runs several times in a row, so that a long one has it beside it throughout.
    pub runs: u32,
    /// End it after this long, and judge it by its progress.
    pub window: Option<Seconds>,
}

impl Trial {
    /// A small batch for the scheduler, without the kernel, and the job of `batch` behind each of its
    /// jobs. None may take longer than `limit`.
    pub fn jobs(
        &self,
        batch: &IdVec<JobId, Job>,
        limit: Seconds,
    ) -> (IdVec<JobId, Job>, IdVec<JobId, JobId>) {
        let (mut jobs, mut originals): (IdVec<JobId, Job>, IdVec<JobId, JobId>) =
            Default::default();
        for part in &self.parts {
            let original = &batch[part.job];
            let timeout = [original.timeout, part.window, Some(limit)].into_iter().flatten().min();
            let mut after = Vec::new();
            for _ in 0..part.runs {
                let (widths, arrival) = (Widths::exactly(part.width), Seconds::ZERO);
                after = vec![jobs.push(Job {
                    widths,
                    after,
                    retries: 0,
                    timeout,
                    arrival,
                    // Holding neighbours back for a target, or checkpoints, would spoil the measurement.
                    particulars: original.particulars.as_deref().map(|stated| {
                        Particulars { target: None, checkpointing: None, ..stated.clone() }.into()
                    }),
                    ..original.clone()
                })];
                originals.push(part.job);
            }
        }
        (jobs, originals)
    }
}
