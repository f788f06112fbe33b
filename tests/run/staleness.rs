//! `--resume` runs again whatever is out of date, and `plan --resume` says why. `--only` picks jobs.

use rustix::process::Signal;

use crate::user::{User, column, eventually, sorted};

const PIPELINE: &str = r#"
[[job]]
name = "summary"
run = "echo summary; cat out/*.n > summary"
after = "count-{sample}"
outputs = "summary"

[[job]]
name = "count-{sample}"
run = "echo {sample}; mkdir -p out; cat in/{sample}/* | wc -c > out/{sample}.n"
sweep = { sample = ["a", "b"] }
inputs = "in/{sample}/*.txt"
outputs = "out/{sample}.n"

[[job]]
name = "publish"
run = "echo publish"
after = "summary"

[[job]]
name = "apart"
run = "echo apart"
"#;

fn pipeline() -> User {
    let user = User::new();
    user.write("jobs.toml", PIPELINE);
    user.shell("for name in a b c; do mkdir -p in/$name; echo 1 > in/$name/1.txt; done").exits(0);
    assert_eq!(run(&user, ""), "a apart b publish summary");
    user
}

/// The jobs that ran.
fn run(user: &User, flags: &str) -> String {
    sorted(&user.output(&format!("run --ignore-load jobs.toml {flags}")))
}

/// What the plan gives as each job's reason to run, in alphabetical order.
fn reasons(user: &User) -> Vec<String> {
    let plan = user.plan(&["--resume", "jobs.toml"]);
    let line = |job: &serde_json::Value| {
        format!("{}: {}", job["name"].as_str().unwrap(), job["resume_reason"].as_str().unwrap())
    };
    let mut reasons = Vec::from_iter(plan["jobs"].as_array().unwrap().iter().map(line));
    reasons.sort_unstable();
    reasons
}

#[test]
fn any_change_to_an_input_runs_its_job_and_all_that_come_after() {
    let user = pipeline();
    assert_eq!(run(&user, "--resume"), "");
    assert_eq!(user.output("plan --resume jobs.toml"), "No job would run.\n");
    for change in [
        "echo more >> in/a/1.txt",
        "echo 2 > in/a/2.txt",
        "touch -r in/a/2.txt time; echo 3 > in/a/2.txt; touch -r time in/a/2.txt",
        "touch -d 2001-01-01 in/a/2.txt",
        "mv in/a/2.txt in/a/3.txt",
        "rm in/a/3.txt",
    ] {
        user.shell(change).exits(0);
        let expected = [
            "count-a: its input in/a/*.txt has changed",
            "publish: it comes after summary, which runs",
            "summary: it comes after count-a, which runs",
        ];
        assert_eq!(reasons(&user), expected, "{change}");
        assert_eq!(run(&user, "--resume"), "a publish summary", "{change}");
        assert_eq!(run(&user, "--resume"), "", "{change}");
    }
    assert_eq!(user.read("summary"), "7\n2\n");
    user.shell("touch in/a/other in/c/1.txt; chmod 600 in/a/1.txt").exits(0);
    assert_eq!(run(&user, "--resume"), "");
}

#[test]
fn a_missing_output_is_made_again() {
    let user = pipeline();
    assert_eq!(run(&user, "--resume"), "");
    user.shell("rm summary").exits(0);
    assert!(user.output("plan --resume jobs.toml").contains("its output summary is missing"));
    assert_eq!(run(&user, "--resume"), "publish summary");
}

#[test]
fn so_is_one_of_the_files_that_a_wildcard_stood_for() {
    let user = User::new();
    let batch = ["--resume", "--outputs", "{}.*", "touch {}.1 {}.2; echo {}", ":::", "a[1]", "b"];
    assert_eq!(sorted(&user.run(&batch).exits(0).output), "a[1] b");
    assert_eq!(user.run(&batch).exits(0).output, "");
    user.shell("rm 'a[1].2'").exits(0);
    assert_eq!(user.run(&batch).exits(0).output, "a[1]\n");
}

#[test]
fn a_sample_that_is_added_or_removed_outdates_the_summary() {
    let user = pipeline();
    user.write("jobs.toml", PIPELINE.replace(r#""b"]"#, r#""b", "c"]"#));
    assert_eq!(reasons(&user)[0], "count-c: it is new, or has been changed");
    assert_eq!(run(&user, "--resume"), "c publish summary");
    user.write("jobs.toml", PIPELINE);
    assert_eq!(reasons(&user)[1], "summary: it comes after other jobs than before");
    assert_eq!(run(&user, "--resume"), "publish summary");
}

#[test]
fn files_are_relative_to_the_workdir_and_a_job_does_not_outdate_itself() {
    let user = User::new();
    let job = "run = 'echo ran; date +%N > all'\nworkdir = 'here'\ninputs = '.'\noutputs = 'all'";
    user.write("jobs.toml", format!("[[job]]\n{job}"));
    assert_eq!([run(&user, ""), run(&user, "--resume")], ["ran", ""]);
    user.shell("mkdir -p here/deep; touch here/deep/new").exits(0);
    assert_eq!([run(&user, "--resume"), run(&user, "--resume")], ["ran", ""]);
}

#[test]
fn an_input_that_changes_after_its_job_has_started_is_reported_and_outdates_it() {
    let user = User::new();
    let reader = "[[job]]\nname = 'read'\nrun = 'echo read'\ninputs = 'data'";
    user.write(
        "jobs.toml",
        format!("{reader}\n[[job]]\nrun = 'cp -n jobs.toml data; :'\nafter = 'read'"),
    );
    user.run(&["jobs.toml"]).exits(0).says("read is already out of date, as its input data");
    assert_eq!([run(&user, "--resume"), run(&user, "--resume")], ["read", ""]);
}

#[test]
fn an_input_that_matches_nothing_gets_a_warning() {
    let user = pipeline();
    assert!(!user.run(&["jobs.toml"]).exits(0).errors.contains("no file matches"));
    user.write("jobs.toml", PIPELINE.replace("*.txt", "*.text"));
    user.run(&["jobs.toml"]).exits(0).says("no file matches in/a/*.text, an input of count-a");
}

#[test]
fn stated_inputs_give_a_job_its_size() {
    let user = User::new();
    user.shell("mkdir a b; truncate -s 1M a/1; truncate -s 2M b/1 b/2").exits(0);
    user.run(&["--inputs", "{}/*", "true", ":::", "a", "b"]).exits(0);
    let rows = user.json("data export");
    let sizes = rows["measurements"].as_array().unwrap().iter().map(|row| row["input"].to_string());
    assert_eq!(sorted(&Vec::from_iter(sizes).join(" ")), "1048576 4194304");
}

#[test]
fn a_pattern_that_is_none_is_refused_with_its_line() {
    let user = User::new();
    user.write("jobs.toml", "[[job]]\nrun = 'true'\ninputs = ['a', 'b[']");
    let refusal = user.refusal("plan jobs.toml");
    assert!(refusal.contains("3") && refusal.contains("`[[]`"), "{refusal}");
}

#[test]
fn only_runs_a_job_and_what_it_needs() {
    let user = pipeline();
    assert_eq!(run(&user, "--only summary"), "a b summary");
    assert_eq!(run(&user, "--only apart --only count-b"), "apart b");
    assert_eq!(run(&user, "--only count-{sample}"), "a b");
    assert_eq!(run(&user, "--only summary --resume"), "summary");
    assert!(user.refusal("run jobs.toml --only sumary").contains("did you mean `summary`?"));
}

#[test]
fn a_run_of_only_some_jobs_outdates_those_that_come_after_them_and_no_others() {
    let user = pipeline();
    for edit in ["wc -l", "wc -w"] {
        user.write("jobs.toml", PIPELINE.replace("cat out/*.n", &format!("cat out/*.n | {edit}")));
        assert_eq!(run(&user, "--only summary --resume"), "summary");
    }
    assert_eq!(run(&user, "--resume"), "publish");
    assert_eq!(run(&user, "--only count-a"), "a");
    assert_eq!(reasons(&user)[1], "summary: it comes after count-a, which has run since");
    assert_eq!(run(&user, "--resume"), "publish summary");
}

#[test]
fn a_result_that_another_version_of_the_job_has_overwritten_is_made_again() {
    let user = User::new();
    for result in ["old", "new", "old"] {
        user.write("jobs.toml", format!("[[job]]\nname = 'a'\nrun = 'echo {result}'"));
        assert_eq!(run(&user, "--resume"), result);
    }
}

#[test]
fn a_service_outdates_its_clients_only_through_what_it_comes_after() {
    let user = User::new();
    let jobs = "[[job]]\nname = 'load'\nrun = 'echo load'\ninputs = 'data'\n\
        [[job]]\nname = 'serve'\nrun = 'sleep 100'\nservice = true\nafter = 'load'\n\
        [[job]]\nrun = 'echo ask'\nafter = 'serve'\n\
        [[job]]\nrun = 'echo other'\ninputs = 'other'";
    user.write("jobs.toml", jobs);
    assert_eq!(run(&user, ""), "ask load other");
    user.write("other", "");
    assert_eq!([run(&user, "--resume"), run(&user, "--resume")], ["other", ""]);
    user.write("data", "");
    assert_eq!(run(&user, "--resume"), "ask load");
}

#[test]
fn a_job_that_is_out_of_date_does_not_go_on_from_its_checkpoint() {
    let user = User::new();
    let job = "run = 'cp -n data {checkpoint}/state; touch ready; [ -e go ] || sleep 100; cat {checkpoint}/state'";
    user.write("jobs.toml", format!("[[job]]\n{job}\ninputs = 'data'\ncheckpoint = true"));
    user.write("data", "first");
    let first = user.start(&["jobs.toml"]);
    user.await_file("ready");
    eventually("its start is recorded", || column(&user.last_run(), "status") == "running");
    first.process().signal(Signal::KILL);
    first.finish();
    assert!(reasons(&user)[0].ends_with("it has not succeeded (cancelled)"));
    user.write("go", "");
    for data in ["second", "third"] {
        user.write("data", data);
        assert_eq!(run(&user, "--resume"), data);
    }
}

#[test]
fn a_barrier_between_two_large_groups_is_resumed_in_little_memory() {
    let user = User::new();
    let write = |copies: usize| {
        let group = format!("run = 'true {copies}'\ncopies = {copies}");
        let barrier = "[[job]]\nname = 'barrier'\nrun = 'true'\nafter = 'make'";
        let jobs = format!(
            "[[job]]\nname = 'make'\n{group}\n{barrier}\n[[job]]\n{group}\nafter = 'barrier'"
        );
        user.write("jobs.toml", jobs);
    };
    write(1);
    run(&user, "");
    write(5000);
    let plan =
        user.shell("ulimit -d 150000; $CORUN plan --resume --json jobs.toml").exits(0).json();
    assert_eq!(plan["jobs"].as_array().unwrap().len(), 10_001);
}

#[test]
fn a_job_runs_again_once_another_has_written_its_file() {
    for command in [
        "'echo {} > out' ::: $v",
        "--outputs out 'echo {} | tee out' ::: $v",
        "\"echo $v {} > ./out\" ::: ''",
    ] {
        let user = User::new();
        user.shell(&format!("for v in A B A; do $CORUN run --resume {command}; done")).exits(0);
        assert_eq!(user.read("out").trim(), "A", "{command}");
        user.shell(&format!("v=A; $CORUN run --resume {command}")).exits(0).says("1 done earlier");
    }
}

#[test]
fn an_input_that_lies_among_the_outputs_still_counts() {
    let user = User::new();
    let run = "$CORUN run --resume --inputs {}/reads --outputs {} 'cp {}/reads {}/result' ::: one";
    user.shell(&format!("mkdir one; echo 1 > one/reads; {run}; {run}"))
        .exits(0)
        .says("1 done earlier");
    user.shell(&format!("echo 2 > one/reads; {run}")).exits(0);
    assert_eq!(user.read("one/result"), "2\n");
}
