//! A job's rate of progress beside each set of neighbours, so that one run can compare them.

use std::collections::BTreeMap;

use crate::model::{AppId, Progress, Seconds};

/// Progress shows only at samples, so a rate needs this many steps to be good to a tenth.
const FEWEST_STEPS: u32 = 10;
const MOST_COMPANIES: usize = 16;

/// Each neighbouring app, and how many of its jobs there are.
pub type Company = Vec<(AppId, u32)>;

#[derive(Default)]
pub struct Pace {
    /// When progress first and last showed.
    span: Option<(Seconds, Seconds)>,
    /// Within `span`.
    units: f64,
    counted: bool,
    legs: BTreeMap<Company, Leg>,
    latest: Company,
}

#[derive(Default)]
struct Leg {
    seconds: Seconds,
    units: f64,
    steps: u32,
    visits: u32,
}

impl Pace {
    /// The job has had `company` ever `since`.
    pub fn observe(&mut self, now: Seconds, progress: Progress, company: Company, since: Seconds) {
        if progress.units() <= 0.0 {
            return;
        }
        self.counted = matches!(progress, Progress::Counted(_));
        let (_, last) = self.span.get_or_insert((now, now));
        let before = std::mem::replace(last, now);
        if before == now {
            return;
        }
        self.units += progress.units();
        let has_place = self.legs.len() < MOST_COMPANIES || self.legs.contains_key(&company);
        if since <= before && has_place {
            let leg = self.legs.entry(company.clone()).or_default();
            leg.seconds += now - before;
            leg.units += progress.units();
            leg.steps += 1;
            leg.visits += u32::from(leg.visits == 0 || company != self.latest);
            self.latest = company;
        }
    }

    /// How long a run that took `elapsed` would have taken in each company throughout. Empty unless
    /// there are two to compare.
    pub fn whole_runs(&self, elapsed: Seconds) -> Vec<(&Company, Seconds)> {
        let Some((first, last)) = self.span else { return Vec::new() };
        // A change in the instruction rate may be a change of phase, unless it comes and goes.
        let fewest_visits = if self.counted { 2 } else { 1 };
        let unsignalled = (elapsed - (last - first)).max(Seconds::ZERO);
        let runs: Vec<_> = (self.legs.iter())
            .filter(|(_, leg)| leg.steps >= FEWEST_STEPS && leg.visits >= fewest_visits)
            .map(|(company, leg)| (company, unsignalled + leg.seconds * (self.units / leg.units)))
            .collect();
        if runs.len() < 2 { Vec::new() } else { runs }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A second of start-up, and then a sample every tenth of a second, at half speed in company.
    fn watch(signal: fn(f64) -> Progress, legs: &[(u32, u32)]) -> Vec<(usize, f64)> {
        let (mut pace, mut now) = (Pace::default(), Seconds(1.0));
        pace.observe(Seconds(0.5), signal(0.0), Vec::new(), Seconds::ZERO);
        pace.observe(now, signal(1.0), Vec::new(), Seconds::ZERO);
        for &(neighbours, samples) in legs {
            let since = now;
            for _ in 0..samples {
                now += Seconds(0.1);
                let company = Vec::from_iter((neighbours > 0).then_some((AppId(0), neighbours)));
                pace.observe(now, signal(if neighbours > 0 { 1.0 } else { 2.0 }), company, since);
            }
        }
        let rounded =
            |(company, time): (&Company, Seconds)| (company.len(), (time.0 * 1e6).round() / 1e6);
        pace.whole_runs(now).into_iter().map(rounded).collect()
    }

    #[test]
    fn one_run_gives_a_time_for_each_company() {
        // 60 units take 3 s alone, and 6 s in company.
        assert_eq!(watch(Progress::Reported, &[(1, 20), (0, 20)]), [(0, 4.0), (1, 7.0)]);
    }

    #[test]
    fn too_little_evidence_gives_none() {
        assert_eq!(watch(Progress::Reported, &[(1, 20), (0, 5)]), []);
        assert_eq!(watch(Progress::Counted, &[(1, 20), (0, 20)]), []);
        assert_eq!(
            watch(Progress::Counted, &[(1, 10), (0, 10), (1, 10), (0, 10)]),
            [(0, 4.0), (1, 7.0)]
        );
    }
}
