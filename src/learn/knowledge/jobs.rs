//! What the learner keeps of the jobs.

use crate::model::{AppId, Bytes, Cores, Fingerprint, Job};

/// What a job's measurements are stored with. There is one for every job, so it has flags in place
/// of options, which would make it half as large again.
pub struct Tag {
    app: AppId,
    fingerprint: Fingerprint,
    work: f64,
    has_work: bool,
    input: Bytes,
    has_input: bool,
}

impl Tag {
    pub fn of(job: &Job) -> Self {
        Self {
            app: job.app,
            fingerprint: job.fingerprint,
            work: job.work.unwrap_or_default(),
            has_work: job.work.is_some(),
            input: job.input.unwrap_or_default(),
            has_input: job.input.is_some(),
        }
    }

    /// A job that states nothing but what was kept.
    pub fn job(&self) -> Job {
        Job {
            work: self.has_work.then_some(self.work),
            input: self.has_input.then_some(self.input),
            ..Job::new(self.app, self.fingerprint)
        }
    }
}

/// What an app's jobs have in common.
#[derive(Default)]
pub struct Outline {
    pub jobs: usize,
    pub scalable: bool,
    pub narrowest: Option<Cores>,
    inputs: Bytes,
    jobs_with_input: u64,
}

impl Outline {
    pub fn add(&mut self, job: &Job) {
        self.jobs += 1;
        self.scalable |= job.scalable;
        self.narrowest = self.narrowest.into_iter().chain([job.widths.narrowest()]).min();
        self.inputs += job.input.unwrap_or_default();
        self.jobs_with_input += u64::from(job.input.is_some());
    }

    pub fn average_input(&self) -> Option<Bytes> {
        self.inputs.0.checked_div(self.jobs_with_input).map(Bytes)
    }
}
