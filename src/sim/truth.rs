//! How jobs really behave. The scheduler never sees this.

use rand_chacha::ChaCha8Rng;
use rand_distr::{Distribution, StandardNormal};

use super::random::stream;
use super::telemetry::Signal;
use crate::model::{
    Allocation, AppId, AttemptId, Checkpointing, Cores, Interference, JobId, NodeId, Seconds,
};

pub trait Truth {
    fn app(&self, job: JobId) -> AppId;

    /// The job's phase of this number, as it goes with `allocation` and no neighbours. `None` after the last.
    fn phase(&mut self, attempt: AttemptId, number: usize, allocation: &Allocation) -> Option<Leg>;

    fn interference(&self, node: NodeId) -> Option<&Interference>;

    fn checkpointing(&self, _job: JobId) -> Option<Checkpointing> {
        None
    }

    /// What the job prints in the phase that was last asked for, if it has a target.
    fn signal(&self, _job: JobId) -> Option<Signal> {
        None
    }

    /// An attempt has ended, and had really missed its target for so long.
    fn note_missed(&mut self, _job: JobId, _missed: Seconds) {}

    /// Whether its app may change from one phase to the next.
    fn changes_app(&self, _job: JobId) -> bool {
        false
    }

    /// Whether slowdowns hang on more than the apps of a node: on caches, or on core types.
    fn is_intricate(&self) -> bool {
        false
    }

    /// Of all of a node's jobs, if the truth is intricate.
    fn slowdowns(&self, _node: NodeId, _tenants: &[(JobId, &Allocation)]) -> Vec<f64> {
        Vec::new()
    }

    /// The size of a node on which neighbours count by their cores, and not as one each.
    fn measured_on(&self, _node: NodeId) -> Option<Cores> {
        None
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Leg {
    /// Infinite if the job cannot run so, and fails.
    pub seconds: Seconds,
    /// The mean number that are runnable.
    pub threads: f64,
    /// It lasts as long however slowly the job goes, as a level of a service's load does.
    pub is_by_the_clock: bool,
}

impl Leg {
    pub fn new(seconds: Seconds, threads: f64) -> Self {
        Self { seconds, threads, is_by_the_clock: false }
    }

    /// Of a service, which is ended long before this.
    pub fn endless(threads: f64) -> Self {
        Self { seconds: Seconds(1e15), threads, is_by_the_clock: true }
    }
}

/// How runs of one job differ. It hangs on nothing else, so that all policies meet the same.
#[derive(Clone, Copy, Debug, Default)]
pub struct Noise {
    /// Of the logarithm of a run's time.
    pub deviation: f64,
    /// Of the logarithm of a job's true size over its stated one, which is the same in every run.
    pub size_error: f64,
    pub seed: u64,
    /// How many runs of the batch came before this one.
    pub run: u32,
}

impl Noise {
    /// Its mean is 1.
    pub fn factor(self, attempt: AttemptId) -> f64 {
        if self.deviation == 0.0 {
            return 1.0;
        }
        let seed = self.seed ^ u64::from(self.run) << 48;
        self.draw(&mut stream(seed, u64::from(attempt.number) << 32 | u64::from(attempt.job.0)))
    }

    /// Its mean is 1.
    pub fn size_factor(self, job: JobId) -> f64 {
        // Attempts count from 1, so this stream is no attempt's.
        let origin = AttemptId { job, number: 0 };
        Self { deviation: self.size_error, run: 0, ..self }.factor(origin)
    }

    pub fn draw(self, random: &mut ChaCha8Rng) -> f64 {
        let normal: f64 = StandardNormal.sample(random);
        (self.deviation * (normal - self.deviation / 2.0)).exp()
    }
}
