//! What each job cost, whether the run went well, and what the summary shows of a failure.

use std::fs;

use serde_json::{Value, json};

use crate::user::{User, column};

/// Shell code that fails the first time, and then succeeds.
const FLAKY: &str = "[ -e tried ] || { touch tried; exit 1; }";
/// Shell code that lasts long enough for a run to be assessed.
const LONG_ENOUGH: &str = "sleep 3.1";

/// The text with its wrapped lines joined.
fn unwrapped(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

fn csv_rows(text: &str) -> Vec<std::collections::BTreeMap<String, String>> {
    csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect()
}

#[test]
fn cpu_time_and_memory_agree_with_what_the_job_saw_over_all_its_attempts() {
    let user = User::new();
    let work = "held=$(head -c 20000000 /dev/zero | tr '\\0' x); times >> times";
    user.write("job.sh", format!("{work}\n{FLAKY}"));
    let run = user.run(&["--json", "--retries=1", "bash", ":::", "job.sh"]).exits(0).json();
    let seconds = |time: &str| time.trim_start_matches("0m").trim_end_matches('s').parse::<f64>();
    let own: f64 = user.read("times").split_whitespace().map(|time| seconds(time).unwrap()).sum();
    let job = &run["jobs"][0];
    let cpu_time = job["cpu_time"].as_f64().unwrap();
    assert!(own - 0.01 <= cpu_time && cpu_time < own * 1.5 + 0.1, "{own} {job}");
    assert!((19e6..200e6).contains(&job["peak_memory"].as_f64().unwrap()), "{job}");
    assert_eq!([&job["attempts"], &job["failed_attempts"]], [2, 1]);

    let row = &csv_rows(&user.output("status --csv"))[0];
    assert_eq!(row["peak_memory"], job["peak_memory"].to_string());
    assert!((row["cpu_time"].parse::<f64>().unwrap() - cpu_time).abs() < 1e-5, "{row:?}");
    user.output("report --out page.html");
    for text in [user.output("status last"), user.read("page.html")] {
        assert!(text.contains(" MiB") && text.contains("on a retry"), "{text}");
    }
}

#[test]
fn a_run_that_other_work_slowed_says_that_it_learned_no_time() {
    let user = User::new();
    let run = user.shell(
        "taskset -pc $(grep Cpus_allowed_list /proc/self/status | grep -Eo '[0-9]+$') $$
         spin='SECONDS=0; while ((SECONDS < 5)); do :; done'
         bash -c \"$spin\" & $CORUN run --app spin ::: \"$spin\"; wait",
    );
    assert!(unwrapped(&run.errors).contains("no time was learned for 1 job"), "{}", run.errors);
    assert_eq!(csv_rows(&user.output("data export")), []);
}

#[test]
fn a_job_that_passed_only_on_a_retry_is_named_even_under_quiet() {
    let user = User::new();
    user.write("jobs.toml", format!("[[job]]\nname = 'flaky'\nrun = '{FLAKY}'\nretries = 2"));
    user.run(&["-q", "jobs.toml"])
        .exits(0)
        .says("1 job passed only on a retry: flaky (2 attempts)");
    assert_eq!(user.run(&["-q", "jobs.toml"]).exits(0).errors, "");
}

#[test]
fn csv_keeps_names_as_text() {
    let user = User::new();
    let names = ["=1+1", "@a", "-2", "007", "1e5", "3-4", "MARCH1", "TRUE", "12", "a,\"b\"", "e"];
    let job = |name: &&str| format!("[[job]]\nname = {}\nrun = 'true'\n", json!(name));
    user.write("jobs.toml", String::from_iter(names.iter().map(job)));
    user.run(&["jobs.toml"]).exits(0);
    let rows = csv_rows(&user.output("status last --csv"));
    let (guarded, plain) = names.split_at(8);
    let expected = guarded.iter().map(|name| format!("'{name}"));
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| row["name"].clone())),
        Vec::from_iter(expected.chain(plain.iter().map(|&name| name.to_owned())))
    );
    user.run(&[":::", "true"]).exits(0);
    let count = |line| csv_rows(&user.output(line)).len();
    assert_eq!([count("status --csv"), count("status --csv --all")], [1, names.len() + 1]);
    assert!(user.refusal("status --csv --json").contains("cannot be used with"));
}

#[test]
fn tables_fit_80_columns_and_keep_what_differs() {
    let user = User::new();
    let folder = "some/long/folder/".repeat(6);
    let line = |sample| format!("test {folder}{sample}/{folder} = x\n");
    user.write("jobs", String::from_iter(["alpha", "beta", "gamma"].map(line)));
    user.run(&["jobs"]).exits(1);
    for command in ["status", "status last", "plan jobs"] {
        let text = user.output(command);
        let mut lines = text.lines().filter(|line| !line.starts_with('/'));
        assert!(lines.all(|line| line.chars().count() <= 80), "{text}");
        assert!(["alpha", "beta", "gamma"].iter().all(|sample| text.contains(sample)), "{text}");
    }
}

#[test]
fn a_failure_shows_the_end_of_its_output_unless_that_was_just_printed() {
    let user = User::new();
    user.write("fail", "seq 1001 1500; echo the cause >&2; exit 3");
    let quiet = user.run(&["-q", "sh", ":::", "fail"]).exits(1);
    let quiet = quiet.says("status 3\n  | 1491\n").says("  | 1500\n  | the cause\n  log: ");
    assert_eq!(quiet.output, "");

    let shown = |code: &str| user.shell(code).exits(1).output.matches("the cause").count();
    assert_eq!(shown("$CORUN run --ignore-load sh ::: fail 2>&1"), 1);
    user.write("noise", "seq 500");
    assert_eq!(shown("$CORUN run --ignore-load -k sh ::: fail noise 2>&1"), 2);
    assert_eq!(shown("$CORUN run --ignore-load -k sh ::: noise fail 2>&1"), 1);
    // Standard output went elsewhere, so only that is news.
    user.run(&["sh", ":::", "fail"]).exits(1).says("  | 1500\n  log: ");
}

#[test]
fn a_long_run_is_compared_with_the_last_of_its_batch_and_a_short_one_is_not() {
    let user = User::new();
    let batch = ["--max-cores=1", ":::", &format!("[ -e quick ] || {LONG_ENOUGH}")];
    user.write("quick", "");
    user.run(&batch).exits(0);
    let first = user.last_run();
    assert_eq!(first["assessment"].is_null(), first["makespan"].as_f64() < Some(3.0));
    user.run(&[":::", "true"]).exits(0);
    fs::remove_file(user.path("quick")).unwrap();

    let said = unwrapped(&user.run(&batch).exits(0).errors);
    user.output("report --out page.html");
    for text in [said, unwrapped(&user.output("status last")), user.read("page.html")] {
        for part in
            ["jobs kept 1 core", "last run of this batch took", "-j 1 would take an estimated"]
        {
            assert!(text.contains(part), "no {part:?} in {text}");
        }
    }
    let assessment = &user.last_run()["assessment"];
    let last = assessment["makespan_of_last_run"].as_f64().unwrap();
    assert!((last - first["makespan"].as_f64().unwrap()).abs() < 1e-6, "{assessment}");
    assert!(assessment["plain_estimate"].as_f64() >= Some(3.1), "{assessment}");
    assert!(assessment["busy"].as_f64() < Some(0.2), "{assessment}");
}

#[test]
fn what_kept_the_cores_idle_is_named() {
    let limits = [
        (&["-j1"][..], "raise -j"),
        (&["--memory=100M", "--max-memory=150M"], "jobs waited for memory"),
        (&["--resource=key=1", "--needs=key"], "jobs waited for GPUs or resources"),
    ];
    // A job that sleeps gives up its core, so that one core is enough to show this.
    let runs = limits.map(|(flags, advice)| {
        let user = User::new();
        let jobs = ["--max-cores=1", "--cores=1", "sleep", ":::", "1.1", "1.2", "1.3", "1.4"];
        (user.start(&[flags, &jobs].concat()), advice, user)
    });
    for (run, advice, _user) in runs {
        let said = unwrapped(&run.finish().exits(0).errors);
        assert!(said.contains(advice), "no {advice:?} in {said}");
    }
}

/// Stretches the last run to 10 s, and gives each of its attempts this cost.
fn rewrite_costs(user: &User, cost: &Value) {
    let (path, scale) = (user.journal(), 10.0 / user.last_run()["makespan"].as_f64().unwrap());
    let rewrite = |line: &str| {
        let mut line: Value = serde_json::from_str(line).unwrap();
        if let Some(at) = line["at"].as_f64() {
            line["at"] = json!(at * scale);
        }
        if line["cost"].is_object() {
            line["cost"] = cost.clone();
        }
        format!("{line}\n")
    };
    let journal = fs::read_to_string(&path).unwrap();
    fs::write(&path, String::from_iter(journal.lines().map(rewrite))).unwrap();
    let outline = json!({"makespan": 10.0, "cores": 1, "idle": {}});
    fs::write(path.with_file_name("outline.json"), outline.to_string()).unwrap();
}

#[test]
fn brief_jobs_are_not_called_nearly_optimal() {
    let user = User::new();
    // Jobs in packs hold their cores, however little of them the other tests leave.
    user.run(&["--max-cores=1", "--rebalance=static", "--copies=400", ":::", "true"]).exits(0);
    rewrite_costs(&user, &json!({"elapsed": 0.025, "cpu_time": 0.009, "peak_memory": 1}));
    user.output("report --out page.html");
    let page = user.read("page.html");
    let opening = page.split("</header>").next().unwrap();
    for part in ["1 core 36% busy", "an estimated 10.0s", "400 jobs used about 9.0 ms", "use -X"] {
        assert!(opening.contains(part), "no {part:?} in {opening}");
    }
    assert!(!opening.contains("no order could end"), "{opening}");
}

#[test]
fn threads_are_pointed_out_only_if_the_command_has_no_cores() {
    for (command, is_named) in [("true {}", true), ("true {cores} {}", false)] {
        let user = User::new();
        user.run(&["--max-cores=1", command, ":::", "a"]).exits(0);
        rewrite_costs(&user, &json!({"elapsed": 5.0, "cpu_time": 10.0, "peak_memory": 1}));
        let advice = user.last_run()["assessment"]["advice"].to_string();
        assert_eq!(advice.contains("has no {cores}"), is_named, "{advice}");
    }
}

#[test]
fn a_stream_counts_the_jobs_that_it_has_forgotten() {
    let user = User::new();
    let code = format!(
        "{{ echo '{FLAKY}'; until [ -e tried ]; do sleep 0.1; done; {LONG_ENOUGH}; \
         yes true | head -n 2500; }} | $CORUN run --ignore-load --retries 1 -"
    );
    let said = user.shell(&code).exits(0).says("1 job passed only on a retry").errors;
    // `status` reads the whole journal, and so has forgotten nothing.
    let busy = |text: &str| text.lines().find(|line| line.contains("busy")).unwrap().to_owned();
    assert_eq!(busy(&said), busy(&user.output("status last")));
    assert_eq!(column(&user.last_run(), "failed_attempts").matches('1').count(), 1);
}
