//! `corun run`: runs a batch.

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use rustix::event::{PollFd, PollFlags};

use super::allocation_end::AllocationEnd;
use super::halt::HaltFlag;
use super::launch::{AgentArguments, Launch, Launched};
use super::policy::Workload;
use super::presentation::PresentationArguments;
use super::report::PageArguments;
use super::scheduling::{SchedulingArguments, Setup};
use super::{Exit, Listener, print_json};
use crate::formats::InputError;
use crate::formats::batch::{Batch, Change, JobSpec, Stamper};
use crate::formats::quantity::parse_seconds_or_zero;
use crate::linux::signals::wait;
use crate::live::StreamIntake;
use crate::live::desk::Desk;
use crate::live::master::{BatchRun, Cut, Ending, Intake};
use crate::model::{Bytes, Cores, JobId, JobTable, Seconds, Status};
use crate::report::run::{RunJson, retries, summary, undelivered};
use crate::report::{Echoing, say, words};
use crate::scheduler::{Ends, Halt, Settings};
use crate::slurmctl::SlurmJob;
use crate::store::runs::{self, Ledger, Roster};

/// Of a stream's lines.
const MOST_WARNINGS: usize = 20;
/// Home folders often have a small quota, so the user hears of a run that keeps this much there.
const LARGE_RUN: Bytes = Bytes(32 << 20);

#[derive(clap::Args)]
#[command(mut_args = super::help::shorten)]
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
    /// End the run early, as in now,fail=3 or soon,success=10%; `soon` waits for the running jobs
    #[arg(long, alias = "halt-on-error", value_name = "WHEN,WHY", value_parser = HaltFlag::parse, allow_negative_numbers = true, conflicts_with = "fail_fast", help_heading = "Limits")]
    halt: Option<HaltFlag>,
    /// Wait at least this long between two starts, such as 0.5 or 2s
    #[arg(long, value_name = "TIME", value_parser = parse_seconds_or_zero, help_heading = "Limits")]
    delay: Option<Seconds>,
    /// Print each job's command, and run none
    #[arg(long, alias = "dryrun", conflicts_with_all = ["json", "quiet"], help_heading = "Output")]
    dry_run: bool,
    #[command(flatten)]
    agents: AgentArguments,
    /// Have Slurm run the script again after preemption, or after a stop before the time limit that gained something
    #[arg(long, help_heading = "Slurm")]
    requeue: bool,
    #[command(flatten)]
    presentation: PresentationArguments,
    /// Leave the jobs' output in their logs, and say nothing unless something goes wrong
    #[arg(short, long, help_heading = "Output")]
    quiet: bool,
    /// Print the result as JSON, and leave the jobs' output in their logs
    #[arg(long, help_heading = "Output")]
    json: bool,
    #[command(flatten)]
    page: PageArguments,
}

pub fn run(mut arguments: Arguments) -> Result<Exit> {
    let settings = arguments.scheduling.settings(Workload::Live)?;
    let listener = &mut Listener::Terminal;
    arguments.scheduling.supply_labels(arguments.presentation.labels());
    let inputs = || arguments.scheduling.inputs();
    let presentation = arguments.presentation.check((arguments.quiet, arguments.json), inputs())?;
    let page = arguments.page.check(inputs().chain(presentation.files()), listener)?;
    let mut setup = arguments.scheduling.load_or_stream(true, listener)?;
    if !setup.batch.sheets.is_empty() {
        let sheets = || setup.batch.sheets.iter().map(PathBuf::as_path);
        arguments.presentation.check((arguments.quiet, arguments.json), sheets())?;
        arguments.page.check(sheets(), &mut Listener::Caller(&mut Vec::new()))?;
    }
    if arguments.dry_run {
        return print_commands(setup);
    }
    if setup.slurm.is_none() && SlurmJob::this().is_some() {
        arguments.warn_of_unused_slurm_flags();
    }
    let (home, stream) = (setup.home.clone(), setup.stream.take());
    let mut warned = BTreeSet::from_iter(setup.batch.warnings.iter().map(|it| it.problem.clone()));
    let launch = Launch {
        scheduling: &arguments.scheduling,
        agents: &arguments.agents,
        settings: Settings {
            halt: arguments.halt(),
            delay: arguments.delay.unwrap_or_default(),
            ..settings
        },
        presentation,
        is_open: stream.is_some(),
    };
    let Launched { mut books, scheduler, master, account, venue } = launch.start(setup)?;
    // Under those two flags, the logs are all that the user gets.
    if arguments.scheduling.is_piped() && !(arguments.quiet || arguments.json) {
        books.keep_no_delivered_logs();
    }
    let folder = books.ledger.roster.path.clone();
    let mut stream = stream.map(|stream| {
        StreamIntake::new(stream, |batch: &mut Batch| {
            // A slip in the command would otherwise be pointed out for every part.
            let is_news = |it: &&InputError| {
                warned.len() < MOST_WARNINGS && warned.insert(it.problem.clone())
            };
            batch.warnings.iter().filter(is_news).for_each(say);
            venue.check(batch).map(drop)
        })
    });
    // Some file systems have no sockets, and `cancel` then says that the run cannot be reached.
    let desk = &mut Desk::open(&folder).unwrap_or_default();
    let intake: &mut dyn Intake = match &mut stream {
        Some(stream) => stream,
        None => &mut (),
    };
    let ending =
        BatchRun { books, intake, desk, context: venue.context() }.run(scheduler, master, account);
    // However the run ended, and before Slurm is asked to start the script again.
    let drawn = page.map_or(Ok(()), |page| page.write_run(&home, &folder));
    let has_unread_input = stream.as_ref().is_some_and(StreamIntake::has_unread_input);
    let exit = conclude((&arguments, launch.presentation.echoing), ending?, has_unread_input)?;
    stream.and_then(|stream| stream.error).map_or(drawn, Err).map(|()| exit)
}

impl Arguments {
    fn halt(&self) -> Option<Halt> {
        self.halt.map_or(self.fail_fast.then_some(Halt::AT_FIRST_FAILURE), |flag| flag.0)
    }

    /// For a run that is in a Slurm job, but does not use its allocation.
    fn warn_of_unused_slurm_flags(&self) {
        if self.requeue || self.scheduling.nodes.stop_before.is_some() {
            say(
                "--requeue and --stop-before do nothing here, as this run does not follow the allocation\n  \
                 help: start corun from the script itself, without srun, --local or --pipe",
            );
        }
    }
}

/// What is known only when a job starts, such as `{cores}`, is left as it was written.
fn print_commands(Setup { batch, mut stream, resumption, .. }: Setup) -> Result<Exit> {
    let mut output = BufWriter::new(io::stdout().lock());
    let mut print = |specs: &mut dyn Iterator<Item = &JobSpec>| {
        specs
            .map(JobSpec::command_line)
            .try_for_each(|line| output.write_all(&[&line[..], b"\n"].concat()))?;
        output.flush()
    };
    print(&mut batch.specs.iter().filter(|&(job, _)| !resumption.is_done(job)).map(|it| it.1))?;
    let mut jobs = 0..batch.jobs.len() as u32;
    while let Some(feed) = stream.as_mut().filter(|feed| !feed.has_ended()) {
        jobs.clone().for_each(|job| feed.release(JobId(job)));
        wait(&mut [PollFd::new(feed, PollFlags::IN)], feed.has_jobs().then_some(Duration::ZERO))?;
        let batch = feed.take(feed.room(0).unwrap_or(1));
        print(&mut batch.specs.values())?;
        jobs = jobs.end..jobs.end + batch.jobs.len() as u32;
    }
    stream
        .and_then(|feed| feed.error().cloned())
        .map_or(Ok(Exit::Success), |error| Err(error.into()))
}

fn conclude(
    (arguments, echoing): (&Arguments, Option<Echoing>),
    Ending { ledger, ref specs, cut, has_halted, warnings }: Ending,
    has_unread_input: bool,
) -> Result<Exit> {
    warnings.iter().for_each(say);
    let undelivered = undelivered(&ledger);
    let is_complete = undelivered.is_none() && ledger.have_all_succeeded();
    let has_what_it_wanted = match arguments.halt().filter(|_| has_halted).map(|halt| halt.counts) {
        Some(Ends::Successes) => true,
        Some(Ends::All) => {
            !ledger.jobs.values().any(|job| matches!(job.status, Status::Failed | Status::TimedOut))
        }
        Some(Ends::Failures) | None => false,
    };
    let mut allocation_end = None;
    let exit = match &cut {
        Some(Cut::AllocationEnd) if is_complete && !has_unread_input => Exit::Success,
        Some(Cut::AllocationEnd) => {
            say(allocation_end.insert(AllocationEnd::ask()).words());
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
        None if is_complete || has_what_it_wanted && undelivered.is_none() => Exit::Success,
        None => Exit::JobFailed,
    };
    if has_halted
        && arguments.halt.is_some()
        && ledger.totals().counts.contains_key(&Status::Cancelled)
    {
        say("stopped early, as the condition of --halt was met");
    }
    undelivered.iter().for_each(say);
    if cut.is_none() {
        warn_of_outdated_jobs(specs, &ledger);
        warn_of_empty_inputs(specs, &ledger);
    }
    warn_if_large(&ledger.roster);
    if !arguments.quiet || exit != Exit::Success {
        summary(&ledger, echoing, |job| Some(&specs[job])).iter().for_each(say);
    } else {
        retries(&ledger).iter().for_each(say);
    }
    if arguments.json {
        let whole = (!ledger.is_whole()).then(|| runs::read(&ledger.roster.path)).transpose()?;
        print_json(&RunJson::new(whole.as_ref().unwrap_or(&ledger)))?;
    }
    if let Some(end) = allocation_end {
        end.requeue(&ledger, arguments.requeue);
    }
    Ok(exit)
}

/// A job may write another's input without coming before it, and so may the user during the run.
fn warn_of_outdated_jobs(specs: &JobTable<JobSpec>, ledger: &Ledger) {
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
    let remedy = match change {
        Change::Input(_) => "if it reads what another job writes, name that in `after`",
        Change::Output(_) => {
            "check that `outputs` names a file which the job writes, and which stays"
        }
    };
    say(format!(
        "{} is already out of date, as {}{others}\n  help: --resume runs it again; {remedy}",
        words::label(&specs[job].name),
        words::change(&change)
    ));
}

/// A misspelt input never changes, so its job would never be out of date.
fn warn_of_empty_inputs(specs: &JobTable<JobSpec>, ledger: &Ledger) {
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
