//! The best division of whole cores and whole slices of cache, for times of any shape.
//!
//! Each job's table is cut down to its Pareto front. Under a min-max objective, bisection finds the
//! least cost that all jobs can meet, and the cells above it are dropped. A dynamic program then
//! minimises the sum of the logarithms of the times: that is the slowdown objective, and under the
//! others it hands what is left to whoever gains most.

use std::collections::BinaryHeap;

use super::layout::{ENDLESS, logarithm};
use super::{Candidate, Problem};
use crate::model::{Cores, Objective, Seconds};

/// With more cells than this in all, only a ladder of each job's widths is tried.
const MOST_CELLS: u64 = 1 << 17;
const RUNGS: u32 = 24;
/// How often the ladders are drawn closer around the widths that were chosen.
const MOST_ZOOMS: usize = 6;
/// Of the dynamic program. Beyond them, cores are given a price in place of a budget.
const MOST_STEPS: usize = 40_000_000;
const PRICE_STEPS: usize = 28;

#[derive(Clone, Copy, Debug)]
pub struct Cell {
    pub cores: u32,
    pub slices: u32,
    cost: f64,
    logarithm: f64,
}

/// For each number of slices, the cells that beat all smaller ones, by rising cores.
type Front = Vec<Vec<Cell>>;

/// A cell for each job. Those for which `takes_slices` holds divide `slices`, and `seconds` gives
/// the time of a job on so many cores and slices.
pub fn solve(
    problem: &Problem<'_>,
    slices: u32,
    takes_slices: impl Fn(usize) -> bool,
    seconds: impl Fn(usize, f64, u32) -> f64,
) -> Vec<Cell> {
    let candidates = problem.candidates;
    let rows = |job: usize| if takes_slices(job) { slices + 1 } else { 1 };
    let spare = problem.spare_cores().0;
    let span = |candidate: &Candidate<'_>| {
        let narrowest = candidate.widths.narrowest().0;
        (narrowest, candidate.width_near(narrowest + spare))
    };
    let spans: Vec<(u32, u32)> = candidates.iter().map(span).collect();
    let size =
        |(job, (low, high)): (usize, &(u32, u32))| u64::from(high - low + 1) * u64::from(rows(job));
    let is_small = spans.iter().enumerate().map(size).sum::<u64>() <= MOST_CELLS;
    let rungs = if is_small { u32::MAX } else { RUNGS };

    let (mut windows, mut chosen) = (spans.clone(), Vec::<Cell>::new());
    for zoom in 0..=MOST_ZOOMS {
        let widths_of = |job: usize| {
            let kept = chosen.get(job).map(|cell| cell.cores);
            ladder(&candidates[job], &[spans[job], windows[job]], rungs, kept)
        };
        let ladders: Vec<Vec<u32>> = (0..candidates.len()).map(widths_of).collect();
        let front_of = |(job, widths): (usize, &Vec<u32>)| {
            let weight = problem.weight(job);
            front(widths, rows(job), |cores, slices| weight * seconds(job, cores, slices))
        };
        let fronts = ladders.iter().enumerate().map(front_of).collect();
        let is_last = zoom == MOST_ZOOMS || windows.iter().all(|(low, high)| high - low < rungs);
        chosen = choose(fronts, problem, slices, is_last);
        if is_last {
            break;
        }
        for ((window, widths), cell) in windows.iter_mut().zip(&ladders).zip(&chosen) {
            let rung = widths.partition_point(|&width| width < cell.cores);
            *window = (widths[rung.saturating_sub(2)], widths[(rung + 2).min(widths.len() - 1)]);
        }
    }
    chosen
}

/// A job's widths in each of the `spans`, ascending: all of them, or about `rungs` in equal ratios
/// along with `kept` and those whose times are given.
pub fn ladder(
    candidate: &Candidate<'_>,
    spans: &[(u32, u32)],
    rungs: u32,
    kept: Option<u32>,
) -> Vec<u32> {
    let mut widths = Vec::from_iter(kept);
    for &(low, high) in spans {
        if high - low < rungs {
            widths.extend(low..=high);
            continue;
        }
        let ratio = (f64::from(high) / f64::from(low)).powf(1.0 / f64::from(rungs));
        let spaced = std::iter::successors(Some(f64::from(low)), |width| {
            Some((width * ratio).max(width + 1.0))
        });
        let spaced = spaced.map(|width| width as u32).take_while(|&width| width < high);
        let curve = candidate.task.expectation.curve.into_iter();
        let given = curve.flat_map(|(curve, _)| curve.given.range(Cores(low)..Cores(high)));
        widths.extend(spaced.chain(given.map(|(width, _)| width.0)).chain([high]));
    }
    for width in &mut widths {
        *width = candidate.width_near(*width);
    }
    widths.sort();
    widths.dedup();
    widths
}

fn front(widths: &[u32], rows: u32, cost: impl Fn(f64, u32) -> f64) -> Front {
    let mut with_fewer_slices = vec![f64::INFINITY; widths.len()];
    let row = |slices: u32| {
        let (mut cells, mut best) = (Vec::new(), f64::INFINITY);
        for (&cores, earlier) in widths.iter().zip(&mut with_fewer_slices) {
            // An endless time is capped, so that the smallest cell is always on the front.
            let cost = cost(f64::from(cores), slices).min(f64::MAX);
            best = best.min(*earlier);
            if cost < best {
                best = cost;
                cells.push(Cell { cores, slices, cost, logarithm: 0.0 });
            }
            *earlier = best;
        }
        cells
    };
    (0..rows).map(row).collect()
}

fn choose(mut fronts: Vec<Front>, problem: &Problem<'_>, slices: u32, is_last: bool) -> Vec<Cell> {
    let cores = u64::from(problem.cores.0);
    let limit = match problem.objective {
        Objective::Slowdown => f64::MAX,
        Objective::Makespan | Objective::Throughput => least_limit(&fronts, cores, slices),
    };
    if !is_last && problem.objective != Objective::Slowdown {
        // The next ladders belong around what the jobs need, not around what is left for them.
        return thriftiest(&fronts, slices, limit).expect("the limit can be met");
    }
    for row in fronts.iter_mut().flatten() {
        row.drain(..first_within(row, limit));
        for cell in row {
            cell.logarithm = logarithm(cell.cost);
        }
    }
    by_program(&fronts, cores, slices).unwrap_or_else(|| by_price(&fronts, cores, slices))
}

fn first_within(row: &[Cell], limit: f64) -> usize {
    row.partition_point(|cell| cell.cost > limit)
}

fn cores_of(cells: &[Cell]) -> u64 {
    cells.iter().map(|cell| u64::from(cell.cores)).sum()
}

/// The least cost that every job can keep to.
fn least_limit(fronts: &[Front], cores: u64, slices: u32) -> f64 {
    let (mut low, mut high) = (0.0_f64, f64::MAX);
    while low < high {
        let limit = f64::from_bits(low.to_bits().midpoint(high.to_bits()));
        // Both ends move to the cost of some cell, which saves most of the halvings.
        match thriftiest(fronts, slices, limit).filter(|cells| cores_of(cells) <= cores) {
            Some(cells) => high = cells.iter().map(|cell| cell.cost).fold(0.0, f64::max),
            None => {
                let rows = fronts.iter().flatten();
                let above = rows.filter_map(|row| row[..first_within(row, limit)].last());
                low = above.map(|cell| cell.cost).fold(high, f64::min);
            }
        }
    }
    high
}

/// The cells within `limit` that take the fewest cores in all.
fn thriftiest(fronts: &[Front], slices: u32, limit: f64) -> Option<Vec<Cell>> {
    cheapest(fronts, slices, |row| {
        row.get(first_within(row, limit)).map(|&cell| (cell, f64::from(cell.cores)))
    })
}

/// Divides the slices so that the charges add up to the least. `offer` names the cell that a job
/// would take from a row, and its charge.
fn cheapest(
    fronts: &[Front],
    slices: u32,
    offer: impl Fn(&[Cell]) -> Option<(Cell, f64)>,
) -> Option<Vec<Cell>> {
    let states = slices as usize + 1;
    let mut totals = vec![0.0; states];
    let mut earlier = totals.clone();
    let mut taken = vec![0; fronts.len() * states];
    for (front, taken) in fronts.iter().zip(taken.chunks_mut(states)) {
        if front.len() == 1 {
            continue;
        }
        std::mem::swap(&mut totals, &mut earlier);
        totals.fill(f64::INFINITY);
        for (cell, charge) in front.iter().filter_map(|row| offer(row)) {
            let row = cell.slices as usize;
            for (before, state) in earlier.iter().zip(row..states) {
                if before + charge < totals[state] {
                    (totals[state], taken[state]) = (before + charge, row);
                }
            }
        }
    }
    let mut left = Some(states - 1).filter(|&all| totals[all].is_finite())?;
    let mut cells = Vec::with_capacity(fronts.len());
    for (front, taken) in fronts.iter().zip(taken.chunks(states)).rev() {
        cells.push(offer(&front[taken[left]])?.0);
        left -= taken[left];
    }
    cells.reverse();
    Some(cells)
}

/// The least sum of logarithms, or `None` if that would take too many steps.
fn by_program(fronts: &[Front], cores: u64, slices: u32) -> Option<Vec<Cell>> {
    let span = |front: &Front| {
        let widths = front.iter().flatten().map(|cell| cell.cores as usize);
        Some((widths.clone().min()?, widths.max()?))
    };
    let spans: Vec<(usize, usize)> = fronts.iter().map(span).collect::<Option<_>>()?;
    let least: usize = spans.iter().map(|span| span.0).sum();
    let most: usize = spans.iter().map(|span| span.1).sum();
    // A state is a number of slices, and of cores beyond the least that the jobs take.
    let (rows, columns) = (slices as usize + 1, most.min(cores as usize) - least + 1);
    // Each job's table is kept, so one with few cells is not free.
    let cells = fronts.iter().map(|front| front.iter().map(Vec::len).sum::<usize>().max(32));
    if cells.sum::<usize>().saturating_mul(rows * columns) > MOST_STEPS {
        return None;
    }

    let mut tables = vec![vec![0.0; rows * columns]];
    // The last job needs no table, since only one of its states is asked for.
    for (job, front) in fronts[..fronts.len() - 1].iter().enumerate() {
        let mut table = vec![f64::INFINITY; rows * columns];
        for cell in front.iter().flatten() {
            let extra = (cell.cores as usize - spans[job].0).min(columns);
            let targets = table.chunks_mut(columns).skip(cell.slices as usize);
            for (target, source) in targets.zip(tables[job].chunks(columns)) {
                for (total, before) in target[extra..].iter_mut().zip(source) {
                    let sum = before + cell.logarithm;
                    *total = if sum < *total { sum } else { *total };
                }
            }
        }
        tables.push(table);
    }

    let (mut row, mut column) = (rows - 1, columns - 1);
    let mut chosen = Vec::with_capacity(fronts.len());
    for (job, front) in fronts.iter().enumerate().rev() {
        let options = front.iter().flatten().filter_map(|&cell| {
            let row = row.checked_sub(cell.slices as usize)?;
            let column = column.checked_sub(cell.cores as usize - spans[job].0)?;
            Some((tables[job][row * columns + column] + cell.logarithm, cell, (row, column)))
        });
        let (_, cell, rest) = options.min_by(|one, other| one.0.total_cmp(&other.0))?;
        chosen.push(cell);
        (row, column) = rest;
    }
    chosen.reverse();
    Some(chosen)
}

/// A small sum of logarithms, from the lowest price of a core at which the jobs ask for no more
/// than there are.
fn by_price(fronts: &[Front], cores: u64, slices: u32) -> Vec<Cell> {
    let mut chosen = thriftiest(fronts, slices, f64::MAX).expect("the limit can be met");
    let (mut low, mut high) = (1e-15_f64, 2.0 * ENDLESS);
    for _ in 0..PRICE_STEPS {
        let price = (low * high).sqrt();
        let offer = |row: &[Cell]| {
            let charge = |&cell: &Cell| (cell, cell.logarithm + price * f64::from(cell.cores));
            row.iter().map(charge).reduce(|best, next| if next.1 < best.1 { next } else { best })
        };
        match cheapest(fronts, slices, offer).filter(|cells| cores_of(cells) <= cores) {
            Some(cells) => (chosen, high) = (cells, price),
            None => low = price,
        }
    }

    // Equal jobs change their minds at the same price, which leaves cores over.
    let step = |job: usize, from: Cell| {
        let row = &fronts[job][from.slices as usize];
        let index = row.partition_point(|cell| cell.cores <= from.cores);
        let to = row.get(index)?;
        let gain = (from.logarithm - to.logarithm) / f64::from(to.cores - from.cores);
        Some((Seconds(gain), job, index))
    };
    let mut spare = cores - cores_of(&chosen);
    let mut steps: BinaryHeap<_> =
        chosen.iter().enumerate().filter_map(|(job, &cell)| step(job, cell)).collect();
    while let Some((_, job, index)) = steps.pop() {
        let wider = fronts[job][chosen[job].slices as usize][index];
        if let Some(left) = spare.checked_sub(u64::from(wider.cores - chosen[job].cores)) {
            (spare, chosen[job]) = (left, wider);
            steps.extend(step(job, wider));
        }
    }
    chosen
}
