//! Asks the split policy how a site's cores and cache are divided.

use super::Scheduler;
use super::sites::Site;
use super::ways::MOST_RESPLIT_AT_EVERY_CHANGE;
use crate::model::{Cache, Cores, Crowd, JobId, MachineId, NodeId, Objective, Widths};
use crate::policy::order::Task;
use crate::policy::split::shares::{Contender, Method, Problem};
use crate::policy::split::{Division, divide};

impl Scheduler<'_> {
    /// What a choice among `count` ready jobs should aim at. While more jobs wait, the batch ends
    /// soonest if all go fast, and not if the longest does.
    pub(super) fn aim(&self, count: usize) -> Objective {
        let has_backlog = self.queue.ready().len() > count && self.packs_ahead.is_empty();
        match self.settings.objective {
            Objective::Makespan if has_backlog && !self.settings.takes_whole_sites() => {
                Objective::Slowdown
            }
            objective => objective,
        }
    }

    /// Divides `free` cores among `newcomers`, less those that the method cannot take, and the cache
    /// among them and the site's running jobs.
    pub(super) fn divide_site(
        &self,
        site: &Site,
        free: Cores,
        newcomers: &mut Vec<JobId>,
    ) -> Option<Division> {
        // Among many jobs, a few more get their cores without regard to the cache.
        let is_crowded = self.tenants(site).nth(MOST_RESPLIT_AT_EVERY_CHANGE).is_some();
        let cache = if is_crowded { Cache::Shared } else { self.cache_of(site) };
        let admitted = self.pose(site.node, newcomers, Some(site), (free, cache), |problem| {
            self.settings.split.admits(problem)
        });
        newcomers.truncate(admitted);
        while let Some(last) = newcomers.len().checked_sub(1) {
            let jobs = Vec::from_iter(
                newcomers.iter().copied().chain(self.tenants(site).filter(|_| !is_crowded)),
            );
            let division = self.division(site.node, &jobs, Some(site), (free, cache))?;
            let widths = division.shares.iter().map(|share| share.cores);
            let fits = division.length().is_finite()
                && self.has_ways_for(site.node, newcomers.iter().copied().zip(widths));
            if fits || jobs.len() == 1 {
                return Some(division);
            }
            // A job does not fit where it would get too few cores or ways to run at all.
            let endless =
                division.shares[..=last].iter().rposition(|share| !share.seconds.is_finite());
            newcomers.remove(endless.unwrap_or(last));
        }
        None
    }

    pub(super) fn division(
        &self,
        node: NodeId,
        jobs: &[JobId],
        site: Option<&Site>,
        room: (Cores, Cache),
    ) -> Option<Division> {
        let mut crowd: Crowd = self.pools[node].crowd.clone();
        for &job in jobs.iter().filter(|job| !self.running.contains_key(job)) {
            crowd.add(self.jobs[job].app, Cores::ONE);
        }
        let paired = |&job: &JobId| {
            let slowdown =
                self.predictions.paired(&self.jobs[job], self.machine_at(job, node, site), &crowd);
            slowdown.filter(|slowdown| slowdown.is_finite())
        };
        let paired = Vec::from_iter(jobs.iter().map(paired));
        self.pose(node, jobs, site, room, |problem| {
            divide(self.settings.split, problem, &paired).ok()
        })
    }

    fn machine_at(&self, job: JobId, node: NodeId, site: Option<&Site>) -> MachineId {
        let own =
            self.running.get(&job).map(|running| self.cluster.machine_for(&running.allocation));
        own.or(site.map(|site| site.machine)).unwrap_or(self.pools[node].machine)
    }

    /// Running jobs keep their widths, and count for what is left of them. The others share `free`.
    pub(super) fn pose<Answer>(
        &self,
        node: NodeId,
        jobs: &[JobId],
        site: Option<&Site>,
        (free, cache): (Cores, Cache),
        solve: impl FnOnce(&Problem<'_>) -> Answer,
    ) -> Answer {
        let tasks = Vec::from_iter(
            jobs.iter().map(|&job| self.task_on(job, self.machine_at(job, node, site))),
        );
        let contenders = Vec::from_iter(tasks.iter().map(|task| self.contender(task)));
        let running = || jobs.iter().filter_map(|job| self.running.get(job));
        solve(&Problem {
            contenders: &contenders,
            cores: free + running().map(|running| running.allocation.width).sum(),
            cache,
            objective: self.aim(jobs.len() - running().count()),
            fractional: self.settings.fractional,
            seed: self.settings.seed,
        })
    }

    fn contender<'plan>(&self, task: &'plan Task<'plan>) -> Contender<'plan> {
        let Some(running) = self.running.get(&task.id) else {
            // More cores would win such a job more of a shared cache, but only on paper.
            let widths = match self.widths_to_hold(task.id) {
                widths
                    if task.ignores_width()
                        && self.settings.split == Method::Auto
                        && !self.settings.fractional =>
                {
                    Widths::exactly(widths.narrowest())
                }
                widths => widths,
            };
            return Contender { task, widths, scale: 1.0 };
        };
        let expected = task.seconds(running.allocation.width);
        let left =
            Some(running.remaining(self.now, expected) / expected).filter(|left| left.is_finite());
        // Under the other objectives it is a job's rate that counts, however much of it is left.
        let scale = left.filter(|_| self.settings.objective == Objective::Makespan).unwrap_or(1.0);
        Contender { task, widths: Widths::exactly(running.allocation.width), scale }
    }
}
