//! One attempt, from its start to its end.

use std::collections::BTreeMap;

use super::pace::{Company, Pace};
use crate::model::{
    Allocation, AppId, AttemptId, Bytes, CacheShare, Cores, Habits, Lesson, MachineId, NodeId,
    Outcome, RegrantCause, Sample, Seconds, Status, Timeshare,
};
use crate::policy::remedy::Watch;
use crate::policy::split::Appetite;

/// In a shorter run, starting the process says more about its load than the program does.
const SHORTEST_TELLING_RUN: Seconds = Seconds(0.04);
/// A neighbour that was there for a smaller part of a run would be blamed for any quirk of it.
const LEAST_PRESENCE: f64 = 0.15;
/// A job that is less busy than this has waits, which may have run out while it was stopped.
const STEADY_LOAD: f64 = 0.8;

pub struct Running {
    pub attempt: AttemptId,
    pub allocation: Allocation,
    pub appetite: Appetite,
    pub started: Seconds,
    /// It is paused, and its cores have gone to another job.
    pub evicted: bool,
    /// Why it is being killed.
    pub verdict: Option<Status>,
    /// When it reaches its timeout, unless it is paused first.
    pub deadline: Option<Seconds>,
    /// When the waiting line expects it to end.
    pub due: Seconds,
    pub memory: Bytes,
    /// When it last started or came back.
    pub joined: Seconds,
    pub pace: Pace,
    /// For how long jobs of each app have run beside it.
    pub company: BTreeMap<AppId, Seconds>,
    /// `None` for a job without a target.
    pub watch: Option<Box<Watch>>,
    /// The slowdown that each neighbour was seen to cause, by holding it back.
    pub findings: BTreeMap<AppId, f64>,
    /// The most cores that it may hold, if it is a service.
    pub entitlement: Cores,
    /// The ways that a remedy keeps for it.
    pub kept_ways: Option<u32>,
    /// Why its ways are about to change.
    pub news: Option<RegrantCause>,
    pub held_back: Option<RegrantCause>,
    pub former_nodes: Vec<NodeId>,
    /// Slurm starts its processes, so that samples show only their launcher.
    pub is_unseen: bool,
    /// Under gang scheduling, its pass less what its own running has added.
    pub first_pass: Seconds,
    /// Its progress in all.
    units: f64,
    /// When its duty last changed, and how much time it had been kept from running by then.
    duty_since: (Seconds, Seconds),
    /// How much its neighbours are expected to slow it.
    slowdown: f64,
    /// When that last changed: how long it had run, and how long that would take alone.
    last_change: (Seconds, Seconds),
    peak_memory: Bytes,
    held_at_start: Cores,
    paused_since: Option<Seconds>,
    paused_for: Seconds,
    /// It was paused, or ran for a while with fewer cores than it needed.
    disturbed: bool,
    /// No one number of ways describes its run.
    ways_changed: bool,
}

fn ways_of(share: Option<CacheShare>) -> Option<u32> {
    Some(share?.class()?.mask.ways())
}

impl Running {
    pub fn new(attempt: AttemptId, allocation: Allocation, habits: Habits, now: Seconds) -> Self {
        Self {
            attempt,
            appetite: Appetite::new(allocation.width, allocation.held, habits),
            held_at_start: allocation.held,
            entitlement: allocation.width,
            allocation,
            started: now,
            evicted: false,
            verdict: None,
            deadline: None,
            due: Seconds::NEVER,
            memory: Bytes::ZERO,
            peak_memory: Bytes::ZERO,
            joined: now,
            pace: Pace::default(),
            company: BTreeMap::new(),
            watch: None,
            findings: BTreeMap::new(),
            kept_ways: None,
            news: None,
            held_back: None,
            former_nodes: Vec::new(),
            is_unseen: false,
            first_pass: Seconds::ZERO,
            units: 0.0,
            duty_since: (Seconds::ZERO, Seconds::ZERO),
            slowdown: 1.0,
            last_change: Default::default(),
            paused_since: None,
            paused_for: Seconds::ZERO,
            disturbed: false,
            ways_changed: false,
        }
    }

    pub fn observe(&mut self, sample: &Sample) {
        self.memory = sample.memory;
        self.peak_memory = self.peak_memory.max(sample.memory);
        self.units += sample.progress.map_or(0.0, |progress| progress.units());
        if self.paused_since.is_none() && self.allocation.duty.is_none() && !self.is_unseen {
            self.appetite.observe(sample, self.allocation.held);
        }
    }

    /// Whether its cores may still be changed.
    pub fn is_adjustable(&self) -> bool {
        self.verdict.is_none()
            && !self.is_unseen
            && self.allocation.further.is_empty()
            && self.allocation.portion.is_none()
    }

    fn unpaused(&self, now: Seconds) -> Seconds {
        self.paused_since.unwrap_or(now) - self.started - self.paused_for
    }

    /// How long it has run, less pauses and the time in which it was held back.
    pub fn active(&self, now: Seconds) -> Seconds {
        let (unpaused, (since, withheld)) = (self.unpaused(now), self.duty_since);
        unpaused - withheld - (unpaused - since) * (1.0 - self.allocation.presence())
    }

    pub fn is_paused(&self) -> bool {
        self.paused_since.is_some()
    }

    pub fn set_duty(&mut self, now: Seconds, duty: Option<f64>) {
        self.duty_since = (self.unpaused(now), self.unpaused(now) - self.active(now));
        (self.allocation.duty, self.disturbed) = (duty, true);
    }

    /// It goes to cores on which it is `gain` times as fast.
    pub fn note_move(&mut self, now: Seconds, gain: f64) {
        self.last_change = (self.active(now), self.done(now) * (1.0 / gain));
        self.disturbed = true;
        self.findings.clear();
    }

    pub fn pause(&mut self, now: Seconds) {
        self.stop_clock(now);
        self.disturbed = true;
    }

    pub fn stop_clock(&mut self, now: Seconds) {
        self.paused_since = Some(now);
    }

    /// The outcome as if it had not had to take turns. Only a gang's turns can be told.
    pub fn net_of_turns(&mut self, now: Seconds, outcome: &Outcome, method: Timeshare) -> Outcome {
        let stopped = self.paused_for + (now - self.paused_since.unwrap_or(now));
        let elapsed = outcome.elapsed - stopped;
        let had_waits = stopped > Seconds::ZERO && outcome.cpu_time < elapsed * STEADY_LOAD;
        self.disturbed |= method != Timeshare::Gang || had_waits || elapsed <= Seconds::ZERO;
        Outcome { elapsed, ..*outcome }
    }

    pub fn resume(&mut self, now: Seconds) {
        self.watch.iter_mut().for_each(|watch| watch.interrupt());
        self.paused_for += now - self.paused_since.take().unwrap_or(now);
    }

    /// It goes on from a checkpoint, so its time is not that of the job.
    pub fn note_partial(&mut self) {
        self.disturbed = true;
    }

    /// Called when it is given more cores.
    pub fn note_growth(&mut self) {
        self.disturbed |= self.allocation.held > self.held_at_start.max(self.allocation.width);
    }

    pub fn note_new_ways(&mut self, before: Option<CacheShare>) {
        self.ways_changed |= ways_of(before) != ways_of(self.allocation.cache);
    }

    pub fn slow_down(&mut self, now: Seconds, slowdown: f64) {
        self.last_change = (self.active(now), self.done(now));
        self.slowdown = if slowdown.is_finite() { slowdown } else { 1.0 };
    }

    /// How long its work so far would have taken alone.
    pub fn done(&self, now: Seconds) -> Seconds {
        let (active, done) = self.last_change;
        done + (self.active(now) - active) * (1.0 / self.slowdown)
    }

    /// When a run that would take `expected` alone should end, if its neighbours stay.
    pub fn end(&self, now: Seconds, expected: Seconds) -> Seconds {
        now + self.remaining(now, expected) * (self.slowdown / self.allocation.presence().max(0.01))
    }

    /// The time alone that is left of a run that should take `expected`. A job that is overdue is
    /// given as long again as it is late, so that a wait for it is soon given up.
    pub fn remaining(&self, now: Seconds, expected: Seconds) -> Seconds {
        let left = expected - self.done(now);
        if left > Seconds::ZERO {
            left
        } else {
            (left * -1.0).max(expected * 0.05).max(Seconds(0.005))
        }
    }

    /// What a successful attempt teaches. One that was disturbed can only show that it needs room.
    pub fn lessons(&self, outcome: &Outcome, machine: MachineId) -> Vec<Lesson> {
        let Some(lesson) = self.lesson(outcome, machine) else { return Vec::new() };
        let in_company = |(company, seconds): (&Company, Seconds)| Lesson {
            beside: company.iter().map(|&(app, jobs)| (app, f64::from(jobs))).collect(),
            seconds: Some(seconds),
            ..lesson.clone()
        };
        let runs = lesson.seconds.map(|elapsed| self.pace.whole_runs(elapsed)).unwrap_or_default();
        if runs.is_empty() { vec![lesson] } else { runs.into_iter().map(in_company).collect() }
    }

    /// What a run teaches in which neighbours were held back: only what holding them showed.
    pub fn lessons_of_holds(&self, outcome: &Outcome, machine: MachineId) -> Vec<Lesson> {
        let Some(lesson) = self.lesson(outcome, machine) else { return Vec::new() };
        let rate = self
            .watch
            .as_ref()
            .and_then(|watch| watch.rate_alone())
            .filter(|_| !self.findings.is_empty());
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

    /// Neighbours that only looked in count toward those that stayed, if any did.
    fn presences(&self, elapsed: Seconds) -> Vec<(AppId, f64)> {
        let all = || self.company.iter().map(|(&app, &together)| (app, together / elapsed));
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
        let load = (outcome.cpu_time / elapsed).max(self.appetite.wakefulness());
        let telling = elapsed >= SHORTEST_TELLING_RUN && !self.is_unseen;
        let room = self.appetite.room(load).filter(|_| telling);
        let clean = !self.disturbed && !self.appetite.was_starved();
        // No row of a table describes a fraction of a core or of the cache.
        let is_whole = self.allocation.cache.is_none_or(|share| share.class().is_some());
        let is_steady = !self.ways_changed && is_whole && self.allocation.portion.is_none();
        (clean || room.is_some()).then(|| Lesson {
            job: self.attempt.job,
            machine,
            width: self.allocation.width,
            ways: ways_of(self.allocation.cache),
            beside: self.presences(elapsed),
            seconds: (clean && is_steady).then_some(elapsed),
            load: (clean && telling).then_some(load),
            room,
            peak_memory: self.peak_memory.max(outcome.peak_memory),
        })
    }
}
