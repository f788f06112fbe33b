//! Which kind of machine each of a batch's last jobs should run on, so that the batch ends soonest.
//!
//! Taking whichever core is free can leave a long job on a slow one at the end. So the jobs are laid
//! out on each kind's cores, by earliest finish, and then moved and swapped off the kind that ends last.
//! For a few jobs, every choice that could end sooner still is tried.

use crate::model::{Cores, IdVec, MachineId, Seconds};
use crate::policy::Skyline;

/// Counted in jobs laid out.
const MOST_STEPS: usize = 200_000;
const MOST_ENUMERATED: f64 = 4096.0;

/// A job's width and time on each kind. The time is endless where it cannot run.
pub type Needs = IdVec<MachineId, (Cores, Seconds)>;

/// `jobs` are most urgent first. Gives each one's kind, and whether it starts now.
pub fn apportion(kinds: &IdVec<MachineId, Skyline>, jobs: &[Needs]) -> Vec<(MachineId, bool)> {
    let mut skylines = kinds.clone();
    let mut earliest = |needs: &Needs| {
        let end = |kind: &MachineId| skylines[*kind].earliest(needs[*kind].0) + needs[*kind].1;
        let kind = kinds.ids().min_by_key(end).expect("a cluster has a machine");
        book(&mut skylines[kind], needs[kind]);
        kind
    };
    let mut choices = Vec::from_iter(jobs.iter().map(&mut earliest));

    let end_of = |choices: &[MachineId], kind: MachineId| {
        let mut skyline = kinds[kind].clone();
        let own = jobs.iter().zip(choices).filter(|&(_, &choice)| choice == kind);
        own.map(|(needs, _)| book(&mut skyline, needs[kind]) + needs[kind].1)
            .max()
            .unwrap_or_default()
    };
    let mut ends: IdVec<MachineId, Seconds> =
        kinds.ids().map(|kind| end_of(&choices, kind)).collect();
    let mut tries = MOST_STEPS / jobs.len().max(1);
    'better: while let Some(last) = kinds.ids().max_by_key(|&kind| ends[kind]) {
        let (late, others): (Vec<usize>, Vec<usize>) =
            (0..jobs.len()).partition(|&job| choices[job] == last);
        let moves = kinds.ids().filter(|&kind| kind != last).map(|kind| (kind, None));
        let changes =
            Vec::from_iter(moves.chain(others.iter().map(|&other| (choices[other], Some(other)))));
        for (&(kind, partner), job) in
            changes.iter().flat_map(|change| late.iter().map(move |&job| (change, job)))
        {
            let Some(left) = tries.checked_sub(1) else { break 'better };
            tries = left;
            let mut changed = choices.clone();
            changed[job] = kind;
            partner.into_iter().for_each(|partner| changed[partner] = last);
            let (here, there) = (end_of(&changed, last), end_of(&changed, kind));
            if here.max(there) < ends[last] * (1.0 - 1e-9) {
                (choices, ends[last], ends[kind]) = (changed, here, there);
                continue 'better;
            }
        }
        break;
    }
    if (kinds.len() as f64).powi(jobs.len() as i32) <= MOST_ENUMERATED {
        let mut best = (ends.values().copied().max().unwrap_or_default(), choices);
        enumerate(&mut kinds.clone(), jobs, &mut Vec::new(), Seconds::ZERO, &mut best);
        choices = best.1;
    }

    let mut skylines = kinds.clone();
    let start = |(needs, kind): (&Needs, MachineId)| {
        (kind, book(&mut skylines[kind], needs[kind]) == Seconds::ZERO)
    };
    jobs.iter().zip(choices).map(start).collect()
}

/// Goes on from the kinds that are `chosen` for the first jobs, which end at `end`.
fn enumerate(
    skylines: &mut IdVec<MachineId, Skyline>,
    jobs: &[Needs],
    chosen: &mut Vec<MachineId>,
    end: Seconds,
    best: &mut (Seconds, Vec<MachineId>),
) {
    let Some(needs) = jobs.get(chosen.len()) else {
        *best = (end, chosen.clone());
        return;
    };
    for (kind, &(width, seconds)) in needs.iter() {
        let end = end.max(skylines[kind].earliest(width) + seconds);
        if end < best.0 * (1.0 - 1e-9) {
            let before = skylines[kind].clone();
            book(&mut skylines[kind], (width, seconds));
            chosen.push(kind);
            enumerate(skylines, jobs, chosen, end, best);
            chosen.pop();
            skylines[kind] = before;
        }
    }
}

/// Returns the start.
fn book(skyline: &mut Skyline, (width, seconds): (Cores, Seconds)) -> Seconds {
    let start = skyline.earliest(width);
    skyline.occupy(width, start, start + seconds);
    start
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::DenseId;

    fn kinds_and_starts(times: &[[f64; 2]]) -> Vec<(usize, bool)> {
        let needs =
            |times: &[f64; 2]| times.iter().map(|&time| (Cores::ONE, Seconds(time))).collect();
        let kinds = vec![Skyline::new(Cores::ONE); 2].into();
        let choices = apportion(&kinds, &Vec::from_iter(times.iter().map(needs)));
        choices.into_iter().map(|(kind, now)| (kind.index(), now)).collect()
    }

    #[test]
    fn a_job_waits_for_a_fast_core_when_a_slow_one_would_end_later() {
        assert_eq!(kinds_and_starts(&[[10.0, 30.0], [10.0, 30.0]]), [(0, true), (0, false)]);
    }

    #[test]
    fn the_fast_core_goes_to_the_job_that_gains_most() {
        assert_eq!(kinds_and_starts(&[[10.0, 11.0], [9.0, 40.0]]), [(1, true), (0, true)]);
    }
}
