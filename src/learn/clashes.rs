//! How likely two apps that never met are to be unable to share a node.
//!
//! That is mostly a matter of memory, so an app that clashes with some neighbours clashes with more.

use std::collections::BTreeMap;

use super::Pair;
use crate::model::Measurement;

/// How many pairs an app's record on other machines counts for.
const BORROWED_PAIRS: f64 = 2.0;
/// A smaller chance is the price of trying anything new.
const LEAST_CHANCE: f64 = 0.1;
/// The chance that a pair which clashes on one machine does so on another.
const CHANCE_ELSEWHERE: f64 = 0.6;
/// What a clash is taken to cost, as a slowdown.
const PRICE: f64 = 10.0;

/// For each app and partner, whether they clash on each machine where they met.
#[derive(Default)]
pub struct Clashes(BTreeMap<String, BTreeMap<String, BTreeMap<Option<String>, bool>>>);

impl Clashes {
    pub fn new(rows: &[&Measurement]) -> Self {
        let mut clashes = Self::default();
        let is_clash = |row: &Measurement| row.beside.len() == 1 && row.is_impossible();
        if !rows.iter().any(|row| is_clash(row)) {
            return clashes;
        }
        for row in rows.iter().filter(|row| row.seconds.is_some()) {
            let [other] = row.beside.as_slice() else { continue };
            for (app, partner) in [(&row.app, &other.app), (&other.app, &row.app)] {
                let partners = clashes.0.entry(app.clone()).or_default();
                partners
                    .entry(partner.clone())
                    .or_default()
                    .insert(row.machine.clone(), is_clash(row));
            }
        }
        clashes
    }

    /// A factor on the pair's predicted slowdown. It is 1 for a pair that has met on this machine.
    pub fn caution(&self, pair: Pair<'_>) -> f64 {
        let is_here =
            |machine: &Option<String>| machine.is_none() || machine.as_deref() == pair.machine;
        let meetings = || {
            self.0
                .get(pair.victim)
                .and_then(|partners| partners.get(pair.neighbour))
                .into_iter()
                .flatten()
        };
        if meetings().any(|(machine, _)| is_here(machine)) {
            return 1.0;
        }
        let rate = |app: &str| {
            // Clashes and meetings: elsewhere, and here.
            let mut counts = [(0.0, 1.0), (0.0, 0.0)];
            for (machine, &clashed) in
                self.0.get(app).into_iter().flat_map(BTreeMap::values).flatten()
            {
                let (clashes, met) = &mut counts[usize::from(is_here(machine))];
                (*clashes, *met) = (*clashes + f64::from(u8::from(clashed)), *met + 1.0);
            }
            let [elsewhere, here] = counts;
            (here.0 + BORROWED_PAIRS * elsewhere.0 / elsewhere.1) / (here.1 + BORROWED_PAIRS)
        };
        let seen = if meetings().any(|(_, &clashed)| clashed) { CHANCE_ELSEWHERE } else { 0.0 };
        let chance = (1.0 - (1.0 - rate(pair.victim)) * (1.0 - rate(pair.neighbour))).max(seen);
        PRICE.powf((chance - LEAST_CHANCE).max(0.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Neighbour, Seconds};

    #[test]
    fn only_an_app_that_has_clashed_calls_for_caution() {
        let row = |(app, other, seconds): (&str, &str, f64)| Measurement {
            app: app.to_owned(),
            beside: vec![Neighbour { app: other.to_owned(), presence: 1.0 }],
            seconds: Some(Seconds(seconds)),
            ..Measurement::default()
        };
        let rows = [
            ("huge", "a", f64::INFINITY),
            ("b", "huge", f64::INFINITY),
            ("huge", "c", 1.0),
            ("c", "d", 1.0),
        ]
        .map(row);
        let clashes = Clashes::new(&Vec::from_iter(&rows));
        let caution =
            |victim, neighbour| clashes.caution(Pair { victim, neighbour, machine: None });
        assert!(caution("d", "huge") > 1.5);
        assert_eq!([caution("c", "huge"), caution("d", "e")], [1.0, 1.0]);
    }
}
