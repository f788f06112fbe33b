//! What Mage and Paragon learn of each app before they place it: its speed on each machine, and
//! beside each source of interference.
//!
//! They see the cells that were measured, and two more for each app, which stand for their short
//! profiling runs and which our model answers. SVD and SGD complete the rest.

use std::collections::{BTreeMap, BTreeSet};

use nalgebra::DMatrix;
use rand::SeedableRng;
use rand::seq::index;
use rand_chacha::ChaCha8Rng;

use super::Problem;
use crate::learn::SpeedMatrix;
use crate::model::{AppId, Cores, DenseId, Evidence, Interference, Kernel, MachineId};

/// How many cells of each app are seen besides the measured ones.
const PROFILED: usize = 2;
/// Apps that are not being placed are training rows, up to so many.
const MOST_TRAINING_ROWS: usize = 64;
/// Beside a source that an app cannot run with, it counts as this many times slower.
const WORST_SLOWDOWN: f64 = 10.0;

pub struct Profiles<'plan> {
    problem: &'plan Problem<'plan>,
    /// Ascending. Each has a row in every matrix.
    apps: Vec<AppId>,
    machines: Vec<MachineId>,
}

/// What presses on the shared resources.
enum Sources<'plan> {
    Kernels(Vec<Kernel>),
    /// The most disturbing apps stand in for kernels.
    Apps(Vec<AppId>, MachineId, &'plan Interference),
}

#[derive(Clone, Copy)]
pub enum Effect {
    /// Of each source on the app.
    Suffered,
    /// Of the app on each source.
    Caused,
}

/// One app in one situation, as our model has it.
#[derive(Clone, Copy)]
struct Cell {
    speed: f64,
    is_measured: bool,
}

impl<'plan> Profiles<'plan> {
    pub fn new(problem: &'plan Problem<'plan>) -> Self {
        let running_jobs = problem.hosts.iter().flat_map(|host| &host.running_jobs);
        let known = BTreeSet::from_iter(problem.predictions.profiles().map(|(app, ..)| app));
        let apps: BTreeSet<AppId> =
            (problem.candidates.iter().map(|candidate| candidate.task().job.app))
                .chain(running_jobs.map(|running_job| running_job.app))
                .chain(known.into_iter().take(MOST_TRAINING_ROWS))
                .collect();
        let machines =
            problem.candidates.iter().take(1).flat_map(|candidate| candidate.tasks.ids());
        Self { problem, apps: apps.into_iter().collect(), machines: machines.collect() }
    }

    pub fn row(&self, app: AppId) -> usize {
        self.apps.binary_search(&app).expect("every entrant and resident has a row")
    }

    /// Each app's speed alone, with a column for each machine: as completed, and as our model has it.
    pub fn on_machines(&self) -> (DMatrix<f64>, DMatrix<f64>) {
        let predictions = self.problem.predictions;
        let candidates = BTreeMap::from_iter(
            self.problem.candidates.iter().map(|candidate| (candidate.task().job.app, candidate)),
        );
        let seconds = |app, machine| match candidates.get(&app) {
            Some(candidate) => Some(candidate.tasks[machine].seconds(candidate.widths.narrowest())),
            None => Some(predictions.profile(app, machine)?.curve.as_ref()?.at(Cores::ONE)),
        };
        let row = |&app: &AppId| {
            let times = Vec::from_iter(self.machines.iter().map(|&machine| seconds(app, machine)));
            let best = times.iter().flatten().min().copied().unwrap_or_default();
            let cell = |(&machine, time): (&MachineId, &Option<_>)| {
                let is_measured = predictions.evidence(app, machine).is_some_and(|seen| seen.alone);
                Some(Cell { speed: best / (*time)?, is_measured })
            };
            Vec::from_iter(self.machines.iter().zip(&times).map(cell))
        };
        let cells = Vec::from_iter(self.apps.iter().map(row));
        let modelled = DMatrix::from_fn(cells.len(), self.machines.len(), |row, column| {
            cells[row][column].map_or(1.0, |cell| cell.speed)
        });
        (self.complete(&cells), modelled)
    }

    /// Speeds relative to running alone, with a column for each source. There is none when no app is
    /// known to slow another.
    pub fn under_pressure(&self, effect: Effect) -> DMatrix<f64> {
        let sources = self.sources();
        let cell = |slowdown: f64, is_measured| Cell {
            speed: 1.0 / slowdown.min(WORST_SLOWDOWN),
            is_measured,
        };
        let row = |&app: &AppId| match &sources {
            None => Vec::new(),
            Some(Sources::Kernels(kernels)) => {
                let beside = |kernel| {
                    let mut slowdowns = self.evidence(app).filter_map(|seen| match effect {
                        Effect::Suffered => seen.suffered.get(kernel),
                        // An app is taken to press on what it is sensitive to.
                        Effect::Caused => seen.caused.get(kernel).or(seen.suffered.get(kernel)),
                    });
                    slowdowns.next().map(|&slowdown| cell(slowdown, true))
                };
                kernels.iter().map(beside).collect()
            }
            Some(Sources::Apps(sources, machine, known)) => {
                let beside = |&source| {
                    let (victim, neighbour) = match effect {
                        Effect::Suffered => (app, source),
                        Effect::Caused => (source, app),
                    };
                    let seen = self.problem.predictions.evidence(victim, *machine);
                    let is_measured = seen.is_some_and(|seen| seen.has_met(&[(neighbour, 1)]));
                    Some(cell(known.pair(victim, neighbour), is_measured))
                };
                sources.iter().map(beside).collect()
            }
        };
        self.complete(&Vec::from_iter(self.apps.iter().map(row)))
    }

    fn evidence(&self, app: AppId) -> impl Iterator<Item = &Evidence> {
        self.machines
            .iter()
            .filter_map(move |&machine| self.problem.predictions.evidence(app, machine))
    }

    fn sources(&self) -> Option<Sources<'plan>> {
        let kernels_of = |app| self.evidence(app).flat_map(|seen| seen.suffered.keys().copied());
        let kernels = BTreeSet::from_iter(self.apps.iter().flat_map(|&app| kernels_of(app)));
        let is_left_out = |&app: &AppId| {
            self.evidence(app).any(|seen| !seen.company.is_empty())
                && kernels_of(app).next().is_none()
        };
        // Kernels would hide what is known of an app that met only other apps.
        let stand_ins =
            self.stand_ins().filter(|_| kernels.is_empty() || self.apps.iter().any(is_left_out));
        stand_ins.or((!kernels.is_empty()).then(|| Sources::Kernels(kernels.into_iter().collect())))
    }

    fn stand_ins(&self) -> Option<Sources<'plan>> {
        let known = |&machine| Some((machine, self.problem.predictions.interference(machine)?));
        let (machine, known) = self
            .machines
            .iter()
            .rev()
            .filter_map(known)
            .max_by_key(|(_, known)| known.apps().len())?;
        let harm = |&source: &AppId| {
            let slowdowns = known.apps().iter().map(|&victim| known.pair(victim, source));
            (slowdowns.map(|slowdown| slowdown.min(WORST_SLOWDOWN)).sum::<f64>(), source)
        };
        let mut harms = Vec::from_iter(known.apps().iter().map(harm));
        harms.sort_by(|left, right| right.0.total_cmp(&left.0));
        let worst = harms.into_iter().take(Kernel::ALL.len()).map(|(_, source)| source);
        Some(Sources::Apps(worst.collect(), machine, known))
    }

    fn complete(&self, cells: &[Vec<Option<Cell>>]) -> DMatrix<f64> {
        let columns = cells.first().map_or(0, Vec::len);
        // An app is profiled once, so every decision sees the same cells of it.
        let draw = |app: &AppId| {
            let mut random = ChaCha8Rng::seed_from_u64(self.problem.seed);
            random.set_stream(app.index() as u64);
            index::sample(&mut random, columns, PROFILED.min(columns)).into_vec()
        };
        let profiled = Vec::from_iter(self.apps.iter().map(draw));
        let seen = |row: usize, column: usize| {
            let cell = cells[row][column]?;
            (cell.is_measured || profiled[row].contains(&column)).then_some(cell.speed)
        };
        SpeedMatrix::new((cells.len(), columns), self.problem.seed, seen).complete()
    }
}
