//! The CPUs that the agent may use, which a cpuset can change at any time, and the mask of each job.

use std::collections::BTreeSet;
use std::path::Path;

use crate::linux::machine::{Machine, affinity, set_affinity};
use crate::linux::process::Pid;
use crate::model::CpuSet;

pub struct UsableCpus {
    pub cpus: CpuSet,
    /// The inherited mask, if it was narrower than the cpuset, as under `taskset`. Kernels before 6.2
    /// forget such a mask when the cpuset changes.
    inherited: Option<CpuSet>,
}

impl UsableCpus {
    pub fn new(machine: &Machine) -> Self {
        let cpus = machine.topology.cpus.clone();
        let is_narrowed = Machine::read(Path::new("/"), None)
            .is_ok_and(|allowed| !allowed.topology.cpus.is_subset(&cpus));
        Self { inherited: is_narrowed.then(|| cpus.clone()), cpus }
    }

    /// Returns whether they have changed.
    pub fn refresh(&mut self) -> bool {
        let Ok(mask) = affinity(0) else { return false };
        let cpus = self.inherited.as_ref().map_or(mask.clone(), |cpus| within(cpus, &mask));
        std::mem::replace(&mut self.cpus, cpus) != self.cpus
    }
}

/// What is `usable` of some CPUs. A job that has lost all of its own has to share the others.
fn within(cpus: &CpuSet, usable: &CpuSet) -> CpuSet {
    let left = cpus.intersection(usable);
    if left.is_empty() { usable.clone() } else { left }
}

/// The CPUs of a job that is pinned.
pub struct Mask {
    /// What the master asked for.
    pub granted: CpuSet,
    /// What can be had of that.
    pub cpus: CpuSet,
    /// Threads that were outside it at the last sample.
    strays: BTreeSet<Pid>,
}

impl Mask {
    pub fn new(granted: CpuSet, usable: &UsableCpus) -> Self {
        Self { cpus: within(&granted, &usable.cpus), granted, strays: BTreeSet::new() }
    }

    /// A mask is no fence: `mpirun --bind-to core` and `gmx -pin on` set their own. A thread must be
    /// seen outside twice, since hwloc visits every CPU for a moment and then goes back.
    ///
    /// Returns where a thread was that has been brought back.
    pub fn recall_escaped(&mut self, threads: impl Iterator<Item = Pid>) -> Option<CpuSet> {
        let (seen_before, mut escape) = (std::mem::take(&mut self.strays), None);
        for thread in threads {
            match affinity(thread.0).ok().filter(|mask| !mask.is_subset(&self.cpus)) {
                Some(mask) if seen_before.contains(&thread) => {
                    set_affinity(thread.0, &self.cpus).ok();
                    escape = Some(mask);
                }
                Some(_) => drop(self.strays.insert(thread)),
                None => {}
            }
        }
        escape
    }
}
