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
use self::record::{Outcome, Run};
use super::collector::Collector;
use super::lines::Lines;
use super::notes::Cause;
use crate::formats::InputError;
use crate::model::LoggedJob;

/// Reads from the current line on.
pub fn read(
    lines: &mut Lines,
    fields: Option<&str>,
    collector: &mut Collector,
) -> Result<(), InputError> {
    let Some(layout) = Layout::find(lines, fields)? else { return Ok(()) };
    let mut reader = Reader::default();
    loop {
        let text = lines.text();
        // The outputs for several periods are often joined.
        if !layout.is_header(&text) {
            match layout.read(&text, lines, record::parse)? {
                (_, Outcome::Skipped(cause)) => collector.notes.add(cause, lines.number()),
                (row, Outcome::Ran(run)) => reader.add(&row, &run, lines, collector)?,
            }
        }
        if !lines.advance()? {
            break;
        }
    }
    drop((reader.jobs, reader.runs));
    collector.log.nodes = reader.occupancy.nodes(&collector.log);
    Ok(())
}

#[derive(Default)]
struct Reader {
    first_cluster: Option<String>,
    /// Hashes of the cluster and the id.
    jobs: HashSet<u64>,
    /// Hashes of the job and its start.
    runs: HashSet<u64>,
    occupancy: Occupancy,
}

impl Reader {
    fn add(
        &mut self,
        row: &Row,
        run: &Run,
        lines: &Lines,
        collector: &mut Collector,
    ) -> Result<(), InputError> {
        let line = lines.number();
        let cluster = row.cell(Column::Cluster);
        let hash = |bytes: &[u8], seed| xxh3_64_with_seed(bytes, seed);
        let identity = hash(row.id().as_bytes(), hash(cluster.as_bytes(), 0));
        let is_new = self.runs.insert(hash(&run.start.0.to_le_bytes(), identity));
        let dropped = (!is_new).then_some(Cause::Duplicate);
        if let Some(cause) = dropped.or_else(|| collector.filtered(run.elapsed, run.limit)) {
            collector.notes.add(cause, line);
            return Ok(());
        }
        if !self.jobs.insert(identity) {
            collector.notes.add(Cause::Requeued, line);
        }
        run.remarks.iter().for_each(|&cause| collector.notes.add(cause, line));
        // Clusters often use the same names for their nodes and partitions.
        let mut prefix = String::new();
        if self.first_cluster.get_or_insert_with(|| cluster.to_owned()) != cluster {
            collector.notes.add(Cause::OtherCluster, line);
            prefix = format!("{cluster}:");
        }
        let log = &mut collector.log;
        let hosts = self
            .occupancy
            .add(log.jobs.len(), run.end, &prefix, row.cell(Column::NodeList))
            .map_err(|(problem, remedy)| lines.error(problem, remedy))?;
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
        collector.add(job, lines)
    }
}
