//! Watches jobs that have targets, and carries out the remedies that the policy calls for.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Scheduler;
use super::running::ways_of;
use crate::model::{
    Action, AppId, Cache, Cores, JobId, MachineId, NodeId, RegrantCause, Sample, Standing,
    combined_slowdown,
};
use crate::policy::remedy::{Remedy, Surroundings, Watch};

/// A service lasts until its neighbours end, so they must get some time.
const LEAST_DUTY_BESIDE_A_SERVICE: f64 = 0.1;

impl Scheduler<'_> {
    pub(super) fn watch(&mut self, job: JobId, sample: &Sample) {
        let running = &self.running[&job];
        let is_leaving = self.checkpoints.of(job).is_some_and(|saver| saver.leaving.is_some());
        if running.watch.is_none()
            || running.evicted
            || running.verdict.is_some()
            || self.suspended
            || is_leaving
        {
            return;
        }
        let (now, node, around) =
            (self.now, running.allocation.node, self.surroundings(job, sample));
        let Some(advice) = self.watch_of(job).observe(now, sample, &around) else { return };
        self.pronounce(job, advice.standing);
        if let Some((neighbour, slowdown)) = advice.finding {
            self.running_mut(job).findings.insert(neighbour, slowdown);
            let machine = self.cluster.machine_for(&self.running[&job].allocation);
            self.findings.insert((machine, self.jobs[job].app, neighbour), slowdown);
            self.correct_model(machine);
        }
        if advice.gives_back_cache {
            self.keep_ways(job, None);
        }
        if advice.needs_remedy {
            let remedy =
                self.watch_of(job).untried().find(|&remedy| self.apply(remedy, job, &around));
            match remedy {
                Some(remedy) => self.watch_of(job).begin(remedy, &around),
                None => {
                    let standing = self.watch_of(job).give_up(now);
                    self.pronounce(job, standing);
                }
            }
        }
        self.enforce_holds(node);
    }

    fn watch_of(&mut self, job: JobId) -> &mut Watch {
        self.running_mut(job).watch.as_mut().expect("the job has a target")
    }

    fn pronounce(&mut self, job: JobId, standing: Option<Standing>) {
        let attempt = self.running[&job].attempt;
        self.actions.extend(standing.map(|standing| Action::Judge { attempt, standing }));
    }

    fn surroundings(&self, id: JobId, sample: &Sample) -> Surroundings {
        let (job, allocation) = (&self.jobs[id], &self.running[&id].allocation);
        let machine = self.cluster.machine_for(allocation);
        let pair = |other: AppId| {
            self.predictions.interference(machine).map_or(1.0, |known| known.pair(job.app, other))
        };
        let others = self.pools[allocation.node]
            .jobs
            .iter()
            .filter(|&&other| other != id && !self.running[&other].evicted);
        let (protected, others): (Vec<_>, Vec<_>) =
            others.map(|&other| &self.jobs[other]).partition(|other| other.is_protected());
        let neighbours =
            BTreeMap::from_iter(others.iter().map(|other| (other.app, pair(other.app))));
        let time_on = |machine| self.predictions.expect(job, machine).seconds(allocation.width);
        let best = self.cluster.machines.iter().filter_map(|(machine, _)| time_on(machine)).min();
        let core = time_on(machine).zip(best).map_or(1.0, |(here, best)| here / best);
        let handicap =
            core * combined_slowdown(protected.iter().map(|other| (pair(other.app), 1.0)));
        Surroundings {
            neighbours: neighbours.into_iter().collect(),
            handicap: if handicap.is_finite() { handicap } else { 1.0 },
            has_changed: self.pools[allocation.node].crowd_since > self.now - sample.span,
            least_duty: if job.is_service() { LEAST_DUTY_BESIDE_A_SERVICE } else { 0.0 },
        }
    }

    /// What was seen in this run overrules what was predicted, whatever is fitted later.
    pub(super) fn correct_model(&mut self, machine: MachineId) {
        for (&(_, victim, neighbour), &slowdown) in
            self.findings.iter().filter(|(key, _)| key.0 == machine)
        {
            let known = self.predictions.interference(machine).cloned().unwrap_or_default();
            self.predictions.set_interference(
                machine,
                Arc::new(known.corrected((victim, neighbour), slowdown)),
            );
        }
        self.planning.outdate();
    }

    /// Returns whether the remedy could be applied.
    fn apply(&mut self, remedy: Remedy, job: JobId, around: &Surroundings) -> bool {
        match remedy {
            Remedy::Cores => self.give_cores(job),
            Remedy::Cache => self.give_ways(job),
            Remedy::Hold => !around.neighbours.is_empty(),
            Remedy::BiggerCore => self.move_to_bigger_core(job, true),
            Remedy::OtherNode => self.move_to_other_node(job),
        }
    }

    /// Other jobs get room for their threads anyway. A service gets it only when it must, since it
    /// never gives way, and then leaves enough for the widest of them.
    fn give_cores(&mut self, job: JobId) -> bool {
        let running = &self.running[&job];
        let (node, held) = (running.allocation.node, running.allocation.held);
        let spare = self.cores_for_work(node).saturating_sub(self.widest_work);
        let wanted = running.appetite.need().min(held + spare);
        if !self.jobs[job].is_service() || wanted <= held {
            return false;
        }
        // If no core is free, it has a claim on the next that is.
        self.running_mut(job).entitlement = wanted;
        let granted = (wanted - held).min(self.pools[node].free());
        if granted > Cores::ZERO {
            self.grow(job, granted, RegrantCause::MoreCores);
        }
        granted > Cores::ZERO
    }

    /// Half of the ways that it does not have, if its curve does not rule out a gain.
    fn give_ways(&mut self, job: JobId) -> bool {
        let (running, allocation) = (&self.running[&job], &self.running[&job].allocation);
        let pool = &self.pools[allocation.node];
        let Cache::Ways(control) = pool.cache else { return false };
        let hardware = &self.cluster.nodes[allocation.node];
        let domain_of =
            |job: &JobId| hardware.domain_of(self.running[job].allocation.cpus.as_ref());
        let rivals = Vec::from_iter(
            pool.jobs.iter().filter(|&other| *other != job && domain_of(other) == domain_of(&job)),
        );
        let kept = Vec::from_iter(rivals.iter().filter_map(|other| self.running[other].kept_ways));
        let most = control.ways.saturating_sub(kept.iter().sum::<u32>() + control.least_ways);
        let own = running.kept_ways.or(ways_of(allocation.cache));
        let own = own.unwrap_or(control.ways / (rivals.len() as u32 + 1));
        let wanted = (own + most).div_ceil(2).max(control.least_ways);

        let expectation = self.task_on(job, self.cluster.machine_for(allocation)).expectation;
        let time = |ways: u32| {
            expectation.cache_factor(
                allocation.real_width(),
                pool.cache.part(f64::from(ways) / f64::from(control.ways)),
            )
        };
        let may_help = expectation.cache.is_none() || time(own.max(1)) > time(wanted) * 1.03;
        let has_class = kept.len() as u32 + 2 <= control.classes && domain_of(&job).is_some();
        let is_possible =
            !rivals.is_empty() && own < wanted && wanted <= most && has_class && may_help;
        if is_possible {
            self.keep_ways(job, Some(wanted));
        }
        is_possible
    }

    fn keep_ways(&mut self, job: JobId, ways: Option<u32>) {
        let running = self.running_mut(job);
        running.kept_ways = ways;
        running.news =
            Some(if ways.is_some() { RegrantCause::MoreCache } else { RegrantCause::GaveBack });
        let node = running.allocation.node;
        (self.pools[node].has_changed, self.has_kept_ways) = (true, true);
    }

    /// Gives each job of the node the least duty that any watch there asks for.
    pub(super) fn enforce_holds(&mut self, node: NodeId) {
        let jobs = Vec::from_iter(self.pools[node].jobs.iter().copied());
        let watchers =
            Vec::from_iter(jobs.iter().copied().filter(|job| self.running[job].watch.is_some()));
        for job in jobs {
            let asked = |&watcher: &JobId| {
                let watch = self.running[&watcher].watch.as_ref()?;
                let cause =
                    if watch.is_probing() { RegrantCause::Probed } else { RegrantCause::HeldBack };
                Some((watch.duty_of(self.jobs[job].app)?, cause(watcher)))
            };
            let least =
                watchers.iter().filter_map(asked).min_by(|left, right| left.0.total_cmp(&right.0));
            let (duty, cause) = least.filter(|_| !self.jobs[job].is_protected()).unzip();
            let running = &self.running[&job];
            if (duty, cause) != (running.allocation.duty, running.held_back)
                && running.verdict.is_none()
            {
                self.set_duty(job, duty);
                self.running_mut(job).held_back = cause;
                self.announce(job, cause.unwrap_or(RegrantCause::Released));
                (self.pools[node].crowd_since, self.pools[node].held_back_at) =
                    (self.now, Some(self.now));
            }
        }
    }
}
