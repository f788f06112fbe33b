//! What profiling found, as text and as JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::Serialize;

use super::{say, table, words};
use crate::formats::batch::Batch;
use crate::learn::profiling::{Profiler, Subject, Trial};
use crate::learn::{Knowledge, Pair};
use crate::model::{Cores, Exit, JobId, Kernel, Measurement, Seconds, Status};

const MOST_PAIRS_SHOWN: usize = 20;

/// What a session of profiling has spent, and what went wrong in it.
#[derive(Default)]
pub struct Tally {
    pub trials: usize,
    pub spent: Seconds,
    pub mishaps: Vec<Mishap>,
    /// Jobs whose latest run was ended early, so that their output is not whole.
    pub cut_short: BTreeSet<JobId>,
}

pub enum Mishap {
    Job { job: JobId, status: Status, exit: Option<Exit>, log: PathBuf },
    Kernel { kernel: Kernel, message: String },
}

impl Mishap {
    pub fn text(&self, batch: &Batch) -> String {
        match self {
            Self::Job { job, status, exit, log } => format!(
                "{} {}, so it was not run again; see {}\n  help: a job must work when it is repeated, as `gzip -kf` does and `gzip` does not",
                words::label(&batch.specs[*job].name),
                words::verdict(*status, *exit),
                log.display()
            ),
            Self::Kernel { kernel, message } => {
                // Its further lines are help with flags that only `corun kernel` has.
                format!(
                    "left out the {} kernel: {}",
                    kernel.name(),
                    message.lines().next().unwrap_or_default().trim_start_matches("corun: ")
                )
            }
        }
    }
}

pub fn announce(
    batch: &Batch,
    trial: &Trial,
    (spent, budget): (Seconds, Seconds),
    node: Option<&str>,
) {
    let name = |job: JobId| words::label(&batch.apps[batch.jobs[job].app]);
    let Some(lead) = trial.parts.first() else { return };
    let company = match (trial.parts.get(1), trial.kernel) {
        (Some(other), _) => format!("beside {}", name(other.job)),
        (None, Some((kernel, _))) => format!("beside the {} kernel", kernel.name()),
        (None, None) => format!("alone on {}", words::cores(lead.width)),
    };
    let ways = trial.ways.map(|ways| format!(" and {}", words::count(ways as usize, "cache way")));
    let company = company + &ways.unwrap_or_default();
    let of = if budget.is_finite() { format!(" of {budget}") } else { String::new() };
    let node = node.map(|node| format!(", on {}", words::label(node))).unwrap_or_default();
    say(format!("[{spent}{of}] {} {company}{node}", name(lead.job)));
}

pub fn warn_cut_short(batch: &Batch, jobs: &BTreeSet<JobId>) {
    for &job in jobs {
        say(format!(
            "{} was ended early, so its output is not whole",
            words::label(&batch.specs[job].name)
        ));
    }
}

#[derive(Serialize)]
pub struct ProfileReport<'batch> {
    machine: &'batch str,
    trials: usize,
    spent: Seconds,
    budget: Option<Seconds>,
    apps: Vec<AppRow<'batch>>,
    /// Those that ran together, worst first.
    pairs: Vec<PairRow<'batch>>,
    /// The same for each further kind of node.
    pub other_machines: Vec<Self>,
}

#[derive(Serialize)]
struct AppRow<'batch> {
    app: &'batch str,
    /// The middle time of its lead job alone. `None` if that never ran to its end undisturbed.
    seconds: Option<Seconds>,
    /// Measured, relative to its narrowest width.
    speed_ups: BTreeMap<Cores, f64>,
    /// Measured on part of the cache, by ways, relative to all of it.
    slowdowns_by_ways: BTreeMap<u32, f64>,
    /// Only the kernels that it ran beside.
    sensitivity: BTreeMap<Kernel, Effect>,
    pressure: BTreeMap<Kernel, Effect>,
}

#[derive(Serialize)]
struct PairRow<'batch> {
    app: &'batch str,
    beside: &'batch str,
    #[serde(flatten)]
    effect: Effect,
}

/// A fitted slowdown, with a 90% interval.
#[derive(Clone, Copy, Serialize)]
struct Effect {
    slowdown: f64,
    low: f64,
    high: f64,
    /// It stands out from the noise, so the scheduler acts on it.
    significant: bool,
}

impl<'batch> ProfileReport<'batch> {
    pub fn new(
        batch: &'batch Batch,
        machine: &'batch str,
        profiler: &Profiler<'_>,
        knowledge: &Knowledge,
        rows: &[Measurement],
        tally: &Tally,
    ) -> Self {
        let here = || {
            rows.iter()
                .filter(|row| row.machine.as_deref() == Some(machine) && row.seconds.is_some())
        };
        let met: BTreeSet<(&str, &str)> = here()
            .flat_map(|row| row.beside.iter().map(|other| (row.app.as_str(), other.app.as_str())))
            .collect();
        let effect = |victim: &str, neighbour: &str| {
            let pair = Pair { victim, neighbour, machine: Some(machine) };
            met.contains(&(victim, neighbour)).then(|| {
                let belief = knowledge.slowdowns().belief(pair);
                let (low, high) = belief.interval();
                Effect {
                    slowdown: belief.mean.exp(),
                    low: low.exp(),
                    high: high.exp(),
                    significant: knowledge.acts_on(pair),
                }
            })
        };
        let row = |subject: &Subject| {
            let app = &batch.apps[subject.app];
            let each = |effect: &dyn Fn(&str) -> Option<Effect>| {
                Kernel::ALL
                    .into_iter()
                    .filter_map(|kernel| Some((kernel, effect(kernel.app())?)))
                    .collect()
            };
            AppRow {
                app,
                seconds: subject.seconds(),
                speed_ups: subject.speed_ups().collect(),
                slowdowns_by_ways: subject.slowdowns_by_ways().collect(),
                sensitivity: each(&|kernel| effect(app, kernel)),
                pressure: each(&|kernel| effect(kernel, app)),
            }
        };
        let in_batch = |name: &str| batch.apps.find(name).map(|app| &batch.apps[app]);
        let pair = |&(app, beside): &(&str, &str)| {
            Some(PairRow {
                app: in_batch(app)?,
                beside: in_batch(beside)?,
                effect: effect(app, beside)?,
            })
        };
        let mut pairs: Vec<PairRow<'_>> = met.iter().filter_map(pair).collect();
        pairs.sort_by(|left, right| right.effect.slowdown.total_cmp(&left.effect.slowdown));
        Self {
            machine,
            trials: tally.trials,
            spent: tally.spent,
            budget: Some(profiler.budget()).filter(|budget| budget.is_finite()),
            apps: profiler.subjects().iter().map(row).collect(),
            pairs,
            other_machines: Vec::new(),
        }
    }

    pub fn text(&self) -> String {
        if self.other_machines.is_empty() {
            return self.tables();
        }
        let titled =
            |report: &Self| format!("On {}:\n\n{}", words::label(report.machine), report.tables());
        Vec::from_iter(std::iter::once(self).chain(&self.other_machines).map(titled)).join("\n\n")
    }

    fn tables(&self) -> String {
        let app_cells = |row: &AppRow<'_>| {
            let scaling = row
                .speed_ups
                .last_key_value()
                .map(|(width, speed_up)| format!("{speed_up:.2}x on {width} cores"));
            [
                words::label(row.app),
                row.seconds.map_or("not timed".to_owned(), |seconds| seconds.to_string()),
                scaling.unwrap_or("-".to_owned()),
                kernels(&row.sensitivity),
                kernels(&row.pressure),
            ]
        };
        let mut parts = vec![table(
            ["APP", "ALONE", "SPEED-UP", "SENSITIVE TO", "PRESSES ON"],
            self.apps.iter().map(app_cells),
        )];
        let swept = || self.apps.iter().filter(|row| !row.slowdowns_by_ways.is_empty());
        let way_cells = |row: &AppRow<'_>| {
            let each = row.slowdowns_by_ways.iter().map(|(&ways, slowdown)| {
                format!("{slowdown:.2}x on {}", words::count(ways as usize, "way"))
            });
            [words::label(row.app), Vec::from_iter(each).join(", ")]
        };
        if swept().next().is_some() {
            parts.push(table(["APP", "SLOWDOWN ON PART OF THE CACHE"], swept().map(way_cells)));
        }
        let pair_cells = |PairRow { app, beside, effect }: &PairRow<'_>| {
            let verdict = if effect.significant { "" } else { ", within the noise" };
            let slowdown = format!(
                "{:.2}x ({:.2} to {:.2}){verdict}",
                effect.slowdown, effect.low, effect.high
            );
            [words::label(app), words::label(beside), slowdown]
        };
        if !self.pairs.is_empty() {
            parts.push(table(
                ["APP", "BESIDE", "SLOWDOWN (90%)"],
                self.pairs.iter().take(MOST_PAIRS_SHOWN).map(pair_cells),
            ));
        }
        let mut ending = format!(
            "{} in {}. Slowdowns are fitted to all runs on this machine.",
            words::count(self.trials, "trial"),
            self.spent
        );
        if self.apps.iter().any(|row| row.seconds.is_none()) {
            ending += "\nAn app is not timed if it fails, outlasts --budget, is or needs a service, or waits for more than 16 jobs; --resume takes those from the last run.";
        }
        if self.apps.iter().any(|row| row.sensitivity.len() < Kernel::ALL.len()) {
            ending += "\nA kernel is not measured if the budget left no time for it, or if other work disturbed its trial.";
        }
        parts.push(ending);
        parts.join("\n\n")
    }
}

/// The effects that stand out, largest first, and the kernels that were not measured.
fn kernels(effects: &BTreeMap<Kernel, Effect>) -> String {
    if effects.is_empty() {
        return "not measured".to_owned();
    }
    let mut clear: Vec<_> =
        effects.iter().filter(|(_, effect)| effect.significant && effect.slowdown > 1.0).collect();
    clear.sort_by(|left, right| right.1.slowdown.total_cmp(&left.1.slowdown));
    let clear: Vec<String> = clear
        .iter()
        .map(|(kernel, effect)| format!("{} {:.2}x", kernel.name(), effect.slowdown))
        .collect();
    let found = if clear.is_empty() { "nothing clearly".to_owned() } else { clear.join(", ") };
    let unmeasured: Vec<&str> = Kernel::ALL
        .into_iter()
        .filter(|kernel| !effects.contains_key(kernel))
        .map(Kernel::name)
        .collect();
    if unmeasured.is_empty() {
        found
    } else {
        format!("{found} (not measured: {})", unmeasured.join(", "))
    }
}
