//! Turns what a trial showed into measurements, and tells the profiler how its jobs fared.

use std::collections::BTreeMap;

use super::trial::{Run, TrialRun, kernel_app};
use crate::formats::batch::Batch;
use crate::learn::profiling::{Profiler, Trial};
use crate::model::{Cores, Fingerprint, JobId, Kernel, Measurement, Neighbour, Seconds, Status};
use crate::report::profile::{Mishap, Tally};

/// A kernel's row gives its time for this many operations or bytes.
const KERNEL_WORK: f64 = 1e11;
/// Beside a shorter job, a kernel is still setting up.
const SHORTEST_PRESSING: Seconds = Seconds(0.3);

pub struct Findings<'session, 'batch> {
    pub batch: &'batch Batch,
    pub machine: &'batch str,
    pub profiler: &'session mut Profiler<'batch>,
    pub rows: &'session mut Vec<Measurement>,
    pub tally: &'session mut Tally,
}

impl Findings<'_, '_> {
    /// The trial took `length`, of the time that was `left`. Of one that `was_cut`, the kernel says nothing.
    pub fn take_in(
        &mut self,
        mut trial: Trial,
        run: &mut TrialRun<'_>,
        (length, left): (Seconds, Seconds),
        was_cut: bool,
    ) {
        if let Some((kernel, threads)) = trial.kernel.filter(|_| !was_cut) {
            match run.kernel_rate {
                Some(rate) if trial.parts.is_empty() || length >= SHORTEST_PRESSING => {
                    self.rows.push(self.kernel_row(&trial, kernel, threads, rate));
                }
                None if trial.parts.is_empty() => {
                    self.profiler.note_broken(kernel);
                    let message = std::fs::read_to_string(run.kernel_log()).unwrap_or_default();
                    self.tally.mishaps.push(Mishap::Kernel { kernel, message });
                }
                _ => {}
            }
            trial.kernel = trial.kernel.filter(|_| run.kernel_rate.is_some());
        }
        for run in run.runs.values_mut() {
            self.conclude(&trial, run, length >= left);
        }
    }

    fn conclude(&mut self, trial: &Trial, run: &mut Run, out_of_time: bool) {
        let is_windowed =
            trial.parts.iter().any(|part| part.job == run.job && part.window.is_some());
        match run.verdict {
            (Status::Succeeded, _) => {
                self.tally.cut_short.remove(&run.job);
                let timeline = std::mem::take(&mut run.timeline);
                if self.profiler.note_success(run.job, run.lessons.first(), timeline) {
                    let job = Some(self.batch.jobs[run.job].fingerprint);
                    let cold = self.rows.iter_mut().rfind(|row| {
                        row.job == job
                            && row.seconds.is_some()
                            && row.machine.as_deref() == Some(self.machine)
                    });
                    cold.into_iter().for_each(|row| row.seconds = None);
                }
                for lesson in &mut run.lessons {
                    let pressed =
                        lesson.beside.pop_if(|&mut (app, _)| app == kernel_app(self.batch));
                    let mut row = lesson.measurement(
                        &self.batch.jobs[run.job],
                        &self.batch.apps,
                        self.machine,
                    );
                    let kernel = pressed
                        .zip(trial.kernel)
                        .map(|((_, presence), kernel)| as_neighbour(kernel, presence));
                    // Beside a kernel that failed, it was neither alone nor pressed.
                    if pressed.is_some() == kernel.is_some() {
                        row.beside.extend(kernel);
                        self.rows.push(row);
                    }
                }
            }
            (Status::TimedOut | Status::Cancelled, Some(_))
                if is_windowed || out_of_time || run.verdict.0 == Status::Cancelled =>
            {
                self.tally.cut_short.insert(run.job);
                if let Some(row) = self.extrapolate(trial, run).filter(|_| is_windowed) {
                    self.rows.push(row);
                }
            }
            (status @ (Status::Failed | Status::TimedOut), exit)
                if self.profiler.note_failure(run.job) =>
            {
                self.tally.mishaps.push(Mishap::Job {
                    job: run.job,
                    status,
                    exit,
                    log: run.log.clone(),
                });
            }
            _ => {}
        }
    }

    /// The row of a run that was ended early, from its progress.
    fn extrapolate(&self, trial: &Trial, run: &Run) -> Option<Measurement> {
        let job = &self.batch.jobs[run.job];
        let mut beside = self.neighbours(trial, Some(run.job));
        beside.extend(trial.kernel.map(|kernel| as_neighbour(kernel, 1.0)));
        Some(Measurement {
            app: self.batch.apps[job.app].to_owned(),
            machine: Some(self.machine.to_owned()),
            cores: Some(job.widths.narrowest()),
            beside,
            seconds: Some(self.profiler.whole_time(run.job, &run.timeline)?),
            job: Some(job.fingerprint),
            work: job.work,
            input: job.input,
            ..Measurement::default()
        })
    }

    fn kernel_row(&self, trial: &Trial, kernel: Kernel, threads: Cores, rate: f64) -> Measurement {
        Measurement {
            app: kernel.app().to_owned(),
            machine: Some(self.machine.to_owned()),
            cores: Some(threads),
            beside: self.neighbours(trial, None),
            seconds: Some(Seconds(KERNEL_WORK / rate)),
            // With a job to belong to, the store keeps only its latest runs.
            job: Some(Fingerprint(0)),
            ..Measurement::default()
        }
    }

    /// The trial's jobs, but for `own`.
    fn neighbours(&self, trial: &Trial, own: Option<JobId>) -> Vec<Neighbour> {
        let mut counts = BTreeMap::new();
        for part in trial.parts.iter().filter(|part| Some(part.job) != own) {
            *counts.entry(self.batch.jobs[part.job].app).or_default() += 1.0;
        }
        counts
            .into_iter()
            .map(|(app, presence)| Neighbour { app: self.batch.apps[app].to_owned(), presence })
            .collect()
    }
}

fn as_neighbour((kernel, threads): (Kernel, Cores), presence: f64) -> Neighbour {
    Neighbour { app: kernel.app().to_owned(), presence: presence.min(1.0) * threads.as_f64() }
}
