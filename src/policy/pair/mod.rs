//! Beside whom? Jobs that would slow each other are spread over the run, among jobs that do not.

pub mod matching;
mod rehearsal;

pub use rehearsal::Rehearsal;

use crate::model::{AppId, Cores, Crowd, Interference, Seconds, Uncertainty};
use crate::policy::Task;

/// Whether the node gets more done with the job than with its cores left idle.
pub fn is_worth_joining(
    interference: &Interference,
    crowd: &Crowd,
    app: AppId,
    width: Cores,
) -> bool {
    interference.place(app).is_none()
        || interference.throughput(&crowd.with(app, width))
            > interference.throughput(crowd) - Uncertainty::USUAL.margin() * width.as_f64()
}

/// The speed that a job and a typical one of the crowd would lose between them. Infinite if the job
/// cannot run there.
pub fn loss_beside(interference: &Interference, crowd: &Crowd, app: AppId) -> f64 {
    let (mut losses, mut count) = (0.0, 0.0);
    for (other, jobs) in crowd.apps() {
        let can_share = interference.can_share(app, other);
        losses += f64::from(jobs)
            * if can_share { loss(interference, app, other) } else { f64::INFINITY };
        count += f64::from(jobs);
    }
    losses / f64::max(count, 1.0)
}

/// What a neighbour usually costs each app, given the work that is left.
///
/// Always taking the most harmless job would leave the harmful ones to run together at the end. So a
/// job is judged by how much better off it is now than it can expect to be later.
#[derive(Clone, Debug, Default)]
pub struct Mix {
    /// By place among the interference's apps.
    usual_loss: Vec<f64>,
}

/// A job that could start next.
#[derive(Clone, Copy, Debug)]
pub struct Candidate {
    pub app: AppId,
    pub seconds: Seconds,
}

impl Mix {
    pub fn new(interference: &Interference, tasks: &[Task<'_>]) -> Self {
        let apps = interference.apps();
        let (mut work, mut total) = (vec![0.0; apps.len()], f64::MIN_POSITIVE);
        for task in tasks {
            let seconds = task.seconds(task.thrifty_width()).0;
            total += seconds;
            if let Some(place) = interference.place(task.job.app) {
                work[place] += seconds;
            }
        }
        let usual = |&app: &AppId| {
            let losses =
                apps.iter().zip(&work).map(|(&other, work)| work * loss(interference, app, other));
            losses.sum::<f64>() / total
        };
        Self { usual_loss: apps.iter().map(usual).collect() }
    }

    /// The index of the candidate to start beside `crowd`. They come most urgent first, and the
    /// first is passed over only for one that is clearly better and ends within its `slack`.
    pub fn pick(
        &self,
        interference: &Interference,
        crowd: &Crowd,
        candidates: impl IntoIterator<Item = Candidate>,
        slack: Seconds,
    ) -> usize {
        let regret = |app: AppId| {
            let usual = interference.place(app).and_then(|place| self.usual_loss.get(place));
            let beside = |(other, jobs): (AppId, u32)| {
                f64::from(jobs) * (loss(interference, app, other) - usual.unwrap_or(&0.0))
            };
            crowd.apps().map(beside).sum::<f64>()
        };
        let (mut best, mut to_beat) = (0, f64::INFINITY);
        for (index, candidate) in candidates.into_iter().enumerate() {
            let regret = regret(candidate.app);
            if index == 0 {
                // A loss is that of two jobs.
                to_beat = regret - 2.0 * Uncertainty::USUAL.margin();
            } else if regret < to_beat && candidate.seconds <= slack {
                (best, to_beat) = (index, regret);
            }
        }
        best
    }

    /// How much longer than its plan the batch would take among neighbours drawn at random.
    pub fn usual_stretch(&self) -> f64 {
        1.0 + self.usual_loss.iter().fold(0.0, |most: f64, &loss| most.max(loss)) / 2.0
    }
}

/// The speed that two jobs lose between them. A pair that would lose more is not run together.
fn loss(interference: &Interference, app: AppId, other: AppId) -> f64 {
    (2.0 - 1.0 / interference.pair(app, other) - 1.0 / interference.pair(other, app)).min(1.0)
}
