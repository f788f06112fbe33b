use std::collections::BTreeMap;

use super::{Trust, assumed_curve, fit_profile};
use crate::model::{
    AppId, Bytes, Cores, Curve, Fingerprint, Job, Measurement, Neighbour, Profile, Seconds,
};

fn run(job: u64, width: u32, seconds: f64) -> Measurement {
    Measurement { job: Some(Fingerprint(job)), ..cell(width, seconds) }
}

fn cell(width: u32, seconds: f64) -> Measurement {
    let (cores, seconds) = (Some(Cores(width)), Some(Seconds(seconds)));
    Measurement { cores, seconds, ..Measurement::default() }
}

fn beside(row: Measurement) -> Measurement {
    Measurement { beside: vec![Neighbour { app: "other".into(), presence: 1.0 }], ..row }
}

fn fit(rows: &[Measurement], trust: Trust) -> Profile {
    fit_profile(&Vec::from_iter(rows), true, trust)
}

fn learn(rows: &[Measurement]) -> Profile {
    fit(rows, Trust::Learned)
}

fn curve(rows: &[Measurement]) -> Curve {
    learn(rows).curve.unwrap()
}

fn time(profile: &Profile, job: u64, width: u32) -> f64 {
    let size = profile.traits(&Job::new(AppId(0), Fingerprint(job))).size;
    profile.curve.as_ref().unwrap().at(Cores(width)).0 * size
}

fn amdahl(serial: f64, width: u32) -> f64 {
    serial + (1.0 - serial) / f64::from(width)
}

fn speed_up(curve: &Curve, width: u32) -> f64 {
    curve.at(Cores::ONE) / curve.at(Cores(width))
}

/// A repeatable number in `-1..1`.
fn noise(seed: u64) -> f64 {
    xxhash_rust::xxh3::xxh3_64(&seed.to_le_bytes()) as f64 / u64::MAX as f64 * 2.0 - 1.0
}

#[track_caller]
fn assert_near(actual: f64, expected: f64, tolerance: f64) {
    assert!((actual / expected - 1.0).abs() <= tolerance, "{actual} is not near {expected}");
}

#[test]
fn nothing_timed_gives_no_curve() {
    assert_eq!(learn(&[]).curve, None);
    let untimed = Measurement { seconds: None, room: Some(Cores(4)), ..run(1, 1, 0.0) };
    let profile = learn(&[untimed]);
    assert_eq!((profile.curve, profile.runs, profile.habits.room), (None, 0, Some(Cores(4))));
}

#[test]
fn exact_times_give_back_their_curve() {
    for serial in [0.01, 0.2, 0.7, 1.0, 1.8] {
        let fitted = curve(&[1, 2, 8, 32].map(|width| run(1, width, 60.0 * amdahl(serial, width))));
        for width in 1..=32 {
            assert_near(fitted.at(Cores(width)).0, 60.0 * amdahl(serial, width), 0.02);
        }
    }
}

#[test]
fn a_curve_of_any_shape_passes_near_its_few_measurements() {
    for seed in 0..100 {
        let time = |width: u32| 50.0 * noise(seed * 100 + u64::from(width)).exp();
        let widths = [1, 3, 8, 24];
        let fitted = curve(&widths.map(|width| cell(width, time(width))));
        widths
            .into_iter()
            .for_each(|width| assert_near(fitted.at(Cores(width)).0, time(width), 0.03));
    }
}

#[test]
fn one_width_assumes_a_curve_through_the_measured_time() {
    for scalable in [true, false] {
        let profile = fit_profile(&[&run(1, 4, 10.0)], scalable, Trust::Learned);
        assert_near(time(&profile, 1, 4), 10.0, 1e-3);
        assert_near(
            speed_up(&profile.curve.unwrap(), 4),
            speed_up(assumed_curve(scalable), 4),
            0.02,
        );
    }
}

#[test]
fn idle_cores_bound_the_speed_up_until_times_say_otherwise() {
    let loaded = |load| Measurement { load: Some(load), ..run(1, 4, 10.0) };
    assert_near(curve(&[loaded(0.98)]).one_core.0, 10.0, 1e-3);
    assert_near(curve(&[loaded(2.0)]).one_core.0, 20.0, 0.03);
    assert_near(curve(&[loaded(1.0), run(1, 1, 20.0)]).serial, 1.0 / 3.0, 0.03);
}

#[test]
fn extreme_speed_ups_and_slowdowns_stay_sane() {
    let superlinear = curve(&[run(1, 1, 10.0), run(1, 2, 4.5)]);
    assert!((10.0..256.0).contains(&speed_up(&superlinear, 256)));
    assert!(curve(&[run(1, 1, 1.0), run(1, 2, 1e6)]).at(Cores(u32::MAX)).is_finite());
}

#[test]
fn jobs_of_different_sizes_do_not_fake_a_curve() {
    let is_as_assumed = |rows: &[Measurement], width| {
        assert_near(speed_up(&curve(rows), width), speed_up(assumed_curve(true), width), 0.1);
    };
    is_as_assumed(&[run(1, 1, 10.0), run(2, 4, 1000.0)], 4);
    let mixed = (0..200).map(|job| {
        let size = (3.0 * noise(job)).exp();
        let width = if size > 4.0 { 4 } else { 1 };
        run(job, width, size * amdahl(0.1, width))
    });
    is_as_assumed(&Vec::from_iter(mixed), 4);
    for long in [15.0, 30.0, 1000.0] {
        let alike = (0..20).map(|job| run(job, 1, 10.0)).chain([run(20, 2, long)]);
        is_as_assumed(&Vec::from_iter(alike), 2);
    }
}

#[test]
fn jobs_that_are_alike_do_show_the_curve() {
    let alike = (0..8).map(|job| run(job, 1, 10.0 + 0.2 * noise(job))).chain([run(8, 4, 5.5)]);
    assert_near(speed_up(&curve(&Vec::from_iter(alike)), 4), 10.0 / 5.5, 0.1);
}

#[test]
fn one_job_at_two_widths_pins_the_curve_for_all() {
    let profile = learn(&[run(1, 1, 10.0), run(2, 1, 1000.0), run(1, 4, 7.0)]);
    assert_near(time(&profile, 2, 4), 700.0, 0.02);
    assert_near(time(&profile, 1, 1), 10.0, 0.02);
}

#[test]
fn one_outlier_is_ignored_and_two_runs_are_a_change() {
    let expected = |times: &[f64]| {
        time(&learn(&Vec::from_iter(times.iter().map(|&seconds| run(1, 1, seconds)))), 1, 1)
    };
    assert_near(expected(&[10.0, 10.0, 90.0]), 10.0, 0.01);
    assert_near(expected(&[10.0, 90.0, 10.0]), 10.0, 0.01);
    assert_near(expected(&[90.0, 10.0, 10.0]), 10.0, 0.01);
    assert_near(expected(&[10.0, 10.0, 10.0, 90.0, 90.0]), 90.0, 0.01);
    assert_near(expected(&[10.0, 10.0, 12.0, 12.0, 12.0]), 12.0, 0.04);
}

#[test]
fn a_job_that_changed_keeps_its_curve() {
    let profile = learn(&[run(1, 1, 10.0), run(1, 4, 4.0), run(1, 4, 40.0), run(1, 4, 40.0)]);
    assert_near(time(&profile, 1, 1), 100.0, 0.03);
}

#[test]
fn the_input_exponent_comes_from_the_data() {
    for exponent in [0.0, 0.5, 1.0] {
        let rows = Vec::from_iter((0..12).map(|job| Measurement {
            input: Some(Bytes::mebibytes(1 << job)),
            ..run(job, 1, f64::from(1 << job).powf(exponent) * (1.0 + 0.1 * noise(job)))
        }));
        let profile = learn(&rows);
        assert_eq!(profile.input_exponent, exponent);
        let size = profile.apparent_size(None, Some(Bytes::mebibytes(10_000)));
        assert_near(profile.curve.unwrap().one_core.0 * size, 10_000_f64.powf(exponent), 0.1);
        assert_eq!(learn(&rows[..1]).input_exponent, 1.0);
    }
}

#[test]
fn noisy_jobs_with_stated_work_recover_the_truth() {
    let rows = Vec::from_iter((0..10_000).map(|index| {
        let (job, width) = (index % 2500, 1 << (index / 2500));
        let work = (2.0 * noise(job)).exp();
        let seconds = 30.0 * work * amdahl(0.25, width) * (1.0 + 0.1 * noise(index + 1_000_000));
        Measurement { work: Some(work), ..run(job, width, seconds) }
    }));
    let fitted = curve(&rows);
    assert_near(fitted.serial, 0.25, 0.05);
    assert_near(fitted.one_core.0, 30.0, 0.02);
}

#[test]
fn given_cells_are_means_of_the_rows_measured_alone() {
    let rows = [cell(1, 10.0), cell(1, 30.0), beside(cell(1, 99.0)), beside(cell(2, 17.0))];
    let given = fit(&rows, Trust::Given).curve.unwrap().given;
    assert_eq!(given, BTreeMap::from([(Cores(1), Seconds(20.0)), (Cores(2), Seconds(17.0))]));
    assert!(curve(&rows).given.is_empty());
}

#[test]
fn rows_without_cores_hold_at_every_width() {
    let any = |seconds| Measurement { cores: None, ..cell(1, seconds) };
    assert_eq!(time(&fit(&[any(10.0), any(30.0)], Trust::Given), 0, 7), 20.0);
    assert_near(time(&learn(&[any(10.0)]), 0, 7), 10.0, 1e-9);
    assert_eq!(time(&learn(&[any(f64::INFINITY)]), 0, 7), f64::INFINITY);
    assert_near(time(&learn(&[any(10.0), cell(7, 3.0)]), 0, 7), 3.0, 1e-9);
}

#[test]
fn the_largest_share_of_the_cache_speaks() {
    let with = |ways, seconds| Measurement { ways: Some(ways), ..cell(1, seconds) };
    assert_near(curve(&[with(11, 5.0), with(2, 9.0)]).one_core.0, 5.0, 1e-9);
    assert_near(curve(&[cell(1, 4.0), with(11, 5.0)]).one_core.0, 4.0, 1e-9);
}

#[test]
fn infinite_rows_rule_out_their_width() {
    for trust in [Trust::Learned, Trust::Given] {
        let rows = [cell(1, f64::INFINITY), cell(2, 5.0), beside(cell(2, f64::INFINITY))];
        let profile = fit(&rows, trust);
        assert_eq!(time(&profile, 0, 1), f64::INFINITY);
        assert_near(time(&profile, 0, 2), 5.0, 1e-9);
        assert_eq!(time(&fit(&rows[..1], trust), 0, 1), f64::INFINITY);
    }
}

#[test]
fn an_app_sleeps_only_if_nearly_all_its_jobs_do() {
    let with_busy = |busy| {
        let load = |job| Some(if job < busy { 1.0 } else { 0.01 });
        learn(&Vec::from_iter(
            (0..100).map(|job| Measurement { load: load(job), ..run(job, 1, 1.0) }),
        ))
    };
    assert_eq!(with_busy(2).habits.load, Some(0.01));
    assert_eq!(with_busy(20).habits.load, Some(1.0));
    assert_eq!(with_busy(20).seen[&Fingerprint(50)].habits.load, Some(0.01));
}

#[test]
fn room_is_kept_with_the_threads_beyond_the_width_that_showed_it() {
    let shown = Measurement { room: Some(Cores(20)), ..run(1, 16, 1.0) };
    let profile = learn(&[shown]);
    for habits in [profile.habits, profile.seen[&Fingerprint(1)].habits] {
        assert_eq!((habits.room, habits.extra_threads), (Some(Cores(20)), Cores(4)));
    }
}

#[test]
fn room_lasts_while_it_is_used() {
    let shown = |job| Measurement { room: Some(Cores(4)), ..run(job, 1, 1.0) };
    let room_after = |width, load| {
        let next = Measurement { load: Some(load), ..run(1, width, 1.0) };
        learn(&[shown(1), next]).seen[&Fingerprint(1)].habits.room
    };
    assert_eq!(room_after(4, 3.9), Some(Cores(4)));
    assert_eq!(room_after(4, 1.0), None);
    assert_eq!(room_after(1, 1.0), None);
    assert_eq!(learn(&[shown(1), shown(2), run(3, 1, 1.0)]).habits.room, Some(Cores(4)));
    assert_eq!(learn(&[shown(1), run(2, 1, 1.0)]).habits.room, None);
}

#[test]
fn memory_is_the_most_of_recent_rows() {
    let row = |job, size| Measurement {
        input: Some(Bytes::mebibytes(size)),
        peak_memory: Some(Bytes::gibibytes(size)),
        ..run(job, 1, 1.0)
    };
    let profile = learn(&[row(1, 6), row(2, 2)]);
    assert_eq!(profile.habits.peak_memory, Some(Bytes::gibibytes(6)));
    assert_eq!(profile.largest_input, Some(Bytes::mebibytes(6)));
    assert_eq!(profile.seen[&Fingerprint(2)].habits.peak_memory, Some(Bytes::gibibytes(2)));
}

#[test]
fn a_job_that_ran_out_of_memory_is_given_twice_as_much_until_it_has_succeeded() {
    let with_peak =
        |peak| Measurement { peak_memory: Some(Bytes::gibibytes(peak)), ..run(1, 1, 1.0) };
    let killed = Measurement { seconds: None, load: None, ..with_peak(4) };
    for (rows, expected) in [(vec![killed.clone()], 8), (vec![killed, with_peak(5)], 5)] {
        let profile = learn(&rows);
        for habits in [profile.habits, profile.seen[&Fingerprint(1)].habits] {
            assert_eq!(habits.peak_memory, Some(Bytes::gibibytes(expected)));
        }
    }
}
