//! Runs that meet in one home: at once, under a wrong clock, damaged, or beside other users.

use std::fmt::Write;
use std::fs::{self, File};

use rustix::process::Signal;

use crate::user::{AWAIT_GO, User, column, eventually, sorted};

#[test]
fn of_several_resumes_at_once_only_one_runs_the_jobs() {
    let user = User::new();
    let command = format!("echo {{}} >> ran; {AWAIT_GO}");
    let batch = ["--resume", &command, ":::", "a", "b"];
    // With the lock held, all of them read the same history.
    fs::create_dir(user.path("home")).unwrap();
    let lock = File::create(user.path("home/runs.lock")).unwrap();
    lock.lock().unwrap();
    let mut runs = [(); 3].map(|()| user.start(&batch));
    eventually("all wait for the lock", || {
        let locks = fs::read_to_string("/proc/locks").unwrap();
        runs.iter().all(|run| locks.contains(&format!(" WRITE {} ", run.child.id())))
    });
    lock.unlock().unwrap();
    eventually("two have given way", || {
        runs.iter_mut().filter_map(|run| run.child.try_wait().unwrap()).count() == 2
    });
    user.write("go", "");
    let mut ends = runs.map(|run| run.finish());
    ends.sort_by_key(|end| end.code);
    assert_eq!(ends.each_ref().map(|end| end.code), [0, 2, 2].map(Some));
    assert!(ends[1..].iter().all(|end| end.errors.contains("still going")), "{ends:#?}");
    assert_eq!(sorted(&user.read("ran")), "a b");
}

#[test]
fn the_last_run_is_the_last_even_if_the_clock_was_set_back() {
    let user = User::new();
    let batch = ["--resume", "test -e go; echo $?; test -e", ":::", "go"];
    user.run(&batch).exits(1);
    user.shell("mv home/runs/* home/runs/20991231-235959-999; touch go").exits(0);
    assert_eq!(user.run(&batch).exits(0).output, "0\n");
    assert_eq!(user.last_run()["run"], "21000101-000000-000");
    assert_eq!(user.run(&batch).exits(0).output, "");
}

#[test]
fn the_end_of_a_crashed_run_spares_one_with_the_same_id_in_another_home() {
    let [one, other] = [(); 2].map(|()| User::new());
    let command = format!("touch ready; {AWAIT_GO}");
    let [crashing, spared] = [&one, &other].map(|user| {
        fs::create_dir_all(user.path("home/runs/20880101-000000-000")).unwrap();
        let run = user.start(&[":::", &command]);
        user.await_file("ready");
        run
    });
    assert_eq!(one.last_run()["run"], other.last_run()["run"]);
    crashing.process().signal(Signal::KILL);
    crashing.finish();
    one.output("clean --all");
    other.write("go", "");
    spared.finish().exits(0);
}

#[test]
fn a_damaged_run_blocks_no_other_and_is_cleaned() {
    for damage in [
        "truncate -s $(($(head -1 $journal | wc -c) + 9)) $journal",
        "truncate -s 9 $journal",
        "head -c 999 /dev/urandom > $journal",
        "rm $journal; mkdir $journal",
        "mv $journal ${journal%jsonl}draft",
    ] {
        let user = User::new();
        user.run(&["echo other", ":::", "a"]).exits(0);
        user.run(&["echo", ":::", "a"]).exits(0);
        user.shell(&format!("journal={}; {damage}", user.journal().display())).exits(0);
        assert_eq!(user.run(&["--resume", "echo other", ":::", "a"]).exits(0).output, "");
        assert_eq!(user.run(&["--resume", "echo", ":::", "a"]).exits(0).output, "a\n");
        user.output("status");
        user.shell("mkdir home/runs/mine").exits(0);
        assert_eq!(user.output("clean"), "Deleted 0 runs.\n");
        assert_eq!(user.output("clean --all"), "Deleted 4 runs.\n", "{damage}");
        assert_eq!(user.shell("ls home/runs").output, "mine\n");
    }
}

#[test]
fn what_a_damaged_run_may_have_overwritten_is_not_taken_for_done() {
    let user = User::new();
    for _ in 0..2 {
        user.run(&["echo", ":::", "a"]).exits(0);
    }
    user.shell(&format!("sed -i '2s/name/nome/' {}", user.journal().display())).exits(0);
    let resumed = user.run(&["--resume", "echo", ":::", "a"]).exits(0);
    assert_eq!(resumed.says("line 2: the journal is damaged").output, "a\n");
}

#[test]
fn nothing_is_open_to_others_in_a_home_that_was_there_or_that_an_earlier_release_filled() {
    let user = User::new();
    let open = "find home -mindepth 1 -type d ! -perm /077 -prune -o -perm /077 -print";
    let commands = "$CORUN run ::: 'echo a; echo b >&2'; $CORUN profile --budget 1s ::: false";
    user.shell(&format!("umask 0; mkdir home; {commands}"));
    assert!(user.has("home/trials") && user.has("home/measurements.sqlite"));
    assert_eq!(user.shell(&format!("{open}; find home/runs -perm /077")).output, "");

    user.shell("chmod -R a+rX home; rm home/runs.lock; $CORUN run ::: true").exits(0);
    assert_eq!(user.shell(open).output, "");
    assert_eq!(user.shell("stat -c %a home").output, "777\n");
}

fn write_journal(user: &User, jobs: usize, cpu: u32) {
    let mut journal = format!(
        r#"{{"version":1,"jobs":{jobs},"started":"2026-01-01T12:00:00Z","folder":"/","source":"-","nodes":[["node",[{cpu}]]]}}"#
    );
    for job in 0..jobs {
        write!(journal, "\n{{\"name\":\"job {job}\",\"fingerprint\":\"{job:016x}\"}}").unwrap();
    }
    fs::create_dir_all(user.path("home/runs/20260101-120000-000")).unwrap();
    user.write("home/runs/20260101-120000-000/journal.jsonl", journal);
}

#[test]
fn a_journal_may_name_any_cpu_that_linux_can_have() {
    let user = User::new();
    write_journal(&user, 1, 8191);
    assert_eq!(column(&user.last_run(), "name"), "job 0");
    write_journal(&user, 1, 4_000_000_000);
    user.shell("ulimit -d 50000; $CORUN status last").exits(2).says("the limit is 8191");
}

#[test]
fn a_large_run_is_listed_in_less_than_a_kilobyte_a_job() {
    let user = User::new();
    write_journal(&user, 60_000, 0);
    let listed = user.shell("ulimit -d 50000; $CORUN status last").exits(0).output;
    assert!(listed.ends_with("job 59999 cancelled\n\n60000 cancelled\n"));
}
