//! `corun clean`: deletes old runs, and the resctrl groups of dead ones.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::json;

use super::{Exit, print, print_json};
use crate::formats::quantity::parse_seconds;
use crate::linux::resctrl::Resctrl;
use crate::live::{end_survivors, site};
use crate::model::Seconds;
use crate::report::liveness::doubt;
use crate::report::{say, words};
use crate::store::Home;
use crate::store::queue::QueueFolder;
use crate::store::runs::{self, LaterFormat, Ledger, Liveness, RunState};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  corun clean --older-than 7d\n  corun clean last")]
pub struct Arguments {
    /// Delete these runs, whatever their age; `last` is the newest
    #[arg(value_name = "RUN", conflicts_with_all = ["older_than", "all"])]
    runs: Vec<String>,
    /// Delete the runs that ended at least this long ago
    #[arg(long, value_name = "TIME", default_value = "30d", value_parser = parse_seconds)]
    older_than: Seconds,
    /// Delete every run that is not still going
    #[arg(long, conflicts_with = "older_than")]
    all: bool,
    /// Delete nothing, but record that these runs of another host are dead, so that they can be resumed or deleted
    #[arg(long, requires = "runs", conflicts_with_all = ["older_than", "all", "json"])]
    mark_dead: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let home = Home::locate()?;
    let named: Vec<PathBuf> =
        arguments.runs.iter().map(|id| runs::locate(&home, id)).collect::<Result<_>>()?;
    if arguments.mark_dead {
        return mark_dead(&named);
    }
    let mut folders = runs::list(&home)?;
    if home.runs().is_dir() {
        // A disk that is too full for the lock is the one that most needs cleaning.
        folders.extend(runs::Lock::take(&home).and_then(|lock| lock.remains()).unwrap_or_default());
    }
    let (mut deleted, mut exit) = (Vec::new(), Exit::Success);
    // Runs come newest first, so those that stay are known before those whose files they use.
    let mut in_use = BTreeSet::new();
    let is_old = |age| named.is_empty() && (arguments.all || age >= arguments.older_than);
    let queues = Vec::from_iter(QueueFolder::all(&home).into_iter().filter(|queue| {
        let is_spent = is_old(age(&queue.log(), None))
            && !queue.path.ends_with(site())
            && queue.is_abandoned();
        !(is_spent && fs::remove_dir_all(&queue.path).is_ok())
    }));
    // Those runs have the names and the checkpoints of these jobs.
    let queued =
        BTreeSet::from_iter(queues.iter().flat_map(QueueFolder::unfinished).map(|job| job.run));
    for folder in folders {
        let (id, run) = (runs::id(&folder), runs::read(&folder));
        let is_chosen = match &named[..] {
            [] => arguments.all || age(&folder, run.as_ref().ok()) >= arguments.older_than,
            named => named.contains(&folder),
        };
        let obstacle = obstacle(&folder, &run, &in_use).or(queued
            .contains(&id)
            .then(|| "the queue has yet to finish some of its jobs".to_owned()));
        if let Some(obstacle) = obstacle.as_ref().filter(|_| is_chosen) {
            say(format!("run {id} stays, as {obstacle}"));
            exit = if named.is_empty() { exit } else { Exit::JobFailed };
        }
        if !is_chosen || obstacle.is_some() {
            in_use.extend(run.iter().flat_map(runs_used_by));
            continue;
        }
        // Once the run is gone, nothing knows of the processes that it may have left.
        if !run.is_ok_and(|run| run.state == RunState::Ended) {
            end_survivors(&folder);
        }
        match runs::delete(&folder) {
            Ok(()) => deleted.push(id),
            Err(error) => {
                say(format!("cannot delete {}: {error}", folder.display()));
                exit = Exit::JobFailed;
            }
        }
    }
    queues.iter().for_each(|queue| queue.forget_runs(&deleted));
    let groups = Resctrl::locate().remove_stale();
    if arguments.json {
        print_json(&json!({ "deleted": deleted, "resctrl_groups": groups }))?;
    } else {
        print(format!("Deleted {}.", words::count(deleted.len(), "run")))?;
        if groups > 0 {
            print(format!("Removed {}.", words::count(groups, "stale resctrl group")))?;
        }
    }
    Ok(exit)
}

/// The user's word counts only where this host cannot see for itself.
fn mark_dead(folders: &[PathBuf]) -> Result<Exit> {
    let mut exit = Exit::Success;
    for folder in folders {
        let id = runs::id(folder);
        match runs::liveness(folder) {
            Liveness::Live => {
                say(format!("run {id} is still going\n  help: interrupt it first"));
                exit = Exit::JobFailed;
            }
            Liveness::Dead => print(format!("Run {id} is over already."))?,
            Liveness::Unseen(_) => {
                runs::mark_dead(folder).with_context(|| format!("cannot mark run {id}"))?;
                print(format!("Marked run {id} as dead."))?;
            }
        }
    }
    Ok(exit)
}

/// Why a run that could be read, or could not, has to stay.
fn obstacle(folder: &Path, run: &Result<Ledger>, in_use: &BTreeSet<String>) -> Option<String> {
    if runs::is_live(folder) {
        Some(format!("it is still going{}", doubt(folder).unwrap_or_default()))
    } else if in_use.contains(&runs::id(folder)) {
        Some("a later run needs its checkpoints, or has yet to deliver its output".to_owned())
    } else if run.as_ref().is_err_and(|error| error.is::<LaterFormat>()) {
        Some("it was written by a later corun\n  help: upgrade corun to delete it".to_owned())
    } else {
        None
    }
}

/// The time since a run ended. Without a journal to read, that is when its folder last changed.
fn age(folder: &Path, run: Option<&Ledger>) -> Seconds {
    let since = |time| Seconds(Timestamp::now().duration_since(time).as_secs_f64());
    let Some(run) = run else {
        let changed = folder.metadata().and_then(|folder| folder.modified());
        return changed.ok().and_then(|time| time.elapsed().ok()).unwrap_or_default().into();
    };
    since(run.roster.header.started) - run.makespan
}

/// The runs in whose folders this one has checkpoints, or output that it owes.
fn runs_used_by(run: &Ledger) -> impl Iterator<Item = String> {
    run.roster.jobs.iter().flat_map(|(id, job)| {
        let owed = run.owed(id).into_iter().map(|excerpt| excerpt.run);
        owed.chain(job.checkpoints.as_ref().map(|deposit| deposit.run.clone()))
    })
}
