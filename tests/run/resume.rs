//! `--resume` runs what has not succeeded, and nothing else.

use std::fs;
use std::path::Path;

use rustix::process::Signal;

use crate::user::{User, column, sorted};

/// Fails if there is a file named for its argument.
const COMMAND: &str = "echo {}; [ ! -e {} ]";

/// The jobs that ran.
fn run(user: &User, flags: &[&str], jobs: &str) -> String {
    let arguments = [flags, &[COMMAND, ":::"], &Vec::from_iter(jobs.split(' '))].concat();
    let run = user.run(&arguments);
    assert!(matches!(run.code, Some(0 | 1)), "{run:#?}");
    sorted(&run.output)
}

#[test]
fn only_failures_run_again_however_often() {
    let user = User::new();
    user.write("b", "");
    assert_eq!(run(&user, &["--resume"], "a b c"), "a b c");
    assert_eq!(run(&user, &["--resume"], "a b c"), "b");
    fs::remove_file(user.path("b")).unwrap();
    assert_eq!(run(&user, &["--resume"], "a b c"), "b");
    assert_eq!(run(&user, &["--resume"], "a b c"), "");
    assert_eq!(user.read(user.last_run()["jobs"][0]["log"].as_str().unwrap()), "a\n");
    assert_eq!(run(&user, &[], "a b c"), "a b c");
}

#[test]
fn jobs_are_known_after_the_list_is_edited() {
    let user = User::new();
    user.write("lines", "echo a\necho b\necho c; false\necho d\n");
    user.run(&["lines"]).exits(1);
    user.write("lines", "echo new\necho d\necho c; false\necho B\necho a\n");
    assert_eq!(column(&user.plan(&["--resume", "lines"]), "app").split(' ').count(), 3);
    assert_eq!(sorted(&user.run(&["--resume", "lines"]).exits(1).output), "B c new");
}

#[test]
fn a_run_of_some_of_the_jobs_does_not_hide_the_others() {
    let user = User::new();
    user.write("c", "");
    user.write("d", "");
    run(&user, &[], "a b c d");
    fs::remove_file(user.path("c")).unwrap();
    user.write("a", "");
    run(&user, &[], "a c");
    assert_eq!(run(&user, &["--resume"], "a b c d"), "a d");
}

#[test]
fn a_job_that_is_edited_and_changed_back_runs_again() {
    let user = User::new();
    for result in ["old", "new", "old"] {
        user.write("lines", format!("true\necho {result} > result\n"));
        user.run(&["--resume", "lines"]).exits(0);
        assert_eq!(user.read("result").trim(), result);
    }
}

#[test]
fn a_run_from_another_folder_does_not_count() {
    let code = "$CORUN run echo ::: a; mkdir other; cd other; $CORUN run --resume echo ::: a";
    assert_eq!(User::new().shell(code).exits(0).output, "a\na\n");
}

#[test]
fn a_killed_master_forgets_nothing_that_had_finished() {
    let user = User::new();
    user.write(
        "jobs.toml",
        "[[job]]\nname = 'a'\nrun = 'echo a'\n\
         [[job]]\nname = 'b'\nrun = 'echo b; mkdir ready && sleep 100; true'\nafter = 'a'\n\
         [[job]]\nrun = 'echo c'\nafter = 'b'\n",
    );
    let first = user.start(&["jobs.toml"]);
    user.await_file("ready");
    first.process().signal(Signal::KILL);
    first.finish();
    assert_eq!(user.run(&["--resume", "jobs.toml"]).exits(0).output, "b\nc\n");
}

#[test]
fn a_torn_last_line_costs_only_its_own_job() {
    for filling in ["", "\0\0\0\0"] {
        let user = User::new();
        run(&user, &["--after", "b=a"], "a b");
        let journal = fs::read_to_string(user.journal()).unwrap();
        fs::write(user.journal(), [&journal[..journal.len() - 20], filling].concat()).unwrap();
        assert_eq!(run(&user, &["--resume"], "a b"), "b");
    }
}

const FIXTURE_RUN: &str = "20260101-120000-000";

/// Every later release must read this folder as it is.
fn user_with_format_1() -> User {
    let user = User::new();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1");
    let folder = user.path("home/runs").join(FIXTURE_RUN);
    fs::create_dir_all(&folder).unwrap();
    fs::copy(fixture.join("jobs.toml"), user.path("jobs.toml")).unwrap();
    for file in fs::read_dir(fixture.join(FIXTURE_RUN)).unwrap().map(Result::unwrap) {
        let text = fs::read_to_string(file.path()).unwrap();
        let text = text.replace("/project", user.path("").to_str().unwrap());
        fs::write(folder.join(file.file_name()), text).unwrap();
    }
    user
}

#[test]
fn format_1_is_read_by_status() {
    let user = user_with_format_1();
    let run = user.last_run();
    assert_eq!(run["run"], FIXTURE_RUN);
    assert_eq!(
        column(&run, "status"),
        "succeeded succeeded succeeded succeeded failed skipped timed_out cancelled"
    );
    assert_eq!(column(&run, "attempts"), "0 1 1 2 1 0 1 1");
    assert_eq!(run["jobs"][0]["earlier_run"], "20260101-110000-000");
    assert_eq!(run["jobs"][4]["exit_code"], 3);
    assert_eq!(user.read(run["jobs"][3]["log"].as_str().unwrap()), "flaky\n");
}

#[test]
fn format_1_is_read_by_resume() {
    let user = user_with_format_1();
    user.write("mended", "");
    let run = user.run(&["--resume", "-k", "--timeout", "1h", "jobs.toml"]).exits(0);
    assert_eq!(run.output, "broken\ndependent\nslow\ninterrupted\n");
}

#[test]
fn a_later_format_is_refused_and_kept() {
    let user = user_with_format_1();
    let path = user.journal();
    let journal = fs::read_to_string(&path).unwrap();
    fs::write(&path, journal.replacen("\"version\":1", "\"version\":99", 1)).unwrap();
    user.run(&["--resume", "jobs.toml"]).exits(2).says("upgrade corun");
    user.corun(&["clean", "--all"]).exits(0).says("upgrade corun");
    assert!(path.exists());
}
