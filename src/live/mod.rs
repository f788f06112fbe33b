//! The driver that runs real jobs: a master that decides, and an agent per node that acts.

pub mod agent;
pub mod master;
mod order;
pub mod profiling;
pub mod protocol;
pub mod slurm;
mod waiting;

use crate::linux::process::kill_marked;
pub use crate::store::runs::Output;
pub use order::Venue;
pub use protocol::{AgentSettings, Lease, Notice, Tenancy};
pub use waiting::Waiting;

/// Marks every process of a job, as `RUN/JOB`, so that one that leaves its parent is still known.
const JOB_VARIABLE: &str = "CORUN_JOB";
/// Marks the processes of one attempt of a job that starts some through Slurm, where no agent is their parent.
const ATTEMPT_VARIABLE: &str = "CORUN_ATTEMPT";

/// Kills what is left on this machine of a run whose master and agent were killed together.
pub fn end_survivors(run: &str) {
    kill_marked(JOB_VARIABLE, |mark| {
        mark.strip_prefix(run).is_some_and(|job| job.starts_with('/'))
    });
}
