//! What a schedule can be measured against, and where its cores' time went.

use super::chronicle::Chronicle;
use super::directory::Part;
use crate::model::{Action, IdVec, JobId, Seconds, Status};

/// What a core does at some moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    Work,
    Failed,
    Down,
    Profiling,
    /// It is idle, as are the next two, though a job is ready.
    Unfilled,
    /// The jobs that are left wait for others, or have not arrived.
    Blocked,
    /// No job is left to start.
    Tail,
}

impl Use {
    const ALL: [Self; 7] = [
        Self::Work,
        Self::Failed,
        Self::Down,
        Self::Profiling,
        Self::Unfilled,
        Self::Blocked,
        Self::Tail,
    ];
}

/// What became of a job that started.
#[derive(Clone, Copy)]
pub struct Course {
    pub first_span: usize,
    pub start: Seconds,
    pub end: Seconds,
    /// Of all its attempts, without pauses.
    pub running: Seconds,
    pub verdict_span: usize,
}

/// Jobs of which each waits for the one before.
#[derive(Clone, Copy)]
pub struct Chain {
    /// With the wait for the first to arrive.
    pub length: Seconds,
    pub jobs: usize,
    pub last: JobId,
    pub arrival: Seconds,
}

pub struct Account {
    pub courses: IdVec<JobId, Option<Course>>,
    /// The jobs' running times, added up. Services are left out here and of the chain.
    pub in_turn: Seconds,
    /// The time that the cores were held for, spread evenly over them.
    pub core_time_bound: Seconds,
    pub chain: Option<Chain>,
    /// Parts of all the cores' time, which add up to 1.
    pub uses: [(Use, f64); 7],
    /// Running time over the time predicted alone, of the jobs that have a prediction and succeeded
    /// at the first attempt, and how many those are.
    pub stretch: Option<(f64, usize)>,
}

/// Counts at one moment, or a change in them.
#[derive(Clone, Copy, Default, derive_more::AddAssign)]
struct Level {
    working: f64,
    failing: f64,
    down: f64,
    ready: f64,
}

impl Account {
    /// No job can start before `profiling` is over.
    pub fn new(chronicle: &Chronicle<'_>, profiling: Seconds) -> Self {
        let mut courses: IdVec<JobId, Option<Course>> =
            vec![None; chronicle.directory.jobs.len()].into();
        let (mut order, mut ran, mut expected) = (Vec::new(), Seconds::ZERO, Seconds::ZERO);
        for (index, span) in chronicle.spans.iter().enumerate() {
            let course = courses[span.attempt.job].get_or_insert_with(|| {
                order.push(span.attempt.job);
                let (start, end, running) = (span.start, span.end, Seconds::ZERO);
                Course { first_span: index, start, end, running, verdict_span: index }
            });
            (course.end, course.verdict_span) = (span.end, index);
            course.running += span.length();
        }
        order.retain(|&job| !chronicle.directory.jobs[job].is_service);
        let timed = || order.iter().filter_map(|&job| courses[job]);
        let mut compared = 0;
        for course in timed() {
            let first = &chronicle.spans[course.first_span];
            if let (
                &Action::Start { expected: Some(alone), .. },
                Some(Action::Conclude { status: Status::Succeeded, .. }),
            ) = (first.cause, first.verdict)
            {
                (ran, expected) = (ran + course.running, expected + alone);
                compared += 1;
            }
        }
        let uses = uses(chronicle, &courses, profiling);
        let held = uses.iter().filter(|(kind, _)| matches!(kind, Use::Work | Use::Failed));
        Self {
            in_turn: timed().map(|course| course.running).sum(),
            core_time_bound: chronicle.end * held.map(|(_, part)| part).sum(),
            chain: longest_chain(chronicle, &courses, &order),
            uses,
            stretch: Some((ran / expected, compared)).filter(|(stretch, _)| stretch.is_normal()),
            courses,
        }
    }
}

/// `order` is that of starting, in which a job comes after all that it waits for.
fn longest_chain(
    chronicle: &Chronicle<'_>,
    courses: &IdVec<JobId, Option<Course>>,
    order: &[JobId],
) -> Option<Chain> {
    let mut chains: IdVec<JobId, Option<Chain>> = vec![None; courses.len()].into();
    for &job in order {
        let (part, course) = (&chronicle.directory.jobs[job], courses[job]?);
        let arrival = part.arrival.min(course.start);
        let own = Chain { length: arrival, jobs: 0, last: job, arrival };
        let earlier = part.after.iter().filter_map(|&earlier| *chains.get(earlier)?);
        let before = [own].into_iter().chain(earlier).max_by_key(|chain| chain.length)?;
        let (length, jobs) = (before.length + course.running, before.jobs + 1);
        chains[job] = Some(Chain { length, jobs, last: job, ..before });
    }
    chains.values().flatten().copied().max_by_key(|chain| chain.length)
}

fn uses(
    chronicle: &Chronicle<'_>,
    courses: &IdVec<JobId, Option<Course>>,
    profiling: Seconds,
) -> [(Use, f64); 7] {
    let mut changes = vec![(profiling, Level::default()), (chronicle.end, Level::default())];
    let mut during = |start: Seconds, end: Seconds, amount: f64, level: fn(f64) -> Level| {
        if start < end {
            changes.extend([(start, level(amount)), (end, level(-amount))]);
        }
    };
    let parts = &chronicle.directory.jobs;
    let ready_at = |part: &Part<'_>| {
        let earlier = part.after.iter().filter_map(|&earlier| {
            let before = parts.get(earlier).filter(|before| !before.is_done)?;
            let frees = |course: Course| if before.is_service { course.start } else { course.end };
            Some(courses[earlier].map_or(Seconds::NEVER, frees))
        });
        earlier.fold(part.arrival, Seconds::max)
    };
    let mut ready: IdVec<JobId, Seconds> = parts.values().map(ready_at).collect();
    for span in &chronicle.spans {
        let since = std::mem::replace(&mut ready[span.attempt.job], span.end);
        during(since, span.start, 1.0, |ready| Level { ready, ..Level::default() });
        let lost_from = span.lost_from.max(span.start).min(span.end);
        during(span.start, lost_from, span.cores(), |working| Level {
            working,
            ..Level::default()
        });
        during(lost_from, span.end, span.cores(), |failing| Level { failing, ..Level::default() });
    }
    // In a run that was cut short, some jobs wait until they are dropped, or to the end.
    let mut last_wait = Seconds::ZERO;
    for (job, _) in parts.iter().filter(|(_, part)| !part.is_done) {
        let until = courses[job].map(|course| course.start).unwrap_or_else(|| {
            let until = chronicle.dropped.get(&job).copied().unwrap_or(chronicle.end);
            during(ready[job], until, 1.0, |ready| Level { ready, ..Level::default() });
            until
        });
        last_wait = last_wait.max(until);
    }
    for outage in &chronicle.outages {
        during(outage.start, outage.end, outage.lost.as_f64(), |down| Level {
            down,
            ..Level::default()
        });
    }
    changes.push((last_wait, Level::default()));
    changes.sort_unstable_by_key(|&(at, _)| at);

    let cores = chronicle.directory.cores().as_f64();
    let (mut sums, mut level, mut now) = ([0.0; 7], Level::default(), Seconds::ZERO);
    for (at, change) in changes {
        let idle = match () {
            _ if now < profiling => Use::Profiling,
            _ if level.ready > 0.5 => Use::Unfilled,
            _ if now < last_wait => Use::Blocked,
            _ => Use::Tail,
        };
        // Jobs that take turns hold more cores than there are.
        let mut left = cores;
        for (kind, wanted) in [
            (Use::Work, level.working),
            (Use::Failed, level.failing),
            (Use::Down, level.down),
            (idle, cores),
        ] {
            let taken = wanted.min(left).max(0.0);
            sums[kind as usize] += taken * (at - now).0;
            left -= taken;
        }
        level += change;
        now = at;
    }
    let whole = sums.iter().sum::<f64>().max(f64::MIN_POSITIVE);
    Use::ALL.map(|kind| (kind, sums[kind as usize] / whole))
}
