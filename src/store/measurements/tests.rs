use std::fs;
use std::path::{Path, PathBuf};

use rusqlite::Connection;
use tempfile::TempDir;

use super::limits::RUNS_PER_APP;
use super::{Store, rows, schema, view};
use crate::model::{Bytes, Cores, Fingerprint, Measurement, Neighbour, Seconds};

fn scratch() -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("store");
    (folder, path)
}

fn run(app: &str, job: u64, seconds: f64) -> Measurement {
    let (job, seconds) = (Some(Fingerprint(job)), Some(Seconds(seconds)));
    Measurement { app: app.into(), job, seconds, ..Measurement::default() }
}

fn read(path: &Path, apps: &[&str]) -> anyhow::Result<Vec<Measurement>> {
    view(path, |connection| rows::of_apps(connection, apps))
}

fn record(path: &Path, rows: &[Measurement]) {
    Store::open_file(path).unwrap().record(rows).unwrap();
}

#[test]
fn reading_creates_nothing() {
    let (_folder, path) = scratch();
    assert_eq!(read(&path, &["xz"]).unwrap(), []);
    assert!(!path.exists());
    Store::open_file(&path).unwrap();
    assert_eq!(read(&path, &["xz"]).unwrap(), []);
}

#[test]
fn every_field_comes_back_oldest_first() {
    let (_folder, path) = scratch();
    let full = Measurement {
        machine: Some("skylake".into()),
        cores: Some(Cores(u32::MAX)),
        ways: Some(11),
        beside: vec![Neighbour { app: "a\"+b".into(), presence: 0.25 }],
        work: Some(0.1),
        input: Some(Bytes(u64::MAX)),
        load: Some(1.5),
        room: Some(Cores(3)),
        held: Some(1.25),
        peak_memory: Some(Bytes(7)),
        ..run("xz", u64::MAX, f64::INFINITY)
    };
    let bare = Measurement { app: "gzip".into(), ..Measurement::default() };
    let rows = [full, bare, run("xz", 1, 0.1), run("unasked", 1, 1.0)];
    record(&path, &rows);
    assert_eq!(read(&path, &["gzip", "xz", "xz"]).unwrap(), rows[..3]);
    let others = Vec::from_iter((0..100_000).map(|number| number.to_string()));
    let many = Vec::from_iter(others.iter().map(String::as_str).chain(["xz", "gzip"]));
    assert_eq!(read(&path, &many).unwrap(), rows[..3]);
}

#[test]
fn writers_race_to_create_it_and_lose_nothing() {
    let (_folder, path) = scratch();
    let start = std::sync::Barrier::new(6);
    std::thread::scope(|scope| {
        for writer in 0..6 {
            let (path, start) = (&path, &start);
            scope.spawn(move || {
                start.wait();
                for job in 0..5 {
                    assert!(read(path, &["xz"]).unwrap().len() >= job as usize);
                    record(path, &[run("xz", writer * 5 + job, 1.0)]);
                }
            });
        }
    });
    assert_eq!(read(&path, &["xz"]).unwrap().len(), 30);
}

#[test]
fn only_a_jobs_newest_runs_stay() {
    let (_folder, path) = scratch();
    let wide = Measurement { cores: Some(Cores(2)), ..run("xz", 1, 1.0) };
    let runs = Vec::from_iter((1..=9).map(|seconds| run("xz", 1, f64::from(seconds))));
    record(&path, std::slice::from_ref(&wide));
    record(&path, &runs[..7]);
    record(&path, &runs[7..]);
    assert_eq!(view(&path, rows::all).unwrap(), [&[wide], &runs[4..]].concat());
}

#[test]
fn an_app_is_bounded_but_imports_stay() {
    let (_folder, path) = scratch();
    let imported = vec![run("xz", 0, 9.0); 8];
    Store::open_file(&path).unwrap().import(std::slice::from_ref(&imported)).unwrap();
    let runs = Vec::from_iter((0..u64::from(RUNS_PER_APP) + 10).map(|job| run("xz", job, 1.0)));
    record(&path, &runs[..20]);
    record(&path, &runs[20..]);
    assert!(view(&path, rows::all).unwrap() == [&imported, &runs[10..]].concat());
}

#[test]
fn a_file_that_is_not_understood_is_refused_and_left_alone() {
    for (change, message) in [
        (Some("PRAGMA user_version = 99"), "newer corun"),
        (Some("PRAGMA application_id = 7"), "not corun's"),
        (None, "is damaged"),
    ] {
        let (_folder, path) = scratch();
        record(&path, &[run("xz", 1, 1.0)]);
        match change {
            Some(change) => Connection::open(&path).unwrap().execute_batch(change).unwrap(),
            None => fs::write(&path, "not a database ".repeat(100)).unwrap(),
        }
        let before = fs::read(&path).unwrap();
        for error in [Store::open_file(&path).err(), read(&path, &["xz"]).err()] {
            let error = error.unwrap().to_string();
            assert!(error.contains(message) && error.contains("help:"), "{error}");
        }
        assert!(fs::read(&path).unwrap() == before);
    }
}

#[test]
fn a_failed_write_says_why_and_changes_nothing() {
    for (limit, message) in [
        ("PRAGMA max_page_count = 1", "disk is full"),
        ("PRAGMA query_only = 1", "cannot be written"),
    ] {
        let (_folder, path) = scratch();
        record(&path, &[run("xz", 1, 1.0)]);
        let mut store = Store::open_file(&path).unwrap();
        store.connection.execute_batch(limit).unwrap();
        let error = store.record(&Vec::from_iter((0..999).map(|job| run("xz", job, 2.0))));
        assert!(error.unwrap_err().to_string().contains(message));
        assert_eq!(view(&path, rows::all).unwrap(), [run("xz", 1, 1.0)]);
    }
}

#[test]
fn a_later_version_upgrades_in_place() {
    let (_folder, path) = scratch();
    record(&path, &[run("xz", 1, 1.0)]);
    let later = [schema::MIGRATIONS, &["ALTER TABLE measurement ADD note TEXT"]].concat();
    let connection = Connection::open(&path).unwrap();
    schema::upgrade(&connection, &later).unwrap();
    schema::upgrade(&connection, &later).unwrap();
    assert_eq!(schema::version(&connection, &later).unwrap(), later.len());
    let kept = connection
        .query_row("SELECT app, seconds, note FROM measurement", [], |row| row.try_into());
    assert_eq!(kept, Ok(("xz".to_owned(), 1.0, None::<String>)));
}
