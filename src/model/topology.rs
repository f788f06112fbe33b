//! How a node's CPUs share cores, caches and memory.

use serde::{Deserialize, Serialize};

use super::CpuSet;

/// Each level is a partition of `cpus`, ordered by lowest CPU unless it says otherwise.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Topology {
    /// The CPUs that corun may use: online, and inside the inherited mask.
    pub cpus: CpuSet,
    /// SMT siblings.
    pub cores: Vec<CpuSet>,
    /// CPUs that share a last-level cache.
    pub caches: Vec<CpuSet>,
    pub numa_nodes: Vec<CpuSet>,
    pub packages: Vec<CpuSet>,
    /// Fastest first.
    pub core_types: Vec<CpuSet>,
}

impl Topology {
    /// Sizes are in cores. As on x86, the second threads are numbered after all the first ones.
    #[cfg(test)]
    pub fn regular(cores: u32, threads: u32, [cache, node, package]: [u32; 3]) -> Self {
        let cpus = || (0..cores * threads).map(super::CpuId);
        let level = |size: u32| {
            let domain = |index| cpus().filter(|cpu| cpu.0 % cores / size == index).collect();
            (0..cores.div_ceil(size)).map(domain).collect()
        };
        Self {
            cpus: cpus().collect(),
            cores: level(1),
            caches: level(cache),
            numa_nodes: level(node),
            packages: level(package),
            core_types: level(cores),
        }
    }

    /// Whether every CPU is as near to any other as to the rest.
    pub fn is_flat(&self) -> bool {
        self.cores.len() == self.cpus.count().0 as usize
            && [&self.caches, &self.numa_nodes, &self.packages].iter().all(|level| level.len() <= 1)
    }
}
