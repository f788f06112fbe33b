//! Jobs and nodes as values, in place of a job file and a cluster file.

use crate::formats::batch::StatedJob;
use crate::formats::cluster::StatedNode;

/// A job, as a `[[job]]` of a job file states it. Each method sets the key of its name.
///
/// Values are checked when the [`Study`](crate::Study) is used, and an error counts jobs from 1.
///
/// ```
/// use corun::{Job, Node, Study};
///
/// let jobs = [
///     Job::of_app("mesh").name("mesh").cores(1).estimate(30.0),
///     Job::of_app("solve").cores(2).estimate(60.0).after("mesh").copies(4),
/// ];
/// let study = Study::of_jobs(jobs).nodes([Node::new("laptop", 4)]);
/// let simulation = corun::simulate(&study.measurements(Default::default()))?;
/// assert_eq!((simulation.jobs, simulation.makespan.round()), (5, 150.0));
/// # Ok::<(), corun::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Job(pub(super) StatedJob);

impl Job {
    /// A job with no command, which the measurements of this app describe.
    pub fn of_app(app: impl Into<String>) -> Self {
        Self(StatedJob::default()).app(app)
    }

    /// A job of shell code, which may have `{cores}`. It is never run, only read for its app and widths.
    pub fn of_command(code: impl Into<String>) -> Self {
        Self(StatedJob { run: Some(code.into()), ..StatedJob::default() })
    }

    /// The name under which it is measured.
    pub fn app(self, app: impl Into<String>) -> Self {
        Self(StatedJob { app: Some(app.into()), ..self.0 })
    }

    /// What answers and other jobs call it. By default that is its command, or else its app.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self(StatedJob { name: Some(name.into()), ..self.0 })
    }

    /// Whose job it is, for the figures of each owner.
    pub fn owner(self, owner: impl Into<String>) -> Self {
        Self(StatedJob { owner: Some(owner.into()), ..self.0 })
    }

    /// It starts only once the job of this name has succeeded. Each call adds one.
    pub fn after(mut self, name: impl Into<String>) -> Self {
        self.0.after.push(name.into());
        self
    }

    /// It runs on exactly so many cores. By default corun chooses.
    pub fn cores(self, cores: u32) -> Self {
        self.cores_between(cores, cores)
    }

    /// corun chooses its cores from this range, which includes both ends.
    pub fn cores_between(self, fewest: u32, most: u32) -> Self {
        Self(StatedJob { cores: Some((fewest, most)), ..self.0 })
    }

    /// The memory that it needs.
    pub fn memory(self, bytes: u64) -> Self {
        Self(StatedJob { memory: Some(bytes), ..self.0 })
    }

    /// Its size, relative to the other jobs of its app.
    pub fn work(self, work: f64) -> Self {
        Self(StatedJob { work: Some(work), ..self.0 })
    }

    /// How long it may take. Backfilling goes by this, and so does a simulation with no measurements.
    pub fn estimate(self, seconds: f64) -> Self {
        Self(StatedJob { estimate: Some(seconds), ..self.0 })
    }

    /// When it is submitted, counted from the start of the batch.
    pub fn arrival(self, seconds: f64) -> Self {
        Self(StatedJob { arrival: Some(seconds), ..self.0 })
    }

    /// It stands for so many jobs, which `{copy}` numbers.
    pub fn copies(self, copies: u32) -> Self {
        Self(StatedJob { copies: Some(copies), ..self.0 })
    }
}

/// A computer, as a `[[node]]` of a cluster file states it. Each method sets the key of its name.
///
/// Values are checked when the [`Study`](crate::Study) is used, and an error counts nodes from 1.
///
/// ```
/// use corun::{Job, Node, Study};
///
/// let nodes = [Node::new("thin", 8).memory(16 << 30).count(3), Node::new("wide", 32)];
/// let study = Study::of_jobs([Job::of_app("solve").cores(16)]).nodes(nodes);
/// assert_eq!(corun::plan(&study.measurements(Default::default()))?.jobs[0].node, "wide");
/// # Ok::<(), corun::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Node(pub(super) StatedNode);

impl Node {
    /// A node with unlimited memory, and a cache that cannot be split.
    pub fn new(name: impl Into<String>, cores: u32) -> Self {
        let name = name.into();
        Self(StatedNode { name, cores, count: 1, machine: None, memory: None, ways: None })
    }

    /// It stands for so many nodes, whose names end in `-1`, `-2` and so on.
    pub fn count(self, count: u32) -> Self {
        Self(StatedNode { count, ..self.0 })
    }

    /// Its kind of hardware, as the measurements name it.
    pub fn machine(self, machine: impl Into<String>) -> Self {
        Self(StatedNode { machine: Some(machine.into()), ..self.0 })
    }

    /// The memory that its jobs may hold at once.
    pub fn memory(self, bytes: u64) -> Self {
        Self(StatedNode { memory: Some(bytes), ..self.0 })
    }

    /// Its cache has so many ways, at most 64, which can be divided among jobs.
    pub fn ways(self, ways: u32) -> Self {
        Self(StatedNode { ways: Some(ways), ..self.0 })
    }
}
