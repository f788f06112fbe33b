//! The process that runs the queue.

use std::fs::{self, File};
use std::io::Write;

use anyhow::{Context, Result, ensure};

use super::access::{Access, visible_devices};
use super::flags::{self, IdleFlag};
use super::submit::JobFlags;
use crate::cli::launch::{AgentArguments, Launch, Launched};
use crate::cli::policy::Workload;
use crate::cli::scheduling::SchedulingArguments;
use crate::cli::{Exit, Listener};
use crate::formats::batch::Batch;
use crate::linux::limits::allow_all_descriptors;
use crate::linux::machine::{affinity, set_affinity};
use crate::linux::process::Pid;
use crate::linux::session::detach;
use crate::live::desk::Desk;
use crate::live::master::{BatchRun, Cut, Floor};
use crate::live::outside_jobs;
use crate::live::queue::{Loaded, Queue};
use crate::model::{Bytes, Cluster, Seconds};
use crate::report::say;
use crate::scheduler::Settings;
use crate::slurmctl::SlurmJob;
use crate::store::queue::Terms;
use crate::store::runs;

/// The last that the process which started it hears, if the queue then listens.
pub const READY: &str = "ready\n";

#[derive(clap::Args)]
struct Arguments {
    #[command(flatten)]
    scheduling: SchedulingArguments,
    #[command(flatten)]
    agents: AgentArguments,
    #[command(flatten)]
    idle: IdleFlag,
}

pub fn serve(flags: Vec<String>) -> Result<Exit> {
    // A job that starts the queue has only a part of the user's CPUs.
    let parent = Pid(std::os::unix::process::parent_id() as i32);
    let cpus = affinity(outside_jobs(parent).0);
    let mut starter = Some(detach()?);
    cpus.and_then(|cpus| set_affinity(0, &cpus)).ok();
    let served = run(flags, &mut starter);
    if let (Err(error), Some(mut starter)) = (&served, starter) {
        write!(starter, "{error:#}").ok();
    }
    served.map(|()| Exit::Success)
}

/// `starter` is taken once the queue listens.
fn run(mut flags: Vec<String>, starter: &mut Option<File>) -> Result<()> {
    let access = Access::locate()?;
    let mut announce =
        |said: &[u8]| starter.take().map(|mut it| it.write_all(&[said, READY.as_bytes()].concat()));
    let Ok(log) = access.lock()? else {
        announce(b"");
        return Ok(());
    };
    log.set_len(0)?;
    rustix::stdio::dup2_stderr(log)?;
    let (folder, earlier) = (&access.folder, access.folder.terms());
    let has_jobs = access.has_unfinished_jobs();
    if flags.is_empty() && has_jobs {
        flags.clone_from(&earlier.flags);
    }
    let dropped = earlier.flags.iter().filter(|flag| has_jobs && !flags.contains(flag));
    dropped.for_each(|flag| say(format!("the queue no longer runs with {flag}")));
    let Arguments { mut scheduling, agents, idle } = flags::parse(&flags)?;
    let (devices, slurm_job) = (visible_devices(), SlurmJob::this());
    let terms = Terms { flags, devices, is_stopped: false, slurm_job, ..earlier };
    scheduling.supply_no_jobs();
    let mut setup = scheduling.load(&mut Listener::Terminal)?;
    setup.batch.source = "queue".to_owned();
    setup.crashed.extend(folder.latest_run().filter(|_| has_jobs));
    let settings = Settings { is_queue: true, ..scheduling.settings(Workload::Live)? };
    let launch = Launch {
        scheduling: &scheduling,
        agents: &agents,
        settings,
        presentation: Default::default(),
        is_open: true,
    };
    let Launched { mut books, mut scheduler, master, account, venue } = launch.start(setup)?;
    // Each client takes one. The agents have started, so the jobs keep the usual limit.
    allow_all_descriptors();

    let run = books.ledger.roster.path.clone();
    let mut queue = Queue::open(
        folder.clone(),
        terms.clone(),
        idle.idle.to_duration(),
        |submission, resources| {
            let mut warnings = Vec::new();
            let listener = &mut Listener::Caller(&mut warnings);
            let jobs = flags::parse::<JobFlags>(&submission.flags)?.into_batch();
            let (mut batch, after) = jobs.load_submitted(submission, resources, listener)?;
            check_fits_beside_services(&batch, venue.context().cluster)?;
            // What the flags turn off would be said at every submission.
            listener.warn_all(venue.check(&mut batch)?.filter(|_| batch.jobs.len() > 1));
            Ok(Loaded { batch, after, warnings })
        },
    )?;
    let no_socket = || {
        format!("cannot make a socket in {} (CORUN_HOME can name another folder)", run.display())
    };
    let desk = &mut Desk::open(&run).with_context(no_socket)?;
    queue.recover(&mut Floor {
        now: Seconds::ZERO,
        scheduler: &mut scheduler,
        books: &mut books,
        desk,
    });
    folder.set_terms(&terms)?;
    folder.set_run(&run).with_context(|| folder.home.unwritable())?;
    announce(&fs::read(folder.log()).unwrap_or_default());

    let ending = BatchRun { books, intake: &mut queue, desk, context: venue.context() }
        .run(scheduler, master, account)?;
    ending.warnings.iter().for_each(say);
    if let Some(Cut::Broken(cause)) = &ending.cut {
        say(cause);
    }
    if ending.ledger.jobs.count() == 0 {
        runs::delete(&run).ok();
    }
    queue.take_leave(desk, ending.cut.as_ref());
    Ok(())
}

/// Services end only after the jobs that they were submitted with, so such a job would wait for ever.
fn check_fits_beside_services(batch: &Batch, cluster: &Cluster) -> Result<()> {
    let stated = |is_service: bool| {
        let jobs = batch.jobs.values().filter(move |job| job.is_service() == is_service);
        jobs.filter_map(|job| job.memory)
    };
    let (services, job) = (stated(true).sum::<Bytes>(), stated(false).max().unwrap_or_default());
    let all: Bytes = cluster.nodes.values().map(|node| node.memory).sum();
    ensure!(
        services == Bytes::ZERO || services + job <= all,
        "the services need {services} and a job needs {job}, but corun may use {all}\n  help: lower their `memory`"
    );
    Ok(())
}
