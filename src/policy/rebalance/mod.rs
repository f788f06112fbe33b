//! Moves cores among jobs that can restart at another width, after an end or a failure.
//!
//! The published rules are those of Benoit, Pottier and Robert. Each works on the jobs of one node.

mod exact;
mod greedy;
mod runner;
mod shortest_first;
#[cfg(test)]
mod tests;
mod worth;

pub use self::runner::{Pace, Runner};
use crate::model::{Cores, Seconds};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Method {
    #[default]
    Auto,
    None,
    /// Jobs run in packs, and with neither rule keep the widths that they start with.
    Published(Option<EndRule>, Option<FailureRule>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndRule {
    /// Free cores go to the jobs that would end last.
    Local,
    /// All cores are dealt afresh.
    Greedy,
    /// Free cores go to the jobs that they speed up most.
    Speedup,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureRule {
    ShortestTasksFirst,
    IteratedGreedy,
}

/// The state of a node.
pub struct Step<'step> {
    pub runners: &'step [Runner<'step>],
    pub free: Cores,
    /// The runner that has just failed. `None` after an end.
    pub victim: Option<usize>,
    /// When the last of the node's other jobs should end.
    pub others_end: Seconds,
    pub now: Seconds,
}

impl Method {
    pub fn is_published(self) -> bool {
        matches!(self, Self::Published(..))
    }

    pub fn moves(self) -> bool {
        !matches!(self, Self::None | Self::Published(None, None))
    }

    /// The widths with which the jobs of a pack start. At their narrowest they fit in `cores`.
    pub fn allocate(self, runners: &[Runner<'_>], cores: Cores) -> Vec<Cores> {
        match self {
            Self::Published(Some(EndRule::Speedup), _) => {
                let taken = runners.iter().map(|runner| runner.widths.narrowest()).sum();
                greedy::by_speedup(runners, cores - taken)
            }
            _ => greedy::afresh(runners, cores),
        }
    }

    /// As [`Self::rebalance`] under `auto`, where some job's length is only a guess. None loses cores for that.
    pub fn by_guesses(step: &Step<'_>) -> Option<Vec<Cores>> {
        step.if_changed(worth::from_spare(step))
    }

    /// A width for each runner. `None` if all keep theirs.
    pub fn rebalance(self, step: &Step<'_>) -> Option<Vec<Cores>> {
        let Step { runners, free, .. } = *step;
        let afresh = || {
            let widths = greedy::afresh(runners, step.cores());
            (step.last_finish(&widths) < step.last_unmoved()).then_some(widths)
        };
        let widths = match (self, step.victim) {
            (Self::Auto, _) => Some(worth::if_it_pays(step)),
            (Self::None, _) => None,
            (Self::Published(rule, _), None) => match rule? {
                EndRule::Local => Some(greedy::local(runners, free, |_, _| true)),
                EndRule::Greedy => afresh(),
                EndRule::Speedup => Some(greedy::by_speedup(runners, free)),
            },
            (Self::Published(..), Some(victim))
                if runners[victim].unmoved < step.last_unmoved().max(step.others_end) =>
            {
                None
            }
            (Self::Published(_, rule), Some(victim)) => match rule? {
                FailureRule::IteratedGreedy => afresh(),
                FailureRule::ShortestTasksFirst => {
                    Some(shortest_first::take_for(victim, runners, free))
                }
            },
        };
        step.if_changed(widths?)
    }
}

impl Step<'_> {
    fn if_changed(&self, widths: Vec<Cores>) -> Option<Vec<Cores>> {
        self.runners.iter().zip(&widths).any(|(runner, &to)| runner.width != to).then_some(widths)
    }

    fn cores(&self) -> Cores {
        self.free + self.runners.iter().map(|runner| runner.width).sum()
    }

    fn last_unmoved(&self) -> Seconds {
        self.runners.iter().map(|runner| runner.unmoved).max().unwrap_or_default()
    }

    fn last_finish(&self, widths: &[Cores]) -> Seconds {
        let each = self.runners.iter().zip(widths).map(|(runner, &width)| runner.finish(width));
        each.max().unwrap_or_default()
    }
}
