//! One simulated attempt: how far it is, how fast it goes, and what an agent would see of it.

use super::losses::{Account, Stalls};
use super::telemetry::{Signal, Telemetry};
use super::truth::Leg;
use crate::model::{
    Allocation, AttemptId, Bytes, Cores, Exit, NodeId, Outcome, Parting, Progress, Sample, Seconds,
};

/// As the agent samples at first. While a job stays in one phase, later samples would all be alike,
/// so they are merged into ever longer ones.
const SAMPLE_INTERVAL: Seconds = Seconds(0.1);

/// How far a job is.
#[derive(Clone, Copy)]
pub struct Position {
    /// The attempt that began the work, whose noise holds for all that go on with it.
    pub origin: AttemptId,
    pub phase: usize,
    /// The part of that phase which is left.
    pub left: f64,
}

impl Position {
    pub fn first(origin: AttemptId) -> Self {
        Self { origin, phase: 0, left: 1.0 }
    }
}

/// A checkpoint that is being written.
#[derive(Clone, Copy)]
pub struct Saving {
    pub began: Seconds,
    pub stops: bool,
}

/// A sample in the making.
#[derive(Clone, Copy)]
struct OpenSample {
    since: Seconds,
    /// These two are numbers of threads, summed over time.
    busy: f64,
    runnable: f64,
}

impl OpenSample {
    fn new(since: Seconds) -> Self {
        Self { since, busy: 0.0, runnable: 0.0 }
    }
}

pub struct Process {
    pub attempt: AttemptId,
    pub origin: AttemptId,
    pub allocation: Allocation,
    pub phase: usize,
    pub leg: Leg,
    pub slowdown: f64,
    pub is_paused: bool,
    /// It does nothing before this, because it is being moved, saved or recovered.
    pub stalled_until: Seconds,
    account: Account,
    pub stalls: Stalls,
    /// It is complete when the stall ends.
    pub saving: Option<Saving>,
    pub checkpoints: u64,
    /// How long it has worked since the last.
    pub unsaved: Seconds,
    /// The number of its entry in the agenda. Older entries are void.
    pub appointment: u64,
    pub telemetry: Option<Box<Telemetry>>,
    started: Seconds,
    /// Since when its samples would all be alike.
    steady_since: Seconds,
    /// The part of the phase that was left at `updated`.
    left: f64,
    updated: Seconds,
    cpu_time: Seconds,
    sample: OpenSample,
}

impl Process {
    pub fn new(
        attempt: AttemptId,
        allocation: Allocation,
        (Position { origin, phase, left }, leg): (Position, Leg),
        now: Seconds,
    ) -> Self {
        Self {
            attempt,
            origin,
            allocation,
            phase,
            account: Account::Move,
            stalls: Stalls::default(),
            saving: None,
            checkpoints: 0,
            unsaved: Seconds::ZERO,
            leg,
            slowdown: 1.0,
            is_paused: false,
            stalled_until: now,
            appointment: 0,
            started: now,
            telemetry: None,
            steady_since: now,
            left,
            updated: now,
            cpu_time: Seconds::ZERO,
            sample: OpenSample::new(now),
        }
    }

    /// Call this before anything that changes its speed.
    pub fn catch_up(&mut self, now: Seconds) {
        let since = std::mem::replace(&mut self.updated, now);
        if self.is_paused {
            self.sample = OpenSample::new(now);
            return;
        }
        let worked = now - since.max(self.stalled_until);
        if self.stalled_until > since {
            self.stalls.book(self.account, self.stalled_until.min(now) - since);
        }
        if worked > Seconds::ZERO {
            self.unsaved += worked;
            self.left = (self.left - worked / (self.leg.seconds * self.drag())).max(0.0);
        }
        if let Some(telemetry) = &mut self.telemetry {
            telemetry.advance(now - since, worked.max(Seconds::ZERO), self.slowdown);
        }
        let busy = self.leg.threads.min(self.allocation.usable().as_f64());
        self.cpu_time += (now - since) * busy;
        self.sample.busy += (now - since).0 * busy;
        self.sample.runnable += (now - since).0 * self.leg.threads;
    }

    pub fn stall(&mut self, until: Seconds, account: Account) {
        (self.stalled_until, self.account) = (until, account);
    }

    pub fn save(&mut self) -> Position {
        self.checkpoints += u64::from(self.account == Account::Checkpoint);
        (self.saving, self.unsaved) = (None, Seconds::ZERO);
        Position { origin: self.origin, phase: self.phase, left: self.left }
    }

    /// When its phase or its checkpoint ends.
    pub fn next_change(&self) -> Seconds {
        if self.saving.is_some() { self.stalled_until.max(self.updated) } else { self.phase_end() }
    }

    /// Those whose failure would end it.
    pub fn cores_on(&self, node: NodeId) -> f64 {
        let allocation = &self.allocation;
        match allocation.further.iter().find(|&&(other, _)| other == node) {
            Some((_, cores)) => cores.as_f64(),
            None if allocation.held > Cores::ZERO => allocation.held.as_f64(),
            None => allocation.portion.unwrap_or_default(),
        }
    }

    /// How much longer its phase takes than undisturbed.
    fn drag(&self) -> f64 {
        if self.leg.is_by_the_clock {
            1.0
        } else {
            self.slowdown / self.allocation.presence().max(1e-12)
        }
    }

    /// What it prints may have changed, so samples are short again.
    pub fn change_signal(&mut self, signal: Option<Signal>) {
        let Some(signal) = signal else { return };
        let telemetry = self.telemetry.get_or_insert_with(|| Box::new(Telemetry::new(signal)));
        (telemetry.signal, self.steady_since) = (signal, self.updated);
    }

    pub fn set_slowdown(&mut self, slowdown: f64) {
        self.slowdown = slowdown;
        self.change_signal(self.telemetry.as_ref().map(|telemetry| telemetry.signal));
    }

    /// A phase that cannot be run ends at once, and so does the job.
    fn phase_end(&self) -> Seconds {
        match self.leg.seconds {
            _ if self.is_paused => Seconds::NEVER,
            seconds if !seconds.is_finite() => self.updated,
            seconds => self.updated.max(self.stalled_until) + seconds * (self.left * self.drag()),
        }
    }

    pub fn begin_phase(&mut self, leg: Leg) {
        (self.phase, self.leg, self.left, self.steady_since) =
            (self.phase + 1, leg, 1.0, self.updated);
    }

    pub fn next_sample(&self) -> Seconds {
        let since = self.sample.since;
        if self.is_paused {
            Seconds::NEVER
        } else {
            (since + self.shortest_sample().max((since - self.steady_since) * 0.5))
                .max(self.updated)
        }
    }

    /// Far longer than what the clock rounds away, however late it is.
    fn shortest_sample(&self) -> Seconds {
        SAMPLE_INTERVAL.max(self.sample.since * 1e-9)
    }

    /// `jitter` gives the factor by which each printed figure is off.
    pub fn take_sample(&mut self, mut jitter: impl FnMut() -> f64) -> Option<Sample> {
        let OpenSample { since, busy, runnable } = self.sample;
        let span = self.updated - since;
        // It may be asked for a hair early, and would then stay due for ever.
        (span >= self.shortest_sample() * 0.99).then(|| {
            self.sample = OpenSample::new(self.updated);
            // A long sample stands for many, whose errors average out.
            let mut jitter = || jitter().powf((SAMPLE_INTERVAL / span).sqrt());
            let (units, gauge) = self.telemetry.as_mut().map(|telemetry| telemetry.take()).unzip();
            Sample {
                span,
                busy: busy / span.0,
                runnable: runnable / span.0,
                on_disk: false,
                has_ranks: false,
                memory: Bytes::ZERO,
                progress: units.map(|units| Progress::Reported(units * jitter())),
                gauge: gauge.flatten().map(|gauge| gauge * jitter()),
            }
        })
    }

    pub fn outcome(&self, killed: bool, parting: Parting) -> Outcome {
        let exit = match parting {
            Parting::Struck => Exit::Lost,
            _ if self.leg.seconds.is_finite() => Exit::SUCCESS,
            _ => Exit::Code(1),
        };
        Outcome {
            exit,
            killed,
            elapsed: self.updated - self.started,
            cpu_time: self.cpu_time,
            peak_memory: Bytes::ZERO,
            cache_use: Default::default(),
            parting,
        }
    }
}
