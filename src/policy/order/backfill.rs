//! Letting jobs pass one that waits for cores, as long as they do not delay it (EASY backfilling).

use crate::model::{Cores, Seconds};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reservation {
    /// When the waiting job should have its cores. Never, if that hangs on a job of unknown length.
    pub start: Seconds,
    /// The cores that it will not need then.
    spare: Cores,
}

impl Reservation {
    /// `releases` says when each running job should give back how many cores.
    pub fn new(
        needed: Cores,
        free: Cores,
        now: Seconds,
        mut releases: Vec<(Seconds, Cores)>,
    ) -> Self {
        releases.sort_unstable();
        let (mut start, mut available) = (now, free);
        for (end, cores) in releases {
            if available >= needed && end > start {
                break;
            }
            start = end;
            available += cores;
        }
        if available < needed {
            start = Seconds::NEVER;
        }
        Self { start, spare: available.saturating_sub(needed) }
    }

    /// For a start that was worked out over several nodes.
    pub fn at(start: Seconds, spare: Cores) -> Self {
        Self { start, spare }
    }

    /// Whether a job may hold `cores` until `end`. If it may, they are counted as taken.
    /// No core is ever kept idle for a start that cannot be foreseen.
    pub fn admit(&mut self, cores: Cores, end: Seconds) -> bool {
        if end <= self.start {
            return true;
        }
        let fits = cores <= self.spare;
        if fits {
            self.spare -= cores;
        }
        fits
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_short_jobs_and_spare_cores_pass() {
        let releases = vec![(Seconds(9.0), Cores(4)), (Seconds(5.0), Cores(3))];
        let mut reservation = Reservation::new(Cores(4), Cores(2), Seconds(1.0), releases);
        assert_eq!(reservation.start, Seconds(5.0));
        assert!(reservation.admit(Cores(2), Seconds(5.0)));
        assert!(!reservation.admit(Cores(2), Seconds(5.1)));
        assert!(reservation.admit(Cores(1), Seconds::NEVER));
        assert!(!reservation.admit(Cores(1), Seconds::NEVER));
    }

    #[test]
    fn an_unforeseeable_start_holds_nobody_back() {
        let releases = vec![(Seconds::NEVER, Cores(1))];
        let mut reservation = Reservation::new(Cores(2), Cores(1), Seconds(0.0), releases);
        assert!(reservation.admit(Cores(1), Seconds::NEVER));
    }
}
