//! A job's inner structure, as Feitelson and Rudolph (1998) describe it: units of work, in phases
//! between barriers. They prescribe no distributions. Ours is the gamma, which is never negative
//! and takes any mean and deviation.

mod parameters;
mod phase;
#[cfg(test)]
mod tests;

use rand::{Rng, RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::Gamma;

pub use self::parameters::{Flaw, Parameters};
use self::parameters::{MOST_EQUAL_UNITS, MOST_VARYING_UNITS, SHORTEST_UNIT};
pub use self::phase::Phase;
use super::{Cores, Seconds, Widths};

/// [`Parameters`] that agree with each other and are within the limits.
#[derive(Clone, Debug, PartialEq)]
pub struct Structure(Parameters);

impl Structure {
    pub fn new(parameters: Parameters) -> Result<Self, Flaw> {
        parameters.check().map(|()| Self(parameters))
    }

    pub fn parameters(&self) -> &Parameters {
        &self.0
    }

    pub fn widths(&self) -> Widths {
        let (fewest, most) = self.0.cores();
        Widths::Range(fewest, most)
    }

    /// The phases between barriers, the same for the same seed, in the simulator and in the real
    /// program. There is at least one.
    pub fn phases(&self) -> Vec<Phase> {
        let parameters = &self.0;
        let mut random = ChaCha8Rng::seed_from_u64(parameters.seed);
        let (fewest, most) = parameters.barriers();
        let count = 1 + if fewest == most { most } else { random.random_range(fewest..=most) };
        let spread = parameters.unit_time_deviation.0;
        // The means are within the limit, but a draw from the far tail need not be.
        let mut units_left = if spread > 0.0 { MOST_VARYING_UNITS } else { MOST_EQUAL_UNITS };
        let phase = |index| {
            let mean = parameters.mean_units(index, count);
            let drawn = Spread::new(mean, parameters.phase_units_deviation).draw(&mut random);
            let units = (drawn.round() as u64).min(units_left).max(1);
            units_left = units_left.saturating_sub(units);
            let time = parameters.mean_time(index);
            if spread == 0.0 {
                return Phase::Equal { units, time };
            }
            let times = Spread::new(time.0, spread);
            let draw = |_| Seconds(times.draw(&mut random)).max(SHORTEST_UNIT);
            Phase::Varying((0..units).map(draw).collect())
        };
        (0..count).map(phase).collect()
    }

    /// Its time on free cores.
    pub fn seconds(&self, threads: Cores) -> Seconds {
        self.phases().iter().map(|phase| phase.seconds(threads)).sum()
    }

    /// The time of all units, by the means: what can be known without the seed.
    pub fn expected_work(&self) -> Seconds {
        Seconds(self.0.expected_sum(|index| self.0.mean_time(index).0))
    }
}

/// A gamma distribution by its mean and deviation, which may be zero.
struct Spread {
    mean: f64,
    gamma: Option<Gamma<f64>>,
}

impl Spread {
    fn new(mean: f64, deviation: f64) -> Self {
        let shape = (mean / deviation).powi(2);
        let gamma = shape.is_finite().then(|| Gamma::new(shape, mean / shape).ok()).flatten();
        Self { mean, gamma }
    }

    fn draw(&self, random: &mut impl Rng) -> f64 {
        self.gamma.map_or(self.mean, |gamma| random.sample(gamma))
    }
}
