//! The reservations of one partition's waiting jobs.
//!
//! The first is made node by node, so that the job really fits when its time comes. Those behind it,
//! which only conservative backfilling makes, count cores.

use super::availability::Availability;
use crate::model::{Cores, IdVec, JobId, NodeId, PartitionId, Seconds};
use crate::policy::place::{Inventory, NodeShare, Resources, Shape};

pub struct Lane {
    /// The first job that waits.
    pub head: JobId,
    shape: Shape,
    /// When it should fit. Never, if that hangs on a job of unknown length.
    start: Seconds,
    /// What will be free then. Not kept if any core is as good to it as any other.
    free_then: Option<IdVec<NodeId, Resources>>,
    /// How many more of its pieces would fit then, and how many cores are left in all.
    spare: (u32, Cores),
    /// The cores of its partition that are free now.
    pub free: Cores,
    availability: Option<Availability>,
    /// The place in the line up to which its jobs have reservations, if it keeps them for all.
    pub reserved: usize,
    /// How many more reservations it will make. With none left, no later job may pass.
    pub reservations_left: usize,
}

impl Lane {
    /// `releases` are the claims of the running jobs, by when they should end.
    pub fn new<'claims>(
        head: JobId,
        shape: Shape,
        inventory: &Inventory,
        now: Seconds,
        releases: impl Iterator<Item = (Seconds, &'claims [NodeShare])>,
    ) -> Self {
        let (mut start, mut cores) = (now, inventory.free_cores());
        let mut free_then =
            (!inventory.only_counts_cores(&shape)).then(|| inventory.free().clone());
        let mut pieces = if free_then.is_some() {
            inventory.offers(&shape).map(|(_, pieces)| pieces).sum()
        } else {
            cores.0
        };
        for (due, claim) in releases {
            if pieces >= shape.pieces && due > start {
                break;
            }
            start = due;
            cores += cores_taken(claim);
            let Some(free_then) = &mut free_then else {
                pieces = cores.0;
                continue;
            };
            for &NodeShare { node, taken, .. } in claim {
                pieces -= inventory.capacity(&shape, node, free_then[node]);
                free_then[node] = free_then[node] + taken;
                pieces += inventory.capacity(&shape, node, free_then[node]);
            }
        }
        if pieces < shape.pieces {
            start = Seconds::NEVER;
        }
        let spare = (pieces.saturating_sub(shape.pieces), cores.saturating_sub(shape.cores()));
        let free = inventory.free_within(shape.partition);
        Self {
            head,
            shape,
            start,
            free_then,
            spare,
            free,
            availability: None,
            reserved: 0,
            reservations_left: usize::MAX,
        }
    }

    pub fn partition(&self) -> Option<PartitionId> {
        self.shape.partition
    }

    /// The jobs that it waits for have outrun their estimates.
    pub fn is_overdue(&self, now: Seconds) -> bool {
        now > self.start
    }

    /// Whether `cores` could be held until `due`, going by their number alone.
    pub fn has_time_for(&self, cores: Cores, due: Seconds) -> bool {
        cores <= self.spare.1 || due <= self.start
    }

    /// Whether a job that would run until `due` is worth placing.
    pub fn might_admit(&self, shape: &Shape, now: Seconds, due: Seconds) -> bool {
        let availability =
            self.availability.as_ref().filter(|_| shape.partition == self.partition());
        self.has_time_for(shape.cores(), due)
            && availability.is_none_or(|free| free.has(shape.cores(), now, due))
    }

    pub fn admits(&self, inventory: &Inventory, claim: &[NodeShare], due: Seconds) -> bool {
        due <= self.start || self.pieces_lost(inventory, claim) <= self.spare.0
    }

    pub fn note_start(
        &mut self,
        inventory: &Inventory,
        claim: &[NodeShare],
        now: Seconds,
        due: Seconds,
    ) {
        let cores = self.cores_within(inventory, claim);
        self.free = self.free.saturating_sub(cores);
        if let Some(availability) = &mut self.availability {
            availability.take(cores, now, due);
        }
        if due > self.start {
            self.spare.0 -= self.pieces_lost(inventory, claim);
            self.spare.1 = self.spare.1.saturating_sub(cores_taken(claim));
            if let Some(free_then) = &mut self.free_then {
                claim.iter().for_each(|share| {
                    free_then[share.node] = free_then[share.node].less(share.taken)
                });
            }
        }
    }

    /// Makes the lane keep a reservation for every job. `estimate` is that of its head.
    pub fn reserve_for_all<'claims>(
        &mut self,
        inventory: &Inventory,
        estimate: Seconds,
        now: Seconds,
        releases: impl Iterator<Item = (Seconds, &'claims [NodeShare])>,
    ) {
        let releases = releases.map(|(due, claim)| (due, self.cores_within(inventory, claim)));
        let mut availability = Availability::new(now, self.free, releases);
        availability.reserve(inventory.footprint(&self.shape), self.start, estimate);
        self.availability = Some(availability);
    }

    /// For a job behind the head, if the lane keeps such reservations.
    pub fn reserve(
        &mut self,
        inventory: &Inventory,
        shape: &Shape,
        estimate: Seconds,
        now: Seconds,
    ) {
        if let Some(availability) = &mut self.availability {
            let cores = inventory.footprint(shape);
            let start = availability.earliest(cores, estimate, now);
            availability.reserve(cores, start, estimate);
            self.reservations_left -= 1;
        }
    }

    fn pieces_lost(&self, inventory: &Inventory, claim: &[NodeShare]) -> u32 {
        let Some(free_then) = &self.free_then else { return cores_taken(claim).0 };
        let lost = |share: &NodeShare| {
            let left = free_then[share.node];
            inventory.capacity(&self.shape, share.node, left)
                - inventory.capacity(&self.shape, share.node, left.less(share.taken))
        };
        claim.iter().map(lost).sum()
    }

    fn cores_within(&self, inventory: &Inventory, claim: &[NodeShare]) -> Cores {
        claim
            .iter()
            .filter(|share| inventory.belongs(share.node, self.partition()))
            .map(|share| share.taken.cores)
            .sum()
    }
}

fn cores_taken(claim: &[NodeShare]) -> Cores {
    claim.iter().map(|share| share.taken.cores).sum()
}
