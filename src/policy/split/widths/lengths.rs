//! How long an app's new jobs may be, relative to what their sizes suggest.
//!
//! Their log lengths follow a logistic law, whose centre and spread are both in doubt. The jobs that
//! end first are the short ones, so those that still run count too: each is at least as long as it has run.

use crate::model::Sizes;

/// The deviations that the log lengths of an app's jobs may have.
const DEVIATIONS: [f64; 7] = [0.04, 0.1, 0.2, 0.4, 0.7, 1.0, 1.4];
/// The scale of a logistic law whose deviation is 1.
const SCALE: f64 = 0.551;
/// How far, in log time, an app that was never timed may be from the guess at it.
const STRANGENESS: f64 = 0.8;

/// What tells an app's jobs apart before they run.
#[derive(Clone, Copy, PartialEq)]
pub enum Clue {
    Work,
    Input,
    None,
}

impl Clue {
    /// For each of [`DEVIATIONS`].
    fn odds(self) -> [f64; DEVIATIONS.len()] {
        match self {
            Self::Work => [0.15, 0.3, 0.35, 0.14, 0.04, 0.015, 0.005],
            Self::Input => [0.1, 0.2, 0.28, 0.2, 0.12, 0.07, 0.03],
            Self::None => [0.15, 0.12, 0.13, 0.15, 0.2, 0.18, 0.07],
        }
    }
}

/// One law of log lengths.
#[derive(Clone, Copy, Debug)]
pub struct Spread {
    pub centre: f64,
    pub deviation: f64,
}

impl Spread {
    /// The log length that the `part` of the jobs longer than `least` stay below.
    pub fn quantile(self, part: f64, least: f64) -> f64 {
        let scale = self.deviation * SCALE;
        let longer = logistic((self.centre - least) / scale) * (1.0 - part);
        let length = self.centre + scale * ((1.0 - longer) / longer).ln();
        if length.is_finite() { length.max(least) } else { least + scale }
    }
}

fn logistic(value: f64) -> f64 {
    1.0 / (1.0 + (-value).exp())
}

/// For each of [`DEVIATIONS`]: its odds, and the law of the centre if it holds.
pub struct Lengths([(f64, Spread); DEVIATIONS.len()]);

impl Lengths {
    /// `running` has the log length that each running job has reached.
    pub fn new(ended: Sizes, running: &[f64], clue: Clue) -> Self {
        let fits = DEVIATIONS.map(|deviation| {
            let (doubt, fit) = match ended.jobs {
                0.0 => (STRANGENESS, 0.0),
                jobs => (
                    deviation / jobs.sqrt(),
                    -(jobs - 1.0) * deviation.ln() - ended.squares / (2.0 * deviation.powi(2)),
                ),
            };
            let before = Spread { centre: ended.mean, deviation: doubt };
            let (survival, centre) = outlast(before, deviation * SCALE, running);
            (fit + survival, centre)
        });
        let best = fits.iter().map(|&(fit, _)| fit).fold(f64::NEG_INFINITY, f64::max);
        let odds = |place: usize| clue.odds()[place] * (fits[place].0 - best).exp();
        let total: f64 = (0..fits.len()).map(odds).sum();
        Self(std::array::from_fn(|place| (odds(place) / total, fits[place].1)))
    }

    /// The law at these two quantiles, of the deviation and of the centre.
    pub fn draw(&self, mut of_deviation: f64, of_centre: f64) -> Spread {
        let place = self.0.iter().position(|(odds, _)| {
            of_deviation -= odds;
            of_deviation < 0.0
        });
        let place = place.unwrap_or(DEVIATIONS.len() - 1);
        let centre = self.0[place].1.quantile(of_centre, f64::NEG_INFINITY);
        Spread { centre, deviation: DEVIATIONS[place] }
    }
}

/// The log likelihood that jobs last as long as the `running` ones have, and the law of the centre
/// after seeing that. Both are Laplace's approximations about the likeliest centre.
fn outlast(before: Spread, scale: f64, running: &[f64]) -> (f64, Spread) {
    const BISECTIONS: usize = 12;
    let Some(longest) = running.iter().copied().reduce(f64::max) else { return (0.0, before) };
    let variance = before.deviation.powi(2);
    let ended_by_now =
        |centre: f64| running.iter().map(move |least| logistic((least - centre) / scale));
    let (mut low, mut high) = (before.centre, longest.max(before.centre) + 4.0 * scale);
    for _ in 0..BISECTIONS {
        let centre = low.midpoint(high);
        let pull = ended_by_now(centre).sum::<f64>() / scale - (centre - before.centre) / variance;
        (low, high) = if pull > 0.0 { (centre, high) } else { (low, centre) };
    }
    let bend = ended_by_now(low).map(|chance| chance * (1.0 - chance)).sum::<f64>() / scale.powi(2);
    let deviation = (1.0 / variance + bend).sqrt().recip();
    let log_survival = |least: &f64| {
        let overdue = (least - low) / scale;
        -overdue.max(0.0) - (-overdue.abs()).exp().ln_1p()
    };
    let fit = running.iter().map(log_survival).sum::<f64>()
        - (low - before.centre).powi(2) / (2.0 * variance);
    (fit + (deviation / before.deviation).ln(), Spread { centre: low, deviation })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_jobs_to_end_do_not_make_the_rest_seem_short() {
        let truth = Spread { centre: 2.0, deviation: 1.0 };
        let all = Vec::from_iter(
            (0..100).map(|job| truth.quantile((f64::from(job) + 0.5) / 100.0, f64::NEG_INFINITY)),
        );
        let (ended, now) = (&all[..25], all[25]);
        let mean = ended.iter().sum::<f64>() / 25.0;
        let squares = ended.iter().map(|length| (length - mean).powi(2)).sum();
        let lengths = Lengths::new(Sizes { jobs: 25.0, mean, squares }, &[now; 75], Clue::None);
        let found = lengths.draw(0.5, 0.5);
        assert!(mean < 0.8, "{mean}");
        assert!((found.centre - 2.0).abs() < 0.3 && found.deviation >= 0.7, "{found:?}");
    }
}
