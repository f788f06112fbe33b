//! The weighted-throughput methods of Aupy et al., Inria report RR-9154.

use super::layout::{Classes, Division, Layout};
use super::{Problem, Rule, Shortage, cores, exact};
use crate::model::{Cache, CacheControl, Objective};

/// A divisible cache is cut as that of the report's machine is.
pub const SLICES: u32 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Throughput {
    DpCp,
    DpEqual,
    DpNoCp,
    EqCp,
    EqNoCp,
}

impl Rule for Throughput {
    fn split(&self, problem: &Problem<'_>) -> Layout {
        split(*self, problem)
    }

    fn posed<'plan>(&self, problem: &Problem<'plan>) -> Problem<'plan> {
        Problem { objective: Objective::Throughput, fractional: false, ..*problem }
    }

    fn shortage(&self, problem: &Problem<'_>) -> Option<Shortage> {
        let jobs = problem.candidates.len() as u32;
        let needs_class_each = !matches!(self, Self::DpNoCp | Self::EqNoCp);
        problem.short_of(problem.least_cores()).or(match problem.cache {
            Cache::Ways(control) if needs_class_each => {
                let ways = jobs.saturating_mul(control.least_ways);
                if ways > control.ways {
                    Some(Shortage::Ways { needed: ways })
                } else {
                    (jobs > control.classes).then_some(Shortage::Classes { needed: jobs })
                }
            }
            _ => None,
        })
    }
}

pub fn split(method: Throughput, problem: &Problem<'_>) -> Layout {
    let jobs = problem.candidates.len() as u32;
    let slicing = match problem.cache {
        Cache::Ways(control) if jobs.saturating_mul(control.least_ways) <= control.ways => {
            Some(control)
        }
        Cache::Divisible => {
            Some(CacheControl { ways: SLICES.max(jobs), classes: jobs, least_ways: 1 })
        }
        Cache::Ways(_) | Cache::Shared => None,
    };
    let mut layout = match (method, slicing) {
        (Throughput::EqCp | Throughput::EqNoCp, _) => {
            Layout { cores: cores::equal(problem), division: Division::Shared }
        }
        (_, Some(slicing)) => best_partition(problem, slicing),
        (_, None) => cores::on_shared_cache(problem),
    };
    match (method, slicing) {
        (Throughput::DpNoCp, _) => layout.division = Division::Shared,
        (Throughput::DpEqual | Throughput::EqCp, Some(CacheControl { ways, .. })) => {
            let slices = (0..jobs).map(|job| ways / jobs + u32::from(job >= jobs - ways % jobs));
            layout.division = division(problem, slices.collect(), ways);
        }
        _ => {}
    }
    layout
}

/// The optimum among those that give each job whole cores and slices of its own.
pub fn best_partition(problem: &Problem<'_>, slicing: CacheControl) -> Layout {
    let CacheControl { ways, least_ways, .. } = slicing;
    let candidates = problem.candidates;
    let part = |slices: u32| problem.cache.part(f64::from(slices) / f64::from(ways));
    let cells = exact::solve(
        problem,
        ways - least_ways * candidates.len() as u32,
        |job| candidates[job].minds_cache(),
        |job, cores, extra| candidates[job].seconds(cores, part(least_ways + extra)),
    );
    let slices = cells.iter().map(|cell| least_ways + cell.slices).collect();
    let mut layout = Layout {
        cores: cells.iter().map(|cell| f64::from(cell.cores)).collect(),
        division: division(problem, slices, ways),
    };
    let before = layout.division.clone();
    layout.cover(problem);
    // With more ways, a job may be as fast on fewer cores.
    if layout.division == before { layout } else { cores::optimise(layout, problem) }
}

fn division(problem: &Problem<'_>, slices: Vec<u32>, out_of: u32) -> Division {
    if problem.cache == Cache::Divisible {
        let fraction = |slices: u32| f64::from(slices) / f64::from(out_of);
        Division::Fractions(slices.into_iter().map(fraction).collect())
    } else {
        Division::Classes(Classes::one_each(slices))
    }
}
