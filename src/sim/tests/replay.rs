//! Waiting lines and sharing, against examples worked by hand and a second-by-second simulation.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::sync::Arc;

use proptest::prelude::*;

use super::{cluster, seeded};
use crate::model::*;
use crate::policy::order::Passing::{self, Conservative, Easy, Never, ShortestFirst};
use crate::scheduler::Settings;
use crate::sim::replay::{Replay, Sharing, fit};
use crate::sim::summary::Summary;
use crate::sim::{Noise, Observer, Schedule};

/// Submission, cores, run time and estimate.
type Line = (u32, u32, u32, u32);

fn log(lines: &[Line]) -> Log {
    let job = |&(submit, cores, run, estimate): &Line| LoggedJob {
        number: 0,
        submit: Seconds(submit.into()),
        wait: None,
        run: Seconds(run.into()),
        estimate: Seconds(estimate.into()),
        cores: Cores(cores),
        requested: Cores(cores),
        nodes: None,
        memory: Bytes::ZERO,
        gpus: 0,
        user: UserId(0),
        program: ProgramId(0),
        partition: None,
    };
    Log { jobs: lines.iter().map(job).collect(), ..Log::default() }
}

fn run(replay: Replay<'_>, passing: Passing, exclusive: bool) -> (Schedule, Summary) {
    let settings = Settings { line: Some(passing), exclusive, ..Settings::default() };
    replay.run(
        settings,
        Noise::default(),
        Observer { keeps_nodes: true, keeps_actions: false, on_progress: &|_| {} },
    )
}

fn starts(log: &Log, cluster: &Cluster, passing: Passing) -> Vec<u32> {
    let (schedule, _) = run(
        Replay { log, cluster, sharing: None, failures: &crate::sim::Failures::None },
        passing,
        false,
    );
    schedule.bookings.values().map(|booking| booking.start.0 as u32).collect()
}

#[test]
fn the_three_rules_differ_in_whom_a_job_may_delay() {
    // The last job fits beside the first and the second, but would keep the third from the whole machine.
    let log = log(&[(0, 6, 10, 10), (1, 8, 10, 10), (2, 10, 10, 10), (3, 2, 50, 50), (4, 2, 5, 5)]);
    assert_eq!(starts(&log, &cluster(&[10]), Never), [0, 10, 20, 30, 30]);
    assert_eq!(starts(&log, &cluster(&[10]), Easy), [0, 10, 53, 3, 4]);
    assert_eq!(starts(&log, &cluster(&[10]), Conservative), [0, 10, 20, 30, 4]);
}

#[test]
fn the_shortest_job_gets_the_first_chance_to_pass() {
    let log =
        log(&[(0, 2, 100, 100), (0, 2, 10, 10), (1, 4, 10, 10), (2, 2, 50, 50), (3, 2, 5, 5)]);
    assert_eq!(starts(&log, &cluster(&[4]), Easy), [0, 0, 100, 10, 60]);
    assert_eq!(starts(&log, &cluster(&[4]), ShortestFirst), [0, 0, 100, 15, 10]);
}

#[test]
fn a_job_that_needs_a_whole_node_is_not_starved_by_scattered_cores() {
    let mut log =
        log(&[(0, 3, 10, 10), (0, 3, 90, 90), (1, 4, 5, 5), (2, 1, 99, 99), (3, 1, 99, 99)]);
    log.jobs.iter_mut().for_each(|job| job.nodes = NonZeroU32::new(1));
    for passing in [Easy, ShortestFirst, Conservative] {
        assert_eq!(starts(&log, &cluster(&[4, 4]), passing)[2], 10, "{passing:?}");
    }
}

#[test]
fn a_full_partition_holds_up_no_other() {
    let (mut log, mut cluster) =
        (log(&[(0, 4, 10, 10), (1, 4, 10, 10), (2, 4, 99, 99)]), cluster(&[4, 4]));
    for (node, name) in cluster.nodes.values_mut().zip(["a", "b"]) {
        node.partitions = vec![name.to_owned()];
    }
    for (job, name) in log.jobs.iter_mut().zip(["a", "a", "b"]) {
        job.partition = Some(cluster.partitions.intern(name));
    }
    for passing in [Never, Easy, Conservative] {
        assert_eq!(starts(&log, &cluster, passing), [0, 10, 2]);
    }
}

#[test]
fn a_job_with_gpus_takes_as_many_nodes_as_it_needs_here() {
    for (cores, nodes, expected) in
        [(&[16][..], 1, 1), (&[16], 2, 1), (&[16, 16], 0, 1), (&[16, 16], 2, 2), (&[4, 4], 1, 2)]
    {
        let (mut log, mut cluster) = (log(&[(0, 8, 10, 10)]), cluster(cores));
        cluster.nodes.values_mut().for_each(|node| node.gpus = 2);
        (log.jobs[0].gpus, log.jobs[0].nodes) = (2, NonZeroU32::new(nodes));
        assert_eq!(fit(&mut log, &cluster), [], "{nodes} of {cores:?}");
        assert_eq!(log.jobs[0].nodes, NonZeroU32::new(expected));
    }
}

#[test]
fn a_job_that_does_not_divide_among_its_nodes_holds_only_its_own_cores() {
    let mut log = log(&[(0, 5, 10, 10), (1, 3, 10, 10)]);
    log.jobs[0].nodes = NonZeroU32::new(4);
    assert_eq!(starts(&log, &cluster(&[2, 2, 2, 2]), Easy), [0, 1]);
}

#[test]
fn a_job_with_absurd_memory_is_too_large() {
    let (mut log, mut cluster) = (log(&[(0, 1, 10, 10)]), cluster(&[4]));
    (log.jobs[0].memory, cluster.nodes[NodeId(0)].memory) = (Bytes(1 << 62), Bytes(1 << 30));
    assert_eq!(fit(&mut log, &cluster).len(), 1);
}

#[test]
fn a_job_that_takes_no_time_has_a_reservation_too() {
    // The third may not delay the second, so it has no right to the cores that the last can use.
    let first = log(&[(0, 3, 10, 10), (1, 7, 0, 0), (2, 5, 50, 50), (3, 3, 1, 1)]);
    assert_eq!(starts(&first, &cluster(&[8]), Conservative), [0, 10, 10, 3]);
    let behind = log(&[(0, 4, 10, 10), (1, 5, 10, 10), (2, 8, 0, 0), (3, 2, 50, 50)]);
    assert_eq!(starts(&behind, &cluster(&[8]), Conservative), [0, 10, 20, 20]);
}

fn sharing(jobs: usize, slowdown: f64) -> Sharing {
    let mut truth = Predictions::default();
    truth.set_interference(MachineId(0), Arc::new(Interference::new(&[AppId(0)], |_, _| slowdown)));
    Sharing { apps: 1, mapped: vec![Some(AppId(0)); jobs], truth, known: Predictions::default() }
}

#[test]
fn a_job_on_two_nodes_goes_at_the_pace_of_the_shared_one() {
    let (log, cluster) = (log(&[(0, 6, 100, 110), (0, 2, 40, 99)]), cluster(&[4, 4]));
    let (schedule, summary) = run(
        Replay {
            log: &log,
            cluster: &cluster,
            sharing: Some(&sharing(2, 1.5)),
            failures: &crate::sim::Failures::None,
        },
        Easy,
        false,
    );
    // Both do 40 s of work in 60 s, and then the first has 60 s left.
    assert_eq!(
        Vec::from_iter(schedule.bookings.values().map(|booking| booking.end.0)),
        [120.0, 60.0]
    );
    assert_eq!(summary.figures.over_limit, 1.0);
}

/// The rules as their authors state them, applied to a table of free cores for every second.
fn second_by_second(lines: &[Line], cores: u32, passing: Passing) -> Vec<u32> {
    let mut starts: Vec<Option<u32>> = vec![None; lines.len()];
    for now in 0.. {
        let started =
            || lines.iter().zip(&starts).filter_map(|(line, start)| Some((line, (*start)?)));
        if started().count() == lines.len() {
            break;
        }
        if !started().any(|(line, start)| start + line.2 == now)
            && lines.iter().all(|line| line.0 != now)
        {
            continue;
        }
        let mut free = vec![cores; 1200];
        for (line, start) in started().filter(|(line, start)| start + line.2 > now) {
            free[..(start + line.3 - now) as usize].iter_mut().for_each(|free| *free -= line.1);
        }
        let mut reservations = 0;
        for (&(_, width, _, estimate), start) in
            lines.iter().zip(&mut starts).filter(|(line, start)| line.0 <= now && start.is_none())
        {
            let delay = free
                .windows(estimate as usize)
                .position(|span| span.iter().all(|&free| free >= width))
                .unwrap();
            if delay == 0 || reservations == 0 || passing == Conservative {
                free[delay..][..estimate as usize].iter_mut().for_each(|free| *free -= width);
            }
            reservations += u32::from(delay > 0);
            *start = (delay == 0).then_some(now);
            if delay > 0 && passing == Never {
                break;
            }
        }
    }
    starts.into_iter().flatten().collect()
}

fn any_lines(most_cores: u32, most_jobs: usize, scale: u32) -> impl Strategy<Value = Vec<Line>> {
    prop::collection::vec(
        (0..40 * scale, 1..=most_cores, 1..15 * scale, 0..10 * scale),
        1..most_jobs,
    )
    .prop_map(|mut lines| {
        lines.sort_unstable_by_key(|line| line.0);
        lines
            .into_iter()
            .map(|(submit, cores, run, slack)| (submit, cores, run, run + slack))
            .collect()
    })
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn each_rule_gives_the_starts_of_a_plain_simulation(lines in any_lines(8, 12, 4)) {
        for passing in [Never, Easy, Conservative] {
            let expected = second_by_second(&lines, 8, passing);
            // Which of two events at one time comes first is a convention, and not part of the rules.
            let ends: BTreeSet<u32> = lines.iter().zip(&expected).map(|(line, start)| start + line.2).collect();
            prop_assume!(ends.len() == lines.len() && lines.iter().all(|line| !ends.contains(&line.0)));
            prop_assert_eq!(&starts(&log(&lines), &cluster(&[8]), passing), &expected, "{:?}", passing);
            prop_assert_eq!(&starts(&log(&lines), &cluster(&[3, 4, 1]), passing), &expected, "{:?} on nodes", passing);
        }
    }

    #[test]
    fn nothing_is_granted_twice_or_early_and_work_is_conserved(
        lines in any_lines(12, 20, 1),
        demands in prop::collection::vec((0_u32..4, 0_u64..20, 0_u32..5, 0_u32..6), 20),
        passing in prop::sample::select(vec![Never, Easy, ShortestFirst, Conservative]),
        exclusive: bool,
        slowdown in prop::sample::select(vec![1.0, 1.6]),
    ) {
        let (mut log, mut cluster) = (log(&lines), cluster(&[4, 4, 2, 6]));
        for (node, (gpus, partition)) in cluster.nodes.values_mut().zip([(2, "a"), (0, "a"), (1, "b"), (0, "b")]) {
            (node.memory, node.gpus, node.partitions) = (Bytes(1200), gpus, vec![partition.to_owned()]);
            cluster.partitions.intern(partition);
        }
        for (job, (nodes, memory, gpus, partition)) in log.jobs.iter_mut().zip(demands) {
            job.cores = Cores(job.cores.0.next_multiple_of(nodes.max(1)));
            (job.nodes, job.memory) = (NonZeroU32::new(nodes), Bytes(memory * 20 * u64::from(job.cores.0)));
            job.gpus = gpus.saturating_sub(3) * nodes;
            job.partition = (partition < 2).then_some(PartitionId(partition));
            // Some jobs outrun their estimate.
            job.estimate = job.estimate.min(Seconds(12.0));
        }
        fit(&mut log, &cluster);
        let sharing = sharing(log.jobs.len(), slowdown);
        let (schedule, _) = run(Replay { log: &log, cluster: &cluster, sharing: Some(&sharing), failures: &crate::sim::Failures::None }, passing, exclusive);

        let placed = || log.jobs.iter().zip(schedule.bookings.values());
        let on = |node: NodeId, time: f64| {
            let running = placed().filter(move |(_, booking)| (booking.start.0..booking.end.0).contains(&time));
            let shares = running.flat_map(|(job, booking)| schedule.shares(booking).iter().map(move |&share| (job, share)));
            shares.filter(move |&(_, (there, _))| there == node).map(|(job, (_, cores))| (job, cores.as_f64()))
        };
        let mut times: Vec<f64> = placed().flat_map(|(_, booking)| [booking.start.0, booking.end.0]).collect();
        times.sort_by(f64::total_cmp);
        let spans = || times.windows(2).filter(|pair| pair[1] > pair[0] + 1e-9).map(|pair| ((pair[0] + pair[1]) / 2.0, pair[1] - pair[0]));
        for ((id, node), (time, _)) in cluster.nodes.iter().flat_map(|node| spans().map(move |span| (node, span))) {
            let held = |of: fn(&LoggedJob) -> f64| on(id, time).map(|(job, cores)| of(job) * cores / job.cores.as_f64()).sum::<f64>() - 1e-9;
            prop_assert!(held(|job| job.cores.as_f64()) <= node.cores.as_f64());
            prop_assert!(held(|job| job.memory.0 as f64) <= node.memory.0 as f64 && held(|job| job.gpus.into()) <= node.gpus.into());
            prop_assert!(on(id, time).all(|(job, _)| job.partition.is_none_or(|asked| node.partitions[0] == cluster.partitions[asked])));
            prop_assert!(!exclusive || on(id, time).count() <= 1);
        }
        for (job, booking) in placed() {
            let shares = schedule.shares(booking);
            prop_assert!(booking.start >= job.submit && booking.status == Status::Succeeded);
            prop_assert_eq!(shares.iter().map(|&(_, cores)| cores).sum::<Cores>(), job.cores);
            prop_assert!(job.nodes.is_none_or(|nodes| nodes.get() as usize == shares.len()));
            let speed = |time: f64| {
                let of_part = |&(node, own): &(NodeId, Cores)| {
                    let others = on(node, time).map(|(_, cores)| cores).sum::<f64>() - own.as_f64();
                    1.0 - (1.0 - 1.0 / slowdown) * others / (cluster.nodes[node].cores - own).as_f64().max(1.0)
                };
                shares.iter().map(of_part).fold(1.0, f64::min)
            };
            let during = spans().filter(|&(time, _)| (booking.start.0..booking.end.0).contains(&time));
            let work: f64 = during.map(|(time, length)| length * speed(time)).sum();
            prop_assert!((work - job.run.0).abs() < 1e-6, "{work} of {:?}", job.run);
        }
    }
}
