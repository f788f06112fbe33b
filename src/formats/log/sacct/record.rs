//! What one line of sacct's output says.

use std::num::NonZeroU32;

use smallvec::SmallVec;

use super::layout::Column::{self, *};
use super::layout::Row;
use super::values::{self, Memory};
use crate::formats::log::collector::MOST_CORES;
use crate::formats::log::lines::excerpt;
use crate::formats::log::notes::Cause;
use crate::model::{Cores, Seconds};

const WAITING_STATES: [&str; 2] = ["PENDING", "REVOKED"];
const RUNNING_STATES: [&str; 2] = ["RUNNING", "SUSPENDED"];
const ENDED_STATES: [&str; 11] = [
    "COMPLETED",
    "FAILED",
    "CANCELLED",
    "TIMEOUT",
    "OUT_OF_MEMORY",
    "NODE_FAIL",
    "BOOT_FAIL",
    "DEADLINE",
    "PREEMPTED",
    "REQUEUED",
    "RESIZING",
];

/// `Elapsed` leaves out the time for which a job was suspended. A smaller gap is only rounding.
const LEAST_PAUSE: Seconds = Seconds(60.0);

pub enum Outcome {
    Ran(Run),
    Skipped(Cause),
}

/// One stay of a job on its nodes. Moments count from 1970.
pub struct Run {
    pub number: u64,
    /// When it could first have started.
    pub ready: Seconds,
    pub start: Seconds,
    /// Until when it surely held its nodes.
    pub end: Seconds,
    pub elapsed: Seconds,
    pub limit: Seconds,
    pub cores: Cores,
    pub requested: Cores,
    pub nodes: Option<NonZeroU32>,
    pub memory: Memory,
    pub gpus: u32,
    /// To be counted if the job is kept.
    pub remarks: Remarks,
}

type Remarks = SmallVec<[Cause; 8]>;

pub fn parse(row: &Row) -> Result<Outcome, String> {
    let skipped = |cause| Ok(Outcome::Skipped(cause));
    let number = number(row)?;
    let moment = |column| {
        let kind = "a time such as 2025-01-31T09:00:00, or seconds since 1970";
        let moment = value(column, row.cell(column), kind, values::moment);
        moment.map(|moment| moment.filter(|&moment| !values::is_unset(row.cell(column), moment)))
    };
    let (submit, eligible) = (moment(Submit)?, moment(Eligible)?);
    let (start, end) = (moment(Start)?, moment(End)?);
    // The tasks of an array that still wait are one record, such as `7_[3-9]`.
    if row.id().contains('[') {
        return skipped(Cause::NeverStarted);
    }
    if row.id().contains('.') {
        return skipped(Cause::Step);
    }
    let state = row.cell(State).split([' ', '+']).next().unwrap_or_default();
    let is_among = |states: &[&str]| states.iter().any(|known| known.eq_ignore_ascii_case(state));
    // A job that was cancelled in the queue may have the time of that as its start.
    let has_no_nodes = row.cell(NodeList).eq_ignore_ascii_case("None assigned");
    let Some(start) = start.filter(|_| !has_no_nodes && !is_among(&WAITING_STATES)) else {
        return skipped(Cause::NeverStarted);
    };
    if is_among(&RUNNING_STATES) || (end.is_none() && !row.cell(End).is_empty()) {
        return skipped(Cause::StillRunning);
    }
    let span = end.map(|end| end - start).filter(|&span| span >= Seconds::ZERO);
    let elapsed = length(row, Elapsed, ElapsedRaw, values::seconds)?.or(span);
    let Some(stated) = elapsed else { return skipped(Cause::NoRunTime) };
    // A difference below zero wraps around in Slurm's unsigned seconds.
    let is_corrupt = stated >= values::WRAPPED;
    let Some(elapsed) = (if is_corrupt { span } else { elapsed }) else {
        return skipped(Cause::NoRunTime);
    };
    let Some(ready) = submit.max(eligible) else { return skipped(Cause::NoSubmitTime) };
    let held = count(row, &[NCpus, AllocCpus], AllocTres, "cpu")?;
    let requested = count(row, &[ReqCpus], ReqTres, "cpu")?;
    let Some(cores) = held.or(requested) else { return skipped(Cause::NoProcessors) };
    let limit = length(row, Timelimit, TimelimitRaw, values::minutes)?;
    let remarks = [
        (is_corrupt, Cause::CorruptElapsed),
        (span.is_some_and(|span| span - elapsed > LEAST_PAUSE), Cause::Suspended),
        (ready > start, Cause::StartBeforeSubmit),
        (submit.is_some_and(|submit| ready > submit), Cause::Held),
        (row.id().contains('+'), Cause::Heterogeneous),
        (requested.is_some_and(|requested| requested < cores), Cause::MoreThanRequested),
        (!state.is_empty() && !is_among(&ENDED_STATES), Cause::UnknownState),
    ];
    let mut remarks = remarks.into_iter().filter_map(|(is, cause)| is.then_some(cause)).collect();
    let resources = if row.cell(AllocTres).is_empty() { ReqTres } else { AllocTres };
    let gpus = value(resources, row.cell(resources), "a list with whole GPUs", values::gpus)?;
    let nodes = count(row, &[NNodes, AllocNodes], AllocTres, "node")?;
    let gpus = gpus.filter(|&gpus| gpus > 0).map_or_else(|| generic_gpus(row, nodes), Ok)?;
    Ok(Outcome::Ran(Run {
        number,
        ready: ready.min(start),
        start,
        end: start + span.map_or(elapsed, |span| span.min(elapsed)),
        elapsed,
        limit: limit
            .filter(|&limit| limit > Seconds::ZERO && limit < values::WRAPPED)
            .unwrap_or(Seconds::NEVER),
        cores: Cores(cores.get()),
        requested: Cores(requested.unwrap_or(cores).get()),
        nodes,
        memory: memory(row, &mut remarks)?,
        gpus,
        remarks,
    }))
}

fn value<Value>(
    column: Column,
    text: &str,
    kind: &str,
    parse: impl Fn(&str) -> Option<Value>,
) -> Result<Option<Value>, String> {
    match parse(text) {
        None if !values::is_absent(text) => {
            Err(format!("{} has `{}`, which is not {kind}", column.name(), excerpt(text)))
        }
        parsed => Ok(parsed),
    }
}

/// The raw id is the only one that tells an array's tasks apart.
fn number(row: &Row) -> Result<u64, String> {
    let column = if row.cell(JobIdRaw).is_empty() { JobId } else { JobIdRaw };
    let id = row.cell(column);
    let own = id.split(['_', '.']).next().unwrap_or_default();
    let (leader, offset) = own.split_once('+').unwrap_or((own, "0"));
    let number = || leader.parse::<u64>().ok()?.checked_add(offset.parse().ok()?);
    number()
        .ok_or_else(|| format!("{} has `{}`, which is not a job's id", column.name(), excerpt(id)))
}

/// A length of time, from the column with a clock or the one with a plain number.
fn length(
    row: &Row,
    clock: Column,
    raw: Column,
    parse_raw: fn(&str) -> Option<Seconds>,
) -> Result<Option<Seconds>, String> {
    let length = value(clock, row.cell(clock), "a time such as 1-12:00:00", values::duration)?;
    Ok(length.or(value(raw, row.cell(raw), "a number", parse_raw)?))
}

/// The first count above zero: in the `columns`, and then in a list of resources.
fn count(
    row: &Row,
    columns: &[Column],
    list: Column,
    resource: &str,
) -> Result<Option<NonZeroU32>, String> {
    let listed = std::iter::once_with(|| (list, values::resource(row.cell(list), resource)));
    for (column, text) in columns.iter().map(|&column| (column, row.cell(column))).chain(listed) {
        let count = value(column, text, "a count of at most 100,000,000", values::count)?;
        if let Some(count) = count.and_then(NonZeroU32::new) {
            return Ok(Some(count));
        }
    }
    Ok(None)
}

/// Older versions of Slurm list GPUs in `AllocGRES` for the whole job, and in `ReqGRES` for each node.
fn generic_gpus(row: &Row, nodes: Option<NonZeroU32>) -> Result<u32, String> {
    let read =
        |column| value(column, row.cell(column), "a list such as gpu:2", values::generic_gpus);
    if let Some(held @ 1..) = read(AllocGres)? {
        return Ok(held);
    }
    let is_total = row.cell(ReqGres).contains("PER_JOB:");
    let nodes = if is_total { 1 } else { nodes.map_or(1, NonZeroU32::get) };
    Ok(read(ReqGres)?.unwrap_or(0).saturating_mul(nodes).min(MOST_CORES))
}

/// What the job was given, or else what it asked for.
fn memory(row: &Row, remarks: &mut Remarks) -> Result<Memory, String> {
    for column in [AllocTres, ReqTres, ReqMem] {
        let cell = row.cell(column);
        let text = if column == ReqMem { cell } else { values::resource(cell, "mem") };
        let Some(stated) = value(column, text, "a size such as 4G", Memory::parse)? else {
            continue;
        };
        let repaired = stated.repaired();
        if repaired.is_some() && !remarks.contains(&Cause::CorruptMemory) {
            remarks.push(Cause::CorruptMemory);
        }
        let memory = repaired.unwrap_or(stated);
        if memory != Memory::UNKNOWN {
            return Ok(memory);
        }
    }
    Ok(Memory::UNKNOWN)
}
