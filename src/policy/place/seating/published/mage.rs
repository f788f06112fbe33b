//! Mage (Romero and Delimitrou, PACT 2018): a matrix of speeds, with a row for each job and a column
//! for each whole placement, is completed in three stages. The best geometric mean wins.

use std::collections::{BTreeMap, BTreeSet};

use nalgebra::DMatrix;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::columns::{self, Column};
use super::profiles::{Effect, Profiles};
use super::{Arrangement, Problem};
use crate::learn::SpeedMatrix;
use crate::model::{AppId, Cores, Crowd, MachineId, Seconds};

/// Six jobs on six different cores are still enumerated.
const MOST_COLUMNS: usize = 720;
const FEWEST_COLUMNS: usize = 16;
/// With many jobs, this bounds the columns.
const MOST_CELLS: usize = 64_000;
/// Every job is profiled in the first placement, and in so many more that are drawn for it.
const PROFILED: usize = 2;
/// Keeps the speed of a job with no known time finite.
const SHORTEST: f64 = 1e-9;

/// A row of the matrix.
#[derive(Clone, Copy)]
enum Member {
    Candidate(usize),
    /// Its host, and its place among that host's running jobs.
    RunningJob(usize, usize),
}

/// One job in one placement, as our model has it. A running job's time is relative to its time alone.
#[derive(Clone, Copy)]
struct Cell {
    time: f64,
    is_measured: bool,
}

pub fn arrange(arrangement: &mut Arrangement<'_>) -> Vec<Option<Seconds>> {
    let problem = arrangement.problem;
    let mut random = ChaCha8Rng::seed_from_u64(problem.seed);
    let cap = (MOST_CELLS / problem.jobs().max(1)).clamp(FEWEST_COLUMNS, MOST_COLUMNS);
    let columns = columns::list(arrangement, cap, &mut random);
    let members = members(problem, &columns);
    let cells = Vec::from_iter(columns.iter().map(|column| cells(arrangement, &members, column)));

    let mut times = DMatrix::from_fn(members.len(), columns.len(), |row, column| {
        let Cell { time, is_measured } = cells[column][row];
        (is_measured || column == 0).then_some(time)
    });
    for row in (0..members.len()).flat_map(|row| [row; PROFILED]) {
        let column = random.random_range(0..columns.len());
        times[(row, column)] = Some(cells[column][row].time);
    }
    // Scaling a row never changes the winner, and descent wants entries of about 1.
    let shortest = Vec::from_iter(
        times.row_iter().map(|row| row.iter().flatten().copied().fold(f64::MAX, f64::min)),
    );
    let known = DMatrix::from_fn(members.len(), columns.len(), |row, column| {
        times[(row, column)].map(|time| shortest[row] / time)
    });
    let speeds = if known.iter().all(Option::is_some) {
        known.map(Option::unwrap_or_default)
    } else {
        complete(&beside_kernels(problem, &members), &known, &mut random)
    };

    let best = best_column(&speeds);
    columns::load(arrangement, &columns[best]);
    let mut estimates = vec![None; problem.candidates.len()];
    for (row, &member) in members.iter().enumerate() {
        if let Member::Candidate(candidate) = member {
            estimates[candidate] = Some(Seconds(shortest[row] / speeds[(row, best)]));
        }
    }
    estimates
}

/// The candidates that are seated, and the running jobs that some placement gives a new neighbour.
fn members(problem: &Problem<'_>, columns: &[Column]) -> Vec<Member> {
    let seated = (0..problem.candidates.len()).filter(|&candidate| columns[0][candidate].is_some());
    let hosts: BTreeSet<usize> =
        columns.iter().flatten().flatten().map(|&site| problem.sites[site].host).collect();
    let running_jobs = hosts.into_iter().flat_map(|host| {
        (0..problem.hosts[host].running_jobs.len())
            .map(move |place| Member::RunningJob(host, place))
    });
    seated.map(Member::Candidate).chain(running_jobs).collect()
}

impl Member {
    fn app(self, problem: &Problem<'_>) -> AppId {
        match self {
            Self::Candidate(candidate) => problem.candidates[candidate].task().job.app,
            Self::RunningJob(host, place) => problem.hosts[host].running_jobs[place].app,
        }
    }

    fn host_and_machine(self, problem: &Problem<'_>, column: &Column) -> (usize, MachineId) {
        match self {
            Self::Candidate(candidate) => {
                let site = problem.sites[column[candidate].expect("every column seats a member")];
                (site.host, site.machine)
            }
            Self::RunningJob(host, place) => {
                (host, problem.hosts[host].running_jobs[place].machine)
            }
        }
    }
}

fn cells(arrangement: &mut Arrangement<'_>, members: &[Member], column: &Column) -> Vec<Cell> {
    let problem = arrangement.problem;
    columns::load(arrangement, column);
    let mut crowds: BTreeMap<usize, Crowd> = BTreeMap::new();
    let mut sharers: BTreeMap<(usize, MachineId), usize> = BTreeMap::new();
    for member in members {
        let (host, machine) = member.host_and_machine(problem, column);
        crowds.entry(host).or_default().add(member.app(problem), Cores::ONE);
        *sharers.entry((host, machine)).or_default() += 1;
    }
    let cell = |&member: &Member| {
        let (host, machine) = member.host_and_machine(problem, column);
        let (app, crowd, jobs) = (member.app(problem), &crowds[&host], arrangement.jobs_on(host));
        let known = problem.predictions.interference(machine);
        let slowdown = known.map_or(1.0, |known| known.slowdown(app, crowd));
        let is_in_table = problem.predictions.evidence(app, machine).is_some_and(|seen| {
            let is_undisturbed = sharers[&(host, machine)] == 1 && slowdown == 1.0;
            seen.alone && is_undisturbed || seen.has_met(&Vec::from_iter(crowd.neighbours_of(app)))
        });
        let (alone, is_watched) = match member {
            Member::Candidate(candidate) => {
                let alone =
                    column[candidate].and_then(|site| arrangement.alone(candidate, site, jobs));
                (alone.unwrap_or_default().0, false)
            }
            // With no new neighbour it runs as it does now, which its agent sees.
            Member::RunningJob(..) => (1.0, jobs == problem.hosts[host].running_jobs.len()),
        };
        Cell { time: (alone * slowdown).max(SHORTEST), is_measured: is_in_table || is_watched }
    };
    members.iter().map(cell).collect()
}

/// The first stage.
fn beside_kernels(problem: &Problem<'_>, members: &[Member]) -> DMatrix<f64> {
    let profiles = Profiles::new(problem);
    let rows = Vec::from_iter(members.iter().map(|member| profiles.row(member.app(problem))));
    profiles.under_pressure(Effect::Suffered).select_rows(&rows)
}

/// The columns of the second stage, which hold a measurement, and those that the third adds.
fn stages(known: &DMatrix<Option<f64>>) -> (Vec<usize>, Vec<usize>) {
    (0..known.ncols()).partition(|&column| known.column(column).iter().any(Option::is_some))
}

/// The second and third stages. Returns only the placements' columns, in the order of `known`.
fn complete(
    kernels: &DMatrix<f64>,
    known: &DMatrix<Option<f64>>,
    random: &mut ChaCha8Rng,
) -> DMatrix<f64> {
    let (measured, unmeasured) = stages(known);
    let (order, first, seed) =
        ([&measured[..], &unmeasured].concat(), kernels.ncols(), random.random());
    let matrix = |placements: usize| {
        SpeedMatrix::new((known.nrows(), first + placements), seed, |row, column| {
            match column.checked_sub(first) {
                None => Some(kernels[(row, column)]),
                Some(placement) => known[(row, order[placement])],
            }
        })
    };
    let second = matrix(measured.len());
    let rank = second.best_rank();
    let mut speeds = second.complete_from(rank, |_, _| None);
    if !unmeasured.is_empty() {
        let range = speeds.min()..=speeds.max();
        speeds = matrix(order.len()).complete_from(rank, |row, column| {
            let earlier = speeds.get((row, column)).copied();
            Some(earlier.unwrap_or_else(|| random.random_range(range.clone())))
        });
    }
    let mut placements = DMatrix::zeros(known.nrows(), known.ncols());
    for (position, &column) in order.iter().enumerate() {
        placements.set_column(column, &speeds.column(first + position));
    }
    placements
}

/// The first with the highest geometric mean.
fn best_column(speeds: &DMatrix<f64>) -> usize {
    let logs =
        speeds.column_iter().map(|column| column.iter().map(|speed| speed.ln()).sum::<f64>());
    let best = logs.enumerate().min_by(|left, right| right.1.total_cmp(&left.1));
    best.map_or(0, |(column, _)| column)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_worked_example_takes_its_measured_columns_first() {
        let mut known = DMatrix::from_element(3, 6, None);
        for (row, other) in [2, 6, 3].into_iter().enumerate() {
            (known[(row, 0)], known[(row, other - 1)]) = (Some(1.0), Some(0.5));
        }
        let (second, third) = stages(&known);
        let numbers = |columns: Vec<usize>| Vec::from_iter(columns.iter().map(|column| column + 1));
        assert_eq!((numbers(second), numbers(third)), (vec![1, 2, 3, 6], vec![4, 5]));

        let kernels = DMatrix::from_row_slice(3, 2, &[0.9, 0.6, 0.8, 0.7, 1.0, 0.5]);
        let speeds = complete(&kernels, &known, &mut ChaCha8Rng::seed_from_u64(0));
        assert_eq!(speeds.shape(), (3, 6));
        for (speed, known) in speeds.iter().zip(&known) {
            assert!(known.map_or((0.25..1.5).contains(speed), |known| known == *speed), "{speeds}");
        }
    }
}
