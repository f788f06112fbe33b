//! What a batch says that its user is unlikely to mean. The jobs run all the same.

use std::collections::HashMap;

use super::spec::JobSpec;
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
            for (hash, target) in spec.redirections() {
                let first = *writers.entry(hash).or_insert(id);
                // Jobs that wait for different jobs may well be in order, through others.
                if first != id && jobs[first].after == jobs[id].after {
                    let problem = format!(
                        "`{}` and `{}` both write {} with `>`, so one overwrites the other",
                        specs[first].name,
                        spec.name,
                        String::from_utf8_lossy(&target).replace('\0', "{cores}")
                    );
                    let remedy = "put a placeholder in the file's name, or redirect corun's own \
                        output, which keeps each job's together";
                    return self.add(&spec.origin, (problem, remedy.to_owned()));
                }
            }
        }
    }
}
