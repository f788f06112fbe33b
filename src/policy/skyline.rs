//! When each of a number of interchangeable cores comes free.

use std::collections::VecDeque;

use crate::model::{Cores, Seconds};

#[derive(Clone, Debug)]
pub struct Skyline {
    /// Ascending by time. Most cores are taken near the front, and come back near the end.
    steps: VecDeque<(Seconds, Cores)>,
}

impl Skyline {
    pub fn new(cores: Cores) -> Self {
        Self { steps: VecDeque::from([(Seconds::ZERO, cores)]) }
    }

    /// The earliest time at which `count` cores are free, or all of them if there are fewer.
    pub fn earliest(&self, count: Cores) -> Seconds {
        let mut missing = count;
        let mut time = Seconds::ZERO;
        for &(free_at, cores) in &self.steps {
            if missing == Cores::ZERO {
                break;
            }
            time = free_at;
            missing = missing.saturating_sub(cores);
        }
        time
    }

    /// Takes the `count` cores that came free last before `start`, which leaves the smallest holes.
    pub fn occupy(&mut self, count: Cores, start: Seconds, end: Seconds) {
        let mut index = self.steps_until(start);
        let mut taken = Cores::ZERO;
        while taken < count && index > 0 {
            index -= 1;
            let part = self.steps[index].1.min(count - taken);
            taken += part;
            self.steps[index].1 -= part;
            if self.steps[index].1 == Cores::ZERO {
                self.steps.remove(index);
            }
        }
        if taken > Cores::ZERO {
            match self.steps.back_mut() {
                Some((last, cores)) if *last == end => *cores += taken,
                _ => self.steps.insert(self.steps_until(end), (end, taken)),
            }
        }
    }

    fn steps_until(&self, time: Seconds) -> usize {
        match self.steps.back() {
            Some(&(last, _)) if last <= time => self.steps.len(),
            _ => self.steps.partition_point(|&(free_at, _)| free_at <= time),
        }
    }
}
