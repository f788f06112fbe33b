//! Which ways of a cache the running jobs hold, and whether that leaves enough for more.

use super::{Pool, State};
use crate::model::{Cache, CacheClass, CacheControl, CacheShare, JobId, NodeId, WayMask};

/// Ways and classes that no running job has.
pub struct Gap {
    pub control: CacheControl,
    pub first: u32,
    pub numbers: Vec<u32>,
}

impl Gap {
    /// A share of the gap as one of the whole cache. `None` is all of the gap.
    pub fn fit(&self, share: Option<CacheShare>) -> CacheShare {
        let all = CacheClass { domain: 0, number: 0, mask: WayMask::new(0, self.control.ways) };
        let class = share.and_then(CacheShare::class).unwrap_or(all);
        let (number, mask) =
            (self.numbers[class.number as usize], WayMask(class.mask.0 << self.first));
        CacheShare::Class(CacheClass { number, mask, ..class })
    }
}

impl State {
    /// The classes of the jobs that were already running, if there are such jobs and each has one.
    pub fn held_classes(&self, jobs: &[JobId]) -> Option<Vec<CacheClass>> {
        let earlier =
            jobs.iter().map(|job| &self.running[job]).filter(|running| running.started < self.now);
        let mut held: Vec<CacheClass> =
            earlier.map(|running| running.allocation.cache?.class()).collect::<Option<_>>()?;
        held.sort_by_key(|class| class.number);
        held.dedup();
        Some(held).filter(|held| !held.is_empty())
    }

    /// The longest run of ways that the jobs which were already running leave.
    pub fn gap(&self, cache: Cache, jobs: &[JobId]) -> Option<Gap> {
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
    pub fn has_ways_for(
        &self,
        node: NodeId,
        newcomers: impl Iterator<Item = (JobId, f64)>,
    ) -> bool {
        let Pool { cache, jobs, .. } = &self.pools[node];
        let topology = self.cluster.nodes[node].topology.as_ref();
        let has_one_cache = topology.is_none_or(|topology| topology.caches.len() == 1);
        let matters = self.summary.minds_cache && has_one_cache && !jobs.is_empty();
        let (true, Some(all)) = (matters, cache.ways()) else { return true };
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
        if self.is_plan() && self.held_classes(jobs).is_some() {
            free = self.gap(*cache, jobs).map_or(0, |gap| gap.control.ways);
            let earlier = jobs.iter().zip(&mut needs);
            earlier
                .filter(|(job, _)| self.running[job].started < self.now)
                .for_each(|(_, ways)| *ways = 0);
        }
        // Those that need only one way can share it.
        needs.iter().filter(|&&ways| ways > 1).sum::<u32>() + u32::from(needs.contains(&1)) <= free
    }
}
