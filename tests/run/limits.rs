//! A run under limits on processes and descriptors, and one whose CPUs change.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::user::{AWAIT_GO, Finished, User, column, eventually};

/// Runs corun with so many processes. The limit counts all of a user's, so `uid` must be unused.
fn run_with_processes(uid: u32, limit: u32, arguments: &str) -> Finished {
    let user = User::new();
    fs::set_permissions(user.path(""), Permissions::from_mode(0o777)).unwrap();
    // That user may not be allowed into the folder that has the program.
    user.shell(&format!(
        "cp $CORUN corun && setpriv --reuid {uid} --regid {uid} --clear-groups \
         prlimit --nproc={limit} ./corun run --ignore-load {arguments}"
    ))
}

fn unused_uid(test: u32) -> u32 {
    100_000_000 + std::process::id() * 10 + test
}

#[test]
#[ignore = "needs root"]
fn jobs_wait_for_processes_and_are_left_enough_to_fork() {
    let arguments = "--json -j 40 --memory 1M 'sleep 1 | cat | cat; : {}' ::: $(seq 16)";
    let run = run_with_processes(unused_uid(0), 28, arguments).exits(0);
    let report = run.json();
    assert_eq!(column(&report, "attempts"), ["1"; 16].join(" "));
    run.says("jobs wait to start, for want of processes");
}

#[test]
#[ignore = "needs root"]
fn too_few_processes_for_any_job_end_the_run_with_a_remedy() {
    for (limit, status) in [(1, 2), (3, 2), (4, 2), (5, 1)] {
        let run = run_with_processes(unused_uid(1), limit, "true ::: a b");
        run.exits(status).says("raise `ulimit -u`");
    }
    run_with_processes(unused_uid(1), 6, "true ::: a b").exits(0);
}

#[test]
#[ignore = "needs prlimit"]
fn a_start_waits_for_descriptors() {
    let user = User::new();
    user.write("lines", format!("echo $PPID > agent; {AWAIT_GO}\ntouch second\n"));
    let run = user.start(&["-j1", "--json", "lines"]);
    let agent = user.await_process("agent").0;
    user.shell(&format!("prlimit --pid {agent} --nofile=4:")).exits(0);
    user.write("go", "");
    eventually("the shortage is reported", || run.errors().contains("want of file descriptors"));
    user.shell(&format!("prlimit --pid {agent} --nofile=256:")).exits(0);
    assert_eq!(column(&run.finish().exits(0).json(), "attempts"), "1 1");
    assert!(user.has("second"));
}

/// A cpuset that shrinks changes the agent's mask in the same way.
#[test]
#[ignore = "needs taskset, and two cores"]
fn jobs_keep_to_the_cpus_that_are_left() {
    let user = User::new();
    let cpus = user.json("doctor")["topology"]["cpus"].clone();
    let (lost, kept) = (&cpus[0], &cpus[1]);
    let job = format!("echo $PPID > agent; {AWAIT_GO}; grep Cpus_allowed_list /proc/self/status");
    user.write("job.sh", job.replace("$PPID", "$1"));
    let line = format!(
        "exec taskset -c {lost},{kept} $CORUN run --ignore-load --cores 1 --copies 4 ::: 'sh job.sh $PPID'"
    );
    let run = crate::user::Running::start(user.program("bash").args(["-c", &line]));
    let agent = user.await_process("agent").0;
    // A run says only what has changed since its first sample.
    eventually("a sleeper has given up its core", || {
        fs::read_to_string(user.journal()).unwrap().contains("regrant")
    });
    user.shell(&format!("taskset -pc {kept} {agent}")).exits(0);
    eventually("the change is reported", || run.errors().contains("usable CPUs have changed"));
    user.write("go", "");
    assert_eq!(run.finish().exits(0).output, format!("Cpus_allowed_list:\t{kept}\n").repeat(4));
}
