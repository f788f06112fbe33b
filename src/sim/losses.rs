//! The time in which simulated jobs got nowhere, summed over the jobs.

use crate::model::Seconds;

#[derive(Clone, Copy, Debug, Default)]
pub struct Losses {
    /// Those that struck a job.
    pub failures: u64,
    pub checkpoints: u64,
    /// What failures undid.
    pub work: Seconds,
    pub stalls: Stalls,
    /// The simulation was given up, since the jobs got no nearer to their end.
    pub is_endless: bool,
}

#[derive(Clone, Copy, Debug, Default, derive_more::AddAssign)]
pub struct Stalls {
    pub checkpoints: Seconds,
    pub moves: Seconds,
    /// From a failure until the job is at work again.
    pub recoveries: Seconds,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Account {
    Checkpoint,
    Move,
    Recovery,
}

impl Stalls {
    pub fn book(&mut self, account: Account, time: Seconds) {
        *match account {
            Account::Checkpoint => &mut self.checkpoints,
            Account::Move => &mut self.moves,
            Account::Recovery => &mut self.recoveries,
        } += time;
    }
}
