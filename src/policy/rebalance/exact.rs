//! The earliest last finish that one step can reach, and the widths that meet any later deadline.

use super::{RunningJob, Step};
use crate::model::{Cores, Seconds};

/// The widths with the earliest last finish, if that is before `deadline`. No job is moved that need not be.
///
/// For any deadline, each job does best to take the fewest cores that meet it. So bisection finds
/// the earliest, and only jobs whose widths differ at the two ends of the bracket need another look.
pub fn earliest(step: &Step<'_>, deadline: Seconds) -> Option<Vec<Cores>> {
    let mut best = Fewest::before(step, deadline)?;
    let mut missed = step.now.max(step.others_end);
    let mut met = best.last();
    while met > step.others_end {
        // Trying just below the best so far ends the search exactly.
        let is_close = met - missed <= (met - step.now) * 1e-3;
        let deadline = if is_close { met } else { (met + missed) * 0.5 };
        match best.tighten(step, deadline) {
            Some(better) => (met, best) = (better.last(), better),
            None if is_close => break,
            None => missed = deadline,
        }
    }
    Some(best.widths(step))
}

/// The fewest cores with which each job meets a deadline, and its finish with them.
pub struct Fewest(Vec<(Cores, Seconds)>);

impl Fewest {
    /// `None` if the node has too few.
    pub fn before(step: &Step<'_>, deadline: Seconds) -> Option<Self> {
        Self(vec![(Cores::ZERO, Seconds::NEVER); step.running_jobs.len()]).tighten(step, deadline)
    }

    /// The same for an earlier deadline.
    pub fn tighten(&self, step: &Step<'_>, deadline: Seconds) -> Option<Self> {
        let mut free = self.left_over(step);
        let mut choices = self.0.clone();
        for (running_job, choice) in step.running_jobs.iter().zip(&mut choices) {
            let (held, finish) = *choice;
            if finish >= deadline {
                let fewest = held + Cores::ONE;
                *choice = if running_job.unmoved < deadline
                    && (fewest..=held + free).contains(&running_job.width)
                {
                    let narrower =
                        running_job.first_before(deadline, fewest, running_job.width - Cores::ONE);
                    narrower.unwrap_or((running_job.width, running_job.unmoved))
                } else {
                    running_job.first_before(deadline, fewest, held + free)?
                };
                free -= choice.0 - held;
            }
        }
        Some(Self(choices))
    }

    /// What is left over spares as many jobs a move as it can.
    pub fn widths(&self, step: &Step<'_>) -> Vec<Cores> {
        let (mut free, met) = (self.left_over(step), self.last());
        let mut widths = Vec::from_iter(self.0.iter().map(|&(width, _)| width));
        let could_stay = |(running_job, width): &(&RunningJob<'_>, &mut Cores)| {
            running_job.width > **width && running_job.unmoved <= met
        };
        let mut donors =
            Vec::from_iter(step.running_jobs.iter().zip(&mut widths).filter(could_stay));
        donors.sort_by_key(|(running_job, width)| running_job.width - **width);
        for (running_job, width) in donors {
            if running_job.width - *width <= free {
                free -= running_job.width - *width;
                *width = running_job.width;
            }
        }
        widths
    }

    fn last(&self) -> Seconds {
        self.0.iter().map(|&(_, finish)| finish).max().unwrap_or_default()
    }

    fn left_over(&self, step: &Step<'_>) -> Cores {
        step.cores() - self.0.iter().map(|&(width, _)| width).sum()
    }
}
