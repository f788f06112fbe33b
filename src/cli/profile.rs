//! `corun profile`: runs jobs on purpose, to measure them.

use anyhow::{Context, Result, ensure};

use super::policy::Workload;
use super::scheduling::SchedulingArguments;
use super::{Exit, print_report};
use crate::formats::quantity::parse_seconds;
use crate::learn::Trust;
use crate::learn::profiling::Profiler;
use crate::live::AgentSettings;
use crate::live::master::{self, Cut, Link, ONLY_NODE, Recorder};
use crate::live::profiling::{Session, Tally};
use crate::model::{Cores, Seconds};
use crate::report::profile::{Mishap, ProfileReport, warn_cut_short};
use crate::report::say;
use crate::store::measurements::Store;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  corun profile jobs.toml --budget 5m && corun run jobs.toml")]
pub struct Arguments {
    #[command(flatten)]
    scheduling: SchedulingArguments,
    /// Stop after this long [default: about ten times one run of each app]
    #[arg(long, value_name = "TIME", value_parser = parse_seconds, help_heading = "Limits")]
    budget: Option<Seconds>,
    /// Do not name each trial as it starts
    #[arg(short, long, help_heading = "Output")]
    quiet: bool,
    /// Print the result as JSON
    #[arg(long, help_heading = "Output")]
    json: bool,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let settings = arguments.scheduling.settings(Workload::Live)?;
    ensure!(
        settings.timeshare.is_none(),
        "jobs are measured on cores of their own\n  help: leave out --timeshare"
    );
    let mut setup = arguments.scheduling.load()?;
    ensure!(
        setup.trust == Trust::Learned,
        "`profile` adds to the store, so it takes no --data\n  help: put the table there with `corun data import`"
    );
    setup.batch.check_runnable(setup.home.path())?;
    // Measurements that cannot be kept are not worth taking.
    Store::open(&setup.home)?;
    let (link, node, conditions) = Link::local(AgentSettings {
        nice: 0,
        watch_load: arguments.scheduling.policy.pins(),
        split_cache: true,
        timeshare: None,
        use_freezer: false,
    })?;
    let cluster = arguments.scheduling.fit(&mut setup.batch, vec![node])?;
    let signals = master::catch_signals()?;
    let logs = std::fs::create_dir_all(setup.home.trials())
        .and_then(|()| tempfile::tempdir_in(setup.home.trials()));
    let mut logs = logs.with_context(|| setup.home.unwritable())?;

    say(
        "profiling runs your commands repeatedly, and may end long ones early; whatever they do is done again",
    );
    if !conditions.foreign.is_empty() {
        say(format!(
            "other work is using CPUs {}, which may spoil the measurements",
            conditions.foreign
        ));
    }
    let done = setup.finished_earlier().into_keys().collect();
    let (batch, node) = (&setup.batch, &cluster.nodes[ONLY_NODE]);
    let cores = node.cores.min(settings.slots.map_or(node.cores, Cores));
    let mut session = Session {
        batch,
        cluster: &cluster,
        conditions,
        profiler: Profiler::new(
            &batch.jobs,
            &done,
            &batch.apps,
            (&node.machine, cores),
            arguments.budget,
        ),
        link,
        signals,
        logs: logs.path(),
        rows: setup.measurements,
        quiet: arguments.quiet,
        tally: Tally::default(),
    };
    session.profiler.cache = node.cache;
    let mut recorder = Recorder::start(setup.home.clone());
    let cut = session.run(&mut recorder)?;
    let knowledge = session.knowledge();
    let Session { profiler, rows, tally, .. } = session;
    recorder.finish().context("the measurements were not saved")?;

    let failed = tally.mishaps.iter().any(|mishap| matches!(mishap, Mishap::Job { .. }));
    tally.mishaps.iter().for_each(|mishap| say(mishap.text(batch)));
    warn_cut_short(batch, &tally.cut_short);
    let report = ProfileReport::new(batch, &node.machine, &profiler, &knowledge, &rows, &tally);
    print_report(&report, arguments.json, |report| report.text())?;
    logs.disable_cleanup(failed);
    Ok(match cut {
        Some(Cut::Interrupted) => Exit::Interrupted,
        Some(Cut::Broken(cause)) => {
            say(cause);
            Exit::JobFailed
        }
        None if failed => Exit::JobFailed,
        None => Exit::Success,
    })
}
