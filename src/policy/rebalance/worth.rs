//! Our own method: how far to go toward the earliest last finish, given what moves cost and risk.

use std::f64::consts::PI;

use super::exact::{Fewest, earliest};
use super::{RunningJob, Step, greedy};
use crate::model::{Cores, Seconds};

/// The search aims at least this part of the time that is left below the present finish.
const LEAST_GAIN: f64 = 0.002;
/// An end that frees a smaller part of the node changes too little to deal all its cores afresh.
const LEAST_FREED: f64 = 0.005;
/// The parts of the greatest gain that are given up, to see whether that spares many moves.
const CONCESSIONS: [f64; 6] = [0.75, 0.5, 0.25, 0.125, 0.0625, 0.03125];

pub fn if_it_pays(step: &Step<'_>) -> Vec<Cores> {
    if step.victim.is_none() && step.free.as_f64() < step.cores().as_f64() * LEAST_FREED {
        return from_spare(step);
    }
    let wanted = step.now + (step.last_unmoved() - step.now) * (1.0 - LEAST_GAIN);
    let exact = (step.others_end < wanted).then(|| earliest(step, wanted)).flatten();
    let Some(exact) = exact else { return from_spare(step) };

    let met = step.last_finish(&exact);
    let mut choices = Vec::new();
    let mut fewest = Fewest::before(step, wanted);
    for part in CONCESSIONS {
        fewest = fewest.and_then(|fewest| fewest.tighten(step, met + (wanted - met) * part));
        choices.extend(fewest.as_ref().map(|fewest| fewest.widths(step)));
    }
    choices.push(exact);
    choices.dedup();

    let (spare, scatter) = (from_spare(step), scatter(step));
    let choices = choices.into_iter().map(|widths| refund(step, widths));
    let score = |widths: &Vec<Cores>| expected_end(step, widths, scatter) + waste(step, widths);
    std::iter::once(spare).chain(choices).min_by_key(score).expect("there is a first choice")
}

/// Cores that nobody needs go back to the jobs that are narrowed, which move in any case.
fn refund(step: &Step<'_>, widths: Vec<Cores>) -> Vec<Cores> {
    let free = step.cores() - widths.iter().copied().sum();
    let is_narrowed = |index: usize, _| widths[index] < step.running_jobs[index].width;
    greedy::widen(step.running_jobs, widths.clone(), free, is_narrowed)
}

/// Hands out free cores only, and none to a job that would end before one that cannot be moved.
pub fn from_spare(step: &Step<'_>) -> Vec<Cores> {
    greedy::local(step.running_jobs, step.free, |_, finish| finish >= step.others_end)
}

/// How far failures scatter a job's finish, as the scale of a Gumbel law with the jobs' mean variance.
fn scatter(step: &Step<'_>) -> Seconds {
    let variance = step.running_jobs.iter().map(RunningJob::variance).sum::<f64>()
        / step.running_jobs.len() as f64;
    Seconds((6.0 * variance).sqrt() / PI)
}

/// The mean of the last finish, which is later than the last mean: any job with little slack may
/// be the unlucky one. For Gumbel laws it has a closed form.
fn expected_end(step: &Step<'_>, widths: &[Cores], scatter: Seconds) -> Seconds {
    let each =
        step.running_jobs.iter().zip(widths).map(|(running_job, &width)| running_job.finish(width));
    let finishes = Vec::from_iter(each.chain([step.others_end]));
    let last = finishes.iter().copied().max().unwrap_or_default();
    if !(scatter.0.is_normal() && last.is_finite()) {
        return last;
    }
    last + scatter
        * finishes.iter().map(|&finish| ((finish - last) / scatter).exp()).sum::<f64>().ln()
}

/// The time that moves take from the node as a whole. Later steps could have handed it out.
fn waste(step: &Step<'_>, widths: &[Cores]) -> Seconds {
    let moved = step
        .running_jobs
        .iter()
        .zip(widths)
        .filter(|&(running_job, &width)| running_job.width != width);
    let stalls =
        moved.map(|(running_job, &width)| running_job.waste(width, step.now) * width.as_f64());
    stalls.sum::<Seconds>() * (1.0 / step.cores().as_f64())
}
