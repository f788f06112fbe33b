//! The state machine that both drivers run: events go in, and actions come out.
//!
//! A driver passes on everything that has happened with [`Scheduler::handle`], then calls
//! [`Scheduler::decide`] once, so that jobs which end together free their cores together.

mod checkpoints;
mod dispatch;
mod expectations;
mod in_line;
mod lifecycle;
mod loans;
mod masks;
mod matches;
mod moves;
mod neighbours;
mod pace;
mod packs;
mod pool;
mod queue;
mod rebalance;
mod remedies;
mod replan;
mod room;
mod rounds;
mod running;
mod seats;
mod services;
mod settings;
mod shares;
mod sites;
mod surroundings;
#[cfg(test)]
mod tests;
mod timeshare;
mod together;
mod ways;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use self::pool::Pool;
use self::queue::Queue;
use self::running::Running;
pub use self::settings::{Settings, TimeshareSettings, WayRule};
use self::sites::Sites;
use crate::model::{
    Action, AppId, AttemptId, Cluster, Cores, Event, IdVec, Job, JobId, MachineId, NodeId,
    PauseCause, Predictions, Sample, Seconds,
};
use crate::policy::admit::{Ceiling, Floors, Ramps, Sleepers};
use crate::policy::order::Line;
use crate::policy::pair::Mix;
use crate::policy::place::Floor;

/// How far down a line to look, when what its jobs need has to be worked out afresh each time.
const LINE_DEPTH: usize = 128;
/// How many jobs that do not fit are passed over before giving up.
const LOOKAHEAD: usize = 32;

pub struct Scheduler<'batch> {
    /// They are copied only if a job's input turns out to have another size.
    jobs: Cow<'batch, IdVec<JobId, Job>>,
    cluster: &'batch Cluster,
    settings: Settings,
    predictions: Predictions,
    /// Some job's time is known to hang on its part of the cache.
    minds_cache: bool,
    sites: Sites,
    largest_node: Cores,
    queue: Queue,
    pools: IdVec<NodeId, Pool>,
    /// Taken out while it asks the scheduler about jobs.
    line: Option<Box<Line>>,
    running: BTreeMap<JobId, Box<Running>>,
    loans: loans::Loans,
    ramps: Ramps,
    floors: Floors,
    /// For the nodes that have failed to start a job.
    ceilings: BTreeMap<NodeId, Ceiling>,
    sleepers: Sleepers,
    /// When running jobs reach their timeouts. Paused jobs are not here.
    deadlines: BTreeSet<(Seconds, JobId)>,
    planning: replan::Budget,
    /// Set while neighbours are chosen job by job and not by the plan, with the batch's likely end.
    mixing: Option<(Mix, Seconds)>,
    /// Jobs that could have started, but for their neighbours.
    kept_apart: BTreeSet<JobId>,
    /// How long the latest plan's list should take.
    listed_length: Seconds,
    /// The packs that are yet to run, with the next one last.
    packs_ahead: Vec<Vec<JobId>>,
    is_in_packs: bool,
    /// Jobs that rounds have started ahead of the first that waits.
    overtakers: usize,
    /// The cache domains that were divided together with their cores, in this decision.
    freshly_split: Vec<(NodeId, u32)>,
    /// Those that have not finished.
    services: Vec<JobId>,
    /// The most cores that a job other than a service cannot do without.
    widest_work: Cores,
    has_targets: bool,
    has_kept_ways: bool,
    /// Slowdowns that remedies have shown, by machine, victim and neighbour.
    findings: BTreeMap<(MachineId, AppId, AppId), f64>,
    slices: timeshare::Slices,
    checkpoints: checkpoints::Checkpoints,
    moves: rebalance::Moves,
    /// Jobs run in packs. They are then not watched, and teach nothing.
    is_packed: bool,
    /// Jobs of a pack whose cores have failed.
    displaced: BTreeSet<JobId>,
    /// The nodes that have lost cores, and for a replay how many of those are off the line's floor.
    withheld: BTreeMap<NodeId, Cores>,
    suspended: bool,
    timer: Seconds,
    now: Seconds,
    actions: Vec<Action>,
}

impl<'batch> Scheduler<'batch> {
    /// Every job must fit on some node at its narrowest. `done` are those that an earlier run finished.
    pub fn new(
        jobs: &'batch IdVec<JobId, Job>,
        done: &[JobId],
        cluster: &'batch Cluster,
        predictions: Predictions,
        settings: Settings,
    ) -> Self {
        let depth = if settings.replay { usize::MAX } else { LINE_DEPTH };
        let line =
            |passing| Box::new(Line::new(passing, depth, Floor::new(cluster, settings.exclusive)));
        let work = jobs.values().filter(|job| !job.is_service());
        let minds_cache = !settings.replay && predictions.minds_cache(jobs.values());
        let mut scheduler = Self {
            line: settings.line.map(line),
            cluster,
            minds_cache,
            sites: if settings.line.is_some() {
                Sites::default()
            } else {
                Sites::new(cluster, minds_cache)
            },
            largest_node: cluster.nodes.values().map(|node| node.cores).max().unwrap_or_default(),
            listed_length: Seconds::NEVER,
            packs_ahead: Vec::new(),
            is_in_packs: false,
            overtakers: 0,
            services: jobs.ids().filter(|&job| jobs[job].is_service()).collect(),
            widest_work: work.map(|job| job.widths.narrowest()).max().unwrap_or_default(),
            has_targets: jobs.values().any(|job| job.target().is_some()),
            has_kept_ways: false,
            findings: BTreeMap::new(),
            freshly_split: Vec::new(),
            jobs: Cow::Borrowed(jobs),
            settings,
            predictions,
            queue: Queue::new(jobs, done, settings),
            pools: cluster
                .nodes
                .iter()
                .map(|(id, node)| Pool::new(node, cluster.machine_of(id)))
                .collect(),
            running: BTreeMap::new(),
            loans: loans::Loans::default(),
            ramps: Ramps::default(),
            floors: Floors::default(),
            ceilings: BTreeMap::new(),
            sleepers: Sleepers::default(),
            deadlines: BTreeSet::new(),
            planning: replan::Budget::default(),
            mixing: None,
            kept_apart: BTreeSet::new(),
            slices: timeshare::Slices::default(),
            checkpoints: checkpoints::Checkpoints::new(jobs),
            moves: rebalance::Moves::default(),
            is_packed: false,
            displaced: BTreeSet::new(),
            withheld: BTreeMap::new(),
            suspended: false,
            timer: Seconds::NEVER,
            now: Seconds::ZERO,
            actions: Vec::new(),
        };
        scheduler.is_packed = scheduler.suits_packs();
        scheduler
    }

    /// Whether samples of running jobs can change any decision.
    pub fn watches(&self) -> bool {
        !self.settings.replay && !self.is_packed
    }

    pub fn handle(&mut self, now: Seconds, event: Event) {
        self.now = now;
        match event {
            Event::Ended { attempt, outcome } if self.is_current(attempt) => {
                self.on_ended(attempt, &outcome)
            }
            Event::Sampled { attempt, sample } if self.is_current(attempt) => {
                self.on_sampled(attempt.job, &sample)
            }
            Event::Answered { attempt, answer } if self.is_current(attempt) => {
                self.on_answered(attempt.job, answer)
            }
            Event::Ended { .. } | Event::Sampled { .. } | Event::Answered { .. } => {}
            Event::Inherited { job, savings } => self.checkpoints.inherit(job, savings),
            Event::Sized { job, input } => {
                self.jobs.to_mut()[job].input = input;
                self.planning.outdate();
            }
            Event::Capacity { node, cores } => self.on_capacity(node, cores),
            Event::NodeChanged { node, conditions } => self.on_conditions(node, conditions),
            Event::Grown { node, cores, topology } => self.on_grown(node, cores, *topology),
            Event::Fitted { app, machine, profile } => {
                self.predictions.insert(app, machine, profile);
                self.planning.outdate();
            }
            Event::NeighboursFitted { machine, interference } => {
                self.predictions.set_interference(machine, interference);
                self.correct_model(machine);
            }
            Event::CacheLost { node } => self.lose_cache(node),
            Event::Suspended => self.set_suspended(true),
            Event::Continued => self.set_suspended(false),
            Event::Drain => self.drain(),
            Event::Interrupt => self.interrupt(),
        }
    }

    /// The actions that follow from the events alone, for a driver that wants them before any decision.
    pub fn consequences(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.actions)
    }

    /// Everything that should be done now, in order.
    pub fn decide(&mut self, now: Seconds) -> Vec<Action> {
        self.now = now;
        let mut timer = Seconds::NEVER;
        let adjusts_holdings = self.watches() && self.settings.timeshare.is_none();
        if !self.suspended {
            self.enforce_timeouts();
            self.ask_those_due();
            self.start_returning();
            self.end_services_if_due();
            (0..self.queue.admit(now)).for_each(|_| self.planning.earn());
            self.recall_loans();
            if adjusts_holdings && !self.settings.is_plan() {
                self.pools.ids().for_each(|node| self.settle_room(node));
            }
            if !self.settings.replay {
                self.replan_if_due();
            }
            if adjusts_holdings {
                self.presume_sleepers();
            }
            timer = self.dispatch();
            self.sleepers = Sleepers::default();
            timer = timer.min(self.rebalance_where_due());
            self.end_services_if_in_the_way();
            self.lend_idle_cores();
            for node in self.pools.ids().take_while(|_| adjusts_holdings) {
                self.fill_big_cores(node);
                self.regroup(node);
                if self.has_targets && self.pools[node].has_changed {
                    self.enforce_holds(node);
                }
                self.resplit(node);
                self.note_slowdowns(node);
            }
            self.freshly_split.clear();
            let deadline = self.deadlines.first().map_or(Seconds::NEVER, |&(deadline, _)| deadline);
            timer = timer.min(deadline).min(self.queue.next_arrival());
            timer = timer.min(self.checkpoints.next_due()).min(self.next_lifting());
        }
        if timer != self.timer {
            self.timer = timer;
            self.actions.push(Action::SetTimer(timer));
        }
        self.consequences()
    }

    pub fn is_finished(&self) -> bool {
        self.queue.is_finished()
    }

    /// Right after a decision: jobs wait, and only a node that came back could let them start.
    pub fn is_stuck(&self) -> bool {
        let has_lost_cores = !self.withheld.is_empty();
        has_lost_cores
            && !self.suspended
            && !self.timer.is_finite()
            && self.queue.ready().len() > 0
            && !self.has_work_underway()
    }

    pub fn node_name(&self, node: NodeId) -> &str {
        &self.cluster.nodes[node].name
    }

    fn is_current(&self, attempt: AttemptId) -> bool {
        self.running.get(&attempt.job).is_some_and(|running| running.attempt == attempt)
    }

    fn running_mut(&mut self, job: JobId) -> &mut Running {
        self.running.get_mut(&job).expect("the job is running")
    }

    fn on_sampled(&mut self, job: JobId, sample: &Sample) {
        let (now, app) = (self.now, self.jobs[job].app);
        let running = self.running.get_mut(&job).expect("the job is running");
        let pool = &mut self.pools[running.allocation.node];
        pool.unsettled = true;
        running.observe(sample);
        let is_steady = !running.evicted && self.settings.timeshare.is_none();
        if let Some(progress) = sample.progress.filter(|_| is_steady) {
            let company = pool.crowd.neighbours_of(app).collect();
            running.pace.observe(now, progress, company, pool.crowd_since);
        }
        self.ramps.observe(app, now, sample.span, sample.memory);
        self.watch(job, sample);
    }

    fn set_suspended(&mut self, suspended: bool) {
        if std::mem::replace(&mut self.suspended, suspended) == suspended {
            return;
        }
        let active = self
            .running
            .iter()
            .filter(|(_, running)| !running.evicted && running.verdict.is_none());
        for job in active.map(|(&job, _)| job).collect::<Vec<JobId>>() {
            if suspended { self.pause(job, PauseCause::Suspended) } else { self.resume(job) }
        }
    }
}
