//! What an attempt that has ended teaches about its job.

use super::pace::Company;
use super::{Running, ways_of};
use crate::model::{AppId, Lesson, MachineId, Outcome, Seconds};

/// In a shorter run, starting the process says more about its load than the program does.
const SHORTEST_TELLING_RUN: Seconds = Seconds(0.04);
/// A neighbour that was there for a smaller part of a run would be blamed for any quirk of it.
const LEAST_PRESENCE: f64 = 0.15;
/// A job that is less busy than this has waits, which may have run out while it was stopped.
const STEADY_LOAD: f64 = 0.8;
/// Pauses within this part of a run cannot have changed its time by more than noise does.
const BRIEF_PAUSE: f64 = 0.05;
/// A stretched job that had this part of a core for each thread, on average, ran as any other.
const NEARLY_ALL: f64 = 0.95;

impl Running {
    /// The outcome as if it had never been stopped. Its time teaches nothing unless it `had_own_cores`.
    pub fn net_of_pauses(
        &mut self,
        now: Seconds,
        outcome: &Outcome,
        had_own_cores: bool,
    ) -> Outcome {
        let stopped = self.paused_for + (now - self.paused_since.unwrap_or(now));
        let elapsed = outcome.elapsed - stopped;
        let had_waits = stopped > elapsed * BRIEF_PAUSE && outcome.cpu_time < elapsed * STEADY_LOAD;
        let is_spent = stopped > Seconds::ZERO && elapsed <= Seconds::ZERO;
        self.disturbed |= !had_own_cores || had_waits || is_spent;
        Outcome { elapsed, ..*outcome }
    }

    /// What a successful attempt teaches. One that was disturbed can only show that it needs room.
    pub fn lessons(&self, outcome: &Outcome, machine: MachineId) -> Vec<Lesson> {
        let Some(lesson) = self.lesson(outcome, machine) else { return Vec::new() };
        let in_company = |(company, seconds): (&Company, Seconds)| Lesson {
            beside: company
                .iter()
                .map(|&(app, jobs)| (app, f64::from(jobs) * self.weight_of(app)))
                .collect(),
            seconds: Some(seconds),
            ..lesson.clone()
        };
        let elapsed = lesson.seconds.filter(|seconds| seconds.is_finite());
        let runs = elapsed.map(|elapsed| self.pace.whole_runs(elapsed)).unwrap_or_default();
        if runs.is_empty() { vec![lesson] } else { runs.into_iter().map(in_company).collect() }
    }

    /// What a run teaches in which neighbours were held back: only what holding them showed.
    pub fn lessons_of_holds(&self, outcome: &Outcome, machine: MachineId) -> Vec<Lesson> {
        let Some(lesson) = self.lesson(outcome, machine) else { return Vec::new() };
        let rate = match &self.watch {
            Some(watch) if !self.findings.is_empty() => watch.rate_alone(),
            _ => None,
        };
        let Some(alone) = rate.zip(lesson.seconds).map(|(rate, _)| Seconds(self.units / rate))
        else {
            return vec![Lesson { seconds: None, beside: Vec::new(), ..lesson }];
        };
        let beside =
            self.findings.iter().map(|(&app, &slowdown)| (vec![(app, 1.0)], alone * slowdown));
        let runs = beside.chain([(Vec::new(), alone)]);
        runs.map(|(beside, seconds)| Lesson { beside, seconds: Some(seconds), ..lesson.clone() })
            .collect()
    }

    /// What a run teaches that ran out of memory: only how much was not enough.
    pub fn lesson_of_memory(&self, outcome: &Outcome, machine: MachineId) -> Lesson {
        Lesson {
            job: self.attempt.job,
            machine,
            width: self.allocation.width,
            ways: None,
            beside: Vec::new(),
            seconds: None,
            load: None,
            room: None,
            held: None,
            peak_memory: outcome.peak_memory,
        }
    }

    /// What the average neighbour of this app counted, by what it shared with the job.
    fn weight_of(&self, app: AppId) -> f64 {
        let together = self.company.get(&app).filter(|together| together.time > Seconds::ZERO);
        together.map_or(1.0, |together| together.weighted / together.time)
    }

    /// Neighbours that only looked in count toward those that stayed, if any did.
    fn presences(&self, elapsed: Seconds) -> Vec<(AppId, f64)> {
        let all =
            || self.company.iter().map(|(&app, &together)| (app, together.weighted / elapsed));
        let main = || all().filter(|&(_, presence)| presence >= LEAST_PRESENCE);
        let total: f64 = all().map(|(_, presence)| presence).sum();
        match main().map(|(_, presence)| presence).sum::<f64>() {
            _ if total < LEAST_PRESENCE => Vec::new(),
            kept if kept < total / 2.0 => all().collect(),
            kept => main().map(|(app, presence)| (app, presence * total / kept)).collect(),
        }
    }

    fn lesson(&self, outcome: &Outcome, machine: MachineId) -> Option<Lesson> {
        let elapsed = outcome.elapsed.max(Seconds(1e-6));
        let load = (outcome.cpu_time / elapsed).max(self.core_demand.wakefulness());
        let telling = elapsed >= SHORTEST_TELLING_RUN && !self.is_unseen;
        let room = if telling { self.core_demand.room(load) } else { None };
        let clean = !self.disturbed && !self.core_demand.was_starved();
        // No row of a table describes a fraction of a core or of the cache.
        let is_whole = self.allocation.cache.is_none_or(|share| share.class().is_some());
        let is_steady = !self.ways_changed && is_whole && self.allocation.portion.is_none();
        let lesson = || Lesson {
            job: self.attempt.job,
            machine,
            width: self.allocation.width,
            ways: ways_of(self.allocation.cache),
            beside: self.presences(elapsed),
            seconds: (clean && is_steady).then_some(elapsed),
            load: (clean && telling).then_some(load),
            room,
            held: self
                .stretched_on(self.started + self.paused_for + elapsed)
                .filter(|&cores| cores < NEARLY_ALL * self.allocation.width.as_f64()),
            peak_memory: self.peak_memory.max(outcome.peak_memory),
        };
        if self.stretch.as_ref().is_some_and(|stretch| stretch.has_ranks) {
            let (seconds, held) = (Some(Seconds::NEVER), Some(self.allocation.granted().as_f64()));
            return Some(Lesson {
                seconds,
                held,
                beside: Vec::new(),
                load: None,
                room: None,
                ..lesson()
            });
        }
        (clean || room.is_some()).then(lesson)
    }
}
