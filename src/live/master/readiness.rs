//! Follows a run to tell when each job has no more jobs to wait for, so that its files can be measured.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{Action, IdVec, Job, JobId, Status};

#[derive(Default)]
pub struct Readiness {
    services: BTreeSet<JobId>,
    /// The jobs that still wait for each job.
    dependents: BTreeMap<JobId, Vec<JobId>>,
    /// How many jobs each still waits for.
    unmet: BTreeMap<JobId, usize>,
}

impl Readiness {
    /// No job that is to run may wait for one that an earlier run finished.
    pub fn new(jobs: &IdVec<JobId, Job>) -> Self {
        let mut readiness = Self::default();
        readiness.services.extend(jobs.ids().filter(|&id| jobs[id].is_service()));
        for (id, job) in jobs.iter().filter(|(_, job)| !job.after.is_empty()) {
            readiness.unmet.insert(id, job.after.len());
            for &earlier in &job.after {
                readiness.dependents.entry(earlier).or_default().push(id);
            }
        }
        readiness
    }

    /// Returns the jobs whose wait `action` ends.
    pub fn follow(&mut self, action: &Action) -> Vec<JobId> {
        let awaited = match action {
            Action::Conclude { attempt, status: Status::Succeeded, .. } => attempt.job,
            Action::Start { attempt, .. } if self.services.contains(&attempt.job) => attempt.job,
            _ => return Vec::new(),
        };
        let mut dependents = self.dependents.remove(&awaited).unwrap_or_default();
        dependents.retain(|job| {
            let unmet = self.unmet.get_mut(job).expect("it waits");
            *unmet -= 1;
            *unmet == 0
        });
        dependents
    }
}
