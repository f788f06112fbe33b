//! Starts jobs from a waiting line, which takes the place of the plan's order.

use super::Scheduler;
use crate::model::{Allocation, Bytes, Cores, JobId, NodeId, Reason, Seconds};
use crate::policy::order::{Departure, Line, Ticket, Wishes};
use crate::policy::pair::loss_beside;
use crate::policy::place::{Room, Shape};

impl Scheduler<'_> {
    pub(super) fn dispatch_from(&mut self, line: &mut Line) {
        for job in self.queue.take_newly_ready() {
            let estimate = Some(self.jobs[job].estimate)
                .filter(|stated| stated.is_finite())
                .unwrap_or_default();
            line.join(Ticket { job, cores: self.jobs[job].widths.narrowest(), estimate });
        }
        if !self.settings.replay {
            line.reconsider();
        } else {
            self.withhold_failed(line);
        }
        while self.open_slots() > 0 {
            if !self.settings.replay {
                if self.queue.ready().len() == 0 {
                    break;
                }
                self.survey(line);
            }
            let Some(Departure { job, claim, reason: order }) = line.next(self.now, &*self) else {
                break;
            };
            let (intent, due) = (self.queue.intent(job), self.now + self.estimate(job));
            let shares = claim.iter().map(|plot| (plot.node, plot.cores));
            let width = self.width_in_line(job);
            let region = self.possible_cpus(job, claim[0].node, width);
            self.start(
                job,
                Allocation::new(width, shares),
                region.as_ref(),
                Reason { order, ..intent.reason },
            );
            self.running_mut(job).due = due;
        }
    }

    /// A failed core comes off the floor once its job has given it back.
    fn withhold_failed(&mut self, line: &mut Line) {
        self.withheld.retain(|&node, withheld| {
            let failed = self.cluster.nodes[node].cores - self.pools[node].cores();
            let room = line.floor.free()[node];
            let unheld = room.cores + *withheld;
            if std::mem::replace(withheld, failed.min(unheld)) != *withheld {
                line.floor.set(node, Room { cores: unheld - *withheld, ..room });
                line.reconsider();
            }
            failed > Cores::ZERO
        });
    }

    /// The plan's width, unless only machines that cannot run the job have so many cores.
    fn width_in_line(&self, job: JobId) -> Cores {
        let planned = self.queue.intent(job).width;
        if self.cluster.machines.len() == 1 || self.settings.replay {
            return planned;
        }
        let has_a_node = |&width: &Cores| {
            self.pools.iter().any(|(node, pool)| {
                self.possible_cpus(job, node, width).map_or(pool.cores(), |cpus| cpus.count())
                    >= width
            })
        };
        let mut widths =
            std::iter::once(planned).chain(self.jobs[job].widths.up_to(self.largest_node));
        widths.find(has_a_node).unwrap_or(planned)
    }

    /// Real jobs give cores back and grow, and other people's work comes and goes.
    fn survey(&self, line: &mut Line) {
        for (node, pool) in self.pools.iter() {
            let vacancy = self.vacancy(node);
            // On an empty node waiting cannot help, whatever other people's work has left of it.
            let (cores, memory) = match pool.jobs.is_empty() {
                _ if self.is_at_ceiling(node) => (Cores::ZERO, Bytes::ZERO),
                true => (pool.cores(), Bytes::UNLIMITED),
                false if self.settings.exclusive => (Cores::ZERO, Bytes::ZERO),
                false if self.is_idle(node) => (pool.unheld(), Bytes::UNLIMITED),
                false => (vacancy.free(), vacancy.memory),
            };
            line.floor.set(node, Room { cores, memory, ..line.floor.free()[node] });
        }
    }
}

impl Wishes for Scheduler<'_> {
    fn shape(&self, id: JobId) -> Shape {
        let job = &self.jobs[id];
        if self.settings.replay {
            return Shape::new(job, job.widths.narrowest(), job.memory.unwrap_or_default());
        }
        let (node, width) = (NodeId(0), self.width_in_line(id));
        let held = self.task(id, node).expectation.cores_held(width).min(self.pools[node].cores());
        Shape::new(job, held.max(width), self.memory_allowance(id, node))
    }

    fn estimate(&self, id: JobId) -> Seconds {
        let stated = self.jobs[id].estimate;
        if stated.is_finite() {
            return stated;
        }
        self.task(id, NodeId(0)).expectation.seconds(self.queue.intent(id).width).unwrap_or(stated)
    }

    fn loss(&self, id: JobId, node: NodeId) -> f64 {
        if !self.settings.replay && !self.is_possible(id, node, self.width_in_line(id)) {
            return f64::INFINITY;
        }
        let pool = &self.pools[node];
        if pool.crowd.is_empty() {
            return 0.0;
        }
        self.predictions
            .interference(pool.machine)
            .map_or(0.0, |interference| loss_beside(interference, &pool.crowd, self.jobs[id].app))
    }
}
