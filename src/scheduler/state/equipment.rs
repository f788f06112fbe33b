//! The GPUs and counted resources that jobs hold, and the part of the gate's rule that is about them.

use super::{Proposal, State};
use crate::model::{Allocation, Blocked, Job, JobId, NodeId};
use crate::policy::place::stock::{Host, Stock};

impl State {
    pub fn stock(&self) -> &Stock {
        &self.stock
    }

    pub fn host(&self, node: NodeId) -> Host<'_> {
        let interference = self.predictions.interference(self.pools[node].machine);
        Host { node, devices: self.cluster.nodes[node].gpus, interference }
    }

    /// The part of the scarcest of its GPUs and resources that a job keeps from others like it.
    pub(super) fn equipment_part(&self, job: &Job) -> f64 {
        let Some(needs) = job.needs() else { return 0.0 };
        let on_gpus = job.gpus().map(|gpus| {
            let sizes = self.summary.nodes_by_gpus.iter();
            sizes.map(|(&devices, nodes)| gpus.jobs_on(devices) * nodes).sum()
        });
        let by_units = needs.resources.iter().map(|(it, count)| it.units.len() as u32 / count);
        1.0 / f64::from(by_units.chain(on_gpus).min().unwrap_or(1).max(1))
    }

    /// A running job takes its resources along if it moves, and keeps its GPUs if it stays.
    pub(super) fn check_equipment(&self, id: JobId, node: NodeId) -> Result<(), Blocked> {
        let job = &self.jobs[id];
        if job.needs().is_none() {
            return Ok(());
        }
        match (self.running.get(&id), job.gpus()) {
            (None, _) => self.stock.offer(job, self.host(node)).map(drop),
            (Some(running), Some(gpus)) if running.allocation.node != node => {
                self.stock.choose_gpus(job.app, gpus, self.host(node)).map(drop)
            }
            (Some(_), _) => Ok(()),
        }
    }

    /// Whether there is enough for all of `group`, each after those before it.
    pub(super) fn check_equipment_of_all(&self, group: &[Proposal]) -> Result<(), Blocked> {
        let mut stock = None;
        for Proposal { job, allocation: Allocation { node, .. }, .. } in group {
            let job = &self.jobs[*job];
            if job.needs().is_some() {
                let stock = stock.get_or_insert_with(|| self.stock.clone());
                stock.take(job, *node, &stock.offer(job, self.host(*node))?.equipment);
            }
        }
        Ok(())
    }

    pub(super) fn book_equipment(&mut self, job: JobId, allocation: &mut Allocation) {
        let (job, node) = (&self.jobs[job], allocation.node);
        if job.needs().is_some() {
            let offer = self.stock.offer(job, self.host(node)).expect("the gate has let it in");
            self.stock.take(job, node, &offer.equipment);
            allocation.equipment = Some(offer.equipment.into());
        }
    }

    /// Keeps a ready job out of the disciplines' sight, or brings it back.
    pub fn set_parked(&mut self, job: JobId, is_parked: bool) {
        self.queue.set_parked(job, is_parked);
    }
}
