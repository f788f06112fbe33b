//! Sums over a run's jobs. They take the same space however many jobs there are, so a stream keeps
//! them for the jobs that it forgets.

use std::collections::BTreeMap;

use super::{Listing, Progress};
use crate::model::{Cores, Seconds, Status};

/// A job is light if it uses less CPU time than this, which is little more than starting takes.
const LIGHT_CPU_TIME: Seconds = Seconds(0.01);
/// A light job may take this long on a crowded machine. One that takes longer waits for something.
const LIGHT_TIME: Seconds = Seconds(0.5);
/// A light job that ends within this time cannot have waited for much.
const BRIEF_TIME: Seconds = Seconds(0.05);
/// A job that keeps this many times its width busy runs threads that it was not given.
const OVERUSE: f64 = 1.4;
const MOST_RETRIES_NAMED: usize = 20;
const MOST_THREADED_APPS: usize = 64;

#[derive(Clone, Debug, Default)]
pub struct Totals {
    pub counts: BTreeMap<Status, usize>,
    /// The sum of the fingerprints of the jobs that started, which is the same in any order.
    pub fingerprints: u64,
    pub cpu_time: Seconds,
    /// The running time of the jobs whose cost is known, and of the others.
    pub measured: Seconds,
    pub unmeasured: Seconds,
    /// How many jobs waited too long for their CPUs to be timed, and their running time.
    pub starved_jobs: usize,
    pub starved: Seconds,
    pub light: LightJobs,
    /// The CPU time of the jobs that ran extra threads and had no `{cores}`, by app.
    pub threaded: BTreeMap<String, Seconds>,
    pub longest: Option<Longest>,
    /// How many jobs succeeded after a failure, and the first of them.
    pub retried_jobs: usize,
    pub retried: Vec<Retried>,
}

/// The jobs that did little more than start and end.
#[derive(Clone, Copy, Debug, Default)]
pub struct LightJobs {
    pub count: usize,
    /// How many of them ended at once.
    pub brief: usize,
    pub running: Seconds,
    pub cpu_time: Seconds,
    /// The running time of those that had no core of their own.
    pub sharing: Seconds,
}

#[derive(Clone, Debug)]
pub struct Longest {
    pub name: String,
    pub running: Seconds,
    pub cpu_time: Seconds,
    pub scalable: bool,
}

#[derive(Clone, Debug)]
pub struct Retried {
    pub name: String,
    pub attempts: u32,
}

impl Totals {
    pub(super) fn add(&mut self, listing: &Listing, job: &Progress) {
        *self.counts.entry(job.status).or_default() += 1;
        if job.attempts > 0 {
            self.fingerprints = self.fingerprints.wrapping_add(listing.fingerprint.0);
        }
        if job.needed_a_retry() {
            self.retried_jobs += 1;
            if self.retried.len() < MOST_RETRIES_NAMED {
                self.retried.push(Retried { name: listing.name.clone(), attempts: job.attempts });
            }
        }
        let (Some(cost), Some(running)) = (job.cost, job.running()) else {
            self.unmeasured += job.took().unwrap_or_default();
            return;
        };
        let cpu_time = cost.cpu_time;
        self.cpu_time += cpu_time;
        self.measured += running;
        if listing.service {
            return;
        }
        if job.was_starved {
            self.starved_jobs += 1;
            self.starved += running;
        }
        if running < LIGHT_TIME && cpu_time < LIGHT_CPU_TIME {
            let light = &mut self.light;
            light.count += 1;
            light.brief += usize::from(running < BRIEF_TIME);
            light.running += running;
            light.cpu_time += cpu_time;
            if job.allocation.as_ref().is_some_and(|allocation| allocation.held == Cores::ZERO) {
                light.sharing += running;
            }
        }
        let overflows = job.allocation.as_ref().is_some_and(|allocation| {
            allocation.held > allocation.width
                || cpu_time > running * allocation.width.as_f64() * OVERUSE
        });
        let has_room =
            || self.threaded.len() < MOST_THREADED_APPS || self.threaded.contains_key(&listing.app);
        if overflows && !listing.scalable && has_room() {
            *self.threaded.entry(listing.app.clone()).or_default() += cpu_time;
        }
        if self.longest.as_ref().is_none_or(|longest| longest.running < running) {
            let (name, scalable) = (listing.name.clone(), listing.scalable);
            self.longest = Some(Longest { name, running, cpu_time, scalable });
        }
    }
}
