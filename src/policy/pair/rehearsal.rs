//! Plays a few tasks through on one node, with speeds that change as neighbours come and go.

use smallvec::SmallVec;

use super::{Candidate, Mix, is_worth_joining};
use crate::model::{Cores, Crowd, Interference, Seconds};
use crate::policy::Task;

type Few<Item> = SmallVec<[Item; 16]>;

pub struct Rehearsal<'plan> {
    tasks: &'plan [Task<'plan>],
    interference: &'plan Interference,
    free: Cores,
    crowd: Crowd,
    running: Few<Playing>,
    ended: Few<bool>,
    now: Seconds,
}

struct Playing {
    task: usize,
    held: Cores,
    /// The time that it still needs if left alone.
    left: Seconds,
}

impl<'plan> Rehearsal<'plan> {
    pub fn new(
        tasks: &'plan [Task<'plan>],
        interference: &'plan Interference,
        cores: Cores,
    ) -> Self {
        let ended = tasks.iter().map(|_| false).collect();
        let (crowd, running, now) = Default::default();
        Self { tasks, interference, free: cores, crowd, running, ended, now }
    }

    pub fn start(&mut self, task: usize, held: Cores, left: Seconds) {
        self.free = self.free.saturating_sub(held);
        self.crowd.add(self.tasks[task].job.app, held);
        self.running.push(Playing { task, held, left });
    }

    /// Starts the `waiting` tasks, each with its cores and its time alone, as a dispatcher would, and
    /// returns when the last ends. With a `mix`, tasks that suit their neighbours go first.
    pub fn play(
        mut self,
        waiting: impl Iterator<Item = (usize, (Cores, Seconds))>,
        mix: Option<&Mix>,
        mut on_start: impl FnMut(usize),
    ) -> Seconds {
        let mut waiting: Few<_> = waiting.collect();
        loop {
            while let Some(place) = self.next(&waiting, mix) {
                let (task, (held, seconds)) = waiting.remove(place);
                self.start(task, held, seconds);
                on_start(task);
            }
            if self.running.is_empty() {
                return self.now;
            }
            if self.running.iter().any(|playing| !playing.left.is_finite()) {
                return Seconds::NEVER;
            }
            self.advance();
        }
    }

    fn next(&self, waiting: &[(usize, (Cores, Seconds))], mix: Option<&Mix>) -> Option<usize> {
        let app = |place: usize| self.tasks[waiting[place].0].job.app;
        let needs = |place: usize| waiting[place].1;
        let mut startable = (0..waiting.len())
            .filter(|&place| {
                self.tasks[waiting[place].0].after.iter().all(|&earlier| self.ended[earlier])
            })
            .take_while(|&place| needs(place).0 <= self.free || self.running.is_empty())
            .filter(|&place| {
                is_worth_joining(self.interference, &self.crowd, app(place), needs(place).0)
            });
        let Some(mix) = mix else { return startable.next() };
        let places: Few<usize> = startable.collect();
        let candidates =
            places.iter().map(|&place| Candidate { app: app(place), seconds: needs(place).1 });
        places.get(mix.pick(self.interference, &self.crowd, candidates, Seconds::NEVER)).copied()
    }

    /// Goes on to the next end.
    fn advance(&mut self) {
        // Jobs that are already running together evidently can.
        let slowdown = |playing: &Playing| {
            let slowdown =
                self.interference.slowdown(self.tasks[playing.task].job.app, &self.crowd);
            if slowdown.is_finite() { slowdown } else { 1.0 }
        };
        let slowdowns: Few<f64> = self.running.iter().map(slowdown).collect();
        let ends =
            self.running.iter().zip(&slowdowns).map(|(playing, &slowdown)| playing.left * slowdown);
        let step = ends.min().unwrap_or_default();
        self.now += step;
        let mut slowdowns = slowdowns.into_iter();
        self.running.retain(|playing| {
            let slowdown = slowdowns.next().unwrap_or(1.0);
            let goes_on = playing.left * slowdown > step * (1.0 + 1e-9);
            playing.left -= step * (1.0 / slowdown);
            if !goes_on {
                self.ended[playing.task] = true;
                self.free += playing.held;
                self.crowd.remove(self.tasks[playing.task].job.app, playing.held);
            }
            goes_on
        });
    }
}
