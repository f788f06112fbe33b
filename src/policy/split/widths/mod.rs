//! Chooses an order and a width for every waiting job, so that the batch ends soonest.
//!
//! Narrow jobs waste the least, so only those that hold up the batch should be wide: long ones,
//! critical paths, and the last few. Three families of `candidates` try that in different ways, and
//! one of them is every fixed width, so the plan is never predicted to lose to one. Each is played
//! through (`play`), and a local `search` improves the winner of that `contest`. Where lengths or curves are in doubt,
//! `hedge` then chooses by how the layouts fare in `scenarios` that are drawn from that doubt.
//!
//! A `stream` of jobs has no end to aim at, and gets its widths by the load.

mod batch;
mod candidates;
mod changes;
mod contest;
mod hedge;
mod lengths;
mod neighbours;
mod play;
mod reasons;
mod scenarios;
mod search;
mod stream;

use self::batch::Batch;
pub use self::batch::{Capacity, Underway};
use self::candidates::Candidates;
use self::contest::Contest;
use self::hedge::{Curiosity, Hedge};
use self::play::{Layout, Misfit};
use self::reasons::Grounds;
use self::scenarios::{Scenario, Scenarios};
pub use self::stream::plan_for_stream;
use crate::model::{Cores, Interference, Reason, Seconds};
use crate::policy::Task;
use crate::policy::order::Ranking;
use crate::policy::pair::Mix;

/// Effort follows what is at stake: this many placements take about a five-hundredth of a second.
const PLACEMENTS_PER_SECOND: f64 = 40_000.0;
/// About so many layouts are tried in each scenario.
const LAYOUTS_HEDGED: usize = 50;
const SCENARIOS: std::ops::RangeInclusive<usize> = 6..=48;
/// With more tasks than this for each core, the next ones have time to be as long as they like.
const MOST_HEDGED_PER_CORE: usize = 16;

pub struct Request<'plan> {
    pub tasks: &'plan [Task<'plan>],
    /// An entry for each task.
    pub underway: &'plan [Option<Underway>],
    pub ranking: &'plan Ranking,
    pub capacity: Capacity,
    /// What the last plan chose for the tasks that still wait, in its order, if it had them all.
    pub earlier: Option<Vec<Choice>>,
    /// The order is to allow for how the tasks slow each other.
    pub neighbours: Option<(&'plan Interference, &'plan Mix)>,
    pub may_reorder: bool,
    pub may_stretch: bool,
    /// How many placements of a task may go into searching and hedging.
    pub effort: usize,
}

/// The part of a [`Step`] from which a later plan starts.
#[derive(Clone, Copy, Debug)]
pub struct Choice {
    pub task: usize,
    pub width: Cores,
    pub threads: Cores,
}

#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub task: usize,
    pub width: Cores,
    /// More than `width` if it is to be stretched.
    pub threads: Cores,
    /// From now.
    pub start: Seconds,
    pub reason: Reason,
}

pub struct Plan {
    /// The running tasks, and then the others in the order in which they should start.
    pub steps: Vec<Step>,
    /// From now until the last task ends.
    pub length: Seconds,
    /// The order and the length allow for how the tasks slow each other.
    pub minds_neighbours: bool,
    /// In placements.
    pub effort: usize,
}

pub fn plan(request: &Request<'_>) -> Plan {
    let batch = Batch::new(request.tasks, request.underway, request.ranking, request.capacity);
    let stake = stake(&batch);
    let effort = request.effort.min(stake);
    let scenarios = Scenarios::new(&batch, scenario_count(&batch, stake, effort));
    let candidates = Candidates { batch: &batch, scenarios: &scenarios };
    let mut contest = Contest::new(request, candidates);
    let is_hedged = scenarios.drawn().len() > 0;
    let mut grounds = Grounds { keeps_order: !request.may_reorder, ..Grounds::default() };
    if !batch.waiting.is_empty() {
        contest.hold(if is_hedged { effort / 4 } else { effort });
    }
    let Contest { mut player, best: (mut layout, _), earlier, .. } = contest;

    if is_hedged {
        grounds.typical_widths = Some(layout.widths.clone());
        let mut hedge = Hedge::new(&batch, &scenarios, &mut player, request.may_stretch);
        if let Some(earlier) = earlier {
            hedge.try_one(Layout { misfit: Misfit::Shrink, ..earlier });
        }
        hedge.try_family([layout]);
        hedge.try_family(candidates.fixed(ladder(batch.capacity, 1.25), false));
        hedge.try_family(sparse(candidates, 1.2));
        hedge.refine(effort / 2);
        (layout, grounds.explores) = hedge.choose(curiosity(&batch));
    }
    let mut length = player.play(&layout, Scenario::TYPICAL);
    let neighbours =
        if neighbours::can_be_minded(&batch, length) { request.neighbours } else { None };
    layout = player.as_played();
    if let Some((interference, mix)) = neighbours {
        (layout, length) = neighbours::mind(&batch, layout, interference, mix);
        player.stints.iter_mut().for_each(|stint| stint.start = Seconds::ZERO);
        grounds.minds_neighbours = true;
    }
    Plan {
        steps: grounds.steps(&batch, &layout, &player.stints),
        length,
        minds_neighbours: grounds.minds_neighbours,
        effort: player.placements,
    }
}

/// The most effort that the batch's length is worth. One that is unknown may be long.
fn stake(batch: &Batch<'_>) -> usize {
    let work = |(task, base): (&Task<'_>, &batch::Base)| task.expectation.seconds(base.width);
    let work: Option<Seconds> = batch.tasks.iter().zip(&batch.bases).map(work).sum();
    let at_once = batch.capacity.cores.as_f64().min(batch.tasks.len() as f64);
    work.map_or(usize::MAX, |work| (work.0 / at_once * PLACEMENTS_PER_SECOND) as usize)
}

fn scenario_count(batch: &Batch<'_>, stake: usize, effort: usize) -> usize {
    let count = batch.tasks.len();
    let has_choice = |&task: &usize| batch.bases[task].limit > batch.bases[task].least;
    let is_near_end = count <= MOST_HEDGED_PER_CORE * batch.capacity.cores.0 as usize;
    let price = LAYOUTS_HEDGED * count.max(1);
    if stake < price || !is_near_end || !batch.waiting.iter().any(has_choice) {
        return 0;
    }
    // Any hedge is far better than none, so the fewest scenarios may overdraw the effort.
    (effort / price).clamp(*SCENARIOS.start(), *SCENARIOS.end())
}

/// Most batches run once, so a first run pays nothing to learn. One that runs again is likely to go
/// on doing so, and has the most to learn the second time.
fn curiosity(batch: &Batch<'_>) -> Option<Curiosity> {
    let runs = |&task: &usize| {
        let task = &batch.tasks[task];
        task.expectation.timed_on.and(task.curve().0.doubt.as_ref()).map(|doubt| doubt.runs_per_job)
    };
    let runs = batch.waiting.iter().map(runs).sum::<Option<f64>>()? / batch.waiting.len() as f64;
    Some(match runs < 1.5 {
        true => Curiosity { later_runs: 16.0, most_loss: 0.25 },
        false => Curiosity { later_runs: 2.0, most_loss: 0.02 },
    })
}

/// Ascending widths that leave few cores over, each at least `ratio` times the one before.
fn ladder(capacity: Capacity, ratio: f64) -> impl Iterator<Item = Cores> + use<> {
    let (cores, widest) = (capacity.cores.0, capacity.widest.0);
    let next = move |&width: &u32| {
        let least = ((f64::from(width) * ratio) as u32).max(width + 1).min(cores);
        (width < widest).then(|| (cores / (cores / least)).min(widest))
    };
    std::iter::successors(Some(1), next).map(Cores)
}

/// The widening layouts, less those that are within `ratio` of the one before in both of their bounds.
fn sparse<'plan>(
    candidates: Candidates<'plan>,
    ratio: f64,
) -> impl Iterator<Item = Layout> + 'plan {
    let mut last: Option<(Seconds, Seconds)> = None;
    candidates.widening().filter_map(move |(layout, chain)| {
        let area = candidates.least_length(&layout.widths);
        // While one chain is far longer than all the work, wider layouts are better in every way.
        let is_early = chain > area * 2.0;
        let is_new = last.is_none_or(|last| chain * ratio < last.0 || area > last.1 * ratio);
        (is_new && !is_early).then(|| {
            last = Some((chain, area));
            layout
        })
    })
}
