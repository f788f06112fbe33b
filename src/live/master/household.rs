//! What the master cleans up on its own machine, once its agents are gone.

use std::io;

use crate::linux::freezer::Freezer;
use crate::linux::process::{Pid, adopt_orphans, kill_descendants};
use crate::linux::resctrl::Resctrl;

pub struct Household {
    /// Children that it had before the agents, such as the shell's `>(tee log)`.
    bystanders: Vec<Pid>,
    /// An agent that is killed may leave groups behind.
    pub resctrl: Option<Resctrl>,
    pub may_have_frozen: bool,
}

impl Household {
    /// If an agent is killed, its jobs become the master's.
    pub fn found() -> io::Result<Self> {
        adopt_orphans()?;
        Ok(Self { bystanders: Pid::this().children(), resctrl: None, may_have_frozen: false })
    }
}

impl Drop for Household {
    fn drop(&mut self) {
        kill_descendants(&self.bystanders);
        if let Some(resctrl) = &self.resctrl {
            resctrl.remove_stale();
        }
        if self.may_have_frozen {
            Freezer::remove_stale();
        }
    }
}
