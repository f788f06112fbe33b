//! Starts jobs together: seats them on sites, and then divides each site's cores and cache.

use std::collections::BTreeMap;

use super::sites::Site;
use super::{LOOKAHEAD, Scheduler};
use crate::model::{
    Allocation, Cache, Cores, JobId, MachineId, NodeId, OrderReason, PlaceReason, Reason, Seconds,
    WidthReason, Widths,
};
use crate::policy::place::seating::{self, Entrant, Host, Resident, Seat, Stake};
use crate::policy::split::Division;

/// How many may start ahead of the first that waits, before cores are kept for it.
const MOST_OVERTAKERS: usize = 64;

/// The jobs that would start on one site.
pub(super) struct Pack {
    site: Site,
    jobs: Vec<JobId>,
    reasons: Vec<Option<PlaceReason>>,
    /// Its first shares are theirs.
    division: Division,
}

impl Pack {
    pub fn length(&self) -> Seconds {
        self.division.length()
    }

    pub fn len(&self) -> usize {
        self.jobs.len()
    }
}

impl Scheduler<'_> {
    /// Starts every ready job that fits.
    pub(super) fn start_round(&mut self) {
        loop {
            let first = self.queue.ready().next();
            let packs = self.propose(&self.entrants());
            let started: usize = packs.iter().map(Pack::len).sum();
            packs.into_iter().for_each(|pack| self.start_pack(pack, OrderReason::Together));
            let is_overtaken = first.is_some() && first == self.queue.ready().next();
            self.overtakers = if is_overtaken { self.overtakers + started } else { 0 };
            // A method that takes only so many jobs on a site may have left other sites empty.
            // And the clients of a service become ready when it starts.
            if started == 0 || !self.settings.takes_whole_sites() && self.services.is_empty() {
                return;
            }
        }
    }

    /// The first ready jobs, for as far as the free cores go.
    fn entrants(&self) -> Vec<JobId> {
        let mut free: Cores = self.pools.values().map(|pool| pool.free()).sum();
        let mut patience = if self.overtakers < MOST_OVERTAKERS { LOOKAHEAD } else { 0 };
        let mut entrants = Vec::new();
        for job in self.queue.ready() {
            let least = self.least_cores(job);
            if entrants.len() == self.open_slots() || least > free && patience == 0 {
                break;
            } else if least > free {
                patience -= 1;
            } else {
                free -= least;
                entrants.push(job);
            }
            if self.overtakers >= MOST_OVERTAKERS {
                break;
            }
        }
        entrants
    }

    pub(super) fn least_cores(&self, job: JobId) -> Cores {
        let widths = self.widths_to_hold(job);
        if self.settings.fractional && widths == Widths::ANY {
            Cores::ZERO
        } else {
            widths.narrowest()
        }
    }

    /// A job that spins more threads than it is told to holds cores for them.
    pub(super) fn widths_to_hold(&self, id: JobId) -> Widths {
        let job = &self.jobs[id];
        if job.is_service() {
            return Widths::exactly(job.widths.narrowest());
        }
        let room = self.predictions.expect(job, MachineId(0)).habits.room;
        let room = room
            .map(|room| room.min(self.largest_node))
            .filter(|&room| room > job.widths.narrowest());
        room.map_or_else(|| job.widths.clone(), Widths::exactly)
    }

    /// Where `jobs` would go and what they would get, if they started now. Some may be left out.
    pub(super) fn propose(&self, jobs: &[JobId]) -> Vec<Pack> {
        let widest = jobs.iter().map(|&job| self.least_cores(job)).max().unwrap_or_default();
        self.propose_on(self.sites.for_widths(jobs.len(), widest, self.cluster), jobs)
    }

    pub(super) fn propose_on(&self, sites: &[Site], jobs: &[JobId]) -> Vec<Pack> {
        let entrant =
            |&job: &JobId| self.entrant(job, self.widths_to_hold(job), self.least_cores(job));
        let seats = self.seat(sites, &Vec::from_iter(jobs.iter().map(entrant)));
        let mut by_site: BTreeMap<usize, (Vec<JobId>, Vec<Option<PlaceReason>>)> = BTreeMap::new();
        for (&job, seat) in jobs.iter().zip(seats) {
            let Some(Seat { site, estimate }) = seat else { continue };
            let reason = match self.settings.place {
                None => PlaceReason::Best,
                Some(_) => estimate.map_or(PlaceReason::Named, PlaceReason::Estimated),
            };
            by_site
                .entry(site)
                .or_default()
                .extend([(job, Some(reason).filter(|_| sites.len() > 1))]);
        }
        // The sites of one node draw on one quota.
        let mut promised: BTreeMap<_, Cores> = BTreeMap::new();
        let pack = |(site, (mut jobs, reasons)): (usize, (Vec<JobId>, _))| {
            let (site, promised) = (&sites[site], promised.entry(sites[site].node).or_default());
            let free =
                self.free_on(site).min(self.pools[site.node].free().saturating_sub(*promised));
            let division = self.divide_site(site, free, &mut jobs)?;
            *promised +=
                Cores(division.shares[..jobs.len()].iter().map(|share| share.cores as u32).sum());
            Some(Pack { site: site.clone(), jobs, reasons, division })
        };
        by_site.into_iter().filter_map(pack).collect()
    }

    pub(super) fn entrant(&self, job: JobId, widths: Widths, least: Cores) -> Entrant<'_> {
        Entrant {
            tasks: self
                .cluster
                .machines
                .iter()
                .map(|(machine, _)| self.task_on(job, machine))
                .collect(),
            widths,
            least,
            memory: self.memory_allowance(job, NodeId(0)),
            machine: None,
        }
    }

    /// The index among `sites` of each entrant that can start.
    pub(super) fn seat(&self, sites: &[Site], entrants: &[Entrant<'_>]) -> Vec<Option<Seat>> {
        let (mut open, mut offers, mut hosts) = (Vec::new(), Vec::new(), Vec::new());
        let mut last_node = None;
        for (index, site) in sites.iter().enumerate().filter(|_| !entrants.is_empty()) {
            let (free, is_taken) =
                (self.free_on(site), || self.tenants(site).any(|job| !self.jobs[job].is_service()));
            if free == Cores::ZERO || self.settings.takes_whole_sites() && is_taken() {
                continue;
            }
            if last_node.replace(site.node) != Some(site.node) {
                hosts.push(self.host(site));
            }
            let cache = self.cluster.nodes[site.node].cache;
            offers.push(seating::Site {
                host: hosts.len() - 1,
                machine: site.machine,
                free,
                cache,
            });
            open.push(index);
        }
        if open.is_empty() {
            return vec![None; entrants.len()];
        }
        let seats = seating::seat(
            self.settings.place,
            &seating::Problem {
                sites: &offers,
                hosts: &hosts,
                entrants,
                predictions: &self.predictions,
                objective: self.aim(entrants.len()),
                seed: self.settings.seed,
            },
        );
        seats
            .into_iter()
            .map(|seat| seat.map(|seat| Seat { site: open[seat.site], ..seat }))
            .collect()
    }

    fn host(&self, site: &Site) -> Host {
        let pool = &self.pools[site.node];
        let resident = |&id: &JobId| {
            let (job, running) = (&self.jobs[id], &self.running[&id]);
            let machine = self.cluster.machine_for(&running.allocation);
            let expected = self.task_on(id, machine).seconds(running.allocation.width);
            let seconds = running.remaining(
                self.now,
                Some(expected).filter(|time| time.is_finite()).unwrap_or_default(),
            );
            Resident { app: job.app, machine, stake: Stake::of(job), seconds }
        };
        Host {
            memory: self.vacancy(site.node).memory,
            slots: if self.settings.exclusive {
                usize::from(pool.jobs.is_empty())
            } else {
                usize::MAX
            },
            residents: pool.jobs.iter().map(resident).collect(),
        }
    }

    /// Cores that running jobs lack are theirs first.
    pub(super) fn free_on(&self, site: &Site) -> Cores {
        let pool = &self.pools[site.node];
        if self.is_at_ceiling(site.node) {
            return Cores::ZERO;
        }
        let free = pool.free_within(site.cpus.as_ref());
        let owed = || pool.jobs.iter().map(|&job| self.shortfall(job)).sum();
        if free == Cores::ZERO || self.settings.is_plan() {
            free
        } else {
            free.min(pool.free().saturating_sub(owed()))
        }
    }

    /// The jobs that run on a site.
    pub(super) fn tenants<'own>(
        &'own self,
        site: &'own Site,
    ) -> impl Iterator<Item = JobId> + 'own {
        self.pools[site.node].jobs.iter().copied().filter(|job| {
            let running = &self.running[job];
            let cpus = running.allocation.cpus.as_ref().zip(site.cpus.as_ref());
            !running.evicted && cpus.is_none_or(|(own, site)| !own.intersection(site).is_empty())
        })
    }

    pub(super) fn start_pack(
        &mut self,
        Pack { site, jobs, reasons, division }: Pack,
        order: OrderReason,
    ) {
        // With other jobs in the domain, the cache is split once all have their CPUs.
        let domain = site.domain.filter(|_| self.tenants(&site).next().is_none());
        for (index, &job) in jobs.iter().enumerate() {
            let (share, widths) = (division.shares[index], &self.jobs[job].widths);
            let portion = self.settings.fractional.then_some(share.cores);
            let held = if portion.is_some() { Cores::ZERO } else { Cores(share.cores as u32) };
            let (width, why) = match self.widths_to_hold(job) {
                _ if portion.is_some() => (widths.narrowest(), WidthReason::Divided),
                _ if self.jobs[job].is_service() => (held, WidthReason::Fixed),
                to_hold if to_hold != *widths => (widths.narrowest(), WidthReason::Room),
                _ if widths.is_fixed() => (held, WidthReason::Fixed),
                _ => (held, WidthReason::Divided),
            };
            let mut allocation =
                Allocation { portion, ..Allocation::new(width, [(site.node, held)]) };
            let mut reason = Reason { place: reasons[index], ..Reason::new(order, why) };
            if let Some(domain) = domain {
                allocation.cache = share.cache.map(|share| share.in_domain(domain));
                reason.cache = division.reason(index);
            }
            self.start(job, allocation, site.cpus.as_ref(), reason);
        }
        if let Some(domain) = domain {
            self.freshly_split.push((site.node, domain));
        }
    }

    /// The cache as one site can count on it.
    pub(super) fn cache_of(&self, site: &Site) -> Cache {
        site.domain.map_or(Cache::Shared, |_| self.pools[site.node].cache)
    }
}
