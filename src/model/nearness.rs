//! How much a neighbour counts, by what it shares with a job.
//!
//! A pair's slowdown holds for two jobs on an otherwise idle node, where they are placed as near
//! each other as they fit on cores of their own. Such a neighbour counts as one. It counts half if
//! it is on another cache although the two would fit on one, and half again if the same holds for
//! the NUMA node. It counts once more on the job's own cores. These factors are assumed.
//!
//! Runs are recorded in this unit, and predicted in it.

use super::{Cores, CpuSet, Topology};

/// What is left of a neighbour's effect when it has another cache, or another memory controller.
const APART: f64 = 0.5;

/// The physical cores in a node's smallest cache and NUMA node, and in all of it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DomainSizes {
    cache: f64,
    numa_node: f64,
    whole: f64,
}

impl DomainSizes {
    /// `None` where all neighbours count the same.
    pub fn of(topology: Option<&Topology>) -> Option<Self> {
        let topology = topology.filter(|topology| !topology.is_flat())?;
        let whole = topology.cores.len() as f64;
        let smallest = |level: &[CpuSet]| {
            let cpus = level.iter().map(CpuSet::count).min().unwrap_or_default();
            cpus.as_f64() * whole / topology.cpus.count().as_f64()
        };
        Some(Self {
            cache: smallest(&topology.caches),
            numa_node: smallest(&topology.numa_nodes),
            whole,
        })
    }

    /// What the average neighbour of a job on `own` CPUs counts, before anyone is placed. There are
    /// `neighbours` on `others` CPUs in all, which fill the nearest domains first.
    pub fn usual_weight(self, own: f64, others: f64, neighbours: f64) -> f64 {
        let pair = own + others / neighbours;
        let threads_per_core = ((own + others) / self.whole).max(1.0);
        let within = |size: f64| {
            if pair > size { 1.0 } else { ((size * threads_per_core - own) / others).min(1.0) }
        };
        let (cache, node) = (within(self.cache), within(self.numa_node));
        // Wider jobs are regrouped onto whole cores.
        let has_siblings = own <= 1.0 && pair <= self.whole;
        let siblings = if has_siblings { (2.0 - 2.0 / threads_per_core).min(1.0) } else { 0.0 };
        weight(cache, node, cache.min(node)) + siblings / neighbours
    }
}

/// The CPUs that share something with one job.
pub struct Vicinity {
    sizes: DomainSizes,
    width: Cores,
    siblings: CpuSet,
    caches: CpuSet,
    numa_nodes: CpuSet,
}

impl Vicinity {
    /// `None` where all neighbours count the same.
    pub fn of(topology: Option<&Topology>, cpus: Option<&CpuSet>) -> Option<Self> {
        let (sizes, topology, cpus) = (DomainSizes::of(topology)?, topology?, cpus?);
        let around = |level: &[CpuSet]| {
            let touched = level.iter().filter(|domain| domain.overlap(cpus) > Cores::ZERO);
            touched.fold(CpuSet::default(), |all, domain| all.union(domain))
        };
        let has_siblings = sizes.whole < topology.cpus.count().as_f64();
        let cores = if has_siblings { around(&topology.cores) } else { CpuSet::default() };
        Some(Self {
            sizes,
            width: cpus.count(),
            siblings: cores.difference(cpus),
            caches: around(&topology.caches),
            numa_nodes: around(&topology.numa_nodes),
        })
    }

    /// What each of some neighbours counts, if each is `width` wide and they have `cpus` between them.
    pub fn weight(&self, cpus: &CpuSet, width: Cores) -> f64 {
        let (all, pair) = (cpus.count().as_f64(), (self.width + width).as_f64());
        if cpus.is_empty() {
            return 1.0;
        }
        let part_in = |near: &CpuSet, size: f64| {
            if pair > size { 1.0 } else { near.overlap(cpus).as_f64() / all }
        };
        let cache = part_in(&self.caches, self.sizes.cache);
        let node = part_in(&self.numa_nodes, self.sizes.numa_node);
        let siblings =
            if pair > self.sizes.whole { Cores::ZERO } else { self.siblings.overlap(cpus) };
        weight(cache, node, cache.min(node))
            + siblings.as_f64() / all * (width.as_f64() / width.max(self.width).as_f64())
    }
}

/// Takes the parts of the neighbours' CPUs that share the cache, the NUMA node, and both.
fn weight(cache: f64, node: f64, both: f64) -> f64 {
    let (one, neither) = (cache + node - 2.0 * both, 1.0 - cache - node + both);
    both + one * APART + neither * APART * APART
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::CpuId;

    fn cpus(numbers: impl IntoIterator<Item = u32>) -> CpuSet {
        numbers.into_iter().map(CpuId).collect()
    }

    /// Two sockets, each with two caches of four cores. CPU `n + 16` is the sibling of CPU `n`.
    fn weight_of(own: &CpuSet, other: &CpuSet, width: u32) -> f64 {
        let topology = Topology::regular(16, 2, [4, 8, 8]);
        Vicinity::of(Some(&topology), Some(own)).unwrap().weight(other, Cores(width))
    }

    #[test]
    fn a_neighbour_counts_by_what_it_shares() {
        let weights = [16, 1, 4, 8].map(|cpu| weight_of(&cpus([0]), &cpus([cpu]), 1));
        assert_eq!(weights, [2.0, 1.0, 0.5, 0.25]);
    }

    #[test]
    fn jobs_that_cannot_be_nearer_count_in_full() {
        assert_eq!(weight_of(&cpus(0..4), &cpus(4..8), 4), 1.0);
        assert_eq!(weight_of(&cpus(0..4), &cpus(8..12), 4), 0.5);
        assert_eq!(weight_of(&cpus(0..8), &cpus(8..16), 8), 1.0);
    }

    #[test]
    fn a_full_node_is_foreseen_as_it_is_then_recorded() {
        let sizes = DomainSizes::of(Some(&Topology::regular(16, 2, [4, 8, 8]))).unwrap();
        for jobs in [2, 4, 8, 16, 32] {
            let recorded: f64 = (1..jobs).map(|cpu| weight_of(&cpus([0]), &cpus([cpu]), 1)).sum();
            let others = f64::from(jobs - 1);
            let foreseen = sizes.usual_weight(1.0, others, others) * others;
            let grouped = weight_of(&cpus([0]), &cpus(1..jobs), 1) * others;
            assert!((foreseen - recorded).abs() + (grouped - recorded).abs() < 1e-9, "{jobs} jobs");
        }
    }
}
