//! What one attempt is given.

use serde::{Deserialize, Serialize};

use super::{CacheShare, Cores, CpuSet, Equipment, NodeId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Allocation {
    pub node: NodeId,
    /// What the job is told, as `{cores}`. Programs size their pools once, so it never changes.
    pub width: Cores,
    /// The cores that no other job holds. More than `width` for a job that spins more threads
    /// than it was told to, and zero for one that mostly sleeps.
    pub held: Cores,
    /// Set for a stretched job, which has more threads than cores: the cores that are its own. What it
    /// holds beyond them is on loan, while no other job wants it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub own: Option<Cores>,
    /// The job's mask, or `None` on a node that does not pin.
    pub cpus: Option<CpuSet>,
    /// The other nodes of a job that spans several, and the cores that it holds on each. `held` and
    /// `cpus` are then those on `node`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub further: Vec<(NodeId, Cores)>,
    /// `None` when it may use the whole cache.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache: Option<CacheShare>,
    /// The part of the time in which it may run, while it is held back for another job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub duty: Option<f64>,
    /// It is chosen when the attempt starts, and stays the same until it ends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub equipment: Option<Box<Equipment>>,
    /// The real number of cores that it has in place of `held`, where theory divides them so.
    #[serde(skip)]
    pub portion: Option<f64>,
}

impl Allocation {
    /// `shares` are the nodes, and the cores that the job holds on each. No CPUs are chosen yet.
    pub fn new(width: Cores, shares: impl IntoIterator<Item = (NodeId, Cores)>) -> Self {
        let mut shares = shares.into_iter();
        let (node, held) = shares.next().expect("a job has a node");
        Self {
            node,
            width,
            held,
            own: None,
            cpus: None,
            further: shares.collect(),
            cache: None,
            duty: None,
            equipment: None,
            portion: None,
        }
    }

    /// `cores` of one node, for a job that is told `threads`. It is stretched if those are more.
    pub fn stretched(node: NodeId, cores: Cores, threads: Cores) -> Self {
        Self { own: (threads > cores).then_some(cores), ..Self::new(threads, [(node, cores)]) }
    }

    /// The cores that it was started on, and can count on.
    pub fn granted(&self) -> Cores {
        self.own.unwrap_or(self.width)
    }

    /// The cores that its threads can run on. A job that holds none shares some.
    pub fn usable(&self) -> Cores {
        self.held.max(Cores::ONE) + self.further.iter().map(|&(_, cores)| cores).sum()
    }

    pub fn gpus(&self) -> &[u32] {
        self.equipment.as_ref().map_or(&[], |equipment| &equipment.gpus)
    }

    /// Jobs of one node are neighbours if this is the same for them. A job that shares a GPU has only
    /// that one, and jobs without any are the neighbours of each other.
    pub fn first_gpu(&self) -> Option<u32> {
        self.gpus().first().copied()
    }

    pub fn presence(&self) -> f64 {
        self.duty.unwrap_or(1.0)
    }

    /// The cores that its time is predicted for.
    pub fn real_width(&self) -> f64 {
        self.portion.unwrap_or(self.width.as_f64())
    }

    pub fn held_on(&self, node: NodeId) -> Cores {
        let further = self.further.iter().find(|&&(other, _)| other == node);
        further.map_or(self.held, |&(_, cores)| cores)
    }

    /// The part of the job that is on `node`, which is one of its nodes.
    pub fn part_on(&self, node: NodeId) -> f64 {
        if self.further.is_empty() {
            1.0
        } else {
            self.held_on(node).as_f64() / self.usable().as_f64()
        }
    }

    /// Each node, and the cores that the job works on there.
    pub fn shares(&self) -> impl Iterator<Item = (NodeId, Cores)> + '_ {
        let elsewhere: Cores = self.further.iter().map(|&(_, cores)| cores).sum();
        std::iter::once((self.node, self.granted().saturating_sub(elsewhere)))
            .chain(self.further.iter().copied())
    }
}
