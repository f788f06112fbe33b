//! How much memory there is, how much cgroups allow, and how much is left.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::cgroups::{Cgroups, Version};
use super::files;
use super::topology::NODE_FOLDER;
use crate::model::Bytes;

#[derive(Clone, Debug)]
pub struct Memory {
    pub total: Bytes,
    meminfo: PathBuf,
    /// One for each ancestor that is limited. A looser one can be the first to run out, since
    /// other people's processes count against it.
    limits: Vec<Limit>,
    vmstat: PathBuf,
    /// The file in which the nearest cgroup counts the processes that were killed for want of memory.
    kills: Option<PathBuf>,
}

/// Counts since boot.
pub struct MemoryCounters {
    /// The processes that were killed for want of memory, in this cgroup if it counts them.
    pub kills: u64,
    /// What page faults on the whole machine have been given in huge pages.
    pub huge_pages: Bytes,
}

#[derive(Clone, Debug)]
struct Limit {
    version: Version,
    folder: PathBuf,
    size: Bytes,
}

impl Memory {
    pub fn read(root: &Path, cgroups: &Cgroups) -> Result<Self> {
        let meminfo = root.join("proc/meminfo");
        let total = total_in(&meminfo)
            .or_else(|| total_of_nodes(root))
            .with_context(|| format!("cannot read MemTotal from {}", meminfo.display()))?;
        let mut limits = limits(cgroups);
        // Version 1 writes "no limit" as a huge number.
        limits.retain(|limit| limit.size < total);
        let kills = cgroups.of("memory").and_then(|cgroup| {
            let name = match cgroup.version {
                Version::One => "memory.oom_control",
                Version::Two => "memory.events",
            };
            cgroup.lineage().map(|folder| folder.join(name)).find(|file| file.exists())
        });
        Ok(Self { total, meminfo, limits, vmstat: root.join("proc/vmstat"), kills })
    }

    pub fn counters(&self) -> MemoryCounters {
        let vmstat = files::text(&self.vmstat).unwrap_or_default();
        let events = self.kills.as_deref().and_then(files::text);
        // A huge page takes the place of a page table, which is one page of 8-byte entries.
        let huge_page = procfs::page_size().pow(2) / 8;
        let huge_faults = files::field(&vmstat, "thp_fault_alloc").unwrap_or_default();
        MemoryCounters {
            kills: files::field(events.as_ref().unwrap_or(&vmstat), "oom_kill").unwrap_or_default(),
            huge_pages: Bytes(huge_faults.saturating_mul(huge_page)),
        }
    }

    /// The smallest limit, if any is below the total.
    pub fn limit(&self) -> Option<Bytes> {
        self.limits.iter().map(|limit| limit.size).min()
    }

    pub fn available(&self) -> Option<Bytes> {
        let on_machine = files::text(&self.meminfo).and_then(|text| {
            // MemAvailable came with Linux 3.14.
            let estimate = || {
                let cache = ["Active(file):", "Inactive(file):"].map(|name| kibibytes(&text, name));
                Some(kibibytes(&text, "MemFree:")? + cache.into_iter().flatten().sum())
            };
            kibibytes(&text, "MemAvailable:").or_else(estimate)
        });
        self.limits.iter().map(Limit::headroom).chain(on_machine).min()
    }
}

impl Limit {
    /// Usage includes the page cache, which fills any limit and is dropped on demand. The file
    /// lists leave out tmpfs, which cannot be dropped.
    fn headroom(&self) -> Bytes {
        let (usage, reclaimable): (_, &[&str]) = match self.version {
            Version::One => {
                ("memory.usage_in_bytes", &["total_active_file", "total_inactive_file"])
            }
            Version::Two => {
                ("memory.current", &["active_file", "inactive_file", "slab_reclaimable"])
            }
        };
        let usage = files::number(&self.folder.join(usage)).unwrap_or(0);
        let statistics = files::text(&self.folder.join("memory.stat")).unwrap_or_default();
        let reclaimable = reclaimable.iter().filter_map(|name| files::field(&statistics, name));
        self.size.saturating_sub(Bytes(reclaimable.fold(usage, u64::saturating_sub)))
    }
}

fn limits(cgroups: &Cgroups) -> Vec<Limit> {
    let Some(cgroup) = cgroups.of("memory") else { return Vec::new() };
    let top = cgroup.lineage().last();
    let limit_in = |folder: &Path| {
        let number = |name| files::number(&folder.join(name));
        // This covers the ancestors that a container's mount hides.
        let inherited = || {
            files::field(&files::text(&folder.join("memory.stat"))?, "hierarchical_memory_limit")
        };
        let sizes = match cgroup.version {
            Version::One if Some(folder) == top => [number("memory.limit_in_bytes"), inherited()],
            Version::One => [number("memory.limit_in_bytes"), None],
            // Above `memory.high` nothing is killed, but jobs are slowed almost to a stop.
            Version::Two => [number("memory.max"), number("memory.high")],
        };
        let size = Bytes(sizes.into_iter().flatten().min()?);
        Some(Limit { version: cgroup.version, folder: folder.to_owned(), size })
    };
    cgroup.lineage().filter_map(limit_in).collect()
}

fn total_in(meminfo: &Path) -> Option<Bytes> {
    kibibytes(&files::text(meminfo)?, "MemTotal:")
}

fn total_of_nodes(root: &Path) -> Option<Bytes> {
    let folder = root.join(NODE_FOLDER);
    files::numbered_entries(&folder, "node")
        .into_iter()
        .filter_map(|node| total_in(&folder.join(format!("node{node}/meminfo"))))
        .reduce(|sum, node| sum + node)
}

fn kibibytes(meminfo: &str, name: &str) -> Option<Bytes> {
    files::field(meminfo, name).map(|count| Bytes(count.saturating_mul(1024)))
}
