//! Ends the services when nothing is left to serve, and gives up jobs that can never start.

use crate::model::Status;
use crate::scheduler::state::State;

pub fn end_if_alone(state: &mut State) {
    let services = state.summary().services.len();
    let is_alone = services >= state.queue().unfinished_count() && state.queue().is_input_closed();
    if services > 0 && is_alone {
        end_run(state);
    }
}

fn end_run(state: &mut State) {
    // Closing the queue keeps a service that has just failed from being tried again.
    state.close_queue(Status::Skipped);
    for job in Vec::from_iter(state.attempts().keys().copied()) {
        state.kill(job, Status::Succeeded);
    }
}
