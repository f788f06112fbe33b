//! Where each job of a run stands, worked out from the scheduler's actions.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::plain::{PlainJob, PlainRun};
use super::{
    Carried, Cost, Deposit, Earlier, Evidence, Excerpt, Listing, Outline, Output, Roster, Stream,
    Totals,
};
use crate::formats::batch::Stamps;
use crate::model::{
    Action, Allocation, Answer, AttemptId, CacheUse, Cores, CpuSet, Exit, Fingerprint, IdleCause,
    JobId, JobTable, NodeId, OrderReason, Remedies, Savings, Seconds, Standing, Status,
};

#[derive(Debug)]
pub struct Ledger {
    pub roster: Arc<Roster>,
    pub jobs: JobTable<Progress>,
    /// The sums over the jobs that a long run no longer holds.
    forgotten: Totals,
    /// Those jobs under a plain `-j`. It is `None` once jobs have taken turns on cores, or have held
    /// GPUs or resources, since their times then say nothing of such a run.
    plain: Option<PlainRun>,
    /// Set once the run has ended.
    pub outline: Option<Outline>,
    /// All the output of the attempts that have ended.
    written: Output,
    /// How much of that was there at the end of each job that has failed.
    written_by_failure: BTreeMap<JobId, Output>,
    /// When each job that is paused now was paused.
    pauses: BTreeMap<JobId, Seconds>,
    /// The time of the latest action.
    pub makespan: Seconds,
    pub state: RunState,
    pub remedies: Remedies,
    /// When each node was last lost.
    pub lost: BTreeMap<NodeId, Seconds>,
    /// When each of those came back, unless it is still out.
    pub rejoined: BTreeMap<NodeId, Seconds>,
    /// For each job that completed a checkpoint in this run: how many, and what it has saved.
    pub saved: BTreeMap<JobId, (u32, Savings)>,
    /// For each of those jobs, the attempts that have ended since. Later ones go on from their work.
    continued: BTreeMap<JobId, Vec<(AttemptId, Output)>>,
    stamps: BTreeMap<JobId, Stamps>,
    allocations: Allocations,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    Running,
    Ended,
    /// The master died without recording the end of every job.
    Crashed,
}

/// Unless a field says otherwise, it is about the latest attempt.
#[derive(Clone, Debug)]
pub struct Progress {
    pub status: Status,
    pub attempts: u32,
    /// How many attempts failed or timed out. One that was lost with its node does not count.
    pub failures: u32,
    /// The sum over the attempts that were measured.
    pub cost: Option<Cost>,
    /// How long it was paused, in all its attempts.
    time_paused: Seconds,
    /// The latest, so a job that was given room shows it.
    pub allocation: Option<Arc<Allocation>>,
    pub start: Option<Seconds>,
    pub end: Option<Seconds>,
    pub exit: Option<Exit>,
    pub paused: bool,
    /// It is boxed because few machines count it, and a run may have a million jobs.
    pub cache_use: Option<Box<CacheUse>>,
    pub was_starved: bool,
    /// `None` unless it has missed its target at some time.
    pub standing: Option<Standing>,
    pub output: Output,
    /// How many bytes of the job's [`Ledger::results`] have been passed on, by stream.
    pub delivered: [u64; 2],
}

impl Progress {
    fn new(listing: &Listing) -> Self {
        let done = listing.earlier.is_some();
        Self {
            status: if done { Status::Succeeded } else { Status::Waiting },
            attempts: 0,
            was_starved: false,
            failures: 0,
            cost: None,
            time_paused: Seconds::ZERO,
            allocation: None,
            start: None,
            end: None,
            exit: done.then_some(Exit::SUCCESS),
            paused: false,
            cache_use: None,
            standing: None,
            output: Output::default(),
            delivered: [0; 2],
        }
    }

    pub fn took(&self) -> Option<Seconds> {
        Some(self.end? - self.start?)
    }

    /// The time of all its measured attempts, without pauses.
    pub fn running(&self) -> Option<Seconds> {
        Some((self.cost?.elapsed - self.time_paused).max(Seconds::ZERO))
    }

    pub fn needed_a_retry(&self) -> bool {
        self.status == Status::Succeeded && self.failures > 0
    }
}

/// The latest allocation of each node's sets of CPUs. A million short jobs have only a few different
/// ones, which would otherwise be a third of their ledger.
#[derive(Debug, Default)]
struct Allocations(HashMap<(NodeId, Option<CpuSet>), Arc<Allocation>>);

impl Allocations {
    fn share(&mut self, allocation: &Allocation) -> Arc<Allocation> {
        let copy = || Arc::new(allocation.clone());
        let latest = self.0.entry((allocation.node, allocation.cpus.clone())).or_insert_with(copy);
        if **latest != *allocation {
            *latest = copy();
        }
        latest.clone()
    }
}

impl Ledger {
    pub fn new(roster: Arc<Roster>) -> Self {
        let jobs = roster.jobs.values().map(Progress::new).collect();
        Self {
            roster,
            jobs,
            forgotten: Totals::default(),
            plain: Some(PlainRun::default()),
            outline: None,
            written: Output::default(),
            written_by_failure: BTreeMap::new(),
            pauses: BTreeMap::new(),
            makespan: Seconds::ZERO,
            state: RunState::Running,
            remedies: Remedies::default(),
            saved: BTreeMap::new(),
            lost: BTreeMap::new(),
            rejoined: BTreeMap::new(),
            continued: BTreeMap::new(),
            stamps: BTreeMap::new(),
            allocations: Allocations::default(),
        }
    }

    pub fn enrol(&mut self, listing: Listing) {
        self.jobs.push(Progress::new(&listing));
        Arc::make_mut(&mut self.roster).jobs.push(listing);
    }

    /// Forgets all but the totals of the jobs that are not to be kept.
    pub fn sweep(&mut self, keeps: impl Fn(JobId) -> bool) {
        for (job, progress) in self.jobs.iter().filter(|&(job, _)| !keeps(job)) {
            self.forgotten.add(&self.roster.jobs[job], progress);
        }
        self.plain = self.plain_run_with(|job| !keeps(job));
        self.written_by_failure.retain(|&job, _| keeps(job));
        self.jobs.sweep(&keeps);
        Arc::make_mut(&mut self.roster).jobs.sweep(&keeps);
        self.saved.retain(|&job, _| keeps(job));
        self.continued.retain(|&job, _| keeps(job));
        self.stamps.retain(|&job, _| keeps(job));
        self.allocations = Allocations::default();
    }

    /// Whether it holds every job of the run.
    pub fn is_whole(&self) -> bool {
        self.forgotten.counts.is_empty()
    }

    /// Whether a job has succeeded or saved a checkpoint in this run, and not in one that it resumes.
    pub fn has_gained(&self) -> bool {
        !self.saved.is_empty()
            || self.forgotten.counts.contains_key(&Status::Succeeded)
            || self.jobs.values().any(|job| job.attempts > 0 && job.status == Status::Succeeded)
    }

    pub fn have_all_succeeded(&self) -> bool {
        self.counts().keys().all(|&status| status == Status::Succeeded)
    }

    pub fn apply(&mut self, at: Seconds, action: &Action, evidence: &Evidence) {
        if let &Action::Outage { node, cores: Cores::ZERO } = action {
            self.lost.insert(node, at);
            self.rejoined.remove(&node);
        } else if let &Action::Outage { node, .. } = action {
            self.rejoined.insert(node, at);
        }
        let Some(job) = action.job().filter(|&job| self.jobs.get(job).is_some()) else { return };
        self.makespan = at;
        self.remedies.note(at, action);
        if !evidence.stamps.is_empty() {
            self.stamps.insert(job, evidence.stamps.clone());
        }
        let progress = &mut self.jobs[job];
        if matches!(action, Action::Resume { .. } | Action::Conclude { .. })
            && let Some(since) = self.pauses.remove(&job)
        {
            progress.time_paused += at - since;
        }
        match action {
            Action::Start { attempt, allocation, reason, .. } => {
                if reason.order == OrderReason::TakesTurns || allocation.equipment.is_some() {
                    self.plain = None;
                }
                *progress = Progress {
                    status: Status::Running,
                    attempts: attempt.number,
                    allocation: Some(self.allocations.share(allocation)),
                    start: Some(at),
                    end: None,
                    exit: None,
                    paused: false,
                    cache_use: None,
                    standing: None,
                    output: Output::default(),
                    ..*progress
                };
            }
            Action::Regrant { allocation, .. } => {
                progress.allocation = Some(self.allocations.share(allocation))
            }
            Action::Pause { .. } => {
                progress.paused = true;
                self.pauses.entry(job).or_insert(at);
            }
            Action::Resume { .. } => progress.paused = false,
            Action::Conclude { attempt, status, exit, retry, cache_use, was_starved } => {
                if self.saved.contains_key(&job) {
                    self.continued.entry(job).or_default().push((*attempt, evidence.output));
                }
                // The line of its start may be one that could not be read.
                (progress.attempts, progress.was_starved) = (attempt.number, *was_starved);
                progress.cache_use = (!cache_use.is_unknown()).then(|| Box::new(*cache_use));
                progress.output = evidence.output;
                progress.status = if *retry { Status::Waiting } else { *status };
                (progress.end, progress.exit, progress.paused) = (Some(at), Some(*exit), false);
                progress.cost = progress.cost.into_iter().chain(evidence.cost).reduce(Cost::then);
                self.written = self.written.plus(evidence.output);
                if matches!(status, Status::Failed | Status::TimedOut) && *exit != Exit::Lost {
                    progress.failures += 1;
                    self.written_by_failure.insert(job, self.written);
                }
            }
            &Action::Acknowledge { answer: Answer::Saved(_), savings, .. } => {
                let count = self.saved.get(&job).map_or(0, |&(count, _)| count);
                self.saved.insert(job, (count + 1, savings));
            }
            Action::Judge { standing, .. } => progress.standing = Some(*standing),
            Action::Drop { status, .. } => progress.status = *status,
            _ => {}
        }
    }

    /// Called once it is known that no master is running it.
    pub fn close(&mut self) {
        self.state = RunState::Ended;
        for &job in self.saved.keys().filter(|&&job| self.jobs[job].status == Status::Running) {
            let attempt = AttemptId { job, number: self.jobs[job].attempts };
            let output = Output::measure(&self.roster.log(attempt));
            self.continued.entry(job).or_default().push((attempt, output));
        }
        for job in self
            .jobs
            .values_mut()
            .filter(|job| matches!(job.status, Status::Running | Status::Waiting))
        {
            (job.status, job.paused) = (Status::Cancelled, false);
            self.state = RunState::Crashed;
        }
    }

    pub fn counts(&self) -> BTreeMap<Status, usize> {
        let mut counts = self.forgotten.counts.clone();
        self.jobs.values().for_each(|job| *counts.entry(job.status).or_default() += 1);
        counts
    }

    /// The sums over all jobs, forgotten or not.
    pub fn totals(&self) -> Totals {
        let mut totals = self.forgotten.clone();
        self.jobs.iter().for_each(|(job, progress)| totals.add(&self.roster.jobs[job], progress));
        totals
    }

    /// How long the jobs would have taken under a plain `-j`. No order can beat their CPU time.
    pub fn plain_estimate(&self) -> Option<Seconds> {
        let spread = self.totals().cpu_time * (1.0 / self.roster.cores().as_f64());
        Some(self.plain_run_with(|_| true)?.end().max(spread))
    }

    /// A job that takes its width from corun gets one thread there, and so needs its whole CPU time.
    fn plain_run_with(&self, is_added: impl Fn(JobId) -> bool) -> Option<PlainRun> {
        let mut run = self.plain.clone()?;
        let jobs = self.jobs.iter().filter(|&(id, _)| is_added(id)).filter_map(|(id, job)| {
            let (listing, running) = (&self.roster.jobs[id], job.running()?);
            let length = if listing.scalable { running.max(job.cost?.cpu_time) } else { running };
            (!listing.service).then_some(PlainJob { id, length, after: &listing.after })
        });
        run.add(self.roster.cores(), &Vec::from_iter(jobs));
        Some(run)
    }

    /// Called when the run has ended, with the time for which its cores were `idle`.
    pub fn draw_outline(&mut self, idle: BTreeMap<IdleCause, Seconds>) -> &Outline {
        let is_comparable = self.have_all_succeeded()
            && self.roster.done_earlier() == 0
            && !idle.contains_key(&IdleCause::Paused);
        let folder = self.roster.header.folder.as_bytes();
        let batch = is_comparable
            .then(|| Fingerprint(xxh3_64_with_seed(folder, self.totals().fingerprints)));
        let (makespan, cores) = (self.makespan, self.roster.cores());
        self.outline.insert(Outline { batch, makespan, cores, idle })
    }

    /// What the attempts wrote that ended after the last failure of `job`.
    pub fn written_after(&self, job: JobId) -> Output {
        let before = self.written_by_failure.get(&job).copied().unwrap_or_default();
        Output {
            standard: self.written.standard - before.standard,
            error: self.written.error - before.error,
        }
    }

    pub fn log(&self, job: JobId) -> Option<PathBuf> {
        match (&self.roster.jobs[job].earlier, self.jobs[job].attempts) {
            (Some(earlier), _) => {
                Some(self.roster.path.with_file_name(&earlier.run).join(&earlier.log))
            }
            (None, 0) => None,
            (None, number) => Some(self.roster.log(AttemptId { job, number })),
        }
    }

    pub fn width(&self, job: JobId) -> Option<Cores> {
        let earlier = self.roster.jobs[job].earlier.as_ref().map(|earlier| earlier.width);
        earlier.or(self.jobs[job].allocation.as_ref().map(|allocation| allocation.width))
    }

    pub fn has_succeeded(&self, job: JobId) -> bool {
        self.jobs[job].status == Status::Succeeded
    }

    /// The id of the run in which a job succeeded, or in which it began if it has not.
    pub fn origin(&self, job: JobId) -> &str {
        match &self.roster.jobs[job] {
            Listing { earlier: Some(earlier), .. } => &earlier.run,
            Listing { checkpoints: Some(deposit), .. } if !self.has_succeeded(job) => &deposit.run,
            _ => self.roster.path.file_name().and_then(|id| id.to_str()).unwrap_or_default(),
        }
    }

    pub fn stamps(&self, job: JobId) -> Stamps {
        let carried = self.roster.jobs[job].carried.as_ref().map(|carried| &carried.stamps);
        self.stamps.get(&job).or(carried).cloned().unwrap_or_default()
    }

    /// The output that no later attempt will write again, and that this run is to deliver: what earlier
    /// runs left, standard output from the first checkpoint on, and both streams of a success.
    pub fn results(&self, job: JobId) -> Vec<Excerpt> {
        let mut results = self.roster.jobs[job].owed().to_vec();
        if !self.roster.header.delivers {
            return results;
        }
        let continued = self.continued.get(&job);
        for &(attempt, output) in continued.into_iter().flatten() {
            results.extend(self.roster.excerpts(attempt, Output { error: 0, ..output }));
        }
        if self.has_succeeded(job) {
            let Progress { attempts: number, output, .. } = self.jobs[job];
            let last = self.roster.excerpts(AttemptId { job, number }, output);
            results.extend(last.filter(|part| continued.is_none() || part.stream == Stream::Error));
        }
        results
    }

    /// What has not been delivered of a job's results.
    pub fn owed(&self, job: JobId) -> Vec<Excerpt> {
        let (mut results, mut delivered) = (self.results(job), self.jobs[job].delivered);
        results.retain_mut(|excerpt| {
            let count = &mut delivered[excerpt.stream as usize];
            let done = excerpt.length().min(*count);
            (*count, excerpt.range.start) = (*count - done, excerpt.range.start + done);
            excerpt.length() > 0
        });
        results
    }

    /// The jobs that succeeded in this run, and whose logs no longer have all that they wrote.
    pub fn lost_logs(&self) -> impl Iterator<Item = JobId> {
        self.jobs.ids().filter(|&job| {
            let Progress { attempts: number, output, .. } = self.jobs[job];
            let mut excerpts = self.roster.excerpts(AttemptId { job, number }, output);
            self.has_succeeded(job) && excerpts.any(|excerpt| excerpt.is_lost(self.roster.runs()))
        })
    }

    /// What a run that goes on from this one's work on a job has to know of it.
    pub fn carried(&self, job: JobId) -> Option<Box<Carried>> {
        let (stamps, owed) = (self.stamps(job), self.owed(job));
        (!stamps.is_empty() || !owed.is_empty()).then(|| Box::new(Carried { stamps, owed }))
    }

    /// What a run that resumes this one keeps of a job's checkpoints, if their folder is still there.
    /// A job that has lost output must start afresh, or it would never write that again.
    pub fn deposit(&self, job: JobId) -> Option<Box<Deposit>> {
        let deposit = self.roster.jobs[job].checkpoints.as_deref()?;
        if matches!(self.jobs[job].exit, Some(Exit::LogCut | Exit::LogLost)) {
            return None;
        }
        let savings = self.saved.get(&job).map(|&(_, savings)| savings).or(deposit.savings);
        let is_there = self.roster.checkpoints(job)?.is_dir();
        is_there.then(|| {
            Box::new(Deposit { savings: Some(savings.unwrap_or_default()), ..deposit.clone() })
        })
    }

    /// What a run that resumes this one keeps of a job that succeeded.
    pub fn bequest(&self, job: JobId) -> Box<Earlier> {
        self.roster.jobs[job].earlier.clone().unwrap_or_else(|| {
            let log = self.roster.log_name(AttemptId { job, number: self.jobs[job].attempts });
            Box::new(Earlier {
                run: self.roster.id(),
                width: self.width(job).unwrap_or(Cores::ONE),
                log,
            })
        })
    }
}
