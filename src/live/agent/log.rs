//! A job's log. The job writes to it directly, so nothing is lost however corun ends.
//!
//! Standard error goes to a file beside the log while the job runs, so that the two streams can be
//! shown apart. It is appended to the log at the end, so that one file has everything.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::live::Output;

/// With less room than this, a file system may already be refusing writes.
const LITTLE_ROOM: u64 = 16 << 20;
const PROBE: &[u8] = &[1; 16 << 10];

pub struct Log {
    path: PathBuf,
}

/// Where a running job's standard error goes.
pub fn error_path(log: &Path) -> PathBuf {
    log.with_extension("err")
}

/// Where an ended job's standard error is, until it has been appended to the log.
pub fn sealed_path(log: &Path) -> PathBuf {
    log.with_extension("stderr")
}

impl Log {
    /// Returns the log, and the job's standard output and standard error.
    pub fn create(path: PathBuf) -> io::Result<(Self, [File; 2])> {
        let log = Self { path };
        log.open().map(|streams| (log, streams))
    }

    pub fn open(&self) -> io::Result<[File; 2]> {
        Ok([append_to(&self.path)?, append_to(&error_path(&self.path))?])
    }

    /// Where standard output and standard error are, while the job runs.
    pub fn streams(&self) -> [PathBuf; 2] {
        [self.path.clone(), error_path(&self.path)]
    }

    /// Adds a line of corun's own, as a shell would when a command cannot start.
    pub fn complain(&self, message: &str) {
        // The exit status tells of the failure even if this cannot.
        append_to(&error_path(&self.path))
            .and_then(|mut file| {
                writeln!(file, "corun: {}", crate::report::words::printable_lines(message))
            })
            .ok();
    }

    /// Fails if the disk is full. Only the job sees its own writes fail, and it has nowhere to say so.
    pub fn check_room(&self, job_failed: bool) -> io::Result<()> {
        let is_tight = || {
            rustix::fs::statvfs(&self.path)
                .is_ok_and(|disk| disk.f_bavail.saturating_mul(disk.f_frsize) < LITTLE_ROOM)
        };
        // A quota does not show in the free space, so any failure is grounds for a try.
        if !job_failed && !is_tight() {
            return Ok(());
        }
        let probe = self.path.with_extension("probe");
        let written = fs::write(&probe, PROBE);
        fs::remove_file(&probe).ok();
        written.or_else(|error| match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Err(error),
            _ => Ok(()),
        })
    }

    pub fn finish(self) -> Output {
        let error_path = error_path(&self.path);
        let length = |path: &Path| fs::metadata(path).map_or(0, |metadata| metadata.len());
        let (standard, error) = (length(&self.path), length(&error_path));
        if error == 0 {
            fs::remove_file(&error_path).ok();
        }
        let apart = error > 0 && self.merge(standard).is_err();
        Output { standard, error, apart }
    }

    /// If the disk has no room for the copy, both files stay as they were, so that nothing is lost.
    fn merge(&self, standard: u64) -> io::Result<()> {
        // Renamed first, so that whoever follows the log knows that standard output is over.
        let sealed = sealed_path(&self.path);
        fs::rename(error_path(&self.path), &sealed)?;
        let mut log = append_to(&self.path)?;
        io::copy(&mut File::open(&sealed)?, &mut log)
            .inspect_err(|_| log.set_len(standard).unwrap_or_default())?;
        fs::remove_file(&sealed).ok();
        Ok(())
    }
}

fn append_to(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).open(path)
}
