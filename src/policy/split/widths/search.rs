//! Improves a layout by small random changes to its order and its widths.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::batch::Batch;
use super::play::Layout;
use crate::model::{Cores, Seconds};

/// At first a change is kept even if it costs this part of the length, to get out of dead ends.
const FIRST_TOLERANCE: f64 = 0.03;

#[derive(Clone, Copy)]
pub struct Rating {
    pub length: Seconds,
    /// About the length, but lower when fewer tasks end late. Otherwise no change to one of several
    /// late tasks would seem to help.
    pub guide: Seconds,
}

/// The shortest layout found in so many `tries`, and its length. It stops early at `good_enough`.
pub fn search(
    batch: &Batch<'_>,
    start: Layout,
    (tries, good_enough): (usize, Seconds),
    mut rate: impl FnMut(&Layout) -> Rating,
) -> (Layout, Seconds) {
    // The seed is fixed, since the same batch should get the same plan.
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let mut current = (rate(&start), start);
    let mut best = (current.1.clone(), current.0.length);
    // A few tasks have few layouts near any one, and are better served by several short searches.
    let round = (current.1.order.len() * 40).clamp(1, tries.max(1));
    for step in 0..tries {
        if best.1 <= good_enough {
            break;
        }
        let is_restart = step > 0 && step % round == 0;
        let mut layout = if is_restart { best.0.clone() } else { current.1.clone() };
        for _ in 0..if is_restart { 3 } else { random.random_range(1..=2) } {
            change(batch, &mut layout, &mut random);
        }
        let rating = rate(&layout);
        if rating.length < best.1 * (1.0 - 1e-6) {
            best = (layout.clone(), rating.length);
        }
        let left = 1.0 - (step % round) as f64 / round as f64;
        let tolerance = FIRST_TOLERANCE * left * left / (layout.order.len() as f64 / 4.0).max(1.0);
        if is_restart || rating.guide <= current.0.guide * (1.0 + tolerance) {
            current = (rating, layout);
        }
    }
    best
}

fn change(batch: &Batch<'_>, layout: &mut Layout, random: &mut ChaCha8Rng) {
    let count = layout.order.len();
    let (place, other_place) = (random.random_range(0..count), random.random_range(0..count));
    let (task, other) = (layout.order[place], layout.order[other_place]);
    let before = layout.widths[task];
    let wanted = match random.random_range(0..5) {
        0 | 1 => before + Cores::ONE,
        2 | 3 => before.saturating_sub(Cores::ONE),
        _ => Cores((before.as_f64() * random.random_range(-1.0..1.0_f64).exp2()).round() as u32),
    };
    let widths = &batch.tasks[task].job.widths;
    let wanted =
        if wanted > before { widths.narrowest_from(wanted).unwrap_or(before) } else { wanted };
    let width = batch.width_within(task, wanted);
    match random.random_range(0..8) {
        0 | 1 => layout.widths[task] = width,
        2 | 3 => {
            let rest = (layout.widths[other] + before).saturating_sub(width);
            layout.widths[other] = batch.width_within(other, rest);
            layout.widths[task] = width;
        }
        4 => {
            let app = batch.tasks[task].job.app;
            for &like in &layout.order {
                if batch.tasks[like].job.app == app && layout.widths[like] == before {
                    layout.widths[like] = batch.width_within(like, width);
                }
            }
        }
        5 => layout.order.swap(place, other_place),
        _ => {
            layout.order.remove(place);
            layout.order.insert(other_place, task);
        }
    }
}
