//! What is free on each node, counted and not listed, and where a job fits.

use std::cmp::Reverse;

use derive_more::Add;
use fixedbitset::{Block, FixedBitSet};
use smallvec::SmallVec;

use crate::model::{
    Bytes, Cluster, Cores, DenseId, IdVec, Job, Node, NodeId, PartitionId, Uncertainty,
};

/// What it costs to begin on an idle node that a wide job may want, as a loss of speed.
const PRICE_OF_AN_IDLE_NODE: f64 = 0.1;
/// How many nodes that are in use are compared by their neighbours.
const MOST_COMPARED: usize = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Add)]
pub struct Resources {
    pub cores: Cores,
    pub gpus: u32,
    pub memory: Bytes,
}

impl Resources {
    fn of(node: &Node) -> Self {
        Self { cores: node.cores, gpus: node.gpus, memory: node.memory }
    }

    pub fn less(self, other: Self) -> Self {
        Self {
            cores: self.cores.saturating_sub(other.cores),
            gpus: self.gpus.saturating_sub(other.gpus),
            memory: self.memory.saturating_sub(other.memory),
        }
    }

    fn times(self, count: u32) -> Self {
        Self {
            cores: Cores(self.cores.0 * count),
            gpus: self.gpus * count,
            memory: Bytes(self.memory.0 * u64::from(count)),
        }
    }
}

/// A job as equal pieces: one for each node if it states how many, and else one for each core.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    piece: Resources,
    /// The cores and GPUs by which rounding up makes the pieces exceed the job.
    surplus: (u32, u32),
    pub pieces: u32,
    one_per_node: bool,
    pub partition: Option<PartitionId>,
}

impl Shape {
    pub fn new(job: &Job, cores: Cores, memory: Bytes) -> Self {
        let nodes = job.demand.nodes.map(|nodes| nodes.get().min(cores.0).max(1));
        let pieces = nodes.unwrap_or(cores.0);
        let piece = Resources {
            cores: Cores(cores.0.div_ceil(pieces)),
            gpus: job.demand.gpus.div_ceil(pieces),
            memory: Bytes(memory.0 / u64::from(pieces)),
        };
        let surplus = (piece.cores.0 * pieces - cores.0, piece.gpus * pieces - job.demand.gpus);
        Self {
            piece,
            surplus,
            pieces,
            one_per_node: nodes.is_some(),
            partition: job.demand.partition,
        }
    }

    pub fn cores(&self) -> Cores {
        Cores(self.piece.cores.0 * self.pieces - self.surplus.0)
    }

    /// Whether it cannot fit where `other` does not.
    pub fn needs_at_least(&self, other: &Self) -> bool {
        (self.one_per_node, self.partition) == (other.one_per_node, other.partition)
            && self.pieces >= other.pieces
            && other.piece.less(self.piece) == Resources::default()
    }

    fn pieces_in(&self, left: Resources) -> u32 {
        let Resources { cores, gpus, memory } = self.piece;
        let mut pieces =
            if self.one_per_node { u32::from(cores <= left.cores) } else { left.cores.0 };
        pieces = pieces.min(left.gpus.checked_div(gpus).unwrap_or(u32::MAX));
        if memory.0.saturating_mul(pieces.into()) > left.memory.0 {
            pieces = (left.memory.0 / memory.0) as u32;
        }
        pieces
    }
}

/// A job's part of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeShare {
    pub node: NodeId,
    /// Those that it works on.
    pub cores: Cores,
    /// What it keeps from other jobs, which is everything if nodes are not shared.
    pub taken: Resources,
}

pub type Claim = SmallVec<[NodeShare; 1]>;

#[derive(Clone, Debug)]
pub struct Inventory {
    exclusive: bool,
    whole: IdVec<NodeId, Resources>,
    free: IdVec<NodeId, Resources>,
    free_cores: Cores,
    /// The nodes with a free core. A busy cluster has few, and only they are searched.
    open: FixedBitSet,
    /// The nodes of each partition.
    members: IdVec<PartitionId, FixedBitSet>,
}

impl Inventory {
    pub fn new(cluster: &Cluster, exclusive: bool) -> Self {
        let whole: IdVec<NodeId, Resources> = cluster.nodes.values().map(Resources::of).collect();
        let among = |belongs: &dyn Fn(&Node) -> bool| {
            let mut set = FixedBitSet::with_capacity(whole.len());
            set.extend(
                cluster.nodes.iter().filter(|(_, node)| belongs(node)).map(|(id, _)| id.index()),
            );
            set
        };
        let members = |(_, name): (PartitionId, &str)| {
            among(&|node| {
                node.partitions.is_empty() || node.partitions.iter().any(|own| own == name)
            })
        };
        Self {
            exclusive,
            free: whole.clone(),
            free_cores: whole.values().map(|left| left.cores).sum(),
            open: among(&|_| true),
            members: cluster.partitions.iter().map(members).collect(),
            whole,
        }
    }

    /// Takes in the nodes of `cluster` that are new, as empty ones.
    pub fn extend(&mut self, cluster: &Cluster) {
        let before = std::mem::replace(self, Self::new(cluster, self.exclusive));
        before.free.iter().for_each(|(node, &free)| self.set(node, free));
    }

    pub fn free(&self) -> &IdVec<NodeId, Resources> {
        &self.free
    }

    pub fn free_cores(&self) -> Cores {
        self.free_cores
    }

    pub fn has_partitions(&self) -> bool {
        self.members.len() > 0
    }

    pub fn belongs(&self, node: NodeId, partition: Option<PartitionId>) -> bool {
        partition.is_none_or(|partition| self.members[partition].contains(node.index()))
    }

    /// Whether the job fits as soon as enough cores are free, wherever they are.
    pub fn only_counts_cores(&self, shape: &Shape) -> bool {
        !shape.one_per_node
            && shape.piece == Resources { cores: Cores::ONE, ..Resources::default() }
            && shape.partition.is_none()
    }

    /// How many of the job's pieces `node` could take if it had `left`.
    pub fn capacity(&self, shape: &Shape, node: NodeId, left: Resources) -> u32 {
        let is_usable = self.belongs(node, shape.partition)
            && (!self.exclusive || left.cores == self.whole[node].cores);
        if is_usable { shape.pieces_in(left) } else { 0 }
    }

    /// The nodes that could take a piece now, and how many.
    pub fn offers<'both>(
        &'both self,
        shape: &'both Shape,
    ) -> impl Iterator<Item = (NodeId, u32)> + 'both {
        let offer = |node: NodeId| (node, self.capacity(shape, node, self.free[node]));
        self.open_within(shape.partition).map(offer).filter(|&(_, pieces)| pieces > 0)
    }

    pub fn free_within(&self, partition: Option<PartitionId>) -> Cores {
        match partition {
            Some(_) => self.open_within(partition).map(|node| self.free[node].cores).sum(),
            None => self.free_cores,
        }
    }

    /// Goes a word of nodes at a time, so that idle nodes of other partitions cost next to nothing.
    fn open_within(&self, partition: Option<PartitionId>) -> impl Iterator<Item = NodeId> + '_ {
        let members = partition.map_or(&self.open, |partition| &self.members[partition]);
        let words = self.open.as_slice().iter().zip(members.as_slice()).enumerate();
        words.flat_map(|(index, (open, members))| {
            let mut word = open & members;
            std::iter::from_fn(move || {
                let bit = (word != 0).then(|| word.trailing_zeros() as usize)?;
                word &= word - 1;
                Some(NodeId::from_index(index * Block::BITS as usize + bit))
            })
        })
    }

    pub fn fits(&self, shape: &Shape) -> bool {
        let mut found = 0;
        self.offers(shape).any(|(_, pieces)| {
            found += pieces;
            found >= shape.pieces
        })
    }

    /// The cores that the job keeps from others, if the nodes that it gets are like the first that suits it.
    pub fn footprint(&self, shape: &Shape) -> Cores {
        let whole_nodes = || {
            let sizes = self
                .whole
                .iter()
                .map(|(node, &left)| (left.cores, self.capacity(shape, node, left)));
            let (cores, pieces) = sizes.into_iter().find(|&(_, pieces)| pieces > 0)?;
            Some(Cores(cores.0 * shape.pieces.div_ceil(pieces)))
        };
        self.exclusive.then(whole_nodes).flatten().unwrap_or(shape.cores())
    }

    /// Spans as few nodes as it can. What is left over goes where it disturbs least, and then where
    /// it fits most tightly. `loss` is infinite on a node where it cannot run now.
    pub fn place(&self, shape: &Shape, loss: impl Fn(NodeId) -> f64) -> Option<Claim> {
        if shape.cores() > self.free_cores {
            return None;
        }
        if self.free.len() == 1 {
            let node = NodeId(0);
            let fits = self.capacity(shape, node, self.free[node]) >= shape.pieces
                && loss(node).is_finite();
            return fits.then(|| Claim::from_buf([self.share(shape, node, shape.pieces)]));
        }
        let mut offers: SmallVec<[(NodeId, u32); 8]> = self.offers(shape).collect();
        let (mut claim, mut missing) = (Claim::new(), shape.pieces);
        if offers.iter().map(|&(_, pieces)| pieces).sum::<u32>() < missing {
            return None;
        }
        let mut unused = offers.as_mut_slice();
        if unused.iter().all(|&(_, pieces)| pieces < missing) {
            // Pieces of a fixed size fill holes first, and others take the roomiest nodes.
            unused.sort_by_key(|&(node, pieces)| (Reverse(pieces), self.free[node].cores));
            while let [(node, pieces), rest @ ..] = std::mem::take(&mut unused) {
                if *pieces < missing && loss(*node).is_finite() {
                    claim.push(self.share(shape, *node, *pieces));
                    missing -= *pieces;
                }
                unused = rest;
                if unused.first().is_none_or(|&(_, pieces)| pieces >= missing) {
                    break;
                }
            }
        }
        let mut compared = 0;
        let price = |node: NodeId| {
            let is_idle = self.free[node].cores == self.whole[node].cores;
            compared += usize::from(!is_idle);
            let price = if is_idle {
                PRICE_OF_AN_IDLE_NODE + loss(node)
            } else if compared <= MOST_COMPARED {
                loss(node)
            } else {
                f64::INFINITY
            };
            // Prices are rounded, since finer differences are noise.
            let steps = price / Uncertainty::USUAL.margin() + 0.5;
            price.is_finite().then(|| (steps as i32, self.free[node].cores, node))
        };
        let large_enough =
            unused.iter().filter(|&&(_, pieces)| pieces >= missing).map(|&(node, _)| node);
        let (.., node) = large_enough.filter_map(price).min()?;
        claim.push(self.share(shape, node, missing));
        if shape.one_per_node {
            self.give_back_surplus(shape, &mut claim);
        }
        Some(claim)
    }

    /// Where a job does not divide evenly, its last nodes have one core or GPU fewer.
    fn give_back_surplus(&self, shape: &Shape, claim: &mut [NodeShare]) {
        let (cores, gpus) = shape.surplus;
        for (share, place) in claim.iter_mut().rev().zip(0..cores.max(gpus)) {
            let cores = Cores(u32::from(place < cores));
            share.cores -= cores;
            if !self.exclusive {
                let gpus = u32::from(place < gpus);
                share.taken = share.taken.less(Resources { cores, gpus, ..Resources::default() });
            }
        }
    }

    fn share(&self, shape: &Shape, node: NodeId, pieces: u32) -> NodeShare {
        let used = shape.piece.times(pieces);
        NodeShare {
            node,
            cores: used.cores,
            taken: if self.exclusive { self.whole[node] } else { used },
        }
    }

    pub fn take(&mut self, claim: &[NodeShare]) {
        claim
            .iter()
            .for_each(|share| self.set(share.node, self.free[share.node].less(share.taken)));
    }

    pub fn release(&mut self, claim: &[NodeShare]) {
        claim.iter().for_each(|share| self.set(share.node, self.free[share.node] + share.taken));
    }

    pub fn set(&mut self, node: NodeId, left: Resources) {
        self.free_cores = self.free_cores - self.free[node].cores + left.cores;
        self.free[node] = left;
        self.open.set(node.index(), left.cores > Cores::ZERO);
    }
}
