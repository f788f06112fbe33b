//! The output of Slurm's `sacct --parsable2`.
//!
//! `layout` finds the columns, `record` reads a line with the help of `values`, and `occupancy`
//! works out the nodes from the jobs that were on them.

mod layout;
mod occupancy;
mod record;
pub(super) mod values;

use std::collections::HashSet;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use self::layout::{Column, Layout, Row};
use self::occupancy::Occupancy;
use self::record::Outcome;
use super::collector::Collector;
use super::lines::Lines;
use super::notes::Cause;
use crate::formats::InputError;
use crate::model::LoggedJob;

/// Each further line has the fragment split again, so this bounds the work for a line.
const LONGEST_FRAGMENT: usize = 16 * 1024;

/// Reads from the current line on.
pub fn read(
    lines: &mut Lines,
    fields: Option<&str>,
    collector: &mut Collector,
) -> Result<(), InputError> {
    let mut reader = Reader::default();
    if !skip_messages(lines, collector)? {
        return Ok(());
    }
    let Some(mut layout) = Layout::find(lines, fields)? else { return Ok(()) };
    loop {
        // The outputs for several periods are often joined, and need not have the same columns.
        if !layout.is_header(&lines.text()) && !reader.read_line(&layout, lines, collector)? {
            reader.close(&layout, lines, collector)?;
            let Some(next) = Layout::find(lines, None)? else { break };
            layout = next;
        } else if !lines.advance()? || !skip_messages(lines, collector)? {
            break;
        }
    }
    reader.close(&layout, lines, collector)?;
    drop((reader.jobs, reader.runs));
    collector.log.nodes = reader.occupancy.nodes(&collector.log);
    Ok(())
}

/// Moves over what `2>&1` has mixed in. False at the end.
fn skip_messages(lines: &mut Lines, collector: &mut Collector) -> Result<bool, InputError> {
    while lines.current().starts_with(b"sacct: ") {
        collector.notes.add(Cause::Message, lines.number());
        if !lines.advance()? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Lines that are no record so far. sacct prints line breaks in names and scripts as they are, so
/// the next line may complete them.
struct Fragment {
    text: String,
    line: usize,
    /// What is wrong with the first line, if nothing completes it.
    error: InputError,
}

#[derive(Default)]
struct Reader {
    fragment: Option<Fragment>,
    has_read_a_record: bool,
    first_cluster: Option<String>,
    /// Hashes of the cluster and the id.
    jobs: HashSet<u64>,
    /// Hashes of the job and its start.
    runs: HashSet<u64>,
    occupancy: Occupancy,
}

impl Reader {
    /// False if the current line is a header with other columns.
    fn read_line(
        &mut self,
        layout: &Layout,
        lines: &Lines,
        collector: &mut Collector,
    ) -> Result<bool, InputError> {
        let (text, line) = (lines.text(), lines.number());
        let error = match layout.read(&text, lines) {
            Ok((row, outcome)) => {
                self.close(layout, lines, collector)?;
                return self.add(&row, outcome, line, lines, collector).map(|()| true);
            }
            Err(_) if Layout::is_whole_header(&text) => return Ok(false),
            Err(error) => error,
        };
        let begins_record = layout.begins_record(&text);
        if layout.has_free_text()
            && let Some(mut fragment) =
                self.fragment.take_if(|open| open.text.len() < LONGEST_FRAGMENT)
        {
            fragment.text.extend(["\n", &text]);
            if let Ok((row, outcome)) = layout.read(&fragment.text, lines) {
                collector.notes.add(Cause::LineBreak, fragment.line);
                return self.add(&row, outcome, fragment.line, lines, collector).map(|()| true);
            }
            self.fragment = Some(fragment);
            if !begins_record {
                return Ok(true);
            }
        } else if !begins_record && self.has_read_a_record && layout.ends_in_free_text() {
            collector.notes.add(Cause::LineBreak, line);
            return Ok(true);
        }
        self.close(layout, lines, collector)?;
        self.fragment = Some(Fragment { text: text.into_owned(), line, error });
        Ok(true)
    }

    /// Counts the fragment, which nothing has completed.
    fn close(
        &mut self,
        layout: &Layout,
        lines: &Lines,
        collector: &mut Collector,
    ) -> Result<(), InputError> {
        match self.fragment.take() {
            // The record that follows has lost no more than the start of its first cell.
            Some(Fragment { text, line, .. }) if layout.is_start_of_text(&text) => {
                collector.notes.add(Cause::LineBreak, line);
                Ok(())
            }
            Some(fragment) => collector.skip(fragment.error, lines),
            None => Ok(()),
        }
    }

    /// `line` is where the record begins.
    fn add(
        &mut self,
        row: &Row,
        outcome: Outcome,
        line: usize,
        lines: &Lines,
        collector: &mut Collector,
    ) -> Result<(), InputError> {
        self.has_read_a_record = true;
        let run = match outcome {
            Outcome::Ran(run) => run,
            Outcome::Skipped(cause) => {
                collector.notes.add(cause, line);
                return Ok(());
            }
        };
        let cluster = row.cell(Column::Cluster);
        let hash = |bytes: &[u8], seed| xxh3_64_with_seed(bytes, seed);
        let identity = hash(row.id().as_bytes(), hash(cluster.as_bytes(), 0));
        let is_new = self.runs.insert(hash(&run.start.0.to_le_bytes(), identity));
        let dropped = (!is_new).then_some(Cause::Duplicate);
        if let Some(cause) = dropped.or_else(|| collector.filtered(run.elapsed, run.limit)) {
            collector.notes.add(cause, line);
            return Ok(());
        }
        // Clusters often use the same names for their nodes and partitions.
        let mut prefix = String::new();
        if self.first_cluster.get_or_insert_with(|| cluster.to_owned()) != cluster {
            prefix = format!("{cluster}:");
        }
        let list = row.cell(Column::NodeList);
        let hosts = match self.occupancy.add(collector.log.jobs.len(), run.end, &prefix, list) {
            Ok(hosts) => hosts,
            Err((problem, remedy)) => {
                return collector.skip(lines.origin().at_line(line).error(problem, remedy), lines);
            }
        };
        self.occupancy.check_size().map_err(|(problem, remedy)| lines.error(problem, remedy))?;
        if !self.jobs.insert(identity) {
            collector.notes.add(Cause::Requeued, line);
        }
        if !prefix.is_empty() {
            collector.notes.add(Cause::OtherCluster, line);
        }
        run.remarks.iter().for_each(|&cause| collector.notes.add(cause, line));
        let log = &mut collector.log;
        let partition = row.cell(Column::Partition);
        let user = [Column::User, Column::Uid].map(|column| row.cell(column));
        let nodes = hosts.or(run.nodes);
        let job = LoggedJob {
            number: run.number,
            submit: run.ready,
            wait: Some(run.start - run.ready),
            run: run.elapsed,
            estimate: run.limit,
            cores: run.cores,
            requested: run.requested,
            nodes,
            memory: run.memory.total(run.cores, nodes),
            gpus: run.gpus,
            user: log.users.intern(user.into_iter().find(|name| !name.is_empty()).unwrap_or("")),
            program: log.programs.intern(row.cell(Column::JobName)),
            partition: (!partition.is_empty())
                .then(|| log.partitions.intern(&(prefix + partition))),
        };
        collector.add(job, line, lines)
    }
}
