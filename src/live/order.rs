//! From a job and its allocation to what its agent is told.

use std::path::PathBuf;

use super::protocol::StartOrder;
use super::slurm::{Hosts, job_variables};
use crate::formats::batch::{JobSpec, Setting};
use crate::model::{Allocation, AttemptId, CacheShare, Cluster};

/// Where jobs are started.
#[derive(Clone, Copy)]
pub struct Venue<'run> {
    pub cluster: &'run Cluster,
    /// Its nodes are those of a Slurm allocation.
    pub is_slurm: bool,
}

/// Where an attempt keeps things, and the value that marks its processes.
pub struct Papers {
    pub mark: String,
    pub log: PathBuf,
    pub checkpoints: Option<PathBuf>,
}

impl Venue<'_> {
    pub fn order(
        self,
        spec: &JobSpec,
        attempt: AttemptId,
        allocation: &Allocation,
        papers: Papers,
    ) -> StartOrder {
        let Papers { mark, log, checkpoints } = papers;
        let named = |(node, cores)| (self.cluster.nodes[node].name.as_str(), cores);
        let hosts = || Hosts(allocation.shares().map(named).collect());
        let rotation = spec.is_distributed().then(|| log.with_extension("ranks"));
        let mut settings =
            Vec::from_iter(checkpoints.map(|folder| (Setting::Checkpoint, folder.into())));
        let mut hostfiles = Vec::new();
        if let Some(rotation) = &rotation {
            let (hosts, hostfile) = (hosts(), log.with_extension("hosts"));
            settings.push((Setting::Hosts, hosts.with_cores().into()));
            settings.push((Setting::Nodelist, hosts.names().into()));
            settings.push((Setting::Hostfile, hostfile.clone().into()));
            hostfiles.push((hostfile.into(), hosts.file()));
            hostfiles.push((rotation.into(), hosts.rotation()));
        }
        let mut command = match settings.is_empty() {
            true => spec.command(allocation.width),
            false => spec.with(settings).command(allocation.width),
        };
        if self.is_slurm {
            // The job's own `env` comes later, and so prevails.
            command.environment.splice(..0, job_variables(&hosts(), rotation.as_deref()));
        }
        StartOrder {
            attempt,
            mark,
            command,
            cpus: allocation.cpus.clone(),
            class: allocation.cache.and_then(CacheShare::class),
            hostfiles,
            log: log.into(),
        }
    }
}
