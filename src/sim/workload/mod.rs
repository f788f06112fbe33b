//! Synthetic workloads: jobs of the Feitelson-Rudolph model that arrive at a chosen load.
//!
//! Nothing is kept for each job. The same draws are made twice: first for their totals, from which
//! the scales of length and arrival follow exactly, and then for the jobs themselves.

mod habits;
mod preset;
#[cfg(test)]
mod tests;

use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use rand_distr::Exp1;

pub use self::preset::Preset;
use super::random;
use crate::model::{Cores, Flaw, Parameters, Seconds, Structure};

#[derive(Clone, Debug)]
pub struct Recipe {
    /// `None` is an even mix.
    pub preset: Option<Preset>,
    pub jobs: u64,
    pub cores: Cores,
    /// The jobs' core-seconds, over the machine's from the first arrival to the last. If it is
    /// endless, all arrive at once.
    pub load: f64,
    /// Of a job at its widest.
    pub mean_length: Seconds,
    /// What holds for every job, in place of its preset's choice.
    pub fixed: Parameters,
    /// As in a cluster's log, a job runs for whole seconds, and holds its cores even when they idle.
    pub as_logged: bool,
    pub seed: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct GeneratedJob {
    /// From 1.
    pub number: u64,
    pub preset: Preset,
    pub structure: Structure,
    /// The widest that it can run on the machine.
    pub width: Cores,
    /// Its time at that width.
    pub length: Seconds,
    /// The core-seconds that it adds to the load.
    pub demand: Seconds,
    pub arrival: Seconds,
    pub estimate: Seconds,
    /// From 1.
    pub user: u32,
}

pub struct Workload {
    pub recipe: Recipe,
    /// Of all jobs together.
    pub demand: Seconds,
    pub mean_length: Seconds,
    pub last_arrival: Seconds,
    length_scale: Seconds,
    gap_scale: Seconds,
}

/// Each has random numbers of its own, so that a change to one leaves the others as they were.
enum Stream {
    Lengths,
    Gaps,
    Shapes,
    Users,
}

impl Recipe {
    /// About how many jobs arrive in this many mean lengths of a job.
    pub fn jobs_within(&self, lengths: f64) -> Result<u64, Flaw> {
        let sample = Workload::new(Self { jobs: 200, load: self.load.min(1.0), ..self.clone() })?;
        Ok((200.0 * (sample.mean_length * lengths / sample.last_arrival)).ceil() as u64)
    }

    fn random(&self, stream: Stream) -> ChaCha8Rng {
        random::stream(self.seed, stream as u64)
    }

    fn lengths(&self) -> impl Iterator<Item = f64> + use<> {
        let mut random = self.random(Stream::Lengths);
        (0..self.jobs).map(move |_| habits::relative_length(&mut random))
    }

    /// A Poisson process that starts with an arrival.
    fn arrivals(&self) -> impl Iterator<Item = f64> + use<> {
        let mut random = self.random(Stream::Gaps);
        let next = move |time: &f64| Some(time + random.sample::<f64, _>(Exp1));
        std::iter::successors(Some(0.0), next).take(self.jobs as usize)
    }
}

impl Workload {
    /// Refuses a recipe from which any job would be flawed.
    pub fn new(recipe: Recipe) -> Result<Self, Flaw> {
        let (fewest, _) = recipe.fixed.cores();
        if fewest > recipe.cores {
            return Err(Flaw {
                problem: format!(
                    "`fewest_cores` is {fewest}, but the machine has {}",
                    recipe.cores
                ),
                remedy: "lower it, or describe a larger machine".to_owned(),
            });
        }
        let count = recipe.jobs as f64;
        let mut workload = Self {
            length_scale: recipe.mean_length * (count / recipe.lengths().sum::<f64>()),
            gap_scale: Seconds::ZERO,
            demand: Seconds::ZERO,
            mean_length: Seconds::ZERO,
            last_arrival: Seconds::ZERO,
            recipe,
        };
        let (demand, length) =
            workload.jobs().try_fold((Seconds::ZERO, Seconds::ZERO), |(demand, length), job| {
                job.map(|job| (demand + job.demand, length + job.length))
            })?;
        (workload.demand, workload.mean_length) = (demand, length * count.recip());
        let Recipe { cores, load, .. } = workload.recipe;
        if let Some(last) = workload.recipe.arrivals().last().filter(|&last| last > 0.0) {
            workload.last_arrival = demand * (load * cores.as_f64()).recip();
            workload.gap_scale = workload.last_arrival * last.recip();
        }
        Ok(workload)
    }

    /// In order of arrival.
    pub fn iter(&self) -> impl Iterator<Item = GeneratedJob> {
        // `new` has seen that none is flawed.
        self.jobs().flatten()
    }

    fn jobs(&self) -> impl Iterator<Item = Result<GeneratedJob, Flaw>> {
        let recipe = &self.recipe;
        let (mut shapes, mut users) = (recipe.random(Stream::Shapes), recipe.random(Stream::Users));
        recipe.lengths().zip(recipe.arrivals()).zip(1..).map(move |((length, arrival), number)| {
            let any = Preset::ALL[shapes.random_range(0..Preset::ALL.len())];
            let preset = recipe.preset.unwrap_or(any);
            let (structure, width) = preset.draw(
                &mut shapes,
                &recipe.fixed,
                recipe.cores,
                self.length_scale * length,
            )?;
            let phases = structure.phases();
            let mut length: Seconds = phases.iter().map(|phase| phase.seconds(width)).sum();
            let demand = if recipe.as_logged {
                length = Seconds(length.0.round().max(1.0));
                length * width.as_f64()
            } else {
                phases.iter().map(|phase| phase.work()).sum()
            };
            Ok(GeneratedJob {
                number,
                preset,
                structure,
                width,
                length,
                demand,
                arrival: self.gap_scale * arrival,
                estimate: habits::estimate(&mut users, length),
                user: habits::user(&mut users, recipe.jobs),
            })
        })
    }
}
