//! What the measurements of one curve say of it. `plan`, `run` and `predict` all read this.
//!
//! A curve is a law's shape plus a random walk in the logarithm of cores or ways. So it passes near
//! each measurement, follows the law in between, and grows less sure with distance. Every shape is
//! tried with every texture of walk, and weighed by how well it explains the measurements.

use nalgebra::{DMatrix, DVector};

use super::laws::{Law, Shape};
use super::odds::{Guess, Odds, TEXTURES, Texture, draw, mixture, mixture_by_speed, normalised};
use crate::learn::Belief;
use crate::learn::completion::Noise;
use crate::model::load_likelihood;

/// The work grows as the cube of the points, and more would add little.
pub const MOST_POINTS: usize = 64;
/// Up to so many points, a run is assumed to be off by no more than this deviation.
const FEW_POINTS: (usize, f64) = (6, 0.03);
/// The variance of a curve's level about its first point: large enough to say nothing.
const ANY_LEVEL: f64 = 25.0;

#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub amount: u32,
    pub log_seconds: f64,
    pub runs: f64,
    /// Beyond the noise of those runs.
    pub variance: f64,
}

/// All that was measured of one curve.
pub struct Readings {
    /// In order of amount. There is at least one.
    pub points: Vec<Point>,
    /// Further covariance of the points, where they were timed on different jobs.
    pub covariance: Option<DMatrix<f64>>,
    /// Widths, and the cores that runs kept busy there.
    pub loads: Vec<(u32, f64)>,
    /// What repeated runs show of the noise, with nothing assumed.
    pub repeats: Noise,
}

impl Readings {
    pub fn new(points: Vec<Point>, repeats: Noise) -> Self {
        Self { points: thinned(points), covariance: None, loads: Vec::new(), repeats }
    }

    fn noise(&self, texture: Texture) -> f64 {
        Noise { deviation: texture.noise, ..Noise::ASSUMED }.pooled(self.repeats).deviation
    }

    /// The covariance of the walk at `amount` with that at each point.
    fn kinship(&self, texture: Texture, amount: u32) -> DVector<f64> {
        let each = self.points.iter().map(|point| walk(texture, amount.min(point.amount)));
        DVector::from_iterator(self.points.len(), each)
    }

    /// The matrix that makes the points' distances from a shape independent, with a variance of 1.
    fn whitener(&self, texture: Texture) -> DMatrix<f64> {
        let count = self.points.len();
        // A few points cannot tell noise from shape, so unless repeats differ they are taken at their word.
        let most = if count <= FEW_POINTS.0 { FEW_POINTS.1 } else { f64::INFINITY };
        let noise = self.noise(Texture { noise: texture.noise.min(most), ..texture });
        let mut covariance = self.covariance.clone().unwrap_or(DMatrix::zeros(count, count));
        for (index, point) in self.points.iter().enumerate() {
            let mut column = covariance.column_mut(index);
            column += self.kinship(texture, point.amount);
            // The least variance keeps the matrix regular when repeats agree exactly.
            column[index] += (noise.powi(2) / point.runs + point.variance).max(1e-8);
        }
        let identity = DMatrix::identity(count, count);
        let factor = covariance.cholesky().map(|cholesky| cholesky.l());
        factor.and_then(|factor| factor.solve_lower_triangular(&identity)).unwrap_or(identity)
    }

    /// The shape's level at the first point, and each point's distance from it on that level.
    fn distances(&self, shape: Shape) -> (f64, impl Iterator<Item = f64>) {
        let distance = move |point: &Point| point.log_seconds - shape.at(point.amount);
        let level = distance(&self.points[0]);
        (level, self.points.iter().map(move |point| distance(point) - level))
    }

    /// The odds after these readings, from those `before`.
    pub fn weigh(&self, law: &Law, before: &Odds) -> Odds {
        let distances = law.iter().flat_map(|&(shape, _)| self.distances(shape).1);
        let distances = DMatrix::from_iterator(self.points.len(), law.len(), distances);
        let by_load = |&(shape, _): &(Shape, f64)| {
            let each = self.loads.iter().map(|&(width, load)| {
                load_likelihood(load, f64::from(width), (shape.at(1) - shape.at(width)).exp()).ln()
            });
            // The loads of one program err together, so many count for little more than one.
            each.sum::<f64>() / (self.loads.len().max(1) as f64).sqrt()
        };
        let mut fits =
            Vec::from_iter(law.iter().flat_map(|shape| [by_load(shape); TEXTURES.len()]));
        for (index, texture) in TEXTURES.into_iter().enumerate() {
            let whitener = self.whitener(texture);
            let sharpness: f64 = whitener.diagonal().iter().map(|scale| scale.ln()).sum();
            let errors = whitener * &distances;
            for (shape, errors) in errors.as_slice().chunks(self.points.len()).enumerate() {
                let squares: f64 = errors.iter().map(|error| error * error).sum();
                fits[shape * TEXTURES.len() + index] += sharpness - squares / 2.0;
            }
        }
        let best = fits.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        normalised(fits.iter().zip(before).map(|(fit, odds)| (fit - best).exp() * odds).collect())
    }
}

/// At most [`MOST_POINTS`] of `items`, evenly spread, with the first and the last.
pub fn thinned<Item: Copy>(items: Vec<Item>) -> Vec<Item> {
    if items.len() <= MOST_POINTS {
        return items;
    }
    (0..MOST_POINTS).map(|place| items[place * (items.len() - 1) / (MOST_POINTS - 1)]).collect()
}

/// The variance that the level and the walk have gathered by `amount`.
fn walk(texture: Texture, amount: u32) -> f64 {
    ANY_LEVEL + texture.roughness.powi(2) * f64::from(amount.max(1)).ln()
}

pub struct Posterior {
    readings: Readings,
    /// For each texture.
    whiteners: Vec<DMatrix<f64>>,
    draws: Vec<Draw>,
}

/// One of the equally likely curves.
struct Draw {
    shape: Shape,
    texture: usize,
    level: f64,
    /// The points' distances from the shape, whitened.
    errors: DVector<f64>,
}

impl Posterior {
    pub fn new(law: &Law, before: &Odds, readings: Readings) -> Self {
        let whiteners = Vec::from_iter(TEXTURES.map(|texture| readings.whitener(texture)));
        let settle = |Guess { shape, texture }| {
            let (level, distances) = readings.distances(law[shape].0);
            let distances = DVector::from_iterator(readings.points.len(), distances);
            Draw { shape: law[shape].0, texture, level, errors: &whiteners[texture] * distances }
        };
        let draws = draw(&readings.weigh(law, before)).into_iter().map(settle).collect();
        Self { readings, whiteners, draws }
    }

    /// The true log time at `amount`, on each of the equally likely curves.
    pub fn draws_at(&self, amount: u32) -> Vec<Belief> {
        let points = &self.readings.points;
        let beyond = (f64::from(amount) / f64::from(points[points.len() - 1].amount)).ln().max(0.0);
        let pull = |(texture, whitener): (Texture, &DMatrix<f64>)| {
            let pull = whitener * self.readings.kinship(texture, amount);
            (walk(texture, amount) - pull.norm_squared(), pull)
        };
        let pulls = Vec::from_iter(TEXTURES.into_iter().zip(&self.whiteners).map(pull));
        let belief = |draw: &Draw| {
            let (variance, pull) = &pulls[draw.texture];
            let mean = draw.level + draw.shape.at(amount) + pull.dot(&draw.errors);
            Belief::with_variance(mean, *variance).widened(draw.shape.drift() * beyond)
        };
        self.draws.iter().map(belief).collect()
    }

    /// The log time of one more run.
    pub fn at(&self, amount: u32) -> Belief {
        let with_noise = |(belief, draw): (Belief, &Draw)| {
            belief.widened(self.readings.noise(TEXTURES[draw.texture]))
        };
        let draws = self.draws_at(amount).into_iter().zip(&self.draws);
        self.combine(&Vec::from_iter(draws.map(with_noise)))
    }

    /// What the `draws` at one amount come to. A single point says nothing of the shape, which is then
    /// the assumed one wherever that point lies. Counting by speed would bend it down on both sides.
    pub fn combine(&self, draws: &[Belief]) -> Belief {
        if self.readings.points.len() > 1 { mixture_by_speed(draws) } else { mixture(draws) }
    }

    /// The log time by the law alone, up to a constant.
    pub fn law_at(&self, amount: u32) -> f64 {
        let each = self.draws.iter().map(|draw| Belief::exactly(draw.shape.at(amount)));
        self.combine(&Vec::from_iter(each)).mean
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn between_exact_points_the_walk_is_a_brownian_bridge() {
        let law = vec![(Shape::PowerLaw { stalled: 0.0, exponent: 1.0 }, 1.0)];
        let rough = 5;
        let odds = Vec::from_iter((0..TEXTURES.len()).map(|index| f64::from(index == rough)));
        let point = |(amount, log_seconds)| Point { amount, log_seconds, runs: 1e9, variance: 0.0 };
        let readings = Readings::new([(1, 1.0), (16, 1.2)].map(point).into(), Noise::ASSUMED);
        let belief = Posterior::new(&law, &odds, readings).draws_at(2)[0];
        assert!((belief.mean - 1.05).abs() < 1e-6);
        let variance = TEXTURES[rough].roughness.powi(2) * 2_f64.ln() * 3.0 / 4.0;
        assert!((belief.variance() - variance).abs() < 1e-6);
    }
}
