//! A run after the fact: its summary and its JSON.

use std::borrow::Cow;

use serde::{Serialize, Serializer};

use super::assessment::Assessment;
use super::last_lines::last_lines;
use super::remedies::{Step, standing_in_words, steps};
use super::{Echoing, words};
use crate::formats::batch::JobSpec;
use crate::model::{
    Allocation, Bytes, Cores, CpuSet, DenseId, Exit, JobId, NodeId, Seconds, Standing, Status,
    WayMask,
};
use crate::store::runs::{Excerpt, Ledger, Progress, RunState, Totals, error_path};

pub const MOST_FAILURES_NAMED: usize = 20;
/// The summary shows this many lines of each stream of a failed job, and fewer if many have failed.
const LAST_LINES: usize = 10;
const LAST_LINES_OF_MANY: usize = 3;
const FEW_FAILURES: usize = 5;

/// Such as "5 succeeded, 1 failed".
pub fn tally(ledger: &Ledger) -> String {
    let counts = ledger
        .counts()
        .into_iter()
        .map(|(status, count)| format!("{count} {}", words::status(status)));
    let tally = counts.collect::<Vec<String>>().join(", ");
    if tally.is_empty() { "no jobs".to_owned() } else { tally }
}

/// A message for each failure, and then one for the whole run. `echoing` is how the run has passed on
/// the jobs' output.
pub fn summary<'spec>(
    ledger: &Ledger,
    echoing: Option<Echoing>,
    spec_of: impl Fn(JobId) -> Option<&'spec JobSpec>,
) -> Vec<String> {
    let run = ledger.roster.id();
    let failures = || {
        ledger
            .jobs
            .iter()
            .filter(|(_, job)| matches!(job.status, Status::Failed | Status::TimedOut))
    };
    let most_lines =
        if failures().count() > FEW_FAILURES { LAST_LINES_OF_MANY } else { LAST_LINES };
    let describe = |(id, job): (JobId, &Progress)| {
        let tries =
            if job.attempts > 1 { format!(" ({} attempts)", job.attempts) } else { String::new() };
        let (name, log) =
            (words::label(&ledger.roster.jobs[id].name), ledger.log(id).unwrap_or_default());
        let hint = spec_of(id).and_then(|spec| likely_cause(spec, job, ledger.width(id)));
        let hint = hint.map(|hint| format!("\n  help: {hint}")).unwrap_or_default();
        let verdict = words::verdict(job.status, job.exit);
        let errors = Some(error_path(&log)).filter(|errors| errors.exists());
        let errors = errors.map(|errors| format!(" and {}", errors.display())).unwrap_or_default();
        let lines = last_lines(ledger, id, echoing, most_lines);
        let lines = String::from_iter(lines.iter().map(|line| format!("\n  | {line}")));
        format!("{name}: {verdict}{tries}{lines}\n  log: {}{errors}{hint}", log.display())
    };
    let mut messages: Vec<String> = failures().take(MOST_FAILURES_NAMED).map(describe).collect();
    let counts = ledger.counts();
    let failed = [Status::Failed, Status::TimedOut].iter().filter_map(|status| counts.get(status));
    if let unnamed @ 1.. = failed.sum::<usize>() - messages.len() {
        messages.push(format!("and {unnamed} more, which `corun status {run}` lists"));
    }
    messages.extend(retries(ledger));
    let missed = ledger
        .jobs
        .iter()
        .filter(|(_, job)| job.standing.is_some_and(|last| last != Standing::Met));
    let missed = missed.map(|(id, _)| {
        format!("{} was off its target when it ended", words::label(ledger.roster.job_name(id)))
    });
    messages.extend(missed.take(MOST_FAILURES_NAMED));
    let earlier = match ledger.roster.done_earlier() {
        0 => String::new(),
        count => format!(" ({count} done earlier)"),
    };
    let mut total = format!("{}{earlier} in {} (run {run})", tally(ledger), ledger.makespan);
    total.extend(Assessment::of(ledger).map(|assessment| assessment.text()));
    if !ledger.have_all_succeeded() && !ledger.roster.header.is_piped {
        total += "\n  help: the same command with --resume runs what has not succeeded";
    }
    messages.push(total);
    messages
}

/// Why a job that works in a terminal may have failed under corun.
fn likely_cause(spec: &JobSpec, job: &Progress, width: Option<Cores>) -> Option<String> {
    if let Some((had, asked)) = width.zip(spec.apparent_width()).filter(|(had, asked)| had < asked)
    {
        return Some(format!(
            "it had {}, but its command seems to ask for {asked}; \
             write {{cores}} for that number, or ask for more with --cores",
            words::cores(had)
        ));
    }
    let is_unexplained = job.exit == Some(Exit::Code(1)) && job.output.error == 0;
    (is_unexplained && spec.has_strict_pipeline()).then(|| {
        "a pipeline fails if any of its commands does, such as a grep that finds nothing; \
         with --no-pipefail, only the last one counts"
            .to_owned()
    })
}

/// Names the jobs that succeeded after they had failed. `None` if there are none.
pub fn retries(ledger: &Ledger) -> Option<String> {
    let Totals { retried_jobs, retried, .. } = ledger.totals();
    (retried_jobs > 0).then(|| {
        let mut names = Vec::from_iter(
            retried
                .iter()
                .map(|job| format!("{} ({} attempts)", words::label(&job.name), job.attempts)),
        )
        .join(", ");
        if retried_jobs > retried.len() {
            names += &format!(" and more, which `corun status {}` lists", ledger.roster.id());
        }
        let text = format!("{} passed only on a retry: {names}", words::count(retried_jobs, "job"));
        // It follows "corun: ".
        words::wrap(&text, ("       ", "  ")).trim_start().to_owned()
    })
}

/// Names the jobs whose results the run has not passed on. `None` if there are none.
pub fn undelivered(ledger: &Ledger) -> Option<String> {
    let owing = |job: &JobId| ledger.roster.header.delivers && !ledger.owed(*job).is_empty();
    let jobs = Vec::from_iter(ledger.jobs.ids().filter(owing));
    (!jobs.is_empty()).then(|| {
        let name = |&job: &JobId| words::label(ledger.roster.job_name(job));
        let mut names = Vec::from_iter(jobs.iter().take(MOST_FAILURES_NAMED).map(name)).join(", ");
        if jobs.len() > MOST_FAILURES_NAMED {
            let run = ledger.roster.id();
            names += &format!(" and more, which `corun status {run}` lists");
        }
        let remedy = match ledger.roster.header.is_piped {
            true => "`corun logs` prints it",
            false => "the same command with --resume prints the rest, from the logs",
        };
        format!(
            "the output of {} was not delivered in full: {names}\n  help: {remedy}",
            words::count(jobs.len(), "job"),
        )
    })
}

fn remedy_steps(ledger: &Ledger) -> Vec<Step> {
    let roster = &ledger.roster;
    steps(&ledger.remedies, |job| roster.job_name(job), |node| roster.node_name(node))
}

fn node<'ledger>(ledger: &'ledger Ledger, job: &Progress) -> Option<&'ledger (String, CpuSet)> {
    ledger.roster.header.nodes.get(job.allocation.as_ref()?.node.index())
}

fn cpus<'ledger>(ledger: &'ledger Ledger, job: &'ledger Progress) -> Option<&'ledger CpuSet> {
    job.allocation.as_ref()?.cpus.as_ref().or(node(ledger, job).map(|(_, cpus)| cpus))
}

fn mask(job: &Progress) -> Option<WayMask> {
    Some(job.allocation.as_ref()?.cache?.class()?.mask)
}

#[derive(Serialize)]
pub struct RunJson<'ledger> {
    run: String,
    state: RunState,
    makespan: Seconds,
    #[serde(serialize_with = "serialize_jobs")]
    jobs: &'ledger Ledger,
    events: Vec<Step>,
    allocation: Option<&'ledger str>,
    nodes: Vec<NodeJson<'ledger>>,
    assessment: Option<Assessment>,
}

#[derive(Serialize)]
struct NodeJson<'ledger> {
    name: &'ledger str,
    cpus: &'ledger CpuSet,
    lost: Option<Seconds>,
    rejoined: Option<Seconds>,
}

impl<'ledger> RunJson<'ledger> {
    pub fn new(ledger: &'ledger Ledger) -> Self {
        let header = &ledger.roster.header;
        let node = |(index, (name, cpus)): (usize, &'ledger (String, CpuSet))| NodeJson {
            name,
            cpus,
            lost: ledger.lost.get(&NodeId::from_index(index)).copied(),
            rejoined: ledger.rejoined.get(&NodeId::from_index(index)).copied(),
        };
        Self {
            allocation: header.allocation.as_deref(),
            nodes: header.nodes.iter().enumerate().map(node).collect(),
            run: ledger.roster.id(),
            state: ledger.state,
            makespan: ledger.makespan,
            jobs: ledger,
            events: remedy_steps(ledger),
            assessment: Assessment::of(ledger),
        }
    }
}

#[derive(Serialize)]
struct JobJson<'ledger> {
    number: usize,
    name: &'ledger str,
    status: Status,
    exit_code: Option<i32>,
    node: Option<&'ledger str>,
    hosts: Vec<HostJson<'ledger>>,
    cores: Option<Cores>,
    cpus: Cow<'ledger, CpuSet>,
    gpus: Vec<String>,
    ways: Option<u32>,
    mask: Option<String>,
    peak_occupancy: Option<Bytes>,
    memory_traffic: Option<Bytes>,
    start: Option<Seconds>,
    end: Option<Seconds>,
    attempts: u32,
    failed_attempts: u32,
    cpu_time: Option<Seconds>,
    peak_memory: Option<Bytes>,
    target: Option<&'static str>,
    log: Option<String>,
    undelivered: u64,
    earlier_run: Option<&'ledger str>,
    checkpoints: u32,
    checkpoint: Option<String>,
}

#[derive(Serialize)]
struct HostJson<'ledger> {
    node: &'ledger str,
    cores: Cores,
}

/// One at a time, so that a large run is never in memory twice.
fn serialize_jobs<Format: Serializer>(
    ledger: &&Ledger,
    format: Format,
) -> Result<Format::Ok, Format::Error> {
    format.collect_seq(ledger.jobs.iter().map(|(id, job)| {
        JobJson {
            number: id.index() + 1,
            name: &ledger.roster.jobs[id].name,
            status: job.status,
            exit_code: job.exit.and_then(Exit::code),
            node: node(ledger, job).map(|(name, _)| name.as_str()),
            hosts: (job.allocation.as_deref().into_iter().flat_map(Allocation::shares))
                .map(|(node, cores)| HostJson { node: ledger.roster.node_name(node), cores })
                .collect(),
            cores: ledger.width(id),
            cpus: cpus(ledger, job).map(Cow::Borrowed).unwrap_or_default(),
            gpus: job.allocation.as_ref().map_or(Vec::new(), |it| ledger.roster.gpus(it)),
            ways: mask(job).map(WayMask::ways),
            mask: mask(job).map(|mask| mask.to_string()),
            peak_occupancy: job.cache_use.as_ref().and_then(|used| used.peak_occupancy),
            memory_traffic: job.cache_use.as_ref().and_then(|used| used.memory_traffic),
            start: job.start,
            end: job.end,
            attempts: job.attempts,
            failed_attempts: job.failures,
            cpu_time: job.cost.map(|cost| cost.cpu_time),
            peak_memory: job.cost.map(|cost| cost.peak_memory),
            target: job.standing.map(|standing| standing_in_words(standing).0),
            log: ledger.log(id).map(|log| log.to_string_lossy().into_owned()),
            undelivered: ledger.owed(id).iter().map(Excerpt::length).fold(0, u64::saturating_add),
            earlier_run: ledger.roster.jobs[id]
                .earlier
                .as_ref()
                .map(|earlier| earlier.run.as_str()),
            checkpoints: ledger.saved.get(&id).map_or(0, |&(count, _)| count),
            checkpoint: ledger
                .roster
                .checkpoints(id)
                .map(|folder| folder.to_string_lossy().into_owned()),
        }
    }))
}
