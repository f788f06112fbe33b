//! Makes names unique, and turns the names in `after` into a graph without cycles.

use std::collections::HashMap;
use std::mem;

use super::Batch;
use super::spec::JobSpec;
use crate::formats::{InputError, Origin, closest};
use crate::model::{DenseId, IdVec, JobId};

const MOST_DEPENDENCIES: usize = 10_000_000;

#[derive(Default)]
pub struct Links {
    jobs: HashMap<String, JobId>,
    /// Names that stand for all copies of a job, or all points of its sweep.
    groups: HashMap<String, Vec<JobId>>,
    /// Each name in an `after`, with its first use and the jobs that wait for it.
    wanted: HashMap<String, (Origin, Vec<JobId>)>,
    mentions: usize,
}

impl Links {
    /// Claims a name that the user chose. `written` still has its placeholders, `stem` has them
    /// filled in, and `first` is the index of the first job of the same table.
    pub fn name_stated(
        &mut self,
        id: JobId,
        first: usize,
        written: &str,
        stem: &str,
        spec: &JobSpec,
    ) -> Result<(), InputError> {
        let earlier_group = self.groups.get(stem).and_then(|members| members.first());
        if self.jobs.contains_key(stem)
            || earlier_group.is_some_and(|member| member.index() < first)
            || self.jobs.insert(spec.name.clone(), id).is_some()
        {
            return Err(spec.origin.error(
                format!("an earlier job is also named `{stem}`"),
                "give each job a name of its own, and list each value of a sweep once",
            ));
        }
        if stem != spec.name {
            self.join_group(stem.to_owned(), id);
        }
        if written != stem {
            self.join_group(written.to_owned(), id);
        }
        Ok(())
    }

    pub fn join_group(&mut self, group: String, id: JobId) {
        self.groups.entry(group).or_default().push(id);
    }

    pub fn require(&mut self, id: JobId, name: String, origin: &Origin) -> Result<(), InputError> {
        self.wanted.entry(name).or_insert_with(|| (origin.clone(), Vec::new())).1.push(id);
        self.mentions += 1;
        check_count(self.mentions, origin)
    }

    pub fn resolve(mut self, batch: &mut Batch, pairs: &[String]) -> Result<(), InputError> {
        self.name_the_rest(&mut batch.specs);
        let mut wanted = Vec::from_iter(mem::take(&mut self.wanted));
        wanted.sort_by(|left, right| (left.1.0.line, &left.0).cmp(&(right.1.0.line, &right.0)));
        let option = Origin::new("--after");
        for pair in pairs {
            let (job, prerequisite) = self.split_pair(pair, &option)?;
            wanted.push((
                prerequisite.to_owned(),
                (option.clone(), self.find(job, &option)?.to_vec()),
            ));
        }
        let mut count = 0_usize;
        for (name, (origin, waiting)) in &wanted {
            let prerequisites = self.find(name, origin)?;
            count = count.saturating_add(prerequisites.len().saturating_mul(waiting.len()));
            check_count(count, origin)?;
            for &id in waiting {
                batch.jobs[id].after.extend(prerequisites);
            }
        }
        for job in batch.jobs.values_mut() {
            job.after.sort_unstable();
            job.after.dedup();
        }
        batch.groups = self.groups;
        find_cycle(batch).map_or(Ok(()), |cycle| Err(describe_cycle(&cycle, batch)))
    }

    /// Repeats of a derived name get `#2`, `#3` and so on, which only their namesakes affect.
    fn name_the_rest(&mut self, specs: &mut IdVec<JobId, JobSpec>) {
        let repeats: Vec<JobId> = specs
            .iter()
            .filter(|(id, spec)| *self.jobs.entry(spec.name.clone()).or_insert(*id) != *id)
            .map(|(id, _)| id)
            .collect();
        let mut counts: HashMap<String, usize> = HashMap::new();
        for id in repeats {
            let stem = specs[id].name.clone();
            let count = counts.entry(stem.clone()).or_insert(1);
            while self.jobs.contains_key(&specs[id].name) {
                *count += 1;
                specs[id].name = format!("{stem}#{count}");
            }
            self.jobs.insert(specs[id].name.clone(), id);
        }
    }

    fn members(&self, name: &str) -> Option<&[JobId]> {
        let job = self.jobs.get(name).map(std::slice::from_ref);
        job.or_else(|| self.groups.get(name).map(Vec::as_slice))
    }

    fn find(&self, name: &str, origin: &Origin) -> Result<&[JobId], InputError> {
        self.members(name).ok_or_else(|| {
            let known = self.jobs.keys().chain(self.groups.keys()).map(String::as_str);
            unknown_name(name, known, origin, "give the `name` of a job; several go in a list")
        })
    }

    /// Names may hold `=` too, so this prefers the split that leaves a job on each side.
    fn split_pair<'pair>(
        &self,
        pair: &'pair str,
        origin: &Origin,
    ) -> Result<(&'pair str, &'pair str), InputError> {
        pair.match_indices('=')
            .map(|(at, _)| (&pair[..at], &pair[at + 1..]))
            .find(|(job, other)| self.members(job).and(self.members(other)).is_some())
            .or_else(|| pair.split_once('='))
            .ok_or_else(|| origin.error(format!("`{pair}` has no `=`"), "write JOB=PREREQUISITE"))
    }
}

/// `remedy` is for a name that is like none of those that are `known`.
pub fn unknown_name<'name>(
    name: &str,
    known: impl Iterator<Item = &'name str>,
    origin: &Origin,
    remedy: &str,
) -> InputError {
    let mut known = Vec::from_iter(known);
    known.sort_unstable();
    // `count` more likely means all of `count-{sample}` than `count-b`.
    let is_its_sweep = |known: &&str| {
        let stem = known.split_once('{').map(|(stem, _)| stem);
        stem.is_some_and(|stem| stem.trim_end_matches(|it: char| !it.is_alphanumeric()) == name)
    };
    let remedy = match known.iter().copied().find(is_its_sweep).or(closest(name, known)) {
        Some(known) => format!("did you mean `{known}`?"),
        None => remedy.to_owned(),
    };
    origin.error(format!("no job is named `{name}`"), remedy)
}

fn check_count(dependencies: usize, origin: &Origin) -> Result<(), InputError> {
    if dependencies > MOST_DEPENDENCIES {
        return Err(origin.error(
            "this makes more than 10,000,000 dependencies",
            "put one job with `run = \"true\"` between the two groups",
        ));
    }
    Ok(())
}

/// A depth-first search with its own stack, since a chain may be a million jobs long.
fn find_cycle(batch: &Batch) -> Option<Vec<JobId>> {
    #[derive(Clone, Copy, PartialEq)]
    enum Visit {
        New,
        OnPath,
        Done,
    }
    let mut visits: IdVec<JobId, Visit> = vec![Visit::New; batch.jobs.len()].into();
    let mut path = Vec::new();
    for root in batch.jobs.ids() {
        visits[root] = Visit::OnPath;
        path.push((root, batch.jobs[root].after.iter()));
        while let Some((id, prerequisites)) = path.last_mut() {
            match prerequisites.find(|&&next| visits[next] != Visit::Done) {
                Some(&next) if visits[next] == Visit::OnPath => {
                    return Some(
                        path.iter().map(|step| step.0).skip_while(|&id| id != next).collect(),
                    );
                }
                Some(&next) => {
                    visits[next] = Visit::OnPath;
                    path.push((next, batch.jobs[next].after.iter()));
                }
                None => {
                    visits[*id] = Visit::Done;
                    path.pop();
                }
            }
        }
    }
    None
}

fn describe_cycle(cycle: &[JobId], batch: &Batch) -> InputError {
    const SHOWN: usize = 12;
    let name = |id: &JobId| format!("`{}`", batch.specs[*id].name);
    let mut names: Vec<String> = cycle.iter().take(SHOWN).map(name).collect();
    if cycle.len() > SHOWN {
        names.push(format!("{} more", cycle.len() - SHOWN));
    }
    names.push(name(&cycle[0]));
    batch.specs[cycle[0]].origin.error(
        format!("the dependencies form a cycle: {}", names.join(" after ")),
        "remove one of these from `after`",
    )
}
