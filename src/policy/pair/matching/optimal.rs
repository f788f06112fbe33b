//! The cheapest pairing, exactly, in a time that depends on the apps and not on the jobs.
//!
//! The transportation problem gives nearly all of it. A pairing that is not the cheapest is improved
//! by some closed walk of exchanges that takes at most two pairs of each kind. So Edmonds' blossom
//! algorithm need only see two pairs of each kind, again and again until it finds nothing better.

use super::market::{Class, Market};
use super::pairing::Pairing;
use super::transport::{Cost, Prices, Transport};
use super::{Group, Input, Verdict, groups};

pub fn form(mut input: Input<'_>) -> (Vec<Group>, Verdict) {
    if input.problem.group_size != 2 {
        return (groups::cheap(&input.market, input.nodes, &mut input.random), Verdict::Heuristic);
    }
    input.in_pairs(|market, _| (pair(market), Verdict::Exact))
}

/// It has as few pairs that cannot share as possible. Each stands for two jobs alone.
pub fn pair(market: &Market) -> Pairing {
    let prices = Prices::new(&market.counts, |one, other| Cost::of_pair(market, one, other));
    let mut transport = Transport::new(market.counts.len());
    transport.solve(&prices);
    make_whole(&transport, &prices).0
}

/// The cheapest pairing with no half pairs, and the steps taken.
pub fn make_whole(transport: &Transport, prices: &Prices<'_>) -> (Pairing, usize) {
    let classes = prices.counts.len();
    let (mut halves, mut pairing) = (Pairing::new(classes), Pairing::new(classes));
    transport.flows().for_each(|(one, other, amount)| halves.add(one, other, amount));
    halves.pairs().for_each(|(one, other, count)| pairing.add(one, other, count / 2));
    let unpaired = pairing.unpaired(prices.counts).into_iter().enumerate();
    let left = Vec::from_iter(unpaired.flat_map(|(class, count)| vec![class; count]));
    let mut steps = 0;
    let mut pair_up = |pairing: &mut Pairing, jobs: &[Class], most_excess: i64| {
        let pairs = (0..jobs.len()).flat_map(|one| (0..one).map(move |other| (one, other)));
        let edges = pairs
            .filter(|&(one, other)| transport.excess(prices, jobs[one], jobs[other]) <= most_excess)
            .map(|(one, other)| (one, other, prices.of(jobs[one], jobs[other])));
        let edges = Vec::from_iter(edges.filter(|edge| edge.2.forbidden == 0));
        steps += jobs.len() * (edges.len() + 4 * jobs.len());
        blossom(jobs, &edges).chunks_exact(2).for_each(|pair| pairing.add(pair[0], pair[1], 1));
    };
    pair_up(&mut pairing, &left, i64::MAX);
    // No cheaper pairing has a pair whose excess is above the whole of this one's. A look at the
    // pairs far below that comes first, as it is quick and lowers the bar.
    for part in [64, 8, 1] {
        loop {
            let excesses = pairing.pairs().map(|(one, other, count)| {
                transport.excess(prices, one, other).saturating_mul(count as i64)
            });
            let excess = excesses.fold(0, i64::saturating_add);
            if excess == 0 {
                break;
            }
            let (mut next, mut freed) = (pairing.clone(), Vec::new());
            for (one, other, count) in pairing.pairs() {
                next.remove(one, other, count.min(2));
                freed.extend([one, other].repeat(count.min(2)));
            }
            pair_up(&mut next, &freed, excess / part);
            if prices.total(&next) >= prices.total(&pairing) {
                break;
            }
            pairing = next;
        }
    }
    (pairing, steps)
}

/// Returns `jobs` two by two, with those that get none of the `edges` last.
fn blossom(jobs: &[Class], edges: &[(usize, usize, Cost)]) -> Vec<Class> {
    let allowed = || edges.iter().copied();
    let penalties = || allowed().map(|edge| edge.2.penalty);
    let Some((least, most)) = penalties().min().zip(penalties().max()) else {
        return jobs.to_vec();
    };
    let leaver = (most - least + 1) as f64 * (jobs.len() / 2) as f64;
    let flat = |cost: Cost| cost.leavers as f64 * leaver + (cost.penalty - least) as f64;
    let dearest = allowed().map(|edge| flat(edge.2)).fold(1.0, f64::max);
    // Weights have 32 bits, and a dual can grow by one weight for each pair on a path.
    let scale = f64::from(1 << 29) / (jobs.len() / 2 + 1) as f64 / dearest;
    let edges = allowed()
        .map(|(one, other, cost)| (one, other, 1 + ((dearest - flat(cost)) * scale) as i32));
    let mates = mwmatching::Matching::new(edges.collect()).max_cardinality().solve();
    let (mut paired, mut single) = (Vec::new(), Vec::new());
    for (place, &class) in jobs.iter().enumerate() {
        match mates.get(place).filter(|&&mate| mate != mwmatching::SENTINEL) {
            Some(&mate) if mate > place => paired.extend([class, jobs[mate]]),
            Some(_) => {}
            None => single.push(class),
        }
    }
    paired.extend(single);
    paired
}
