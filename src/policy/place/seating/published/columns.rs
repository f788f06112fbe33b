//! The placements that Mage compares: all of them while they are few, and else a sample.
//!
//! A job sits on a site and not on a core, so identical cores are merged from the start.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rand::RngExt;
use rand_chacha::ChaCha8Rng;

use super::{Arrangement, sites_by_host};

/// Beyond this many candidates, placements are too many to list or else all alike.
const MOST_ENUMERATED_ENTRANTS: usize = 64;
/// After so many draws of a core that is taken, the sites are gone through in turn.
const DRAWS: usize = 32;

/// The site of each candidate.
pub type Column = Vec<Option<usize>>;

/// At least one and at most `cap`. All seat the same candidates: as many as any does, and the most
/// urgent. The arrangement must be empty.
pub fn list(arrangement: &mut Arrangement<'_>, cap: usize, random: &mut ChaCha8Rng) -> Vec<Column> {
    let mut columns = Vec::new();
    let is_small = arrangement.seats.len() <= MOST_ENUMERATED_ENTRANTS;
    if !(is_small && Enumeration::new(arrangement, cap).visit(arrangement, 0, &mut columns)) {
        columns = sample(arrangement, cap, random);
    }
    let waiting = |column: &Column| Vec::from_iter(column.iter().map(Option::is_none));
    let fewest = columns
        .iter()
        .map(waiting)
        .min_by_key(|waiting| (waiting.iter().filter(|&&waits| waits).count(), waiting.clone()));
    columns.retain(|column| Some(waiting(column)) == fewest);
    columns
}

pub fn load(arrangement: &mut Arrangement<'_>, column: &[Option<usize>]) {
    arrangement.force(&Vec::from_iter(column.iter().copied().enumerate()));
}

struct Enumeration {
    hosts: Vec<Vec<usize>>,
    /// Hosts that nothing tells apart until a candidate sits on one.
    twins: Vec<Vec<usize>>,
    cap: usize,
}

impl Enumeration {
    fn new(arrangement: &Arrangement<'_>, cap: usize) -> Self {
        let problem = arrangement.problem;
        let hosts = sites_by_host(problem);
        let mut twins: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (index, host) in problem.hosts.iter().enumerate() {
            let sites = hosts[index].iter().map(|&site| problem.sites[site]);
            let sites =
                Vec::from_iter(sites.map(|site| (site.machine, site.free, site.cache.ways())));
            let mut running_jobs = Vec::from_iter(
                host.running_jobs.iter().map(|running_job| (running_job.app, running_job.machine)),
            );
            running_jobs.sort_unstable();
            twins
                .entry((sites, running_jobs, host.memory, host.size, host.slots))
                .or_default()
                .push(index);
        }
        Self { hosts, twins: twins.into_values().collect(), cap }
    }

    /// Returns whether the columns stayed within the cap. It leaves the arrangement as it was.
    fn visit(
        &self,
        arrangement: &mut Arrangement<'_>,
        candidate: usize,
        columns: &mut Vec<Column>,
    ) -> bool {
        if candidate == arrangement.seats.len() {
            columns.push(arrangement.seats.clone());
            return columns.len() <= self.cap;
        }
        let mut must_wait = true;
        for site in self.distinct_sites(arrangement) {
            if arrangement.force(&[(candidate, Some(site))]) {
                must_wait = false;
                let is_within_cap = self.visit(arrangement, candidate + 1, columns);
                arrangement.force(&[(candidate, None)]);
                if !is_within_cap {
                    return false;
                }
            }
        }
        !must_wait || self.visit(arrangement, candidate + 1, columns)
    }

    /// Twins are taken in order, so one without candidates stands for all after it.
    fn distinct_sites(&self, arrangement: &Arrangement<'_>) -> Vec<usize> {
        let has_guests = |&&host: &&usize| {
            arrangement.jobs_on(host) > arrangement.problem.hosts[host].running_jobs.len()
        };
        let distinct = self
            .twins
            .iter()
            .flat_map(|twins| twins.iter().take(twins.iter().take_while(has_guests).count() + 1));
        let mut sites = Vec::from_iter(distinct.flat_map(|&host| &self.hosts[host]).copied());
        sites.sort_unstable();
        sites
    }
}

/// Each candidate takes a free core at random.
fn sample(arrangement: &mut Arrangement<'_>, count: usize, random: &mut ChaCha8Rng) -> Vec<Column> {
    let problem = arrangement.problem;
    let mut cores = 0;
    let ends = Vec::from_iter(problem.sites.iter().map(|site| {
        cores += u64::from(site.free.0.max(1));
        cores
    }));
    let empty = vec![None; problem.candidates.len()];
    let mut order = Vec::from_iter(0..problem.candidates.len());
    let (mut columns, mut seen) = (Vec::new(), BTreeSet::new());
    for _ in 0..count {
        for &candidate in order.iter().filter(|_| cores > 0) {
            let mut site = 0;
            for _ in 0..DRAWS {
                let core = random.random_range(0..cores);
                site = ends.partition_point(|&end| end <= core);
                if ends[site] - core <= u64::from(arrangement.free_cores(site).0) {
                    break;
                }
            }
            (site..ends.len()).chain(0..site).any(|site| {
                arrangement.free_cores(site) >= problem.candidates[candidate].least
                    && arrangement.force(&[(candidate, Some(site))])
            });
        }
        if seen.insert(arrangement.seats.clone()) {
            columns.push(arrangement.seats.clone());
        }
        load(arrangement, &empty);
        // The first column went by urgency. The rest seat wide jobs before the holes are too small.
        order.sort_by_key(|&candidate| Reverse(problem.candidates[candidate].least));
    }
    columns
}
