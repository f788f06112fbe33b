//! How many jobs to run on a node that has lacked the processes, descriptors or memory to start one.

use crate::model::Seconds;

/// With no job to wait for, a start is tried again this often, and for this long.
const IDLE_PAUSE: Seconds = Seconds(0.25);
const IDLE_PATIENCE: Seconds = Seconds(5.0);
/// Otherwise the limit is tried again after this part of the time that the shortage has lasted.
const BACKOFF: f64 = 0.1;
const SHORTEST_PAUSE: Seconds = Seconds(1.0);
const LONGEST_PAUSE: Seconds = Seconds(60.0);

pub struct Ceiling {
    jobs: usize,
    /// When it is lifted, since whoever took the resources may have given them back.
    pub until: Seconds,
    first_set: Seconds,
    /// When a start first failed with no job in the way, unless a job has run since.
    idle_since: Option<Seconds>,
}

impl Ceiling {
    pub fn new(now: Seconds) -> Self {
        Self { jobs: 0, until: now, first_set: now, idle_since: None }
    }

    /// A start failed beside so many `running` jobs, some of which will end. Fewer are run from now
    /// on, which leaves them the means to start processes of their own.
    pub fn lower(&mut self, now: Seconds, running: usize) {
        let pause = ((now - self.first_set) * BACKOFF).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        (self.jobs, self.until) = (running - running / 4, now + pause);
    }

    /// A start failed with no job to wait for. Returns whether to try again.
    pub fn close(&mut self, now: Seconds) -> bool {
        (self.jobs, self.until) = (0, now + IDLE_PAUSE);
        now - *self.idle_since.get_or_insert(now) < IDLE_PATIENCE
    }

    /// A job ran to its end.
    pub fn note_end(&mut self) {
        self.idle_since = None;
    }

    /// How many more jobs may start beside so many. `None` is any number.
    pub fn openings(&self, now: Seconds, running: usize) -> Option<usize> {
        (now < self.until).then(|| self.jobs.saturating_sub(running))
    }
}
