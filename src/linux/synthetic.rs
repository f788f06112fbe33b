//! The synthetic program: threads that do a job's units of work, and meet at its barriers.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Barrier};
use std::{io, thread};

use super::clock::thread_cpu_time;
use crate::model::{Cores, Phase};

/// A few microseconds. Reading a thread's clock is a system call, which should be a small part.
const STEPS_BETWEEN_READINGS: u64 = 10_000;
const STACK_SIZE: usize = 128 << 10;

struct Team {
    /// Each with the number of its units that have been taken.
    phases: Vec<(Phase, AtomicU64)>,
    /// Threads sleep here, so an idle one leaves its core to others.
    barrier: Barrier,
}

/// Calls `after_phase` as each phase ends. On an error the other threads are left asleep, so the
/// process should end.
pub fn perform(
    phases: Vec<Phase>,
    threads: Cores,
    mut after_phase: impl FnMut(&Phase) -> io::Result<()>,
) -> io::Result<()> {
    let team = Arc::new(Team {
        phases: phases.into_iter().map(|phase| (phase, AtomicU64::new(0))).collect(),
        barrier: Barrier::new(threads.0 as usize),
    });
    for _ in 1..threads.0 {
        let team = team.clone();
        thread::Builder::new().stack_size(STACK_SIZE).spawn(move || team.work(|_| Ok(())))?;
    }
    team.work(&mut after_phase)
}

impl Team {
    fn work(&self, mut after_phase: impl FnMut(&Phase) -> io::Result<()>) -> io::Result<()> {
        self.barrier.wait();
        for (phase, taken) in &self.phases {
            // Unlike a count of steps, this clock is the same on any machine. Unlike the wall
            // clock, it stands still while another job has the core.
            let mut used = thread_cpu_time();
            // What one unit overshoots is taken off the next, so that short units add up.
            let mut due = used;
            while let Some(time) = phase.unit(taken.fetch_add(1, Ordering::Relaxed)) {
                due += time;
                while used < due {
                    compute();
                    used = thread_cpu_time();
                }
            }
            self.barrier.wait();
            after_phase(phase)?;
        }
        Ok(())
    }
}

fn compute() {
    for step in 0..STEPS_BETWEEN_READINGS {
        black_box(step);
    }
}
