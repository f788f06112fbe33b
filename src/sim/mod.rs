//! The scheduler's second driver: simulated time.
//!
//! `engine` runs the scheduler against a `world`, whose jobs follow a hidden `truth`. `plan`, `batch`
//! and `replay` each supply such a truth. What happened is kept in a `schedule`, which `summary` sums up.
//! `failures` strike the world's hardware. `messages` is a finer model, which shares only the `agenda` with these.

mod agenda;
pub mod batch;
mod behaviour;
mod engine;
mod failures;
mod losses;
pub mod messages;
mod plan;
mod process;
mod random;
pub mod replay;
mod schedule;
pub mod summary;
mod telemetry;
#[cfg(test)]
mod tests;
mod truth;
pub mod workload;
mod world;

pub use self::failures::Failures;
pub use self::plan::{Stint, plan, plan_observed};
pub use self::schedule::{Observer, Schedule};
pub use self::truth::Noise;
pub use self::world::MOST_MISHAPS;
