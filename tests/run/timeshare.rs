//! `--timeshare`, and `corun coschedule`.

use rustix::process::Signal;
use serde_json::Value;

use crate::user::{AWAIT_GO, Process, Running, User, column, eventually};

const ONE_CORE: [&str; 2] = ["--max-cores", "1"];

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

/// Two jobs that take turns on one core. Each has a grandchild in a session of its own.
fn start_gangs(user: &User, flags: &[&str]) -> (Running, [Process; 2]) {
    user.write("inner", format!("echo $$ > $1; {AWAIT_GO}"));
    let jobs = ["--timeshare", "gang", "setsid -w sh inner {}; true", ":::", "a", "b"];
    let running = user.start(&[&ONE_CORE, flags, &jobs].concat());
    (running, ["a", "b"].map(|name| user.await_process(name)))
}

/// The folder of a process's version 2 cgroup.
fn cgroup(user: &User, name: &str) -> String {
    let code = format!(
        "echo -n $(findmnt -nft cgroup2 -o TARGET)$(sed -n s/^0:://p /proc/$(cat {name})/cgroup)"
    );
    user.shell(&code).exits(0).output
}

/// Kills master and agent together, so that neither can clean up after the other.
fn crash(user: &User, running: Running) {
    let master = running.child.id();
    user.shell(&format!("both=\"{master} $(cat /proc/{master}/task/*/children)\"; kill -STOP $both; kill -KILL $both"))
        .exits(0);
}

#[test]
fn gangs_take_turns_as_whole_trees() {
    let user = User::new();
    let (running, [one, other]) = start_gangs(&user, &["--no-freezer"]);
    for _ in 0..2 {
        eventually("only the first runs", || !one.is_stopped() && other.is_stopped());
        eventually("only the second runs", || one.is_stopped() && !other.is_stopped());
    }
    user.write("go", "");
    running.finish().exits(0);
    assert!(std::fs::read_to_string(user.journal()).unwrap().lines().count() < 12);
}

#[test]
fn a_crash_leaves_nothing_stopped() {
    let user = User::new();
    let (running, gangs) = start_gangs(&user, &["--no-freezer", "--slice", "1s"]);
    eventually("the first has its turn again", || !gangs[0].is_stopped() && gangs[1].is_stopped());
    crash(&user, running);
    user.write("go", "");
    eventually("both have ended", || gangs.iter().all(|gang| gang.has_ended()));
}

#[test]
#[ignore = "needs a version 2 cgroup that this user may divide"]
fn the_freezer_is_used_and_nothing_is_left_of_it() {
    for ending in ["finish", "interrupt", "crash"] {
        let user = User::new();
        let (running, gangs) = start_gangs(&user, &[]);
        let groups = ["a", "b"].map(|name| cgroup(&user, name));
        for group in &groups {
            let events = || std::fs::read_to_string(format!("{group}/cgroup.events")).unwrap();
            eventually("the job is frozen", || events().contains("frozen 1"));
            assert!(!gangs.iter().any(|gang| gang.is_stopped()));
        }
        match ending {
            "finish" => {
                user.write("go", "");
                running.finish().exits(0);
            }
            "interrupt" => {
                running.process().signal(Signal::INT);
                running.finish().exits(130);
            }
            _ => crash(&user, running),
        }
        eventually("both have ended", || gangs.iter().all(|gang| gang.has_ended()));
        eventually("their groups are gone", || {
            !groups.iter().any(|it| std::path::Path::new(it).exists())
        });
    }
}

#[test]
fn stopped_time_does_not_count_toward_a_timeout() {
    let user = User::new();
    let flags = ["--timeshare", "gang", "--slice", "300ms", "--timeout", "1s", "--json"];
    let jobs = ["sleep 100; true {}", ":::", "a", "b", "c"];
    let report = user.run(&[&ONE_CORE[..], &flags, &jobs].concat()).exits(1).json();
    assert_eq!(column(&report, "status"), "timed_out timed_out timed_out");
    assert!(number(&report["makespan"]) >= 2.99, "{report}");
}

#[test]
fn stopped_time_is_not_learned() {
    let user = User::new();
    let job = "while ((SECONDS < 3)); do :; done; true {}";
    let flags = ["--timeshare", "gang", "--app", "loop", "--json", job, ":::", "a", "b", "c"];
    let report = user.run(&[&ONE_CORE[..], &flags].concat()).exits(0).json();
    // On a busy machine a run may teach nothing, but the three can never have had more than one core.
    let table = user.output("data export");
    let column =
        table.lines().next().unwrap().split(',').position(|name| name == "seconds").unwrap();
    let learned =
        table.lines().skip(1).filter_map(|row| row.split(',').nth(column)?.parse::<f64>().ok());
    assert!(learned.sum::<f64>() <= 1.2 * number(&report["makespan"]), "{table}");
}

#[test]
fn a_gang_is_sampled_however_short_its_turns() {
    let user = User::new();
    assert!(user.cores() >= 2, "this test needs two cores");
    // Each job has two busy processes, and ends only once it has been given a second CPU.
    user.write("busy", "until grep -q 'Cpus_allowed_list.*[-,]' /proc/self/status; do :; done");
    let flags = ["--timeshare", "gang", "--slice", "10ms", "--max-cores", "2", "--cores", "1"];
    let jobs = ["--memory", "1M", "--timeout", "10s", "sh busy {} & sh busy; wait", ":::"];
    user.run(&[&flags[..], &jobs, &["a", "b", "c", "d"]].concat()).exits(0);
}

#[test]
fn no_more_jobs_share_a_core_than_are_allowed() {
    for method in ["gang", "implicit", "spin", "block"] {
        let user = User::new();
        let job = format!("echo $OMP_WAIT_POLICY${{CORUN_WAITER%%,*}} > {{}}; {AWAIT_GO}");
        let flags = ["--timeshare", method, "--jobs-per-core", "2", "--memory", "1M", "--json"];
        let running = user.start(&[&ONE_CORE[..], &flags, &[&job, ":::", "a", "b", "c"]].concat());
        ["a", "b"].iter().for_each(|name| user.await_file(name));
        user.write("go", "");
        let jobs = &running.finish().exits(0).json()["jobs"];
        assert!(number(&jobs[2]["start"]) >= number(&jobs[0]["end"]).min(number(&jobs[1]["end"])));
        let expected = match method {
            "gang" => "\n",
            "implicit" => "conditional\n",
            "spin" => "active\n",
            _ => "passiveblock\n",
        };
        assert_eq!(user.read("c"), expected);
    }
}

#[test]
fn simulated_gangs_share_by_weight_and_fill_holes() {
    let user = User::new();
    user.write("cluster.toml", "[[node]]\nname = 'node'\ncores = 4");
    user.write("times.csv", "app,cores,seconds\nwide,4,300\nhalf,2,100\nlong,4,1e9");
    let ends = |jobs: &[(&str, u32, u32)]| {
        let job = |(app, cores, weight): &(&str, u32, u32)| {
            format!("[[job]]\napp = '{app}'\ncores = {cores}\nweight = {weight}\n")
        };
        user.write("jobs.toml", String::from_iter(jobs.iter().map(job)));
        let plan =
            user.json("plan jobs.toml --cluster cluster.toml --data times.csv --timeshare gang");
        let end = |job: &Value| number(&job["start"]) + number(&job["seconds"]);
        let mut ends = Vec::from_iter(plan["jobs"].as_array().unwrap().iter().map(end));
        ends.sort_by(f64::total_cmp);
        ends
    };
    // As under processor sharing, in closed form.
    for (jobs, expected) in [
        (&[("wide", 4, 3), ("wide", 4, 1)][..], &[400.0, 600.0][..]),
        (&[("wide", 4, 1), ("half", 2, 1), ("half", 2, 1)], &[200.0, 200.0, 400.0]),
        (&[("long", 4, 1), ("long", 4, 1)], &[2e9, 2e9]),
    ] {
        let ends = ends(jobs);
        assert!(
            ends.iter().zip(expected).all(|(end, it)| (end / it - 1.0).abs() < 0.01),
            "{ends:?}"
        );
    }
    user.write("jobs.toml", "[[job]]\napp = 'wide'\ncores = 4\ncopies = 2");
    let flags = "--cluster cluster.toml --data times.csv --timeshare off,gang --move-cost 1us";
    let policies = &user.json(&format!("simulate jobs.toml {flags}"))["policies"];
    let flows = [0, 1].map(|policy| number(&policies[policy]["mean_flow"]).round());
    assert!(flows[0] == 450.0 && (598.0..=600.0).contains(&flows[1]), "{flows:?}");
}

#[test]
fn what_cannot_take_turns_is_refused() {
    let user = User::new();
    user.write("jobs.toml", "[[job]]\nrun = 'true'\nestimate = 1");
    user.write("service.toml", "[[job]]\nrun = 'true'\nservice = true\n[[job]]\nrun = 'false'");
    for (line, cause) in [
        ("plan jobs.toml --timeshare implicit", "corun coschedule"),
        (
            "run jobs.toml --timeshare gang --pair stable",
            "leave out --pair, or leave out --timeshare",
        ),
        ("run jobs.toml --timeshare gang --slice 1ms", "10ms or more"),
        ("run service.toml --timeshare spin", "needs cores of its own"),
        ("profile jobs.toml --timeshare gang", "leave out --timeshare"),
        ("coschedule jobs.toml", "phases are not known"),
        ("coschedule --jobs 0", "from 1 to 64"),
        ("coschedule --nodes 4096 --length 1h", "messages"),
        ("coschedule --latency 1h", "processor time"),
        ("coschedule --overhead 1h", "processor time"),
        ("coschedule --interactive 8 --thinking 1ms --burst 1s", "--interactive"),
    ] {
        assert!(user.refusal(line).contains(cause), "{line}");
    }
}

#[test]
fn messages_are_simulated_for_generated_and_bulk_synchronous_jobs_together() {
    let user = User::new();
    user.output("generate --jobs 2 --cores 2 --out jobs.toml");
    let line = "coschedule jobs.toml --nodes 4 --jobs 2 --io-jobs 1 --interactive 1 --pattern news \
                --grain 1ms --imbalance 0.5 --length 1s --waiting spin,conditional --local priority,stride-credit";
    let report = user.json(line);
    let (gang, policies) =
        (&report["cases"][0]["gang"], report["cases"][0]["policies"].as_array().unwrap());
    assert_eq!((gang["ends"].as_array().unwrap().len(), policies.len()), (5, 4));
    assert!(number(&policies[0]["slowdown"]) > 2.0 * number(&policies[1]["slowdown"]), "{report}");
    assert_eq!(report, user.json(line));
    assert!(user.output(line).contains("within 35%"));
}
