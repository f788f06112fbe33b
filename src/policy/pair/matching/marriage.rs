//! Gale and Shapley's deferred acceptance, in which all free jobs of a class propose at once.

use std::collections::BTreeMap;

use super::market::Market;
use super::pairing::Pairing;
use super::{Group, Input, Verdict};

pub fn between_random_halves(input: Input<'_>) -> (Vec<Group>, Verdict) {
    input.in_pairs(|market, random| (pair(market.shuffled(random), market), Verdict::ByRule))
}

pub fn hungry_half_proposes(input: Input<'_>) -> (Vec<Group>, Verdict) {
    input.in_pairs(|market, _| (pair(market.hungriest_first(), market), Verdict::ByRule))
}

/// The first half of the seats go to proposers, in the order of `jobs`. Empty seats receive.
pub fn pair(jobs: Vec<usize>, market: &Market) -> Pairing {
    let classes = market.counts.len();
    let (mut free, mut vacancies) = (vec![0; classes], market.counts.clone());
    for &job in &jobs[..market.counts.iter().sum::<usize>() / 2] {
        free[market.classes[job]] += 1;
        vacancies[market.classes[job]] -= 1;
    }
    let preferences = Vec::from_iter((0..classes).map(|class| market.preferences(class)));
    let places = market.places(&preferences);
    let mut tried = vec![0; classes];
    // For each receiver, the proposals that it holds, by their place in its preferences.
    let mut held: Vec<BTreeMap<usize, usize>> = vec![BTreeMap::new(); classes];
    let mut waiting = Vec::from_iter(0..classes);
    while let Some(proposer) = waiting.pop() {
        while free[proposer] > 0
            && let Some(&receiver) = preferences[proposer].get(tried[proposer])
        {
            let place = places[receiver][proposer];
            let mut accepted = free[proposer].min(vacancies[receiver]);
            vacancies[receiver] -= accepted;
            if accepted == 0 {
                let Some(mut worst) =
                    held[receiver].last_entry().filter(|last| *last.key() > place)
                else {
                    tried[proposer] += 1;
                    continue;
                };
                let jilted = preferences[receiver][*worst.key()];
                accepted = free[proposer].min(*worst.get());
                *worst.get_mut() -= accepted;
                if *worst.get() == 0 {
                    worst.remove();
                }
                free[jilted] += accepted;
                waiting.push(jilted);
            }
            free[proposer] -= accepted;
            *held[receiver].entry(place).or_default() += accepted;
        }
    }
    let mut pairing = Pairing::new(classes);
    for (receiver, proposals) in held.iter().enumerate() {
        for (&place, &count) in proposals {
            pairing.add(preferences[receiver][place], receiver, count);
        }
    }
    pairing.complete(market);
    pairing
}
