//! Finds out within a run that a new app's jobs mostly wait, as downloads do.
//!
//! It takes half a second to see that a job sleeps, so finding that out for each job in turn would
//! start only two a second on each core. Instead, each job that sleeps vouches for one more of its
//! app. If those turn out to be busy, their load stops further starts.

use std::collections::BTreeMap;

use crate::model::AppId;
use crate::policy::split::Wakefulness;

/// The load counted for a job until its first sample. So about four can start on a core at once.
const PRESUMED_LOAD: f64 = 0.25;
/// An app's jobs are presumed to sleep only while this many sleep for each that is busy.
const ASLEEP_PER_BUSY: u32 = 3;

#[derive(Clone, Debug, Default)]
pub struct Sleepers {
    /// How many more jobs of each app may start without a core.
    credit: BTreeMap<AppId, u32>,
}

impl Sleepers {
    /// Takes the running jobs.
    pub fn new(running: impl Iterator<Item = (AppId, Wakefulness)>) -> Self {
        let mut tallies: BTreeMap<AppId, (u32, u32, u32)> = BTreeMap::new();
        for (app, wakefulness) in running {
            let (asleep, busy, unsampled) = tallies.entry(app).or_default();
            match wakefulness {
                Wakefulness::Asleep => *asleep += 1,
                Wakefulness::Busy => *busy += 1,
                Wakefulness::Unsampled => *unsampled += 1,
                Wakefulness::IdleSoFar => {}
            }
        }
        tallies.retain(|_, &mut (asleep, busy, _)| asleep >= ASLEEP_PER_BUSY * busy);
        let credit = |(app, (asleep, _, unsampled)): (AppId, (u32, u32, u32))| {
            (app, asleep.saturating_sub(unsampled))
        };
        Self { credit: tallies.into_iter().map(credit).collect() }
    }

    /// The load to expect of the app's next job, if it is presumed to sleep.
    pub fn presumed_load(&self, app: AppId) -> Option<f64> {
        self.credit.get(&app).is_some_and(|&credit| credit > 0).then_some(PRESUMED_LOAD)
    }

    pub fn note_start(&mut self, app: AppId) {
        if let Some(credit) = self.credit.get_mut(&app) {
            *credit = credit.saturating_sub(1);
        }
    }
}
