//! Starts jobs two to a node, in the pairs that a matching policy makes.
//!
//! Whenever nodes are empty, the jobs at the front of the queue are matched, and pairs start in the
//! order of their older job. A job whose partner has ended is matched again with those that wait.

use std::collections::BTreeMap;

use super::rounds::Pack;
use super::{LOOKAHEAD, Scheduler};
use crate::model::{
    AppId, Bytes, Cores, DenseId, Interference, JobId, MachineId, NodeId, OrderReason,
};
use crate::policy::pair::loss_beside;
use crate::policy::pair::matching::{Bandwidths, Method, Penalties, Problem, solve};

/// How many jobs beyond those that can start take part in a round.
const SPECTATORS: usize = 30;
/// Quadratic methods could not take more.
const LARGEST_ROUND: usize = 10_000;
/// How many half-empty nodes get a round of their own, at one time.
const MOST_REFILLS: usize = 32;
/// While jobs wait there is a round for every end, so its search gets time only for what it seats.
const STEPS_PER_NODE: usize = 20_000;

/// A machine, and its free cores and memory.
type Kind = (MachineId, Cores, Bytes);
/// Empty nodes, with the next to be used last.
type Kinds = BTreeMap<Kind, Vec<NodeId>>;

impl Scheduler<'_> {
    pub(super) fn start_matched(&mut self, method: Method) {
        // Services start first, and are nobody's partner.
        let services =
            Vec::from_iter(self.services.iter().copied().filter(|&job| self.queue.is_ready(job)));
        self.propose(&services)
            .into_iter()
            .for_each(|pack| self.start_pack(pack, OrderReason::Together));
        loop {
            let (first, waiting) = (self.queue.ready().next(), self.queue.ready().len());
            self.fill_empty_nodes(method);
            // If the oldest job is always paired with another that waits, some node must run empty for them.
            if self.overtakers < 2 * self.pools.len().max(2) {
                self.refill_nodes(method);
            }
            let started = waiting - self.queue.ready().len();
            self.overtakers =
                if first == self.queue.ready().next() { self.overtakers + started } else { 0 };
            if started == 0 {
                return;
            }
        }
    }

    fn fill_empty_nodes(&mut self, method: Method) {
        if self.queue.ready().len() == 0 || self.open_slots() == 0 {
            return;
        }
        let idle = Vec::from_iter(self.pools.ids().filter(|&node| self.is_idle(node)));
        let mut kinds = Kinds::new();
        for &node in idle.iter().rev() {
            let pool = &self.pools[node];
            kinds.entry((pool.machine, pool.free(), pool.memory())).or_default().push(node);
        }
        let Some((&(machine, ..), _)) = kinds.iter().max_by_key(|(_, nodes)| nodes.len()) else {
            return;
        };
        let widest = kinds.keys().map(|&(_, free, _)| free).max().unwrap_or_default();
        let count = (2 * idle.len() + SPECTATORS).min(LARGEST_ROUND);
        let jobs = self.first_waiting(count, |job| self.least_cores(job) <= widest);
        for mut group in self.matched(method, &jobs, machine, idle.len()) {
            group.truncate(self.open_slots());
            // Left to choose one of the two, a node might pass over the older job for ever.
            let offer = self.best_offer(&kinds, &group).or_else(|| {
                group.iter().find_map(|job| self.best_offer(&kinds, std::slice::from_ref(job)))
            });
            let Some((kind, packs)) = offer else { continue };
            kinds.entry(kind).or_default().pop();
            packs.into_iter().for_each(|pack| self.start_pack(pack, OrderReason::Matched));
        }
    }

    /// The kind of empty node that holds all of `jobs`, and ends them first.
    fn best_offer(&self, kinds: &Kinds, jobs: &[JobId]) -> Option<(Kind, Vec<Pack>)> {
        let offer = |(&kind, nodes): (&Kind, &Vec<NodeId>)| {
            let packs = self.propose_all(*nodes.last()?, jobs)?;
            Some((packs.iter().map(Pack::length).max()?, kind, packs))
        };
        let best = kinds.iter().filter_map(offer).min_by_key(|&(length, ..)| length);
        best.map(|(_, kind, packs)| (kind, packs))
    }

    /// Jobs span core types only if they must.
    fn propose_all(&self, node: NodeId, jobs: &[JobId]) -> Option<Vec<Pack>> {
        let parts = self.sites.of_node(node);
        let whole = (parts.len() > 1).then(|| self.sites.whole(node));
        let mut proposals =
            [parts].into_iter().chain(whole).map(|sites| self.propose_on(sites, jobs));
        proposals.find(|packs| packs.iter().map(Pack::len).sum::<usize>() == jobs.len())
    }

    /// The nodes that suit the oldest waiting job best come first.
    fn refill_nodes(&mut self, method: Method) {
        let Some(first) = self.queue.ready().next() else { return };
        let survivor = |node: NodeId| {
            let pool = Some(&self.pools[node]).filter(|pool| pool.free() > Cores::ZERO)?;
            let mut work = pool.jobs.iter().filter(|&&job| !self.jobs[job].is_service());
            let only = *work.next().filter(|_| work.next().is_none())?;
            let known = self.predictions.interference(pool.machine);
            Some((
                known.map_or(0.0, |known| loss_beside(known, &pool.crowd, self.jobs[first].app)),
                node,
                only,
            ))
        };
        let mut survivors = Vec::from_iter(self.pools.ids().filter_map(survivor));
        survivors.sort_by(|left, right| left.0.total_cmp(&right.0));
        let mut rounds = 0;
        for (_, node, survivor) in survivors {
            if rounds == MOST_REFILLS || self.open_slots() == 0 {
                return;
            }
            let mut jobs = self.suitors(node, survivor);
            if jobs.is_empty() {
                continue;
            }
            rounds += 1;
            jobs.insert(0, survivor);
            // Of an odd number, the survivor could be the one that is left alone.
            jobs.truncate(jobs.len() / 2 * 2);
            let groups = self.matched(method, &jobs, self.pools[node].machine, 0);
            let partner = groups
                .iter()
                .find(|group| group[0] == survivor)
                .map_or(&[][..], |group| &group[1..]);
            let packs = self.propose_all(node, partner).unwrap_or_default();
            packs.into_iter().for_each(|pack| self.start_pack(pack, OrderReason::Matched));
        }
    }

    /// The first waiting jobs that could start beside `survivor`.
    fn suitors(&self, node: NodeId, survivor: JobId) -> Vec<JobId> {
        let (pool, memory) = (&self.pools[node], self.vacancy(node).memory);
        let penalties = self.predictions.interference(pool.machine).map(Penalties::new);
        let can_share =
            |app| penalties.is_none_or(|known| known.of(app, self.jobs[survivor].app).is_finite());
        self.first_waiting(SPECTATORS + 1, |job| {
            can_share(self.jobs[job].app)
                && self.least_cores(job) <= pool.free()
                && self.memory_allowance(job, node) <= memory
        })
    }

    /// Up to `count` jobs that `fit`, other than services.
    fn first_waiting(&self, count: usize, fit: impl Fn(JobId) -> bool) -> Vec<JobId> {
        let front = self.queue.ready().take(count + LOOKAHEAD);
        front.filter(|&job| !self.jobs[job].is_service() && fit(job)).take(count).collect()
    }

    /// Groups in the order of their first jobs.
    fn matched(
        &self,
        method: Method,
        jobs: &[JobId],
        machine: MachineId,
        empty_nodes: usize,
    ) -> Vec<Vec<JobId>> {
        let harmless = Interference::default();
        let known = self.predictions.interference(machine).unwrap_or(&harmless);
        let penalties = Penalties::new(known);
        let pressure = |app| self.predictions.memory_pressure.get(&(app, machine)).copied();
        let bandwidths =
            Bandwidths::rank(jobs.iter().map(|&job| &self.jobs[job]), pressure, penalties);
        // Apps that are not known to affect any other are all alike, and matching is slow in their number.
        let mut plain: Option<AppId> = None;
        let app = |&job: &JobId| match self.jobs[job].app {
            app if known.place(app).is_some() || app.index() < SPECTATORS => app,
            app => *plain.get_or_insert(app),
        };
        let apps = Vec::from_iter(jobs.iter().map(app));
        let (threshold, seed) = (self.settings.threshold, self.settings.seed);
        let mut problem =
            Problem { threshold, seed, ..Problem::new(&apps, penalties, &bandwidths) };
        if jobs.len() <= 2 * empty_nodes {
            problem.nodes = Some(empty_nodes);
        } else {
            problem.steps = problem.steps.min(STEPS_PER_NODE * empty_nodes.max(1));
        }
        solve(method, &problem)
            .groups
            .iter()
            .map(|group| group.iter().map(|&index| jobs[index]).collect())
            .collect()
    }
}
