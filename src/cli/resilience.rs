//! The flags about failures and moves.

use clap::ValueEnum;

use crate::formats::quantity::{parse_seconds, parse_seconds_or_zero};
use crate::model::{Hazard, Period, Seconds};
use crate::policy::rebalance::{EndRule, FailureRule, Method};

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
    pub fn under(&self, rebalance: Rebalance) -> Hazard {
        let period = match self.period {
            Some(Formula::Young) => Period::Young,
            None if rebalance.method().is_published() => Period::Young,
            Some(Formula::Exact) | None => Period::Exact,
        };
        Hazard { mtbf: self.mtbf.unwrap_or(Seconds::NEVER), downtime: self.downtime, period }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Rebalance {
    /// Restart jobs at other widths when the model says that it pays
    Auto,
    /// A job keeps its width
    None,
    /// Packs with the optimal greedy allocation, which is never changed
    Static,
    /// Packs; at an end, the free cores go to the jobs that would end last
    #[value(name = "endlocal", alias = "greedy")]
    EndLocal,
    /// Packs; at an end, all cores are dealt afresh
    #[value(name = "endgreedy")]
    EndGreedy,
    /// Packs; cores go to the jobs that they speed up most
    #[value(name = "greedy-sp")]
    GreedySpeedup,
    /// EndLocal, and ShortestTasksFirst after a failure
    #[value(name = "endlocal+stf", alias = "endlocal+shortesttasksfirst")]
    EndLocalShortestFirst,
    /// EndLocal, and IteratedGreedy after a failure
    #[value(name = "endlocal+ig", alias = "endlocal+iteratedgreedy")]
    EndLocalIterated,
    /// EndGreedy, and ShortestTasksFirst after a failure
    #[value(name = "endgreedy+stf", alias = "endgreedy+shortesttasksfirst")]
    EndGreedyShortestFirst,
    /// EndGreedy, and IteratedGreedy after a failure
    #[value(name = "endgreedy+ig", alias = "endgreedy+iteratedgreedy")]
    EndGreedyIterated,
}

impl Rebalance {
    pub fn method(self) -> Method {
        use FailureRule::{IteratedGreedy, ShortestTasksFirst};
        let (end, failure) = match self {
            Self::Auto => return Method::Auto,
            Self::None => return Method::None,
            Self::Static => return Method::Published(None, None),
            Self::EndLocal => (EndRule::Local, None),
            Self::EndGreedy => (EndRule::Greedy, None),
            Self::GreedySpeedup => (EndRule::Speedup, None),
            Self::EndLocalShortestFirst => (EndRule::Local, Some(ShortestTasksFirst)),
            Self::EndLocalIterated => (EndRule::Local, Some(IteratedGreedy)),
            Self::EndGreedyShortestFirst => (EndRule::Greedy, Some(ShortestTasksFirst)),
            Self::EndGreedyIterated => (EndRule::Greedy, Some(IteratedGreedy)),
        };
        Method::Published(Some(end), failure)
    }
}
