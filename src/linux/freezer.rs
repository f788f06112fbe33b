//! Stopping a whole process tree with the freezer of cgroup version 2, which the tree cannot notice.
//!
//! Version 1's freezer is not used: what it has frozen cannot even be killed.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::machine::{Machine, files};
use super::owner::Owner;

/// Makes groups, as children of the cgroup that this process is in.
pub struct Freezer {
    parent: PathBuf,
    owner: Owner,
    made: u32,
}

pub struct FreezerGroup {
    folder: PathBuf,
    switch: File,
    entrance: File,
}

impl Freezer {
    /// `None` without a cgroup that this user may divide.
    pub fn open(machine: &Machine) -> Option<Self> {
        let parent = machine.delegated_cgroup()?;
        remove_stale_in(&parent);
        Some(Self { parent, owner: Owner::this().ok()?, made: 0 })
    }

    /// Removes the empty groups of agents that have ended.
    pub fn remove_stale() {
        if let Some(parent) = Machine::this().ok().and_then(|machine| machine.delegated_cgroup()) {
            remove_stale_in(&parent);
        }
    }

    /// What the path of each of its groups begins with.
    pub fn prefix(&self) -> PathBuf {
        self.parent.join(self.owner.prefix())
    }

    /// Fails on a kernel before 5.2, which has no such freezer.
    pub fn group(&mut self) -> io::Result<FreezerGroup> {
        self.made += 1;
        let folder = self.parent.join(self.owner.group_name(self.made));
        fs::create_dir(&folder)?;
        let open = |name| File::options().write(true).open(folder.join(name));
        match open("cgroup.freeze").and_then(|switch| Ok((switch, open("cgroup.procs")?))) {
            Ok((switch, entrance)) => Ok(FreezerGroup { folder, switch, entrance }),
            Err(error) => fs::remove_dir(&folder).and(Err(error)),
        }
    }
}

fn remove_stale_in(parent: &Path) {
    for entry in files::entries(parent) {
        if entry.file_name().to_str().and_then(Owner::of_group).is_some_and(Owner::has_ended) {
            fs::remove_dir(entry.path()).ok();
        }
    }
}

impl FreezerGroup {
    /// How many a group keeps open.
    pub const DESCRIPTORS: usize = 2;

    /// Moves the calling process in, by one system call. [`Self::is_populated`] tells if it could.
    pub fn enter(&self) {
        rustix::io::write(&self.entrance, b"0").ok();
    }

    pub fn is_populated(&self) -> bool {
        fs::read(self.folder.join("cgroup.procs")).is_ok_and(|members| !members.is_empty())
    }

    pub fn set_frozen(&self, frozen: bool) -> io::Result<()> {
        (&self.switch).write_all(if frozen { b"1" } else { b"0" })
    }
}

impl Drop for FreezerGroup {
    fn drop(&mut self) {
        self.set_frozen(false).ok();
        fs::remove_dir(&self.folder).ok();
    }
}
