//! What is recorded, learned and shown of a run's jobs, from when they come until they can be forgotten.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::{fs, io};

use libc::{SIGTSTP, SIGUSR1, SIGXFSZ};

use super::idle::IdleTime;
use super::readiness::Readiness;
use super::slots::SlotNumbers;
use super::{Cut, Recorder};
use crate::formats::batch::{Batch, InputSizes, Instance, JobSpec, Stamper};
use crate::learn::Knowledge;
use crate::linux::signals::Signals;
use crate::live::Output;
use crate::model::{
    Action, AppId, AttemptId, CacheUse, Cores, DenseId, Event, Exit, IdVec, Job, JobId, JobTable,
    Measurement, Outcome, Seconds, Status,
};
use crate::report::records::{Entry, Records};
use crate::report::run::MOST_FAILURES_NAMED;
use crate::report::{Mishaps, View};
use crate::scheduler::Scheduler;
use crate::store::runs::{Cost, Deposit, Evidence, Journal, Ledger, Listing};

/// Gives what was learned before this run of the apps with these names.
pub type Recall = Box<dyn Fn(&[&str]) -> Vec<Measurement>>;

pub struct Books {
    pub ledger: Ledger,
    pub view: View,
    knowledge: Knowledge,
    recall: Recall,
    specs: JobTable<JobSpec>,
    pub(super) slots: SlotNumbers,
    /// Set if the logs of jobs that succeed are deleted once they are delivered, with those that are due.
    spent_logs: Option<Vec<PathBuf>>,
    readiness: Readiness,
    journal: Journal,
    recorder: Recorder,
    records: Option<Records>,
    /// The running attempts, if their tags or their records need them.
    instances: BTreeMap<JobId, Instance>,
    /// How many jobs have ended and had their turn in the output.
    passed: usize,
    /// Those of them that may go at the next sweep.
    spent: BTreeSet<JobId>,
    /// How many that failed are kept for the summary.
    failures_kept: usize,
    /// What each attempt cost that has ended and has no verdict yet.
    costs: BTreeMap<JobId, Cost>,
    pub(super) idle: IdleTime,
}

/// What a job that comes during a run has beyond its batch.
#[derive(Default)]
pub struct Newcomer {
    /// Unfinished jobs of the run that it comes after.
    pub after: Vec<JobId>,
    pub checkpoints: Option<Box<Deposit>>,
}

pub struct Ending {
    pub ledger: Ledger,
    pub specs: JobTable<JobSpec>,
    pub cut: Option<Cut>,
    /// It has met the condition of `--halt`.
    pub has_halted: bool,
    /// What could not be saved.
    pub warnings: Vec<String>,
}

impl Books {
    /// `jobs` are those of the ledger. None may wait for one that an earlier run finished.
    pub fn new(
        (jobs, specs): (&IdVec<JobId, Job>, IdVec<JobId, JobSpec>),
        (knowledge, recall, recorder): (Knowledge, Recall, Recorder),
        (ledger, journal, view, records): (Ledger, Journal, View, Option<Records>),
    ) -> Self {
        let mut readiness = Readiness::default();
        jobs.iter().for_each(|(id, job)| readiness.add(id, job, job.after.iter().copied()));
        let (specs, (passed, spent, failures_kept)) = (specs.into(), Default::default());
        Self {
            ledger,
            view,
            knowledge,
            recall,
            specs,
            slots: SlotNumbers::default(),
            spent_logs: None,
            readiness,
            journal,
            recorder,
            records,
            instances: BTreeMap::new(),
            passed,
            spent,
            failures_kept,
            costs: BTreeMap::new(),
            idle: IdleTime::default(),
        }
    }

    /// A job that has not ended.
    pub fn spec(&self, job: JobId) -> &JobSpec {
        &self.specs[job]
    }

    pub fn is_unfinished(&self, job: JobId) -> bool {
        self.ledger.jobs.get(job).is_some_and(|progress| !progress.status.is_final())
    }

    /// The output of jobs that filter a stream would be another copy of that stream.
    pub fn keep_no_delivered_logs(&mut self) {
        self.spent_logs = Some(Vec::new());
    }

    /// How many jobs have yet to end, or to have their output passed on or saved.
    pub fn backlog(&self) -> usize {
        self.ledger.jobs.count() - self.passed + self.records.as_ref().map_or(0, Records::unwritten)
    }

    /// Adds the jobs of `batch` to the run. Returns each one's id, and where the journal lists it.
    pub fn admit(
        &mut self,
        (scheduler, now): (&mut Scheduler, Seconds),
        batch: Batch,
        mut newcomer: impl FnMut(JobId) -> Newcomer,
    ) -> Vec<(JobId, u64)> {
        let (first, run) = (self.ledger.jobs.count(), self.ledger.roster.id());
        let in_run = |job: JobId| JobId::from_index(first + job.index());
        let mut apps = self.knowledge.apps().clone();
        let names = || batch.apps.iter().map(|(_, name)| name);
        let unknown = Vec::from_iter(names().filter(|name| apps.find(name).is_none()));
        let rows = if unknown.is_empty() { Vec::new() } else { (self.recall)(&unknown) };
        let app_ids: IdVec<AppId, AppId> = names().map(|name| apps.intern(name)).collect();

        let (mut jobs, mut places, mut listings, mut news) = (vec![], vec![], vec![], vec![]);
        for (own, (mut job, spec)) in batch.jobs.ids().zip(batch.jobs.into_iter().zip(batch.specs))
        {
            let (id, Newcomer { after, checkpoints }) = (in_run(own), newcomer(own));
            (job.app, job.arrival) = (app_ids[job.app], now + job.arrival);
            job.after = after.into_iter().chain(job.after.iter().copied().map(in_run)).collect();
            let is_awaited = |&earlier: &JobId| {
                let is_running =
                    self.ledger.jobs.get(earlier).is_some_and(|it| it.status == Status::Running);
                !(is_running && self.ledger.roster.jobs[earlier].service)
            };
            if job.after.iter().any(is_awaited) {
                // Its files may be missing or half written until then.
                job.input = None;
            }
            self.readiness.add(id, &job, job.after.iter().copied().filter(is_awaited));
            let mut listing = Listing::new(&run, id, &job, &spec, &apps[job.app]);
            let savings = checkpoints.as_ref().and_then(|deposit| deposit.savings);
            news.extend(savings.map(|savings| Event::Inherited { job: id, savings }));
            listing.checkpoints = checkpoints.or(listing.checkpoints);
            places.push((id, self.journal.list(now, id, &listing)));
            self.ledger.enrol(listing.clone());
            self.specs.push(spec);
            listings.push(listing);
            jobs.push(job);
        }
        self.view.enrol(listings);
        let fits = self.knowledge.submit(&jobs, &apps, rows);
        let events =
            fits.into_iter().chain([Event::Submitted { jobs, done: Vec::new() }]).chain(news);
        events.for_each(|event| scheduler.handle(now, event));
        places
    }

    /// `output` is that of an attempt that `action` concludes. Returns news for the scheduler.
    pub(super) fn witness(&mut self, now: Seconds, action: &Action, output: Output) -> Vec<Event> {
        let mut news = Vec::new();
        match action {
            Action::Learn(lesson) => {
                let row;
                (row, news) = self.knowledge.learn(lesson);
                self.recorder.record(row);
            }
            Action::Start { attempt, .. } if self.specs[attempt.job].takes_slot() => {
                self.slots.take(attempt.job)
            }
            Action::Conclude { attempt, .. } => self.slots.give_back(attempt.job),
            _ => {}
        }
        let mut sizes = InputSizes::default();
        for job in self.readiness.follow(action) {
            news.extend(self.knowledge.resize(job, sizes.measure(&self.specs[job])));
        }
        let evidence = self.gather_evidence(action, output);
        self.journal.append(now, action, &evidence);
        self.ledger.apply(now, action, &evidence);
        news
    }

    pub(super) fn needs_instance(&self, job: JobId) -> bool {
        self.records.is_some() || self.specs[job].has_labels()
    }

    pub(super) fn keep_instance(&mut self, job: JobId, instance: Instance) {
        self.instances.insert(job, instance);
    }

    /// Has an action that was witnessed shown and recorded, from the next [`Self::release`] on.
    pub(super) fn show(&mut self, now: Seconds, action: Action) {
        let instance = action.job().and_then(|job| self.instances.get(&job));
        self.view.show(now, &action, &self.ledger, instance);
        if let Action::Conclude { attempt, .. } = action
            && let Some(instance) = self.instances.remove(&attempt.job)
            && let Some(records) = &mut self.records
            && let Some(entry) = Entry::new(&self.ledger, attempt, instance)
        {
            records.add(entry);
        }
    }

    /// Called once the journal has all that was witnessed.
    pub(super) fn release(&mut self) {
        self.view.release();
        self.records.iter_mut().for_each(Records::release);
    }

    /// What Slurm starts for a job is no child of an agent, so the cost of such a job is not known.
    pub(super) fn note_cost(&mut self, job: JobId, outcome: &Outcome) {
        if !self.specs[job].is_distributed() {
            self.costs.extend(Cost::of(outcome).map(|cost| (job, cost)));
        }
    }

    pub(super) fn flush_journal(&mut self) -> io::Result<()> {
        self.journal.flush()
    }

    /// Forgets the jobs that the view is done with, now and then. No action may be under way.
    pub(super) fn sweep(&mut self) {
        let passed = self.view.take_passed();
        self.passed += passed.count;
        if let Some(logs) = &mut self.spent_logs {
            logs.extend(
                passed.delivered.iter().filter_map(|&job| log_of_success(&self.ledger, job)),
            );
            // The writer of the results reads them too.
            if self.records.as_ref().is_none_or(|records| records.unwritten() == 0) {
                logs.drain(..).for_each(|log| drop(fs::remove_file(log)));
            }
        }
        for job in passed.delivered {
            let has_failed =
                matches!(self.ledger.jobs[job].status, Status::Failed | Status::TimedOut);
            match has_failed && self.failures_kept < MOST_FAILURES_NAMED {
                true => self.failures_kept += 1,
                false => drop(self.spent.insert(job)),
            }
        }
        if self.specs.is_due_for_sweep(self.specs.held() - self.spent.len()) {
            let spent = std::mem::take(&mut self.spent);
            let keeps = |job| !spent.contains(&job);
            self.specs.sweep(keeps);
            self.knowledge.sweep(keeps);
            self.ledger.sweep(keeps);
        }
    }

    fn gather_evidence(&mut self, action: &Action, output: Output) -> Evidence {
        let mut evidence = Evidence { output, ..Evidence::default() };
        if let Action::Conclude { attempt, .. } = action {
            evidence.cost = self.costs.remove(&attempt.job);
        }
        match *action {
            // Later attempts may build on what the first has read.
            Action::Start { attempt: AttemptId { job, .. }, ref allocation, .. }
                if self.specs[job].has_inputs() && self.ledger.stamps(job).is_empty() =>
            {
                evidence.stamps.inputs =
                    Stamper::default().stamp_inputs(&self.specs[job], allocation.width);
            }
            Action::Conclude {
                attempt: AttemptId { job, .. }, status: Status::Succeeded, ..
            } => {
                let width = self.ledger.width(job).unwrap_or(Cores::ONE);
                let inputs = self.ledger.stamps(job).inputs;
                let stamps = Stamper::default().stamp_outputs(&self.specs[job], width, inputs);
                if !stamps.outputs.is_empty() {
                    evidence.stamps = stamps;
                }
            }
            // No agent is left to say how much it wrote.
            Action::Conclude { attempt, exit: Exit::Lost, .. } => {
                evidence.output = Output::measure(&self.ledger.roster.log(attempt));
            }
            _ => {}
        }
        evidence
    }

    /// The journal stays locked until the output is out, or a resumed run could deliver it too.
    pub(super) fn finish(self, mut signals: Signals, mut cut: Option<Cut>) -> Ending {
        let Self {
            mut journal, mut ledger, recorder, view, records, specs, spent_logs, idle, ..
        } = self;
        let records = records.map(Records::close);
        let mut closing = view.close(cut.is_some());
        wait_while(|is_hurried| closing.linger(is_hurried), &mut signals, &mut cut);
        let Mishaps { failures, mut lost } = closing.finish(&mut ledger, cut.is_some());
        for error in failures.into_iter().flatten() {
            if error.kind() == io::ErrorKind::BrokenPipe {
                cut = Some(Cut::Interrupted);
            }
            cut.get_or_insert(Cut::Broken(format!("cannot pass on the jobs' output: {error}")));
        }
        let (mut warnings, mut outcome) = (Vec::new(), None);
        if let Some(records) = records {
            let is_writing = |_| {
                outcome = records.outcome();
                outcome.is_none()
            };
            wait_while(is_writing, &mut signals, &mut cut);
        }
        match (outcome, &cut) {
            (Some(Err(error)), None) => cut = Some(Cut::Broken(format!("{error:#}"))),
            (Some(Err(error)), Some(_)) => warnings.push(format!("{error:#}")),
            _ => {}
        }
        // Where output is not passed on, the logs are all that the user gets.
        if !ledger.roster.header.delivers && spent_logs.is_none() {
            lost.extend(ledger.lost_logs());
        }
        for job in lost {
            if ledger.has_succeeded(job) {
                let action = Action::Conclude {
                    attempt: AttemptId { job, number: ledger.jobs[job].attempts },
                    status: Status::Failed,
                    exit: Exit::LogLost,
                    retry: false,
                    cache_use: CacheUse::default(),
                    was_starved: false,
                };
                journal.append(ledger.makespan, &action, &Evidence::default());
                ledger.apply(ledger.makespan, &action, &Evidence::default());
            }
        }
        ledger.close();
        if let Some(logs) = spent_logs {
            let delivered = ledger.jobs.ids().filter(|&job| ledger.owed(job).is_empty());
            let last = delivered.filter_map(|job| log_of_success(&ledger, job));
            logs.into_iter().chain(last).for_each(|log| drop(fs::remove_file(log)));
        }
        let folder = ledger.roster.path.clone();
        // Only comparisons are lost without it, and a full disk is reported with the journal.
        ledger.draw_outline(idle.into_sums()).write(&folder).ok();

        match journal.close() {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let folder = ledger.roster.path.display();
                cut.get_or_insert(Cut::Broken(format!("{folder} was deleted during the run")));
            }
            Err(error) => warnings.push(format!(
                "the journal in {} is incomplete, so --resume may repeat jobs: {error}",
                ledger.roster.path.display()
            )),
        }
        if let Err(error) = recorder.finish(&mut signals, &mut cut) {
            warnings.push(format!("this run's measurements were not saved: {error:#}"));
        }
        Ending { ledger, specs, cut, has_halted: false, warnings }
    }
}

fn log_of_success(ledger: &Ledger, job: JobId) -> Option<PathBuf> {
    ledger.log(job).filter(|_| ledger.has_succeeded(job))
}

/// `lingers` waits a moment, and is told whether the user wants the run to end. A second signal ends the wait.
fn wait_while(mut lingers: impl FnMut(bool) -> bool, signals: &mut Signals, cut: &mut Option<Cut>) {
    while lingers(matches!(cut, Some(Cut::Interrupted | Cut::AllocationEnd))) {
        for signal in signals.pending() {
            match signal {
                SIGTSTP => signals.obey_stop(),
                SIGXFSZ | SIGUSR1 => {}
                _ => *cut = Some(Cut::Interrupted),
            }
        }
        if signals.is_asked_twice() {
            return;
        }
    }
}
