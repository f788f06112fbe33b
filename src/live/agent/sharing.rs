//! What an agent keeps ready for jobs that take turns on cores.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::formats::batch::Command;
use crate::linux::freezer::{Freezer, FreezerGroup};
use crate::linux::machine::Machine;
use crate::linux::waiting::{Latencies, Library};
use crate::live::{AgentSettings, Waiting};
use crate::model::{Rule, Timeshare};

pub enum TimeSharing {
    Off,
    Gang { freezer: Option<Freezer> },
    Uncoordinated(Waiting),
}

impl TimeSharing {
    pub fn new(settings: AgentSettings, machine: &Machine) -> Result<Self> {
        let rule = match settings.timeshare {
            None => return Ok(Self::Off),
            Some(Timeshare::Gang) => {
                let freezer = settings.use_freezer.then(|| Freezer::open(machine)).flatten();
                return Ok(Self::Gang { freezer });
            }
            Some(Timeshare::Implicit) => Rule::Conditional,
            Some(Timeshare::Spin) => Rule::Spin,
            Some(Timeshare::Block) => Rule::Block,
        };
        let library = (rule != Rule::Spin).then(Library::new).transpose().context(
            "cannot offer jobs the waiting library\n  help: use --timeshare gang\n  cause",
        )?;
        Ok(Self::Uncoordinated(Waiting { rule, latencies: Latencies::measure(), library }))
    }

    /// Returns the group that the job should start in, if `descriptors` are enough for one. A job
    /// without is stopped by signals.
    pub fn prepare(&mut self, command: &mut Command, descriptors: usize) -> Option<FreezerGroup> {
        match self {
            Self::Off => None,
            Self::Gang { .. } if descriptors < FreezerGroup::DESCRIPTORS => None,
            Self::Gang { freezer } => freezer.as_mut()?.group().ok(),
            Self::Uncoordinated(waiting) => {
                let variables = waiting.variables(|name| command.variable(name));
                command.environment.extend(variables);
                None
            }
        }
    }

    /// What the paths of its freezer groups begin with.
    pub fn freezers(&self) -> Option<PathBuf> {
        match self {
            Self::Gang { freezer } => freezer.as_ref().map(Freezer::prefix),
            Self::Off | Self::Uncoordinated(_) => None,
        }
    }
}
