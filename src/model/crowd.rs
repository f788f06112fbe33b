//! The jobs on one node, counted by app.

use smallvec::SmallVec;

use super::{AppId, Cores, DomainSizes};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Crowd {
    /// Ascending by app, and none is empty.
    groups: SmallVec<[Group; 4]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Group {
    pub app: AppId,
    jobs: u32,
    pub cores: Cores,
}

impl Crowd {
    pub fn add(&mut self, app: AppId, width: Cores) {
        match self.groups.binary_search_by_key(&app, |group| group.app) {
            Ok(index) => {
                self.groups[index].jobs += 1;
                self.groups[index].cores += width;
            }
            Err(index) => self.groups.insert(index, Group { app, jobs: 1, cores: width }),
        }
    }

    pub fn remove(&mut self, app: AppId, width: Cores) {
        let index = self.groups.binary_search_by_key(&app, |group| group.app);
        let index = index.expect("only a job that was added is removed");
        self.groups[index].jobs -= 1;
        self.groups[index].cores -= width;
        if self.groups[index].jobs == 0 {
            self.groups.remove(index);
        }
    }

    pub fn with(&self, app: AppId, width: Cores) -> Self {
        let mut crowd = self.clone();
        crowd.add(app, width);
        crowd
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    pub(super) fn groups(&self) -> &[Group] {
        &self.groups
    }

    /// What the average neighbour of one of the crowd's jobs counts.
    pub(super) fn usual_weight(&self, own: AppId, sizes: DomainSizes) -> f64 {
        let (mut jobs, mut cores, mut width) = (0, Cores::ZERO, 0.0);
        for group in &self.groups {
            (jobs, cores) = (jobs + group.jobs, cores + group.cores);
            if group.app == own {
                width = group.cores.as_f64() / f64::from(group.jobs);
            }
        }
        let others = cores.as_f64() - width;
        if jobs < 2 || others <= 0.0 {
            return 1.0;
        }
        sizes.usual_weight(width, others, f64::from(jobs - 1))
    }

    /// Each app, and how many of its jobs there are.
    pub fn apps(&self) -> impl Iterator<Item = (AppId, u32)> + '_ {
        self.groups.iter().map(|group| (group.app, group.jobs))
    }

    /// As [`Self::apps`], seen by one of the crowd's jobs.
    pub fn neighbours_of(&self, own: AppId) -> impl Iterator<Item = (AppId, u32)> + '_ {
        self.apps()
            .map(move |(app, jobs)| (app, jobs - u32::from(app == own)))
            .filter(|&(_, jobs)| jobs > 0)
    }
}
