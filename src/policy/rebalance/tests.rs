//! The worked examples of one step, and brute force.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::model::{Checkpointing, Curve, Hazard, Period, SpreadState, Widths};

const PAIRS: Widths = Widths::Pairs(Cores(2), Cores(1000));

fn holding(data: f64) -> Option<Checkpointing> {
    let (data, latency) = (Seconds(data), Seconds::ZERO);
    let spread = Some(SpreadState { data, transfer: data, latency });
    Some(Checkpointing { spread, ..Checkpointing::default() })
}

fn waiting<'job>(curve: &'job Curve, data: f64, hazard: &'job Hazard) -> RunningJob<'job> {
    RunningJob {
        widths: &PAIRS,
        pace: Pace { curve, size: 1.0 },
        checkpointing: holding(data),
        hazard,
        width: Cores::ZERO,
        unmoved: Seconds::NEVER,
        ready: Seconds::ZERO,
        has_crashed: false,
    }
}

#[test]
fn both_failure_rules_give_the_victim_two_more() {
    let hazard = Hazard { mtbf: Seconds(1e5), downtime: Seconds(1000.0), period: Period::Young };
    let (curve, six, now) = (Curve::amdahl(Seconds(12_000.0), 0.0), Cores(6), Seconds(1100.0));
    let fresh = waiting(&curve, 60.0, &hazard);
    assert_eq!(Method::Auto.allocate(&[fresh; 2], Cores(12)), [six; 2]);
    assert!((fresh.finish(six).0 - 2188.71).abs() < 0.01);

    let with = |size| RunningJob { pace: Pace { curve: &curve, size }, ready: now, ..fresh };
    let mut victim = with(1.0 - hazard.interval(fresh.checkpointing.as_ref(), six).0 / 2000.0);
    victim.unmoved = victim.finish(six) + Seconds(1010.0);
    assert!((victim.unmoved.0 - 3664.64).abs() < 0.01);
    let running_jobs = [
        RunningJob { width: six, ready: now + hazard.downtime, has_crashed: true, ..victim },
        RunningJob { width: six, unmoved: fresh.finish(six), ..with(1.0 - 1090.0 / 2000.0) },
    ];
    assert!((running_jobs[0].finish(Cores(8)).0 - 3312.98).abs() < 0.01);
    assert!((running_jobs[1].finish(Cores(4)).0 - 2582.62).abs() < 0.01);
    let (free, others_end) = Default::default();
    let step = Step { running_jobs: &running_jobs, free, victim: Some(0), others_end, now };
    for method in [Method::EndLocalShortestFirst, Method::EndLocalIterated] {
        assert_eq!(method.rebalance(&step).unwrap(), [8, 4].map(Cores));
    }
}

fn best_by_brute_force(running_jobs: &[RunningJob<'_>], cores: Cores) -> Seconds {
    let Some((first, rest)) = running_jobs.split_first() else { return Seconds::ZERO };
    let with = |width| first.finish(width).max(best_by_brute_force(rest, cores - width));
    first.widths.up_to(cores).map(with).min().unwrap_or(Seconds::NEVER)
}

#[test]
fn the_first_allocation_and_the_exact_step_are_optimal() {
    let (mut random, any) = (ChaCha8Rng::seed_from_u64(1), Widths::ANY);
    for case in 0..400 {
        let mtbf = if case % 4 == 0 { f64::INFINITY } else { random.random_range(300.0..1e5) };
        let hazard = Hazard { mtbf: Seconds(mtbf), downtime: Seconds(20.0), period: Period::Exact };
        let mut curve = |_| {
            let mut curve = Curve::amdahl(
                Seconds(random.random_range(1e2..1e4)),
                random.random_range(0.0..0.3),
            );
            // A measured cell may be far off the curve.
            curve.given.insert(Cores(6), curve.one_core * random.random_range(0.05..1.5));
            curve
        };
        let curves = Vec::from_iter((0..3).map(&mut curve));
        let widths = if case % 2 == 0 { &any } else { &PAIRS };
        let fresh = |curve| RunningJob {
            widths,
            ..waiting(curve, random.random_range(1.0..900.0), &hazard)
        };
        let mut running_jobs = Vec::from_iter(curves.iter().map(fresh));
        let (cores, (others_end, now)) = (Cores(20), Default::default());
        let first = Method::None.allocate(&running_jobs, cores);
        let step = Step { running_jobs: &running_jobs, free: cores, victim: None, others_end, now };
        assert_eq!(step.last_finish(&first), best_by_brute_force(&running_jobs, cores), "{case}");

        for running_job in &mut running_jobs {
            let width = Cores(2 * random.random_range(1..=3));
            (running_job.unmoved, running_job.width) = (running_job.finish(width), width);
        }
        let free = cores - running_jobs.iter().map(|running_job| running_job.width).sum();
        let step = Step { running_jobs: &running_jobs, free, victim: None, others_end, now };
        let exact = exact::earliest(&step, Seconds::NEVER).unwrap();
        assert_eq!(step.last_finish(&exact), best_by_brute_force(&running_jobs, cores), "{case}");
        for method in Method::all() {
            for victim in [None, Some(0), Some(1), Some(2)] {
                let Some(moved) = method.rebalance(&Step { victim, ..step }) else { continue };
                assert!(moved.iter().copied().sum::<Cores>() <= cores, "{case} {method:?}");
                assert!(step.last_finish(&moved) <= step.last_unmoved(), "{case} {method:?}");
            }
        }
    }
}

#[test]
fn auto_widens_the_last_job_only_for_more_than_the_move_costs() {
    let (curve, hazard) = (Curve::amdahl(Seconds(10.0), 0.0), Hazard::default());
    let any = Widths::ANY;
    for (cost, widths) in [(2.0, Some(vec![Cores(2)])), (3.0, None)] {
        let cost = Seconds(cost);
        let running_jobs = [RunningJob {
            widths: &any,
            checkpointing: Some(Checkpointing { cost: Some(cost), ..Checkpointing::default() }),
            width: Cores::ONE,
            unmoved: curve.one_core,
            ready: cost,
            ..waiting(&curve, 0.0, &hazard)
        }];
        let (others_end, now) = Default::default();
        let step =
            Step { running_jobs: &running_jobs, free: Cores::ONE, victim: None, others_end, now };
        assert_eq!(Method::Auto.rebalance(&step), widths);
    }
}
