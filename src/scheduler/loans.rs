//! Lends idle cores to stretched jobs, and takes them back for jobs that have a better claim.
//!
//! A program fixes its threads at launch, but its mask can change. A job that starts with eight threads
//! on two cores can use six more when its neighbours end, and that takes no estimate of any length.
//!
//! Loans are struck from the books before each decision and made afresh after it, so no other rule has
//! to know of them. A job hears of this only if it ends up with other cores than it had.

use std::collections::{BTreeMap, BTreeSet};

use super::Scheduler;
use super::queue::Intent;
use crate::model::{Action, Bytes, Cores, JobId, NodeId, RegrantCause};

#[derive(Default)]
pub struct Loans {
    /// The stretched jobs that run on each node.
    borrowers: BTreeMap<NodeId, Vec<JobId>>,
    /// The nodes whose loans are to be made afresh at the end of this decision.
    due: BTreeSet<NodeId>,
}

impl Loans {
    pub fn admit(&mut self, job: JobId, node: NodeId) {
        self.borrowers.entry(node).or_default().push(job);
        self.due.insert(node);
    }

    pub fn dismiss(&mut self, job: JobId, node: NodeId) {
        self.borrowers.entry(node).or_default().retain(|&other| other != job);
    }
}

impl Scheduler<'_> {
    /// Only the plan's list stretches jobs, and only where a core is as good as any other.
    pub(super) fn may_stretch(&self) -> bool {
        self.line.is_none()
            && self.settings.timeshare.is_none()
            && !self.settings.is_trial()
            && self.cluster.machines.len() == 1
            && !(self.minds_cache || self.has_targets)
    }

    /// The threads for a job that starts on these `cores`: as many of the planned ones as its part of
    /// the node's memory allows, since its memory may grow with its threads.
    pub(super) fn threads_for(&self, job: JobId, node: NodeId, cores: Cores) -> Cores {
        let Intent { width, threads: planned, .. } = self.queue.intent(job);
        if planned <= width.max(cores) {
            return cores;
        }
        let (pool, stated) = (&self.pools[node], &self.jobs[job]);
        let learned = self.predictions.expect(stated, pool.machine).habits.peak_memory;
        let seen = || self.ramps.peak(stated.app);
        let memory = stated.memory.or(learned).or_else(seen).unwrap_or(Bytes::ZERO);
        let part = pool.memory() * (cores.as_f64() / pool.cores().as_f64());
        let most = Cores((cores.as_f64() * (part / memory.max(Bytes(1)))) as u32);
        stated.widths.widest_within(planned.min(most)).unwrap_or(cores).max(cores)
    }

    pub(super) fn recall_loans(&mut self) {
        let Loans { borrowers, due } = &mut self.loans;
        borrowers.retain(|_, jobs| !jobs.is_empty());
        let is_due = |node: &NodeId| self.queue.ready().len() > 0 || self.pools[*node].unsettled;
        due.extend(borrowers.keys().copied().filter(is_due));
        for job in due.iter().filter_map(|node| borrowers.get(node)).flatten() {
            let running = self.running.get_mut(job).expect("only running jobs are stretched");
            let kept = running.allocation.held - running.set_loan(self.now, Cores::ZERO);
            self.pools[running.allocation.node].reduce(&mut running.allocation, kept);
        }
    }

    pub(super) fn lend_idle_cores(&mut self) {
        std::mem::take(&mut self.loans.due).into_iter().for_each(|node| self.lend_on(node));
    }

    fn lend_on(&mut self, node: NodeId) {
        let Some(jobs) = self.loans.borrowers.get(&node).cloned() else { return };
        let loans = self.share_out(self.vacancy(node).free(), &jobs);
        // Each first takes what it had of the CPUs, so that no other job's loan displaces it.
        for is_first_pass in [true, false] {
            for (job, &loan) in &loans {
                let running = self.running.get_mut(job).expect("only running jobs are stretched");
                let (pool, had) = (&mut self.pools[node], running.last_told().1.cloned());
                let region = had.as_ref().filter(|_| is_first_pass);
                let count = (loan - running.loan()).min(pool.free_within(region));
                if count > Cores::ZERO {
                    pool.extend(&mut running.allocation, count, region);
                    running.set_loan(self.now, running.loan() + count);
                }
            }
        }
        let first_start = self.actions.iter().position(|it| matches!(it, Action::Start { .. }));
        for job in jobs {
            let running = &self.running[&job];
            let (held, now) = (running.last_told().0, &running.allocation);
            if running.evicted || running.last_told() == (now.held, now.cpus.as_ref()) {
                continue;
            }
            let is_recalled = now.held < held;
            self.announce(
                job,
                if is_recalled { RegrantCause::Recalled } else { RegrantCause::Lent },
            );
            if let Some(place) = first_start.filter(|_| is_recalled) {
                // A job must be off its CPUs before another starts on them.
                self.actions[place..].rotate_right(1);
            }
        }
    }

    /// The cores go in proportion to the jobs' own: first for threads that were seen to wait, and
    /// then for any.
    fn share_out(&self, mut idle: Cores, jobs: &[JobId]) -> BTreeMap<JobId, Cores> {
        let mut loans: BTreeMap<JobId, Cores> = BTreeMap::new();
        let is_able = |job: &&JobId| {
            let running = &self.running[*job];
            running.is_adjustable()
                && !running.evicted
                && running.allocation.held >= running.allocation.granted()
        };
        for is_for_waiting_threads in [true, false] {
            let lacks = |job: &JobId, loan: Cores| {
                let running = &self.running[job];
                let shown =
                    if is_for_waiting_threads { running.appetite.need() } else { Cores(u32::MAX) };
                shown.min(running.allocation.width).saturating_sub(running.allocation.held + loan)
            };
            while idle > Cores::ZERO {
                let loan = |job: &JobId| loans.get(job).copied().unwrap_or_default();
                let hungry =
                    jobs.iter().filter(is_able).filter(|job| lacks(job, loan(job)) > Cores::ZERO);
                let hungry =
                    Vec::from_iter(hungry.map(|job| (job, self.running[job].allocation.granted())));
                let (total, round): (Cores, _) = (hungry.iter().map(|&(_, own)| own).sum(), idle);
                if hungry.is_empty() {
                    break;
                }
                for (job, own) in hungry {
                    let loan = loans.entry(*job).or_default();
                    let part = Cores((round.as_f64() * own.as_f64() / total.as_f64()) as u32);
                    let more = part.max(Cores::ONE).min(lacks(job, *loan)).min(idle);
                    (*loan, idle) = (*loan + more, idle - more);
                }
            }
        }
        loans
    }
}
