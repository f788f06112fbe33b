//! Cuts a batch into packs that run in turn.
//!
//! Jobs of like length waste the least together, so packs are runs of the jobs sorted by length, and
//! a dynamic program picks the cuts. Packs then trade jobs, since those that mind the cache do best
//! beside those that do not.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::{Candidate, Method, Problem, exact};
use crate::model::{Objective, Seconds};

/// Up to this many jobs, every possible pack is split in earnest. Beyond, its time is estimated.
const FEW_JOBS: usize = 6;
/// The most packs that are estimated. Beyond, each pack takes jobs for as long as they fit.
const MOST_ESTIMATES: usize = 250_000;
/// The effort that trades may take, where one between two packs of n jobs counts as n squared
/// for every 16 cores.
const MOST_TRADING: usize = 1000;
const RUNGS: u32 = 48;

/// What an estimate knows of a job.
struct Sketch {
    job: usize,
    /// The widths that beat all narrower ones, and their times with the whole cache. Never empty.
    front: Vec<(u64, Seconds)>,
    /// The slope of its slowdown against 1 / √(its part of the cache).
    sensitivity: f64,
}

/// Indices of candidates that should run together, pack after pack, and how long that takes in all.
/// A candidate that does not fit even alone has a pack to itself, which never ends.
pub fn packs(problem: &Problem<'_>) -> (Vec<Vec<usize>>, Seconds) {
    let problem = &Problem { objective: Objective::Makespan, ..*problem };
    let jobs = problem.candidates.len();
    let mut sketches: Vec<Sketch> = (0..jobs).map(|job| Sketch::of(job, problem)).collect();
    sketches.sort_by_key(|sketch| Reverse(sketch.front[0].1));

    let timed = |pack: &[Sketch]| (members(pack), makespan(&members(pack), problem));
    let mut packs = Vec::new();
    for pack in cut(&sketches, problem) {
        let (together, in_turn) = (timed(pack), pack.iter().map(Sketch::fastest).sum());
        if pack.len() == 1 || together.1.is_finite() && together.1 <= in_turn {
            packs.push(together);
        } else {
            packs.extend(pack.chunks(1).map(timed));
        }
    }
    if problem.minds_cache() {
        trade(&mut packs, problem);
    }
    let total = packs.iter().map(|&(_, time)| time).sum();
    let at_once = (packs.len() > 1).then(|| timed(&sketches));
    match at_once.filter(|&(_, time)| time.is_finite() && time <= total) {
        Some((all, time)) => (vec![all], time),
        None => (packs.into_iter().map(|(jobs, _)| jobs).collect(), total),
    }
}

/// Swaps jobs between packs while that shortens the two, nearest packs first.
fn trade(packs: &mut [(Vec<usize>, Seconds)], problem: &Problem<'_>) {
    let mut effort = 0;
    let count = packs.len();
    let pairs = (1..count).flat_map(|gap| (0..count - gap).map(move |first| (first, first + gap)));
    for (first, second) in pairs.clone().chain(pairs) {
        let sizes = (packs[first].0.len(), packs[second].0.len());
        for (one, other) in (0..sizes.0).flat_map(|one| (0..sizes.1).map(move |other| (one, other)))
        {
            // Larger packs take longer to split, and have a mix of jobs anyway.
            effort += (sizes.0 + sizes.1).pow(2) / 4 * problem.cores.0.div_ceil(16) as usize;
            if effort > MOST_TRADING {
                return;
            }
            let (mut left, mut right) = (packs[first].0.clone(), packs[second].0.clone());
            std::mem::swap(&mut left[one], &mut right[other]);
            let times = [&left, &right].map(|jobs| makespan(jobs, problem));
            if times[0] + times[1] < (packs[first].1 + packs[second].1) * (1.0 - 1e-9) {
                (packs[first], packs[second]) = ((left, times[0]), (right, times[1]));
            }
        }
    }
}

fn members(pack: &[Sketch]) -> Vec<usize> {
    let mut jobs: Vec<usize> = pack.iter().map(|sketch| sketch.job).collect();
    jobs.sort_unstable();
    jobs
}

fn makespan(jobs: &[usize], problem: &Problem<'_>) -> Seconds {
    let candidates: Vec<Candidate<'_>> =
        jobs.iter().map(|&job| problem.candidates[job].clone()).collect();
    let shares = Method::Auto.split(&Problem { candidates: &candidates, ..*problem });
    let longest = shares.ok().and_then(|shares| shares.iter().map(|share| share.seconds).max());
    longest.unwrap_or(Seconds::NEVER)
}

fn cut<'all>(sketches: &'all [Sketch], problem: &Problem<'_>) -> Vec<&'all [Sketch]> {
    let (jobs, cores) = (sketches.len(), u64::from(problem.cores.0));
    let mut packs = Vec::new();
    let mut rest = sketches;
    let is_large = jobs.saturating_mul(jobs.min(cores as usize)) > MOST_ESTIMATES;
    let lengths = if is_large { Vec::new() } else { best_lengths(sketches, problem) };
    while !rest.is_empty() {
        let length = lengths.get(jobs - rest.len()).copied();
        let (pack, later) = rest.split_at(length.unwrap_or_else(|| fitting(rest, cores).max(1)));
        packs.push(pack);
        rest = later;
    }
    packs
}

/// For each job, the length of the pack that it should head.
fn best_lengths(sketches: &[Sketch], problem: &Problem<'_>) -> Vec<usize> {
    let jobs = sketches.len();
    let (mut lengths, mut totals) = (vec![1; jobs], vec![Seconds::ZERO; jobs + 1]);
    for start in (0..jobs).rev() {
        let rest = &sketches[start..];
        let times = if jobs <= FEW_JOBS {
            (1..=rest.len()).map(|length| makespan(&members(&rest[..length]), problem)).collect()
        } else {
            estimates(rest, u64::from(problem.cores.0))
        };
        let options = times.into_iter().zip(1..).filter(|(time, _)| time.is_finite());
        let options =
            options.map(|(time, length)| (time + totals[start + length], Reverse(length)));
        // A job that never ends must not make all choices for the others look alike.
        let (total, Reverse(length)) = options.min().unwrap_or((totals[start + 1], Reverse(1)));
        (totals[start], lengths[start]) = (total, length);
    }
    lengths
}

/// How many of the first jobs fit at once.
fn fitting(sketches: &[Sketch], cores: u64) -> usize {
    let mut used = 0;
    let fits = sketches.iter().take_while(|sketch| {
        used += sketch.front[0].0;
        used <= cores
    });
    fits.count()
}

/// The time of the first job, of the first two, and so on while they fit. Each newcomer takes its
/// cores from those that are the fastest without them.
fn estimates(sketches: &[Sketch], cores: u64) -> Vec<Seconds> {
    let (mut limit, mut used, mut sensitivity) = (Seconds::ZERO, 0, 0.0);
    let mut narrower = BinaryHeap::new();
    let step = |member: usize, rung: usize| {
        let below = rung.checked_sub(1)?;
        Some(Reverse((sketches[member].front[below].1, member, below)))
    };
    let mut times = Vec::new();
    for (member, sketch) in sketches[..fitting(sketches, cores)].iter().enumerate() {
        limit = limit.max(sketch.fastest());
        let rung = sketch.front.partition_point(|&(_, time)| time > limit);
        used += sketch.front[rung].0;
        narrower.extend(step(member, rung));
        while used > cores
            && let Some(Reverse((time, member, rung))) = narrower.pop()
        {
            let front = &sketches[member].front;
            used -= front[rung + 1].0 - front[rung].0;
            limit = limit.max(time);
            narrower.extend(step(member, rung));
        }
        sensitivity += sketch.sensitivity;
        let count = (member + 1) as f64;
        times.push(limit * (1.0 + sensitivity / count * (count.sqrt() - 1.0)));
    }
    times
}

impl Sketch {
    fn of(job: usize, problem: &Problem<'_>) -> Self {
        let candidate = &problem.candidates[job];
        let span = (candidate.widths.narrowest().0, candidate.width_near(problem.cores.0));
        let mut front: Vec<(u64, Seconds)> = Vec::new();
        for width in exact::ladder(candidate, &[span], RUNGS, None) {
            let time = Seconds(candidate.seconds(f64::from(width), problem.cache.part(1.0)));
            if time < front.last().map_or(Seconds::NEVER, |last| last.1) {
                front.push((u64::from(width), time));
            }
        }
        if front.is_empty() {
            front.push((u64::from(span.0), Seconds::NEVER));
        }
        // At a sixteenth of the cache, 1 / √x has risen by three.
        let slowdown = candidate.slowdown(front[0].0 as f64, problem.cache.part(1.0 / 16.0));
        Self { job, front, sensitivity: (slowdown.clamp(1.0, 16.0) - 1.0) / 3.0 }
    }

    fn fastest(&self) -> Seconds {
        self.front[self.front.len() - 1].1
    }
}
