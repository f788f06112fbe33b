//! The books of an attempt that has more threads than cores of its own.

use super::Running;
use crate::model::{Allocation, Cores, CpuSet, Seconds};

pub struct Stretch {
    /// Its threads have turned out to be ranks, which spin and so need a core each.
    pub has_ranks: bool,
    loan: Cores,
    /// How long it had run when its loan last changed, and the core-seconds of its loans until then.
    since: Seconds,
    borrowed: Seconds,
    /// What its driver last heard that it holds.
    told: (Cores, Option<CpuSet>),
}

impl Stretch {
    pub fn new(allocation: &Allocation) -> Self {
        let (has_ranks, loan, since, borrowed) = Default::default();
        Self { has_ranks, loan, since, borrowed, told: (allocation.held, allocation.cpus.clone()) }
    }
}

impl Running {
    /// The cores that it has a claim to. Threads that sleep when idle can do with fewer than they are.
    pub fn need(&self) -> Cores {
        match &self.stretch {
            Some(stretch) if !stretch.has_ranks => {
                self.core_demand.need().min(self.allocation.granted())
            }
            _ => self.core_demand.need(),
        }
    }

    pub fn loan(&self) -> Cores {
        self.stretch.as_ref().map_or(Cores::ZERO, |stretch| stretch.loan)
    }

    /// Returns the loan that it had.
    pub fn set_loan(&mut self, now: Seconds, loan: Cores) -> Cores {
        let active = self.active(now);
        self.stretch.as_mut().map_or(Cores::ZERO, |stretch| {
            stretch.borrowed += (active - stretch.since) * stretch.loan.as_f64();
            stretch.since = active;
            std::mem::replace(&mut stretch.loan, loan)
        })
    }

    /// The mean number of cores that it has had, if it is stretched.
    pub fn stretched_on(&self, now: Seconds) -> Option<f64> {
        let (stretch, active) = (self.stretch.as_ref()?, self.active(now));
        let borrowed = stretch.borrowed + (active - stretch.since) * stretch.loan.as_f64();
        let loan = if active > Seconds::ZERO { borrowed / active } else { stretch.loan.as_f64() };
        Some(self.allocation.granted().as_f64() + loan)
    }

    pub fn last_told(&self) -> (Cores, Option<&CpuSet>) {
        match &self.stretch {
            Some(stretch) => (stretch.told.0, stretch.told.1.as_ref()),
            None => (self.allocation.held, self.allocation.cpus.as_ref()),
        }
    }

    pub fn note_told(&mut self) {
        if let Some(stretch) = &mut self.stretch {
            stretch.told = (self.allocation.held, self.allocation.cpus.clone());
        }
    }
}
