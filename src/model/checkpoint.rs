//! What a job states about its checkpoints, what they cost, and what comes of asking for one.

use serde::{Deserialize, Serialize};

use super::{Cores, Curve, NodeId, Seconds};

/// A job that has this can be stopped, and go on at another width.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Checkpointing {
    /// The work between two checkpoints. `None` leaves that to the rate of failures.
    pub every: Option<Seconds>,
    /// It exits after each checkpoint, and has to be started again.
    pub exits: bool,
    /// Of writing a checkpoint, at any width.
    pub cost: Option<Seconds>,
    /// Of starting from one, at any width. By default, the same as `cost`.
    pub restart: Option<Seconds>,
    /// Set for a job whose cores each hold a part of its state.
    pub spread: Option<SpreadState>,
}

/// State that is saved and redistributed by all cores at once, after Benoit, Pottier and Robert.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SpreadState {
    /// What one core would take to save all of it.
    pub data: Seconds,
    /// And to send all of it to another.
    pub transfer: Seconds,
    /// Of each round of sending.
    pub latency: Seconds,
}

impl Checkpointing {
    /// Until one has been timed.
    pub const ASSUMED_COST: Seconds = Seconds(0.25);

    /// What a job loses before it can be stopped. Spread state is handed over, and not written.
    pub fn stop(&self) -> Seconds {
        self.cost.unwrap_or(if self.spread.is_some() { Seconds::ZERO } else { Self::ASSUMED_COST })
    }

    fn start_up(&self) -> Seconds {
        self.restart.unwrap_or(self.stop())
    }

    fn share(&self, width: Cores) -> Seconds {
        self.spread.map_or(Seconds::ZERO, |spread| Seconds(spread.data.0 / width.as_f64()))
    }

    pub fn write(&self, width: Cores) -> Seconds {
        self.stop() + self.share(width)
    }

    pub fn recovery(&self, width: Cores) -> Seconds {
        self.start_up() + self.share(width)
    }

    /// All that a periodic checkpoint costs.
    pub fn pause(&self, width: Cores) -> Seconds {
        self.write(width) + if self.exits { self.recovery(width) } else { Seconds::ZERO }
    }

    /// Each core sends or receives one piece in a round, as in an edge colouring.
    fn redistribution(&self, from: Cores, to: Cores) -> Seconds {
        let Some(SpreadState { transfer, latency, .. }) = self.spread else { return Seconds::ZERO };
        let rounds = f64::from(from.0.min(to.0).max(from.0.abs_diff(to.0)));
        (Seconds(transfer.0 / (from.as_f64() * to.as_f64())) + latency) * rounds
    }

    /// From the start of an attempt on `to` cores until it works. Where there are failures, state
    /// that was redistributed is saved first.
    pub fn delay(&self, halt: Halt, to: Cores, may_fail: bool) -> Seconds {
        if to == halt.width {
            return self.recovery(to);
        }
        let first = if halt.is_crash { self.recovery(halt.width) } else { self.start_up() };
        let saving = if may_fail { self.share(to) } else { Seconds::ZERO };
        first + self.redistribution(halt.width, to) + saving
    }

    /// No change from `from` cores to between `fewest` and `most` has a shorter [`Self::delay`].
    pub fn least_delay(&self, from: Cores, (fewest, most): (Cores, Cores)) -> Seconds {
        let transfer = self.spread.map_or(Seconds::ZERO, |spread| spread.transfer);
        let (own, nearest) = (from.as_f64(), from.clamp(fewest, most).as_f64());
        let part = (1.0 / own.max(most.as_f64())).max((1.0 / own - 1.0 / nearest).abs());
        self.start_up() + transfer * part
    }
}

/// How an attempt ended that left its job unfinished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Halt {
    pub width: Cores,
    pub is_crash: bool,
}

/// Why a job is asked for a checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckpointCause {
    Periodic,
    /// It is to go on with this many cores.
    Resize(Cores),
    /// It misses its target, and is to go on there.
    Relocate(NodeId),
    /// The run is being ended.
    Interrupt,
}

impl CheckpointCause {
    /// Whether the job is stopped once the checkpoint is complete.
    pub fn stops(self) -> bool {
        self != Self::Periodic
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    /// The checkpoint is complete, and took the job this long.
    Saved(Seconds),
    /// It is not stopped for this request, though a checkpoint may still follow.
    Ignored(Silence),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Silence {
    /// None of its processes handles the signal, which would only have killed them.
    NoHandler,
    NothingWritten,
    NeverQuiet,
    CommandFailed,
    /// It exited, and its folder was as before.
    Died,
    /// The checkpoint before could not be copied, so this one was not asked for.
    NoFallback,
}

/// What is kept of a job's checkpoints from one run to the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Savings {
    /// The part of the job that is predicted to be saved.
    pub part: f64,
    /// What was saved while its length was unknown, as time on one core.
    pub untimed: Seconds,
    /// As measured.
    pub cost: Option<Seconds>,
}

impl Savings {
    /// Of a job of this size.
    pub fn part_of(&self, curve: &Curve, size: f64) -> f64 {
        self.part + self.untimed / (curve.one_core * size).max(Seconds(f64::MIN_POSITIVE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spread(transfer: f64) -> Checkpointing {
        let spread = SpreadState { transfer: Seconds(transfer), ..SpreadState::default() };
        Checkpointing { spread: Some(spread), ..Checkpointing::default() }
    }

    #[test]
    fn redistribution_costs_what_the_report_says() {
        for (from, to, cost) in [(4, 6, 8.0), (6, 4, 8.0), (2, 8, 18.0)] {
            assert_eq!(spread(48.0).redistribution(Cores(from), Cores(to)), Seconds(cost));
        }
    }

    #[test]
    fn no_move_is_quicker_than_the_bound() {
        let job = spread(48.0);
        for (from, fewest, span) in
            (0..12 * 12 * 12).map(|n| (n / 144 + 1, n / 12 % 12 + 1, n % 12))
        {
            let bound = job.least_delay(Cores(from), (Cores(fewest), Cores(fewest + span)));
            for to in (fewest..=fewest + span).filter(|&to| to != from) {
                let halt = Halt { width: Cores(from), is_crash: false };
                assert!(bound.0 <= job.delay(halt, Cores(to), false).0 + 1e-12, "{from} to {to}");
            }
        }
    }
}
