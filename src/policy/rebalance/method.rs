//! The table of the methods of `--rebalance`.

use super::{RunningJob, Step, greedy, shortest_first, worth};
use crate::model::Cores;
use crate::policy::methods;

methods! {
    #[derive(Default)]
    pub enum Method -> Rule {
        /// Restart jobs at other widths when the model says that it pays
        #[default]
        Auto = "auto" => Rule::own(Some(|step| Some(worth::if_it_pays(step)))),
        /// A job keeps its width
        None = "none" => Rule::own(None),
        /// Packs with the optimal greedy allocation, which is never changed
        Static = "static" => Rule::packs(None, None),
        /// Packs; at an end, the free cores go to the jobs that would end last
        EndLocal = "endlocal" | "greedy" => Rule::packs(Some(local), None),
        /// Packs; at an end, all cores are dealt afresh
        EndGreedy = "endgreedy" => Rule::packs(Some(afresh), None),
        /// Packs; cores go to the jobs that they speed up most
        GreedySpeedup = "greedy-sp" =>
            Rule { allocate: first_by_speedup, ..Rule::packs(Some(by_speedup), None) },
        /// EndLocal, and ShortestTasksFirst after a failure
        EndLocalShortestFirst = "endlocal+stf" | "endlocal+shortesttasksfirst" =>
            Rule::packs(Some(local), Some(shortest_first::take_for_victim)),
        /// EndLocal, and IteratedGreedy after a failure
        EndLocalIterated = "endlocal+ig" | "endlocal+iteratedgreedy" =>
            Rule::packs(Some(local), Some(afresh)),
        /// EndGreedy, and ShortestTasksFirst after a failure
        EndGreedyShortestFirst = "endgreedy+stf" | "endgreedy+shortesttasksfirst" =>
            Rule::packs(Some(afresh), Some(shortest_first::take_for_victim)),
        /// EndGreedy, and IteratedGreedy after a failure
        EndGreedyIterated = "endgreedy+ig" | "endgreedy+iteratedgreedy" =>
            Rule::packs(Some(afresh), Some(afresh)),
    }
}

/// A response gives a width for each running job, or `None` if it finds nothing better.
type Response = fn(&Step<'_>) -> Option<Vec<Cores>>;

pub struct Rule {
    /// Under a published method, jobs run in packs.
    pub(super) is_published: bool,
    pub(super) allocate: fn(&[RunningJob<'_>], Cores) -> Vec<Cores>,
    pub(super) after_end: Option<Response>,
    pub(super) after_failure: Option<Response>,
}

impl Rule {
    fn own(response: Option<Response>) -> Self {
        Self { is_published: false, ..Self::packs(response, response) }
    }

    fn packs(after_end: Option<Response>, after_failure: Option<Response>) -> Self {
        Self { is_published: true, allocate: greedy::afresh, after_end, after_failure }
    }
}

fn local(step: &Step<'_>) -> Option<Vec<Cores>> {
    Some(greedy::local(step.running_jobs, step.free, |_, _| true))
}

fn afresh(step: &Step<'_>) -> Option<Vec<Cores>> {
    let widths = greedy::afresh(step.running_jobs, step.cores());
    (step.last_finish(&widths) < step.last_unmoved()).then_some(widths)
}

fn by_speedup(step: &Step<'_>) -> Option<Vec<Cores>> {
    Some(greedy::by_speedup(step.running_jobs, step.free))
}

fn first_by_speedup(running_jobs: &[RunningJob<'_>], cores: Cores) -> Vec<Cores> {
    let taken = running_jobs.iter().map(|running_job| running_job.widths.narrowest()).sum();
    greedy::by_speedup(running_jobs, cores - taken)
}
