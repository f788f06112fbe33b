//! Rates layouts with speeds that change as neighbours come and go.

use super::batch::Batch;
use super::play::Layout;
use super::search::{Rating, search};
use crate::model::{Cores, Interference, Seconds, Uncertainty};
use crate::policy::Task;
use crate::policy::pair::{Mix, Rehearsal};

const MOST_TASKS: usize = 16;
/// These placements cost more than others, so their number follows what is at stake: they take about
/// a thousandth of the layout's length.
const PLACEMENTS_PER_SECOND: f64 = 3000.0;
const MOST_PLACEMENTS: usize = 200_000;
/// With less than this to go, the search would take a good part of what it could save.
const SHORTEST_LAYOUT: Seconds = Seconds(0.1);

pub fn can_be_minded(batch: &Batch<'_>, length: Seconds) -> bool {
    (1..=MOST_TASKS).contains(&batch.waiting.len())
        && length >= SHORTEST_LAYOUT
        && batch.tasks.iter().all(Task::is_known)
}

/// `layout` or a clearly better one, and its length.
pub fn mind(
    batch: &Batch<'_>,
    layout: Layout,
    interference: &Interference,
    mix: &Mix,
) -> (Layout, Seconds) {
    let length = rehearse(batch, interference, &layout, None, |_| {});
    let mut mixed = Layout { order: Vec::new(), ..layout.clone() };
    let mixed_length =
        rehearse(batch, interference, &layout, Some(mix), |task| mixed.order.push(task));
    let is_whole = mixed.order.len() == layout.order.len();
    let start = if is_whole && mixed_length < length { mixed } else { layout.clone() };
    let placements = ((length.0 * PLACEMENTS_PER_SECOND) as usize).min(MOST_PLACEMENTS);
    let best = search(batch, start, (placements / batch.tasks.len(), Seconds::ZERO), |layout| {
        let length = rehearse(batch, interference, layout, None, |_| {});
        Rating { length, guide: length }
    });
    let each = batch.tasks.iter().map(|task| task.expectation.uncertainty());
    if best.1 * (1.0 + Uncertainty::of_sum(each).margin()) < length {
        best
    } else {
        (layout, length)
    }
}

/// With a `mix`, each start goes to the waiting task that best suits its neighbours.
fn rehearse(
    batch: &Batch<'_>,
    interference: &Interference,
    layout: &Layout,
    mix: Option<&Mix>,
    on_start: impl FnMut(usize),
) -> Seconds {
    let mut rehearsal = Rehearsal::new(batch.tasks, interference, batch.capacity.cores);
    for (task, underway) in batch.underway.iter().enumerate() {
        if let Some(underway) = underway {
            rehearsal.start(task, batch.footprint(task, Cores::ONE), underway.remaining);
        }
    }
    let needs = |&task: &usize| {
        let width = layout.widths[task];
        (task, (batch.footprint(task, width), batch.tasks[task].seconds(width)))
    };
    rehearsal.play(layout.order.iter().map(needs), mix, on_start)
}
