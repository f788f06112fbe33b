//! Reading the kernel's small text files.
//!
//! Which files exist depends on the kernel, the architecture and the container, so most readers
//! return `None` and their callers fall back.

use std::fs::{self, DirEntry, File};
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};

use crate::model::{CpuId, CpuSet};

/// Far above any kernel's limit. It keeps a damaged capture from filling memory.
const CPU_LIMIT: u32 = 1 << 16;

/// Bytes that are not UTF-8 are replaced, so that one odd mount point does not hide the others.
pub fn required_text(path: &Path) -> Result<String> {
    // These files report no size, and a buffer that grows from nothing takes many reads.
    let mut bytes = Vec::with_capacity(4096);
    File::open(path)
        .and_then(|mut file| file.read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    Ok(String::from_utf8_lossy(&bytes).trim().to_owned())
}

pub fn text(path: &Path) -> Option<String> {
    required_text(path).ok()
}

/// `None` also for `max` and `-1`, by which cgroups say that there is no limit.
pub fn number(path: &Path) -> Option<u64> {
    text(path)?.parse().ok()
}

/// The number after the word `name`, in files such as `meminfo` and `memory.stat`.
pub fn field(text: &str, name: &str) -> Option<u64> {
    text.split_ascii_whitespace().skip_while(|&word| word != name).nth(1)?.parse().ok()
}

/// Empty for a folder that cannot be read.
pub fn entries(folder: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

/// The numbers of the entries in `folder` that are named like `node3`, ascending.
pub fn numbered_entries(folder: &Path, prefix: &str) -> Vec<u32> {
    let mut numbers: Vec<u32> = entries(folder)
        .filter_map(|entry| entry.file_name().to_str()?.strip_prefix(prefix)?.parse().ok())
        .filter(|&number| number < CPU_LIMIT)
        .collect();
    numbers.sort_unstable();
    numbers
}

pub fn cpu_list(path: &Path) -> Option<CpuSet> {
    parse_list(&text(path)?)
}

/// A set that the kernel gives as a list, or only as a hex mask if it is old.
pub fn cpu_list_or_mask(folder: &Path, list: &str, mask: &str) -> Option<CpuSet> {
    cpu_list(&folder.join(list)).or_else(|| parse_mask(&text(&folder.join(mask))?))
}

/// Parses `0-3,8`.
pub fn parse_list(text: &str) -> Option<CpuSet> {
    let mut cpus = CpuSet::default();
    for range in text.split_terminator(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let last = last.parse().ok().filter(|&last| last < CPU_LIMIT)?;
        (first.parse().ok()?..=last).for_each(|cpu| cpus.insert(CpuId(cpu)));
    }
    Some(cpus)
}

/// Parses `00000001,0000010f`: 32 bits to a group, the highest first.
fn parse_mask(text: &str) -> Option<CpuSet> {
    let groups = text.rsplit(',').map(|group| u32::from_str_radix(group, 16).ok().map(u64::from));
    let groups: Vec<u64> = groups.collect::<Option<_>>()?;
    Some(CpuSet::from_words(groups.chunks(2).map(|pair| pair[0] | pair.get(1).unwrap_or(&0) << 32)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_and_masks_reach_past_one_word() {
        assert_eq!(parse_list("0-3,8,32,64").unwrap().to_string(), "0-3,8,32,64");
        assert_eq!(parse_mask("1,00000001,0000010f"), parse_list("0-3,8,32,64"));
        assert_eq!(parse_list(""), Some(CpuSet::default()));
    }

    #[test]
    fn damaged_sets_are_not_half_read() {
        assert_eq!(parse_list("0-3,x"), None);
        assert_eq!(parse_list("0-4000000000"), None);
        assert_eq!(parse_mask("ff,zz"), None);
    }
}
