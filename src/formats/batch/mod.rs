//! A batch of jobs, from a job file, lines, arguments or values.
//!
//! By their `form`, `request` picks a reader: `job_file`, `lines`, `arguments` or `values`. Each hands `Settings` to
//! the `builder`, which expands them into jobs. `script`, `call` and `counts` read a job's command, so that
//! `app`, `parallelism`, `spinning` and `input_size` can infer what the user left out. `spec` makes the
//! process, with its `variables` and those of its `parts`. `template` fills in the value of
//! each `placeholder` after its `edit`, which `shell` and
//! `quoting` keep text. `lookalikes` and `warnings` find slips. `paths` finds the files that a job says
//! it reads and writes, `written` adds its redirections, and `stamps` tells whether they have changed.
//! `arguments` takes rows from `lists`, and several for a job under `grouping`. A `sweep` repeats a job.
//! A `feed` is read as a batch for each part of it: a `stream` of lines, with one `numbering`, or the
//! `blocks` that a `cutter` makes.
//! `labels` makes a job's tag and the path of its results.

mod app;
mod arguments;
mod blocks;
mod builder;
mod call;
mod checkpoint;
mod counts;
mod cpi;
mod cutter;
mod edit;
mod feed;
mod form;
mod formula;
mod grouping;
mod input_size;
mod job_file;
mod keys;
mod labels;
mod lines;
mod links;
mod lists;
mod lookalikes;
mod needs;
mod numbering;
mod parallelism;
mod parts;
mod paths;
mod placeholder;
mod quoting;
mod request;
mod script;
mod selection;
mod settings;
mod shell;
mod spec;
mod spinning;
mod stamps;
mod stream;
mod streams;
mod surroundings;
mod sweep;
pub mod synthetic;
mod target;
mod template;
#[cfg(test)]
mod tests;
mod values;
pub mod variables;
mod warnings;
mod written;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use arguments::ArgumentRules;
pub use blocks::Blocks;
pub use builder::{MOST_JOBS, product};
pub use checkpoint::{CheckpointOrder, Proof, Trigger};
#[cfg(any(fuzzing, test))]
pub use cutter::Cutter;
pub use cutter::{BlockSize, Cutting};
pub use feed::Feed;
pub use form::{Form, Texts, is_job_file, is_list};
pub use grouping::Grouping;
pub use input_size::InputSizes;
pub use labels::{Instance, LabelTexts};
pub use lists::is_separator;
pub use needs::parse_gpus;
pub use parallelism::WidthUnit;
pub use paths::check_pattern;
pub use placeholder::{Dialect, Setting};
pub use quoting::Quoting;
pub use request::Request;
pub use settings::Settings;
pub use spec::{Command, JobSpec};
pub use stamps::{Change, Stamper, Stamps};
pub use stream::Stream;
pub use surroundings::{Heritage, Surroundings};
pub use sweep::Axis;
pub use values::StatedJob;

use super::InputError;
use crate::model::{
    AppId, Bytes, Cores, IdVec, Job, JobId, Measurement, Names, Node, Resource, Span,
};

#[derive(Debug, Default)]
pub struct Batch {
    /// Where the jobs came from: a file's absolute path, `-`, or the command's template.
    pub source: String,
    pub jobs: IdVec<JobId, Job>,
    pub specs: IdVec<JobId, JobSpec>,
    pub apps: Names<AppId>,
    /// The names that stand for all copies of a job, or all points of its sweep.
    groups: HashMap<String, Vec<JobId>>,
    /// Those that it declares.
    pub resources: BTreeSet<Arc<Resource>>,
    /// The files that its `sheet` keys name.
    pub sheets: BTreeSet<PathBuf>,
    /// What the user wrote and is unlikely to mean.
    pub warnings: Vec<InputError>,
}

impl Batch {
    /// A width that was only read off the command, as from `make -j64`, is cut down to `cores`.
    pub fn trim_inferred_widths(&mut self, cores: Cores) {
        for (job, spec) in self.jobs.values_mut().zip(self.specs.values()) {
            if job.widths.narrowest() > cores && spec.width_is_inferred && !job.spans_nodes() {
                job.fix_width(cores.max(Cores::ONE));
            }
        }
    }

    /// Fixes the widths of the jobs that span nodes, at the most that they allow and `nodes` have.
    pub fn spread_over(&mut self, nodes: &[Node]) -> Result<(), InputError> {
        let mut sizes = Vec::from_iter(nodes.iter().map(|node| node.cores));
        sizes.sort_unstable_by(|left, right| right.cmp(left));
        let total: Cores = sizes.iter().copied().sum();
        for (job, spec) in self.jobs.values_mut().zip(self.specs.values()) {
            // On a single machine, an `srun` finds its own nodes.
            if let Some(Span::Inferred(count)) = job.span().filter(|_| sizes.len() > 1) {
                let is_wide = spec.width_is_inferred && job.widths.narrowest() > sizes[0];
                if let Some(span) = count.map(Span::Exactly).or(is_wide.then_some(Span::Any)) {
                    Arc::make_mut(job.particulars.get_or_insert_default()).span = Some(span);
                }
            }
            let (count, most) = match job.span() {
                None | Some(Span::Exactly(NonZeroU32::MIN) | Span::Inferred(_)) => continue,
                Some(Span::Any) => (None, total),
                Some(Span::Exactly(count)) => {
                    let smallest = sizes.get(count.get() as usize - 1).ok_or_else(|| {
                        spec.origin.error(
                            format!(
                                "`{}` needs {count} nodes, but corun has {}",
                                spec.name,
                                sizes.len()
                            ),
                            "lower `nodes`, or start corun inside a larger Slurm allocation",
                        )
                    })?;
                    (Some(count), Cores(smallest.0 * count.get()))
                }
            };
            let least = Cores(count.map_or(1, NonZeroU32::get));
            let width = job.widths.widest_within(most).filter(|&width| width >= least).ok_or_else(|| {
                spec.origin.error(
                    format!("`{}` can have from {least} to {most} cores on its nodes, and allows none of those", spec.name),
                    "change `cores`, which counts those of all its nodes",
                )
            })?;
            job.fix_width(width);
            job.demand.nodes = count;
        }
        Ok(())
    }

    /// Refuses a job that states more cores or memory than any of `nodes` has.
    pub fn fit(&mut self, nodes: &[Node]) -> Result<(), InputError> {
        let sizes: BTreeSet<(Cores, Bytes)> =
            nodes.iter().map(|node| (node.cores, node.memory)).collect();
        let cores = sizes.last().map(|&(cores, _)| cores).unwrap_or_default();
        self.spread_over(nodes)?;
        self.trim_inferred_widths(cores);
        self.check_gpus(nodes)?;
        for (job, spec) in
            self.jobs.values().zip(self.specs.values()).filter(|(job, _)| !job.spans_nodes())
        {
            let narrowest = job.widths.narrowest();
            let Some(memory) =
                sizes.range((narrowest, Bytes::ZERO)..).map(|&(_, memory)| memory).max()
            else {
                return Err(spec.origin.error(
                    format!("`{}` needs {narrowest} cores, but corun may use {cores}", spec.name),
                    match nodes.len() {
                        1 => format!("lower `cores`, or give a range such as 1..{narrowest}"),
                        _ => "that is on one node: lower `cores`, or add nodes = \"any\" if it runs through srun or mpirun".to_owned(),
                    },
                ));
            };
            if let Some(needed) = job.memory.filter(|&needed| needed > memory) {
                return Err(spec.origin.error(
                    format!("`{}` needs {needed} of memory, but corun may use {memory}", spec.name),
                    "lower `memory`, or run it where there is more",
                ));
            }
        }
        Ok(())
    }

    /// Refuses a job that needs more GPUs than any of `nodes` has that could hold it otherwise.
    pub fn check_gpus(&self, nodes: &[Node]) -> Result<(), InputError> {
        let sizes = BTreeSet::from_iter(nodes.iter().map(|it| (it.gpus, it.cores, it.memory)));
        let most = sizes.last().map_or(0, |&(gpus, ..)| gpus);
        for (job, spec) in self.jobs.values().zip(self.specs.values()) {
            let Some(gpus) = job.gpus() else { continue };
            let holds = |&(devices, cores, memory): &(u32, Cores, Bytes)| {
                devices >= gpus.devices()
                    && cores >= job.widths.narrowest()
                    && Some(memory) >= job.memory
            };
            let (problem, remedy) = if job.spans_nodes() {
                (
                    "spans nodes, but GPUs are handed out on one".to_owned(),
                    "leave out `gpus`, so that it sees all that Slurm gave",
                )
            } else if most == 0 {
                (
                    "needs a GPU, but corun finds none".to_owned(),
                    "name your GPUs in CUDA_VISIBLE_DEVICES, or state `gpus` in the cluster file",
                )
            } else if most < gpus.devices() {
                (
                    format!("needs {gpus} GPUs, but corun may use {most}"),
                    "lower `gpus`, or check CUDA_VISIBLE_DEVICES",
                )
            } else if !sizes.iter().any(holds) {
                (
                    "needs more cores or memory than any node with its GPUs has".to_owned(),
                    "lower `cores` or `memory`",
                )
            } else {
                continue;
            };
            return Err(spec.origin.error(format!("`{}` {problem}", spec.name), remedy));
        }
        Ok(())
    }

    /// Lets no job wait for one that `is_done`.
    pub fn forget_prerequisites(&mut self, is_done: impl Fn(JobId) -> bool) {
        self.jobs.values_mut().for_each(|job| job.after.retain(|&earlier| !is_done(earlier)));
    }

    /// Gives each job that has to wait the input that it had in its last run, among `measurements`.
    /// Its files may be missing, stale or half written until those that it waits for have succeeded.
    pub fn recall_awaited_inputs(&mut self, measurements: &[Measurement]) {
        let mut waiting = self.jobs.values_mut().filter(|job| !job.after.is_empty()).peekable();
        if waiting.peek().is_none() {
            return;
        }
        // Measurements are oldest first, so the newest of each job stays.
        let last = BTreeMap::from_iter(measurements.iter().map(|row| (row.job, row.input)));
        for job in waiting {
            job.input = last.get(&Some(job.fingerprint)).copied().flatten();
        }
    }

    /// The inherited variables, with their values, that give some job other threads than its width calls for.
    pub fn overruling_variables(&self) -> Vec<(&'static str, &OsString)> {
        let Some(first) = self.specs.values().next() else { return Vec::new() };
        let overrules = |&(name, value): &(&str, &OsString)| {
            let mut jobs = self.jobs.values().zip(self.specs.values());
            jobs.any(|(job, spec)| spec.is_overruled_by(name, value, &job.widths))
        };
        variables::inherited_thread_counts(&first.surroundings).filter(overrules).collect()
    }

    /// Refuses a job without a command, which can only be planned. Its files go below `home`.
    pub fn check_runnable(&self, home: &Path) -> Result<(), InputError> {
        self.specs.values().try_for_each(|spec| spec.check_settings(home))?;
        match self.specs.values().find(|spec| !spec.is_runnable()) {
            Some(spec) => Err(spec.origin.error(
                format!("`{}` has no `run`", spec.name),
                "add its command, as in run = \"make\"",
            )),
            None => Ok(()),
        }
    }
}
