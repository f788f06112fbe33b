//! `corun run`: runs a batch.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::checks::{check_can_finish, check_policy, check_possible, warn_if_unsplit};
use super::policy::Workload;
use super::report::PageArguments;
use super::resume::Inheritance;
use super::scheduling::{SchedulingArguments, Setup};
use super::{Exit, Listener, print_json};
use crate::formats::batch::{JobSpec, Stamper};
use crate::learn::Knowledge;
use crate::live::master::{Arrival, BatchRun, Cut, Ending, Readiness, Recorder};
use crate::live::{AgentSettings, StartContext, slurm};
use crate::model::{Bytes, Cluster, Cores, Event, IdVec, JobId, Seconds, Status};
use crate::report::run::{RunJson, summary, undelivered};
use crate::report::{Echoing, View, say, words};
use crate::scheduler::{Scheduler, Settings};
use crate::store::runs::{self, Deposit, Header, History, Journal, Ledger, Listing, Roster};

/// Home folders often have a small quota, so the user hears of a run that keeps this much there.
const LARGE_RUN: Bytes = Bytes(32 << 20);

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
    let listener = &mut Listener::Terminal;
    let page = arguments.page.check(arguments.scheduling.inputs(), listener)?;
    let mut setup = arguments.scheduling.load(listener)?;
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

    let measurements = std::mem::take(&mut setup.measurements);
    let batch = &setup.batch;
    let knowledge = Knowledge::new(&batch.jobs, &batch.apps, &cluster, measurements, setup.trust);
    let predictions = knowledge.predictions();
    check_possible(batch, &cluster, &predictions)?;
    let done = setup.resumption.done();
    check_policy(batch, &done, &cluster, &predictions, settings)?.into_iter().for_each(say);
    // The failures of a real machine are only feared, so the jobs get their chance.
    check_can_finish(batch, &cluster, &predictions, settings.hazard).unwrap_or_else(say);
    warn_if_unsplit(
        batch,
        &cluster,
        &predictions,
        settings,
        crew.arrivals()[0].unsplit_reason.as_deref(),
        listener,
    );

    // Signals still end corun while it waits for the lock.
    let lock = runs::Lock::take(&setup.home)?;
    setup.check_no_rival(&lock)?;
    let (master, arrivals) = crew.take_command()?;
    let recorder = Recorder::start(setup.home.clone())?;
    let roster = Arc::new(enrol(&arguments, &setup, lock.create_folder()?, &cluster, &arrivals));
    setup.resumption.history = History::default();
    let journal =
        Journal::create(&roster).inspect_err(|_| runs::delete(&roster.path).unwrap_or_default());
    let journal = journal.with_context(|| setup.home.unwritable())?;
    drop(lock);
    // An allocation has the cores that Slurm counted, whatever the cpuset.
    let grows_to =
        if setup.slurm.is_some() { Cores::ZERO } else { arguments.scheduling.policy.most_cores() };
    let settings = Settings { fail_fast: arguments.fail_fast, grows_to, ..settings };
    let jobs = std::mem::take(&mut setup.batch.jobs);
    let (specs, readiness) = (&setup.batch.specs, Readiness::new(&jobs));
    let mut scheduler = Scheduler::new(&cluster, predictions, settings).with_batch(jobs, &done);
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
        specs,
        readiness,
        context: StartContext { cluster: &cluster, is_slurm: setup.slurm.is_some() },
        journal,
        recorder,
        view: View::start(roster.clone(), arguments.echoing(), arguments.quiet)
            .inspect_err(|_| runs::delete(&roster.path).unwrap_or_default())?,
        ledger: Ledger::new(roster.clone()),
    };
    let ending = run.run(scheduler, master);
    // However the run ended, and before Slurm is asked to start the script again.
    let drawn = page.map_or(Ok(()), |page| page.write_run(&setup.home, &roster.path));
    let exit = conclude(&arguments, specs, ending?)?;
    drawn.map(|()| exit)
}

impl Arguments {
    fn echoing(&self) -> Option<Echoing> {
        match self {
            Self { json: true, .. } | Self { quiet: true, .. } => None,
            Self { tag: true, .. } => Some(Echoing::Tagged),
            Self { keep_order: true, .. } => Some(Echoing::InOrder),
            _ => Some(Echoing::Grouped),
        }
    }
}

/// Lists the jobs of the run whose folder is `path`.
fn enrol(
    arguments: &Arguments,
    setup: &Setup,
    path: PathBuf,
    cluster: &Cluster,
    arrivals: &[Arrival],
) -> Roster {
    let (batch, run) = (&setup.batch, runs::id(&path));
    let listing = |id: JobId| {
        let Inheritance { earlier, checkpoints, carried } = setup.resumption.inheritance(batch, id);
        let fresh = || Box::new(Deposit { run: run.clone(), job: id, savings: None });
        Listing {
            name: batch.specs[id].name.clone(),
            fingerprint: batch.jobs[id].fingerprint,
            app: batch.apps[batch.jobs[id].app].to_owned(),
            after: batch.jobs[id].after.clone(),
            service: batch.jobs[id].is_service(),
            earlier,
            checkpoints: batch.specs[id]
                .takes_checkpoints()
                .then(|| checkpoints.unwrap_or_else(fresh)),
            prerequisites: setup.resumption.prerequisites[id],
            carried,
            writes: batch.specs[id].written_files().into(),
        }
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
        gpus: match batch.jobs.values().any(|job| job.gpus().is_some()) {
            true => cluster.nodes.values().map(|node| node.gpu_names.clone()).collect(),
            false => Vec::new(),
        },
        allocation: setup.slurm.as_ref().map(|slurm| slurm.job.clone()),
        delivers: arguments.echoing().is_some(),
        partial: setup.is_partial,
        records_prerequisites: true,
    };
    Roster { path, header, jobs: batch.jobs.ids().map(listing).collect() }
}

fn conclude(
    arguments: &Arguments,
    specs: &IdVec<JobId, JobSpec>,
    Ending { ledger, cut, warnings }: Ending,
) -> Result<Exit> {
    warnings.iter().for_each(say);
    let undelivered = undelivered(&ledger);
    let is_complete =
        undelivered.is_none() && ledger.jobs.values().all(|job| job.status == Status::Succeeded);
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
    undelivered.iter().for_each(say);
    if cut.is_none() {
        warn_of_outdated_jobs(specs, &ledger);
        warn_of_empty_inputs(specs, &ledger);
    }
    warn_if_large(&ledger.roster);
    if !arguments.quiet || exit != Exit::Success {
        summary(&ledger, |job| specs[job].apparent_width()).iter().for_each(say);
    }
    if arguments.json {
        print_json(&RunJson::new(&ledger))?;
    }
    if arguments.requeue && cut == Some(Cut::TimeLimit) && !is_complete {
        requeue(&ledger);
    }
    Ok(exit)
}

/// A job may write another's input without coming before it, and so may the user during the run.
fn warn_of_outdated_jobs(specs: &IdVec<JobId, JobSpec>, ledger: &Ledger) {
    let mut stamper = Stamper::default();
    let mut outdated =
        ledger.jobs.ids().filter(|&job| ledger.has_succeeded(job)).filter_map(|job| {
            let width = ledger.width(job).unwrap_or(Cores::ONE);
            Some((job, stamper.change(&specs[job], width, &ledger.stamps(job))?))
        });
    let Some((job, change)) = outdated.next() else { return };
    let others = match outdated.count() {
        0 => String::new(),
        count => format!("; the same goes for {}", words::count(count, "other job")),
    };
    say(format!(
        "{} is already out of date, as {}{others}\n  \
         help: --resume runs it again; if it reads what another job writes, name that in `after`",
        words::label(&specs[job].name),
        words::change(&change)
    ));
}

/// A misspelt input never changes, so its job would never be out of date.
fn warn_of_empty_inputs(specs: &IdVec<JobId, JobSpec>, ledger: &Ledger) {
    let mut ran = ledger.jobs.iter().filter(|(_, progress)| progress.attempts > 0);
    let empty = ran.find_map(|(job, _)| {
        let (spec, width) = (&specs[job], ledger.width(job)?);
        Some((spec, Stamper::empty_input(spec, width, &ledger.stamps(job))?))
    });
    if let Some((spec, pattern)) = empty {
        say(format!(
            "no file matches {pattern}, an input of {}\n  \
             help: check the path, which is relative to the job's `workdir`",
            words::label(&spec.name)
        ));
    }
}

fn warn_if_large(roster: &Roster) {
    let size = runs::disk_usage(&roster.path);
    if size >= LARGE_RUN {
        say(format!(
            "this run keeps {size} in {}\n  \
             help: `corun clean {}` deletes that, once you need neither its logs nor --resume",
            roster.path.display(),
            roster.id()
        ));
    }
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
