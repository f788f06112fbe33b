//! Times, sizes and counts, as sacct prints them.

use std::num::NonZeroU32;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use crate::formats::log::collector::{LONGEST_TIME, MOST_CORES};
use crate::model::{Bytes, Cores, Seconds};

/// Old versions of Slurm mark a size as "per CPU" with this bit, and print the mark by mistake.
const PER_CPU_MARK: Bytes = Bytes::mebibytes(1 << 31);

/// Slurm keeps times in 32 bits. From here up lie its marks for "none" and "endless", and small
/// negative numbers.
pub const WRAPPED: Seconds = Seconds(4.2e9);

/// Whether a `moment` that was written as `text` is one that Slurm never set: zero, which a time zone
/// may have shifted, or a mark.
pub fn is_unset(text: &str, moment: Seconds) -> bool {
    let is_shifted_zero = text.contains(':') && moment.0.abs() < 86_400.0;
    moment == Seconds::ZERO || is_shifted_zero || moment >= WRAPPED
}

/// What sacct prints where it has no value.
pub fn is_absent(text: &str) -> bool {
    ["", "None", "Unknown", "None assigned", "UNLIMITED", "Partition_Limit", "INVALID", "N/A"]
        .iter()
        .any(|word| text.eq_ignore_ascii_case(word))
}

/// Seconds since 1970. A time without an offset is taken as it stands, as if it were UTC.
pub fn moment(text: &str) -> Option<Seconds> {
    if text.bytes().all(|byte| byte.is_ascii_digit()) {
        return seconds(text);
    }
    let (_, time) = text.split_once(['T', ' '])?;
    let timestamp = if time.contains(['Z', '+', '-']) {
        text.parse::<Timestamp>().ok()?
    } else {
        Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok()?
    };
    Some(Seconds(timestamp.as_second() as f64))
}

/// Reads `[days-][hours:]minutes:seconds`.
pub fn duration(text: &str) -> Option<Seconds> {
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let least = if clock.len() < text.len() { 3 } else { 2 };
    if !(least..=3).contains(&clock.split(':').count()) {
        return None;
    }
    let parts = clock.rsplit(':').zip([1.0, 60.0, 3600.0]).chain([(days, 86_400.0)]);
    let total: Option<Seconds> = parts.map(|(count, unit)| Some(seconds(count)? * unit)).sum();
    total.filter(|&total| total <= LONGEST_TIME)
}

pub fn seconds(text: &str) -> Option<Seconds> {
    amount(text).map(Seconds).filter(|&time| time <= LONGEST_TIME)
}

pub fn minutes(text: &str) -> Option<Seconds> {
    Some(seconds(text)? * 60.0).filter(|&time| time <= LONGEST_TIME)
}

/// Without `--noconvert`, 2048 may be printed as `2K`.
pub fn count(text: &str) -> Option<u32> {
    let count = match text.strip_suffix('K') {
        Some(units) => (amount(units)? * 1024.0).round() as u32,
        None => text.parse().ok()?,
    };
    (count <= MOST_CORES).then_some(count)
}

fn amount(text: &str) -> Option<f64> {
    text.parse().ok().filter(|amount: &f64| amount.is_finite() && amount.is_sign_positive())
}

/// One resource of a list such as `cpu=8,mem=4G`. Empty if it is not there.
pub fn resource<'list>(list: &'list str, name: &str) -> &'list str {
    list.split(',').find_map(|item| item.strip_prefix(name)?.strip_prefix('=')).unwrap_or("")
}

/// `gres/gpu` is the total, and `gres/gpu:a100` a part of it that may also stand alone.
pub fn gpus(list: &str) -> Option<u32> {
    let total = resource(list, "gres/gpu");
    if !total.is_empty() {
        return count(total);
    }
    let mut typed = list.split(',').filter_map(|item| item.strip_prefix("gres/gpu:"));
    typed.try_fold(0, |sum, item| Some(MOST_CORES.min(sum + count(item.split_once('=')?.1)?)))
}

/// The GPUs of a list such as `gpu:tesla:2,mic:1`. Some versions print a number for the name `gpu`,
/// and some put `PER_NODE:` before an item, or its indices after it.
pub fn generic_gpus(list: &str) -> Option<u32> {
    let each = |item: &str| {
        let item = item.split('(').next().unwrap_or_default();
        let mut words = item.split([':', '=']).skip_while(|word| word.starts_with("PER_"));
        if !matches!(words.next(), Some("gpu" | "7696487")) {
            return Some(0);
        }
        let is_count = |word: &&str| word.bytes().all(|byte| byte.is_ascii_digit());
        words.last().filter(is_count).map_or(Some(1), count)
    };
    list.split(',').try_fold(0, |sum, item| Some(MOST_CORES.min(sum + each(item)?)))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    InAll(Bytes),
    PerNode(Bytes),
    PerCpu(Bytes),
}

impl Memory {
    pub const UNKNOWN: Self = Self::InAll(Bytes::ZERO);

    /// Reads `4G`, `4000Mn` or `2Gc`. Without a unit it is megabytes.
    pub fn parse(text: &str) -> Option<Self> {
        let size = text.trim_end_matches(['n', 'c', '?']);
        let unit = "KMGTPE".find(size.chars().next_back()?);
        let number = if unit.is_some() { &size[..size.len() - 1] } else { size };
        let bytes = Bytes(1024 << (10 * unit.unwrap_or(1))) * amount(number)?;
        Some(match &text[size.len()..] {
            _ if bytes == Bytes::ZERO => Self::UNKNOWN,
            "n" => Self::PerNode(bytes),
            "c" => Self::PerCpu(bytes),
            _ => Self::InAll(bytes),
        })
    }

    /// What stands for a size that no machine has, if this is one.
    pub fn repaired(self) -> Option<Self> {
        let (Self::InAll(bytes) | Self::PerNode(bytes) | Self::PerCpu(bytes)) = self;
        (bytes >= PER_CPU_MARK).then(|| match bytes - PER_CPU_MARK {
            each if each > Bytes::ZERO && each < Bytes::gibibytes(1024) => Self::PerCpu(each),
            _ => Self::UNKNOWN,
        })
    }

    /// No node counts for more than [`Bytes::UNLIMITED`].
    pub fn total(self, cores: Cores, nodes: Option<NonZeroU32>) -> Bytes {
        let nodes = u64::from(nodes.map_or(1, NonZeroU32::get));
        let total = match self {
            Self::InAll(bytes) => bytes.0,
            Self::PerNode(bytes) => bytes.0.saturating_mul(nodes),
            Self::PerCpu(bytes) => bytes.0.saturating_mul(cores.0.into()),
        };
        Bytes(total.min(Bytes::UNLIMITED.0.saturating_mul(nodes)))
    }
}
