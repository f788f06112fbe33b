//! A quick pairing with few leavers: stable roommates, and then exchanges between two kinds of pair.

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use super::market::{Class, Market};
use super::pairing::Pairing;
use super::roommates;
use super::transport::Cost;

/// More jobs than this go through stable roommates in blocks.
const MOST_AGENTS: usize = 3_000;
/// For each stage. A step is about one look at one penalty.
const STEPS: usize = 100_000_000;
/// Leaving can go round in circles, which a small problem need not follow for long.
const ROUNDS_PER_APP: usize = 8;
/// About every other try succeeds.
const MOST_TRIES: usize = 32;

type Pair = (Class, Class);

pub fn score(market: &Market, pairing: &Pairing) -> Cost {
    Cost { leavers: pairing.leavers(market) as i64, ..Cost::of_pairing(market, pairing) }
}

pub fn pair(market: &Market) -> Pairing {
    improve(market, by_roommates(market, usize::MAX))
}

/// Stable roommates may fail only because it heeds the smallest gain, or because of its blocks. So
/// while jobs would leave `best`, it is tried down to single jobs, on preferences that are shuffled
/// within the threshold.
pub fn retry(market: &Market, mut best: Pairing, steps: usize) -> Pairing {
    let agents = market.counts.iter().sum::<usize>().min(MOST_AGENTS);
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let mut least = score(market, &best);
    for _ in 0..MOST_TRIES.min(steps / agents.pow(2)) {
        if least.leavers == 0 {
            break;
        }
        let pairing = by_roommates(&market.nudged(&mut random), 1);
        if score(market, &pairing) < least {
            best = improve(market, pairing);
            least = score(market, &best);
        }
    }
    best
}

/// Stable roommates among blocks of jobs. It goes again with blocks of half the size until they are
/// `finest`, each time for the jobs that are left over and a few pairs of every kind.
fn by_roommates(market: &Market, finest: usize) -> Pairing {
    let mut block = market.counts.iter().sum::<usize>().div_ceil(MOST_AGENTS);
    let mut pairing = Pairing::new(market.counts.len());
    loop {
        let left = pairing.unpaired(&market.counts);
        let blocks = Vec::from_iter(left.iter().map(|count| count / block));
        for (one, other, count) in roommates::pair(market, &blocks).0.pairs() {
            pairing.add(one, other, count * block);
        }
        if block <= finest {
            break;
        }
        block = block.div_ceil(2);
        let kinds = Vec::from_iter(pairing.pairs());
        for &(one, other, count) in &kinds {
            pairing.remove(one, other, count.min(block * MOST_AGENTS.div_ceil(2 * kinds.len())));
        }
    }
    pairing.complete(market);
    pairing
}

pub fn improve(market: &Market, mut pairing: Pairing) -> Pairing {
    let apps = market.vacancy();
    let rounds = (ROUNDS_PER_APP * apps).min(STEPS / (4 * apps * apps));
    let (mut least, mut best) = (score(market, &pairing), pairing.clone());
    for _ in 0..rounds {
        if !let_leave(market, &mut pairing) {
            break;
        }
        let score = score(market, &pairing);
        if score < least {
            (least, best) = (score, pairing.clone());
        }
    }
    for _ in 0..rounds {
        if !economise(market, &mut best) {
            break;
        }
    }
    best
}

/// How many times the two pairs can be taken apart together.
fn available(pairing: &Pairing, (one, partner): Pair, (other, its_partner): Pair) -> usize {
    let count = pairing.count(one, partner);
    if [(one, partner), (partner, one)].contains(&(other, its_partner)) {
        count / 2
    } else {
        count.min(pairing.count(other, its_partner))
    }
}

/// Puts the firsts of the two pairs together, and the seconds, as often as possible.
fn exchange(pairing: &mut Pairing, one: Pair, other: Pair) {
    let count = available(pairing, one, other);
    pairing.remove(one.0, one.1, count);
    pairing.remove(other.0, other.1, count);
    pairing.add(one.0, other.0, count);
    pairing.add(one.1, other.1, count);
}

/// Each app's worst-off jobs leave with the best who are willing. Returns whether any did.
fn let_leave(market: &Market, pairing: &mut Pairing) -> bool {
    let apps = 0..market.vacancy();
    let mut worst = Vec::from_iter(apps.clone().map(|class| pairing.worst(market, class)));
    let mut has_changed = false;
    for class in apps.clone() {
        let (partner, penalty) = worst[class];
        let blocks = |&other: &Class| {
            market.gains(penalty, market.penalty(class, other))
                && market.gains(worst[other].1, market.penalty(other, class))
                && market.can_share(partner, worst[other].0)
                && available(pairing, (class, partner), (other, worst[other].0)) > 0
        };
        let best = apps.clone().filter(blocks).min_by(|&one, &other| {
            market.penalty(class, one).total_cmp(&market.penalty(class, other))
        });
        let Some(other) = best else { continue };
        let its_partner = worst[other].0;
        exchange(pairing, (class, partner), (other, its_partner));
        for moved in
            [class, partner, other, its_partner].into_iter().filter(|class| apps.contains(class))
        {
            worst[moved] = pairing.worst(market, moved);
        }
        has_changed = true;
    }
    has_changed
}

/// Makes the exchanges that lower the total and give nobody a reason to leave. Returns whether
/// there were any.
fn economise(market: &Market, pairing: &mut Pairing) -> bool {
    let apps = 0..market.vacancy();
    let mut worst = Vec::from_iter(apps.clone().map(|class| pairing.worst(market, class).1));
    let kinds = Vec::from_iter(pairing.pairs().map(|(one, other, _)| (one, other)));
    let cost = |(one, other): Pair| Cost::of_pair(market, one, other);
    let mut has_changed = false;
    for (place, &one) in kinds.iter().enumerate() {
        for other in kinds[place..].iter().flat_map(|&kind| [kind, (kind.1, kind.0)]) {
            if cost((one.0, other.0)) + cost((one.1, other.1)) >= cost(one) + cost(other)
                || available(pairing, one, other) == 0
            {
                continue;
            }
            let seats = [(one.0, other.0), (other.0, one.0), (one.1, other.1), (other.1, one.1)];
            let moved = || {
                let jobs = seats.iter().filter(|seat| apps.contains(&seat.0));
                jobs.map(|&(class, partner)| (class, market.penalty(class, partner)))
            };
            let would_leave = |(class, penalty): (Class, f64)| {
                let unmoved = apps.clone().map(|other| (other, worst[other]));
                moved().chain(unmoved).any(|(other, now)| {
                    market.gains(penalty, market.penalty(class, other))
                        && market.gains(now, market.penalty(other, class))
                })
            };
            if !moved().any(would_leave) {
                exchange(pairing, one, other);
                moved().for_each(|(class, _)| worst[class] = pairing.worst(market, class).1);
                has_changed = true;
            }
        }
    }
    has_changed
}
