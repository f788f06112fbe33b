//! `--pair` in `plan`, `simulate` and `run`.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::user::{User, column};

/// Apps `a` to `d` have demands 1 to 4, and lose a hundredth of the product of the two demands.
fn demands(user: &User, jobs: &str, nodes: usize) {
    let mut table = "app,beside,seconds\n".to_owned();
    for (victim, own) in "abcd".chars().zip(1..) {
        table += &format!("{victim},,10\n");
        for (neighbour, other) in "abcd".chars().zip(1..) {
            table += &format!(
                "{victim},{neighbour},{}\n",
                10.0 / (1.0 - f64::from(own * other) / 100.0)
            );
        }
    }
    user.write("table.csv", table);
    user.write("cluster.toml", format!("[[node]]\nname = 'n'\ncores = 8\ncount = {nodes}"));
    user.write("jobs.toml", jobs);
}

fn one_of_each(apps: &str) -> String {
    String::from_iter(apps.chars().map(|app| format!("[[job]]\napp = '{app}'\n")))
}

fn corun(user: &User, command: &str, flags: &str) -> Value {
    let words =
        format!("{command} jobs.toml --data table.csv --cluster cluster.toml --json {flags}");
    user.corun(&Vec::from_iter(words.split_whitespace())).exits(0).json()
}

fn name(job: &Value) -> String {
    job.as_str().unwrap().to_owned()
}

#[test]
fn a_plan_seats_the_pairs_that_match_reports() {
    let user = User::new();
    demands(&user, &one_of_each("abcddcab"), 4);
    for policy in user.methods("match", "--pair") {
        let flags = format!("--pair {policy} --seed 3 --threshold 0");
        let matched = corun(&user, "match", &flags);
        let pair = |pair: &Value| BTreeSet::from([name(&pair[0]), name(&pair[1])]);
        let matched = BTreeSet::from_iter(matched["pairs"].as_array().unwrap().iter().map(pair));
        let plan = corun(&user, "plan", &flags);
        let pair = |job: &Value| BTreeSet::from([name(&job["name"]), name(&job["beside"][0])]);
        assert_eq!(
            BTreeSet::from_iter(plan["jobs"].as_array().unwrap().iter().map(pair)),
            matched,
            "{policy}"
        );
    }
}

#[test]
fn no_node_has_more_than_two_jobs_and_no_job_starves() {
    let user = User::new();
    // Nobody wants `d` as a partner, and jobs of unequal lengths never let a node run empty.
    let stream = (0..120)
        .map(|index| format!("[[job]]\napp = 'a'\nwork = 1.{index:03}\narrival = {index}\n"));
    demands(
        &user,
        &format!("{}[[job]]\napp = 'd'\narrival = 0.5\ncopies = 2\n", String::from_iter(stream)),
        1,
    );
    for policy in ["stable", "sr", "optimal", "smr"] {
        let plan = corun(&user, "plan", &format!("--pair {policy}"));
        let jobs = plan["jobs"].as_array().unwrap();
        let span =
            |job: &Value| [&job["start"], &job["seconds"]].map(|time| time.as_f64().unwrap());
        let at = |now: f64| {
            jobs.iter()
                .map(span)
                .filter(|[start, length]| (*start..start + length - 1e-6).contains(&now))
                .count()
        };
        assert!(jobs.len() == 122 && jobs.iter().all(|job| at(span(job)[0]) <= 2), "{policy}");
        let position = jobs.iter().rposition(|job| job["app"] == "d").unwrap();
        assert!(position < 14, "{policy}: the second `d` is job {position} to start");
    }
}

#[test]
fn a_simulation_compares_pairings() {
    let user = User::new();
    demands(&user, &one_of_each("abcd"), 2);
    let result = corun(&user, "simulate", "--pair sr,co --threshold 0");
    let makespan = |policy: usize| result["policies"][policy]["makespan"].as_f64().unwrap();
    // `sr` pairs c with d, and `co` pairs b with c.
    assert!(
        (makespan(0) - 10.0 / 0.88).abs() < 1e-6 && (makespan(1) - 10.0 / 0.94).abs() < 1e-6,
        "{result}"
    );
    assert_eq!(result["policies"][1]["pair"], "co");
}

#[test]
fn a_run_starts_partners_together() {
    let user = User::new();
    // Each succeeds only once its partner has started too.
    let job = |(app, partner)| {
        format!(
            "[[job]]\napp = '{app}'\ncores = 1\ntimeout = 60\nrun = 'touch {app}; until [ -e {partner} ]; do :; done'\n"
        )
    };
    demands(
        &user,
        &String::from_iter([('a', 'd'), ('b', 'c'), ('c', 'b'), ('d', 'a')].map(job)),
        1,
    );
    let run =
        user.run(&["jobs.toml", "--data", "table.csv", "--pair", "co", "--json"]).exits(0).json();
    let starts =
        Vec::from_iter(column(&run, "start").split(' ').map(|time| time.parse::<f64>().unwrap()));
    assert!(starts[3] < starts[1].min(starts[2]), "{starts:?}");
    user.run(&["jobs.toml", "--pair", "co", "--place", "exclusive"]).exits(2).says("only one");
}

/// The start of the job named `late`.
fn late_start(user: &User, policy: &str) -> f64 {
    let plan = corun(user, "plan", &format!("--pair {policy}"));
    let late = plan["jobs"].as_array().unwrap().iter().find(|job| job["name"] == "late");
    late.unwrap()["start"].as_f64().unwrap()
}

#[test]
fn a_job_that_needs_a_whole_node_does_not_starve() {
    let user = User::new();
    let narrow = |copies| format!("[[job]]\napp = 'a'\ncores = 1\ncopies = {copies}\n");
    let wide = "[[job]]\nname = 'late'\napp = 'd'\ncores = 8\nwork = 5\n";
    demands(&user, &(narrow(2) + wide + &narrow(61)), 1);
    for cores in ["8", "[{ machine = 'big', count = 4 }, { machine = 'little', count = 4 }]"] {
        user.write("cluster.toml", format!("[[node]]\nname = 'n'\ncores = {cores}"));
        for policy in ["stable", "optimal", "co"] {
            let start = late_start(&user, policy);
            assert!(start < 50.0, "{policy} on {cores}: {start}");
        }
    }
}

#[test]
fn full_nodes_do_not_keep_others_from_being_refilled() {
    let user = User::new();
    let jobs = "[[job]]\napp = 'a'\ncores = 8\ncopies = 40\n\
                [[job]]\napp = 'd'\ncores = 1\n\
                [[job]]\nname = 'late'\napp = 'b'\ncores = 1\narrival = 1\n";
    demands(&user, jobs, 41);
    assert_eq!(late_start(&user, "stable"), 1.0);
}

#[test]
fn a_free_seat_goes_to_a_job_that_fits_it() {
    let user = User::new();
    let jobs = "[[job]]\napp = 'a'\ncores = 4\n\
                [[job]]\napp = 'a'\ncores = 8\narrival = 1\n\
                [[job]]\nname = 'late'\napp = 'd'\ncores = 4\narrival = 1\n\
                [[job]]\napp = 'd'\ncores = 4\narrival = 1\n";
    demands(&user, jobs, 1);
    assert_eq!(late_start(&user, "stable"), 1.0);
}
