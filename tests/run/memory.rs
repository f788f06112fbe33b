//! Starts wait for memory.

use crate::user::{ALONE, User, column, eventually};

/// What a user who has run nothing else learns of this command's memory, in mebibytes.
fn learned_peak(user: &User, command: &str) -> f64 {
    let mut peak = None;
    // A run that other work disturbed teaches nothing.
    eventually("a run is learned from", || {
        user.run(&[":::", command]).exits(0);
        peak = user.json("data")["apps"][0]["peak_memory"].as_f64();
        peak.is_some()
    });
    peak.unwrap() / f64::from(1 << 20)
}

#[test]
fn jobs_that_do_not_fit_together_take_turns() {
    let flags = ["--json", "--max-memory", "100M", "--memory", "60M", "--copies", "2"];
    let run = User::new().run(&[&flags[..], &[":::", ALONE]].concat()).exits(0);
    assert_eq!(column(&run.json(), "status"), "succeeded succeeded");
}

#[test]
fn a_peak_that_was_learned_keeps_jobs_apart() {
    let user = User::new();
    user.write("large.sh", format!("{ALONE} && dd if=/dev/zero of=/dev/null bs=60M count=1"));
    // A run that other work disturbed teaches nothing.
    eventually("a run is learned from", || {
        user.run(&["bash large.sh", ":::", "a"]).exits(0);
        !user.plan(&["bash large.sh", ":::", "a"])["makespan"].is_null()
    });
    let run = user.run(&["--json", "--max-memory", "100M", "bash large.sh", ":::", "a", "b"]);
    assert_eq!(column(&run.exits(0).json(), "status"), "succeeded succeeded");
}

#[test]
fn an_unknown_app_starts_with_one_job_when_memory_is_short() {
    let user = User::new();
    user.run(&["--max-memory", "1G", "--cores", "1", "true", ":::", "a", "b"]).exits(0);
    let run = user.last_run();
    // Jobs that start by one decision have the very same time.
    assert_ne!(run["jobs"][0]["start"], run["jobs"][1]["start"]);
}

#[test]
fn pages_that_forked_processes_share_count_once() {
    let user = User::new();
    let code = "big=$(head -c 60M /dev/zero | tr '\\0' x); for i in 1 2 3 4 5 6 7 8 9; do (sleep $NAP; :) & done; wait";
    // A run that waits for a CPU for much of its time teaches nothing, so a busy machine takes a longer one.
    let peak_after = |nap: &str| {
        user.run(&[":::", &code.replace("$NAP", nap)]).exits(0);
        user.corun(&["data", "--json"]).exits(0).json()["apps"][0]["peak_memory"].as_u64()
    };
    let peak =
        ["1.5", "6", "24"].into_iter().find_map(peak_after).expect("some run is undisturbed");
    assert!((50 << 20..400 << 20).contains(&peak), "{peak}");
}

#[test]
fn a_small_job_is_not_taken_to_be_as_large_as_the_agent() {
    for command in ["true", "sleep 0.3"] {
        let peak = learned_peak(&User::new(), command);
        assert!(peak > 0.0 && peak < 3.0, "{command}: {peak}");
    }
}

#[test]
#[ignore = "needs Python"]
fn shared_memory_is_learned_and_a_mapped_file_is_not() {
    let code = "
import mmap, sys, time
if sys.argv[1] == 'shared':
    pages = mmap.mmap(-1, 200 << 20)
else:
    file = open(sys.argv[1], 'rb')
    pages = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
pages[::4096]
time.sleep(1)";
    // The temporary folder may be in memory, and this one is on a disk.
    let index = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    std::fs::write(&index, vec![1; 200 << 20]).unwrap();
    let index = index.path().to_str().unwrap();
    for (source, expected) in [("shared", 195.0..240.0), (index, 0.0..40.0)] {
        let user = User::new();
        user.write("map.py", code);
        let peak = learned_peak(&user, &format!("/usr/bin/python3 map.py {source}"));
        assert!(expected.contains(&peak), "{source}: {peak}");
    }
}

#[test]
fn a_job_that_someone_killed_has_not_run_out_of_memory() {
    User::new().run(&[":::", "kill -9 $$"]).exits(1).says("killed by SIGKILL");
}
