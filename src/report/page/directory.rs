//! The jobs and nodes that a chronicle's ids stand for.

use std::borrow::Cow;

use crate::formats::batch::Batch;
use crate::model::{Cluster, Cores, CpuSet, DenseId, IdVec, JobId, Log, NodeId, Seconds};
use crate::store::runs::Roster;

pub struct Directory<'source> {
    pub(super) jobs: IdVec<JobId, Part<'source>>,
    pub(super) nodes: IdVec<NodeId, Place<'source>>,
}

pub(super) struct Part<'source> {
    pub name: Cow<'source, str>,
    /// Empty if it is not known.
    pub app: &'source str,
    pub after: &'source [JobId],
    pub arrival: Seconds,
    pub is_service: bool,
    /// It succeeded in an earlier run, so this one never means to start it.
    pub is_done: bool,
}

pub(super) struct Place<'source> {
    pub name: &'source str,
    pub cores: Cores,
    pub cpus: Option<&'source CpuSet>,
}

impl<'source> Directory<'source> {
    pub fn of_run(roster: &'source Roster) -> Self {
        let jobs = roster.jobs.values().map(|job| Part {
            name: job.name.as_str().into(),
            app: &job.app,
            after: &job.after,
            arrival: Seconds::ZERO,
            is_service: job.service,
            is_done: job.earlier.is_some(),
        });
        let nodes = roster.header.nodes.iter().enumerate().map(|(index, (name, cpus))| Place {
            name,
            cores: roster.header.machines.get(index).map_or(cpus.count(), |&(_, cores)| cores),
            cpus: Some(cpus),
        });
        Self { jobs: jobs.collect(), nodes: nodes.collect() }
    }

    pub fn of_batch(batch: &'source Batch, cluster: &'source Cluster) -> Self {
        let jobs = batch.jobs.values().zip(batch.specs.values()).map(|(job, spec)| Part {
            name: spec.name.as_str().into(),
            app: &batch.apps[job.app],
            after: &job.after,
            arrival: job.arrival,
            is_service: job.is_service(),
            is_done: false,
        });
        Self { jobs: jobs.collect(), nodes: places(cluster) }
    }

    pub fn of_log(log: &'source Log, cluster: &'source Cluster) -> Self {
        let jobs = log.jobs.iter().map(|job| Part {
            name: format!("job {}", job.number).into(),
            app: &log.programs[job.program],
            after: &[],
            arrival: job.submit,
            is_service: false,
            is_done: false,
        });
        Self { jobs: jobs.collect(), nodes: places(cluster) }
    }

    /// A journal may have been edited, so an unknown job or node has an empty name.
    pub(super) fn job_name(&self, job: JobId) -> &str {
        self.jobs.get(job).map_or("", |part| &part.name)
    }

    pub(super) fn node_name(&self, node: NodeId) -> &str {
        self.nodes.get(node).map_or("", |place| place.name)
    }

    pub(super) fn has_node(&self, node: NodeId) -> bool {
        node.index() < self.nodes.len()
    }

    pub(super) fn cores(&self) -> Cores {
        Cores(self.nodes.values().fold(0, |sum, place| sum.saturating_add(place.cores.0)))
    }
}

fn places(cluster: &Cluster) -> IdVec<NodeId, Place<'_>> {
    let nodes = cluster.nodes.values();
    nodes.map(|node| Place { name: &node.name, cores: node.cores, cpus: None }).collect()
}
