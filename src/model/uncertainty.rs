//! What "within the noise" means, for every policy and for the learner.

/// The standard deviation of a log time, or of the log of a ratio of times.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Uncertainty(pub f64);

impl Uncertainty {
    /// One run's, on a machine that others use too. It holds wherever repeats have shown no other.
    pub const USUAL: Self = Self(0.05);
    /// That of a time that the user stated.
    pub const NONE: Self = Self(0.0);
    /// A smaller effect does not count, however sure it is.
    pub const LEAST_EFFECT: f64 = 0.03;
    /// A learned effect counts once it is this many deviations from none. A batch has many pairs, so
    /// the usual two would let one through by chance.
    pub const CONFIDENCE: f64 = 2.5;

    /// That of the sum of several like times, whose errors partly cancel.
    pub fn of_sum(parts: impl ExactSizeIterator<Item = Self>) -> Self {
        let count = parts.len().max(1) as f64;
        Self(parts.map(|part| part.0.powi(2)).sum::<f64>().sqrt() / count)
    }

    /// The part of a time that a choice has to gain. One deviation is enough, since the choice is
    /// between two plans that are both expected to work.
    pub fn margin(self) -> f64 {
        self.0.max(Self::LEAST_EFFECT)
    }

    /// Whether a speed-up by this factor is within the noise.
    pub fn hides(self, gain: f64) -> bool {
        gain < 1.0 + self.margin()
    }

    /// The log effect that measurements have to exceed before the model takes it as a fact.
    pub fn least_credible(self) -> f64 {
        Self(Self::CONFIDENCE * self.0).margin()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gain_must_exceed_the_uncertainty_which_shrinks_in_a_sum() {
        let noisy = Uncertainty(0.2);
        let of_four = Uncertainty::of_sum([noisy; 4].into_iter());
        assert!(noisy.hides(1.15) && !of_four.hides(1.15) && of_four.hides(1.09));
        assert!(Uncertainty::NONE.hides(1.02) && !Uncertainty::NONE.hides(1.04));
    }
}
