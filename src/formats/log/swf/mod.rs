//! The Standard Workload Format, version 2.2, of the Parallel Workloads Archive.

mod numbers;

use std::collections::BTreeMap;

use self::numbers::{number, take_number, words};
use super::collector::{Collector, LONGEST_TIME, MOST_CORES};
use super::lines::{Lines, excerpt};
use super::notes::Cause;
use crate::formats::InputError;
use crate::model::{
    Bytes, Cores, DenseId, LoggedJob, Names, PartitionId, ProgramId, Seconds, UserId,
};

const FIELDS: [&str; 18] = [
    "job number",
    "submit time",
    "wait time",
    "run time",
    "allocated processors",
    "CPU time",
    "used memory",
    "requested processors",
    "requested time",
    "requested memory",
    "status",
    "user",
    "group",
    "executable",
    "queue",
    "partition",
    "preceding job",
    "think time",
];
const PARTIAL_STATUSES: [f64; 3] = [2.0, 3.0, 4.0];
const CANCELLED_STATUS: f64 = 5.0;

/// Whether a log that starts with this line is in SWF.
pub fn begins(line: &[u8]) -> bool {
    line.trim_ascii_start().starts_with(b";")
        || words(line).take(3).all(|word| number(word).is_some())
}

/// Reads from the current line on.
pub fn read(lines: &mut Lines, collector: &mut Collector) -> Result<(), InputError> {
    let mut reader = Reader::default();
    loop {
        if let Some(comment) = lines.current().trim_ascii_start().strip_prefix(b";") {
            reader.read_comment(&String::from_utf8_lossy(comment), lines, collector)?;
        } else {
            let line = lines.number();
            match Record::parse(lines) {
                Ok(record) if reader.parts.take(&record, line) => {
                    collector.notes.add(Cause::PartialExecution, line)
                }
                Ok(record) => reader.add(&record, line, lines, collector)?,
                Err(error) => collector.skip(error, lines)?,
            }
        }
        if !lines.advance()? {
            return reader.finish(lines, collector);
        }
    }
}

#[derive(Default)]
struct Reader {
    users: Ids<UserId>,
    programs: Ids<ProgramId>,
    partitions: Ids<PartitionId>,
    parts: Parts,
    latest: Seconds,
    /// The header says that a preempted job has its parts alone, and no record of the whole.
    has_only_parts: bool,
    max_nodes_line: Option<usize>,
}

impl Reader {
    fn add(
        &mut self,
        record: &Record,
        line: usize,
        lines: &Lines,
        collector: &mut Collector,
    ) -> Result<(), InputError> {
        if let Some(cause) =
            record.flaw().or_else(|| collector.filtered(record.run, record.estimate))
        {
            collector.notes.add(cause, line);
            return Ok(());
        }
        let log = &mut collector.log;
        let job = LoggedJob {
            number: record.number,
            submit: record.submit,
            wait: (record.wait >= 0.0).then_some(Seconds(record.wait)),
            run: record.run,
            estimate: record.estimate,
            cores: Cores(record.processors as u32),
            requested: Cores(record.processors as u32),
            nodes: None,
            memory: record.memory(),
            gpus: 0,
            user: self.users.of(record.user, &mut log.users),
            program: self.programs.of(record.executable, &mut log.programs),
            partition: (record.partition >= 0.0)
                .then(|| self.partitions.of(record.partition, &mut log.partitions)),
        };
        let is_stated = record.requested > 0.0;
        for (applies, cause) in [
            (!is_stated, Cause::AllocatedProcessors),
            (record.submit < self.latest, Cause::OutOfOrder),
            (
                is_stated && record.allocated > 0.0 && record.allocated != record.requested,
                Cause::OtherAllocation,
            ),
            (record.preceding > 0.0, Cause::PrecedingJob),
            (job.partition.is_some_and(|partition| partition.index() > 0), Cause::OtherPartition),
        ] {
            if applies {
                collector.notes.add(cause, line);
            }
        }
        self.latest = self.latest.max(record.submit);
        collector.add(job, line, lines)
    }

    fn finish(mut self, lines: &Lines, collector: &mut Collector) -> Result<(), InputError> {
        for (line, sum) in std::mem::take(&mut self.parts.orphans).into_values() {
            if self.has_only_parts {
                collector.notes.add(Cause::PartsSummed, line);
                // It was in order where its first part stood.
                self.latest = Seconds::ZERO;
                self.add(&sum, line, lines, collector)?;
            } else {
                collector.notes.add(Cause::OnlyParts, line);
            }
        }
        if let Some(line) = self.max_nodes_line
            && collector.log.processors.is_none()
        {
            collector.notes.add(Cause::NodesOnly, line);
        }
        Ok(())
    }

    fn read_comment(
        &mut self,
        comment: &str,
        lines: &Lines,
        collector: &mut Collector,
    ) -> Result<(), InputError> {
        let Some((label, value)) = comment.split_once(':') else { return Ok(()) };
        // Partitions' sizes may follow the total, in parentheses.
        let total = value.split('(').next().unwrap_or_default().trim();
        let word = total.split_whitespace().next();
        let count = || match word.map(|word| number(word.as_bytes())) {
            None => Ok(None),
            Some(Some(count)) if count <= f64::from(MOST_CORES) => {
                Ok(Some(count as u32).filter(|&count| count > 0))
            }
            Some(_) => Err(lines.error(
                format!("`{}` is not a count of at most 100,000,000", excerpt(total)),
                format!("write it as in `; {}: 128`", label.trim()),
            )),
        };
        let says = |wanted: &str| word.is_some_and(|word| word.eq_ignore_ascii_case(wanted));
        // Logs that were joined have several headers, and the machine must hold the jobs of each.
        let log = &mut collector.log;
        match label.trim().to_ascii_lowercase().as_str() {
            "maxprocs" => log.processors = log.processors.max(count()?.map(Cores)),
            "maxnodes" => {
                log.node_count = log.node_count.max(count()?);
                self.max_nodes_line =
                    self.max_nodes_line.or(log.node_count.map(|_| lines.number()));
            }
            "preemption" if says("yes") => self.has_only_parts = true,
            "preemption" if says("ts") => collector.notes.add(Cause::TimeSliced, lines.number()),
            _ => {}
        }
        Ok(())
    }
}

/// What is used of a line. Negative numbers stand for unknown values.
#[derive(Clone, Copy)]
struct Record {
    number: u64,
    submit: Seconds,
    wait: f64,
    run: Seconds,
    estimate: Seconds,
    requested: f64,
    allocated: f64,
    processors: f64,
    kilobytes_each: f64,
    status: f64,
    user: f64,
    executable: f64,
    partition: f64,
    preceding: f64,
}

impl Record {
    fn parse(lines: &Lines) -> Result<Self, InputError> {
        let mut values = [0.0; FIELDS.len()];
        let mut rest = lines.current();
        for value in &mut values {
            *value = take_number(&mut rest).ok_or_else(|| Self::fault(lines))?;
        }
        if words(rest).next().is_some_and(|word| !word.starts_with(b";")) {
            return Err(Self::fault(lines));
        }
        let [number, submit, wait, run, allocated, _, used_memory, requested, rest @ ..] = values;
        let [estimate, memory, status, user, _, executable, _, partition, preceding, _] = rest;
        let processors = if requested > 0.0 { requested } else { allocated }.ceil();
        if processors > f64::from(MOST_CORES) {
            return Err(lines.error("this job has over 100,000,000 processors", "correct the line"));
        }
        if submit.max(wait).max(run).max(estimate) > LONGEST_TIME.0 {
            return Err(lines.error("a time here is over 10^12", "give times in seconds"));
        }
        Ok(Self {
            number: number as u64,
            submit: Seconds(submit),
            wait,
            run: Seconds(run),
            estimate: if estimate > 0.0 { Seconds(estimate) } else { Seconds::NEVER },
            requested,
            allocated,
            processors,
            kilobytes_each: if memory > 0.0 { memory } else { used_memory },
            status,
            user,
            executable,
            partition,
            preceding,
        })
    }

    /// What is wrong with a line that is not a record.
    #[cold]
    fn fault(lines: &Lines) -> InputError {
        let words = Vec::from_iter(words(lines.current()));
        match words.iter().position(|word| number(word).is_none()) {
            Some(index) if words.len() == FIELDS.len() => lines.error(
                format!(
                    "the {} (field {}) is `{}`, which is not a number",
                    FIELDS[index],
                    index + 1,
                    excerpt(&String::from_utf8_lossy(words[index]))
                ),
                "write decimals with a point, and -1 for what is unknown",
            ),
            _ => lines.miscounted(
                words.len(),
                FIELDS.len(),
                "SWF has 18 numbers on a line, with -1 for what is unknown, and `;` before comments",
            ),
        }
    }

    /// Why it cannot be replayed.
    fn flaw(&self) -> Option<Cause> {
        if self.status == CANCELLED_STATUS && self.run.0 <= 0.0 {
            Some(Cause::NeverStarted)
        } else if self.submit.0 < 0.0 {
            Some(Cause::NoSubmitTime)
        } else if self.run.0 < 0.0 {
            Some(Cause::NoRunTime)
        } else {
            (self.processors <= 0.0).then_some(Cause::NoProcessors)
        }
    }

    fn memory(&self) -> Bytes {
        Bytes(1024) * (self.kilobytes_each * self.processors)
    }
}

/// A job that was swapped out has a record for each burst, next to the one for the whole job.
#[derive(Default)]
struct Parts {
    last_whole: Option<u64>,
    /// The jobs of which only parts have been seen: the line and record of the first, with the run time of all.
    orphans: BTreeMap<u64, (usize, Record)>,
}

impl Parts {
    /// Whether the record is a part.
    fn take(&mut self, record: &Record, line: usize) -> bool {
        let is_part = PARTIAL_STATUSES.contains(&record.status);
        if !is_part {
            self.last_whole = Some(record.number);
            self.orphans.remove(&record.number);
        } else if self.last_whole != Some(record.number) {
            let first = (line, Record { run: Seconds::ZERO, ..*record });
            let (_, sum) = self.orphans.entry(record.number).or_insert(first);
            sum.run = (sum.run + record.run.max(Seconds::ZERO)).min(LONGEST_TIME);
        }
        is_part
    }
}

/// The ids of names that are small numbers, so that those are not spelt out for every job.
struct Ids<Id>(Vec<Option<Id>>);

impl<Id: DenseId> Default for Ids<Id> {
    fn default() -> Self {
        Self(vec![None; 1 << 14])
    }
}

impl<Id: DenseId> Ids<Id> {
    fn of(&mut self, number: f64, names: &mut Names<Id>) -> Id {
        let number = (number as i64).max(-1);
        let mut intern =
            || names.intern(&if number < 0 { String::new() } else { number.to_string() });
        match self.0.get_mut(number.saturating_add(1) as usize) {
            Some(known) => *known.get_or_insert_with(intern),
            None => intern(),
        }
    }
}
