//! The table of the methods of `--split`.

use super::dominant::Choice::{MaxRatio, MinRatio, Random};
use super::dominant::Direction::{Add, Remove};
use super::dominant::Makespan::{self, Dominant};
use super::dominant::Weighting::{Parallel, Plain, Sequential};
use super::layout::Layout;
use super::throughput::Throughput;
use super::{Problem, Shortage, auto};
use crate::policy::methods;

methods! {
    #[derive(Default)]
    pub enum Method -> &'static dyn Rule {
        /// The best division for the objective
        #[default]
        Auto = "auto" => &auto::Auto,
        /// The cores and ways with the best weighted throughput
        DpCp = "dp-cp" => &Throughput::DpCp,
        /// The cores of dp-cp, and equal ways
        DpEqual = "dp-equal" => &Throughput::DpEqual,
        /// The cores of dp-cp, and a shared cache
        DpNoCp = "dp-nocp" => &Throughput::DpNoCp,
        /// Equal cores and equal ways
        EqCp = "eq-cp" => &Throughput::EqCp,
        /// Equal cores and a shared cache
        EqNoCp = "eq-nocp" => &Throughput::EqNoCp,
        /// A dominant partition by all work, removing jobs at random
        DomRandom = "dom-random" => &Dominant(Remove, Plain, Random),
        /// A dominant partition by all work, removing the least ratio first
        DomMinRatio = "dom-minratio" => &Dominant(Remove, Plain, MinRatio),
        /// A dominant partition by all work, removing the greatest ratio first
        DomMaxRatio = "dom-maxratio" => &Dominant(Remove, Plain, MaxRatio),
        /// A dominant partition by sequential work, removing jobs at random
        DomSRandom = "doms-random" => &Dominant(Remove, Sequential, Random),
        /// A dominant partition by sequential work, removing the least ratio first
        DomSMinRatio = "doms-minratio" => &Dominant(Remove, Sequential, MinRatio),
        /// A dominant partition by sequential work, removing the greatest ratio first
        DomSMaxRatio = "doms-maxratio" => &Dominant(Remove, Sequential, MaxRatio),
        /// A dominant partition by parallel work, removing jobs at random
        DomPRandom = "domp-random" => &Dominant(Remove, Parallel, Random),
        /// A dominant partition by parallel work, removing the least ratio first
        DomPMinRatio = "domp-minratio" => &Dominant(Remove, Parallel, MinRatio),
        /// A dominant partition by parallel work, removing the greatest ratio first
        DomPMaxRatio = "domp-maxratio" => &Dominant(Remove, Parallel, MaxRatio),
        /// A dominant partition by all work, adding jobs at random
        DrevRandom = "drev-random" => &Dominant(Add, Plain, Random),
        /// A dominant partition by all work, adding the least ratio first
        DrevMinRatio = "drev-minratio" => &Dominant(Add, Plain, MinRatio),
        /// A dominant partition by all work, adding the greatest ratio first
        DrevMaxRatio = "drev-maxratio" => &Dominant(Add, Plain, MaxRatio),
        /// A dominant partition by sequential work, adding jobs at random
        DrevSRandom = "drevs-random" => &Dominant(Add, Sequential, Random),
        /// A dominant partition by sequential work, adding the least ratio first
        DrevSMinRatio = "drevs-minratio" => &Dominant(Add, Sequential, MinRatio),
        /// A dominant partition by sequential work, adding the greatest ratio first
        DrevSMaxRatio = "drevs-maxratio" => &Dominant(Add, Sequential, MaxRatio),
        /// A dominant partition by parallel work, adding jobs at random
        DrevPRandom = "drevp-random" => &Dominant(Add, Parallel, Random),
        /// A dominant partition by parallel work, adding the least ratio first
        DrevPMinRatio = "drevp-minratio" => &Dominant(Add, Parallel, MinRatio),
        /// A dominant partition by parallel work, adding the greatest ratio first
        DrevPMaxRatio = "drevp-maxratio" => &Dominant(Add, Parallel, MaxRatio),
        /// One job at a time, with everything
        AllProcCache = "allproccache" => &Makespan::AllProcCache,
        /// Equal cores, and cache in proportion to accesses
        Fair = "fair" => &Makespan::Fair,
        /// No cache for any job
        ZeroCache = "0cache" => &Makespan::ZeroCache,
        /// Cache for a random set of jobs
        RandomPart = "randompart" => &Makespan::RandomPart,
    }
}

pub trait Rule {
    fn split(&self, problem: &Problem<'_>) -> Layout;

    /// The problem as the method sees it. A published method has an objective of its own.
    fn posed<'plan>(&self, problem: &Problem<'plan>) -> Problem<'plan> {
        *problem
    }

    /// Why the method cannot run the posed problem's jobs at once.
    fn shortage(&self, problem: &Problem<'_>) -> Option<Shortage> {
        problem.short_of(problem.least_cores())
    }
}
