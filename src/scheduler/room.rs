//! Keeps each running job's cores in line with what it uses.
//!
//! Idle cores are taken back when someone wants them. A job with more runnable threads than cores
//! gets free ones, or those of neighbours that are paused for it. A paused job only ever comes back
//! onto free cores, so jobs cannot pause each other in a circle.

use std::cmp::Reverse;

use super::Scheduler;
use super::running::Running;
use crate::model::{Action, Cores, JobId, NodeId, PauseCause, RegrantCause};

impl Scheduler<'_> {
    pub(super) fn settle_room(&mut self, node: NodeId) {
        let mut jobs: Vec<JobId> = Vec::new();
        if self.pools[node].unsettled {
            jobs.extend(
                self.pools[node].jobs.iter().filter(|job| self.running[job].is_adjustable()),
            );
        }
        jobs.sort_by_key(|job| self.running[job].started);

        if self.queue.ready().len() > 0 || jobs.iter().any(|&job| self.shortfall(job) > Cores::ZERO)
        {
            jobs.iter().for_each(|&job| self.take_back_idle(job));
        }
        for &job in &jobs {
            if !self.running[&job].evicted {
                self.give_room(job, &jobs);
            }
        }
        for &job in &jobs {
            let running = self.running.get_mut(&job).expect("a pool lists running jobs");
            if running.evicted {
                self.bring_back(job);
            } else if self.pools[node].move_off_foreign(&mut running.allocation) {
                self.announce(job, RegrantCause::Foreign);
            }
        }
        self.pools[node].unsettled = false;
    }

    /// The cores that a job lacks.
    pub(super) fn shortfall(&self, job: JobId) -> Cores {
        let Running { allocation, evicted, .. } = &*self.running[&job];
        if !allocation.further.is_empty() || allocation.portion.is_some() {
            return Cores::ZERO;
        }
        self.need(job).max(Cores(u32::from(*evicted))).saturating_sub(allocation.held)
    }

    /// A job with a target keeps its width even while it idles, so that nothing else takes its CPUs.
    fn want(&self, job: JobId) -> Cores {
        let running = &self.running[&job];
        let least = self.jobs[job].target().map_or(Cores::ZERO, |_| running.allocation.width);
        running.need().max(least)
    }

    /// What it wants, within what it may have.
    fn need(&self, id: JobId) -> Cores {
        let (job, running) = (&self.jobs[id], &self.running[&id]);
        let most = match job.is_service() {
            true => running.entitlement,
            false => self.cores_for_work(running.allocation.node),
        };
        self.want(id).min(most)
    }

    fn take_back_idle(&mut self, job: JobId) {
        let wanted = self.want(job);
        let running = self.running.get_mut(&job).expect("a pool lists running jobs");
        if wanted < running.allocation.held {
            self.pools[running.allocation.node].reduce(&mut running.allocation, wanted);
            self.announce(job, RegrantCause::Idle);
            self.planning.outdate();
        }
    }

    fn give_room(&mut self, job: JobId, neighbours: &[JobId]) {
        let shortfall = self.shortfall(job);
        if shortfall == Cores::ZERO {
            return;
        }
        let (node, held) = (self.running[&job].allocation.node, self.running[&job].allocation.held);
        let missing = shortfall.saturating_sub(self.pools[node].free());
        if missing > Cores::ZERO {
            // A lone thread loses only its share of a CPU. It is threads that wait for each other that collapse.
            // And a job that gave way to a service would never get its cores back.
            if held + shortfall == Cores::ONE || self.jobs[job].is_service() {
                return;
            }
            match self.victims(job, neighbours, missing) {
                Some(victims) => victims
                    .into_iter()
                    .for_each(|victim| self.evict(victim, PauseCause::RoomFor(job))),
                None if self.jobs[job].is_protected() => return,
                None => return self.evict(job, PauseCause::NoRoom),
            }
        }
        self.grow(job, shortfall, RegrantCause::Crowded);
    }

    /// The least urgent neighbours that hold `missing` cores between them.
    fn victims(&self, job: JobId, neighbours: &[JobId], missing: Cores) -> Option<Vec<JobId>> {
        let mut candidates = neighbours.to_vec();
        candidates.retain(|other| {
            let allocation = &self.running[other].allocation;
            *other != job
                && !self.jobs[*other].is_protected()
                && allocation.held > Cores::ZERO
                && allocation.held <= allocation.width
        });
        candidates.sort_by_key(|&other| Reverse(self.queue.intent(other).rank));
        let mut freed = Cores::ZERO;
        let last = candidates.iter().position(|other| {
            freed += self.running[other].allocation.held;
            freed >= missing
        })?;
        candidates.truncate(last + 1);
        Some(candidates)
    }

    fn evict(&mut self, job: JobId, cause: PauseCause) {
        self.pause(job, cause);
        self.leave_crowd(job);
        let running = self.running.get_mut(&job).expect("a pool lists running jobs");
        running.evicted = true;
        self.pools[running.allocation.node].reduce(&mut running.allocation, Cores::ZERO);
    }

    fn bring_back(&mut self, job: JobId) {
        let shortfall = self.shortfall(job);
        if shortfall <= self.pools[self.running[&job].allocation.node].free() {
            self.running_mut(job).evicted = false;
            self.join_crowd(job);
            self.grow(job, shortfall, RegrantCause::Resumed);
            self.resume(job);
        }
    }

    pub(super) fn grow(&mut self, job: JobId, count: Cores, cause: RegrantCause) {
        let running = self.running.get_mut(&job).expect("a pool lists running jobs");
        self.pools[running.allocation.node].extend(&mut running.allocation, count, None);
        running.note_growth();
        self.announce(job, cause);
    }

    pub(super) fn announce(&mut self, job: JobId, cause: RegrantCause) {
        self.running_mut(job).note_told();
        let Running { attempt, allocation, .. } = &*self.running[&job];
        self.pools[allocation.node].has_changed |= cause.is_move() || cause == RegrantCause::Idle;
        self.actions.push(Action::Regrant {
            attempt: *attempt,
            allocation: allocation.clone(),
            cause,
        });
    }
}
