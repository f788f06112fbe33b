//! One job at an event, and when it would finish at each width.

use crate::model::{Checkpointing, Cores, Curve, Halt, Hazard, Seconds, Widths};

/// The work that a job has left.
#[derive(Clone, Copy)]
pub struct Pace<'job> {
    pub curve: &'job Curve,
    pub size: f64,
}

impl Pace<'_> {
    pub fn seconds(&self, width: Cores) -> Seconds {
        self.curve.at(width) * self.size
    }

    /// No width up to `most` is quicker.
    fn least(&self, most: Cores) -> Seconds {
        self.curve.least_up_to(most) * self.size
    }
}

#[derive(Clone, Copy)]
pub struct RunningJob<'job> {
    pub widths: &'job Widths,
    pub pace: Pace<'job>,
    pub checkpointing: Option<Checkpointing>,
    pub hazard: &'job Hazard,
    /// What it has now. Zero for a job that has not started.
    pub width: Cores,
    /// When it should finish if it keeps that.
    pub unmoved: Seconds,
    /// When it could start again at another width.
    pub ready: Seconds,
    pub has_crashed: bool,
}

impl RunningJob<'_> {
    pub fn finish(&self, width: Cores) -> Seconds {
        if width == self.width {
            return self.unmoved;
        }
        let work = self.pace.seconds(width);
        self.resumes(width) + self.hazard.expected(self.checkpointing.as_ref(), width, work)
    }

    /// When it would be at work again after a move.
    fn resumes(&self, width: Cores) -> Seconds {
        let halt = Halt { width: self.width, is_crash: self.has_crashed };
        let delay = |job: &Checkpointing| job.delay(halt, width, self.hazard.exists());
        self.ready + self.mover().map_or(Seconds::ZERO, delay)
    }

    /// The time that a move adds, less the checkpoint that it includes, which has its use where cores
    /// fail. A job that has crashed would wait and recover anyway.
    pub fn waste(&self, width: Cores, now: Seconds) -> Seconds {
        let Some(job) = self.mover() else { return Seconds::ZERO };
        let anyway = match self.has_crashed {
            true => self.ready + job.recovery(self.width),
            false if self.hazard.exists() => now + job.write(width),
            false => now,
        };
        (self.resumes(width) - anyway).max(Seconds::ZERO)
    }

    /// Of its finish, if it keeps its width.
    pub fn variance(&self) -> f64 {
        self.hazard.variance(self.checkpointing.as_ref(), self.width, self.pace.seconds(self.width))
    }

    /// `None` for a job that has not started, and so pays nothing for any width.
    fn mover(&self) -> Option<&Checkpointing> {
        self.checkpointing.as_ref().filter(|_| self.width > Cores::ZERO)
    }

    /// The narrowest width from `fewest` to `most` at which it finishes before `deadline`, and that finish.
    ///
    /// More cores may cost time, so no width can be ruled out by another. Spans are ruled out by a bound.
    pub fn first_before(
        &self,
        deadline: Seconds,
        fewest: Cores,
        most: Cores,
    ) -> Option<(Cores, Seconds)> {
        let first = self.widths.narrowest_from(fewest).filter(|&first| first <= most)?;
        // The work alone is far cheaper to reckon, and rules out most widths that are too narrow.
        let may_do = first == self.width || self.ready + self.pace.seconds(first) < deadline;
        if let Some(finish) = may_do.then(|| self.finish(first)).filter(|&finish| finish < deadline)
        {
            return Some((first, finish));
        }
        let (fewest, most) = (self.widths.next_after(first)?, self.widths.widest_within(most)?);
        if fewest > most {
            return None;
        }
        if self.bound(fewest, most) >= deadline {
            let stays = (fewest..=most).contains(&self.width) && self.unmoved < deadline;
            return stays.then_some((self.width, self.unmoved));
        }
        let middle = Cores(fewest.0.midpoint(most.0));
        self.first_before(deadline, fewest, middle)
            .or_else(|| self.first_before(deadline, middle + Cores::ONE, most))
    }

    /// No move to these widths ends sooner.
    fn bound(&self, fewest: Cores, most: Cores) -> Seconds {
        let delay = self.mover().map(|job| job.least_delay(self.width, (fewest, most)));
        self.ready + delay.unwrap_or_default() + self.pace.least(most)
    }
}
