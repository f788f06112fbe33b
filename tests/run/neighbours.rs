//! Choosing neighbours from a table, and learning them from ordinary runs.

use crate::user::{User, column};

const TABLE: &str = "app,beside,seconds\nstream,,10\nstream,stream,18\nstream,loop,10.5\nloop,,10\nloop,loop,10\nloop,stream,10.5\n";

#[test]
#[ignore = "needs two cores"]
fn a_plan_puts_streams_beside_loops_at_their_measured_times() {
    let user = User::new();
    user.write("table.csv", TABLE);
    user.write(
        "jobs.toml",
        "[defaults]\ncores = 1\ncopies = 2\n[[job]]\napp = 'stream'\n[[job]]\napp = 'loop'",
    );
    let plan = user.plan(&["jobs.toml", "--data", "table.csv", "--max-cores", "2"]);
    assert_eq!(column(&plan, "seconds"), "10.5 10.5 10.5 10.5");
    assert_eq!(plan["makespan"], 21.0);
}

/// Plans one job of `a` and one of `b`, each on one core.
fn plan_pair(table: &str) -> serde_json::Value {
    let user = User::new();
    user.write("table.csv", table);
    user.write("jobs.toml", "[defaults]\ncores = 1\n[[job]]\napp = 'a'\n[[job]]\napp = 'b'");
    user.plan(&["jobs.toml", "--data", "table.csv", "--max-cores", "2"])
}

#[test]
#[ignore = "needs two cores"]
fn a_measured_pair_is_used_as_given_in_a_table_of_any_form() {
    for table in [
        "app,machine,beside,seconds\na,far,,10\nb,far,,10\na,far,b,13\nb,far,a,13\na,far,a,19",
        "app,cores,beside,seconds\na,1,,10\nb,1,,10\na,2,,6\na,1,b,13\nb,1,a,13\na,2,b,11",
        "app,cores,beside,seconds\na,1,,10\nb,1,,10\na,2,,6\na,,b,13\nb,,a,13",
        "app,cores,beside,seconds\na,,,10\nb,,,10\na,1,b,13\nb,1,a,13\na,1,a,19",
        "app,ways,beside,seconds\na,,,10\nb,,,10\na,2,,12\na,,b,13\nb,,a,13\na,2,b,22",
        ",a,b\na,19,13\nb,13,14",
    ] {
        let makespan = plan_pair(table)["makespan"].as_f64().unwrap();
        assert!((makespan - 13.0).abs() < 1e-6, "{makespan} from\n{table}");
    }
}

#[test]
#[ignore = "needs two cores"]
fn a_pair_that_cannot_run_is_kept_apart() {
    let plan = plan_pair("app,machine,beside,seconds\na,far,,10\nb,far,,10\na,far,b,inf");
    assert_eq!(plan["makespan"], 20.0);
    let plan = plan_pair("app,beside,seconds\na,,10\na,b,inf");
    let beside = |job: usize| plan["jobs"][job]["beside"].as_array().unwrap().len();
    assert_eq!((beside(0), beside(1)), (0, 0), "{plan}");
}

/// The job slows itself while its neighbour's file exists, so the truth is known: three times.
/// Each company lasts over 7 s, which is enough samples even where they are taken most seldom.
#[test]
#[ignore = "needs two cores"]
fn progress_in_the_output_gives_a_slowdown_from_one_run() {
    let user = User::new();
    user.write(
        "jobs.toml",
        r#"[[job]]
           app = "victim"
           run = 'for i in $(seq 200); do echo step $i >&2; if [ -e there ]; then sleep 0.15; else sleep 0.05; fi; [ $i = 50 ] && touch enough; done; true'
           progress = 'step (\d+)'
           [[job]]
           app = "bully"
           run = "touch there; until [ -e enough ]; do sleep 0.1; done; rm there""#,
    );
    user.run(&["jobs.toml"]).exits(0);
    let rows = user.corun(&["data", "export", "--app", "victim", "--json"]).exits(0).json();
    let seconds = |row: usize| rows["measurements"][row]["seconds"].as_f64().unwrap();
    assert!((1.8..3.6).contains(&(seconds(1) / seconds(0))), "{rows}");
}

#[test]
fn a_bad_pattern_names_its_line() {
    let user = User::new();
    user.write("jobs.toml", "[[job]]\nrun = 'true'\nprogress = 'step (\\d+'");
    user.run(&["jobs.toml"]).exits(2).says("jobs.toml, line 3").says("unclosed group");
}

/// Each `s` slows itself while another is there.
#[test]
#[ignore = "needs two cores"]
fn ordinary_runs_try_mixing_and_keep_to_it_when_it_pays() {
    let user = User::new();
    user.write(
        "jobs.toml",
        r#"defaults = { cores = 1, copies = 4 }
           [[job]]
           app = "s"
           run = 'touch s.{copy}; for i in 1 2 3 4 5 6; do set -- s.*; if [ $# -gt 1 ]; then sleep 0.2; else sleep 0.1; fi; done; rm s.{copy}'
           [[job]]
           app = "l"
           run = "sleep 0.6; : {copy}""#,
    );
    for _ in 0..5 {
        user.run(&["jobs.toml", "-j2"]).exits(0);
    }
    let plan = user.plan(&["jobs.toml", "-j2"]);
    assert!(["s l", "l s"].contains(&&column(&plan, "app")[..3]), "{plan}");
    assert!(!column(&plan, "reason").contains("to learn"), "{plan}");
}
