//! The methods that ask nobody's preference, for groups of any size.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};

use super::market::{Market, Members};
use super::{Group, Input, Verdict};

pub fn in_turn(input: Input<'_>) -> (Vec<Group>, Verdict) {
    (greedy(&input.market, input.nodes), Verdict::ByRule)
}

/// Each job in turn goes where it adds least to the total penalty.
pub fn greedy(market: &Market, nodes: usize) -> Vec<Group> {
    let mut floor = Floor::new(market, vec![Group::new(); nodes]);
    (0..market.classes.len()).for_each(|job| floor.seat_or_add_node(job));
    floor.groups
}

/// The hungriest job goes with the least hungry, and so on inward.
pub fn complementary(Input { market, nodes, .. }: Input<'_>) -> (Vec<Group>, Verdict) {
    (deal(&market, &market.hungriest_first(), nodes), Verdict::ByRule)
}

pub fn random(Input { market, nodes, mut random, .. }: Input<'_>) -> (Vec<Group>, Verdict) {
    (deal(&market, &market.shuffled(&mut random), nodes), Verdict::ByRule)
}

/// Along the nodes, and back again.
fn deal(market: &Market, jobs: &[usize], nodes: usize) -> Vec<Group> {
    let mut groups = vec![Group::new(); nodes];
    for (&job, node) in jobs.iter().zip((0..nodes).chain((0..nodes).rev()).cycle()) {
        groups[node].push(job);
    }
    mend(market, groups, nodes)
}

/// Moves each job that cannot share its node to the best free seat, or else to a further node.
pub fn mend(market: &Market, mut groups: Vec<Group>, nodes: usize) -> Vec<Group> {
    let mut evicted = Vec::new();
    for group in &mut groups {
        for job in std::mem::take(group) {
            let fits =
                |&other: &usize| market.can_share(market.classes[job], market.classes[other]);
            if group.iter().all(fits) { group.push(job) } else { evicted.push(job) }
        }
    }
    if evicted.is_empty() {
        return groups;
    }
    groups.resize(nodes.max(groups.len()), Group::new());
    let mut floor = Floor::new(market, groups);
    evicted.into_iter().for_each(|job| floor.seat_or_add_node(job));
    floor.groups
}

/// Gives free seats to those of `jobs` that can take them.
pub fn fill(market: &Market, groups: &mut Vec<Group>, jobs: &[usize]) {
    let mut floor = Floor::new(market, std::mem::take(groups));
    for &job in jobs {
        floor.seat(job);
    }
    *groups = floor.groups;
}

/// Nodes with a free seat, filed by who is on them, so that a job need not look at each.
struct Floor<'market> {
    market: &'market Market,
    groups: Vec<Group>,
    numbers: BTreeMap<Members, usize>,
    kinds: Vec<Kind>,
    /// For each class, the kinds by what a job would add there. Some may have no node left.
    choices: Vec<BinaryHeap<Reverse<(i64, usize)>>>,
}

struct Kind {
    nodes: VecDeque<usize>,
    /// The classes whose choices lack this kind.
    unlisted: Vec<usize>,
}

impl<'market> Floor<'market> {
    fn new(market: &'market Market, groups: Vec<Group>) -> Self {
        let choices = vec![BinaryHeap::new(); market.vacancy()];
        let mut floor =
            Self { market, groups, numbers: BTreeMap::new(), kinds: Vec::new(), choices };
        (0..floor.groups.len()).for_each(|node| floor.file(node));
        floor
    }

    fn file(&mut self, node: usize) {
        const PARTS: f64 = 1e12;
        let market = self.market;
        let mut members = market.members(&self.groups[node]);
        if members.len() >= market.group_size {
            return;
        }
        members.sort_unstable();
        let number = *self.numbers.entry(members.clone()).or_insert_with(|| {
            let unlisted = Vec::from_iter(0..market.vacancy());
            self.kinds.push(Kind { nodes: VecDeque::new(), unlisted });
            self.kinds.len() - 1
        });
        self.kinds[number].nodes.push_back(node);
        let before: f64 = market.penalties_in(&members).sum();
        for class in std::mem::take(&mut self.kinds[number].unlisted) {
            members.push(class);
            let added = market.penalties_in(&members).sum::<f64>() - before;
            members.pop();
            if added.is_finite() {
                self.choices[class].push(Reverse(((added * PARTS) as i64, number)));
            }
        }
    }

    fn seat(&mut self, job: usize) -> bool {
        let class = self.market.classes[job];
        while let Some(&Reverse((_, number))) = self.choices[class].peek() {
            if let Some(node) = self.kinds[number].nodes.pop_front() {
                self.groups[node].push(job);
                self.file(node);
                return true;
            }
            self.choices[class].pop();
            self.kinds[number].unlisted.push(class);
        }
        false
    }

    fn seat_or_add_node(&mut self, job: usize) {
        if !self.seat(job) {
            self.groups.push(Group::from_slice(&[job]));
            self.file(self.groups.len() - 1);
        }
    }
}
