//! Jobs that wait in order of arrival, and the rules by which one may pass another.

use std::collections::{BTreeMap, VecDeque};

use super::lane::Lane;
use crate::model::{Cores, JobId, NodeId, OrderReason, PartitionId, Seconds};
use crate::policy::place::{Claim, Inventory, Shape};

/// Comparing a job with more would cost as much as trying to place it.
const MOST_MISFITS: usize = 32;

/// Conservative backfilling makes its reservations anew whenever a job ends, in time that grows with
/// the square of their number. So in a line longer than this, which only an overloaded machine has,
/// a partition makes no more than [`FEW_RESERVATIONS`].
const LONGEST_RESERVED_LINE: usize = 3000;
const FEW_RESERVATIONS: usize = 250;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passing {
    /// First come, first served.
    Never,
    /// A job may pass if it does not delay the first that waits.
    Easy,
    /// The same, and the shortest gets the first chance (Tsafrir, Etsion and Feitelson's SJBF).
    ShortestFirst,
    /// A job may pass if it delays none that came before it.
    Conservative,
}

/// What the line needs to know of a waiting job. It is asked each time, as it may change.
pub trait Needs {
    fn shape(&self, job: JobId) -> Shape;
    fn estimate(&self, job: JobId) -> Seconds;
    /// The speed that the job and those on `node` would lose between them.
    fn loss(&self, job: JobId, node: NodeId) -> f64;
}

/// The least that a job can need, by which most are seen to be stuck without asking further.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub job: JobId,
    pub cores: Cores,
    pub estimate: Seconds,
}

pub struct Start {
    pub job: JobId,
    pub claim: Claim,
    pub reason: OrderReason,
}

pub struct Line {
    passing: Passing,
    /// How many waiting jobs are looked at.
    depth: usize,
    pub inventory: Inventory,
    waiting: VecDeque<Candidate>,
    /// That of each waiting job, if the inventory has any.
    partitions: VecDeque<Option<PartitionId>>,
    /// Running jobs, by when they should end.
    releases: BTreeMap<(Seconds, JobId), Claim>,
    /// A lane for each partition in which a job is held up. These, and the verdicts on the first
    /// `judged` candidates, hold until something is released.
    lanes: Vec<Lane>,
    judged: usize,
    /// Shapes for which there is no room until then.
    misfits: Vec<Shape>,
    /// Jobs that may pass, with the shortest last.
    hopefuls: Vec<(Seconds, usize, JobId)>,
}

impl Line {
    pub fn new(passing: Passing, depth: usize, inventory: Inventory) -> Self {
        let (waiting, partitions, releases, lanes, judged, misfits, hopefuls) = Default::default();
        Self {
            passing,
            depth,
            inventory,
            waiting,
            partitions,
            releases,
            lanes,
            judged,
            misfits,
            hopefuls,
        }
    }

    pub fn join(&mut self, candidate: Candidate) {
        self.waiting.push_back(candidate);
    }

    /// `due` is the start of the job plus its estimate then.
    pub fn release(&mut self, job: JobId, due: Seconds) {
        if let Some(claim) = self.releases.remove(&(due, job)) {
            self.inventory.release(&claim);
        }
        self.reconsider();
    }

    /// Takes back the latest start, which could not start after all.
    pub fn put_back(&mut self, candidate: Candidate, due: Seconds) {
        self.release(candidate.job, due);
        self.waiting.push_front(candidate);
        self.partitions.clear();
    }

    /// Takes out the waiting jobs that are not to be kept.
    pub fn retain(&mut self, keep: impl Fn(JobId) -> bool) {
        self.waiting.retain(|candidate| keep(candidate.job));
        self.partitions.clear();
        self.reconsider();
    }

    pub fn reconsider(&mut self) {
        self.lanes.clear();
        self.misfits.clear();
        self.hopefuls.clear();
        self.judged = 0;
    }

    pub fn close(&mut self) {
        self.waiting.clear();
        self.partitions.clear();
        self.reconsider();
    }

    /// The next job to start. Its claim is taken from the inventory.
    pub fn next(&mut self, now: Seconds, needs: &impl Needs) -> Option<Start> {
        if self.lanes.iter().any(|lane| lane.is_overdue(now)) && self.judged < self.waiting.len() {
            self.reconsider();
        }
        if self.inventory.has_partitions() {
            let newcomers = self.waiting.range(self.partitions.len()..);
            self.partitions.extend(newcomers.map(|candidate| needs.shape(candidate.job).partition));
        }
        let mut has_new_hopefuls = false;
        while let Some(candidate) = self.next_candidate(now) {
            let shape = needs.shape(candidate.job);
            let is_first = self.lanes.iter().all(|lane| lane.partition() != shape.partition);
            if !is_first && self.passing == Passing::ShortestFirst {
                self.hopefuls.push((needs.estimate(candidate.job), self.judged, candidate.job));
                has_new_hopefuls = true;
            } else if let Some(start) = self.try_to_start(candidate.job, &shape, now, needs) {
                self.leave(self.judged - 1);
                return Some(start);
            } else if is_first {
                self.open_lane(candidate.job, shape, now, needs);
            }
        }
        if has_new_hopefuls || self.inventory.has_partitions() {
            self.hopefuls.sort_unstable_by(|left, right| right.cmp(left));
        }
        while let Some((.., job)) = self.hopefuls.pop() {
            if let Some(start) = self.try_to_start(job, &needs.shape(job), now, needs) {
                self.leave(self.waiting.iter().position(|candidate| candidate.job == job)?);
                return Some(start);
            }
        }
        None
    }

    /// The next that may start, or that is the first of its partition to wait.
    fn next_candidate(&mut self, now: Seconds) -> Option<Candidate> {
        let free = self.inventory.free_cores();
        let end = if free > Cores::ZERO { self.waiting.len().min(self.depth) } else { 0 };
        let places = self.judged.min(end)..end;
        let mut unjudged = self.waiting.range(places.clone());
        let may_pass = self.passing != Passing::Never;
        let has_a_chance = |lane: &Lane, free: Cores, candidate: &Candidate| {
            candidate.cores <= free
                && lane.reservations_left > 0
                && lane.has_time_for(candidate.cores, now + candidate.estimate)
        };
        let skipped = match self.lanes.first() {
            None => Some(0),
            Some(_) if self.inventory.has_partitions() => unjudged
                .zip(self.partitions.range(places.clone()))
                .position(|(candidate, &partition)| {
                    let lane = self.lanes.iter().find(|lane| lane.partition() == partition);
                    lane.is_none_or(|lane| may_pass && has_a_chance(lane, lane.free, candidate))
                }),
            Some(lane) if !may_pass || lane.reservations_left == 0 => return None,
            Some(lane) => unjudged.position(|candidate| has_a_chance(lane, free, candidate)),
        };
        self.judged += skipped.unwrap_or(places.len());
        let candidate = *self.waiting.get(self.judged).filter(|_| self.judged < end)?;
        self.judged += 1;
        Some(candidate)
    }

    /// Takes out a job that has been judged.
    fn leave(&mut self, place: usize) {
        self.waiting.remove(place);
        self.partitions.remove(place);
        self.judged -= 1;
    }

    fn try_to_start(
        &mut self,
        job: JobId,
        shape: &Shape,
        now: Seconds,
        needs: &impl Needs,
    ) -> Option<Start> {
        let due = now + needs.estimate(job);
        if shape.cores() > self.inventory.free_cores()
            || self.misfits.iter().any(|misfit| shape.needs_at_least(misfit))
            || !self.lanes.iter().all(|lane| lane.might_admit(shape, now, due))
        {
            return None;
        }
        let Some(claim) = self.inventory.place(shape, |node| needs.loss(job, node)) else {
            // If only its neighbours were in the way, another job of this shape may do.
            if self.misfits.len() < MOST_MISFITS && !self.inventory.fits(shape) {
                self.misfits.retain(|misfit| !misfit.needs_at_least(shape));
                self.misfits.push(*shape);
            }
            return None;
        };
        if !self.lanes.iter().all(|lane| lane.admits(&self.inventory, &claim, due))
            || (self.passing == Passing::Conservative && !self.delays_none(shape, now, due, needs))
        {
            return None;
        }
        self.lanes.iter_mut().for_each(|lane| lane.note_start(&self.inventory, &claim, now, due));
        self.inventory.take(&claim);
        self.releases.insert((due, job), claim.clone());
        let passed = self.lanes.iter().find(|lane| lane.partition() == shape.partition);
        let reason = passed.map_or(OrderReason::Arrived, |lane| OrderReason::Backfill(lane.head));
        Some(Start { job, claim, reason })
    }

    /// Whether the job that was judged last delays none before it. Their reservations are made only
    /// as far as it takes to tell.
    fn delays_none(
        &mut self,
        shape: &Shape,
        now: Seconds,
        due: Seconds,
        needs: &impl Needs,
    ) -> bool {
        let Some(lane) = self.lanes.iter_mut().find(|lane| lane.partition() == shape.partition)
        else {
            return true;
        };
        for &Candidate { job, .. } in self.waiting.range(lane.reserved..self.judged - 1) {
            lane.reserved += 1;
            let earlier = needs.shape(job);
            if earlier.partition == shape.partition {
                lane.reserve(&self.inventory, &earlier, needs.estimate(job), now);
                if lane.reservations_left == 0 || !lane.might_admit(shape, now, due) {
                    return false;
                }
            }
        }
        true
    }

    /// Reserves for the first job of a partition that has to wait.
    fn open_lane(&mut self, job: JobId, shape: Shape, now: Seconds, needs: &impl Needs) {
        let releases =
            self.releases.iter().map(|(&(due, _), claim)| (due.max(now), claim.as_slice()));
        let mut lane = Lane::new(job, shape, &self.inventory, now, releases.clone());
        if self.passing == Passing::Conservative {
            lane.reserve_for_all(&self.inventory, needs.estimate(job), now, releases);
            lane.reserved = self.judged;
            if self.waiting.len() > LONGEST_RESERVED_LINE {
                lane.reservations_left = FEW_RESERVATIONS;
            }
        }
        self.lanes.push(lane);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::model::{AppId, Bytes, Cluster, Fingerprint, Job, Node};

    /// Every job wants one core of the first partition.
    struct Counted(Cell<u32>);

    impl Needs for Counted {
        fn shape(&self, _: JobId) -> Shape {
            self.0.set(self.0.get() + 1);
            let mut job = Job::new(AppId(0), Fingerprint(0));
            job.demand.partition = Some(PartitionId(0));
            Shape::new(&job, Cores::ONE, Bytes::ZERO)
        }

        fn estimate(&self, _: JobId) -> Seconds {
            Seconds(1.0)
        }

        fn loss(&self, _: JobId, _: NodeId) -> f64 {
            0.0
        }
    }

    /// The first job takes one of two cores for long. The last needs the other for a moment, and
    /// all between them need both.
    struct Overloaded(JobId);

    impl Needs for Overloaded {
        fn shape(&self, job: JobId) -> Shape {
            let cores = if job == JobId(0) || job == self.0 { Cores::ONE } else { Cores(2) };
            Shape::new(&Job::new(AppId(0), Fingerprint(0)), cores, Bytes::ZERO)
        }

        fn estimate(&self, job: JobId) -> Seconds {
            Seconds(if job == self.0 { 1.0 } else { 100.0 })
        }

        fn loss(&self, _: JobId, _: NodeId) -> f64 {
            0.0
        }
    }

    #[test]
    fn in_a_very_long_line_only_jobs_near_the_front_pass_conservatively() {
        let cluster = Cluster::new(vec![Node { cores: Cores(2), ..Node::default() }]);
        let long = LONGEST_RESERVED_LINE + 2;
        for (length, place, passes) in
            [(long - 2, 1000, true), (long, 1000, false), (long, 200, true)]
        {
            let needs = Overloaded(JobId(place));
            let mut line =
                Line::new(Passing::Conservative, usize::MAX, Inventory::new(&cluster, false));
            for job in (0..length as u32).map(JobId) {
                let (cores, estimate) = (needs.shape(job).cores(), needs.estimate(job));
                line.join(Candidate { job, cores, estimate });
            }
            let mut next = || line.next(Seconds::ZERO, &needs).map(|start| start.job);
            assert_eq!([next(), next()], [Some(JobId(0)), passes.then_some(JobId(place))]);
        }
    }

    #[test]
    fn jobs_of_a_full_partition_are_not_tried_again_while_another_is_idle() {
        let node = |name: &str| Node {
            cores: Cores::ONE,
            partitions: vec![name.to_owned()],
            ..Node::default()
        };
        let mut cluster = Cluster::new(vec![node("full"), node("idle")]);
        cluster.partitions.intern("full");
        for passing in
            [Passing::Never, Passing::Easy, Passing::ShortestFirst, Passing::Conservative]
        {
            let mut line = Line::new(passing, usize::MAX, Inventory::new(&cluster, false));
            let (jobs, asked) = ((0..200).map(JobId), Counted(Cell::new(0)));
            jobs.clone().for_each(|job| {
                line.join(Candidate { job, cores: Cores::ONE, estimate: Seconds(1.0) })
            });
            for job in jobs {
                let now = Seconds(job.0.into());
                assert_eq!(line.next(now, &asked).map(|start| start.job), Some(job));
                assert!(line.next(now, &asked).is_none());
                line.release(job, now + Seconds(1.0));
            }
            assert!(asked.0.get() <= 3 * 200, "{passing:?}: {}", asked.0.get());
        }
    }
}
