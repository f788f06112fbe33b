//! Curves, widths and stretching on many cores, through `plan`, `predict` and `simulate`.

use serde_json::Value;

use crate::user::{User, column};

fn user_with(cores: u32) -> User {
    let user = User::new();
    user.write("node.toml", format!("[[node]]\nname = 'node'\nmachine = 'big'\ncores = {cores}\n"));
    user
}

fn table(times: impl IntoIterator<Item = (u32, f64)>) -> String {
    let rows = times.into_iter().map(|(cores, seconds)| format!("sim,{cores},{seconds}\n"));
    format!("app,cores,seconds\n{}", rows.collect::<String>())
}

fn amdahl(seconds: f64, serial: f64, cores: u32) -> String {
    table((1..=cores).map(|width| (width, seconds * (serial + (1.0 - serial) / f64::from(width)))))
}

fn sims(count: usize, keys: &str) -> String {
    let job = |index| format!("[[job]]\napp = 'sim'\nrun = 'sim {index} {{cores}}'\n{keys}\n");
    (0..count).map(job).collect()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn first_job(user: &User, flags: &str) -> Value {
    user.json(&format!("plan jobs.toml --cluster node.toml {flags}"))["jobs"][0].clone()
}

#[test]
fn a_job_is_not_planned_past_its_peak() {
    let user = user_with(16);
    user.write("times.csv", table([(1, 12.0), (6, 3.7), (16, 5.8)]));
    user.write("jobs.toml", sims(1, ""));
    user.output("data import times.csv");
    for flags in ["", "--data times.csv"] {
        let job = first_job(&user, flags);
        assert!((4.0..=10.0).contains(&number(&job["width"])), "{job}");
        assert!(number(&job["seconds"]) < 3.9, "{job}");
    }
}

#[test]
fn plan_and_predict_read_one_curve_that_keeps_to_the_measurements() {
    let user = user_with(8);
    user.write("times.csv", table([(1, 100.0), (2, 52.0), (4, 50.0), (8, 49.0)]));
    user.write("jobs.toml", sims(1, "cores = 3"));
    user.write("asked.csv", "app,cores\nsim,3\n");
    user.output("data import times.csv");
    for flags in ["", "--data times.csv"] {
        let planned = number(&first_job(&user, flags)["seconds"]);
        let predicted = user.json(&format!("predict asked.csv {flags}"));
        assert!((49.5..=52.5).contains(&planned), "{planned}");
        assert!((number(&predicted["predictions"][0]["seconds"]) / planned - 1.0).abs() < 1e-3);
    }
}

#[test]
fn a_program_that_kept_one_core_busy_is_not_expected_to_scale() {
    let user = user_with(8);
    user.write("times.csv", "app,cores,seconds,load\nsim,2,0.96,0.99\n");
    user.output("data import times.csv");
    for cores in [1, 2, 8] {
        user.write("jobs.toml", sims(1, &format!("cores = {cores}")));
        let planned = number(&first_job(&user, "")["seconds"]);
        assert!((0.9..1.1).contains(&planned), "{planned} on {cores}");
    }
}

#[test]
fn a_reason_claims_nothing_of_widths_that_were_never_timed() {
    let user = user_with(4);
    user.write("jobs.toml", sims(400, ""));
    for (times, reason) in [
        (&[(1, 100.0)][..], "never timed on more cores"),
        (&[(1, 100.0), (4, 60.0)], "more cores would not end the batch sooner"),
    ] {
        user.write("times.csv", table(times.iter().copied()));
        let job = first_job(&user, "--data times.csv");
        assert!(job["reason"].as_str().unwrap().contains(reason), "{job}");
    }
}

#[test]
fn later_runs_learn_a_peak_that_the_first_could_not_know() {
    let user = user_with(48);
    let time = |width: f64| 100.0 * (0.15 + 0.85 / width + 0.85 / 49.0 * (width - 1.0));
    user.write("truth.csv", table((1..=48).map(|width| (width, time(f64::from(width))))));
    user.write("jobs.toml", sims(2, "work = 1"));
    let line = "simulate jobs.toml --cluster node.toml --truth truth.csv";
    let result = user.json(&format!("{line} --runs 5"));
    let runs = result["runs"].as_array().unwrap();
    let ratios = Vec::from_iter(runs.iter().map(|run| number(&run["makespan"]) / time(7.0)));
    assert!(ratios.len() == 5 && ratios[0] > 1.2 && ratios[4] < 1.1, "{ratios:?}");
    assert_eq!(result["makespan"], runs[4]["makespan"]);
    assert_eq!(user.json(line)["makespan"], runs[0]["makespan"]);
    assert!(user.output(&format!("{line} --runs 2")).contains("run 2"));
    assert_eq!(user.json("data list")["apps"], serde_json::json!([]));
}

#[test]
fn only_jobs_of_free_width_that_are_not_ranks_are_stretched() {
    let user = user_with(16);
    let is_stretched = |keys: &str| {
        user.write("jobs.toml", sims(16, keys));
        let plan = user.json("plan jobs.toml --cluster node.toml");
        column(&plan, "width") != column(&plan, "cores")
    };
    assert!(is_stretched(""));
    assert!(!is_stretched("cores = 2"));
    assert!(!is_stretched("parallelism = 'ranks'"));
}

#[test]
fn one_long_job_among_many_does_not_end_alone_on_one_core() {
    let user = user_with(32);
    user.write("truth.csv", amdahl(100.0, 0.02, 32));
    let simulate = |keys: &str| {
        user.write("jobs.toml", sims(36, keys));
        let line = "simulate jobs.toml --cluster node.toml --truth truth.csv --size-error 1";
        number(&user.json(&format!("{line} --seeds 4"))["makespan"])
    };
    assert!(simulate("") < 0.5 * simulate("cores = 1"));
}

#[test]
fn one_job_at_a_time_follows_the_list_whatever_is_known() {
    let user = user_with(8);
    let job = |(name, work, after)| {
        format!(
            "[[job]]\nname = '{name}'\napp = 'sim'\nrun = 'sim {name} {{cores}}'\nwork = {work}\nafter = {after}\n"
        )
    };
    let jobs =
        [("a", 1, "[]"), ("b", 2, "['a']"), ("c", 9, "['e']"), ("d", 5, "[]"), ("e", 7, "[]")];
    user.write("jobs.toml", jobs.map(job).concat());
    user.write("times.csv", amdahl(10.0, 0.1, 8));
    for flags in ["", "--data times.csv"] {
        let plan = user.json(&format!("plan jobs.toml --cluster node.toml -j 1 {flags}"));
        assert_eq!(column(&plan, "name"), "a b d e c");
    }
}

fn makespan(user: &User, flags: &str) -> f64 {
    number(
        &user.json(&format!("plan jobs.toml --cluster node.toml --data times.csv {flags}"))["makespan"],
    )
}

#[test]
fn cores_that_cost_nothing_are_not_used_past_the_peak() {
    let user = user_with(16);
    user.write("times.csv", table([(1, 12.0), (6, 3.7), (16, 5.8)]));
    user.write("jobs.toml", sims(3, ""));
    for flags in ["-j 1", "--place exclusive", "--memory 40G --max-memory 64G"] {
        assert!(makespan(&user, flags) <= 3.0 * 3.7 + 1e-9, "{flags}");
    }
}

#[test]
fn on_several_nodes_the_plan_does_not_lose_to_a_fixed_width() {
    let user = User::new();
    user.write("node.toml", "[[node]]\nname = 'node'\ncount = 3\ncores = 16\n");
    user.write("times.csv", amdahl(300.0, 0.03, 16));
    for count in [2, 4, 5, 7, 10] {
        user.write("jobs.toml", sims(count, ""));
        let fixed = [3, 4, 5, 8, 16].map(|cores| makespan(&user, &format!("--cores {cores}")));
        let (best, planned) =
            (fixed.into_iter().fold(f64::INFINITY, f64::min), makespan(&user, ""));
        assert!(planned <= best * 1.02, "{count} jobs: {planned} against {best}");
    }
}

#[test]
fn no_width_is_planned_or_tried_at_which_a_job_would_time_out() {
    let user = user_with(128);
    user.write("times.csv", amdahl(300.0, 0.03, 128));
    user.write("jobs.toml", sims(7, "timeout = 30"));
    let line = "simulate jobs.toml --cluster node.toml --truth times.csv --data times.csv --runs 3";
    let result = user.json(line);
    assert!(
        result["runs"].as_array().unwrap().iter().all(|run| run["over_limit"] == 0.0),
        "{result}"
    );
    user.write("jobs.toml", sims(400, "timeout = 100"));
    let job = first_job(&user, "--data times.csv");
    assert!(
        number(&job["seconds"]) < 100.0 && job["reason"].to_string().contains("timeout"),
        "{job}"
    );
}

#[test]
fn a_job_alone_on_a_machine_is_not_called_stretched() {
    let user = user_with(48);
    user.write("jobs.toml", sims(1, ""));
    let job = first_job(&user, "");
    assert_eq!(job["cores"], job["width"]);
}

#[test]
fn a_row_cannot_have_held_more_cores_than_it_had_threads() {
    let user = User::new();
    for row in ["sim,8,9,1", "sim,,2,1"] {
        user.write("times.csv", format!("app,cores,held,seconds\n{row}\n"));
        assert!(user.refusal("data import times.csv").contains("held"));
    }
}
