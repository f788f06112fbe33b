//! Why a job starts when it does, and as wide as it does. The words are in `report`.

use serde::{Deserialize, Serialize};

use super::{JobId, Seconds};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reason {
    pub order: OrderReason,
    pub width: WidthReason,
    /// `None` when the cache was not in question.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache: Option<CacheReason>,
    /// `None` when there was no choice of node or core type.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<PlaceReason>,
}

impl Reason {
    pub fn new(order: OrderReason, width: WidthReason) -> Self {
        Self { order, width, cache: None, place: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OrderReason {
    /// Nothing tells the jobs apart.
    Listed,
    /// It has waited the longest.
    Arrived,
    LargestFirst,
    LongestFirst,
    /// Of the jobs that wait, it is the shortest, unless it has waited long.
    ShortestFirst,
    /// No job that waits has a higher priority.
    Priority,
    /// Other jobs come after it.
    CriticalPath,
    /// The last jobs fit together best in this order.
    #[serde(rename = "packs")]
    FitsBest,
    /// It fits while this more urgent job waits.
    Backfill(JobId),
    Retry,
    /// It suits the jobs that are running better than this more urgent one does.
    Suits(JobId),
    /// Its app has run only beside its own kind, and mixing shows whether that is costly.
    Explores,
    /// The last jobs slow each other least in this order.
    GetsOn,
    /// It waited, because it and the jobs that were running would have lost more than it gained.
    KeptApart,
    /// It is one of a pack or a round, whose jobs start together.
    Together,
    /// A matching policy gave it its partner, or left it alone.
    Matched,
    /// It starts without waiting for cores of its own.
    TakesTurns,
    /// It goes on from the checkpoint that it was stopped at.
    Continues,
    /// It crashed, or its hardware failed, and it goes on from what it had saved.
    Recovers,
    /// The method in use found no place for it, so it starts by itself on an idle cluster.
    Unplaced,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WidthReason {
    Fixed,
    /// It was never timed on more cores, and other jobs can use them.
    Unknown,
    /// It was timed on more cores, and they would not end the batch sooner.
    Efficient,
    /// On more cores it would cost the jobs that wait, or are likely to come, more than it gained.
    Load,
    /// It may not be any wider.
    Widest,
    /// It would reach its timeout on fewer cores.
    InTime,
    /// No other job can use these cores.
    Spare,
    /// At its narrowest it would take this long, and hold up the batch.
    Urgent(Seconds),
    /// Waiting for more cores would take longer than it saves.
    AllThatIsFree,
    /// It is known to spin more threads than it is told to.
    Room,
    /// It is known to sleep mostly, so it shares its CPUs.
    Sleeps,
    /// It is its part of the cores, as they are divided among the jobs that run together.
    Divided,
    /// It is as wide as before.
    Kept,
    /// Cores were moved among the jobs, for those that would end last.
    Rebalanced,
    /// It is wider than its likeliest length calls for, in case it turns out long.
    Hedged,
    /// It has more threads than cores, so that it can use cores that come free.
    Stretched,
    /// It was to be stretched, but more threads might not fit its part of the memory.
    Unstretched,
    /// Timing it at this width may make later runs faster.
    Explores,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CacheReason {
    Own,
    /// It shares its ways with other jobs that gain little from the cache.
    Pooled,
    /// Measured pairs show that a partition would not help.
    LeftAlone,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PlaceReason {
    /// Predictions say that the jobs do best so.
    Best,
    /// A published method chose, with no prediction of its own.
    Named,
    /// A published method chose, and expects this time.
    Estimated(Seconds),
}
