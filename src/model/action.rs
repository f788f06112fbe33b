//! What the scheduler decides. Drivers carry these out, and every view of a run is drawn from them.
//!
//! Journals hold these as JSON, so variants and fields may be added but not renamed.

use serde::{Deserialize, Serialize};

use super::{
    Allocation, Answer, AttemptId, Blocked, CacheUse, CheckpointCause, Cores, Exit, JobId, Lesson,
    NodeId, OrderReason, Reason, Savings, Seconds, Standing,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Start {
        attempt: AttemptId,
        allocation: Allocation,
        expected: Option<Seconds>,
        reason: Reason,
    },
    Regrant {
        attempt: AttemptId,
        allocation: Allocation,
        cause: RegrantCause,
    },
    Pause {
        attempt: AttemptId,
        cause: PauseCause,
    },
    Resume {
        attempt: AttemptId,
    },
    Kill {
        attempt: AttemptId,
    },
    Checkpoint {
        attempt: AttemptId,
        cause: CheckpointCause,
    },
    /// What came of a request for a checkpoint, and what the job has saved in all.
    Acknowledge {
        attempt: AttemptId,
        answer: Answer,
        savings: Savings,
    },
    /// The verdict on an attempt. Unless `retry` is set, it is the job's too.
    Conclude {
        attempt: AttemptId,
        status: Status,
        exit: Exit,
        retry: bool,
        #[serde(default, skip_serializing_if = "CacheUse::is_unknown")]
        cache_use: CacheUse,
        /// It succeeded, but waited so long for its CPUs that its time was not learned.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        was_starved: bool,
    },
    Judge {
        attempt: AttemptId,
        standing: Standing,
    },
    /// The job will not start.
    Drop {
        job: JobId,
        status: Status,
    },
    /// The job has no place, and waiting cannot give it one. Its `Drop` follows.
    Refuse {
        job: JobId,
        /// `None` if the discipline finds none, though no single node refuses the job.
        why: Option<Blocked>,
    },
    /// So many of the node's cores work from now on.
    Outage {
        node: NodeId,
        cores: Cores,
    },
    /// A gang's turn begins on this allocation, or ends. There are too many of these to record.
    #[serde(skip)]
    Switch {
        attempt: AttemptId,
        allocation: Option<Allocation>,
    },
    /// Ask for decisions again at this time. It replaces the timer set before.
    #[serde(skip)]
    SetTimer(Seconds),
    /// When the batch should end, if every job's time is known.
    #[serde(skip)]
    Forecast(Option<Seconds>),
    #[serde(skip)]
    Learn(Lesson),
}

impl Action {
    /// Whether it is a step in keeping a job to its target, finding it better cores, or saving its work.
    pub fn is_remedial(&self) -> bool {
        use RegrantCause::*;
        match self {
            Self::Regrant { cause, .. } => !matches!(
                cause,
                Crowded | Idle | Foreign | Resumed | Cache | Levelled | Regrouped | Lent | Recalled
            ),
            Self::Start { reason, .. } => matches!(reason.order, OrderReason::Recovers),
            Self::Checkpoint { cause, .. } => cause.stops(),
            Self::Acknowledge { answer, .. } => matches!(answer, Answer::Ignored(_)),
            action => matches!(action, Self::Judge { .. }),
        }
    }

    /// Whether a journal keeps it.
    pub fn is_recorded(&self) -> bool {
        self.job().is_some() || matches!(self, Self::Outage { .. })
    }

    /// The job that this puts an end to, and how.
    pub fn verdict(&self) -> Option<(JobId, Status)> {
        match *self {
            Self::Conclude { attempt, status, retry: false, .. } => Some((attempt.job, status)),
            Self::Drop { job, status } => Some((job, status)),
            _ => None,
        }
    }

    /// The job whose record this changes.
    pub fn job(&self) -> Option<JobId> {
        match self {
            Self::Start { attempt, .. }
            | Self::Regrant { attempt, .. }
            | Self::Pause { attempt, .. }
            | Self::Resume { attempt }
            | Self::Kill { attempt }
            | Self::Checkpoint { attempt, .. }
            | Self::Acknowledge { attempt, .. }
            | Self::Judge { attempt, .. }
            | Self::Conclude { attempt, .. } => Some(attempt.job),
            Self::Drop { job, .. } | Self::Refuse { job, .. } => Some(*job),
            Self::Outage { .. }
            | Self::Switch { .. }
            | Self::SetTimer(_)
            | Self::Forecast(_)
            | Self::Learn(_) => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RegrantCause {
    /// It has more runnable threads than cores.
    Crowded,
    /// It leaves cores idle that another job can use.
    Idle,
    /// Other people's work is using its CPUs.
    Foreign,
    /// It was paused, and comes back on these CPUs.
    Resumed,
    /// The cache was split afresh.
    Cache,
    /// It misses its target, and has threads for more cores.
    MoreCores,
    /// It misses its target, and gets ways that the split may not touch.
    MoreCache,
    /// It is stopped for a moment, to see how this job does without it.
    Probed(JobId),
    /// It runs only part of the time, so that this job meets its target.
    HeldBack(JobId),
    /// It is no longer held back.
    Released,
    /// It meets its target without the ways that were kept for it, or they did not help.
    GaveBack,
    /// It goes to a faster kind of core.
    BiggerCore,
    /// It swaps its cores for slower ones, with this job, which misses its target.
    MadeWay(JobId),
    /// It misses its target, and nothing on its node helps.
    OtherNode,
    /// It and its neighbours are predicted to gain more on another node than the move costs.
    BetterNode,
    /// It shares CPUs, and goes to those that fewer jobs have.
    Levelled,
    /// It trades CPUs, so that the node's jobs share fewer cores and span fewer domains.
    Regrouped,
    /// It is stretched, and gets cores that no other job wants.
    Lent,
    /// It gives back cores that were lent to it.
    Recalled,
}

impl RegrantCause {
    /// Whether the job's threads have to warm up on other cores.
    pub fn is_move(self) -> bool {
        use RegrantCause::*;
        matches!(
            self,
            Crowded
                | Foreign
                | Resumed
                | MoreCores
                | BiggerCore
                | MadeWay(_)
                | OtherNode
                | BetterNode
                | Regrouped
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PauseCause {
    RoomFor(JobId),
    /// It has more runnable threads than cores, and waits until there is room for them.
    NoRoom,
    Suspended,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Succeeded,
    Failed,
    TimedOut,
    /// A job that it comes after did not succeed, or no node had a place for it.
    Skipped,
    /// The run was stopped first.
    Cancelled,
    Running,
    Waiting,
}

impl Status {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Running | Self::Waiting)
    }
}
