//! What a job asks of its own speed, what is done about it, and how it behaves in a simulation.

use serde::{Deserialize, Serialize};

use super::{Action, AppId, Seconds};

/// At least one limit is set.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Target {
    /// Relative to running alone, on the fastest kind of core that it is known to have.
    pub slowdown: Option<f64>,
    /// The fewest units of progress in a second.
    pub rate: Option<f64>,
    /// On a number that it prints.
    pub ceiling: Option<f64>,
}

impl Target {
    pub fn needs_progress(self) -> bool {
        self.slowdown.or(self.rate).is_some()
    }
}

/// A change in how a job stands with its target. A strain of 1 is just on target, and more is worse.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Missed {
        strain: f64,
    },
    Met,
    /// No remedy is left.
    Unmet {
        strain: f64,
    },
}

/// What a job really does in a simulation. The scheduler never reads this.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Script {
    /// It behaves as each of these apps for an equal part of its work.
    pub phases: Vec<AppId>,
    /// What is asked of a service, as a part of what it can do undisturbed. The levels take equal
    /// parts of `period`, over and over.
    pub load: Vec<f64>,
    pub period: Seconds,
    /// Its units of progress in a second, undisturbed.
    pub rate: Option<f64>,
    /// The number that it prints when undisturbed and idle.
    pub latency: Option<f64>,
}

/// The first actions of a run for which [`Action::is_remedial`] holds, with their times.
#[derive(Clone, Debug, Default)]
pub struct Remedies(pub Vec<(Seconds, Action)>);

impl Remedies {
    const MOST: usize = 10_000;

    pub fn note(&mut self, at: Seconds, action: &Action) {
        if action.is_remedial() && self.0.len() < Self::MOST {
            self.0.push((at, action.clone()));
        }
    }
}
