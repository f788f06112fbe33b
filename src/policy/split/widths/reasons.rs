//! Says why each task has its place and its width, claiming no more than is known.

use super::Step;
use super::batch::Batch;
use super::play::{Layout, Stint};
use crate::model::{Cores, OrderReason, Reason, Seconds, WidthReason};

/// How a layout was chosen.
#[derive(Default)]
pub struct Grounds {
    /// Of the best layout if all goes typically, when another may have been chosen as a hedge.
    pub typical_widths: Option<Vec<Cores>>,
    pub explores: bool,
    pub keeps_order: bool,
    pub minds_neighbours: bool,
}

impl Grounds {
    pub fn steps(&self, batch: &Batch<'_>, layout: &Layout, stints: &[Stint]) -> Vec<Step> {
        let running = batch.ranking.order.iter().filter(|&&task| batch.underway[task].is_some());
        let running = running.map(|task| (task, task));
        let step = |(&task, &by_urgency): (&usize, &usize)| {
            let order = if self.keeps_order {
                OrderReason::Listed
            } else if task == by_urgency {
                batch.ranking.reason(task, &batch.tasks[task])
            } else if self.minds_neighbours {
                OrderReason::GetsOn
            } else {
                OrderReason::FitsBest
            };
            let width = batch.underway[task].map_or(layout.widths[task], |it| it.threads);
            let threads = layout.threads[task].max(width);
            let start =
                if stints[task].start.is_finite() { stints[task].start } else { Seconds::ZERO };
            let reason = Reason::new(order, self.width_reason(batch, task, width, threads));
            Step { task, width, threads, start, reason }
        };
        running.chain(layout.order.iter().zip(&batch.waiting)).map(step).collect()
    }

    fn width_reason(
        &self,
        batch: &Batch<'_>,
        index: usize,
        width: Cores,
        threads: Cores,
    ) -> WidthReason {
        let (task, base) = (&batch.tasks[index], &batch.bases[index]);
        let typical = self.typical_widths.as_ref().map_or(width, |widths| widths[index]);
        let is_timed_wider = task.is_known() && task.curve().0.widest_timed > width;
        if task.job.widths.is_fixed() {
            WidthReason::Fixed
        } else if threads > width {
            WidthReason::Stretched
        } else if width == base.least && width > task.thrifty_width() {
            WidthReason::InTime
        } else if self.explores && task.expectation.timed_on != Some(width) {
            WidthReason::Explores
        } else if width > typical && (task.is_known() || batch.waiting.len() > 1) {
            WidthReason::Hedged
        } else if width > base.width && task.is_known() {
            WidthReason::Urgent(task.seconds(base.width))
        } else if width > task.thrifty_width() {
            WidthReason::Spare
        } else if width == base.limit && width > task.job.widths.narrowest() {
            WidthReason::Widest
        } else if is_timed_wider {
            WidthReason::Efficient
        } else {
            WidthReason::Unknown
        }
    }
}
