//! Weights over the guesses at a curve: every shape of a law, with every texture.

use super::laws::Law;
use crate::learn::Belief;
use crate::learn::statistics::mean;

/// How a curve strays from its law.
#[derive(Clone, Copy)]
pub struct Texture {
    /// The deviation that its walk gathers while the amount grows e-fold.
    pub roughness: f64,
    /// The deviation of one run, unless repeats show another.
    pub noise: f64,
    pub odds: f64,
}

const fn texture(roughness: f64, noise: f64, odds: f64) -> Texture {
    Texture { roughness, noise, odds }
}

pub const TEXTURES: [Texture; 9] = [
    texture(0.002, 0.001, 0.5),
    texture(0.006, 0.003, 1.0),
    texture(0.015, 0.008, 2.0),
    texture(0.04, 0.02, 3.0),
    texture(0.1, 0.05, 2.0),
    texture(0.3, 0.15, 1.0),
    // Curves that keep to their law, measured on a noisy machine.
    texture(0.004, 0.015, 1.0),
    texture(0.01, 0.04, 1.0),
    texture(0.02, 0.1, 0.5),
];
/// So many guesses stand for all.
const DRAWS: usize = 64;

/// A weight for each shape with each texture, the texture changing fastest.
pub type Odds = Vec<f64>;

/// The positions of a shape in its law, and of a texture in [`TEXTURES`].
#[derive(Clone, Copy, PartialEq)]
pub struct Guess {
    pub shape: usize,
    pub texture: usize,
}

/// Before anything is measured.
pub fn assumed(law: &Law) -> Odds {
    let odds = law.iter().flat_map(|(_, odds)| TEXTURES.map(|texture| odds * texture.odds));
    normalised(odds.collect())
}

/// Guesses at even steps through the odds, so that each is as likely as any other.
pub fn draw(odds: &Odds) -> Vec<Guess> {
    let (mut guesses, mut reached) = (Vec::with_capacity(DRAWS), 0.0);
    for (index, weight) in odds.iter().enumerate() {
        reached += weight * DRAWS as f64;
        while guesses.len() as f64 + 0.5 < reached {
            guesses.push(Guess { shape: index / TEXTURES.len(), texture: index % TEXTURES.len() });
        }
    }
    guesses
}

pub fn normalised(mut odds: Odds) -> Odds {
    let total: f64 = odds.iter().sum();
    odds.iter_mut().for_each(|odds| *odds /= total);
    odds
}

/// Another curve will be like this one, but not the same.
pub fn blurred(odds: &Odds) -> Odds {
    const REACH: usize = 4;
    let around = |index: usize| {
        let near = (0..=2 * REACH).filter_map(|offset| {
            let other = (index + offset * TEXTURES.len()).checked_sub(REACH * TEXTURES.len())?;
            Some(odds.get(other)? * (REACH + 1 - offset.abs_diff(REACH)) as f64)
        });
        near.sum()
    };
    normalised((0..odds.len()).map(around).collect())
}

/// What equally likely beliefs come to. Its centre is that of their middle half, because the few that
/// foresee a collapse should widen it and not move it.
pub fn mixture(beliefs: &[Belief]) -> Belief {
    weighted_mixture(beliefs, |_| 1.0)
}

/// As [`mixture`], where each belief counts by its speed. That makes the relative error of the centre least.
pub fn mixture_by_speed(beliefs: &[Belief]) -> Belief {
    weighted_mixture(beliefs, |above_least| (-above_least).exp())
}

fn weighted_mixture(beliefs: &[Belief], weight: impl Fn(f64) -> f64) -> Belief {
    let mut means = Vec::from_iter(beliefs.iter().map(|belief| belief.mean));
    means.sort_unstable_by(f64::total_cmp);
    let weights = Vec::from_iter(means.iter().map(|mean| weight(mean - means[0])));
    let (total, mut passed, mut centre) = (weights.iter().sum::<f64>(), 0.0_f64, 0.0);
    for (mean, weight) in means.iter().zip(weights) {
        let before = passed;
        passed += weight / total;
        centre += 2.0 * mean * (passed.clamp(0.25, 0.75) - before.clamp(0.25, 0.75));
    }
    let squares = beliefs.iter().map(|belief| (belief.mean - centre).powi(2) + belief.variance());
    Belief::with_variance(centre, mean(squares))
}
