//! However a run is paused or ended, its processes follow.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use rustix::process::Signal;

use crate::user::{AWAIT_GO, Process, Running, User, column, eventually};

/// A child, a child in a session of its own, and an orphan in one.
pub const FAMILY: &str = "
    [ -e go ] && exit
    echo $PPID > agent
    sleep 100 & echo $! > child
    setsid sleep 100 & echo $! > detached
    (setsid bash -c 'echo $$ > orphan; exec sleep 100' &)
    echo $$ > leader
    wait";
const BATCH: [&str; 2] = [":::", "bash family.sh"];

pub fn await_family(user: &User) -> [Process; 4] {
    ["leader", "child", "detached", "orphan"].map(|name| user.await_process(name))
}

fn start_family(user: &User) -> (Running, [Process; 4]) {
    user.write("family.sh", FAMILY);
    (user.start(&BATCH), await_family(user))
}

fn suspend(run: &Running, family: &[Process]) {
    run.process().signal(Signal::TSTP);
    eventually("all are stopped", || {
        run.process().is_stopped() && family.iter().all(|member| member.is_stopped())
    });
}

#[track_caller]
pub fn await_end(family: &[Process]) {
    eventually("all have ended", || family.iter().all(|member| member.has_ended()));
}

#[test]
fn a_signal_ends_every_descendant_before_corun_exits() {
    for signal in [Signal::INT, Signal::TERM, Signal::QUIT] {
        let user = User::new();
        let (run, family) = start_family(&user);
        run.process().signal(signal);
        run.finish().exits(130).says("interrupted");
        assert!(family.iter().all(|member| member.has_ended()), "{signal:?}");
        assert_eq!(column(&user.last_run(), "status"), "cancelled");
    }
}

#[test]
fn a_job_gets_term_first_and_an_interrupted_job_has_not_succeeded() {
    let user = User::new();
    let run = user.start(&[":::", "trap ': > saved; exit 0' TERM; sleep 100 & touch ready; wait"]);
    user.await_file("ready");
    run.process().signal(Signal::INT);
    run.finish().exits(130);
    assert!(user.has("saved"));
    assert_eq!(column(&user.last_run(), "status"), "cancelled");
}

#[test]
fn a_closed_output_pipe_ends_the_run() {
    let user = User::new();
    user.write("family.sh", FAMILY);
    let mut command = user.run_command(&BATCH);
    let mut run = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let family = await_family(&user);
    drop(run.stdout.take());
    await_end(&family);
    assert_eq!(run.wait().unwrap().code(), Some(130));
}

#[test]
fn a_stop_pauses_every_descendant_until_corun_is_continued() {
    let user = User::new();
    let (run, family) = start_family(&user);
    suspend(&run, &family);
    run.process().signal(Signal::CONT);
    eventually("all are awake", || family.iter().all(|member| !member.is_stopped()));
    assert!(family.iter().all(|member| !member.has_ended()));
}

#[test]
fn paused_time_neither_counts_toward_a_timeout_nor_teaches() {
    let user = User::new();
    let batch = ["--timeout", "4", ":::", &format!("echo $$ > leader; {AWAIT_GO}")];
    let run = user.start(&batch);
    user.await_process("leader");
    suspend(&run, &[]);
    std::thread::sleep(std::time::Duration::from_millis(4200));
    user.write("go", "");
    run.process().signal(Signal::CONT);
    run.finish().exits(0);
    assert!(user.plan(&batch)["makespan"].is_null());
}

#[test]
fn killing_the_master_leaves_nothing_running_or_stopped() {
    for paused in [false, true] {
        let user = User::new();
        let (run, family) = start_family(&user);
        if paused {
            suspend(&run, &family);
        }
        run.process().signal(Signal::KILL);
        await_end(&family);
        await_end(&[user.await_process("agent")]);
        run.finish();
        assert_eq!(user.last_run()["state"], "crashed");
    }
}

#[test]
fn killing_the_masters_process_group_leaves_nothing() {
    let user = User::new();
    user.write("family.sh", FAMILY);
    let run = Running::start(user.run_command(&BATCH).process_group(0));
    let family = await_family(&user);
    let group = rustix::process::Pid::from_child(&run.child);
    rustix::process::kill_process_group(group, Signal::KILL).unwrap();
    await_end(&family);
}

#[test]
fn killing_the_agent_leaves_nothing() {
    let user = User::new();
    let (run, family) = start_family(&user);
    user.await_process("agent").signal(Signal::KILL);
    run.finish().exits(1).says("lost the agent");
    assert!(family.iter().all(|member| member.has_ended()));
}

#[test]
fn killing_master_and_agent_together_leaves_nothing_running_or_stopped() {
    for paused in [false, true] {
        let user = User::new();
        let (run, family) = start_family(&user);
        if paused {
            suspend(&run, &family);
        }
        kill_both(&user, run);
        await_end(&family);
    }
}

/// The master is stopped first, so that neither can clean up after the other.
fn kill_both(user: &User, run: Running) {
    run.process().signal(Signal::STOP);
    eventually("the master is stopped", || run.process().is_stopped());
    user.await_process("agent").signal(Signal::KILL);
    run.process().signal(Signal::KILL);
    run.finish();
}

#[test]
fn an_agent_that_was_stopped_cleans_up_after_its_master() {
    let user = User::new();
    let (run, family) = start_family(&user);
    let agent = user.await_process("agent");
    agent.signal(Signal::STOP);
    eventually("the agent is stopped", || agent.is_stopped());
    run.process().signal(Signal::KILL);
    await_end(&family);
    await_end(&[agent]);
}

#[test]
fn a_second_signal_ends_a_run_whose_agent_does_not_answer() {
    let user = User::new();
    let (run, family) = start_family(&user);
    let agent = user.await_process("agent");
    agent.signal(Signal::STOP);
    run.process().signal(Signal::INT);
    run.process().signal(Signal::TERM);
    run.finish().exits(130);
    await_end(&family);
    await_end(&[agent]);
    assert_eq!(column(&user.last_run(), "status"), "cancelled");
}

#[test]
fn a_second_signal_ends_corun_while_it_cannot_even_say_so() {
    let user = User::new();
    user.write("family.sh", FAMILY);
    let (_reader, mut errors) = std::io::pipe().unwrap();
    let size = rustix::pipe::fcntl_getpipe_size(&errors).unwrap();
    errors.write_all(&vec![0; size]).unwrap();
    let mut run = user.run_command(&BATCH).stdout(Stdio::null()).stderr(errors).spawn().unwrap();
    let (master, family) = (Process(run.id() as i32), await_family(&user));
    master.signal(Signal::INT);
    await_end(&family);
    master.signal(Signal::TERM);
    await_end(&[master]);
    assert_eq!(run.wait().unwrap().code(), Some(130));
}

#[test]
fn a_signal_ends_the_wait_for_a_locked_store() {
    let user = User::new();
    user.run(&[":::", "true"]).exits(0);
    // On a busy machine a job that is sampled may teach nothing, and leave nothing to store.
    let gate = format!("name = 'gate'\nrun = 'touch ready; {AWAIT_GO}'");
    let brief = "run = 'true'\nafter = 'gate'\ncopies = 20";
    user.write("jobs.toml", format!("[[job]]\n{gate}\n[[job]]\n{brief}"));
    let run = user.start(&["jobs.toml"]);
    user.await_file("ready");
    let store = rusqlite::Connection::open(user.path("home/measurements.sqlite")).unwrap();
    store.execute_batch("BEGIN EXCLUSIVE").unwrap();
    user.write("go", "");
    eventually("the wait is explained", || run.errors().contains("store is busy"));
    run.process().signal(Signal::INT);
    run.finish().exits(130).says("the wait for the store was interrupted");
}

#[test]
fn what_outlives_all_of_corun_is_ended_by_resume_or_clean() {
    for next in [&["run", "--resume", BATCH[0], BATCH[1]][..], &["clean", "--all"]] {
        let user = User::new();
        // Without this mark, the shell that guards the agent's jobs does not know them.
        user.write("family.sh", "exec env -u CORUN_AGENT bash real.sh");
        user.write("real.sh", FAMILY);
        let (run, family) = (user.start(&BATCH), await_family(&user));
        kill_both(&user, run);
        await_end(&family[..1]);
        user.write("go", "");
        user.corun(next).exits(0);
        await_end(&family);
    }
}

#[test]
fn processes_that_outlive_their_job_are_ended() {
    let user = User::new();
    let command = "sleep 100 & echo $! > child; env -i setsid sleep 100 & echo $! > hidden";
    user.run(&[":::", command]).exits(0).says("left processes behind");
    assert!(["child", "hidden"].iter().all(|name| user.await_process(name).has_ended()));
}

#[test]
fn a_hang_up_is_ignored_under_nohup() {
    let user = User::new();
    let job = format!("touch ready; {AWAIT_GO}");
    let mut command = user.program("nohup");
    let run = Running::start(command.args([env!("CARGO_BIN_EXE_corun"), "run", ":::", &job]));
    user.await_file("ready");
    run.process().signal(Signal::HUP);
    user.write("go", "");
    run.finish().exits(0);
}

#[test]
fn a_process_that_detaches_as_its_job_ends_is_still_the_jobs() {
    let user = User::new();
    let run =
        user.run(&["--json", "--copies", "60", ":::", "setsid --fork sleep 0.02"]).exits(0).json();
    for job in run["jobs"].as_array().unwrap() {
        // A busy machine can only make this longer.
        assert!(job["end"].as_f64().unwrap() - job["start"].as_f64().unwrap() >= 0.02, "{job}");
    }
}

#[test]
fn a_process_substitution_may_finish_its_work() {
    let user = User::new();
    let command = "echo data > >(while ((SECONDS < 3)); do :; done; cat > result)";
    user.run(&[":::", command]).exits(0);
    assert_eq!(user.read("result"), "data\n");
}
