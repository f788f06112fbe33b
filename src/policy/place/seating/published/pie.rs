//! PIE (Van Craeynest et al., ISCA 2012): the big cores go to the jobs that gain most from them.

use super::Arrangement;
use super::greedy::{self, Preference, Ranking};
use crate::model::Seconds;

pub fn arrange(arrangement: &mut Arrangement<'_>) -> Vec<Option<Seconds>> {
    let problem = arrangement.problem;
    greedy::arrange(arrangement, Preference::Fastest);
    let sites = Vec::from_iter(0..problem.sites.len());
    reseat(arrangement, &Ranking::new(problem, Preference::Fastest), &sites);
    Vec::new()
}

/// Deals `sites` out again among the candidates on them. They stay as they were if that would leave
/// one of them without a seat.
pub fn reseat(arrangement: &mut Arrangement<'_>, fastest_first: &Ranking, sites: &[usize]) {
    let candidates = arrangement.problem.candidates;
    let gain =
        |candidate: usize| candidates[candidate].task().job.cpi().map_or(1.0, |cpi| cpi.gain());
    let guests = |&site: &usize| arrangement.guests_of(site).map(move |guest| (guest, Some(site)));
    let mut before = Vec::from_iter(sites.iter().flat_map(guests));
    before.sort_by(|left, right| gain(right.0).total_cmp(&gain(left.0)).then(left.cmp(right)));

    let by_gain = || before.iter().map(|&(candidate, _)| candidate);
    arrangement.force(&Vec::from_iter(by_gain().map(|candidate| (candidate, None))));
    if !fastest_first.seat(arrangement, by_gain(), sites) {
        arrangement.force(&before);
    }
}
