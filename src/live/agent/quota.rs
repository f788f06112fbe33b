//! Keeps jobs from using up the threads that they need themselves, and the agent's descriptors.

use std::time::{Duration, Instant};

use crate::linux::limits::{spare_descriptors, spare_threads};
use crate::linux::machine::Machine;

/// A shell and a short pipeline.
const FIRST_GUESS: u64 = 4;
/// One job with very many threads says little about the next.
const LARGEST_GUESS: u64 = 64;
/// For the master's threads, and the commands that ask for checkpoints.
const KEPT_THREADS: u64 = 4;
/// For starting a job, and for reading `/proc`.
const KEPT_DESCRIPTORS: usize = 32;
const BETWEEN_COUNTS: Duration = Duration::from_secs(1);

pub struct Quota {
    /// How many threads all jobs may have. `None` if no limit is near.
    threads: Option<u64>,
    counted: Instant,
    /// The threads of a job that has not been sampled.
    guess: u64,
    /// How many the agent may keep open for its jobs' counters and freezer groups.
    pub descriptors: usize,
}

impl Quota {
    pub fn new(machine: &Machine) -> Self {
        Self {
            threads: spare_threads(machine),
            counted: Instant::now(),
            guess: FIRST_GUESS,
            descriptors: spare_descriptors().saturating_sub(KEPT_DESCRIPTORS) / 2,
        }
    }

    /// Whether one more job would leave all of them the threads that they are likely to start. A job
    /// that cannot fork fails, where one that is not started only waits.
    ///
    /// `jobs` has the most threads that each running job was seen with, or zero.
    pub fn admits(&mut self, machine: &Machine, jobs: impl Iterator<Item = u64> + Clone) -> bool {
        let Some(threads) = &mut self.threads else { return true };
        let seen = jobs.clone().filter(|&threads| threads > 0);
        if let count @ 1.. = seen.clone().count() as u64 {
            self.guess = seen.sum::<u64>().div_ceil(count).min(LARGEST_GUESS);
        }
        let taken: u64 = jobs.map(|threads| if threads > 0 { threads } else { self.guess }).sum();
        let needed = taken + self.guess + KEPT_THREADS;
        // The user's other processes may have ended.
        if needed > *threads && self.counted.elapsed() >= BETWEEN_COUNTS {
            *threads = spare_threads(machine).map_or(u64::MAX, |spare| spare + taken);
            self.counted = Instant::now();
        }
        taken == 0 || needed <= *threads
    }
}
