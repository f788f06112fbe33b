use std::collections::BTreeSet;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::super::{Candidate, Host, RunningJob, Site};
use super::*;
use crate::learn::{Knowledge, Trust};
use crate::model::{
    AppId, Bytes, Cache, Cluster, Cores, Fingerprint, IdVec, Job, JobId, Kernel, MachineId,
    Measurement, Names, Neighbour, Node, Objective, Predictions, Widths,
};
use crate::policy::Task;
use crate::policy::place::seating::Stake;

const MACHINES: usize = 3;
/// Of three apps on three machines.
const SPEEDS: [[f64; MACHINES]; 3] = [[4.0, 2.0, 1.0], [9.0, 3.0, 2.0], [3.0, 2.0, 2.0]];

/// Apps and machines are named by their numbers. Job `n` is of app `n`.
struct World {
    jobs: IdVec<JobId, Job>,
    predictions: Predictions,
}

fn row(app: usize, machine: usize, beside: Option<&str>, seconds: f64) -> Measurement {
    let neighbour = |app: &str| Neighbour { app: app.to_owned(), presence: 1.0 };
    Measurement {
        app: app.to_string(),
        machine: Some(machine.to_string()),
        beside: beside.map(neighbour).into_iter().collect(),
        seconds: Some(Seconds(seconds)),
        ..Measurement::default()
    }
}

fn cells() -> impl Iterator<Item = (usize, usize, f64)> {
    let seconds = |(app, machine): (usize, usize)| (app, machine, 36.0 / SPEEDS[app][machine]);
    (0..3).flat_map(|app| (0..MACHINES).map(move |machine| (app, machine))).map(seconds)
}

fn alone() -> Vec<Measurement> {
    cells().map(|(app, machine, seconds)| row(app, machine, None, seconds)).collect()
}

fn with_pairs(slowdown: impl Fn(usize, usize) -> f64) -> Vec<Measurement> {
    let mut rows = alone();
    for ((app, machine, seconds), other) in
        cells().flat_map(|cell| [0, 1, 2].map(|other| (cell, other)))
    {
        rows.push(row(app, machine, Some(&other.to_string()), seconds * slowdown(app, other)));
    }
    rows
}

fn site(host: usize, machine: u32, cores: u32) -> Site {
    Site { host, machine: MachineId(machine), free: Cores(cores), cache: Cache::Shared }
}

fn host(running_jobs: &[u32]) -> Host {
    let running_job = |&app| RunningJob {
        app: AppId(app),
        machine: MachineId(0),
        stake: Stake::of(&Job::new(AppId(app), Fingerprint(0))),
        seconds: Seconds(5.0),
    };
    Host {
        memory: Bytes::UNLIMITED,
        size: Bytes::UNLIMITED,
        slots: usize::MAX,
        running_jobs: running_jobs.iter().map(running_job).collect(),
    }
}

impl World {
    fn new(rows: Vec<Measurement>) -> Self {
        let mut apps: Names<AppId> = Names::default();
        let job = |app: u64| Job::new(apps.intern(&app.to_string()), Fingerprint(app));
        let jobs: IdVec<JobId, Job> = (0..3).map(job).collect();
        let node = |machine: usize| Node { machine: machine.to_string(), ..Node::default() };
        let cluster = Cluster::new((0..MACHINES).map(node).collect());
        let predictions = Knowledge::new(&jobs, &apps, &cluster, rows, Trust::Given).predictions();
        Self { jobs, predictions }
    }

    fn candidate(&self, app: u32, cores: u32) -> Candidate<'_> {
        let job = &self.jobs[JobId(app)];
        let task =
            |machine| Task::new(JobId(app), job, self.predictions.expect(job, MachineId(machine)));
        Candidate {
            tasks: (0..MACHINES as u32).map(task).collect(),
            widths: Widths::exactly(Cores(cores)),
            least: Cores(cores),
            memory: Bytes(0),
            least_memory: Bytes(0),
            machine: None,
        }
    }

    fn problem<'all>(
        &'all self,
        sites: &'all [Site],
        hosts: &'all [Host],
        candidates: &'all [Candidate<'all>],
    ) -> Problem<'all> {
        let predictions = &self.predictions;
        Problem { sites, hosts, candidates, predictions, objective: Objective::Slowdown, seed: 1 }
    }
}

/// Each candidate's site, counted from 1.
fn shown(sites: impl IntoIterator<Item = Option<usize>>) -> String {
    sites
        .into_iter()
        .map(|site| site.map_or("-".to_owned(), |site| (site + 1).to_string()))
        .collect()
}

fn seated(method: Method, problem: &Problem<'_>) -> String {
    shown(method.seat(problem).into_iter().map(|seat| Some(seat?.site)))
}

fn listed(problem: &Problem<'_>, cap: usize) -> Vec<String> {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    columns::list(&mut Arrangement::new(problem), cap, &mut random).into_iter().map(shown).collect()
}

#[test]
fn the_worked_example_on_one_chip() {
    let world = World::new(alone());
    let (sites, hosts) = ([0, 1, 2].map(|machine| site(0, machine, 1)), [host(&[])]);
    let candidates = [0, 1, 2].map(|app| world.candidate(app, 1));
    let problem = world.problem(&sites, &hosts, &candidates);
    assert_eq!(listed(&problem, 6), ["123", "132", "213", "231", "312", "321"]);
    assert_eq!(seated(Method::Mage, &problem), "213");
    assert_eq!(seated(Method::Greedy, &problem), "123");
    assert_eq!(seated(Method::SmallestFirst, &problem), "321");
    for (seat, seconds) in Method::Mage.seat(&problem).into_iter().zip([18.0, 4.0, 18.0]) {
        assert!((seat.unwrap().estimate.unwrap().0 - seconds).abs() < 1e-9);
    }
}

#[test]
fn equal_nodes_are_merged_and_many_placements_are_sampled() {
    let world = World::new(alone());
    let (sites, hosts) = ([0, 1, 2, 3].map(|host| site(host, 0, 2)), [0; 4].map(|_| host(&[])));
    let candidates = [0, 1, 2].map(|app| world.candidate(app, 1));
    let problem = world.problem(&sites, &hosts, &candidates);
    assert_eq!(listed(&problem, 4), ["112", "121", "122", "123"]);
    let sample = listed(&problem, 3);
    assert!(sample.len() <= 3 && !sample.concat().contains('-'), "{sample:?}");
    assert_eq!(seated(Method::Greedy, &problem), "123");
}

#[test]
fn an_arrival_keeps_away_from_a_resident_that_it_would_fight() {
    let pairs = with_pairs(|app, other| if app + other == 0 { 2.0 } else { 1.0 });
    let beside_kernel = cells().map(|(app, machine, seconds)| {
        row(app, machine, Some(Kernel::Memory.app()), seconds * if app == 0 { 2.0 } else { 1.0 })
    });
    let kernels = alone().into_iter().chain(beside_kernel).collect();
    let paragons = [Method::Paragon, Method::ParagonPie, Method::ParagonParagon];
    for (rows, methods) in [(pairs, &[Method::Mage, Method::Paragon][..]), (kernels, &paragons)] {
        let world = World::new(rows);
        let (sites, hosts) = ([site(0, 0, 1), site(1, 0, 1)], [host(&[0]), host(&[1])]);
        let candidates = [world.candidate(0, 1)];
        let problem = world.problem(&sites, &hosts, &candidates);
        assert_eq!(seated(Method::Greedy, &problem), "1");
        methods.iter().for_each(|&method| assert_eq!(seated(method, &problem), "2", "{method:?}"));
    }
}

#[test]
fn every_method_gives_a_placement_that_can_run() {
    let mut rows = with_pairs(|app, other| match (app, other) {
        (0, 2) => f64::INFINITY,
        _ => 1.0 + 0.1 * (app * other) as f64,
    });
    rows.retain(|row| (row.app.as_str(), row.machine.as_deref()) != ("1", Some("2")));
    rows.push(row(1, 2, None, f64::INFINITY));
    let world = World::new(rows);
    for seed in 0..30 {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let (mut sites, mut hosts) = (Vec::new(), Vec::new());
        for index in 0..random.random_range(1..=3) {
            let first = random.random_range(0..3);
            for machine in first..=random.random_range(first..3).min(first + 1) {
                sites.push(site(index, machine, random.random_range(1..=3)));
            }
            hosts.push(Host {
                memory: Bytes(random.random_range(3..=6)),
                slots: random.random_range(0..=4),
                ..host(&[random.random_range(0..3)][..random.random_range(0..=1)])
            });
        }
        let candidates = Vec::from_iter((0..=seed % 4).map(|_| Candidate {
            memory: Bytes(random.random_range(0..=3)),
            machine: random.random_ratio(1, 4).then(|| MachineId(random.random_range(0..3))),
            ..world.candidate(random.random_range(0..3), random.random_range(1..=2))
        }));
        let problem = Problem { seed, ..world.problem(&sites, &hosts, &candidates) };
        for method in Method::all() {
            let seats = method.seat(&problem);
            assert!(can_run(&problem, &seats), "{method:?}, seed {seed}: {seats:?}");
            let is_any_seated = |method: Method| method.seat(&problem).iter().any(Option::is_some);
            assert_eq!(seats.iter().any(Option::is_some), is_any_seated(Method::Greedy));
        }
    }
}

/// App 0 cannot run beside app 2, nor app 1 on machine 2.
fn can_run(problem: &Problem<'_>, seats: &[Option<Seat>]) -> bool {
    let taken = problem
        .candidates
        .iter()
        .zip(seats)
        .filter_map(|(candidate, seat)| Some((candidate, (*seat)?.site)));
    let suits = |(index, site): (usize, &Site)| {
        let mut guests = taken.clone().filter(|&(_, seat)| seat == index).map(|(guest, _)| guest);
        guests.clone().map(|guest| guest.least).sum::<Cores>() <= site.free
            && guests.all(|guest| {
                guest.machine.is_none_or(|only| only == site.machine)
                    && (guest.task().job.app, site.machine) != (AppId(1), MachineId(2))
            })
    };
    let holds = |(index, host): (usize, &Host)| {
        let guests = taken.clone().filter(|&(_, seat)| problem.sites[seat].host == index);
        let running_jobs = host.running_jobs.iter().map(|running_job| running_job.app);
        let apps = BTreeSet::from_iter(
            guests.clone().map(|(guest, _)| guest.task().job.app).chain(running_jobs),
        );
        guests.clone().count() <= host.slots
            && guests.map(|(guest, _)| guest.memory).sum::<Bytes>() <= host.memory
            && !(apps.contains(&AppId(0)) && apps.contains(&AppId(2)))
    };
    let is_sensible = |seat: &Seat| seat.estimate.is_none_or(|time| time.0.is_normal());
    problem.sites.iter().enumerate().all(suits)
        && problem.hosts.iter().enumerate().all(holds)
        && seats.iter().flatten().all(is_sensible)
}
