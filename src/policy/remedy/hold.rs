//! Which neighbours are held back for a job, and how far.
//!
//! The job's speed is taken to fall in a line with the part of the time in which they run. A trial,
//! in which they do not run at all, gives that line's slope.

use std::collections::BTreeSet;

use super::{AIM, Surroundings};
use crate::model::{AppId, Uncertainty};

/// Neighbours that may run for more of the time than this are not held at all.
const MOST_DUTY: f64 = 0.95;
/// The part of a correction that is made, since the reading that calls for it is noisy.
const DAMPING: f64 = 0.6;
const LEAST_STEP: f64 = 0.05;

#[derive(Clone, Debug, Default)]
pub struct Hold {
    /// By app, so that the next job of one is held from its start.
    apps: BTreeSet<AppId>,
    /// Those that were let go once, to see whether they matter.
    tested: BTreeSet<AppId>,
    duty: f64,
    /// The speed that is lost at a duty of 1, where a speed of 1 is just on target.
    slope: f64,
}

impl Hold {
    pub fn duty_of(&self, app: AppId) -> Option<f64> {
        self.apps.contains(&app).then_some(self.duty)
    }

    pub fn is_in_force(&self) -> bool {
        !self.apps.is_empty()
    }

    pub fn covers(&self, around: &Surroundings) -> bool {
        around.neighbours.iter().all(|(app, _)| self.apps.contains(app))
    }

    /// Whether every neighbour already runs as little as it must be let to.
    pub fn is_exhausted(&self, around: &Surroundings) -> bool {
        self.is_in_force()
            && self.covers(around)
            && 0.0 < self.duty
            && self.duty <= around.least_duty
    }

    /// The app to blame, if there is only one.
    pub fn culprit(&self) -> Option<AppId> {
        self.apps.first().copied().filter(|_| self.apps.len() == 1)
    }

    /// Stops the neighbour that the model blames most, or all if it blames none or `all` must be
    /// stopped. Returns the duty that the stopped ones had.
    pub fn begin_trial(&mut self, around: &Surroundings, all: bool) -> f64 {
        let before = if self.covers(around) { self.duty } else { 1.0 };
        self.tested.retain(|app| self.apps.contains(app));
        let suspects = around.neighbours.iter().filter(|(app, slowdown)| {
            !all && !Uncertainty::USUAL.hides(*slowdown) && !self.apps.contains(app)
        });
        match suspects.max_by(|left, right| left.1.total_cmp(&right.1)) {
            Some(&(app, _)) => drop(self.apps.insert(app)),
            None => self.apps.extend(around.neighbours.iter().map(|&(app, _)| app)),
        }
        self.duty = 0.0;
        before
    }

    /// `before` is the strain at `duty`, and `stopped` that in the trial.
    pub fn end_trial(&mut self, (duty, before): (f64, f64), stopped: f64, least_duty: f64) {
        // Over a small change of duty, the difference is mostly noise.
        if duty >= 0.3 || self.slope == 0.0 {
            self.slope = ((1.0 / stopped - 1.0 / before) / duty.max(0.3)).max(0.01);
        }
        self.set_duty((1.0 / stopped - 1.0 / AIM) / self.slope, least_duty);
    }

    /// Returns whether there was any duty left to take.
    pub fn tighten(&mut self, strain: f64, least_duty: f64) -> bool {
        let can = self.is_in_force() && self.duty > least_duty;
        if can {
            self.set_duty(
                self.duty - (DAMPING * (1.0 / AIM - 1.0 / strain) / self.slope).max(LEAST_STEP),
                least_duty,
            );
        }
        can
    }

    /// Lets an app go that may be innocent, or else lets them all run for longer.
    pub fn loosen(&mut self, strain: f64, around: &Surroundings) {
        self.apps.retain(|app| around.neighbours.iter().any(|(present, _)| present == app));
        let untested = around
            .neighbours
            .iter()
            .filter(|(app, _)| self.apps.contains(app) && !self.tested.contains(app));
        match untested
            .min_by(|left, right| left.1.total_cmp(&right.1))
            .filter(|_| self.apps.len() > 1)
        {
            Some(&(app, _)) => {
                self.apps.remove(&app);
                self.tested.insert(app);
            }
            None => self.set_duty(
                self.duty + (DAMPING * (1.0 / strain - 1.0 / AIM) / self.slope).max(LEAST_STEP),
                0.0,
            ),
        }
    }

    /// Whether one of several apps has yet to be let go on trial.
    pub fn has_untested(&self) -> bool {
        self.apps.len() > 1 && !self.apps.is_subset(&self.tested)
    }

    /// Goes back to `earlier`, and remembers what was tested since.
    pub fn restore(&mut self, earlier: Self) {
        *self = Self { tested: self.tested.union(&earlier.tested).copied().collect(), ..earlier };
    }

    pub fn release(&mut self) {
        self.apps.clear();
    }

    fn set_duty(&mut self, duty: f64, least: f64) {
        self.duty = ((duty * 100.0).floor() / 100.0).max(least);
        if self.duty > MOST_DUTY {
            self.release();
        }
    }
}
