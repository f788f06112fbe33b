//! How many cores and cache ways? Widths are planned before jobs start, and holdings follow what
//! they really use. Jobs that start together have `shares` of both.

mod core_demand;
mod division;
pub mod shares;
mod widths;

pub use super::skyline::Skyline;
pub use core_demand::{CoreDemand, Wakefulness};
pub use division::{Division, divide};
pub use widths::{Capacity, Choice, Request, Step, Underway, plan, plan_for_stream};

use crate::model::Cores;

/// A job's part of `surplus` idle cores, by its `size` among the `total` of the jobs that want them.
pub fn share_of_surplus(surplus: Cores, size: f64, total: f64) -> Cores {
    // The jobs that start first are the largest, so they get any core that cannot be divided.
    Cores((surplus.as_f64() * size / total).round() as u32).max(Cores::ONE).min(surplus)
}
