//! The files of `--joblog` and `--results`.

use std::io::Write;
use std::process::Stdio;

use regex::Regex;
use rustix::process::Signal;

use crate::user::{AWAIT_GO, Running, User, eventually};

/// The rows of a job log without their times, by their numbers, with `|` between the columns.
fn rows(log: &str) -> Vec<String> {
    let header = "Seq\tHost\tStarttime\tJobRuntime\tSend\tReceive\tExitval\tSignal\tCommand\n";
    let times = Regex::new(r"\t[0-9]{10}\.[0-9]{3}\t[ 0-9]{6}\.[0-9]{3}\t").unwrap();
    let lines = log.strip_prefix(header).unwrap_or_else(|| panic!("no header in {log:?}")).lines();
    let mut rows = Vec::from_iter(lines.map(|line| times.replace(line, "\t").replace('\t', "|")));
    rows.sort();
    rows
}

/// Each file below a folder, with what it holds.
fn tree(user: &User, folder: &str) -> String {
    let code = format!("cd {folder} && find . -type f -print0 | sort -z | xargs -0 tail -vn +1");
    user.shell(&code).exits(0).output
}

#[test]
fn the_job_log_has_each_command_as_it_ran_and_how_it_ended() {
    let user = User::new();
    let flags = ["--joblog=log", "--cores=1", "--retries=1", "--resource=port=81,", "--needs=port"];
    let jobs = [":::", "echo {cores} {port}", "true\nexit 3", "kill -9 $$"];
    user.run(&[&flags[..], &jobs].concat()).exits(1);
    let expected = ["1|:|0|5|0|0|echo 1 81", "2|:|0|0|3|0|true\0exit 3", "3|:|0|0|0|9|kill -9 $$"];
    assert_eq!(rows(&user.read("log")), expected);
    user.run(&["--joblog=log", "--timeout=0.1", "sleep", ":::", "1000"]).exits(1);
    assert_eq!(rows(&user.read("log")), ["1|:|0|0|-1|15|sleep 1000"]);
    let printed = user.run(&["-q", "--joblog", "-", "echo", ":::", "a"]).exits(0).output;
    assert_eq!(rows(&printed), ["1|:|0|2|0|0|echo a"]);
}

#[test]
fn a_plus_and_resume_append_and_an_interrupted_job_has_no_row() {
    let user = User::new();
    user.write("jobs", format!("true\ntouch began; {AWAIT_GO}\n"));
    let run = user.start(&["--joblog=+log", "jobs"]);
    user.await_file("began");
    eventually("the first job has its row", || user.read("log").lines().count() == 2);
    run.process().signal(Signal::INT);
    run.finish().exits(130);
    assert_eq!(rows(&user.read("log")), ["1|:|0|0|0|0|true"]);
    user.write("go", "");
    user.run(&["--joblog=log", "--resume", "jobs"]).exits(0);
    user.run(&["--joblog=+log", ":::", "true"]).exits(0);
    let numbers = String::from_iter(rows(&user.read("log")).iter().map(|row| &row[..1]));
    assert_eq!(numbers, "112");
}

#[test]
fn a_table_of_results_keeps_formulas_as_text_and_signed_numbers_as_numbers() {
    let user = User::new();
    user.write("words", "=1+1\n@SUM(A1)\n-2+3\n-2.5\n+4\na=b\n");
    user.run(&["--results=table.csv", "echo {}; echo {} >&2", "::::", "words"]).exits(0);
    let mut table = csv::Reader::from_path(user.path("table.csv")).unwrap();
    let mut rows = Vec::from_iter(table.records().map(Result::unwrap));
    rows.sort_by_key(|row| row[0].to_owned());
    for column in 9..=11 {
        let cells = Vec::from_iter(rows.iter().map(|row| row[column].trim_end()));
        assert_eq!(cells, ["'=1+1", "'@SUM(A1)", "'-2+3", "-2.5", "+4", "a=b"]);
    }
}

#[test]
fn no_argument_leads_out_of_the_results_folder() {
    let (user, long) = (User::new(), "x".repeat(300));
    let arguments = ["..", ".", "", "../../up", "/top", &long, &format!("{long}y")];
    let command = ["--results=deep/out", "echo {#}; : {}", ":::"];
    assert_eq!(user.run(&[&command[..], &arguments].concat()).exits(0).output, "");
    assert_eq!(user.read(r"deep/out/1/\../stdout"), "1\n");
    assert_eq!(user.read(r"deep/out/1/..\_..\_up/seq"), "4");
    let files = user.shell("find deep -type f").output;
    assert_eq!(files.lines().count(), 3 * arguments.len());
    assert!(files.lines().all(|it| it.starts_with("deep/out/1/") && it.split('/').count() == 5));
    let absolute = user.path("elsewhere").display().to_string();
    for (path, argument) in [("out/{}", "../up"), ("out/.{}/", "."), ("{}.out", &absolute)] {
        let said = user.refusal(&format!("run --results {path} true ::: fine {argument}"));
        assert!(said.contains("is not a file inside the folder of results"), "{said}");
        assert!(!user.has("out"));
    }
}

#[test]
fn the_points_of_a_sweep_and_the_jobs_of_a_file_have_results_of_their_own() {
    let user = User::new();
    user.run(&["--results=out", "--sweep=size=8,9", "echo {} {size}", ":::", "a"]).exits(0);
    assert_eq!(user.read("out/1/a/size/9/stdout"), "a 9\n");
    user.write("jobs.toml", "[[job]]\nname = 'lint'\nrun = 'echo oh >&2; false'\n");
    user.run(&["--results=out/{}", "--failed-output", "jobs.toml"]).exits(1).says("==> lint");
    assert_eq!(user.read("out/lint.err"), "oh\n");
}

#[test]
fn records_that_cannot_be_written_are_refused_or_fail_the_run() {
    let user = User::new();
    user.write("file", "touch ran\n");
    user.write("kept", "rows");
    for (flags, cause) in [
        ("--joblog missing/log", "--joblog cannot write missing/log"),
        ("--joblog file", "would write over file"),
        ("--joblog /dev/full", "--joblog cannot write /dev/full"),
        ("--joblog a.tsv --results a.tsv", "would write over a.tsv"),
        ("--joblog -", "would be mixed"),
        ("--results -.csv --json", "would be mixed"),
        ("--results {}.csv", "can have no placeholder"),
        ("--joblog kept --results file", "--results cannot write file"),
    ] {
        let said = user.refusal(&format!("run {flags} file"));
        assert!(said.contains(cause) && !user.has("ran"), "{flags}: {said}");
    }
    assert_eq!(user.read("kept"), "rows");
    let run = user.run(&["--results={}/", "echo", ":::", "file", "free"]);
    run.exits(1).says("--results cannot write file");
    assert_eq!(user.read("free/stdout"), "free\n");
}

#[test]
fn the_jobs_of_a_long_stream_are_recorded_and_tagged_after_others_are_forgotten() {
    let user = User::new();
    let flags = ["--joblog=log", "--results=out/{}", "-k", "--tagstring={#}", "echo {}"];
    let mut run = Running::start(user.run_command(&flags).stdin(Stdio::piped()));
    let mut pipe = run.child.stdin.take().unwrap();
    for (first, last) in [(1, 1), (2, 1200), (1201, 1210)] {
        (first..=last).for_each(|line| writeln!(pipe, "a{line}").unwrap());
        eventually("they are recorded", || user.read("log").lines().count() == last + 1);
    }
    writeln!(pipe, "../up").unwrap();
    let run = run.finish().exits(2).says("line 1211: --results: out/../up is not");
    assert_eq!(run.output, String::from_iter((1..=1210).map(|it| format!("{it}\ta{it}\n"))));
    assert!(rows(&user.read("log")).contains(&"1210|:|0|6|0|0|echo a1210".to_owned()));
    assert_eq!(user.read("out/a1210") + &user.read("out/a1210.seq"), "a1210\n1210");
}

/// Runs the same words under both programs, each in a folder of its name. Returns their outputs.
fn run_both(user: &User, words: &str) -> [String; 2] {
    let programs = [("ours", "$CORUN run --ignore-load"), ("theirs", "parallel --will-cite")];
    programs.map(|(folder, program)| {
        user.shell(&format!("mkdir -p {folder}; cd {folder}; {program} -j1 -k {words}")).output
    })
}

#[test]
#[ignore = "needs GNU parallel"]
fn the_job_log_is_that_of_gnu_parallel_which_can_resume_from_it() {
    for jobs in [
        "--timeout 0.5 sleep ::: 1000",
        "::: 'kill -9 $$' 'echo out; echo error >&2'",
        "'echo {}; exit $(({#} - 1))' ::: 'a b' c ::: 1",
    ] {
        let user = User::new();
        run_both(&user, &format!("--joblog log {jobs}"));
        assert_eq!(rows(&user.read("ours/log")), rows(&user.read("theirs/log")), "{jobs}");
    }
    let (user, jobs) = (User::new(), "'echo {}; exit {}' ::: 0 1");
    run_both(&user, &format!("--joblog log {jobs}"));
    let again =
        user.shell(&format!("parallel --will-cite --resume-failed --joblog ours/log {jobs}"));
    assert_eq!(again.output, "1\n");
}

#[test]
#[ignore = "needs GNU parallel"]
fn the_results_are_those_of_gnu_parallel() {
    let times = Regex::new(r#"[0-9]{10}\.[0-9]{1,3}[^0-9]+[0-9]+\.?[0-9]*"#).unwrap();
    let jobs = r#"'echo {}; [ {2} = 1 ] || echo "oh, no" >&2' ::: 'a b' d/e.f 'g\"h' ::: 1 2"#;
    for path in
        ["out", "out/", "'my_{#}'", "'out/{2}/{1}/'", "'{1/.}-{2}.txt'", "a.csv", "a.tsv", "a.json"]
    {
        let user = User::new();
        let [ours, theirs] = run_both(&user, &format!("--results {path} {jobs}"));
        assert_eq!(ours, theirs, "{path}");
        // Jobs need not end in the order of the list.
        let [ours, theirs] = ["ours", "theirs"].map(|folder| {
            let text = times.replace_all(&tree(&user, folder), "TIMES").into_owned();
            let mut lines = Vec::from_iter(text.lines().map(str::to_owned));
            if path.starts_with("a.") {
                lines.sort();
            }
            lines
        });
        assert_eq!(ours, theirs, "{path}");
    }
}
