//! What the jobs of a job file really do: by their structure, their script, or the hidden table.

use std::collections::BTreeMap;

use super::batch::Scenario;
use super::telemetry::Signal;
use super::truth::{Leg, Noise, Truth};
use crate::model::{
    Allocation, AppId, AttemptId, Checkpointing, Cores, IdVec, Interference, Job, JobId, NodeId,
    Phase, Seconds, Structure, USUAL_STRETCH_COST, stretch_factor,
};

/// A service keeps as many threads awake as leave each of them this busy.
const COMFORTABLE_LOAD: f64 = 0.7;

pub struct Behaviour<'run> {
    /// What each job takes at its width, undisturbed.
    pub alone: IdVec<JobId, Seconds>,
    /// For how long each job with a target has missed it, in its last attempt.
    pub missed: BTreeMap<JobId, Seconds>,
    scenario: &'run Scenario<'run>,
    /// The batch's job behind each that is scheduled.
    originals: IdVec<JobId, JobId>,
    is_intricate: bool,
    noise: Noise,
    /// Of the running jobs that have a structure.
    phases: BTreeMap<JobId, Vec<Phase>>,
    /// Jobs as they behave in their present phase, where that is as another app.
    guises: BTreeMap<JobId, Job>,
    signals: BTreeMap<JobId, Signal>,
}

impl<'run> Behaviour<'run> {
    pub fn new(
        scenario: &'run Scenario<'run>,
        originals: IdVec<JobId, JobId>,
        noise: Noise,
    ) -> Self {
        let alone = vec![Seconds::ZERO; originals.len()].into();
        let is_intricate = scenario.truth.is_intricate(scenario.cluster, scenario.jobs.values());
        let (missed, phases, guises, signals) = Default::default();
        Self { alone, missed, scenario, originals, is_intricate, noise, phases, guises, signals }
    }

    fn job(&self, id: JobId) -> &Job {
        self.guises.get(&id).unwrap_or(&self.scenario.jobs[self.originals[id]])
    }

    /// Threads that lack a core take no units, so the phase goes as on fewer.
    fn structured(
        &mut self,
        job: JobId,
        structure: &Structure,
        number: usize,
        allocation: &Allocation,
    ) -> Option<Leg> {
        let phases = self.phases.entry(job).or_insert_with(|| structure.phases());
        let Some(phase) = phases.get(number) else {
            self.phases.remove(&job);
            return None;
        };
        let at_width = phase.seconds(allocation.width);
        let seconds = if allocation.usable() < allocation.width {
            phase.seconds(allocation.usable())
                * allocation
                    .own
                    .map_or(1.0, |_| stretch_penalty(allocation.width, allocation.usable()))
        } else {
            at_width
        };
        let threads = if at_width > Seconds::ZERO { phase.work() / at_width } else { 0.0 };
        if number == 0 {
            self.alone[job] = phases.iter().map(|phase| phase.seconds(allocation.granted())).sum();
        }
        Some(Leg::new(seconds, threads))
    }

    /// Threads that lack a core share those that there are.
    fn measured(&mut self, id: JobId, number: usize, allocation: &Allocation) -> Option<Leg> {
        let original = &self.scenario.jobs[self.originals[id]];
        let apps = original.script().map_or(&[][..], |script| &script.phases);
        match apps.get(number) {
            Some(&app) => drop(self.guises.insert(id, Job { app, ..original.clone() })),
            None if number > 0 => return None,
            None => {}
        }
        let (job, cluster) = (self.job(id), self.scenario.cluster);
        let expectation = self.scenario.truth.expect(job, cluster.machine_for(allocation));
        let threads = match expectation.cores_held(allocation.width) {
            Cores::ZERO => expectation.habits.load.unwrap_or_default(),
            busy => busy.min(cluster.nodes[allocation.node].cores.max(allocation.width)).as_f64(),
        };
        let time_as = |app: AppId| {
            let job = Job { app, after: Vec::new(), ..original.clone() };
            let expectation = self.scenario.truth.expect(&job, cluster.machine_for(allocation));
            expectation.seconds_on(allocation.real_width()).unwrap_or(job.estimate)
                * (1.0 / apps.len().max(1) as f64)
        };
        let seconds = time_as(job.app);
        let stretched = |cores: Cores| {
            let Some((curve, _)) = expectation.curve.filter(|_| cores < allocation.width) else {
                return stretch_penalty(allocation.width, cores);
            };
            let least = curve.at(cores).max(curve.at(allocation.width))
                * stretch_penalty(allocation.width, cores);
            curve.stretched(allocation.width, cores.as_f64()).max(least)
                / curve.at(allocation.width)
        };
        let (at_first, slowdown) = match allocation.own {
            Some(own) => (stretched(own), stretched(allocation.usable())),
            None => (1.0, (threads / allocation.usable().as_f64()).max(1.0)),
        };
        self.alone[id] =
            if apps.is_empty() { seconds } else { apps.iter().copied().map(time_as).sum() };
        self.alone[id] = self.alone[id] * at_first;
        Some(Leg::new(seconds * slowdown, threads))
    }

    /// Also gives the load. Unlike other jobs, a service starts more threads when it needs them.
    fn serving(&self, id: JobId, number: usize, allocation: &Allocation) -> (Leg, Option<f64>) {
        let (job, width) = (self.job(id), allocation.width);
        let Some(script) = job.script().filter(|script| !script.load.is_empty()) else {
            return (Leg::endless(width.as_f64()), None);
        };
        let load = script.load[number % script.load.len()];
        let most = job
            .widths
            .widest_within(self.scenario.cluster.nodes[allocation.node].cores)
            .unwrap_or(width);
        let threads = (width.as_f64() * load / COMFORTABLE_LOAD).min(most.as_f64());
        let seconds = script.period * (1.0 / script.load.len() as f64);
        (Leg { seconds, threads, is_by_the_clock: true }, Some(load))
    }

    /// With no neighbours, relative to its width on the machine that suits it best.
    fn speed(&self, id: JobId, allocation: &Allocation) -> f64 {
        let (job, cluster) = (self.job(id), self.scenario.cluster);
        let time = |machine, width| self.scenario.truth.expect(job, machine).seconds(width);
        let usable = job.widths.widest_within(allocation.usable()).filter(|_| job.is_service());
        let here = time(cluster.machine_for(allocation), usable.unwrap_or(allocation.width));
        let best = cluster
            .machines
            .iter()
            .filter_map(|(machine, _)| time(machine, allocation.width))
            .min();
        best.zip(here)
            .map(|(best, here)| best / here)
            .filter(|speed| speed.is_normal())
            .unwrap_or(1.0)
    }
}

/// Stretching is never simulated as cheaper than it is assumed to be.
fn stretch_penalty(threads: Cores, cores: Cores) -> f64 {
    stretch_factor(USUAL_STRETCH_COST, threads.as_f64(), cores.as_f64())
}

impl Truth for Behaviour<'_> {
    fn app(&self, job: JobId) -> AppId {
        self.job(job).app
    }

    fn phase(&mut self, attempt: AttemptId, number: usize, allocation: &Allocation) -> Option<Leg> {
        let id = attempt.job;
        let (leg, load) = match self.scenario.structures[self.originals[id]] {
            _ if self.job(id).is_service() => self.serving(id, number, allocation),
            Some(structure) => (self.structured(id, structure, number, allocation)?, None),
            None => (self.measured(id, number, allocation)?, None),
        };
        if self.job(id).target().is_some() {
            self.signals.extend(
                Signal::new(self.job(id), self.speed(id, allocation), load)
                    .map(|signal| (id, signal)),
            );
        }
        let factor = if leg.is_by_the_clock {
            1.0
        } else {
            self.noise.factor(attempt) * self.noise.size_factor(self.originals[id])
        };
        if number == 0 || self.changes_app(id) {
            self.alone[id] = self.alone[id] * factor;
        }
        Some(Leg { seconds: leg.seconds * factor, ..leg })
    }

    fn interference(&self, node: NodeId) -> Option<&Interference> {
        self.scenario.truth.interference(self.scenario.cluster.machine_of(node))
    }

    fn checkpointing(&self, job: JobId) -> Option<Checkpointing> {
        self.job(job).checkpointing().copied()
    }

    fn signal(&self, job: JobId) -> Option<Signal> {
        self.signals.get(&job).copied()
    }

    fn note_missed(&mut self, job: JobId, missed: Seconds) {
        self.missed.insert(job, missed);
    }

    fn changes_app(&self, job: JobId) -> bool {
        self.guises.contains_key(&job)
    }

    fn is_intricate(&self) -> bool {
        self.is_intricate
    }

    fn slowdowns(&self, node: NodeId, tenants: &[(JobId, &Allocation)]) -> Vec<f64> {
        let tenants = tenants.iter().map(|&(job, allocation)| (self.job(job), allocation));
        self.scenario.truth.slowdowns(self.scenario.cluster, node, &Vec::from_iter(tenants))
    }
}
