//! What a family of processes is doing, read from `/proc`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use procfs::process::{Schedstat, SmapsRollup, Stat, StatM};
use procfs::{Current, FromRead, LoadAverage};

use super::machine::files;
use super::process::Pid;
use crate::model::{Bytes, Seconds};

/// Processes that came and went between two readings matter once they used this part of a core.
const NOTABLE_TURNOVER: f64 = 0.2;
/// Most processes map this much of libraries, so it is not worth asking whether some is shared memory.
const USUAL_MAPPINGS: Bytes = Bytes::mebibytes(8);

/// Counters at one moment. Rates come from the difference of two.
#[derive(Debug, Default)]
pub struct Activity {
    pub threads: BTreeMap<Pid, ThreadTimes>,
    pub images: BTreeSet<Image>,
    /// Coarser than the threads' times, but it includes processes that have come and gone.
    pub cpu_time: Seconds,
    /// Private and shared memory. Mapped files are left out, since the kernel can take their pages back.
    pub memory: Bytes,
    /// The most of such files that one process has in memory.
    pub mapped: Bytes,
    /// Each process's part of `memory`. A page that processes share is counted for each.
    holders: Vec<(Pid, Bytes)>,
    pub on_disk: bool,
    pub stopped: bool,
    /// Threads that are runnable right now, on a kernel that keeps no times for them.
    pub untimed_runnable: u32,
    /// Processes that are runnable right now. The parent of another such is left out: it has only
    /// been woken, by CONT for one, and will wait again.
    runnable_processes: u32,
}

/// A process, for as long as it runs one program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Image {
    pub process: Pid,
    /// The address of its environment, which an exec moves.
    environment: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ThreadTimes {
    pub running: Seconds,
    /// Runnable, but with no CPU to run on.
    pub waiting: Seconds,
}

impl Activity {
    /// Of `roots` and their descendants, other than a queue and its jobs.
    pub fn read(roots: impl IntoIterator<Item = Pid>) -> Self {
        let mut activity = Self::default();
        let mut pending: Vec<Pid> = roots.into_iter().collect();
        let mut runnable = BTreeSet::new();
        while let Some(process) = pending.pop() {
            if process.is_detached_queue() {
                continue;
            }
            let Some(stat) = process.stat() else { continue };
            if stat.state == 'R' {
                runnable.insert(process);
                runnable.remove(&Pid(stat.ppid));
            }
            activity.add_process(process, &stat);
            if stat.num_threads == 1 {
                activity.add_thread(process, process);
                pending.extend(process.children_of_only_thread());
            } else {
                process
                    .threads()
                    .into_iter()
                    .for_each(|thread| activity.add_thread(process, thread));
                pending.extend(process.children());
            }
        }
        Self { runnable_processes: runnable.len() as u32, ..activity }
    }

    fn add_process(&mut self, process: Pid, stat: &Stat) {
        self.cpu_time += own_cpu_time(stat) + ticks((stat.cutime + stat.cstime) as f64);
        self.images.insert(Image { process, environment: stat.env_start });
        self.on_disk |= stat.state == 'D';
        self.stopped |= stat.state == 'T';
        if let Ok(pages) = StatM::from_file(format!("/proc/{process}/statm")) {
            let [resident, mut mapped] =
                [pages.resident, pages.shared].map(|pages| Bytes(pages * procfs::page_size()));
            if mapped > USUAL_MAPPINGS {
                let shared = size_in_status(process, "RssShmem:").unwrap_or_default();
                mapped = mapped.saturating_sub(shared);
            }
            let memory = resident.saturating_sub(mapped);
            self.mapped = self.mapped.max(mapped);
            self.memory += memory;
            self.holders.push((process, memory));
        }
    }

    fn add_thread(&mut self, process: Pid, thread: Pid) {
        let folder = format!("/proc/{process}/task/{thread}");
        let nanoseconds = |count: u64| Seconds(count as f64 * 1e-9);
        let times = match Schedstat::from_file(format!("{folder}/schedstat")) {
            Ok(times) => ThreadTimes {
                running: nanoseconds(times.sum_exec_runtime),
                waiting: nanoseconds(times.run_delay),
            },
            Err(_) => {
                let stat = Stat::from_file(format!("{folder}/stat"));
                self.untimed_runnable += u32::from(stat.is_ok_and(|stat| stat.state == 'R'));
                ThreadTimes::default()
            }
        };
        self.threads.insert(thread, times);
    }

    /// The time that threads have spent running and waiting since `earlier`, which was `span` ago.
    pub fn since(&self, earlier: &Self, span: Seconds) -> ThreadTimes {
        let mut total = ThreadTimes::default();
        for (thread, now) in &self.threads {
            let before = earlier.threads.get(thread).copied().unwrap_or_default();
            let running = (now.running - before.running).clamp(Seconds::ZERO, span);
            total.running += running;
            // A wait is booked only when it ends, so it may have begun before the span.
            total.waiting += (now.waiting - before.waiting).clamp(Seconds::ZERO, span - running);
        }
        // A process that has ended leaves its CPU time with its parent, but its waits are lost.
        // Among short-lived ones, as under `make -j`, this moment must stand for the whole span.
        let departed = self.cpu_time - earlier.cpu_time - ticks(1.0) - total.running;
        let mut runnable = self.untimed_runnable;
        if departed > span * NOTABLE_TURNOVER {
            runnable = runnable.max(self.runnable_processes);
        }
        total.running += departed.max(Seconds::ZERO);
        total.waiting = total.waiting.max(span * f64::from(runnable) - total.running);
        total
    }
}

/// How much of a job's memory is counted more than once. Finding out makes the kernel walk the page
/// tables, so it is done only when it could matter, and seldom.
#[derive(Default)]
pub struct Sharing {
    repeated: Bytes,
    /// The processes and their memory at the last look, and the readings since.
    last_look: (usize, Bytes, u32),
}

impl Sharing {
    const NEGLIGIBLE: Bytes = Bytes::mebibytes(64);
    /// Processes write to the pages that they share, and so make them their own.
    const READINGS_BETWEEN_LOOKS: u32 = 30;

    pub fn discount(&mut self, activity: &mut Activity) {
        let largest = activity.holders.iter().map(|&(_, memory)| memory).max().unwrap_or_default();
        if activity.memory - largest < Self::NEGLIGIBLE {
            return;
        }
        let (processes, memory, readings) = &mut self.last_look;
        *readings += 1;
        let has_changed = *processes != activity.holders.len() || activity.memory > *memory * 1.25;
        if has_changed || *readings > Self::READINGS_BETWEEN_LOOKS {
            let excess = |&(process, memory): &(Pid, Bytes)| {
                Some(memory.saturating_sub(proportional_memory(process)?))
            };
            self.repeated = activity.holders.iter().filter_map(excess).sum();
            self.last_look = (activity.holders.len(), activity.memory, 0);
        }
        activity.memory = activity.memory.saturating_sub(self.repeated).max(largest);
    }
}

/// Private and shared memory, with each page divided among the processes that have it.
fn proportional_memory(process: Pid) -> Option<Bytes> {
    let rollup = SmapsRollup::from_file(format!("/proc/{process}/smaps_rollup")).ok()?;
    let sizes = &rollup.memory_map_rollup.0.first()?.extension.map;
    Some(Bytes(sizes.get("Pss_Anon")? + sizes.get("Pss_Shmem")?))
}

fn size_in_status(process: Pid, name: &str) -> Option<Bytes> {
    let status = files::text(Path::new(&format!("/proc/{process}/status")))?;
    files::field(&status, name).map(|kibibytes| Bytes(kibibytes * 1024))
}

/// The most that this process has had in memory since it began to run this program.
pub fn own_peak_memory() -> Bytes {
    size_in_status(Pid::this(), "VmHWM:").unwrap_or_default()
}

/// Of the process's own threads.
pub fn own_cpu_time(stat: &Stat) -> Seconds {
    ticks((stat.utime + stat.stime) as f64)
}

fn ticks(count: f64) -> Seconds {
    Seconds(count / procfs::ticks_per_second() as f64)
}

/// How often a thread has been given a CPU.
pub fn dispatches(thread: Pid) -> u64 {
    Schedstat::from_file(format!("/proc/{thread}/schedstat")).map_or(0, |times| times.pcount)
}

/// Whether any thread on the machine but the caller is runnable at this instant.
pub fn others_are_runnable() -> bool {
    LoadAverage::current().is_ok_and(|load| load.cur > 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_waits_of_processes_that_have_ended_are_told_from_those_that_are_runnable() {
        let runnable = |cpu_time| {
            let now = Activity { cpu_time, runnable_processes: 3, ..Activity::default() };
            let times = now.since(&Activity::default(), Seconds(1.0));
            (times.running + times.waiting).0
        };
        assert!((runnable(Seconds(1.0)) - 3.0).abs() < 1e-9);
        // A job that has only just woken has not been waiting.
        assert!(runnable(Seconds(0.1)) < 0.1);
    }
}
