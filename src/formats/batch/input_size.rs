//! The size of a job's `inputs`, or of the files that its command names: the first guess at how long it takes.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::call::{Call, Subject, is_among};
use super::paths::PathPattern;
use super::script::{Script, text};
use super::spec::JobSpec;
use crate::model::{Bytes, Cores};

const OUTPUT_OPTIONS: &str = "-o --out --output --outfile --output-file -out -log --log of";

/// Words that recur are back in the cache at once, and the others are not worth keeping.
const CACHE_ENTRIES: usize = 4096;

/// It remembers the sizes that it has seen, so it serves for one moment only.
#[derive(Default)]
pub struct InputSizes {
    files: HashMap<PathBuf, Option<Bytes>>,
    patterns: HashMap<PathPattern, Option<Bytes>>,
}

#[derive(Default)]
struct Named {
    inputs: Vec<PathBuf>,
    /// Programs, scripts and outputs.
    others: Vec<PathBuf>,
}

impl InputSizes {
    pub fn measure(&mut self, spec: &JobSpec) -> Option<Bytes> {
        self.total(spec, &spec.marked_script())
    }

    /// `script` is the job's command. Its values count even where that uses only a part of them.
    pub(super) fn total(&mut self, spec: &JobSpec, script: &Script) -> Option<Bytes> {
        if spec.has_inputs() {
            let patterns = spec.inputs(Cores::ONE).into_iter();
            return sum(patterns.filter_map(|pattern| self.size_of_matches(pattern)));
        }
        let values = spec.values.arguments.iter().chain(&spec.values.named);
        let inherited = || Some(spec.surroundings.heritage.as_ref()?.folder.clone().into());
        let folder = spec.folder(b"").or_else(inherited).unwrap_or_default();
        let mut named = Named::default();
        named.scan(script, folder.clone(), true);
        let Named { mut inputs, others } = named;
        inputs.extend(values.map(|value| join(&folder, value)));
        inputs.sort_unstable();
        inputs.dedup();
        sum(inputs
            .into_iter()
            .filter(|path| !others.contains(path))
            .filter_map(|path| self.size(path)))
    }

    fn size(&mut self, path: PathBuf) -> Option<Bytes> {
        if self.files.len() >= CACHE_ENTRIES {
            self.files.clear();
        }
        *self.files.entry(path).or_insert_with_key(|path| size_of_file(path))
    }

    fn size_of_matches(&mut self, pattern: PathPattern) -> Option<Bytes> {
        if self.patterns.len() >= CACHE_ENTRIES {
            self.patterns.clear();
        }
        *self.patterns.entry(pattern).or_insert_with_key(|pattern| {
            sum(pattern.files().iter().filter_map(|path| size_of_file(path)))
        })
    }
}

fn size_of_file(path: &Path) -> Option<Bytes> {
    path.metadata().ok().filter(|file| file.is_file()).map(|file| Bytes(file.len()))
}

fn sum(sizes: impl Iterator<Item = Bytes>) -> Option<Bytes> {
    sizes.reduce(|sum, size| Bytes(sum.0.saturating_add(size.0)))
}

impl Named {
    fn scan(&mut self, script: &Script, mut folder: PathBuf, is_outermost: bool) {
        for call in script.commands.iter().map(Call::of) {
            if let ("cd", [target]) = (call.name(), call.arguments) {
                folder = join(&folder, target);
                continue;
            }
            let path = |word: &[u8]| join(&folder, word);
            self.inputs.extend(call.command.reads.iter().map(|word| path(word)));
            self.others.extend(call.command.writes.iter().map(|word| path(word)));
            self.others.push(path(call.program));
            if let Some(Subject::File(file)) = call.subject() {
                self.others.push(path(file));
            }
            let mut words = call.arguments.iter();
            while let Some(word) = words.next() {
                if word.starts_with(b"-") && is_among(text(word), OUTPUT_OPTIONS) {
                    self.others.extend(words.next().map(|word| path(word)));
                    continue;
                }
                if let Some(equals) = word.iter().position(|&byte| byte == b'=') {
                    let is_output = is_among(text(&word[..equals]), OUTPUT_OPTIONS);
                    let list = if is_output { &mut self.others } else { &mut self.inputs };
                    list.push(path(&word[equals + 1..]));
                }
                if !word.starts_with(b"-") {
                    self.inputs.push(path(word));
                }
            }
            if let Some(inner) = call.inner_script().filter(|_| is_outermost) {
                self.scan(&inner, folder.clone(), false);
            }
        }
    }
}

fn join(folder: &Path, word: &[u8]) -> PathBuf {
    folder.join(OsStr::from_bytes(word))
}
