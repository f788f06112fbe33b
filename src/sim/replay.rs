//! Replays a log: rigid jobs that take as long as they did, unless neighbours slow them.

use std::num::NonZeroU32;

use rand::RngExt;

use super::engine::simulate;
use super::failures::Failures;
use super::random::stream;
use super::schedule::{Observer, Schedule};
use super::summary::{Fate, Summary};
use super::truth::{Leg, Noise, Truth};
use super::world::Physics;
use crate::model::{
    Allocation, AppId, AttemptId, Bytes, Cluster, Cores, Demand, DenseId, Fingerprint, IdVec,
    Interference, Job, JobId, Log, LoggedJob, MachineId, NodeId, Predictions, Seconds, Widths,
};
use crate::policy::place::{Inventory, Shape};
use crate::scheduler::{Driver, Scheduler, Settings};

pub struct Replay<'log> {
    pub log: &'log Log,
    pub cluster: &'log Cluster,
    pub sharing: Option<&'log Sharing>,
    pub failures: &'log Failures,
}

/// What is assumed of jobs on a shared node.
pub struct Sharing {
    /// How many apps there are to draw from.
    pub apps: usize,
    /// For each job of the log, its app if the user gave one.
    pub mapped: Vec<Option<AppId>>,
    pub truth: Predictions,
    /// What the scheduler is told.
    pub known: Predictions,
}

/// Asks of each job only what `cluster` can say anything about, and takes out the jobs that it could
/// never hold. Returns those.
pub fn fit(log: &mut Log, cluster: &Cluster) -> Vec<LoggedJob> {
    let inventory = Inventory::new(cluster, false);
    let has_gpus = cluster.nodes.values().any(|node| node.gpus > 0);
    let has_memory = cluster.nodes.values().any(|node| node.memory < Bytes::UNLIMITED);
    let fits = |logged: &LoggedJob| {
        inventory.fits(&Shape::new(&job(logged, AppId(0)), logged.cores, logged.memory))
    };
    let too_large = log.jobs.extract_if(.., |logged| {
        logged.gpus = if has_gpus { logged.gpus } else { 0 };
        logged.memory = if has_memory { logged.memory } else { Bytes::ZERO };
        logged.partition = logged.partition.filter(|_| inventory.has_partitions());
        if logged.gpus > 0 {
            // GPUs cannot be split by cores, so the job takes its own number of nodes, or the fewest that do.
            let most = logged.gpus.min(logged.cores.0).min(cluster.nodes.len() as u32);
            let mut counts = logged.nodes.into_iter().chain((1..=most).filter_map(NonZeroU32::new));
            return !counts.any(|count| {
                logged.nodes = Some(count);
                fits(logged)
            });
        }
        // On nodes other than its own, a job keeps its cores and takes as many nodes as that needs.
        logged.nodes = logged.nodes.filter(|_| cluster.nodes.len() > 1);
        if logged.nodes.is_some() && !fits(logged) {
            logged.nodes = None;
        }
        !fits(logged)
    });
    too_large.collect()
}

fn job(logged: &LoggedJob, app: AppId) -> Job {
    Job {
        widths: Widths::exactly(logged.cores),
        memory: Some(logged.memory),
        arrival: logged.submit,
        estimate: if logged.estimate.is_finite() { logged.estimate } else { logged.run },
        demand: Demand { nodes: logged.nodes, gpus: logged.gpus, partition: logged.partition },
        ..Job::new(app, Fingerprint(logged.number))
    }
}

impl Replay<'_> {
    /// `settings` must name a line. The noise's seed also draws the apps.
    pub fn run(
        &self,
        settings: Settings,
        noise: Noise,
        observer: Observer<'_>,
    ) -> (Schedule, Summary) {
        let apps: IdVec<JobId, AppId> =
            (0..self.log.jobs.len()).map(|index| self.app(index, noise.seed)).collect();
        let jobs = self.log.jobs.iter().zip(apps.values()).map(|(logged, &app)| job(logged, app));
        let settings = Settings { driver: Driver::Replay, ..settings };
        let known = self.sharing.map(|sharing| sharing.known.clone()).unwrap_or_default();
        let scheduler = Scheduler::new(self.cluster, known, settings).with_batch(jobs, &[]);
        let mut truth = AsLogged {
            replay: self,
            apps: &apps,
            machines: self.cluster.machines_by_node(),
            noise,
        };
        let mut schedule = Schedule::new(apps.len(), Seconds::ZERO);
        let (failures, hazard) = (Some((self.failures, self.cluster)), settings.hazard);
        let physics =
            Physics { one_at_a_time: true, failures, hazard, noise, ..Physics::default() };
        schedule.losses = simulate(scheduler, &mut truth, physics, |now, action, _| {
            schedule.note(now, &action, observer)
        });
        schedule.report(observer);

        let fates = schedule.started().map(|(id, booking)| {
            let logged = &self.log.jobs[id.index()];
            // A job that ran to its limit in the log is not pushed over it by sharing.
            let limit = if logged.run < logged.estimate { logged.estimate } else { Seconds::NEVER };
            Fate {
                submit: logged.submit,
                start: booking.first_start,
                end: booking.end,
                alone: logged.run * noise.factor(AttemptId { job: id, number: 1 }),
                is_over_limit: booking.end - booking.start > limit,
                is_service: false,
                missed: None,
                user: logged.user.index(),
                app: if self.sharing.is_some() { apps[id].index() } else { logged.program.index() },
            }
        });
        let summary = Summary::new(fates, &schedule, self.cluster.cores());
        (schedule, summary)
    }

    /// A user's jobs of one name are taken to be of one app.
    fn app(&self, index: usize, seed: u64) -> AppId {
        let Some(sharing) = self.sharing else { return AppId(0) };
        sharing.mapped.get(index).copied().flatten().unwrap_or_else(|| {
            let LoggedJob { user, program, .. } = self.log.jobs[index];
            let mut random = stream(!seed, u64::from(user.0) << 32 | u64::from(program.0));
            AppId(random.random_range(0..sharing.apps as u32))
        })
    }
}

struct AsLogged<'run> {
    replay: &'run Replay<'run>,
    apps: &'run IdVec<JobId, AppId>,
    machines: IdVec<NodeId, MachineId>,
    noise: Noise,
}

impl Truth for AsLogged<'_> {
    fn app(&self, job: JobId) -> AppId {
        self.apps[job]
    }

    fn phase(&mut self, attempt: AttemptId, number: usize, allocation: &Allocation) -> Option<Leg> {
        let seconds = || self.replay.log.jobs[attempt.job.index()].run * self.noise.factor(attempt);
        (number == 0).then(|| Leg::new(seconds(), allocation.width.as_f64()))
    }

    fn interference(&self, node: NodeId) -> Option<&Interference> {
        self.replay.sharing?.truth.interference(self.machines[node])
    }

    fn measured_on(&self, node: NodeId) -> Option<Cores> {
        Some(self.replay.cluster.nodes[node].cores)
    }
}
