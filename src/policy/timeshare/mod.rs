//! Taking turns on cores: who runs in the next slice, or which CPUs jobs share.

mod columns;
mod rows;

pub use self::columns::Columns;
pub use self::rows::{Member, next_row, settle_passes};
use super::methods;
use crate::model::Timeshare;

methods! {
    /// The methods of `--timeshare`. The agents carry them out, so a rule is what they are told.
    pub enum Turns -> Option<Timeshare> {
        /// Each job has cores of its own
        Off = "off" => None,
        /// Whole jobs take turns, with time in proportion to their `weight`
        Gang = "gang" => Some(Timeshare::Gang),
        /// The kernel shares the cores, and waiters spin briefly and then sleep, as under `corun wrap`
        Implicit = "implicit" => Some(Timeshare::Implicit),
        /// A baseline: waiters spin
        Spin = "spin" => Some(Timeshare::Spin),
        /// A baseline: waiters sleep at once
        Block = "block" => Some(Timeshare::Block),
    }
}

impl Turns {
    pub fn of(timeshare: Option<Timeshare>) -> Self {
        Self::all().find(|turns| turns.rule() == timeshare).expect("every rule has a row")
    }
}
