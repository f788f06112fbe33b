//! What a queue keeps on disk, in a folder for each host or allocation.
//!
//! Each life of the queue is a run, with a journal and logs like any other. This folder has what
//! outlasts those lives: the `spool` of submissions that have unfinished jobs, the `records` that say
//! where each id stands, the queue's terms, and a link to its latest run.

mod records;
mod spool;

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use derive_more::Display;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::records::{Record, Records};
pub use self::spool::{Ids, Spool, Submission};
use super::{Home, PRIVATE_FILE, runs};
use crate::model::{Resource, Status};
use crate::slurmctl::SlurmJob;

/// A job's number in its queue. They count from 1, and none is ever given again.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct QueueId(pub u64);

/// How the queue runs. They hold for as long as it has unfinished jobs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Terms {
    pub flags: Vec<String>,
    /// The variables that list the GPUs which it may hand out.
    pub devices: Vec<(String, String)>,
    pub resources: Vec<Arc<Resource>>,
    pub is_paused: bool,
    /// The user or Slurm ended it, so that looking at it does not start it again.
    pub is_stopped: bool,
    /// The allocation that it is for, in which it may start again at any time.
    pub slurm_job: Option<SlurmJob>,
}

#[derive(Clone)]
pub struct QueueFolder {
    pub home: Home,
    pub path: PathBuf,
}

impl QueueFolder {
    /// It need not exist yet.
    pub fn new(home: Home, site: &str) -> Self {
        Self { path: home.queues().join(site), home }
    }

    /// Those of all hosts and allocations.
    pub fn all(home: &Home) -> Vec<Self> {
        let entries = fs::read_dir(home.queues()).into_iter().flatten().flatten();
        entries.map(|entry| Self { home: home.clone(), path: entry.path() }).collect()
    }

    pub fn create(&self) -> Result<()> {
        self.home.create_folder(&self.spool().path)
    }

    pub fn spool(&self) -> Spool {
        Spool { path: self.path.join("spool") }
    }

    /// What the queue has said in its latest life. The queue and its agent hold a lock on it.
    pub fn log(&self) -> PathBuf {
        self.path.join("log")
    }

    /// A link to the folder of the latest run.
    pub fn run(&self) -> PathBuf {
        self.path.join("run")
    }

    pub fn latest_run(&self) -> Option<PathBuf> {
        Some(self.home.runs().join(fs::read_link(self.run()).ok()?.file_name()?))
    }

    pub fn set_run(&self, folder: &Path) -> io::Result<()> {
        let draft = self.run().with_extension("draft");
        fs::remove_file(&draft).ok();
        symlink(Path::new("../../runs").join(runs::id(folder)), &draft)?;
        fs::rename(draft, self.run())
    }

    /// Whether it is of an allocation that has ended, so that it can never start again.
    pub fn is_abandoned(&self) -> bool {
        runs::id(&self.path).contains('+')
            && !runs::is_live(&self.run())
            && self.terms().slurm_job.is_none_or(|job| runs::is_over(&job).unwrap_or(false))
    }

    pub fn unfinished(&self) -> Vec<Record> {
        let Ok(Some(records)) = Records::open(self) else { return Vec::new() };
        let ids = self.spool().list().into_iter().flat_map(Ids::iter);
        ids.filter_map(|id| records.get(id)).filter(|record| !record.status.is_final()).collect()
    }

    /// Drops the records of the jobs that succeeded in runs that were deleted. Those in the spool stay,
    /// since they would be run again, and those of other jobs, since a job may yet come after them.
    pub fn forget_runs(&self, deleted: &[String]) {
        let Ok(records) = Records::open_to_write(self) else { return };
        let (spooled, mut spans) = (self.spool().list(), Vec::<Ids>::new());
        for (id, record) in records.iter() {
            let is_spooled = spooled
                .get(spooled.partition_point(|ids| ids.next() <= id))
                .is_some_and(|ids| ids.contains(id));
            match spans.last_mut() {
                _ if is_spooled || record.status != Status::Succeeded => {}
                _ if !deleted.contains(&record.run) => {}
                Some(last) if last.next() == id => last.count += 1,
                _ => spans.push(Ids { first: id, count: 1 }),
            }
        }
        spans.into_iter().for_each(|ids| records.drop_all(ids));
    }

    /// Changes the records of unfinished jobs. The queue must not be running, nor able to start.
    pub fn amend(&self, ids: &[QueueId], change: impl Fn(&mut Record)) -> Result<()> {
        let (records, spool) = (Records::open_to_write(self)?, self.spool());
        for &id in ids {
            if let Some(mut record) = records.get(id).filter(|record| !record.status.is_final()) {
                change(&mut record);
                records.set(id, &record).with_context(|| self.home.unwritable())?;
            }
        }
        records.sync().with_context(|| self.home.unwritable())?;
        let has_ended = |id| records.get(id).is_some_and(|record| record.status.is_final());
        let spent = spool.list().into_iter().filter(|submission| submission.iter().all(has_ended));
        spent.for_each(|submission| spool.remove(submission));
        Ok(())
    }

    pub fn terms(&self) -> Terms {
        self.read_json("terms.json")
    }

    pub fn set_terms(&self, terms: &Terms) -> Result<()> {
        self.write_json("terms.json", terms)
    }

    /// The jobs that the last `wait` without ids answered for.
    pub fn waited(&self) -> Option<Ids> {
        self.read_json("waited.json")
    }

    pub fn set_waited(&self, ids: Ids) -> Result<()> {
        self.write_json("waited.json", &ids)
    }

    /// These files are replaced whole, and the queue can do without any of them.
    fn read_json<Value: DeserializeOwned + Default>(&self, name: &str) -> Value {
        serde_json::from_slice(&fs::read(self.path.join(name)).unwrap_or_default())
            .unwrap_or_default()
    }

    fn write_json(&self, name: &str, value: &impl Serialize) -> Result<()> {
        write_durably(&self.path.join(name), &serde_json::to_vec(value)?)
            .with_context(|| self.home.unwritable())
    }
}

/// Once this returns, the file is there after a power cut. Until then it is whole or missing.
fn write_durably(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = path.with_extension(format!("{}.draft", std::process::id()));
    let write = || {
        let mut options = File::options();
        let mut file =
            options.write(true).create(true).truncate(true).mode(PRIVATE_FILE).open(&draft)?;
        file.write_all(bytes)?;
        file.sync_data()?;
        fs::rename(&draft, path)
    };
    write().inspect_err(|_| fs::remove_file(&draft).unwrap_or_default())?;
    // Not every file system can sync a folder.
    File::open(path.with_file_name(".")).and_then(|folder| folder.sync_all()).ok();
    Ok(())
}
