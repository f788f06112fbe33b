//! `corun run`: runs a batch.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::checks::{check_can_finish, check_policy, check_possible, warn_if_unsplit};
use super::policy::Workload;
use super::report::PageArguments;
use super::scheduling::{SchedulingArguments, Setup};
use super::{Exit, print_json};
use crate::formats::batch::Batch;
use crate::learn::Knowledge;
use crate::live::master::{Arrival, BatchRun, Cut, Ending, Readiness, Recorder};
use crate::live::{AgentSettings, Venue, slurm};
use crate::model::{Cluster, Event, JobId, Seconds, Status};
use crate::report::run::{RunJson, summary};
use crate::report::{Echoing, View, say};
use crate::scheduler::{Scheduler, Settings};
use crate::store::runs::{self, Deposit, Header, Journal, Ledger, Listing, Roster};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  corun run jobs.toml
  corun run commands.txt
  corun run 'xz -k -T{cores} {}' ::: *.tar
  find . -name '*.log' | corun run 'gzip {}'")]
pub struct Arguments {
    #[command(flatten)]
    scheduling: SchedulingArguments,
    /// End the run at the first job that fails for good
    #[arg(long, help_heading = "Limits")]
    fail_fast: bool,
    /// Lower the jobs' priority by this much
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true, value_parser = clap::value_parser!(i32).range(-20..=19), help_heading = "Limits")]
    nice: i32,
    /// Use CPUs even while other people's work is using them
    #[arg(long, help_heading = "Limits")]
    ignore_load: bool,
    /// Under --timeshare gang, stop jobs by signals, and make no cgroups
    #[arg(long, help_heading = "Policies")]
    no_freezer: bool,
    /// Have Slurm run the script again after a stop before the time limit, unless nothing was gained
    #[arg(long, help_heading = "Slurm")]
    requeue: bool,
    /// Show output line by line as it comes, after the job's name
    #[arg(long, conflicts_with_all = ["keep_order", "quiet", "json"], help_heading = "Output")]
    tag: bool,
    /// Show the jobs' output in the order in which they are listed
    #[arg(short, long, conflicts_with_all = ["quiet", "json"], help_heading = "Output")]
    keep_order: bool,
    /// Leave the jobs' output in their logs, and say nothing unless something goes wrong
    #[arg(short, long, help_heading = "Output")]
    quiet: bool,
    /// Print the result as JSON, and leave the jobs' output in their logs
    #[arg(long, help_heading = "Output")]
    json: bool,
    #[command(flatten)]
    page: PageArguments,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let settings = arguments.scheduling.settings(Workload::Live)?;
    let page = arguments.page.check(arguments.scheduling.inputs())?;
    let mut setup = arguments.scheduling.load()?;
    setup.batch.check_runnable(setup.home.path())?;
    let agents = AgentSettings {
        nice: arguments.nice,
        watch_load: arguments.scheduling.policy.pins() && !arguments.ignore_load,
        split_cache: true,
        timeshare: settings.timeshare.map(|timeshare| timeshare.method),
        use_freezer: !arguments.no_freezer,
    };
    let crew = arguments.scheduling.nodes.enlist(&setup, agents)?;
    let cluster = arguments.scheduling.fit(&mut setup.batch, crew.nodes())?;
    let settings = arguments.scheduling.settings_for(&setup.batch, Workload::Live)?;

    let measurements = std::mem::take(&mut setup.measurements);
    let batch = &setup.batch;
    let knowledge = Knowledge::new(&batch.jobs, &batch.apps, &cluster, measurements, setup.trust);
    let predictions = knowledge.predictions();
    check_possible(batch, &cluster, &predictions)?;
    let done = Vec::from_iter(setup.finished_earlier().into_keys());
    check_policy(batch, &done, &cluster, &predictions, settings)?;
    // The failures of a real machine are only feared, so the jobs get their chance.
    check_can_finish(batch, &cluster, &predictions, settings.hazard).unwrap_or_else(say);
    warn_if_unsplit(
        batch,
        &cluster,
        &predictions,
        settings,
        crew.arrivals()[0].unsplit_reason.as_deref(),
    );

    let (master, arrivals) = crew.take_command()?;
    let roster = Arc::new(enrol(&setup, &cluster, &arrivals)?);
    setup.resumed.clear();
    let journal =
        Journal::create(&roster).inspect_err(|_| runs::delete(&roster.path).unwrap_or_default());
    let journal = journal.with_context(|| setup.home.unwritable())?;
    let done: Vec<JobId> =
        roster.jobs.iter().filter(|(_, job)| job.earlier.is_some()).map(|(id, _)| id).collect();
    let settings = Settings { fail_fast: arguments.fail_fast, ramp_up: true, ..settings };
    let mut scheduler = Scheduler::new(&batch.jobs, &done, &cluster, predictions, settings);
    for (node, Arrival { conditions, .. }) in cluster.nodes.ids().zip(arrivals) {
        scheduler.handle(Seconds::ZERO, Event::NodeChanged { node, conditions });
    }
    for (job, listing) in roster.jobs.iter() {
        if let Some(savings) = listing.checkpoints.as_ref().and_then(|deposit| deposit.savings) {
            scheduler.handle(Seconds::ZERO, Event::Inherited { job, savings });
        }
    }

    let run = BatchRun {
        knowledge,
        specs: &batch.specs,
        readiness: Readiness::new(&batch.jobs),
        venue: Venue { cluster: &cluster, is_slurm: setup.slurm.is_some() },
        journal,
        recorder: Recorder::start(setup.home.clone()),
        view: View::start(roster.clone(), arguments.echoing(), arguments.quiet)?,
        ledger: Ledger::new(roster.clone()),
    };
    let ending = run.run(scheduler, master);
    // However the run ended, and before Slurm is asked to start the script again.
    let drawn = page.map_or(Ok(()), |page| page.write_run(&setup.home, &roster.path));
    let exit = conclude(&arguments, batch, ending?)?;
    drawn.map(|()| exit)
}

impl Arguments {
    fn echoing(&self) -> Echoing {
        match self {
            Self { json: true, .. } | Self { quiet: true, .. } => Echoing::Off,
            Self { tag: true, .. } => Echoing::Tagged,
            Self { keep_order: true, .. } => Echoing::InOrder,
            _ => Echoing::Grouped,
        }
    }
}

/// Makes the run's folder, and lists its jobs.
fn enrol(setup: &Setup, cluster: &Cluster, arrivals: &[Arrival]) -> Result<Roster> {
    let batch = &setup.batch;
    let finished = setup.finished_earlier();
    let mut deposits = setup.deposits();
    let path = runs::create_folder(&setup.home)?;
    let run = runs::id(&path);
    let listing = |id: JobId| Listing {
        name: batch.specs[id].name.clone(),
        fingerprint: batch.jobs[id].fingerprint,
        app: batch.apps[batch.jobs[id].app].to_owned(),
        after: batch.jobs[id].after.clone(),
        service: batch.jobs[id].is_service(),
        earlier: finished.get(&id).map(|&(run, there)| run.bequest(there)),
        checkpoints: batch.specs[id].takes_checkpoints().then(|| {
            let fresh = || Box::new(Deposit { run: run.clone(), job: id, savings: None });
            deposits.remove(&id).unwrap_or_else(fresh)
        }),
    };
    let header = Header {
        started: jiff::Timestamp::now(),
        folder: setup.folder.clone(),
        source: batch.source.clone(),
        nodes: arrivals
            .iter()
            .map(|arrival| (arrival.node.name.clone(), arrival.cpus.clone()))
            .collect(),
        machines: cluster.nodes.values().map(|node| (node.machine.clone(), node.cores)).collect(),
        allocation: setup.slurm.as_ref().map(|slurm| slurm.job.clone()),
    };
    Ok(Roster { path, header, jobs: batch.jobs.ids().map(listing).collect() })
}

fn conclude(
    arguments: &Arguments,
    batch: &Batch,
    Ending { ledger, cut, warnings }: Ending,
) -> Result<Exit> {
    warnings.iter().for_each(say);
    let is_complete = ledger.jobs.values().all(|job| job.status == Status::Succeeded);
    let exit = match &cut {
        Some(Cut::TimeLimit) if is_complete => Exit::Success,
        Some(Cut::TimeLimit) => {
            say("stopped, as the allocation is about to reach its time limit");
            Exit::Interrupted
        }
        Some(Cut::Interrupted) => {
            say("interrupted");
            Exit::Interrupted
        }
        Some(Cut::Broken(cause)) => {
            say(cause);
            Exit::JobFailed
        }
        None if is_complete => Exit::Success,
        None => Exit::JobFailed,
    };
    if !arguments.quiet || exit != Exit::Success {
        summary(&ledger, |job| batch.specs[job].apparent_width()).iter().for_each(say);
    }
    if arguments.json {
        print_json(&RunJson::new(&ledger))?;
    }
    if arguments.requeue && cut == Some(Cut::TimeLimit) && !is_complete {
        requeue(&ledger);
    }
    Ok(exit)
}

/// A script in which no job can end or save within the limit would run for ever.
fn requeue(ledger: &Ledger) {
    let has_finished_one =
        ledger.jobs.values().any(|job| job.attempts > 0 && job.status == Status::Succeeded);
    match &ledger.roster.header.allocation {
        Some(job) if has_finished_one || !ledger.saved.is_empty() => {
            slurm::requeue(job).unwrap_or_else(|error| say(format!("{error:#}")))
        }
        _ => say(
            "not requeued, since no job finished or saved a checkpoint\n  help: raise the time limit",
        ),
    }
}
