//! The choice of neighbours, against closed forms and brute force.

use std::sync::Arc;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use super::{cluster, seeded};
use crate::model::*;
use crate::sim::{self, Stint};

/// Each job is an app's index, with that app's time alone on one core.
fn plan(cores: u32, jobs: &[usize], seconds: &[f64], slowdowns: &[Vec<f64>]) -> Vec<Stint> {
    let job = |&app: &usize| Job {
        widths: Widths::exactly(Cores::ONE),
        ..Job::new(AppId::from_index(app), Fingerprint(0))
    };
    let apps: Vec<AppId> = (0..seconds.len()).map(AppId::from_index).collect();
    let mut predictions = Predictions::default();
    for &app in &apps {
        let curve = Some(Curve::amdahl(Seconds(seconds[app.index()]), 0.0));
        predictions.insert(app, MachineId(0), Arc::new(Profile { curve, ..Profile::default() }));
    }
    let slowdown = |victim: AppId, other: AppId| slowdowns[victim.index()][other.index()];
    predictions.set_interference(MachineId(0), Arc::new(Interference::new(&apps, slowdown)));
    sim::plan(
        &jobs.iter().map(job).collect(),
        &[],
        &cluster(&[cores]),
        &predictions,
        Default::default(),
    )
}

fn makespan(stints: &[Stint]) -> f64 {
    stints.iter().map(|stint| stint.end.0).fold(0.0, f64::max)
}

fn streams_and_loops(slowdown: f64) -> Vec<Vec<f64>> {
    vec![vec![slowdown, 1.0], vec![1.0, 1.0]]
}

#[test]
fn streams_run_beside_loops_in_batches_of_any_size() {
    for pairs in [2, 5, 300] {
        let jobs = [vec![0; pairs], vec![1; pairs]].concat();
        let length = makespan(&plan(2, &jobs, &[1.0, 1.0], &streams_and_loops(1.8)));
        assert!((length - pairs as f64).abs() < 1e-6, "{pairs} pairs took {length}");
    }
}

#[test]
fn streams_are_spread_evenly_over_several_cores_and_unequal_lengths() {
    let jobs = [vec![0; 200], vec![1; 400]].concat();
    let length = makespan(&plan(4, &jobs, &[1.0, 0.5], &streams_and_loops(1.2)));
    // At best, two streams run beside two loops for one time and three beside one for another, such
    // that both kinds end together: 2 x / 1.2 + 3 y / 1.4 = 200, and 2 x + y = 200.
    let beside_two = (200.0 * 3.0 / 1.4 - 200.0) / (2.0 * 3.0 / 1.4 - 2.0 / 1.2);
    let ideal = 200.0 - beside_two;
    let in_turn = 200.0 * 1.6 / 4.0 + 400.0 * 0.5 / 4.0;
    assert!(length < ideal * 1.02 && ideal < in_turn * 0.87, "{length}");
}

#[test]
fn a_difference_within_the_noise_changes_nothing() {
    for pairs in [2, 30] {
        let jobs = [vec![0; pairs], vec![1; pairs]].concat();
        let order = |slowdown| {
            let stints = plan(2, &jobs, &[1.0, 1.0], &streams_and_loops(slowdown));
            Vec::from_iter(stints.iter().map(|stint| stint.job))
        };
        assert_eq!(order(1.03), order(1.0));
        assert_ne!(order(1.3), order(1.0));
    }
}

#[test]
fn jobs_that_lose_more_than_half_or_cannot_share_run_in_turn() {
    for slowdown in [2.5, f64::INFINITY] {
        for count in [2, 40] {
            let length = makespan(&plan(2, &vec![0; count], &[1.0], &[vec![slowdown]]));
            assert!((length - count as f64).abs() < 1e-6, "{slowdown}: {length}");
        }
    }
}

#[test]
fn a_job_that_holds_up_the_batch_is_not_passed_over() {
    let slowdowns = [vec![1.3, 1.3, 1.0], vec![1.3, 1.3, 1.0], vec![1.0; 3]];
    let jobs = [vec![0, 1], vec![2; 20]].concat();
    let stints = plan(2, &jobs, &[100.0, 99.0, 5.0], &slowdowns);
    // The loops first would end at 199, and the long jobs together at 179.
    assert!(makespan(&stints) < 180.0, "{}", makespan(&stints));
}

/// The best of every order on two cores, with or without idling. `running` has a job's time left.
fn brute_force(
    running: Option<(usize, f64)>,
    waiting: &[usize],
    seconds: &[f64],
    slowdowns: &[Vec<f64>],
) -> f64 {
    let go_on = |running, waiting: &[usize]| brute_force(running, waiting, seconds, slowdowns);
    let mut best = match running {
        Some((_, left)) => left + go_on(None, waiting),
        None if waiting.is_empty() => 0.0,
        None => f64::INFINITY,
    };
    for (index, &app) in waiting.iter().enumerate() {
        let rest = [&waiting[..index], &waiting[index + 1..]].concat();
        best = best.min(match running {
            None => go_on(Some((app, seconds[app])), &rest),
            Some((other, left)) => {
                let (ours, theirs) = (slowdowns[app][other], slowdowns[other][app]);
                let step = (seconds[app] * ours).min(left * theirs);
                let survivor = if step < left * theirs {
                    (other, left - step / theirs)
                } else {
                    (app, seconds[app] - step / ours)
                };
                step + go_on(Some(survivor), &rest)
            }
        });
    }
    best
}

#[test]
fn small_batches_end_close_to_the_optimum() {
    let mut runner = TestRunner::new(seeded(1));
    let slowdowns = prop::collection::vec(prop::collection::vec(0.9..2.2, 4), 4);
    let case =
        (prop::collection::vec(0_usize..4, 3..=6), prop::collection::vec(1.0..3.0, 4), slowdowns);
    let ratios: Vec<f64> = (0..40)
        .map(|_| {
            let (jobs, seconds, slowdowns) = case.new_tree(&mut runner).unwrap().current();
            makespan(&plan(2, &jobs, &seconds, &slowdowns))
                / brute_force(None, &jobs, &seconds, &slowdowns)
        })
        .collect();
    let (mean, worst) =
        (ratios.iter().sum::<f64>() / 40.0, ratios.iter().copied().fold(0.0, f64::max));
    assert!(ratios.iter().all(|&ratio| ratio > 0.999));
    assert!(mean < 1.03 && worst < 1.12, "mean {mean}, worst {worst}");
}
