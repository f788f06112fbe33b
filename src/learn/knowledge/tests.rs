use super::*;
use crate::model::{Cores, Fingerprint};

const APPS: [&str; 3] = ["solver", "stream", "render"];

/// The first two jobs are of the first app, and the first node is of a machine of its own.
fn world() -> (IdVec<JobId, Job>, Names<AppId>, Vec<Node>) {
    let mut apps = Names::default();
    let job = |(number, app): (u64, usize)| Job {
        scalable: true,
        work: (app == 1).then_some(2.0),
        input: (app == 0).then_some(Bytes(1000 * number)),
        ..Job::new(apps.intern(APPS[app]), Fingerprint(number))
    };
    let jobs = (1..).zip([0, 0, 1, 2, 1, 0]).map(job).collect();
    let node = |machine: &str| Node {
        machine: machine.to_owned(),
        capacities: [("big".to_owned(), 1024.0), ("small".to_owned(), 512.0)].into(),
        cache_size: Some(Bytes::mebibytes(32)),
        ..Node::default()
    };
    (jobs, apps, ["big", "small", "big"].map(node).into())
}

/// The last app was never measured.
fn rows() -> Vec<Measurement> {
    let row = |(app, cores, beside, seconds): (usize, u32, Option<usize>, f64)| Measurement {
        app: APPS[app].to_owned(),
        machine: Some("big".to_owned()),
        cores: Some(Cores(cores)),
        beside: Vec::from_iter(
            beside.map(|other| Neighbour { app: APPS[other].to_owned(), presence: 1.0 }),
        ),
        seconds: Some(Seconds(seconds)),
        ..Measurement::default()
    };
    let solver = [(0, 1, None, 80.0), (0, 4, None, 30.0), (0, 1, Some(1), 120.0)];
    let stream = [(1, 1, None, 60.0), (1, 1, Some(1), 110.0), (1, 1, Some(0), 62.0)];
    solver.into_iter().chain(stream).map(row).collect()
}

fn lesson(job: u32, seconds: f64) -> Lesson {
    Lesson {
        job: JobId(job),
        machine: MachineId(0),
        width: Cores(2),
        ways: None,
        beside: Vec::new(),
        seconds: Some(Seconds(seconds)),
        load: None,
        room: None,
        peak_memory: Bytes(1),
        held: None,
    }
}

#[test]
fn adding_in_two_steps_predicts_the_same_as_adding_at_once() {
    let (jobs, apps, nodes) = world();
    let (early_jobs, late_jobs) = jobs.values().as_slice().split_at(2);
    let mut early_apps = Names::default();
    early_apps.intern(APPS[0]);
    // A table is known whole from the start, while the store is asked for each app as it comes.
    let cases = [(Trust::Given, 6), (Trust::Learned, 3)];
    for ((trust, early_rows), has_run) in cases.into_iter().flat_map(|it| [(it, false), (it, true)])
    {
        let mut at_once = Knowledge::new(&jobs, &apps, &Cluster::new(nodes.clone()), rows(), trust);
        let (first_node, first_rows) = (nodes[..1].to_vec(), rows()[..early_rows].to_vec());
        let first_jobs = early_jobs.to_vec().into();
        let mut in_steps =
            Knowledge::new(&first_jobs, &early_apps, &Cluster::new(first_node), first_rows, trust);
        if has_run {
            assert_eq!(in_steps.learn(&lesson(1, 50.0)).0, at_once.learn(&lesson(1, 50.0)).0);
        }
        in_steps.add(late_jobs, &apps, &nodes[1..], rows().split_off(early_rows));

        let shown = |knowledge: &Knowledge| format!("{:#?}", knowledge.predictions());
        assert_eq!(shown(&in_steps), shown(&at_once), "{trust:?}, {has_run}");
        let on_small = in_steps.predictions();
        assert!(on_small.expect(&late_jobs[0], MachineId(1)).seconds(Cores::ONE).is_some());

        assert_eq!(in_steps.learn(&lesson(3, 9.0)).0, at_once.learn(&lesson(3, 9.0)).0);
        assert_eq!(shown(&in_steps), shown(&at_once), "{trust:?}, {has_run}");
    }
}

#[test]
fn a_measurement_has_its_jobs_work_and_latest_input() {
    let (jobs, apps, nodes) = world();
    let mut knowledge = Knowledge::new(&jobs, &apps, &Cluster::new(nodes), vec![], Trust::Learned);
    assert!(knowledge.resize(JobId(0), Some(Bytes(1000))).is_none());
    assert!(knowledge.resize(JobId(1), None).is_some());
    assert!(knowledge.resize(JobId(2), Some(Bytes::ZERO)).is_some());
    let stored = [0, 1, 2].map(|job| {
        let row = knowledge.learn(&lesson(job, 1.0)).0;
        (row.job.unwrap().0, row.work, row.input)
    });
    let expected = [(1, None, Some(Bytes(1000))), (2, None, None), (3, Some(2.0), Some(Bytes(0)))];
    assert_eq!(stored, expected);
}
