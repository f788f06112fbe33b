//! Who starts next. A line, a pack and a gang do not compose, so these are alternatives. Each reads
//! the state, keeps its own notes, and starts jobs through the gate.

mod line;
mod packs;
mod planned;
mod planner;
mod rounds;
mod seating;
mod turns;

use self::line::InLine;
use self::packs::Packs;
use self::planned::Planned;
use self::rounds::Rounds;
use self::turns::Turns;
use super::DisciplineKind;
use super::state::{Proposal, State};
use crate::model::{Cores, JobId, NodeId, OrderReason, Reason, Seconds, WidthReason};

/// How many jobs that do not fit are passed over before giving up.
const LOOKAHEAD: usize = 32;

pub enum Discipline {
    Planned(Planned),
    Line(Box<InLine>),
    Rounds(Rounds),
    Packs(Packs),
    Turns(Turns),
}

impl Discipline {
    pub fn new(state: &State) -> Self {
        match state.discipline() {
            DisciplineKind::Planned => Self::Planned(Planned::default()),
            DisciplineKind::Line => Self::Line(Box::new(InLine::new(state))),
            DisciplineKind::Rounds => Self::Rounds(Rounds::default()),
            DisciplineKind::Packs => Self::Packs(Packs::default()),
            DisciplineKind::Gangs | DisciplineKind::SharedCores => Self::Turns(Turns::new(state)),
        }
    }

    /// Returns when to look again even if nothing has happened.
    pub fn start_jobs(&mut self, state: &mut State) -> Seconds {
        let mut timer = Seconds::NEVER;
        match self {
            Self::Planned(planned) => timer = planned.start_jobs(state),
            Self::Rounds(rounds) => rounds.start_jobs(state),
            Self::Packs(packs) => packs.start_jobs(state),
            // These two keep books of their own, which a job that started past them would upset.
            Self::Line(line) => return line.start_jobs(state),
            Self::Turns(turns) => return turns.start_jobs(state),
        }
        if state.is_stalled() {
            state.pools().ids().for_each(|node| start_unplaced(state, node));
        }
        timer
    }

    pub fn on_end(&mut self, job: JobId, now: Seconds) {
        match self {
            Self::Line(line) => line.on_end(job),
            Self::Turns(turns) => turns.on_end(job, now),
            Self::Planned(_) | Self::Rounds(_) | Self::Packs(_) => {}
        }
    }

    /// Whether the jobs that wait already have their places in later packs.
    pub fn has_packs_ahead(&self) -> bool {
        matches!(self, Self::Planned(planned) if planned.has_packs_ahead())
    }
}

/// A method may find no place for a job that the gate would let in. Rather than leave the cluster idle
/// for good, the first such job starts by itself, and its reason says so.
fn start_unplaced(state: &mut State, node: NodeId) {
    let pool = state.pool(node);
    let best_width = |job: JobId| {
        let task = state.task(job, node);
        let widths = task.job.widths.up_to(pool.unheld());
        let allowed = widths.filter(|&width| state.check(job, node, width).is_ok());
        let rating = |&width: &Cores| (width.saturating_sub(pool.free()), task.seconds(width));
        Some((job, allowed.min_by_key(rating)?))
    };
    let is_plain = |&job: &JobId| !state.job(job).spans_nodes() && !state.job(job).is_service();
    let first = state.queue().ready().filter(is_plain).find_map(best_width);
    if let Some((job, width)) = first {
        let is_fixed = state.job(job).widths.is_fixed();
        let why = if is_fixed { WidthReason::Fixed } else { WidthReason::Spare };
        let reason = Reason::new(OrderReason::Unplaced, why);
        state.start_most_of(&[Proposal::on(node, job, width, reason)]);
    }
}
