//! The library, against the program and against the same study in files.

use corun::{Case, Error, Job, Measurements, Node, Study};
use serde_json::Value;

use crate::user::User;

const JOBS: &str = r#"job = [
    { app = "stream", owner = "ann", cores = 1, copies = 3, memory = "1G" },
    { app = "solver", name = "first", owner = "bo", cores = "1..4", work = 2 },
    { app = "solver", name = "second", after = "first", estimate = 500 },
    { run = "stream -t {cores}", app = "stream", arrival = 20 },
]"#;
const NODES: &str = r#"node = [
    { name = "thin", cores = 2, count = 2, machine = "old", memory = "2G" },
    { name = "wide", cores = 4, machine = "old", ways = 11 },
]"#;
/// The app, its cores, its neighbour and its time.
const TIMES: [(&str, u32, &str, f64); 7] = [
    ("stream", 1, "", 60.0),
    ("stream", 1, "stream", 105.0),
    ("stream", 1, "solver", 66.0),
    ("solver", 1, "", 80.0),
    ("solver", 4, "", 25.0),
    ("solver", 1, "stream", 104.0),
    ("Solver", 1, "", 81.0),
];

/// The JSON and the warnings of an answer.
type Ask = fn(&Study) -> Result<(String, Vec<String>), Error>;

const COMMANDS: [(&str, Ask); 3] = [
    ("plan", |study| corun::plan(study).map(|plan| (plan.json, plan.warnings))),
    ("match", |study| corun::match_jobs(study).map(|found| (found.json, found.warnings))),
    ("simulate", |study| corun::simulate(study).map(|result| (result.json, result.warnings))),
];

fn in_files() -> (User, Study) {
    let user = User::new();
    user.write("jobs.toml", JOBS);
    user.write("nodes.toml", NODES);
    let rows =
        TIMES.map(|(app, cores, beside, time)| format!("{app},old,{cores},{beside},{time}\n"));
    user.write("times.csv", format!("app,machine,cores,beside,seconds\n{}", rows.concat()));
    let study = Study::new(user.path("jobs.toml"))
        .cluster(user.path("nodes.toml"))
        .data(user.path("times.csv"));
    (user, study)
}

fn in_values() -> Study {
    let jobs = [
        Job::of_app("stream").owner("ann").cores(1).copies(3).memory(1 << 30),
        Job::of_app("solver").name("first").owner("bo").cores_between(1, 4).work(2.0),
        Job::of_app("solver").name("second").after("first").estimate(500.0),
        Job::of_command("stream -t {cores}").app("stream").arrival(20.0),
    ];
    let nodes = [
        Node::new("thin", 2).count(2).machine("old").memory(2 << 30),
        Node::new("wide", 4).machine("old").ways(11),
    ];
    let mut measured = Measurements::default();
    for (app, cores, beside, time) in TIMES {
        let case = Case::new(app).machine("old").cores(cores);
        measured.add(if beside.is_empty() { case } else { case.beside(beside) }, time).unwrap();
    }
    Study::of_jobs(jobs).nodes(nodes).measurements(measured)
}

#[test]
fn values_files_and_the_program_give_the_same_answers_and_warnings() {
    let (user, files) = in_files();
    for (command, ask) in COMMANDS {
        let line = format!("{command} jobs.toml --cluster nodes.toml --data times.csv --json");
        let printed = user.type_in(&line).exits(0);
        let (json, warnings) = ask(&files).unwrap();
        assert_eq!(json, printed.output.trim_end(), "{command}");
        assert!(warnings.iter().any(|warning| warning.contains("count as different")));
        let said = String::from_iter(warnings.iter().map(|warning| format!("corun: {warning}\n")));
        assert_eq!(said, printed.errors, "{command}");
        assert_eq!(ask(&in_values()).unwrap(), (json, warnings), "{command}");
    }
}

#[test]
fn options_act_on_values_as_on_files() {
    let (user, files) = in_files();
    let vary = |study: Study| study.option("cores", "2").option("slice", "1s").switch("json");
    let [of_files, of_values] =
        [files, in_values()].map(|study| corun::plan(&vary(study)).unwrap());
    assert_eq!((&of_files.json, &of_files.warnings), (&of_values.json, &of_values.warnings));
    assert_eq!(of_values.jobs.iter().find(|job| job.name == "second").unwrap().cores, 2);
    assert_eq!(of_values.warnings[0], "--slice has no effect without --timeshare");

    for (command, ask) in COMMANDS {
        let by_option = Study::new(user.path("jobs.toml"))
            .option("cluster", user.path("nodes.toml"))
            .option("data", user.path("times.csv"));
        let drawn = in_values().option("report", user.path(&format!("{command}.html")));
        assert_eq!(ask(&by_option).unwrap(), ask(&drawn).unwrap(), "{command}");
        assert!(user.read(&format!("{command}.html")).contains("solver"), "{command}");
    }
}

#[test]
fn the_fields_of_an_answer_are_those_of_its_json() {
    let parsed = |json: &str| serde_json::from_str::<Value>(json).unwrap();
    let is_close = |stated: &Value, field: f64| (stated.as_f64().unwrap() - field).abs() < 1e-9;

    let plan = corun::plan(&in_values()).unwrap();
    let json = parsed(&plan.json);
    assert!(plan.jobs.len() == 6 && is_close(&json["makespan"], plan.makespan.unwrap()));
    for (job, row) in plan.jobs.iter().zip(json["jobs"].as_array().unwrap()) {
        assert!(row["name"] == job.name && row["node"] == job.node && row["cores"] == job.cores);
        assert!(row["reason"] == job.reason && row["beside"] == Value::from(job.beside.clone()));
        assert!(
            is_close(&row["start"], job.start) && is_close(&row["seconds"], job.seconds.unwrap())
        );
    }

    let matching = corun::match_jobs(&in_values()).unwrap();
    let json = parsed(&matching.json);
    assert_eq!(json["pairs"], serde_json::json!(matching.pairs));
    assert!(matching.pairs.len() == 3 && is_close(&json["mean_penalty"], matching.mean_penalty));

    let simulation = corun::simulate(&in_values()).unwrap();
    let json = parsed(&simulation.json);
    assert_eq!((simulation.jobs, simulation.dropped), (6, 0));
    for (name, field) in [
        ("makespan", simulation.makespan),
        ("mean_wait", simulation.mean_wait),
        ("mean_flow", simulation.mean_flow),
        ("mean_bounded_slowdown", simulation.mean_bounded_slowdown),
        ("utilization", simulation.utilization),
    ] {
        assert!(is_close(&json[name], field), "{name}");
    }
}

#[test]
fn bad_values_are_refused_with_their_place_and_a_remedy() {
    let job = || Job::of_app("stream");
    let with_job = |second| Study::of_jobs([job().name("first"), second]);
    let with_node = |second| in_values().nodes([Node::new("first", 2), second]);
    for (study, words) in [
        (with_job(job().cores(0)), "job 2: bad `cores`"),
        (with_job(job().cores_between(4, 2)), "job 2: bad `cores`"),
        (with_job(job().work(f64::NAN)), "job 2: bad `work`"),
        (with_job(job().estimate(f64::INFINITY)), "job 2: bad `estimate`"),
        (with_job(job().arrival(-1.0)), "job 2: bad `arrival`"),
        (with_job(job().memory(0)), "job 2: bad `memory`"),
        (with_job(job().copies(0)), "job 2: bad `copies`"),
        (with_job(job().copies(u32::MAX)), "job 2: this makes more than 1,000,000 jobs"),
        (with_job(Job::of_command(" ")), "job 2: bad `command`"),
        (with_job(job().name("first")), "job 2: an earlier job is also named"),
        (with_job(job().after("frist")), "did you mean `first`?"),
        (with_node(Node::new("second", 0)), "node 2: bad `cores`"),
        (with_node(Node::new("second", 2).count(0)), "node 2: bad `count`"),
        (with_node(Node::new("second", 2).count(u32::MAX)), "node 2: the cluster has over"),
        (with_node(Node::new("second", 2).ways(65)), "node 2: bad `ways`"),
        (with_node(Node::new("first", 2)), "node 2: an earlier node is also named `first`"),
        (in_values().nodes([]), "there are none"),
        (in_values().option("data", "times.csv"), "both by a method and by `option`"),
    ] {
        for (command, ask) in COMMANDS {
            let error = ask(&study).unwrap_err().to_string();
            assert!(error.contains(words) && error.contains("help: "), "{command}: {error}");
        }
    }
    assert!(corun::simulate(&in_values().option("processors", "8")).is_err());
    assert!(corun::match_jobs(&in_values().option("nodes", "1")).is_err());
    assert!(corun::plan(&in_values().switch("no-such-flag")).is_err());
}

#[test]
fn no_jobs_are_treated_as_an_empty_job_file() {
    let (user, files) = in_files();
    user.write("jobs.toml", "");
    let values = Study::of_jobs([]).cluster(user.path("nodes.toml")).data(user.path("times.csv"));
    for (command, ask) in COMMANDS {
        assert_eq!(ask(&values).ok(), ask(&files).ok(), "{command}");
    }
}

/// `say` writes to standard error, so the library's callers would never get such a warning.
#[test]
fn code_under_the_library_warns_only_through_its_listener() {
    let shared = "batch.rs idle.rs input.rs measurements.rs plan.rs policy.rs report.rs scheduling.rs \
                  checks/*.rs matching/*.rs simulate/*.rs";
    let says = regex::bytes::Regex::new(r"(?-u)use crate::report::[^;]*\bsay\b|\bsay\(").unwrap();
    for pattern in shared.split(' ') {
        let files = Vec::from_iter(glob::glob(&format!("src/cli/{pattern}")).unwrap());
        assert!(!files.is_empty(), "{pattern}");
        for file in files.into_iter().map(Result::unwrap) {
            let code = std::fs::read(&file).unwrap();
            assert!(!says.is_match(&code), "{} calls `say`", file.display());
        }
    }
}
