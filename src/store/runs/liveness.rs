//! Tells a live run from a dead one, also from another host.
//!
//! The master locks its journal, but on GPFS and on some mounts of NFS and Lustre no other host sees that.
//! So it also keeps a file that says who it is, from before the journal is made until that is closed.
//! A run that has this file is live unless something proves otherwise, because taking a live run for dead
//! would delete it or run its jobs twice. No clock is used: a master that Slurm has suspended is
//! silent for hours, and lives.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::linux::machine::lock_domain;
use crate::linux::owner::Owner;
use crate::slurmctl::SlurmJob;
use crate::store::PRIVATE_FILE;

const FILE_NAME: &str = "master.json";
/// `logs --follow` reads a run ten times a second, so Slurm's answer is kept for this long.
const ANSWER_LIFE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Liveness {
    Dead,
    Live,
    /// It is taken to be live, since nothing here can see its master. The words say where that is.
    Unseen(String),
}

/// What a master's file says of it.
#[derive(Serialize, Deserialize)]
struct Master {
    host: Host,
    process: Option<Owner>,
    has_lock: bool,
    /// The hosts that find the same [`lock_domain`] see its lock.
    lock_domain: Option<String>,
    /// The run cannot go on once this is over.
    slurm_job: Option<SlurmJob>,
    /// The user has said that it is gone. A file server may keep the lock of such a host for ever.
    #[serde(default)]
    is_marked_dead: bool,
}

#[derive(Serialize, Deserialize)]
struct Host {
    name: String,
    /// This tells apart hosts of the same name, such as the first nodes of two clusters.
    machine_id: String,
    boot_id: String,
}

/// The master's file, which is deleted when this is dropped.
pub struct Presence(PathBuf);

impl Presence {
    /// `is_in_allocation` says that the run's jobs are on the nodes of a Slurm job, wherever its master is.
    pub fn announce(folder: &Path, has_lock: bool, is_in_allocation: bool) -> io::Result<Self> {
        // The shell of `salloc` has the job's variables too, but may be on a login node and outlast it.
        let is_on_node = std::env::var_os("SLURMD_NODENAME").is_some();
        let master = Master {
            host: Host::this(),
            process: Owner::this().ok(),
            has_lock,
            lock_domain: lock_domain(folder).map(str::to_owned),
            slurm_job: if is_in_allocation || is_on_node { SlurmJob::this() } else { None },
            is_marked_dead: false,
        };
        master.write(folder)?;
        Ok(Self(folder.join(FILE_NAME)))
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        fs::remove_file(&self.0).ok();
    }
}

/// Whether a master is running the run in `folder`.
pub fn liveness(folder: &Path) -> Liveness {
    let is_locked = super::journal::open(folder)
        .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)));
    match Master::read(folder) {
        Ok(Some(master)) => master.judge(folder, is_locked),
        // Earlier releases have only the lock.
        _ if is_locked => Liveness::Live,
        Err(error) if folder.join(FILE_NAME).exists() => {
            Liveness::Unseen(format!("a host whose name cannot be read ({error})"))
        }
        _ => Liveness::Dead,
    }
}

/// Whether the run must be treated as one that is still going.
pub fn is_live(folder: &Path) -> bool {
    liveness(folder) != Liveness::Dead
}

/// Records the user's word that the master of an [`Liveness::Unseen`] run is gone.
pub fn mark_dead(folder: &Path) -> io::Result<()> {
    match Master::read(folder)? {
        Some(master) => Master { is_marked_dead: true, ..master }.write(folder),
        None => Ok(()),
    }
}

#[cfg(any(fuzzing, test))]
pub fn judge_without_slurm(folder: &Path) -> Option<Liveness> {
    Some(Master { slurm_job: None, ..Master::read(folder).ok()?? }.judge(folder, false))
}

impl Master {
    /// `None` if there is no file, or a power cut has left it empty.
    fn read(folder: &Path) -> io::Result<Option<Self>> {
        match fs::read(folder.join(FILE_NAME)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            bytes => Ok(serde_json::from_slice(&bytes?).ok()),
        }
    }

    /// A reader sees the whole file or none.
    fn write(&self, folder: &Path) -> io::Result<()> {
        let (draft, mut options) = (folder.join("master.draft"), File::options());
        options.write(true).create(true).truncate(true).mode(PRIVATE_FILE);
        options.open(&draft)?.write_all(&serde_json::to_vec(self)?)?;
        fs::rename(draft, folder.join(FILE_NAME))
    }

    fn judge(&self, folder: &Path, is_locked: bool) -> Liveness {
        let (here, there) = (Host::this(), &self.host);
        let verdict = |is_live| if is_live { Liveness::Live } else { Liveness::Dead };
        if self.is_marked_dead {
            return Liveness::Dead;
        }
        if !here.boot_id.is_empty() && here.boot_id == there.boot_id {
            // The process of another container cannot be seen, but its lock is in the same kernel.
            match self.process.filter(|process| process.is_visible()) {
                Some(process) => return verdict(is_locked || !process.has_ended()),
                None if self.has_lock => return verdict(is_locked),
                None => {}
            }
        }
        let shares_locks = self.has_lock
            && lock_domain(folder).is_some_and(|ours| self.lock_domain.as_deref() == Some(ours));
        if shares_locks && !is_locked {
            return Liveness::Dead;
        }
        let has_rebooted = (&here.name, &here.machine_id) == (&there.name, &there.machine_id)
            && here.boot_id != there.boot_id;
        let host = there.name.escape_debug();
        match self.slurm_job.as_ref().map(|job| (job.name(), is_over(job))) {
            Some((_, Ok(true))) => Liveness::Dead,
            Some((job, Ok(false))) => Liveness::Unseen(format!("{host}, in Slurm job {job}")),
            Some((job, Err(cause))) => {
                Liveness::Unseen(format!("{host}, in Slurm job {job} ({cause})"))
            }
            None if has_rebooted && !is_locked => Liveness::Dead,
            None => Liveness::Unseen(host.to_string()),
        }
    }
}

pub fn is_over(job: &SlurmJob) -> Result<bool, String> {
    type Answer = (SlurmJob, Instant, Result<bool, String>);
    static ANSWERS: Mutex<Vec<Answer>> = Mutex::new(Vec::new());
    let mut answers = ANSWERS.lock().unwrap_or_else(PoisonError::into_inner);
    answers.retain(|(_, when, _)| when.elapsed() < ANSWER_LIFE);
    if let Some((.., answer)) = answers.iter().find(|(asked, ..)| asked == job) {
        return answer.clone();
    }
    let answer = job.is_over().map_err(|error| format!("{error:#}").replace('\n', "; "));
    answers.push((job.clone(), Instant::now(), answer.clone()));
    answer
}

impl Host {
    fn this() -> Self {
        let read = |path| fs::read_to_string(path).unwrap_or_default().trim().to_owned();
        Self {
            name: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            machine_id: read("/etc/machine-id"),
            boot_id: read("/proc/sys/kernel/random/boot_id"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn master(name: &str, boot_id: &str, lock_domain: Option<&str>) -> Master {
        Master {
            host: Host { name: name.to_owned(), boot_id: boot_id.to_owned(), ..Host::this() },
            process: None,
            has_lock: true,
            lock_domain: lock_domain.map(str::to_owned),
            slurm_job: None,
            is_marked_dead: false,
        }
    }

    #[test]
    fn a_free_lock_proves_death_only_where_it_would_be_seen() {
        // This folder is a tmpfs wherever the tests run.
        let (folder, here) = (Path::new("/dev/shm"), Host::this());
        let unseen = Liveness::Unseen("far".to_owned());
        for (master, is_locked, expected) in [
            (master("far", "other", None), false, &unseen),
            (master("far", "other", Some("nfs")), false, &unseen),
            (master("far", "other", Some("disk")), false, &Liveness::Dead),
            (master("far", "other", Some("disk")), true, &unseen),
            (Master { has_lock: false, ..master("far", "other", Some("disk")) }, false, &unseen),
            (master("far", &here.boot_id, None), false, &Liveness::Dead),
            (master("far", &here.boot_id, None), true, &Liveness::Live),
            (master(&here.name, "earlier", None), false, &Liveness::Dead),
            (
                Master { is_marked_dead: true, ..master("far", "other", None) },
                true,
                &Liveness::Dead,
            ),
        ] {
            let described = serde_json::to_string(&master).unwrap();
            assert_eq!(&master.judge(folder, is_locked), expected, "{described}");
        }
    }

    #[test]
    fn on_its_own_host_a_run_is_live_without_any_lock() {
        let folder = tempfile::tempdir().unwrap();
        let presence = Presence::announce(folder.path(), false, false).unwrap();
        assert_eq!(liveness(folder.path()), Liveness::Live);
        drop(presence);
        assert_eq!(liveness(folder.path()), Liveness::Dead);
    }
}
