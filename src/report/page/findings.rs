//! What measurements say of a batch's apps on each kind of machine.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use maud::{Markup, html};

use super::charts::curves::Plot;
use super::charts::heat_map::HeatMap;
use super::layout::section;
use super::text;
use crate::learn::{Knowledge, Pairs, Trust};
use crate::model::{AppId, Cluster, Cores, IdVec, Job, JobId, Measurement, Names, Node};

const MOST_MACHINES: usize = 4;
const MOST_PLOTS: usize = 12;
/// The cost of fitting grows with the pairs that met, so apps with few jobs are left out.
const MOST_APPS_FITTED: usize = 128;

const SCALING: &str = "The time of a job of usual size, by its cores.";
const CACHE: &str = "Time relative to that with the whole cache, by ways. A run with the whole \
                     cache is at the right end.";

pub struct Findings {
    machines: Vec<OnMachine>,
    machines_left_out: usize,
}

struct OnMachine {
    /// What headings end with.
    on: String,
    heat_map: Option<HeatMap>,
    scaling: Vec<Plot>,
    cache: Vec<Plot>,
}

/// Each app with its narrowest width, those with the most jobs first.
pub(super) fn ranked_apps(jobs: &IdVec<JobId, Job>) -> Vec<(AppId, Cores)> {
    let mut outlines: BTreeMap<AppId, (usize, Cores)> = BTreeMap::new();
    for job in jobs.values() {
        let (count, narrowest) = outlines.entry(job.app).or_insert((0, job.widths.narrowest()));
        (*count, *narrowest) = (*count + 1, job.widths.narrowest().min(*narrowest));
    }
    let mut ranked = Vec::from_iter(outlines);
    ranked.sort_by_key(|&(_, (count, _))| Reverse(count));
    ranked.into_iter().map(|(app, (_, narrowest))| (app, narrowest)).collect()
}

/// Where no row is of the cluster's own machines, times are borrowed from the best known other.
fn lender(cluster: &Cluster, rows: &[Measurement]) -> Option<Cluster> {
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    for row in rows {
        let machine =
            row.machine.as_deref().filter(|name| cluster.machines.find(name).is_none())?;
        *counts.entry(machine).or_default() += 1;
    }
    let (machine, _) = counts.into_iter().max_by_key(|&(_, rows)| rows)?;
    Some(Cluster::new(vec![Node { machine: machine.to_owned(), ..Node::default() }]))
}

impl Findings {
    pub fn new(
        (jobs, apps): (&IdVec<JobId, Job>, &Names<AppId>),
        cluster: &Cluster,
        (rows, trust): (&[Measurement], Trust),
    ) -> Self {
        let lender = lender(cluster, rows);
        let (names_machines, cluster) =
            (lender.is_some() || cluster.machines.len() > 1, lender.as_ref().unwrap_or(cluster));
        let ranked = ranked_apps(jobs);
        let mut rows_of: BTreeMap<&str, Vec<&Measurement>> = ranked
            .iter()
            .take(MOST_APPS_FITTED)
            .map(|&(app, _)| (&apps[app], Vec::new()))
            .collect();
        let mut kept = Vec::new();
        for row in rows {
            let own = rows_of.get_mut(row.app.as_str()).map(|own| own.push(row));
            if own.is_some() || trust == Trust::Given || apps.find(&row.app).is_none() {
                kept.push(row.clone());
            }
        }
        let pairs = Pairs::fit(&kept, trust);
        let curves = Knowledge::new(jobs, apps, cluster, kept, trust).curves();
        let on_machine = |(machine, name): (_, &str)| {
            let (mut scaling, mut cache) = (Vec::new(), Vec::new());
            for &(app, _) in &ranked {
                let (Some(profile), Some(rows)) =
                    (curves.profile(app, machine), rows_of.get(&apps[app]))
                else {
                    continue;
                };
                let is_here = |row: &&Measurement| row.holds_for(name);
                let rows = Vec::from_iter(rows.iter().copied().filter(is_here));
                scaling.extend(Plot::scaling(&apps[app], profile, &rows));
                cache.extend(Plot::cache(&apps[app], profile, &rows));
            }
            let heat_map = HeatMap::new((jobs, apps), &pairs, Some(name));
            let on =
                if names_machines { format!(" on {}", text::name(name)) } else { String::new() };
            OnMachine { on, heat_map, scaling, cache }
        };
        Self {
            machines: cluster.machines.iter().take(MOST_MACHINES).map(on_machine).collect(),
            machines_left_out: cluster.machines.len().saturating_sub(MOST_MACHINES),
        }
    }

    pub(super) fn has_pairs(&self) -> bool {
        self.machines.iter().any(|machine| machine.heat_map.is_some())
    }

    /// The worst slowdown that was measured and stands out from the noise, as a sentence.
    pub(super) fn worst_pair(&self) -> Option<String> {
        let worst = self.machines.iter().filter_map(|machine| machine.heat_map.as_ref()?.worst());
        worst
            .max_by(|one, other| one.0.total_cmp(&other.0))
            .map(|(_, pair)| format!("The worst pair: {pair}."))
    }

    /// `source` is a sentence on where the measurements are from.
    pub(super) fn sections(&self, source: &str) -> Markup {
        let plots = |heading: String, what: &str, plots: &[Plot]| {
            let shown = match plots.len() {
                0 => return html! {},
                1..=MOST_PLOTS => String::new(),
                all => format!(" These are the {MOST_PLOTS} of {all} apps with the most jobs."),
            };
            let caption = format!(
                "{what} The line is predicted. Dots are measured alone, and rings beside other \
                 jobs. {source}{shown}"
            );
            let charts = html! {
                div.plots { @for plot in plots.iter().take(MOST_PLOTS) { (plot.chart()) } }
            };
            section(&heading, &caption, charts)
        };
        html! {
            @for machine in &self.machines {
                @let on = &machine.on;
                @if let Some(heat_map) = &machine.heat_map { (heat_map.section(on, source)) }
                (plots(format!("Scaling{on}"), SCALING, &machine.scaling))
                (plots(format!("Cache{on}"), CACHE, &machine.cache))
            }
            @if self.machines_left_out > 0 {
                p.caption {
                    "Kinds of machine that are not shown: " (self.machines_left_out) "."
                }
            }
        }
    }
}
