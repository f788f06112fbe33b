//! What is kept of runs: `plan`, `status`, `clean` and the store.

use crate::user::{AWAIT_GO, User, column, eventually};

const TABLE: &str = "app,cores,seconds\nshort,1,10\nlong,1,100\n";
const TWO_APPS: &str = "[[job]]\napp = 'short'\ncores = 1\n[[job]]\napp = 'long'\ncores = 1\n";

fn is_known(user: &User, command: &str) -> bool {
    !user.plan(&[":::", command])["makespan"].is_null()
}

#[test]
fn a_plan_gives_reasons_and_runs_nothing() {
    let user = User::new();
    let plan = user.plan(&["touch", ":::", "a"]);
    let fields = "name node machine cores ways mask beside start seconds reason";
    assert!(fields.split(' ').all(|field| plan["jobs"][0].get(field).is_some()), "{plan}");
    assert!(plan["makespan"].is_null() && plan["jobs"][0]["seconds"].is_null());
    let text = user.corun(&["plan", "touch", ":::", "a"]).exits(0).output;
    assert!(text.contains(&column(&plan, "reason")), "{text}");
    assert!(!user.has("a") && !user.has("home/runs"));
}

#[test]
fn a_plan_uses_given_measurements() {
    let user = User::new();
    user.write("table.csv", TABLE);
    user.write("jobs.toml", TWO_APPS);
    let plan = user.plan(&["--data", "table.csv", "--max-cores", "1", "jobs.toml"]);
    assert_eq!(plan["makespan"], 110.0);
}

#[test]
fn a_success_teaches_and_a_failure_does_not() {
    let user = User::new();
    eventually("a success is learned from", || {
        user.run(&[":::", "true", "false"]).exits(1);
        is_known(&user, "true")
    });
    assert!(!is_known(&user, "false"));
}

#[test]
fn widths_can_be_reused() {
    let user = User::new();
    let batch = ["echo {cores} {}", ":::", "a"];
    user.run(&[&["--max-cores", "1"], &batch[..]].concat()).exits(0);
    user.corun(&["data", "forget", "--all"]).exits(0);
    assert_eq!(user.run(&[&["--reuse-widths"], &batch[..]].concat()).exits(0).output, "1 a\n");
}

#[test]
fn several_runs_share_a_new_store() {
    let user = User::new();
    let runs = ["a", "b", "c", "d"]
        .map(|app| user.start(&["-q", "--app", app, "--copies", "20", ":::", "true"]));
    for run in runs {
        assert_eq!(run.finish().exits(0).errors, "");
    }
    let status = user.corun(&["status", "--json"]).exits(0).json();
    let counts = status["runs"].as_array().unwrap().iter().map(|run| &run["counts"]["succeeded"]);
    assert_eq!(Vec::from_iter(counts), [20; 4]);
    for app in ["a", "b", "c", "d"] {
        assert!(!user.plan(&["--app", app, ":::", "true"])["makespan"].is_null(), "{app}");
    }
}

#[test]
fn a_live_run_is_listed_and_is_neither_resumed_nor_deleted() {
    let user = User::new();
    let command = format!("touch started; {AWAIT_GO}");
    let run = user.start(&[":::", &command]);
    user.await_file("started");
    eventually("the job is listed", || column(&user.last_run(), "status") == "running");
    assert_eq!(user.last_run()["state"], "running");
    user.run(&["--resume", ":::", &command]).exits(2).says("still going");
    assert_eq!(user.corun(&["clean", "--all"]).exits(0).output, "Deleted 0 runs.\n");
    user.write("go", "");
    run.finish().exits(0);
    assert_eq!(user.last_run()["state"], "ended");
}

#[test]
fn clean_deletes_old_runs_and_keeps_what_was_learned() {
    let user = User::new();
    user.run(&["--copies", "5", ":::", "true"]).exits(0);
    assert_eq!(user.corun(&["clean"]).exits(0).output, "Deleted 0 runs.\n");
    let id = user.last_run()["run"].clone();
    assert_eq!(user.corun(&["clean", "--all", "--json"]).exits(0).json()["deleted"][0], id);
    user.corun(&["status", id.as_str().unwrap()]).exits(2).says("there is no run");
    assert!(is_known(&user, "true"));
}

#[test]
fn what_a_job_taught_is_stored_while_a_long_one_still_runs() {
    let user = User::new();
    let jobs = format!("[[job]]\napp = 'brief'\nrun = 'sleep 0.2'\n[[job]]\nrun = '{AWAIT_GO}'");
    user.write("jobs.toml", jobs);
    let running = user.start(&["jobs.toml"]);
    eventually("it is stored", || user.output("data export").contains("brief"));
    user.write("go", "");
    running.finish().exits(0);
}
