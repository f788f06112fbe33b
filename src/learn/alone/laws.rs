//! The shapes that time may take as cores or cache ways are added.

use crate::learn::history::log_amdahl;
use crate::learn::serial::{DOUBT, MOST_SERIAL, stretch};
use crate::model::{Cores, assumed_serial_fraction};

#[derive(Clone, Copy, Debug)]
pub enum Shape {
    Amdahl {
        serial: f64,
    },
    /// Misses fall as a power of the cache. `stalled` is their time on one way, over all the rest.
    PowerLaw {
        stalled: f64,
        exponent: f64,
    },
}

impl Shape {
    /// The doubt for each e-fold beyond the largest amount measured. More cores may run into a
    /// limit that no measurement has shown yet, while more cache only helps less and less.
    pub fn drift(self) -> f64 {
        match self {
            Self::Amdahl { .. } => 0.06,
            Self::PowerLaw { .. } => 0.0,
        }
    }

    /// The log time, up to a constant.
    pub fn at(self, amount: u32) -> f64 {
        match self {
            Self::Amdahl { serial } => log_amdahl(serial, Cores(amount)),
            Self::PowerLaw { stalled, exponent } => {
                (stalled * f64::from(amount).powf(-exponent)).ln_1p()
            }
        }
    }
}

/// Shapes with their odds before anything is measured. Those that are alike stand together.
pub type Law = Vec<(Shape, f64)>;

fn bell(distance: f64) -> f64 {
    (-distance * distance / 2.0).exp()
}

/// With the assumption that `run` starts from, and a little room for anything else.
pub fn amdahl() -> Law {
    const STEPS: u32 = 80;
    /// The steps are even in the log time on this many cores.
    const WIDE: f64 = 100.0;
    let usual = stretch(assumed_serial_fraction(true));
    let shape = |step: u32| {
        let serial =
            ((1.0 + MOST_SERIAL * WIDE).powf(f64::from(step) / f64::from(STEPS)) - 1.0) / WIDE;
        let width = stretch(serial * 1.01 + 0.01 / WIDE) - stretch(serial);
        (Shape::Amdahl { serial }, width * (bell((stretch(serial) - usual) / DOUBT) + 0.03))
    };
    let mut law: Law = (0..=STEPS).map(shape).collect();
    // Many programs simply have one thread.
    let one_thread =
        (Shape::Amdahl { serial: 1.0 }, 0.1 * law.iter().map(|(_, odds)| odds).sum::<f64>());
    let scales = |(shape, _): &(Shape, f64)| shape.at(2) < 0.0;
    law.insert(law.partition_point(scales), one_thread);
    law
}

/// Most programs hardly notice the cache, and a few take several times as long on one way.
pub fn power_law() -> Law {
    const EXPONENTS: [f64; 3] = [0.3, 0.6, 1.2];
    let shape = |step: u32| {
        let stalled = 0.002 * (0.11 * f64::from(step)).exp();
        let exponent = EXPONENTS[step as usize % EXPONENTS.len()];
        (Shape::PowerLaw { stalled, exponent }, bell((stalled / 0.2).ln() / 2.0))
    };
    (0..90).map(shape).collect()
}
