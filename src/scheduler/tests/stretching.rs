//! A first run: jobs with more threads than cores, and what running jobs teach waiting ones.

use super::rig::{Behaviour, Rig, Run};
use crate::learn::{Trust, fit_profile};
use crate::model::{Action, Bytes, Cores, JobId, MachineId, Measurement, RegrantCause, Widths};

fn threaded(seconds: f64) -> Behaviour {
    Behaviour { sleeps: true, ..Behaviour::busy(seconds) }
}

fn rig(cores: u32, jobs: impl IntoIterator<Item = Behaviour>) -> Rig {
    let mut rig = Rig::new(cores);
    rig.settings.ramp_up = false;
    jobs.into_iter().for_each(|job| _ = rig.add("app", job));
    rig
}

fn causes(run: &Run, job: JobId) -> Vec<RegrantCause> {
    let cause = |(_, action): &(f64, Action)| match action {
        Action::Regrant { cause, .. } => Some(*cause),
        _ => None,
    };
    run.about(job).filter_map(cause).collect()
}

#[test]
fn a_long_job_takes_over_the_cores_of_a_short_one() {
    let run = rig(2, [threaded(20.0), threaded(2.0)]).run();
    assert!((run.makespan() - 11.0).abs() < 0.1, "{}", run.makespan());
}

#[test]
fn a_stretched_job_teaches_the_cores_that_it_had() {
    let run = rig(8, [40.0, 4.0, 4.0, 4.0].map(threaded)).run();
    let (lesson, start) = (run.lesson(JobId(0)).unwrap(), run.start(JobId(0)).1);
    assert!(start.width > start.held && causes(&run, JobId(0)).contains(&RegrantCause::Lent));
    let cores = lesson.held.unwrap_or(lesson.width.as_f64());
    assert!((cores * lesson.seconds.unwrap().0 / 40.0 - 1.0).abs() < 0.06, "{lesson:?}");
    assert_eq!(lesson.room, None);
}

#[test]
fn a_job_that_fills_its_part_of_the_memory_gets_no_more_threads_than_cores() {
    let mut rig = rig(8, [40.0, 4.0, 4.0, 4.0].map(threaded));
    rig.jobs.values_mut().for_each(|job| job.memory = Some(Bytes::gibibytes(6)));
    let run = rig.run();
    let start = run.start(JobId(0)).1;
    assert_eq!((start.width, start.held), (Cores(2), Cores(2)));
}

#[test]
fn running_jobs_show_waiting_ones_that_their_app_does_not_scale() {
    let width_of_last = |job: Behaviour| {
        let mut rig = rig(16, []);
        let gate = rig.add("gate", Behaviour { threads: Some(1), ..Behaviour::busy(3.0) });
        rig.jobs[gate].widths = Widths::exactly(Cores::ONE);
        let first = rig.add("app", job);
        rig.jobs[first].widths = Widths::exactly(Cores(8));
        rig.jobs[first].may_stretch = false;
        let last = rig.add("app", job);
        rig.jobs[last].after = vec![gate];
        let rival = rig.add("rival", threaded(100.0));
        rig.jobs[rival].after = vec![gate];
        let run = rig.run();
        assert!(run.start(last).0 < run.end(first));
        run.start(last).1.granted()
    };
    let scaling = width_of_last(threaded(100.0));
    let flat = width_of_last(Behaviour { useful: Some(1.0), ..threaded(100.0) });
    assert!(flat <= Cores(3) && flat < scaling, "{flat} and {scaling}");
}

#[test]
fn an_app_that_turned_out_to_start_ranks_is_not_stretched_again() {
    let mut rig =
        rig(8, [40.0, 4.0, 4.0, 4.0].map(|it| Behaviour { has_ranks: true, ..threaded(it) }));
    let first = rig.run();
    assert!(first.start(JobId(0)).1.own.is_some());
    let app = rig.jobs[JobId(0)].app;
    let lesson = first.lesson(JobId(0)).unwrap();
    let row = Measurement {
        seconds: lesson.seconds,
        held: lesson.held,
        cores: Some(lesson.width),
        ..Measurement::default()
    };
    let profile = fit_profile(&[&row], true, Trust::Learned);
    assert_eq!(profile.curve, None);
    rig.predictions.insert(app, MachineId(0), profile.into());
    let second = rig.run();
    assert!(rig.jobs.ids().all(|job| second.start(job).1.own.is_none()));
}
