//! Keeps each cache split as jobs come and go.

use std::collections::BTreeMap;

use super::pool::Pool;
use super::{Scheduler, WayRule};
use crate::model::{
    Action, Allocation, Cache, CacheClass, CacheControl, CacheReason, CacheShare, Cores, JobId,
    NodeId, RegrantCause, WayMask,
};
use crate::policy::split::shares::Method;

/// A cache with more jobs than this is split afresh only once an eighth of them have changed.
pub(super) const MOST_RESPLIT_AT_EVERY_CHANGE: usize = 24;

impl Scheduler<'_> {
    /// Splits each cache of a node whose jobs have changed.
    pub(super) fn resplit(&mut self, node: NodeId) {
        let pool = &mut self.pools[node];
        let is_wanted = self.minds_cache
            || self.has_kept_ways
            || self.settings.split != Method::Auto
            || matches!(self.settings.ways, WayRule::Confined(Some(_)));
        let is_possible = pool.cache != Cache::Shared && !self.settings.fractional;
        if !(std::mem::take(&mut pool.has_changed) && is_wanted && is_possible) {
            return;
        }
        if self.settings.is_plan()
            && !self.actions.iter().any(|action| matches!(action, Action::Start { .. }))
        {
            return;
        }
        let hardware = &self.cluster.nodes[node];
        let mut by_domain: BTreeMap<Option<u32>, Vec<JobId>> = BTreeMap::new();
        for &job in self.pools[node].jobs.iter().filter(|job| !self.running[job].evicted) {
            let domain = hardware.domain_of(self.running[&job].allocation.cpus.as_ref());
            by_domain.entry(domain).or_default().push(job);
        }
        // A job that spans caches has no class, and would overrun the partitions of all that it uses.
        let spanning = by_domain.get(&None).into_iter().flatten();
        let overrun =
            Vec::from_iter(spanning.filter_map(|job| self.running[job].allocation.cpus.clone()));
        for (domain, jobs) in by_domain {
            let cpus = domain
                .zip(hardware.topology.as_ref())
                .map(|(domain, topology)| &topology.caches[domain as usize]);
            let is_overrun = cpus
                .is_some_and(|cpus| overrun.iter().any(|own| !own.intersection(cpus).is_empty()));
            match domain.filter(|_| !is_overrun) {
                Some(domain) if self.freshly_split.contains(&(node, domain)) => {}
                Some(domain) if self.patch_domain(node, domain, &jobs) => {}
                Some(domain) => self.split_domain(node, domain, jobs),
                None => jobs.into_iter().for_each(|job| self.confine(job, None, None)),
            }
        }
    }

    /// Puts new jobs in the class of another job of their app, if a fresh split is not yet due.
    fn patch_domain(&mut self, node: NodeId, domain: u32, jobs: &[JobId]) -> bool {
        if jobs.len() <= MOST_RESPLIT_AT_EVERY_CHANGE || self.has_kept_ways {
            return false;
        }
        let (earlier, newcomers): (Vec<JobId>, Vec<JobId>) =
            jobs.iter().partition(|job| self.running[job].started < self.now);
        let patches = self.pools[node].patches.entry(domain).or_default();
        *patches += newcomers.len().max(1);
        let is_due = *patches >= jobs.len() / 8 && self.settings.ways != WayRule::Kept;
        let share_of = |job: &JobId| self.running[job].allocation.cache;
        let by_app =
            BTreeMap::from_iter(earlier.iter().map(|job| (self.jobs[*job].app, share_of(job))));
        let known = |&job: &JobId| Some((job, *by_app.get(&self.jobs[job].app)?));
        let Some(shares) =
            newcomers.iter().map(known).collect::<Option<Vec<_>>>().filter(|_| !is_due)
        else {
            self.pools[node].patches.remove(&domain);
            return false;
        };
        shares
            .into_iter()
            .for_each(|(job, share)| self.confine(job, share, share.map(|_| CacheReason::Pooled)));
        true
    }

    fn split_domain(&mut self, node: NodeId, domain: u32, mut jobs: Vec<JobId>) {
        let mut cache = self.pools[node].cache;
        let gap = match self.settings.ways {
            WayRule::Confined(ways) => {
                let class = |ways| {
                    CacheShare::Class(CacheClass { domain, number: 0, mask: WayMask::new(0, ways) })
                };
                return jobs.into_iter().for_each(|job| self.confine(job, ways.map(class), None));
            }
            WayRule::Kept if jobs.iter().all(|job| self.running[job].started < self.now) => return,
            WayRule::Kept => match self.gap(cache, &jobs) {
                None if self.join_classes(node, &jobs) => return,
                gap => gap,
            },
            WayRule::Resplit => self.set_kept_ways_aside(cache, domain, &mut jobs),
        };
        if let Some(gap) = &gap {
            jobs.retain(|job| {
                self.settings.ways != WayRule::Kept || self.running[job].started == self.now
            });
            cache = Cache::Ways(gap.control);
        }
        let division = self.division(node, &jobs, None, (Cores::ZERO, cache));
        for (index, job) in jobs.into_iter().enumerate() {
            let share = division.as_ref().and_then(|division| division.shares[index].cache);
            let share = gap.as_ref().map_or(share, |gap| Some(gap.fit(share)));
            let reason = division.as_ref().and_then(|division| division.reason(index));
            self.confine(job, share.map(|share| share.in_domain(domain)), reason);
        }
    }

    /// Gives the jobs that a remedy keeps ways for the lowest, and takes them out of `jobs`.
    fn set_kept_ways_aside(
        &mut self,
        cache: Cache,
        domain: u32,
        jobs: &mut Vec<JobId>,
    ) -> Option<Gap> {
        let Cache::Ways(control) = cache else { return None };
        let (mut first, mut number) = (0, 0);
        for job in std::mem::take(jobs) {
            let fits = |ways: &u32| {
                first + ways + control.least_ways <= control.ways && number + 1 < control.classes
            };
            let Some(ways) = self.running[&job].kept_ways.filter(fits) else {
                jobs.push(job);
                continue;
            };
            let class = CacheClass { domain, number, mask: WayMask::new(first, ways) };
            self.confine(job, Some(CacheShare::Class(class)), None);
            (first, number) = (first + ways, number + 1);
        }
        let control = CacheControl {
            ways: control.ways - first,
            classes: control.classes - number,
            ..control
        };
        (number > 0).then(|| Gap {
            control,
            first,
            numbers: Vec::from_iter(number..number + control.classes),
        })
    }

    /// The classes of the jobs that were already running, if there are such jobs and each has one.
    fn held_classes(&self, jobs: &[JobId]) -> Option<Vec<CacheClass>> {
        let earlier =
            jobs.iter().map(|job| &self.running[job]).filter(|running| running.started < self.now);
        let mut held: Vec<CacheClass> =
            earlier.map(|running| running.allocation.cache?.class()).collect::<Option<_>>()?;
        held.sort_by_key(|class| class.number);
        held.dedup();
        Some(held).filter(|held| !held.is_empty())
    }

    /// Puts each new job in the running jobs' class where it does the least harm, if they have any.
    fn join_classes(&mut self, node: NodeId, jobs: &[JobId]) -> bool {
        // Joining a class that has the whole cache would leave it unsplit, as no run would.
        let is_split =
            |held: &Vec<CacheClass>| Some(held[0].mask.ways()) != self.pools[node].cache.ways();
        let Some(held) = self.held_classes(jobs).filter(is_split) else { return false };
        let (mut seated, newcomers): (Vec<JobId>, Vec<JobId>) =
            jobs.iter().partition(|job| self.running[job].started < self.now);
        for job in newcomers {
            let harm = |&class: &CacheClass| {
                let cache = Some(CacheShare::Class(class));
                let own = Allocation { cache, ..self.running[&job].allocation.clone() };
                let others =
                    seated.iter().map(|job| (&self.jobs[*job], &self.running[job].allocation));
                let tenants = Vec::from_iter(others.chain([(&self.jobs[job], &own)]));
                let slowdowns = self.predictions.slowdowns(self.cluster, node, &tenants);
                (slowdowns.into_iter().map(f64::ln).sum::<f64>(), cache)
            };
            let best = held.iter().map(harm).min_by(|one, other| one.0.total_cmp(&other.0));
            self.confine(job, best.and_then(|(_, share)| share), Some(CacheReason::Pooled));
            seated.push(job);
        }
        true
    }

    /// The longest run of ways that the jobs which were already running leave.
    fn gap(&self, cache: Cache, jobs: &[JobId]) -> Option<Gap> {
        let Cache::Ways(control) = cache else { return None };
        let held = self.held_classes(jobs)?;
        let is_free = |way: &u32| {
            *way < control.ways && held.iter().all(|class| class.mask.0 >> way & 1 == 0)
        };
        let (ways, first) = (0..control.ways)
            .map(|first| ((first..).take_while(is_free).count() as u32, first))
            .max()?;
        let is_unused = |number: &u32| held.iter().all(|class| class.number != *number);
        let numbers = Vec::from_iter((0..control.classes).filter(is_unused));
        let control = CacheControl { ways, classes: numbers.len() as u32, ..control };
        (ways >= control.least_ways && !numbers.is_empty()).then_some(Gap {
            control,
            first,
            numbers,
        })
    }

    /// Whether jobs that cannot run on a single way would still get enough, if `newcomers` started on
    /// so many cores each. With several caches, it is not yet known which they would share.
    pub(super) fn has_ways_for(
        &self,
        node: NodeId,
        newcomers: impl Iterator<Item = (JobId, f64)>,
    ) -> bool {
        let Pool { cache, jobs, .. } = &self.pools[node];
        let topology = self.cluster.nodes[node].topology.as_ref();
        let has_one_cache = topology.is_none_or(|topology| topology.caches.len() == 1);
        let matters = self.minds_cache && has_one_cache && !jobs.is_empty();
        let Some(all) = cache.ways().filter(|_| matters) else { return true };
        let least = |(job, cores): (JobId, f64)| {
            let part = |ways: u32| cache.part(f64::from(ways) / f64::from(all));
            let task = self.task(job, node);
            (1..=all).find(|&ways| task.seconds_with(cores, part(ways)).is_finite()).unwrap_or(1)
        };
        let jobs = &Vec::from_iter(jobs.iter().copied());
        let width = |&job: &JobId| (job, self.running[&job].allocation.real_width());
        let mut needs = Vec::from_iter(jobs.iter().map(width).chain(newcomers).map(least));
        if needs.iter().all(|&ways| ways == 1) {
            return true;
        }
        let mut free = all;
        if self.settings.ways == WayRule::Kept && self.held_classes(jobs).is_some() {
            free = self.gap(*cache, jobs).map_or(0, |gap| gap.control.ways);
            let earlier = jobs.iter().zip(&mut needs);
            earlier
                .filter(|(job, _)| self.running[job].started < self.now)
                .for_each(|(_, ways)| *ways = 0);
        }
        // Those that need only one way can share it.
        needs.iter().filter(|&&ways| ways > 1).sum::<u32>() + u32::from(needs.contains(&1)) <= free
    }

    /// Changes a job's part of the cache. One that is about to start simply starts with it.
    fn confine(&mut self, job: JobId, share: Option<CacheShare>, why: Option<CacheReason>) {
        let now = self.now;
        let running = self.running.get_mut(&job).expect("the job is running");
        let before = std::mem::replace(&mut running.allocation.cache, share);
        let is_own_start = |action: &&mut Action| {
            matches!(action, Action::Start { .. }) && action.job() == Some(job)
        };
        let start = self
            .actions
            .iter_mut()
            .rev()
            .take(if running.started == now { usize::MAX } else { 0 })
            .find(is_own_start);
        if let Some(Action::Start { allocation, reason, .. }) = start {
            (allocation.cache, reason.cache) = (share, why);
        } else if before != share {
            running.note_new_ways(before);
            let cause = running.news.take().unwrap_or(RegrantCause::Cache);
            self.announce(job, cause);
        }
    }

    /// The ways can no longer be enforced, so nothing may count on them.
    pub(super) fn lose_cache(&mut self, node: NodeId) {
        self.pools[node].cache = Cache::Shared;
        for job in self.pools[node].jobs.clone() {
            self.confine(job, None, None);
        }
        self.pools[node].crowd_since = self.now;
    }
}

/// Ways and classes that no running job has.
struct Gap {
    control: CacheControl,
    first: u32,
    numbers: Vec<u32>,
}

impl Gap {
    /// A share of the gap as one of the whole cache. `None` is all of the gap.
    fn fit(&self, share: Option<CacheShare>) -> CacheShare {
        let all = CacheClass { domain: 0, number: 0, mask: WayMask::new(0, self.control.ways) };
        let class = share.and_then(CacheShare::class).unwrap_or(all);
        let (number, mask) =
            (self.numbers[class.number as usize], WayMask(class.mask.0 << self.first));
        CacheShare::Class(CacheClass { number, mask, ..class })
    }
}
