use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;

use super::*;
use crate::model::{Cores, Fingerprint, Neighbour, Seconds, combined_slowdown};

/// Makes runs with log-normal noise.
struct Lab {
    random: ChaCha8Rng,
    noise: f64,
    rows: Vec<Measurement>,
}

impl Lab {
    fn new(seed: u64, noise: f64) -> Self {
        Self { random: ChaCha8Rng::seed_from_u64(seed), noise, rows: Vec::new() }
    }

    fn run(&mut self, app: &str, job: u64, beside: &[(&str, f64)], seconds: f64) {
        let error = self.noise * self.random.sample::<f64, _>(StandardNormal);
        let neighbour = |&(app, presence): &(&str, f64)| Neighbour { app: app.into(), presence };
        self.rows.push(Measurement {
            app: app.into(),
            machine: Some("here".into()),
            cores: Some(Cores::ONE),
            job: Some(Fingerprint(job)),
            beside: beside.iter().map(neighbour).collect(),
            seconds: Some(Seconds(seconds * error.exp())),
            ..Measurement::default()
        });
    }

    fn streams_and_loops(&mut self) {
        for _ in 0..3 {
            self.run("stream", 1, &[], 2.0);
            self.run("stream", 1, &[("stream", 1.0)], 3.5);
            self.run("stream", 1, &[("loop", 1.0)], 2.1);
            self.run("loop", 2, &[], 3.0);
            self.run("loop", 2, &[("stream", 1.0)], 3.0);
        }
    }

    fn fit(&self) -> Slowdowns {
        Slowdowns::fit(&Vec::from_iter(&self.rows))
    }
}

fn belief(slowdowns: &Slowdowns, victim: &str, neighbour: &str) -> Belief {
    slowdowns.belief(Pair { victim, neighbour, machine: Some("here") })
}

#[track_caller]
fn assert_near(belief: Belief, slowdown: f64, tolerance: f64) {
    assert!((belief.mean - slowdown.ln()).abs() < tolerance, "{belief:?} is not {slowdown}");
}

#[test]
fn three_repeats_tell_a_real_slowdown_from_a_slight_one() {
    const SEEDS: u64 = 12;
    let (mut strong, mut slight, mut noise) = (0.0, 0.0, 0.0);
    for seed in 0..SEEDS {
        let mut lab = Lab::new(seed, 0.07);
        lab.streams_and_loops();
        let slowdowns = lab.fit();
        let streams = belief(&slowdowns, "stream", "stream");
        assert!(streams.mean > 4.0 * streams.deviation, "{streams:?}");
        strong += streams.mean / SEEDS as f64;
        slight += belief(&slowdowns, "stream", "loop").mean / SEEDS as f64;
        noise += slowdowns.noise() / SEEDS as f64;
    }
    assert_near(Belief::exactly(strong), 1.75, 0.05);
    assert_near(Belief::exactly(slight), 1.05, 0.04);
    assert!((0.055..0.085).contains(&noise), "{noise}");
}

#[test]
fn one_wild_run_changes_little() {
    for beside in [&[][..], &[("loop", 1.0)]] {
        let mut lab = Lab::new(1, 0.03);
        lab.streams_and_loops();
        lab.run("stream", 1, beside, 12.0);
        assert_near(belief(&lab.fit(), "stream", "loop"), 1.05, 0.07);
        assert!(lab.fit().noise() < 0.06);
    }
}

#[test]
fn neighbours_that_came_and_went_are_told_apart() {
    let mut lab = Lab::new(2, 0.03);
    for run in 0..200 {
        let (job, length) = (run / 4, 1.0 + (run / 4) as f64);
        let [heavy, light] = [(); 2].map(|()| lab.random.random_range(0.0..1.5));
        let slowdown = combined_slowdown([(1.75, heavy), (1.05, light)]);
        lab.run("victim", job, &[("heavy", heavy), ("light", light)], length * slowdown);
    }
    assert_near(belief(&lab.fit(), "victim", "heavy"), 1.75, 0.05);
    assert_near(belief(&lab.fit(), "victim", "light"), 1.05, 0.04);
}

#[test]
fn pairs_are_learned_from_large_crowds() {
    let mut lab = Lab::new(4, 0.02);
    for run in 0..200 {
        // A batch's last jobs have few neighbours, and the others have dozens.
        let most = if run % 4 == 0 { 2.0 } else { 32.0 };
        let [heavy, light] = [(); 2].map(|()| lab.random.random_range(0.0..most));
        let slowdown = combined_slowdown([(1.4, heavy), (1.1, light)]);
        lab.run("victim", run / 4, &[("heavy", heavy), ("light", light)], 10.0 * slowdown);
    }
    assert_near(belief(&lab.fit(), "victim", "heavy"), 1.4, 0.03);
    assert_near(belief(&lab.fit(), "victim", "light"), 1.1, 0.03);
}

#[test]
fn different_jobs_are_not_compared() {
    let mut lab = Lab::new(3, 0.03);
    lab.run("app", 1, &[], 1.0);
    (0..3).for_each(|_| lab.run("app", 2, &[("other", 1.0)], 50.0));
    assert_eq!(belief(&lab.fit(), "app", "other"), Belief { mean: 0.0, deviation: IGNORANCE });
}

#[test]
fn a_job_never_seen_alone_shows_only_contrasts() {
    let mut lab = Lab::new(4, 0.03);
    for _ in 0..3 {
        lab.run("app", 1, &[("heavy", 1.0)], 18.0);
        lab.run("app", 1, &[("light", 1.0)], 10.0);
    }
    let [heavy, light] = ["heavy", "light"].map(|other| belief(&lab.fit(), "app", other));
    assert_near(Belief::exactly(heavy.mean - light.mean), 1.8, 0.08);
    assert!(light.mean.abs() < 0.1 && light.deviation > 0.12, "{light:?}");
}

#[test]
fn one_slow_run_alone_is_no_proof_of_help() {
    let mut lab = Lab::new(5, 0.05);
    lab.run("app", 1, &[], 10.7);
    for other in ["a", "b", "c"].repeat(6) {
        lab.run("app", 1, &[(other, 1.0)], 10.0);
    }
    assert!(belief(&lab.fit(), "app", "a").deviation > 0.04);
}

#[test]
fn kernels_predict_apps_that_never_met() {
    // How much each uses the processor, and memory.
    let kernels = [("kernel:compute", [0.4, 0.0]), ("kernel:memory", [0.0, 0.75])];
    let apps = [("stream", [0.0, 0.75]), ("sweep", [0.1, 0.7]), ("loop", [0.4, 0.0])];
    let slowdown = |one: [f64; 2], other: [f64; 2]| (one[0] * other[0] + one[1] * other[1]).exp();
    let mut lab = Lab::new(6, 0.03);
    for (app, uses) in apps.repeat(2) {
        lab.run(app, 1, &[], 5.0);
        for (kernel, presses) in kernels {
            lab.run(kernel, 1, &[], 1.0);
            lab.run(kernel, 1, &[(app, 1.0)], slowdown(uses, presses));
            lab.run(app, 1, &[(kernel, 1.0)], 5.0 * slowdown(uses, presses));
        }
    }
    let slowdowns = lab.fit();
    assert_near(belief(&slowdowns, "stream", "sweep"), slowdown(apps[0].1, apps[1].1), 0.15);
    assert_near(belief(&slowdowns, "stream", "loop"), 1.0, 0.08);
}

#[test]
fn strangers_are_doubted_and_failures_remembered() {
    let mut lab = Lab::new(7, 0.03);
    lab.streams_and_loops();
    lab.run("loop", 2, &[("hog", 1.0)], f64::INFINITY);
    let slowdowns = lab.fit();
    assert_eq!(belief(&slowdowns, "loop", "hog").mean, f64::INFINITY);
    assert!(belief(&slowdowns, "new", "stream").deviation > 0.15);
    let on = |machine| slowdowns.belief(Pair { victim: "stream", neighbour: "stream", machine });
    assert_eq!(on(None), on(Some("here")));
    assert!(on(Some("there")).deviation > 0.15 && on(Some("there")).mean > 0.3);

    lab.run("loop", 2, &[("hog", 1.0)], 3.0);
    assert!(belief(&lab.fit(), "loop", "hog").mean.is_finite());
}

#[test]
fn a_neighbour_stands_out_from_hundreds_that_only_passed_by() {
    let mut lab = Lab::new(0, 0.02);
    let names: Vec<String> = (0..900).map(|number| format!("other{number}")).collect();
    for (run, passers) in names.chunks(30).enumerate() {
        let mut beside = vec![("bully", (run % 2) as f64)];
        beside.extend(passers.iter().map(|name| (name.as_str(), 0.03)));
        lab.run("victim", 1, &beside, [2.0, 3.6][run % 2]);
    }
    (0..3).for_each(|_| lab.run("victim", 1, &[], 2.0));
    let slowdowns = lab.fit();
    assert!(slowdowns.apps.len() < 40);
    assert_near(belief(&slowdowns, "victim", "bully"), 1.8, 0.15);
}
