//! The results of simulations, as tables for a terminal.

use super::{Group, Means, PolicyNames, PolicyResult, Replayed, SimulationReport};
use crate::formats::log::SACCT_COMMAND;
use crate::model::Seconds;
use crate::report::remedies::Step;
use crate::report::{table, words};
use crate::sim::summary::{Figures, Percentiles, Spread};

const GEOMETRIC_MEAN: &str = "geometric mean of run times";
const MISSED: &str = "time off target";
const MOST_EVENTS_SHOWN: usize = 12;
const MOST_GROUPS_SHOWN: usize = 8;
/// Rows that are shown only if they are not all zero.
const FAILED: &str = "jobs failed or skipped";
const PROFILING: &str = "spent on profiling";
const MISHAPS: [&str; 5] = [
    "failures that struck a job",
    "work lost, in all",
    "time down and recovering, in all",
    "time in checkpoints, in all",
    "time in moves, in all",
];

impl Replayed {
    fn text(&self) -> String {
        let row = |label: &str, mean: f64, Percentiles { p50, p90, p99, .. }: Percentiles| {
            [label.to_owned(), time(mean), time(p50), time(p90), time(p99)]
        };
        let simulated = format!("simulated, {}", label(self.order, &self.place));
        let rows = [
            row("recorded", self.recorded_mean_wait, self.recorded_wait),
            row(&simulated, self.simulated_mean_wait, self.simulated_wait),
        ];
        format!(
            "{}\nThe replay has no priorities, limits on users, reservations or downtime.\nIf these rows are far apart, trust only the differences between policies.",
            table(["WAITS", "MEAN", "MEDIAN", "90%", "99%"], rows)
        )
    }
}

impl PolicyResult {
    /// Its column of the main table.
    fn cells(&self, shows_range: bool) -> Vec<(&'static str, String)> {
        let (spread, wait) = (&self.spread, self.means.wait);
        let cell =
            |Spread { mean, margin, least, most }: Spread, show: fn(f64) -> String| match margin {
                Some(margin) if most > least && shows_range => {
                    format!("{} ±{} ({} to {})", show(mean), show(margin), show(least), show(most))
                }
                Some(margin) if most > least => format!("{} ±{}", show(mean), show(margin)),
                _ => show(mean),
            };
        vec![
            ("makespan", cell(spread.makespan, time)),
            ("mean wait", cell(spread.mean_wait, time)),
            ("wait: median, 90%, 99%", [wait.p50, wait.p90, wait.p99].map(time).join(", ")),
            ("mean flow", cell(spread.mean_flow, time)),
            (
                "mean bounded slowdown",
                cell(spread.mean_bounded_slowdown, |value| format!("{value:.2}")),
            ),
            ("utilization", cell(spread.utilization, |value| format!("{:.1}%", value * 100.0))),
            ("run time over time alone", cell(spread.mean_stretch, |value| format!("{value:.3}"))),
            ("jobs now over their limit", cell(spread.over_limit, |value| format!("{value:.0}"))),
            (GEOMETRIC_MEAN, cell(spread.geometric_mean_run, time)),
            (MISSED, cell(spread.target_missed, |value| format!("{:.1}%", value * 100.0))),
            (FAILED, cell(spread.failed, |value| format!("{value:.0}"))),
            (PROFILING, cell(spread.profiling, time)),
            (MISHAPS[0], cell(spread.failures, |value| format!("{value:.0}"))),
            (MISHAPS[1], cell(spread.lost_work, time)),
            (MISHAPS[2], cell(spread.recovery_time, time)),
            (MISHAPS[3], cell(spread.checkpoint_time, time)),
            (MISHAPS[4], cell(spread.move_time, time)),
        ]
    }
}

impl SimulationReport {
    pub fn text(&self) -> String {
        let nodes =
            if self.nodes > 1 { format!(" in {} nodes", self.nodes) } else { String::new() };
        let mut opening = vec![format!(
            "Simulated {} on {}{nodes}.",
            words::count(self.jobs, "job"),
            words::cores(self.cores)
        )];
        opening.extend(self.notes.iter().map(|note| format!("  {}", note.text())));
        let mut parts = vec![opening.join("\n")];
        parts.extend(self.replay.as_ref().map(Replayed::text));
        parts.extend((self.first.runs.len() > 1).then(|| self.runs()));
        parts.push(self.comparison());
        parts.extend(self.groups("USER", |means| &means.users));
        parts.extend(self.groups("APP", |means| &means.apps));
        if !self.events.is_empty() {
            let mut lines =
                Vec::from_iter(self.events.iter().take(MOST_EVENTS_SHOWN).map(Step::text));
            let more = self.events.len() - lines.len();
            lines.extend((more > 0).then(|| format!("and {more} more; --json has them")));
            parts.push(format!("Under the first policy and seed:\n  {}", lines.join("\n  ")));
        }
        if self.is_from_slurm {
            parts.push(format!(
                "For a log with every column that the replay can use:\n  {SACCT_COMMAND}"
            ));
        }
        parts.join("\n\n")
    }

    /// Each policy, by the name of its column.
    pub(in crate::report) fn spreads(&self) -> Vec<(String, Figures<Spread>)> {
        self.header("").into_iter().skip(1).zip(self.policies.iter().map(|it| it.spread)).collect()
    }

    pub(in crate::report) fn seeds(&self) -> usize {
        self.policies[0].seeds
    }

    fn header(&self, corner: &str) -> Vec<String> {
        let stages = |policy: &PolicyResult| {
            let PolicyNames { order, place, pair, split, objective, timeshare, rebalance } =
                &policy.names;
            [order, place, pair, split, objective, timeshare, rebalance].map(String::clone)
        };
        let first = stages(&self.policies[0]);
        let differs = |&stage: &usize| {
            self.policies.iter().any(|policy| stages(policy)[stage] != first[stage])
        };
        let is_stated =
            |stage: usize| !["auto", "makespan", "off"].contains(&first[stage].as_str());
        let mut shown =
            Vec::from_iter((0..first.len()).filter(|stage| differs(stage) || is_stated(*stage)));
        let has_exclusive = self.policies.iter().any(|policy| policy.names.place == "exclusive");
        if shown.is_empty() || has_exclusive && shown[0] != 0 {
            shown.insert(0, 0);
        }
        let column = |policy: &PolicyResult| {
            let mut names = stages(policy);
            if has_exclusive && names[1] == "auto" {
                names[1] = "shared".to_owned();
            }
            Vec::from_iter(shown.iter().map(|&stage| names[stage].as_str())).join(", ")
        };
        std::iter::once(corner.to_owned()).chain(self.policies.iter().map(column)).collect()
    }

    fn runs(&self) -> String {
        let row = |index: usize| {
            let makespans =
                self.policies.iter().map(|policy| time(policy.means.runs[index].makespan));
            Vec::from_iter(std::iter::once(format!("run {}", index + 1)).chain(makespans))
        };
        let runs = table(self.header("SIMULATED MAKESPAN"), (0..self.first.runs.len()).map(row));
        format!("{runs}\nThe figures below are those of the last run.")
    }

    fn comparison(&self) -> String {
        let columns: Vec<_> =
            self.policies.iter().map(|policy| policy.cells(self.apps_drawn)).collect();
        let shown = (0..columns[0].len()).filter(|&index| match columns[0][index].0 {
            FAILED => self.policies.iter().any(|policy| policy.means.figures.failed > 0.0),
            GEOMETRIC_MEAN => {
                self.policies.iter().any(|policy| policy.names.objective == "slowdown")
            }
            MISSED => self.has_targets,
            PROFILING => self.first.figures.profiling > 0.0,
            row if MISHAPS.contains(&row) => self.has_mishaps,
            _ => true,
        });
        let row = |index: usize| {
            Vec::from_iter(
                std::iter::once(columns[0][index].0.to_owned())
                    .chain(columns.iter().map(|column| column[index].1.clone())),
            )
        };
        let mut text = table(self.header("SIMULATED"), shown.map(row));
        match (self.policies[0].seeds, self.apps_drawn) {
            (1, false) => {}
            (1, true) => text += "\nThis is one draw of apps. Others may differ: see --seeds.",
            (seeds, true) => {
                text += &format!(
                    "\nMeans over {seeds} draws of apps for the jobs, with 95% confidence intervals and ranges."
                )
            }
            (seeds, false) => {
                text += &format!(
                    "\nMeans over {seeds} seeds, with 95% confidence intervals where they differ."
                )
            }
        }
        text
    }

    /// Mean flow, which has both the wait and the slowdown in it, for the groups with the most jobs.
    fn groups(&self, kind: &str, of: fn(&Means) -> &Vec<Group>) -> Option<String> {
        let groups = Some(of(&self.first)).filter(|groups| groups.len() > 1)?;
        let row = |group: &Group| {
            let flow = |policy: &PolicyResult| {
                of(&policy.means)
                    .iter()
                    .find(|other| other.name == group.name)
                    .map(|group| time(group.mean_flow))
                    .unwrap_or_default()
            };
            let name = if group.name.is_empty() {
                "(none)".to_owned()
            } else {
                console::truncate_str(&words::printable(&group.name), 24, "…").into_owned()
            };
            Vec::from_iter(
                std::iter::once(format!(
                    "{name} ({})",
                    words::count(group.jobs.round() as usize, "job")
                ))
                .chain(self.policies.iter().map(flow)),
            )
        };
        let mut text = table(
            self.header(&format!("MEAN FLOW BY {kind}")),
            groups.iter().take(MOST_GROUPS_SHOWN).map(row),
        );
        if groups.len() > MOST_GROUPS_SHOWN {
            text += &format!("\nand {} more; --json has all", groups.len() - MOST_GROUPS_SHOWN);
        }
        Some(text)
    }
}

fn label(order: &str, place: &str) -> String {
    if place == "auto" { order.to_owned() } else { format!("{order}, {place}") }
}

fn time(seconds: f64) -> String {
    Seconds(seconds).to_string()
}
