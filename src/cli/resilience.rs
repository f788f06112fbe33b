//! The flags about failures and moves.

use clap::ValueEnum;

use crate::formats::quantity::{parse_seconds, parse_seconds_or_zero};
use crate::model::{Hazard, Period, Seconds};
use crate::policy::rebalance::Method;

const HEADING: &str = "Failures";

#[derive(clap::Args)]
pub struct HazardArguments {
    /// The mean time between failures of one core, such as 10y; it sets when jobs checkpoint
    #[arg(long, value_name = "TIME", value_parser = parse_seconds, help_heading = HEADING)]
    pub mtbf: Option<Seconds>,
    /// What a job is taken to wait after a failure, before it recovers
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = parse_seconds_or_zero, help_heading = HEADING)]
    downtime: Seconds,
    /// The formula for the time between checkpoints [default: young under a published --rebalance, else exact]
    #[arg(long, ignore_case = true, help_heading = HEADING)]
    period: Option<Formula>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Formula {
    Young,
    Exact,
}

impl HazardArguments {
    pub fn under(&self, rebalance: Method) -> Hazard {
        let period = match self.period {
            Some(Formula::Young) => Period::Young,
            None if rebalance.is_published() => Period::Young,
            Some(Formula::Exact) | None => Period::Exact,
        };
        Hazard { mtbf: self.mtbf.unwrap_or(Seconds::NEVER), downtime: self.downtime, period }
    }
}
