//! What it means when a job runs more threads than its width.

use super::{Cores, Habits, Job};

/// A program that is told a thread count often runs a reader and a writer besides.
const HELPER_THREADS: Cores = Cores(2);

/// The change in a job's threads that is too small to act on, at this width.
pub fn thread_margin(width: Cores) -> Cores {
    Cores(width.0 / 8)
}

impl Job {
    /// The threads beyond `width` that the job may run without being given cores for them.
    pub fn tolerated_threads(&self, width: Cores) -> Cores {
        if self.is_service() {
            Cores::ZERO
        } else if self.scalable {
            thread_margin(width).max(HELPER_THREADS)
        } else {
            thread_margin(width)
        }
    }
}

impl Habits {
    /// Tells a job that obeys its width and adds threads to it, which keeps `extra_threads`, from
    /// one that ignores its width, which keeps `room`.
    pub fn for_job(self, job: &Job) -> Self {
        let extra = self.extra_threads;
        let (Some(room), Cores(1..)) = (self.room, extra) else { return self };
        let told = room.saturating_sub(extra);
        // A job that names no width may still obey the thread variables, if its count was near them.
        let obeys = job.scalable || extra + extra < told;
        if extra <= job.tolerated_threads(told) {
            Self { room: None, extra_threads: Cores::ZERO, ..self }
        } else if obeys && !job.widths.is_fixed() {
            Self { room: None, ..self }
        } else {
            Self { extra_threads: Cores::ZERO, ..self }
        }
    }
}
