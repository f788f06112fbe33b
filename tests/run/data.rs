//! `corun data`, as a user runs it.

use std::fs;
use std::path::PathBuf;
use std::process::Stdio;

use serde_json::json;

use crate::user::{User, public_data};

const TABLE: &str = "app,machine,cores,beside,seconds\n\
    lammps,old,1,,100\nlammps,old,4,,40\nlammps,old,4,,40\n=xz,,,lammps*0.5,inf\n";

fn with_table() -> User {
    let user = User::new();
    user.write("table.csv", TABLE);
    user
}

#[test]
fn list_shows_the_fit() {
    let user = with_table();
    assert_eq!(user.json("data"), json!({ "version": 1, "apps": [] }));
    assert!(!user.has("home"));
    user.output("data import table.csv");
    let lammps = &user.json("data list --app lammps")["apps"][0];
    assert_eq!((&lammps["runs"], &lammps["widths"]), (&json!(3), &json!([1, 4])));
    assert!((lammps["fitted_serial_fraction"].as_f64().unwrap() - 0.2).abs() < 0.005);
    assert!(user.output("data").contains("1m40s on 1 core"));

    user.write("ways.csv", "app,cores,ways,seconds\nxz,1,,10\nxz,4,2,9\n");
    user.output("data import ways.csv");
    assert!(user.json("data list --app xz")["apps"][0]["fitted_serial_fraction"].is_null());
}

#[test]
fn importing_again_adds_only_new_rows() {
    let user = with_table();
    assert_eq!(user.json("data import table.csv table.csv")["imported"], 4);
    user.write("table.csv", format!("{TABLE}lammps,old,4,,40\n"));
    let again = user.json("data import table.csv");
    assert_eq!(again, json!({ "version": 1, "imported": 1, "already_stored": 4 }));
}

#[test]
fn one_bad_row_imports_nothing() {
    let user = with_table();
    user.write("bad.csv", "app,seconds\nxz,1\nxz,-1\n");
    assert!(user.refusal("data import table.csv bad.csv").contains("bad.csv, line 3"));
    assert_eq!(user.json("data")["apps"], json!([]));
}

#[test]
fn an_export_moves_everything_to_another_store() {
    let (first, second) = (with_table(), with_table());
    first.output("data import table.csv --machine new");
    let exported = first.output("data export");
    assert!(exported.contains("\n'=xz,new,,,lammps*0.5,inf,"), "{exported}");
    second.write("moved.csv", &exported);
    second.output("data import moved.csv");
    assert_eq!(second.json("data export"), first.json("data export"));
    assert_eq!(first.json("data export old.csv --machine old")["exported"], 3);
}

#[test]
fn forget_removes_only_what_is_named() {
    let user = with_table();
    user.output("data import table.csv");
    assert!(user.refusal("data forget").contains("--all"));
    assert!(user.refusal("data forget =xz lamps").contains("did you mean `lammps`"));
    assert!(user.refusal("data forget =xz --machine old").contains("on `old`"));
    assert_eq!(user.json("data forget lammps")["forgotten"], 3);
    assert_eq!(user.json("data forget --all")["forgotten"], 1);
}

#[test]
fn processes_share_a_new_store() {
    let user = with_table();
    let children = ["a", "b", "c", "a", "b", "c"].map(|machine| {
        let mut import = user.command(&["data", "import", "table.csv", "--machine", machine]);
        import.stdout(Stdio::null()).spawn().unwrap()
    });
    assert!(children.map(|mut child| child.wait().unwrap().success()) == [true; 6]);
    assert_eq!(user.json("data export")["measurements"].as_array().unwrap().len(), 3 + 3);
}

#[test]
fn a_closed_pipe_is_not_a_crash() {
    let user = with_table();
    user.output("data import table.csv");
    for action in ["list", "export"] {
        let (_, writer) = std::io::pipe().unwrap();
        let output = user.command(&["data", action]).stdout(writer).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    }
}

#[test]
fn a_pipe_named_as_a_file_may_be_closed_early() {
    let user = User::new();
    let (mut reader, writer) = std::io::pipe().unwrap();
    let words = ["generate", "--jobs", "5000", "--format", "toml", "--out", "/dev/stdout"];
    let mut writing = user.command(&words).stdout(writer).spawn().unwrap();
    std::io::Read::read_exact(&mut reader, &mut [0]).unwrap();
    drop(reader);
    assert_eq!(writing.wait().unwrap().code(), Some(130));
}

fn published(table: &str) -> PathBuf {
    public_data(&format!("measurements/{table}.csv"))
}

#[test]
#[ignore = "needs the published tables in ../shared/data or $CORUN_DATA"]
fn published_tables_import_whole() {
    for table in ["cache-ways", "core-types", "pairs-gpus", "pairs-nas", "pairs-xeon", "scaling"] {
        let (user, path) = (with_table(), published(table));
        let rows = fs::read_to_string(&path).unwrap().lines().count() - 1;
        fs::copy(path, user.path("published.csv")).unwrap();
        assert_eq!(user.json("data import published.csv")["imported"], rows);
        user.output("data export again.csv");
        assert_eq!(user.json("data import again.csv")["imported"], 0);
        let listed = user.json("data");
        assert!(
            listed["apps"].as_array().unwrap().iter().all(|app| app["fitted_seconds"].is_f64())
        );
    }
}

#[test]
#[ignore = "needs the published tables in ../shared/data or $CORUN_DATA"]
fn four_widths_predict_the_rest_of_48_cores() {
    let text = fs::read_to_string(published("scaling")).unwrap();
    let (known, hidden): (Vec<_>, Vec<_>) = text
        .lines()
        .filter(|line| line.contains(",opteron48,"))
        .partition(|line| matches!(line.split(',').nth(2), Some("1" | "4" | "16" | "48")));
    let user = with_table();
    user.write("known.csv", format!("app,machine,cores,seconds\n{}", known.join("\n")));
    user.output("data import known.csv");
    let listed = user.json("data");
    let errors = hidden.iter().map(|line| {
        let cells = Vec::from_iter(line.split(','));
        let (cores, seconds): (f64, f64) = (cells[2].parse().unwrap(), cells[3].parse().unwrap());
        let fit = listed["apps"].as_array().unwrap().iter().find(|fit| fit["app"] == cells[0]);
        let number = |field| fit.unwrap()[field].as_f64().unwrap();
        let serial = number("fitted_serial_fraction");
        (number("fitted_seconds") * (serial + (1.0 - serial) / cores) / seconds - 1.0).abs()
    });
    let percent = 100.0 * errors.sum::<f64>() / hidden.len() as f64;
    println!("mean error: {percent:.2}% over {} times", hidden.len());
    assert!(percent < 2.95, "a plain Amdahl fit has 2.9%");
}
