//! Each run's folder: a journal of what happened, and the jobs' logs.

mod journal;
mod ledger;
mod roster;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, bail};

pub use self::journal::Journal;
pub use self::ledger::{Ledger, Progress, RunState};
pub use self::roster::{Deposit, Earlier, Header, Listing, Roster};
use super::Home;
use crate::model::{Action, Fingerprint, Seconds};

/// The folders of all runs, newest first. A run's id is the name of its folder.
pub fn list(home: &Home) -> Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(home.runs()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.with_context(|| format!("cannot read {}", home.runs().display()))?,
    };
    let mut folders: Vec<PathBuf> = entries
        .flatten()
        .map(|entry| entry.path())
        .filter(|folder| journal::exists_in(folder))
        .collect();
    folders.sort_unstable_by(|left, right| right.cmp(left));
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
            "there is no run {id:?} in {}\n  help: `corun status` lists the runs",
            home.path().display()
        ),
    }
}

/// The last run of the same jobs: the newest from this folder that has any of them. One from the
/// same source comes first, so that trying one job by hand does not hide the batch that it is from.
///
/// If that run had only a part of the jobs and no others, the rest are looked for in the runs of its
/// source before it. A run with other jobs ends the search: they may have overwritten older results.
pub fn previous(
    home: &Home,
    started_in: &str,
    source: &str,
    jobs: &BTreeSet<Fingerprint>,
) -> Result<Vec<Ledger>> {
    let mut candidates = Vec::new();
    for folder in list(home)? {
        let earlier = journal::read_header(&folder)?;
        if let Some(earlier) = earlier.filter(|earlier| earlier.folder == started_in) {
            candidates.push((earlier.source, folder));
        }
    }
    candidates.sort_by_key(|(its_source, _)| its_source != source);

    let mut found: Vec<Ledger> = Vec::new();
    let mut missing = jobs.clone();
    for (its_source, folder) in candidates {
        if found.first().is_some_and(|last| last.roster.header.source != its_source) {
            continue;
        }
        let ledger = read(&folder)?;
        let listed = || ledger.roster.jobs.values().map(|job| &job.fingerprint);
        let has_others = listed().any(|job| !jobs.contains(job));
        if listed().filter(|job| missing.remove(job)).count() > 0 {
            found.push(ledger);
        }
        if missing.is_empty() || has_others && !found.is_empty() {
            break;
        }
    }
    Ok(found)
}

/// Makes the folder of a new run, named after the time so that names sort by age.
pub fn create_folder(home: &Home) -> Result<PathBuf> {
    home.create()?;
    fs::create_dir_all(home.runs()).with_context(|| home.unwritable())?;
    loop {
        let folder =
            home.runs().join(jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S-%3f").to_string());
        match fs::create_dir(&folder) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            made => return made.map(|()| folder).with_context(|| home.unwritable()),
        }
    }
}

pub fn delete(folder: &Path) -> io::Result<()> {
    fs::remove_dir_all(folder)
}
