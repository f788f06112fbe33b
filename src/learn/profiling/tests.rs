//! The profiler against a made-up machine whose truth is known.

use std::collections::BTreeSet;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{Profiler, Timeline, Trial};
use crate::learn::{Knowledge, Pair, Trust};
use crate::model::*;

struct World {
    jobs: IdVec<JobId, Job>,
    apps: Names<AppId>,
    cluster: Cluster,
}

impl World {
    /// Every job takes a second, and streams slow each other 1.7 times.
    fn new(cores: u32, apps: &[&str]) -> Self {
        let (mut jobs, mut names): (IdVec<JobId, Job>, Names<AppId>) = Default::default();
        for app in apps {
            jobs.push(Job::new(names.intern(app), Fingerprint(jobs.len() as u64)));
        }
        let node = Node {
            name: "n".into(),
            machine: "m".into(),
            cores: Cores(cores),
            memory: Bytes::gibibytes(8),
            ..Node::default()
        };
        Self { jobs, apps: names, cluster: Cluster::new(vec![node]) }
    }

    fn profile(&self, seed: u64, budget: Option<f64>) -> (Knowledge, Vec<Trial>, Seconds) {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let cores = self.cluster.nodes[NodeId(0)].cores;
        let mut profiler = Profiler::new(
            &self.jobs,
            &BTreeSet::new(),
            &self.apps,
            ("m", cores),
            budget.map(Seconds),
        );
        let (mut rows, mut trials, mut spent) = (Vec::new(), Vec::new(), Seconds::ZERO);
        loop {
            let knowledge =
                Knowledge::new(&self.jobs, &self.apps, &self.cluster, rows.clone(), Trust::Learned);
            let Some(trial) = profiler.next(knowledge.slowdowns(), spent) else {
                return (knowledge, trials, spent);
            };
            let mut longest = Seconds::ZERO;
            for part in &trial.parts {
                let app = |job: JobId| self.jobs[job].app;
                let others = trial.parts.iter().filter(|other| other.job != part.job);
                let mut lesson = Lesson {
                    held: None,
                    job: part.job,
                    machine: MachineId(0),
                    ways: None,
                    width: part.width,
                    beside: others.map(|other| (app(other.job), 1.0)).collect(),
                    seconds: None,
                    load: Some(1.0),
                    room: None,
                    peak_memory: Bytes::ZERO,
                };
                let mut row = lesson.measurement(&self.jobs[part.job], &self.apps, "m");
                row.beside.extend(trial.kernel.map(|(kernel, threads)| Neighbour {
                    app: kernel.app().into(),
                    presence: threads.as_f64(),
                }));
                let streams = |name: &str| name == "stream" || name == Kernel::Memory.app();
                let pair = |other: &Neighbour| {
                    (
                        if streams(&row.app) && streams(&other.app) { 1.7 } else { 1.0 },
                        other.presence,
                    )
                };
                let seconds = Seconds(
                    combined_slowdown(row.beside.iter().map(pair))
                        * random.random_range(0.95..1.05),
                );
                (row.seconds, lesson.seconds, longest) =
                    (Some(seconds), Some(seconds), longest.max(seconds));
                profiler.note_success(part.job, Some(&lesson), Timeline::default());
                rows.push(row);
            }
            spent += longest;
            trials.push(trial);
        }
    }
}

#[test]
fn the_default_budget_finds_the_pair_that_matters_and_no_other() {
    let world = World::new(2, &["stream", "stream", "loop", "loop"]);
    for seed in 0..8 {
        let (knowledge, _, spent) = world.profile(seed, None);
        let acts_on =
            |victim, neighbour| knowledge.acts_on(Pair { victim, neighbour, machine: Some("m") });
        assert!(spent > Seconds(15.0) && spent < Seconds(21.0), "{spent}");
        assert!(acts_on("stream", "stream") && acts_on("stream", "kernel:memory"), "seed {seed}");
        assert!(
            !acts_on("loop", "loop") && !acts_on("loop", "stream") && !acts_on("stream", "loop"),
            "seed {seed}"
        );
    }
}

#[test]
fn a_pair_that_decides_the_batch_comes_before_kernels_that_do_not() {
    let world = World::new(2, &["stream", "stream", "loop", "loop"]);
    let (_, trials, spent) = world.profile(0, Some(8.0));
    assert!(spent <= Seconds(8.0));
    assert!(
        trials
            .iter()
            .any(|trial| Vec::from_iter(trial.parts.iter().map(|part| part.job.0)) == [0, 1])
    );
    assert!(
        trials.iter().all(|trial| trial.kernel.is_none_or(|(kernel, _)| kernel != Kernel::Network))
    );
}

#[test]
fn jobs_run_together_only_if_they_could_in_the_batch() {
    let mut world = World::new(8, &["make", "stream", "loop", "stream"]);
    world.jobs[JobId(1)].after = vec![JobId(0)];
    world.jobs[JobId(2)].after = vec![JobId(1)];
    let (_, trials, _) = world.profile(0, Some(100.0));
    let casts: Vec<Vec<u32>> =
        trials.iter().map(|trial| trial.parts.iter().map(|part| part.job.0).collect()).collect();
    let first = |job: u32| casts.iter().position(|cast| cast.contains(&job)).unwrap();
    assert!(first(0) < first(1) && first(1) < first(2));
    assert!(casts.iter().any(|cast| cast.len() > 1));
    assert!(casts.iter().all(|cast| cast.iter().filter(|&&job| job < 3).count() <= 1), "{casts:?}");
}

#[test]
fn one_core_leaves_only_runs_alone() {
    let (_, trials, _) = World::new(1, &["stream", "stream"]).profile(0, None);
    assert!(
        !trials.is_empty()
            && trials.iter().all(|trial| trial.parts.len() == 1 && trial.kernel.is_none())
    );
}

#[test]
fn slowdowns_are_fitted_only_for_apps_that_are_paired_or_were_profiled() {
    let names: Vec<String> = (0..140).map(|number| format!("app{number}")).collect();
    let world = World::new(2, &Vec::from_iter(names.iter().map(String::as_str)));
    let runs = |app: &str, neighbour: &str, seconds| {
        let alone =
            Measurement { app: app.into(), seconds: Some(Seconds(1.0)), ..Measurement::default() };
        let beside = vec![Neighbour { app: neighbour.into(), presence: 1.0 }];
        let slowed = Measurement { beside, seconds: Some(Seconds(seconds)), ..alone.clone() };
        [alone.clone(), alone, slowed.clone(), slowed]
    };
    let mut rows = Vec::from_iter(names[1..138].iter().flat_map(|app| runs(app, "other", 1.0)));
    let pairs = [("app0", "other"), ("app138", "other"), ("app139", Kernel::Memory.app())];
    rows.extend(pairs.iter().flat_map(|(victim, neighbour)| runs(victim, neighbour, 2.0)));
    let knowledge = Knowledge::new(&world.jobs, &world.apps, &world.cluster, rows, Trust::Learned);
    let acts_on =
        |(victim, neighbour)| knowledge.acts_on(Pair { victim, neighbour, machine: None });
    assert_eq!(pairs.map(acts_on), [true, false, true]);
}
