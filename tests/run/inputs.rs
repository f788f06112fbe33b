//! The size of a job's input, when another job writes it.

use std::fs;

use serde_json::Value;

use crate::user::User;

/// Each reader is listed, and so would start, in the opposite order to the size of its file.
const PIPELINE: &str = r#"
[[job]]
name = "write"
run = "sh write.sh"

[[job]]
name = "read-{size}"
run = "ls {size} >> order"
sweep = { size = ["small", "medium", "large"] }
after = "write"
memory = "100M"
"#;

fn pipeline() -> User {
    let user = User::new();
    user.write("jobs.toml", PIPELINE);
    user.write("write.sh", "truncate -s 1M small; truncate -s 9M medium; truncate -s 80M large");
    user
}

#[test]
fn a_job_is_ordered_and_stored_by_the_input_that_it_has_when_it_is_ready() {
    let user = pipeline();
    user.shell("truncate -s 500M small").exits(0);
    user.run(&["--max-memory", "150M", "jobs.toml"]).exits(0);
    assert_eq!(user.read("order"), "large\nmedium\nsmall\n");
    let rows = user.json("data export");
    let rows = rows["measurements"].as_array().unwrap().iter().filter(|row| row["app"] == "ls");
    let stored = Vec::from_iter(rows.map(|row| row["input"].as_u64().unwrap() >> 20));
    assert_eq!(stored, [80, 9, 1]);
}

#[test]
fn a_plan_is_the_same_whatever_is_left_of_the_files_that_a_prerequisite_writes() {
    let user = pipeline();
    let plan = || -> Value { user.plan(&["-j1", "jobs.toml"])["jobs"].clone() };
    let unmeasured = plan();
    user.shell("truncate -s 500M small").exits(0);
    assert_eq!(plan(), unmeasured);

    user.run(&["-j1", "jobs.toml"]).exits(0);
    let measured = plan();
    assert_ne!(measured, unmeasured);
    user.shell("truncate -s 500M small; truncate -s 10 large").exits(0);
    fs::remove_file(user.path("medium")).unwrap();
    assert_eq!(plan(), measured);
}
