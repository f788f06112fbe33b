//! The weighted-throughput methods of Aupy et al., Inria report RR-9154.

use super::layout::{Classes, Division, Layout};
use super::{Problem, cores, exact};
use crate::model::{Cache, CacheControl};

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

impl Throughput {
    pub const ALL: [Self; 5] = [Self::DpCp, Self::DpEqual, Self::DpNoCp, Self::EqCp, Self::EqNoCp];

    /// Whether it needs a class for each job.
    pub fn partitions(self) -> bool {
        !matches!(self, Self::DpNoCp | Self::EqNoCp)
    }
}

pub fn split(method: Throughput, problem: &Problem<'_>) -> Layout {
    let jobs = problem.contenders.len() as u32;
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
    let contenders = problem.contenders;
    let part = |slices: u32| problem.cache.part(f64::from(slices) / f64::from(ways));
    let cells = exact::solve(
        problem,
        ways - least_ways * contenders.len() as u32,
        |job| contenders[job].minds_cache(),
        |job, cores, extra| contenders[job].seconds(cores, part(least_ways + extra)),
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
