//! Each run's folder: a journal of what happened, the jobs' logs, and receipts for their output.
//!
//! A run's id is the name of its folder, and ids sort in the order in which the runs began.

mod cost;
mod history;
mod journal;
mod ledger;
mod liveness;
mod log;
mod outline;
mod plain;
mod receipts;
mod roster;
mod totals;

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

pub use self::cost::Cost;
pub use self::history::{History, Search};
pub use self::journal::{Evidence, Journal, LaterFormat, Listings, ended_attempts};
pub use self::ledger::{Ledger, Progress, RunState};
#[cfg(any(fuzzing, test))]
pub use self::liveness::judge_without_slurm;
pub use self::liveness::{Liveness, is_live, is_over, liveness, mark_dead};
pub use self::log::{Excerpt, Output, Stream, error_path, open_log};
pub use self::outline::Outline;
pub use self::receipts::Receipts;
pub use self::roster::{Carried, Deposit, Earlier, Header, Listing, Roster};
pub use self::totals::{LightJobs, Longest, Totals};
use super::{Home, PRIVATE_FILE, PRIVATE_FOLDER};
use crate::model::{Action, Bytes, Seconds};

/// The time in UTC, to the millisecond.
const ID_FORMAT: &str = "%Y%m%d-%H%M%S-%3f";

/// Held from before a run's folder is made until it has its journal. So its holder sees every run that
/// has begun, and a folder that has no journal then will never get one.
pub struct Lock<'home> {
    home: &'home Home,
    _file: File,
}

impl<'home> Lock<'home> {
    pub fn take(home: &'home Home) -> Result<Self> {
        home.create_folder(&home.runs())?;
        let mut options = File::options();
        options.write(true).create(true).truncate(false).mode(PRIVATE_FILE);
        let file = options.open(home.runs_lock()).with_context(|| home.unwritable())?;
        // Some network file systems have no locks, and runs must start there all the same.
        file.lock().ok();
        Ok(Self { home, _file: file })
    }

    /// Makes the folder of a new run. It is named after the time, but always so as to come after the
    /// others: the clock may have been set back, or be behind that of another host with the same home.
    pub fn create_folder(&self) -> Result<PathBuf> {
        let mut taken = entries(self.home)?.iter().find_map(|folder| time_of(folder));
        loop {
            let now = Timestamp::now().to_zoned_datetime(TimeZone::UTC).datetime();
            let next = taken.and_then(|time| time.checked_add(SignedDuration::from_millis(1)).ok());
            let time = next.map_or(now, |next| next.max(now));
            let folder = self.home.runs().join(time.strftime(ID_FORMAT).to_string());
            match DirBuilder::new().mode(PRIVATE_FOLDER).create(&folder) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => taken = Some(time),
                made => return made.map(|()| folder).with_context(|| self.home.unwritable()),
            }
        }
    }

    /// The folders of runs that were killed before they had a journal, or have lost it.
    pub fn remains(&self) -> Result<Vec<PathBuf>> {
        let mut folders = entries(self.home)?;
        folders.retain(|folder| {
            time_of(folder).is_some() && folder.is_dir() && !journal::exists_in(folder)
        });
        Ok(folders)
    }
}

/// `None` for a name that corun did not give.
fn time_of(folder: &Path) -> Option<DateTime> {
    let id = id(folder);
    let time = DateTime::strptime(ID_FORMAT, &id).ok()?;
    (time.strftime(ID_FORMAT).to_string() == id).then_some(time)
}

/// Newest first.
fn entries(home: &Home) -> Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(home.runs()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.with_context(|| format!("cannot read {}", home.runs().display()))?,
    };
    let mut paths = Vec::from_iter(entries.flatten().map(|entry| entry.path()));
    paths.sort_unstable_by(|left, right| right.cmp(left));
    Ok(paths)
}

/// The folders of all runs, newest first.
pub fn list(home: &Home) -> Result<Vec<PathBuf>> {
    let mut folders = entries(home)?;
    folders.retain(|folder| journal::exists_in(folder));
    Ok(folders)
}

pub fn id(folder: &Path) -> String {
    folder.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub fn read(folder: &Path) -> Result<Ledger> {
    journal::read(folder, |_, _| {})
}

pub fn read_with_actions(folder: &Path) -> Result<(Ledger, Vec<(Seconds, Action)>)> {
    let mut actions = Vec::new();
    Ok((journal::read(folder, |at, action| actions.push((at, action)))?, actions))
}

/// The run with this id, or the newest for `last`.
pub fn find(home: &Home, id: &str) -> Result<Ledger> {
    read(&locate(home, id)?)
}

/// The folder of that run.
pub fn locate(home: &Home, id: &str) -> Result<PathBuf> {
    match list(home)?
        .into_iter()
        .find(|folder| id == "last" || folder.file_name() == Some(id.as_ref()))
    {
        Some(folder) => Ok(folder),
        None => bail!(
            "there is no run {id:?} in {}\n  help: `corun status` lists the runs, and `corun queue` the jobs that you submitted",
            home.path().display()
        ),
    }
}

/// The space that a run's files take on their disk.
pub fn disk_usage(folder: &Path) -> Bytes {
    const BLOCK: u64 = 512;
    let (mut blocks, mut pending) = (0, vec![folder.to_owned()]);
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let Ok(file) = entry.metadata() else { continue };
            blocks += file.blocks();
            pending.extend(file.is_dir().then(|| entry.path()));
        }
    }
    Bytes(blocks * BLOCK)
}

pub fn delete(folder: &Path) -> io::Result<()> {
    fs::remove_dir_all(folder)
}
