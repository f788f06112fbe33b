//! Kills what a master or an agent leaves behind, however it returns, and even after a panic.

use std::io;

use crate::linux::freezer::Freezer;
use crate::linux::process::{Pid, adopt_orphans, kill_descendants};
use crate::linux::resctrl::Resctrl;

pub struct KillOnDrop {
    /// Children that are spared, such as the shell's `>(tee log)`.
    bystanders: Vec<Pid>,
    /// An agent that is killed may leave groups behind, which its master removes.
    pub resctrl: Option<Resctrl>,
    pub may_have_frozen: bool,
}

impl KillOnDrop {
    /// Covers the descendants from now on. Orphans, such as a killed agent's jobs, become this process's children.
    pub fn new() -> io::Result<Self> {
        adopt_orphans()?;
        Ok(Self { bystanders: Pid::this().children(), resctrl: None, may_have_frozen: false })
    }
}

impl Drop for KillOnDrop {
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
