//! Why a job cannot start.

use serde::{Deserialize, Serialize};

use super::{AppId, ResourceId};

/// The gate's reason for a refusal. Those that waiting can mend come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Blocked {
    /// As many jobs run as `-j`, `--place exclusive` or the node's limit on processes allows.
    Slots,
    Cores,
    Memory,
    Gpus,
    Resource(ResourceId),
    /// Some job would get too few ways of the cache to run.
    Ways,
    /// The measurements say that it cannot share a node, or a GPU, with this app.
    Clash(AppId),
    /// The measurements rule out this width on this machine.
    CannotRun,
    /// The node could not hold the job even if it were empty.
    NodeTooSmall,
}
