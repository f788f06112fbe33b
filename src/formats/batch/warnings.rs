//! What a batch says that its user is unlikely to mean. The jobs run all the same.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStrExt;

use super::call::{Call, is_among};
use super::script::Script;
use super::shell::Parsed;
use super::spec::JobSpec;
use super::template::CORES_MARK;
use crate::formats::{InputError, Origin};
use crate::model::{IdVec, Job, JobId};

/// A slip in a generated list is on every line of it.
const MOST_WARNINGS: usize = 5;

#[derive(Default)]
pub struct Warnings {
    pub given: Vec<InputError>,
}

impl Warnings {
    pub fn add(&mut self, origin: &Origin, (problem, remedy): (String, String)) {
        if self.given.len() < MOST_WARNINGS
            && self.given.iter().all(|given| given.problem != problem)
        {
            self.given.push(origin.error(problem, remedy));
        }
    }

    /// As [`Self::add`], for a problem whose words differ from job to job.
    pub fn add_once(&mut self, origin: &Origin, (problem, remedy): (String, String)) {
        if self.given.iter().all(|given| given.remedy != remedy) {
            self.add(origin, (problem, remedy));
        }
    }

    /// Warns of jobs that overwrite one file, unless one of them waits for the other.
    pub fn check_targets(&mut self, jobs: &IdVec<JobId, Job>, specs: &IdVec<JobId, JobSpec>) {
        // The first job that overwrites each file, by a hash of the path.
        let mut writers = HashMap::new();
        for id in specs.ids() {
            let spec = &specs[id];
            for (hash, target) in overwritten(spec) {
                let first = *writers.entry(hash).or_insert(id);
                // Jobs that wait for different jobs may well be in order, through others.
                if first != id && jobs[first].after == jobs[id].after {
                    let problem = format!(
                        "`{}` and `{}` both write {} with `>`, so one overwrites the other",
                        specs[first].name,
                        spec.name,
                        String::from_utf8_lossy(&target)
                    );
                    let remedy = "put a placeholder in the file's name, or redirect corun's own \
                        output, which keeps each job's together";
                    return self.add(&spec.origin, (problem, remedy.to_owned()));
                }
            }
        }
    }
}

/// The files that a job's code overwrites, each with a hash of where it is. Those whose place only the
/// shell knows are left out.
fn overwritten(spec: &JobSpec) -> Vec<(u64, Vec<u8>)> {
    let Some(code) = spec.marked_code().filter(|code| code.contains(&b'>')) else {
        return Vec::new();
    };
    let is_literal = |path: &[u8]| !path.iter().any(|byte| b"$`*?(".contains(byte));
    let script = Script::split(&code);
    let moves =
        script.commands.iter().map(Call::of).filter(|call| is_among(call.name(), "cd pushd"));
    let moves = Vec::from_iter(moves.flat_map(|call| call.arguments));
    let folder = spec.folder(CORES_MARK).unwrap_or_else(|| spec.recipe.surroundings.folder.clone());
    let target = |extent| {
        let path = Script::split(&code[extent]).commands.pop()?.words.pop()?;
        let is_known = is_literal(&path)
            && !path.starts_with(b"/dev/")
            && !path.starts_with(b"/proc/")
            && (path.starts_with(b"/") || moves.iter().all(|folder| is_literal(folder)));
        let mut hasher = DefaultHasher::new();
        folder.join(std::ffi::OsStr::from_bytes(&path)).hash(&mut hasher);
        if !path.starts_with(b"/") {
            moves.hash(&mut hasher);
        }
        is_known.then(|| (hasher.finish(), path))
    };
    Parsed::of(&code).overwritten.into_iter().filter_map(target).collect()
}
