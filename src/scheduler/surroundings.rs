//! What follows when a node changes under the run: its CPUs come and go, or it cannot start a job.

use super::Scheduler;
use crate::model::{Action, Conditions, Cores, JobId, NodeId, Seconds, Topology};
use crate::policy::admit::Ceiling;

impl Scheduler<'_> {
    pub(super) fn on_capacity(&mut self, node: NodeId, cores: Cores) {
        self.pools[node].set_working(cores);
        self.actions.push(Action::Outage { node, cores });
        self.withheld.entry(node).or_default();
        self.reconsider(node);
    }

    pub(super) fn on_conditions(&mut self, node: NodeId, conditions: Conditions) {
        if self.pools[node].set_conditions(conditions, self.widest_work) {
            self.reconsider(node);
        }
    }

    pub(super) fn on_grown(&mut self, node: NodeId, cores: Cores, topology: Topology) {
        let pool = &mut self.pools[node];
        pool.grow(cores.min(self.settings.grows_to), topology);
        self.largest_node = self.largest_node.max(pool.working());
        self.reconsider(node);
    }

    fn reconsider(&mut self, node: NodeId) {
        self.planning.outdate();
        self.look_again(node);
    }

    /// Takes back a start for which the node lacked something. A node that can start nothing for a
    /// while is given up.
    pub(super) fn defer(&mut self, job: JobId, node: NodeId) {
        self.queue.take_back(job);
        let (now, running, is_idle) = (self.now, self.pools[node].jobs.len(), self.is_idle(node));
        let ceiling = self.ceilings.entry(node).or_insert_with(|| Ceiling::new(now));
        if !is_idle {
            ceiling.lower(now, running);
        } else if !ceiling.close(now) {
            self.ceilings.remove(&node);
            self.on_capacity(node, Cores::ZERO);
        }
    }

    fn openings(&self, node: NodeId) -> Option<usize> {
        self.ceilings.get(&node)?.openings(self.now, self.pools[node].jobs.len())
    }

    /// Whether the node has as many jobs as it has been able to start.
    pub(super) fn is_at_ceiling(&self, node: NodeId) -> bool {
        self.openings(node) == Some(0)
    }

    /// How many more jobs all nodes can start. `None` is any number.
    pub(super) fn all_openings(&self) -> Option<usize> {
        self.pools.ids().map(|node| self.openings(node)).sum()
    }

    /// When the next ceiling is lifted.
    pub(super) fn next_lifting(&self) -> Seconds {
        let times = self.ceilings.values().map(|ceiling| ceiling.until);
        times.filter(|&until| until > self.now).min().unwrap_or(Seconds::NEVER)
    }
}
