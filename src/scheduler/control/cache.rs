//! Keeps each cache split as jobs come and go.

use std::collections::BTreeMap;

use crate::model::{
    Allocation, Cache, CacheClass, CacheControl, CacheReason, CacheShare, Cores, JobId, NodeId,
    WayMask,
};
use crate::policy::split::shares::Method;
use crate::scheduler::Driver;
use crate::scheduler::division::{Divider, MOST_RESPLIT_AT_EVERY_CHANGE};
use crate::scheduler::state::{Gap, State};

#[derive(Default)]
pub struct Splits {
    /// How many changes each cache domain has had since it was last split afresh.
    patches: BTreeMap<(NodeId, u32), usize>,
}

impl Splits {
    /// Splits each cache of a node whose jobs have changed.
    pub fn update(&mut self, state: &mut State, node: NodeId, has_packs_ahead: bool) {
        if !state.take_has_changed(node) {
            return;
        }
        let is_wanted = state.summary().minds_cache
            || state.summary().has_reserved_ways
            || state.settings().split != Method::Auto
            || matches!(state.settings().driver, Driver::Trial(Some(_)));
        let is_possible = state.pool(node).cache != Cache::Shared && !state.settings().fractional;
        if !(is_wanted && is_possible) {
            return;
        }
        if state.is_plan() && state.starting().next().is_none() {
            return;
        }
        let hardware = &state.cluster().nodes[node];
        let mut by_domain: BTreeMap<Option<u32>, Vec<JobId>> = BTreeMap::new();
        for &job in state.pool(node).jobs.iter().filter(|&&job| !state.running(job).evicted) {
            let domain = hardware.domain_of(state.running(job).allocation.cpus.as_ref());
            by_domain.entry(domain).or_default().push(job);
        }
        // A job that spans caches has no class, and would overrun the partitions of all that it uses.
        let spanning = by_domain.get(&None).into_iter().flatten();
        let overrun =
            Vec::from_iter(spanning.filter_map(|job| state.running(*job).allocation.cpus.clone()));
        for (domain, jobs) in by_domain {
            let cpus = domain
                .zip(state.cluster().nodes[node].topology.as_ref())
                .map(|(domain, topology)| &topology.caches[domain as usize]);
            let is_overrun = cpus
                .is_some_and(|cpus| overrun.iter().any(|own| !own.intersection(cpus).is_empty()));
            match if is_overrun { None } else { domain } {
                Some(domain) if state.is_freshly_split(node, domain) => {}
                Some(domain) if self.patch_domain(state, node, domain, &jobs) => {}
                Some(domain) => split_domain(state, (node, domain), jobs, has_packs_ahead),
                None => jobs.into_iter().for_each(|job| state.confine(job, None, None)),
            }
        }
    }

    /// Puts new jobs in the class of another job of their app, if a fresh split is not yet due.
    fn patch_domain(
        &mut self,
        state: &mut State,
        node: NodeId,
        domain: u32,
        jobs: &[JobId],
    ) -> bool {
        if jobs.len() <= MOST_RESPLIT_AT_EVERY_CHANGE || state.summary().has_reserved_ways {
            return false;
        }
        let (earlier, newcomers): (Vec<JobId>, Vec<JobId>) =
            jobs.iter().partition(|&&job| state.running(job).started < state.now());
        let patches = self.patches.entry((node, domain)).or_default();
        *patches += newcomers.len().max(1);
        let is_due = *patches >= jobs.len() / 8 && !state.is_plan();
        let share_of = |job: &JobId| state.running(*job).allocation.cache;
        let by_app =
            BTreeMap::from_iter(earlier.iter().map(|job| (state.job(*job).app, share_of(job))));
        let known = |&job: &JobId| Some((job, *by_app.get(&state.job(job).app)?));
        let shares = newcomers.iter().map(known).collect::<Option<Vec<_>>>();
        let (Some(shares), false) = (shares, is_due) else {
            self.patches.remove(&(node, domain));
            return false;
        };
        shares
            .into_iter()
            .for_each(|(job, share)| state.confine(job, share, share.map(|_| CacheReason::Pooled)));
        true
    }
}

fn split_domain(
    state: &mut State,
    (node, domain): (NodeId, u32),
    mut jobs: Vec<JobId>,
    has_packs_ahead: bool,
) {
    let mut cache = state.pool(node).cache;
    let gap = match state.settings().driver {
        Driver::Trial(ways) => {
            let class = |ways| {
                CacheShare::Class(CacheClass { domain, number: 0, mask: WayMask::new(0, ways) })
            };
            return jobs.into_iter().for_each(|job| state.confine(job, ways.map(class), None));
        }
        Driver::Plan if jobs.iter().all(|job| state.running(*job).started < state.now()) => return,
        Driver::Plan => match state.gap(cache, &jobs) {
            None if join_classes(state, node, &jobs) => return,
            gap => gap,
        },
        Driver::Run | Driver::Replay => set_kept_ways_aside(state, cache, domain, &mut jobs),
    };
    if let Some(gap) = &gap {
        jobs.retain(|job| !state.is_plan() || state.running(*job).started == state.now());
        cache = Cache::Ways(gap.control);
    }
    let division =
        Divider { state, has_packs_ahead }.division(node, &jobs, None, (Cores::ZERO, cache));
    for (index, job) in jobs.into_iter().enumerate() {
        let share = division.as_ref().and_then(|division| division.shares[index].cache);
        let share = gap.as_ref().map_or(share, |gap| Some(gap.fit(share)));
        let reason = division.as_ref().and_then(|division| division.reason(index));
        state.confine(job, share.map(|share| share.in_domain(domain)), reason);
    }
}

/// Gives the jobs that a remedy keeps ways for the lowest, and takes them out of `jobs`.
fn set_kept_ways_aside(
    state: &mut State,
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
        let Some(ways) = state.running(job).kept_ways.filter(fits) else {
            jobs.push(job);
            continue;
        };
        let class = CacheClass { domain, number, mask: WayMask::new(first, ways) };
        state.confine(job, Some(CacheShare::Class(class)), None);
        (first, number) = (first + ways, number + 1);
    }
    let control =
        CacheControl { ways: control.ways - first, classes: control.classes - number, ..control };
    (number > 0).then(|| Gap {
        control,
        first,
        numbers: Vec::from_iter(number..number + control.classes),
    })
}

/// Puts each new job in the running jobs' class where it does the least harm, if they have any.
fn join_classes(state: &mut State, node: NodeId, jobs: &[JobId]) -> bool {
    // Joining a class that has the whole cache would leave it unsplit, as no run would.
    let is_split =
        |held: &Vec<CacheClass>| Some(held[0].mask.ways()) != state.pool(node).cache.ways();
    let Some(held) = state.held_classes(jobs).filter(is_split) else { return false };
    let (mut seated, newcomers): (Vec<JobId>, Vec<JobId>) =
        jobs.iter().partition(|&&job| state.running(job).started < state.now());
    for job in newcomers {
        let harm = |&class: &CacheClass| {
            let cache = Some(CacheShare::Class(class));
            let own = Allocation { cache, ..state.running(job).allocation.clone() };
            let others =
                seated.iter().map(|job| (state.job(*job), &state.running(*job).allocation));
            let tenants = Vec::from_iter(others.chain([(state.job(job), &own)]));
            let slowdowns = state.predictions().slowdowns(state.cluster(), node, &tenants);
            (slowdowns.into_iter().map(f64::ln).sum::<f64>(), cache)
        };
        let best = held.iter().map(harm).min_by(|one, other| one.0.total_cmp(&other.0));
        state.confine(job, best.and_then(|(_, share)| share), Some(CacheReason::Pooled));
        seated.push(job);
    }
    true
}
