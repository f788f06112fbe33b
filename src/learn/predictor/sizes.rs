//! How large a row's job is for its app, and the curve that its jobs share, by the same fit that `run`
//! plans with.

use std::collections::BTreeMap;

use crate::learn::alone::Setting;
use crate::learn::labels::STRANGER;
use crate::learn::statistics::mean;
use crate::learn::{Belief, Trust, fit_profile};
use crate::model::{Alternative, Cores, Measurement, Profile};

/// By app and machine, where rows hold more than times: jobs, their input or their load.
#[derive(Clone)]
pub struct Sizes(BTreeMap<(u32, u32), Jobs>);

#[derive(Clone)]
struct Jobs {
    profile: Profile,
    /// The deviation of the log corrections of jobs that have run.
    variety: f64,
}

impl Sizes {
    pub fn fit(files: &BTreeMap<(u32, u32), Vec<&Measurement>>, trust: Trust) -> Self {
        let has_jobs = |rows: &[&Measurement]| {
            rows.iter().any(|row| row.job.is_some() || row.input.is_some() || row.load.is_some())
        };
        let fit = |rows: &[&Measurement]| {
            let profile = fit_profile(rows, true, trust);
            let squares: f64 = profile.seen.values().map(|seen| seen.size.ln().powi(2)).sum();
            let variety = (squares / profile.seen.len().saturating_sub(1).max(1) as f64).sqrt();
            Jobs { profile, variety }
        };
        Self(
            files
                .iter()
                .filter(|(_, rows)| has_jobs(rows))
                .map(|(&key, rows)| (key, fit(rows)))
                .collect(),
        )
    }

    /// The log of the factor on the time of a job of size 1.
    pub fn of(&self, Setting { app, machine, .. }: Setting, row: &Measurement) -> Belief {
        let elsewhere = || self.0.range((app, 0)..=(app, STRANGER)).next().map(|(_, jobs)| jobs);
        let Some(Jobs { profile, variety, .. }) = self.0.get(&(app, machine)).or_else(elsewhere)
        else {
            return Belief::exactly(row.work.map_or(0.0, f64::ln));
        };
        let apparent = profile.apparent_size(row.work, row.input);
        match row.job.and_then(|job| profile.seen.get(&job)) {
            Some(seen) => Belief::exactly((apparent * seen.size).ln()),
            None => Belief { mean: apparent.ln(), deviation: *variety },
        }
    }

    /// The width at which the app is known best, and the change in log time from there to the
    /// setting's width. `None` if its rows hold only times.
    pub fn scaling(&self, Setting { app, machine, amounts }: Setting) -> Option<(u32, Belief)> {
        let curve = self.0.get(&(app, machine))?.profile.curve.as_ref()?;
        let doubt = curve.doubt.as_ref()?;
        let (from, to) = (doubt.usual_width, Cores(amounts[0]));
        let square = |other: &Alternative| (other.factor(to) / other.factor(from)).ln().powi(2);
        let variance = mean(doubt.alternatives.iter().map(square));
        let change = (curve.at(to) / curve.at(from)).ln();
        change.is_finite().then(|| (from.0, Belief::with_variance(change, variance)))
    }
}
