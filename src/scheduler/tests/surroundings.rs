//! What the scheduler does when CPUs go, starts fail or memory runs out.

use super::rig::{Behaviour, Rig, Run};
use crate::model::{
    Action, Bytes, Cores, CpuId, Exit, JobId, Objective, Seconds, Status, Timeshare, Widths,
};
use crate::policy::order::Passing;
use crate::scheduler::{Settings, TimeshareSettings};

fn add_narrow(rig: &mut Rig, count: usize, behaviour: Behaviour) -> Vec<JobId> {
    let jobs = Vec::from_iter((0..count).map(|_| rig.add("job", behaviour)));
    for job in rig.jobs.values_mut() {
        (job.widths, job.memory) = (Widths::exactly(Cores::ONE), Some(Bytes::mebibytes(10)));
    }
    jobs
}

fn all_succeeded(run: &Run, jobs: &[JobId]) -> bool {
    jobs.iter().all(|&job| run.status(job) == Status::Succeeded)
}

fn ends(run: &Run, is_chosen: impl Fn(Exit) -> bool) -> usize {
    let is_such =
        |action: &Action| matches!(*action, Action::Conclude { exit, .. } if is_chosen(exit));
    run.actions.iter().filter(|(_, action)| is_such(action)).count()
}

/// One of each way to choose the next job.
fn disciplines() -> [Settings; 4] {
    let (plain, slice) = (Settings::default(), Seconds(0.1));
    let turns = TimeshareSettings {
        method: Timeshare::Block,
        jobs_per_core: 1,
        slice,
        is_simulated: false,
    };
    [
        plain,
        Settings { line: Some(Passing::Easy), ..plain },
        Settings { objective: Objective::Slowdown, ..plain },
        Settings { timeshare: Some(turns), ..plain },
    ]
}

#[test]
fn no_job_starts_on_a_cpu_that_is_gone_and_it_is_used_again_when_it_returns() {
    for settings in disciplines() {
        let mut rig = Rig::new(8);
        (rig.settings, rig.gone) = (settings, Some((0.5, 3.5, 4)));
        let jobs = add_narrow(&mut rig, 40, Behaviour::busy(1.0));
        let run = rig.run();
        let starts_on_first = |from: f64, to: f64| {
            let starts = jobs.iter().map(|&job| run.start(job));
            let on_first =
                starts.filter(|(_, on)| on.cpus.as_ref().unwrap().iter().next() < Some(CpuId(4)));
            on_first.filter(|(time, _)| (from..to).contains(time)).count()
        };
        assert_eq!((starts_on_first(0.5, 3.5), starts_on_first(3.5, 3.6)), (0, 4), "{settings:?}");
        assert!(all_succeeded(&run, &jobs));
    }
}

#[test]
fn a_node_that_does_not_pin_runs_fewer_jobs_on_fewer_cpus() {
    let mut rig = Rig::new(8);
    (rig.pinned, rig.gone) = (false, Some((0.0, 99.0, 6)));
    add_narrow(&mut rig, 10, Behaviour::busy(1.0));
    assert_eq!(rig.run().most_at_once, 2);
}

#[test]
fn a_job_that_is_wider_than_the_cpus_that_are_left_runs_alone() {
    let mut rig = Rig::new(4);
    rig.gone = Some((0.0, 99.0, 2));
    let jobs = add_narrow(&mut rig, 3, Behaviour::busy(1.0));
    rig.jobs.values_mut().for_each(|job| job.widths = Widths::exactly(Cores(3)));
    let run = rig.run();
    assert!(all_succeeded(&run, &jobs));
    assert_eq!(run.most_at_once, 1);
}

#[test]
fn a_start_that_fails_waits_for_an_end_and_is_no_attempt() {
    for settings in disciplines() {
        let mut rig = Rig::new(16);
        (rig.settings, rig.process_limit) = (settings, Some((99.0, 4)));
        let jobs = add_narrow(&mut rig, 20, Behaviour::busy(0.3));
        let run = rig.run();
        assert!(all_succeeded(&run, &jobs));
        let is_later =
            |action: &Action| matches!(action, Action::Start { attempt, .. } if attempt.number > 1);
        assert!(!run.actions.iter().any(|(_, action)| is_later(action)));
        assert!(ends(&run, |exit| exit == Exit::Deferred) < 30, "{settings:?}");
        assert!(run.makespan() < 20.0 * 0.3 / 3.0 + 0.4, "{settings:?}: {}", run.makespan());
    }
}

#[test]
fn the_node_fills_again_once_the_shortage_is_over() {
    for most in [0, 1] {
        let mut rig = Rig::new(8);
        rig.process_limit = Some((3.0, most));
        let jobs = add_narrow(&mut rig, 8, Behaviour::busy(60.0));
        let run = rig.run();
        assert!(all_succeeded(&run, &jobs) && run.makespan() < 65.0, "{}", run.makespan());
    }
}

#[test]
fn a_node_that_can_start_nothing_is_given_up() {
    let mut rig = Rig::new(4);
    rig.process_limit = Some((999.0, 0));
    add_narrow(&mut rig, 3, Behaviour::busy(1.0));
    let run = rig.run();
    assert!((4.0..6.0).contains(&run.makespan()));
    assert_eq!(ends(&run, |exit| exit != Exit::Deferred), 0);
}

#[test]
fn an_app_that_runs_out_of_memory_gets_more_room_at_once() {
    let mut rig = Rig::new(8);
    let jobs = add_narrow(&mut rig, 32, Behaviour { memory: (5.0, 5.0), ..Behaviour::busy(2.0) });
    rig.jobs.values_mut().for_each(|job| job.retries = 1);
    let run = rig.run();
    // Four of the first eight cannot stay.
    assert_eq!(ends(&run, |exit| matches!(exit, Exit::OutOfMemory { .. })), 4);
    assert!(all_succeeded(&run, &jobs));
    // Once one has shown what it needs, four run at a time.
    assert!(run.makespan() < 8.0 * 2.0 + 2.5, "{}", run.makespan());
}
