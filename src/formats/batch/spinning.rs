//! Whether the user has told a job's idle threads to spin, so that each needs a core of its own.

use std::os::unix::ffi::OsStrExt;

use super::script::{Script, assignment, text};
use super::spec::JobSpec;
use super::template::CORES_MARK;

/// Says whether a value, in lower case, keeps an idle thread on its CPU.
type Spins = fn(&str) -> bool;

/// The settings of OpenMP and OpenBLAS. Each limit on a number comes to about a millisecond.
const SETTINGS: [(&str, Spins); 5] = [
    ("OMP_WAIT_POLICY", |value| value != "passive"),
    ("KMP_LIBRARY", |value| value == "turnaround"),
    ("KMP_BLOCKTIME", |milliseconds| !is_at_most(milliseconds, 1)),
    ("GOMP_SPINCOUNT", |turns| !is_at_most(turns, 100_000)),
    ("OPENBLAS_THREAD_TIMEOUT", |power| !is_at_most(power, 22)),
];

fn is_at_most(value: &str, limit: u64) -> bool {
    value.parse().is_ok_and(|number: u64| number <= limit)
}

/// Looks in the command, then in the job's `env`, and then at what the job inherits.
pub fn is_asked_for(spec: &JobSpec, script: &Script) -> bool {
    let words = script.commands.iter().flat_map(|command| &command.words);
    let assignments = Vec::from_iter(words.filter_map(|word| assignment(word)));
    SETTINGS.iter().any(|&(name, spins)| {
        let spins = |value: &[u8]| spins(&text(value).trim().to_ascii_lowercase());
        let assigned = assignments.iter().rfind(|(variable, _)| *variable == name.as_bytes());
        let own = spec.recipe.environment.iter().find(|(variable, _)| variable == name);
        match (assigned, own) {
            (Some((_, value)), _) => spins(value),
            (None, Some((_, value))) => spins(&value.fill(&spec.values, CORES_MARK)),
            (None, None) => {
                spec.surroundings.variable(name).is_some_and(|value| spins(value.as_bytes()))
            }
        }
    })
}
