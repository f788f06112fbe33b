//! What happens to jobs while they run. Some controls free resources before the discipline starts
//! jobs, and others hand out what it has left.

mod cache;
mod cores;
mod loans;
mod masks;
mod moves;
mod resizing;
mod services;
mod targets;

use self::cache::Splits;
use self::loans::Loans;
use self::resizing::Resizing;
use self::targets::Targets;
use super::Feature;
use super::state::State;
use crate::model::Seconds;

#[derive(Default)]
pub struct Controls {
    pub targets: Targets,
    loans: Loans,
    resizing: Resizing,
    splits: Splits,
}

impl Controls {
    pub fn free_resources(&mut self, state: &mut State) {
        if state.is_replay() {
            return;
        }
        self.loans.recall(state);
        self.resizing.start_returning(state);
        services::end_if_alone(state);
        if state.supports(Feature::CoreChanges) && !state.is_plan() {
            state.pools().ids().for_each(|node| cores::settle(state, node));
        }
    }

    /// Returns when to look again even if nothing has happened.
    pub fn hand_out_rest(&mut self, state: &mut State, has_packs_ahead: bool) -> Seconds {
        if state.is_replay() {
            return Seconds::NEVER;
        }
        let timer = self.resizing.apply_where_due(state);
        // The discipline may have given up the last jobs that the services were kept for.
        services::end_if_alone(state);
        self.loans.lend(state);
        let (changes_cores, splits) =
            (state.supports(Feature::CoreChanges), state.supports(Feature::CacheSplitting));
        for node in state.pools().ids() {
            if changes_cores {
                moves::fill_big_cores(state, node);
                masks::regroup(state, node);
                if state.summary().has_targets && state.pool(node).has_changed {
                    targets::enforce_holds(state, node);
                }
            }
            if splits {
                self.splits.update(state, node, has_packs_ahead);
                state.note_slowdowns(node);
            }
        }
        timer
    }
}
