//! The rules that hand out cores a step at a time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::RunningJob;
use crate::model::{Cores, Seconds};

/// Starts each job at its narrowest, and widens the one that would end last for as long as that
/// helps it. No allocation of `cores` has an earlier last finish.
pub fn afresh(running_jobs: &[RunningJob<'_>], cores: Cores) -> Vec<Cores> {
    let mut widths =
        Vec::from_iter(running_jobs.iter().map(|running_job| running_job.widths.narrowest()));
    let mut free = cores - widths.iter().copied().sum();
    let mut latest = by_finish(running_jobs, &widths);
    while let Some(mut last) = latest.peek_mut() {
        let (finish, index) = last.parts();
        let held = widths[index];
        let Some((width, finish)) =
            running_jobs[index].first_before(finish, held + Cores::ONE, held + free)
        else {
            break;
        };
        (widths[index], *last) = (width, Lateness::new(finish, index));
        free -= width - held;
    }
    widths
}

/// Gives free cores to the job that would end last, and passes over any that they would not help.
/// `is wanted` may exclude a job, by its index and its finish so far.
pub fn local(
    running_jobs: &[RunningJob<'_>],
    free: Cores,
    is_wanted: impl Fn(usize, Seconds) -> bool,
) -> Vec<Cores> {
    widen(
        running_jobs,
        running_jobs.iter().map(|running_job| running_job.width).collect(),
        free,
        is_wanted,
    )
}

/// As [`local`], from these widths.
pub fn widen(
    running_jobs: &[RunningJob<'_>],
    mut widths: Vec<Cores>,
    mut free: Cores,
    is_wanted: impl Fn(usize, Seconds) -> bool,
) -> Vec<Cores> {
    if free == Cores::ZERO {
        return widths;
    }
    let mut latest = by_finish(running_jobs, &widths);
    while let Some((finish, index)) =
        latest.pop().filter(|_| free > Cores::ZERO).map(Lateness::parts)
    {
        let (running_job, held) = (&running_jobs[index], widths[index]);
        let wider = || running_job.first_before(finish, held + Cores::ONE, held + free);
        if let Some((width, finish)) = is_wanted(index, finish).then(wider).flatten() {
            free -= width - held;
            widths[index] = width;
            latest.push(Lateness::new(finish, index));
        }
    }
    widths
}

/// Gives each step to the job whose time it shortens by the largest factor.
pub fn by_speedup(running_jobs: &[RunningJob<'_>], mut free: Cores) -> Vec<Cores> {
    let first =
        |running_job: &RunningJob<'_>| running_job.width.max(running_job.widths.narrowest());
    let mut widths = Vec::from_iter(running_jobs.iter().map(first));
    let offer = |index: usize, held: Cores| {
        let (running_job, width) =
            (&running_jobs[index], running_jobs[index].widths.next_after(held)?);
        let factor = running_job.pace.seconds(held) / running_job.pace.seconds(width);
        // The bits of positive numbers are in the order of the numbers.
        (factor > 1.0).then_some((factor.to_bits(), Reverse(index), width))
    };
    let offers = widths.iter().enumerate().filter_map(|(index, &held)| offer(index, held));
    let mut offers = BinaryHeap::from_iter(offers);
    while let Some((_, Reverse(index), width)) = offers.pop() {
        if width - widths[index] <= free {
            free -= width - widths[index];
            widths[index] = width;
            offers.extend(offer(index, width));
        }
    }
    for (running_job, width) in running_jobs.iter().zip(&mut widths) {
        if running_job.finish(*width) >= running_job.finish(first(running_job)) {
            *width = first(running_job);
        }
    }
    widths
}

fn by_finish(running_jobs: &[RunningJob<'_>], widths: &[Cores]) -> BinaryHeap<Lateness> {
    let each = running_jobs.iter().zip(widths).enumerate();
    each.map(|(index, (running_job, &width))| Lateness::new(running_job.finish(width), index))
        .collect()
}

/// A finish and a job in one integer, since the heap's comparisons are much of a large step. The
/// bits of times are in the order of the times, and of two that tie the first job is the later.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Lateness(u128);

impl Lateness {
    fn new(finish: Seconds, index: usize) -> Self {
        Self((u128::from(finish.0.to_bits()) << 64) | u128::from(!(index as u64)))
    }

    fn parts(self) -> (Seconds, usize) {
        (Seconds(f64::from_bits((self.0 >> 64) as u64)), !(self.0 as u64) as usize)
    }
}
