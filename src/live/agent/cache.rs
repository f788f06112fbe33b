//! Keeps each job in its class of the cache. After any failure, no job is confined again.

use std::collections::BTreeMap;

use anyhow::{Error, Result};

use super::job::LiveJob;
use crate::linux::resctrl::{Entrance, Groups, Seat};
use crate::model::{AttemptId, CacheClass, CacheUse};

pub struct Confinement {
    /// Before `groups`, so that monitor groups are removed before their parents.
    seats: BTreeMap<AttemptId, Seat>,
    /// `None` where the cache is not split, or no longer.
    groups: Option<Groups>,
    /// What jobs used in the seats that they have left.
    used: BTreeMap<AttemptId, CacheUse>,
    failure: Option<Error>,
}

impl Confinement {
    pub fn new(groups: Option<Groups>) -> Self {
        Self { seats: BTreeMap::new(), groups, used: BTreeMap::new(), failure: None }
    }

    /// Makes a seat for a job that is about to start. Give the entrance to [`Self::confirm`] afterwards.
    pub fn prepare(
        &mut self,
        attempt: AttemptId,
        class: CacheClass,
        pinned: bool,
    ) -> Option<Entrance> {
        let groups = self.groups.as_mut().filter(|_| self.failure.is_none())?;
        let seated = groups.shape(class, pinned).and_then(|()| groups.seat(class, pinned));
        let (seat, entrance) = self.note(seated)?;
        self.seats.insert(attempt, seat);
        Some(entrance)
    }

    pub fn confirm(&mut self, attempt: AttemptId, entrance: Entrance) {
        let seated = self.seats.get_mut(&attempt).map_or(Ok(()), |seat| seat.confirm(entrance));
        self.note(seated);
    }

    pub fn reassign(&mut self, attempt: AttemptId, job: &LiveJob, class: Option<CacheClass>) {
        let moved = self.try_reassign(attempt, job, class);
        self.note(moved);
    }

    fn try_reassign(
        &mut self,
        attempt: AttemptId,
        job: &LiveJob,
        class: Option<CacheClass>,
    ) -> Result<()> {
        let Some(groups) = &mut self.groups else { return Ok(()) };
        let (seat, pinned) = (self.seats.get(&attempt), job.cpus().is_some());
        match class {
            Some(class) => {
                groups.shape(class, pinned)?;
                if !seat.is_some_and(|seat| groups.suits(seat, class, pinned)) {
                    let (mut seat, entrance) = groups.seat(class, pinned)?;
                    entrance.admit(|| job.threads());
                    seat.confirm(entrance)?;
                    self.vacate(attempt);
                    self.seats.insert(attempt, seat);
                }
            }
            None if seat.is_some() => {
                let exit = groups.exit()?;
                exit.admit(|| job.threads());
                exit.close()?;
                self.vacate(attempt);
            }
            None => {}
        }
        Ok(())
    }

    /// Occupancy is a level, so its peak shows only to someone who keeps looking.
    pub fn sample(&mut self) {
        for seat in self.seats.values_mut() {
            seat.observe();
        }
    }

    pub fn finish(&mut self, attempt: AttemptId) -> CacheUse {
        self.vacate(attempt);
        self.used.remove(&attempt).unwrap_or_default()
    }

    /// If something has failed, frees every job and returns the cause. That happens at most once.
    pub fn give_up_if_failed(&mut self, jobs: &BTreeMap<AttemptId, LiveJob>) -> Option<String> {
        let failure = self.failure.take()?;
        for (&attempt, job) in jobs {
            // Removing the groups frees whatever this does not.
            self.try_reassign(attempt, job, None).ok();
            self.vacate(attempt);
        }
        self.groups = None;
        Some(format!("{failure:#}"))
    }

    fn vacate(&mut self, attempt: AttemptId) {
        if let Some(mut seat) = self.seats.remove(&attempt) {
            let latest = seat.observe();
            self.used.entry(attempt).and_modify(|used| *used = used.then(latest)).or_insert(latest);
        }
    }

    fn note<Value>(&mut self, result: Result<Value>) -> Option<Value> {
        result.map_err(|error| self.failure = self.failure.take().or(Some(error))).ok()
    }
}
