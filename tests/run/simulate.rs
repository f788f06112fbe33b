//! `corun simulate`.

use std::path::Path;

use serde_json::Value;

use crate::user::{User, column, public_data};

/// Each job is its submission, run time, cores and estimate.
fn swf(header: &str, jobs: &[[i32; 4]]) -> String {
    let line = |(number, [submit, run, cores, estimate]): (usize, &[i32; 4])| {
        format!(
            "{number} {submit} 0 {run} {cores} -1 -1 {cores} {estimate} -1 1 {} 1 -1 -1 -1 -1 -1\n",
            number % 2
        )
    };
    format!("{header}\n{}", (1..).zip(jobs).map(line).collect::<String>())
}

fn simulate(user: &User, line: &str) -> Value {
    user.json(&format!("simulate {line}"))
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn the_figures_are_those_worked_by_hand() {
    let user = User::new();
    user.write(
        "log.swf",
        swf("; MaxProcs: 4", &[[0, 100, 3, 100], [0, 100, 4, 100], [10, 5, 1, 20], [20, 1, 5, 1]]),
    );
    let result = simulate(&user, "log.swf --order easy,fcfs");
    let fields = [
        "jobs",
        "dropped",
        "makespan",
        "mean_wait",
        "mean_flow",
        "mean_bounded_slowdown",
        "utilization",
    ];
    for (field, expected) in fields.into_iter().zip([
        3.0,
        1.0,
        200.0,
        100.0 / 3.0,
        305.0 / 3.0,
        4.0 / 3.0,
        705.0 / 800.0,
    ]) {
        assert!((number(&result[field]) - expected).abs() < 1e-9, "{field}: {result}");
    }
    assert_eq!(result["notes"][0]["cause"], "too_large");
    assert_eq!(result["policies"][1]["makespan"], 205.0);
    assert_eq!((&result["users"][0]["jobs"], &result["wait"]["max"]), (&2.0.into(), &100.0.into()));
}

#[test]
fn a_missing_size_or_a_cut_line_is_named() {
    let user = User::new();
    user.write("bare.swf", swf("", &[[0, 10, 2, 10]]));
    user.corun(&["simulate", "bare.swf"]).exits(2).says("--processors");
    user.corun(&["simulate", "bare.swf", "--processors", "4", "--place", "exclusive"])
        .exits(2)
        .says("--node-cores");
    assert_eq!(simulate(&user, "bare.swf --processors 2")["makespan"], 10.0);
    user.write("cut.swf", swf("; MaxProcs: 4", &[[0, 10, 2, 10]]) + "2 5 0 1");
    user.corun(&["simulate", "cut.swf"]).exits(2).says("line 3");
}

#[test]
fn sharing_trades_waiting_for_slowdown_and_counts_jobs_over_their_limit() {
    let user = User::new();
    user.write(
        "log.swf",
        swf("; MaxProcs: 4\n; MaxNodes: 1", &[[0, 100, 2, 120], [0, 100, 2, 200]]),
    );
    user.write("pairs.csv", "app,beside,seconds\na,,10\na,a,15\n");
    let result = simulate(&user, "log.swf --data pairs.csv --place exclusive,shared");
    let of = |policy: usize| {
        ["makespan", "mean_wait", "over_limit"]
            .map(|field| number(&result["policies"][policy][field]))
    };
    assert_eq!([of(0), of(1)], [[200.0, 50.0, 0.0], [150.0, 0.0, 1.0]]);
    let text = user.corun(&["simulate", "log.swf", "--place", "exclusive,shared"]).exits(0).output;
    assert!(text.contains("auto, shared") && text.contains("(1 job)"), "{text}");
}

#[test]
fn draws_of_apps_give_a_range_and_one_seed_gives_the_same_bytes() {
    let user = User::new();
    user.corun(&["generate", "--jobs", "300", "--cores", "32", "--out", "log.swf"]).exits(0);
    user.write("pairs.csv", "app,beside,seconds\na,,1\nb,,1\na,a,1.9\na,b,1.1\nb,a,1.2\nb,b,1\n");
    let line = "log.swf --node-cores 8 --data pairs.csv --noise 0.1 --schedule out.csv --schedule out.swf --seed";
    let run = |seed: &str| (simulate(&user, &format!("{line} {seed}")), user.read("out.csv"));
    let first = run("1");
    assert_ne!(first, run("9"));
    assert_eq!(first, run("1"));
    let spread = &first.0["policies"][0]["spread"]["mean_stretch"];
    assert!(
        number(&spread["least"]) < number(&spread["most"]) && number(&spread["margin"]) > 0.0,
        "{spread}"
    );
    assert_eq!(simulate(&user, "out.swf")["jobs"], 300);
}

#[test]
fn a_log_from_slurm_shows_recorded_waits_first_and_the_command_to_use() {
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/logs/sacct.txt");
    let text = User::new().corun(&["simulate", example.to_str().unwrap()]).exits(0).output;
    let places =
        ["recorded", "makespan", "sacct --allusers"].map(|words| text.find(words).unwrap());
    assert!(places.is_sorted(), "{text}");
}

#[test]
fn synthetic_jobs_follow_their_phases_and_arrivals_and_may_span_nodes() {
    let user = User::new();
    for (cores, seconds) in [(1, 16.0), (2, 9.0), (4, 6.0)] {
        let job = format!(
            "[[job]]\ncores = {cores}\narrival = 3\nsynthetic = {{ phase_units = [1, 4, 2], unit_time = [2, 3, 1] }}"
        );
        user.write("jobs.toml", job);
        for machine in ["--processors 4", "--processors 4 --node-cores 1"] {
            let result = simulate(&user, &format!("jobs.toml {machine}"));
            assert_eq!(
                [&result["makespan"], &result["mean_wait"]].map(number),
                [3.0 + seconds, 0.0]
            );
        }
    }
}

#[test]
fn the_scheduler_knows_only_what_it_is_told_or_pays_for() {
    let user = User::new();
    user.write("truth.csv", "app,beside,seconds\nstream,,10\nloop,,10\nstream,stream,19\nstream,loop,10\nloop,stream,10\nloop,loop,10\n");
    user.write(
        "jobs.toml",
        "[defaults]\ncores = 1\ncopies = 100\n[[job]]\napp = 'stream'\n[[job]]\napp = 'loop'",
    );
    let run = |flags: &str| simulate(&user, &format!("jobs.toml --processors 2 {flags}"));
    assert_eq!(run("--data truth.csv")["makespan"], 1000.0);
    assert!(number(&run("--truth truth.csv")["makespan"]) > 1400.0);
    let profiled = run("--truth truth.csv --profile");
    let paid = number(&profiled["profiling"]);
    assert!(
        (40.0..=200.0).contains(&paid)
            && (number(&profiled["makespan"]) - paid - 1000.0).abs() < 30.0,
        "{profiled}"
    );
    user.corun(&["simulate", "jobs.toml"]).exits(2).says("nothing says how long `stream` takes");
}

#[test]
fn live_jobs_wait_for_their_arrival_and_keep_a_named_order() {
    let user = User::new();
    user.write("jobs.toml", "[[job]]\nrun = 'echo late >> order'\narrival = 1\nwork = 9\n[[job]]\nrun = 'echo a >> order'\n[[job]]\nrun = 'echo b >> order'\nwork = 5");
    for order in ["fcfs", "easy", "conservative"] {
        user.write("order", "");
        let result = user.run(&["jobs.toml", "-j1", "--json", "--order", order]).exits(0).json();
        assert_eq!(user.read("order"), "a\nb\nlate\n");
        assert!(number(&result["jobs"][0]["start"]) >= 1.0, "{}", column(&result, "start"));
    }
}

#[test]
fn a_sample_that_is_due_a_hair_after_an_end_does_not_stop_the_clock() {
    let user = User::new();
    // Three samples of 0.1 s end at 0.30000000000000004 s.
    user.write(
        "jobs.toml",
        "[defaults]\ncores = 1\n[[job]]\napp = 'a'\nestimate = 0.3\n[[job]]\napp = 'b'\nestimate = 1",
    );
    assert!((number(&simulate(&user, "jobs.toml --processors 2")["makespan"]) - 1.0).abs() < 1e-9);
}

#[test]
fn the_replay_is_judged_with_the_cores_that_jobs_held() {
    let user = User::new();
    let job = |id| format!("{id}|1000|1000|100|4|1\n");
    user.write(
        "log",
        format!("JobID|Submit|Start|ElapsedRaw|NCPUS|ReqCPUS\n{}", [1, 2, 3, 4].map(job).concat()),
    );
    let result = simulate(&user, "log --processors 8 --requested-cores");
    assert_eq!(
        [&result["replay"]["simulated_mean_wait"], &result["mean_wait"]].map(number),
        [50.0, 0.0]
    );
}

#[test]
fn a_partition_that_the_cluster_file_lacks_is_named() {
    let user = User::new();
    user.write("log", "JobID|Submit|Start|ElapsedRaw|NCPUS|Partition\n1|9|9|5|1|main\n2|9|9|5|1|gpu\n3|9|9|5|8|main\n");
    user.write("cluster.toml", "[[node]]\nname = 'a'\ncores = 4\npartition = 'main'");
    let result = simulate(&user, "log --cluster cluster.toml");
    let [.., homeless, large] = &result["notes"].as_array().unwrap()[..] else {
        panic!("{result}")
    };
    assert_eq!([&homeless["cause"], &large["cause"]], ["no_partition", "too_large"]);
    assert!(homeless["text"].as_str().unwrap().contains("`gpu`") && result["dropped"] == 2);
}

#[test]
fn a_schedule_is_not_written_over_an_input() {
    let user = User::new();
    user.write("log.swf", swf("; MaxProcs: 4\n; MaxNodes: 1", &[[0, 10, 2, 10]]));
    user.write("pairs.csv", "app,beside,seconds\na,,10\na,a,15\n");
    for input in ["log.swf", "./pairs.csv"] {
        let line = ["simulate", "log.swf", "--data", "pairs.csv", "--schedule", input];
        user.corun(&line).exits(2).says("would write over");
    }
}

#[test]
fn jobs_that_fail_or_are_skipped_are_counted() {
    let user = User::new();
    user.write("truth.csv", "app,cores,seconds\na,1,inf\nb,1,5\n");
    user.write("jobs.toml", "[defaults]\ncores = 1\n[[job]]\nname = 'a'\napp = 'a'\n[[job]]\napp = 'b'\nafter = ['a']\n[[job]]\napp = 'b'");
    assert_eq!(simulate(&user, "jobs.toml --truth truth.csv")["failed"], 2.0);
    let text = user.corun(&["simulate", "jobs.toml", "--truth", "truth.csv"]).exits(0).output;
    assert!(text.contains("jobs failed or skipped"), "{text}");
}

#[test]
fn a_plan_for_a_cluster_names_the_nodes() {
    let user = User::new();
    user.write("cluster.toml", "[[node]]\nname = 'old'\ncount = 2\ncores = 1");
    user.write("jobs.toml", "[[job]]\napp = 'a'\ncores = 1\ncopies = 2");
    let text = user.corun(&["plan", "jobs.toml", "--cluster", "cluster.toml"]).exits(0).output;
    assert!(text.contains("old-1") && text.contains("old-2"), "{text}");
}

fn published(log: &str) -> String {
    public_data(&format!("logs/{log}")).to_str().unwrap().to_owned()
}

#[test]
#[ignore = "needs the published logs in ../shared/data or $CORUN_DATA"]
fn easy_gives_the_published_figures() {
    for (log, jobs, flow, slowdown) in [
        ("KTH-SP2-1996-2.1-cln.swf.gz", 28_467, 15_695.3, 92.61),
        ("HPC2N-2002-2.2-cln.swf.gz", 202_871, 27_681.7, 87.64),
    ] {
        let result = User::new()
            .corun(&[
                "simulate",
                &published(log),
                "--order",
                "easy",
                "--drop-unestimated",
                "--json",
            ])
            .exits(0)
            .json();
        assert_eq!(result["jobs"], jobs);
        for (field, expected) in [("mean_flow", flow), ("mean_bounded_slowdown", slowdown)] {
            assert!(
                (number(&result[field]) / expected - 1.0).abs() < 0.005,
                "{log}: {field} is {}",
                result[field]
            );
        }
    }
}

#[test]
fn a_log_with_only_max_nodes_has_a_processor_in_each_unless_told_otherwise() {
    let user = User::new();
    user.write("log.swf", swf("; MaxNodes: 4", &[[0, 10, 3, 10], [0, 10, 3, 10]]));
    assert_eq!(simulate(&user, "log.swf")["makespan"], 20.0);
    assert_eq!(simulate(&user, "log.swf --node-cores 2")["makespan"], 10.0);
    user.write("wide.swf", swf("; MaxNodes: 4", &[[0, 10, 5, 10]]));
    assert!(user.refusal("simulate wide.swf").contains("--node-cores"));
}

#[test]
fn profiling_very_short_jobs_ends_long_before_its_budget() {
    let user = User::new();
    user.write("jobs.toml", "[[job]]\napp = 'a'\ncopies = 2");
    user.write("times.csv", "app,cores,seconds\na,1,0.0001");
    let result = simulate(&user, "jobs.toml --data times.csv --processors 2 --profile=1h");
    assert!(result["profiling"].as_f64().unwrap() < 10.0, "{result}");
}
