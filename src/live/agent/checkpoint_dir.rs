//! A job's checkpoint folder, and the copy that stands beside it while a checkpoint is being written.
//!
//! The copy is there only until the checkpoint is complete. So whoever finds one at a start knows that
//! the folder is torn, however the attempt before ended.

use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::xxh3_64_with_seed;

pub struct CheckpointDir {
    folder: PathBuf,
    fallback: PathBuf,
    /// The fallback while it is being made or removed.
    draft: PathBuf,
    /// The fallback for a checkpoint that only an exit vouches for, until the next.
    reserve: PathBuf,
}

/// Differs whenever a file, or any file of a folder, does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp(u64);

impl CheckpointDir {
    /// Makes the folder, or puts it back as it was before a checkpoint that was not completed.
    pub fn open(folder: PathBuf) -> io::Result<Self> {
        let [fallback, draft, reserve] =
            ["before", "draft", "reserve"].map(|end| folder.with_extension(end));
        let checkpoint_dir = Self { folder, fallback, draft, reserve };
        if checkpoint_dir.has_fallback() {
            fs::create_dir_all(&checkpoint_dir.folder)?;
            fs::remove_dir_all(&checkpoint_dir.folder)?;
            fs::rename(&checkpoint_dir.fallback, &checkpoint_dir.folder)?;
        }
        fs::create_dir_all(&checkpoint_dir.folder).map(|()| checkpoint_dir)
    }

    pub fn has_fallback(&self) -> bool {
        self.fallback.exists()
    }

    /// The command that copies the folder. That may take minutes, which the agent cannot spare.
    pub fn copier(&self) -> Vec<OsString> {
        self.discard_draft();
        vec!["cp".into(), "-a".into(), self.folder.clone().into(), self.draft.clone().into()]
    }

    pub fn keep_copy(&self) -> io::Result<()> {
        fs::rename(&self.draft, &self.fallback)
    }

    /// The folder is as it was, or whole.
    pub fn drop_fallback(&self) {
        self.discard(&self.fallback);
    }

    /// The folder holds a new checkpoint. Unless that `is_sure`, the one before is kept in reserve.
    pub fn accept(&self, is_sure: bool) {
        self.discard(&self.reserve);
        if is_sure || fs::rename(&self.fallback, &self.reserve).is_err() {
            self.drop_fallback();
        }
    }

    /// The job could not go on from the folder, so the next attempt gets the reserve, if there is one.
    pub fn reject(&self) {
        if self.reserve.exists() {
            self.drop_fallback();
            fs::rename(&self.reserve, &self.fallback).ok();
        }
    }

    /// By way of a new name, so that a crash never leaves half of a copy under the old.
    fn discard(&self, copy: &Path) {
        self.discard_draft();
        if fs::rename(copy, &self.draft).is_ok() {
            self.discard_draft();
        }
    }

    pub fn discard_draft(&self) {
        // What is left is never read.
        fs::remove_dir_all(&self.draft).ok();
    }

    /// An empty file may be no more than a command's way of asking.
    pub fn stamp(&self, counts_empty: bool) -> Stamp {
        Stamp(contents(&self.folder, counts_empty))
    }
}

impl Stamp {
    /// `None` if there is no such file.
    pub fn of(file: &Path) -> Option<Self> {
        Some(Self(digest(file, &fs::metadata(file).ok()?)))
    }
}

/// A sum, since a folder lists its entries in any order.
fn contents(folder: &Path, counts_empty: bool) -> u64 {
    let of_entry = |entry: fs::DirEntry| {
        let (path, metadata) = (entry.path(), entry.metadata().ok()?);
        match metadata.is_dir() {
            true => Some(contents(&path, counts_empty)),
            false => (counts_empty || metadata.size() > 0).then(|| digest(&path, &metadata)),
        }
    };
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(of_entry).fold(0, u64::wrapping_add)
}

fn digest(path: &Path, metadata: &Metadata) -> u64 {
    let facts =
        [metadata.ino(), metadata.size(), metadata.mtime() as u64, metadata.mtime_nsec() as u64];
    let name = xxh3_64_with_seed(path.as_os_str().as_bytes(), 0);
    xxh3_64_with_seed(facts.map(u64::to_le_bytes).as_flattened(), name)
}
