//! Choosing among CPUs that are equally fast, so that a grant spans few domains.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::lowest_shared;
use crate::model::{Cores, CpuSet, Topology};

/// A partition of the CPUs: by cache, by NUMA node or by package.
type Level<'topology> = &'topology [CpuSet];

/// Chooses `count` CPUs out of `pool`, or all of it if there are no more.
pub fn choose(topology: &Topology, mut pool: CpuSet, count: Cores, near: &CpuSet) -> CpuSet {
    // Finest first. Sub-NUMA clustering makes nodes smaller than caches, so the order varies.
    let mut levels: [Level; 3] = [&topology.caches, &topology.numa_nodes, &topology.packages];
    levels.sort_by_key(|level| Reverse(level.len()));

    let mut chosen = CpuSet::default();
    // Domains that the job is in already add nothing to its span, so they are used up first.
    let levels_in_use = if near.is_empty() { &[] } else { &levels[..] };
    for level in levels_in_use {
        let nearby = level
            .iter()
            .filter(|domain| domain.overlap(near) > Cores::ZERO)
            .fold(CpuSet::default(), |all, domain| all.union(domain))
            .intersection(&pool);
        if chosen.count() + nearby.count() >= count {
            pool = nearby;
            break;
        }
        pool = pool.difference(&nearby);
        chosen = chosen.union(&nearby);
    }

    loop {
        let missing = count - chosen.count();
        let dividing: SmallVec<[Level; 3]> =
            levels.into_iter().filter(|level| divides(level, &pool)).collect();
        if let Some(domain) = tightest_fit(&dividing, &pool, missing) {
            pool = pool.intersection(domain);
        } else if let Some(domain) = dividing.last().and_then(|level| emptiest(level, &pool)) {
            chosen = chosen.union(&pool.intersection(domain));
            pool = pool.difference(domain);
        } else {
            pool.iter().take(missing.0 as usize).for_each(|cpu| chosen.insert(cpu));
            return chosen;
        }
    }
}

fn divides(level: Level, pool: &CpuSet) -> bool {
    level.iter().filter(|domain| domain.overlap(pool) > Cores::ZERO).nth(1).is_some()
}

fn emptiest<'topology>(level: Level<'topology>, pool: &CpuSet) -> Option<&'topology CpuSet> {
    level.iter().min_by_key(|domain| Reverse(domain.overlap(pool)))
}

/// A domain with room for `count`, from the finest level that has one. The best needs the fewest
/// finer domains, and then is the smallest hole in the fullest surroundings, which leaves the big
/// holes for wide jobs.
fn tightest_fit<'topology>(
    levels: &[Level<'topology>],
    pool: &CpuSet,
    count: Cores,
) -> Option<&'topology CpuSet> {
    levels.iter().enumerate().find_map(|(depth, level)| {
        let (finer, coarser) = (&levels[..depth], &levels[depth + 1..]);
        level.iter().filter(|domain| domain.overlap(pool) >= count).min_by_key(|domain| {
            let spans =
                finer.iter().rev().map(|level| span(level, &pool.intersection(domain), count));
            let holes = coarser.iter().map(|level| hole_around(level, domain, pool));
            spans.chain([domain.overlap(pool).0]).chain(holes).collect::<SmallVec<[u32; 3]>>()
        })
    })
}

/// The fewest domains of `level` that hold `count` CPUs of `pool`.
fn span(level: Level, pool: &CpuSet, count: Cores) -> u32 {
    let mut free_in_each: SmallVec<[Cores; 32]> =
        level.iter().map(|domain| domain.overlap(pool)).collect();
    free_in_each.sort_unstable();
    let mut missing = count;
    let mut domains = 0;
    while missing > Cores::ZERO
        && let Some(free_in_one) = free_in_each.pop()
    {
        missing = missing.saturating_sub(free_in_one);
        domains += 1;
    }
    domains
}

/// How much of `pool` is in the domain of `level` that surrounds `inner`.
fn hole_around(level: Level, inner: &CpuSet, pool: &CpuSet) -> u32 {
    lowest_shared(inner, pool)
        .and_then(|cpu| level.iter().find(|domain| domain.contains(cpu)))
        .map_or(0, |domain| domain.overlap(pool).0)
}
