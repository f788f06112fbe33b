//! Failures and rebalancing in `simulate` and `plan`, against worked examples and closed forms.

use serde_json::Value;

use crate::user::{User, public_data};

fn figures(report: &Value, field: &str) -> Vec<f64> {
    let policies = report["policies"].as_array().unwrap();
    policies.iter().map(|policy| (policy[field].as_f64().unwrap() * 1e4).round() / 1e4).collect()
}

#[test]
fn greedy_and_greedy_sp_give_the_makespans_of_the_talk() {
    let user = User::new();
    user.write(
        "jobs.toml",
        "[defaults]\ncheckpoint = { cost = 0 }\n[[job]]\napp = 'a'\n[[job]]\napp = 'b'",
    );
    for (first, makespans) in [([10, 9, 6], [9.0, 8.0, 7.2]), ([10, 6, 5], [6.0, 6.0, 6.5])] {
        let rows = |app: &str, times: [u32; 3]| -> String {
            times.iter().zip(1..).map(|(time, cores)| format!("{app},{cores},{time}\n")).collect()
        };
        user.write(
            "times.csv",
            format!("app,cores,seconds\n{}{}", rows("a", first), rows("b", [6, 3, 3])),
        );
        let line = "simulate jobs.toml --data times.csv --processors 3 --rebalance static,greedy,greedy-sp";
        assert_eq!(figures(&user.json(line), "makespan"), makespans);
    }
}

#[test]
fn end_local_moves_only_when_the_redistribution_pays() {
    let user = User::new();
    for (data, makespan, moving) in [(12, 28.6667, 2.0), (24, 30.0, 0.0)] {
        let jobs = "[[job]]\nname = 'a'\nmodel = { seconds = 120 }\n[[job]]\nname = 'b'\nmodel = { seconds = 40 }";
        user.write(
            "jobs.toml",
            format!("[defaults]\ncheckpoint = {{ data = {data}, buddies = true }}\n{jobs}"),
        );
        let report = user.json("simulate jobs.toml --processors 6 --rebalance endlocal,endgreedy");
        assert_eq!(figures(&report, "makespan"), [makespan; 2]);
        assert_eq!(figures(&report, "move_time"), [moving; 2]);
    }
}

const ONE_JOB: &str = "[[job]]\nname = 'a'\ncores = 1\nmodel = { seconds = 1050 }\n";

#[test]
fn simulated_runs_take_what_the_formula_expects() {
    let user = User::new();
    user.write("cluster.toml", "[[node]]\nname = 'n'\nmachine = 'm'\ncores = 1");
    let flags = "jobs.toml --cluster cluster.toml --mtbf 1000 --downtime 10 --period young";
    // Without checkpoints it starts over, and takes (1000 + 10) · (exp(1.05) − 1).
    for (keys, interval, expected) in
        [("checkpoint = { cost = 20 }", Some(200.0), 1320.6214), ("", None, 1876.2276)]
    {
        user.write("jobs.toml", format!("{ONE_JOB}{keys}"));
        let planned = &user.json(&format!("plan {flags}"))["jobs"][0];
        assert_eq!(planned["interval"].as_f64().map(f64::round), interval);
        assert!(
            (planned["expected_finish"].as_f64().unwrap() - expected).abs() < 1e-3,
            "{planned}"
        );

        let report = user.json(&format!("simulate {flags} --rebalance static --seeds 4000"));
        let of = |field: &str| report[field].as_f64().unwrap();
        let margin = report["policies"][0]["spread"]["makespan"]["margin"].as_f64().unwrap();
        assert!(
            (of("makespan") - expected).abs() < 1.5 * margin && margin < 0.03 * expected,
            "{report}"
        );
        let losses = of("lost_work") + of("checkpoint_time") + of("recovery_time");
        assert!((of("makespan") - 1050.0 - losses).abs() < 1e-6, "every second is accounted for");
    }
}

#[test]
fn a_table_of_outages_is_replayed() {
    let user = User::new();
    user.write("faults.csv", "node,down,up\n0,250,400\n0,300,500\n");
    user.write("jobs.toml", format!("{ONE_JOB}checkpoint = {{ cost = 10, every = 100 }}"));
    user.write("log.swf", "1 0 -1 1050 1 -1 -1 1 2000 -1 1 1 1 1 1 1 -1 -1\n");
    // It has saved 200 by then, and later takes ten checkpoints in all and one recovery.
    for (workload, lost, makespans) in
        [("jobs.toml", 30.0, [1440.0, 1190.0]), ("log.swf", 250.0, [1550.0, 1300.0])]
    {
        for (nodes, makespan) in [1, 2].into_iter().zip(makespans) {
            let machine = format!("--processors {nodes} --node-cores 1");
            let report = user.json(&format!(
                "simulate {workload} {machine} --failures faults.csv --order auto,easy"
            ));
            assert_eq!(figures(&report, "makespan"), [makespan; 2], "{workload} on {nodes}");
            assert_eq!(figures(&report, "lost_work"), [lost; 2]);
        }
    }
}

fn write_pack(user: &User) {
    let job = |index: u32| {
        let (seconds, data) = (2_000_000 + index * 400_000, 20_000 + index * 3000);
        format!(
            "[[job]]\nname = 'j{index}'\nmodel = {{ seconds = {seconds}, serial = 0.05 }}\ncheckpoint = {{ data = {data}, buddies = true }}\n"
        )
    };
    user.write("jobs.toml", (0..20).map(job).collect::<String>());
}

const RULES: &str =
    "static,auto,none,endlocal+stf,endlocal+ig,endgreedy+stf,endgreedy+ig,greedy-sp";

#[test]
fn every_rule_finishes_on_any_machine_and_meets_the_same_failures() {
    let user = User::new();
    write_pack(&user);
    for machine in ["--processors 120", "--processors 16", "--processors 64 --node-cores 8"] {
        for failures in ["exponential", "weibull:0.6"] {
            let line = format!(
                "simulate jobs.toml {machine} --mtbf 60d --downtime 1h --failures {failures} --seeds 2"
            );
            let report = user.json(&format!("{line} --rebalance {RULES}"));
            assert!(figures(&report, "failed").iter().all(|&failed| failed == 0.0), "{line}");
            assert!(figures(&report, "failures").iter().all(|&failures| failures > 0.0), "{line}");
            let alone = user.json(&format!("{line} --rebalance endgreedy+ig"));
            assert_eq!(figures(&alone, "makespan")[0], figures(&report, "makespan")[6], "{line}");
        }
    }
}

#[test]
#[ignore = "needs the public data"]
fn jobs_survive_the_faults_of_a_real_cluster() {
    let user = User::new();
    write_pack(&user);
    let table = public_data("failures/gpu-cluster.csv");
    for machine in ["--processors 400", "--processors 1600 --node-cores 4"] {
        let report = user.json(&format!(
            "simulate jobs.toml {machine} --failures {} --rebalance {RULES}",
            table.display()
        ));
        assert!(figures(&report, "failed").iter().all(|&failed| failed == 0.0));
        assert!(figures(&report, "lost_work").iter().all(|&lost| lost > 0.0), "{machine}");
    }
}

#[test]
fn what_could_never_work_is_refused() {
    let user = User::new();
    user.write("jobs.toml", format!("{ONE_JOB}checkpoint = {{ cost = 20 }}"));
    user.write("log.swf", "; MaxProcs: 4\n1 0 -1 1050 1 -1 -1 1 2000 -1 1 1 1 1 1 1 -1 -1\n");
    for (line, cause) in [
        ("simulate jobs.toml --mtbf 2s", "could never finish"),
        ("plan jobs.toml --mtbf 1e-9", "could never finish"),
        ("simulate log.swf --mtbf 1m", "could never finish"),
        ("simulate jobs.toml --failures weibull", "--mtbf"),
        ("simulate jobs.toml --failures weibull:0", "shape"),
        ("simulate log.swf --rebalance endlocal", "rigid"),
        ("plan jobs.toml --rebalance endlocal --order easy", "packs"),
    ] {
        assert!(user.refusal(line).contains(cause), "{line}");
    }
    for (keys, cause) in [
        ("{ signal = 'KILL' }", "no program can handle"),
        ("{ signal = 'USR9' }", "not a signal"),
        ("{ signal = 'USR1', command = 'x' }", "both"),
        ("{ interval = '5m' }", "`every`"),
        ("{ buddies = true }", "even"),
        ("'5m'", "expected a table"),
    ] {
        user.write("jobs.toml", format!("{ONE_JOB}checkpoint = {keys}"));
        assert!(user.refusal("plan jobs.toml").contains(cause), "{keys}");
    }
}

#[test]
fn the_plan_gives_no_job_so_many_cores_that_failures_would_drown_it() {
    let user = User::new();
    user.write("cluster.toml", "[[node]]\nname = 'n'\nmachine = 'm'\ncores = 64");
    let long = "[[job]]\nname = 'a'\nmodel = { seconds = 40000 }\ncheckpoint = { cost = 600 }\n";
    let finish = |jobs: &str, flags: &str| {
        user.write("jobs.toml", jobs);
        user.json(&format!("plan jobs.toml --cluster cluster.toml --mtbf 1h {flags}"))["makespan"]
            .as_f64()
            .unwrap()
    };
    let best = finish(long, "--rebalance static");
    for flags in ["", "--order easy"] {
        let planned =
            finish(&format!("{long}[[job]]\nname = 'b'\nmodel = {{ seconds = 1 }}"), flags);
        assert!(planned < best * 1.1, "{flags}: {planned} against {best}");
    }
}

#[test]
fn a_service_and_its_batch_outlast_an_outage() {
    let user = User::new();
    user.write("faults.csv", "node,down,up\n0,10,15\n1,10,15\n");
    user.write("jobs.toml", format!("{ONE_JOB}[[job]]\napp = 's'\nservice = true\ncores = 1"));
    let report = user.json("simulate jobs.toml --processors 2 --failures faults.csv");
    assert_eq!(figures(&report, "makespan"), [1065.0]);
    assert_eq!(figures(&report, "recovery_time"), [10.0]);
}
