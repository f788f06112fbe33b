//! What one run of a job showed, or one row of a measurement table.

use super::{
    AppId, Bytes, Cores, Fingerprint, Job, JobId, MachineId, Names, Seconds, stretch_factor,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Measurement {
    pub app: String,
    /// `None` in a table that names no machine: the row holds for whichever is asked about.
    pub machine: Option<String>,
    /// The width at launch. `None` means the width at which the job is asked to run.
    pub cores: Option<Cores>,
    /// `None` means the whole cache.
    pub ways: Option<u32>,
    /// Empty when it ran alone.
    pub beside: Vec<Neighbour>,
    /// Infinite when it cannot run so. `None` when the run's time says nothing about the app,
    /// because the job was given more cores part of the way through.
    pub seconds: Option<Seconds>,
    /// The job that was measured. Tables from elsewhere know only the app.
    pub job: Option<Fingerprint>,
    /// As in [`super::Job`].
    pub work: Option<f64>,
    /// As in [`super::Job`].
    pub input: Option<Bytes>,
    /// The mean number of cores that it kept busy.
    pub load: Option<f64>,
    /// The cores that it kept busy when those were more than its width.
    pub room: Option<Cores>,
    pub peak_memory: Option<Bytes>,
    /// The mean number of cores that it had, if it was stretched: `cores` then counts its threads.
    pub held: Option<f64>,
}

impl Measurement {
    /// Whether the row says that the app cannot run so.
    pub fn is_impossible(&self) -> bool {
        self.seconds.is_some_and(|time| !time.is_finite())
    }

    /// The run was stretched, and showed that its app must not be. It says nothing of any width.
    pub fn rules_out_stretching(&self) -> bool {
        self.held.is_some() && self.seconds == Some(Seconds::NEVER)
    }

    /// The whole number of cores that the run's time speaks for, and the factor that turns its time
    /// into that of a plain run on those cores, if stretching has this `cost`.
    pub fn unstretched(&self, cost: f64) -> (Option<Cores>, f64) {
        /// Over a fraction of a core, most programs' times fall about as this power of their cores.
        const SCALING: f64 = 0.8;
        let Some((threads, held)) = self.cores.zip(self.held) else { return (self.cores, 1.0) };
        let cores = Cores(held.round() as u32).clamp(Cores::ONE, threads.max(Cores::ONE));
        let rounding = (held.min(threads.as_f64()) / cores.as_f64()).powf(SCALING);
        (Some(cores), rounding / stretch_factor(cost, threads.as_f64(), held))
    }

    pub fn holds_for(&self, machine: &str) -> bool {
        self.machine.as_deref().is_none_or(|own| own == machine)
    }
}

/// Another app that ran on the same node.
#[derive(Clone, Debug, PartialEq)]
pub struct Neighbour {
    pub app: String,
    /// The mean number of its jobs that ran alongside: 0.5 for one job during half of the run. Each
    /// counts by what it shared (see [`super::Vicinity`]).
    pub presence: f64,
}

/// What a successful attempt showed. The fields are those of [`Measurement`].
#[derive(Clone, Debug, PartialEq)]
pub struct Lesson {
    pub job: JobId,
    pub machine: MachineId,
    pub width: Cores,
    pub ways: Option<u32>,
    pub beside: Vec<(AppId, f64)>,
    pub seconds: Option<Seconds>,
    pub load: Option<f64>,
    pub room: Option<Cores>,
    pub peak_memory: Bytes,
    pub held: Option<f64>,
}

impl Lesson {
    pub fn measurement(&self, job: &Job, apps: &Names<AppId>, machine: &str) -> Measurement {
        let neighbour =
            |&(app, presence): &(AppId, f64)| Neighbour { app: apps[app].to_owned(), presence };
        Measurement {
            app: apps[job.app].to_owned(),
            machine: Some(machine.to_owned()),
            cores: Some(self.width),
            ways: self.ways,
            beside: self.beside.iter().map(neighbour).collect(),
            seconds: self.seconds,
            job: Some(job.fingerprint),
            work: job.work,
            input: job.input,
            load: self.load,
            room: self.room,
            peak_memory: Some(self.peak_memory),
            held: self.held,
        }
    }
}
