//! What `run` and `plan` have in common: from arguments to a batch that is ready to be scheduled.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::batch::BatchArguments;
use super::checks::warn_of_misspelt_apps;
use super::measurements::{read_given, read_stored};
use super::nodes::NodeArguments;
use super::policy::{PolicyArguments, Workload};
use crate::formats::batch::Batch;
use crate::learn::Trust;
use crate::live::slurm::Slurm;
use crate::model::{Cluster, Fingerprint, Job, JobId, Measurement, Node};
use crate::policy::place::{Floor, Shape};
use crate::report::{say, words};
use crate::scheduler::Settings;
use crate::store::Home;
use crate::store::runs::{self, Deposit, Ledger, RunState};

#[derive(clap::Args)]
pub struct SchedulingArguments {
    #[command(flatten)]
    batch: BatchArguments,
    #[command(flatten)]
    pub policy: PolicyArguments,
    #[command(flatten)]
    pub nodes: NodeArguments,
    /// Fixes the choices of methods that draw lots
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Policies")]
    seed: u64,
    /// Leave out the jobs that succeeded in the last run of the same jobs, and go on from its checkpoints
    #[arg(long, help_heading = "History")]
    resume: bool,
    /// Run only the job with this name, and those that it comes after
    #[arg(long, value_name = "NAME", help_heading = "History")]
    only: Vec<String>,
    /// Give each job the width that it had in RUN, by default the last run of the same jobs
    #[arg(long, value_name = "RUN", num_args = 0..=1, require_equals = true, help_heading = "History")]
    reuse_widths: Option<Option<String>>,
    /// Read measurements from this table, in place of the store
    #[arg(long, value_name = "FILE", help_heading = "History")]
    data: Option<PathBuf>,
}

/// A batch, and what is remembered of it.
pub struct Setup {
    pub home: Home,
    /// The current folder.
    pub folder: String,
    pub batch: Batch,
    pub measurements: Vec<Measurement>,
    pub trust: Trust,
    /// The runs that this one goes on from, newest first.
    pub resumed: Vec<Ledger>,
    /// The allocation whose nodes are used.
    pub slurm: Option<Slurm>,
}

impl SchedulingArguments {
    pub fn settings(&self, workload: Workload) -> Result<Settings> {
        Ok(Settings { seed: self.seed, ..self.policy.settings(workload)? })
    }

    /// The same for a batch that has been fitted, in which jobs that span nodes need a line.
    pub fn settings_for(&self, batch: &Batch, workload: Workload) -> Result<Settings> {
        let spans_nodes = batch.jobs.values().any(Job::spans_nodes);
        self.settings(if spans_nodes { Workload::Spanning } else { workload })
    }

    pub fn inputs(&self) -> impl Iterator<Item = &Path> {
        self.batch.inputs().chain(self.data.as_deref())
    }

    pub fn load(&self) -> Result<Setup> {
        let home = Home::locate()?;
        let folder = std::env::current_dir()
            .context("cannot find the current folder")?
            .to_string_lossy()
            .into_owned();
        let mut batch = self.batch.load()?;
        if !self.only.is_empty() {
            batch.keep_only(&self.only)?;
        }
        let previous = |batch: &Batch| {
            let jobs: BTreeSet<Fingerprint> =
                batch.jobs.values().map(|job| job.fingerprint).collect();
            runs::previous(&home, &folder, &batch.source, &jobs)
        };
        let slurm = self.nodes.allocation()?;
        let resumed = match slurm.as_ref().filter(|slurm| slurm.is_requeued) {
            _ if self.resume => previous(&batch)?,
            // A script that Slurm starts again goes on with what it began.
            Some(Slurm { job, .. }) => {
                let is_own = |run: &Ledger| run.roster.header.allocation.as_ref() == Some(job);
                previous(&batch)?.into_iter().take_while(is_own).collect()
            }
            None => Vec::new(),
        };
        if self.resume && resumed.is_empty() {
            say("these jobs have not run from this folder before, so none is left out");
        }
        if let Some(run) = resumed.iter().find(|run| run.state == RunState::Running) {
            bail!(
                "run {} of these jobs is still going\n  help: wait for it, or interrupt it first",
                run.roster.id()
            );
        }
        if let Some(run) = &self.reuse_widths {
            let runs = match run {
                Some(id) => vec![runs::find(&home, id)?],
                None => previous(&batch)?,
            };
            reuse_widths(&mut batch, &runs)?;
        }
        let (measurements, trust) = match &self.data {
            Some(path) => {
                let rows = read_given(path)?;
                warn_of_misspelt_apps(&batch, &rows);
                (rows, Trust::Given)
            }
            None => (read_stored(&home, &batch.apps), Trust::Learned),
        };
        let mut setup = Setup { home, folder, batch, measurements, trust, resumed, slurm };
        setup.batch.bypass(&setup.finished_earlier().into_keys().collect());
        setup.batch.recall_awaited_inputs(&setup.measurements);
        Ok(setup)
    }

    /// Applies the caps to `nodes`, and refuses a batch that does not fit what is left.
    pub fn fit(&self, batch: &mut Batch, nodes: Vec<Node>) -> Result<Cluster> {
        let cluster = self.policy.cluster(nodes);
        batch.fit(cluster.nodes.values().as_slice())?;
        let floor = Floor::new(&cluster, false);
        let lacks_memory = |job: &Job| {
            !floor.fits(&Shape::new(job, job.widths.narrowest(), job.memory.unwrap_or_default()))
        };
        if let Some((id, _)) =
            batch.jobs.iter().find(|(_, job)| job.spans_nodes() && lacks_memory(job))
        {
            bail!(batch.specs[id].origin.error(
                "the nodes do not have this job's memory",
                "lower `memory`, which counts that of all its nodes"
            ));
        }
        Ok(cluster)
    }
}

impl Setup {
    /// For each job that succeeded in the newest resumed run that lists it, that run and its id there.
    pub fn finished_earlier(&self) -> BTreeMap<JobId, (&Ledger, JobId)> {
        let listings = newest_listings(&self.resumed);
        let jobs = &self.batch.jobs;
        let listed =
            jobs.iter().filter_map(|(id, job)| Some((id, *listings.get(&job.fingerprint)?)));
        let mut finished =
            BTreeMap::from_iter(listed.filter(|&(_, (run, there))| run.has_succeeded(there)));
        // Whatever is left may need the services again.
        if finished.len() < jobs.len() {
            finished.retain(|&job, _| !jobs[job].is_service());
        }
        finished
    }

    /// The checkpoints that jobs have from the resumed runs.
    pub fn deposits(&self) -> BTreeMap<JobId, Box<Deposit>> {
        let listings = newest_listings(&self.resumed);
        let deposit = |(id, job): (JobId, &Job)| {
            let (run, there) = listings.get(&job.fingerprint)?;
            Some((id, run.deposit(*there)?))
        };
        self.batch.jobs.iter().filter_map(deposit).collect()
    }
}

/// Where each job is listed in the first of `runs` that has it.
fn newest_listings(runs: &[Ledger]) -> BTreeMap<Fingerprint, (&Ledger, JobId)> {
    let mut listings = BTreeMap::new();
    for run in runs {
        for (id, job) in run.roster.jobs.iter() {
            listings.entry(job.fingerprint).or_insert((run, id));
        }
    }
    listings
}

fn reuse_widths(batch: &mut Batch, runs: &[Ledger]) -> Result<()> {
    let run = runs.first().context(
        "there are no widths to reuse\n  \
         help: run these jobs once from this folder, or name a run with --reuse-widths=RUN",
    )?;
    let listings = newest_listings(runs);
    let mut strangers = 0;
    for job in batch.jobs.values_mut() {
        let width = listings.get(&job.fingerprint).and_then(|&(run, there)| run.width(there));
        match width.filter(|&width| job.widths.widest_within(width) == Some(width)) {
            Some(width) => job.fix_width(width),
            None => strangers += 1,
        }
    }
    if strangers > 0 {
        say(format!(
            "run {} has no width that suits {}, so corun chooses",
            run.roster.id(),
            words::count(strangers, "job")
        ));
    }
    Ok(())
}
