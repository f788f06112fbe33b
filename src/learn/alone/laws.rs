//! The shapes that time may take as cores or cache ways are added.

use std::sync::LazyLock;

/// Within `0..=MOST_SERIAL`, times are positive at every width.
pub const MOST_SERIAL: f64 = 8.0;

#[derive(Clone, Copy, Debug)]
pub enum Shape {
    /// Amdahl's law with a cost for each pair of threads, so that the time turns up again at
    /// √((1 − serial) / crosstalk) cores. Cores beyond `most_threads` are not used.
    Scaling { serial: f64, crosstalk: f64, most_threads: u32 },
    /// Misses fall as a power of the cache. `stalled` is their time on one way, over all the rest.
    PowerLaw { stalled: f64, exponent: f64 },
}

impl Shape {
    /// The doubt for each e-fold beyond the largest amount measured. More cores may run into a
    /// limit that no measurement has shown yet, while more cache only helps less and less.
    pub fn drift(self) -> f64 {
        match self {
            Self::Scaling { .. } => 0.04,
            Self::PowerLaw { .. } => 0.0,
        }
    }

    /// The log time, up to a constant.
    pub fn at(self, amount: u32) -> f64 {
        match self {
            Self::Scaling { serial, crosstalk, most_threads } => {
                let threads = f64::from(amount.clamp(1, most_threads));
                (serial + (1.0 - serial) / threads + crosstalk * (threads - 1.0)).ln()
            }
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

/// A job is `scalable` if the user showed that it can use several cores. The others learn their width
/// only from variables that many programs ignore.
pub fn scaling(scalable: bool) -> &'static Law {
    static LAWS: LazyLock<[Law; 2]> = LazyLock::new(|| [0.42, 0.04].map(scaling_law));
    &LAWS[usize::from(scalable)]
}

/// `one_thread` is the share of programs that use one core, whatever they are told.
fn scaling_law(one_thread: f64) -> Law {
    const STEPS: u32 = 44;
    /// The steps are even in the log time on this many cores.
    const WIDE: f64 = 150.0;
    /// The usual serial fraction, and the log of the factor within which most programs are of it.
    const SERIAL: (f64, f64) = (0.055, 1.2);
    /// How curves end, with their odds: they go on falling, turn up again, or flatten.
    const ENDINGS: [(f64, u32, f64); 14] = [
        (0.0, u32::MAX, 0.44),
        (4e-5, u32::MAX, 0.12),
        (1.5e-4, u32::MAX, 0.11),
        (5e-4, u32::MAX, 0.08),
        (1.4e-3, u32::MAX, 0.06),
        (3.5e-3, u32::MAX, 0.045),
        (8e-3, u32::MAX, 0.035),
        (1.6e-2, u32::MAX, 0.018),
        (3e-2, u32::MAX, 0.01),
        (6e-2, u32::MAX, 0.007),
        (0.0, 16, 0.025),
        (0.0, 8, 0.025),
        (0.0, 4, 0.015),
        (0.0, 2, 0.01),
    ];
    let place = |serial: f64| (serial + 1.0 / WIDE).ln();
    let serials = (0..=STEPS).map(|step| {
        let serial =
            ((1.0 + MOST_SERIAL * WIDE).powf(f64::from(step) / f64::from(STEPS)) - 1.0) / WIDE;
        // A little room is left for anything, also for programs that more cores slow down.
        (serial, bell((place(serial) - place(SERIAL.0)) / SERIAL.1) + 0.006)
    });
    let serials = Vec::from_iter(serials);
    let total: f64 = serials.iter().map(|(_, odds)| odds).sum();
    let shapes = ENDINGS.into_iter().flat_map(|(crosstalk, most_threads, share)| {
        let share = share * (1.0 - one_thread) / total;
        let shape = move |serial| Shape::Scaling { serial, crosstalk, most_threads };
        serials.iter().map(move |&(serial, odds)| (shape(serial), odds * share))
    });
    let flat = Shape::Scaling { serial: 1.0, crosstalk: 0.0, most_threads: 1 };
    shapes.chain([(flat, one_thread)]).collect()
}

/// Most programs hardly notice the cache, and a few take several times as long on one way.
pub fn power_law() -> &'static Law {
    const EXPONENTS: [f64; 3] = [0.3, 0.6, 1.2];
    static LAW: LazyLock<Law> = LazyLock::new(|| {
        let shape = |step: u32| {
            let stalled = 0.002 * (0.11 * f64::from(step)).exp();
            let exponent = EXPONENTS[step as usize % EXPONENTS.len()];
            (Shape::PowerLaw { stalled, exponent }, bell((stalled / 0.2).ln() / 2.0))
        };
        (0..90).map(shape).collect()
    });
    &LAW
}
