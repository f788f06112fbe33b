//! `corun status`: runs and their jobs.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::{Exit, print, print_json};
use crate::model::{Seconds, Status};
use crate::report::run::{RunJson, job_table, tally};
use crate::report::{say, table, words};
use crate::store::Home;
use crate::store::runs::{self, Ledger, RunState};

const RECENT_RUNS: usize = 10;
const JOBS_IN_OVERVIEW: usize = 20;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  corun status\n  corun status last --json")]
pub struct Arguments {
    /// List every job of this run, or of the newest for `last`
    run: Option<String>,
    /// List all runs, and not only the last ten
    #[arg(long, conflicts_with = "run")]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Overview<'ledger> {
    runs: Vec<Brief>,
    #[serde(flatten)]
    last: Option<RunJson<'ledger>>,
}

#[derive(Serialize)]
struct Brief {
    run: String,
    state: RunState,
    started: Timestamp,
    makespan: Seconds,
    folder: String,
    source: String,
    counts: BTreeMap<Status, usize>,
    #[serde(skip)]
    tally: String,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let home = Home::locate()?;
    match arguments.run.map(|id| runs::find(&home, &id)).transpose()? {
        Some(ledger) if arguments.json => print_json(&RunJson::new(&ledger))?,
        Some(ledger) => {
            let mut output = BufWriter::new(io::stdout().lock());
            writeln!(output, "{}\n\n{}", job_table(&ledger, || ledger.jobs.ids()), tally(&ledger))?;
            output.flush()?
        }
        None => {
            overview(&home, if arguments.all { usize::MAX } else { RECENT_RUNS }, arguments.json)?
        }
    }
    Ok(Exit::Success)
}

fn overview(home: &Home, most: usize, json: bool) -> Result<()> {
    let (mut briefs, mut last) = (Vec::new(), None);
    for folder in runs::list(home)?.iter().take(most) {
        // One damaged run should not hide the others.
        let Ok(ledger) = runs::read(folder).inspect_err(|error| say(format!("{error:#}"))) else {
            continue;
        };
        briefs.push(Brief::new(&ledger));
        last.get_or_insert(ledger);
    }
    if json {
        return print_json(&Overview { runs: briefs, last: last.as_ref().map(RunJson::new) });
    }
    let Some(last) = last else { return print("No runs yet. `corun run` starts one.") };
    print(table(
        ["RUN", "STARTED", "STATE", "TOOK", "JOBS", "FROM"],
        briefs.iter().map(Brief::cells),
    ))?;

    // Jobs that need attention come first.
    let mut jobs = Vec::from_iter(last.jobs.ids());
    jobs.sort_by_key(|&job| {
        !matches!(last.jobs[job].status, Status::Running | Status::Failed | Status::TimedOut)
    });
    print(format!("\n{}", job_table(&last, || jobs.iter().copied().take(JOBS_IN_OVERVIEW))))?;
    match jobs.len().saturating_sub(JOBS_IN_OVERVIEW) {
        0 => Ok(()),
        more => print(format!("and {more} more, which `corun status last` lists")),
    }
}

impl Brief {
    fn new(ledger: &Ledger) -> Self {
        let header = &ledger.roster.header;
        Self {
            run: ledger.roster.id(),
            state: ledger.state,
            started: header.started,
            makespan: ledger.makespan,
            folder: header.folder.clone(),
            source: header.source.clone(),
            counts: ledger.counts(),
            tally: tally(ledger),
        }
    }

    fn cells(&self) -> [String; 6] {
        let (state, took) = match self.state {
            RunState::Running => {
                ("running", Seconds(Timestamp::now().duration_since(self.started).as_secs_f64()))
            }
            RunState::Ended => ("ended", self.makespan),
            RunState::Crashed => ("crashed", self.makespan),
        };
        let started = self
            .started
            .to_zoned_datetime(jiff::tz::TimeZone::system())
            .strftime("%F %R")
            .to_string();
        [
            self.run.clone(),
            started,
            state.to_owned(),
            took.to_string(),
            self.tally.clone(),
            words::label(&self.source),
        ]
    }
}
