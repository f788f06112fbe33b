//! On which node and CPUs?
//!
//! `seating` chooses nodes and core types from predictions, and `inventory` for jobs in a line. Among a
//! node's CPUs, three preferences apply in turn, and each decides only what the one before left open: cores
//! that are least busy, then one core type, then few cache, NUMA and package domains. `regroup` then
//! mends what choosing for one job at a time leaves untidy. `stock` chooses GPUs, and units of resources.

mod apportion;
mod compact;
mod inventory;
mod regroup;
pub mod seating;
pub mod stock;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;

pub use self::apportion::{Needs, apportion};
pub use self::inventory::{Claim, Inventory, NodeShare, Resources, Shape};
pub use self::regroup::{Holding, Leeway, regroup};
use crate::model::{Cores, CpuId, CpuSet, Topology};

/// Chooses `count` CPUs out of `free`, or all of `free` if there are no more. Other CPUs are busy.
///
/// `keep` is what the job already holds. The result is near it, and does not include it.
pub fn choose_cpus(topology: &Topology, free: &CpuSet, count: Cores, keep: &CpuSet) -> CpuSet {
    let mut free = free.difference(keep);
    let mut held = keep.clone();
    let mut missing = count;
    while missing > Cores::ZERO {
        let candidates = on_least_busy_cores(topology, &free, &held);
        if candidates.is_empty() {
            break;
        }
        let chosen = if candidates.count() <= missing {
            candidates
        } else {
            let pool = of_one_type(topology, &candidates, missing, &held);
            compact::choose(topology, pool, missing, &held)
        };
        missing -= chosen.count();
        free = free.difference(&chosen);
        held = held.union(&chosen);
    }
    held.difference(keep)
}

/// The `count` CPUs of `held` that a shrinking job keeps: the fastest, and of those the ones in the
/// domains and cores of which it has most. So it stays near its memory, and frees whole cores.
pub fn keep_cpus(topology: &Topology, held: &CpuSet, count: Cores) -> CpuSet {
    if count == Cores::ZERO {
        return CpuSet::default();
    }
    let mut levels = [&topology.packages, &topology.numa_nodes, &topology.caches, &topology.cores];
    levels.sort_by_key(|level| level.len());
    let mut cpus = Vec::from_iter(held.iter());
    cpus.sort_by_cached_key(|&cpu| {
        let find = |level: &[CpuSet]| level.iter().position(|domain| domain.contains(cpu));
        let rank =
            |level: &Vec<CpuSet>| find(level).map(|own| (Reverse(level[own].overlap(held)), own));
        (find(&topology.core_types), levels.map(rank))
    });
    cpus.into_iter().take(count.0 as usize).collect()
}

/// One free CPU from each of the cores that have the fewest busy threads. A second thread adds
/// far less than a second core does, so siblings wait until no core is idle. Then the job's own
/// cores come first, as that slows nobody else.
fn on_least_busy_cores(topology: &Topology, free: &CpuSet, held: &CpuSet) -> CpuSet {
    let mut least = None;
    let mut candidates = CpuSet::default();
    for core in &topology.cores {
        let Some(cpu) = lowest_shared(core, free) else { continue };
        let busy = core.count() - core.overlap(free);
        let crowding = (busy, busy - core.overlap(held));
        if least.is_none_or(|least| crowding < least) {
            least = Some(crowding);
            candidates = CpuSet::default();
        }
        if least == Some(crowding) {
            candidates.insert(cpu);
        }
    }
    candidates
}

/// The candidates of the fastest type that has enough, since threads that meet at barriers all
/// run at the pace of the slowest. A type that the job already holds comes first. If no type
/// has enough, those of the fastest type.
fn of_one_type(topology: &Topology, candidates: &CpuSet, count: Cores, held: &CpuSet) -> CpuSet {
    topology
        .core_types
        .iter()
        .filter(|kind| kind.overlap(candidates) > Cores::ZERO)
        .min_by_key(|kind| {
            let fits = kind.overlap(candidates) >= count;
            (!fits, fits && kind.overlap(held) == Cores::ZERO)
        })
        .map_or_else(|| candidates.clone(), |kind| kind.intersection(candidates))
}

fn lowest_shared(left: &CpuSet, right: &CpuSet) -> Option<CpuId> {
    let shared = left.words().iter().zip(right.words()).map(|(left, right)| left & right);
    let (word, index) = shared.zip(0..).find(|&(word, _)| word != 0)?;
    Some(CpuId(index * 64 + word.trailing_zeros()))
}
