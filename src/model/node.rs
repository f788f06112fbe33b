//! A computer that jobs can be placed on.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use smallvec::SmallVec;

use super::{
    Allocation, Bytes, Cache, Cores, CpuSet, GpuNames, IdVec, MachineId, Names, NodeId,
    PartitionId, Topology,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub name: String,
    /// The kind of hardware, as the measurement table names it.
    pub machine: String,
    /// The same for each of the topology's core types after the first.
    pub other_machines: Vec<String>,
    /// How the kernel rates the speed of each core type, by machine, even outside the mask.
    pub capacities: BTreeMap<String, f64>,
    /// How many CPUs jobs may keep busy at once. A quota or a cap makes it less than the mask.
    pub cores: Cores,
    pub cache: Cache,
    /// Of one last-level cache.
    pub cache_size: Option<Bytes>,
    /// How much memory jobs may hold at once.
    pub memory: Bytes,
    pub gpus: u32,
    pub gpu_names: GpuNames,
    /// The names of those that it belongs to. A node with none takes any job.
    pub partitions: Vec<String>,
    /// `None` when jobs are not pinned, so that cores are only counted.
    pub topology: Option<Topology>,
}

impl Node {
    /// The machine of each core type that jobs can be kept to.
    pub fn machines(&self) -> impl Iterator<Item = &str> {
        let others = if self.topology.is_some() { &self.other_machines[..] } else { &[] };
        std::iter::once(&self.machine).chain(others).map(String::as_str)
    }

    /// The cache domain that holds all of a mask. A node without a topology has only one.
    pub fn domain_of(&self, cpus: Option<&CpuSet>) -> Option<u32> {
        let Some((topology, cpus)) = self.topology.as_ref().zip(cpus) else { return Some(0) };
        topology.caches.iter().position(|domain| cpus.is_subset(domain)).map(|index| index as u32)
    }
}

/// The nodes of a run, and the kinds of hardware among them.
#[derive(Clone, Debug)]
pub struct Cluster {
    pub nodes: IdVec<NodeId, Node>,
    pub machines: Names<MachineId>,
    /// Those that jobs ask for.
    pub partitions: Names<PartitionId>,
    /// The machine of each core type that jobs can be kept to.
    kinds: IdVec<NodeId, SmallVec<[MachineId; 2]>>,
}

impl Cluster {
    pub fn new(nodes: Vec<Node>) -> Self {
        let (machines, partitions, kinds) = Default::default();
        let mut cluster = Self { nodes: IdVec::default(), machines, partitions, kinds };
        nodes.into_iter().for_each(|node| _ = cluster.add(node));
        cluster
    }

    pub fn add(&mut self, node: Node) -> NodeId {
        self.kinds.push(node.machines().map(|name| self.machines.intern(name)).collect());
        self.nodes.push(node)
    }

    pub fn cores(&self) -> Cores {
        self.nodes.values().map(|node| node.cores).sum()
    }

    pub fn machines_by_node(&self) -> IdVec<NodeId, MachineId> {
        self.nodes.ids().map(|node| self.machine_of(node)).collect()
    }

    /// That of the node's first core type.
    pub fn machine_of(&self, node: NodeId) -> MachineId {
        self.kinds[node][0]
    }

    /// Each core type's machine and CPUs, or nothing for a node whose cores are alike.
    pub fn core_types(&self, node: NodeId) -> impl Iterator<Item = (MachineId, &CpuSet)> {
        let topology = self.nodes[node].topology.iter().filter(move |_| self.kinds[node].len() > 1);
        self.kinds[node].iter().copied().zip(topology.flat_map(|topology| &topology.core_types))
    }

    /// The core types that a job runs on, fastest first.
    pub fn machines_under(&self, allocation: &Allocation) -> impl Iterator<Item = MachineId> {
        let is_used = |cpus: &CpuSet| {
            allocation.cpus.as_ref().is_some_and(|own| !own.intersection(cpus).is_empty())
        };
        let used = self.core_types(allocation.node).filter(move |(_, cpus)| is_used(cpus));
        used.map(|(machine, _)| machine)
    }

    /// Threads wait for each other, so the slowest core type sets a job's pace.
    pub fn machine_for(&self, allocation: &Allocation) -> MachineId {
        self.machines_under(allocation).last().unwrap_or(self.machine_of(allocation.node))
    }
}
