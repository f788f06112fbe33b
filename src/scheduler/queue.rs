//! Which jobs wait for others, which are ready, and in what order.

use std::collections::BTreeSet;

use super::Settings;
use crate::model::{
    AppId, Cores, DenseId, IdVec, Job, JobId, OrderReason, Reason, Seconds, WidthReason,
};

/// What the latest plan has in mind for a job.
#[derive(Clone, Copy, Debug)]
pub struct Intent {
    /// Lower goes first. Zero is for services.
    pub rank: u32,
    pub width: Cores,
    /// More than `width` if it is to be stretched.
    pub threads: Cores,
    /// When it should start. `None` until a plan has seen it.
    pub start: Option<Seconds>,
    pub reason: Reason,
    /// See [`crate::policy::order::Task::guess`].
    pub guess: Seconds,
    /// The longest chain of work that follows it.
    pub downstream: Seconds,
    /// Its app, if that affects or is affected by neighbours. Other jobs are all of one kind.
    pub kind: Option<AppId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// Waiting for this many other jobs, with its own arrival counting as one.
    Blocked(u32),
    Ready,
    Running,
    Finished,
}

struct Entry {
    phase: Phase,
    attempts: u32,
    /// Those that failed by the job's own doing.
    failures: u32,
    intent: Intent,
    dependents: Vec<JobId>,
}

pub struct Queue {
    entries: IdVec<JobId, Entry>,
    ready: BTreeSet<(u32, JobId)>,
    /// The same jobs by kind, kept only while there is more than one kind.
    by_kind: Option<BTreeSet<(Option<AppId>, u32, JobId)>>,
    /// Every job comes after those that it waits for. Finished jobs are weeded out lazily.
    sequence: Vec<JobId>,
    /// The jobs that are not in `sequence` yet, with the next to arrive last.
    arrivals: Vec<(Seconds, JobId)>,
    /// Kept only for a waiting line.
    newly_ready: Option<Vec<JobId>>,
    /// Without a plan nothing ranks the jobs, and `ready` stays empty.
    is_ranked: bool,
    is_stream: bool,
    unfinished: usize,
    closed: bool,
}

impl Queue {
    pub fn new(jobs: &IdVec<JobId, Job>, done: &[JobId], settings: Settings) -> Self {
        let entry = |(id, job): (JobId, &Job)| Entry {
            phase: Phase::Blocked(0),
            attempts: 0,
            failures: 0,
            intent: Intent {
                rank: if job.is_service() { 0 } else { id.0 + 1 },
                width: job.widths.narrowest(),
                threads: Cores::ZERO,
                start: None,
                reason: Reason::new(
                    OrderReason::Listed,
                    if job.widths.is_fixed() { WidthReason::Fixed } else { WidthReason::Unknown },
                ),
                guess: Seconds::ZERO,
                downstream: Seconds::ZERO,
                kind: None,
            },
            dependents: Vec::new(),
        };
        let mut entries: IdVec<JobId, Entry> = jobs.iter().map(entry).collect();
        for &job in done {
            entries[job].phase = Phase::Finished;
        }
        let mut unmet = vec![0_u32; jobs.len()];
        let mut sequence = Vec::new();
        for (id, job) in jobs.iter() {
            if entries[id].phase == Phase::Finished {
                continue;
            }
            for &earlier in &job.after {
                if entries[earlier].phase != Phase::Finished {
                    entries[earlier].dependents.push(id);
                    unmet[id.index()] += 1;
                }
            }
            entries[id].phase = Phase::Blocked(unmet[id.index()] + 1);
            if unmet[id.index()] == 0 {
                sequence.push(id);
            }
        }

        // A job arrives no sooner than those that it waits for, so that they stay ahead of it.
        let mut times: IdVec<JobId, Seconds> = jobs.values().map(|job| job.arrival).collect();
        let mut next = 0;
        while let Some(&job) = sequence.get(next) {
            next += 1;
            for &later in &entries[job].dependents {
                times[later] = times[later].max(times[job]);
                unmet[later.index()] -= 1;
                if unmet[later.index()] == 0 {
                    sequence.push(later);
                }
            }
        }
        let mut arrivals: Vec<(Seconds, JobId)> =
            sequence.into_iter().map(|job| (times[job], job)).collect();
        arrivals.sort_by_key(|&(time, _)| time);
        arrivals.reverse();
        Self {
            entries,
            ready: BTreeSet::new(),
            by_kind: None,
            sequence: Vec::new(),
            is_stream: arrivals.first().is_some_and(|&(time, _)| time > Seconds::ZERO),
            unfinished: arrivals.len(),
            arrivals,
            newly_ready: settings.line.map(|_| Vec::new()),
            is_ranked: !settings.replay,
            closed: false,
        }
    }

    /// Lets in the jobs that have arrived by `now`, and says how many came after the start.
    pub fn admit(&mut self, now: Seconds) -> usize {
        let mut count = 0;
        while let Some((time, job)) = self.arrivals.pop_if(|&mut (time, _)| time <= now) {
            self.sequence.push(job);
            self.unblock(job);
            count += usize::from(time > Seconds::ZERO);
        }
        count
    }

    /// Whether some jobs arrive after the start.
    pub fn is_stream(&self) -> bool {
        self.is_stream
    }

    pub fn next_arrival(&self) -> Seconds {
        self.arrivals.last().map_or(Seconds::NEVER, |&(time, _)| time)
    }

    /// The jobs that have become ready since the last call, in that order.
    pub fn take_newly_ready(&mut self) -> impl Iterator<Item = JobId> + '_ {
        self.newly_ready.iter_mut().flat_map(|jobs| jobs.drain(..))
    }

    pub fn is_finished(&self) -> bool {
        self.unfinished == 0
    }

    /// With the jobs that are yet to arrive.
    pub fn unfinished_count(&self) -> usize {
        self.unfinished
    }

    pub fn has_finished(&self, job: JobId) -> bool {
        self.entries[job].phase == Phase::Finished
    }

    pub fn is_ready(&self, job: JobId) -> bool {
        self.entries[job].phase == Phase::Ready
    }

    pub fn intent(&self, job: JobId) -> Intent {
        self.entries[job].intent
    }

    pub fn has_dependents(&self, job: JobId) -> bool {
        !self.entries[job].dependents.is_empty()
    }

    /// Most urgent first.
    pub fn ready(&self) -> impl ExactSizeIterator<Item = JobId> + '_ {
        self.ready.iter().map(|&(_, job)| job)
    }

    /// The next most urgent ready job.
    pub fn ready_after(&self, job: JobId) -> Option<JobId> {
        let key = (self.entries[job].intent.rank, job);
        self.ready.range(key..).map(|&(_, job)| job).find(|&next| next != job)
    }

    /// The most urgent ready job of each kind.
    pub fn leaders(&self) -> impl Iterator<Item = JobId> + '_ {
        let leaders = self.by_kind.iter().flat_map(|jobs| {
            std::iter::successors(jobs.first(), |&&(kind, ..)| {
                jobs.range((kind, u32::MAX, JobId(u32::MAX))..).next()
            })
        });
        leaders.map(|&(.., job)| job)
    }

    /// Of those that have arrived. Each comes after those that it waits for.
    pub fn unfinished(&mut self) -> &[JobId] {
        self.sequence.retain(|&job| self.entries[job].phase != Phase::Finished);
        &self.sequence
    }

    pub fn adopt(&mut self, intents: impl IntoIterator<Item = (JobId, Intent)>) {
        let mut has_kinds = false;
        for (job, intent) in intents {
            self.entries[job].intent = intent;
            has_kinds |= intent.kind.is_some();
        }
        let intents = || self.ready.iter().map(|&(_, job)| (self.entries[job].intent, job));
        self.by_kind = has_kinds
            .then(|| intents().map(|(intent, job)| (intent.kind, intent.rank, job)).collect());
        self.ready = intents().map(|(intent, job)| (intent.rank, job)).collect();
    }

    /// Returns the number of the attempt.
    pub fn start(&mut self, job: JobId) -> u32 {
        let entry = &mut self.entries[job];
        self.ready.remove(&(entry.intent.rank, job));
        if let Some(by_kind) = &mut self.by_kind {
            by_kind.remove(&(entry.intent.kind, entry.intent.rank, job));
        }
        entry.phase = Phase::Running;
        entry.attempts += 1;
        entry.attempts
    }

    /// Makes a job ready again as if its latest attempt had never been.
    pub fn take_back(&mut self, job: JobId) {
        self.entries[job].attempts -= 1;
        self.make_ready(job);
    }

    /// Returns how often it has failed in all.
    pub fn count_failure(&mut self, job: JobId) -> u32 {
        self.entries[job].failures += 1;
        self.entries[job].failures
    }

    pub fn make_ready(&mut self, job: JobId) {
        self.entries[job].phase = Phase::Ready;
        let Intent { rank, kind, .. } = self.entries[job].intent;
        if self.is_ranked {
            self.ready.insert((rank, job));
        }
        self.newly_ready.iter_mut().for_each(|jobs| jobs.push(job));
        if let Some(by_kind) = &mut self.by_kind {
            by_kind.insert((kind, rank, job));
        }
    }

    pub fn succeed(&mut self, job: JobId) {
        self.finish(job).into_iter().for_each(|later| self.unblock(later));
    }

    /// The jobs that come after it need not wait for its end.
    pub fn release_dependents(&mut self, job: JobId) {
        std::mem::take(&mut self.entries[job].dependents)
            .into_iter()
            .for_each(|later| self.unblock(later));
    }

    fn unblock(&mut self, job: JobId) {
        match &mut self.entries[job].phase {
            Phase::Blocked(1) => self.make_ready(job),
            Phase::Blocked(unmet) => *unmet -= 1,
            _ => {}
        }
    }

    /// Returns the jobs that can now never start.
    pub fn fail(&mut self, job: JobId) -> Vec<JobId> {
        let mut doomed = Vec::new();
        let mut pending = self.finish(job);
        while let Some(later) = pending.pop() {
            if self.entries[later].phase != Phase::Finished {
                pending.extend(self.finish(later));
                doomed.push(later);
            }
        }
        doomed
    }

    /// Gives up every job that is not running, and returns them.
    pub fn close(&mut self) -> Vec<JobId> {
        self.admit(Seconds::NEVER);
        self.take_newly_ready().for_each(drop);
        let mut waiting = self.unfinished().to_vec();
        waiting.retain(|&job| self.entries[job].phase != Phase::Running);
        waiting.iter().for_each(|&job| drop(self.finish(job)));
        self.ready.clear();
        self.by_kind = None;
        self.closed = true;
        waiting
    }

    pub fn is_closed(&self) -> bool {
        self.closed
    }

    /// Returns the jobs that waited for it.
    fn finish(&mut self, job: JobId) -> Vec<JobId> {
        self.entries[job].phase = Phase::Finished;
        self.unfinished -= 1;
        std::mem::take(&mut self.entries[job].dependents)
    }
}
