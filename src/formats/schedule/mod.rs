//! A simulated schedule, in the formats that other tools read.

mod evalys;
mod processors;
mod swf;
#[cfg(test)]
mod tests;

pub use evalys::write_evalys;
pub use swf::write_swf;

use crate::model::{Cores, NodeId, Seconds};

/// One job. Empty names stand for none.
#[derive(Clone, Copy, Debug)]
pub struct Row<'run> {
    pub number: u64,
    pub name: &'run str,
    pub submit: Seconds,
    pub start: Seconds,
    pub end: Seconds,
    /// [`Seconds::NEVER`] if there is none.
    pub estimate: Seconds,
    pub cores: Cores,
    pub succeeded: bool,
    pub user: &'run str,
    pub program: &'run str,
    pub partition: &'run str,
    /// The cores used on each node.
    pub shares: &'run [(NodeId, Cores)],
}

/// To a microsecond, which hides the dust of subtraction. Both formats write -1 for no time.
fn rounded(time: Seconds) -> f64 {
    if time.is_finite() { (time.0 * 1e6).round() / 1e6 + 0.0 } else { -1.0 }
}
