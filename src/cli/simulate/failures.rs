//! From `--failures` and `--mtbf` to what strikes the simulated machine.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::Arguments;
use crate::cli::Listener;
use crate::cli::policy::{Policy, Workload};
use crate::formats::outages;
use crate::model::{Cluster, Cores, Seconds};
use crate::sim::Failures;
use crate::sim::summary::Summary;

/// Failures in clusters come in bursts, so the shape is below 1.
const USUAL_SHAPE: f64 = 0.7;
/// Each core's next failure is kept.
const MOST_WEIBULL_CORES: Cores = Cores(10_000_000);

#[derive(Clone)]
pub enum Source {
    Exponential,
    Weibull(f64),
    Table(PathBuf),
}

pub fn parse_source(text: &str) -> Result<Source> {
    let lower = text.to_lowercase();
    Ok(match lower.split_once([':', '=']) {
        None if lower == "exponential" => Source::Exponential,
        None if lower == "weibull" => Source::Weibull(USUAL_SHAPE),
        Some(("weibull", shape)) => {
            let shape = shape.trim().parse().ok().filter(|shape| (0.1..=10.0).contains(shape));
            Source::Weibull(shape.context("write a shape from 0.1 to 10, as in weibull:0.7")?)
        }
        _ => Source::Table(text.into()),
    })
}

/// Such a table most likely counts its times from another origin.
pub fn warn_if_too_late(
    failures: &Failures,
    summaries: &[Vec<Summary>],
    listener: &mut Listener<'_>,
) {
    let Failures::Table(outages) = failures else { return };
    let ends = summaries.iter().flatten().map(|summary| Seconds(summary.figures.makespan));
    if let Some((first, end)) = outages.iter().map(|outage| outage.down).min().zip(ends.max())
        && first > end
    {
        listener.warn(format!(
            "the first failure of the table comes at {first}, but the last job ends at {end}\n  \
             help: count the table's times from the start of the simulation"
        ));
    }
}

impl Arguments {
    pub(super) fn has_random_failures(&self) -> bool {
        self.policy.hazard.mtbf.is_some() && !matches!(self.failures, Some(Source::Table(_)))
    }

    pub(super) fn failures(&self, cluster: &Cluster) -> Result<Failures> {
        let mtbf = self.policy.hazard.mtbf;
        let stated = || {
            mtbf.context(
                "random failures need a rate\n  help: give that of one core, as in --mtbf 10y",
            )
        };
        Ok(match self.failures {
            None => mtbf.map_or(Failures::None, Failures::Exponential),
            Some(Source::Exponential) => Failures::Exponential(stated()?),
            Some(Source::Weibull(shape)) => {
                ensure!(
                    cluster.cores() <= MOST_WEIBULL_CORES,
                    "Weibull failures are for up to 10,000,000 cores\n  help: use --failures exponential"
                );
                Failures::Weibull(stated()?, shape)
            }
            Some(Source::Table(ref path)) => Failures::Table(outages::read(path, cluster)?),
        })
    }

    /// Without `--mtbf`, the scheduler is told the mean rate of the table, as an operator would know it.
    pub(super) fn policies(
        &self,
        workload: Workload,
        failures: &Failures,
        cluster: &Cluster,
    ) -> Result<Vec<Policy>> {
        let mut policies = self.policy.policies(workload)?;
        let fails = !matches!(failures, Failures::None);
        ensure!(
            !fails || policies.iter().all(|policy| policy.timeshare.is_none()),
            "failures are simulated only for jobs with cores of their own\n  help: leave out --timeshare"
        );
        if let (Failures::Table(outages), None) = (failures, self.policy.hazard.mtbf) {
            let span = outages.iter().map(|outage| outage.up).max().unwrap_or_default();
            let mtbf = span.max(Seconds(1.0)) * (cluster.cores().as_f64() / outages.len() as f64);
            policies.iter_mut().for_each(|policy| policy.hazard.mtbf = mtbf);
        }
        Ok(policies)
    }
}
