//! Runs that are killed at random moments, and then resumed.

use std::fs::File;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rustix::process::{Pid, Signal, kill_process};

use crate::user::{User, eventually};

const AT_ONCE: usize = 2;
const JOBS: &str = "a b c d e f";
/// Every process of a job holds the lock, the one that has left its session too.
const JOB: &str =
    "exec 9< lock; flock -s 9; setsid sleep 60 & sleep 0.02; kill $!; wait; echo {} >> finished";

fn kill_at_random(runs: u64) {
    let at_once = AT_ONCE.to_string();
    let mut arguments = vec!["--resume", "-j", &at_once, "--app", "job", JOB, ":::"];
    arguments.extend(JOBS.split(' '));
    let new_user = || {
        let user = User::new();
        user.write("lock", "");
        user
    };
    let (user, began) = (new_user(), Instant::now());
    user.run(&arguments).exits(0);
    let length = began.elapsed();

    for seed in 0..runs {
        let (user, mut random) = (new_user(), ChaCha8Rng::seed_from_u64(seed));
        let run = user.start(&arguments);
        let master = run.process().0;
        sleep(random.random_range(Duration::ZERO..length));
        let children = std::fs::read_to_string(format!("/proc/{master}/task/{master}/children"));
        let agent = children.unwrap_or_default().split(' ').next().and_then(|pid| pid.parse().ok());
        let (victim, signal) = match random.random_range(0..4) {
            0 => (agent.unwrap_or(master), Signal::KILL),
            1 => (master, Signal::INT),
            _ => (master, Signal::KILL),
        };
        // The agent may have just ended.
        kill_process(Pid::from_raw(victim).unwrap(), signal).ok();
        run.finish();
        eventually(&format!("no process of run {seed} is left"), || {
            File::open(user.path("lock")).unwrap().try_lock().is_ok()
        });

        user.run(&arguments).exits(0);
        let finished = user.read("finished");
        assert!(JOBS.split(' ').all(|job| finished.contains(job)), "{seed}: {finished}");
        let repeated = finished.lines().count() - JOBS.split(' ').count();
        assert!(repeated <= AT_ONCE, "{seed}: {finished}");
        assert_eq!(user.type_in("data export").exits(0).errors, "", "{seed}");
    }
}

#[test]
fn no_kill_loses_a_job_or_leaves_a_process() {
    kill_at_random(4);
}

#[test]
#[ignore = "takes a minute"]
fn nor_do_two_hundred() {
    kill_at_random(200);
}
