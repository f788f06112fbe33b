//! Greedy and Smallest-First: each job in turn takes the fastest free core, or the slowest.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use super::{Arrangement, Problem};
use crate::model::{AppId, Cores, DenseId, MachineId, Seconds};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Preference {
    Fastest,
    Slowest,
}

pub fn arrange(arrangement: &mut Arrangement<'_>, preference: Preference) -> Vec<Option<Seconds>> {
    let problem = arrangement.problem;
    let sites = Vec::from_iter(0..problem.sites.len());
    Ranking::new(problem, preference).seat(arrangement, 0..problem.candidates.len(), &sites);
    Vec::new()
}

/// One order of the core types, for all jobs.
pub struct Ranking {
    /// Each machine's place in it.
    places: BTreeMap<MachineId, usize>,
}

impl Ranking {
    /// By the geometric mean of the known apps' times. Where those show no difference, the order in
    /// which the types were listed stands, which is fastest first.
    pub fn new(problem: &Problem<'_>, preference: Preference) -> Self {
        let mut by_app: BTreeMap<AppId, Vec<(MachineId, f64)>> = BTreeMap::new();
        for (app, machine, profile) in problem.predictions.profiles() {
            let time = profile.curve.as_ref().map(|curve| curve.at(Cores::ONE).0);
            if let Some(time) = time.filter(|time| time.is_normal()) {
                by_app.entry(app).or_default().push((machine, time.ln()));
            }
        }
        // Each app counts relative to its own mean, so a long one that cannot run on a machine does
        // not make that machine look fast.
        let mut lags: BTreeMap<MachineId, f64> =
            problem.sites.iter().map(|site| (site.machine, 0.0)).collect();
        for times in by_app.values() {
            let mean = times.iter().map(|&(_, log)| log).sum::<f64>() / times.len() as f64;
            for &(machine, log) in times {
                lags.entry(machine).and_modify(|lag| *lag += log - mean);
            }
        }
        let mut machines = Vec::from_iter(lags);
        machines.sort_by_key(|&(machine, lag)| ((lag * 1e9).round() as i64, machine.index()));
        if preference == Preference::Slowest {
            machines.reverse();
        }
        Self { places: machines.into_iter().map(|(machine, _)| machine).zip(0..).collect() }
    }

    /// Seats each of `candidates` on the best of `sites` that takes it. Among equal cores, that is on
    /// the node with the fewest jobs. Returns whether all were seated.
    pub fn seat(
        &self,
        arrangement: &mut Arrangement<'_>,
        candidates: impl IntoIterator<Item = usize>,
        sites: &[usize],
    ) -> bool {
        let problem = arrangement.problem;
        let places =
            Vec::from_iter(sites.iter().map(|&site| self.places[&problem.sites[site].machine]));
        let mut are_all_seated = true;
        for candidate in candidates {
            let offer = |(&site, &place): (&usize, &usize)| {
                let (free_cores, jobs) =
                    (arrangement.free_cores(site), arrangement.jobs_on(problem.sites[site].host));
                (free_cores >= problem.candidates[candidate].least).then_some(Reverse((
                    place,
                    jobs,
                    Reverse(free_cores),
                    site,
                )))
            };
            let mut offers: BinaryHeap<_> = sites.iter().zip(&places).filter_map(offer).collect();
            are_all_seated &= std::iter::from_fn(|| offers.pop())
                .any(|Reverse((.., site))| arrangement.force(&[(candidate, Some(site))]));
        }
        are_all_seated
    }
}
