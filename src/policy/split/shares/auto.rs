//! Our own method: exact where that is cheap, and otherwise a search from many starts.

use super::layout::{Layout, most_classes};
use super::{Problem, Rule, cores, dominant, fractions, sharing, throughput};
use crate::model::Cache;

pub struct Auto;

impl Rule for Auto {
    fn split(&self, problem: &Problem<'_>) -> Layout {
        split(problem)
    }
}

pub fn split(problem: &Problem<'_>) -> Layout {
    match problem.cache {
        _ if !problem.minds_cache() => unpartitioned(problem),
        Cache::Ways(control) if most_classes(control) > 0 => {
            let has_class_each = problem.candidates.len() <= most_classes(control);
            if has_class_each && !problem.fractional {
                throughput::best_partition(problem, control)
            } else {
                sharing::split(problem, control)
            }
        }
        Cache::Divisible => fractions::split(problem),
        Cache::Ways(_) | Cache::Shared => unpartitioned(problem),
    }
}

/// The problem on whole cores, if they suffice.
pub fn in_whole_cores<'plan>(problem: &Problem<'plan>) -> Option<Problem<'plan>> {
    let whole = Problem { fractional: false, ..*problem };
    (whole.least_cores() <= problem.cores).then_some(whole)
}

fn unpartitioned(problem: &Problem<'_>) -> Layout {
    let mut layouts = vec![cores::on_shared_cache(problem)];
    if problem.fractional {
        // Real numbers of cores miss the times that are given at whole ones.
        layouts.extend(in_whole_cores(problem).as_ref().map(unpartitioned));
    }
    if !problem.minds_cache() {
        return Layout::best(layouts, problem);
    }
    layouts.extend(dominant::all_layouts(problem));
    sharing::trade_cores(Layout::best(layouts, problem), problem)
}
