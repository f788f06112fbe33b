//! Decides what `--resume` leaves out: the jobs that have succeeded, and that nothing has outdated since.

use std::sync::Arc;

use crate::formats::batch::{Batch, Change, Stamper};
use crate::model::{Cores, Exit, Fingerprint, IdVec, Job, JobId, Status};
use crate::report::words;
use crate::store::runs::{Carried, Deposit, Earlier, History, Ledger};

/// Why a job runs.
#[derive(Clone, Debug)]
enum Cause {
    New,
    Unfinished(Status, Option<Exit>),
    /// It comes after this job, which runs.
    After(JobId),
    /// It comes after this job, which has run again since.
    OlderThan(JobId),
    OtherPrerequisites,
    Files(Change),
    /// Another job has written one of its files since, in this run.
    Overwritten(Arc<str>),
    /// Its output has yet to be delivered, and its log is gone.
    OutputLost,
    Service,
}

/// What a run takes over from those before it.
pub struct Resumption {
    pub history: History,
    /// `None` for a job that is left out.
    causes: IdVec<JobId, Option<Cause>>,
    /// For each job that has prerequisites, a hash of them all.
    pub prerequisites: IdVec<JobId, Option<Fingerprint>>,
}

/// What a run keeps of one job's past.
#[derive(Default)]
pub struct Inheritance {
    pub earlier: Option<Box<Earlier>>,
    pub checkpoints: Option<Box<Deposit>>,
    pub carried: Option<Box<Carried>>,
}

/// What the jobs that come after a job need to know of it.
#[derive(Clone, Default)]
struct Standing<'history> {
    is_renewed: bool,
    /// The run that made its results.
    made_in: &'history str,
}

impl Resumption {
    pub fn new(batch: &Batch, history: History) -> Self {
        let hash = |job: &Job| {
            let prerequisites = job.after.iter().map(|&earlier| batch.jobs[earlier].fingerprint.0);
            prerequisites.reduce(u64::wrapping_add).map(Fingerprint)
        };
        let prerequisites = batch.jobs.values().map(hash).collect();
        let causes = vec![Some(Cause::New); batch.jobs.len()].into();
        let mut resumption = Self { history, causes, prerequisites };
        if !resumption.history.runs.is_empty() {
            resumption.causes = resumption.find_causes(batch);
        }
        resumption
    }

    fn find_causes(&self, batch: &Batch) -> IdVec<JobId, Option<Cause>> {
        let mut causes = self.causes.clone();
        let mut standings: IdVec<JobId, Standing<'_>> =
            vec![Standing::default(); batch.jobs.len()].into();
        let mut stamper = Stamper::default();
        for id in prerequisites_first(&batch.jobs) {
            let job = &batch.jobs[id];
            let Some(listed @ (run, there)) = self.history.find(job.fingerprint) else {
                standings[id].is_renewed = true;
                continue;
            };
            causes[id] = self.find_cause(batch, id, listed, &standings, &mut stamper);
            // A service that is only started again changes nothing for its clients, but what it
            // comes after may.
            standings[id] = if job.is_service() {
                let earlier = job.after.iter().map(|&earlier| standings[earlier].made_in);
                let is_renewed = !matches!(causes[id], None | Some(Cause::Unfinished(..)));
                Standing { is_renewed, made_in: earlier.max().unwrap_or_default() }
            } else {
                Standing { is_renewed: causes[id].is_some(), made_in: run.origin(there) }
            };
        }
        if causes.values().any(Option::is_some) {
            for (id, _) in batch.jobs.iter().filter(|(_, job)| job.is_service()) {
                causes[id].get_or_insert(Cause::Service);
            }
        }
        causes
    }

    /// A checkpoint is a result too, and is outdated by all that would outdate a finished job.
    fn find_cause(
        &self,
        batch: &Batch,
        id: JobId,
        (run, there): (&Ledger, JobId),
        standings: &IdVec<JobId, Standing<'_>>,
        stamper: &mut Stamper,
    ) -> Option<Cause> {
        let (job, spec, progress) = (&batch.jobs[id], &batch.specs[id], &run.jobs[there]);
        let unfinished = (!run.has_succeeded(there))
            .then_some(Cause::Unfinished(progress.status, progress.exit));
        if unfinished.is_some() && !job.is_service() && run.deposit(there).is_none() {
            return unfinished;
        }
        let prerequisites = || job.after.iter().copied();
        if let Some(earlier) = prerequisites().find(|&earlier| standings[earlier].is_renewed) {
            return Some(Cause::After(earlier));
        }
        let origin = run.origin(there);
        if let Some(earlier) = prerequisites().find(|&earlier| standings[earlier].made_in > origin)
        {
            return Some(Cause::OlderThan(earlier));
        }
        if run.roster.header.records_prerequisites
            && run.roster.jobs[there].prerequisites != self.prerequisites[id]
        {
            return Some(Cause::OtherPrerequisites);
        }
        if let Some(later) = self.history.overwriter(run, there) {
            return Some(Cause::Overwritten(later.into()));
        }
        let (width, stamps) = (run.width(there).unwrap_or(Cores::ONE), run.stamps(there));
        let change = match unfinished {
            Some(_) => stamper.changed_input(spec, width, &stamps),
            None => stamper.change(spec, width, &stamps),
        };
        let is_lost = || run.owed(there).iter().any(|excerpt| excerpt.is_lost(run.roster.runs()));
        change.map(Cause::Files).or_else(|| is_lost().then_some(Cause::OutputLost)).or(unfinished)
    }

    pub fn is_done(&self, job: JobId) -> bool {
        self.causes[job].is_none()
    }

    /// The jobs that are left out.
    pub fn done(&self) -> Vec<JobId> {
        self.causes.ids().filter(|&job| self.is_done(job)).collect()
    }

    pub fn inheritance(&self, batch: &Batch, job: JobId) -> Inheritance {
        let Some((run, there)) = self.history.find(batch.jobs[job].fingerprint) else {
            return Inheritance::default();
        };
        let (earlier, checkpoints) = match self.causes[job] {
            None => (Some(run.bequest(there)), run.deposit(there)),
            Some(Cause::Unfinished(..)) => (None, run.deposit(there)),
            Some(_) => (None, None),
        };
        let goes_on = earlier.is_some() || checkpoints.is_some();
        Inheritance { earlier, checkpoints, carried: goes_on.then(|| run.carried(there)).flatten() }
    }

    /// Why a job runs, in words. `None` for one that is left out.
    pub fn explain(&self, batch: &Batch, job: JobId) -> Option<String> {
        let name = |job: &JobId| words::label(&batch.specs[*job].name);
        Some(match self.causes[job].as_ref()? {
            Cause::New => "it is new, or has been changed".to_owned(),
            Cause::Unfinished(status, exit) => {
                format!("it has not succeeded ({})", words::verdict(*status, *exit))
            }
            Cause::After(earlier) => format!("it comes after {}, which runs", name(earlier)),
            Cause::OlderThan(earlier) => {
                format!("it comes after {}, which has run since", name(earlier))
            }
            Cause::OtherPrerequisites => "it comes after other jobs than before".to_owned(),
            Cause::Files(change) => words::change(change),
            Cause::Overwritten(run) => {
                format!("another job has written its output since, in run {run}")
            }
            Cause::OutputLost => "its output was not delivered, and its log is gone".to_owned(),
            Cause::Service => "it is a service, which other jobs may need".to_owned(),
        })
    }
}

/// A depth-first search with its own stack, since a chain may be a million jobs long.
fn prerequisites_first(jobs: &IdVec<JobId, Job>) -> Vec<JobId> {
    let mut is_seen: IdVec<JobId, bool> = vec![false; jobs.len()].into();
    let (mut order, mut path) = (Vec::with_capacity(jobs.len()), Vec::new());
    for root in jobs.ids() {
        if !std::mem::replace(&mut is_seen[root], true) {
            path.push((root, jobs[root].after.iter()));
        }
        while let Some((job, prerequisites)) = path.last_mut() {
            if let Some(&next) = prerequisites.find(|&&next| !is_seen[next]) {
                is_seen[next] = true;
                path.push((next, jobs[next].after.iter()));
            } else {
                order.push(*job);
                path.pop();
            }
        }
    }
    order
}
