//! The jobs that stand for each app while it is profiled.

use std::collections::{BTreeMap, BTreeSet};

use super::Timeline;
use crate::learn::statistics::median;
use crate::model::{AppId, Cores, IdVec, Job, JobId, Seconds};

/// A job that waits for more than this is not worth what it takes to get to it.
const MOST_PREREQUISITES: usize = 16;
/// How many of an app's jobs are looked at, from the middle size outward.
const MOST_CANDIDATES: usize = 256;
/// A first run that takes this much longer than the second had to read its files from disk, or the like.
const COLD: f64 = 1.15;

pub struct Subject {
    pub app: AppId,
    /// The first is the lead, of middling size, whose runs are compared. The others keep it company.
    pub cast: Vec<Member>,
    /// The app's jobs in the batch.
    pub jobs: usize,
    /// The lead's runs with no neighbours at its usual width.
    pub alone: Vec<Seconds>,
    /// It has run twice, so it is known whether the first time was slowed by cold caches.
    pub is_warm: bool,
    /// Its runs with no neighbours at other widths.
    pub wider: BTreeMap<Cores, Vec<Seconds>>,
    /// Its runs with no neighbours on part of the cache, by ways.
    pub confined: BTreeMap<u32, Vec<Seconds>>,
    /// How many of its trials were not runs alone at its usual width.
    pub others: usize,
    /// Of the lead's latest whole run alone.
    pub timeline: Timeline,
    /// The cores that the lead keeps busy, when that is more than its width.
    pub room: Cores,
    /// Given more cores, the lead did not use them.
    pub stays_narrow: bool,
}

#[derive(Clone)]
pub struct Member {
    pub job: JobId,
    /// Everything that it waits for and that no earlier run finished, in an order that works.
    pub prerequisites: Vec<JobId>,
}

impl Member {
    /// Two jobs may run at once only if they could in the batch.
    pub fn is_independent_of(&self, other: &Self) -> bool {
        self.job != other.job
            && !self.prerequisites.contains(&other.job)
            && !other.prerequisites.contains(&self.job)
    }
}

/// A subject for each app, with no cast if all its jobs wait for too many others.
pub fn subjects(jobs: &IdVec<JobId, Job>, done: &BTreeSet<JobId>, cores: Cores) -> Vec<Subject> {
    let mut listed: Vec<JobId> = jobs.ids().collect();
    listed.sort_by(|&left, &right| {
        let key = |job: JobId| (jobs[job].app, jobs[job].work.unwrap_or(1.0), jobs[job].input);
        key(left).partial_cmp(&key(right)).expect("sizes are numbers")
    });
    let subject = |by_size: &[JobId]| {
        let middle = (by_size.len() - 1) / 2;
        let mut candidates: Vec<(usize, JobId)> = by_size.iter().copied().enumerate().collect();
        candidates.sort_by_key(|&(place, _)| place.abs_diff(middle));
        let mut cast: Vec<Member> = Vec::new();
        for (_, job) in candidates.into_iter().take(MOST_CANDIDATES) {
            let Some(prerequisites) = prerequisites(jobs, done, job) else { continue };
            // A service never ends by itself, so neither it nor its clients can be timed alone.
            if prerequisites.iter().chain([&job]).any(|&job| jobs[job].is_service()) {
                continue;
            }
            let member = Member { job, prerequisites };
            // Only one companion is worth running more prerequisites for.
            let is_cheap = cast.len() < 2
                || member.prerequisites.iter().all(|job| cast[0].prerequisites.contains(job));
            if cast.len() < cores.0.max(2) as usize
                && is_cheap
                && cast.iter().all(|other| other.is_independent_of(&member))
            {
                cast.push(member);
            }
        }
        Subject {
            app: jobs[by_size[0]].app,
            cast,
            jobs: by_size.len(),
            alone: Vec::new(),
            is_warm: false,
            wider: BTreeMap::new(),
            confined: BTreeMap::new(),
            others: 0,
            timeline: Timeline::default(),
            room: Cores::ZERO,
            stays_narrow: false,
        }
    };
    listed.chunk_by(|&left, &right| jobs[left].app == jobs[right].app).map(subject).collect()
}

fn prerequisites(
    jobs: &IdVec<JobId, Job>,
    done: &BTreeSet<JobId>,
    job: JobId,
) -> Option<Vec<JobId>> {
    let (mut found, mut path) = (Vec::new(), vec![job]);
    while let Some(&last) = path.last() {
        if found.len() + path.len() > MOST_PREREQUISITES + 1 {
            return None;
        }
        match jobs[last]
            .after
            .iter()
            .find(|earlier| !done.contains(earlier) && !found.contains(*earlier))
        {
            Some(&earlier) => path.push(earlier),
            None => found.extend(path.pop()),
        }
    }
    found.pop();
    Some(found)
}

impl Subject {
    /// Returns whether this shows the run before to have been a cold one, which is then forgotten.
    pub(super) fn add_alone(&mut self, seconds: Seconds) -> bool {
        let first = self.alone.first().filter(|_| !std::mem::replace(&mut self.is_warm, true));
        let was_cold = first.is_some_and(|&first| first > seconds * COLD);
        if was_cold {
            self.alone.clear();
        }
        self.alone.push(seconds);
        was_cold
    }

    /// The middle one of the lead's times alone.
    pub fn seconds(&self) -> Option<Seconds> {
        middle(&self.alone)
    }

    pub fn speed_ups(&self) -> impl Iterator<Item = (Cores, f64)> {
        self.wider
            .iter()
            .filter_map(|(&width, times)| Some((width, self.seconds()? / middle(times)?)))
    }

    /// Its time on each number of ways, relative to that on all.
    pub fn slowdowns_by_ways(&self) -> impl Iterator<Item = (u32, f64)> {
        self.confined
            .iter()
            .filter_map(|(&ways, times)| Some((ways, middle(times)? / self.seconds()?)))
    }

    /// When a run of the lead beside others can be ended, because its progress has told enough.
    pub fn window(&self) -> Option<Seconds> {
        self.timeline.window(self.seconds()?)
    }
}

fn middle(times: &[Seconds]) -> Option<Seconds> {
    median(times.iter().map(|time| time.0).collect()).map(Seconds)
}
