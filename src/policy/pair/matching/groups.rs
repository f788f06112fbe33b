//! Heuristics for three or more jobs on a node, where both aims are NP-hard.

use rand::RngExt;
use rand_chacha::ChaCha8Rng;

use super::market::{Class, Market, Members};
use super::{Audit, Group, Problem, baselines};

/// For each search. A step is about one look at one penalty.
const STEPS: usize = 40_000_000;
const TRIES_PER_JOB: usize = 200;
const MOST_ROUNDS: usize = 30;

/// A low total penalty: the greedy groups, improved by random exchanges of seats.
pub fn cheap(market: &Market, nodes: usize, random: &mut ChaCha8Rng) -> Vec<Group> {
    let mut groups = baselines::greedy(market, nodes);
    let total = |group: &Group| market.penalties_in(&market.members(group)).sum::<f64>();
    let mut totals = Vec::from_iter(groups.iter().map(total));
    let size = market.group_size;
    for _ in 0..(TRIES_PER_JOB * market.classes.len()).min(STEPS / (2 * size * size)) {
        let [one, other] = [(); 2].map(|()| random.random_range(0..groups.len()));
        let mut changed = [groups[one].clone(), groups[other].clone()];
        let [first, second] = changed.each_mut().map(|group| {
            let seat = random.random_range(0..size);
            (seat < group.len()).then(|| group.swap_remove(seat))
        });
        changed[0].extend(second);
        changed[1].extend(first);
        let after = changed.each_ref().map(total);
        if one != other && after[0] + after[1] < totals[one] + totals[other] {
            [totals[one], totals[other]] = after;
            [groups[one], groups[other]] = changed;
        }
    }
    groups
}

/// Few leavers: from two starts, leavers take the seats that they want, and the best round is kept.
pub fn steady(
    problem: &Problem<'_>,
    market: &Market,
    nodes: usize,
    random: &mut ChaCha8Rng,
) -> Vec<Group> {
    let audit_steps = market.classes.len() * market.vacancy() * market.group_size.pow(2);
    let mut best = ((usize::MAX, usize::MAX, f64::INFINITY), Vec::new());
    for mut groups in [cheap(market, nodes, random), happiest_first(market, nodes)] {
        groups.retain(|group| !group.is_empty());
        for _ in 0..(STEPS / audit_steps).clamp(1, MOST_ROUNDS) {
            let audit = Audit::new(problem, &groups);
            let total = audit.penalties.iter().flatten().sum();
            let score = (groups.len().max(nodes), audit.leavers(), total);
            if score < best.0 {
                best = (score, groups.clone());
            }
            if !let_leave(market, &audit, &mut groups) {
                break;
            }
        }
    }
    best.1
}

/// Again and again, forms the group whose worst-off job is best off. Nobody can tempt those away.
fn happiest_first(market: &Market, nodes: usize) -> Vec<Group> {
    let mut stacks = market.stacks();
    let (mut groups, mut steps) = (Vec::new(), 0);
    let mut left = market.classes.len();
    while left > 0 {
        let size = left.div_ceil(nodes.saturating_sub(groups.len()).max(1)).min(market.group_size);
        let open = Vec::from_iter((0..stacks.len()).filter(|&class| !stacks[class].is_empty()));
        let copies =
            |members: &[Class], class| members.iter().filter(|&&member| member == class).count();
        let worst = |members: &Members| market.penalties_in(members).fold(f64::MIN, f64::max);
        let grown = |members: &Members| {
            let spare = open.iter().filter(|&&class| stacks[class].len() > copies(members, class));
            let larger = spare.map(|&class| members.iter().copied().chain([class]).collect());
            let rated = larger.map(|members: Members| (worst(&members), members));
            rated.min_by(|one, other| one.0.total_cmp(&other.0)).map(|(_, members)| members)
        };
        let founders = if steps < STEPS { &open[..] } else { &open[..1] };
        steps += founders.len() * open.len() * size.pow(3);
        let founded = founders.iter().filter_map(|&class| {
            std::iter::successors(Some(Members::from_slice(&[class])), grown).take(size).last()
        });
        let members = founded.min_by(|one, other| worst(one).total_cmp(&worst(other)));
        let members = members.expect("some job is left");
        // Enough jobs must stay for the remaining nodes, so the size is reconsidered in time.
        let at_this_size = left.saturating_sub(nodes.saturating_sub(groups.len()) * (size - 1));
        let possible = members.iter().map(|&class| stacks[class].len() / copies(&members, class));
        for _ in 0..possible.fold(at_this_size.max(1), usize::min) {
            groups.push(members.iter().filter_map(|&class| stacks[class].pop()).collect());
            left -= members.len();
        }
    }
    baselines::mend(market, groups, nodes)
}

/// Lets each guest take its seat, with one move to a node. Whoever sat there takes the guest's.
fn let_leave(market: &Market, audit: &Audit, groups: &mut [Group]) -> bool {
    let mut nodes = vec![0; market.classes.len()];
    for (node, group) in groups.iter().enumerate() {
        group.iter().for_each(|&job| nodes[job] = node);
    }
    let mut is_changed = vec![false; groups.len()];
    for (job, departure) in audit.departures.iter().enumerate() {
        let Some(departure) = departure else { continue };
        let (guest, host) =
            if departure.is_host { (departure.with, job) } else { (job, departure.with) };
        let (from, to) = (nodes[guest], nodes[host]);
        if is_changed[from] || is_changed[to] {
            continue;
        }
        let stayers = groups[from].iter().copied().filter(|&other| other != guest);
        let old: Group = stayers.chain(departure.displaced).collect();
        if market.penalties_in(&market.members(&old)).all(f64::is_finite) {
            groups[to].retain(|other| Some(*other) != departure.displaced);
            groups[to].push(guest);
            groups[from] = old;
            (is_changed[from], is_changed[to]) = (true, true);
        }
    }
    is_changed.contains(&true)
}
