//! `corun data`: list, import, export and forget measurements.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::builder::NonEmptyStringValueParser;
use serde::Serialize;
use serde_json::{Value, json};

use super::measurements::read_times;
use super::output::write_file;
use super::{Exit, print, print_json};
use crate::formats::{closest, table};
use crate::learn::{Trust, fit_profile};
use crate::model::{Bytes, Measurement, Seconds};
use crate::report::words::count;
use crate::store::Home;
use crate::store::measurements::{Key, Store};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  corun data import times.csv && corun data list")]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print one JSON value and nothing else
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show what is known about each app on each machine (the default)
    #[command(after_help = "Example:\n  corun data list --app xz")]
    List(Filter),
    /// Add the rows of measurement tables: all of them, or on any error none
    #[command(after_help = "Example:\n  corun data import times.csv --machine skylake")]
    Import {
        /// CSV with the columns `app` and `seconds`, or a matrix of pairs; - for standard input
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// The machine of rows that name none [default: they hold for any machine]
        #[arg(long, value_parser = NonEmptyStringValueParser::new())]
        machine: Option<String>,
    },
    /// Write measurements as a table
    #[command(after_help = "Example:\n  corun data export times.csv")]
    Export {
        /// Where to write [default: standard output]
        file: Option<PathBuf>,
        #[command(flatten)]
        filter: Filter,
    },
    /// Remove measurements
    #[command(after_help = "Example:\n  corun data forget xz")]
    Forget {
        #[arg(value_name = "APP")]
        apps: Vec<String>,
        /// Only those on this machine
        #[arg(long)]
        machine: Option<String>,
        /// Forget every app
        #[arg(long, conflicts_with = "apps")]
        all: bool,
    },
}

#[derive(clap::Args, Default)]
struct Filter {
    /// Only this app; may be repeated
    #[arg(long = "app", value_name = "APP")]
    apps: Vec<String>,
    /// Only this machine
    #[arg(long)]
    machine: Option<String>,
}

pub fn run(Arguments { action, json }: Arguments) -> Result<Exit> {
    let home = Home::locate()?;
    match action.unwrap_or(Action::List(Filter::default())) {
        Action::List(filter) => list(&filter.rows(&home)?, json),
        Action::Import { files, machine } => import(&home, &files, machine, json),
        Action::Export { file, filter } => export(&home, &filter, file.as_deref(), json),
        Action::Forget { apps, machine, all } => {
            forget(&home, &Filter { apps, machine }, all, json)
        }
    }?;
    Ok(Exit::Success)
}

impl Filter {
    fn is_open(&self) -> bool {
        self.apps.is_empty() && self.machine.is_none()
    }

    fn admits(&self, machine: &Option<String>) -> bool {
        self.machine.is_none() || self.machine == *machine
    }

    /// What it selects. A name that the store does not know is an error.
    fn keys(&self, home: &Home) -> Result<Vec<Key>> {
        let mut keys = Store::keys(home)?;
        let machines = keys.iter().filter_map(|(_, machine)| machine.as_deref());
        require_known("machine", self.machine.as_slice(), &machines.collect(), "")?;
        keys.retain(|(_, machine)| self.admits(machine));
        let place = self.machine.as_ref().map(|name| format!(" on `{name}`")).unwrap_or_default();
        let apps = keys.iter().map(|(app, _)| app.as_str()).collect();
        require_known("app", &self.apps, &apps, &place)?;
        keys.retain(|(app, _)| self.apps.is_empty() || self.apps.contains(app));
        Ok(keys)
    }

    fn rows(&self, home: &Home) -> Result<Vec<Measurement>> {
        if self.is_open() {
            return Store::read_all(home);
        }
        let keys = self.keys(home)?;
        let apps: Vec<&str> = keys.iter().map(|(app, _)| app.as_str()).collect();
        let mut rows = Store::read(home, &apps)?;
        rows.retain(|row| self.admits(&row.machine));
        Ok(rows)
    }
}

fn require_known(kind: &str, names: &[String], known: &BTreeSet<&str>, place: &str) -> Result<()> {
    let Some(name) = names.iter().find(|name| !known.contains(name.as_str())) else {
        return Ok(());
    };
    let guess = closest(name, known.iter().copied());
    let guess = guess.map(|meant| format!("did you mean `{meant}`? ")).unwrap_or_default();
    bail!(
        "nothing is stored for the {kind} `{name}`{place}\n  \
         help: {guess}`corun data list` shows what is"
    )
}

#[derive(Serialize)]
struct Summary<'rows> {
    app: &'rows str,
    machine: Option<&'rows str>,
    runs: usize,
    widths: BTreeSet<u32>,
    fitted_seconds: Option<Seconds>,
    /// `None` until it has been timed at two widths, as until then it is mostly assumed.
    fitted_serial_fraction: Option<f64>,
    /// The width of `fitted_seconds`: the narrowest timed, so that no assumption enters it.
    fitted_cores: Option<u32>,
    peak_memory: Option<Bytes>,
}

impl<'rows> Summary<'rows> {
    fn new(rows: &[&'rows Measurement]) -> Self {
        let profile = fit_profile(rows, true, Trust::Learned);
        let timed = rows.iter().filter(|row| row.seconds.is_some_and(Seconds::is_finite));
        // The fit rests only on the rows with the most cache.
        let ways = |row: &Measurement| row.ways.unwrap_or(u32::MAX);
        let most_ways = timed.clone().map(|row| ways(row)).max();
        let timed = timed.filter(|row| Some(ways(row)) == most_ways);
        let timed_widths: BTreeSet<_> = timed.filter_map(|row| row.cores).collect();
        let narrowest = timed_widths.first().copied();
        let curve = profile.curve.as_ref().filter(|_| profile.runs > 0);
        Self {
            app: &rows[0].app,
            machine: rows[0].machine.as_deref(),
            runs: rows.len(),
            widths: rows.iter().filter_map(|row| Some(row.cores?.0)).collect(),
            fitted_seconds: curve
                .map(|curve| narrowest.map_or(curve.one_core, |width| curve.at(width))),
            fitted_serial_fraction: curve.filter(|_| timed_widths.len() > 1).map(|fit| fit.serial),
            fitted_cores: narrowest.map(|width| width.0),
            peak_memory: profile.habits.peak_memory,
        }
    }

    fn cells(&self) -> [String; 7] {
        let widths: Vec<String> = self.widths.iter().map(u32::to_string).collect();
        let widths = match widths.as_slice() {
            [] => None,
            [first, _, _, _, .., last] => Some(format!("{first}..{last}")),
            few => Some(few.join(",")),
        };
        let time = self.fitted_seconds.map(|seconds| match self.fitted_cores {
            Some(cores) => format!("{seconds} on {}", count(cores as usize, "core")),
            None => seconds.to_string(),
        });
        [
            Some(self.app.to_owned()),
            Some(self.machine.unwrap_or("(any)").to_owned()),
            Some(self.runs.to_string()),
            widths,
            time,
            self.fitted_serial_fraction.map(|serial| format!("{serial:.3}")),
            self.peak_memory.map(|peak| peak.to_string()),
        ]
        // Names come from other people's tables, and must not steer the terminal.
        .map(|cell| cell.map_or("-".into(), |text| text.replace(char::is_control, "?")))
    }
}

fn list(rows: &[Measurement], json: bool) -> Result<()> {
    let mut groups: BTreeMap<_, Vec<&Measurement>> = BTreeMap::new();
    for row in rows {
        groups.entry((&row.app, &row.machine)).or_default().push(row);
    }
    let summaries: Vec<Summary> = groups.values().map(|rows| Summary::new(rows)).collect();
    if json {
        return print_json(&json!({ "apps": summaries }));
    }
    if summaries.is_empty() {
        return print("No measurements yet. `corun run` and `corun data import FILE` add some.");
    }
    let header =
        ["APP", "MACHINE", "RUNS", "WIDTHS", "FITTED TIME", "FITTED SERIAL", "PEAK MEMORY"];
    print(crate::report::table(header, summaries.iter().map(Summary::cells)))
}

fn import(home: &Home, files: &[PathBuf], machine: Option<String>, json: bool) -> Result<()> {
    let mut tables = files.iter().map(|file| read_times(file)).collect::<Result<Vec<_>>>()?;
    for row in tables.iter_mut().flatten().filter(|row| row.machine.is_none()) {
        row.machine.clone_from(&machine);
    }
    let outcomes = Store::open(home)?.import(&tables)?;
    if json {
        let added: usize = outcomes.iter().map(|outcome| outcome.added).sum();
        let already_stored: usize = outcomes.iter().map(|outcome| outcome.already_stored).sum();
        return print_json(&json!({ "imported": added, "already_stored": already_stored }));
    }
    files.iter().zip(outcomes).try_for_each(|(file, outcome)| {
        let skipped = match outcome.already_stored {
            0 => String::new(),
            known => format!(" ({known} already stored)"),
        };
        let added = count(outcome.added, "measurement");
        print(format!("Imported {added} from {}{skipped}.", file.display()))
    })
}

fn export(home: &Home, filter: &Filter, file: Option<&Path>, json: bool) -> Result<()> {
    let rows = filter.rows(home)?;
    let Some(file) = file.filter(|&file| file != "-") else {
        if json {
            return print_json(
                &json!({ "measurements": Vec::from_iter(rows.iter().map(to_json)) }),
            );
        }
        return Ok(table::write(&rows, io::stdout().lock())?);
    };
    let name = file.display();
    write_file(file, |output| table::write(&rows, output))?;
    if json {
        return print_json(&json!({ "exported": rows.len(), "file": name.to_string() }));
    }
    print(format!("Exported {} to {name}.", count(rows.len(), "measurement")))
}

pub(super) fn to_json(row: &Measurement) -> Value {
    let beside =
        row.beside.iter().map(|other| json!({ "app": other.app, "presence": other.presence }));
    // JSON has no infinity, and null already means that the run was not timed.
    let seconds = row.seconds.map(|time| if time.is_finite() { json!(time) } else { json!("inf") });
    json!({
        "app": row.app,
        "machine": row.machine,
        "cores": row.cores,
        "ways": row.ways,
        "beside": Vec::from_iter(beside),
        "seconds": seconds,
        "job": row.job,
        "work": row.work,
        "input": row.input,
        "load": row.load,
        "room": row.room,
        "held": row.held,
        "peak_memory": row.peak_memory,
    })
}

fn forget(home: &Home, filter: &Filter, all: bool, json: bool) -> Result<()> {
    if filter.is_open() && !all {
        bail!("nothing was named to forget\n  help: name apps or a --machine, or pass --all");
    }
    let keys = filter.keys(home)?;
    let forgotten = if keys.is_empty() { 0 } else { Store::open(home)?.forget(&keys)? };
    if json {
        return print_json(&json!({ "forgotten": forgotten }));
    }
    print(format!("Forgot {}.", count(forgotten, "measurement")))
}
