//! `corun predict`, as a user runs it.

use std::fs;

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;
use serde_json::Value;

use crate::user::{User, public_data};

const SCALING: &str = "app,cores,seconds\n\
    =sim,1,100\n=sim,2,55\n=sim,4,32\n=sim,4,33\n=sim,8,21.25\n=sim,64,inf\n";

const PREDICT: &str = "predict --data known.csv asked.csv";

fn with(known: &str, asked: &str) -> User {
    let user = User::new();
    user.write("known.csv", known);
    user.write("asked.csv", asked);
    user
}

fn predictions(user: &User, flags: &str) -> Value {
    user.json(&format!("{PREDICT} {flags}"))["predictions"].take()
}

#[test]
fn asked_rows_come_back_in_order_and_can_be_asked_again() {
    let user = with(SCALING, "Cores;seconds;app\n10;;=sim\n4;7;=sim\n64;?;=sim\n");
    let answer = user.output(PREDICT);
    let lines = Vec::from_iter(answer.lines());
    assert_eq!(lines[0], "cores,app,seconds,low,high");
    assert!(lines[1].starts_with("10,'=sim,1"), "{answer}");
    assert!(lines[2].starts_with("4,'=sim,32.5,"), "{answer}");
    assert_eq!(lines[3], "64,'=sim,inf,inf,inf");
    assert_eq!(with(SCALING, &answer).output(PREDICT), answer);

    let answers = predictions(&user, "");
    assert!((answers[0]["seconds"].as_f64().unwrap() - 19.0).abs() < 0.3);
    assert_eq!([&answers[0]["basis"], &answers[1]["basis"]], ["predicted", "measured"]);
}

#[test]
fn without_a_table_the_store_is_used() {
    let user = with(SCALING, "app,cores\n=sim,10\n");
    assert!(user.refusal("predict asked.csv").contains("no times to predict from"));
    user.output("data import known.csv");
    assert_eq!(user.output("predict asked.csv"), user.output(PREDICT));
}

#[test]
fn bad_input_names_its_line() {
    for (known, asked, words) in [
        ("app,seconds\na,1\na,-1", "app\na", "known.csv, line 3"),
        (",a,b\na,10,11\nb,12,slow", "app\na", "known.csv, line 3"),
        (SCALING, "app,corse\na,red", "asked.csv, line 1"),
        (SCALING, "app,cores\na,1\na,0", "asked.csv, line 3"),
    ] {
        let refusal = with(known, asked).refusal(PREDICT);
        assert!(refusal.contains(words), "{refusal}");
    }
}

#[test]
fn likely_slips_in_names_are_pointed_out() {
    let user = with("app,seconds\nlammps,1\nxz,2\nXZ,2", "app\nlamps");
    let warnings = user.type_in(PREDICT).errors;
    assert!(warnings.contains("did you mean `lammps`") && warnings.contains("`XZ` and `xz`"));
}

#[test]
fn a_matrix_of_slowdowns_predicts_but_is_not_stored() {
    let user = with("slowdown,a,b\na,1.5,1.1\nb,,1.2", "app,beside\na,b\nb,a");
    for method in ["auto", "mage", "sgd-parallel", "Cooper"] {
        let answers = predictions(&user, &format!("--method {method}"));
        assert_eq!(answers[0]["seconds"], 1.1);
        assert!((1.0..2.5).contains(&answers[1]["seconds"].as_f64().unwrap()), "{answers}");
    }
    assert!(user.refusal("data import known.csv").contains("no times"));
}

#[test]
fn next_prefers_what_is_least_known() {
    let user = with(SCALING, "app,cores\n=sim,4\n=sim,3\nnew,1\n=sim,32");
    let picked = user.output(&format!("{PREDICT} --next 2"));
    let lines = Vec::from_iter(picked.lines());
    assert!(
        lines.len() == 3 && lines[1].starts_with("new,1,") && lines[2].contains(",32,"),
        "{picked}"
    );
}

#[test]
fn validation_needs_no_questions() {
    let report = with(SCALING, "").output("predict --data known.csv --validate");
    assert!(report.contains("item-based") && report.contains("may be luck"), "{report}");
    let user = with("app,seconds\na,1\nb,2", "");
    assert!(user.refusal("predict --data known.csv --validate").contains("no time can be hidden"));
}

/// The header, and the rows.
fn published(table: &str) -> (String, Vec<String>) {
    let text = fs::read_to_string(public_data(&format!("measurements/{table}.csv"))).unwrap();
    let mut lines = text.lines().map(String::from);
    (lines.next().unwrap(), lines.collect())
}

/// The mean error and the share within the interval, in percent, over rows that can run.
fn score(header: &str, known: &[String], hidden: &[String]) -> (f64, f64) {
    let table = |rows: &[String]| format!("{header}\n{}", rows.join("\n"));
    let answers = predictions(&with(&table(known), &table(hidden)), "");
    let (mut error, mut inside, mut count) = (0.0, 0.0, 0.0);
    for (row, answer) in hidden.iter().zip(answers.as_array().unwrap()) {
        let truth: f64 = row.rsplit(',').next().unwrap().parse().unwrap();
        let time = |field: &str| answer[field].as_f64().unwrap();
        if truth.is_finite() && answer["basis"] != "guessed" {
            error += (time("seconds") / truth - 1.0).abs();
            inside += f64::from((time("low")..=time("high")).contains(&truth));
            count += 1.0;
        }
    }
    (100.0 * error / count, 100.0 * inside / count)
}

/// An unoptimised build has time for few seeds, so the interval gets more slack than it does in
/// `benches/prediction.py`.
fn assert_a_quarter_predicts_the_rest(table: &str, seeds: u32, most_error: f64) {
    let (header, rows) = published(table);
    let (alone, mut rest): (Vec<_>, Vec<_>) = rows.into_iter().partition(|row| row.contains(",,"));
    let (mut error, mut inside) = (0.0, 0.0);
    for seed in 0..seeds {
        rest.shuffle(&mut ChaCha8Rng::seed_from_u64(seed.into()));
        let (known, hidden) = rest.split_at(rest.len() / 4);
        let scores = score(&header, &[&alone, known].concat(), hidden);
        error += scores.0 / f64::from(seeds);
        inside += scores.1 / f64::from(seeds);
    }
    println!("{table}: {error:.2}% error, {inside:.0}% in the interval");
    assert!(error <= most_error && (82.0..=97.0).contains(&inside));
}

#[test]
#[ignore = "needs the published tables in ../shared/data or $CORUN_DATA"]
fn a_quarter_of_the_pairs_predicts_the_rest_on_processors() {
    assert_a_quarter_predicts_the_rest("pairs-xeon", 4, 8.8);
    assert_a_quarter_predicts_the_rest("pairs-nas", 1, 4.0);
}

#[test]
#[ignore = "needs the published tables in ../shared/data or $CORUN_DATA"]
fn a_quarter_of_the_pairs_predicts_the_rest_on_gpus() {
    assert_a_quarter_predicts_the_rest("pairs-gpus", 1, 15.0);
}

#[test]
#[ignore = "needs the published tables in ../shared/data or $CORUN_DATA"]
fn a_quarter_of_the_times_alone_predicts_the_rest() {
    assert_a_quarter_predicts_the_rest("cache-ways", 3, 3.0);
    assert_a_quarter_predicts_the_rest("core-types", 1, 16.0);
}

#[test]
#[ignore = "needs the published tables in ../shared/data or $CORUN_DATA"]
fn four_widths_do_as_well_as_a_plain_amdahl_fit() {
    let (header, mut rows) = published("scaling");
    rows.retain(|row| row.contains(",opteron48,"));
    let is_known = |row: &String| matches!(row.split(',').nth(2), Some("1" | "4" | "16" | "48"));
    let (known, hidden): (Vec<_>, Vec<_>) = rows.into_iter().partition(is_known);
    let (error, inside) = score(&header, &known, &hidden);
    println!("scaling: {error:.2}% error, {inside:.0}% in the interval");
    assert!(error <= 2.9 && (85.0..=95.0).contains(&inside));
}

#[test]
fn a_published_method_refuses_a_matrix_past_its_limit() {
    let user = User::new();
    let rows = (0..1001).map(|app| format!("a{app},,10\na{app},a{},12\n", (app + 1) % 1001));
    user.write("times.csv", format!("app,beside,seconds\n{}", String::from_iter(rows)));
    user.write("asked.csv", "app,beside\na1,a7");
    for method in ["sgd", "sgd-parallel", "item-based"] {
        let refusal =
            user.refusal(&format!("predict --data times.csv asked.csv --method {method}"));
        assert!(refusal.contains("1001 by 1001") && refusal.contains("1,000,000"), "{refusal}");
    }
}

#[test]
fn columns_of_the_users_own_get_a_warning() {
    let user = User::new();
    user.write("times.csv", "app,seconds,notes\na,10,first try");
    user.write("asked.csv", "ticket,app\n7,a");
    let answer = user.type_in("predict --data times.csv asked.csv").exits(0);
    assert!(answer.says("`notes`").says("`ticket`").output.contains("\na,10,"));
}
