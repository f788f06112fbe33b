//! Chooses nodes and core types for the jobs of a plan's list, where predictions tell them apart.

use super::KeptApart;
use crate::model::{Cores, IdVec, JobId, MachineId, NodeId, PlaceReason, Reason, Seconds, Widths};
use crate::policy::order::Task;
use crate::policy::place::seating::Candidate;
use crate::policy::place::{Needs, apportion};
use crate::policy::split::Skyline;
use crate::scheduler::discipline::seating::Seating;
use crate::scheduler::state::{Proposal, Site, State};

/// With more jobs ready, no core is worth leaving idle, and each simply takes the best that is free.
const MOST_APPORTIONED: usize = 128;

/// A job, its width, and the only kind of machine that it may start on.
type Wish = (JobId, Cores, Option<MachineId>);

/// Returns whether every other ready job should wait.
pub(super) fn start_placed(state: &mut State, kept_apart: &mut KeptApart) -> bool {
    let (is_mixed, ready) = (state.cluster().machines.len() > 1, state.queue().ready().len());
    let sites = state.summary().sites.by_type();
    if sites.len() < 2
        || !(is_mixed || state.summary().minds_cache || state.predictions().has_interference())
    {
        return false;
    }
    let free: Cores = state.pools().values().map(|pool| pool.free()).sum();
    if free == Cores::ZERO {
        return false;
    }
    let apportioned =
        (is_mixed && ready <= MOST_APPORTIONED).then(|| apportioned(state, sites)).flatten();
    let is_apportioned = apportioned.is_some();
    let mut wishes = apportioned.unwrap_or_else(|| first_that_fit(state, free));
    // On equal nodes, which of the waiting jobs starts matters more, and the list chooses that.
    if !is_mixed && wishes.len() < ready {
        return false;
    }
    wishes.truncate(state.open_slots());

    let candidate = |&(job, width, machine): &Wish| Candidate {
        machine,
        memory: state.memory_allowance(job, NodeId(0)),
        ..Seating::new(state).candidate(job, Widths::exactly(width), width)
    };
    let seats = Seating::new(state).seat(sites, &Vec::from_iter(wishes.iter().map(candidate)));
    let seated = wishes
        .iter()
        .zip(seats)
        .filter_map(|(&(job, width, _), seat)| Some((job, width, sites[seat?.site].clone())));
    let mut settled = 0;
    for (job, width, site) in Vec::from_iter(seated) {
        // A job that is unwelcome at its seat waits for its neighbours there to end.
        // The list would put it on any machine, however slow.
        if !state.is_welcome(job, site.node, width) {
            settled += 1;
        } else if width <= state.free_on(&site) {
            let reason =
                Reason { place: Some(PlaceReason::Best), ..state.queue().intent(job).reason };
            let proposal =
                Proposal { region: site.cpus, ..Proposal::on(site.node, job, width, reason) };
            settled += usize::from(kept_apart.start(state, proposal).is_ok());
        }
    }
    is_apportioned && settled == wishes.len() && state.has_work_underway()
}

/// Its time is known, and it holds the cores that it is told on one node. The list knows how to start others.
fn is_plain(state: &State, job: JobId) -> bool {
    let task = state.task_on(job, MachineId(0));
    let width = state.queue().intent(job).width;
    (task.is_known() || task.job.is_service())
        && !task.job.spans_nodes()
        && task.job.needs().is_none()
        && task.expectation.cores_held(width) == width
}

fn first_that_fit(state: &State, mut free: Cores) -> Vec<Wish> {
    let wish = |job: JobId| {
        let width =
            gainful_width(&state.task_on(job, MachineId(0)), state.queue().intent(job).width);
        free = Cores(free.0.checked_sub(width.0)?);
        is_plain(state, job).then_some((job, width, None))
    };
    state.queue().ready().map_while(wish).collect()
}

/// The ready jobs that should start now. `None` unless each is plain, and fits some site.
fn apportioned(state: &State, sites: &[Site]) -> Option<Vec<Wish>> {
    let machines = || state.cluster().machines.iter().map(|(machine, _)| machine);
    let mut sizes: IdVec<MachineId, (Cores, Cores)> =
        machines().map(|_| Default::default()).collect();
    for site in sites {
        let usable = state.pool(site.node).usable();
        let size = site.cpus.as_ref().map_or(usable, |cpus| cpus.count().min(usable));
        let (total, largest) = &mut sizes[site.machine];
        (*total, *largest) = (*total + size, size.max(*largest));
    }
    let mut kinds: IdVec<MachineId, Skyline> =
        sizes.values().map(|&(total, _)| Skyline::new(total)).collect();
    for (&job, running) in state.attempts() {
        let machine = state.cluster().machine_for(&running.allocation);
        kinds[machine].occupy(
            running.allocation.held,
            Seconds::ZERO,
            state.expected_end(job)? - state.now(),
        );
    }

    let jobs = Vec::from_iter(state.queue().ready());
    let needs_of = |&job: &JobId| {
        let on = |machine: MachineId| {
            let width = state
                .job(job)
                .widths
                .widest_within(state.queue().intent(job).width.min(sizes[machine].1));
            width.map_or((Cores::ONE, Seconds::NEVER), |width| {
                let task = state.task_on(job, machine);
                let width = gainful_width(&task, width);
                (width, task.seconds(width))
            })
        };
        let needs: Needs = machines().map(on).collect();
        (is_plain(state, job)
            && !state.job(job).is_service()
            && needs.values().any(|(_, time)| time.is_finite()))
        .then_some(needs)
    };
    let needs: Vec<Needs> = jobs.iter().map(needs_of).collect::<Option<_>>()?;
    let choices = apportion(&kinds, &needs);
    // When none has to wait, kinds are chosen together with neighbours.
    let is_free = choices.iter().all(|&(_, starts)| starts);
    let wish = |((job, needs), (machine, starts)): ((JobId, Needs), (MachineId, bool))| {
        starts.then(|| (job, needs[machine].0, (!is_free).then_some(machine)))
    };
    Some(jobs.into_iter().zip(needs).zip(choices).filter_map(wish).collect())
}

/// The plan may widen a job only to keep neighbours off, but it does not know who would share a node.
fn gainful_width(task: &Task<'_>, planned: Cores) -> Cores {
    let narrow = task.thrifty_width().min(planned);
    let gains_nothing =
        task.seconds(narrow).is_finite() && task.seconds(narrow) <= task.seconds(planned);
    if gains_nothing { narrow } else { planned }
}
