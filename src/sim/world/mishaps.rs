//! Checkpoints, failures and restarts in the simulated machine, and the time that goes to them.

use std::collections::{BTreeMap, BTreeSet};

use super::World;
use crate::model::{
    Allocation, Answer, AttemptId, CheckpointCause, Cluster, Cores, DenseId, Event, Halt, JobId,
    NodeId, Parting, Seconds,
};
use crate::sim::failures::{Failures, Fault, Faults, Kind};
use crate::sim::losses::Account;
use crate::sim::process::{Position, Process, Saving};
use crate::sim::truth::Truth;

/// A simulation that has met this many failures and checkpoints is taken never to end.
pub const MOST_MISHAPS: u64 = 5_000_000;

/// What is kept only where hardware fails.
pub struct Hardware<'run> {
    cluster: &'run Cluster,
    pub faults: Faults<'run>,
    /// Each running job, on each of its nodes.
    tenants: BTreeSet<(NodeId, JobId)>,
    /// The cores that are down, or `None` for all of a node.
    down: BTreeMap<NodeId, BTreeSet<Option<u32>>>,
}

/// What outlasts an attempt.
#[derive(Clone, Copy)]
pub struct Kept {
    pub position: Position,
    /// How the last attempt ended and when, and when the next can begin.
    halt: Option<(Halt, Seconds, Seconds)>,
}

impl<'run> Hardware<'run> {
    pub fn new(failures: &'run Failures, cluster: &'run Cluster, seed: u64) -> Option<Self> {
        (!matches!(failures, Failures::None)).then(|| Self {
            cluster,
            faults: Faults::new(failures, cluster, seed),
            tenants: BTreeSet::new(),
            down: BTreeMap::new(),
        })
    }

    pub fn admit(&mut self, job: JobId, allocation: &Allocation) {
        self.tenants.extend(allocation.shares().map(|(node, _)| (node, job)));
    }

    pub fn dismiss(&mut self, job: JobId, allocation: &Allocation) {
        for (node, _) in allocation.shares() {
            self.tenants.remove(&(node, job));
        }
    }

    fn working(&self, node: NodeId) -> Cores {
        match self.down.get(&node) {
            Some(down) if down.contains(&None) => Cores::ZERO,
            down => self.cluster.nodes[node].cores - Cores(down.map_or(0, BTreeSet::len) as u32),
        }
    }
}

impl<T: Truth> World<'_, T> {
    /// A job that has run before first waits for its hardware, and reads or redistributes its state.
    pub(super) fn recover(&mut self, process: &mut Process) {
        let job = process.attempt.job;
        let Some((halt, ended, back)) = self.kept.get_mut(&job).and_then(|kept| kept.halt.take())
        else {
            return;
        };
        let (width, may_fail) = (process.allocation.width, self.physics.hazard.exists());
        let delay = self.truth.checkpointing(job).map(|job| job.delay(halt, width, may_fail));
        let account = match halt {
            Halt { is_crash: true, .. } => Account::Recovery,
            Halt { width: before, .. } if before != width => Account::Move,
            _ => Account::Checkpoint,
        };
        if halt.is_crash {
            self.losses.stalls.book(account, self.now - ended);
        }
        process.stall(back.max(self.now) + delay.unwrap_or_default(), account);
    }

    pub(super) fn begin_checkpoint(&mut self, attempt: AttemptId, cause: CheckpointCause) {
        let Some(stated) = self.truth.checkpointing(attempt.job) else { return };
        self.change(attempt.job, |world, process| {
            let (length, account) = match cause {
                CheckpointCause::Resize(_) | CheckpointCause::Relocate(_) => {
                    (stated.stop(), Account::Move)
                }
                _ => (stated.write(process.allocation.width), Account::Checkpoint),
            };
            let (began, until) = match process.saving {
                Some(Saving { began, .. }) => {
                    (began, process.stalled_until.min(world.now + length))
                }
                None => {
                    let began = process.stalled_until.max(world.now);
                    (began, began + length)
                }
            };
            process.saving = Some(Saving { began, stops: cause.stops() || stated.exits });
            process.stall(until, account);
        });
        self.count_mishap();
    }

    pub(super) fn finish_checkpoint(&mut self, mut process: Box<Process>, saving: Saving) {
        let (attempt, position) = (process.attempt, process.save());
        self.kept.insert(attempt.job, Kept { position, halt: None });
        if saving.stops {
            self.cut_short(&process, Parting::Requested);
        } else {
            self.put_back(process);
        }
        // The last news is told first.
        self.news.push(Event::Answered { attempt, answer: Answer::Saved(self.now - saving.began) });
    }

    /// Ends an attempt whose job is not finished.
    pub(super) fn cut_short(&mut self, process: &Process, parting: Parting) {
        let (job, is_struck) = (process.attempt.job, parting == Parting::Struck);
        if is_struck || self.truth.checkpointing(job).is_some() {
            let halt =
                Halt { width: process.allocation.width, is_crash: parting != Parting::Requested };
            let downtime = if is_struck { self.physics.hazard.downtime } else { Seconds::ZERO };
            let first = Kept { position: Position::first(process.origin), halt: None };
            self.kept.entry(job).or_insert(first).halt =
                Some((halt, self.now, self.now + downtime));
        }
        if is_struck {
            self.losses.failures += 1;
            self.losses.work += process.unsaved;
        }
        self.end(process, true, parting);
    }

    pub(super) fn suffer(&mut self) {
        let Some(fault) = self.hardware.as_mut().and_then(|hardware| hardware.faults.take()) else {
            return;
        };
        for job in self.victims(fault) {
            if let Some(process) = self.take(job) {
                self.cut_short(&process, Parting::Struck);
            }
        }
        let Fault { kind, node, core } = fault;
        if let Some(hardware) = self.hardware.as_mut().filter(|_| kind != Kind::Blink) {
            let down = hardware.down.entry(node).or_default();
            if kind == Kind::Down {
                down.insert(core)
            } else {
                down.remove(&core)
            };
            self.news.push(Event::Capacity { node, cores: hardware.working(node) });
        }
        self.count_mishap();
    }

    /// Cores are counted and not listed, so jobs are taken to fill those that work in order.
    fn victims(&self, Fault { kind, node, core }: Fault) -> Vec<JobId> {
        let Some(hardware) = self.hardware.as_ref().filter(|_| kind != Kind::Up) else {
            return Vec::new();
        };
        let mut tenants =
            hardware.tenants.range((node, JobId(0))..=(node, JobId(u32::MAX))).map(|&(_, job)| job);
        let Some(core) = core else { return tenants.collect() };
        let below = hardware.down.get(&node).map_or(0, |down| down.range(..Some(core)).count());
        let mut ahead = f64::from(core) - below as f64;
        Vec::from_iter(tenants.find(|job| {
            let process = self.processes[job.index()].as_ref();
            ahead -= process.map_or(0.0, |process| process.cores_on(node));
            ahead < 0.0
        }))
    }

    fn count_mishap(&mut self) {
        self.mishaps += 1;
        if self.mishaps == MOST_MISHAPS {
            (self.losses.is_endless, self.hardware) = (true, None);
            self.news.push(Event::Interrupt);
        }
    }
}
