//! Our own method: the earliest last finish that one step can reach, if it is worth its moves.

use super::{Runner, Step, greedy};
use crate::model::{Cores, Seconds};

/// A smaller part of the time that is left is within the error of any prediction.
const LEAST_GAIN: f64 = 0.002;

pub fn if_it_pays(step: &Step<'_>) -> Vec<Cores> {
    let wanted = step.now + (step.last_unmoved() - step.now) * (1.0 - LEAST_GAIN);
    let exact = (step.others_end < wanted).then(|| earliest(step, wanted)).flatten();
    exact.unwrap_or_else(|| from_spare(step))
}

/// Hands out free cores only, and none to a job that would end before one that cannot be moved.
pub fn from_spare(step: &Step<'_>) -> Vec<Cores> {
    greedy::local(step.runners, step.free, |_, finish| finish >= step.others_end)
}

/// The widths with the earliest last finish, if that is before `deadline`. No job is moved that need not be.
///
/// For any deadline, each job does best to take the fewest cores that meet it. So bisection finds
/// the earliest, and only jobs whose widths differ at the two ends of the bracket need another look.
pub fn earliest(step: &Step<'_>, deadline: Seconds) -> Option<Vec<Cores>> {
    let (runners, cores) = (step.runners, step.cores());
    let unplaced = vec![(Cores::ZERO, Seconds::NEVER); runners.len()];
    let mut best = tighten(runners, &unplaced, cores, deadline)?;
    let last = |choices: &[Choice]| choices.iter().map(|&(_, finish)| finish).max();
    let mut missed = step.now.max(step.others_end);
    loop {
        let met = last(&best)?;
        // Trying just below the best so far ends the search exactly.
        let is_close = met - missed <= (met - step.now) * 1e-3;
        let deadline = if is_close { met } else { (met + missed) * 0.5 };
        match tighten(runners, &best, cores, deadline).filter(|_| met > step.others_end) {
            Some(better) => best = better,
            None if is_close || met <= step.others_end => break,
            None => missed = deadline,
        }
    }
    let met = last(&best)?;
    let mut widths = Vec::from_iter(best.into_iter().map(|(width, _)| width));
    let mut free = cores - widths.iter().copied().sum();
    for (runner, width) in runners.iter().zip(&mut widths) {
        if runner.unmoved <= met && (*width..=*width + free).contains(&runner.width) {
            free -= runner.width - *width;
            *width = runner.width;
        }
    }
    Some(widths)
}

/// A width, and the finish with it.
type Choice = (Cores, Seconds);

/// `known` has the fewest cores for each job under a later deadline.
fn tighten(
    runners: &[Runner<'_>],
    known: &[Choice],
    cores: Cores,
    deadline: Seconds,
) -> Option<Vec<Choice>> {
    let mut free = cores - known.iter().map(|&(width, _)| width).sum();
    let mut choices = known.to_vec();
    for (runner, choice) in runners.iter().zip(&mut choices) {
        let (held, finish) = *choice;
        if finish >= deadline {
            *choice = runner.first_before(deadline, held + Cores::ONE, held + free)?;
            free -= choice.0 - held;
        }
    }
    Some(choices)
}
