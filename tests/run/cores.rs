//! Widths, masks and variables, and jobs that use more or less than they were given.

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;

use crate::user::{AWAIT_GO, Running, User, column, eventually};

const SHOW_MASK: &str = "grep Cpus_allowed_list /proc/self/status";

/// The CPUs in a line that [`SHOW_MASK`] printed.
fn mask(line: &str) -> BTreeSet<u64> {
    let range = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        first.parse().unwrap()..=last.parse().unwrap()
    };
    line.split_whitespace().last().unwrap().split(',').flat_map(range).collect()
}

fn cpus(job: &Value) -> BTreeSet<u64> {
    job["cpus"].as_array().unwrap().iter().map(|cpu| cpu.as_u64().unwrap()).collect()
}

#[test]
fn a_job_has_the_mask_that_is_reported() {
    let user = User::new();
    let run = user.run(&["--json", "--cores", "1", "--copies", "3", ":::", SHOW_MASK]).exits(0);
    let plan = user.plan(&["--cores", "1", ":::", "unknown"]);
    // Under a quota that is below the mask, nothing is pinned.
    let pins = !plan["jobs"][0]["cpus"].is_null();
    let inherited = mask(&user.shell(SHOW_MASK).output);
    for job in run.json()["jobs"].as_array().unwrap() {
        let seen = mask(&user.read(job["log"].as_str().unwrap()));
        assert_eq!(seen, cpus(job));
        assert!(seen.is_subset(&inherited));
        assert_eq!(seen.len(), if pins { 1 } else { inherited.len() });
    }
}

#[test]
fn no_pin_leaves_the_mask_alone() {
    let user = User::new();
    let run = user.run(&["--no-pin", "--cores", "1", ":::", SHOW_MASK]).exits(0);
    assert_eq!(run.output, user.shell(SHOW_MASK).output);
}

#[test]
#[ignore = "needs taskset"]
fn the_inherited_mask_is_the_limit() {
    let user = User::new();
    let last = mask(&user.shell(SHOW_MASK).output).pop_last().unwrap();
    let run =
        user.shell(&format!("taskset -c {last} $CORUN run ::: 'echo {{cores}}; {SHOW_MASK}'"));
    assert_eq!(run.exits(0).output, format!("1\nCpus_allowed_list:\t{last}\n"));
}

#[test]
fn a_lone_job_is_told_of_every_core_up_to_the_cap() {
    let command =
        "echo {cores} $CORUN_CORES $OMP_NUM_THREADS $OPENBLAS_NUM_THREADS $MKL_NUM_THREADS";
    for cap in [1, 2] {
        let user = User::new();
        let width = user.cores().min(cap).to_string();
        let run = user.run(&["--max-cores", &cap.to_string(), ":::", command]).exits(0);
        assert_eq!(run.output.trim(), [width.as_str(); 5].join(" "));
    }
}

#[test]
fn the_users_own_thread_count_is_kept() {
    let user = User::new();
    let code = "OMP_NUM_THREADS=77 $CORUN run ::: 'echo $OMP_NUM_THREADS ${MKL_NUM_THREADS-unset}'";
    assert_eq!(user.shell(code).exits(0).output, "77 unset\n");
}

#[test]
fn a_literal_count_of_ranks_is_the_width() {
    let user = User::new();
    assert_eq!(column(&user.plan(&[":::", "mpirun -n 1 solver"]), "cores"), "1");
    let plan = user.plan(&["--copies", "200", ":::", "mpirun -n 2 solver"]);
    assert_eq!(plan["jobs"][0]["cores"], user.cores().min(2));
}

#[test]
#[ignore = "needs Open MPI"]
fn ranks_get_one_thread_each_and_stay_on_the_jobs_cpus() {
    let user = User::new();
    user.write("rank.sh", format!("echo $OMP_NUM_THREADS $({SHOW_MASK})"));
    let command = "mpirun --allow-run-as-root -n {cores} sh rank.sh";
    let run = user.run(&["--json", "--max-cores", "2", "--copies", "3", ":::", command]).exits(0);
    for job in run.json()["jobs"].as_array().unwrap() {
        let log = user.read(job["log"].as_str().unwrap());
        let ranks = Vec::from_iter(log.lines().filter(|line| line.contains("Cpus_allowed")));
        assert_eq!(job["cores"], ranks.len());
        assert!(ranks.iter().all(|rank| rank.starts_with("1 ")), "{log}");
        assert!(ranks.iter().all(|rank| mask(rank).is_subset(&cpus(job))), "{log}");
    }
}

#[test]
fn the_largest_input_starts_first() {
    let user = User::new();
    for (name, size) in [("small", 1_000), ("large", 900_000), ("medium", 50_000)] {
        user.write(name, vec![0; size]);
    }
    let in_turn = ["--memory", "100M", "--max-memory", "150M"];
    user.run(&[&in_turn[..], &["ls {} >> order", ":::", "small", "large", "medium"]].concat())
        .exits(0);
    assert_eq!(user.read("order"), "large\nmedium\nsmall\n");
}

#[test]
fn sleepers_do_not_hold_a_core() {
    let user = User::new();
    let command = "echo $$ > {}; exec sleep 600";
    let _run = user.start(&["--max-cores", "1", command, ":::", "a", "b", "c"]);
    let sleepers = ["a", "b", "c"].map(|name| user.await_process(name));
    assert!(sleepers.iter().all(|sleeper| !sleeper.has_ended()));
}

#[test]
fn a_job_that_spins_extra_threads_gets_room_now_and_next_time() {
    let user = User::new();
    let room = user.cores().min(2);
    user.write("spin.sh", "spin() { until [ -e go ]; do :; done; }; spin & spin & spin & wait");
    let batch = ["--max-cores", "2", "--cores", "1", "bash spin.sh", ":::", "a", "b"];
    let run = user.start(&batch);
    if room == 2 {
        user.await_file("home/runs");
        eventually("a neighbour is paused", || {
            user.corun(&["status", "last"]).output.contains("paused")
        });
        // The lesson needs samples of the room in use, and nothing shows when those are taken.
        std::thread::sleep(std::time::Duration::from_millis(1500));
        assert!(fs::read_to_string(user.journal()).unwrap().contains("crowded"));
    }
    user.write("go", "");
    run.finish().exits(0);
    assert_eq!(column(&user.plan(&batch), "cores"), format!("{room} {room}"));
}

/// No CPU of a shared machine can be counted on to be idle, so the kernel's counters are faked.
#[test]
#[ignore = "needs the right to mount, and two cores"]
fn jobs_keep_off_a_cpu_that_other_work_is_using() {
    let user = User::new();
    assert!(user.cores() >= 2);
    let inherited = Vec::from_iter(mask(&user.shell(SHOW_MASK).output));
    let (busy, idle) = (inherited[0], inherited[1]);
    let ticker = format!(
        "for ((tick = 10 ** 9; ; tick++)); do
            printf 'cpu%s %s 0 0 0 0 0 0 0 0 0\\n' {busy} $tick {idle} 0 1<> counters
        done"
    );
    let _ticker = Running::start(user.program("bash").args(["-c", &ticker]));
    user.await_file("counters");
    user.write(
        "run.sh",
        format!("mount --bind counters /proc/stat && $CORUN run $1 ::: '{SHOW_MASK}'"),
    );
    let granted = |flag: &str| {
        let code =
            format!("rm -rf home; taskset -c {busy},{idle} unshare --mount sh run.sh {flag}");
        mask(&user.shell(&code).exits(0).output)
    };
    // The first look is brief, and the ticker may not have had a turn in it.
    eventually("a job gets only the idle CPU", || granted("") == [idle].into());
    assert_eq!(granted("--ignore-load"), [busy, idle].into());
}

#[test]
#[ignore = "needs taskset, and two cores"]
fn a_job_that_leaves_its_mask_is_brought_back() {
    let user = User::new();
    assert!(user.cores() >= 2);
    let inherited = user.shell(SHOW_MASK).output;
    let all = inherited.split_whitespace().last().unwrap();
    let command = format!("taskset -c {all} bash -c '{AWAIT_GO}; {SHOW_MASK}'");
    let run = user.start(&["--cores", "1", ":::", &command]);
    eventually("the escape is reported", || run.errors().contains("was moved back"));
    user.write("go", "");
    assert_eq!(mask(&run.finish().exits(0).output).len(), 1);
}
