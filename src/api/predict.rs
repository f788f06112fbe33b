//! Measurements, and predictions from them.

use std::fmt;
use std::path::Path;

use super::Error;
use crate::formats::table;
use crate::learn::{self, Basis, Method, Trust};
use crate::model::{Cores, Measurement, Neighbour, Seconds};

/// One way to run an app: a row of a measurement table, without its time.
#[derive(Clone, Debug)]
pub struct Case(Measurement);

impl Case {
    /// Alone, on any machine, with the whole cache.
    pub fn new(app: impl Into<String>) -> Self {
        Self(Measurement { app: app.into(), ..Measurement::default() })
    }

    /// On this kind of machine.
    #[must_use]
    pub fn machine(mut self, machine: impl Into<String>) -> Self {
        self.0.machine = Some(machine.into());
        self
    }

    /// On so many cores. Zero leaves that open, as an empty cell of a table does.
    #[must_use]
    pub fn cores(mut self, cores: u32) -> Self {
        self.0.cores = (cores > 0).then_some(Cores(cores));
        self
    }

    /// With so many ways of the cache. Zero is all of it.
    #[must_use]
    pub fn ways(mut self, ways: u32) -> Self {
        self.0.ways = (ways > 0).then_some(ways);
        self
    }

    /// Beside one more job of this app.
    #[must_use]
    pub fn beside(mut self, app: impl Into<String>) -> Self {
        let (app, beside) = (app.into(), &mut self.0.beside);
        match beside.binary_search_by(|other| other.app.cmp(&app)) {
            Ok(place) => beside[place].presence += 1.0,
            Err(place) => beside.insert(place, Neighbour { app, presence: 1.0 }),
        }
        self
    }
}

/// How long apps took.
#[derive(Clone, Debug, Default)]
pub struct Measurements(pub(super) Vec<Measurement>);

impl Measurements {
    /// Reads a table with the columns `app,machine,cores,ways,beside,seconds`, or a matrix of pairs.
    ///
    /// A matrix of slowdowns has no times. Each of its apps then takes 1 alone, so predictions are
    /// slowdowns too, and times that you [`add`](Self::add) must be in that unit.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        table::read(path.as_ref()).map(|table| Self(table.rows)).map_err(Error::new)
    }

    /// Adds one run. Its time must be above zero, and is infinite if the app cannot run so.
    pub fn add(&mut self, case: Case, seconds: f64) -> Result<(), Error> {
        if seconds.is_nan() || seconds <= 0.0 {
            return Err(Error::new(format!("{seconds} is not a time above zero")));
        }
        self.0.push(Measurement { seconds: Some(Seconds(seconds)), ..case.0 });
        Ok(())
    }
}

/// Predicts the time of any [`Case`], as `corun predict --data` does.
///
/// ```
/// use corun::{Case, Measurements, Predictor};
///
/// let mut measured = Measurements::default();
/// measured.add(Case::new("solver").cores(1), 100.0)?;
/// measured.add(Case::new("solver").cores(4), 40.0)?;
///
/// let on_two = Predictor::fit(&measured)?.predict(&Case::new("solver").cores(2));
/// assert!(on_two.low < 60.0 && 60.0 < on_two.high && !on_two.is_measured);
/// # Ok::<(), corun::Error>(())
/// ```
pub struct Predictor(learn::Predictor);

/// A time, and the interval in which one more run should fall nine times in ten.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Prediction {
    /// Infinite if the app cannot run so.
    pub seconds: f64,
    /// The interval's lower end.
    pub low: f64,
    /// The interval's upper end.
    pub high: f64,
    /// The time is the mean of measurements of this very case.
    pub is_measured: bool,
}

impl Predictor {
    /// Fails if there is no time to go by.
    pub fn fit(measurements: &Measurements) -> Result<Self, Error> {
        if measurements.0.iter().all(|row| row.seconds.is_none()) {
            return Err(Error::new("there are no times to predict from"));
        }
        let rows = Vec::from_iter(&measurements.0);
        Ok(Self(learn::Predictor::fit(&rows, Method::Auto, Trust::Given, 0)))
    }

    /// An app that was never measured gets a guess, with a very wide interval.
    pub fn predict(&self, case: &Case) -> Prediction {
        let learn::Prediction { seconds, low, high, basis } = self.0.predict(&case.0);
        Prediction {
            seconds: seconds.0,
            low: low.0,
            high: high.0,
            is_measured: basis == Basis::Measured,
        }
    }
}

impl fmt::Debug for Predictor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Predictor").finish_non_exhaustive()
    }
}
