//! The commands that run nothing, as functions. They take the commands' own path, so the two cannot drift apart.

use std::ffi::OsString;
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Error;
use crate::cli;
use crate::report::overhear;

/// A workload, and the terms on which to [`plan`], [match](match_jobs) or [`simulate`] it.
///
/// What is not set has the default of the command. So without [`data`](Self::data), measurements come from
/// the user's store, and without a [`cluster`](Self::cluster), a job file is for this machine.
#[derive(Clone, Debug)]
pub struct Study {
    workload: OsString,
    flags: Vec<OsString>,
}

impl Study {
    /// Of a job file or, for [`simulate`], a cluster's log.
    pub fn new(workload: impl AsRef<Path>) -> Self {
        Self { workload: workload.as_ref().into(), flags: Vec::new() }
    }

    /// With the measurements of this table.
    #[must_use]
    pub fn data(self, table: impl AsRef<Path>) -> Self {
        self.option("data", table.as_ref())
    }

    /// On the machines of this cluster file.
    #[must_use]
    pub fn cluster(self, file: impl AsRef<Path>) -> Self {
        self.option("cluster", file.as_ref())
    }

    /// With any flag of the command that takes a value, as in `option("order", "easy")` for `--order easy`.
    ///
    /// It acts as on the command line: `report` writes a file, and a second value for one flag does not
    /// replace the first. Clone a study before you set what varies.
    #[must_use]
    pub fn option(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.flags.push(OsString::from_iter([format!("--{name}=").into(), value.into()]));
        self
    }

    /// With a flag that takes none, as in `switch("fractional")`.
    #[must_use]
    pub fn switch(mut self, name: &str) -> Self {
        self.flags.push(format!("--{name}").into());
        self
    }

    /// The answer, the warnings, and the answer as JSON.
    fn ask<Answer: DeserializeOwned>(
        &self,
        command: &[&str],
    ) -> Result<(Answer, Vec<String>, String), Error> {
        let words = command.iter().map(OsString::from).chain(self.flags.iter().cloned());
        let (json, warnings) =
            overhear(|| cli::answer(words.chain(["--".into(), self.workload.clone()])));
        let json = json.map_err(Error::new)?;
        Ok((serde_json::from_str(&json).map_err(Error::new)?, warnings, json))
    }
}

/// What `corun run` would do.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Plan {
    /// `None` unless every job's time is known.
    pub makespan: Option<f64>,
    /// In the order of starting.
    pub jobs: Vec<PlannedJob>,
    /// What the command would have said on standard error.
    pub warnings: Vec<String>,
    /// All that `corun plan --json` prints.
    pub json: String,
}

/// One job of a [`Plan`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PlannedJob {
    /// As the job file names it.
    pub name: String,
    /// The name of its node, or of its first.
    pub node: String,
    /// The cores that it holds.
    pub cores: u32,
    /// The cache ways that it is confined to, if it is.
    pub ways: Option<u32>,
    /// The jobs that run beside it.
    pub beside: Vec<String>,
    /// From the start of the batch. Infinite if it waits for a job that never ends.
    pub start: f64,
    /// Whether `start` depends on a job of unknown length.
    pub start_is_guess: bool,
    /// How long it is predicted to take, if anything is known.
    pub seconds: Option<f64>,
    /// Why then and why so wide, in words for people.
    pub reason: String,
}

/// Plans a batch, as `corun plan --local` does.
///
/// ```
/// let study = corun::Study::new("examples/sharing/jobs.toml")
///     .data("examples/sharing/times.csv")
///     .cluster("examples/sharing/cluster.toml");
/// let plan = corun::plan(&study)?;
/// for job in &plan.jobs {
///     println!("{} starts at {:.0} s on {}: {}", job.name, job.start, job.node, job.reason);
/// }
/// assert!(plan.jobs.len() == 4 && plan.makespan.is_some());
/// # Ok::<(), corun::Error>(())
/// ```
pub fn plan(study: &Study) -> Result<Plan, Error> {
    #[derive(Deserialize)]
    struct Answer {
        makespan: Option<f64>,
        jobs: Vec<Row>,
    }
    #[derive(Deserialize)]
    struct Row {
        name: String,
        node: String,
        cores: u32,
        ways: Option<u32>,
        beside: Vec<String>,
        start: Option<f64>,
        start_is_guess: bool,
        seconds: Option<f64>,
        reason: String,
    }
    let (Answer { makespan, jobs }, warnings, json) = study.ask(&["plan", "--local"])?;
    let job = |row: Row| PlannedJob {
        name: row.name,
        node: row.node,
        cores: row.cores,
        ways: row.ways,
        beside: row.beside,
        start: row.start.unwrap_or(f64::INFINITY),
        start_is_guess: row.start_is_guess,
        seconds: row.seconds,
        reason: row.reason,
    };
    Ok(Plan { makespan, jobs: jobs.into_iter().map(job).collect(), warnings, json })
}

/// Jobs that share nodes, by their names. Each job is in one of the four lists.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Matching {
    /// The jobs of each node with two.
    pub pairs: Vec<[String; 2]>,
    /// The jobs of each node with more, which the option `group-size` allows.
    pub groups: Vec<Vec<String>>,
    /// Those with a node to themselves.
    pub alone: Vec<String>,
    /// Those that must wait, because the option `nodes` leaves no room for them.
    pub unseated: Vec<String>,
    /// The part of its speed that a job loses, on average.
    pub mean_penalty: f64,
    /// How many pairs of jobs would both rather be with each other.
    pub blocking_pairs: u64,
    /// How many jobs are in such a pair.
    pub break_away: u64,
    /// What the command would have said on standard error.
    pub warnings: Vec<String>,
    /// All that `corun match --json` prints.
    pub json: String,
}

/// Pairs jobs so that their owners have no reason to leave, as `corun match` does.
///
/// ```
/// let study = corun::Study::new("examples/sharing/jobs.toml").data("examples/sharing/times.csv");
/// let matching = corun::match_jobs(&study.clone().option("pair", "stable"))?;
/// assert_eq!((matching.pairs.len(), matching.blocking_pairs), (2, 0));
///
/// let on_one_node = corun::match_jobs(&study.option("nodes", "1").option("group-size", "3"))?;
/// assert_eq!((on_one_node.groups[0].len(), on_one_node.unseated.len()), (3, 1));
/// # Ok::<(), corun::Error>(())
/// ```
pub fn match_jobs(study: &Study) -> Result<Matching, Error> {
    #[derive(Deserialize)]
    struct Answer {
        pairs: Vec<[String; 2]>,
        groups: Vec<Vec<String>>,
        alone: Vec<String>,
        unseated: Vec<String>,
        mean_penalty: Option<f64>,
        blocking_pairs: u64,
        break_away: u64,
    }
    let (answer, warnings, json) = study.ask::<Answer>(&["match"])?;
    Ok(Matching {
        pairs: answer.pairs,
        groups: answer.groups,
        alone: answer.alone,
        unseated: answer.unseated,
        mean_penalty: answer.mean_penalty.unwrap_or(f64::NAN),
        blocking_pairs: answer.blocking_pairs,
        break_away: answer.break_away,
        warnings,
        json,
    })
}

/// Simulated figures, of the first policy if several were named, as means over the seeds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Simulation {
    /// How many jobs were simulated.
    pub jobs: u64,
    /// How many were left out, as too large or as damaged records.
    pub dropped: u64,
    /// Until the last job ends.
    pub makespan: f64,
    /// From a job's submission to its start.
    pub mean_wait: f64,
    /// From its submission to its end.
    pub mean_flow: f64,
    /// The same over its time alone, which counts as at least 10 s.
    pub mean_bounded_slowdown: f64,
    /// The part of the machine's core time in which jobs ran.
    pub utilization: f64,
    /// What the command would have said on standard error.
    pub warnings: Vec<String>,
    /// All that `corun simulate --json` prints.
    pub json: String,
}

/// Replays a log or a job file, as `corun simulate` does. It uses all cores for several policies or seeds.
///
/// ```
/// let log = corun::Study::new("examples/logs/small.swf");
/// let in_order = corun::simulate(&log.clone().option("order", "fcfs"))?;
/// let backfilled = corun::simulate(&log.option("order", "easy"))?;
/// assert!(backfilled.mean_wait < in_order.mean_wait);
/// # Ok::<(), corun::Error>(())
/// ```
pub fn simulate(study: &Study) -> Result<Simulation, Error> {
    #[derive(Deserialize)]
    struct Answer {
        jobs: u64,
        dropped: u64,
        makespan: f64,
        mean_wait: f64,
        mean_flow: f64,
        mean_bounded_slowdown: f64,
        utilization: f64,
    }
    let (answer, warnings, json) = study.ask(&["simulate"])?;
    let Answer {
        jobs,
        dropped,
        makespan,
        mean_wait,
        mean_flow,
        mean_bounded_slowdown,
        utilization,
    } = answer;
    Ok(Simulation {
        jobs,
        dropped,
        makespan,
        mean_wait,
        mean_flow,
        mean_bounded_slowdown,
        utilization,
        warnings,
        json,
    })
}
