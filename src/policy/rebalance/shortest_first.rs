//! ShortestTasksFirst, as the report's prose describes it. Its listing can loop for ever.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Step;
use crate::model::Cores;

/// The victim gets the free cores that help it, and then those of the jobs that would end first.
pub fn take_for_victim(step: &Step<'_>) -> Option<Vec<Cores>> {
    let (victim, running_jobs, mut free) = (step.victim?, step.running_jobs, step.free);
    let mut widths = Vec::from_iter(running_jobs.iter().map(|running_job| running_job.width));
    let (taker, mut finish) = (&running_jobs[victim], running_jobs[victim].unmoved);
    while let Some((width, sooner)) =
        taker.first_before(finish, widths[victim] + Cores::ONE, widths[victim] + free)
    {
        free -= width - widths[victim];
        (widths[victim], finish) = (width, sooner);
    }

    let has_spare = |index: usize, width: Cores| width > running_jobs[index].widths.narrowest();
    let donors = (0..running_jobs.len()).filter(|&index| index != victim);
    let mut donors: BinaryHeap<_> = (donors.filter(|&index| has_spare(index, widths[index])))
        .map(|index| Reverse((running_jobs[index].unmoved, index)))
        .collect();
    while let Some(Reverse((_, index))) = donors.pop() {
        let (donor, held) = (&running_jobs[index], widths[index]);
        let narrower = |width: &Cores| donor.widths.widest_within(*width - Cores::ONE);
        let transfer = std::iter::successors(narrower(&held), narrower).find_map(|kept| {
            let width = taker.widths.widest_within(widths[victim] + (held - kept))?;
            let (sooner, later) = (taker.finish(width), donor.finish(kept));
            (sooner < finish && later < finish).then_some((kept, later, width, sooner))
        });
        let Some((kept, later, width, sooner)) = transfer else { break };
        (widths[index], widths[victim], finish) = (kept, width, sooner);
        if later > sooner {
            break;
        }
        donors.extend(has_spare(index, kept).then_some(Reverse((later, index))));
    }
    Some(widths)
}
