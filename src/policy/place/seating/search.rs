//! Searches for a better placement: through all of them when they are few, and else by annealing.

use rand::seq::IteratorRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use smallvec::{SmallVec, smallvec};

use super::arrangement::{Arrangement, Cost, Move};

const STEPS_PER_ENTRANT: usize = 2000;
/// A step costs in proportion to the jobs on a host, and this bounds the product.
const MOST_EFFORT: usize = 1_000_000;
/// At first a loss of about this much in one job's log time is often accepted.
const FIRST_TEMPERATURE: f64 = 0.15;
/// And this part of that at the end.
const COOLING: f64 = 0.02;

pub fn enumerate(arrangement: &mut Arrangement<'_>) -> Vec<Option<usize>> {
    let mut best = (arrangement.total(), arrangement.seats.clone());
    visit(arrangement, 0, &mut best);
    best.1
}

fn visit(
    arrangement: &mut Arrangement<'_>,
    candidate: usize,
    best: &mut (Cost, Vec<Option<usize>>),
) {
    if candidate == arrangement.seats.len() {
        let cost = arrangement.total();
        if cost.is_below(best.0) {
            *best = (cost, arrangement.seats.clone());
        }
        return;
    }
    for seat in (0..arrangement.problem.sites.len()).map(Some).chain([None]) {
        if arrangement.force(&[(candidate, seat)]) {
            visit(arrangement, candidate + 1, best);
        }
    }
}

/// Never ends worse than it began.
pub fn improve(arrangement: &mut Arrangement<'_>) {
    let problem = arrangement.problem;
    let crowd = problem.jobs().div_ceil(problem.hosts.len()).max(2);
    let steps = (STEPS_PER_ENTRANT * problem.candidates.len()).min(MOST_EFFORT / crowd);
    // A search that has few steps for each job cannot afford to wander.
    let heat = FIRST_TEMPERATURE
        * (steps as f64 / (STEPS_PER_ENTRANT * problem.candidates.len()) as f64).sqrt();
    let mut random = ChaCha8Rng::seed_from_u64(problem.seed);

    let mut best = (arrangement.total(), arrangement.seats.clone());
    let mut steepness = arrangement.steepness(best.0);
    let (annealing, descent) = (steps * 4 / 5, steps / 5);
    for step in 0..annealing {
        let temperature = heat * steepness * COOLING.powf(step as f64 / annealing as f64);
        let moves = draw(arrangement, &mut random);
        arrangement.attempt(&moves, |before, after| {
            let allowed = before.energy - temperature * random.random::<f64>().ln();
            (after.waiting, after.energy) < (before.waiting, allowed)
        });
        // Taking stock looks at every host, so it is done seldom enough not to matter.
        if step % (problem.hosts.len() + problem.candidates.len()).div_ceil(8) == 0 {
            let total = arrangement.total();
            if total.is_below(best.0) {
                (best, steepness) =
                    ((total, arrangement.seats.clone()), arrangement.steepness(total));
            }
        }
    }
    arrangement.force(&Vec::from_iter(best.1.into_iter().enumerate()));
    for _ in 0..descent {
        let moves = draw(arrangement, &mut random);
        arrangement.attempt(&moves, |before, after| after.is_below(before));
    }
}

/// One job moves, two swap, three go round, or two sites swap all their candidates.
fn draw(arrangement: &Arrangement<'_>, random: &mut ChaCha8Rng) -> SmallVec<[Move; 4]> {
    const LARGEST_GROUP: usize = 4;
    let problem = arrangement.problem;
    let candidate = random.random_range(0..problem.candidates.len());
    let (from, to) = (arrangement.seats[candidate], random.random_range(0..problem.sites.len()));
    let fits = arrangement.free_cores(to) >= problem.candidates[candidate].least;
    let is_small = |site: usize| arrangement.guests_of(site).nth(LARGEST_GROUP).is_none();
    match from {
        Some(from) if from == to => SmallVec::new(),
        Some(from) if random.random_ratio(1, 5) && is_small(from) && is_small(to) => {
            let going = arrangement.guests_of(from).map(|guest| (guest, Some(to)));
            going.chain(arrangement.guests_of(to).map(|guest| (guest, Some(from)))).collect()
        }
        _ => match arrangement.guests_of(to).choose(random).filter(|_| !fits || random.random()) {
            Some(other) => match random.random_range(0..4 * problem.candidates.len()) {
                third
                    if third < problem.candidates.len() && third != candidate && third != other =>
                {
                    smallvec![
                        (candidate, Some(to)),
                        (other, arrangement.seats[third]),
                        (third, from)
                    ]
                }
                _ => smallvec![(candidate, Some(to)), (other, from)],
            },
            None => smallvec![(candidate, Some(to))],
        },
    }
}
