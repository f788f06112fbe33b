//! Jobs that submit to the queue, and what a job takes from its submitter.

use rustix::process::Signal;

use crate::queue::Queuer;
use crate::user::{AWAIT_GO, User, column, eventually};

/// More than half of the machine's memory.
pub fn most_memory(user: &User) -> String {
    format!("{}K", user.json("doctor")["memory"]["total"].as_u64().unwrap() / 1024 * 3 / 5)
}

#[test]
fn a_queue_that_a_job_starts_outlasts_it_and_has_the_whole_machine() {
    let user = Queuer::new();
    let job = format!("$CORUN submit --ignore-load 'echo >> starts; {AWAIT_GO}'; sleep 0.5");
    let run = user.shell(&format!("$CORUN run --cores 1 --memory 100M ::: {job:?}")).exits(0);
    assert!(!run.errors.contains("left processes"), "{}", run.errors);
    user.write("go", "");
    let cores = user.cores().to_string();
    user.submit(&["--cores", &cores, "--memory", "1G", "true"]);
    user.wait("").exits(0);
    assert_eq!(user.read("starts"), "\n");
}

#[test]
fn a_job_of_a_run_that_waits_for_the_queue_lends_it_its_cores_and_memory() {
    let user = Queuer::new();
    let needs = format!("--cores {} --memory {}", user.cores(), most_memory(&user));
    let code = format!("$CORUN run {needs} ::: '$CORUN submit {needs} --wait echo inner'");
    assert_eq!(user.shell(&code).exits(0).output, "inner\n");
}

#[test]
fn a_wait_that_could_never_end_is_refused() {
    let user = Queuer::new();
    let inner = "$CORUN submit --wait --gpus 1 true";
    for job in [inner.to_owned(), format!("$CORUN submit --wait \"{inner}\"")] {
        for outer in ["submit --wait --gpus 2", "run --gpus 2 :::"] {
            let code = format!("CUDA_VISIBLE_DEVICES=4,5 $CORUN {outer} '{job}'");
            let done = user.shell(&code).says("cannot wait for another that needs some");
            assert_ne!(done.code, Some(0));
        }
    }
    let code = "$CORUN submit --wait '$CORUN wait $($CORUN submit --after $(cat id) true)'";
    let next = user.listing()["jobs"].as_array().unwrap().len() + 1;
    user.write("id", next.to_string());
    user.shell(code).exits(2).says("nor for a job that comes after it");
}

#[test]
fn a_job_hands_on_no_gpu_and_its_env_cannot_take_another() {
    let user = Queuer::new();
    let code = "export CUDA_VISIBLE_DEVICES=4,5
        $CORUN submit --wait --gpus 1 --env CUDA_VISIBLE_DEVICES=7 'echo $CUDA_VISIBLE_DEVICES'
        $CORUN run -q --gpus 1 ::: '$CORUN submit --gpus 2 echo both; $CORUN submit printenv CORUN_GPUS'";
    assert_eq!(user.shell(code).exits(0).output, "4\n");
    user.wait("").exits(1);
    assert_eq!(user.statuses(), "succeeded succeeded failed");
}

#[test]
fn a_job_has_the_limits_and_the_niceness_of_its_own_submitter() {
    let user = Queuer::new();
    let show = "$CORUN submit --wait 'echo $(ulimit -n) $(ulimit -t) $(nice)'";
    let usual = user.shell("echo $(ulimit -n) $(ulimit -t) $(nice)").output;
    let limited = format!("ulimit -n 64; ulimit -t 500; nice -n 19 {show}");
    for _ in ["starts the queue", "finds it running"] {
        assert_eq!(user.shell(&limited).exits(0).output, "64 500 19\n");
        assert_eq!(user.shell(show).exits(0).output, usual);
    }
    user.output("queue stop");
    user.shell(&format!("ulimit -t 500; $CORUN submit '{AWAIT_GO}'")).exits(0);
    user.type_in("submit true").exits(0).says("started with a lower `ulimit -t`");
}

#[test]
fn a_job_waits_for_a_service_whose_memory_it_needs() {
    let user = Queuer::with("");
    let most = most_memory(&user);
    let service =
        format!("[[job]]\nrun = 'touch up; sleep 1000'\nservice = true\nmemory = '{most}'\n");
    user.write("alone.toml", &service);
    user.write("both.toml", format!("{service}[[job]]\nrun = 'true'\nmemory = '{most}'"));
    assert!(user.refusal("submit both.toml").contains("the services need"));
    user.submit(&["alone.toml"]);
    user.await_file("up");
    user.submit(&["--memory", &most, "true"]);
    eventually("it says why", || column(&user.listing(), "reason").contains("memory"));
    assert_eq!(column(&user.listing(), "starts_in"), "null null");
    user.output("cancel 1");
    user.wait("2").exits(0);
}

#[test]
fn a_queue_survives_the_killing_of_a_job_in_whose_depths_it_started() {
    let user = Queuer::new();
    // The inner run adopts the queue, which so stays among the descendants of the outer job.
    let submit = format!("$CORUN submit --ignore-load 'echo $$ >> starts; {AWAIT_GO}'");
    user.write("inner", format!("{submit}; echo $$ > submitted; {AWAIT_GO}\n"));
    let run = user.start(&[":::", "$CORUN run inner"]);
    let (submitter, job) = (user.await_process("submitted"), user.await_process("starts"));
    let server = user.server();
    run.process().signal(Signal::INT);
    run.finish().exits(130);
    assert!(submitter.has_ended() && !server.has_ended() && !job.has_ended());
    user.write("go", "");
    user.wait("").exits(0);
    assert_eq!(user.read("starts").lines().count(), 1);
}

#[test]
fn a_program_is_not_spared_for_an_argument_that_the_queue_has_too() {
    let user = User::new();
    user.write("serve-queue", format!("echo $$ > impostor; {AWAIT_GO}\n"));
    let run = user.start(&[":::", "sh serve-queue; true"]);
    let impostor = user.await_process("impostor");
    run.process().signal(Signal::INT);
    run.finish().exits(130);
    assert!(impostor.has_ended());
}
