//! The library's public face. Its types are its own, so that the layers behind it stay free to change.

mod predict;
mod study;
mod values;

use std::fmt;

pub use self::predict::{Case, Measurements, Prediction, Predictor};
pub use self::study::{Matching, Plan, PlannedJob, Simulation, Study, match_jobs, plan, simulate};
pub use self::values::{Job, Node};

/// Bad input. The message is for people, and has the file, the line and a remedy where those apply.
#[derive(Debug)]
pub struct Error(String);

impl Error {
    fn new(cause: impl fmt::Display) -> Self {
        Self(format!("{cause:#}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Error {}
