//! Runs each policy with each seed, on all cores.

use std::mem::take;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};

use super::Arguments;
use crate::cli::Listener;
use crate::cli::policy::Policy;
use crate::cli::threads::on_all_cores;
use crate::model::{Action, Remedies, Seconds};
use crate::sim::summary::Summary;
use crate::sim::{MOST_MISHAPS, Noise, Observer, Schedule};

/// Each simulation holds its own copy of the jobs, so this many in all keeps memory to a few gigabytes.
const MOST_JOBS_AT_ONCE: usize = 16_000_000;

pub struct Outcomes {
    /// For each policy, a summary for each seed.
    pub summaries: Vec<Vec<Summary>>,
    /// Of the first policy and seed, if one is to be written.
    pub schedule: Option<Schedule>,
    /// Of the first policy and seed.
    pub remedies: Remedies,
    /// Of the same, if a page is to be drawn.
    pub actions: Vec<(Seconds, Action)>,
}

/// `is_drawn` says that the seed matters even without noise. The order of results does not depend on
/// which thread got to which.
pub fn run_all(
    arguments: &Arguments,
    policies: &[Policy],
    (jobs, is_drawn): (usize, bool),
    listener: &Listener<'_>,
    run: impl Fn(Policy, Noise, Observer<'_>) -> (Schedule, Summary) + Sync,
) -> Result<Outcomes> {
    let seeds = arguments.seeds.unwrap_or(if is_drawn { 5 } else { 1 }) as usize;
    let distinct = if is_drawn
        || arguments.noise > 0.0
        || arguments.size_error > Some(0.0)
        || arguments.has_random_failures()
        || policies.iter().any(|policy| policy.is_named())
    {
        seeds
    } else {
        1
    };
    let count = policies.len() * distinct;
    let bar = listener.progress_bar(count * jobs * arguments.runs.unwrap_or(1) as usize);
    let unshown = AtomicU64::new(0);
    let on_progress = |ended| {
        unshown.fetch_add(ended, Ordering::Relaxed);
        // A run that is over in a blink shows no bar at all.
        if bar.elapsed() > Duration::from_millis(200) {
            bar.inc(unshown.swap(0, Ordering::Relaxed));
        }
    };

    let mut results = on_all_cores(count, MOST_JOBS_AT_ONCE / jobs.max(1), |index| {
        let noise = Noise {
            deviation: arguments.noise,
            size_error: arguments.size_error.unwrap_or_default(),
            run: 0,
            seed: arguments.seed.wrapping_add((index % distinct) as u64),
        };
        let keeps_nodes = index == 0 && !arguments.schedule.is_empty();
        let keeps_actions = index == 0 && arguments.page.is_wanted();
        let observer = Observer { keeps_nodes, keeps_actions, on_progress: &on_progress };
        let (schedule, summary) = run(policies[index / distinct], noise, observer);
        ((index == 0).then_some(schedule), summary)
    });
    bar.finish_and_clear();
    ensure!(
        !results.iter().any(|(_, summary)| summary.is_endless),
        "the jobs could never finish: the simulation gave up after {MOST_MISHAPS} failures and checkpoints\n  \
         help: check --mtbf, which is for one core, and each job's `every`"
    );

    let mut schedule = results[0].0.take();
    let (remedies, actions) = schedule
        .as_mut()
        .map(|schedule| (take(&mut schedule.remedies), take(&mut schedule.actions)))
        .unwrap_or_default();
    schedule.take_if(|_| arguments.schedule.is_empty());
    let of_policy = |runs: &[(Option<Schedule>, Summary)]| {
        runs.iter().map(|(.., summary)| summary.clone()).cycle().take(seeds).collect()
    };
    Ok(Outcomes {
        summaries: results.chunks(distinct).map(of_policy).collect(),
        schedule,
        remedies,
        actions,
    })
}
