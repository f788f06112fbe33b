//! A plan, as text and as JSON.

use serde::Serialize;

use super::{table, words};
use crate::formats::batch::Batch;
use crate::model::{CacheShare, Cluster, Cores, CpuSet, JobId, Objective, PlaceReason, Seconds};
use crate::scheduler::Settings;
use crate::sim::Stint;

#[derive(Serialize)]
pub struct PlanReport<'plan> {
    /// `None` unless every job's time is known.
    pub makespan: Option<Seconds>,
    /// The objective's cost, from the jobs' `steady_seconds`. `None` for the makespan.
    score: Option<Seconds>,
    #[serde(skip)]
    objective: Objective,
    pub jobs: Vec<Row<'plan>>,
    #[serde(skip)]
    has_several_nodes: bool,
    #[serde(skip)]
    has_failures: bool,
}

#[derive(Serialize)]
pub struct Row<'plan> {
    pub name: &'plan str,
    app: &'plan str,
    command: String,
    pub node: &'plan str,
    machine: &'plan str,
    /// What it holds, or its width if it holds nothing.
    pub cores: Cores,
    width: Cores,
    cpus: Option<&'plan CpuSet>,
    gpus: Vec<String>,
    /// Its real number of cores, under `--fractional`.
    core_share: Option<f64>,
    /// `None`, as is `mask`, unless it is confined to some ways.
    pub ways: Option<u32>,
    mask: Option<String>,
    /// Its part of a cache that divides at will.
    cache_share: Option<f64>,
    pub beside: Vec<&'plan str>,
    pub start: Seconds,
    /// Whether `start` depends on a job of unknown length.
    pub start_is_guess: bool,
    pub seconds: Option<Seconds>,
    /// Its time if the jobs that it starts among all stayed.
    steady_seconds: Option<Seconds>,
    /// The same as a published method of placement predicts it.
    estimate: Option<Seconds>,
    /// `seconds`, relative to its time with no neighbours.
    slowdown: Option<f64>,
    /// The work between two checkpoints, at the width that it starts with.
    interval: Option<Seconds>,
    /// With what checkpoints and failures are expected to cost.
    expected_finish: Option<Seconds>,
    moves: Vec<Move>,
    pub reason: String,
    /// Why `--resume` does not leave it out. `reason` begins with this.
    resume_reason: Option<String>,
}

#[derive(Serialize)]
struct Move {
    at: Seconds,
    cores: Cores,
}

/// Whether it is shown, its heading, and its cell.
type Column = (bool, &'static str, fn(&Row<'_>) -> String);

impl<'plan> PlanReport<'plan> {
    pub fn new(
        batch: &'plan Batch,
        cluster: &'plan Cluster,
        stints: &'plan [Stint],
        Settings { objective, hazard, .. }: Settings,
        resume_reason: impl Fn(JobId) -> Option<String>,
    ) -> Self {
        let name = |job: JobId| batch.specs[job].name.as_str();
        let first_guess =
            stints.iter().find(|stint| stint.alone.is_none()).map(|stint| stint.start);
        let row = |stint: &'plan Stint| {
            let (job, allocation) = (&batch.jobs[stint.job], &stint.allocation);
            // A service lasts as long as all the others do.
            let is_known = stint.alone.is_some() && !(job.is_service() && first_guess.is_some());
            let seconds = is_known.then(|| stint.end - stint.start);
            let slowdown = seconds.zip(stint.alone).map(|(seconds, alone)| seconds / alone);
            let mut reason = words::reason(stint.reason, name);
            let resume_reason = resume_reason(stint.job);
            if let Some(cause) = &resume_reason {
                reason = format!("{cause}; {reason}");
            }
            if let Some((at, cores)) = stint.moves.last() {
                let times = words::count(stint.moves.len(), "move");
                reason += &format!("; on {} from {at}, after {times}", words::cores(*cores));
            } else if let Some(slowdown) =
                slowdown.filter(|slowdown| (slowdown - 1.0).abs() > 0.005)
            {
                reason += &format!("; {slowdown:.2} times as long as alone");
            }
            if let Some(timeout) = job.timeout.filter(|&timeout| seconds > Some(timeout)) {
                reason += &format!("; expected to reach its timeout of {timeout}");
            }
            let mask = allocation.cache.and_then(CacheShare::class).map(|class| class.mask);
            Row {
                name: name(stint.job),
                app: &batch.apps[job.app],
                command: batch.specs[stint.job].display(),
                node: &cluster.nodes[allocation.node].name,
                machine: &cluster.machines[cluster.machine_for(allocation)],
                cores: allocation.held.max(allocation.granted()),
                width: allocation.width,
                cpus: allocation.cpus.as_ref(),
                gpus: cluster.nodes[allocation.node].gpu_names.of(allocation.gpus()),
                core_share: allocation.portion,
                ways: mask.map(|mask| mask.ways()),
                mask: mask.map(|mask| mask.to_string()),
                cache_share: match allocation.cache {
                    Some(CacheShare::Fraction(fraction)) => Some(fraction),
                    _ => None,
                },
                beside: stint.beside.iter().copied().map(name).collect(),
                start: stint.start,
                start_is_guess: first_guess.is_some_and(|guessed| guessed < stint.start),
                seconds,
                steady_seconds: stint.steady_seconds(),
                estimate: match stint.reason.place {
                    Some(PlaceReason::Estimated(time)) => Some(time),
                    _ => None,
                },
                slowdown,
                interval: Some(hazard.interval(job.checkpointing(), allocation.width))
                    .filter(|time| time.is_finite()),
                expected_finish: seconds.map(|_| stint.end),
                moves: stint.moves.iter().map(|&(at, cores)| Move { at, cores }).collect(),
                reason,
                resume_reason,
            }
        };
        let makespan = first_guess
            .is_none()
            .then(|| stints.iter().map(|stint| stint.end).max().unwrap_or_default());
        let scored =
            |stint: &Stint| Some((batch.jobs[stint.job].weight(), stint.steady_seconds()?));
        let times: Option<Vec<_>> =
            stints.iter().filter(|stint| !batch.jobs[stint.job].is_service()).map(scored).collect();
        Self {
            makespan,
            score: times
                .filter(|_| objective != Objective::Makespan)
                .map(|times| objective.cost(times)),
            objective,
            jobs: stints.iter().map(row).collect(),
            has_several_nodes: cluster.nodes.len() > 1,
            has_failures: hazard.exists(),
        }
    }

    pub fn text(&self) -> String {
        if self.jobs.is_empty() {
            return "No job would run.".to_owned();
        }
        let several = |of: fn(&Row<'plan>) -> &'plan str| {
            self.jobs.iter().any(|row| of(row) != of(&self.jobs[0]))
        };
        let is_split = self.jobs.iter().any(|row| row.mask.is_some() || row.cache_share.is_some());
        let columns: [Column; 13] = [
            (true, "JOB", |row| words::printable(row.name)),
            (true, "CORES", |row| {
                row.core_share.map_or(row.cores.to_string(), |share| format!("{share:.2}"))
            }),
            (self.jobs.iter().any(|row| row.width > row.cores), "THREADS", |row| {
                row.width.to_string()
            }),
            (self.has_several_nodes, "NODE", |row| words::label(row.node)),
            (!self.has_several_nodes, "CPUS", |row| {
                row.cpus.map_or("any".to_owned(), CpuSet::to_string)
            }),
            (self.jobs.iter().any(|row| !row.gpus.is_empty()), "GPUS", |row| row.gpus.join(",")),
            (several(|row| row.machine), "MACHINE", |row| words::label(row.machine)),
            (is_split, "CACHE", |row| row.cache()),
            (true, "START", |row| {
                if row.start_is_guess { "later".to_owned() } else { row.start.to_string() }
            }),
            (true, "TAKES", |row| {
                row.seconds.map_or("unknown".to_owned(), |seconds| format!("~{seconds}"))
            }),
            (
                self.has_failures || self.jobs.iter().any(|row| row.interval.is_some()),
                "CHECKPOINT",
                |row| {
                    row.interval.map_or("never".to_owned(), |interval| format!("every {interval}"))
                },
            ),
            (self.has_failures, "EXPECTED FINISH", |row| {
                row.expected_finish.map_or("unknown".to_owned(), |finish| format!("~{finish}"))
            }),
            (true, "WHY", |row| row.reason.clone()),
        ];
        let shown = || columns.iter().filter(|(is_shown, ..)| *is_shown);
        let cells = |row| Vec::from_iter(shown().map(|(.., cell)| cell(row)));
        let mut total = match self.makespan {
            Some(makespan) => format!("Predicted to end after about {makespan}."),
            None => {
                let unknown = self.jobs.iter().filter(|row| row.seconds.is_none()).count();
                format!(
                    "No time is known for {}; `corun run` learns as it goes.",
                    words::count(unknown, "job")
                )
            }
        };
        match self.score.map(|score| (self.objective, score)) {
            Some((Objective::Slowdown, score)) => {
                total += &format!(
                    "\nThe geometric mean of the jobs' times is about {score}, while their neighbours stay."
                )
            }
            Some((_, score)) => {
                total += &format!(
                    "\nThe longest time, by weight, is about {score}, while the neighbours stay."
                )
            }
            None => {}
        }
        if self.jobs.iter().any(|row| row.mask.is_some()) {
            total += "\nEach job keeps its ways here. `run` and `simulate` hand on those of a job that ends.";
        }
        format!(
            "{}\n\n{total}",
            table(shown().map(|&(_, heading, _)| heading), self.jobs.iter().map(cells))
        )
    }
}

impl Row<'_> {
    fn cache(&self) -> String {
        match (self.ways.zip(self.mask.as_ref()), self.cache_share) {
            (Some((ways, mask)), _) => format!("{} ({mask})", words::count(ways as usize, "way")),
            (None, Some(share)) => format!("{:.1}%", share * 100.0),
            (None, None) => "shared".to_owned(),
        }
    }
}
