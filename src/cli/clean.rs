//! `corun clean`: deletes old runs, and the resctrl groups of dead ones.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::json;

use super::{Exit, print, print_json};
use crate::formats::quantity::parse_seconds;
use crate::linux::resctrl::Resctrl;
use crate::live::end_survivors;
use crate::model::Seconds;
use crate::report::{say, words};
use crate::store::Home;
use crate::store::runs::{self, RunState};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  corun clean --older-than 7d")]
pub struct Arguments {
    /// Delete the runs that ended at least this long ago
    #[arg(long, value_name = "TIME", default_value = "30d", value_parser = parse_seconds)]
    older_than: Seconds,
    /// Delete every run that is not still going
    #[arg(long, conflicts_with = "older_than")]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let mut deleted = Vec::new();
    // Runs come newest first, so those that stay are known before those whose checkpoints they use.
    let mut in_use = BTreeSet::new();
    for folder in runs::list(&Home::locate()?)? {
        let Ok(run) = runs::read(&folder).inspect_err(|error| say(format!("{error:#}"))) else {
            continue;
        };
        let age = Seconds(Timestamp::now().duration_since(run.roster.header.started).as_secs_f64())
            - run.makespan;
        let is_kept = run.state == RunState::Running || in_use.contains(&run.roster.id());
        if is_kept || !arguments.all && age < arguments.older_than {
            let deposits = run.roster.jobs.values().filter_map(|job| job.checkpoints.as_ref());
            in_use.extend(deposits.map(|deposit| deposit.run.clone()));
        } else {
            // Once the run is gone, nothing knows of the processes that it may have left.
            if run.state == RunState::Crashed {
                end_survivors(&run.roster.id());
            }
            runs::delete(&folder).with_context(|| format!("cannot delete {}", folder.display()))?;
            deleted.push(run.roster.id());
        }
    }
    let groups = Resctrl::locate().remove_stale();
    if arguments.json {
        print_json(&json!({ "deleted": deleted, "resctrl_groups": groups }))?;
    } else {
        print(format!("Deleted {}.", words::count(deleted.len(), "run")))?;
        if groups > 0 {
            print(format!("Removed {}.", words::count(groups, "stale resctrl group")))?;
        }
    }
    Ok(Exit::Success)
}
