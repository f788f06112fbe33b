//! How much memory a job needed, and whether the kernel killed it for want of more.

use std::time::{Duration, Instant};

use crate::linux::activity::{Activity, own_peak_memory};
use crate::linux::machine::Machine;
use crate::linux::process::Reaped;
use crate::model::{Bytes, Exit};

/// The kernel's counts of resident pages are this inexact.
const INEXACTNESS: f64 = 1.1;
/// A program such as `make` gives up within this time of losing a child.
const PROMPTLY: Duration = Duration::from_secs(5);
const FRESH: Duration = Duration::from_secs(1);

/// The kernel's counters that belong to no one job.
pub struct MemoryWatch {
    read_at: Instant,
    kills: u64,
    /// When each kill was noticed that has not been put down to a job.
    unclaimed: Vec<Instant>,
    /// All that page faults on the machine have been given in huge pages.
    huge_pages: Bytes,
    /// A process begins with the peak of the one that started it.
    own_peak: Bytes,
}

impl MemoryWatch {
    pub fn new(machine: &Machine) -> Self {
        let (kills, unclaimed, huge_pages, own_peak) = Default::default();
        let mut watch = Self { read_at: Instant::now(), kills, unclaimed, huge_pages, own_peak };
        watch.refresh(machine);
        watch.unclaimed.clear();
        watch
    }

    pub fn refresh(&mut self, machine: &Machine) {
        const MOST_KEPT: u64 = 1024;
        let counters = machine.memory_counters();
        let news = counters.kills.saturating_sub(self.kills).min(MOST_KEPT);
        self.read_at = Instant::now();
        self.unclaimed.extend((0..news).map(|_| self.read_at));
        self.unclaimed.drain(..self.unclaimed.len().saturating_sub(MOST_KEPT as usize));
        self.kills = self.kills.max(counters.kills);
        (self.huge_pages, self.own_peak) = (counters.huge_pages, own_peak_memory());
    }

    /// For a job that is about to start.
    pub fn footprint(&mut self, machine: &Machine) -> Footprint {
        if self.read_at.elapsed() > FRESH {
            self.refresh(machine);
        }
        Footprint { huge_pages_before: self.huge_pages, ..Footprint::default() }
    }

    /// Whether the end of a job that failed is explained by a kill during its run, which then
    /// explains no other. The kernel does not say whom it killed, but it chooses the largest.
    pub fn claim_kill(&mut self, exit: Exit, started: Instant, is_largest: bool) -> bool {
        let is_by_kill = exit.code() == Exit::Signal(libc::SIGKILL).code();
        let explains = |&noticed: &Instant| {
            noticed > started && (is_by_kill || is_largest && noticed.elapsed() < PROMPTLY)
        };
        let found = self.unclaimed.iter().position(explains);
        found.map(|place| self.unclaimed.remove(place)).is_some()
    }
}

/// What is known of one job's memory.
#[derive(Default)]
pub struct Footprint {
    /// The most that a sample has shown.
    sampled: Bytes,
    /// The most of files that one of its processes was seen to have mapped.
    mapped: Bytes,
    /// The kernel's peak for its largest process, with mapped files.
    resident: Bytes,
    faults: u64,
    huge_pages_before: Bytes,
}

impl Footprint {
    pub fn observe(&mut self, activity: &Activity) {
        self.sampled = self.sampled.max(activity.memory);
        self.mapped = self.mapped.max(activity.mapped);
    }

    pub fn note_reaped(&mut self, reaped: &Reaped) {
        self.resident = self.resident.max(reaped.peak_memory);
        self.faults += reaped.faults;
    }

    /// Whether the kernel's peak is the job's own, and not the one that it inherited.
    pub fn is_notable(&self, watch: &MemoryWatch) -> bool {
        self.resident > watch.own_peak * INEXACTNESS
    }

    /// The most that it held, without mapped files.
    ///
    /// Samples miss a brief peak. The kernel's figure has it, but counts mapped files too. Those that
    /// were seen are taken off. Those that were not are told by the page faults: memory of a job's
    /// own takes one for each page, and a file only one for many.
    pub fn peak(&self, watch: &MemoryWatch) -> Bytes {
        let small_pages = Bytes(self.faults.saturating_mul(procfs::page_size()));
        let unseen = if self.is_notable(watch) {
            let huge_pages = watch.huge_pages.saturating_sub(self.huge_pages_before);
            self.resident.saturating_sub(self.mapped).min(small_pages + huge_pages)
        } else if self.sampled == Bytes::ZERO {
            self.resident.min(small_pages)
        } else {
            Bytes::ZERO
        };
        self.sampled.max(unseen)
    }

    /// For a job that ran out of memory, by when the kernel had taken back the pages of its files.
    pub fn last_peak(&self) -> Bytes {
        self.sampled.max(self.resident)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn watch(unclaimed: Vec<Instant>) -> MemoryWatch {
        let (huge_pages, own_peak) = (Bytes::ZERO, Bytes::mebibytes(10));
        MemoryWatch { read_at: Instant::now(), kills: 0, unclaimed, huge_pages, own_peak }
    }

    #[test]
    fn a_kill_explains_the_end_of_one_job_that_was_running() {
        let (started, step) = (Instant::now(), Duration::from_millis(1));
        let mut watch = watch(vec![started + step; 2]);
        assert!(!watch.claim_kill(Exit::Signal(9), started + step * 2, true));
        assert!(!watch.claim_kill(Exit::Code(2), started, false));
        assert!(watch.claim_kill(Exit::Code(2), started, true));
        assert!(watch.claim_kill(Exit::Code(137), started, false));
        assert!(!watch.claim_kill(Exit::Signal(9), started, true));
    }

    #[test]
    fn a_peak_that_no_sample_saw_counts_if_it_came_in_huge_pages() {
        let resident = Bytes::mebibytes(500);
        let footprint = Footprint { resident, faults: 250, ..Footprint::default() };
        assert!(footprint.peak(&watch(Vec::new())) < Bytes::mebibytes(20));
        let watch = MemoryWatch { huge_pages: resident, ..watch(Vec::new()) };
        assert_eq!(footprint.peak(&watch), resident);
    }
}
