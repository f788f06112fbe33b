//! The variables that tell a job its width, and keep MPI launchers inside its CPU mask.

use std::ffi::OsString;

use super::call::Count;
use super::parallelism::Parallelism;
use super::surroundings::Surroundings;
use crate::model::Cores;

pub const OPENMP: &str = "OMP_NUM_THREADS";
pub const WIDTH: &str = "CORUN_CORES";

/// Each takes precedence over [`OPENMP`], so setting it would defeat the user's value of that.
const OVERRIDE_OPENMP: [&str; 3] = ["OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS"];

/// NumExpr reports an error above this.
const MOST_NUMEXPR_THREADS: u32 = 64;

/// Open MPI 4, Open MPI 5 and Intel MPI. Open MPI counts whole cores as slots, so it needs leave
/// to oversubscribe before it starts a rank for each logical CPU.
const LAUNCHER_SETTINGS: [(&str, &str); 5] = [
    ("OMPI_MCA_hwloc_base_binding_policy", "none"),
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("PRTE_MCA_hwloc_default_binding_policy", "none"),
    ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
    ("I_MPI_PIN", "off"),
];

/// Variables for a job of `width` cores, followed by `own`, the ones that the user gave it.
pub fn for_job(
    width: Cores,
    parallelism: &Parallelism,
    own: Vec<(OsString, OsString)>,
    surroundings: &Surroundings,
) -> Vec<(OsString, OsString)> {
    // A value that equals an inherited width was set by an outer corun, and not by the user.
    let outer_width = surroundings.variable(WIDTH);
    let is_users = |name: &str| {
        own.iter().any(|(key, _)| key == name)
            || surroundings.variable(name).is_some_and(|value| Some(value) != outer_width)
    };
    let mut wanted = vec![(WIDTH, width.to_string())];
    if let Some(threads) = parallelism.threads(width) {
        if !parallelism.sets_openmp && !is_users(OPENMP) {
            wanted.push((OPENMP, threads.to_string()));
            wanted.extend(OVERRIDE_OPENMP.map(|name| (name, threads.to_string())));
            wanted.push(("NUMEXPR_NUM_THREADS", threads.min(MOST_NUMEXPR_THREADS).to_string()));
        }
        wanted.push(("RAYON_NUM_THREADS", threads.to_string()));
    }
    wanted.extend(LAUNCHER_SETTINGS.map(|(name, value)| (name, value.to_owned())));
    if parallelism.ranks.and_then(Count::literal).is_some_and(|ranks| ranks > width.0) {
        wanted.push(("OMPI_MCA_mpi_yield_when_idle", "1".to_owned()));
    }
    wanted.retain(|(name, _)| !is_users(name));
    wanted.into_iter().map(|(name, value)| (name.into(), value.into())).chain(own).collect()
}
