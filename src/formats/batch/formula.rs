//! The `model` table of a job, which states its time as a formula.

use crate::formats::InputError;
use crate::formats::toml_file::{Entry, Schema, set};
use crate::model::{Bytes, CacheLaw, Curve, Formula, Misses, Seconds};

#[derive(Default, PartialEq)]
struct Stated {
    seconds: Option<Seconds>,
    serial: Option<f64>,
    misses: StatedMisses,
    offset: Option<f64>,
    slope: Option<f64>,
}

#[derive(Default, PartialEq)]
struct StatedMisses {
    accesses: Option<f64>,
    miss_rate: Option<f64>,
    measured_with: Option<Bytes>,
    footprint: Option<Bytes>,
    exponent: Option<f64>,
    hit_cost: Option<f64>,
    miss_cost: Option<f64>,
}

/// The synonyms are the symbols of the papers.
const SCHEMA: Schema<Stated> = Schema {
    place: "`model`, as in model = { seconds = 100, serial = 0.1 }",
    keys: &[
        ("seconds", "100", |entry, model| set(&mut model.seconds, entry.seconds())),
        ("serial", "0.1", |entry, model| set(&mut model.serial, entry.fraction())),
        ("accesses", "0.5", |entry, model| set(&mut model.misses.accesses, entry.at_least(0.0))),
        ("miss_rate", "0.01", |entry, model| set(&mut model.misses.miss_rate, entry.fraction())),
        ("measured_with", r#""40MB""#, |entry, model| {
            set(&mut model.misses.measured_with, entry.bytes())
        }),
        ("footprint", r#""2G""#, |entry, model| set(&mut model.misses.footprint, entry.bytes())),
        ("exponent", "0.5", |entry, model| set(&mut model.misses.exponent, entry.positive())),
        ("hit_cost", "0.17", |entry, model| set(&mut model.misses.hit_cost, entry.at_least(0.0))),
        ("miss_cost", "1", |entry, model| set(&mut model.misses.miss_cost, entry.at_least(0.0))),
        ("offset", "-0.04", |entry, model| set(&mut model.offset, entry.at_least(-0.99))),
        ("slope", "0.05", |entry, model| set(&mut model.slope, entry.at_least(0.0))),
    ],
    synonyms: &[
        ("seconds", &["w", "work", "operations", "Tseq", "tseq", "time"]),
        ("serial", &["s", "sequential", "sequential_fraction", "serial_fraction"]),
        ("accesses", &["f"]),
        ("miss_rate", &["m0", "d"]),
        ("measured_with", &["C0", "c0"]),
        ("exponent", &["alpha"]),
        ("hit_cost", &["ls"]),
        ("miss_cost", &["ll"]),
        ("offset", &["a"]),
        ("slope", &["b"]),
    ],
};

pub fn read(table: Entry) -> Result<Formula, InputError> {
    let mut stated = Stated::default();
    SCHEMA.apply(table, &mut stated)?;
    let Stated { seconds, serial, misses, offset, slope } = stated;
    let missing = |key, example| table.missing("`model`", key, example);
    let law = match (misses != StatedMisses::default(), offset.or(slope).is_some()) {
        (true, true) => {
            return Err(table.origin().error(
                "`model` mixes two laws of the cache",
                "give `accesses` and `miss_rate`, or else `offset` and `slope`",
            ));
        }
        (true, false) => Some(CacheLaw::Misses(Misses {
            accesses: misses.accesses.ok_or_else(|| missing("accesses", "0.5"))?,
            miss_rate: misses.miss_rate.ok_or_else(|| missing("miss_rate", "0.01"))?,
            measured_with: misses.measured_with,
            footprint: misses.footprint,
            exponent: misses.exponent.unwrap_or(0.5),
            hit_cost: misses.hit_cost.unwrap_or(0.17),
            miss_cost: misses.miss_cost.unwrap_or(1.0),
        })),
        (false, true) => Some(CacheLaw::Fitted {
            offset: offset.unwrap_or_default(),
            slope: slope.ok_or_else(|| missing("slope", "0.05"))?,
        }),
        (false, false) => None,
    };
    let seconds = seconds.ok_or_else(|| missing("seconds", "100"))?;
    Ok(Formula { scaling: Curve::amdahl(seconds, serial.unwrap_or_default()), law })
}
