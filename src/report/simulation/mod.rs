//! The results of simulations, in the shape of their JSON.

mod text;

use serde::Serialize;

use super::remedies::Step;
use super::words;
use crate::formats::log::{Action, Note};
use crate::model::{Cluster, Cores};
use crate::sim::summary::{Figures, Percentiles, Spread, Summary, Sums, add_at};

#[derive(Serialize)]
pub struct SimulationReport {
    pub jobs: usize,
    pub dropped: usize,
    repaired: usize,
    /// Of the first policy.
    #[serde(flatten)]
    pub first: Means,
    nodes: usize,
    cores: Cores,
    pub(super) notes: Vec<Remark>,
    pub replay: Option<Replayed>,
    pub apps_drawn: bool,
    #[serde(skip)]
    pub is_from_slurm: bool,
    policies: Vec<PolicyResult>,
    /// Of the first policy and seed.
    pub events: Vec<Step>,
    #[serde(skip)]
    pub has_targets: bool,
    /// Hardware may fail, or jobs checkpoint.
    #[serde(skip)]
    pub has_mishaps: bool,
}

/// Over the seeds.
#[derive(Clone, Serialize)]
pub struct Means {
    #[serde(flatten)]
    pub figures: Figures<f64>,
    /// Each run of the batch in turn. The other figures are those of the last.
    runs: Vec<Figures<f64>>,
    wait: Percentiles,
    flow: Percentiles,
    bounded_slowdown: Percentiles,
    users: Vec<Group>,
    apps: Vec<Group>,
}

#[derive(Serialize)]
pub struct PolicyResult {
    #[serde(flatten)]
    names: PolicyNames,
    seeds: usize,
    #[serde(flatten)]
    means: Means,
    spread: Figures<Spread>,
}

/// The method of each stage, as its flag names it.
#[derive(Serialize)]
pub struct PolicyNames {
    pub order: String,
    pub place: String,
    pub pair: String,
    pub split: String,
    pub objective: String,
    pub timeshare: String,
    pub rebalance: String,
}

#[derive(Clone, Serialize)]
struct Group {
    name: String,
    jobs: f64,
    mean_wait: f64,
    mean_flow: f64,
    mean_bounded_slowdown: f64,
    mean_stretch: f64,
    over_limit: f64,
}

/// Records that were dropped or repaired for one cause.
#[derive(Serialize)]
pub struct Remark {
    cause: serde_json::Value,
    action: Action,
    count: usize,
    first_line: Option<usize>,
    text: String,
}

/// Recorded waits beside those of a plain replay.
#[derive(Serialize)]
pub struct Replayed {
    order: &'static str,
    place: String,
    recorded_mean_wait: f64,
    recorded_wait: Percentiles,
    simulated_mean_wait: f64,
    simulated_wait: Percentiles,
}

impl From<Note> for Remark {
    fn from(note: Note) -> Self {
        let Note { cause, action, count, first_line, text } = note;
        Self {
            cause: serde_json::json!(cause),
            action,
            count,
            first_line: Some(first_line),
            text: text.to_owned(),
        }
    }
}

impl Remark {
    pub fn too_large(count: usize, first: &str) -> Self {
        let text = format!(
            "larger than the machine, or after such a job (the first is job {})",
            words::label(first)
        );
        Self::dropped("too_large", count, text)
    }

    pub fn no_partition(count: usize, first: &str) -> Self {
        let text = format!(
            "no node is in their partition (the first is `{}`); name it in the cluster file",
            words::label(first)
        );
        Self::dropped("no_partition", count, text)
    }

    fn dropped(cause: &str, count: usize, text: String) -> Self {
        Self { cause: cause.into(), action: Action::Dropped, count, first_line: None, text }
    }

    pub fn text(&self) -> String {
        let action = serde_json::json!(self.action);
        let line = self
            .first_line
            .map(|line| format!(" (the first is on line {line})"))
            .unwrap_or_default();
        format!("{} {}: {}{line}", self.count, action.as_str().unwrap_or_default(), self.text)
    }
}

impl Replayed {
    pub fn new(
        place: &str,
        (recorded_mean_wait, recorded_wait): (f64, Percentiles),
        simulated: &Summary,
    ) -> Self {
        let (simulated_mean_wait, simulated_wait) = (simulated.figures.mean_wait, simulated.wait);
        Self {
            order: "easy",
            place: place.to_owned(),
            recorded_mean_wait,
            recorded_wait,
            simulated_mean_wait,
            simulated_wait,
        }
    }
}

impl PolicyResult {
    pub fn new(names: PolicyNames, runs: &[Summary], users: &[&str], apps: &[&str]) -> Self {
        let groups = |of: fn(&Summary) -> &Vec<Sums>, names: &[&str]| {
            let mut totals = Vec::new();
            runs.iter()
                .flat_map(|run| of(run).iter().enumerate())
                .for_each(|(index, &sums)| add_at(&mut totals, index, sums));
            let group = |(sums, name): (&Sums, &&str)| Group {
                name: (*name).to_owned(),
                jobs: sums.jobs / runs.len() as f64,
                mean_wait: sums.wait / sums.jobs,
                mean_flow: sums.flow / sums.jobs,
                mean_bounded_slowdown: sums.bounded_slowdown / sums.jobs,
                mean_stretch: sums.stretch / sums.jobs,
                over_limit: sums.over_limit / runs.len() as f64,
            };
            let mut groups: Vec<Group> =
                totals.iter().zip(names).filter(|(sums, _)| sums.jobs > 0.0).map(group).collect();
            groups.sort_by(|left, right| right.jobs.total_cmp(&left.jobs));
            groups
        };
        let mean = |values: &[f64]| Spread::of(values).mean;
        let last = Vec::from_iter(runs.iter().map(|run| run.figures));
        let earlier = |index: usize| {
            Figures::across(&Vec::from_iter(runs.iter().map(|run| run.earlier_runs[index])), mean)
        };
        let figures = Figures::across(&last, mean);
        let means = Means {
            figures,
            runs: Vec::from_iter((0..runs[0].earlier_runs.len()).map(earlier).chain([figures])),
            wait: Percentiles::mean(runs, |run| run.wait),
            flow: Percentiles::mean(runs, |run| run.flow),
            bounded_slowdown: Percentiles::mean(runs, |run| run.bounded_slowdown),
            users: groups(|run| &run.users, users),
            apps: groups(|run| &run.apps, apps),
        };
        Self { names, seeds: runs.len(), means, spread: Figures::across(&last, Spread::of) }
    }
}

impl SimulationReport {
    /// There is at least one policy.
    pub fn new(
        jobs: usize,
        cluster: &Cluster,
        notes: Vec<Remark>,
        policies: Vec<PolicyResult>,
    ) -> Self {
        let count = |action: Action| {
            notes.iter().filter(|note| note.action == action).map(|note| note.count).sum()
        };
        Self {
            jobs,
            dropped: count(Action::Dropped),
            repaired: count(Action::Repaired),
            first: policies[0].means.clone(),
            nodes: cluster.nodes.len(),
            cores: cluster.cores(),
            notes,
            replay: None,
            apps_drawn: false,
            is_from_slurm: false,
            events: Vec::new(),
            has_targets: false,
            has_mishaps: false,
            policies,
        }
    }
}
