//! The folder that holds corun's state.

use std::env;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{self, PathBuf};

use anyhow::{Context, Result};

#[derive(Clone, Debug)]
pub struct Home(PathBuf);

impl Home {
    /// `$CORUN_HOME`, or `corun` in the XDG data folder. It need not exist yet.
    pub fn locate() -> Result<Self> {
        let variable =
            |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let folder = variable("CORUN_HOME")
            .or_else(|| Some(variable("XDG_DATA_HOME")?.join("corun")))
            .or_else(|| Some(env::home_dir()?.join(".local/share/corun")))
            .context(
                "there is no home folder to keep state in\n  help: set CORUN_HOME to a folder",
            )?;
        Ok(Self(path::absolute(folder)?))
    }

    pub fn path(&self) -> &path::Path {
        &self.0
    }

    /// Makes the folder, for its owner alone: logs and commands may hold secrets.
    pub fn create(&self) -> Result<()> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.0)
            .with_context(|| self.unwritable())
    }

    /// What to tell the user when something here cannot be written. The system's cause follows it.
    pub fn unwritable(&self) -> String {
        format!("cannot write to {} (CORUN_HOME can name another folder)", self.0.display())
    }

    pub fn measurements(&self) -> PathBuf {
        self.0.join("measurements.sqlite")
    }

    /// The logs of `profile`, a folder for each time that something failed.
    pub fn trials(&self) -> PathBuf {
        self.path().join("trials")
    }

    pub fn runs(&self) -> PathBuf {
        self.0.join("runs")
    }
}
