//! The built program on an emulated machine with many CPUs and cgroup version 2.
//!
//! Each test boots a guest, in which a script prints what the kernel says. The guest is slow and its
//! clock is the host's, so a script waits for a state and never for a time.

use std::process::Command;

/// Shell code that every script begins with.
const PRELUDE: &str = r#"
cd "$HOME"
await() { until "$@"; do sleep 0.2; done; }

# Waits until the jobs that have written their ids to *.pid have these masks, and prints them.
masks() { for job in *.pid; do grep Cpus_allowed_list "/proc/$(< "$job")/status"; done | cut -f2 | sort | xargs; }
await_masks() { await eval "[[ \$(masks 2> /dev/null) == '$1' ]]"; echo "$1"; }

# Starts a job of each of these widths, and prints their masks once all of them run. The jobs sleep
# and none waits for cores, so corun has no reason to change a mask meanwhile.
masks_of_jobs() {
    local job=0 width
    for width; do
        job=$((job + 1))
        printf '[[job]]\ncores = %s\nmemory = "10M"\n' "$width"
        echo "run = 'echo \$\$ > $job.pid; exec sleep infinity'"
    done > jobs.toml
    corun run --ignore-load jobs.toml >&2 &
    for job in $(seq $#); do await test -s "$job.pid"; done
    for job in $(seq $#); do sed -n 's/^Cpus_allowed:\t//p' "/proc/$(< "$job.pid")/status"; done
}
"#;

/// What a bash script prints in a guest that is booted with these options. The script must succeed.
#[track_caller]
fn in_guest(options: &[&str], script: &str) -> String {
    let finished = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/guest/guest"))
        .args(["-m", "1024", "-b", env!("CARGO_BIN_EXE_corun")])
        .args(options)
        .args(["bash", "-euc", &format!("{PRELUDE}{script}")])
        .output()
        .unwrap();
    let [output, errors] = [finished.stdout, finished.stderr].map(String::from_utf8);
    let (output, errors) = (output.unwrap(), errors.unwrap());
    assert!(finished.status.success(), "{}\n{output}\n{errors}", finished.status);
    output
}

/// Each line is a mask of up to 32 CPUs, in hexadecimal.
fn masks(output: &str) -> Vec<u32> {
    output.lines().map(|line| u32::from_str_radix(line, 16).unwrap()).collect()
}

fn widths(masks: &[u32]) -> Vec<u32> {
    masks.iter().map(|mask| mask.count_ones()).collect()
}

fn union(masks: &[u32]) -> u32 {
    masks.iter().fold(0, |union, mask| union | mask)
}

#[test]
#[ignore = "needs the guest's kit"]
fn masks_are_disjoint_and_as_wide_as_told() {
    let jobs = masks(&in_guest(&["-t", "2x8x2"], "masks_of_jobs 5 1 16 2 8"));
    assert_eq!(widths(&jobs), [5, 1, 16, 2, 8], "{jobs:x?}");
    // The widths add up to the machine, so any overlap leaves a CPU out.
    assert_eq!(union(&jobs), u32::MAX, "{jobs:x?}");
}

#[test]
#[ignore = "needs the guest's kit"]
fn two_jobs_as_wide_as_a_socket_get_one_each() {
    let script = "masks_of_jobs 16 16; sort -u /sys/devices/system/cpu/cpu*/topology/package_cpus";
    let mut printed = masks(&in_guest(&["-t", "2x8x2"], script));
    let (jobs, sockets) = printed.split_at_mut(2);
    jobs.sort_unstable();
    assert_eq!(jobs, sockets, "{jobs:x?} on {sockets:x?}");
}

#[test]
#[ignore = "needs the guest's kit"]
fn jobs_share_out_an_inherited_cpuset() {
    // The kernel would cut a mask that reaches outside down to fewer CPUs than the job's width.
    let options = ["-t", "2x2x2", "-l", "cpuset.cpus=1-3,6-7"];
    let output = in_guest(&options, "corun run ::: 'echo {cores}'; masks_of_jobs 3 2");
    let (lone_width, jobs) = output.split_once('\n').unwrap();
    assert_eq!(lone_width, "5");
    let jobs = masks(jobs);
    assert_eq!(widths(&jobs), [3, 2], "{jobs:x?}");
    assert_eq!(union(&jobs), 0b1100_1110, "{jobs:x?}");
}

#[test]
#[ignore = "needs the guest's kit"]
fn a_quota_limits_the_cores_and_pins_nothing() {
    // A job that waited for the host to read amdahl would seem idle, so the first run reads it.
    let script = "
        corun run ::: 'amdahl 0 0 1; echo {cores} $(grep Cpus_allowed_list /proc/self/status)'
        corun run --cores 1 --memory 10M --copies 5 ::: 'echo 1 >> log; amdahl 2 0 1; echo -1 >> log'
        cat log";
    let output = in_guest(&["-t", "1x8x1", "-l", "cpu.max=250000 100000"], script);
    let (lone_job, log) = output.split_once('\n').unwrap();
    assert_eq!(lone_job, "2 Cpus_allowed_list: 0-7");
    assert_eq!(log.lines().count(), 10);
    let mut running = 0;
    for change in log.lines() {
        running += change.parse::<i32>().unwrap();
        assert!(running <= 2, "{log}");
    }
}

#[test]
#[ignore = "needs the guest's kit"]
fn jobs_that_would_exceed_the_memory_limit_together_take_turns() {
    // The second half shows that the limit is real: without corun, the kernel kills a job.
    let script = "
        corun run --cores 1 --memory 160M --copies 3 ::: 'amdahl -m 150 -a 0 0 3 1'
        grep '^oom_kill ' $CGROUP/memory.events
        for copy in 1 2 3; do amdahl -m 150 -a 0 0 100000 1 & done
        await grep -q '^oom_kill [1-9]' $CGROUP/memory.events";
    assert_eq!(in_guest(&["-t", "1x4x1", "-l", "memory.max=400M"], script), "oom_kill 0\n");
}

#[test]
#[ignore = "needs the guest's kit"]
fn gangs_are_frozen_by_turns_and_leave_no_group_behind() {
    let script = r#"
        group() { echo "/sys/fs/cgroup$(cut -d: -f3 "/proc/$(< "$1.pid")/cgroup")"; }
        groups() { find "$CGROUP" -mindepth 1 -type d | wc -l; }
        job='echo $$ > {}.pid; until [ -e go ]; do amdahl 1 0 1; done'
        for ending in finish terminate; do
            rm -f go ./*.pid
            corun run --max-cores 1 --memory 10M --timeshare gang --slice 1s "$job" ::: a b &
            await test -s a.pid -a -s b.pid
            for name in a b; do
                events=$(group $name)/cgroup.events
                for frozen in 1 0; do await grep -qx "frozen $frozen" "$events"; done
            done
            during=$(groups) status=0
            if [[ $ending == finish ]]; then touch go; else kill $!; fi
            wait $! || status=$?
            echo "$ending: status $status, $during groups and then $(groups)"
        done"#;
    assert_eq!(
        in_guest(&["-t", "1x2x1", "-d"], script),
        "finish: status 0, 2 groups and then 0\nterminate: status 130, 2 groups and then 0\n"
    );
}

#[test]
#[ignore = "needs the guest's kit"]
fn jobs_follow_a_cpuset_that_shrinks_and_grows() {
    let script = r#"
        job='echo $$ > {}.new; mv {}.new {}.pid; until [ -e {}.go -o -e go ]; do amdahl 1 0 1; done; rm {}.pid'
        corun run --ignore-load --cores 1 --memory 10M "$job" ::: $(seq 9) >&2 &
        await_masks '0 1 2'
        echo 1-2 > "$CGROUP/cpuset.cpus"
        touch 1.go 2.go 3.go
        await test ! -e 1.pid -a ! -e 2.pid -a ! -e 3.pid
        await_masks '1 2'
        echo 0-3 > "$CGROUP/cpuset.cpus"
        await_masks '0 1 2 3'
        touch go
        wait $!"#;
    let output = in_guest(&["-t", "1x4x1", "-r", "-l", "cpuset.cpus=0-2"], script);
    assert_eq!(output, "0 1 2\n1 2\n0 1 2 3\n");
}

#[test]
#[ignore = "needs the guest's kit"]
fn jobs_that_run_out_of_memory_are_named_and_get_room_for_their_retries() {
    // They state too little, so at first all three start.
    let script = "
        corun run --cores 1 --memory 10M --retries 1 --copies 3 ::: 'amdahl -m 200 -a 0.2 0 4 1' 2>&1
        corun run ::: 'amdahl -m 500 -a 0 0 1 1' 2>&1 || echo status $?";
    let output = in_guest(&["-t", "1x4x1", "-l", "memory.max=400M"], script);
    for expected in
        ["ran out of memory at", "3 succeeded", "OOM killer, out of memory at 3", "status 1"]
    {
        assert!(output.contains(expected), "no {expected:?} in {output}");
    }
}

/// The guest's CPUs are idle, which those of a shared machine never surely are.
#[test]
#[ignore = "needs the guest's kit"]
fn a_run_gives_way_only_to_work_that_competes() {
    let script = r#"
        taskset -c 0 amdahl 999 0 1 &
        taskset -c 1 nice -n 19 amdahl 999 0 1 &
        taskset -c 2 chrt --idle 0 amdahl 999 0 1 &
        job='echo $$ > {}.pid; exec amdahl 999 0 1'
        corun run --cores 1 --memory 10M "$job" ::: a b c 2> errors &
        # On a slow host this shell's own polling is enough to count as other work.
        taskset -pc 0 $$ > /dev/null
        await grep -q 'to other work' errors
        await_masks '1 2 3'
        grep -m 1 'to other work' errors"#;
    let output = in_guest(&["-t", "1x4x1"], script);
    assert!(output.starts_with("1 2 3\ncorun: leaving 1 CPU (0) to other work"), "{output}");
}

#[test]
#[ignore = "needs the guest's kit, and GCC's OpenMP"]
fn wrapped_threads_leave_a_crowded_cpu_and_keep_their_masks() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("stampede").into_os_string().into_string().unwrap();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/stampede.c");
    let compiled =
        Command::new("cc").args(["-fopenmp", "-rdynamic", source, "-o", &program]).status();
    assert!(compiled.unwrap().success());
    // Under a quota a rank must not linger, and the variable is how it knows.
    let script = "taskset -c 2-13 corun wrap -- stampede; corun wrap -- printenv CORUN_CPU_QUOTA";
    let options = ["-t", "2x4x2", "-b", &program, "-l", "cpu.max=1500000 100000"];
    assert_eq!(in_guest(&options, script), "0 masks changed, and threads moved\n15\n");
}
