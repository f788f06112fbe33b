//! Tells whether a job's `inputs` have changed since it started, and whether its `outputs` are still there.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::paths::PathPattern;
use super::spec::JobSpec;
use crate::model::{Cores, Fingerprint};

/// This much of a file counts beside its size and time, since some tools give every file the same time.
const HEAD: u64 = 4096;
/// Patterns that recur are back in the cache at once, and the others are not worth keeping.
const CACHE_ENTRIES: usize = 4096;

/// What a job's files were like. Journals hold this, so the hashes must never change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stamps {
    /// For each pattern, a hash of it and of its files when the job started.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<Fingerprint>,
    /// For each pattern, its hash and how many matches it had when the job succeeded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<(Fingerprint, usize)>,
    /// A hash of the files that were both its inputs and its outputs when it succeeded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rewritten: Option<Fingerprint>,
}

/// How a job's files differ from its [`Stamps`].
#[derive(Clone, Debug)]
pub enum Change {
    Input(Box<PathPattern>),
    Output(Box<PathPattern>),
}

/// It remembers the files that it has seen, so it serves for one moment only.
#[derive(Default)]
pub struct Stamper {
    inputs: HashMap<PathPattern, Hashes>,
    outputs: HashMap<PathPattern, Vec<PathBuf>>,
}

struct Hashes {
    of_files: BTreeMap<PathBuf, u64>,
    /// A sum lets each job take its own outputs out of it, without going over all the files.
    sum: u64,
}

impl Stamps {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Stamper {
    pub fn stamp_inputs(&mut self, spec: &JobSpec, width: Cores) -> Vec<Fingerprint> {
        spec.inputs(width).iter().map(|pattern| self.stamp(pattern, spec, width)).collect()
    }

    /// What a job that has just succeeded leaves. `inputs` are those that it started with.
    pub fn stamp_outputs(
        &mut self,
        spec: &JobSpec,
        width: Cores,
        inputs: Vec<Fingerprint>,
    ) -> Stamps {
        let count = |pattern: &PathPattern| (pattern.fingerprint(), self.matches(pattern).len());
        let outputs = spec.outputs(width).iter().map(count).collect();
        let rewritten = self.rewritten(spec, width).map(|(hash, _)| hash);
        Stamps { inputs, outputs, rewritten }
    }

    /// A hash of the job's inputs that are among its outputs, and the first pattern that has any.
    fn rewritten(&mut self, spec: &JobSpec, width: Cores) -> Option<(Fingerprint, PathPattern)> {
        if spec.outputs(width).is_empty() {
            return None;
        }
        let parts = spec.inputs(width).into_iter().map(|it| (self.sums(&it, spec, width).1, it));
        let (sum, first) = parts
            .filter(|&(own, _)| own != 0)
            .reduce(|(sum, first), (own, _)| (sum.wrapping_add(own), first))?;
        Some((Fingerprint(sum), first))
    }

    /// An input that had no files when the job started, which a slip in its pattern would explain.
    pub fn empty_input(spec: &JobSpec, width: Cores, then: &Stamps) -> Option<PathPattern> {
        let mut patterns = spec.inputs(width).into_iter();
        patterns.find(|pattern| {
            then.inputs.contains(&pattern.fingerprint()) && pattern.matches().is_empty()
        })
    }

    /// An input without a stamp counts as changed, since nothing shows that it has not.
    pub fn changed_input(&mut self, spec: &JobSpec, width: Cores, then: &Stamps) -> Option<Change> {
        let mut patterns = spec.inputs(width).into_iter();
        let changed =
            patterns.find(|pattern| !then.inputs.contains(&self.stamp(pattern, spec, width)));
        changed.map(|pattern| Change::Input(pattern.into()))
    }

    /// For a job that has succeeded.
    pub fn change(&mut self, spec: &JobSpec, width: Cores, then: &Stamps) -> Option<Change> {
        self.changed_input(spec, width, then).or_else(|| {
            let missing = spec.outputs(width).into_iter().find(|pattern| {
                let counted = then.outputs.iter().find(|(hash, _)| *hash == pattern.fingerprint());
                self.matches(pattern).len() < counted.map_or(1, |&(_, count)| count.max(1))
            });
            missing.map(|pattern| Change::Output(pattern.into())).or_else(|| {
                let (hash, pattern) = self.rewritten(spec, width)?;
                (then.rewritten != Some(hash)).then(|| Change::Input(pattern.into()))
            })
        })
    }

    /// The job's own outputs are left out, or a job that writes among its inputs would never be up to date.
    /// Those are stamped when it ends.
    fn stamp(&mut self, pattern: &PathPattern, spec: &JobSpec, width: Cores) -> Fingerprint {
        let (all, own) = self.sums(pattern, spec, width);
        Fingerprint(all.wrapping_sub(own))
    }

    /// The sums of the hashes of all files of an input, and of those that are the job's outputs too.
    fn sums(&mut self, pattern: &PathPattern, spec: &JobSpec, width: Cores) -> (u64, u64) {
        let mut outputs = Vec::new();
        spec.outputs(width).iter().for_each(|own| outputs.extend_from_slice(self.matches(own)));
        let Hashes { of_files, sum } = cached(&mut self.inputs, pattern, || {
            let hashes = pattern.files().into_iter().map(|path| (path.clone(), hash(&path)));
            let of_files = BTreeMap::from_iter(hashes);
            let sum = of_files.values().copied().fold(pattern.fingerprint().0, u64::wrapping_add);
            Hashes { of_files, sum }
        });
        let own = BTreeSet::from_iter(outputs.iter().flat_map(|output| {
            of_files.range(output.clone()..).take_while(move |(path, _)| path.starts_with(output))
        }));
        (*sum, own.into_iter().map(|(_, &hash)| hash).fold(0, u64::wrapping_add))
    }

    fn matches(&mut self, pattern: &PathPattern) -> &[PathBuf] {
        cached(&mut self.outputs, pattern, || pattern.matches()).as_slice()
    }
}

fn cached<'cache, Found>(
    cache: &'cache mut HashMap<PathPattern, Found>,
    pattern: &PathPattern,
    find: impl FnOnce() -> Found,
) -> &'cache Found {
    if cache.len() >= CACHE_ENTRIES {
        cache.clear();
    }
    cache.entry(pattern.clone()).or_insert_with(find)
}

/// Only a regular file is opened, since opening a named pipe waits for its other end.
fn hash(path: &Path) -> u64 {
    let mut bytes = path.as_os_str().as_bytes().to_vec();
    if let Some(file) = path.metadata().ok().filter(|file| file.is_file()) {
        bytes.extend(file.len().to_le_bytes());
        bytes.extend([file.mtime(), file.mtime_nsec()].into_iter().flat_map(i64::to_le_bytes));
        // A file that cannot be read still has its size and time.
        File::open(path).and_then(|file| file.take(HEAD).read_to_end(&mut bytes)).ok();
    }
    xxh3_64(&bytes)
}
