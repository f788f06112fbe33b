//! Finds the layout that ends first if all goes typically.

use std::cmp::Reverse;

use super::candidates::Candidates;
use super::play::{Layout, Misfit, Player};
use super::scenarios::Scenario;
use super::search::{Rating, search};
use super::{Choice, Request, ladder};
use crate::model::{Cores, Seconds};

/// A layout within this part of what the cores could do at best is not worth improving.
const NEAR_ENOUGH: f64 = 1.002;

pub struct Contest<'plan> {
    candidates: Candidates<'plan>,
    pub player: Player<'plan>,
    may_reorder: bool,
    pub earlier: Option<Layout>,
    pub best: (Layout, Seconds),
}

impl<'plan> Contest<'plan> {
    pub fn new(request: &Request<'_>, candidates: Candidates<'plan>) -> Self {
        let mut player = Player::new(candidates.batch, candidates.scenarios);
        let narrowest = candidates.narrowest();
        let earlier = request.earlier.as_ref().map(|choices| {
            let order = choices.iter().map(|choice| choice.task).collect();
            let mut layout = Layout { order, ..narrowest.clone() };
            for &Choice { task, width, threads } in choices {
                layout.widths[task] = candidates.batch.width_within(task, width);
                if threads > width && request.may_stretch && request.tasks[task].may_stretch() {
                    layout.threads[task] = candidates.batch.width_within(task, threads);
                }
            }
            layout
        });
        let length = player.play(&narrowest, Scenario::TYPICAL);
        Self {
            candidates,
            player,
            may_reorder: request.may_reorder,
            earlier,
            best: (narrowest, length),
        }
    }

    /// Returns whether it is the best so far.
    fn enter(&mut self, layout: Layout) -> bool {
        let misfit = if self.may_reorder { layout.misfit } else { Misfit::Wait };
        let length = self.player.play(&Layout { misfit, ..layout }, Scenario::TYPICAL);
        let is_better = length < self.best.1 * (1.0 - 1e-6);
        if is_better {
            self.best = (self.player.as_played(), length);
        }
        is_better
    }

    pub fn hold(&mut self, effort: usize) {
        let (candidates, batch) = (self.candidates, self.candidates.batch);
        let good_enough = candidates.least_length(&self.best.0.widths) * NEAR_ENOUGH;
        if self.best.1 <= good_enough {
            return;
        }
        let unstretched = |earlier: &Layout| {
            Layout::new(earlier.order.clone(), earlier.widths.clone(), Misfit::Wait)
        };
        let is_kept =
            self.earlier.as_ref().map(unstretched).is_some_and(|earlier| self.enter(earlier));
        let kept = self.best.1;
        self.enter_fixed();
        for (layout, chain) in candidates.widening() {
            if candidates.least_length(&layout.widths) >= self.best.1 {
                break;
            }
            if chain < self.best.1 {
                self.enter(layout);
            }
        }
        for layout in candidates.by_deadline(self.best.1 * 1.1) {
            self.enter(layout);
        }
        // A plan that still beats every fresh one has been searched already.
        if self.may_reorder && !(is_kept && self.best.1 == kept) {
            let mut layout = Layout { misfit: Misfit::Pass, ..self.best.0.clone() };
            let tails = candidates.tails(&layout.widths);
            layout.order.sort_by_key(|&task| Reverse(tails[task]));
            self.enter(layout);
            let tries = (effort / batch.tasks.len()).min(200 * batch.waiting.len());
            self.improve(tries, good_enough);
        }
    }

    /// The first plan tries each width exactly as a user would run it. Later ones only improve on that.
    fn enter_fixed(&mut self) {
        let (candidates, capacity) = (self.candidates, self.candidates.batch.capacity);
        for layout in candidates.fixed(ladder(capacity, 1.05), false) {
            if candidates.least_length(&layout.widths) >= self.best.1 {
                break;
            }
            self.enter(layout);
        }
        if self.earlier.is_some() || !self.may_reorder {
            return;
        }
        let mut listed = candidates.batch.waiting.clone();
        listed.sort_unstable_by_key(|&task| candidates.batch.tasks[task].id);
        let every = (1..=capacity.widest.0.min(128)).map(Cores);
        let wider = ladder(capacity, 1.05).filter(|&width| width > Cores(128));
        for layout in candidates.fixed(every.chain(wider), true) {
            let least = candidates.least_length(&layout.widths);
            if least > self.best.1 * 1.5 {
                break;
            }
            if least < self.best.1 {
                self.enter(Layout { order: listed.clone(), ..layout.clone() });
                self.enter(layout);
            }
        }
    }

    fn improve(&mut self, tries: usize, good_enough: Seconds) {
        let (batch, player) = (self.candidates.batch, &mut self.player);
        let start = Layout { misfit: Misfit::Pass, ..self.best.0.clone() };
        let (found, _) = search(batch, start, (tries, good_enough), |layout| {
            let length = player.play(layout, Scenario::TYPICAL);
            let late: f64 = player.stints.iter().map(|stint| (stint.end / length).powi(16)).sum();
            let area = player.area * (1.0 / batch.capacity.cores.as_f64());
            Rating { length, guide: length * (1.0 + 0.01 * late.ln()) + area * 0.1 }
        });
        self.enter(found);
    }
}
