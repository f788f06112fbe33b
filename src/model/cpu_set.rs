//! A set of the kernel's CPU numbers, of any size.

use std::fmt;

use derive_more::Display;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::Cores;

/// Linux can be built for no more. A set takes room up to its highest number, so one that is read is held to this.
const MOST_CPUS: u32 = 8192;

/// A logical CPU, by the kernel's number. These need not start at zero, and may have gaps.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, Serialize, Deserialize,
)]
pub struct CpuId(pub u32);

/// Serialised as a list of numbers, and displayed in the kernel's list form: `0-3,8`.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "Vec<CpuId>", try_from = "Vec<CpuId>")]
pub struct CpuSet {
    /// The last word is never zero, so that equal sets compare equal.
    words: SmallVec<[u64; 2]>,
}

impl CpuSet {
    pub fn contains(&self, cpu: CpuId) -> bool {
        self.word(cpu.0 as usize / 64) >> (cpu.0 % 64) & 1 == 1
    }

    pub fn insert(&mut self, cpu: CpuId) {
        let index = cpu.0 as usize / 64;
        if self.words.len() <= index {
            self.words.resize(index + 1, 0);
        }
        self.words[index] |= 1 << (cpu.0 % 64);
    }

    pub fn count(&self) -> Cores {
        Cores(self.words.iter().map(|word| word.count_ones()).sum())
    }

    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = CpuId> + '_ {
        self.words.iter().zip((0..).step_by(64)).flat_map(|(&word, base)| {
            std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)))
                .take_while(|&rest| rest != 0)
                .map(move |rest| CpuId(base + rest.trailing_zeros()))
        })
    }

    pub fn union(&self, other: &Self) -> Self {
        self.combine(other, |ours, theirs| ours | theirs)
    }

    pub fn intersection(&self, other: &Self) -> Self {
        self.combine(other, |ours, theirs| ours & theirs)
    }

    /// The size of the intersection, without the allocation that building it takes on a big machine.
    pub fn overlap(&self, other: &Self) -> Cores {
        let shared = self.words.iter().zip(&other.words).map(|(ours, theirs)| ours & theirs);
        Cores(shared.map(u64::count_ones).sum())
    }

    pub fn difference(&self, other: &Self) -> Self {
        self.combine(other, |ours, theirs| ours & !theirs)
    }

    pub fn is_subset(&self, other: &Self) -> bool {
        self.difference(other).is_empty()
    }

    /// Bit `n % 64` of word `n / 64` stands for CPU `n`.
    pub fn words(&self) -> &[u64] {
        &self.words
    }

    pub fn from_words(words: impl IntoIterator<Item = u64>) -> Self {
        let mut words: SmallVec<[u64; 2]> = words.into_iter().collect();
        while words.last() == Some(&0) {
            words.pop();
        }
        Self { words }
    }

    fn word(&self, index: usize) -> u64 {
        self.words.get(index).copied().unwrap_or(0)
    }

    fn combine(&self, other: &Self, operation: impl Fn(u64, u64) -> u64) -> Self {
        let length = self.words.len().max(other.words.len());
        Self::from_words((0..length).map(|index| operation(self.word(index), other.word(index))))
    }
}

impl FromIterator<CpuId> for CpuSet {
    fn from_iter<Cpus: IntoIterator<Item = CpuId>>(cpus: Cpus) -> Self {
        let mut set = Self::default();
        cpus.into_iter().for_each(|cpu| set.insert(cpu));
        set
    }
}

impl TryFrom<Vec<CpuId>> for CpuSet {
    type Error = String;

    fn try_from(cpus: Vec<CpuId>) -> Result<Self, String> {
        match cpus.iter().find(|cpu| cpu.0 >= MOST_CPUS) {
            Some(cpu) => Err(format!("it names CPU {cpu}, and the limit is {}", MOST_CPUS - 1)),
            None => Ok(cpus.into_iter().collect()),
        }
    }
}

impl From<CpuSet> for Vec<CpuId> {
    fn from(set: CpuSet) -> Self {
        set.iter().collect()
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpus: Vec<CpuId> = self.iter().collect();
        let ranges: Vec<String> = cpus
            .chunk_by(|cpu, next| cpu.0 + 1 == next.0)
            .map(|run| match run {
                [first, .., last] => format!("{first}-{last}"),
                _ => run[0].to_string(),
            })
            .collect();
        formatter.pad(&ranges.join(","))
    }
}

impl fmt::Debug for CpuSet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{{{self}}}")
    }
}
