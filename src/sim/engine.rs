//! The event loop. It drives the scheduler as the live master does.

use super::losses::Losses;
use super::truth::Truth;
use super::world::{Physics, World};
use crate::model::{Action, Event, Seconds};
use crate::scheduler::Scheduler;

/// Runs until every job has a verdict, and passes each action to `sink` with its time. The sink may
/// add news for the scheduler.
pub fn simulate(
    mut scheduler: Scheduler,
    truth: &mut impl Truth,
    physics: Physics<'_>,
    mut sink: impl FnMut(Seconds, Action, &mut Vec<Event>),
) -> Losses {
    let physics = Physics { samples: physics.samples && scheduler.watches(), ..physics };
    let mut world = World::new(truth, physics);
    let (mut timer, mut news) = (Seconds::NEVER, Vec::new());
    loop {
        let now = world.now;
        for is_deciding in [false, true] {
            for action in if is_deciding { scheduler.decide(now) } else { scheduler.consequences() }
            {
                if let Action::SetTimer(time) = action {
                    timer = time;
                }
                world.obey(&action);
                sink(now, action, &mut news);
            }
            news.drain(..).for_each(|event| scheduler.handle(now, event));
        }
        let next = world.next_time();
        // A timer that rounding has put a hair before an end is meant for that end.
        world.now = if timer > now && timer < next * (1.0 - 1e-12) { timer } else { next };
        if scheduler.is_finished() || !world.now.is_finite() {
            return world.losses;
        }
        let most_events = match physics.one_at_a_time {
            true => usize::from(timer > world.now || timer <= now),
            false => usize::MAX,
        };
        let now = world.now;
        for event in std::iter::from_fn(|| world.next_event()).take(most_events) {
            scheduler.handle(now, event);
        }
    }
}
