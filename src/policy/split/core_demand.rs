//! How many cores a running job needs, judged from samples of its threads.

use std::cmp::Ordering;

use crate::model::{Cores, Habits, SLEEPY_LOAD, Sample, Seconds, thread_margin};

/// How long a job must show more threads than cores before it counts.
const PATIENCE_TO_GROW: Seconds = Seconds(0.19);
/// However long a sample is, it may have caught one burst, or waits that began before it.
const LEAST_SAMPLES: u32 = 2;
/// Launchers sleep for a few tenths of a second before their ranks start.
const PATIENCE_TO_SHRINK: Seconds = Seconds(0.45);
/// A job that kept its cores busy last time is given longer to get going.
const PATIENCE_WITH_THE_BUSY: f64 = 4.0;
/// A thread counts once it is runnable for this part of the time.
const AWAKE_LOAD: f64 = 0.6;
/// A run is disturbed when its threads waited for other work for this part of the time.
const TOLERATED_WAITING: f64 = 0.2;

#[derive(Clone, Debug)]
pub struct CoreDemand {
    width: Cores,
    /// It started with more threads than cores, so they are meant to wait for each other.
    is_stretched: bool,
    need: Cores,
    /// The threads beyond its width that get no cores.
    tolerated: Cores,
    trend: Option<Trend>,
    patience_to_grow: Seconds,
    patience_to_shrink: Seconds,
    grew_last: bool,
    load: f64,
    history: History,
}

/// A different need, and the samples in a row that have shown at least that much change.
#[derive(Clone, Copy, Debug)]
struct Trend {
    level: Cores,
    span: Seconds,
    samples: u32,
}

/// Whether a job uses a CPU, as far as its samples show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wakefulness {
    Unsampled,
    /// It was idle in its last sample, which does not yet show that it sleeps.
    IdleSoFar,
    Asleep,
    Busy,
}

/// Sums over a whole attempt.
#[derive(Clone, Debug, Default)]
struct History {
    awake: Seconds,
    sampled: Seconds,
    wanted: Seconds,
    waited: Seconds,
    /// Time with more cores than its width, and the part of that in which it used them.
    with_room: Seconds,
    using_room: Seconds,
    /// The most that two samples in a row showed, and what the last one did.
    most_used: Cores,
    last_shown: Cores,
}

impl CoreDemand {
    pub fn new(width: Cores, held: Cores, habits: Habits) -> Self {
        let was_busy = habits.load.is_some_and(|load| load >= AWAKE_LOAD * held.as_f64());
        Self {
            width,
            is_stretched: Cores::ZERO < held && held < width,
            need: held,
            tolerated: Cores::ZERO,
            trend: None,
            patience_to_grow: PATIENCE_TO_GROW,
            patience_to_shrink: PATIENCE_TO_SHRINK
                * if was_busy { PATIENCE_WITH_THE_BUSY } else { 1.0 },
            grew_last: false,
            load: habits.load.unwrap_or(1.0),
            history: History::default(),
        }
    }

    /// Lets the job run so many `threads` beyond its width before it needs more cores.
    pub fn tolerate(&mut self, threads: Cores) {
        self.tolerated = threads;
    }

    pub fn state(&self) -> Wakefulness {
        if self.history.sampled == Seconds::ZERO {
            Wakefulness::Unsampled
        } else if self.history.last_shown > Cores::ZERO {
            Wakefulness::Busy
        } else if self.need == Cores::ZERO && self.history.sampled >= PATIENCE_TO_SHRINK {
            Wakefulness::Asleep
        } else {
            Wakefulness::IdleSoFar
        }
    }

    /// Zero while the job mostly sleeps.
    pub fn need(&self) -> Cores {
        self.need
    }

    /// The threads that were runnable lately.
    pub fn load(&self) -> f64 {
        self.load
    }

    pub fn observe(&mut self, sample: &Sample, held: Cores) {
        self.load = sample.runnable;
        let shown = self.level(sample);
        let due = if self.is_stretched { held.max(Cores::ONE) } else { held.max(self.width) };
        self.history.add(sample, shown, self.width, (held, due));

        let direction = shown.cmp(&self.need);
        self.trend = match (self.trend, direction) {
            (_, Ordering::Equal) => None,
            (Some(Trend { level, span, samples }), _) if level.cmp(&self.need) == direction => {
                let level = if direction.is_gt() { level.min(shown) } else { level.max(shown) };
                Some(Trend { level, span: span + sample.span, samples: samples + 1 })
            }
            _ => Some(Trend { level: shown, span: sample.span, samples: 1 }),
        };
        let Some(Trend { level, span, samples }) = self.trend else { return };
        let patience =
            if level > self.need { self.patience_to_reach(level) } else { self.patience_to_shrink };
        if span >= patience && samples >= LEAST_SAMPLES {
            self.settle_on(level);
        }
    }

    fn level(&self, sample: &Sample) -> Cores {
        let asleep_below = if self.need == Cores::ZERO { AWAKE_LOAD } else { SLEEPY_LOAD };
        if sample.runnable < asleep_below && !sample.on_disk {
            Cores::ZERO
        } else {
            self.beyond_margins(threads(sample.runnable))
        }
    }

    /// A count near the job's width stands for that width, and one just below its need for that
    /// need. A wide job's count wavers by more than a thread, and a neighbour must not pay for that.
    fn beyond_margins(&self, count: Cores) -> Cores {
        let least = |cores: Cores| cores - thread_margin(cores);
        if (least(self.need)..=self.need).contains(&count) {
            self.need
        } else if (least(self.width)..=self.width + self.tolerated).contains(&count) {
            self.width.max(count.min(self.need))
        } else {
            count
        }
    }

    /// A job gets back the width that it was promised without having to prove itself.
    fn patience_to_reach(&self, level: Cores) -> Seconds {
        if self.need < self.width && level <= self.width {
            PATIENCE_TO_GROW
        } else {
            self.patience_to_grow
        }
    }

    /// Every change of mind makes the next one slower, so that nothing oscillates. A pipeline, for
    /// one, looks crowded on one core and idle on two.
    fn settle_on(&mut self, level: Cores) {
        let grows = level > self.need;
        if grows && self.need < self.width {
            self.patience_to_shrink = self.patience_to_shrink * 2.0;
        } else if !grows && self.grew_last && self.need > self.width {
            self.patience_to_grow = self.patience_to_grow * 4.0;
        }
        (self.need, self.trend, self.grew_last) = (level, None, grows);
    }

    /// The cores that the job should get from the start next time, if those exceed its width.
    /// `load` is its CPU time over its elapsed time.
    pub fn room(&self, load: f64) -> Option<Cores> {
        let history = &self.history;
        let used = if history.sampled == Seconds::ZERO {
            self.beyond_margins(threads(load))
        } else if history.with_room == Seconds::ZERO {
            self.need
        } else if history.using_room * 3.0 >= history.with_room {
            history.most_used
        } else {
            Cores::ZERO
        };
        Some(used).filter(|&used| used > self.width)
    }

    /// The part of the time in which the job was not asleep, up to 1.
    pub fn wakefulness(&self) -> f64 {
        if self.history.sampled > Seconds::ZERO {
            self.history.awake / self.history.sampled
        } else {
            0.0
        }
    }

    /// Whether other work took enough of its CPUs to spoil its time.
    pub fn was_starved(&self) -> bool {
        self.history.waited > self.history.wanted.max(self.history.sampled) * TOLERATED_WAITING
    }
}

impl History {
    /// `due` is the most cores that its threads could have expected to run on.
    fn add(&mut self, sample: &Sample, shown: Cores, width: Cores, (held, due): (Cores, Cores)) {
        let wanted = sample.runnable.min(due.as_f64());
        self.sampled += sample.span;
        self.awake += sample.span * if sample.on_disk { 1.0 } else { sample.runnable.min(1.0) };
        self.wanted += sample.span * wanted;
        self.waited += sample.span * (wanted - sample.busy).max(0.0);
        if held > width {
            self.with_room += sample.span;
            if shown > width {
                self.using_room += sample.span;
                self.most_used = self.most_used.max(shown.min(self.last_shown).min(held));
            }
        }
        self.last_shown = shown;
    }
}

fn threads(load: f64) -> Cores {
    Cores((load + 1.0 - AWAKE_LOAD) as u32).max(Cores::ONE)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Bytes;

    /// The needs of a job that holds its `width`, after each sample of so many runnable threads.
    fn needs(width: u32, span: f64, runnable: &[f64]) -> Vec<u32> {
        let mut core_demand = CoreDemand::new(Cores(width), Cores(width), Habits::default());
        core_demand.tolerate(thread_margin(Cores(width)));
        let need = |&runnable: &f64| {
            let sample = Sample {
                span: Seconds(span),
                busy: runnable.min(f64::from(width)),
                runnable,
                on_disk: false,
                has_ranks: false,
                memory: Bytes::ZERO,
                progress: None,
                gauge: None,
            };
            core_demand.observe(&sample, Cores(width));
            core_demand.need().0
        };
        runnable.iter().map(need).collect()
    }

    #[test]
    fn one_sample_never_decides_however_long_it_is() {
        for span in [0.1, 0.3, 0.5, 60.0] {
            assert_eq!(needs(16, span, &[40.0, 16.0, 0.0, 16.0, 3.0, 40.0]), [16; 6]);
        }
        assert_eq!(needs(16, 0.5, &[40.0, 32.0]), [16, 32]);
        assert_eq!(needs(16, 0.5, &[0.0, 4.0]), [16, 4]);
    }

    #[test]
    fn margins_grow_with_the_width() {
        let settled = |width, runnable| needs(width, 0.5, &[runnable; 3])[2];
        assert_eq!([1.0, 3.0].map(|runnable| settled(2, runnable)), [1, 3]);
        assert_eq!(
            [13.0, 14.0, 18.0, 19.0].map(|runnable| settled(16, runnable)),
            [13, 16, 16, 19]
        );
        assert_eq!(
            [55.0, 56.0, 72.0, 73.0].map(|runnable| settled(64, runnable)),
            [55, 64, 64, 73]
        );
    }
}
