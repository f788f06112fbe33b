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

pub struct Vault {
    folder: PathBuf,
    fallback: PathBuf,
    /// The fallback while it is being made or removed.
    draft: PathBuf,
}

/// Differs whenever a file, or any file of a folder, does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp(u64);

impl Vault {
    /// Makes the folder, or puts it back as it was before a checkpoint that was not completed.
    pub fn open(folder: PathBuf) -> io::Result<Self> {
        let (fallback, draft) = (folder.with_extension("before"), folder.with_extension("draft"));
        let vault = Self { folder, fallback, draft };
        if vault.has_fallback() {
            fs::create_dir_all(&vault.folder)?;
            fs::remove_dir_all(&vault.folder)?;
            fs::rename(&vault.fallback, &vault.folder)?;
        }
        fs::create_dir_all(&vault.folder).map(|()| vault)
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

    /// The folder is whole.
    pub fn drop_fallback(&self) {
        self.discard_draft();
        if fs::rename(&self.fallback, &self.draft).is_ok() {
            self.discard_draft();
        }
    }

    pub fn discard_draft(&self) {
        // What is left is never read.
        fs::remove_dir_all(&self.draft).ok();
    }

    pub fn stamp(&self) -> Stamp {
        Stamp(contents(&self.folder))
    }
}

impl Stamp {
    /// `None` if there is no such file.
    pub fn of(file: &Path) -> Option<Self> {
        Some(Self(digest(file, &fs::metadata(file).ok()?)))
    }
}

/// A sum, since a folder lists its entries in any order.
fn contents(folder: &Path) -> u64 {
    let of_entry = |entry: fs::DirEntry| {
        let (path, metadata) = (entry.path(), entry.metadata().ok()?);
        let inner = if metadata.is_dir() { contents(&path) } else { 0 };
        Some(digest(&path, &metadata).wrapping_add(inner))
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
