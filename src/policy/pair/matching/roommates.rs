//! Irving's stable roommates, carried on to Tan's stable partition when there is no solution.
//!
//! No list is stored. An agent's list is its class's, cut off after the proposal that it holds, and
//! without those who have cut it off in turn. So memory is linear, though time is quadratic.

use super::market::{Class, Market};
use super::pairing::Pairing;
use super::{Group, Input, Verdict};

/// A job or an empty seat. Those of a class are numbered in a row, and ranked in that order.
type Agent = usize;

struct Table {
    classes: Vec<Class>,
    /// The first agent of each class.
    starts: Vec<Agent>,
    preferences: Vec<Vec<Class>>,
    places: Vec<Vec<usize>>,
    /// Whom each has proposed to.
    first: Vec<Option<Agent>>,
    /// Nobody between an agent's first and this is still on its list.
    second: Vec<Option<Agent>>,
    /// Whose proposal each holds.
    last: Vec<Option<Agent>>,
}

pub fn form(input: Input<'_>) -> (Vec<Group>, Verdict) {
    input.in_pairs(|market, _| {
        let (mut pairing, has_odd_rings) = pair(market, &market.counts);
        pairing.complete(market);
        (pairing, if has_odd_rings { Verdict::OddRings } else { Verdict::ByRule })
    })
}

/// Pairs `counts` agents of each class, and says whether there were odd rings. One agent of each
/// ring stays unpaired, as does one that nobody will have.
pub fn pair(market: &Market, counts: &[usize]) -> (Pairing, bool) {
    let mut table = Table::new(market, counts);
    table.propose();
    table.reduce();
    let (mut pairing, mut has_odd_rings) = (Pairing::new(counts.len()), false);
    for start in 0..table.classes.len() {
        let (mut ring, mut agent) = (Vec::new(), start);
        while let Some(next) = table.first[agent].take() {
            ring.push(table.classes[agent]);
            agent = next;
        }
        has_odd_rings |= ring.len() % 2 == 1;
        ring.chunks_exact(2).for_each(|pair| pairing.add(pair[0], pair[1], 1));
    }
    (pairing, has_odd_rings)
}

impl Table {
    fn new(market: &Market, counts: &[usize]) -> Self {
        let (mut classes, mut starts, mut preferences) = (Vec::new(), Vec::new(), Vec::new());
        for (class, &count) in counts.iter().enumerate() {
            starts.push(classes.len());
            classes.extend(std::iter::repeat_n(class, count));
            preferences.push(market.preferences(class));
            preferences[class].retain(|&other| counts[other] > 0);
        }
        let nobody = vec![None; classes.len()];
        let (first, second, last) = (nobody.clone(), nobody.clone(), nobody);
        let places = market.places(&preferences);
        Self { classes, starts, preferences, places, first, second, last }
    }

    fn rank(&self, agent: Agent, other: Agent) -> (usize, Agent) {
        (self.places[self.classes[agent]][self.classes[other]], other)
    }

    fn keeps(&self, agent: Agent, other: Agent) -> bool {
        self.last[agent].is_none_or(|last| self.rank(agent, other) <= self.rank(agent, last))
    }

    /// The entry of `agent`'s whole list that follows `other`, or its head.
    fn following(&self, agent: Agent, other: Option<Agent>) -> Option<Agent> {
        let place = match other {
            Some(other) if self.classes.get(other + 1) == Some(&self.classes[other]) => {
                return Some(other + 1);
            }
            Some(other) => self.rank(agent, other).0 + 1,
            None => 0,
        };
        self.preferences[self.classes[agent]].get(place).map(|&class| self.starts[class])
    }

    /// The first entry from `start` on that has not been deleted.
    fn surviving(&self, agent: Agent, start: Option<Agent>) -> Option<Agent> {
        std::iter::successors(start, |&other| self.following(agent, Some(other)))
            .take_while(|&other| self.keeps(agent, other))
            .find(|&other| other != agent && self.keeps(other, agent))
    }

    fn propose(&mut self) {
        for start in 0..self.classes.len() {
            let mut free = Some(start);
            while let Some(agent) = free {
                self.first[agent] = self.surviving(agent, self.following(agent, self.first[agent]));
                free = self.first[agent].and_then(|other| self.last[other].replace(agent));
            }
        }
        for agent in 0..self.classes.len() {
            self.second[agent] =
                self.first[agent].and_then(|first| self.following(agent, Some(first)));
        }
    }

    fn second(&mut self, agent: Agent) -> Option<Agent> {
        self.second[agent] = self.surviving(agent, self.second[agent]);
        self.second[agent]
    }

    /// Eliminates rotations until only pairs and odd rings are left.
    fn reduce(&mut self) {
        let mut steps = vec![None; self.classes.len()];
        for start in 0..self.classes.len() {
            while self.second(start).is_some() {
                let (mut path, mut agent) = (Vec::new(), start);
                let begin = loop {
                    if let Some(step) = steps[agent] {
                        break step;
                    }
                    steps[agent] = Some(path.len());
                    let second = self.second(agent).expect("the walk stays among longer lists");
                    path.push((agent, second));
                    agent = self.last[second].expect("whoever is on a list holds a proposal");
                };
                let is_odd_ring = path[begin..].iter().all(|&(agent, second)| {
                    self.last[agent] == Some(second) && steps[second] >= Some(begin)
                });
                for &(agent, second) in &path[begin..] {
                    if is_odd_ring {
                        self.second[agent] = None;
                    } else {
                        self.first[agent] = Some(second);
                        self.second[agent] = self.following(agent, Some(second));
                        self.last[second] = Some(agent);
                    }
                }
                path.iter().for_each(|&(agent, _)| steps[agent] = None);
            }
        }
    }
}
