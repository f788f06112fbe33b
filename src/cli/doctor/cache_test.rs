//! `corun doctor --test-cache`: whether a partition takes effect.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use serde::Serialize;

use crate::cli::{Exit, print_report};
use crate::linux::machine::Machine;
use crate::linux::resctrl::{Resctrl, Trial, try_partition};
use crate::model::{Bytes, Uncertainty};
use crate::report::{table, words};

/// Counters are coarse, and a few lines outlast an eviction.
const OCCUPANCY_SLACK: f64 = 1.25;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    TakesEffect,
    NoEffectSeen,
    CannotTest,
}

#[derive(Serialize)]
struct Report {
    verdict: Verdict,
    cause: String,
    /// With all ways, and with the fewest.
    trials: Vec<Trial>,
}

pub fn run(json: bool) -> Result<Exit> {
    // Caught, so that the test's group is removed.
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM, SIGHUP, SIGQUIT] {
        signal_hook::flag::register(signal, stop.clone())?;
    }
    let report = match try_partition(Resctrl::locate(), &Machine::this()?, &stop) {
        Ok([all, fewest]) => {
            let (verdict, cause) = judge(&all, &fewest);
            Report { verdict, cause: cause.to_owned(), trials: vec![all, fewest] }
        }
        Err(error) => {
            Report { verdict: Verdict::CannotTest, cause: format!("{error:#}"), trials: Vec::new() }
        }
    };
    print_report(&report, json, |report| report.text())?;
    Ok(match report.verdict {
        Verdict::TakesEffect => Exit::Success,
        _ if stop.load(Ordering::Relaxed) => Exit::Interrupted,
        _ => Exit::JobFailed,
    })
}

/// Occupancy is the more direct evidence, if the walk filled more than the fewest ways can hold.
fn judge(all: &Trial, fewest: &Trial) -> (Verdict, &'static str) {
    let limit = fewest.capacity * OCCUPANCY_SLACK;
    let slowest = all.rates.iter().copied().fold(f64::INFINITY, f64::min);
    match (median_occupancy(all), median_occupancy(fewest)) {
        (Some(wide), Some(narrow)) if wide > limit && narrow <= limit => {
            (Verdict::TakesEffect, "the walk's data stayed within the ways that it was given")
        }
        (_, Some(narrow)) if narrow > limit => {
            (Verdict::NoEffectSeen, "the walk held more of the cache than its mask allows")
        }
        _ if fewest.rates.iter().all(|rate| !Uncertainty::USUAL.hides(slowest / rate)) => {
            (Verdict::TakesEffect, "the walk was slower in every round with the fewest ways")
        }
        _ => (
            Verdict::NoEffectSeen,
            "the walk was not always slower with the fewest ways\n  help: other work can hide the effect, so try again on an idle machine",
        ),
    }
}

fn median_occupancy(trial: &Trial) -> Option<Bytes> {
    let mut occupancies = trial.occupancies.clone();
    occupancies.sort_unstable();
    occupancies.get(occupancies.len() / 2).copied()
}

impl Report {
    fn text(&self) -> String {
        let verdict = match self.verdict {
            Verdict::TakesEffect => "A partition takes effect",
            Verdict::NoEffectSeen => "No effect seen",
            Verdict::CannotTest => return format!("Cannot test: {}", self.cause),
        };
        let row = |trial: &Trial| {
            let rates = || trial.rates.iter().map(|&rate| Bytes(rate as u64));
            let [slowest, fastest] = [rates().min(), rates().max()].map(Option::unwrap_or_default);
            [
                words::count(trial.ways as usize, "way"),
                trial.capacity.to_string(),
                median_occupancy(trial).map_or("unknown".to_owned(), |held| held.to_string()),
                format!("{slowest} to {fastest}"),
            ]
        };
        let header = ["MASK", "CAPACITY", "OCCUPANCY", "WALKED A SECOND"];
        format!("{}\n\n{verdict}: {}", table(header, self.trials.iter().map(row)), self.cause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn occupancy_decides_where_it_can_and_speed_only_when_clear() {
        let trial = |ways: u32, rates: [f64; 2], held: Option<u64>| Trial {
            ways,
            capacity: Bytes::mebibytes(ways.into()),
            rates: rates.to_vec(),
            occupancies: Vec::from_iter(held.map(Bytes::mebibytes)),
        };
        for (wide, narrow, rates, expected) in [
            (Some(8), Some(1), [9.0, 9.0], Verdict::TakesEffect),
            (Some(8), Some(8), [3.0, 3.0], Verdict::NoEffectSeen),
            (Some(0), Some(0), [9.0, 9.0], Verdict::NoEffectSeen),
            (Some(0), Some(0), [3.0, 3.0], Verdict::TakesEffect),
            (None, None, [3.0, 4.0], Verdict::TakesEffect),
            (None, None, [3.0, 8.9], Verdict::NoEffectSeen),
        ] {
            let (verdict, _) = judge(&trial(11, [9.0, 10.0], wide), &trial(1, rates, narrow));
            assert_eq!(verdict, expected, "{wide:?} {narrow:?} {rates:?}");
        }
    }
}
