//! The groups that exist already: whose they are, and which one this process is in.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::Resctrl;
use crate::linux::machine::files;
use crate::linux::owner::Owner;
use crate::linux::process::Pid;

pub const MONITOR_GROUPS: &str = "mon_groups";
const NOT_GROUPS: [&str; 3] = ["info", "mon_data", MONITOR_GROUPS];

impl Resctrl {
    /// All but the default group, which is the root.
    pub(super) fn control_groups(&self) -> Vec<PathBuf> {
        let mut groups = folders(&self.root);
        groups.retain(|group| !NOT_GROUPS.iter().any(|name| group.ends_with(name)));
        groups
    }

    /// Removes the groups of this user's coruns that have died, and counts them.
    pub fn remove_stale(&self) -> usize {
        let mut stale = self.control_groups();
        stale.retain(|group| is_stale(group));
        if stale.is_empty() {
            return 0;
        }
        let _lock = self.lock_if_free();
        stale.iter().filter(|group| fs::remove_dir(group).is_ok()).count()
    }

    /// The one of `groups` that this process is in.
    pub(super) fn enclosing_group(&self, groups: &[PathBuf]) -> Option<PathBuf> {
        self.enclosing("res:", groups)
    }

    /// The monitor group that this process is in, below the default group.
    pub(super) fn enclosing_monitor(&self) -> Option<PathBuf> {
        self.enclosing("mon:", &folders(&self.root.join(MONITOR_GROUPS)))
    }

    /// Where `/proc` tells, it is quicker than the lists of tasks, and right in any pid namespace.
    fn enclosing(&self, label: &str, groups: &[PathBuf]) -> Option<PathBuf> {
        let account = Path::new("/proc/self/cpu_resctrl_groups");
        let account = self.is_usual().then(|| files::text(account)).flatten();
        let name = account.as_ref().and_then(|it| it.lines().find_map(|it| it.strip_prefix(label)));
        let this = Pid::this().to_string();
        let encloses = |group: &&PathBuf| match name {
            Some(name) => group.file_name() == Some(name.as_ref()),
            None => files::text(&group.join("tasks"))
                .is_some_and(|tasks| tasks.lines().any(|task| task == this)),
        };
        groups.iter().find(encloses).cloned()
    }
}

pub fn is_stale(group: &Path) -> bool {
    let user = rustix::process::geteuid();
    let owner = group.file_name().and_then(|name| Owner::of_group(name.to_str()?));
    owner.is_some_and(Owner::has_ended)
        && (user.is_root() || group.metadata().is_ok_and(|group| group.uid() == user.as_raw()))
}

fn folders(parent: &Path) -> Vec<PathBuf> {
    files::entries(parent)
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(|entry| entry.path())
        .collect()
}
