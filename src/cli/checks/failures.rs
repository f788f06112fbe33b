//! Jobs that failures would keep from ever finishing.

use anyhow::{Result, bail};

use crate::formats::batch::Batch;
use crate::model::{Checkpointing, Cluster, Cores, Hazard, Job, Predictions, Seconds};
use crate::report::words;

/// A job that is expected to take this many times as long as without failures is taken never to finish.
const HOPELESS: f64 = 1000.0;

pub fn is_hopeless(
    hazard: Hazard,
    job: Option<&Checkpointing>,
    width: Cores,
    work: Seconds,
) -> bool {
    let fits = hazard.expected(job, width, work).0 <= work.0 * HOPELESS;
    hazard.exists() && work.is_finite() && work > Seconds::ZERO && !fits
}

/// Refuses a job that is hopeless at every width and on every machine.
pub fn check_can_finish(
    batch: &Batch,
    cluster: &Cluster,
    predictions: &Predictions,
    hazard: Hazard,
) -> Result<()> {
    let largest = cluster.nodes.values().map(|node| node.cores).max().unwrap_or_default();
    let has_no_chance = |job: &Job| {
        let narrowest = job.widths.narrowest();
        let doubled = |width: &Cores| job.widths.narrowest_from(Cores(width.0.saturating_mul(2)));
        let widths = std::iter::successors(Some(narrowest), doubled);
        widths.take_while(|&width| width <= largest.max(narrowest)).all(|width| {
            cluster.machines.iter().all(|(machine, _)| {
                let work = predictions.expect(job, machine).seconds(width).unwrap_or(job.estimate);
                is_hopeless(hazard, job.checkpointing(), width, work)
            })
        })
    };
    let mut jobs = batch.jobs.iter().filter(|(_, job)| hazard.exists() && !job.is_service());
    let Some((id, job)) = jobs.find(|(_, job)| has_no_chance(job)) else { return Ok(()) };
    let remedy = match job.checkpointing() {
        None => "give it a `checkpoint`",
        Some(Checkpointing { every: Some(_), .. }) => "lower `every`",
        Some(_) => "make its checkpoints cheaper",
    };
    bail!(batch.specs[id].origin.error(
        format!(
            "`{}` could never finish: at a failure every {} on each core, it would take over {HOPELESS} times as long",
            words::label(&batch.specs[id].name),
            hazard.mtbf
        ),
        format!("{remedy}, or check --mtbf, which is for one core"),
    ))
}
