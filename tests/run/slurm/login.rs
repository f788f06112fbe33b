//! Runs as they look from another host, which shares their home but not its locks.

use rustix::process::Signal;

use super::sandbox::{RUN, Sandbox};
use crate::user::{AWAIT_GO, Finished, Running, User, column, eventually};

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs");

fn start_on_login(user: &User, code: &str) -> Running {
    let mut login = user.program(&format!("{PROGRAMS}/login-node"));
    Running::start(
        login.args(["bash", "-c", code]).env("SLURM_CONF", user.path("slurm/slurm.conf")),
    )
}

fn on_login(user: &User, code: &str) -> Finished {
    start_on_login(user, code).finish()
}

fn state_on_login(user: &User) -> String {
    let run = on_login(user, "$CORUN status last --json").exits(0).json();
    run["state"].as_str().unwrap().to_owned()
}

#[test]
#[ignore = "needs Debian's Slurm and bindfs, and root"]
fn a_run_is_live_for_as_long_as_its_slurm_job() {
    let slurm = Sandbox::start();
    let user = &slurm.user;
    slurm.submit("--no-kill", &format!("echo $$ > master; exec {RUN}"));
    slurm.await_starts([1; 3]);
    on_login(user, "flock -n home/runs/*/journal.jsonl true").exits(0);
    assert_eq!(state_on_login(user), "running");
    on_login(user, "SQUEUE_PARTITION=other $CORUN clean last").exits(1).says("in Slurm job 1");
    on_login(user, &format!("{RUN} --resume")).exits(2).says("still going");

    user.await_process("master").signal(Signal::KILL);
    eventually("the job is over", || slurm.shell("squeue -h").output.is_empty());
    // The same id means another job to another cluster, and nothing to a host without Slurm.
    user.write("scontrol", "#!/bin/sh\necho ClusterName = other");
    user.shell("install -D scontrol bin/scontrol").exits(0);
    on_login(user, "PATH=$PWD/bin:$PATH $CORUN clean last").exits(1).says("not of this cluster");
    on_login(user, "PATH=/nowhere $CORUN clean last").exits(1).says("cannot run scontrol");
    assert_eq!(state_on_login(user), "crashed");
    user.write("go", "");
    on_login(user, &format!("{RUN} --resume").replace("--cores 2", "--cores 1")).exits(0);
    slurm.check_all_finished();
}

#[test]
#[ignore = "needs Debian's Slurm and bindfs, and root"]
fn the_queue_of_an_allocation_stays_while_it_runs() {
    let slurm = Sandbox::start();
    let user = &slurm.user;
    user.write("wait.sh", format!("touch started; {AWAIT_GO}"));
    let stop = "until [ -e stop ]; do sleep 0.1; done; ./corun queue stop; touch stopped";
    slurm.submit("-N1", &format!("./corun submit bash wait.sh; {stop}; sleep 1000"));
    user.await_file("started");
    let queues = "$CORUN clean --all; ls home/queues | grep -c +; true";
    assert_eq!(on_login(user, queues).says("still going").output, "Deleted 0 runs.\n1\n");
    user.write("stop", "");
    user.await_file("stopped");
    eventually("its run is deleted", || on_login(user, queues).output == "Deleted 1 run.\n1\n");
    slurm.shell("scancel 1").exits(0);
    eventually("it can be deleted", || on_login(user, queues).output.ends_with("\n0\n"));
}

#[test]
#[ignore = "needs Debian's bindfs, and root"]
fn a_run_of_a_silent_host_is_live_until_the_user_says_otherwise() {
    let user = User::new();
    user.write("job.sh", format!("echo >> starts; {AWAIT_GO}"));
    let run = user.start(&["bash", ":::", "job.sh"]);
    user.await_file("starts");
    user.corun(&["clean", "--mark-dead", "last"]).exits(1).says("still going");
    run.process().signal(Signal::KILL);
    run.finish();
    user.write("go", "");

    let resume = "$CORUN run --ignore-load --resume bash ::: job.sh";
    assert_eq!(
        (state_on_login(&user).as_str(), &user.last_run()["state"]),
        ("running", &"crashed".into())
    );
    on_login(&user, "$CORUN status last").exits(0).says("as far as this host can tell");
    on_login(&user, resume).exits(2).says("corun clean --mark-dead");
    assert_eq!(on_login(&user, "$CORUN clean --all").exits(0).output, "Deleted 0 runs.\n");
    on_login(&user, "$CORUN clean --mark-dead last").exits(0);
    assert_eq!(state_on_login(&user), "crashed");
    on_login(&user, resume).exits(0);
    assert_eq!(on_login(&user, "$CORUN clean --all").exits(0).output, "Deleted 2 runs.\n");
}

#[test]
#[ignore = "needs Debian's bindfs, and root"]
fn logs_are_followed_to_the_end_of_another_hosts_run() {
    let user = User::new();
    user.write("job.sh", format!("echo first; touch started; {AWAIT_GO}; echo second"));
    let run = user.start(&["bash", ":::", "job.sh"]);
    user.await_file("started");
    let follower = start_on_login(&user, "$CORUN logs --follow last/1");
    eventually("it has the first line", || follower.output() == "first\n");
    user.write("go", "");
    assert_eq!(follower.finish().exits(0).output, "first\nsecond\n");
    run.finish().exits(0);
    assert_eq!(state_on_login(&user), "ended");
}

#[test]
fn a_log_is_found_though_its_name_was_cached_as_missing() {
    let user = User::new();
    user.shell(&format!("cc -shared -fPIC -o stale.so {PROGRAMS}/stale_names.c")).exits(0);
    let stale =
        |code: &str| user.shell(&format!("LD_PRELOAD=$PWD/stale.so $CORUN {code}")).exits(0);
    let ran = stale("run --ignore-load --tag 'echo out; echo {} >&2' ::: err").says("\terr");
    assert!(ran.output.ends_with("\tout\n"), "{ran:?}");
    assert_eq!(column(&user.last_run(), "status"), "succeeded");
    assert_eq!(stale("logs last/1").output, "out\n");
}
