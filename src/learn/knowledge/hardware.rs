//! What the learner keeps of the nodes. It grows with the kinds of machine, and not with the nodes.

use crate::learn::lending::Capacities;
use crate::model::{Bytes, DomainSizes, IdVec, MachineId, Names, Node};

#[derive(Default)]
pub struct Hardware {
    /// These have the ids that a cluster of the same nodes gives them.
    pub machines: Names<MachineId>,
    pub caches: IdVec<MachineId, Caches>,
    pub capacities: Vec<Capacities>,
}

/// The last-level caches of one kind of machine.
pub struct Caches {
    pub size: Option<Bytes>,
    /// The most ways that any node of this kind can hand out.
    pub ways: Option<u32>,
    pub domains: Option<DomainSizes>,
}

impl Hardware {
    pub fn add(&mut self, node: &Node) {
        for name in node.machines() {
            let machine = self.machines.intern(name);
            if self.caches.get(machine).is_none() {
                let domains = DomainSizes::of(node.topology.as_ref());
                self.caches.push(Caches { size: None, ways: None, domains });
            }
            let caches = &mut self.caches[machine];
            caches.size = node.cache_size.or(caches.size);
            caches.ways = node.cache.ways().max(caches.ways);
        }
        if !self.capacities.contains(&node.capacities) {
            self.capacities.push(node.capacities.clone());
        }
    }
}
