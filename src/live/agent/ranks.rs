//! Finds the MPI ranks among a job's processes, by the variables that their launcher gave them.

use std::collections::BTreeSet;
use std::env;

use crate::formats::batch::variables::{OPENMP, THREADS, WIDTH};
use crate::linux::activity::Image;
use crate::linux::process::Environment;
use crate::model::Notice;

/// A rank's number, from Open MPI, from MPICH and its kin, and from any launcher that uses PMIx.
const RANK: [&str; 3] = ["OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK"];
/// How many ranks are on the node.
const LOCAL_RANKS: [&str; 2] = ["OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"];

#[derive(Default)]
pub struct RankWatch {
    pub has_ranks: bool,
    examined: BTreeSet<Image>,
}

impl RankWatch {
    /// Examines those of `images` that are new. Returns what to tell the user of the first rank.
    pub fn look(&mut self, images: &BTreeSet<Image>) -> Option<Notice> {
        if self.has_ranks {
            return None;
        }
        let new = images.difference(&self.examined);
        let rank = new.filter_map(|image| image.process.environment()).find(is_rank);
        self.has_ranks = rank.is_some();
        self.examined.clone_from(images);
        excess_threads(&rank?)
    }
}

/// An agent that Slurm started may have a rank of its own, which all its jobs inherit.
fn is_rank(environment: &Environment) -> bool {
    RANK.iter().any(|name| environment.get(name).is_some_and(|rank| env::var(name) != Ok(rank)))
}

/// Ranks that a script starts get the threads that corun meant for one process.
fn excess_threads(rank: &Environment) -> Option<Notice> {
    let number = |name: &str| rank.get(name)?.parse::<u32>().ok();
    let (ranks, threads) = (LOCAL_RANKS.into_iter().find_map(number)?, number(OPENMP)?);
    let is_ours = threads > 1 && number(THREADS) == Some(threads);
    let is_excess = ranks.saturating_mul(threads) > number(WIDTH)?;
    (is_ours && is_excess).then_some(Notice::ThreadedRanks { ranks, threads })
}
