//! Live jobs that checkpoint: asking, crashing, stopping and widening.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rustix::process::Signal;
use serde_json::Value;

use crate::user::{AWAIT_GO, User, column, eventually};

/// Notes its width and what it finds saved, and then counts until the file `go` exists. `$1` handles the signals.
const COUNTER: &str = r#"
state=$CORUN_CHECKPOINT/state
count=$(cat "$state" 2> /dev/null || echo 0)
save() { echo $count > "$state"; echo $count >> saved; }
trap "$1" USR1 TERM
echo "$CORUN_CORES $count" >> starts; echo $$ > pid; echo attempt
until [ -e go ]; do sleep 0.02; count=$((count + 1)); done
"#;

fn counter(handler: &str, keys: &str) -> User {
    let user = User::new();
    user.write("counter.sh", COUNTER);
    // The shell around it would die of the signal.
    let run = format!("bash counter.sh '{handler}' {{cores}}; exit $?");
    user.write(
        "jobs.toml",
        format!("[[job]]\nname = 'counter'\nrun = \"\"\"{run}\"\"\"\n{keys}\n"),
    );
    user
}

/// The numbers at one place of each line.
fn numbers(user: &User, file: &str, place: usize) -> Vec<u32> {
    let number = |line: &str| line.split(' ').nth(place)?.parse().ok();
    user.read(file).lines().filter_map(number).collect()
}

fn await_lines(user: &User, file: &str, count: usize) {
    eventually(&format!("{file} has {count} lines"), || user.read(file).lines().count() >= count);
}

fn await_checkpoints(user: &User, count: u64) {
    user.await_file("starts");
    eventually("it has saved", || {
        user.last_run()["jobs"][0]["checkpoints"].as_u64() >= Some(count)
    });
}

fn kinds(result: &Value) -> Vec<&str> {
    result["events"]
        .as_array()
        .unwrap()
        .iter()
        .map(|event| event["kind"].as_str().unwrap())
        .collect()
}

#[test]
fn a_crashed_job_goes_on_from_its_checkpoint_and_all_its_output_is_shown() {
    let user = counter("save", "checkpoint = { every = '100ms' }");
    let run = user.start(&["jobs.toml"]);
    await_checkpoints(&user, 2);
    user.await_process("pid").signal(Signal::KILL);
    await_lines(&user, "starts", 2);
    user.write("go", "");
    assert_eq!(
        run.finish().exits(0).says("goes on from its last checkpoint").output,
        "attempt\nattempt\n"
    );
    let found = numbers(&user, "starts", 1)[1];
    assert!(found > 0 && numbers(&user, "saved", 0).contains(&found));
}

#[test]
fn a_crash_in_the_middle_of_a_checkpoint_falls_back_on_the_one_before() {
    for (exits, leave) in [(false, ":"), (true, "exit 1")] {
        let handler = format!(
            "if [ -s $state -a ! -e tore ]; then touch tore; echo torn > $state; kill -9 $$; fi; save; {leave}"
        );
        let user = counter(
            &handler,
            &format!("retries = 1\ncheckpoint = {{ every = '200ms', exits = {exits} }}"),
        );
        let run = user.start(&["jobs.toml"]);
        await_lines(&user, "saved", 2);
        user.write("go", "");
        run.finish().exits(0);
        let after_the_crash = numbers(&user, "starts", 1)[1 + usize::from(exits)];
        assert_eq!(after_the_crash, numbers(&user, "saved", 0)[0], "{}", user.read("starts"));
    }
}

#[test]
fn a_requested_stop_is_neither_a_failure_nor_the_end() {
    for status in [0, 1] {
        let keys = "retries = 0\ncheckpoint = { signal = 'term', exits = true, every = '100ms' }";
        let user = counter(&format!("save; exit {status}"), keys);
        let run = user.start(&["jobs.toml"]);
        await_lines(&user, "starts", 4);
        user.write("go", "");
        run.finish().exits(0);
        assert_eq!(numbers(&user, "starts", 1)[1..4], numbers(&user, "saved", 0)[..3]);
    }
}

#[test]
fn a_job_says_when_it_is_truly_finished() {
    for proof in ["finished = 'result'", "finished_command = 'grep -q new result'"] {
        let handler = "save; [ $(wc -l < saved) = 2 ] && echo new > result; exit 1";
        let user =
            counter(handler, &format!("checkpoint = {{ exits = true, every = '100ms', {proof} }}"));
        user.write("result", "from an earlier run");
        assert_eq!(column(&user.run(&["jobs.toml", "--json"]).exits(0).json(), "attempts"), "2");
    }
    let user = User::new();
    user.write(
        "jobs.toml",
        "[[job]]\nrun = 'true'\nretries = 0\ncheckpoint = { finished = 'result' }",
    );
    user.run(&["jobs.toml"]).exits(1).says("does not say that it is `finished`");
}

#[test]
fn a_command_asks_and_a_file_answers() {
    let keys = "checkpoint = { command = 'kill -USR1 $(cat pid)', file = '{checkpoint}/whole', every = '100ms' }";
    let user = counter(
        "save; until [ -e write ]; do sleep 0.02; done; touch $CORUN_CHECKPOINT/whole",
        keys,
    );
    let run = user.start(&["jobs.toml"]);
    user.await_file("saved");
    std::thread::sleep(std::time::Duration::from_millis(500));
    assert_eq!(column(&user.last_run(), "checkpoints"), "0", "a quiet folder is not enough");
    user.write("write", "");
    await_checkpoints(&user, 2);
    user.write("go", "");
    run.finish().exits(0);
}

#[test]
fn a_job_that_ignores_the_request_is_reported_and_left_running() {
    let user = counter(":", "");
    for (job, complaint) in [
        (format!("run = 'echo >> starts; {AWAIT_GO}'"), "none of its processes handles"),
        ("run = 'bash counter.sh :'".to_owned(), "within its `patience`"),
    ] {
        user.shell("rm -f go starts");
        user.write(
            "jobs.toml",
            format!("[[job]]\n{job}\ncheckpoint = {{ every = '50ms', patience = '300ms' }}"),
        );
        let run = user.start(&["jobs.toml", "--quiet"]);
        eventually("it is reported", || run.errors().contains(complaint));
        user.write("go", "");
        assert_eq!(run.finish().exits(0).errors.matches("left running").count(), 1);
        assert_eq!(user.read("starts").lines().count(), 1);
    }
}

#[test]
fn a_job_that_only_exits_on_the_request_is_not_asked_again() {
    let user = counter("exit 0", "checkpoint = { exits = true, every = '50ms' }");
    let run = user.start(&["jobs.toml", "--json"]);
    await_lines(&user, "starts", 2);
    std::thread::sleep(std::time::Duration::from_millis(300));
    user.write("go", "");
    assert_eq!(column(&run.finish().exits(0).says("not asked again").json(), "attempts"), "2");
}

#[test]
fn a_job_that_always_crashes_stops_at_its_limit() {
    let user = User::new();
    user.write("jobs.toml", "[defaults]\ncheckpoint = true\nrun = 'exit 3'\n[[job]]\nname = 'a'\n[[job]]\nname = 'b'\nretries = 1");
    assert_eq!(column(&user.run(&["jobs.toml", "--json"]).exits(1).json(), "attempts"), "4 2");
}

#[test]
fn an_interrupt_checkpoints_first_and_resume_goes_on_from_there() {
    let user = counter("sleep 0.05; save", "checkpoint = true");
    for round in 1..=2 {
        let run = user.start(&["jobs.toml", "--resume"]);
        await_lines(&user, "starts", round);
        let job = user.await_process("pid");
        run.process().signal(Signal::INT);
        run.finish().exits(130);
        assert!(job.has_ended());
    }
    user.write("go", "");
    user.run(&["jobs.toml", "--resume"]).exits(0);
    assert_eq!(numbers(&user, "starts", 1)[1..], numbers(&user, "saved", 0));
    assert!(!user.output("data export").contains("counter.sh"), "a part of a job teaches no time");

    user.run(&["jobs.toml"]).exits(0);
    assert_eq!(numbers(&user, "starts", 1)[3], 0, "a fresh run starts from nothing");
}

#[test]
fn the_interval_follows_from_the_rate_of_failures() {
    let user = counter("save", "cores = 1\ncheckpoint = { cost = '10ms' }");
    let run = user.start(&["jobs.toml", "--mtbf", "5s"]);
    await_checkpoints(&user, 2);
    user.write("go", "");
    run.finish().exits(0);
}

#[test]
#[ignore = "needs two cores"]
fn a_job_is_widened_when_its_neighbour_ends() {
    for (rebalance, widths) in [("auto", vec![1, 2]), ("none", vec![1])] {
        let short =
            "[[job]]\nname = 'short'\ncores = 1\nrun = 'until [ -e starts ]; do sleep 0.02; done'";
        let user = counter(
            "save",
            &format!("cores = '1..2'\nestimate = '1h'\nretries = 0\ncheckpoint = true\n{short}"),
        );
        let run =
            user.start(&["jobs.toml", "--json", "--max-cores", "2", "--rebalance", rebalance]);
        await_lines(&user, "starts", widths.len());
        std::thread::sleep(std::time::Duration::from_millis(700));
        user.write("go", "");
        let result = run.finish().exits(0).json();
        assert_eq!(numbers(&user, "starts", 0), widths);
        assert_eq!(numbers(&user, "starts", 1)[1..], numbers(&user, "saved", 0));
        assert_eq!(kinds(&result), ["resized"][..widths.len() - 1]);
    }
}

#[test]
#[ignore = "needs Debian's gromacs, and two cores"]
fn gromacs_reaches_its_last_step_though_killed_and_widened() {
    let user = User::new();
    let example = include_str!("../../examples/gromacs.toml").replace("\"1m\"", "\"1s\"");
    let example = example.replace("long:4000 short:600", "long:1000 short:100");
    user.write(
        "jobs.toml",
        example.replace("run = \"gmx", "run = \"echo $$ > {length}.pid; exec gmx"),
    );
    let run = user.start(&["jobs.toml", "--json", "--max-cores", "2"]);
    let (mut random, pid) = (ChaCha8Rng::seed_from_u64(9), "example-output/water/long.pid");
    user.await_file(pid);
    eventually("it has saved", || user.last_run()["jobs"][1]["checkpoints"] != 0);
    // It may be between two attempts just then, or at its end.
    let kill =
        || user.shell(&format!("grep -q long /proc/$(cat {pid})/cmdline && kill -9 $(cat {pid})"));
    eventually("it is killed", || kill().code == Some(0));
    for _ in 0..3 {
        std::thread::sleep(std::time::Duration::from_millis(random.random_range(100..1500)));
        kill();
    }
    let result = run.finish().exits(0).json();
    assert_eq!(column(&result, "status"), "succeeded succeeded succeeded");
    assert!(kinds(&result).contains(&"recovered"), "{result}");
    assert_eq!(result["jobs"][1]["cores"], 2);
    let widths = user.shell("grep -Eo '^  gmx .* -nt [0-9]+' example-output/water/long.log").output;
    assert!(widths.contains("-nt 1\n") && widths.ends_with("-nt 2\n"), "{widths}");
    let log = user.read("example-output/water/long.log");
    assert!(log.contains("Writing checkpoint, step 1000 "), "{log}");
    assert!(log.contains("Restarting from checkpoint"), "{log}");
}

#[test]
fn a_timeout_does_not_make_a_job_tear_its_checkpoint() {
    let user = counter(
        "echo torn > $state; sleep 9",
        "timeout = '500ms'\nretries = 1\ncheckpoint = { signal = 'TERM' }",
    );
    user.run(&["jobs.toml"]).exits(1).says("timed out");
    assert_eq!(user.read("starts").matches(" 0\n").count(), 2, "{}", user.read("starts"));
}

#[test]
fn a_checkpoint_that_the_job_cannot_read_gives_way_to_the_one_before() {
    let handler = "[ -s $state -a ! -e tore ] && touch tore && echo torn > $state || save; exit 1";
    let user = counter(handler, "retries = 1\ncheckpoint = { exits = true, every = '100ms' }");
    user.write("counter.sh", COUNTER.replace("save() {", "[ $count = torn ] && exit 2\nsave() {"));
    let run = user.start(&["jobs.toml"]);
    await_lines(&user, "starts", 3);
    user.write("go", "");
    run.finish().exits(0);
    assert_eq!(numbers(&user, "starts", 1)[1..3], [numbers(&user, "saved", 0)[0]; 2]);
}

#[test]
fn a_request_that_reached_nobody_erases_nothing() {
    let user = User::new();
    let own = "[ -e {checkpoint}/own ] && exit; until [ -e go ]; do sleep 0.02; done; echo > {checkpoint}/own; exit 1";
    for asking in ["signal = 'USR1'", "command = 'false'"] {
        user.shell("rm -f go");
        let checkpoint = format!("checkpoint = {{ {asking}, every = '50ms', patience = '200ms' }}");
        user.write(
            "jobs.toml",
            format!("[[job]]\nrun = \"trap : EXIT; {own}\"\nretries = 1\n{checkpoint}"),
        );
        let run = user.start(&["jobs.toml"]);
        eventually("it is reported", || run.errors().contains("left running"));
        user.write("go", "");
        run.finish().exits(0);
    }
}

#[test]
fn the_shells_around_a_pipeline_are_not_taken_to_handle_the_signal() {
    let user = User::new();
    let run = "run = 'env SIGNAL=USR1 sleep 1 | cat'";
    user.write(
        "jobs.toml",
        format!("[[job]]\n{run}\nretries = 0\ncheckpoint = {{ every = '100ms' }}"),
    );
    user.run(&["jobs.toml"]).exits(0);
}
