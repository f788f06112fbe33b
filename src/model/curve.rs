//! How an app's time changes with its width, and how sure that is.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Cores, Seconds};

/// What stretching is taken to cost until an app's runs show otherwise. See [`stretch_factor`].
pub const USUAL_STRETCH_COST: f64 = 0.1;

/// Amdahl's law, bent to follow the measurements. So it may flatten, or turn up again.
#[derive(Clone, Debug, PartialEq)]
pub struct Curve {
    /// The time of a job of size 1 on one core.
    pub one_core: Seconds,
    /// The serial fraction of the nearest Amdahl's law, which the published methods are stated in.
    /// Above 1, more cores make the app slower.
    pub serial: f64,
    /// Factors on that law, by ascending width. Between two widths the factor is interpolated.
    pub bends: Arc<[(Cores, f64)]>,
    /// Times of a job of size 1 that hold as given, in place of the formula. May be infinite.
    pub given: BTreeMap<Cores, Seconds>,
    /// Beyond this width the curve is only extrapolated.
    pub widest_timed: Cores,
    /// See [`stretch_factor`].
    pub stretch_cost: f64,
    /// `None` for a curve that the user stated or gave as a table, which is taken at its word.
    pub doubt: Option<Doubt>,
}

impl Curve {
    pub fn amdahl(one_core: Seconds, serial: f64) -> Self {
        Self {
            one_core,
            serial,
            bends: Arc::default(),
            given: BTreeMap::new(),
            widest_timed: Cores(u32::MAX),
            stretch_cost: USUAL_STRETCH_COST,
            doubt: None,
        }
    }

    pub fn at(&self, width: Cores) -> Seconds {
        self.at_real(width.as_f64())
    }

    pub fn at_real(&self, cores: f64) -> Seconds {
        let fitted = || self.one_core * (amdahl(self.serial, cores) * self.bend(cores));
        let given = self.given.get(&Cores(cores as u32)).filter(|_| cores.fract() == 0.0);
        given.copied().unwrap_or_else(fitted)
    }

    /// With more `threads` than `cores`, a job is no faster than on either number, and pays for it.
    pub fn stretched(&self, threads: Cores, cores: f64) -> Seconds {
        let factor = stretch_factor(self.stretch_cost, threads.as_f64(), cores);
        self.at_real(cores.min(threads.as_f64())).max(self.at(threads)) * factor
    }

    fn bend(&self, cores: f64) -> f64 {
        let (below, above) =
            self.bends.split_at(self.bends.partition_point(|(width, _)| width.as_f64() <= cores));
        match (below.last(), above.first()) {
            (Some(&(narrower, low)), Some(&(wider, high))) => {
                low + (high - low) * (cores - narrower.as_f64()) / (wider - narrower).as_f64()
            }
            (below, above) => below.or(above).map_or(1.0, |&(_, factor)| factor),
        }
    }

    /// No width up to `most` is quicker.
    pub fn least_up_to(&self, most: Cores) -> Seconds {
        let bend = self.bends.iter().map(|&(_, factor)| factor).fold(1.0, f64::min);
        let fitted = self.one_core * (amdahl(self.serial, most.as_f64()).min(1.0) * bend);
        self.given.range(..=most).map(|(_, &time)| time).fold(fitted, Seconds::min)
    }

    /// Whether no width is quicker than one core.
    pub fn ignores_width(&self) -> bool {
        self.given.is_empty() && self.least_up_to(Cores(u32::MAX)) >= self.one_core
    }
}

/// Amdahl's law: the time on `cores`, relative to that on one.
pub fn amdahl(serial: f64, cores: f64) -> f64 {
    serial + (1.0 - serial) / cores
}

/// How much longer a job takes for running more `threads` than it has `cores`. It pays `cost` for
/// up to twice as many, and as much again for each further doubling.
pub fn stretch_factor(cost: f64, threads: f64, cores: f64) -> f64 {
    if threads > cores { 1.0 + cost * (threads / cores).log2().max(1.0) } else { 1.0 }
}

/// How likely a run on `width` cores is to keep `load` of them busy, if it is `speed_up` times as
/// fast there as on one core. Only the ratios between different speed-ups mean anything.
///
/// Where threads sleep when they are idle, the load is the speed-up or a little more. Threads that
/// spin or wait for memory look busy too, so a full load says next to nothing.
pub fn load_likelihood(load: f64, width: f64, speed_up: f64) -> f64 {
    const FULL: f64 = 0.93;
    let log_load = load.clamp(1.0, width).ln();
    let waste = log_load - speed_up.ln();
    let deviation = 0.02 + 0.05 * log_load;
    let if_sleeping = (-((waste - 0.02 * log_load) / deviation).powi(2) / 2.0).exp();
    if load >= FULL * width {
        1.0 + 0.5 * if_sleeping
    } else {
        if_sleeping + if waste > 0.0 { 0.03 } else { 1e-4 }
    }
}

/// What the measurements leave open.
#[derive(Clone, Debug, PartialEq)]
pub struct Doubt {
    /// Other curves that fit them, all equally likely, from those that scale best to the worst.
    pub alternatives: Arc<[Alternative]>,
    /// The width at which the size of a typical job is known best.
    pub usual_width: Cores,
    /// The deviation of the log time of a job that runs again.
    pub noise: f64,
    pub sizes: Sizes,
    /// How often each of those jobs has run, on average.
    pub runs_per_job: f64,
}

/// The log corrections to the sizes of the jobs that have run, summed up.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sizes {
    pub jobs: f64,
    pub mean: f64,
    /// The sum of the squared distances from the mean.
    pub squares: f64,
}

/// Factors on a curve, at each of [`Self::WIDTHS`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Alternative(pub [f32; Self::WIDTHS.len()]);

impl Alternative {
    /// The curve as it is.
    pub const NONE: Self = Self([1.0; Self::WIDTHS.len()]);
    pub const WIDTHS: [u32; 24] = [
        1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 64, 96, 128, 192, 256, 512,
    ];

    pub fn factor(&self, width: Cores) -> f64 {
        let next = Self::WIDTHS.partition_point(|&known| known <= width.0).max(1);
        let (narrower, low) = (Self::WIDTHS[next - 1], self.0[next - 1]);
        let Some(&wider) = Self::WIDTHS.get(next) else { return f64::from(low) };
        let part = width.0.saturating_sub(narrower) as f32 / (wider - narrower) as f32;
        f64::from(low + (self.0[next] - low) * part)
    }
}
