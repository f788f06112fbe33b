//! The books of one node: which cores are held, and what other people's work leaves.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{
    Allocation, Bytes, Cache, Conditions, Cores, CpuSet, Crowd, JobId, MachineId, Node, Seconds,
    Topology,
};
use crate::policy::place::{Holding, Leeway, choose_cpus, keep_cpus, regroup};

pub struct Pool {
    pub machine: MachineId,
    pub jobs: BTreeSet<JobId>,
    /// The jobs that have not given way to another, and since when it has been so.
    pub crowd: Crowd,
    pub crowd_since: Seconds,
    /// Something changed, so the jobs' holdings are due for another look.
    pub unsettled: bool,
    /// Its jobs or their CPUs have changed since its caches were last split.
    pub has_changed: bool,
    /// When one of its jobs was last held back or released.
    pub held_back_at: Option<Seconds>,
    pub cache: Cache,
    /// The changes in each cache domain since it was last split afresh.
    pub patches: BTreeMap<u32, usize>,
    cores: Cores,
    held: Cores,
    total_memory: Bytes,
    memory: Bytes,
    layout: Option<Layout>,
}

struct Layout {
    topology: Topology,
    unheld: CpuSet,
    /// CPUs to keep off, because other work is using them.
    avoided: CpuSet,
    /// Spreads the jobs that share CPUs.
    turn: usize,
    /// Whether threads could spread when the jobs were last regrouped. `None` once CPUs have changed hands.
    regrouped: Option<bool>,
}

impl Pool {
    pub fn new(node: &Node, machine: MachineId) -> Self {
        let layout = |topology: &Topology| Layout {
            topology: topology.clone(),
            unheld: topology.cpus.clone(),
            avoided: CpuSet::default(),
            turn: 0,
            regrouped: None,
        };
        Self {
            machine,
            jobs: BTreeSet::new(),
            crowd: Crowd::default(),
            crowd_since: Seconds::ZERO,
            unsettled: false,
            has_changed: false,
            held_back_at: None,
            cache: node.cache,
            patches: BTreeMap::new(),
            cores: node.cores,
            held: Cores::ZERO,
            total_memory: node.memory,
            memory: node.memory,
            layout: node.topology.as_ref().map(layout),
        }
    }

    /// Returns whether the number of usable cores changed.
    pub fn set_conditions(&mut self, conditions: Conditions) -> bool {
        let before = self.usable();
        self.memory = conditions.memory.min(self.total_memory);
        if let Some(layout) = &mut self.layout {
            // When every CPU is taken there is nowhere to keep off to, and the kernel shares them out.
            let all_taken = layout.topology.cpus.is_subset(&conditions.foreign);
            let avoided = if all_taken { CpuSet::default() } else { conditions.foreign };
            if avoided != layout.avoided {
                (layout.avoided, layout.regrouped) = (avoided, None);
            }
        }
        self.unsettled = true;
        self.usable() != before
    }

    /// The memory that jobs may hold in all.
    pub fn memory(&self) -> Bytes {
        self.memory
    }

    /// The cores that jobs may hold in all, if need be beside other people's work.
    pub fn cores(&self) -> Cores {
        self.cores
    }

    /// The cores that jobs may hold in all without meeting other people's work.
    pub fn usable(&self) -> Cores {
        let quiet = |layout: &Layout| layout.topology.cpus.difference(&layout.avoided).count();
        self.layout.as_ref().map_or(self.cores, quiet).min(self.cores)
    }

    pub fn unheld(&self) -> Cores {
        self.cores.saturating_sub(self.held)
    }

    /// Some have failed, or come back.
    pub fn set_cores(&mut self, cores: Cores) {
        (self.cores, self.unsettled) = (cores, true);
    }

    /// Cores that neither a job nor other people's work is using.
    pub fn free(&self) -> Cores {
        self.layout.as_ref().map_or(self.cores, |layout| layout.quiet().count()).min(self.unheld())
    }

    pub fn free_within(&self, region: Option<&CpuSet>) -> Cores {
        let within =
            |(layout, region): (&Layout, &CpuSet)| layout.quiet().intersection(region).count();
        self.layout.as_ref().zip(region).map_or(self.cores, within).min(self.free())
    }

    /// Books a further part of a job that starts on another node. Its cores are only counted.
    pub fn lodge(&mut self, job: JobId, cores: Cores) {
        self.jobs.insert(job);
        self.held += cores;
    }

    pub fn dislodge(&mut self, job: JobId, cores: Cores) {
        self.jobs.remove(&job);
        self.held -= cores;
    }

    /// Adds `count` unheld cores to a holding, from `region` if it has so many free.
    pub fn extend(&mut self, allocation: &mut Allocation, count: Cores, region: Option<&CpuSet>) {
        if let Some(layout) = &mut self.layout {
            let kept = allocation
                .cpus
                .take()
                .filter(|_| allocation.held > Cores::ZERO)
                .unwrap_or_default();
            let within = region.map(|region| layout.quiet().intersection(region));
            let quiet =
                within.filter(|within| within.count() >= count).unwrap_or_else(|| layout.quiet());
            let added = match count.saturating_sub(quiet.count()) {
                Cores::ZERO => choose_cpus(&layout.topology, &quiet, count, &kept),
                missing => {
                    let busy = layout.unheld.difference(&quiet);
                    quiet.union(&choose_cpus(&layout.topology, &busy, missing, &kept.union(&quiet)))
                }
            };
            layout.exchange(&CpuSet::default(), &added);
            allocation.cpus = Some(kept.union(&added));
        }
        allocation.held += count;
        self.held += count;
    }

    /// Cuts a holding down to `count` cores. A job that is left with none keeps its mask.
    pub fn reduce(&mut self, allocation: &mut Allocation, count: Cores) {
        if allocation.held <= count {
            return;
        }
        if let (Some(layout), Some(cpus)) = (&mut self.layout, &mut allocation.cpus) {
            let kept = keep_cpus(&layout.topology, cpus, count);
            layout.exchange(cpus, &kept);
            if !kept.is_empty() {
                *cpus = kept;
            }
        }
        self.held -= allocation.held - count;
        allocation.held = count;
        self.unsettled = true;
    }

    /// Whether trades could gain anything that they could not the last time that this was asked.
    pub fn take_regrouping_due(&mut self, spreads: bool) -> bool {
        self.layout.as_mut().is_some_and(|layout| {
            layout.regrouped.replace(spreads) != Some(spreads) && !layout.topology.is_flat()
        })
    }

    /// Trades CPUs among `holdings`, and with the free ones.
    pub fn regroup(&mut self, holdings: &mut [Holding], leeway: Leeway) {
        let Some(layout) = &mut self.layout else { return };
        let all = |holdings: &[Holding]| {
            holdings.iter().fold(CpuSet::default(), |all, holding| all.union(&holding.cpus))
        };
        let before = all(holdings);
        // No job is to be handed a CPU that other work is using.
        if before.intersection(&layout.avoided).is_empty() {
            regroup(&layout.topology, &layout.quiet(), holdings, leeway);
            layout.exchange(&before, &all(holdings));
            layout.regrouped = Some(leeway.spreads);
        }
    }

    /// As many CPUs as it has cores, close together.
    pub fn compact_cpus(&self) -> Option<CpuSet> {
        let topology = &self.layout.as_ref()?.topology;
        Some(choose_cpus(topology, &topology.cpus, self.cores, &CpuSet::default()))
    }

    /// A mask for a job that holds no cores.
    pub fn shared_cpus(&mut self, width: Cores) -> Option<CpuSet> {
        let layout = self.layout.as_mut()?;
        let quiet = layout.topology.cpus.difference(&layout.avoided);
        let choices =
            Vec::from(if quiet.count() >= width { quiet } else { layout.topology.cpus.clone() });
        let first = layout.turn % choices.len();
        layout.turn += width.0 as usize;
        Some(choices.into_iter().cycle().skip(first).take(width.0 as usize).collect())
    }

    /// Swaps the CPUs of a holding that other work is using for quiet ones. Returns whether it could.
    pub fn move_off_foreign(&mut self, allocation: &mut Allocation) -> bool {
        let (Some(layout), Some(cpus)) = (&mut self.layout, &mut allocation.cpus) else {
            return false;
        };
        let (contested, quiet) = (cpus.intersection(&layout.avoided), layout.quiet());
        if allocation.held == Cores::ZERO
            || contested.is_empty()
            || contested.count() > quiet.count()
        {
            return false;
        }
        let kept = cpus.difference(&contested);
        let added = choose_cpus(&layout.topology, &quiet, contested.count(), &kept);
        layout.exchange(&contested, &added);
        *cpus = kept.union(&added);
        true
    }
}

impl Layout {
    fn exchange(&mut self, freed: &CpuSet, taken: &CpuSet) {
        self.unheld = self.unheld.union(freed).difference(taken);
        self.regrouped = None;
    }

    fn quiet(&self) -> CpuSet {
        self.unheld.difference(&self.avoided)
    }
}
