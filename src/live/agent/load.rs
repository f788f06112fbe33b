//! Finds the CPUs that other people's work is using: their busy time, less what is corun's
//! and what would give way to a job anyway.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use crate::linux::activity::{others_are_runnable, own_cpu_time};
use crate::linux::machine::Machine;
use crate::linux::priority::background_threads;
use crate::linux::process::Pid;
use crate::model::{CpuId, CpuSet, Seconds};

/// Work that shares a CPU with a job gets about half of it.
const FOREIGN_LOAD: f64 = 0.35;
/// The kernel counts in hundredths of a second, so a first look needs a few of those.
const FIRST_LOOK: Duration = Duration::from_millis(50);
const WINDOW: Duration = Duration::from_millis(250);

pub struct LoadWatch {
    window_began: Instant,
    busy: BTreeMap<CpuId, Seconds>,
    /// Jobs' CPU time in this window, spread over their masks.
    ours: BTreeMap<CpuId, Seconds>,
    overhead: Seconds,
    /// The CPU time of each background thread when the window began. They are looked for only while
    /// there is other work.
    background: Option<BTreeMap<Pid, Seconds>>,
    /// For how many windows in a row each CPU has looked foreign.
    streaks: BTreeMap<CpuId, u32>,
    foreign: CpuSet,
}

impl LoadWatch {
    /// Takes a first look, which on an idle machine costs next to nothing.
    pub fn new(machine: &Machine) -> Self {
        let mut watch = Self {
            window_began: Instant::now(),
            busy: busy_times(machine),
            ours: BTreeMap::new(),
            overhead: overhead(),
            background: None,
            streaks: BTreeMap::new(),
            foreign: CpuSet::default(),
        };
        let still_busy = |pause| {
            thread::sleep(Duration::from_millis(pause));
            others_are_runnable()
        };
        if [0, 1, 1, 2].into_iter().all(still_busy) {
            watch.take_background_time();
            thread::sleep(FIRST_LOOK);
            watch.foreign = watch.close_window(machine, 2.0 * FOREIGN_LOAD);
            watch.streaks = watch.foreign.iter().map(|cpu| (cpu, patience())).collect();
        }
        watch
    }

    pub fn book(&mut self, cpus: &CpuSet, cpu_time: Seconds) {
        let share = cpu_time * (1.0 / cpus.count().as_f64());
        cpus.iter().for_each(|cpu| *self.ours.entry(cpu).or_default() += share);
    }

    pub fn foreign(&mut self, machine: &Machine) -> CpuSet {
        if self.window_began.elapsed() >= WINDOW {
            let suspects = self.close_window(machine, FOREIGN_LOAD);
            self.streaks = suspects
                .iter()
                .map(|cpu| (cpu, self.streaks.get(&cpu).unwrap_or(&0) + 1))
                .collect();
            self.foreign = suspects.iter().filter(|cpu| self.streaks[cpu] >= patience()).collect();
        }
        self.foreign.clone()
    }

    /// Returns the CPUs on which other work had at least `threshold` of the time.
    fn close_window(&mut self, machine: &Machine, threshold: f64) -> CpuSet {
        let span =
            Seconds::from(std::mem::replace(&mut self.window_began, Instant::now()).elapsed());
        let before = std::mem::replace(&mut self.busy, busy_times(machine));
        let ours = std::mem::take(&mut self.ours);
        let overhead_before = std::mem::replace(&mut self.overhead, overhead());

        let unexplained = |(&cpu, &busy): (&CpuId, &Seconds)| {
            let ours = ours.get(&cpu).copied().unwrap_or_default();
            (cpu, busy - *before.get(&cpu).unwrap_or(&busy) - ours)
        };
        let mut times: BTreeMap<CpuId, Seconds> = self.busy.iter().map(unexplained).collect();
        let (overhead, least) = (self.overhead - overhead_before, span * threshold);
        if suspects(&times, overhead, least).is_empty() {
            self.background = None;
            return CpuSet::default();
        }
        for (cpu, time) in self.take_background_time() {
            times.entry(cpu).and_modify(|unexplained| *unexplained -= time.min(span));
        }
        suspects(&times, overhead, least)
    }

    /// What each background thread has used since the last call, and where.
    fn take_background_time(&mut self) -> Vec<(CpuId, Seconds)> {
        let threads = background_threads();
        let now = threads.iter().map(|thread| (thread.id, thread.cpu_time)).collect();
        let Some(before) = self.background.replace(now) else { return Vec::new() };
        let since = |id| before.get(&id).copied().unwrap_or_default();
        threads.iter().map(|thread| (thread.cpu, thread.cpu_time - since(thread.id))).collect()
    }
}

/// The CPUs with at `least` so much unexplained time. A wide job may use its CPUs unevenly, but the
/// total is exact, and it limits the suspects.
fn suspects(times: &BTreeMap<CpuId, Seconds>, overhead: Seconds, least: Seconds) -> CpuSet {
    let mut cpus = Vec::from_iter(times.iter().map(|(&cpu, &time)| (time, cpu)));
    cpus.sort_unstable_by(|left, right| right.cmp(left));
    let mut left = times.values().copied().sum::<Seconds>() - overhead;
    let suspects = cpus.into_iter().take_while(|&(time, _)| {
        let foreign = time.min(left) >= least;
        left -= time;
        foreign
    });
    suspects.map(|(_, cpu)| cpu).collect()
}

/// In windows. It differs between agents, or two that met on a CPU would dodge each other in step.
fn patience() -> u32 {
    2 + xxhash_rust::xxh3::xxh3_64(&std::process::id().to_le_bytes()) as u32 % 4
}

fn busy_times(machine: &Machine) -> BTreeMap<CpuId, Seconds> {
    machine.cpu_busy_times().unwrap_or_default().into_iter().collect()
}

/// The CPU time of the agent and of its parent, which is the master or its launcher.
fn overhead() -> Seconds {
    let agent = Pid::this().stat();
    let parent = agent.as_ref().and_then(|agent| Pid(agent.ppid).stat());
    agent.iter().chain(&parent).map(own_cpu_time).sum()
}
