//! Moves running jobs to faster cores and other nodes, when the gain beats the cost.

use super::Scheduler;
use super::sites::Site;
use crate::model::{
    CheckpointCause, Cores, CpuSet, JobId, MachineId, NodeId, RegrantCause, Seconds,
};

/// A smaller ratio of times is within the error of any prediction.
const WORTHWHILE: f64 = 1.05;
/// What a faster kind of core is taken to gain a job that was never timed.
const ASSUMED_GAIN: f64 = 1.3;

impl Scheduler<'_> {
    /// The one gate for every move. `gain` is the job's time now over its time afterwards.
    fn pays(&self, job: JobId, gain: f64, cost: Seconds) -> bool {
        // A job with no end in sight is expected to run for as long again.
        let left = self.expected_end(job).filter(|end| end.is_finite()).map(|end| end - self.now);
        let left = left.unwrap_or(self.running[&job].active(self.now));
        gain >= WORTHWHILE && left * (1.0 - 1.0 / gain) > cost
    }

    /// The job's time alone on its present cores, over that on `machine`. `None` if it was never timed.
    fn gain_on(&self, job: JobId, machine: MachineId) -> Option<f64> {
        let allocation = &self.running[&job].allocation;
        let time =
            |machine| self.predictions.expect(&self.jobs[job], machine).seconds(allocation.width);
        Some(time(self.cluster.machine_for(allocation))? / time(machine)?)
    }

    /// The core types of its node that would pay, best first, with the gain on each.
    fn bigger_cores(&self, job: JobId) -> Vec<(f64, MachineId, CpuSet)> {
        let running = &self.running[&job];
        let own = self.cluster.machine_for(&running.allocation);
        let types = Vec::from_iter(self.cluster.core_types(running.allocation.node));
        let rank = types.iter().position(|&(machine, _)| machine == own).unwrap_or(0);
        let gain = |(index, (machine, cpus)): (usize, (MachineId, &CpuSet))| {
            let assumed = ASSUMED_GAIN.powi(rank as i32 - index as i32);
            (self.gain_on(job, machine).unwrap_or(assumed), machine, cpus.clone())
        };
        let mut better = Vec::from_iter(types.into_iter().enumerate().map(gain));
        let is_movable = running.is_adjustable() && running.allocation.held > Cores::ZERO;
        let crowd = &self.pools[running.allocation.node].crowd;
        better.retain(|&(gain, machine, _)| {
            is_movable
                && self.pays(job, gain, self.settings.move_cost)
                && self
                    .predictions
                    .paired(&self.jobs[job], machine, crowd)
                    .is_none_or(f64::is_finite)
        });
        better.sort_by(|left, right| right.0.total_cmp(&left.0));
        better
    }

    /// Fast cores that no waiting job wants go to the running jobs that gain most.
    pub(super) fn fill_big_cores(&mut self, node: NodeId) {
        let pool = &self.pools[node];
        let is_mixed = self.cluster.core_types(node).next().is_some();
        if !is_mixed
            || !pool.has_changed
            || self.queue.ready().len() > 0
            || !self.settings.revises()
        {
            return;
        }
        let best = |&job: &JobId| Some((self.bigger_cores(job).first()?.0, job));
        let mut jobs = Vec::from_iter(
            pool.jobs.iter().filter(|job| self.running[job].started < self.now).filter_map(best),
        );
        jobs.sort_by(|left, right| right.0.total_cmp(&left.0));
        for (_, job) in jobs {
            self.move_to_bigger_core(job, false);
        }
    }

    /// A job that `may_displace` swaps with the unprotected one that loses least, if no core is free.
    pub(super) fn move_to_bigger_core(&mut self, job: JobId, may_displace: bool) -> bool {
        let allocation = self.running[&job].allocation.clone();
        let (pool, own) = (&self.pools[allocation.node], self.cluster.machine_for(&allocation));
        let choices = self.bigger_cores(job);
        if let Some((_, machine, cpus)) =
            choices.iter().find(|(.., cpus)| pool.free_within(Some(cpus)) >= allocation.held)
        {
            self.convert_progress(job, *machine);
            let running = self.running.get_mut(&job).expect("the job is running");
            self.pools[allocation.node].reduce(&mut running.allocation, Cores::ZERO);
            self.pools[allocation.node].extend(
                &mut running.allocation,
                allocation.held,
                Some(cpus),
            );
            self.announce(job, RegrantCause::BiggerCore);
            return true;
        }
        let partner = choices.iter().filter(|_| may_displace).find_map(|&(_, machine, _)| {
            let others = pool.jobs.iter().copied().filter(|other| {
                let its = &self.running[other].allocation;
                !self.jobs[*other].is_protected()
                    && its.held == allocation.held
                    && self.cluster.machine_for(its) == machine
            });
            let kept =
                others.map(|other| (self.gain_on(other, own).unwrap_or(1.0 / ASSUMED_GAIN), other));
            Some((
                machine,
                kept.filter(|&(kept, _)| kept > 0.0)
                    .max_by(|left, right| left.0.total_cmp(&right.0))?
                    .1,
            ))
        });
        let Some((machine, partner)) = partner else { return false };
        self.convert_progress(job, machine);
        self.convert_progress(partner, own);
        let cpus =
            std::mem::replace(&mut self.running_mut(partner).allocation.cpus, allocation.cpus);
        self.running_mut(job).allocation.cpus = cpus;
        self.announce(partner, RegrantCause::MadeWay(job));
        self.announce(job, RegrantCause::BiggerCore);
        true
    }

    /// Never back to a node that it has left. A job that can checkpoint goes by way of one.
    pub(super) fn move_to_other_node(&mut self, job: JobId) -> bool {
        let running = &self.running[&job];
        let width = running.allocation.width;
        let restart = self.checkpointing(job).map(|stated| stated.stop() + stated.recovery(width));
        let is_movable = self.line.is_none() && running.is_adjustable();
        let Some(cost) = restart.or(self.settings.migration_cost).filter(|_| is_movable) else {
            return false;
        };
        // What no prediction explains may be other people's work, or a node that is unwell.
        let strain = running.watch.as_ref().and_then(|watch| watch.latest_strain());
        let unexplained = strain.filter(|_| restart.is_some()).unwrap_or(1.0);
        let (from, held) =
            (running.allocation.node, running.allocation.held.max(running.allocation.width));
        let suffered = self.predictions.paired(
            &self.jobs[job],
            self.cluster.machine_for(&running.allocation),
            &self.pools[from].crowd,
        );
        let is_open = |site: &&Site| {
            site.node != from
                && !running.former_nodes.contains(&site.node)
                && self.free_on(site) >= held
                && !self.is_monopolised(site.node)
                && self.memory_allowance(job, site.node) <= self.vacancy(site.node).memory
                && self.is_welcome(job, site.node, held)
        };
        let gain = |site: &Site| {
            let crowd = self.pools[site.node].crowd.with(self.jobs[job].app, held);
            let slowdown =
                self.predictions.paired(&self.jobs[job], site.machine, &crowd).unwrap_or(1.0);
            let suffered = suffered.unwrap_or(1.0).max(unexplained);
            self.gain_on(job, site.machine).unwrap_or(1.0) * suffered / slowdown
        };
        let sites = self.sites.by_type().iter().filter(is_open).map(|site| (gain(site), site));
        let emptiness = |site: &Site| std::cmp::Reverse(self.pools[site.node].jobs.len());
        let best = sites.max_by(|left, right| {
            left.0.total_cmp(&right.0).then(emptiness(left.1).cmp(&emptiness(right.1)))
        });
        let Some((_, site)) = best.filter(|&(gain, _)| self.pays(job, gain, cost)) else {
            return false;
        };
        let site = site.clone();
        if restart.is_some() {
            return self.ask(job, CheckpointCause::Relocate(site.node));
        }

        self.convert_progress(job, site.machine);
        self.leave_crowd(job);
        let running = self.running.get_mut(&job).expect("the job is running");
        self.pools[from].jobs.remove(&job);
        self.pools[from].reduce(&mut running.allocation, Cores::ZERO);
        running.former_nodes.push(from);
        (running.allocation.node, running.allocation.cpus, running.allocation.cache) =
            (site.node, None, None);
        running.kept_ways = None;
        self.pools[site.node].jobs.insert(job);
        self.pools[site.node].extend(&mut running.allocation, held, site.cpus.as_ref());
        self.join_crowd(job);
        self.announce(job, RegrantCause::OtherNode);
        true
    }

    /// What it has done so far counts in the time of the machine that it goes to.
    fn convert_progress(&mut self, job: JobId, machine: MachineId) {
        let (now, gain) = (self.now, self.gain_on(job, machine).filter(|gain| gain.is_normal()));
        self.running_mut(job).note_move(now, gain.unwrap_or(1.0));
    }
}
